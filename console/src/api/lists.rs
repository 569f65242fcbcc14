//! Pages of pods, nodes and workloads. One pass filters and counts, and only the rows that are shown are sorted.

use std::cmp::Reverse;

use omega_api::kinds::{self, DEPLOYMENT, JOB};
use omega_api::model::{CommonStatus, CronJobStatus, JobSpec, JobStatus, PodStatus, Replicas};
use omega_api::workload::{self, count_at};
use omega_core::{CellState, Key, Node, Object, Phase, Selector, Stage, Uid, kind};
use omega_inspect::display::{self, status};
use serde_json::{Value, json};

use super::map::usage;
use super::{Params, Request, stamp_to_json};
use crate::failure::{Answer, Failure};

const PAGE_ROWS: usize = 50;
const POD_STATES: [&str; 6] = ["waiting", "starting", "running", "stopping", "succeeded", "failed"];
const NODE_STATES: [&str; 3] = ["ready", "cordoned", "down"];

pub fn pod_state(pod: &Object) -> &'static str {
    match pod.phase() {
        _ if pod.is_waiting() => "waiting",
        Phase::Succeeded => "succeeded",
        Phase::Failed => "failed",
        _ if pod.stop().is_some() => "stopping",
        Phase::Running => "running",
        _ => "starting",
    }
}

pub fn node_state(node: &Node) -> &'static str {
    match (node.is_ready(), node.is_cordoned()) {
        (false, _) => "down",
        (true, true) => "cordoned",
        (true, false) => "ready",
    }
}

/// Returns a sort key that puts `node-9` before `node-10`.
pub fn by_name(name: &str) -> (&str, usize, &str) {
    (name.trim_end_matches(|character: char| character.is_ascii_digit()), name.len(), name)
}

/// Returns a predicate for the filters that all kinds have.
fn matcher(params: &Params) -> Answer<impl Fn(&Object) -> bool> {
    let selector: Selector =
        params.text("labels").parse().map_err(|problem| Failure::bad_request(format!("labels: {problem}")))?;
    let (name, namespace) = (params.text("name").to_lowercase(), params.text("namespace"));
    Ok(move |object: &Object| {
        !object.key().is_hidden()
            && (namespace.is_empty() || object.key().namespace == namespace)
            && object.name().contains(&name)
            && selector.matches(object.labels())
    })
}

fn page<K: Ord, T: Copy>(params: &Params, mut rows: Vec<(K, T)>, to_json: impl Fn(T) -> Value) -> Answer {
    let (total, offset) = (rows.len(), params.offset(PAGE_ROWS)?);
    let end = offset.saturating_add(PAGE_ROWS);
    if end < total {
        rows.select_nth_unstable_by(end, |a, b| a.0.cmp(&b.0));
        rows.truncate(end);
    }
    rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let rows: Value = rows.iter().skip(offset).map(|(_, item)| to_json(*item)).collect();
    Ok(json!({"rows": rows, "total": total, "pageRows": PAGE_ROWS}))
}

/// Counts the rows in each state, and admits those in the state that was asked for.
struct StateFilter<'a> {
    wanted: &'a str,
    counts: Vec<(&'static str, u64)>,
}

impl<'a> StateFilter<'a> {
    fn new(params: &'a Params, states: &[&'static str]) -> Answer<StateFilter<'a>> {
        Ok(StateFilter {
            wanted: params.choice("state", states)?,
            counts: states.iter().map(|state| (*state, 0)).collect(),
        })
    }

    fn admits(&mut self, state: &str) -> bool {
        self.counts.iter_mut().filter(|(own, _)| *own == state).for_each(|(_, count)| *count += 1);
        self.wanted.is_empty() || self.wanted == state
    }
}

