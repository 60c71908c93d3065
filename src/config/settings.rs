//! Every setting, as an environment variable and as a flag.
//!
//! clap carries only the text. Its own errors would quote a value, which may hold a password, and
//! would not name the variable.

use std::fmt::Display;

use anyhow::{Result, anyhow};
use clap::{Arg, ArgMatches};

pub struct Setting {
    /// The first is its name. The others are what hosted services call it.
    names: &'static [&'static str],
    default: Option<&'static str>,
    help: &'static str,
}

macro_rules! settings {
    ($($heading:literal { $($id:ident: [$($name:literal),+] $(= $default:literal)?, $help:literal;)* })*) => {
        $($(pub const $id: Setting = Setting { names: &[$($name),+], default: settings!(@default $($default)?), help: $help };)*)*
        const ALL: &[(&str, &[Setting])] = &[$(($heading, &[$($id),*])),*];
    };
    (@default) => { None };
    (@default $default:literal) => { Some($default) };
}

settings! {
    "Services" {
        REDIS_URL: ["SIDEFETCH_REDIS_URL"], "Redis or Valkey, as redis:// or rediss://: queue, store and hints, or only the store if AMQP_URL is set";
        REDIS_TLS_VERIFY: ["SIDEFETCH_REDIS_TLS_VERIFY"] = "true", "Check Redis's certificate. Heroku's is self-signed, and needs false";
        AMQP_URL: ["AMQP_URL", "CLOUDAMQP_URL", "RABBITMQ_URL"], "RabbitMQ, as amqp:// or amqps://";
        MEMCACHE_SERVERS: ["MEMCACHE_SERVERS", "MEMCACHIER_SERVERS"], "memcached servers, as host:port[:weight] with commas between";
        MEMCACHE_USERNAME: ["MEMCACHE_USERNAME"], "User name for memcached's own text login";
        MEMCACHE_PASSWORD: ["MEMCACHE_PASSWORD"], "Password for that login";
        MEMCACHIER_USERNAME: ["MEMCACHIER_USERNAME"], "User name for MemCachier's text login";
        MEMCACHIER_PASSWORD: ["MEMCACHIER_PASSWORD"], "Password for that login";
        MEMCACHE_TLS: ["MEMCACHE_TLS"] = "false", "Speak TLS to memcached";
        PUSHER_URL: ["PUSHER_URL"], "Send hints to this Pusher HTTP API and not to our gateways";
        NAMESPACE: ["SIDEFETCH_NAMESPACE"] = "sidefetch", "First word of every exchange, queue and key";
    }
    "Gateway" {
        LISTEN: ["SIDEFETCH_LISTEN"], "Address to serve on: 0.0.0.0:$PORT if PORT is set, else 127.0.0.1:6001. A worker listens only if this is set";
        APP_ID: ["SIDEFETCH_APP_ID"] = "1", "The app's id in Pusher's routes";
        KEY: ["SIDEFETCH_KEY"] = "sidefetch", "The app's public key";
        SECRET: ["SIDEFETCH_SECRET"], "The app's secret, of 16 characters or more";
        URL: ["SIDEFETCH_URL"], "Where clients find a gateway: http://127.0.0.1:6001 if not set";
        MAX_SOCKETS: ["SIDEFETCH_MAX_SOCKETS"], "Most sockets and long polls: what the descriptor limit leaves, up to 50000, if not set";
        PING_AFTER: ["SIDEFETCH_PING_AFTER"] = "45s", "Ping a socket that has been silent this long, and close it after as long again";
        POLL_FALLBACK: ["SIDEFETCH_POLL_FALLBACK"] = "10s", "How long the demo's page waits for a hint before it asks anyway";
    }
    "Worker" {
        CONCURRENCY: ["SIDEFETCH_CONCURRENCY"] = "1000", "Most requests that a worker holds unacknowledged";
        TIMEOUT: ["SIDEFETCH_TIMEOUT"] = "60s", "What a fetch gets once it has started, over all its attempts and redirects";
        MAX_RESPONSE: ["SIDEFETCH_MAX_RESPONSE"] = "8MiB", "Largest body, counted after decompression";
        BODY_BUDGET: ["SIDEFETCH_BODY_BUDGET"] = "128MiB", "Memory for all that is in flight: answers, large requests and replies";
        ALLOW_NETWORKS: ["SIDEFETCH_ALLOW_NETWORKS"], "CIDRs, with commas between, that may be fetched though they are not public";
        NAMESERVERS: ["SIDEFETCH_NAMESERVERS"], "Look names up at these addresses, with commas between, and not as /etc/resolv.conf says";
        PROXY: ["SIDEFETCH_PROXY"], "Fetch through this HTTP proxy";
        CONFIG: ["SIDEFETCH_CONFIG"], "TOML file of hosts and credentials";
        DRAIN: ["SIDEFETCH_DRAIN"] = "25s", "How long running fetches get after SIGTERM";
        STOP_WITH_STDIN: ["SIDEFETCH_STOP_WITH_STDIN"] = "false", "Stop when standard input ends, as it does when a parent that holds it dies";
    }
    "Hosted apps" {
        DATABASE_URL: ["SIDEFETCH_DATABASE_URL"], "Serve many apps, with their accounts in this SQLite file or postgres:// database";
        SIGN_UP: ["SIDEFETCH_SIGN_UP"] = "closed", "open, or closed to all who have no invitation";
    }
    "Queue and store" {
        DATA: ["SIDEFETCH_DATA"], "With no servers set, keep the queue and records in this file and not in memory";
        QUEUE_LIMIT: ["SIDEFETCH_QUEUE_LIMIT"] = "10000", "Most requests waiting in the queue, and in each lane, except on RabbitMQ";
        STORE_SIZE: ["SIDEFETCH_STORE_SIZE"] = "128MiB", "Most that records may take, in memory, the data file or Redis";
    }
    "Logs" {
        LOG: ["SIDEFETCH_LOG"] = "info", "off, error, warn, info or debug";
        LOG_FORMAT: ["SIDEFETCH_LOG_FORMAT"] = "text", "text or json";
    }
}

