//! The process's figures. No label takes a value from a request, so the set of series is fixed.

use std::sync::LazyLock;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type By = Family<[(&'static str, &'static str); 1], Counter>;

macro_rules! metrics {
    ($($name:ident: $kind:ty $(= $new:expr)?, $help:literal;)*) => {
        pub struct Metrics {
            registry: Registry,
            $(#[doc = $help] pub $name: $kind,)*
        }

        impl Metrics {
            fn new() -> Self {
                let mut registry = Registry::with_prefix("sidefetch");
                $(
                    let $name: $kind = metrics!(@new $($new)?);
                    registry.register(stringify!($name), $help, $name.clone());
                )*
                Self { registry, $($name),* }
            }
        }
    };
    (@new) => { Default::default() };
    (@new $new:expr) => { $new };
}

metrics! {
    requests: Counter, "Requests that this worker has hinted and acknowledged";
    calls_saved: Counter, "Requests answered by a stored record or by another request's fetch";
    late: Counter, "Requests whose timeout passed before a fetch could start";
    rejected: Counter, "Messages that were not requests";
    parked: Counter, "Requests moved to a lane";
    backups: Counter, "Requests that were copied to a lane, to free their place in the window while they ran on";
    calls: Counter, "Calls to web services, with retries and redirects";
    retries: Counter, "Calls that repeated a failed one";
    outcomes: By, "Fetches that ended, by `ready` or error code";
    failures: Counter, "Fetches that failed";
    unacknowledged: Gauge, "Messages that this worker holds";
    in_flight: Gauge, "Fetches under way";
    concurrency: Gauge, "Most messages that this worker may hold";
    body_bytes: Gauge, "Bytes of the memory budget in use";
    queue_wait_seconds: Histogram = seconds(), "From asked_at to the start of a fetch";
    fetch_seconds: Histogram = seconds(), "From the start of a fetch to its end";
    breakers_open: Gauge, "Hosts and callers whose circuit breaker is open";
    pauses: Counter, "Pauses that services asked for";
    hints: Counter, "Hints sent";
    hints_dropped: Counter, "Hints that Pusher refused, or that were given up during an outage";
    sockets: Gauge, "Open WebSockets and long polls";
    sockets_refused: Counter, "Sockets and long polls refused at a limit";
    sockets_overflowed: Counter, "Sockets closed for not reading";
    channels: Gauge, "Channels with a subscriber";
    remembered_events: Gauge, "Channels whose last event is kept for late subscribers";
    deliveries: Counter, "Events queued for a socket or long poll";
    backlog: Gauge, "Requests waiting in the queue, over all workers";
    backlog_parked: Gauge, "Requests waiting in lanes, over all workers";
}

/// 1 ms to 65 s.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 9))
}

impl Metrics {
    pub fn text(&self) -> String {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// Adds one to a gauge for as long as it lives.
pub struct Counted(&'static Gauge);

impl Counted {
    pub fn new(gauge: &'static Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
