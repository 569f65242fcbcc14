//! Puts the journal before the naive checker, and panics where the two differ.

use std::collections::BTreeMap;
use std::fmt;

use omega_cell::{Change, Effect, ObjectParts, Operation, Outcome, Record};
use omega_client::{Author, CellState, Group, Labels, Refusal, Role, Rule, Stamp, StopReason, Transaction, Uid, kind};

use crate::naive::{self, Act, Admission, Claim, Findings, HoldWish, Item, Seat, Stop, Wish, Written};

/// What the races came to, to show that they were rough enough.
#[derive(Default)]
pub struct Coverage {
    /// For each clause: the commits that it had a say in, and the groups that were refused for nothing else.
    clauses: BTreeMap<&'static str, (usize, usize)>,
    events: BTreeMap<&'static str, usize>,
}

impl Coverage {
    fn note(&mut self, event: &'static str, has_happened: bool) {
        *self.events.entry(event).or_default() += usize::from(has_happened);
    }

    /// Returns those of `clauses` that have not been both kept and broken, and those of `events` that never happened.
    pub fn gaps(&self, clauses: &[&'static str], events: &[&'static str]) -> Vec<&'static str> {
        let is_tried =
            |clause: &str| self.clauses.get(clause).is_some_and(|(commits, refusals)| commits * refusals > 0);
        let unseen = events.iter().filter(|event| self.events.get(*event).is_none_or(|count| *count == 0));
        clauses.iter().filter(|clause| !is_tried(clause)).chain(unseen).copied().collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (clause, (commits, refusals)) in &self.clauses {
            writeln!(f, "{clause:28} {commits:8} commits {refusals:8} refusals")?;
        }
        write!(f, "{:?}", self.events)
    }
}

pub struct Referee<'a> {
    seed: u64,
    coverage: &'a mut Coverage,
    /// How much of the journal has been judged.
    seen: usize,
    parts: BTreeMap<Uid, ObjectParts>,
    cell: naive::Cell,
}

impl<'a> Referee<'a> {
    pub fn new(seed: u64, coverage: &'a mut Coverage) -> Referee<'a> {
        Referee { seed, coverage, seen: 0, parts: BTreeMap::new(), cell: naive::Cell::default() }
    }

    /// Judges the records that are new. The journal keeps what a committed group did and not what it asked for, so
    /// the options of its placements are checked only where the one new transaction is known, as `sent`.
    pub fn follow(&mut self, journal: &[Record], sent: Option<&Transaction>) {
        for record in &journal[self.seen..] {
            let is_honest = sent.is_none() && record.stamp.author().role == Role::Scheduler;
            for (index, outcome) in record.outcomes.iter().enumerate() {
                let acts = match outcome {
                    Outcome::Committed(effects) => {
                        self.committed(&record.stamp, effects, sent.map(|sent| &sent.groups[index]))
                    }
                    Outcome::Refused(attempts, refusal) => {
                        self.refused(&record.stamp, attempts.iter().map(|it| &it.operation), refusal);
                        self.coverage.note("lost race", is_honest);
                        continue;
                    }
                };
                self.coverage.note("stale commit", is_honest && record.planned_on.next() < record.stamp.revision());
                for act in acts.iter().filter(|_| is_honest) {
                    self.coverage.note("honest placement", matches!(act, Act::Place(_)));
                    self.coverage.note("honest preemption", matches!(act, Act::Evict { .. }));
                    self.coverage.note("honest hold", matches!(act, Act::Hold(_)));
                }
            }
        }
        self.seen = journal.len();
    }

    fn committed(&mut self, stamp: &Stamp, effects: &[Effect], sent: Option<&Group>) -> Vec<Act> {
        let before = self.cell.clone();
        let places = effects.iter().any(|effect| matches!(effect.change, Change::Placement(..)));
        let done: Vec<Act> = effects.iter().filter_map(|effect| self.apply(stamp, effect, places)).collect();
        let acts = sent.and_then(|group| group.operations.iter().map(decision).collect()).unwrap_or(done);
        let (found, expected) = naive::judge(&before, &written(stamp), &acts);
        let at = || format!("seed {}, {stamp:?}: {acts:?}", self.seed);
        assert!(found.broken.is_empty(), "a commit breaks {:?}; {}", found.broken, at());
        let others = effects.iter().filter(|effect| effect.key.kind != kind::SUCCESSOR_HOLD);
        for uid in others.map(|effect| effect.change.uid().0) {
            let fate = |cell: &naive::Cell| {
                cell.get(uid).map(|it| (it.seat.clone(), it.claim.clone(), it.stop.clone().map(|stop| stop.reason)))
            };
            assert_eq!(fate(&self.cell), fate(&expected), "a commit did something else to {uid}; {}", at());
        }
        let bindings = |cell: &naive::Cell| Vec::from_iter(cell.all(kind::VOLUME_CLAIM).map(|it| it.status.clone()));
        assert_eq!(bindings(&self.cell), bindings(&expected), "a commit bound other claims; {}", at());
        let budgets =
            |cell: &naive::Cell| Vec::from_iter(cell.all(kind::DISRUPTION_BUDGET).map(|it| it.status.clone()));
        assert_eq!(budgets(&self.cell), budgets(&expected), "a commit left budgets otherwise; {}", at());
        let successors = |cell: &naive::Cell| {
            let parts = ["/node/uid", "/predecessor/uid", "/successor", "/priority"];
            Vec::from_iter(cell.all(kind::SUCCESSOR_HOLD).map(|it| parts.map(|part| it.spec().pointer(part).cloned())))
        };
        assert_eq!(successors(&self.cell), successors(&expected), "a commit held other room; {}", at());
        self.coverage.note("hold taken over", places && successors(&before).len() > successors(&expected).len());
        self.coverage.note("reclaim", found.kept.contains("queue/reclaim"));
        found.kept.iter().for_each(|clause| self.coverage.clauses.entry(clause).or_default().0 += 1);
        let has_moved =
            |it: &Wish| expected.get(it.pod).and_then(|pod| pod.seat.as_ref()).is_some_and(|at| at.node != it.nodes[0]);
        self.coverage.note("fallback taken", matches!(&acts[..], [Act::Place(wish)] if has_moved(wish)));
        acts
    }

    fn refused<'o>(&mut self, stamp: &Stamp, operations: impl Iterator<Item = &'o Operation>, refusal: &Refusal) {
        let Some(acts) = operations.map(decision).collect::<Option<Vec<Act>>>() else {
            let is_trespass = refusal.rule() == Rule::Ownership && refusal.message().ends_with("to write");
            self.coverage.clauses.entry("ownership/writes").or_default().1 += usize::from(is_trespass);
            return;
        };
        let (Findings { broken, .. }, _) = naive::judge(&self.cell, &written(stamp), &acts);
        let is_justified = broken.iter().any(|clause| clause.starts_with(refusal.rule().as_str()));
        assert!(
            is_justified,
            "refused with {refusal}, but it breaks {broken:?}; seed {}, {stamp:?}: {acts:?}",
            self.seed
        );
        if let (Some(clause), 1) = (broken.first(), broken.len()) {
            self.coverage.clauses.entry(clause).or_default().1 += 1;
        }
    }

