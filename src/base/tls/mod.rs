//! The authorities that we trust, and the start of every HTTP client.

mod tickets;

use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use rustls::{
    CipherSuite, ClientConfig, RootCertStore,
    client::Resumption,
    crypto::{
        CryptoProvider,
        aws_lc_rs::{default_provider, kx_group},
    },
};
use tokio::io::{AsyncRead, AsyncWrite};

pub const USER_AGENT: &str = concat!("sidefetch/", env!("CARGO_PKG_VERSION"));

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// `SSL_CERT_FILE` and `SSL_CERT_DIR`, else the system's roots. Read once.
static ROOTS: LazyLock<Result<Arc<RootCertStore>, String>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    match found.errors.first() {
        Some(error) if roots.is_empty() => Err(error.to_string()),
        None if roots.is_empty() => Err("no certificate found; name a PEM file, or install ca-certificates".into()),
        _ => Ok(Arc::new(roots)),
    }
});

pub fn client_config() -> Result<ClientConfig> {
    let roots = ROOTS.clone().map_err(|cause| anyhow!("SSL_CERT_FILE: {cause}"))?;
    // The order that browsers use. rustls would put P-384 before X25519, which costs several times the CPU where a
    // server takes it and a round trip where it does not.
    let kx_groups = vec![kx_group::X25519MLKEM768, kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    let mut provider = CryptoProvider { kx_groups, ..default_provider() };
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let builder = ClientConfig::builder_with_provider(Arc::new(provider));
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}

pub fn http_client() -> Result<reqwest::ClientBuilder> {
    client_offering(&["h2", "http/1.1"])
}

pub fn http1_client() -> Result<reqwest::ClientBuilder> {
    client_offering(&["http/1.1"])
}

/// Follows no redirect and ignores proxy variables, since either would get round the address guard.
fn client_offering(protocols: &[&str]) -> Result<reqwest::ClientBuilder> {
    let mut tls = client_config()?;
    tls.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
    tls.resumption = Resumption::store(tickets::TICKETS.clone());
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy())
}
