//! Makes one past decision again, with its original revision, time and seed.

use std::collections::BTreeMap;
use std::fmt;

use omega_api::text::{counted, printable};
use omega_cell::{
    CellState, Change, FALLBACK_SCORE, Key, Name, Object, Operation, Outcome, Record, Revision, Uid, kind,
    leasing_scheduler,
};
use omega_core::runtime::DryRun;
use omega_inspect::display::Table;
use serde::Serialize;

use super::history::{History, follow};
use crate::{Error, Result, Simulator};

/// The policies that keep no state from one round to the next.
const STATELESS: [&str; 5] = ["service", "random", "first-fit", "best-fit", "easy"];

/// A past decision beside its repetition. It prints as a table, and serialises as the JSON of `omega sim replay --decision`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rerun {
    /// The revision of the original transaction.
    pub revision: Revision,
    /// The revision that the transaction was planned on.
    pub planned_on: Revision,
    /// The scheduler that sent the transaction.
    pub scheduler: String,
    /// The policy that decided again.
    pub policy: String,
    /// Whether every pod went to the same node as before.
    pub same: bool,
    /// Why the repetition may not have seen all that the scheduler did. It is empty if it is exact.
    pub approximate: Vec<String>,
    /// Each pod that the original or the repetition placed, or tried to place.
    pub choices: Vec<Choice>,
}

/// Where one pod was sent.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Choice {
    /// The pod.
    pub pod: Key,
    /// The node that the real scheduler chose, whether or not the store then agreed.
    pub real: Option<Name>,
    /// The node that the repetition chose.
    pub rerun: Option<Name>,
}

/// Returns each pod that the record placed or tried to place, with its node and whether that node was a fallback.
pub fn choices(record: &Record) -> impl Iterator<Item = (Uid, Uid, bool)> {
    record.outcomes.iter().flat_map(|outcome| match outcome {
        Outcome::Committed(effects) => Vec::from_iter(effects.iter().filter_map(|effect| match &effect.change {
            Change::Placement(pod, Some(placement)) => {
                Some((*pod, placement.node, effect.scores.as_ref().is_some_and(|it| it.get(FALLBACK_SCORE).is_some())))
            }
            _ => None,
        })),
        Outcome::Refused(attempts, _) => {
            Vec::from_iter(attempts.iter().filter_map(|it| requested_placement(&it.operation)))
        }
    })
}

fn requested_placement(operation: &Operation) -> Option<(Uid, Uid, bool)> {
    match operation {
        Operation::Place { pod, choice } => Some((*pod, choice.node(), false)),
        _ => None,
    }
}

impl Simulator {
    /// Decides the transaction at `revision` again, with `policy` or else the policy that has its scheduler's name.
    pub fn rerun(&self, history: &History, revision: Revision, policy: Option<&str>) -> Result<Rerun> {
        let Some(record) = history.records.iter().find(|record| record.stamp.revision() == revision) else {
            let (first, count) = (history.base.revision().next(), history.records.len());
            return Err(Error(format!(
                "revision {revision} is not among the {count} from {first} on that the history has"
            )));
        };
        let (author, planned_on) = (record.stamp.author(), record.planned_on);
        let Some(round) = record.round else {
            return Err(Error(format!(
                "transaction {revision}, by {author}, is no round of a scheduler; `omega why POD` names one"
            )));
        };
        if planned_on < history.base.revision() {
            return Err(Error(format!(
                "it was planned on revision {planned_on}, before the history starts; start it earlier"
            )));
        }
        let (policy, mut cell) = (policy.unwrap_or(&author.name), history.base.clone());
        let mut scheduler = self.policy_named(policy)?(&[]);
        let mut earlier = history.records.iter().take_while(|it| it.stamp.revision() < revision);
        earlier.clone().take_while(|it| it.stamp.revision() <= planned_on).try_for_each(|it| follow(&mut cell, it))?;
        let own = Vec::from_iter(earlier.by_ref().filter(|it| it.stamp.author() == author && it.round.is_some()));

        let real: BTreeMap<Uid, Uid> = choices(record).map(|(pod, node, _)| (pod, node)).collect();
        let (offered, set_aside) = waiting(&cell, &author.name, &real, own.last().map(|it| it.planned_on));
        let mut approximate = caveats(record, &own, set_aside);
        let is_older = |pod: &Uid| history.base.object(*pod).is_some();
        if own.is_empty() && offered.iter().any(is_older) {
            approximate.push("its pods waited before the history starts, so earlier rounds may have tried them".into());
        }
        let is_own = |lease: &&Object| leasing_scheduler(lease.key()).is_some_and(|(name, _)| author.name == name);
        if cell.unordered(kind::LEASE).filter(is_own).count() > 1 {
            approximate.push("the scheduler had several instances, which may have divided the pods".into());
        }
        if !STATELESS.contains(&policy) && (!own.is_empty() || history.base.revision().0 > 0) {
            approximate
                .push(format!("{policy} may have had state of its own from earlier rounds, and starts afresh here"));
        }
        let groups = DryRun::new(&mut cell, round.time, false).decide(
            &author.name,
            &mut *scheduler,
            &offered,
            [round.seed].into_iter(),
        );
        let requested = groups.iter().flat_map(|group| &group.operations).filter_map(requested_placement);
        let again: BTreeMap<Uid, Uid> = requested.map(|(pod, node, _)| (pod, node)).collect();

        let name = |node: Option<&Uid>| Some(cell.node(*node?)?.name().clone());
        let choice = |pod: &Uid| {
            Some(Choice {
                pod: cell.object(*pod)?.key().clone(),
                real: name(real.get(pod)),
                rerun: name(again.get(pod)),
            })
        };
        let choices =
            real.keys().chain(again.keys().filter(|pod| !real.contains_key(pod))).filter_map(choice).collect();
        Ok(Rerun {
            revision,
            planned_on,
            scheduler: author.name.to_string(),
            policy: policy.into(),
            same: real == again,
            approximate,
            choices,
        })
    }
}

