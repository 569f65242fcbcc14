//! Omega's gRPC API, its conversions to and from the cell's types, and the file that says how to reach a store.
//!
//! The `.proto` files are the public contract. The Rust items here serve the store and `omega-client` only.

mod config;
mod decode;
mod encode;
mod table;

pub use config::{Config, SERVER_NAME};
pub use decode::{
    Malformed, decode_author, decode_frame, decode_key, decode_record, decode_transaction, decode_verdict,
};
pub use encode::{encode_author, encode_frame, encode_key, encode_record, encode_transaction, encode_verdict};
pub use table::Table;

/// The generated messages, client and server.
pub mod proto {
    tonic::include_proto!("omega.v1");
}
