//! One connection, made again whenever it is needed and gone.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use lapin::{Channel, Connection, ConnectionProperties, uri::AMQPUri};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

/// RabbitMQ gives a frozen worker's messages to others after about three of these.
const HEARTBEAT_SECONDS: u16 = 5;
const PATIENCE: Duration = Duration::from_secs(5);
/// For this long a failure to connect is given to every caller, and not tried again by each.
const REST: Duration = Duration::from_millis(100);

pub struct Link {
    uri: AMQPUri,
    purpose: &'static str,
    state: Mutex<State>,
}

enum State {
    Unused,
    Open(Arc<Connection>),
    Failed(Instant, String),
}

impl Link {
    pub fn new(uri: &AMQPUri, purpose: &'static str) -> Self {
        let mut uri = uri.clone();
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        uri.query.connection_timeout.get_or_insert(crate::base::clock::millis(PATIENCE));
        Self { uri, purpose, state: Mutex::new(State::Unused) }
    }

    /// The channel closes when its last clone, and its consumers, are dropped.
    pub async fn channel(&self) -> Result<Channel> {
        Ok(self.connection().await?.create_channel().await?)
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(connection) if connection.status().connected() => return Ok(connection.clone()),
            State::Failed(at, cause) if at.elapsed() < REST => return Err(anyhow!(cause.clone())),
            _ => {}
        }
        let properties =
            ConnectionProperties::default().with_connection_name(format!("sidefetch {}", self.purpose).into());
        let connected = timeout(PATIENCE, Connection::connect_uri(self.uri.clone(), properties)).await;
        let connected = connected
            .context("no answer in 5 s")
            .and_then(|result| result.map_err(|error| anyhow!(error.to_string())))
            .map(Arc::new);
        *state = match &connected {
            Ok(connection) => State::Open(connection.clone()),
            Err(cause) => State::Failed(Instant::now(), cause.to_string()),
        };
        connected
    }

    pub async fn close(&self) {
        let closing = async {
            if let State::Open(connection) = &*self.state.lock().await {
                let _ = connection.close(200, "stopping".into()).await;
            }
        };
        let _ = timeout(Duration::from_secs(1), closing).await;
    }
}
