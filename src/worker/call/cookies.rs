//! The cookies that one fetch's redirects set for its later hops. They are kept for nothing else.

use cookie_store::CookieStore;
use http::{HeaderMap, HeaderValue, header};
use url::Url;

const MAX_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Cookies {
    jar: CookieStore,
    bytes: usize,
}

impl Cookies {
    pub fn keep(&mut self, headers: &HeaderMap, from: &Url) {
        for line in headers.get_all(header::SET_COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok()) {
            self.bytes += line.len();
            if self.bytes <= MAX_BYTES {
                let _ = self.jar.parse(line, from);
            }
        }
    }

    /// A cookie that the service has set replaces the caller's own of that name.
    pub fn add_to(&self, headers: &mut HeaderMap, to: &Url) {
        let set: Vec<_> = self.jar.get_request_values(to).collect();
        if set.is_empty() {
            return;
        }
        let own = headers.get(header::COOKIE).map(|own| String::from_utf8_lossy(own.as_bytes())).unwrap_or_default();
        let is_kept =
            |pair: &&str| !pair.is_empty() && !set.iter().any(|(name, _)| pair.split('=').next() == Some(name));
        let kept = own.split(';').map(str::trim).filter(is_kept).map(String::from);
        let pairs: Vec<_> = kept.chain(set.iter().map(|(name, value)| format!("{name}={value}"))).collect();
        if let Ok(value) = HeaderValue::try_from(pairs.join("; ")) {
            headers.insert(header::COOKIE, value);
        }
    }
}
