//! Times large gangs that require a block, from submission until a watch shows them placed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use omega_core::testing::{node, pod};
use omega_core::{CellState, Client, Draft, Group, Key, Object, SIZE_ANNOTATION, kind, limits};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::load::{Common, GROUP_SIZE, create, object_count};
use super::meter::{Cost, Meter, Percentiles};
use super::queues::{kueue, queue};
use crate::audit::{Audit, audit};
use crate::note;

/// One gang is submitted for each block.
const BLOCKS: u64 = 5;
const NODES_IN_A_RACK: u64 = 40;
const GPUS_IN_A_NODE: u64 = 8;
/// The namespace of the gangs, and the name of their queue.
const OWNER: &str = "owner";
const LEVELS: [&str; 3] = ["block", "rack", "kubernetes.io/hostname"];

#[derive(Args)]
pub struct Gang {
    /// Nodes of 8 GPUs, in 5 blocks of racks of 40
    #[arg(long, default_value_t = 5000, value_parser = object_count())]
    nodes: u64,
    /// The pods of each of 5 gangs, each of which takes a whole node
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u64).range(1..=limits::MAX_GANG as u64))]
    pods: u64,
    /// Fill every GPU with a pod of a lower priority. Otherwise a quarter of the nodes have one such pod
    #[arg(long)]
    preempt: bool,
    /// With --preempt, make those pods borrowers of the same priority, from whom the gangs' queue reclaims
    #[arg(long, requires = "preempt")]
    reclaim: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Report {
    peer: &'static str,
    workload: &'static str,
    scheduler: &'static str,
    members: u64,
    nodes: usize,
    gangs: u64,
    pods_in_a_gang: u64,
    most_racks_for_a_gang: usize,
    evicted: usize,
    #[serde(flatten)]
    times: Percentiles,
    #[serde(flatten)]
    cost: Cost,
    #[serde(flatten)]
    audit: Audit,
    valid: bool,
}

impl Gang {
    pub async fn run(&self) -> Result<Value> {
        let least = BLOCKS * (if self.preempt { self.pods } else { (self.pods * 4).div_ceil(3) + 1 });
        ensure!(self.nodes >= least, "a block is too small for a gang: pass --nodes {least} or more, or fewer --pods");
        let (mut cluster, client) = self.common.cluster.start().await?;
        let residents = self.build_cell(&client).await?;
        let (scheduler, limit) = (self.common.scheduler.name(), Duration::from_secs(self.common.limit.into()));
        cluster.start_scheduler(scheduler, scheduler, &[]).await?;
        let (mut mirror, meter) = (client.mirror().await?, Meter::read(&cluster)?);

        note(format!("submitting {BLOCKS} gangs of {} pods", self.pods));
        let (mut times, mut most_racks, mut most_blocks) = (Vec::new(), 0, 0);
        for gang in 0..BLOCKS {
            let members = self.members(gang);
            let keys = Vec::from_iter(members.iter().map(|member| member.key.clone()));
            let (group, start) = (members.into_iter().fold(Group::new(), Group::create), Instant::now());
            let arrival = async {
                while !keys.iter().all(|key| mirror.cell().get(key).is_some_and(|pod| pod.placement().is_some())) {
                    mirror.changed().await?;
                }
                Ok(start.elapsed())
            };
            let both = async { tokio::try_join!(client.commit_group(group), arrival) };
            times.push(timeout(limit, both).await.context("a gang was not placed within the limit")??.1);
            most_blocks = most_blocks.max(domains_used(mirror.cell(), &keys, "block"));
            most_racks = most_racks.max(domains_used(mirror.cell(), &keys, "rack"));
        }
        let cost = meter.cost(&cluster)?;

        // No agent ends the victims, and the audit would count their room twice.
        let victims = mirror.cell().list(kind::POD).into_iter().filter(|pod| pod.stop().is_some());
        let victims = Vec::from_iter(victims.map(Object::uid));
        for some in victims.chunks(limits::MAX_GANG) {
            client.commit_group(some.iter().copied().fold(Group::new(), Group::force_delete)).await?;
        }
        let audit = audit(&client).await?;
        let expected = residents + BLOCKS * self.pods - victims.len() as u64;
        Ok(json!(Report {
            peer: "omega",
            workload: "gang",
            scheduler,
            members: self.common.cluster.members,
            nodes: audit.nodes,
            gangs: BLOCKS,
            pods_in_a_gang: self.pods,
            most_racks_for_a_gang: most_racks,
            evicted: victims.len(),
            times: Percentiles::of(times),
            valid: audit.confirms(expected, true) && most_blocks == 1 && victims.is_empty() != self.preempt,
            cost,
            audit,
        }))
    }

