//! `omega logs`.

mod lines;

use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures_util::{Stream, StreamExt, stream};
use omega_api::model::PodSpec;
use omega_api::workload;
use omega_core::logs;
use omega_core::logs::LogOptions;
use omega_core::{
    Client, FAKE_ANNOTATION, Key, Mirror, Name, Object, Phase, Query, Revision, Selector, StopReason, kind,
};
use omega_inspect::why::cell_to_explain;
use omega_inspect::why::pod_history;
use tokio::time::timeout;

use self::lines::Lines;
use super::selection::{DEFAULT_NAMESPACE, Target, not_found};
use super::status::pod_status_text;
use crate::connect;
use crate::output::text::{age, counted};
use crate::output::{self, Screen, TextFilter};
use crate::usage::{duration, usage};

/// A pod that starts sooner than this needs no explaining.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// How many lines to print of each pod that a selector finds, as in kubectl.
const DEFAULT_TAIL_LINES: i64 = 10;

#[derive(Args)]
pub struct Logs {
    /// POD, or a workload such as job/NAME for one of its pods
    #[arg(value_name = "POD", required_unless_present = "selector")]
    source: Option<String>,
    /// All pods whose labels match, such as app=web,tier!=cache
    #[arg(short = 'l', long, conflicts_with = "source")]
    selector: Option<Selector>,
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
    /// Only this many of the last lines, or all for -1 [default: all, or 10 with --selector]
    #[arg(long, value_name = "LINES", allow_negative_numbers = true)]
    tail: Option<i64>,
    /// Start each line with its pod and container
    #[arg(long)]
    prefix: bool,
    /// With --follow and --selector, the most pods to follow
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    max_log_requests: u16,
    /// With --follow, how long to wait for the pod to start
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    pod_running_timeout: Duration,
}

impl Logs {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        if self.namespace.is_empty() {
            return Err(usage("the namespace is empty; name one"));
        }
        let Some(source) = &self.source else { return self.print_all(&connect(config).await?).await };
        let target = pod_or_workload(source, &self.namespace)?;
        let client = connect(config).await?;
        let key = target.clone().resolve(&client).await?;
        let (pod, removed_at) = match evicted_pod(&client, &key).await? {
            Some((pod, removed_at)) => (pod, Some(removed_at)),
            None => (self.started_pod(&client, target).await?, None),
        };
        if let Some(node) = fake_node_of(&client, &pod).await? {
            bail!("{} has no logs: it is on the fake node {node}, where nothing runs", pod.key());
        }
        match self.prefix {
            true => self.print_lines(&client, &pod, removed_at).await.map(drop),
            false => copy(&client, &pod, self.options(removed_at)).await,
        }
    }

    async fn started_pod(&self, client: &Client, target: Target) -> Result<Object> {
        let pod = pod_of(client, target, self.time_limit(), |pod| pod.phase() != Phase::Pending).await?;
        if pod.phase() != Phase::Pending {
            return Ok(pod);
        }
        await_start(client, &mut client.mirror().await?, &pod, self.time_limit()).await
    }

    fn time_limit(&self) -> Duration {
        if self.follow { self.pod_running_timeout } else { Duration::ZERO }
    }

    fn options(&self, removed_at: Option<Revision>) -> LogOptions {
        let mut options = LogOptions::default();
        options.removed_at = removed_at;
        (options.container, options.follow, options.previous) = (self.container.clone(), self.follow, self.previous);
        let tail = self.tail.or(self.selector.as_ref().map(|_| DEFAULT_TAIL_LINES));
        options.tail_lines = tail.and_then(|lines| u64::try_from(lines).ok());
        options
    }

    /// Prints the logs of the selected pods one after the other, or all at once to follow them. A pod that fails does
    /// not stop the rest.
    async fn print_all(&self, client: &Client) -> Result<()> {
        let (selector, namespace) = (self.selector.clone().unwrap_or_default(), &self.namespace);
        let (mut pods, _) = client.list(Query::kind(kind::POD).namespace(namespace).selector(&selector)).await?;
        pods.sort_by(|a, b| a.key().cmp(b.key()));
        let (count, limit) = (pods.len(), usize::from(self.max_log_requests));
        if count == 0 {
            output::note(format!("no pods match {selector} in namespace {namespace}"));
        }
        ensure!(
            !self.follow || count <= limit,
            "{count} pods match, and the limit for following is {limit}; narrow the selector, or raise \
             --max-log-requests"
        );
        let (pending, started): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.phase() == Phase::Pending);
        let mirror = if pending.is_empty() { None } else { Some(client.mirror().await?) };
        let pods = stream::iter(started).map(Ok).chain(as_they_start(client, mirror, pending, self.time_limit()));
        let print = |pod: Result<Object>| async move {
            let pod = pod?;
            let key = pod.key().to_string();
            let named =
                |error: anyhow::Error| if error.to_string().contains(&key) { error } else { error.context(key) };
            self.print_lines(client, &pod, None).await.map_err(named)
        };
        let (mut outcomes, mut failed) =
            (pin!(pods.map(print).buffer_unordered(if self.follow { limit } else { 1 })), 0);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(error) => {
                    output::error(format!("{error:#}"));
                    failed += 1;
                }
            }
        }
        ensure!(failed == 0, "cannot read all the logs of {}", counted(failed, "pod"));
        Ok(())
    }

    /// Prints only whole lines, and returns whether anybody is still reading.
    async fn print_lines(&self, client: &Client, pod: &Object, removed_at: Option<Revision>) -> Result<bool> {
        let first = || PodSpec::of(pod).first_container_name().to_owned();
        let prefix = || format!("[pod/{}/{}] ", pod.name(), self.container.clone().unwrap_or_else(first));
        let mut lines = Lines::new(self.prefix.then(prefix).unwrap_or_default());
        let mut filter = Screen::of_stdout().is_terminal().then(TextFilter::default);
        let mut print = |lines: Vec<u8>| match &mut filter {
            Some(filter) => output::stream(filter.pass(&lines)),
            None => output::stream(lines),
        };
        let mut log = logs::read(client, pod.uid(), self.options(removed_at)).await?;
        loop {
            match log.next().await {
                Ok(Some(bytes)) if print(lines.pass(&bytes))? => {}
                Ok(Some(_)) => return Ok(false),
                end => return print(lines.finish()).and_then(|is_read| Ok(end.map(|_| is_read)?)),
            }
        }
    }
}

