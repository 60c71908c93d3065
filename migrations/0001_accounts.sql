-- One text for SQLite and PostgreSQL, so only TEXT and BIGINT. Times are Unix milliseconds.
-- Names have a prefix, since the database may be shared with an app.

CREATE TABLE sidefetch_owners (
  id BIGINT PRIMARY KEY,
  email TEXT NOT NULL UNIQUE,
  password_hash TEXT NOT NULL,
  created_at BIGINT NOT NULL
);

-- With an owner, an invitation sets that owner's password. Without one it signs a new owner up.
CREATE TABLE sidefetch_invitations (
  digest TEXT PRIMARY KEY,
  owner_id BIGINT REFERENCES sidefetch_owners (id),
  expires_at BIGINT NOT NULL
);

CREATE TABLE sidefetch_sessions (
  digest TEXT PRIMARY KEY,
  record TEXT NOT NULL,
  expires_at BIGINT NOT NULL
);

-- A deleted app keeps its row, without its secrets, so that its usage can still be billed.
CREATE TABLE sidefetch_apps (
  id BIGINT PRIMARY KEY,
  owner_id BIGINT REFERENCES sidefetch_owners (id),
  name TEXT NOT NULL,
  state TEXT NOT NULL,
  public_key TEXT NOT NULL UNIQUE,
  secret TEXT NOT NULL,
  old_secret TEXT NOT NULL DEFAULT '',
  old_secret_until BIGINT NOT NULL DEFAULT 0,
  hosts TEXT NOT NULL,
  private_networks BIGINT NOT NULL,
  requests_a_second BIGINT NOT NULL,
  in_flight BIGINT NOT NULL,
  sockets BIGINT NOT NULL,
  created_at BIGINT NOT NULL,
  -- Goes up with each change, so the sum over all apps tells a gateway whether to read them again.
  revision BIGINT NOT NULL DEFAULT 1
);

CREATE INDEX sidefetch_apps_by_owner ON sidefetch_apps (owner_id);

CREATE TABLE sidefetch_daily_usage (
  app_id BIGINT NOT NULL REFERENCES sidefetch_apps (id),
  day TEXT NOT NULL,
  requests BIGINT NOT NULL,
  queued BIGINT NOT NULL,
  events BIGINT NOT NULL,
  connections BIGINT NOT NULL,
  refused BIGINT NOT NULL,
  PRIMARY KEY (app_id, day)
);
