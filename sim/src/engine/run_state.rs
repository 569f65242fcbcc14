//! The simulated store, and the events that need no actor: jobs arrive, pods end, nodes fail and holds expire.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use omega_api::apply;
use omega_cell::{
    Author, Body, CellState, Change, Draft, Group, HoldTimers, Key, Object, Outcome, Record, Revision, Role, Timestamp,
    Uid, kind,
};
use serde_json::json;

use super::job_queue::fits_alone;
use super::metrics::{JobId, Origin, PodEvent, RunMetrics};
use super::pace::Progress;
use super::partitions::PartitionSelectors;
use super::{Architecture, Conflicts, Design, Edit, Input, Job, MAX_PODS};
use crate::objects::{self, operator};
use crate::report::Ending;
use crate::{Error, Result, Run};

/// How often a finished pod that cannot be removed yet is checked again.
const REMOVAL_RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// Pods of one job that were placed together, and so finish together.
struct Completion {
    pods: Vec<Uid>,
    placed: Revision,
}

/// The state of one run, which all its actors share.
pub struct RunState<'a> {
    pub design: &'a Design,
    pub cell: CellState,
    pub now: Duration,
    pub metrics: RunMetrics,
    /// The cell before anything arrived. A job that does not fit there never will.
    pub initial_cell: CellState,
    /// Whether controllers run. If so, they report the status of the nodes' pods, and manifests may add nodes.
    pub has_controllers: bool,
    /// When the cell last changed.
    pub changed_at: Duration,
    /// For each mirror of the cell, the changes that it has yet to apply.
    pub inboxes: Vec<Vec<Change>>,
    /// For each actor, the revision that its oldest decision in flight was planned on.
    pub views: Vec<Option<Revision>>,
    /// For each job queue, the new jobs that it has yet to collect.
    pub mailboxes: Vec<Vec<(JobId, Vec<Uid>)>>,
    /// For each scheduler, the mailboxes that get its jobs in turn.
    pub routes: Vec<VecDeque<usize>>,
    /// Under the coarse test, the commits that some decision in flight has not seen, each with its actor's index in
    /// `views`.
    recent_commits: VecDeque<(Revision, usize)>,
    epoch: Timestamp,
    until: Option<Duration>,
    inputs: &'a [(Duration, Input)],
    inputs_taken: usize,
    completions: BTreeMap<(Duration, u64), Completion>,
    completions_made: u64,
    /// Evicted pods, each with the index of the input that it comes from, if any.
    evicted: Vec<(Uid, Option<usize>)>,
    /// Pods that are placed and not yet reported as ready. Readiness is reported only if there is a disruption budget.
    starting: Vec<Uid>,
    /// For each gang that is still running, its members that have succeeded.
    finished: BTreeMap<Key, Vec<Uid>>,
    partition_selectors: PartitionSelectors,
    hold_timers: HoldTimers,
    pods_progress: Progress,
    succeeded: Body,
    /// How many of the run's own writes were refused, and the first refusal.
    refused: Option<(usize, String)>,
}

