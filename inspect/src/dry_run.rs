//! Plays out on a copy of the cell what would follow from some writes.
//!
//! Invariants: the schedulers first finish the work that they had anyway, and only the controllers of what the writes
//! touch are run, so all that is reported is the writes' doing. The clock stands still, and the work is bounded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;
use omega_api::apply::{self, Part};
use omega_api::model::CommonStatus;
use omega_cell::visibility::{hidden_key, pods_behind};
use omega_cell::{CellState, Key, Name, Object, Phase, Refusal, Revision, Rule, Timestamp, Uid, kind};
use omega_core::testing::{Member, TestCell};
use omega_core::{Controller, Delta, Pass, Scheduler, is_running};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use crate::why::Explainer;

/// The controllers are stopped once they have made this many pods.
const MAX_NEW_PODS: usize = 20_000;
const MAX_STEPS: usize = 2000;
/// Each scheduler keeps a copy of the cell.
const MAX_SCHEDULERS: usize = 16;
const MAX_RESTARTS: usize = 3;
/// Each different kind of pod that is left waiting is judged against every node.
const MAX_EXPLAINED: usize = 1000;

/// What would follow from some writes. Generated names, and the choice between equally good nodes, will differ.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Forecast {
    /// The pods that would get a node.
    pub placements: Vec<Fate>,
    /// The pods that would be evicted.
    pub evictions: Vec<Fate>,
    /// The pods that their controllers would delete.
    pub deletions: Vec<Fate>,
    /// The new or edited pods that would be left without a node.
    pub waiting: Vec<Fate>,
    /// Why workloads would get no pods at all.
    pub failures: Vec<String>,
    /// The schedulers that these pods depend on.
    pub schedulers: BTreeSet<Name>,
    /// The bound that was reached, if the forecast is not whole.
    pub cut_short: Option<String>,
}

/// What would become of one pod.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fate {
    /// The pod.
    pub pod: Key,
    /// The node that it would get, or leave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    /// Who would decide it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Name>,
    /// Why the pod would be evicted, or would wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The pod that it would be evicted for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub beneficiary: Option<Key>,
    /// If `pod` is a stand-in for pods that the user may not see, the most pods that it could stand for.
    #[serde(rename = "upTo", skip_serializing_if = "Option::is_none")]
    pub up_to: Option<u64>,
}

/// Commits `parts` to a copy of `cell`, and lets `controllers` and schedulers act until all is at rest.
///
/// `scheduler_for` gives the policy for a scheduler's name. It is asked for those that are running, and for any that a
/// new pod names. A refusal is the one that the store would give.
pub fn forecast(
    cell: &CellState,
    parts: &[Part],
    now: Timestamp,
    controllers: Vec<Box<dyn Controller>>,
    scheduler_for: impl Fn(&str) -> Box<dyn Scheduler>,
) -> Result<Forecast, Refusal> {
    let parts = &apply::dry_run(cell, parts)?;
    if parts.iter().all(|part| part.group.is_empty()) {
        return Ok(Forecast::default());
    }
    let copy = TestCell::copy_of(cell, now);
    let mut run = Run { cell: copy, scheduler_for: &scheduler_for, schedulers: BTreeMap::new(), cut_short: None };
    let names: BTreeSet<&str> =
        cell.list(kind::POD).into_iter().filter(|pod| pod.is_waiting()).map(|it| it.template().scheduler()).collect();
    names.into_iter().filter(|name| is_running(cell, name)).for_each(|name| run.start(name));
    run.settle(None);

    let mut since = run.cell.state().revision();
    if parts.iter().try_for_each(|part| run.cell.commit(part.group.clone()).map(drop)).is_err() {
        // The parts are legal on the current cell, so a pending decision took what they need. Start again and commit
        // the parts first.
        (run.cell, since) = (TestCell::copy_of(cell, now), cell.revision());
        run.schedulers.clear();
        parts.iter().try_for_each(|part| run.cell.commit(part.group.clone()).map(drop))?;
    }
    let had_finished: BTreeSet<Name> = run.schedulers.keys().cloned().collect();
    let written = run.cell.state().list(kind::POD).into_iter().filter(|it| it.spec_stamp().revision() > since);
    let names: BTreeSet<Name> = written.filter(|pod| pod.is_waiting()).map(scheduler_of).collect();
    names.iter().for_each(|name| run.start(name));

    let scope = Scope { since, touched: Arc::default() };
    let scoped = controllers.into_iter().map(|it| Box::new(Scoped(it, scope.clone())) as Box<dyn Controller>);
    let controllers = run.cell.add_controllers(scoped.chain([Box::new(Agents(scope.clone())) as _]).collect());
    run.settle(Some(controllers));
    Ok(run.report(cell, since, &had_finished))
}

