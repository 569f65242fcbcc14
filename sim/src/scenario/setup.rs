//! Builds the initial state and the inputs of one run, from a scenario and a seed.

use std::time::Duration;

use omega_cell::limits::MAX_RECLAIM_SECONDS;
use omega_cell::{Author, CellState, Draft, Invalid, Key, Labels, Role};
use omega_core::runtime::DryRun;
use serde_json::json;

use super::files::Files;
use super::spec::{Background, Nodes, Spec};
use super::{design, failures, workloads};
use crate::Simulator;
use crate::engine::{Architecture, Input, MAX_PODS, Reclamation, Setup, partitions};
use crate::objects::{self, EPOCH};

const MAX_NODES: usize = 100_000;
const DEFAULT_READING_INTERVAL: Duration = Duration::from_secs(10);
const MAX_READINGS: f64 = 10_000_000.0;
/// The scheduler name of background pods, which belong to no scheduler.
const BACKGROUND: &str = "background";

pub fn build(simulator: &Simulator, spec: &Spec, files: &Files, seed: u64) -> Result<Setup, Invalid> {
    let (design, mut nodes) = (design::build(simulator, spec)?, Vec::new());
    for (index, group) in spec.nodes.iter().enumerate() {
        add_nodes(&mut nodes, group, files).map_err(|invalid| invalid.under(&format!("nodes[{index}]")))?;
    }
    if design.architecture == Architecture::Partitions {
        partitions::assign_nodes(&mut nodes, &design.schedulers);
    }
    let (mut cell, mut rng) = (CellState::default(), fastrand::Rng::with_seed(seed));
    objects::create(&mut cell, nodes.clone()).map_err(|refusal| Invalid::new(refusal, "rename one").under("nodes"))?;
    let queues = spec.queues.iter().flat_map(|path| files.queues[path].clone());
    objects::create(&mut cell, queues).map_err(|refusal| Invalid::new(refusal, "mend that object").under("queues"))?;

    let mut inputs = failures::inputs(spec, &nodes, &mut rng)?;
    for (index, workload) in spec.workloads.iter().enumerate() {
        let under = |invalid: Invalid| invalid.under(&format!("workloads[{index}]"));
        workloads::add(&mut inputs, workloads::Source { spec, index, files, cell: &cell, seed }).map_err(under)?;
        if let Some(background) = &workload.background {
            let key = Key::pod("default", format!("background{index}"));
            let pod = objects::pod(key, json!({"schedulerName": BACKGROUND}), background.requests.clone().into());
            fill(simulator, &mut cell, background, pod, &mut rng).map_err(|it| under(it.under("background")))?;
        }
    }
    // Nodes fail and return before the jobs of the same moment arrive.
    inputs.sort_by_key(|(time, input)| (*time, matches!(input, Input::Job(_))));
    Ok(Setup {
        design,
        cell,
        epoch: EPOCH,
        inputs,
        until: spec.until.map(|until| until.0),
        has_controllers: spec.workloads.iter().any(|workload| workload.manifests.is_some()),
        reclamation: reclamation(spec)?,
        seed,
        rng,
    })
}

/// Returns the settings for overcommit, or `None` if the scenario has none, models no usage and has no overcommit pods.
fn reclamation(spec: &Spec) -> Result<Option<Reclamation>, Invalid> {
    let first = spec.workloads.iter().position(|it| it.usage.is_some() || it.borrows == Some(true));
    let Some(field) = spec.reclamation.map(|_| "reclamation".into()).or(first.map(|it| format!("workloads[{it}]")))
    else {
        return Ok(None);
    };
    let complain = |problem: &str, remedy: &str, field: &str| Err(Invalid::new(problem, remedy).under(field));
    let stated = spec.reclamation.unwrap_or_default();
    let (delay, interval) = (stated.after.map(|it| it.0), stated.interval.map_or(DEFAULT_READING_INTERVAL, |it| it.0));
    let Some(until) = spec.until else {
        return complain("usage is read for ever", "give the scenario an until", &field);
    };
    if spec.architecture == Architecture::Offers && spec.workloads.iter().any(|it| it.borrows == Some(true)) {
        return complain("offers hold no reclaimed room", "use another, or let no workload borrow", "architecture");
    } else if interval.is_zero() || until.0.div_duration_f64(interval) > MAX_READINGS {
        return complain("there would be too many readings", "use a longer interval", "reclamation.interval");
    } else if delay.is_some_and(|it| it.subsec_nanos() > 0 || !(1..=MAX_RECLAIM_SECONDS).contains(&it.as_secs())) {
        return complain("no cell can have this delay", "write whole seconds, from 1s to 7d", "reclamation.after");
    }
    Ok(Some(Reclamation { delay, interval }))
}

