//! Turns the bytes of one DNS question into the bytes of its answer.

use std::net::{IpAddr, SocketAddr};

use hickory_server::net::xfer::Protocol;
use hickory_server::proto::op::{Edns, Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_server::proto::rr::{DNSClass, Name, Record, RecordType};
use hickory_server::proto::serialize::binary::BinEncoder;
use hickory_server::server::Request;
use hickory_server::zone_handler::MessageResponseBuilder;
use omega_api::network::NodeSubnet;
use tokio::sync::watch;

use super::MAX_DATAGRAM_BYTES;
use super::forward::Forwarder;
use super::shares::Shares;
use super::zone::{Ending, Zone, start_of_authority};
use crate::services::Wanted;

/// The most questions being forwarded at once, each of which holds a socket. A client that already holds as many of
/// these slots as are still free gets a failure at once, so that no pod can take them all. The cell's own names need no
/// forwarding.
const MAX_FORWARDS: usize = 256;
const PLAIN_DATAGRAM_BYTES: u16 = 512;

pub struct Answerer {
    node: NodeSubnet,
    wanted: watch::Receiver<Wanted>,
    forwards: Shares,
    forwarder: Forwarder,
}

impl Answerer {
    pub fn new(node: NodeSubnet, wanted: watch::Receiver<Wanted>) -> Answerer {
        Answerer { node, wanted, forwards: Shares::new(MAX_FORWARDS), forwarder: Forwarder::default() }
    }

    /// Whether `client` is this node or one of its pods. Nobody else may use the server as a resolver or a reflector.
    pub fn serves(&self, client: SocketAddr) -> bool {
        matches!(client.ip(), IpAddr::V4(it) if self.node.subnet.contains(it) || it == self.node.node_address)
    }

    /// Returns the answer, or `None` if the bytes are not a question.
    pub async fn answer(&self, bytes: Vec<u8>, client: SocketAddr, transport: Protocol) -> Option<Vec<u8>> {
        let request = Request::from_bytes(bytes, client, transport).ok()?;
        if request.metadata.message_type != MessageType::Query {
            return None;
        }
        let mut metadata = Metadata::response_from_request(&request.metadata);
        metadata.recursion_available = true;
        let fail = |response_code| encode(&request, with_code(metadata, response_code), &[], None);
        let Ok(question) = request.request_info().map(|it| it.query.original().clone()) else {
            return fail(ResponseCode::FormErr);
        };
        let is_transfer = matches!(question.query_type, RecordType::AXFR | RecordType::IXFR);
        if request.metadata.op_code != OpCode::Query || question.query_class != DNSClass::IN || is_transfer {
            return fail(ResponseCode::NotImp);
        }
        let (mut records, ending) = self.resolve(&question);
        let mut own = metadata;
        own.authoritative = true;
        match ending {
            Ending::Found => encode(&request, own, &records, None),
            Ending::NoData => encode(&request, own, &records, start_of_authority()),
            Ending::NoSuchName => {
                encode(&request, with_code(own, ResponseCode::NXDomain), &records, start_of_authority())
            }
            Ending::TooManyAliases => fail(ResponseCode::ServFail),
            Ending::Outside(_) if records.is_empty() => {
                self.forward(request.as_slice(), &request).await.or_else(|| fail(ResponseCode::ServFail))
            }
            // A pod's resolver does not follow an alias by itself.
            Ending::Outside(target) => {
                let Some(rest) = self.ask_outside(target, question.query_type, &request).await else {
                    return fail(ResponseCode::ServFail);
                };
                own.truncation = rest.metadata.truncation;
                records.extend(rest.answers);
                encode(&request, with_code(own, rest.metadata.response_code), &records, None)
            }
        }
    }

    fn resolve(&self, question: &Query) -> (Vec<Record>, Ending) {
        let wanted = self.wanted.borrow();
        let (mut records, ending) =
            Zone { node: &self.node, lists: &wanted.lists }.resolve(&question.name, question.query_type);
        // Most clients take the first address.
        let aliases = records.iter().take_while(|record| record.record_type() == RecordType::CNAME).count();
        fastrand::shuffle(&mut records[aliases..]);
        (records, ending)
    }

    async fn forward(&self, question: &[u8], cause: &Request) -> Option<Vec<u8>> {
        let _share = self.forwards.take(cause.src().ip())?;
        self.forwarder.forward(question, cause.protocol(), self.node.gateway()).await
    }

    async fn ask_outside(&self, name: Name, wanted: RecordType, cause: &Request) -> Option<Message> {
        let mut question = Message::new(fastrand::u16(..), MessageType::Query, OpCode::Query);
        question.metadata.recursion_desired = true;
        question.add_query(Query::query(name, wanted));
        Message::from_vec(&self.forward(&question.to_vec().ok()?, cause).await?).ok()
    }
}

fn with_code(mut metadata: Metadata, code: ResponseCode) -> Metadata {
    metadata.response_code = code;
    metadata
}

/// Encodes an answer. What does not fit is left out, and the answer is marked as truncated, so the client asks again
/// over TCP.
fn encode(request: &Request, metadata: Metadata, answers: &[Record], authority: Option<Record>) -> Option<Vec<u8>> {
    let mut extension = Edns::new();
    extension.set_max_payload(MAX_DATAGRAM_BYTES as u16);
    let max_bytes = match &request.edns {
        _ if request.protocol() != Protocol::Udp => u16::MAX,
        Some(theirs) => theirs.max_payload().clamp(PLAIN_DATAGRAM_BYTES, extension.max_payload()),
        None => PLAIN_DATAGRAM_BYTES,
    };
    let builder = MessageResponseBuilder::new(&request.queries, request.edns.as_ref().map(|_| &extension));
    let mut bytes = Vec::new();
    let mut encoder = BinEncoder::new(&mut bytes);
    encoder.set_max_size(max_bytes);
    builder.build(metadata, answers, [], authority.as_ref(), []).destructive_emit(&mut encoder).ok()?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::services::fixture::{lists, subnet};

    #[tokio::test]
    async fn a_long_answer_is_cut_short_over_udp_and_whole_over_tcp() {
        let endpoint = |host| json!({"pod": host, "address": format!("10.244.2.{host}"), "ports": []});
        let lists = lists(json!({"db": {"headless": true, "endpoints": Vec::from_iter((1..=200).map(endpoint))}}));
        let answerer = Answerer::new(subnet(), watch::channel(Wanted { lists, host_ports: Vec::new() }).1);
        let client = "10.244.1.9:4000".parse().unwrap();
        assert!(answerer.serves(client) && !answerer.serves("10.244.2.9:4000".parse().unwrap()));

        let mut question = Message::new(7, MessageType::Query, OpCode::Query);
        question.add_query(Query::query(Name::from_ascii("db.shop.svc.cluster.local.").unwrap(), RecordType::A));
        let bytes = question.to_vec().unwrap();
        let cut = answerer.answer(bytes.clone(), client, Protocol::Udp).await.unwrap();
        assert!(cut.len() <= 512 && Message::from_vec(&cut).unwrap().metadata.truncation);
        let whole = answerer.answer(bytes.clone(), client, Protocol::Tcp).await.unwrap();
        assert_eq!(Message::from_vec(&whole).unwrap().answers.len(), 200);

        assert_eq!(answerer.answer(whole, client, Protocol::Udp).await, None, "an answer is no question");
        for length in 0..bytes.len() {
            assert_eq!(answerer.answer(bytes[..length].to_vec(), client, Protocol::Udp).await, None);
        }
    }
}
