//! A request's way out: its channel is hinted, and only then is its message acknowledged.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::flight::flights::{Flight, Flights, Waiter};
use crate::{
    backend::queue::Delivery,
    base::clock,
    hint::batcher::Batcher,
    ops::metrics::METRICS,
    policy::verdict::judge,
    protocol::{app::AppId, channel::Channel, event::Event, record::Head},
};

pub struct Teller {
    pub flights: Arc<Flights>,
    pub own_hints: Batcher,
    /// Hosted apps' browsers are always on our gateways, wherever the operator's own hints go.
    pub hosted_hints: Batcher,
    pub tasks: TaskTracker,
}

/// Why waiters are being compared with a record.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// Another worker is fetching, so even the impatient will have a record.
    Following,
    /// Those whose timeout has passed are told now, and nothing is written for them.
    BeforeFetch,
    AfterFetch,
}

impl Teller {
    /// Tells the waiters whom `record` answers. True if nobody is left, and so the flight is over.
    pub fn tell_answered(&self, flight: &Flight, record: Option<&Head>, occasion: Occasion) -> bool {
        let (now, mut answered, mut late) = (clock::now(), 0_u64, 0);
        let (leaving, is_over) = self.flights.dismiss(flight, |waiter| {
            // By the caller's own clock, which may be ahead.
            let is_answered = judge(record, &waiter.ask, now.max(waiter.ask.asked_at)).is_answered();
            let is_late = !is_answered && occasion != Occasion::Following && now >= waiter.ask.deadline;
            (answered, late) = (answered + u64::from(is_answered), late + u64::from(is_late));
            is_answered || is_late
        });
        METRICS.calls_saved.inc_by(answered.saturating_sub((occasion == Occasion::AfterFetch).into()));
        METRICS.late.inc_by(late);
        // The queue has given the others to someone else by now.
        for Waiter { ticket, channel, .. } in leaving.into_iter().filter(|waiter| waiter.ticket.is_live()) {
            self.tell(flight.job.app(), channel, || ticket.acknowledge());
        }
        is_over
    }

    /// For a request whose timeout passed before it had a flight.
    pub fn tell_late(&self, delivery: Delivery, channel: Option<Channel>) {
        METRICS.late.inc();
        self.tell(delivery.message.app(), channel, || delivery.acknowledge());
    }

    fn tell(&self, app: AppId, channel: Option<Channel>, acknowledge: impl FnOnce() + Send + 'static) {
        METRICS.requests.inc();
        let Some(channel) = channel else { return acknowledge() };
        let (hints, unsent) = (if app.is_own() { &self.own_hints } else { &self.hosted_hints }, self.tasks.token());
        hints.send(Event::hint(app, channel), move || {
            acknowledge();
            drop(unsent);
        });
    }
}
