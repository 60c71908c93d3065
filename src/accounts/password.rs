//! Hashing and checking passwords, off the event loop.

use anyhow::{Context, anyhow};
use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};

use super::error::{Result, refuse};
use crate::resources::offload;

pub const MIN_CHARS: usize = 10;

/// A hash takes 19 MiB and a core.
async fn off_loop<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
    offload::run(offload::HEAVY, work).await.context("hashing stopped")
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
