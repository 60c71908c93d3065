//! The order in which a process stops. Each step keeps a deadline of its own.

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::task::{JoinError, JoinHandle};
use tokio_util::sync::CancellationToken;

use super::wiring::Parts;

pub struct Task {
    pub stop: CancellationToken,
    pub ended: JoinHandle<()>,
}

async fn end(task: Option<Task>) -> Result<(), JoinError> {
    let Some(Task { stop, ended }) = task else { return Ok(()) };
    stop.cancel();
    ended.await
}

pub async fn in_order(
    parts: &Parts,
    working: Option<JoinHandle<()>>,
    serving: Option<Task>,
    syncing: Option<Task>,
) -> Result<()> {
    tracing::info!("stopping");
    // Browsers move to another gateway at once. With none, they stay for their last hints.
    let moving = OptionFuture::from(parts.backend.is_shared.then(|| parts.hub.disperse()));
    let (worked, moved) = tokio::join!(OptionFuture::from(working), moving);
    let (served, _) = tokio::join!(end(serving), OptionFuture::from(moved.is_none().then(|| parts.hub.disperse())));
    let (synced, ()) = tokio::join!(end(syncing), parts.backend.queue.close());
    Ok(worked.unwrap_or(Ok(())).and(served).and(synced)?)
}
