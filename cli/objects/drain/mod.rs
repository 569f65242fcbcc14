//! `omega drain`.
//!
//! Invariant: the store judges each eviction against the budgets, so drains that run at once cannot break one together.
//! A refusal costs room in the journal, so a drain sends only the evictions that its mirror says can pass together.

mod remaining;

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgAction, Args};
use omega_api::model::PodSpec;
use omega_api::workload::is_daemon;
use omega_core::{
    CellState, Client, Draft, Group, MAINTENANCE_ANNOTATION, Mirror, Object, Rule, Selector, StopReason, Timestamp,
    Uid, Window, format_time, now,
};
use tokio::time::timeout;

use self::remaining::Remaining;
use super::bulk::commit_each;
use super::edit::{self, set_cordoned};
use super::report;
use super::selection::SelectionArgs;
use super::status::pod_status_text;
use crate::moment::future;
use crate::output::text::counted;
use crate::usage::{duration, usage};
use crate::{connect, output};

const MAX_PODS_NAMED: usize = 20;
/// A window may have begun this long ago, so that `--at now` and a time that was just computed both work.
const RECENT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Drain {
    /// The nodes, as NAME or node/NAME
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// The nodes whose labels match, such as zone=a
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Also evict pods that no workload would replace
    #[arg(long)]
    force: bool,
    /// Also evict pods with an emptyDir volume, whose data is lost
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Do not mention the pods of DaemonSets, which always stay
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    ignore_daemonsets: bool,
    /// Give up after this long [default: never]
    #[arg(long, value_parser = duration)]
    timeout: Option<Duration>,
    /// Plan the drain for this time, such as 2h, 22:00 or 2026-01-02T22:00:00Z; until then the nodes take only pods whose limits end before it
    #[arg(long, value_name = "TIME", value_parser = future, conflicts_with = "timeout")]
    at: Option<Timestamp>,
    /// Let the nodes take pods again at this time; a duration counts from now [default: at `omega uncordon`]
    #[arg(long, value_name = "TIME", value_parser = future, requires = "at")]
    until: Option<Timestamp>,
    /// Change nothing, and list the pods that would be evicted
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["server", "client"])]
    dry_run: Option<String>,
}

impl Drain {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let selection = || SelectionArgs::of_nodes(&self.nodes, self.selector.clone())?.parse_explicit(false);
        let window = self.window()?;
        let client = connect(config).await?;
        let (chosen, mut mirror) = (selection()?.resolve(&client, false).await?, client.mirror().await?);
        let found = chosen.find_in(mirror.cell());
        found.check()?;
        let nodes = &found.objects;
        let ends_in_time = |pod: &Object| pod.latest_end().zip(self.at).is_some_and(|(end, at)| end <= at);
        let affected =
            Vec::from_iter(pods_on_nodes(nodes, mirror.cell()).filter(|it| !is_daemon(it) && !ends_in_time(it)));
        self.check_losses(affected.iter().copied())?;
        if self.dry_run.is_some() {
            return report::print(affected.iter().map(|pod| (pod.key(), "evicted (dry run)")), None);
        }
        if let Some(window) = window {
            edit::run(config, selection()?, None, &|draft| Ok(set_window(draft, &window))).await?;
            let end = window.until.map_or("`omega uncordon`".into(), format_time);
            let (start, pods) = (format_time(window.at), counted(affected.len(), "pod"));
            output::note(format!(
                "the window lasts from {start} until {end}; {pods} may still run then, and be evicted"
            ));
            return Ok(());
        }
        edit::run(config, selection()?, None, &|draft| set_cordoned(draft, true)).await?;
        mirror.reach(client.revision().await?).await?;
        let daemons = pods_on_nodes(nodes, mirror.cell()).filter(|pod| is_daemon(pod)).count();
        if daemons > 0 && !self.ignore_daemonsets {
            output::note(format!("leaving {} of DaemonSets", counted(daemons, "pod")));
        }