/// Returns the pods to offer, and how many others waited. The runtime sets aside the pods that an earlier round saw and
/// did not place.
fn waiting(
    cell: &CellState,
    scheduler: &str,
    real: &BTreeMap<Uid, Uid>,
    last_view: Option<Revision>,
) -> (Vec<Uid>, usize) {
    let pods =
        cell.list(kind::POD).into_iter().filter(|pod| pod.is_waiting() && pod.template().scheduler() == scheduler);
    let (offered, set_aside): (Vec<_>, Vec<_>) = pods
        .partition(|pod| real.contains_key(&pod.uid()) || last_view.is_none_or(|view| pod.created().revision() > view));
    (offered.iter().map(|pod| pod.uid()).collect(), set_aside.len())
}

/// Returns the reasons why the repetition may be inexact. `own` are the scheduler's earlier rounds.
fn caveats(record: &Record, own: &[&Record], set_aside: usize) -> Vec<String> {
    let in_flight = own.iter().filter(|it| it.stamp.revision() > record.planned_on).count();
    let pods = std::collections::BTreeSet::from_iter(choices(record).map(|(pod, ..)| pod));
    let retried = own.iter().flat_map(|it| choices(it)).filter(|(pod, ..)| pods.contains(pod)).count();
    let fallbacks = choices(record).filter(|(.., is_fallback)| *is_fallback).count();
    let caveats = [
        (in_flight, "commit", "of its own in flight, which its plan included"),
        (set_aside, "older pod", "waiting, which it may or may not have tried again"),
        (retried, "earlier try", "of these pods refused, after which it chooses more freely"),
        (fallbacks, "pod", "sent on to a fallback node, so that the first choice is not known"),
    ];
    let sentence =
        |(count, noun, rest): (usize, &str, &str)| format!("the scheduler had {} {rest}", counted(count, noun));
    caveats.into_iter().filter(|(count, ..)| *count > 0).map(sentence).collect()
}

impl fmt::Display for Rerun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rerun { revision, planned_on, scheduler, policy, .. } = self;
        let (mut table, name) =
            (Table::default(), |node: &Option<Name>| node.as_deref().unwrap_or_default().to_owned());
        table.row(["POD", "REAL", "RERUN"]);
        self.choices.iter().for_each(|it| table.row([it.pod.to_string(), name(&it.real), name(&it.rerun)]));
        let outcome = if self.same { "the same as" } else { "otherwise than" };
        let verdict =
            format!("On revision {planned_on}, {policy} decides {outcome} {scheduler} did in transaction {revision}.");
        writeln!(f, "{}\n{}", table.take(), printable(&verdict))?;
        self.approximate.iter().try_for_each(|caveat| writeln!(f, "The rerun is approximate: {}.", printable(caveat)))
    }
}