/// Returns a page of pods: the newest first, and those that have ended last.
pub async fn pods(request: &Request<'_>) -> Answer {
    let (params, cell) = (request.params, request.cell().await?);
    let (matches, mut states) = (matcher(params)?, StateFilter::new(params, &POD_STATES)?);
    let (node, scheduler) = (params.text("node"), params.text("scheduler"));
    let pods: Box<dyn Iterator<Item = &Object>> = match (params.number("owner")?, cell.node_named(node)) {
        (Some(owner), _) => Box::new(workload::pods(&cell, Uid(owner))),
        (None, Some(node)) => Box::new(cell.pods_on(node.id())),
        (None, None) => Box::new(cell.unordered(kind::POD)),
    };
    let chosen = pods.filter(|pod| {
        pod.is_pod()
            && matches(pod)
            && (node.is_empty() || pod.placement().is_some_and(|placement| placement.node_name == node))
            && (scheduler.is_empty() || pod.template().scheduler() == scheduler)
            && states.admits(pod_state(pod))
    });
    let mut fields = page(params, chosen.map(|pod| ((!pod.is_active(), Reverse(pod.uid())), pod)).collect(), pod_row)?;
    fields["states"] = json!(states.counts);
    Ok(fields)
}

pub fn pod_row(pod: &Object) -> Value {
    let details = PodStatus::of(pod);
    json!({
        "key": pod.key(),
        "created": pod.created().time(),
        "state": pod_state(pod),
        "status": if pod.is_waiting() { "Waiting".into() } else { status::pod_word(pod, &details) },
        "restarts": status::restarts(&details),
        "requests": display::requests(pod.requests()),
        "scheduler": pod.template().scheduler(),
        "node": pod.placement().map(|placement| &placement.node_name),
        "placed": pod.placement().map(|placement| stamp_to_json(&placement.stamp)),
    })
}

pub async fn nodes(request: &Request<'_>) -> Answer {
    let (params, cell) = (request.params, request.occupied_cell(None).await?);
    let (matches, mut states) = (matcher(params)?, StateFilter::new(params, &NODE_STATES)?);
    let nodes = cell.nodes().iter().filter_map(|node| Some((node, cell.object(node.id())?)));
    let chosen = nodes.filter(|(node, object)| matches(object) && states.admits(node_state(node)));
    let rows = chosen.map(|pair| (by_name(pair.0.name()), pair)).collect();
    let mut fields = page(params, rows, |(node, object)| node_row(node, object))?;
    fields["states"] = json!(states.counts);
    Ok(fields)
}

pub fn node_row(node: &Node, object: &Object) -> Value {
    let resources = node.allocatable().iter().map(|(name, _)| usage(name, node.used(), node.allocatable()));
    json!({
        "key": object.key(),
        "created": object.created().time(),
        "state": node_state(node),
        "status": status::node_word(node, &CommonStatus::of(object)).replace(',', ", "),
        "resources": Value::from_iter(resources),
        "taints": Value::from_iter(node.taints().iter().map(ToString::to_string)),
    })
}

/// Returns a page of workloads, those with waiting pods first.
pub async fn workloads(request: &Request<'_>) -> Answer {
    let (matches, cell) = (matcher(request.params)?, request.cell().await?);
    // A Deployment stands for its ReplicaSets.
    let is_part = |it: &Object| it.owner().is_some_and(|owner| owner.kind == DEPLOYMENT);
    let chosen = kinds::workloads().flat_map(|kind| cell.unordered(kind.name)).filter(|it| !is_part(it) && matches(it));
    let is_served = |it: &Object| count_at(&cell, it.uid(), Stage::Waiting) == 0;
    let rows: Vec<((bool, &str, &Key), &Object)> =
        chosen.map(|it| ((is_served(it), it.name().as_str(), it.key()), it)).collect();
    page(request.params, rows, |workload| workload_row(&cell, workload))
}

fn workload_row(cell: &CellState, workload: &Object) -> Value {
    let pods_at = |stage| count_at(cell, workload.uid(), stage);
    let progress = match workload.key().kind.as_str() {
        JOB => {
            let (job, wanted) = (JobStatus::of(workload), JobSpec::of(workload).completions().unwrap_or(1));
            format!("{}, {} of {wanted} done", status::job_word(&job), job.succeeded)
        }
        _ if let Some(replicas) = Replicas::of(workload) => format!("{} of {} ready", replicas.ready, replicas.desired),
        _ => CronJobStatus::of(workload)
            .next_schedule_time
            .map_or("No start is due".into(), |next| format!("Next at {next}")),
    };
    json!({
        "key": workload.key(),
        "created": workload.created().time(),
        "progress": progress,
        "waiting": pods_at(Stage::Waiting),
        "placed": pods_at(Stage::Starting) + pods_at(Stage::Ready),
    })
}
