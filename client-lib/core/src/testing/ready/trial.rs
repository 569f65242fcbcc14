//! One run of a scheduler through one script.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use omega_cell::{Author, CellState, Draft, Gangs, Group, Node, Object, Operation, Pod, Role, Stamp, Uid, kind};
use serde_json::json;

use super::script::{Event, script};
use super::{Finding, Flaw, ReadyCheck};
use crate::testing::rival::RIVAL;
use crate::testing::{FirstFit, Member, TestCell};
use crate::{Entry, GroupEntry, Step};

/// The limits of a run. They are several times what a scheduler needs that places one pod at each step, or at each move
/// of the clock.
const MAX_STEPS: usize = 500;
const MAX_CLOCK_MOVES: usize = 200;
/// The cell is at rest when nothing has happened in any of these periods. The clock jumps, whatever alarms are set, so
/// that a scheduler that polls costs no more than another.
const QUIET_SECONDS: [u64; 6] = [1, 4, 15, 40, 240, 900];

type Flawed = (Flaw, String);

pub(super) struct Trial<'a> {
    check: &'a ReadyCheck<'a>,
    cell: TestCell,
    candidate: Member,
    /// The settings of the pods that the script has added, and of their replacements.
    settings: BTreeMap<Uid, String>,
    nodes_added: usize,
    story: Vec<String>,
    decisions: u64,
}

impl<'a> Trial<'a> {
    /// Runs the script of `seed`, and returns the story of the run if it shows no flaw.
    pub(super) fn play(check: &'a ReadyCheck<'a>, seed: u64) -> Result<Vec<String>, Finding> {
        assert!(check.name != RIVAL, "the name {RIVAL:?} is taken; check the scheduler under another");
        let mut cell = TestCell::with_seed(seed);
        // The rival is added first so that it wins the races, but pods that name no scheduler are not for it.
        cell.first_scheduler = Some(check.name.into());
        cell.add_scheduler(RIVAL, FirstFit);
        let candidate = cell.add_scheduler(check.name, (check.make)());
        (check.prepare)(&mut cell);
        let mut trial = Trial {
            check,
            cell,
            candidate,
            settings: BTreeMap::new(),
            nodes_added: 0,
            story: Vec::new(),
            decisions: 0,
        };
        match script(seed, check.name).into_iter().try_for_each(|event| trial.apply_event(event)) {
            Ok(()) => Ok(trial.story),
            Err((flaw, words)) => Err(Finding::new(flaw, seed, words, trial.story)),
        }
    }

    fn apply_event(&mut self, event: Event) -> Result<(), Flawed> {
        match event {
            Event::AddNode(settings) => {
                self.nodes_added += 1;
                self.cell.add_node(&format!("n{} {settings}", self.nodes_added));
                self.story.push(format!("add node n{} {settings}", self.nodes_added));
            }
            Event::AddPods { count, settings } => (0..count).for_each(|_| self.add_pod(settings.clone())),
            Event::AddGang { name, min_member } => {
                self.cell.add_gang(&name, min_member);
                self.story.push(format!("add gang {name} with a minimum of {min_member}"));
            }
            Event::FinishPod(pick) => self.edit(kind::POD, pick, Object::may_be_running, finish),
            Event::DeletePod(pick) => self.edit(kind::POD, pick, Object::is_active, delete),
            Event::CordonOrUncordon(pick) => self.edit(kind::NODE, pick, |_| true, cordon_or_uncordon),
            Event::DeleteNode(pick) => self.edit(kind::NODE, pick, |_| true, delete),
            Event::ForceConflict => {
                self.cell.force_conflict();
            }
            Event::HoldBack => {
                self.cell.hold_back(self.candidate, true);
                self.story.push(format!("{} hears no news for a while", self.check.name));
            }
            Event::Step => {
                self.step()?;
            }
            Event::Rest => {
                self.cell.hold_back(self.candidate, false);
                self.come_to_rest()?;
                self.story.push("the cell is at rest".into());
                self.no_starvation()?;
            }
        }
        Ok(())
    }

    fn add_pod(&mut self, settings: String) {
        let name = format!("p{}", self.settings.len() + 1);
        let uid = self.cell.add_pod(&format!("{name} {settings}")).object(kind::POD, &name).uid();
        self.story.push(format!("add pod {name} {settings}"));
        self.settings.insert(uid, settings);
    }

