//! The pods' name server, on the bridge's address.
//!
//! Hickory reads and writes the messages. The sockets are served here, because its own server takes any number of
//! connections, and one pod could use up the agent's file descriptors.

mod answer;
mod feed;
mod forward;
mod process;
mod protocol;
mod shares;
mod zone;

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use answer::Answerer;
pub use feed::{NameServerLaunch, keep};
use forward::{read_message, write_message};
use hickory_server::net::xfer::Protocol;
use omega_api::network::NodeSubnet;
pub use process::serve_names;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with, sockopt};
use shares::Shares;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

pub const PORT: u16 = 53;
const MAX_DATAGRAM_BYTES: usize = 4096;
/// Beyond these, questions wait in the kernel's queue.
const MAX_OPEN_QUESTIONS: usize = 1024;
/// The most TCP connections at once. A connection beyond its client's share of them is closed.
const MAX_CONNECTIONS: usize = 128;
/// The time limit for one question on a connection, from waiting for it to the end of its answer.
const EXCHANGE_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub fn address(node: &NodeSubnet) -> SocketAddrV4 {
    SocketAddrV4::new(node.gateway(), PORT)
}

struct Sockets {
    udp: Arc<UdpSocket>,
    tcp: TcpListener,
}

impl Sockets {
    /// Binds the UDP and TCP sockets. Another name server of the same user may have the address too, so one can take
    /// over without a gap.
    fn bind(address: SocketAddrV4) -> io::Result<Sockets> {
        let open = |kind: SocketType| -> io::Result<OwnedFd> {
            let socket = socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
            sockopt::set_socket_reuseport(&socket, true)?;
            bind(&socket, &address)?;
            Ok(socket)
        };
        let (udp, tcp) = (open(SocketType::DGRAM)?, open(SocketType::STREAM)?);
        listen(&tcp, MAX_CONNECTIONS as i32)?;
        Ok(Sockets { udp: Arc::new(UdpSocket::from_std(udp.into())?), tcp: TcpListener::from_std(tcp.into())? })
    }

    async fn serve(self, answerer: Answerer) {
        let answerer = Arc::new(answerer);
        tokio::join!(serve_udp(self.udp, &answerer), serve_tcp(self.tcp, &answerer));
    }
}

async fn wait_for_free_slot(tasks: &mut JoinSet<()>, limit: usize) {
    while tasks.try_join_next().is_some() {}
    if tasks.len() >= limit {
        tasks.join_next().await;
    }
}

async fn serve_udp(socket: Arc<UdpSocket>, answerer: &Arc<Answerer>) {
    let (mut open, mut buffer) = (JoinSet::new(), vec![0; MAX_DATAGRAM_BYTES]);
    loop {
        wait_for_free_slot(&mut open, MAX_OPEN_QUESTIONS).await;
        match socket.recv_from(&mut buffer).await {
            Ok((length, client)) if answerer.serves(client) => {
                let (socket, answerer, question) = (socket.clone(), answerer.clone(), buffer[..length].to_vec());
                open.spawn(async move {
                    if let Some(answer) = answerer.answer(question, client, Protocol::Udp).await {
                        _ = socket.send_to(&answer, client).await;
                    }
                });
            }
            Ok(_) => {}
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}

async fn serve_tcp(listener: TcpListener, answerer: &Arc<Answerer>) {
    let (mut open, shares) = (JoinSet::new(), Shares::new(MAX_CONNECTIONS));
    loop {
        wait_for_free_slot(&mut open, MAX_CONNECTIONS).await;
        match listener.accept().await {
            Ok((mut stream, client)) if answerer.serves(client) => {
                let Some(share) = shares.take(client.ip()) else { continue };
                let answerer = answerer.clone();
                open.spawn(async move {
                    let _share = share;
                    while let Ok(Some(())) = timeout(EXCHANGE_PATIENCE, exchange(&mut stream, client, &answerer)).await
                    {
                    }
                });
            }
            Ok(_) => {}
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}

async fn exchange(stream: &mut TcpStream, client: SocketAddr, answerer: &Answerer) -> Option<()> {
    let answer = answerer.answer(read_message(stream).await.ok()?, client, Protocol::Tcp).await?;
    write_message(stream, &answer).await.ok()
}
