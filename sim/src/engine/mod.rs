//! One run: a cell, the things that happen to it, and those who act on it, on a virtual clock.
//!
//! Invariant: every placement is planned in a real `Plan` and judged by the real `CellState`. The engine adds only when
//! each happens, and on which view of the cell.

mod design;
mod gauge;
mod lending;
mod line;
mod metrics;
mod offers;
pub mod partitions;
mod rounds;
mod serial_scheduler;
mod usage;
mod world;

use std::sync::Arc;
use std::time::Duration;

use omega_cell::{CellState, Draft, Key, Timestamp};

pub use self::design::{Architecture, Commits, Conflicts, Design, Member, Queueing};
use self::lending::Agents;
pub use self::lending::Reclamation;
use self::line::Path;
pub use self::metrics::{Origin, RunMetrics};
use self::offers::Allocator;
use self::rounds::Rounds;
use self::serial_scheduler::SerialScheduler;
pub use self::usage::Usage;
use self::world::World;
use crate::{Error, Figures, Result, Run};

/// At one time. Each takes about a kilobyte in each copy of the cell.
pub const MAX_PODS: usize = 5_000_000;
/// Past this many steps with no time passing, none ever will.
const MAX_STEPS_AT_ONCE: usize = 10_000_000;

pub struct Setup {
    pub design: Design,
    pub cell: CellState,
    /// What the cell's clock shows at time zero.
    pub epoch: Timestamp,
    /// In order of time.
    pub inputs: Vec<(Duration, Input)>,
    /// Without it, the run ends when nothing more can happen.
    pub until: Option<Duration>,
    pub has_controllers: bool,
    /// Without it, nobody reads what pods use.
    pub reclamation: Option<Reclamation>,
    pub seed: u64,
    pub dice: fastrand::Rng,
}

pub enum Input {
    Job(Box<Job>),
    Edit(Edit),
}

/// Identical pods. One that is evicted or loses its node starts again from the beginning.
pub struct Job {
    pub pod: Draft,
    pub pods: usize,
    /// From each pod's own placement. `None` is for ever.
    pub duration: Option<Duration>,
    pub usage: Option<Arc<Usage>>,
}

pub enum Edit {
    /// Creates or updates.
    Apply(Vec<Draft>),
    /// Only if it is still there.
    Update(Box<Draft>),
    Remove(Key),
    /// A node goes, and its pods with it.
    Fail(Key),
}

trait Actor {
    /// Takes one step that is due, and says whether there was any.
    fn act(&mut self, world: &mut World) -> bool;

    /// When a step is due even if nobody else does anything.
    fn wake_at(&self, world: &World) -> Option<Duration>;

    /// Fills in what only it has measured of the whole cell.
    fn add_figures(&self, _cell: &mut Figures) {}
}

pub fn run(setup: Setup, keeps_placements: bool, progress: &mut dyn FnMut(f64)) -> Result<Run> {
    let Setup { design, cell, epoch, inputs, until, has_controllers, reclamation, seed, mut dice } = setup;
    let mut world = World::new(&design, cell, epoch, &inputs, until);
    world.metrics.keep_placements(keeps_placements);
    world.has_controllers = has_controllers;
    let mut actors = cast(&mut world, &inputs, &mut dice);
    if has_controllers {
        actors.push(Box::new(Rounds::controllers(&mut world, reclamation.is_none())?));
    }
    if let Some(reclamation) = reclamation {
        actors.push(Box::new(Agents::new(reclamation, seed)));
    }
    let mut steps_at_once = 0;
    loop {
        world.catch_up()?;
        let mut has_acted = false;
        for actor in &mut actors {
            has_acted |= actor.act(&mut world);
        }
        steps_at_once += 1;
        if steps_at_once > MAX_STEPS_AT_ONCE {
            return Err(Error(format!(
                "the clock stands still at {:?}; give decisions or commits some time",
                world.now
            )));
        } else if has_acted {
            continue;
        }
        let next = actors.iter().filter_map(|actor| actor.wake_at(&world)).chain(world.next_event()).min();
        match next.filter(|next| until.is_none_or(|until| *next <= until)) {
            Some(next) if next > world.now => (world.now, steps_at_once) = (next, 0),
            Some(_) => {}
            None => {
                let mut run = world.finish(seed);
                actors.iter().for_each(|actor| actor.add_figures(&mut run.cell));
                return Ok(run);
            }
        }
        progress(world.progress());
    }
}

fn cast(world: &mut World, inputs: &[(Duration, Input)], dice: &mut fastrand::Rng) -> Vec<Box<dyn Actor>> {
    let design = world.design;
    let pods = Vec::from_iter(inputs.iter().filter_map(|(_, input)| match input {
        Input::Job(job) => Some((&job.pod, job.pods)),
        Input::Edit(_) => None,
    }));
    let mut path =
        |index: usize| Path::new(&design.members[index], (design.members[index].policy)(&pods), dice.u64(..));
    let (all, mut actors) = (0..design.members.len(), Vec::<Box<dyn Actor>>::new());
    match design.architecture {
        Architecture::SinglePath => {
            let slowest =
                all.clone().max_by_key(|index| (design.members[*index].per_job, design.members[*index].per_pod));
            let paths = all.clone().map(|index| path(slowest.unwrap_or(index))).collect();
            actors.push(Box::new(SerialScheduler::monolith(world, paths)));
        }
        Architecture::MultiPath => actors.push(Box::new(SerialScheduler::monolith(world, all.map(path).collect()))),
        Architecture::Offers => actors.push(Box::new(Allocator::new(world, all.map(path).collect()))),
        Architecture::Shared | Architecture::Partitions => {
            for (index, member) in design.members.iter().enumerate() {
                for instance in 0..member.instances {
                    actors.push(match member.queueing {
                        Queueing::Rounds => Box::new(Rounds::scheduler(world, index, instance, path(index))),
                        Queueing::Jobs | Queueing::Strict => {
                            Box::new(SerialScheduler::parallel(world, index, path(index)))
                        }
                    });
                }
            }
        }
    }
    actors
}
