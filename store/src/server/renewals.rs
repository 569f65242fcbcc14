//! Renews leases. A holder keeps one stream open, since opening a call costs several times what a message does.

use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use omega_cell::{Uid, node_named_by};
use omega_wire::proto;
use parking_lot::Mutex;
use tonic::{Status, Streaming};

use super::auth::{Caller, key_of};
use super::{Answers, Service};
use crate::access::Call;
use crate::consensus::Consensus;
use crate::leases::Leases;
use crate::replica::Replica;
use crate::scheduler_stats::MAX_REPORT_BYTES;

struct Holder {
    caller: Caller,
    replica: Arc<Replica>,
    consensus: Arc<Consensus>,
    leases: Arc<Mutex<Leases>>,
}

pub fn serve(
    service: &Service,
    caller: Caller,
    requests: Streaming<proto::KeepAliveRequest>,
) -> Answers<proto::KeepAliveReply> {
    let (replica, consensus, leases) = (service.replica.clone(), service.consensus.clone(), service.leases.clone());
    let next = async |(mut holder, mut requests): (Holder, Streaming<_>)| {
        let Some(request) = requests.message().await? else { return Ok(None) };
        Ok(Some((holder.renew(request).await?, (holder, requests))))
    };
    stream::try_unfold((Holder { caller, replica, consensus, leases }, requests), next).boxed()
}

impl Holder {
    async fn renew(&mut self, request: proto::KeepAliveRequest) -> Result<proto::KeepAliveReply, Status> {
        let (term, lease) = (self.consensus.lead().await?, Uid(request.lease));
        let key = key_of(&self.replica, &self.consensus, lease).await?;
        self.caller.check()?;
        self.caller.grant.check_call(Call::KeepAlive(key.as_ref()))?;
        let cell = &self.replica.machine.read().cell;
        let held = key.is_some() && self.leases.lock().of_term(term).renew(cell, lease, Instant::now());
        if request.report.len() > MAX_REPORT_BYTES {
            return Err(Status::invalid_argument("the report is past the limit of 64 KiB"));
        }
        if held && !request.report.is_empty() {
            self.replica.scheduler_stats.lock().record_report(cell, lease, request.report);
        }
        if let (true, Some(usage), Some(node)) = (held, request.usage, key.as_ref().and_then(node_named_by)) {
            self.replica.usage_reports.lock().record_report(cell, node, usage, Instant::now());
        }
        Ok(proto::KeepAliveReply { held })
    }
}