fn scheduler_of(pod: &Object) -> Name {
    pod.template().scheduler().into()
}

fn failure_to_create(workload: &Object) -> Option<String> {
    let conditions = CommonStatus::of(workload).conditions;
    let failure = conditions.iter().find(|it| it.kind == "ReplicaFailure" || it.kind == "Blocked")?;
    Some(format!("{}: {}", workload.key(), failure.message))
}

struct Run<'a> {
    cell: TestCell,
    scheduler_for: &'a dyn Fn(&str) -> Box<dyn Scheduler>,
    schedulers: BTreeMap<Name, Member>,
    cut_short: Option<String>,
}

impl Run<'_> {
    fn start(&mut self, name: &str) {
        if self.schedulers.contains_key(name) {
            return;
        }
        if self.schedulers.len() == MAX_SCHEDULERS {
            self.cut_short = Some(format!("a dry run plays at most {MAX_SCHEDULERS} schedulers"));
            return;
        }
        self.schedulers.insert(name.into(), self.cell.add_scheduler(name, (self.scheduler_for)(name)));
    }

    fn settle(&mut self, mut controllers: Option<Member>) {
        let (mut new_pods, mut restarts, mut lost_races) = (0, 0, self.lost_races());
        for _ in 0..MAX_STEPS {
            let last_uid = self.cell.state().counters().last_uid;
            if !self.cell.step() {
                if restarts == MAX_RESTARTS || self.lost_races() == lost_races {
                    return;
                }
                // A pod that has lost several races backs off, and no time passes here. Restarting the schedulers ends
                // the backoff.
                (restarts, lost_races) = (restarts + 1, self.lost_races());
                for (name, member) in std::mem::take(&mut self.schedulers) {
                    self.cell.stop(member);
                    self.start(&name);
                }
            }
            for uid in last_uid.0 + 1..=self.cell.state().counters().last_uid.0 {
                let Some(name) = self.cell.state().pod(Uid(uid)).map(|pod| scheduler_of(&pod)) else { continue };
                self.start(&name);
                new_pods += 1;
            }
            if let Some(controllers) = controllers.take_if(|_| new_pods > MAX_NEW_PODS) {
                self.cell.stop(controllers);
                self.cut_short = Some(format!("a dry run stops making pods once it has more than {MAX_NEW_PODS}"));
            }
        }
        self.cut_short = Some(format!("the cell did not come to rest in {MAX_STEPS} steps"));
    }

    fn lost_races(&self) -> usize {
        self.cell.refusals().into_iter().filter(|refusal| refusal.rule() != Rule::Version).count()
    }

    /// Builds the forecast. A scheduler that is not among those that `had_finished` also places its backlog, which the
    /// writes did not cause and which is left out.
    fn report(self, before: &CellState, since: Revision, had_finished: &BTreeSet<Name>) -> Forecast {
        let (after, mut forecast) = (self.cell.state(), Forecast { cut_short: self.cut_short, ..Forecast::default() });
        let is_written = |object: &Object| object.spec_stamp().revision() > since;
        let is_backlog = |pod: &Object| !is_written(pod) && !had_finished.contains(pod.template().scheduler());
        let mut stopped = HashSet::default();
        for entry in self.cell.journal() {
            for step in entry.groups().filter(|group| group.refusal().is_none()).flat_map(|group| group.steps()) {
                let Some((key, uid)) = step.object.zip(step.uid()) else { continue };
                let pod = after.object(uid).or(before.object(uid));
                let beneficiary = step.stop().and_then(|stop| stop.beneficiary.clone());
                let mut fate = Fate {
                    pod: if key.is_hidden() { hidden_key(kind::POD) } else { key.clone() },
                    up_to: pod.filter(|_| key.is_hidden()).map(pods_behind),
                    node: step.node.or(pod.and_then(Object::placement).map(|it| &it.node_name)).cloned(),
                    author: Some(entry.stamp().author().name.clone()),
                    reason: None,
                    beneficiary,
                };
                match step.action {
                    _ if entry.stamp().revision() <= since => {}
                    "place" if !pod.is_some_and(is_backlog) => {
                        let by_scheduler = fate.author.iter().filter(|name| self.schedulers.contains_key(*name));
                        forecast.schedulers.extend(by_scheduler.cloned());
                        forecast.placements.push(fate);
                    }
                    "evict" if !fate.beneficiary.as_ref().and_then(|it| after.get(it)).is_some_and(is_backlog) => {
                        fate.reason = step.stop().map(|stop| stop.reason.to_string());
                        forecast.evictions.push(fate);
                    }
                    "stop" | "delete"
                        if before.object(uid).is_some_and(Object::is_active) && !stopped.contains(&uid) =>
                    {
                        forecast.deletions.push(fate);
                    }
                    _ => {}
                }
                stopped.extend(matches!(step.action, "evict" | "stop" | "delete").then_some(uid));
            }
        }

        let workloads = after.objects().into_iter().filter(|it| it.owner().is_none() && is_written(it));
        forecast.failures.extend(workloads.filter_map(failure_to_create));

        let (mut explainer, mut reasons) = (Explainer::new(after), BTreeMap::new());
        let left = after.list(kind::POD).into_iter().filter(|pod| pod.is_waiting() && is_written(pod));
        for pod in left.filter_map(|pod| after.pod(pod.uid())) {
            let may_explain = reasons.len() < MAX_EXPLAINED;
            let reason = reasons.entry(pod.class().id()).or_insert_with(|| match may_explain {
                true => explainer.waiting(pod.uid()).map(|waiting| waiting.to_string()),
                false => Some(format!("a dry run explains only the first {MAX_EXPLAINED} different pods")),
            });
            forecast.schedulers.insert(scheduler_of(&pod));
            let (pod, reason) = (pod.key().clone(), reason.clone());
            forecast.waiting.push(Fate { pod, node: None, author: None, reason, beneficiary: None, up_to: None });
        }
        forecast
    }
}

