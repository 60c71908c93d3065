//! Where Redis is, and how to reach it.

use std::{fmt, str::FromStr, sync::Arc};

use anyhow::Result;
use redis::{ProtocolVersion, RedisConnectionInfo};
use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio_rustls::TlsConnector;
use url::Url;

use crate::base::{secret::unescape, tls};

const FORM: &str = "write it as redis://USER:PASSWORD@host:port/DATABASE or rediss://…, with special characters \
                    percent-encoded; Cluster, Sentinel and Unix sockets are not supported";

#[derive(Clone)]
pub struct Settings {
    pub host: String,
    pub port: u16,
    pub login: RedisConnectionInfo,
    pub database: u32,
    is_tls: bool,
    pub verifies_certificate: bool,
}

impl FromStr for Settings {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "redis" | "rediss")).ok_or(FORM)?;
        if url.query().or(url.fragment()).is_some() {
            return Err(
                "it takes no options after `?` or `#`; see SIDEFETCH_REDIS_TLS_VERIFY for a self-signed certificate",
            );
        }
        let host = url.host_str().filter(|host| !host.is_empty() && !host.contains(',')).ok_or(FORM)?;
        let database: u32 = match url.path().trim_matches('/') {
            "" => 0,
            number => number.parse().map_err(|_| FORM)?,
        };
        // RESP3 lets a connection that has subscribed go on sending commands.
        let mut login = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3);
        if !url.username().is_empty() {
            login = login.set_username(unescape(url.username())).set_password("");
        }
        if let Some(password) = url.password() {
            login = login.set_password(unescape(password));
        }
        Ok(Self {
            host: host.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(6379),
            login,
            database,
            is_tls: url.scheme() == "rediss",
            verifies_certificate: true,
        })
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Redis at {}:{}", self.host, self.port)
    }
}

impl Settings {
    pub(super) fn tls(&self) -> Result<Option<TlsConnector>> {
        if !self.is_tls {
            return Ok(None);
        }
        let mut config = tls::client_config()?;
        if !self.verifies_certificate {
            let algorithms = config.crypto_provider().signature_verification_algorithms;
            config.dangerous().set_certificate_verifier(Arc::new(AnyCertificate(algorithms)));
        }
        Ok(Some(Arc::new(config).into()))
    }
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_host_port_login_and_database() {
        let read = |text: &str| {
            let Settings { host, port, login, database, is_tls, .. } = text.parse().unwrap();
            format!("{host} {port} {:?} {:?} {database} {is_tls}", login.username(), login.password())
        };
        assert_eq!(read("redis://a.example"), "a.example 6379 None None 0 false");
        assert_eq!(read("rediss://:p%40ss+@[::1]:7/3"), r#"::1 7 None Some("p@ss+") 3 true"#);
        assert_eq!(read("redis://me@a.example/"), r#"a.example 6379 Some("me") Some("") 0 false"#);
    }

    #[test]
    fn what_is_not_one_server_is_refused() {
        for text in
            ["a:6379", "redis://", "redis://a,b", "redis://a:1,b:2", "redis+sentinel://a", "redis://a/x", "redis://a?b"]
        {
            assert!(text.parse::<Settings>().is_err(), "{text}");
        }
    }
}
