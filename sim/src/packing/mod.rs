//! How tightly a policy packs a list of pods that never end.

mod compact;
mod pack;

use std::path::Path;

use omega_cell::{Author, CellState, Draft, Key, Role, Timestamp, Uid};
use omega_core::Scheduler;
use omega_core::runtime::{DryRun, keeping_state};
use serde_json::json;

pub use self::compact::Compaction;
pub use self::pack::Packing;
use crate::objects::{self, EPOCH};
use crate::simulator::Policy;
use crate::trace::{Text, openb};
use crate::{Error, Result};

const SCHEDULER: &str = "packer";

/// A list of nodes and a list of pods.
pub struct PackingInput {
    nodes: Vec<Draft>,
    tasks: Vec<openb::Task>,
    /// The pod for each task.
    pods: Vec<Draft>,
}

impl PackingInput {
    /// Reads two CSV files in the format of Alibaba's GPU trace of 2023, plain or gzipped.
    pub fn read(nodes: impl AsRef<Path>, pods: impl AsRef<Path>) -> Result<PackingInput> {
        let (nodes, tasks) =
            (openb::nodes(&Text::read(nodes.as_ref())?)?, openb::tasks(&Text::read(pods.as_ref())?, false)?);
        let pod = |task: &openb::Task| task.pod(Key::pod("default", &*task.name), json!({"schedulerName": SCHEDULER}));
        Ok(PackingInput { nodes, pods: tasks.iter().map(pod).collect(), tasks })
    }
}

/// A cell with a single scheduler, so that there are no races.
struct Packer {
    cell: CellState,
    scheduler: Box<dyn Scheduler>,
    rng: fastrand::Rng,
    clock: Timestamp,
}

impl Packer {
    fn new(input: &PackingInput, nodes: impl IntoIterator<Item = Draft>, policy: &Policy, seed: u64) -> Result<Packer> {
        let mut cell = CellState::default();
        objects::create(&mut cell, nodes).map_err(Error)?;
        let scheduler = keeping_state(policy(&Vec::from_iter(input.pods.iter().map(|pod| (pod, 1)))));
        Ok(Packer { cell, scheduler, rng: fastrand::Rng::with_seed(seed), clock: EPOCH })
    }

    /// Offers pods that arrive together, a second after the previous ones. Returns those that got no node, and removes
    /// them from the cell.
    fn offer(&mut self, pods: impl IntoIterator<Item = Draft>) -> Result<Vec<Key>> {
        self.clock = self.clock + std::time::Duration::from_secs(1);
        let (mut pods, seeds) =
            (objects::create(&mut self.cell, pods).map_err(Error)?, std::iter::repeat_with(|| self.rng.u64(..)));
        let groups =
            DryRun::new(&mut self.cell, self.clock, false).decide(SCHEDULER, &mut *self.scheduler, &pods, seeds);
        objects::apply(&mut self.cell, &Author::new(Role::Scheduler, SCHEDULER), groups, self.clock);
        pods.retain(|pod: &Uid| self.cell.object(*pod).is_some_and(|pod| pod.is_waiting()));
        let record = objects::apply(&mut self.cell, &objects::operator(), objects::removal(pods), self.clock);
        Ok(record.effects().map(|effect| effect.key.clone()).collect())
    }
}