/// If no pod has this key and the last one that did was evicted, returns that evicted pod and the revision that removed
/// it.
async fn evicted_pod(client: &Client, key: &Key) -> Result<Option<(Object, Revision)>> {
    if key.kind != kind::POD || client.get(key).await?.is_some() {
        return Ok(None);
    }
    let Some((pod, removal)) = pod_history(client, key, None).await?.removed else { return Ok(None) };
    if pod.stop().is_none_or(|stop| stop.reason == StopReason::Deleted) {
        return Ok(None);
    }
    output::note(format!("{key} was evicted and is gone; its node keeps its logs for an hour"));
    Ok(Some((pod, removal.revision())))
}

/// Yields each pod once it has left `Pending`, or an error that says why it has not in time.
fn as_they_start(
    client: &Client,
    mirror: Option<Mirror>,
    pods: Vec<Object>,
    time_limit: Duration,
) -> impl Stream<Item = Result<Object>> {
    let start = Instant::now();
    stream::unfold((mirror, pods), move |(mirror, mut pods)| async move {
        let mut mirror = mirror.filter(|_| !pods.is_empty())?;
        let index = loop {
            let has_moved =
                |pod: &Object| mirror.cell().object(pod.uid()).is_none_or(|it| it.phase() != Phase::Pending);
            if let Some(index) = pods.iter().position(has_moved) {
                break index;
            }
            let left = time_limit.saturating_sub(start.elapsed());
            if left.is_zero() {
                // Time is up. Take the first pod, for which `await_start` then says why it has not started.
                break 0;
            }
            if let Ok(Err(error)) = timeout(left, mirror.changed()).await {
                return Some((Err(error.into()), (None, pods)));
            }
        };
        let started = await_start(client, &mut mirror, &pods.remove(index), Duration::ZERO).await;
        Some((started, (Some(mirror), pods)))
    })
}

/// Reads `POD` or `KIND/NAME`.
pub fn pod_or_workload(word: &str, namespace: &str) -> Result<Target> {
    Target::named(&if word.contains('/') { word.into() } else { format!("pod/{word}") }, namespace)
}

/// Returns the pod itself, or else the newest of the workload's pods that `suits`, or failing that, its oldest. It
/// waits up to `time_limit` for a workload's first pod.
pub async fn pod_of(
    client: &Client,
    target: Target,
    time_limit: Duration,
    suits: fn(&Object) -> bool,
) -> Result<Object> {
    let key = target.resolve(client).await?;
    let object = client.get(&key).await?.with_context(|| not_found(&key))?;
    if object.is_pod() {
        return Ok(object);
    }
    let mut mirror = client.mirror().await?;
    let first = async {
        while workload::pods(mirror.cell(), object.uid()).next().is_none() {
            mirror.changed().await?;
        }
        anyhow::Ok(())
    };
    timeout(time_limit, first).await.unwrap_or(Ok(()))?;
    let mut pods: Vec<Object> = workload::pods(mirror.cell(), object.uid()).cloned().collect();
    pods.sort_by_key(Object::uid);
    let pod = pods.iter().rfind(|pod| suits(pod)).or(pods.first()).with_context(|| format!("{key} has no pods"))?;
    if pods.len() > 1 {
        output::note(format!("{key} has {} pods; this is {}", pods.len(), pod.name()));
    }
    Ok(pod.clone())
}

/// Returns the name of the pod's node, if that node is fake.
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
pub async fn await_start(client: &Client, mirror: &mut Mirror, pod: &Object, time_limit: Duration) -> Result<Object> {
    let has_started = |pod: &Object| pod.phase() != Phase::Pending;
    if let Ok(started) = timeout(time_limit.min(QUIET_TIME), await_pod(mirror, pod, has_started)).await {
        return started;
    }
    if time_limit > QUIET_TIME {
        let status = status_text_of(client, mirror, pod).await?;
        output::note(format!("waiting up to {} for {}, which {status}", age(time_limit), pod.key()));
    }
    match timeout(time_limit.saturating_sub(QUIET_TIME), await_pod(mirror, pod, has_started)).await {
        Ok(started) => started,
        Err(_) => bail!("{} has not started: it {}", pod.key(), status_text_of(client, mirror, pod).await?),
    }
}

/// Describes the pod's state and, if it waits, the reason, in words that follow its name.
async fn status_text_of(client: &Client, mirror: &Mirror, pod: &Object) -> Result<String> {
    let cell = cell_to_explain(client, mirror.cell()).await?;
    Ok(pod_status_text(cell.object(pod.uid()).unwrap_or(pod), &cell))
}

/// Copies a container's output to ours: byte for byte, except that a terminal gets only text.
pub async fn copy(client: &Client, pod: &Object, options: LogOptions) -> Result<()> {
    let mut log = logs::read(client, pod.uid(), options).await?;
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
