//! What unit tests share.

use serde_json::Value;

use crate::protocol::request::Request;

pub fn fixture(name: &str) -> Vec<Value> {
    let path = format!("{}/tests/fixtures/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(!cases.is_empty());
    cases
}

pub fn request(fields: &Value) -> Request {
    Request::parse(fields.to_string().as_bytes()).unwrap()
}

/// Checks a property once a seed, and names the seed that fails.
pub fn for_each_seed(seeds: u64, check: impl Fn(&mut fastrand::Rng)) {
    for seed in 0..seeds {
        let run = std::panic::AssertUnwindSafe(|| check(&mut fastrand::Rng::with_seed(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed} fails");
    }
}
