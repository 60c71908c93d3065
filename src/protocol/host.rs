//! Host names as people write them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A name or address as URLs spell it, and its port if it has one.
pub fn parse(text: &str) -> Result<(String, Option<u16>), String> {
    let wrong = || format!("`{text}` is not a host: write a name such as api.example.com, with no scheme or path");
    let (name, port) = match text.trim().rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((name, port)) => (name, Some(port.parse().map_err(|_| wrong())?)),
        None => (text.trim(), None),
    };
    let name = url::Host::parse(name.trim_end_matches('.')).map_err(|_| wrong())?.to_string();
    if name.len() > 253 || name.contains(['*', '\'', '"']) { Err(wrong()) } else { Ok((name, port)) }
}

/// The host, with its port unless that is the scheme's own.
pub fn authority(url: &url::Url) -> &str {
    &url[url::Position::BeforeHost..url::Position::AfterPort]
}

/// A name, or `*.name` for all beneath one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pattern(pub String);

impl Pattern {
    pub fn matches(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.');
        self.0.strip_prefix('*').map_or(host == self.0, |suffix| host.ends_with(suffix))
    }
}

impl FromStr for Pattern {
    type Err = String;

    /// An origin copied from the address bar is taken for its host.
    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let (star, name) = bare.strip_prefix("*.").map_or(("", bare), |name| ("*.", name));
        match parse(name)? {
            (name, None) => Ok(Self(format!("{star}{name}"))),
            (name, Some(_)) => Err(format!("`{text}` has a port: write {star}{name}, which allows all its ports")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_only_its_own_host_or_those_beneath_it() {
        for (pattern, host, matches) in [
            ("API.Example.com.", "api.example.com", true),
            ("https://api.example.com/", "api.example.com.", true),
            ("köln.example", "xn--kln-sna.example", true),
            ("example.com", "api.example.com", false),
            ("*.example.com", "a.b.example.com", true),
            ("*.example.com", "example.com", false),
            ("*.example.com", "badexample.com", false),
        ] {
            assert_eq!(pattern.parse::<Pattern>().unwrap().matches(host), matches, "{pattern} {host}");
        }
        for wrong in ["*", "*example.com", "a.*.com", "example.com/v1", "example.com:8080", "user@example.com"] {
            assert!(wrong.parse::<Pattern>().is_err(), "{wrong}");
        }
    }
}
