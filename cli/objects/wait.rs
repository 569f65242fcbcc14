//! `omega wait`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use omega_core::{CellState, Client, Key, Mirror, Object, Uid, kind};
use omega_inspect::why::Occupancy;
use omega_inspect::why::cell_to_explain;
use tokio::time::{Instant, timeout};

use super::goal::{Goal, Progress};
use super::selection::{Selection, SelectionArgs};
use super::{policies, report};
use crate::connect;
use crate::output::Encoding;
use crate::usage::{duration, usage};

/// Objects that miss one goal mostly miss it for one reason, so a few of them are enough to show.
const MAX_OBSTACLES_SHOWN: usize = 5;

#[derive(Args)]
pub struct Wait {
    #[command(flatten)]
    selection: SelectionArgs,
    /// condition=NAME[=VALUE], jsonpath={.a.b}[=VALUE], placed, create or delete
    #[arg(long = "for", value_name = "GOAL")]
    goal: Goal,
    /// Every object of the kind
    #[arg(long)]
    all: bool,
    /// Give up after this long; 0 checks once
    #[arg(long, default_value = "30s", value_parser = duration)]
    timeout: Duration,
    /// Print the results in this form
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Wait {
    pub async fn run(self, config: Option<&Path>) -> Result<()> {
        let selection = self.selection.parse_explicit(self.all)?;
        let client = connect(config).await?;
        let selection = selection.resolve(&client, matches!(self.goal, Goal::Create | Goal::Delete)).await?;
        if matches!(self.goal, Goal::Placed) && selection.kinds() != [kind::POD] {
            return Err(usage("only pods are placed; choose a workload's pods with `pods -l KEY=VALUE`"));
        }
        if let Some(pods) = self.met_already(&selection, &client).await? {
            return report::print(pods.iter().map(|pod| (pod.key(), "condition met")), self.output);
        }
        let mut mirror = client.mirror().await?;
        if matches!(self.goal, Goal::Create) {
            let created = await_creation(&mut mirror, &selection, self.timeout).await?;
            return report::print(created.iter().map(|object| (object.key(), "condition met")), self.output);
        }
        let found = selection.find_in(mirror.cell());
        if !matches!(self.goal, Goal::Delete) {
            found.check()?;
            if found.objects.is_empty() {
                bail!("{}; to wait for one, use --for=create first", selection.nothing_found());
            }
        }
        let mut waiter = Waiter::new(self.goal, &found.objects);
        waiter.wait_up_to(&client, &mut mirror, self.timeout).await?;
        let keys = found.objects.iter().map(Object::key).chain(&found.missing);
        report::print(keys.map(|key| (key, "condition met")), self.output)
    }

    /// Returns the named pods if all have met the goal, which spares a copy of the cell.
    async fn met_already(&self, selection: &Selection, client: &Client) -> Result<Option<Vec<Object>>> {
        if selection.kinds() != [kind::POD] || !selection.is_by_name() || matches!(self.goal, Goal::Delete) {
            return Ok(None);
        }
        let (found, no_cell) = (selection.fetch(client).await?, CellState::default());
        let is_met = |pod: &Object| matches!(self.goal.judge(Some(pod), &no_cell), Progress::Met);
        Ok((found.missing.is_empty() && found.objects.iter().all(is_met)).then_some(found.objects))
    }
}

/// Waits until every name exists, or without names, until some object matches.
async fn await_creation(mirror: &mut Mirror, selection: &Selection, time_limit: Duration) -> Result<Vec<Object>> {
    let start = Instant::now();
    loop {
        let found = selection.find_in(mirror.cell());
        let lack = match found.check() {
            Ok(()) if !found.objects.is_empty() => return Ok(found.objects),
            Ok(()) => selection.nothing_found(),
            Err(missing) => missing.to_string(),
        };
        let Some(left) = time_limit.checked_sub(start.elapsed()) else { return Err(timed_out(time_limit, &lack)) };
        timeout(left, mirror.changed()).await.map_err(|_| timed_out(time_limit, &lack))??;
    }
}

fn timed_out(time_limit: Duration, lack: &str) -> anyhow::Error {
    anyhow!("timed out after {}: {lack}", humantime::format_duration(time_limit))
}

/// A wait for some objects to reach one goal. An object that has once met the goal stays counted.
pub struct Waiter {
    goal: Goal,
    pending: BTreeMap<Uid, Key>,
}

impl Waiter {
    pub fn new(goal: Goal, objects: &[Object]) -> Waiter {
        Waiter { goal, pending: objects.iter().map(|object| (object.uid(), object.key().clone())).collect() }
    }

    /// Waits for the goal. It fails as soon as one object can never meet it, or when the time limit passes.
    pub async fn wait_up_to(&mut self, client: &Client, mirror: &mut Mirror, time_limit: Duration) -> Result<()> {
        match timeout(time_limit, self.follow(client, mirror)).await {
            Ok(outcome) => outcome,
            Err(_) => {
                // The store may be unreachable, and the timeout is then still what to report.
                let cell = cell_to_explain(client, mirror.cell()).await.unwrap_or(Cow::Borrowed(mirror.cell()));
                Err(timed_out(time_limit, &self.obstacles(&cell)))
            }
        }
    }

    /// Like [`Waiter::wait_up_to`], without a time limit.
    pub async fn follow(&mut self, client: &Client, mirror: &mut Mirror) -> Result<()> {
        let all: Vec<Uid> = self.pending.keys().copied().collect();
        // A node or a quota fills up without being written, so no delta would name it.
        let derived: Vec<Uid> =
            all.iter().copied().filter(|uid| policies::needs_cell(&self.pending[uid].kind)).collect();
        let reads_nodes =
            matches!(self.goal, Goal::Field { .. }) && self.pending.values().any(|key| key.kind == kind::NODE);
        let mut occupancy = Occupancy::read_if_needed(client, reads_nodes).await?;
        let cell = occupancy.as_ref().map_or(mirror.cell(), |it| it.cell().as_ref());
        all.iter().try_for_each(|uid| self.observe(*uid, cell.object(*uid), cell))?;
        while !self.pending.is_empty() {
            let deltas = mirror.changed().await?;
            if let Some(occupancy) = &mut occupancy {
                occupancy.reach(client, mirror.cell().revision()).await?;
            }
            let cell = occupancy.as_ref().map_or(mirror.cell(), |it| it.cell().as_ref());
            for delta in deltas {
                self.observe(delta.object().uid(), delta.after.as_ref(), cell)?;
            }
            derived.iter().try_for_each(|uid| self.observe(*uid, cell.object(*uid), cell))?;
        }
        Ok(())
    }

    fn observe(&mut self, uid: Uid, object: Option<&Object>, cell: &CellState) -> Result<()> {
        let Some(key) = self.pending.get(&uid) else { return Ok(()) };
        match self.goal.judge(object, cell) {
            Progress::Met => drop(self.pending.remove(&uid)),
            Progress::NotYet => {}
            Progress::Never => bail!("the wait can never end: {key} {}", self.goal.obstacle(object, cell)),
        }
        Ok(())
    }

    /// Says what the first few objects lack, one to a line.
    pub fn obstacles(&self, cell: &CellState) -> String {
        let line = |(uid, key): (&Uid, &Key)| format!("{key} {}", self.goal.obstacle(cell.object(*uid), cell));
        let mut lines: Vec<String> = self.pending.iter().take(MAX_OBSTACLES_SHOWN).map(line).collect();
        if self.pending.len() > lines.len() {
            lines.push(format!("and {} more", self.pending.len() - lines.len()));
        }
        lines.join("\n")
    }
}
