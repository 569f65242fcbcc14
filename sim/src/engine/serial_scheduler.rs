//! One thread that takes one job at a time, as the schedulers of the Omega study do.

use std::time::Duration;

use omega_cell::{Group, Revision};
use omega_core::runtime::DryRun;

use super::line::{Line, Path, Ticket};
use super::world::World;
use super::{Actor, Conflicts, Queueing};

pub struct SerialScheduler {
    line: Line,
    /// One, or in a monolith one for each scheduler.
    paths: Vec<Path>,
    /// It decides on the live cell as its time ends, and not on a copy from when it began.
    is_monolith: bool,
    view: usize,
    attempt: Option<Attempt>,
    /// A strict queue's first job did not fit in the cell as of this change.
    blocked_on: Option<Revision>,
}

struct Attempt {
    ticket: Ticket,
    start: Duration,
    time: Duration,
    /// With the cell's last change as it was seen.
    decision: Option<(Vec<Group>, Revision)>,
}

impl SerialScheduler {
    pub fn monolith(world: &mut World, paths: Vec<Path>) -> SerialScheduler {
        let line = Line::new(world, 0..paths.len());
        SerialScheduler { is_monolith: true, ..SerialScheduler::new(world, line, paths) }
    }

    pub fn parallel(world: &mut World, scheduler: usize, path: Path) -> SerialScheduler {
        let line = Line::new(world, [scheduler]);
        SerialScheduler::new(world, line, vec![path])
    }

    fn new(world: &mut World, line: Line, paths: Vec<Path>) -> SerialScheduler {
        world.views.push(None);
        SerialScheduler {
            line,
            paths,
            is_monolith: false,
            view: world.views.len() - 1,
            attempt: None,
            blocked_on: None,
        }
    }

    fn path(&mut self, ticket: &Ticket) -> &mut Path {
        &mut self.paths[if self.is_monolith { ticket.scheduler } else { 0 }]
    }

    fn decide(&mut self, world: &mut World, ticket: &Ticket) -> (Vec<Group>, Revision) {
        let (design, clock, seen) = (world.design, world.clock(), world.cell.counters().last_change);
        world.views[self.view] = Some(world.cell.revision());
        let mut dry_run = DryRun::new(&mut world.cell, clock, design.conflicts == Conflicts::Coarse);
        (self.path(ticket).decide(&mut dry_run, design, ticket), seen)
    }

    fn begin(&mut self, world: &mut World) -> bool {
        if self.blocked_on == Some(world.cell.counters().last_change) {
            return false;
        }
        let Some(mut ticket) = self.line.queue.pop_front() else { return false };
        if ticket.refresh(world) {
            let time = self.path(&ticket).pace.time_for(1, ticket.pods.len());
            let decision = (!self.is_monolith).then(|| self.decide(world, &ticket));
            self.attempt = Some(Attempt { ticket, start: world.now, time, decision });
        }
        true
    }

    fn conclude(&mut self, world: &mut World, Attempt { mut ticket, start, time, decision }: Attempt) {
        let (groups, seen) = decision.unwrap_or_else(|| self.decide(world, &ticket));
        let (author, is_empty) = (ticket.author(world.design), groups.is_empty());
        if !is_empty {
            world.metrics.tried(ticket.job, start);
            world.metrics.was_busy(&author.name, time);
            world.commit(&author, groups);
        }
        world.views[self.view] = None;
        if !ticket.refresh(world) {
        } else if world.design.members[ticket.scheduler].queueing == Queueing::Strict {
            let survivor = Line::survivor(world, ticket);
            self.blocked_on = (is_empty && survivor.is_some()).then_some(seen);
            survivor.into_iter().for_each(|ticket| self.line.queue.push_front(ticket));
        } else {
            self.line.retry(world, ticket, seen);
        }
    }
}

impl Attempt {
    fn end(&self, world: &World) -> Duration {
        let has_nothing = self.decision.as_ref().is_some_and(|(groups, _)| groups.is_empty());
        self.start + self.time + if has_nothing { Duration::ZERO } else { world.design.commit_latency }
    }
}

impl Actor for SerialScheduler {
    fn act(&mut self, world: &mut World) -> bool {
        self.line.collect(world);
        match self.attempt.take_if(|attempt| attempt.end(world) <= world.now) {
            Some(attempt) => self.conclude(world, attempt),
            None => return self.attempt.is_none() && self.begin(world),
        }
        true
    }

    fn wake_at(&self, world: &World) -> Option<Duration> {
        self.attempt.iter().map(|attempt| attempt.end(world)).chain(self.line.next_retry()).min()
    }
}
