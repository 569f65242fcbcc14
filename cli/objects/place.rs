//! `omega place`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Args;
use omega_api::json::refusal_to_json;
use omega_core::{Group, Key, Object, Rule, Transaction};
use serde_json::json;

use super::report;
use super::selection::{DEFAULT_NAMESPACE, Target, not_found};
use crate::connect;
use crate::output::text::{devices, printable};
use crate::output::{self, Encoding};

#[derive(Args)]
pub struct Place {
    /// The waiting pod, as NAME or pod/NAME
    pod: String,
    /// The node, as NAME or node/NAME
    node: String,
    /// The pod's namespace
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// Print the verdict in this form, a refusal too
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Place {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let pod = Target::of_known_kind("Pod", &self.pod, &self.namespace)?;
        let node = Target::of_known_kind("Node", &self.node, &self.namespace)?;
        let client = connect(config).await?;
        let planned_on = client.revision().await?;
        let (found_pod, found_node) = (client.get(&pod).await?, client.get(&node).await?);
        // No object has the default uid, so the store refuses it, and the journal shows the attempt.
        let uid = |object: &Option<Object>| object.as_ref().map(Object::uid).unwrap_or_default();
        let group = Group::new().place(uid(&found_pod), uid(&found_node));
        let mut receipt = client.commit(Transaction::new(planned_on, vec![group])).await?;
        let (revision, verdict) = (receipt.revision, receipt.verdicts.pop().context("the store gave no verdict")?);

        let mut fields = report::identity(&pod);
        (fields["node"], fields["revision"]) = (json!(node.name), json!(revision));
        match verdict {
            Ok(committed) => {
                let given = committed.placed.first().map_or(&[][..], |placed| &placed.devices);
                (fields["result"], fields["devices"]) = (json!("placed"), json!(given));
                let with = devices(given).map(|devices| format!(" with {devices}")).unwrap_or_default();
                let line = printable(&format!("pod/{} placed on {}{with} at revision {revision}", pod.name, node.name));
                output::print(self.output.map_or(line + "\n", |encoding| encoding.encode(&fields)))
            }
            Err(refusal) => {
                let absent: Option<&Key> = match refusal.rule() {
                    Rule::Bound if found_pod.is_none() => Some(&pod),
                    Rule::Node if found_node.is_none() => Some(&node),
                    _ => None,
                };
                (fields["result"], fields["refusal"]) = (json!("refused"), refusal_to_json(&refusal));
                if let Some(key) = absent {
                    fields["refusal"]["message"] = json!(not_found(key));
                }
                if let Some(encoding) = self.output {
                    output::print(encoding.encode(&fields))?;
                }
                let words =
                    absent.map_or_else(|| refusal.to_string(), |it| format!("{}: {}", refusal.rule(), not_found(it)));
                bail!("refused by rule {words}; see `omega txn show {revision}`")
            }
        }
    }
}
