//! What schedulers that take one job at a time have in common: a queue with retries, and a way to decide.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashSet;
use omega_cell::{Author, Group, Object, Revision, Role, Uid};
use omega_core::Scheduler;
use omega_core::runtime::DryRun;

use super::metrics::JobId;
use super::world::World;
use super::{Commits, Design, Member};
use crate::objects::{self, EPOCH};
use crate::policies::{Baseline, first_fit};

/// How long decisions take.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    per_job: Duration,
    per_pod: Duration,
}

impl Pace {
    pub fn time_for(self, jobs: usize, pods: usize) -> Duration {
        self.per_job * jobs as u32 + self.per_pod * pods as u32
    }
}

/// A policy, with its time and its chance.
pub struct Path {
    pub policy: Box<dyn Scheduler>,
    pub pace: Pace,
    pub dice: fastrand::Rng,
}

impl Path {
    pub fn new(member: &Member, policy: Box<dyn Scheduler>, seed: u64) -> Path {
        Path {
            policy,
            pace: Pace { per_job: member.per_job, per_pod: member.per_pod },
            dice: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn decide(&mut self, dry_run: &mut DryRun, design: &Design, ticket: &Ticket) -> Vec<Group> {
        let (name, seeds) = (&design.members[ticket.scheduler].name, std::iter::repeat_with(|| self.dice.u64(..)));
        let groups = dry_run.decide(name, &mut *self.policy, &ticket.pods, seeds);
        if design.commits == Commits::Incremental || groups.len() < 2 {
            return groups;
        }
        let mut whole = groups.into_iter().flat_map(|group| group.operations).fold(Group::new(), Group::then);
        omega_core::runtime::drop_fallbacks(&mut whole);
        vec![whole]
    }
}

/// A job, or what is left of one.
#[derive(Clone)]
pub struct Ticket {
    pub job: JobId,
    pub scheduler: usize,
    pub pods: Vec<Uid>,
    attempts: u64,
    has_placed: bool,
}

impl Ticket {
    pub fn author(&self, design: &Design) -> Author {
        Author::new(Role::Scheduler, &*design.members[self.scheduler].name)
    }

    /// Leaves the pods that `groups` do not place.
    pub fn strike(&mut self, groups: &[Group]) {
        let placed: HashSet<Uid> = objects::placed_by(groups).collect();
        self.pods.retain(|pod| !placed.contains(pod));
        self.has_placed |= !placed.is_empty();
    }

    /// Leaves the pods that still wait, and says whether there are any.
    pub fn refresh(&mut self, world: &World) -> bool {
        let before = self.pods.len();
        self.pods.retain(|pod| world.cell.object(*pod).is_some_and(Object::is_waiting));
        self.has_placed |= self.pods.len() < before;
        !self.pods.is_empty()
    }
}

/// First in, first out.
pub struct Line {
    mailbox: usize,
    pub queue: VecDeque<Ticket>,
    retries: VecDeque<(Duration, Ticket)>,
    /// With the cell's last change when they failed, and when they are due. Nothing but another can help them.
    parked: Vec<(Revision, Duration, Ticket)>,
}

impl Line {
    /// It takes its turn at the new jobs of these schedulers.
    pub fn new(world: &mut World, schedulers: impl IntoIterator<Item = usize>) -> Line {
        let mailbox = world.mail.len();
        world.mail.push(Vec::new());
        schedulers.into_iter().for_each(|scheduler| world.routes[scheduler].push_back(mailbox));
        Line { mailbox, queue: VecDeque::new(), retries: VecDeque::new(), parked: Vec::new() }
    }

    /// Queues the jobs that are new or due again, and says whether there were any.
    pub fn collect(&mut self, world: &mut World) -> bool {
        let (before, last_change) = (self.queue.len(), world.cell.counters().last_change);
        if self.parked.first().is_some_and(|(seen, ..)| *seen < last_change) {
            self.retries.extend(self.parked.drain(..).map(|(_, due, ticket)| (due, ticket)));
            self.retries.make_contiguous().sort_by_key(|(due, _)| *due);
        }
        while let Some((_, ticket)) = self.retries.pop_front_if(|(due, _)| *due <= world.now) {
            self.queue.push_back(ticket);
        }
        for (job, pods) in std::mem::take(&mut world.mail[self.mailbox]) {
            let scheduler = world.metrics.jobs[job].scheduler;
            self.queue.push_back(Ticket { job, scheduler, pods, attempts: 0, has_placed: false });
        }
        self.queue.len() > before
    }

    pub fn next_retry(&self) -> Option<Duration> {
        self.retries.front().map(|(due, _)| *due)
    }

    /// After an attempt that left pods. It is given back unless it is abandoned.
    pub fn survivor(world: &mut World, mut ticket: Ticket) -> Option<Ticket> {
        ticket.attempts += 1;
        let Design { max_attempts, max_attempts_without_a_pod, .. } = *world.design;
        let reason = if ticket.attempts == 1 && !ticket.has_placed && never_fits(world, &ticket) {
            "it would not fit even if no other job ran".into()
        } else if ticket.attempts >= max_attempts
            || (!ticket.has_placed && ticket.attempts >= max_attempts_without_a_pod)
        {
            format!("it was abandoned after {} attempts", ticket.attempts)
        } else {
            return Some(ticket);
        };
        let first = world.cell.object(ticket.pods[0])?.key().clone();
        world.metrics.abandon(ticket.job, &first, ticket.pods.len(), reason);
        world.write(objects::removal(ticket.pods), super::Origin::Alone);
        None
    }

    /// `seen` is the cell's last change as the attempt saw it.
    pub fn retry(&mut self, world: &mut World, ticket: Ticket, seen: Revision) {
        let Some(ticket) = Line::survivor(world, ticket) else { return };
        let (design, due) = (world.design, world.now + world.design.retry_after);
        // Attempts that are counted must be made, hopeless or not.
        let is_counted = design.max_attempts.min(design.max_attempts_without_a_pod) < u64::MAX && !world.is_spent();
        if seen == world.cell.counters().last_change && !is_counted {
            self.parked.push((seen, due, ticket));
        } else {
            self.retries.push_back((due, ticket));
        }
    }
}

/// Known only of generated jobs in a cell without manifests, which might add nodes.
fn never_fits(world: &mut World, ticket: &Ticket) -> bool {
    let Some(job) = world.job(world.metrics.jobs[ticket.job].origin).filter(|_| !world.has_controllers) else {
        return false;
    };
    let Some(pod) = world.cell.pod(ticket.pods[0]) else { return false };
    let (mut draft, needed) = (job.pod.clone(), world.cell.gang(pod.class()).map_or(1, |_| job.pods));
    // A partition's selector is in the pod, and not in its job.
    draft.body = pod.body().clone();
    let Ok(pods) = objects::create(&mut world.pristine, objects::replicas(&draft, needed)) else { return false };
    let name = &world.design.members[ticket.scheduler].name;
    let groups = DryRun::new(&mut world.pristine, EPOCH, false).decide(name, &mut Baseline(first_fit), &pods, 0..);
    objects::apply(&mut world.pristine, &objects::operator(), objects::removal(pods), EPOCH);
    objects::placed_by(&groups).next().is_none()
}
