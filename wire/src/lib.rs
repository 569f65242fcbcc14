//! Omega's gRPC API, its conversions to and from the cell's types, and the file that says how to reach a store.
//!
//! The `.proto` files are the public contract. The Rust items here serve the store and `omega-client` only.

mod codec;
mod config;
mod decode;
mod encode;
mod failure;
mod relay;
mod table;

pub use codec::{MAX_MEASURED_CONTAINERS, check_lists};
pub use config::{Config, FOUNDER, SERVER_NAME};
pub use decode::{
    Malformed, decode_author, decode_frame, decode_key, decode_record, decode_transaction, decode_verdict,
};
pub use encode::{encode_author, encode_frame, encode_key, encode_record, encode_transaction, encode_verdict};
pub use failure::{Failure, plain_cause, with_expiry_of};
pub use relay::{MAX_RELAYED_BYTES, RELAY_QUEUE, RELAY_WINDOW, Relayed};
pub use table::Table;

/// The generated messages, client and server.
pub mod proto {
    tonic::include_proto!("omega.v1");
}

/// What the members of a store say to each other.
pub mod peer {
    tonic::include_proto!("omega.peer.v1");
}

/// In the metadata of an `UNAVAILABLE` from a member that does not lead: the leader's address.
pub const LEADER_KEY: &str = "omega-leader";

/// In the metadata of an answer: the member's epoch. In that of a request: the highest that the client has seen.
pub const EPOCH_KEY: &str = "omega-epoch";

/// In the metadata of an answer: the cell's time in milliseconds since the Unix epoch, if the member is sure of it.
pub const TIME_KEY: &str = "omega-time";

/// Returns the cell's time, if the metadata has it.
pub fn time_in(metadata: &tonic::metadata::MetadataMap) -> Option<omega_cell::Timestamp> {
    metadata.get(TIME_KEY)?.to_str().ok()?.parse().ok().map(omega_cell::Timestamp)
}

/// Returns the epoch in the metadata, or zero if there is none.
pub fn epoch_in(metadata: &tonic::metadata::MetadataMap) -> u64 {
    metadata.get(EPOCH_KEY).and_then(|epoch| epoch.to_str().ok()?.parse().ok()).unwrap_or(0)
}

/// Returns the error for a member whose epoch is lower than one that the client has seen.
pub fn superseded() -> tonic::Status {
    tonic::Status::unavailable("it is a member from before a restore, and must be stopped")
}

/// The most uids in one `ClaimsRequest`.
pub const MAX_CLAIMS_ASKED: usize = 256;
