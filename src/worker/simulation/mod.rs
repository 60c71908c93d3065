//! Real workers on the embedded queue and store, in simulated time, with crashes and freezes from a seed.

mod machine;
mod world;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use self::{
    machine::Machine,
    world::{Asked, World},
};
use crate::checks::support::for_each_seed;

const WORKERS: usize = 3;
const SLOWEST_SERVICE: Duration = Duration::from_secs(20);
const TAKEOVER: Duration = Duration::from_secs(25);
/// Enough that nothing is parked.
const AMPLE: usize = 1000;

struct Plan {
    concurrency: usize,
    /// The chance of a fault after each request.
    faults: f64,
}

#[test]
fn with_no_fault_each_url_is_called_once_and_everyone_is_told() {
    for_each_seed(20, |random| {
        let plan = Plan { concurrency: [20, 60, AMPLE][random.usize(..3)], faults: 0.0 };
        assert_eq!(simulate(random, &plan).repeated_calls(), 0);
    });
}

#[test]
fn crashes_and_freezes_lose_nobody_and_repeat_only_their_own_calls() {
    let repeats = std::cell::Cell::new(0);
    for_each_seed(40, |random| {
        let plan = Plan { concurrency: [20, 60, AMPLE][random.usize(..3)], faults: 0.03 };
        repeats.set(repeats.get() + simulate(random, &plan).repeated_calls());
    });
    assert!(repeats.get() > 0, "no fault ever struck a call");
}

fn simulate(random: &mut fastrand::Rng, plan: &Plan) -> Arc<World> {
    fastrand::seed(random.u64(..));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let latencies = (0..40).map(|_| SLOWEST_SERVICE.mul_f64(random.f64().powi(3))).collect();
        let world = Arc::new(World::new(latencies));
        let mut machines: Vec<_> = (0..WORKERS).map(|_| Machine::start(&world, plan.concurrency)).collect();
        let mut last_fault = Instant::now();
        for _ in 0..200 {
            sleep(Duration::from_millis(if random.bool() { 0 } else { random.u64(..300) })).await;
            // Squared, so that a few URLs draw crowds.
            let url = (random.f64().powi(2) * world.latencies.len() as f64) as usize;
            let patience = Duration::from_secs(if random.u8(..10) == 0 { 1 } else { 3600 });
            world.ask(Asked { url, at: Instant::now(), patience }).await;
            let machine = &mut machines[random.usize(..WORKERS)];
            if random.f64() < plan.faults && machine.is_running() {
                last_fault = Instant::now();
                match random.bool() {
                    true => std::mem::replace(machine, Machine::start(&world, plan.concurrency)).crash(),
                    false => machine.freeze(Duration::from_secs(random.u64(1..40))),
                }
            }
        }
        let all_told = timeout(Duration::from_secs(1800), world.until_all_are_told()).await;
        assert!(all_told.is_ok(), "a request was never hinted");
        if plan.concurrency == AMPLE {
            world.assert_told_within(last_fault, TAKEOVER + SLOWEST_SERVICE);
        }
        // Time for the frozen to wake and do their worst.
        sleep(Duration::from_secs(120)).await;
        machines.into_iter().for_each(Machine::crash);
        sleep(Duration::from_secs(1)).await;
        world.assert_promises_kept().await;
        world
    })
}
