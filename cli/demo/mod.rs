//! A throwaway cell that shows the main job: two schedulers race, the store decides, and an agent runs a process.

mod report;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use omega_agent::PodNetwork;
use omega_api::json::object_to_json;
use omega_bench::audit::audit;
use omega_core::logs;
use omega_core::logs::LogOptions;
use omega_core::testing::{node, pod};
use omega_core::{CellState, Client, Draft, Group, JournalQuery, Key, Mirror, stop_signal};
use omega_schedulers::Policy;
use omega_store::StoreOptions;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::report::{Process, Race, Report};
use crate::output::{self, Encoding};
use crate::serve::{Parts, agent_options};

const NODES: u64 = 20;
const CPUS_PER_NODE: u64 = 8;
/// Pods come in waves, and each wave reaches both schedulers in one transaction, so that they plan on one revision.
const WAVES: u64 = 5;
/// The fourth wave finds 16 CPUs free, and each scheduler wants them all.
const PODS_PER_WAVE_AND_SCHEDULER: u64 = 24;
const POLICIES: [Policy; 2] = [Policy::Batch, Policy::Service];
const REAL_NODE: &str = "this-machine";
const MEMORY_LIMIT: &str = "32Mi";
const HUNGRY_SCRIPT: &str = "echo taking 128 MiB; head -c 134217728 /dev/zero | tail -c 134217728 >/dev/null";
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Demo {
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let stop = stop_signal()?;
        let folder = TempDir::with_prefix("omega-demo-").context("cannot make a temporary folder")?;
        let mut parts = Parts::default();
        let report = tokio::select! {
            report = play(&mut parts, folder.path()) => report,
            () = tokio::time::sleep(TIME_LIMIT) => Err(anyhow!("the demo did not finish in {TIME_LIMIT:?}")),
            () = stop => Err(anyhow!("interrupted")),
        };
        let stopped = parts.stop().await;
        let report = report.and_then(|report| stopped.map(|()| report))?;
        output::print(self.output.map_or_else(|| report.to_text(), |encoding| encoding.encode(&report.to_json())))?;
        if report.audit.overcommitted_nodes > 0 {
            bail!("the audit found an overcommitted node");
        }
        Ok(())
    }
}

async fn play(parts: &mut Parts, folder: &Path) -> Result<Report> {
    let client = parts.start_store(StoreOptions::new(folder, Some(([127, 0, 0, 1], 0).into()))).await?;
    for policy in POLICIES {
        parts.start_scheduler(&client, policy).await?;
    }
    let mut mirror = client.mirror().await?;
    fill(&client, &mut mirror).await?;
    let mut race = Race::new(mirror.cell(), &POLICIES.map(Policy::name));
    let mut journal = client.journal(JournalQuery::default()).await?;
    while let Some(entry) = journal.next().await? {
        race.read(entry);
    }
    let audit = audit(&client).await?;

    let mut agent = agent_options(&folder.join("agent"))?;
    (agent.node_name, agent.pod_network) = (REAL_NODE.into(), PodNetwork::Host);
    // Its one process needs little memory, and the report says if the limit was not enforced.
    agent.allow_unenforced_limits = true;
    parts.start_agent(&client, agent).await?;
    Ok(Report { race, audit, process: run_process(&client, &mut mirror).await? })
}

async fn until(mirror: &mut Mirror, holds: impl Fn(&CellState) -> bool) -> Result<()> {
    while !holds(mirror.cell()) {
        mirror.changed().await?;
    }
    Ok(())
}

async fn fill(client: &Client, mirror: &mut Mirror) -> Result<()> {
    let nodes =
        (1..=NODES).map(|number| node(&format!("node-{number} cpu={CPUS_PER_NODE} memory=32Gi pods=110 @demo=fake")));
    client.commit_group(nodes.fold(Group::new(), Group::create)).await?;
    for wave in 0..WAVES {
        let numbers = (1..=PODS_PER_WAVE_AND_SCHEDULER).map(|number| wave * PODS_PER_WAVE_AND_SCHEDULER + number);
        let pods = numbers.flat_map(|number| {
            POLICIES
                .map(Policy::name)
                .map(|name| pod(&format!("{name}-{number} scheduler={name} cpu=1 memory=1Gi ?demo=fake")))
        });
        client.commit_group(pods.fold(Group::new(), Group::create)).await?;
        let fitting = ((wave + 1) * PODS_PER_WAVE_AND_SCHEDULER * POLICIES.len() as u64).min(NODES * CPUS_PER_NODE);
        until(mirror, |cell| cell.nodes().iter().map(|node| node.used().pods).sum::<u64>() >= fitting).await?;
    }
    Ok(mirror.reach(client.revision().await?).await?)
}

async fn run_process(client: &Client, mirror: &mut Mirror) -> Result<Process> {
    let container = json!({"name": "main", "command": ["sh", "-c", HUNGRY_SCRIPT], "resources": {"limits": {"memory": MEMORY_LIMIT}}});
    let key = Key::pod("default", "hungry");
    let body = json!({"apiVersion": "v1", "spec": {"restartPolicy": "Never", "containers": [container]}});
    let mut draft = Draft::new(key.clone(), body);
    draft.node = Some(REAL_NODE.into());
    client.commit_group(Group::new().create(draft)).await?;
    until(mirror, |cell| cell.get(&key).is_some_and(|pod| pod.phase().is_finished())).await?;

    let object = |key: &Key| mirror.cell().get(key).with_context(|| format!("{key} is gone"));
    let (mut logs, mut printed) = (logs::read(client, object(&key)?.uid(), LogOptions::default()).await?, Vec::new());
    while let Some(chunk) = logs.next().await? {
        printed.extend(chunk);
    }
    let [pod, node]: [Value; 2] = [object(&key)?, object(&Key::node(REAL_NODE))?].map(object_to_json);
    Ok(Process::new(&pod, &node, &String::from_utf8_lossy(&printed)))
}
