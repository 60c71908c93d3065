//! Slowing down guesses at passwords and invitations.

use std::{net::IpAddr, num::NonZeroU32};

use axum::http::{HeaderMap, StatusCode};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use super::page::Halt;
use crate::{accounts::owners::plain_email, policy::address, protocol::key::Digest};

const MAX_KEYS: usize = 100_000;

/// Tries by one sender at one account, by one sender, and at one account. The narrowest comes first,
/// so that a single guesser is stopped before it can lock the owner out.
pub struct Throttle([DefaultKeyedRateLimiter<Digest>; 3]);

impl Default for Throttle {
    fn default() -> Self {
        let limiter = |(an_hour, burst)| {
            let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
            RateLimiter::keyed(Quota::per_hour(count(an_hour)).allow_burst(count(burst)))
        };
        Self([(60, 10), (1200, 60), (180, 60)].map(limiter))
    }
}

impl Throttle {
    pub fn spend(&self, peer: IpAddr, headers: &HeaderMap, email: &str) -> Result<(), Halt> {
        let (sender, email) = (sender(peer, headers), plain_email(email));
        let keys = [format!("{sender} {email}"), sender, email];
        let is_allowed = self.0.iter().zip(keys).all(|(limiter, key)| {
            limiter.retain_recent();
            limiter.len() < MAX_KEYS && limiter.check_key(&Digest::of_text(&key)).is_ok()
        });
        let sentence = "There have been too many tries. Wait a minute and try again.";
        if is_allowed { Ok(()) } else { Err(Halt::Notice(StatusCode::TOO_MANY_REQUESTS, sentence.into())) }
    }
}

/// A peer that is not public is our load balancer, and the last address in the header is the one that it saw.
fn sender(peer: IpAddr, headers: &HeaderMap) -> String {
    let forwarded = || {
        headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?.rsplit(',').next()?.trim().parse().ok()
    };
    match if address::special_kind(peer).is_none() { peer } else { forwarded().unwrap_or(peer) }.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        // One customer has a whole /64.
        IpAddr::V6(address) => (address.to_bits() >> 64).to_string(),
    }
}