impl<'a> RunState<'a> {
    pub fn new(
        design: &'a Design,
        cell: CellState,
        epoch: Timestamp,
        inputs: &'a [(Duration, Input)],
        until: Option<Duration>,
    ) -> RunState<'a> {
        RunState {
            design,
            now: Duration::ZERO,
            metrics: RunMetrics::new(design.schedulers.iter().map(|config| config.name.as_str()), &cell),
            initial_cell: cell.clone(),
            cell,
            has_controllers: false,
            changed_at: Duration::ZERO,
            inboxes: Vec::new(),
            views: Vec::new(),
            mailboxes: Vec::new(),
            routes: vec![VecDeque::new(); design.schedulers.len()],
            recent_commits: VecDeque::new(),
            epoch,
            until,
            inputs,
            inputs_taken: 0,
            completions: BTreeMap::new(),
            completions_made: 0,
            evicted: Vec::new(),
            starting: Vec::new(),
            finished: BTreeMap::new(),
            partition_selectors: PartitionSelectors::default(),
            succeeded: json!({"phase": "Succeeded"}).into(),
            refused: None,
            hold_timers: HoldTimers::default(),
            pods_progress: Progress::default(),
        }
    }

    /// Returns the cell's time, which counts whole milliseconds.
    pub fn clock(&self) -> Timestamp {
        self.epoch + self.now
    }

    pub fn time_of(&self, clock: Timestamp) -> Duration {
        clock.since(self.epoch)
    }

    /// Whether the run has no set end, and only schedulers can still change anything.
    pub fn is_drained(&self) -> bool {
        self.until.is_none() && self.inputs_taken == self.inputs.len() && self.completions.is_empty()
    }

    /// Returns the part of `time`, counted from now, that lies within the run.
    pub fn clip(&self, time: Duration) -> Duration {
        self.until.map_or(time, |until| time.min(until.saturating_sub(self.now)))
    }

    pub fn progress(&self) -> f64 {
        let by_inputs = || self.inputs_taken as f64 / (self.inputs.len() + 1) as f64;
        self.until.map_or_else(by_inputs, |until| self.now.div_duration_f64(until))
    }

    pub fn job(&self, origin: Origin) -> Option<&'a Job> {
        match &self.inputs[origin.input()?].1 {
            Input::Job(job) => Some(job),
            Input::Edit(_) => None,
        }
    }

    pub fn arrival_of(&self, input: usize) -> Duration {
        self.inputs[input].0
    }

    pub fn next_event(&self) -> Option<Duration> {
        let input = self.inputs.get(self.inputs_taken).map(|(time, _)| *time);
        let holds = self.hold_timers.next_due(&self.cell).map(|due| self.time_of(due));
        holds.into_iter().chain(input).chain(self.completions.keys().next().map(|(time, _)| *time)).min()
    }

    pub fn commit(&mut self, author: &Author, groups: Vec<Group>) -> Record {
        self.commit_from(author, groups, Origin::Controller, Vec::new())
    }

    /// Commits for the actor with this index in `views`. Under the coarse test all other actors are its rivals, even the
    /// instances of its own scheduler.
    pub fn commit_for(&mut self, view: usize, author: &Author, groups: Vec<Group>) -> Record {
        let rivals = self.recent_commits.iter().filter(|(_, other)| *other != view).map(|(revision, _)| *revision);
        let record = self.commit_from(author, groups, Origin::Controller, rivals.collect());
        if self.design.conflicts == Conflicts::Coarse {
            let oldest = self.views.iter().flatten().min().copied().unwrap_or(record.stamp.revision());
            self.recent_commits.push_back((record.stamp.revision(), view));
            self.recent_commits.retain(|(revision, _)| *revision > oldest);
        }
        record
    }

    fn commit_from(
        &mut self,
        author: &Author,
        mut groups: Vec<Group>,
        origin: Origin,
        rivals: Vec<Revision>,
    ) -> Record {
        if self.design.architecture == Architecture::Partitions {
            self.partition_selectors.confine(&mut groups, &self.design.schedulers);
        }
        let clock = self.clock();
        let record = self.cell.with_rivals(rivals, |cell| objects::apply(cell, author, groups, clock));
        if self.cell.counters().last_change == record.stamp.revision() {
            self.changed_at = self.now;
        }
        self.inboxes.iter_mut().for_each(|inbox| inbox.extend(record.effects().map(|effect| effect.change.clone())));
        // The inputs are looked up first, because the metrics forget a victim's job as it stops.
        let owners = BTreeMap::from_iter(
            record
                .effects()
                .filter(|it| matches!(it.change, Change::Marks(..)))
                .filter_map(|it| self.input_of(it.change.uid())),
        );
        for event in self.metrics.observe(&record, &self.cell, origin, self.now) {
            match event {
                PodEvent::Arrived(job, pods) => {
                    if let Some(input) = self.job(origin) {
                        self.metrics.lifetimes.describe(pods[0], input);
                    }
                    let Some(route) = self.routes.get_mut(self.metrics.jobs[job].scheduler).filter(|it| !it.is_empty())
                    else {
                        continue;
                    };
                    self.mailboxes[route[0]].push((job, pods));
                    route.rotate_left(1);
                }
                PodEvent::Placed(job, pods) => {
                    if !self.has_controllers && self.cell.unordered(kind::DISRUPTION_BUDGET).next().is_some() {
                        self.starting.extend(&pods);
                    }
                    if let Some(job) = self.job(self.metrics.jobs[job].origin) {
                        self.start(job, pods, record.stamp.revision());
                    }
                }
                PodEvent::Evicted(pod) => self.evicted.push((pod, owners.get(&pod).copied())),
            }
        }
        record
    }

    /// Returns the pod with the index of the input that it comes from.
    pub fn input_of(&self, pod: Uid) -> Option<(Uid, usize)> {
        Some((pod, self.metrics.jobs[self.metrics.job_of(pod)?].origin.input()?))
    }

    /// Sets the ends of a job's pods that have just been placed together.
    fn start(&mut self, job: &Job, pods: Vec<Uid>, placed: Revision) {
        let Some(work) = job.duration else { return };
        let Some(pace) = &job.pace else { return self.end_after(work, Completion { pods, placed }) };
        let (slowdown, mut by_end) = (pace.slowdown(&self.cell, &pods), BTreeMap::<Duration, Vec<Uid>>::new());
        for pod in pods.iter().filter_map(|pod| self.cell.object(*pod)) {
            by_end.entry(self.pods_progress.start(pod, pace, work, slowdown, self.now)).or_default().push(pod.uid());
        }
        by_end.into_iter().for_each(|(delay, pods)| self.end_after(delay, Completion { pods, placed }));
    }

    fn end_after(&mut self, delay: Duration, completion: Completion) {
        self.completions_made += 1;
        self.completions.insert((self.now + delay, self.completions_made), completion);
    }

    /// Commits groups as the operator, and records any refusal for a warning.
    pub fn write(&mut self, groups: Vec<Group>, origin: Origin) {
        let record = self.commit_from(&operator(), groups, origin, Vec::new());
        record.outcomes.iter().filter_map(Outcome::refusal).for_each(|refusal| self.note_refusal(refusal));
    }

    fn note_refusal(&mut self, refusal: impl ToString) {
        self.refused.get_or_insert_with(|| (0, refusal.to_string())).0 += 1;
    }

    /// Processes all events that are due. Resources that are freed at some moment are available to jobs that arrive at
    /// that moment.
    pub fn catch_up(&mut self) -> Result<()> {
        while let Some(due) = self.completions.first_entry().filter(|first| first.key().0 <= self.now) {
            let completion = due.remove();
            self.end(completion);
        }
        let clock = self.clock();
        let over = self.hold_timers.end_holds(&self.cell, clock);
        if !over.is_empty() {
            self.commit(&Author::new(Role::Store, "store"), over);
        }
        self.simulate_agents();
        while let Some((_, input)) = self.inputs.get(self.inputs_taken).filter(|(time, _)| *time <= self.now) {
            match input {
                Input::Job(job) if self.metrics.pods() + job.pods > MAX_PODS => {
                    let problem = format!("after {:?} the cell would hold more than {MAX_PODS} pods", self.now);
                    return Err(Error(format!("{problem}; simulate a shorter time, or a lighter load")));
                }
                Input::Job(job) => self.create(objects::replicas(&job.pod, job.pods), Origin::Input(self.inputs_taken)),
                Input::Edit(edit) => self.edit(edit),
            }
            self.inputs_taken += 1;
        }
        Ok(())
    }

    fn simulate_agents(&mut self) {
        let (mut starting, evicted) = (std::mem::take(&mut self.starting), std::mem::take(&mut self.evicted));
        starting.retain(|pod| self.cell.object(*pod).is_some_and(Object::is_active));
        if !starting.is_empty() {
            self.report(
                &starting,
                json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}).into(),
            );
        }
        self.restart(&Vec::from_iter(evicted.iter().filter_map(|(pod, input)| Some((*pod, (*input)?)))));
        // Pods that were running before the start have no owner to replace them.
        let ownerless =
            Vec::from_iter(evicted.iter().map(|(pod, _)| *pod).filter(|pod| self.cell.object(*pod).is_some()));
        if !self.has_controllers && !ownerless.is_empty() {
            self.write(objects::removal(ownerless), Origin::Alone);
        }
    }

    fn create(&mut self, pods: impl Iterator<Item = Draft>, origin: Origin) {
        self.write(vec![pods.fold(Group::new(), Group::create)], origin);
    }

    /// Finishes pods. They are removed at once, unless coarse conflict detection still has to find them for a decision
    /// in flight, or they count towards a gang that is still running.
    fn end(&mut self, mut completion: Completion) {
        completion.pods.retain(|pod| self.cell.object(*pod).is_some());
        let Some((_, class)) = completion.pods.first().and_then(|pod| self.cell.pod_parts(*pod)) else { return };
        let running = Vec::from_iter(
            completion.pods.iter().copied().filter(|pod| self.cell.object(*pod).is_some_and(Object::is_active)),
        );
        for pod in running.iter().filter_map(|pod| self.cell.object(*pod)) {
            self.metrics.lifetimes.finish(pod.uid(), self.now);
            self.pods_progress.finish(pod);
        }
        let gang =
            self.cell.gang(class).map(|it| (it.key().clone(), it.waiting().len() + it.placed().len() > running.len()));
        let predates_placement = |view: &Revision| *view < completion.placed;
        match gang {
            // `true` means that the gang has other members that wait or run.
            Some((gang, true)) => self.finished.entry(gang).or_default().extend(completion.pods),
            _ if self.design.conflicts == Conflicts::Coarse && self.views.iter().flatten().any(predates_placement) => {
                self.end_after(REMOVAL_RETRY_INTERVAL, completion)
            }
            _ => {
                completion.pods.extend(gang.and_then(|(gang, _)| self.finished.remove(&gang)).into_iter().flatten());
                self.write(objects::removal(completion.pods), Origin::Alone);
                return;
            }
        }
        self.report(&running, self.succeeded.clone());
    }

    fn report(&mut self, pods: &[Uid], status: Body) {
        if !pods.is_empty() {
            self.write(
                vec![pods.iter().fold(Group::new(), |group, pod| group.set_status(*pod, status.clone()))],
                Origin::Alone,
            );
        }
    }

    /// Replaces pods with new ones of the same names, as their controller would.
    fn restart(&mut self, pods: &[(Uid, usize)]) {
        for alike in pods.chunk_by(|a, b| a.1 == b.1) {
            let origin = Origin::Restart(alike[0].1);
            let Some(job) = self.job(origin) else { continue };
            let lost: Vec<&Object> = alike.iter().filter_map(|(pod, _)| self.cell.object(*pod)).collect();
            for pod in &lost {
                if let Some(kept) = self.pods_progress.interrupt(pod, self.now) {
                    self.metrics.lifetimes.keep_work(alike[0].1, pod, kept);
                }
            }
            let again = Vec::from_iter(lost.iter().map(|pod| {
                let mut again = job.pod.clone();
                again.key = pod.key().clone();
                again
            }));
            self.write(objects::removal(lost.iter().map(|pod| pod.uid())), Origin::Alone);
            self.create(again.into_iter(), origin);
        }
    }

    fn edit(&mut self, edit: &Edit) {
        match edit {
            Edit::Apply(drafts) => match apply::plan(&Vec::from_iter(drafts), |key| self.cell.get(key)) {
                Ok(parts) => parts.into_iter().for_each(|part| self.write(vec![part.group], Origin::Controller)),
                Err(forbidden) => self.note_refusal(format!("{}: {}", drafts[forbidden.index].key, forbidden.invalid)),
            },
            Edit::Update(draft) => {
                if let Some(uid) = self.cell.get(&draft.key).map(Object::uid) {
                    self.write(vec![Group::new().update(uid, (**draft).clone())], Origin::Alone);
                }
            }
            Edit::Remove(key) => self.write(objects::removal(self.cell.get(key).map(Object::uid)), Origin::Alone),
            Edit::Fail(key) => {
                let Some(node) = self.cell.get(key).map(Object::uid) else { return };
                let pods = Vec::from_iter(self.cell.pods_on(node).filter(|pod| pod.is_active()).map(Object::uid));
                pods.iter().for_each(|pod| self.metrics.lifetimes.evict(*pod, self.now));
                let own = Vec::from_iter(pods.iter().filter_map(|pod| self.input_of(*pod)));
                let others = pods.into_iter().filter(|pod| self.input_of(*pod).is_none());
                self.write(objects::removal(others.chain([node])), Origin::Alone);
                self.restart(&own);
            }
        }
    }

    pub fn finish(mut self, seed: u64) -> Run {
        // A job that can never fit would make the completion time infinite under every policy.
        if self.until.is_none() {
            self.metrics.lifetimes.excuse(|input| match &self.inputs[input].1 {
                Input::Job(job) => !fits_alone(&mut self.initial_cell, &job.pod, job.pods_needed_at_once()),
                Input::Edit(_) => false,
            });
        }
        let ending = self.until.map_or(Ending::Settled(self.changed_at), Ending::CutOff);
        let threads = |scheduler: usize| self.design.schedulers.get(scheduler).map_or(1, |config| config.instances);
        let mut run = self.metrics.close(&self.cell, seed, ending, threads);
        if let Some((count, first)) = self.refused {
            run.warnings.push(format!("the rules refused {count} of the run's own writes, such as: {first}"));
        }
        run
    }
}
