//! Runs the three shapes of Kueue's own benchmark, with pods that are placed and run on fake nodes.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use omega_core::testing::{node, pod};
use omega_core::{CellState, Client, Delta, Draft, Group, Key, Mirror, Name, Phase, SIZE_ANNOTATION, kind};
use serde_json::{Value, json};

use super::load::{Common, GROUP_SIZE, create};
use super::meter::{Meter, joined, rounded_up};
use crate::audit::audit;
use crate::note;

const RACKS: u64 = 10;
const NODES_IN_A_RACK: u64 = 64;
const NOMINAL_CPUS: u64 = 20;
const BORROWING_LIMIT: u64 = 100;
/// The most pods that one transaction submits.
const MAX_SUBMITTED: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Shape {
    /// 15,000 workloads in 30 queues
    Baseline,
    /// The same, as gangs that ask for a rack
    Tas,
    /// 50,000 workloads in 1,000 queues
    LargeScale,
}

#[derive(Args)]
pub struct Queues {
    #[arg(long, value_enum, default_value_t = Shape::Baseline)]
    shape: Shape,
    /// Submit only this percentage of each queue's workloads
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=100))]
    percent: u64,
    #[command(flatten)]
    common: Common,
}

/// Workloads of one size, which every queue gets at a steady pace.
struct Stream {
    class: &'static str,
    count: u64,
    interval_ms: u64,
    run_ms: u64,
    cpus: u64,
    priority: i32,
    pods: u64,
    /// The pods' setting for topology, in the shorthand of the test kit.
    topology: &'static str,
}

impl Shape {
    /// Returns the number of cohorts, and of queues in each.
    fn size(self) -> (u64, u64) {
        if self == Shape::LargeScale { (10, 100) } else { (5, 6) }
    }

    fn streams(self) -> Vec<Stream> {
        let paces = match self {
            Shape::LargeScale => [(35, 60, 150), (11, 300, 350), (4, 700, 700)],
            _ => [(350, 100, 200), (100, 500, 500), (50, 1200, 1000)],
        };
        let classes = [
            ("small", 1, 50, 2, [120, 120, 110]),
            ("medium", 5, 100, 4, [34, 33, 33]),
            ("large", 20, 200, 8, [17, 17, 16]),
        ];
        let streams = classes.into_iter().zip(paces).map(
            |((class, cpus, priority, pods, counts), (count, interval_ms, run_ms))| {
                let stream = |count, pods, topology| Stream {
                    class,
                    count,
                    interval_ms,
                    run_ms,
                    cpus,
                    priority,
                    pods,
                    topology,
                };
                // Kueue's third sort is spread evenly in slices. Omega has no slices, so those gangs prefer a rack.
                let gangs = counts.into_iter().zip(["require=rack", "prefer=rack", "prefer=rack"]);
                match self {
                    Shape::Tas => gangs.map(|(count, topology)| stream(count, pods, topology)).collect(),
                    _ => vec![stream(count, 1, "")],
                }
            },
        );
        streams.flatten().collect()
    }
}

struct Workload {
    stream: usize,
    queue: u64,
    due: Duration,
    /// How often it has been submitted. An evicted workload is submitted again.
    attempts: u32,
    unfinished_pods: u64,
    /// When its last attempt was placed.
    started: Duration,
}

/// The workloads of a run, and how far they have come.
struct Load {
    streams: Vec<Stream>,
    /// A pod of each stream.
    models: Vec<Draft>,
    /// They are in the order in which they are due.
    workloads: Vec<Workload>,
    /// The index of the workload of each pod that has yet to end, with the attempt that it belongs to.
    pods: HashMap<Name, (usize, u32)>,
    next_due: usize,
    evicted: Vec<usize>,
    evictions: u64,
    finished: usize,
}

impl Load {
    fn new(flags: &Queues) -> Load {
        let ((cohorts, in_each), streams) = (flags.shape.size(), flags.shape.streams());
        let mut workloads = Vec::new();
        for (index, stream) in streams.iter().enumerate() {
            for number in 1..=(stream.count * flags.percent).div_ceil(100) {
                let due = Duration::from_millis(number * stream.interval_ms);
                let workload =
                    |queue| Workload { stream: index, queue, due, attempts: 0, unfinished_pods: 0, started: due };
                workloads.extend((0..cohorts * in_each).map(workload));
            }
        }
        workloads.sort_by_key(|workload| workload.due);
        let model = |Stream { cpus, pods, priority, run_ms, topology, .. }: &Stream| {
            let (scheduler, millis) = (flags.common.scheduler.name(), cpus * 1000 / pods);
            pod(&format!(
                "model scheduler={scheduler} cpu={millis}m priority={priority} duration={run_ms}ms {topology}"
            ))
        };
        let (pods, next_due, evicted, evictions, finished) = Default::default();
        Load {
            models: streams.iter().map(model).collect(),
            streams,
            workloads,
            pods,
            next_due,
            evicted,
            evictions,
            finished,
        }
    }

