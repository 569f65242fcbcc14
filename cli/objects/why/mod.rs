//! `omega why`.

mod story;
pub mod waiting;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use clap::Args;
use omega_client::why::{Explainer, node_verdicts};
use omega_client::{CellState, Client, JournalQuery, Key, Object, Role, Stage, Standing, Uid, format_time, kind};
use serde_json::json;

use self::story::Story;
use super::report;
use super::selection::{DEFAULT_NAMESPACE, Target, not_found};
use super::status::{self, because, items};
use crate::connect;
use crate::output::text::{counted, plain, printable};
use crate::output::{self, Encoding};
use crate::usage::usage;

/// A workload's pods are mostly alike, and one of each sort is explained.
const MAX_SORTS_SHOWN: usize = 5;
const WORKLOADS: [&str; 2] = ["Job", "Deployment"];

#[derive(Args)]
pub struct Why {
    /// A pod's NAME, or pod/NAME, job/NAME or deployment/NAME
    #[arg(value_name = "OBJECT", required = true, num_args = 1..=2)]
    words: Vec<String>,
    /// The namespace
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// For a waiting pod, list every cause on every node
    #[arg(long)]
    all_nodes: bool,
    /// Print the explanation in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

/// What the explanations are drawn from.
struct Inquiry<'a> {
    client: &'a Client,
    cell: &'a CellState,
    explainer: Explainer<'a>,
    schedulers: Vec<Standing>,
    all_nodes: bool,
}

impl Why {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let word = self.words.join("/");
        let is_bare = !word.contains('/');
        if self.namespace.is_empty() {
            return Err(usage("the namespace is empty; name one"));
        }
        let target = Target::named(&if is_bare { format!("pod/{word}") } else { word }, &self.namespace)?;
        let client = connect(config).await?;
        let (mut key, mirror) = (target.resolve(&client).await?, client.mirror().await?);
        let cell = mirror.cell();
        if is_bare && cell.get(&key).is_none() {
            let mut namesakes = WORKLOADS.iter().map(|kind| Key::new(*kind, &key.namespace, &key.name));
            key = namesakes.find(|namesake| cell.get(namesake).is_some()).unwrap_or(key.clone());
        }
        super::warn_of_partial_view(&client);
        let schedulers = if client.role() == Role::User { Vec::new() } else { client.schedulers(cell).await? };
        let mut inquiry =
            Inquiry { client: &client, cell, explainer: Explainer::new(cell), schedulers, all_nodes: self.all_nodes };
        if key.kind == kind::POD {
            let story = inquiry.story(&key).await?;
            return output::print(self.output.map_or_else(|| story.text(), |it| it.encode(&story.to_json())));
        }
        match cell.get(&key) {
            None => bail!(not_found(&key)),
            Some(owner) if WORKLOADS.contains(&key.kind.as_str()) || !cell.children(owner.uid()).is_empty() => {
                output::print(inquiry.workload(owner, self.output).await?)
            }
            Some(_) => Err(usage(format!("{key} owns no pods; ask about a pod, a Job or a Deployment"))),
        }
    }
}

impl Inquiry<'_> {
    async fn story(&mut self, key: &Key) -> Result<Story> {
        let live = self.cell.get(key).and_then(|pod| self.cell.pod(pod.uid()));
        let history = self.client.history(key, live.as_ref().map(|pod| pod.uid())).await?;
        let pod = live.as_deref().or(history.removed.as_ref().map(|(pod, _)| pod)).cloned();
        let mut horizon = None;
        if !history.is_complete {
            let oldest = self.client.journal(JournalQuery::default().limit(1)).await?.next().await?;
            horizon = oldest.map(|entry| entry.stamp().clone()).filter(|stamp| stamp.revision().0 > 1);
        }
        if pod.is_none() && history.refused == 0 {
            let start = horizon.map(|it| format!(", which reaches back only to {}", format_time(it.time())));
            bail!("{}, nor in the journal{}", not_found(key), start.unwrap_or_default());
        }
        let waiting = live.as_ref().and_then(|pod| self.explainer.waiting(pod.uid()));
        let wants_nodes = self.all_nodes && waiting.is_some();
        let nodes = live.as_ref().filter(|_| wants_nodes).map(|pod| node_verdicts(self.cell, pod));
        let is_its_own = |it: &&Standing| live.as_ref().is_some_and(|pod| it.name == pod.template().scheduler());
        let scheduler = self.schedulers.iter().find(is_its_own).filter(|_| waiting.is_some()).cloned();
        Ok(Story { key: key.clone(), pod, history, horizon, waiting, nodes, scheduler })
    }

    async fn workload(&mut self, owner: &Object, encoding: Option<Encoding>) -> Result<String> {
        let (sorts, mut stories) = (sorts_of_waiting_pods(self.cell, owner.uid()), Vec::new());
        for (first, count) in sorts.iter().take(MAX_SORTS_SHOWN) {
            stories.push((self.story(first.key()).await?, *count));
        }
        let (waiting, summary) = (sorts.iter().map(|(_, count)| count).sum::<usize>(), summary(self.cell, owner));
        if let Some(encoding) = encoding {
            let mut fields = report::identity(owner.key());
            (fields["summary"], fields["waitingPods"]) = (json!(summary), json!(waiting));
            let item = |(story, count): &(Story, usize)| {
                let mut item = story.to_json();
                item["standsFor"] = json!(count);
                item
            };
            fields["items"] = stories.iter().map(item).collect();
            return Ok(encoding.encode(&fields));
        }
        let mut text = printable(&format!("{} {summary}", owner.key())) + "\n";
        for (story, count) in &stories {
            text += &if *count > 1 { format!("\nThe first of {count} that are alike:\n") } else { "\n".into() };
            text += &story.text();
        }
        let unexplained = waiting - stories.iter().map(|(_, count)| count).sum::<usize>();
        text.extend((unexplained > 0).then(|| format!("\nand {unexplained} more; ask about those by name\n")));
        Ok(text)
    }
}

/// The oldest waiting pod of each class, and how many that class has.
fn sorts_of_waiting_pods(cell: &CellState, owner: Uid) -> Vec<(Object, usize)> {
    let (mut sorts, mut index_of) = (Vec::<(Object, usize)>::new(), HashMap::new());
    for pod in cell.children(owner).at(Stage::Waiting).filter_map(|pod| cell.pod(pod)) {
        let index = *index_of.entry(pod.class().id()).or_insert(sorts.len());
        if index == sorts.len() {
            sorts.push((Object::clone(&pod), 0));
        }
        sorts[index].1 += 1;
    }
    sorts
}

/// Words that follow a workload's name.
fn summary(cell: &CellState, owner: &Object) -> String {
    let (children, status) = (cell.children(owner.uid()), owner.status().to_value());
    let placed = children.count(Stage::Starting) + children.count(Stage::Ready);
    let mut words = format!("has {} waiting and {placed} placed", counted(children.count(Stage::Waiting), "pod"));
    if owner.status().is_empty() {
        words += "; no controller has seen it yet, so check that the controllers run";
    }
    let notable = items(&status["conditions"]).filter(|it| it["status"] == "True" && it["type"] != "Available");
    words.extend(notable.map(|condition| format!("; {}{}", plain(&condition["type"]), because(condition))));
    if status::job_ending(&status).is_none() && status["backoff"].is_object() {
        words += "; after a failure, its next pod comes with a delay";
    }
    words
}
