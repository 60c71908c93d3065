//! The people who own apps, and the invitations that let them in.

use std::time::Duration;

use super::{
    database::{Database, new_id, now, transaction},
    error::{Result, refuse},
    password,
};
use crate::{
    base::{clock, secret},
    protocol::key::Digest,
};

pub use super::password::MIN_CHARS as MIN_PASSWORD_CHARS;

const INVITATION_LIFETIME: Duration = Duration::from_secs(7 * 86_400);
const SPENT: &str = "This link has been used, or is more than a week old. Ask the operator for another.";

#[derive(Clone, sqlx::FromRow)]
pub struct Owner {
    pub id: i64,
    pub email: String,
    password_hash: String,
}

impl Owner {
    /// Kept in a session, which therefore ends when the password changes.
    pub fn stamp(&self) -> String {
        Digest::of_text(&self.password_hash).to_string()
    }
}

/// One spelling for an address, however it was typed.
pub fn plain_email(email: &str) -> String {
    email.trim().to_lowercase()
}

fn is_email(text: &str) -> bool {
    text.len() <= 254
        && !text.contains(|letter: char| letter.is_whitespace() || letter.is_control())
        && text.split_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty())
}

impl Database {
    pub async fn owner(&self, id: i64) -> Result<Option<Owner>> {
        transaction!(self, |connection| {
            let select = sqlx::query_as("SELECT id, email, password_hash FROM sidefetch_owners WHERE id = $1");
            select.bind(id).fetch_optional(connection).await?
        })
    }

    pub async fn owner_by_email(&self, email: &str) -> Result<Option<Owner>> {
        transaction!(self, |connection| {
            let Some(email) = Some(plain_email(email)).filter(|email| is_email(email)) else { return Ok(None) };
            let select = sqlx::query_as("SELECT id, email, password_hash FROM sidefetch_owners WHERE email = $1");
            select.bind(email).fetch_optional(connection).await?
        })
    }

    pub async fn sign_in(&self, email: &str, password: String) -> Result<Owner> {
        let owner = self.owner_by_email(email).await?;
        let matches = password::matches(password, owner.as_ref().map(|owner| owner.password_hash.clone())).await?;
        owner.filter(|_| matches).map_or_else(|| refuse("The email address or the password is wrong."), Ok)
    }

    /// A sign-up that fails does not spend its invitation.
    pub async fn sign_up(&self, email: &str, password: String, invitation: Option<&str>) -> Result<Owner> {
        let email = plain_email(email);
        if !is_email(&email) {
            return refuse("Write an email address, such as you@example.com.");
        }
        let known = match invitation {
            Some(token) => self.invited(token).await?,
            None => None,
        };
        let password_hash = password::hash(password).await?;
        transaction!(self, |connection| {
            if let Some(token) = invitation {
                let spend = sqlx::query("DELETE FROM sidefetch_invitations WHERE digest = $1").bind(digest(token));
                if spend.execute(&mut *connection).await?.rows_affected() == 0 {
                    return refuse(SPENT);
                }
            }
            let (id, email) = known.map_or((new_id(), email), |owner| (owner.id, owner.email));
            let write = sqlx::query(
                "INSERT INTO sidefetch_owners (id, email, password_hash, created_at) VALUES ($1, $2, $3, $4)
             ON CONFLICT (email) DO UPDATE SET password_hash = $3 WHERE sidefetch_owners.id = $1",
            );
            let write = write.bind(id).bind(email.clone()).bind(password_hash.clone()).bind(now());
            if write.execute(&mut *connection).await?.rows_affected() == 0 {
                return refuse("This email address has an account already. Sign in instead.");
            }
            let other_links = sqlx::query("DELETE FROM sidefetch_invitations WHERE owner_id = $1").bind(id);
            other_links.execute(&mut *connection).await?;
            Owner { id, email, password_hash }
        })
    }

    /// A token that signs one new owner up, or sets this owner's password.
    pub async fn invite(&self, owner_id: Option<i64>) -> Result<String> {
        transaction!(self, |connection| {
            let token = secret::random_hex::<16>()?;
            sqlx::query("DELETE FROM sidefetch_invitations WHERE expires_at <= $1")
                .bind(now())
                .execute(&mut *connection)
                .await?;
            sqlx::query("INSERT INTO sidefetch_invitations (digest, owner_id, expires_at) VALUES ($1, $2, $3)")
                .bind(digest(&token))
                .bind(owner_id)
                .bind(now().saturating_add_unsigned(clock::millis(INVITATION_LIFETIME)))
                .execute(&mut *connection)
                .await?;
            token
        })
    }

    /// The owner whose password a good token sets, if it is not for a newcomer.
    pub async fn invited(&self, token: &str) -> Result<Option<Owner>> {
        let found: Result<_> = transaction!(self, |connection| {
            let select = sqlx::query_scalar(
                "SELECT COALESCE(owner_id, 0) FROM sidefetch_invitations WHERE digest = $1 AND expires_at > $2",
            );
            select.bind(digest(token)).bind(now()).fetch_optional(connection).await?
        });
        match found? {
            Some(owner_id) => self.owner(owner_id).await,
            None => refuse(SPENT),
        }
    }
}

fn digest(token: &str) -> String {
    Digest::of_text(token.trim()).to_string()
}
