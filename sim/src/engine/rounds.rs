//! The runtime of a live cell: it follows the store in a copy of its own, and plans while earlier rounds commit.

use std::collections::VecDeque;
use std::time::Duration;

use omega_core::runtime::{Proposal, Runtime, shared_seat};

use super::line::{Pace, Path};
use super::metrics::Origin;
use super::world::World;
use super::{Actor, Conflicts};
use crate::{Result, objects};

/// When nothing else can happen any more, a scheduler that only sets alarms gets this long to place something.
const PATIENCE: Duration = Duration::from_secs(600);
/// A simulation has nothing to collect, and this one would take the pods of generated jobs for orphans.
const COLLECTOR: &str = "garbage-collector";
const LENDING: &str = "lending";

pub struct Rounds {
    runtime: Runtime,
    /// Controllers take no time.
    pace: Pace,
    inbox: usize,
    view: usize,
    busy_until: Duration,
    has_news: bool,
    /// With the time at which each reaches the store.
    flights: VecDeque<(Duration, Proposal)>,
}

impl Rounds {
    fn new(world: &mut World, mut runtime: Runtime, pace: Pace) -> Rounds {
        runtime.load(&world.cell);
        let (inbox, view) = (world.inboxes.len(), world.views.len());
        world.inboxes.push(Vec::new());
        world.views.push(None);
        Rounds { runtime, pace, inbox, view, busy_until: Duration::ZERO, has_news: true, flights: VecDeque::new() }
    }

    /// Several instances divide the jobs, as with `--share`.
    pub fn scheduler(world: &mut World, index: usize, instance: usize, mut path: Path) -> Rounds {
        let member = &world.design.members[index];
        let seat = (member.instances > 1).then(|| shared_seat(&member.name, instance));
        seat.iter().for_each(|seat| world.write(vec![omega_cell::Group::new().create(seat.clone())], Origin::Alone));
        let is_coarse = world.design.conflicts == Conflicts::Coarse;
        Rounds::new(
            world,
            Runtime::scheduler(&member.name, path.policy, is_coarse, seat.as_ref(), path.dice.u64(..)),
            path.pace,
        )
    }

    /// They must not lend where the simulation's own agents do.
    pub fn controllers(world: &mut World, may_lend: bool) -> Result<Rounds> {
        let is_wanted = |name: &str| name != COLLECTOR && (may_lend || name != LENDING);
        let controllers = omega_controllers::all().into_iter().filter(|controller| is_wanted(controller.name()));
        Ok(Rounds::new(world, Runtime::controllers(controllers.collect())?, Pace::default()))
    }

    fn alarm(&self, world: &World) -> Option<Duration> {
        let alarm = self.runtime.wake_at().map(|clock| world.time_of(clock));
        alarm.filter(|alarm| !world.is_spent() || *alarm <= world.changed_at + PATIENCE)
    }

    fn launch(&mut self, world: &mut World, proposals: Vec<Proposal>) {
        let pods = Vec::from_iter(proposals.iter().flat_map(|it| objects::placed_by(&it.transaction.groups)));
        let mut jobs = Vec::from_iter(pods.iter().filter_map(|pod| world.metrics.job_of(*pod)));
        jobs.sort_unstable();
        jobs.dedup();
        jobs.iter().for_each(|job| world.metrics.tried(*job, world.now));
        let time = self.pace.time_for(jobs.len(), pods.len());
        if !jobs.is_empty() {
            world.metrics.was_busy(&proposals[0].author.name, world.clip(time));
        }
        self.busy_until = world.now + time;
        self.flights.extend(proposals.into_iter().map(|it| (self.busy_until + world.design.commit_latency, it)));
    }
}

impl Actor for Rounds {
    fn act(&mut self, world: &mut World) -> bool {
        let now = world.now;
        let is_due =
            self.has_news || !world.inboxes[self.inbox].is_empty() || self.alarm(world).is_some_and(|it| it <= now);
        if let Some((_, proposal)) = self.flights.pop_front_if(|(arrival, _)| *arrival <= now) {
            let record = world.commit(&proposal.author, proposal.transaction.groups.clone());
            self.runtime.answer(&proposal, &world.cell, &record);
            self.has_news = true;
        } else if is_due && self.busy_until <= now {
            self.runtime.follow(world.cell.revision(), std::mem::take(&mut world.inboxes[self.inbox]));
            let proposals = self.runtime.step(world.clock());
            self.has_news = proposals.is_some();
            proposals.into_iter().for_each(|proposals| self.launch(world, proposals));
        } else {
            return false;
        }
        world.views[self.view] = self.flights.front().map(|(_, proposal)| proposal.transaction.planned_on);
        true
    }

    fn wake_at(&self, world: &World) -> Option<Duration> {
        let turn = if self.busy_until > world.now { Some(self.busy_until) } else { self.alarm(world) };
        turn.into_iter().chain(self.flights.front().map(|(arrival, _)| *arrival)).min()
    }
}
