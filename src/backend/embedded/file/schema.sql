-- Format 1 of the data file.

-- Requests that are queued, parked or being fetched, in the order of their ids.
CREATE TABLE requests (
  id INTEGER PRIMARY KEY,
  line INTEGER NOT NULL,
  padding BLOB NOT NULL,
  -- Starts with the CRC-32 of the rest of it, in four bytes.
  message BLOB NOT NULL
) STRICT;

-- A value is its head and then its rest. SQLite reads no further into a row than the columns asked for.
CREATE TABLE items (
  version INTEGER PRIMARY KEY AUTOINCREMENT,
  key TEXT NOT NULL UNIQUE,
  until INTEGER NOT NULL,
  -- What it counts against the store's size. Only a record has a cost.
  cost INTEGER NOT NULL,
  -- The CRC-32 of the key and the head, and that of the rest.
  head_checksum INTEGER NOT NULL,
  rest_checksum INTEGER NOT NULL,
  head BLOB NOT NULL,
  rest BLOB NOT NULL
) STRICT;

CREATE INDEX items_by_expiry ON items (until, cost);
