//! Two-level scheduling as in Mesos: an allocator locks all that is free, and offers it to one scheduler at a time.

use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{Group, Resources, Revision, Uid};
use omega_core::runtime::DryRun;

use super::Actor;
use super::line::{Line, Path, Ticket};
use super::world::World;
use crate::objects;

pub struct Allocator {
    /// By scheduler. One wants offers while its queue is not empty.
    frameworks: Vec<(Line, Path)>,
    timer: Option<Duration>,
    releases_seen: u64,
    open: Vec<Offer>,
}

/// One that has been made and not yet answered.
struct Offer {
    locked: Vec<(Uid, Resources)>,
    answer_at: Duration,
    seen: Revision,
    /// Each job with the pods that are to be placed.
    decisions: Vec<(Ticket, Vec<Group>)>,
}

impl Allocator {
    pub fn new(world: &mut World, paths: Vec<Path>) -> Allocator {
        let frameworks = paths.into_iter().enumerate().map(|(index, path)| (Line::new(world, [index]), path)).collect();
        Allocator { frameworks, timer: None, releases_seen: 0, open: Vec::new() }
    }

    /// What other offers have locked looks taken while this one is decided.
    fn allocate(&mut self, world: &mut World) {
        let wanting = (0..self.frameworks.len()).filter(|index| !self.frameworks[*index].0.queue.is_empty());
        let share = |index: &usize| world.metrics.dominant_share(*index);
        let Some(framework) = wanting.min_by(|a, b| share(a).total_cmp(&share(b))) else { return };
        let mut locked = HashMap::<Uid, Resources>::default();
        for (node, room) in self.open.iter().flat_map(|offer| &offer.locked) {
            locked.entry(*node).or_default().add(room);
        }
        locked.iter().for_each(|(node, room)| world.cell.withhold(*node, room, true));
        let (offer, retries) = self.decide(world, framework);
        locked.iter().for_each(|(node, room)| world.cell.withhold(*node, room, false));
        self.open.extend(offer);
        let seen = world.cell.counters().last_change;
        // What failed while room was locked may fit when it is not, even if the cell has not changed.
        let seen = if locked.is_empty() { seen } else { Revision(0) };
        retries.into_iter().for_each(|ticket| self.frameworks[framework].0.retry(world, ticket, seen));
    }

    /// Returns the offer, if there is enough for one, and what is left of the jobs that it was tried on.
    fn decide(&mut self, world: &mut World, framework: usize) -> (Option<Offer>, Vec<Ticket>) {
        let (design, clock, (line, path)) = (world.design, world.clock(), &mut self.frameworks[framework]);
        let nodes = world.cell.nodes().iter().filter(|node| node.free().cpu > 0 || node.free().memory > 0);
        let locked = Vec::from_iter(nodes.map(|node| (node.id(), node.free().clone())));
        let mut left = Resources::default();
        locked.iter().for_each(|(_, room)| left.add(room));
        if left.cpu < design.min_offer_millicores.max(1) {
            return (None, Vec::new());
        }
        line.queue.retain_mut(|ticket| ticket.refresh(world));
        let (arrival, seen, has_memory) =
            (world.now + design.offer_latency, world.cell.counters().last_change, left.memory > 0);
        let (mut time, mut decisions, mut retries) = (Duration::ZERO, Vec::new(), Vec::new());
        let mut dry_run = DryRun::new(&mut world.cell, clock, false);
        while left.cpu > 0
            && (left.memory > 0 || !has_memory)
            && let Some(mut ticket) = line.queue.pop_front()
        {
            let (groups, own_time) =
                (path.decide(&mut dry_run, design, &ticket), path.pace.time_for(1, ticket.pods.len()));
            objects::placed_by(&groups)
                .filter_map(|pod| dry_run.cell().object(pod))
                .for_each(|pod| left.subtract(pod.requests()));
            time += own_time;
            if !groups.is_empty() {
                world.metrics.tried(ticket.job, arrival);
                world.metrics.was_busy(&design.members[framework].name, own_time);
                let mut sent = ticket.clone();
                sent.pods = objects::placed_by(&groups).collect();
                ticket.strike(&groups);
                decisions.push((sent, groups));
            }
            retries.extend(Some(ticket).filter(|ticket| !ticket.pods.is_empty()));
        }
        (Some(Offer { locked, answer_at: arrival + time + design.commit_latency, seen, decisions }), retries)
    }

    /// Locks prevent conflicts, but a node may have failed meanwhile.
    fn answer(&mut self, world: &mut World, offer: Offer) {
        for (mut ticket, groups) in offer.decisions {
            world.commit(&ticket.author(world.design), groups);
            if ticket.refresh(world) {
                self.frameworks[ticket.scheduler].0.retry(world, ticket, offer.seen);
            }
        }
    }
}

impl Actor for Allocator {
    fn act(&mut self, world: &mut World) -> bool {
        let now = world.now;
        let mut has_news = std::mem::replace(&mut self.releases_seen, world.metrics.releases) != world.metrics.releases;
        for (line, _) in &mut self.frameworks {
            has_news |= line.collect(world);
        }
        for offer in Vec::from_iter(self.open.extract_if(.., |offer| offer.answer_at <= now)) {
            self.answer(world, offer);
            has_news = true;
        }
        let is_due = self.timer.take_if(|timer| *timer <= now).is_some();
        if is_due {
            self.allocate(world);
        }
        if has_news {
            self.timer.get_or_insert(now + world.design.offer_interval);
        }
        has_news || is_due
    }

    fn wake_at(&self, _: &World) -> Option<Duration> {
        let retries = self.frameworks.iter().filter_map(|(line, _)| line.next_retry());
        retries.chain(self.open.iter().map(|offer| offer.answer_at)).chain(self.timer).min()
    }
}
