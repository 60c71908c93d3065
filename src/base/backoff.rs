//! Waiting between tries.

use std::time::Duration;

/// Jittered waits between tries, from 50 ms up to 2 s.
#[derive(Default)]
pub struct Backoff {
    tries: u32,
}

impl Backoff {
    pub async fn wait(&mut self) {
        let longest = (100 << self.tries).min(2000);
        self.tries = (self.tries + 1).min(5);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(longest / 2..=longest))).await;
    }
}
