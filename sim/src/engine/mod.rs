//! Executes one run on a virtual clock: a cell, its inputs, and the schedulers, controllers and agents that act on it.
//!
//! Invariant: every placement is planned in a real `Plan` and judged by the real `CellState`. The engine decides only
//! when each happens, and on which view of the cell.

mod design;
mod gauge;
mod job_queue;
mod lending;
mod lifetimes;
mod metrics;
mod offers;
mod pace;
pub mod partitions;
mod rounds;
mod run_state;
mod serial_scheduler;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use omega_cell::{CellState, Draft, GANG_LABEL, Key, Name, Timestamp};

pub use self::design::{Architecture, Commits, Conflicts, Design, Queueing, SchedulerConfig};
use self::job_queue::PolicyRunner;
use self::lending::Agents;
pub use self::lending::Reclamation;
pub use self::lifetimes::Lifetime;
pub use self::metrics::{Origin, RunMetrics};
use self::offers::Allocator;
pub use self::pace::Pace;
use self::rounds::Rounds;
use self::run_state::RunState;
use self::serial_scheduler::SerialScheduler;
pub use self::usage::Usage;
use crate::simulator::Details;
use crate::{Error, Figures, Result, Run};

/// The limit on pods that exist at one time. Each takes about a kilobyte in each copy of the cell.
pub const MAX_PODS: usize = 5_000_000;
/// After this many steps with no time passing, the run is taken to be stuck.
const MAX_STEPS_AT_ONCE: usize = 10_000_000;

pub struct Setup {
    pub design: Design,
    pub cell: CellState,
    /// What the cell's clock shows at time zero.
    pub epoch: Timestamp,
    /// The inputs, in order of time.
    pub inputs: Vec<(Duration, Input)>,
    /// The end of the run. If it is `None`, the run ends when nothing more can happen.
    pub until: Option<Duration>,
    pub has_controllers: bool,
    /// If this is `None`, the pods' usage is not simulated.
    pub reclamation: Option<Reclamation>,
    pub seed: u64,
    pub rng: fastrand::Rng,
}

pub enum Input {
    Job(Box<Job>),
    Edit(Edit),
}

/// A set of identical pods. A pod that is evicted or loses its node starts again, from the beginning unless its `pace`
/// says otherwise.
pub struct Job {
    /// The job's number or name in its trace.
    pub id: Name,
    pub pod: Draft,
    pub pods: usize,
    /// How long each pod runs from its own placement. `None` means for ever. The pods do not show it to any policy.
    pub duration: Option<Duration>,
    pub usage: Option<Arc<Usage>>,
    pub pace: Option<Arc<Pace>>,
}

impl Job {
    fn pods_needed_at_once(&self) -> usize {
        if self.pod.labels.get(GANG_LABEL).is_some() { self.pods } else { 1 }
    }
}

pub enum Edit {
    /// Creates or updates these objects.
    Apply(Vec<Draft>),
    /// Updates an object if it still exists.
    Update(Box<Draft>),
    Remove(Key),
    /// Removes a node and its pods.
    Fail(Key),
}

trait Actor {
    /// Takes one step if one is due, and returns whether it did.
    fn act(&mut self, state: &mut RunState) -> bool;

    /// Returns when the next step is due, even if no other actor does anything.
    fn wake_at(&self, state: &RunState) -> Option<Duration>;

    /// Fills in the figures of the whole cell that only this actor measures.
    fn add_figures(&self, _cell: &mut Figures) {}
}

pub fn run(setup: Setup, details: Details, progress: &mut dyn FnMut(f64)) -> Result<Run> {
    let Setup { design, cell, epoch, inputs, until, has_controllers, reclamation, seed, mut rng } = setup;
    let mut state = RunState::new(&design, cell, epoch, &inputs, until);
    state.metrics.keep(details);
    state.has_controllers = has_controllers;
    let mut actors = create_schedulers(&mut state, &inputs, &mut rng);
    if has_controllers {
        actors.push(Box::new(Rounds::controllers(&mut state, reclamation.is_none())?));
    }
    if let Some(reclamation) = reclamation {
        actors.push(Box::new(Agents::new(reclamation, seed)));
    }
    let mut steps_at_once = 0;
    loop {
        state.catch_up()?;
        let mut has_acted = false;
        for actor in &mut actors {
            has_acted |= actor.act(&mut state);
        }
        steps_at_once += 1;
        if steps_at_once > MAX_STEPS_AT_ONCE {
            return Err(Error(format!(
                "the clock stands still at {:?}; give decisions or commits some time",
                state.now
            )));
        } else if has_acted {
            continue;
        }
        let next = actors.iter().filter_map(|actor| actor.wake_at(&state)).chain(state.next_event()).min();
        match next.filter(|next| until.is_none_or(|until| *next <= until)) {
            Some(next) if next > state.now => (state.now, steps_at_once) = (next, 0),
            Some(_) => {}
            None => {
                let mut run = state.finish(seed);
                actors.iter().for_each(|actor| actor.add_figures(&mut run.cell));
                return Ok(run);
            }
        }
        progress(state.progress());
    }
}

fn create_schedulers(
    state: &mut RunState,
    inputs: &[(Duration, Input)],
    rng: &mut fastrand::Rng,
) -> Vec<Box<dyn Actor>> {
    let design = state.design;
    let pods = Vec::from_iter(inputs.iter().filter_map(|(_, input)| match input {
        Input::Job(job) => Some((&job.pod, job.pods)),
        Input::Edit(_) => None,
    }));
    let mut runner = |index: usize| {
        PolicyRunner::new(&design.schedulers[index], (design.schedulers[index].policy)(&pods), rng.u64(..))
    };
    let (all, mut actors) = (0..design.schedulers.len(), Vec::<Box<dyn Actor>>::new());
    match design.architecture {
        Architecture::SinglePath => {
            let slowest =
                all.clone().max_by_key(|index| (design.schedulers[*index].per_job, design.schedulers[*index].per_pod));
            let runners = all.clone().map(|index| runner(slowest.unwrap_or(index))).collect();
            actors.push(Box::new(SerialScheduler::monolith(state, runners)));
        }
        Architecture::MultiPath => actors.push(Box::new(SerialScheduler::monolith(state, all.map(runner).collect()))),
        Architecture::Offers => actors.push(Box::new(Allocator::new(state, all.map(runner).collect()))),
        Architecture::Shared | Architecture::Partitions => {
            for (index, config) in design.schedulers.iter().enumerate() {
                for instance in 0..config.instances {
                    actors.push(match config.queueing {
                        Queueing::Rounds => Box::new(Rounds::scheduler(state, index, instance, runner(index))),
                        Queueing::Jobs | Queueing::Strict => {
                            Box::new(SerialScheduler::parallel(state, index, runner(index)))
                        }
                    });
                }
            }
        }
    }
    actors
}
