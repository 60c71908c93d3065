//! Reading the text of a setting. No error quotes text that could be a secret.

use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    ops::RangeInclusive,
    time::Duration,
};

use ipnet::IpNet;
use lapin::uri::AMQPUri;
use url::Url;

use crate::backend::memcached::ring::Address;

type Parsed<T> = Result<T, String>;

pub fn text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

pub fn secret(text: &str) -> Parsed<String> {
    let is_fit = text.len() >= 16 && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_fit
        .then(|| text.into())
        .ok_or("use 16 or more ASCII characters with no spaces, such as the output of `openssl rand -hex 32`".into())
}

/// Goes into a URL's path as it is.
pub fn word(text: &str) -> Parsed<String> {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        .then(|| text.into())
        .ok_or("use only A-Z a-z 0-9 _ -".into())
}

pub fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

/// True for the first word.
pub fn either(first: &str, second: &str) -> impl Fn(&str) -> Parsed<bool> {
    move |text| match text.to_ascii_lowercase() {
        word if word == first || word == second => Ok(word == first),
        _ => Err(format!("write {first} or {second}")),
    }
}

pub fn count(range: RangeInclusive<usize>) -> impl Fn(&str) -> Parsed<usize> {
    move |text| {
        text.replace('_', "").parse().ok().filter(|count| range.contains(count)).ok_or(format!(
            "write a whole number from {} to {}",
            range.start(),
            range.end()
        ))
    }
}

pub fn duration(text: &str) -> Parsed<Duration> {
    let range = Duration::from_millis(1)..=Duration::from_secs(86_400);
    humantime::parse_duration(&text.to_ascii_lowercase())
        .ok()
        .filter(|time| range.contains(time))
        .ok_or("write a time from 1ms to 24h with its unit, such as 500ms or 60s".into())
}

pub fn size(text: &str) -> Parsed<usize> {
    let size = text.parse::<bytesize::ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    let bytes = size.and_then(|size| usize::try_from(size.0).ok()).filter(|bytes| (1..=1 << 40).contains(bytes));
    bytes.ok_or("write a size with its unit, such as 512KiB or 8MiB".into())
}

pub fn networks(text: &str) -> Parsed<Vec<IpNet>> {
    let network = |item: &str| {
        item.parse()
            .or_else(|_| item.parse::<IpAddr>().map(IpNet::from))
            .map_err(|_| format!("`{item}` is not a CIDR such as 10.0.0.0/8"))
    };
    items(text).map(network).collect()
}

pub fn nameservers(text: &str) -> Parsed<Vec<SocketAddr>> {
    let address = |item: &str| item.parse().or_else(|_| item.parse::<IpAddr>().map(|address| (address, 53).into()));
    items(text)
        .map(|item| address(item).map_err(|_| format!("`{item}` is not an address such as 10.0.0.2 or 10.0.0.2:53")))
        .collect()
}

pub fn servers(text: &str) -> Parsed<Vec<Address>> {
    let servers: Vec<_> = items(text).map(str::parse).collect::<Result<_, &str>>()?;
    if servers.is_empty() { Err("it names no server".into()) } else { Ok(servers) }
}

pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ', '\t', '\r', '\n']).filter(|item| !item.is_empty())
}

pub fn listen(text: &str) -> Parsed<SocketAddr> {
    text.to_socket_addrs()
        .ok()
        .and_then(|mut found| found.next())
        .ok_or("write an address and port, such as 0.0.0.0:6001".into())
}

pub fn http_url(text: &str) -> Parsed<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("write an http:// or https:// URL".into())
}

pub fn amqp_url(text: &str) -> Parsed<AMQPUri> {
    const FORM: &str =
        "write it as amqp://USER:PASSWORD@host:port/VHOST or amqps://…, with special characters percent-encoded";
    let mut uri: AMQPUri = text.parse().map_err(|_| FORM)?;
    // By the letter a trailing slash names the empty vhost, which nobody means.
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    if uri.vhost.len() > 255 { Err(FORM.into()) } else { Ok(uri) }
}