/// The workloads that the writes touch: those written after `since`, those that such an object affects, and those that
/// have lost a pod since.
#[derive(Clone)]
struct Scope {
    since: Revision,
    touched: Arc<Mutex<HashSet<Uid>>>,
}

/// A controller that leaves other workloads alone.
struct Scoped(Box<dyn Controller>, Scope);

impl Controller for Scoped {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn handles(&self, object: &Object) -> bool {
        let Scoped(controller, Scope { since, touched }) = self;
        controller.handles(object)
            && (object.is_pod() || object.spec_stamp().revision() > *since || touched.lock().contains(&object.uid()))
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        self.0.reconcile(pass);
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let Scoped(controller, Scope { since, touched }) = self;
        let affected = controller.affected_by(delta, cell);
        if delta.object().spec_stamp().revision() > *since {
            touched.lock().extend(affected.iter().chain(delta.object().owner().map(|owner| &owner.uid)));
        }
        affected
    }
}

/// Reports that pods have stopped or become ready, as their nodes soon would. Until then they keep others waiting.
struct Agents(Scope);

impl Controller for Agents {
    fn name(&self) -> &str {
        "agents"
    }

    fn handles(&self, object: &Object) -> bool {
        let is_new = object.created().revision() > self.0.since && object.phase() == Phase::Pending;
        (object.stop().is_some() || is_new) && object.may_be_running()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let pod = pass.object();
        if pod.stop().is_some_and(|stop| stop.stamp.revision() > self.0.since) {
            self.0.touched.lock().extend(pod.owner().map(|owner| owner.uid));
        }
        match pod.placement().and_then(|at| pass.cell().node(at.node)).filter(|node| node.is_ready()) {
            Some(_) if pod.stop().is_some() => pass.set_status(json!({"phase": "Failed", "reason": "Terminated"})),
            Some(node) if !node.is_fake() => {
                pass.set_status(json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
            }
            _ => {}
        }
    }
}
