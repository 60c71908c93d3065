//! Hashing and checking passwords, off the event loop.

use anyhow::{Context, anyhow};
use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use tokio::sync::Semaphore;

use super::{Result, refuse};

pub const MIN_CHARS: usize = 10;

/// A hash takes 19 MiB and a core, and the sockets need the rest.
static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);

async fn off_loop<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
    let turn = ONE_AT_A_TIME.acquire().await?;
    // The turn goes with the work, which runs on if the caller hangs up.
    tokio::task::spawn_blocking(move || (work(), turn).0).await.context("hashing stopped")
}

pub async fn hash(password: String) -> Result<String> {
    if password.chars().count() < MIN_CHARS {
        return refuse(format!("A password has at least {MIN_CHARS} characters."));
    }
    let hash = off_loop(move || Argon2::default().hash_password(password.as_bytes())).await?;
    Ok(hash.map_err(|cause| anyhow!("cannot hash a password: {cause}"))?.to_string())
}

/// With no hash it takes as long and says no, so that the time tells nothing of who has an account.
pub async fn matches(password: String, hash: Option<String>) -> Result<bool> {
    let check = move || match hash.and_then(|hash| PasswordHash::new(&hash).ok()) {
        Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
        None => {
            let _ = std::hint::black_box(Argon2::default().hash_password(password.as_bytes()));
            false
        }
    };
    Ok(off_loop(check).await?)
}
