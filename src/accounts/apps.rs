//! The table of hosted apps.

use std::time::Duration;

use super::{
    database::{Database, new_id, now, transaction},
    error::{Result, refuse},
};
use crate::{
    base::{clock, secret},
    protocol::host::Pattern,
};

pub const MAX_APPS_AN_OWNER: i64 = 20;
const MAX_NAME_CHARS: usize = 60;
/// They travel with every request.
const MAX_HOSTS: usize = 50;

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Active,
    Disabled,
}

#[derive(Clone, sqlx::FromRow)]
pub struct AppRow {
    pub id: i64,
    pub owner_id: i64,
    /// Empty for an app that the operator made for nobody.
    pub owner_email: String,
    pub name: String,
    pub state: String,
    pub public_key: String,
    pub secret: String,
    pub old_secret: String,
    pub old_secret_until: i64,
    /// With spaces between.
    pub hosts: String,
    pub private_networks: i64,
    pub requests_a_second: i64,
    pub in_flight: i64,
    pub sockets: i64,
}

/// What is `None` stays as it is, or on a new app takes its default.
#[derive(Default)]
pub struct Changes {
    pub name: Option<String>,
    pub hosts: Option<String>,
    pub private_networks: Option<bool>,
    pub requests_a_second: Option<u32>,
    pub in_flight: Option<u32>,
    pub sockets: Option<u32>,
}

impl AppRow {
    pub fn is_active(&self) -> bool {
        self.state == <&str>::from(State::Active)
    }

    /// The settings that an app pastes into its environment. The last two keep the gem from using a RabbitMQ or
    /// Pusher that the app has for other work.
    pub fn environment(&self, gateway_url: &str) -> String {
        let Self { id, public_key, secret, .. } = self;
        format!(
            "SIDEFETCH_URL={gateway_url}\nSIDEFETCH_APP_ID={id}\nSIDEFETCH_KEY={public_key}\n\
             SIDEFETCH_SECRET={secret}\nSIDEFETCH_TRANSPORT=http\nSIDEFETCH_HINTS=gateway\n"
        )
    }
}

macro_rules! select_apps {
    ($condition:literal) => {
        sqlx::query_as(concat!(
            "SELECT apps.id, COALESCE(owner_id, 0) AS owner_id, COALESCE(email, '') AS owner_email, name, state,
               public_key, secret, old_secret, old_secret_until, hosts, private_networks, requests_a_second,
               in_flight, sockets
             FROM sidefetch_apps apps LEFT JOIN sidefetch_owners owners ON owners.id = owner_id
             WHERE state <> 'deleted' ",
            $condition,
            " ORDER BY apps.created_at, apps.id"
        ))
    };
}

macro_rules! update_app {
    ($id:expr, $assignments:literal) => {
        sqlx::query(concat!(
            "UPDATE sidefetch_apps SET revision = revision + 1, ",
            $assignments,
            " WHERE id = $1 AND state <> 'deleted'"
        ))
        .bind($id)
    };
}

impl Database {
    pub async fn apps(&self) -> Result<Vec<AppRow>> {
        transaction!(self, |connection| { select_apps!("").fetch_all(connection).await? })
    }

    pub async fn apps_of(&self, owner_id: i64) -> Result<Vec<AppRow>> {
        transaction!(self, |connection| {
            select_apps!("AND owner_id = $1").bind(owner_id).fetch_all(connection).await?
        })
    }

    pub async fn app(&self, id: i64) -> Result<Option<AppRow>> {
        transaction!(self, |connection| { select_apps!("AND apps.id = $1").bind(id).fetch_optional(connection).await? })
    }

    /// Goes up with every change to any app.
    pub async fn revision(&self) -> Result<i64> {
        transaction!(self, |connection| {
            let sum = sqlx::query_scalar("SELECT CAST(COALESCE(SUM(revision), 0) AS BIGINT) FROM sidefetch_apps");
            sum.fetch_one(connection).await?
        })
    }

