//! What a long-running process is: its role, name, limits and signals.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::output::print;
use crate::{
    base::secret,
    config::{Config, descriptors::Descriptors, settings},
};

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Worker,
    Gateway,
    Serve,
}

pub fn descriptors(config: &Config, role: Role) -> Descriptors {
    let limit = rlimit::increase_nofile_limit(1 << 20).map_or(1024, |limit| limit as usize);
    let shares = Descriptors::share(
        limit,
        (role != Role::Gateway).then_some(config.concurrency),
        (role != Role::Worker).then_some(config.max_sockets),
    );
    if role != Role::Gateway && shares.concurrency < config.concurrency {
        tracing::warn!(
            limit,
            concurrency = shares.concurrency,
            "SIDEFETCH_CONCURRENCY is lowered to fit the limit on open files"
        );
    }
    if role != Role::Worker && config.max_sockets > Some(shares.sockets) {
        tracing::warn!(
            limit,
            sockets = shares.sockets,
            "SIDEFETCH_MAX_SOCKETS is lowered to fit the limit on open files"
        );
    }
    shares
}

pub fn app_secret(config: &Config, role: Role) -> Result<Option<String>> {
    match (&config.secret, role) {
        (None, Role::Gateway) => {
            Err(settings::SECRET.wrong("a gateway needs one, such as the output of `openssl rand -hex 32`"))
        }
        (None, Role::Serve) => {
            let secret = secret::random_hex::<16>()?;
            print(format!("No secret is set, so this run uses: SIDEFETCH_SECRET={secret}\n"))?;
            Ok(Some(secret))
        }
        (secret, _) => Ok(secret.clone()),
    }
}

/// The random part keeps two containers with one host name and process id from sharing a lease.
pub fn process_name() -> Result<String> {
    let machine = std::env::var("DYNO")
        .or_else(|_| std::fs::read_to_string("/proc/sys/kernel/hostname"))
        .unwrap_or_else(|_| "sidefetch".into());
    Ok(format!("{}:{}:{}", machine.trim().replace(' ', "-"), std::process::id(), secret::random_hex::<3>()?))
}

/// Once these are listened for, a second signal changes nothing.
pub fn stop_on_signal(config: &Config) -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stopping = CancellationToken::new();
    if config.stops_with_stdin {
        let stop = stopping.clone().drop_guard();
        std::thread::spawn(move || (std::io::copy(&mut std::io::stdin(), &mut std::io::sink()), stop));
    }
    let stop = stopping.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(stop);
    });
    Ok(stopping)
}
