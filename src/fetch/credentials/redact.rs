//! Taking a credential's secrets back out of an answer that echoes them.

use base64::prelude::*;
use http::HeaderValue;
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::fetch::call::Answer;

const MARK: &[u8] = b"[redacted]";
const QUOTED_MARK: &[u8] = b"\"[redacted]\"";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Shorter text turns up in good answers by chance, so there it is taken out only where it is plainly the secret.
const UNMISTAKABLE: usize = 8;
/// What may stand between a name and its value, in a URL, a header or JSON.
const SEPARATORS: [&str; 9] = ["=", "%3d", "%253d", "\\u003d", ":", " ", "\"", "'", "\\"];

/// Each secret in each spelling that a service might echo, the longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Spelling>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Spelling {
    text: String,
    /// What it is sent after: its parameter or header, or a scheme such as `Bearer`.
    name: String,
}

impl Secrets {
    pub fn add(&mut self, name: &str, secret: &str) {
        let login =
            secret.strip_prefix("Basic ").and_then(|login| String::from_utf8(BASE64_STANDARD.decode(login).ok()?).ok());
        // A part may come back alone: the token of `Bearer TOKEN`, one cookie's value, or a login's password.
        let pairs = secret.split([';', ',', ' ']).filter_map(|pair| pair.split_once('='));
        let parts = pairs
            .map(|(name, value)| (name, value.trim_matches('"')))
            .chain(login.iter().filter_map(|login| login.split_once(':')));
        let parts = parts.filter(|(_, part)| part.len() >= UNMISTAKABLE);
        for (name, secret) in [(name, secret)]
            .into_iter()
            .chain(secret.rsplit_once(' '))
            .chain(parts)
            .filter(|(_, secret)| !secret.is_empty())
        {
            let quoted = serde_json::Value::from(secret).to_string();
            let in_json = &quoted[1..quoted.len() - 1];
            let in_url = utf8_percent_encode(secret, RESERVED).to_string();
            let escaped =
                [url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(), in_url.replace("%2F", "/"), in_url];
            let texts = [secret.into(), in_json.into(), in_json.replace('/', "\\/")];
            let texts =
                texts.into_iter().chain(escaped.iter().map(|text| with_small_escapes(text))).chain(escaped.clone());
            self.0.extend(texts.map(|text| Spelling { text, name: name.into() }));
        }
        self.0.sort_by(|left, right| (right.text.len(), right).cmp(&(left.text.len(), left)));
        self.0.dedup();
    }

    pub fn redact(&self, answer: &mut Answer) {
        let is_error = answer.status >= 400;
        for value in answer.headers.values_mut() {
            if let Some(clean) = self.removed_from(value.as_bytes(), is_error) {
                *value = HeaderValue::from_bytes(&clean).unwrap_or(HeaderValue::from_static(""));
            }
        }
        if let Some(clean) = self.removed_from(&answer.body, is_error) {
            answer.body = clean.into();
        }
        // `max_bytes` may have cut a secret short.
        if answer.truncated {
            let starts =
                self.0.iter().flat_map(|Spelling { text, .. }| (1..text.len()).map(|end| &text.as_bytes()[..end]));
            let cut = starts.filter(|start| answer.body.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0);
            answer.body.truncate(answer.body.len() - cut);
        }
    }

    pub fn redact_text(&self, text: &str, is_error: bool) -> String {
        self.removed_from(text.as_bytes(), is_error).map_or(text.into(), |clean| String::from_utf8_lossy(&clean).into())
    }

    /// `None` if there was nothing to remove.
    fn removed_from(&self, text: &[u8], is_error: bool) -> Option<Vec<u8>> {
        self.0.iter().fold(None, |clean: Option<Vec<u8>>, spelling| {
            spelling.removed_from(clean.as_deref().unwrap_or(text), is_error).or(clean)
        })
    }
}

fn with_small_escapes(text: &str) -> String {
    let small = |(index, part): (usize, &str)| match part.split_at_checked(2).filter(|_| index > 0) {
        Some((hex, rest)) => hex.to_ascii_lowercase() + rest,
        None => part.into(),
    };
    text.split('%').enumerate().map(small).collect::<Vec<_>>().join("%")
}

impl Spelling {
    fn removed_from(&self, text: &[u8], is_error: bool) -> Option<Vec<u8>> {
        let (mut clean, mut from) = (Vec::new(), 0);
        for start in memmem::find_iter(text, &self.text) {
            let end = start + self.text.len();
            if is_error || self.text.len() >= UNMISTAKABLE || self.stands_as_itself(&text[..start], &text[end..]) {
                clean.extend_from_slice(&text[from..start]);
                // In place of a JSON number it must be a string, or the body would not parse.
                let is_number = text[..start].trim_ascii_end().ends_with(b"\":")
                    && !text.get(end).is_some_and(u8::is_ascii_alphanumeric);
                clean.extend_from_slice(if is_number { QUOTED_MARK } else { MARK });
                from = end;
            }
        }
        (from > 0).then(|| [&clean, &text[from..]].concat())
    }

    /// Whether it follows its own name, or is a whole word of letters and digits such as ordinary text does not have.
    fn stands_as_itself(&self, before: &[u8], after: &[u8]) -> bool {
        let strip = |text: &'_ [u8], end: &str| {
            text.len().checked_sub(end.len()).filter(|at| text[*at..].eq_ignore_ascii_case(end.as_bytes()))
        };
        let separated = std::iter::successors(Some(before), |text| {
            SEPARATORS.iter().find_map(|end| strip(text, end)).map(|at| &text[..at])
        });
        let follows_its_name = separated.skip(1).take(8).any(|text| strip(text, &self.name).is_some());
        let has = |kind: fn(&u8) -> bool| self.text.as_bytes().iter().any(kind);
        let is_no_word = self.text.len() >= 6 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic);
        !after.first().is_some_and(u8::is_ascii_alphanumeric)
            && (follows_its_name || is_no_word && !before.last().is_some_and(u8::is_ascii_alphanumeric))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_secret_leaves_a_good_answer_only_where_it_is_plainly_the_secret() {
        for (secret, text, expected) in [
            ("simple", "</p?page=2&key=simple>; a simple page", "</p?page=2&key=[redacted]>; a simple page"),
            (
                "simple",
                r#"{"key": "simple", "next": "%3Fkey%3Dsimple"}"#,
                r#"{"key": "[redacted]", "next": "%3Fkey%3D[redacted]"}"#,
            ),
            ("123456", "key=123456&total=123456&key=1234567", "key=[redacted]&total=123456&key=1234567"),
            ("a1b2c3", "hello a1b2c3, sha 9a1b2c3f", "hello [redacted], sha 9a1b2c3f"),
            ("123456", r#"{"key": 123456}"#, r#"{"key": "[redacted]"}"#),
            ("ab/cd+ef=12", "ab%2fcd%2bef%3d12 ab/cd%2Bef%3D12", "[redacted] [redacted]"),
            ("sid=canary-0123; lang=en", "canary-0123 in en", "[redacted] in en"),
            ("Basic bWU6Y2FuYXJ5LTAxMjM=", "me has canary-0123", "me has [redacted]"),
            ("Bearer abc", "Bearer abc, abc", "[redacted], abc"),
        ] {
            let mut secrets = Secrets::default();
            secrets.add("key", secret);
            assert_eq!(secrets.redact_text(text, false), expected);
        }
    }
}
