//! Taking a credential's secrets back out of an answer that echoes them.

use http::HeaderValue;
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Answer;

const MARK: &[u8] = b"[redacted]";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Shorter text turns up in good answers by chance, so it is taken only out of errors.
const UNMISTAKABLE: usize = 8;

/// Each secret in each spelling that a service might echo, the longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        // The token of `Bearer TOKEN` may come back alone.
        for secret in
            [secret, secret.rsplit(' ').next().unwrap_or(secret)].into_iter().filter(|secret| !secret.is_empty())
        {
            let quoted = serde_json::Value::from(secret).to_string();
            let in_json = &quoted[1..quoted.len() - 1];
            let in_form = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            self.0.extend([
                secret.into(),
                in_json.into(),
                in_json.replace('/', "\\/"),
                in_form,
                utf8_percent_encode(secret, RESERVED).to_string(),
            ]);
        }
        self.0.sort_by(|left, right| (right.len(), right).cmp(&(left.len(), left)));
        self.0.dedup();
    }

    pub fn redact(&self, answer: &mut Answer) {
        for secret in self.0.iter().filter(|secret| secret.len() >= UNMISTAKABLE || answer.status >= 400) {
            for value in answer.headers.values_mut() {
                if let Some(clean) = without(value.as_bytes(), secret) {
                    *value = HeaderValue::from_bytes(&clean).unwrap_or(HeaderValue::from_static(""));
                }
            }
            if let Some(clean) = without(&answer.body, secret) {
                answer.body = clean.into();
            }
        }
        // `max_bytes` may have cut a secret short.
        if answer.truncated {
            let starts = self.0.iter().flat_map(|secret| (1..secret.len()).map(|end| &secret.as_bytes()[..end]));
            let cut = starts.filter(|start| answer.body.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0);
            answer.body.truncate(answer.body.len() - cut);
        }
    }
}

fn without(text: &[u8], secret: &str) -> Option<Vec<u8>> {
    let (mut clean, mut from) = (Vec::new(), 0);
    for start in memmem::find_iter(text, secret) {
        clean.extend_from_slice(&text[from..start]);
        clean.extend_from_slice(MARK);
        from = start + secret.len();
    }
    (from > 0).then(|| [&clean, &text[from..]].concat())
}
