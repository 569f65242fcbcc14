//! Counts a request's lists before it is decoded.
//!
//! An empty element takes two bytes to send and up to a hundred to hold, so a limit on bytes alone does not bound memory.

use std::any::TypeId;

use bytes::Buf;
use omega_cell::limits::MAX_OPERATIONS;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;
use tonic::codec::{DecodeBuf, Decoder};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

use crate::{MAX_CLAIMS_ASKED, proto};

/// The limit on the containers in one node's usage.
pub const MAX_MEASURED_CONTAINERS: usize = 10_000;

/// A counter for the elements of some lists, which runs over one whole request.
#[derive(Clone, Copy)]
enum Tally {
    Groups,
    Operations,
    SharedValues,
    Labels,
    Cleanup,
    Choices,
    Words,
    Containers,
    Claims,
    Names,
}

impl Tally {
    const COUNT: usize = Tally::Names as usize + 1;

    fn limit(self) -> (usize, &'static str) {
        match self {
            Tally::Groups => (MAX_OPERATIONS, "groups of operations"),
            Tally::Operations => (MAX_OPERATIONS, "operations"),
            // An operation uses a body, a status, labels and annotations.
            Tally::SharedValues => (4 * MAX_OPERATIONS, "bodies and sets of labels"),
            Tally::Labels => (1_000_000, "labels, annotations and scores"),
            Tally::Cleanup => (200_000, "finalizers and owners"),
            Tally::Choices => (1_000_000, "fallback nodes and devices"),
            Tally::Words => (10_000, "words of a command"),
            Tally::Containers => (MAX_MEASURED_CONTAINERS, "containers"),
            Tally::Claims => (MAX_CLAIMS_ASKED, "claims"),
            Tally::Names => (1000, "names"),
        }
    }
}

/// A protobuf field that is a list or contains one, identified by its field number.
enum Field {
    One(u32, &'static [Field]),
    List(u32, Tally, &'static [Field]),
    Numbers(u32, Tally),
}

use Field::{List, Numbers, One};

const SHARED: &[Field] = &[
    List(1, Tally::SharedValues, &[]),
    List(2, Tally::SharedValues, &[List(1, Tally::Labels, &[])]),
    List(3, Tally::SharedValues, &[]),
];
const PLACE: &[Field] = &[Numbers(2, Tally::Choices), Numbers(3, Tally::Choices)];
const DRAFT: &[Field] = &[One(11, &[List(1, Tally::Cleanup, &[])]), One(12, &[List(1, Tally::Cleanup, &[])])];
const OPERATION: &[Field] = &[One(2, DRAFT), One(3, DRAFT), One(6, PLACE)];
const GROUP: &[Field] = &[List(1, Tally::Operations, &[]), List(2, Tally::Operations, OPERATION)];
const TRANSACTION: &[Field] = &[One(1, SHARED), List(4, Tally::Groups, GROUP)];
const COMMIT_REQUEST: &[Field] = &[One(7, TRANSACTION)];
const LIST_REQUEST: &[Field] = &[One(7, TRANSACTION)];
const CLAIMS_REQUEST: &[Field] = &[Numbers(2, Tally::Claims)];
const ISSUE_CREDENTIAL_REQUEST: &[Field] = &[List(3, Tally::Names, &[]), List(4, Tally::Names, &[])];
const RELAY_INPUT: &[Field] = &[One(1, &[List(3, Tally::Words, &[])])];
const KEEP_ALIVE_REQUEST: &[Field] = &[One(3, &[List(3, Tally::Containers, &[])])];

/// Refuses the bytes of a request of the type `M` if it has more elements than any request may. It allocates nothing.
pub fn check_lists<M: 'static>(bytes: &[u8]) -> Result<(), Status> {
    let fields = match TypeId::of::<M>() {
        id if id == TypeId::of::<proto::CommitRequest>() => COMMIT_REQUEST,
        id if id == TypeId::of::<proto::ListRequest>() => LIST_REQUEST,
        id if id == TypeId::of::<proto::ClaimsRequest>() => CLAIMS_REQUEST,
        id if id == TypeId::of::<proto::IssueCredentialRequest>() => ISSUE_CREDENTIAL_REQUEST,
        id if id == TypeId::of::<proto::RelayInput>() => RELAY_INPUT,
        id if id == TypeId::of::<proto::KeepAliveRequest>() => KEEP_ALIVE_REQUEST,
        _ => return Ok(()),
    };
    count(bytes, fields, &mut [0; Tally::COUNT])
}

fn count(mut bytes: &[u8], fields: &[Field], counts: &mut [usize; Tally::COUNT]) -> Result<(), Status> {
    // This cannot be left to the decoder, which reads an element before it notices that it overruns its parent.
    let malformed = |error| Status::invalid_argument(format!("the request is malformed: {error}"));
    while !bytes.is_empty() && !fields.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).map_err(malformed)?;
        let mut value = bytes;
        skip_field(wire_type, number, &mut bytes, DecodeContext::default()).map_err(malformed)?;
        value = &value[..value.len() - bytes.len()];
        if wire_type == WireType::LengthDelimited {
            decode_varint(&mut value).map_err(malformed)?;
        }
        let (tally, elements, inner) =
            match fields.iter().find(|(One(it, _) | List(it, ..) | Numbers(it, _))| *it == number) {
                None => continue,
                Some(One(_, inner)) => (None, 0, *inner),
                Some(List(_, tally, inner)) => (Some(*tally), 1, *inner),
                Some(Numbers(_, tally)) => (Some(*tally), value.iter().filter(|byte| **byte < 0x80).count(), &[][..]),
            };
        if let Some(tally) = tally {
            let (limit, what) = tally.limit();
            counts[tally as usize] += elements;
            if counts[tally as usize] > limit {
                let problem = format!("the request is past the limit of {limit} {what}; send it in parts");
                return Err(Status::invalid_argument(problem));
            }
        }
        count(value, inner, counts)?;
    }
    Ok(())
}

/// The codec of the generated clients and servers. It calls [`check_lists`] before it decodes.
pub struct Codec<T, U>(ProstCodec<T, U>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Codec(ProstCodec::default())
    }
}

impl<T: Message + 'static, U: Message + Default + 'static> tonic::codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Counting<U>;

    fn encoder(&mut self) -> ProstEncoder<T> {
        self.0.encoder()
    }

    fn decoder(&mut self) -> Counting<U> {
        Counting(self.0.decoder())
    }
}

pub struct Counting<U>(ProstDecoder<U>);

impl<U: Message + Default + 'static> Decoder for Counting<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        debug_assert_eq!(message.chunk().len(), message.remaining(), "tonic gathers a message in one piece");
        check_lists::<U>(message.chunk())?;
        self.0.decode(message)
    }
}
