//! The lease that makes the node ready, and that keeps a second agent from running the same node.

use std::time::Duration;

use omega_core::usage::NodeUsage;
use omega_core::{CancellationToken, Client, Error, Lease, Object, hold_node_lease, node_lease};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::RETRY_PAUSE;
use crate::{AgentError, LEASE_TERM};

/// A lease that cannot be released runs out by itself.
const RELEASE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct NodeLease {
    pub client: Client,
    pub node: String,
    /// The lease's holder. It is the same after a restart on the same data folder, so that the agent need not wait for
    /// its own lease to end.
    pub holder: String,
    pub usage: watch::Receiver<Option<NodeUsage>>,
}

impl NodeLease {
    pub async fn take(&self) -> Result<Lease, AgentError> {
        let hold = || hold_node_lease(&self.client, &self.node, &self.holder, LEASE_TERM, self.usage.clone());
        match hold().await {
            Err(Error::Refused(refusal)) => match self.client.get(&node_lease(&self.node)).await? {
                Some(lease) if !self.is_ours(&lease) => Err(AgentError::NodeTaken(self.node.clone())),
                // The lease that was in the way has just run out, or is from an earlier attempt of ours.
                _ => hold().await.map_err(|_| Error::from(refusal).into()),
            },
            outcome => Ok(outcome?),
        }
    }

    pub fn is_ours(&self, lease: &Object) -> bool {
        lease.body().to_value()["spec"]["holderIdentity"] == self.holder
    }

    /// Takes the lease again whenever it runs out, until `release`. It fails only if another agent got it first.
    pub async fn keep(self, mut lease: Lease, release: CancellationToken) -> Result<(), AgentError> {
        while release.run_until_cancelled(lease.lost()).await.is_some() {
            tracing::warn!("the lease of node {} has ended; taking it again", self.node);
            let Some(taken) = release.run_until_cancelled(self.take_patiently()).await else { return Ok(()) };
            lease = taken?;
        }
        if !matches!(timeout(RELEASE_PATIENCE, lease.release()).await, Ok(Ok(()))) {
            tracing::warn!("could not release the lease of node {}; it will run out", self.node);
        }
        Ok(())
    }

    async fn take_patiently(&self) -> Result<Lease, AgentError> {
        loop {
            match self.take().await {
                Err(AgentError::Store(error)) => tracing::debug!("cannot take the node's lease yet: {error}"),
                outcome => return outcome,
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
