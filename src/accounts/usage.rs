//! What each app used on each day, in UTC.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use super::{
    database::{Database, transaction},
    error::Result,
};
use crate::base::clock::Millis;

pub const DAY: Millis = 86_400_000;
pub const COUNT_NAMES: [&str; 5] = ["requests", "queued", "events", "connections", "refused"];

/// By app and day, in the order of [`COUNT_NAMES`]. Sorted, so that gateways lock rows in one order.
pub type Unsaved = BTreeMap<(i64, String), [u64; 5]>;

#[derive(Clone, Default, sqlx::FromRow)]
pub struct Usage {
    pub day: String,
    pub app_id: i64,
    pub name: String,
    pub owner_email: String,
    pub requests: i64,
    pub queued: i64,
    pub events: i64,
    pub connections: i64,
    pub refused: i64,
}

/// As `2027-01-31`.
pub fn day_of(time: Millis) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(time);
    humantime::format_rfc3339_seconds(time).to_string().chars().take(10).collect()
}

impl Database {
    pub async fn add_usage(&self, unsaved: &Unsaved) -> Result<()> {
        transaction!(self, |connection| {
            for ((app_id, day), counts) in unsaved {
                let add = sqlx::query(
                    "INSERT INTO sidefetch_daily_usage (app_id, day, requests, queued, events, connections, refused)
                 SELECT id, $2, $3, $4, $5, $6, $7 FROM sidefetch_apps WHERE id = $1
                 ON CONFLICT (app_id, day) DO UPDATE SET requests = sidefetch_daily_usage.requests + $3,
                   queued = sidefetch_daily_usage.queued + $4, events = sidefetch_daily_usage.events + $5,
                   connections = sidefetch_daily_usage.connections + $6, refused = sidefetch_daily_usage.refused + $7",
                );
                let add = counts.iter().fold(add.bind(app_id).bind(day.clone()), |add, count| add.bind(*count as i64));
                add.execute(&mut *connection).await?;
            }
        })
    }

    /// Both days are included. With no app, it is for all, the deleted ones too.
    pub async fn usage(&self, app_id: Option<i64>, first_day: &str, last_day: &str) -> Result<Vec<Usage>> {
        transaction!(self, |connection| {
            let select = sqlx::query_as(
            "SELECT day, app_id, name, COALESCE(email, '') AS owner_email, requests, queued, events, connections, refused
             FROM sidefetch_daily_usage JOIN sidefetch_apps apps ON apps.id = app_id
               LEFT JOIN sidefetch_owners owners ON owners.id = owner_id
             WHERE app_id BETWEEN $1 AND $2 AND day BETWEEN $3 AND $4 ORDER BY day, app_id",
        );
            let select = select.bind(app_id.unwrap_or(0)).bind(app_id.unwrap_or(i64::MAX));
            select.bind(first_day.to_owned()).bind(last_day.to_owned()).fetch_all(connection).await?
        })
    }
}

pub fn to_csv(rows: &[Usage]) -> anyhow::Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["day", "app_id", "app_name", "owner"].into_iter().chain(COUNT_NAMES))?;
    for Usage { day, app_id, name, owner_email, requests, queued, events, connections, refused } in rows {
        let (name, owner) = (as_text(name), as_text(owner_email));
        csv.serialize((day, app_id, name, owner, requests, queued, events, connections, refused))?;
    }
    Ok(csv.into_inner()?)
}

/// A spreadsheet runs a cell that starts like a formula, unless a quote comes first. Where its list
/// separator is a semicolon, a cell also starts after each of those.
fn as_text(cell: &str) -> String {
    let is_formula =
        |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let parts = cell.split(';').map(|part| if is_formula(part) { format!("'{part}") } else { part.into() });
    parts.collect::<Vec<_>>().join(";")
}
