//! Dalli's list of servers and its choice among them, so that Rails reads where we write.

use std::str::FromStr;

use sha1::{Digest, Sha1};

use crate::base::secret::unescape;

const POINTS_A_SERVER: u64 = 160;
const FAILOVER_TRIES: u32 = 20;

#[derive(Clone, PartialEq)]
pub struct Address {
    /// As configured, since the ring hashes this text. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    pub weight: u16,
    /// A user and password given in a `memcached://` URL.
    pub login: Option<(String, String)>,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write each server as host, host:port or host:port:weight";
        let (login, text) = match text.strip_prefix("memcached://").map(|rest| rest.trim_end_matches('/')) {
            Some(rest) => rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (login.split_once(':'), rest)),
            None => (None, text),
        };
        let (host, rest) = match text.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']').ok_or(FORM)?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let numbers: Vec<u16> = rest.split(':').skip(1).map(str::parse).collect::<Result<_, _>>().map_err(|_| FORM)?;
        if host.is_empty() || host.contains(['/', '@', ' ']) || numbers.len() > 2 || numbers.contains(&0) {
            return Err(FORM);
        }
        let login = login.map(|(user, password)| (unescape(user), unescape(password)));
        Ok(Self {
            host: host.into(),
            port: *numbers.first().unwrap_or(&11211),
            weight: *numbers.get(1).unwrap_or(&1),
            login,
        })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// Points in order, each with its server's index. This is not ketama.
pub struct Ring(Vec<(u32, usize)>);

impl Ring {
    pub fn new(servers: &[Address]) -> Self {
        let total: u64 = servers.iter().map(|server| u64::from(server.weight)).sum();
        let mut points = Vec::new();
        for (index, server) in servers.iter().enumerate() {
            for point in 0..servers.len() as u64 * POINTS_A_SERVER * u64::from(server.weight) / total {
                let hash = Sha1::digest(format!("{server}:{point}"));
                points.push((u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]), index));
            }
        }
        points.sort_unstable();
        Self(points)
    }

    pub fn server_for(&self, key: &str, is_alive: impl Fn(usize) -> bool) -> Option<usize> {
        let rehashed = (0..FAILOVER_TRIES - 1).map(|attempt| crc32fast::hash(format!("{attempt}{key}").as_bytes()));
        std::iter::once(crc32fast::hash(key.as_bytes()))
            .chain(rehashed)
            .filter_map(|hash| self.owner(hash))
            .find(|server| is_alive(*server))
    }

    fn owner(&self, hash: u32) -> Option<usize> {
        let at_or_below = &self.0[..self.0.partition_point(|(point, _)| *point <= hash)];
        at_or_below.last().or(self.0.last()).map(|(_, server)| *server)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_go_where_dalli_puts_them() {
        let ring = Ring::new(
            &["a.example:11211", "b.example", "memcached://c.example:11211"].map(|text| text.parse().unwrap()),
        );
        assert_eq!(
            ["foo", "bar", "baz", "qux", "k1", "k2"].map(|key| ring.server_for(key, |_| true).unwrap()),
            [0, 1, 2, 1, 2, 0]
        );
        assert_eq!(ring.server_for("foo", |server| server == 2), Some(2));
        assert_eq!(ring.server_for("foo", |_| false), None);
    }
}
