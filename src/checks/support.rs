//! What unit tests share.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    backend::{embedded::store::MemoryStore, store::StoreClient},
    protocol::{app::AppId, key::Namespace, party::Party, request::Request},
};

pub fn fixture(name: &str) -> Vec<Value> {
    let path = format!("{}/tests/fixtures/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(!cases.is_empty());
    cases
}

pub fn request(fields: &Value) -> Request {
    Request::parse(fields.to_string().as_bytes()).unwrap()
}

pub fn party(host: &str, user: usize) -> Party {
    let fields = serde_json::json!({"url": format!("https://{host}/"), "headers": {"authorization": user.to_string()}});
    Party::of(AppId::OWN, &request(&fields))
}

pub fn headers(pairs: &[(&str, &str)]) -> http::HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

pub fn memory_store() -> StoreClient {
    StoreClient { names: Namespace::new("test").unwrap(), backend: Arc::new(MemoryStore::new(1 << 30)) }
}

/// Checks a property once a seed, and names the seed that fails.
pub fn for_each_seed(seeds: u64, check: impl Fn(&mut fastrand::Rng)) {
    for seed in 0..seeds {
        let run = std::panic::AssertUnwindSafe(|| check(&mut fastrand::Rng::with_seed(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed} fails");
    }
}
