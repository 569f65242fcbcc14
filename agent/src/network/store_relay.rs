//! Lets a pod with a credential reach a store that listens only on the node's loopback, as that of `omega up` does.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::namespaces::inside;

/// The most connections from one pod to one member of the store. Further ones wait until one ends.
const MAX_CONNECTIONS: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

fn local_addresses(credential: &str) -> Vec<SocketAddr> {
    let config: Value = serde_json::from_str(credential).unwrap_or_default();
    let written = config["addresses"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let addresses = written.filter_map(|it| it.replace("localhost:", "127.0.0.1:").parse().ok());
    addresses.filter(|address: &SocketAddr| address.ip().is_loopback()).collect()
}

/// Listens in the pod at each loopback address of `credential`. The future relays the connections to the same address
/// on the node.
pub fn open(namespace: &Path, credential: &str) -> io::Result<impl Future<Output = ()> + use<>> {
    let listen = |address: SocketAddr| {
        let listener = inside(namespace, || TcpListener::bind(address))?;
        listener.set_nonblocking(true)?;
        Ok(relay(tokio::net::TcpListener::from_std(listener)?, address))
    };
    let relays = local_addresses(credential).into_iter().map(listen).collect::<io::Result<Vec<_>>>()?;
    Ok(async { drop(join_all(relays).await) })
}

async fn relay(listener: tokio::net::TcpListener, store: SocketAddr) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((mut near, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY_PAUSE).await;
            continue;
        };
        connections.spawn(async move {
            let mut far = TcpStream::connect(store).await?;
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut near, &mut far).await
        });
    }
}

#[test]
fn only_the_nodes_loopback_needs_a_relay() {
    let found = local_addresses(r#"{"addresses": ["127.0.0.2:1", "localhost:2", "10.0.0.1:3", "store:4"]}"#);
    assert_eq!(Vec::from_iter(found.iter().map(SocketAddr::to_string)), ["127.0.0.2:1", "127.0.0.1:2"]);
}