    /// Creates the topology, the nodes and the pods that are on them already, and returns how many pods those are.
    async fn build_cell(&self, client: &Client) -> Result<u64> {
        let levels = LEVELS.map(|label| json!({"nodeLabel": label}));
        let mut objects = vec![kueue(kind::TOPOLOGY, "", "default", json!({"levels": levels}))];
        if self.reclaim {
            let quotas = |nodes: u64| {
                let nominal = [json!(nodes * 96), json!(format!("{nodes}Ti")), json!(nodes * GPUS_IN_A_NODE)];
                Vec::from_iter(
                    ["cpu", "memory", "nvidia.com/gpu"]
                        .into_iter()
                        .zip(nominal)
                        .map(|(name, it)| (name, it, Value::Null)),
                )
            };
            objects.push(kueue(kind::RESOURCE_FLAVOR, "", "any", json!({})));
            objects.extend(queue("default", "all", &quotas(0)).into_iter().chain(queue(
                OWNER,
                "all",
                &quotas(self.nodes),
            )));
        }
        client.commit_group(objects.into_iter().fold(Group::new(), Group::create)).await?;
        let gpu_node = |index: u64| {
            let (block, rack) = (index * BLOCKS / self.nodes, index / NODES_IN_A_RACK);
            let labels = format!("@block=block-{block} @rack=rack-{rack}");
            node(&format!("node-{index:05} cpu=96 memory=1Ti pods=110 nvidia.com/gpu={GPUS_IN_A_NODE} {labels}"))
        };
        create(client, self.nodes, GROUP_SIZE, gpu_node).await?;
        let residents = if self.preempt { self.nodes * GPUS_IN_A_NODE } else { self.nodes / 4 };
        let resident = |index: u64| {
            let node = if self.preempt { index / GPUS_IN_A_NODE } else { index * 4 };
            pod(&format!("resident-{index:07} cpu=8 memory=64Gi nvidia.com/gpu=1 node=node-{node:05}"))
        };
        create(client, residents, GROUP_SIZE, resident).await?;
        Ok(residents)
    }

    fn members(&self, gang: u64) -> Vec<Draft> {
        let (scheduler, size, priority) = (self.common.scheduler.name(), self.pods, u8::from(!self.reclaim));
        let model = pod(&format!(
            "{OWNER}/member scheduler={scheduler} priority={priority} cpu=64 memory=512Gi nvidia.com/gpu={GPUS_IN_A_NODE} \
             gang=gang-{gang} #{SIZE_ANNOTATION}={size} require=block"
        ));
        let member = |index| {
            let mut member = model.clone();
            member.key.name = format!("gang-{gang}-{index:05}").into();
            member
        };
        (0..size).map(member).collect()
    }
}

/// Returns how many values of `label` the nodes of these pods have.
fn domains_used(cell: &CellState, pods: &[Key], label: &str) -> usize {
    let nodes = pods.iter().filter_map(|pod| cell.node(cell.get(pod)?.placement()?.node));
    BTreeSet::from_iter(nodes.map(|node| node.labels().get(label))).len()
}
