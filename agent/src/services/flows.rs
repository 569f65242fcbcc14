//! Deletes the kernel's conntrack entries of UDP flows whose backend is no longer in their route.
//!
//! Only a flow's first packet meets the table. UDP has no end, so a client that keeps its port would send to a dead
//! pod for as long as it kept sending.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::time::Duration;

use omega_api::network::{Cidr, Protocol};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

use super::routes::{Front, Route, Routes};

// From linux/netlink.h and linux/netfilter/nfnetlink_conntrack.h.
const HEADER_BYTES: usize = 16;
const FAMILY_HEADER: [u8; 4] = [libc::AF_INET as u8, 0, 0, 0];
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const NESTED: u16 = 0x8000;
const ORIGINAL_TUPLE: u16 = 1;
const REPLY_TUPLE: u16 = 2;
const TUPLE_ADDRESSES: u16 = 1;
const TUPLE_PROTOCOL: u16 = 2;
const PROTOCOL_NUMBER: u16 = 1;
/// The attributes for the address and the port at each end.
const SOURCE: [u16; 2] = [1, 2];
const DESTINATION: [u16; 2] = [2, 3];

/// The kernel sends a dump in pieces of at most 32 KiB.
const BUFFER_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

/// Deletes the flows that the routes of `now` would not send to the same backend. `before` has the earlier routes, if
/// they are known.
pub fn delete_stale_flows(services: Cidr, before: Option<&Routes>, now: &Routes) -> io::Result<()> {
    fn udp(routes: &Routes) -> impl Iterator<Item = (&Front, &Route)> {
        routes.iter().filter(|((_, protocol), _)| *protocol == Protocol::Udp)
    }
    if before.map_or_else(|| udp(now).next().is_none(), |before| udp(before).eq(udp(now))) {
        return Ok(());
    }
    let is_stale = |front: SocketAddrV4, backend: SocketAddrV4| match now.get(&(front, Protocol::Udp)) {
        Some(route) => !route.backends.contains(&backend),
        None => services.contains(*front.ip()) || before.is_some_and(|it| it.contains_key(&(front, Protocol::Udp))),
    };
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(netlink::NETFILTER))?;
    set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
    let mut stale = Vec::new();
    ask(&socket, GET, libc::NLM_F_DUMP, &[], |flow| {
        let (Some(original), Some(reply)) = (attribute(flow, ORIGINAL_TUPLE), attribute(flow, REPLY_TUPLE)) else {
            return;
        };
        let ends = udp_end(original, DESTINATION).zip(udp_end(reply, SOURCE));
        stale.extend(ends.is_some_and(|(front, backend)| is_stale(front, backend)).then(|| original.to_vec()));
    })?;
    for tuple in stale {
        let head = [(tuple.len() as u16 + 4).to_ne_bytes(), (ORIGINAL_TUPLE | NESTED).to_ne_bytes()].concat();
        match ask(&socket, DELETE, libc::NLM_F_ACK, &[head, tuple].concat(), |_| {}) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Sends one request, and shows `visit` the attributes of each flow in the answer.
fn ask(socket: &OwnedFd, verb: u16, flags: i32, attributes: &[u8], mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let length = (HEADER_BYTES + FAMILY_HEADER.len() + attributes.len()) as u32;
    let flags = (flags | libc::NLM_F_REQUEST) as u16;
    let request: [&[u8]; 6] =
        [&length.to_ne_bytes(), &verb.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &FAMILY_HEADER, attributes];
    send(socket, &request.concat(), SendFlags::empty())?;
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let (received, _) = rustix::io::retry_on_intr(|| recv(socket, &mut buffer[..], RecvFlags::empty()))?;
        let mut rest = &buffer[..received];
        while let Some(&[a, b, c, d, e, f, ..]) = rest.first_chunk::<HEADER_BYTES>() {
            let length = u32::from_ne_bytes([a, b, c, d]) as usize;
            let body = rest.get(HEADER_BYTES..length).ok_or(io::ErrorKind::InvalidData)?;
            if matches!(u16::from_ne_bytes([e, f]).into(), libc::NLMSG_DONE | libc::NLMSG_ERROR) {
                let code = body.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code));
                return if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(-code)) };
            }
            visit(body.get(FAMILY_HEADER.len()..).unwrap_or_default());
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & !NESTED == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn udp_end(tuple: &[u8], [address, port]: [u16; 2]) -> Option<SocketAddrV4> {
    let protocol = attribute(tuple, TUPLE_PROTOCOL)?;
    let address: [u8; 4] = *attribute(attribute(tuple, TUPLE_ADDRESSES)?, address)?.first_chunk()?;
    let port = u16::from_be_bytes(*attribute(protocol, port)?.first_chunk()?);
    let is_udp = attribute(protocol, PROTOCOL_NUMBER)? == [libc::IPPROTO_UDP as u8];
    is_udp.then_some(SocketAddrV4::new(Ipv4Addr::from(address), port))
}
