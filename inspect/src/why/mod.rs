//! Why a pod waits, and how it got where it is.
//!
//! Invariant: every answer is a function of a copy of the cell or of the journal, and what it says of fitting and
//! evicting comes from trying the real rules.

mod gang;
mod history;
mod holds;
mod nodes;
mod preemption;
mod queues;
mod stand_ins;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::fmt;

use foldhash::HashMap;
use omega_cell::visibility::hidden_queues;
pub use omega_cell::visibility::pods_behind;
use omega_cell::{
    Author, CellState, ClassId, Fit, Key, Misfit, Node, Object, Pod, Role, Rule, Stamp, Uid, format_quantity,
    format_time, kind,
};
use omega_core::{Note, is_running};
use serde::Serialize;

pub use self::history::{History, Rejection, pod_history, pod_history_until};
use self::nodes::prospects;
pub use self::nodes::{Cause, NodeVerdict, Obstacle, Prospects, node_verdicts};
pub use self::stand_ins::{Occupancy, cell_around, cell_to_explain, cell_with_stand_ins, needs_stand_ins};

const MAX_NAMED: usize = 3;
const UNDECIDED: &str = "Undecided";

/// Why a pod has no node. It prints as one line.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Waiting {
    /// The reasons that are not about single nodes, the most decisive first.
    pub reasons: Vec<Reason>,
    /// Why single nodes do not fit the pod.
    #[serde(flatten)]
    pub prospects: Prospects,
    /// Why evicting other pods does not help, or that it would. `None` if room is not what it lacks.
    pub preemption: Option<Reason>,
    /// Its place among its scheduler's waiting pods.
    pub queue: Turn,
}

/// One finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reason {
    /// A word for programs, such as `NeverFits`. Later releases add more.
    pub code: &'static str,
    /// Words for people, which may change between releases.
    pub message: String,
}

/// A place in a queue that is ordered by priority, and then by age.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Turn {
    /// Counts from 1.
    pub position: usize,
    /// How many pods wait for the scheduler.
    pub length: usize,
    /// The first few of the pods that come before it, of those that the reader may see.
    pub ahead: Vec<Key>,
}

/// Explains the waiting pods of one copy of the cell. Pods that are alike share the work.
pub struct Explainer<'a> {
    cell: &'a CellState,
    /// A copy of the cell for trials, each of which is undone. Most answers need none.
    scratch: Option<CellState>,
    by_class: HashMap<ClassId, Waiting>,
    queues: HashMap<String, Vec<&'a Object>>,
}

