//! An app's last 30 days, laid out as bars.

use crate::{
    accounts::{
        database::Database,
        error::Result,
        usage::{DAY, Usage, day_of},
    },
    base::clock,
};

const DAYS: u64 = 30;

pub struct Chart {
    /// Oldest first, the days with no use included.
    pub days: Vec<Usage>,
    /// The count at the top of the chart.
    pub top: i64,
}

impl Chart {
    pub async fn of(database: &Database, app_id: i64) -> Result<Self> {
        let now = clock::now();
        let day = |ago: u64| day_of(now - ago * DAY);
        let used = database.usage(Some(app_id), &day(DAYS - 1), &day(0)).await?;
        let usage_on =
            |day| used.iter().find(|usage| usage.day == day).cloned().unwrap_or(Usage { day, ..Usage::default() });
        let most = used.iter().map(|usage| usage.requests).max().unwrap_or(0).max(10);
        let step = 10_i64.pow(most.ilog10());
        Ok(Self { days: (0..DAYS).rev().map(day).map(usage_on).collect(), top: (most + step - 1) / step * step })
    }

    /// In hundredths of the chart's height. Any use at all shows.
    pub fn height(&self, count: &i64) -> i64 {
        (count * 100 / self.top).max(count.signum())
    }

    pub fn totals(&self) -> [(&'static str, i64); 5] {
        let sum = |count: fn(&Usage) -> i64| self.days.iter().map(count).sum();
        [
            ("Requests", sum(|day| day.requests)),
            ("Queued", sum(|day| day.queued)),
            ("Events", sum(|day| day.events)),
            ("Connections", sum(|day| day.connections)),
            ("Over quota", sum(|day| day.refused)),
        ]
    }
}