impl Setting {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub fn wrong(&self, cause: impl Display) -> anyhow::Error {
        anyhow!("{}: {cause}", self.name())
    }
}

pub fn flags() -> impl Iterator<Item = Arg> {
    ALL.iter().flat_map(|(heading, settings)| {
        settings.iter().map(|setting| {
            let flag = setting.name().trim_start_matches("SIDEFETCH_").to_lowercase().replace('_', "-");
            let default = setting.default.map(|default| format!(" [default: {default}]")).unwrap_or_default();
            let help = format!("{} [env: {}]{default}", setting.help, setting.names.join(" or "));
            Arg::new(setting.name()).long(flag).value_name("VALUE").help(help).help_heading(*heading).global(true)
        })
    })
}

pub struct Given<'a>(pub &'a ArgMatches);

impl Given<'_> {
    /// A flag comes before a variable, and an empty value counts as none.
    pub fn optional<T, E: Display>(
        &self,
        setting: Setting,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let flag = self.0.get_one::<String>(setting.name()).map(|text| (setting.name(), text.clone()));
        let variables = setting
            .names
            .iter()
            .filter_map(|name| Some((*name, std::env::var_os(name)?.to_string_lossy().into_owned())));
        let default = setting.default.map(|text| (setting.name(), text.to_owned()));
        let given = flag.into_iter().chain(variables).chain(default).find(|(_, text)| !text.trim().is_empty());
        given.map(|(name, text)| parse(text.trim()).map_err(|cause| anyhow!("{name}: {cause:#}"))).transpose()
    }

    pub fn get<T, E: Display>(&self, setting: Setting, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        let missing = setting.wrong("it is not set");
        self.optional(setting, parse)?.ok_or(missing)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_every_setting_with_its_default() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md")).unwrap();
        for setting in super::ALL.iter().flat_map(|(_, settings)| *settings) {
            let row = manual.lines().find(|line| {
                line.split('|').nth(1).is_some_and(|names| names.contains(&format!("`{}`", setting.name())))
            });
            let default =
                row.unwrap_or_else(|| panic!("no row for {}", setting.name())).split('|').nth(2).unwrap().trim();
            let expected = setting.default.map(|value| format!("`{value}`"));
            assert!(expected.is_none_or(|expected| expected == default), "{}", setting.name());
        }
    }
}
