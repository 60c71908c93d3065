//! All settings, parsed before anything starts.

pub mod descriptors;
mod file;
pub mod settings;
pub mod values;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use ipnet::IpNet;
use lapin::uri::AMQPUri;
use tracing::level_filters::LevelFilter;
use url::Url;

use self::settings::*;
use crate::{
    accounts::database::{Database, Location},
    backend::{
        choice::{Choice, Limits},
        memcached::{self, store::Login},
        redis,
    },
    base::tls,
    hint::pusher::Account,
    policy::admission::MIN_CONCURRENCY,
    protocol::key::Namespace,
};

pub use self::file::File;

pub struct Config {
    pub amqp: Option<AMQPUri>,
    pub memcached: Option<memcached::store::Settings>,
    pub redis: Option<redis::settings::Settings>,
    pub data: Option<PathBuf>,
    pub pusher: Option<Account>,
    pub names: Namespace,
    pub listen: Option<SocketAddr>,
    pub app_id: String,
    pub key: String,
    pub secret: Option<String>,
    pub url: Option<Url>,
    pub max_sockets: Option<usize>,
    pub ping_after: Duration,
    pub poll_fallback: Duration,
    pub concurrency: usize,
    pub timeout: Duration,
    pub max_response: usize,
    pub body_budget: usize,
    pub allowed_networks: Vec<IpNet>,
    pub nameservers: Vec<SocketAddr>,
    pub proxy: Option<Url>,
    /// Read only by commands that fetch, so that a gateway needs none of the credentials' variables.
    file: Option<String>,
    pub drain: Duration,
    pub stops_with_stdin: bool,
    pub database: Option<Location>,
    pub is_sign_up_open: bool,
    pub limits: Limits,
    pub log: LevelFilter,
    pub log_as_json: bool,
}

impl Config {
    pub fn parse(given: &Given) -> Result<Self> {
        Ok(Self {
            amqp: given.optional(AMQP_URL, values::amqp_url)?,
            memcached: memcached_settings(given)?,
            redis: redis_settings(given)?,
            data: given.optional(DATA, |text| std::path::absolute(text))?,
            pusher: given.optional(PUSHER_URL, str::parse)?,
            names: given.get(NAMESPACE, Namespace::new)?,
            listen: given.optional(LISTEN, values::listen)?,
            app_id: given.get(APP_ID, values::word)?,
            key: given.get(KEY, values::word)?,
            secret: given.optional(SECRET, values::secret)?,
            url: given.optional(URL, values::http_url)?,
            max_sockets: given.optional(MAX_SOCKETS, values::count(1..=10_000_000))?,
            ping_after: given.get(PING_AFTER, values::duration)?,
            poll_fallback: given.get(POLL_FALLBACK, values::duration)?,
            concurrency: given.get(CONCURRENCY, values::count(MIN_CONCURRENCY..=u16::MAX.into()))?,
            timeout: given.get(TIMEOUT, values::duration)?,
            max_response: given.get(MAX_RESPONSE, values::size)?,
            body_budget: given.get(BODY_BUDGET, values::size)?,
            allowed_networks: given.optional(ALLOW_NETWORKS, values::networks)?.unwrap_or_default(),
            nameservers: given.optional(NAMESERVERS, values::nameservers)?.unwrap_or_default(),
            proxy: given.optional(PROXY, values::http_url)?,
            file: given.optional(CONFIG, values::text)?,
            drain: given.get(DRAIN, values::duration)?,
            stops_with_stdin: given.get(STOP_WITH_STDIN, values::switch)?,
            database: given.optional(DATABASE_URL, str::parse)?,
            is_sign_up_open: given.get(SIGN_UP, values::either("open", "closed"))?,
            limits: Limits {
                queue_limit: given.get(QUEUE_LIMIT, values::count(1..=10_000_000))?,
                store_size: given.get(STORE_SIZE, values::size)?,
            },
            log: given.get(LOG, str::parse)?,
            log_as_json: given.get(LOG_FORMAT, values::either("json", "text"))?,
        })
    }

    pub fn file(&self) -> Result<File> {
        self.file.as_deref().map_or(Ok(File::default()), File::load).map_err(|cause| CONFIG.wrong(format!("{cause:#}")))
    }