    /// Tries every waiting pod on every node of an unchanged cell. The fit check that schedulers filter with, the
    /// commit check and the naive checker must agree.
    pub fn probe(&mut self, cell: &CellState) {
        let stamp = Stamp::new(cell.revision().next(), cell.counters().time, Author::new(Role::Admin, "admin"));
        let (mut store, mut effects) = (cell.clone(), Vec::new());
        for pod in cell.list(kind::POD).iter().filter(|pod| pod.is_waiting()).filter_map(|pod| cell.pod(pod.uid())) {
            for node in cell.nodes() {
                let group = Group::new().place(pod.uid(), node.id());
                let verdict = store.try_group(&group, &stamp, &mut effects);
                store.undo(&mut effects, 0);
                let acts = Vec::from_iter(decision(&group.operations[0]));
                let (Findings { mut broken, .. }, _) = naive::judge(&self.cell, &written(&stamp), &acts);
                let at = || format!("seed {}, {stamp:?}: {} on {}", self.seed, pod.key(), node.name());
                assert_eq!(verdict.is_ok(), broken.is_empty(), "{verdict:?} for what breaks {broken:?}; {}", at());
                // No filter can know whether the rest of a gang will follow.
                broken.remove("gang/start");
                let misfits = cell.misfits(pod.class(), node);
                assert_eq!(misfits.is_empty(), broken.is_empty(), "{misfits:?} for {broken:?}; {}", at());
                assert_eq!(cell.fits(pod.class(), node), broken.is_empty(), "misjudged {broken:?}; {}", at());
                self.coverage.note("probe", true);
            }
        }
    }

    /// Follows one change, and says what act it amounts to. The rules themselves write the status of a claim or a
    /// budget, and remove the hold for a successor in a group that `places` it.
    fn apply(&mut self, stamp: &Stamp, effect: &Effect, places: bool) -> Option<Act> {
        let act = self.follow_change(stamp, effect);
        match (effect.key.kind.as_str(), &effect.change) {
            (kind::VOLUME_CLAIM | kind::DISRUPTION_BUDGET, Change::Status(..)) => None,
            (kind::SUCCESSOR_HOLD, Change::Remove(_)) if places => None,
            (kind::SUCCESSOR_HOLD, Change::Create(hold)) => {
                let uid = |of: &str| hold.body().to_value()["spec"][of]["uid"].as_u64().expect("a uid");
                Some(Act::HoldForSuccessor { pod: uid("predecessor"), node: uid("node") })
            }
            _ => Some(act),
        }
    }