impl<'a> Explainer<'a> {
    /// Makes an explainer, which does no work until it is asked.
    pub fn new(cell: &'a CellState) -> Explainer<'a> {
        Explainer { cell, scratch: None, by_class: HashMap::default(), queues: HashMap::default() }
    }

    /// Returns why the pod with this uid has no node, or `None` if it needs none.
    pub fn waiting(&mut self, pod: Uid) -> Option<Waiting> {
        let (cell, scratch) = (self.cell, &mut self.scratch);
        let pod = cell.pod(pod).filter(|pod| pod.is_waiting())?;
        let mut waiting = self.by_class.entry(pod.class().id()).or_insert_with(|| judge(cell, scratch, &pod)).clone();
        waiting.reasons.extend(holds::own(cell, &pod));
        if let Some(Note { reason: words, until, .. }) = Note::on(cell, &pod) {
            let until = until.filter(|until| cell.counters().time < *until).map(format_time);
            let until = until.map(|time| format!(" until {time}")).unwrap_or_default();
            let message = format!("its scheduler leaves it waiting{until}: {}", words.escape_debug());
            waiting.reasons.retain(|reason| reason.code != UNDECIDED);
            waiting.reasons.push(reason("LeftWaiting", message.replace("\\'", "'")));
        }
        if let Some(order) = queues::of_order(cell, &pod) {
            waiting.reasons.retain(|reason| reason.code != UNDECIDED);
            waiting.reasons.push(order);
        }
        waiting.queue = self.turn(&pod);
        Some(waiting)
    }

    fn turn(&mut self, pod: &Object) -> Turn {
        let (scheduler, rank) = (pod.template().scheduler(), |pod: &Object| (Reverse(pod.priority().value), pod.uid()));
        let queue = self.queues.entry(scheduler.into()).or_insert_with(|| {
            let mut queue = self.cell.list(kind::POD);
            queue.retain(|other| other.is_waiting() && other.template().scheduler() == scheduler);
            queue.sort_by_key(|other| rank(other));
            queue
        });
        let before = &queue[..queue.partition_point(|other| rank(other) < rank(pod))];
        let ahead = before.iter().take(MAX_NAMED).map(|other| other.key().clone()).collect();
        let mut turn = Turn { position: before.len() + 1, length: queue.len(), ahead };
        for hidden in hidden_queues(self.cell).filter(|hidden| hidden.scheduler == scheduler) {
            turn.length += hidden.pods;
            if (Reverse(hidden.priority), hidden.first) < rank(pod) {
                turn.position += hidden.pods;
            }
        }
        turn
    }
}

fn reason(code: &'static str, message: impl Into<String>) -> Reason {
    Reason { code, message: message.into() }
}

/// Returns the stamp for trials. They run as an admin, so that a pause or the pod's scheduler does not decide them.
fn trial_stamp(cell: &CellState) -> Stamp {
    Stamp::new(cell.revision().next(), cell.counters().time, Author::new(Role::Admin, "admin"))
}

/// Returns the part of the explanation that is the same for all pods of one class.
fn judge(cell: &CellState, scratch: &mut Option<CellState>, pod: &Pod) -> Waiting {
    let (prospects, barrier, hopeless) = (prospects(cell, pod), barrier(cell, pod), no_node_would_do(cell, pod));
    let may_fit = barrier.is_none() && hopeless.is_none() && prospects.nodes > 0;
    let (gang, preemption) = match cell.gang(pod.class()).filter(|gang| gang.lacking() > 0) {
        Some(gang) if gang.min_member().is_some() => gang::judge(cell, scratch, gang, may_fit),
        _ if may_fit && prospects.fitting == 0 => (None, Some(preemption::judge(cell, scratch, pod))),
        _ => (None, None),
    };
    let lacks_quota =
        hopeless.is_none() && cell.fit(pod.class()).quota_shortage().is_some_and(|it| it.is_quota_shortage());
    let preemption = preemption.or_else(|| lacks_quota.then(|| queues::of_preemption(cell, pod)));
    let mut reasons: Vec<Reason> = absent_scheduler(cell, pod);
    reasons.extend(omega_core::reported_stall(cell, pod).map(|(code, message)| reason(code, message)));
    reasons.extend([hopeless, barrier, gang].into_iter().flatten().chain(holds::against(cell, pod)));
    reasons.extend((prospects.fitting > 0).then(|| holds::of_own_scheduler(cell, pod)).flatten());
    reasons.extend((may_fit && prospects.fitting == 0).then(|| nothing_to_borrow(cell, pod)).flatten());
    if reasons.is_empty() && prospects.fitting > 0 {
        reasons
            .push(reason(UNDECIDED, format!("its scheduler, {}, has not placed it yet", pod.template().scheduler())));
    }
    Waiting { reasons, prospects, preemption, queue: Turn::default() }
}

fn nothing_to_borrow(cell: &CellState, pod: &Pod) -> Option<Reason> {
    let fit = cell.fit(pod.class());
    let is_short = |node: &&Node| fit.misfits(node).iter().any(|misfit| matches!(misfit, Misfit::ShortToLend { .. }));
    let short = pod.borrows().then(|| cell.nodes().iter().find(is_short))??;
    Some(match short.lends_after().map(|delay| delay.as_secs()) {
        Some(delay) => {
            let message = format!("it borrows, and nodes lend only what pods leave unused after their first {delay} s");
            reason("NothingToBorrow", message)
        }
        None => reason("NotLending", "it borrows, and the controllers have not yet asked the nodes to lend"),
    })
}

fn absent_scheduler(cell: &CellState, pod: &Pod) -> Vec<Reason> {
    let (name, mut reasons) = (pod.template().scheduler(), Vec::new());
    if !is_running(cell, name) {
        reasons.push(reason("NoScheduler", format!("no scheduler named {name} is running")));
    }
    if cell.is_paused(name) {
        let message = format!("its scheduler is paused until `omega scheduler resume {name}`");
        reasons.push(reason("SchedulerPaused", message));
    }
    reasons
}

/// Returns what keeps the pod off all nodes alike, such as a quota or a missing claim.
fn barrier(cell: &CellState, pod: &Pod) -> Option<Reason> {
    let fit = cell.fit(pod.class());
    // A gang's shortage is the one to report, and so is that of the only flavors that have nodes for the pod.
    let of_job = fit.quota_shortage().filter(|_| fit.barrier().is_none_or(|it| it.is_quota_shortage()));
    let of_flavors = || {
        let mut firsts = cell.nodes().iter().filter(|node| fit.could_ever(node)).map(|node| fit.misfits(node).pop());
        firsts.next().flatten().filter(|first| {
            first.rule() == Rule::Queue && firsts.all(|it| it.is_some_and(|it| it.rule() == Rule::Queue))
        })
    };
    of_job.or(fit.barrier()).or_else(|| fit.has_choice_of_flavors().then(of_flavors).flatten()).map(|misfit| {
        match misfit {
            Misfit::Queue(_) | Misfit::QueueQuota { .. } => queues::of_misfit(cell, pod, misfit),
            Misfit::NoGang(_) => reason("NoPodGroup", format!("its gang's {misfit}")),
            Misfit::NoClaim(_) => reason("NoClaim", misfit.to_string()),
            Misfit::Gated(_) => reason("SchedulingGated", misfit.to_string()),
            Misfit::Unstated { .. } => reason("QuotaNeedsResources", misfit.to_string()),
            Misfit::ClaimDeleted(_) => reason("ClaimDeleted", format!("{misfit}; create it again once it has gone")),
            Misfit::NoVolume(_) => reason("NoVolume", format!("{misfit}; an admin makes those")),
            Misfit::ClaimInUse(..) => reason("ClaimInUse", misfit.to_string()),
            Misfit::ClaimsApart(one, other) if [one, other].into_iter().any(|claim| has_volume(cell, claim)) => reason(
                "ClaimsApart",
                format!("{one} and {other} are each for one node, and are in use on different ones"),
            ),
            Misfit::ClaimsApart(..) => reason("ClaimsApart", format!("it can never fit: {misfit}")),
            _ => reason("OverQuota", misfit.to_string()),
        }
    })
}

fn has_volume(cell: &CellState, claim: &Key) -> bool {
    cell.get(claim).and_then(Object::volume_source).is_some()
}

/// Whether only a change to the pod or its claims, or to the node's labels or taints, could bring the two together.
fn is_mismatch(misfit: &Misfit) -> bool {
    use Misfit::{Claim, NoDomain, NoLevel, NoVolumeHere, NodeAffinity, NodeSelector, Taint, Target, VolumeElsewhere};
    matches!(misfit, Taint(_) | Target(_) | NodeSelector(_) | NodeAffinity | NoDomain(_) | NoLevel(_))
        || matches!(misfit, Claim(..) | VolumeElsewhere(_) | NoVolumeHere(_) | Misfit::NoFlavorHere(_))
}

/// Returns a reason if no node would take the pod even if every other pod left.
fn no_node_would_do(cell: &CellState, pod: &Pod) -> Option<Reason> {
    let fit = cell.fit(pod.class());
    for misfit in cell.nodes().first().map(|node| fit.misfits(node)).unwrap_or_default() {
        if let Misfit::Claim(claim, node) = misfit
            && cell.node_named(node).is_none()
        {
            let remedy = "bring the node back, or delete the claim to start elsewhere without its data";
            return Some(reason("ClaimNodeGone", format!("{claim} is kept on {node}, which is gone; {remedy}")));
        }
    }
    let matching: Vec<&Node> = cell.nodes().iter().filter(|it| !fit.misfits(it).iter().any(is_mismatch)).collect();
    let able: Vec<&Node> = matching.iter().copied().filter(|node| pod.requests().fits_in(node.allocatable())).collect();
    if cell.nodes().is_empty() || able.iter().any(|node| fit.could_ever(node)) {
        return None;
    }
    if !able.is_empty() {
        return Some(closed_nodes(&fit, able));
    }
    if let Some(claim) = claim_in_use_elsewhere(cell, pod) {
        return Some(reason(
            "ClaimInUse",
            format!("{claim} is for one node at a time, and is in use on one that will not do"),
        ));
    }
    let too_large = pod.requests().iter().find_map(|(resource, needed)| {
        let most = matching.iter().map(|node| node.allocatable().get(resource)).max().filter(|most| *most < needed)?;
        let [needed, most] = [needed, most].map(|amount| format_quantity(resource, amount));
        let node = if matching.len() < cell.nodes().len() { "node that it may use" } else { "node" };
        Some(format!("it needs {needed} {resource}, and the largest {node} has {most}"))
    });
    let why = too_large.unwrap_or_else(|| "no node would take it even if it were empty".into());
    Some(reason("NeverFits", format!("it can never fit this cell: {why}")))
}

/// Says why the pod cannot go on any of `nodes`, which suit it and are large enough.
fn closed_nodes<'a>(fit: &Fit<'a>, mut nodes: Vec<&'a Node>) -> Reason {
    let other_domain = |node: &'a Node| {
        fit.misfits(node).into_iter().find_map(|misfit| match misfit {
            Misfit::OtherDomain { gang, label, domain, .. } => Some(format!("{gang} is in {label}={domain}")),
            _ => None,
        })
    };
    let gang = nodes.iter().find_map(|node| other_domain(node));
    nodes.retain(|node| other_domain(node).is_none());
    let names = some_of(nodes.iter().map(|node| node.name()));
    let maintenance = |node: &&'a Node| match fit.first_misfit(node) {
        Some(Misfit::Maintenance(at)) => Some(at),
        _ => None,
    };
    match (gang, nodes.iter().filter_map(maintenance).max()) {
        (_, Some(at)) => {
            let (at, remedy) = (format_time(at), "an activeDeadlineSeconds that ends before then would let it start");
            reason("Maintenance", format!("the nodes that could take it are closed from {at}: {names}; {remedy}"))
        }
        (Some(gang), _) => reason("NodesClosed", format!("{gang}, where no node that could take it is open")),
        _ => reason("NodesClosed", format!("every node that could take it is cordoned or not ready: {names}")),
    }
}

/// Returns a claim with a PersistentVolume that ties the pod to one node only until the claim's other pods have ended.
fn claim_in_use_elsewhere(cell: &CellState, pod: &Pod) -> Option<Key> {
    let fit = cell.fit(pod.class());
    let able = cell.nodes().iter().filter(|node| pod.requests().fits_in(node.allocatable()));
    able.flat_map(|node| fit.misfits(node)).find_map(|misfit| match misfit {
        Misfit::Claim(claim, _) if has_volume(cell, claim) => Some(claim.clone()),
        _ => None,
    })
}

/// Joins the first few names, like "n1, n2, n3 and 4 more".
fn some_of(names: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = names.len().saturating_sub(MAX_NAMED);
    let named = names.take(MAX_NAMED).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { named } else { format!("{named} and {more} more") }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reasons.iter().try_for_each(|reason| write!(f, "{}; ", reason.message))?;
        write!(f, "{}", self.prospects)
    }
}