    /// Returns the creation of the pods of some workloads that are due or have been evicted.
    fn submit(&mut self, now: Duration) -> Group {
        let (mut group, mut count) = (Group::new(), 0);
        while count < MAX_SUBMITTED {
            let is_due = self.workloads.get(self.next_due).is_some_and(|workload| workload.due <= now);
            let Some(index) = self.evicted.pop().or(is_due.then_some(self.next_due)) else { break };
            self.next_due += usize::from(index == self.next_due);
            let workload = &mut self.workloads[index];
            let size = self.streams[workload.stream].pods;
            (workload.attempts, workload.unfinished_pods) = (workload.attempts + 1, size);
            let name = format!("w{index}-{}", workload.attempts);
            for member in 0..size {
                let mut pod = self.models[workload.stream].clone();
                pod.key = Key::pod(queue_name(workload.queue), format!("{name}-{member}"));
                if size > 1 {
                    pod.labels = pod.labels.with(omega_core::GANG_LABEL, &name);
                    pod.annotations = pod.annotations.with(SIZE_ANNOTATION, &size.to_string());
                }
                self.pods.insert(pod.key.name.clone(), (index, workload.attempts));
                (group, count) = (group.create(pod), count + 1);
            }
        }
        group
    }

    fn observe(&mut self, delta: &Delta, now: Duration) {
        let pod = delta.object();
        let Some(&(index, attempt)) = self.pods.get(pod.name()).filter(|_| pod.is_pod()) else { return };
        let workload = &mut self.workloads[index];
        let is_current = attempt == workload.attempts && workload.unfinished_pods > 0;
        if is_current && pod.placement().is_some() && delta.before.as_ref().is_none_or(|it| it.placement().is_none()) {
            workload.started = now;
        }
        if pod.is_active() && delta.after.is_some() {
            return;
        }
        self.pods.remove(pod.name());
        if is_current && pod.stop().is_none() && pod.phase() == Phase::Succeeded {
            workload.unfinished_pods -= 1;
            self.finished += usize::from(workload.unfinished_pods == 0);
        } else if is_current {
            workload.unfinished_pods = 0;
            self.evicted.push(index);
            self.evictions += 1;
        }
    }

    /// Returns the time in which each queue's nominal quota could do the queue's work, or else the last arrival's end.
    fn least_seconds(&self) -> f64 {
        let own =
            self.workloads.iter().filter(|workload| workload.queue == 0).map(|it| (it.due, &self.streams[it.stream]));
        let work: u64 = own.clone().map(|(_, stream)| stream.cpus * stream.run_ms).sum();
        let last_end = own.map(|(due, stream)| due.as_millis() as u64 + stream.run_ms).max().unwrap_or(0);
        last_end.max(work / NOMINAL_CPUS) as f64 / 1000.0
    }

    fn mean_waits(&self) -> Value {
        let mut waits = BTreeMap::<&str, Vec<f64>>::new();
        for workload in &self.workloads {
            waits
                .entry(self.streams[workload.stream].class)
                .or_default()
                .push((workload.started - workload.due).as_secs_f64());
        }
        let mean = |waits: Vec<f64>| rounded_up(waits.iter().sum::<f64>() / waits.len() as f64);
        waits.into_iter().map(|(class, waits)| (format!("mean_wait_{class}_s"), mean(waits))).collect()
    }
}

fn queue_name(index: u64) -> String {
    format!("team-{index:04}")
}

/// Returns a ClusterQueue and the default LocalQueue of the namespace of the same name. Each entry of `quotas` is a
/// resource with its nominal quota and its borrowing limit.
pub fn queue(name: &str, cohort: &str, quotas: &[(&str, Value, Value)]) -> [Draft; 2] {
    let resources = quotas
        .iter()
        .map(|(name, nominal, limit)| json!({"name": name, "nominalQuota": nominal, "borrowingLimit": limit}));
    let flavors = json!([{"name": "any", "resources": Value::from_iter(resources)}]);
    let spec = json!({
        "cohortName": cohort,
        "namespaceSelector": {},
        "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": Value::from_iter(quotas.iter().map(|it| it.0)), "flavors": flavors}],
    });
    [
        kueue(kind::CLUSTER_QUEUE, "", name, spec),
        kueue(kind::LOCAL_QUEUE, name, "default", json!({"clusterQueue": name})),
    ]
}