    fn follow_change(&mut self, stamp: &Stamp, effect: &Effect) -> Act {
        let uid = effect.change.uid();
        match effect.change.clone() {
            Change::Create(object) => _ = self.parts.insert(uid, object.parts().clone()),
            Change::Remove(_) => _ = self.parts.remove(&uid),
            part => _ = self.parts.get_mut(&uid).expect("a known object").write(part),
        }
        let after = self.parts.get(&uid).map(item);
        self.cell.put(uid.0, after.clone());
        let pod = uid.0;
        match (&effect.change, &effect.undo) {
            (Change::Placement(_, Some(at)), _) => {
                return Act::Place(Wish {
                    pod,
                    nodes: vec![at.node.0],
                    devices: at.devices.to_vec(),
                    untouched_since: None,
                });
            }
            (Change::Marks(_, new), Change::Marks(_, old)) => {
                if let Some(stop) =
                    new.stop.as_ref().filter(|it| old.stop.is_none() && it.reason != StopReason::Deleted)
                {
                    let beneficiary =
                        stop.beneficiary.as_ref().and_then(|key| self.cell.named("Pod", &key.namespace, &key.name));
                    // Only the rules can call a preemption a reclaim.
                    return Act::Evict {
                        pod,
                        reason: stop.reason.to_string().replace("reclaimed", "preempted"),
                        beneficiary: beneficiary.map(|it| it.uid),
                    };
                }
                // A scheduler may renew a hold so that nothing about it changes.
                let is_about_the_hold = new.hold != old.hold || stamp.author().role == Role::Scheduler;
                if let Some(hold) = new.hold.as_ref().filter(|_| is_about_the_hold) {
                    let term_ms = hold.until.since(stamp.time()).as_millis() as u64;
                    let wish = |node: Uid| HoldWish { pod, node: node.0, term_ms, start_ms: hold.start.map(|it| it.0) };
                    return hold.node.map(wish).map_or(Act::Release { pod }, Act::Hold);
                }
            }
            _ => {}
        }
        Act::Write { uid: uid.0, after: after.map(Box::new) }
    }
}

/// `None` for an operation that writes an object.
fn decision(operation: &Operation) -> Option<Act> {
    Some(match operation {
        Operation::Place { pod, choice } => {
            let options = choice.options().cloned().unwrap_or_default();
            let nodes = [choice.node()].iter().chain(&options.fallbacks).map(|node| node.0).collect();
            let untouched_since = options.untouched_since.map(|revision| revision.0);
            Act::Place(Wish { pod: pod.0, nodes, devices: options.devices, untouched_since })
        }
        Operation::Evict { pod, reason, beneficiary } => {
            Act::Evict { pod: pod.0, reason: reason.to_string(), beneficiary: beneficiary.map(|it| it.0) }
        }
        Operation::Hold { pod, node, term, timing } => {
            let (term_ms, start_ms) = (term.as_millis() as u64, timing.as_ref().map(|timing| timing.start.0));
            Act::Hold(HoldWish { pod: pod.0, node: node.0, term_ms, start_ms })
        }
        Operation::HoldForSuccessor { pod, node } => Act::HoldForSuccessor { pod: pod.0, node: node.0 },
        Operation::Release { pod } => Act::Release { pod: pod.0 },
        _ => return None,
    })
}

fn written(stamp: &Stamp) -> Written {
    Written {
        role: stamp.author().role.to_string(),
        name: stamp.author().name.to_string(),
        revision: stamp.revision().0,
        time_ms: stamp.time().0,
    }
}

fn item(parts: &ObjectParts) -> Item {
    let ObjectParts { key, spec, marks, .. } = parts;
    let map = |labels: &Labels| labels.iter().map(|(key, value)| (key.into(), value.into())).collect();
    let seat = parts.placement.as_ref().map(|at| {
        let mut devices = at.devices.to_vec();
        devices.sort_unstable();
        let admission = at.admission.as_ref().map(|it| Admission {
            queue: it.cluster_queue.to_string(),
            flavors: it.flavors.iter().map(|(resource, flavor)| (resource.to_string(), flavor.to_string())).collect(),
        });
        Seat { node: at.node.0, node_name: at.node_name.to_string(), devices, admission, by: written(&at.stamp) }
    });
    Item {
        uid: parts.uid.0,
        kind: key.kind.trim_end_matches(".kueue.x-k8s.io").into(),
        namespace: key.namespace.to_string(),
        name: key.name.to_string(),
        labels: map(&spec.labels),
        annotations: map(&spec.annotations),
        owner: spec.owner.as_ref().map(|owner| owner.uid.0),
        body: spec.body.to_value().into(),
        status: parts.status.body.to_value(),
        created: parts.created.revision().0,
        edited: written(&spec.stamp),
        target: parts.target.as_ref().map(|name| name.to_string()),
        priority: parts.priority.value.into(),
        may_preempt: parts.priority.may_preempt,
        seat,
        parsed_requests: Default::default(),
        stop: (marks.stop.as_ref()).map(|it| Stop {
            reason: it.reason.to_string(),
            is_gone: it.forced,
            has_beneficiary: it.beneficiary.is_some(),
            by: written(&it.stamp),
        }),
        claim: (marks.hold.as_ref()).map(|it| Claim {
            node: it.node.map(|node| node.0),
            until_ms: it.until.0,
            since: it.since.0,
            count: it.count,
            made_ms: it.stamp.time().0,
            start_ms: it.start.map(|start| start.0),
        }),
    }
}
