//! Making secrets, comparing them, and keeping them out of text.

use subtle::ConstantTimeEq;
use url::Url;

pub fn random_hex<const BYTES: usize>() -> anyhow::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("the system gave no random bytes: {error}"))?;
    Ok(hex::encode(bytes))
}

pub fn same(left: &str, right: &str) -> bool {
    left.as_bytes().ct_eq(right.as_bytes()).into()
}

/// The URL with no login, query string or fragment.
pub fn bare_url(url: &Url) -> String {
    match url.host_str() {
        Some(_) => format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath]),
        None => format!("{}:", url.scheme()),
    }
}

/// A URL's user name or password as it was before escaping.
pub fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
