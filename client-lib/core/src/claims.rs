//! Lets an agent ask the store what has become of the PersistentVolumeClaims whose folders the agent keeps.

use omega_cell::{Timestamp, Uid};
use omega_wire::{MAX_CLAIMS_ASKED, proto};

use crate::link::rpc;
use crate::{Client, Result};

/// What the store says of one claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClaimFate {
    /// It is bound to the node in this epoch.
    Bound {
        /// The epoch of the answer.
        epoch: u64,
        /// The claim's `NAMESPACE/NAME`.
        name: String,
    },
    /// It does not exist in this epoch. If it once did, it has been deleted.
    Gone {
        /// The epoch of the answer.
        epoch: u64,
    },
    /// It is bound elsewhere, or its uid is of another history.
    Unknown,
}

/// Returns the state of each claim, in the same order. A claim is given by its uid and its time of creation.
pub async fn fates(client: &Client, node: &str, claims: &[(Uid, Timestamp)]) -> Result<Vec<ClaimFate>> {
    let mut fates = Vec::new();
    for claims in claims.chunks(MAX_CLAIMS_ASKED) {
        let uids = claims.iter().map(|(uid, _)| uid.0).collect();
        let request = proto::ClaimsRequest { node: node.into(), uids };
        let (proto::ClaimsReply { epoch, bound, gone }, _) = client.link.call(rpc!(claims, request)).await?;
        fates.extend(claims.iter().map(|(uid, created)| {
            match bound.iter().find(|claim| (claim.uid, claim.created) == (uid.0, created.0)) {
                Some(claim) => ClaimFate::Bound { epoch, name: format!("{}/{}", claim.namespace, claim.name) },
                None if gone.contains(&uid.0) => ClaimFate::Gone { epoch },
                None => ClaimFate::Unknown,
            }
        }));
    }
    Ok(fates)
}