    pub async fn create_app(&self, owner_id: Option<i64>, changes: Changes) -> Result<i64> {
        transaction!(self, |connection| {
            let id = new_id();
            // Locks the owner's row, so that two forms sent at once are counted one after the other.
            sqlx::query("UPDATE sidefetch_owners SET id = id WHERE id = $1")
                .bind(owner_id)
                .execute(&mut *connection)
                .await?;
            let insert = sqlx::query(
                "INSERT INTO sidefetch_apps (id, owner_id, name, state, public_key, secret, hosts, private_networks,
               requests_a_second, in_flight, sockets, created_at)
             SELECT $1, $2, $3, 'active', $4, $5, $6, $7, $8, $9, $10, $11
             WHERE (SELECT COUNT(*) FROM sidefetch_apps WHERE owner_id = $2 AND state <> 'deleted') < $12",
            )
            .bind(id)
            .bind(owner_id)
            .bind(checked_name(&changes.name.unwrap_or_default())?)
            .bind(secret::random_hex::<10>()?)
            .bind(secret::random_hex::<24>()?)
            .bind(checked_hosts(&changes.hosts.unwrap_or_default())?)
            .bind(i64::from(changes.private_networks.unwrap_or(false)))
            .bind(i64::from(changes.requests_a_second.unwrap_or(100)))
            .bind(i64::from(changes.in_flight.unwrap_or(100)))
            .bind(i64::from(changes.sockets.unwrap_or(1000)))
            .bind(now())
            .bind(MAX_APPS_AN_OWNER);
            if insert.execute(&mut *connection).await?.rows_affected() == 0 {
                return refuse(format!("An account may have {MAX_APPS_AN_OWNER} apps. Delete one first."));
            }
            id
        })
    }

    pub async fn change_app(&self, id: i64, changes: Changes) -> Result<()> {
        transaction!(self, |connection| {
            update_app!(
            id,
            "name = COALESCE($2, name), hosts = COALESCE($3, hosts), private_networks = COALESCE($4, private_networks),
             requests_a_second = COALESCE($5, requests_a_second), in_flight = COALESCE($6, in_flight),
             sockets = COALESCE($7, sockets)"
        )
            .bind(changes.name.as_deref().map(checked_name).transpose()?)
            .bind(changes.hosts.as_deref().map(checked_hosts).transpose()?)
            .bind(changes.private_networks.map(i64::from))
            .bind(changes.requests_a_second.map(i64::from))
            .bind(changes.in_flight.map(i64::from))
            .bind(changes.sockets.map(i64::from))
            .execute(connection)
            .await?;
        })
    }

    /// The present secret works for `overlap` more. One from an earlier rotation stops now.
    pub async fn rotate_secret(&self, id: i64, overlap: Duration) -> Result<()> {
        transaction!(self, |connection| {
            // Zero, not now, so that a gateway whose clock is behind drops it too.
            let until = if overlap.is_zero() { 0 } else { now().saturating_add_unsigned(clock::millis(overlap)) };
            update_app!(id, "old_secret = secret, old_secret_until = $2, secret = $3")
                .bind(until)
                .bind(secret::random_hex::<24>()?)
                .execute(connection)
                .await?;
        })
    }

    pub async fn set_state(&self, id: i64, state: State) -> Result<()> {
        transaction!(self, |connection| {
            update_app!(id, "state = $2").bind(<&str>::from(state)).execute(connection).await?;
        })
    }

    pub async fn delete_app(&self, id: i64) -> Result<()> {
        transaction!(self, |connection| {
            update_app!(id, "state = 'deleted', secret = '', old_secret = ''").execute(connection).await?;
        })
    }
}

fn checked_name(name: &str) -> Result<String> {
    let name = name.trim();
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control) {
        return refuse(format!("An app's name is one line of 1 to {MAX_NAME_CHARS} characters."));
    }
    Ok(name.into())
}

fn checked_hosts(text: &str) -> Result<String> {
    let items = text.split(|letter: char| letter.is_whitespace() || letter == ',').filter(|item| !item.is_empty());
    let hosts = items.map(|item| item.parse().map(|Pattern(host)| host).or_else(refuse));
    let hosts = hosts.collect::<Result<Vec<_>>>()?;
    if hosts.len() > MAX_HOSTS {
        return refuse(format!("An app may have {MAX_HOSTS} allowed hosts."));
    }
    Ok(hosts.join(" "))
}
