//! The Lua scripts, which every connection loads.

use std::sync::LazyLock;

use redis::Cmd;
use sha1::{Digest, Sha1};

pub static STORE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("store.lua")));
pub static QUEUE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("queue.lua")));

/// Does nothing, but fails wherever a write would: on a full server, a replica, or an ACL that keeps us out.
pub const PROBE: &str = "#!lua\nredis.call('DEL', ARGV[1]) return redis.call('PUBLISH', ARGV[1], '')";

/// A full Redis refuses a script whole, before it starts, unless its first line allows it. So each has two forms.
pub struct Script {
    pub sources: [String; 2],
    hashes: [String; 2],
}

#[derive(Clone, Copy)]
pub enum Effect {
    AddsData,
    /// Reading, moving and deleting go on in a full Redis.
    AddsNothing,
}

impl Script {
    fn new(body: &str) -> Self {
        let sources = ["#!lua", "#!lua flags=allow-oom"].map(|first_line| format!("{first_line}\n{body}"));
        Self { hashes: sources.each_ref().map(|source| hex::encode(Sha1::digest(source))), sources }
    }

    /// Keys go as plain arguments, since the scripts also find keys by themselves. That rules out Cluster.
    pub fn call(&self, effect: Effect) -> Cmd {
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.hashes[effect as usize]).arg(0);
        call
    }
}
