//! `omega logs`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use omega_client::{Client, FAKE_ANNOTATION, Key, LogOptions, Mirror, Name, Object, Phase, workload};
use tokio::time::timeout;

use super::selection::{DEFAULT_NAMESPACE, Target, not_found};
use super::status::pod_standing;
use crate::connect;
use crate::output::{self, text::age};
use crate::output::{Screen, TextFilter};
use crate::usage::duration;

/// A pod that starts sooner than this needs no explaining.
const QUIET_TIME: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Logs {
    /// POD, or a workload such as job/NAME for one of its pods
    #[arg(value_name = "POD")]
    source: String,
    /// The namespace
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// The container [default: the first]
    #[arg(short, long)]
    container: Option<String>,
    /// Wait for the pod to start, and print until the container ends
    #[arg(short, long)]
    follow: bool,
    /// The run before the last restart
    #[arg(short, long)]
    previous: bool,
    /// Only this many of the last lines
    #[arg(long, value_name = "LINES", allow_negative_numbers = true)]
    tail: Option<i64>,
    /// With --follow, how long to wait for the pod to start
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    pod_running_timeout: Duration,
}

impl Logs {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let word = if self.source.contains('/') { self.source.clone() } else { format!("pod/{}", self.source) };
        let target = Target::named(&word, &self.namespace)?;
        let client = connect(config).await?;
        let key = target.resolve(&client).await?;
        let object = client.get(&key).await?.with_context(|| not_found(&key))?;
        let mut pod = if object.is_pod() { object } else { self.pod_of(&client, &object).await? };
        if pod.phase() == Phase::Pending {
            let mut mirror = client.mirror().await?;
            let patience = if self.follow { self.pod_running_timeout } else { Duration::ZERO };
            pod = await_start(&mut mirror, &pod, patience).await?;
        }
        if let Some(node) = fake_node_of(&client, &pod).await? {
            bail!("{} has no logs: it is on the fake node {node}, where nothing runs", pod.key());
        }
        let mut options = LogOptions::default();
        (options.container, options.follow, options.previous) = (self.container, self.follow, self.previous);
        options.tail_lines = self.tail.and_then(|lines| u64::try_from(lines).ok());
        copy(&client, &pod, options).await
    }

    /// The newest of a workload's pods that have started, or failing that, the oldest.
    async fn pod_of(&self, client: &Client, owner: &Object) -> Result<Object> {
        let mut mirror = client.mirror().await?;
        let first = async {
            while self.follow && workload::pods(mirror.cell(), owner.uid()).next().is_none() {
                mirror.changed().await?;
            }
            anyhow::Ok(())
        };
        timeout(self.pod_running_timeout, first).await.unwrap_or(Ok(()))?;
        let mut pods: Vec<Object> = workload::pods(mirror.cell(), owner.uid()).cloned().collect();
        pods.sort_by_key(Object::uid);
        let pod = pods.iter().rfind(|pod| pod.phase() != Phase::Pending).or(pods.first());
        let pod = pod.with_context(|| format!("{} has no pods", owner.key()))?;
        if pods.len() > 1 {
            output::note(format!("{} has {} pods; this is {}", owner.key(), pods.len(), pod.name()));
        }
        Ok(pod.clone())
    }
}

/// The name of the pod's node, if that is fake.
pub async fn fake_node_of(client: &Client, pod: &Object) -> Result<Option<Name>> {
    let Some(placement) = pod.placement() else { return Ok(None) };
    let node = client.get(&Key::node(&placement.node_name)).await?.filter(|node| node.uid() == placement.node);
    Ok(node.filter(|node| node.annotations().get(FAKE_ANNOTATION) == Some("true")).map(|node| node.name().clone()))
}

/// Follows the cell until the pod passes `test`, and returns it as it was then.
pub async fn await_pod(mirror: &mut Mirror, pod: &Object, test: impl Fn(&Object) -> bool) -> Result<Object> {
    let mut states: Vec<Object> = mirror.cell().object(pod.uid()).cloned().into_iter().collect();
    loop {
        if let Some(passed) = states.into_iter().find(|state| test(state)) {
            return Ok(passed);
        }
        if mirror.cell().object(pod.uid()).is_none() {
            bail!("{} was deleted", pod.key());
        }
        let deltas = mirror.changed().await?;
        states = deltas.into_iter().filter_map(|delta| delta.after).filter(|it| it.uid() == pod.uid()).collect();
    }
}

/// Waits until the pod has left `Pending`, and says why if that takes a while.
pub async fn await_start(mirror: &mut Mirror, pod: &Object, patience: Duration) -> Result<Object> {
    let has_started = |pod: &Object| pod.phase() != Phase::Pending;
    let standing = |mirror: &Mirror| pod_standing(mirror.cell().object(pod.uid()).unwrap_or(pod), mirror.cell());
    if let Ok(started) = timeout(patience.min(QUIET_TIME), await_pod(mirror, pod, has_started)).await {
        return started;
    }
    if patience > QUIET_TIME {
        output::note(format!("waiting up to {} for {}, which {}", age(patience), pod.key(), standing(mirror)));
    }
    let started = timeout(patience.saturating_sub(QUIET_TIME), await_pod(mirror, pod, has_started)).await;
    started.map_err(|_| anyhow!("{} has not started: it {}", pod.key(), standing(mirror)))?
}

/// Copies a container's output to ours: byte for byte, except that a terminal gets only text.
pub async fn copy(client: &Client, pod: &Object, options: LogOptions) -> Result<()> {
    let mut log = client.logs(pod.uid(), options).await?;
    let mut filter = Screen::of_stdout().is_terminal().then(TextFilter::default);
    while let Some(bytes) = log.next().await? {
        let is_read = match &mut filter {
            Some(filter) => output::stream(filter.pass(&bytes))?,
            None => output::stream(bytes)?,
        };
        if !is_read {
            break;
        }
    }
    filter.map_or(Ok(()), |filter| output::print(filter.finish()))
}
