//! Signatures on Pusher's HTTP API and on private subscriptions.

use std::collections::BTreeMap;

use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use sha2::Sha256;

use crate::base::secret;

const MAX_AGE_SECONDS: u64 = 600;

pub fn sign(secret: &str, text: &str) -> String {
    // HMAC takes a key of any length, so there is always a MAC.
    Hmac::<Sha256>::new_from_slice(secret.as_bytes())
        .map_or_else(|_| unreachable!(), |mac| hex::encode(mac.chain_update(text).finalize().into_bytes()))
}

/// The query string that authenticates a POST.
pub fn signed_query(key: &str, secret: &str, path: &str, body: &[u8], now_seconds: u64) -> String {
    let md5 = hex::encode(Md5::digest(body));
    let query = format!("auth_key={key}&auth_timestamp={now_seconds}&auth_version=1.0&body_md5={md5}");
    let signature = sign(secret, &format!("POST\n{path}\n{query}"));
    format!("{query}&auth_signature={signature}")
}

/// What a call claims: that the holder of `key`'s secret signed `text`.
pub struct Signed {
    pub key: String,
    pub text: String,
    pub signature: String,
}

/// Checks all of a POST's authentication that needs no secret.
pub fn parse(path: &str, query: &str, body: &[u8], now_seconds: u64) -> Result<Signed, &'static str> {
    let mut parameters: BTreeMap<_, _> =
        url::form_urlencoded::parse(query.as_bytes()).map(|(name, value)| (name.to_lowercase(), value)).collect();
    let signature = parameters.remove("auth_signature").ok_or("auth_signature is missing")?.into_owned();
    let key = parameters.get("auth_key").ok_or("auth_key is missing")?.to_string();
    let signed_at: u64 =
        parameters.get("auth_timestamp").and_then(|time| time.parse().ok()).ok_or("auth_timestamp is missing")?;
    if signed_at.abs_diff(now_seconds) > MAX_AGE_SECONDS {
        return Err("auth_timestamp is more than 600 s from this server's time");
    }
    if !parameters.get("body_md5").is_some_and(|md5| secret::same(md5, &hex::encode(Md5::digest(body)))) {
        return Err("body_md5 does not match the body");
    }
    let pairs: Vec<_> = parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
    Ok(Signed { key, text: format!("POST\n{path}\n{}", pairs.join("&")), signature })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "7ad3773142a6692b25b8";

    #[test]
    fn signatures_match_pushers_published_examples() {
        let body = br#"{"name":"foo","channels":["project-3"],"data":"{\"some\":\"data\"}"}"#;
        let query = signed_query("278d425bdf160c739803", SECRET, "/apps/3/events", body, 1353088179);
        let signed = parse("/apps/3/events", &query, body, 1353088179).unwrap();
        assert_eq!(signed.signature, "da454824c97ba181a32ccc17a72625ba02771f50b50e1e7430e47a1f3f457e6c");
        assert_eq!(sign(SECRET, &signed.text), signed.signature);
        assert_eq!(
            sign(SECRET, "1234.1234:private-foobar"),
            "58df8b0c36d6982b82c3ecf6b4662e34fe8c25bba48f5369f135bf843651c3a4"
        );
    }
}
