//! Passes a question on to the host's resolvers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hickory_server::net::xfer::Protocol;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::{MAX_DATAGRAM_BYTES, PORT};

const HOST_SETTINGS: &str = "/etc/resolv.conf";
/// The C library uses no more resolvers than this.
const MAX_RESOLVERS: usize = 3;
/// How long each resolver gets to answer. A client gives up after 5 s.
const PATIENCE: Duration = Duration::from_millis(2000);

#[derive(Default)]
pub struct Forwarder {
    /// The index of the resolver that answered last. It is asked first, so a dead one does not delay every question.
    last_responsive: AtomicUsize,
}

impl Forwarder {
    /// Returns the first answer that any of the host's resolvers gives, unchanged. `own` is this server's address.
    pub async fn forward(&self, question: &[u8], transport: Protocol, own: Ipv4Addr) -> Option<Vec<u8>> {
        // The file is read each time, since a laptop's resolvers change with its network.
        let resolvers = resolvers(&tokio::fs::read_to_string(HOST_SETTINGS).await.ok()?, own);
        let first = self.last_responsive.load(Ordering::Relaxed);
        for place in (0..resolvers.len()).map(|step| (first + step) % resolvers.len()) {
            let exchange = async {
                if transport == Protocol::Udp {
                    over_udp(question, resolvers[place]).await
                } else {
                    over_tcp(question, resolvers[place]).await
                }
            };
            if let Ok(Ok(answer)) = timeout(PATIENCE, exchange).await {
                self.last_responsive.store(place, Ordering::Relaxed);
                return Some(answer);
            }
        }
        None
    }
}

fn resolvers(settings: &str, own: Ipv4Addr) -> Vec<SocketAddr> {
    let named = settings.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
    let others = named.filter_map(|word| word.parse::<IpAddr>().ok()).filter(|address| *address != own);
    others.take(MAX_RESOLVERS).map(|address| SocketAddr::new(address, PORT)).collect()
}

async fn over_udp(question: &[u8], resolver: SocketAddr) -> io::Result<Vec<u8>> {
    let any: IpAddr = if resolver.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(resolver).await?;
    socket.send(question).await?;
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        let length = socket.recv(&mut buffer).await?;
        // The first two bytes are the question's id.
        if buffer[..length].get(..2) == question.get(..2) {
            buffer.truncate(length);
            return Ok(buffer);
        }
    }
}

async fn over_tcp(question: &[u8], resolver: SocketAddr) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(resolver).await?;
    write_message(&mut stream, question).await?;
    read_message(&mut stream).await
}

pub async fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes()[..], message].concat()).await
}

#[test]
fn the_server_never_asks_itself() {
    let settings = "# nameserver 192.0.2.1\nsearch a\nnameserver 10.244.1.1\nnameserver\t192.0.2.2 # b\nnameserver x";
    assert_eq!(resolvers(settings, Ipv4Addr::new(10, 244, 1, 1)), ["192.0.2.2:53".parse().unwrap()]);
}