pub fn kueue(kind: &str, namespace: &str, name: &str, spec: Value) -> Draft {
    Draft::new(Key::new(kind, namespace, name), json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "spec": spec}))
}

impl Queues {
    pub async fn run(&self) -> Result<Value> {
        let (mut cluster, client) = self.common.cluster.start().await?;
        self.build_cell(&client).await?;
        let (scheduler, limit) = (self.common.scheduler.name(), Duration::from_secs(self.common.limit.into()));
        cluster.start_scheduler(scheduler, scheduler, &[]).await?;
        cluster.spawn("controllers", &["controllers"]).await?;
        let (mut load, mut mirror, meter) = (Load::new(self), client.mirror().await?, Meter::read(&cluster)?);

        note(format!("submitting {} workloads", load.workloads.len()));
        let (start, mut limits_passed) = (Instant::now(), 0);
        let run = play(&mut load, &client, &mut mirror, &mut limits_passed);
        tokio::time::timeout(limit, run).await.unwrap_or(Ok(()))?;
        let (seconds, cost) = (start.elapsed().as_secs_f64(), meter.cost(&cluster)?);
        let (audit, is_complete) = (audit(&client).await?, load.finished == load.workloads.len());
        let report = json!({
            "peer": "omega",
            "workload": "queues",
            "shape": self.shape.to_possible_value().context("every shape has a name")?.get_name(),
            "scheduler": scheduler,
            "workloads": load.workloads.len(),
            "finished": load.finished,
            "evictions": load.evictions,
            "seconds": rounded_up(seconds),
            "least_seconds": load.least_seconds(),
            "complete": is_complete,
            "valid": limits_passed == 0 && audit.overcommitted_nodes == 0 && is_complete,
        });
        Ok(joined([report, load.mean_waits(), json!(cost)]))
    }

    async fn build_cell(&self, client: &Client) -> Result<()> {
        let rack_node = |index| {
            node(&format!("node-{index:05} cpu=96 memory=256Gi pods=110 @rack=rack-{}", index / NODES_IN_A_RACK))
        };
        create(client, RACKS * NODES_IN_A_RACK, GROUP_SIZE, rack_node).await?;
        client.commit_group(Group::new().create(kueue(kind::RESOURCE_FLAVOR, "", "any", json!({})))).await?;
        let ((cohorts, in_each), quotas) = (self.shape.size(), [("cpu", json!(NOMINAL_CPUS), json!(BORROWING_LIMIT))]);
        let queues =
            (0..cohorts * in_each).flat_map(|it| queue(&queue_name(it), &format!("cohort-{}", it / in_each), &quotas));
        client.commit_group(queues.fold(Group::new(), Group::create)).await?;
        Ok(())
    }
}

/// Submits each workload when it is due, and again when it is evicted, until all have finished.
async fn play(load: &mut Load, client: &Client, mirror: &mut Mirror, limits_passed: &mut u64) -> Result<()> {
    let (start, mut commits, mut checks) =
        (tokio::time::Instant::now(), FuturesUnordered::new(), tokio::time::interval(Duration::from_secs(1)));
    while load.finished < load.workloads.len() {
        let group = load.submit(start.elapsed());
        if !group.is_empty() {
            commits.push(client.commit_group(group));
            continue;
        }
        let next_due = load.workloads.get(load.next_due).map(|workload| start + workload.due);
        tokio::select! {
            deltas = mirror.changed() => deltas?.iter().for_each(|delta| load.observe(delta, start.elapsed())),
            Some(committed) = commits.next() => drop(committed?),
            () = tokio::time::sleep_until(next_due.unwrap_or(start)), if next_due.is_some() => {}
            _ = checks.tick() => *limits_passed += u64::from(passes_a_limit(mirror.cell())),
        }
    }
    Ok(())
}

/// Whether any queue uses more than its borrowing limit allows, or all more than their quotas, counted from the pods.
fn passes_a_limit(cell: &CellState) -> bool {
    let mut used = HashMap::<&Name, u64>::new();
    for pod in cell.nodes().iter().flat_map(|node| cell.pods_on(node.id())).filter(|pod| pod.is_active()) {
        *used.entry(&pod.key().namespace).or_default() += pod.requests().cpu;
    }
    used.values().any(|millis| *millis > (NOMINAL_CPUS + BORROWING_LIMIT) * 1000)
        || used.values().sum::<u64>() > cell.list(kind::CLUSTER_QUEUE).len() as u64 * NOMINAL_CPUS * 1000
}
