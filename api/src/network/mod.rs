//! The cell's network, as the controllers write it and the agents read it.
//!
//! Invariant: what is read here is made of addresses, ports and checked names, whoever wrote the object.

mod endpoints;
mod range;
mod service;
mod subnet;

use omega_cell::limits::MAX_NAME_BYTES;
use omega_cell::{Body, Invalid, quoted};
use serde::{Deserialize, Serialize};

pub use self::endpoints::{Endpoint, EndpointList, ListedPort, MAX_ENDPOINTS};
pub use self::range::{Cidr, Ranges, SUBNET_PREFIX};
pub use self::service::{Protocol, ServicePort, ServiceSpec, ServiceType, TargetPort, show_allocated};
pub use self::subnet::NodeSubnet;

/// The suffix of every DNS name in the cell.
pub const CLUSTER_DOMAIN: &str = "cluster.local";

pub const SERVICE: &str = "Service";
/// The kind that reserves a cluster IP. An object is named after the address and owned by its Service. Names are
/// unique, so no two Services get the same address.
pub const CLUSTER_IP: &str = "ClusterIP";
/// The kind that reserves a node port, in the same way as [`CLUSTER_IP`].
pub const CLUSTER_NODE_PORT: &str = "ClusterNodePort";

const MAX_LABEL_BYTES: usize = 63;

/// Whether `text` can stand between two dots of a DNS name.
pub fn is_dns_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=MAX_LABEL_BYTES).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

/// Whether `text` is a DNS name, with or without the last dot.
pub fn is_dns_name(text: &str) -> bool {
    let text = text.strip_suffix('.').unwrap_or(text);
    text.len() <= MAX_NAME_BYTES && text.split('.').all(is_dns_label)
}

fn body_of(spec: &impl Serialize) -> Body {
    serde_json::json!({"apiVersion": "omega/v1", "spec": spec}).into()
}

fn spec_in<'a, T: Deserialize<'a>>(body: &'a Body) -> Result<T, Invalid> {
    #[derive(Deserialize)]
    struct Whole<T> {
        spec: T,
    }
    let unreadable = |error: serde_json::Error| {
        let problem = format!("cannot be read ({})", quoted(&error.to_string()));
        Invalid::new(problem, "delete the object, and the controllers will write it again").under("spec")
    };
    body.parse::<Whole<T>>().map(|whole| whole.spec).map_err(unreadable)
}