    pub fn database(&self) -> Result<Option<Database>> {
        self.database.as_ref().map(Database::open).transpose().map_err(|cause| DATABASE_URL.wrong(format!("{cause:#}")))
    }

    pub fn backend(&self) -> Result<Choice> {
        Ok(match (self.amqp.clone(), self.memcached.clone(), self.redis.clone(), self.data.clone()) {
            (None, None, None, None) => Choice::Memory,
            (None, None, None, Some(path)) => Choice::File(path),
            (None, None, Some(redis), None) => Choice::Redis(redis),
            (Some(uri), None, Some(redis), None) => Choice::RabbitAndRedis(uri, redis),
            (Some(uri), Some(memcached), None, None) => Choice::RabbitAndMemcached(uri, memcached),
            (.., Some(_)) => bail!(
                "SIDEFETCH_DATA is for `sidefetch serve` with no servers: unset it, or unset SIDEFETCH_REDIS_URL, \
                 AMQP_URL and MEMCACHE_SERVERS"
            ),
            (_, Some(_), Some(_), _) => {
                bail!("SIDEFETCH_REDIS_URL and MEMCACHE_SERVERS are both set, but there is one store: unset one")
            }
            (Some(_), ..) => bail!(
                "AMQP_URL is set but MEMCACHE_SERVERS is not: set that or SIDEFETCH_REDIS_URL for a store, or unset \
                 AMQP_URL to run `sidefetch serve` on its own queue and store"
            ),
            (None, ..) => bail!(
                "MEMCACHE_SERVERS is set but AMQP_URL is not: set both, or neither to run `sidefetch serve` on its own \
                 queue and store"
            ),
        })
    }

    /// The setting that names a shared store.
    pub fn store_setting(&self) -> Setting {
        if self.redis.is_some() { REDIS_URL } else { MEMCACHE_SERVERS }
    }

    pub fn gateway_address(&self) -> Result<SocketAddr> {
        Ok(match (self.listen, std::env::var("PORT").ok().filter(|port| !port.is_empty())) {
            (Some(address), _) => address,
            (None, Some(port)) => {
                ([0, 0, 0, 0], port.trim().parse().map_err(|_| anyhow::anyhow!("PORT: write a port number"))?).into()
            }
            (None, None) => ([127, 0, 0, 1], 6001).into(),
        })
    }

    /// With no slash at the end.
    pub fn gateway_url(&self) -> &str {
        self.url.as_ref().map_or("http://127.0.0.1:6001", |url| url.as_str().trim_end_matches('/'))
    }
}

fn redis_settings(given: &Given) -> Result<Option<redis::settings::Settings>> {
    let mut settings = given.optional(REDIS_URL, str::parse::<redis::settings::Settings>)?;
    let verifies = given.get(REDIS_TLS_VERIFY, values::switch)?;
    settings.iter_mut().for_each(|settings| settings.verifies_certificate = verifies);
    Ok(settings)
}

fn memcached_settings(given: &Given) -> Result<Option<memcached::store::Settings>> {
    let Some(servers) = given.optional(MEMCACHE_SERVERS, values::servers)? else { return Ok(None) };
    let pair = |user: Setting, password: Setting| {
        let incomplete = anyhow::anyhow!("{} and {} go together: set both", user.name(), password.name());
        let one_word = |text: &str| {
            if text.contains(char::is_whitespace) { Err("a user name has no spaces") } else { Ok(text.to_owned()) }
        };
        let (user, password) = (given.optional(user, one_word)?, given.optional(password, values::text)?);
        if user.is_some() == password.is_some() { Ok(user.zip(password)) } else { Err(incomplete) }
    };
    let stock = pair(MEMCACHE_USERNAME, MEMCACHE_PASSWORD)?.map(|(user, password)| Login::Stock(user, password));
    let memcachier =
        pair(MEMCACHIER_USERNAME, MEMCACHIER_PASSWORD)?.map(|(user, password)| Login::MemCachier(user, password));
    let tls = given.get(MEMCACHE_TLS, values::switch)?.then(tls::client_config).transpose()?;
    Ok(Some(memcached::store::Settings {
        servers,
        login: stock.or(memcachier),
        tls: tls.map(|config| Arc::new(config).into()),
    }))
}
