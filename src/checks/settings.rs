//! The gem reads the settings that it shares with the daemon from the same fixture.

use serde_json::{Value, json};

use super::support::fixture;
use crate::{base::clock, config::values, hint::pusher::Account, protocol::key::Namespace};

fn read(name: &str, text: &str) -> Option<Value> {
    Some(match name {
        "SIDEFETCH_TIMEOUT" | "SIDEFETCH_POLL_FALLBACK" => json!(clock::millis(values::duration(text).ok()?)),
        "MEMCACHE_TLS" => json!(values::switch(text).ok()?),
        "SIDEFETCH_NAMESPACE" => json!(Namespace::new(text).ok()?.to_string()),
        "PUSHER_URL" => text
            .parse()
            .map(|Account { events, key, secret }| json!({"events": events, "key": key, "secret": secret}))
            .ok()?,
        "AMQP_URL" => {
            let lapin::uri::AMQPUri { authority, vhost, .. } = values::amqp_url(text).ok()?;
            let (user, password) = (authority.userinfo.username, authority.userinfo.password);
            json!({"host": authority.host, "port": authority.port, "vhost": vhost, "user": user, "password": password})
        }
        "MEMCACHE_SERVERS" => {
            let servers = values::servers(text).ok()?.into_iter();
            servers.map(|server| json!({"host": server.host, "port": server.port, "weight": server.weight})).collect()
        }
        _ => panic!("the fixture has the unknown setting {name}"),
    })
}

#[test]
fn shared_settings_read_as_the_shared_fixture_says() {
    for case in fixture("settings") {
        let [name, text] = ["name", "text"].map(|field| case[field].as_str().unwrap());
        assert_eq!(read(name, text.trim()).unwrap_or_default(), case["value"], "{name}={text}");
    }
}
