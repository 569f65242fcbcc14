//! The names of the nodes that holds refer to, since the journal has only their uids.

use std::collections::HashMap;

use anyhow::Result;
use omega_client::{Client, Entry, Name, Query, Uid, kind};

#[derive(Default)]
pub struct NodeNames(Option<HashMap<Uid, Name>>);

impl NodeNames {
    /// Lists the nodes when it meets the first hold.
    pub async fn learn(&mut self, client: &Client, entry: &Entry) -> Result<()> {
        if self.0.is_none() && entry.groups().flat_map(|group| group.steps()).any(|step| step.hold().is_some()) {
            let (nodes, _) = client.list(Query::kind(kind::NODE)).await?;
            self.0 = Some(nodes.iter().map(|node| (node.uid(), node.name().clone())).collect());
        }
        Ok(())
    }

    pub fn of(&self, node: Uid) -> &str {
        self.0.as_ref().and_then(|names| names.get(&node)).map_or("a node since deleted", |name| name)
    }
}