/// Attributes a mistake in a generated object to the scenario's `field`, keeping the name of the resource or label.
pub fn blame(mut invalid: Invalid, field: &str) -> Invalid {
    let parents = ["requests.", "allocatable.", "labels.", "nodeSelector."];
    invalid.field = parents.iter().find_map(|parent| invalid.field.split_once(parent)).map_or("", |it| it.1).into();
    invalid.under(field)
}

fn add_nodes(nodes: &mut Vec<Draft>, group: &Nodes, files: &Files) -> Result<(), Invalid> {
    let labels = group.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let (first, room) = (nodes.len(), MAX_NODES - nodes.len());
    let too_many = || Invalid::new("these are too many nodes", format!("have up to {MAX_NODES} in all"));
    match (&group.openb, &group.resources, group.count) {
        (Some(path), None, None) if files.nodes[path].len() > room => return Err(too_many()),
        (Some(path), None, None) => nodes.extend(files.nodes[path].iter().cloned().map(|mut node| {
            node.labels = labels.clone().fold(node.labels, |all, (key, value)| all.with(key, value));
            node
        })),
        (None, Some(_), Some(count)) if count > room => return Err(too_many().under("count")),
        (None, Some(resources), count) => {
            let node = objects::node("node", &Labels::from_iter(labels), resources.clone().into());
            nodes.extend(
                (first..first + count.unwrap_or(1).min(room))
                    .map(|it| objects::named(node.clone(), &format!("node-{it}"))),
            );
        }
        _ => return Err(Invalid::new("these nodes are not described once", "give count and resources, or else openb")),
    }
    nodes.get(first).map_or(Ok(()), Draft::check).map_err(|invalid| {
        let field = if invalid.field.contains("labels") { "labels" } else { "resources" };
        blame(invalid, field)
    })
}

/// Places the background pods, which occupy the cell before the run begins.
fn fill(
    simulator: &Simulator,
    cell: &mut CellState,
    background: &Background,
    pod: Draft,
    rng: &mut fastrand::Rng,
) -> Result<(), Invalid> {
    pod.check().map_err(|invalid| blame(invalid, "requests"))?;
    let policy =
        simulator.find_policy(background.policy.as_deref().unwrap_or("random")).map_err(|it| it.under("policy"))?;
    let too_many =
        |fitting: String| Invalid::new(format!("only {fitting} fit"), "ask for fewer, or add nodes").under("pods");
    if background.pods > MAX_PODS {
        return Err(too_many(format!("up to {MAX_PODS}")));
    }
    let pods = objects::create(cell, objects::replicas(&pod, background.pods)).map_err(|it| Invalid::new(it, ""))?;
    let seeds = std::iter::repeat_with(|| rng.u64(..));
    // No other scheduler runs yet, so the coarse test is off (`false`).
    let groups = DryRun::new(cell, EPOCH, false).decide(BACKGROUND, &mut *policy(&[(&pod, pods.len())]), &pods, seeds);
    let placed = objects::placed_by(&groups).count();
    objects::apply(cell, &Author::new(Role::Scheduler, BACKGROUND), groups, EPOCH);
    if placed < pods.len() { Err(too_many(placed.to_string())) } else { Ok(()) }
}
