//! Connects to a pod's port from inside its network, so that what listens only on its loopback is reached too.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::sync::oneshot;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

/// Connects to `port` on the loopback of the namespace `network`, or on the node's own if that is `None`.
pub async fn connect(network: Option<PathBuf>, port: u16) -> Result<tokio::net::TcpStream, String> {
    let connect = async {
        let (sender, connected) = oneshot::channel();
        // The thread stays in the pod's network, so it must not be one that is used again.
        std::thread::Builder::new().spawn(move || sender.send(connect_inside(network.as_deref(), port)))?;
        tokio::net::TcpStream::from_std(connected.await.map_err(io::Error::other)??)
    };
    connect.await.map_err(|error| format!("cannot connect to port {port} of the pod: {error}"))
}

fn connect_inside(network: Option<&Path>, port: u16) -> io::Result<TcpStream> {
    if let Some(network) = network {
        move_into_link_name_space(File::open(network)?.as_fd(), Some(LinkNameSpaceType::Network))?;
    }
    let at = |address: IpAddr| TcpStream::connect_timeout(&SocketAddr::new(address, port), CONNECT_PATIENCE);
    let connection = at(Ipv4Addr::LOCALHOST.into()).or_else(|error| at(Ipv6Addr::LOCALHOST.into()).or(Err(error)))?;
    connection.set_nodelay(true)?;
    connection.set_nonblocking(true)?;
    Ok(connection)
}
