//! The whole cell at a glance: its totals, what waits, and how full each node is and by whom.

use std::collections::{BTreeMap, HashMap};

use omega_api::text::amount;
use omega_core::{Author, CellState, Node, Object, Resources, Role, kind};
use omega_inspect::why::pods_behind;
use serde_json::{Value, json};

use super::Request;
use super::lists::{by_name, node_state};
use crate::failure::Answer;

const MAX_QUEUES_SHOWN: usize = 5;

pub async fn answer(request: &Request<'_>) -> Answer {
    let cell = request.occupied_cell(None).await?;
    let (mut used, mut offered) = (Resources::default(), Resources::default());
    for node in cell.nodes() {
        used.add(node.used());
        offered.add(node.allocatable());
    }
    let resources: Vec<&str> = offered.iter().map(|(name, _)| name).collect();
    let by = request.params.choice("by", &[&resources[..], &["fullest"]].concat())?;
    let mut nodes: Vec<&Node> = cell.nodes().iter().collect();
    nodes.sort_unstable_by_key(|node| by_name(node.name()));
    let mut authors = Authors::default();
    let tiles: Value = nodes.into_iter().map(|node| tile(&cell, node, by, &mut authors)).collect();
    let total = |name: &&str| usage(name, &used, &offered);
    let author =
        |(author, pods): &(&Author, u64)| json!({"author": author.name, "role": author.role.as_str(), "pods": pods});
    let mut fields = waiting(&cell);
    fields["resources"] = resources.iter().map(total).collect();
    fields["authors"] = authors.pods.iter().map(author).collect();
    fields["isPartial"] = json!(request.client.role() == Role::User);
    fields["nodes"] = tiles;
    Ok(fields)
}

pub fn usage(name: &str, used: &Resources, offered: &Resources) -> Value {
    let (used, offered) = (used.get(name), offered.get(name));
    json!({"name": name, "used": amount(name, used), "offered": amount(name, offered), "share": share(used, offered)})
}

/// Returns `part` in thousandths of `whole`, rounded up so that no pod is too small to show.
fn share(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 1000).div_ceil(whole.max(1).into()).min(1000) as u64
}

/// The authors that placed pods, with how many each placed.
#[derive(Default)]
struct Authors<'a> {
    pods: Vec<(&'a Author, u64)>,
    indexes: HashMap<&'a str, usize>,
}

/// Returns a node as `[name, state, fullness, author, share, author, share, ...]`, which is a third the size of named
/// fields.
fn tile<'a>(cell: &'a CellState, node: &Node, by: &str, authors: &mut Authors<'a>) -> Value {
    let fullness = |name: &str| share(node.used().get(name), node.allocatable().get(name));
    let fullest = || node.used().iter().map(|(name, _)| name).max_by_key(|name| fullness(name)).unwrap_or("cpu");
    let resource = if matches!(by, "" | "fullest") { fullest() } else { by };
    let mut taken = BTreeMap::<usize, u64>::new();
    for pod in cell.pods_on(node.id()).filter(|pod| pod.is_active()) {
        let Some(author) = pod.placement().map(|placement| placement.stamp.author()) else { continue };
        let index = *authors.indexes.entry(&author.name).or_insert(authors.pods.len());
        if index == authors.pods.len() {
            authors.pods.push((author, 0));
        }
        authors.pods[index].1 += pods_behind(pod);
        let sum = taken.entry(index).or_default();
        // A tile shows a node by requests, and what is borrowed lies on top of those.
        let is_borrowed = pod.borrows() && node.borrowed().get(resource) > 0;
        *sum = sum.saturating_add(if is_borrowed { 0 } else { pod.requests().get(resource) });
    }
    let shares =
        taken.into_iter().map(|(index, sum)| [json!(index), json!(share(sum, node.allocatable().get(resource)))]);
    [json!(node.name()), json!(node_state(node)), json!(fullness(resource))]
        .into_iter()
        .chain(shares.flatten())
        .collect()
}

/// Groups the waiting pods by their owner, those that have waited longest first.
fn waiting(cell: &CellState) -> Value {
    let mut queues = HashMap::<_, (&Object, u64)>::new();
    for pod in cell.unordered(kind::POD).filter(|pod| pod.is_waiting() && !pod.key().is_hidden()) {
        let (oldest, count) = queues.entry(pod.owner().map_or(pod.uid(), |owner| owner.uid)).or_insert((pod, 0));
        *count += 1;
        if pod.uid() < oldest.uid() {
            *oldest = pod;
        }
    }
    let mut queues: Vec<(&Object, u64)> = queues.into_values().collect();
    queues.sort_unstable_by_key(|(pod, _)| pod.uid());
    let queue =
        |(pod, count): &(&Object, u64)| json!({"pod": pod.key(), "alike": count - 1, "since": pod.created().time()});
    json!({
        "waiting": queues.iter().map(|(_, count)| count).sum::<u64>(),
        "queues": Value::from_iter(queues.iter().take(MAX_QUEUES_SHOWN).map(queue)),
    })
}