    fn edit(
        &mut self,
        kind: &str,
        pick: usize,
        is_open: fn(&Object) -> bool,
        edit: fn(&Object) -> (&'static str, Group),
    ) {
        let open: Vec<&Object> = self.cell.state.list(kind).into_iter().filter(|object| is_open(object)).collect();
        let Some(object) = open.get(pick % open.len().max(1)) else { return };
        let (verb, group) = edit(object);
        self.story.push(format!("{verb} {}", object.key()));
        self.cell.must(group);
    }

    /// Takes one step of the cell, and returns whether any member had work.
    fn step(&mut self) -> Result<bool, Flawed> {
        let told = self.cell.journal.len();
        let had_work = catch_unwind(AssertUnwindSafe(|| self.cell.step())).map_err(|panic| {
            let words = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (Flaw::Panic, words.unwrap_or("no message").to_owned())
        })?;
        let decided = self.cell.journal[told..].iter().filter(|record| record.stamp.author().role == Role::Scheduler);
        let mut evicted = Vec::new();
        for entry in decided.cloned().map(Entry) {
            self.decisions += 1;
            self.story.extend(entry.groups().map(|group| format!("{}: {}", entry.stamp().author().name, tell(group))));
            let steps = entry.groups().flat_map(|group| group.steps());
            evicted.extend(steps.filter(|step| step.action == "evict").filter_map(|step| step.uid()));
        }
        for pod in evicted {
            let Some(settings) = self.settings.get(&pod).cloned() else { continue };
            // A controller of the user's may have confirmed already.
            drop(self.cell.commit(Group::new().set_status(pod, json!({"phase": "Failed"}))));
            self.add_pod(settings);
        }
        Ok(had_work)
    }

    fn settle(&mut self) -> Result<(), Flawed> {
        for _ in 0..MAX_STEPS {
            if !self.step()? {
                return Ok(());
            }
        }
        Err((Flaw::Livelock, format!("the cell is still busy after {MAX_STEPS} steps with no news from outside")))
    }

    fn come_to_rest(&mut self) -> Result<(), Flawed> {
        self.settle()?;
        let (mut quiet, mut last_was_a_refusal) = (0, false);
        for _ in 0..MAX_CLOCK_MOVES {
            let Some(seconds) = QUIET_SECONDS.get(quiet) else { return Ok(()) };
            let (decisions, refusals) = (self.decisions, self.cell.report(self.candidate).planning.conflicts);
            self.cell.now = self.cell.now + Duration::from_secs(*seconds);
            self.settle()?;
            let was_refused = self.cell.report(self.candidate).planning.conflicts > refusals;
            if was_refused || self.decisions > decisions {
                (quiet, last_was_a_refusal) = (0, was_refused);
            } else {
                quiet += 1;
            }
        }
        let words = match self.cell.report(self.candidate).planning.last_refusal.filter(|_| last_was_a_refusal) {
            Some(refusal) => format!("it goes on making choices that the rules refuse, such as: {refusal}"),
            None => "it goes on deciding as time passes, with no news from outside".into(),
        };
        Err((Flaw::Livelock, words))
    }

    fn no_starvation(&self) -> Result<(), Flawed> {
        let cell = &self.cell.state;
        let is_owed = |pod: &&Object| {
            !self.check.allows_waiting && pod.is_waiting() && pod.template().scheduler() == self.check.name
        };
        for pod in cell.list(kind::POD).into_iter().filter(is_owed).filter_map(|pod| cell.pod(pod.uid())) {
            let Some(node) = first_fit(cell, &pod) else { continue };
            let gang = match cell.gang(pod.class()).filter(|gang| gang.lacking() > 0) {
                Some(gang) if self.placeable(gang.waiting()) < gang.lacking() => continue,
                Some(_) => ", and enough of its gang fit too",
                None => "",
            };
            let settings = self.settings.get(&pod.uid()).map(|it| format!(" ({it})")).unwrap_or_default();
            let (pod, name, free) = (pod.key(), node.name(), node.free());
            return Err((Flaw::Starvation, format!("{pod}{settings} waits, but fits on {name} ({free} free){gang}")));
        }
        Ok(())
    }

    /// Returns how many of these pods find a node when they are placed one after the other.
    fn placeable(&self, pods: impl Iterator<Item = Uid>) -> usize {
        let mut cell = self.cell.state.clone();
        let stamp = Stamp::new(cell.revision().next(), self.cell.now, Author::new(Role::Scheduler, self.check.name));
        let mut place = |pod: Uid| {
            let choice = first_fit(&cell, &cell.pod(pod)?)?.id().into();
            cell.try_operations(&[Operation::Place { pod, choice }], &stamp, &mut Vec::new(), Gangs::MayBePartial).ok()
        };
        pods.filter_map(&mut place).count()
    }
}

fn first_fit<'c>(cell: &'c CellState, pod: &Pod) -> Option<&'c Node> {
    cell.nodes().iter().find(|node| cell.fits(pod.class(), node))
}

fn finish(pod: &Object) -> (&'static str, Group) {
    ("finish", Group::new().set_status(pod.uid(), json!({"phase": "Succeeded"})))
}

fn delete(object: &Object) -> (&'static str, Group) {
    ("delete", Group::new().force_delete(object.uid()))
}

fn cordon_or_uncordon(node: &Object) -> (&'static str, Group) {
    let (mut draft, mut body) = (Draft::from(node), node.body().to_value());
    let cordons = body["spec"]["unschedulable"] != true;
    body["spec"]["unschedulable"] = json!(cordons);
    draft.body = body.into();
    (if cordons { "cordon" } else { "uncordon" }, Group::new().update(node.uid(), draft))
}

fn tell(group: GroupEntry) -> String {
    let step = |Step { action, object, node, .. }: Step| {
        let object = object.map_or("a pod that is gone".into(), ToString::to_string);
        format!("{action} {object}{}", node.map(|node| format!(" on {node}")).unwrap_or_default())
    };
    let steps = group.steps().into_iter().map(step).collect::<Vec<_>>().join(", ");
    group.refusal().map(|refusal| format!("{steps}; refused by {refusal}")).unwrap_or(steps)
}
