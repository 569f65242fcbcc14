//! One load at one size, in a cell of its own.

use std::cell::Cell;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use omega_core::{Client, Group, Key};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

use super::loads::{Case, Step};
use super::manifests::{job, object, sized_node};
use crate::cluster::{Cluster, DataFlag};
use crate::meter::{children_ticks, in_seconds, process_figure, process_ticks, rounded_up};

/// The cell is at rest once it uses no more than one tick of the clock in this time.
const QUIET_TIME: Duration = Duration::from_millis(400);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The bystander's Jobs count in the cost, so they are few.
const BYSTANDER_PAUSE: Duration = Duration::from_secs(1);
const BYSTANDER: &str = "bystander";

#[derive(Serialize)]
pub struct Figures {
    size: usize,
    /// The CPU time of `omega up` and of the commands.
    pub cpu_s: f64,
    /// How long the commands took.
    seconds: f64,
    bystander_s: f64,
    server_mib: u64,
    /// What the objects count against the size limit at the end.
    counted_mib: u64,
    command_mib: u64,
    journal_mib: u64,
    is_done: bool,
}

pub struct Session {
    cluster: Cluster,
    client: Client,
    server: u32,
    limit: Duration,
    /// The peak memory of any command so far.
    command_kib: Cell<u64>,
}

impl Session {
    pub async fn start(data: &DataFlag, limit: u32) -> Result<Session> {
        let (cluster, client) = data.start_whole_cell().await?;
        let server = cluster.processes().next().context("the cell has no process")?.1;
        Ok(Session { cluster, client, server, limit: Duration::from_secs(limit.into()), command_kib: Cell::new(0) })
    }

    pub async fn measure(self, case: Case, size: usize) -> Result<Figures> {
        let mut own = sized_node(BYSTANDER, 1);
        own["spec"]["taints"] = json!([{"key": BYSTANDER, "effect": "NoSchedule"}]);
        self.take(&Step::Apply(vec![own, object("v1", "Namespace", BYSTANDER, Value::Null)])).await?;
        for step in &case.before {
            self.take(step).await?;
        }
        self.command_kib.set(0);
        let ticks = || anyhow::Ok(process_ticks(self.server)? + children_ticks()?);
        let (ticks_before, journal_before) = (ticks()?, self.client.journal_span().await?.bytes);
        let (longest_wait, mut seconds, mut has_settled) = (Cell::new(Duration::ZERO), Duration::ZERO, true);
        let load = async {
            for step in &case.measured {
                let start = Instant::now();
                has_settled &= self.take(step).await?;
                seconds += if matches!(step, Step::Apply(_) | Step::Run(_)) { start.elapsed() } else { Duration::ZERO };
            }
            anyhow::Ok(())
        };
        tokio::select! {
            done = load => done?,
            failed = self.stand_by(&longest_wait) => failed?,
        }
        let (cpu_s, server_kib) =
            (in_seconds(ticks()? - ticks_before), process_figure(self.server, "status", "VmHWM:")?);
        let mirror = self.client.mirror().await?;
        Ok(Figures {
            size,
            cpu_s,
            seconds: rounded_up(seconds.as_secs_f64()),
            bystander_s: rounded_up(longest_wait.get().as_secs_f64()),
            server_mib: server_kib >> 10,
            counted_mib: mirror.cell().size() >> 20,
            command_mib: self.command_kib.get() >> 10,
            journal_mib: self.client.journal_span().await?.bytes.saturating_sub(journal_before) >> 20,
            is_done: has_settled && (case.is_done)(mirror.cell()),
        })
    }

    /// Takes a step, and returns whether it ended within the limit.
    async fn take(&self, step: &Step) -> Result<bool> {
        match step {
            Step::Apply(objects) => {
                let documents = Vec::from_iter(objects.iter().map(Value::to_string)).join("\n---\n");
                self.command("apply -f -", &documents).await?;
            }
            Step::Run(line) => self.command(line, "").await?,
            Step::Pause(time) => sleep(*time).await,
            Step::Settle => return self.settle().await,
        }
        Ok(true)
    }

    async fn command(&self, line: &str, input: &str) -> Result<()> {
        let mut command = self.cluster.command()?;
        command.args(line.split(' '));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let (pid, mut stdin) = (child.id().unwrap_or(0), child.stdin.take().context("the command has no input")?);
        let run = async move {
            // A command that has failed reads nothing, and its own message says more.
            drop(stdin.write_all(input.as_bytes()).await);
            drop(stdin);
            child.wait_with_output().await
        };
        let watch_memory = async {
            loop {
                let peak = process_figure(pid, "status", "VmHWM:").unwrap_or(0);
                self.command_kib.set(self.command_kib.get().max(peak));
                sleep(POLL_INTERVAL / 5).await;
            }
        };
        let output = tokio::select! {
            output = tokio::time::timeout(self.limit, run) => output.with_context(|| format!("`omega {line:.40}` takes too long"))??,
            never = watch_memory => never,
        };
        ensure!(output.status.success(), "`omega {line:.40}` failed: {:.400}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    async fn settle(&self) -> Result<bool> {
        let start = Instant::now();
        while start.elapsed() < self.limit {
            let before = process_ticks(self.server)?;
            sleep(QUIET_TIME).await;
            if process_ticks(self.server)? <= before + 1 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Runs one Job after another on a node of their own. It ends only on an error.
    async fn stand_by(&self, longest_wait: &Cell<Duration>) -> Result<()> {
        let template = json!({
            "metadata": {"annotations": {"omega/fake-duration": "0s"}},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": BYSTANDER},
                "tolerations": [{"key": BYSTANDER, "operator": "Exists"}],
                "containers": [{"name": "main", "image": "app:1"}],
            },
        });
        let mut body = job("", template, 1);
        body.as_object_mut().map(|fields| ["kind", "metadata"].map(|field| fields.remove(field)));
        for number in 0.. {
            let (key, start) = (Key::new(omega_api::kinds::JOB, BYSTANDER, format!("job-{number}")), Instant::now());
            self.client.commit_group(Group::new().create(omega_core::Draft::new(key.clone(), body.clone()))).await?;
            while self.client.get(&key).await?.is_none_or(|job| job.status().to_value()["succeeded"] != 1) {
                sleep(POLL_INTERVAL.max(start.elapsed() / 4)).await;
                longest_wait.set(longest_wait.get().max(start.elapsed()));
            }
            sleep(BYSTANDER_PAUSE).await;
        }
        Ok(())
    }
}
