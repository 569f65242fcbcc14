//! Tells an agent what has become of the claims whose folders it keeps.
//!
//! The agent's watch cannot tell it, since a claim also leaves the watch when its last pod ends.

use omega_cell::{Uid, kind};
use omega_wire::proto;

use crate::replica::Replica;

pub fn serve(replica: &Replica, request: &proto::ClaimsRequest) -> proto::ClaimsReply {
    let mut reply = proto::ClaimsReply { epoch: replica.epoch, ..Default::default() };
    let mut claims = Vec::new();
    {
        let cell = &replica.machine.read().cell;
        for &uid in &request.uids {
            match cell.object(Uid(uid)) {
                Some(object) if object.key().kind == kind::VOLUME_CLAIM => claims.push(object.clone()),
                None if Uid(uid) <= cell.counters().last_uid => reply.gone.push(uid),
                _ => {}
            }
        }
    }
    claims.retain(|claim| claim.status().to_value()["node"] == request.node.as_str());
    reply.bound.extend(claims.iter().map(|claim| proto::claims_reply::Bound {
        uid: claim.uid().0,
        created: claim.created().time().0,
        namespace: claim.key().namespace.to_string(),
        name: claim.name().to_string(),
    }));
    reply
}