        let time_limit = self.timeout.filter(|it| !it.is_zero()).unwrap_or(Duration::MAX);
        if let Ok(outcome) = timeout(time_limit, self.empty(&client, &mut mirror, nodes)).await {
            return outcome.and_then(|()| report::print(nodes.iter().map(|node| (node.key(), "drained")), None));
        }
        let left = pods_on_nodes(nodes, mirror.cell()).filter(|pod| !is_daemon(pod));
        let lines = listed(left.map(|pod| obstacle(pod, mirror.cell())).collect());
        bail!("timed out after {}; the nodes stay cordoned\n{lines}", humantime::format_duration(time_limit))
    }

    /// Returns the maintenance window that the flags describe, in whole seconds.
    fn window(&self) -> Result<Option<Window>> {
        let Some(at) = self.at else { return Ok(None) };
        let whole_seconds = |time: Timestamp| Timestamp(time.0 - time.0 % 1000);
        let (at, until) = (whole_seconds(at), self.until.map(whole_seconds));
        if at + RECENT < now() {
            return Err(usage(format!("--at {} has passed; name a later time, or leave it out", format_time(at))));
        }
        if let Some(until) = until.filter(|until| *until <= at) {
            let problem = format!("--until {} is not after --at {}", format_time(until), format_time(at));
            return Err(usage(format!("{problem}; name a later time, and note that both count from now")));
        }
        Ok(Some(Window::new(at, until)))
    }

    /// Fails if an eviction would lose an unowned pod or an emptyDir. As with kubectl, those need a flag.
    fn check_losses<'a>(&self, pods: impl Iterator<Item = &'a Object>) -> Result<()> {
        let has_data = |pod: &Object| PodSpec::of(pod).volumes.iter().any(|volume| volume.empty_dir.is_some());
        let losses = pods.filter(|pod| pod.is_active() && !is_daemon(pod)).filter_map(|pod| match pod.owner() {
            None if !self.force => Some(format!("no workload would replace {}; --force evicts it anyway", pod.key())),
            _ if !self.delete_emptydir_data && has_data(pod) => {
                Some(format!("{} would lose its emptyDir; --delete-emptydir-data evicts it anyway", pod.key()))
            }
            _ => None,
        });
        match Vec::from_iter(losses) {
            losses if losses.is_empty() => Ok(()),
            losses => bail!(listed(losses)),
        }
    }

    async fn empty(&self, client: &Client, mirror: &mut Mirror, nodes: &[Object]) -> Result<()> {
        let (mut explained, mut remaining) = (HashSet::<Uid>::new(), Remaining::on(nodes, mirror.cell()));
        while !remaining.is_empty() {
            let cell = mirror.cell();
            let [due, kept] = remaining.due_and_kept(cell);
            let is_stuck = |pod: &&Object| match pod.is_active() {
                true => cell.check_budgets(pod).is_err(),
                false => !is_on_a_ready_node(pod, cell),
            };
            let waiting = remaining.take_changed(cell).into_iter().chain(kept);
            let newly_stuck = Vec::from_iter(waiting.filter(is_stuck).filter(|pod| explained.insert(pod.uid())));
            output::note(listed(newly_stuck.iter().map(|pod| format!("waiting: {}", obstacle(pod, cell))).collect()));
            if due.is_empty() {
                remaining.follow(&mirror.changed().await?, mirror.cell());
                continue;
            }
            // A pod may have been placed here between the first check and the cordon.
            self.check_losses(due.iter().copied())?;
            let planned_on = cell.revision();
            let groups = due.iter().map(|pod| Group::new().evict(pod.uid(), StopReason::Drained)).collect();
            let visible_at = commit_each(client, planned_on, groups, |index, verdict| match verdict {
                Ok(_) => report::print([(due[index].key(), "evicted")], None),
                // The budget, or the pod, is no longer as the mirror had it.
                Err(refusal) if matches!(refusal.rule(), Rule::Budget | Rule::Bound) => Ok(()),
                Err(refusal) => bail!(refusal),
            })
            .await?;
            // If the store has refused what the mirror allows, it would again until something changes.
            let mut has_changed = false;
            while !has_changed || mirror.cell().revision() < visible_at {
                let deltas = mirror.changed().await?;
                remaining.follow(&deltas, mirror.cell());
                has_changed |= !deltas.is_empty();
            }
        }
        Ok(())
    }
}

fn set_window(node: &mut Draft, window: &Window) -> &'static str {
    let has_one = node.annotations.get(MAINTENANCE_ANNOTATION).is_some();
    node.annotations = node.annotations.with(MAINTENANCE_ANNOTATION, &window.to_string());
    if has_one { "maintenance rescheduled" } else { "maintenance scheduled" }
}

fn pods_on_nodes<'a>(nodes: &'a [Object], cell: &'a CellState) -> impl Iterator<Item = &'a Object> {
    nodes.iter().flat_map(|node| cell.pods_on(node.uid())).filter(|pod| pod.may_be_running())
}

fn is_on_a_ready_node(pod: &Object, cell: &CellState) -> bool {
    pod.placement().and_then(|placement| cell.node(placement.node)).is_some_and(|node| node.is_ready())
}

fn obstacle(pod: &Object, cell: &CellState) -> String {
    match cell.check_budgets(pod) {
        Err(refusal) if pod.is_active() && pod.is_ready() => refusal.message().into(),
        Err(refusal) if pod.is_active() => format!(
            "{}; the pod is not ready itself, and unhealthyPodEvictionPolicy: AlwaysAllow would let it go",
            refusal.message()
        ),
        _ if !is_on_a_ready_node(pod, cell) => {
            format!("{} cannot confirm its stop, since its node is silent; if that is off, delete the node", pod.key())
        }
        _ => format!("{} {}", pod.key(), pod_status_text(pod, cell)),
    }
}

fn listed(mut lines: Vec<String>) -> String {
    let more = lines.len().saturating_sub(MAX_PODS_NAMED);
    lines.truncate(MAX_PODS_NAMED);
    lines.extend((more > 0).then(|| format!("and {more} more")));
    lines.join("\n")
}
