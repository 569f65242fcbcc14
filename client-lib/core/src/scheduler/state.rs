//! A small value that a scheduler keeps in the store, so that the next instance goes on where this one stopped.

use std::time::Duration;

use omega_cell::{Body, CellState, Draft, Group, Invalid, Key, Operation, Timestamp, kind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Plan, Scheduler};

const MAX_STATE_BYTES: usize = 64 << 10;
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

fn key(scheduler: &str) -> Key {
    Key::new(kind::SCHEDULER_STATE, "", scheduler)
}

impl Plan<'_> {
    /// Returns what this scheduler last gave to [`Plan::set_state`], also if that was before a restart or in another
    /// instance. It is `None` if there is none, or if that is no `T`.
    pub fn state<T: DeserializeOwned>(&self) -> Option<T> {
        let stored = || self.cell.get(&key(self.scheduler())).map(|object| object.body());
        let body = self.decided.state.as_ref().or(self.queue.state.unsaved.as_ref()).or_else(stored)?;
        serde_json::from_value(body.to_value()["spec"]["value"].take()).ok()
    }

    /// Keeps a value of up to 64 KiB as JSON. It goes to the store in the transaction of this round's decisions, and
    /// stays whether or not those win their races. Instances that share the jobs overwrite each other's.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.round("mine", |plan| plan.set_state(&[4, 2])).unwrap();
    /// assert_eq!(cell.round("mine", |plan| plan.state()), Some([4, 2]));
    /// assert_eq!(cell.round("other", |plan| plan.state::<[u8; 2]>()), None);
    /// ```
    pub fn set_state(&mut self, state: &impl Serialize) -> Result<(), Invalid> {
        let value = serde_json::to_value(state)
            .map_err(|error| Invalid::new(error.to_string(), "keep only what JSON can hold"))?;
        match value.to_string().len() {
            ..=MAX_STATE_BYTES => {
                self.decided.state = Some(json!({"apiVersion": "omega/v1", "spec": {"value": value}}).into());
                Ok(())
            }
            bytes => {
                Err(Invalid::new(format!("the state has {bytes} bytes"), format!("keep it within {MAX_STATE_BYTES}")))
            }
        }
    }
}

/// Returns a scheduler whose state lasts from round to round in memory, for rounds that write to no store.
pub fn keeping_state(scheduler: Box<dyn Scheduler>) -> Box<dyn Scheduler> {
    Box::new(KeepsState { scheduler, state: None })
}

struct KeepsState {
    scheduler: Box<dyn Scheduler>,
    state: Option<Body>,
}

impl Scheduler for KeepsState {
    fn schedule(&mut self, plan: &mut Plan) {
        plan.decided.state = self.state.clone();
        self.scheduler.schedule(plan);
        self.state = plan.decided.state.clone();
    }
}

/// Whether a group of a round writes the state. All its other groups are about pods.
pub(super) fn writes_state(group: &Group) -> bool {
    matches!(group.operations.first(), Some(Operation::Create(_) | Operation::Update { .. }))
}

/// The latest state, until the mirror shows it.
#[derive(Default)]
pub(super) struct StateWriter {
    unsaved: Option<Body>,
    /// When it is sent, or sent again.
    pub(super) due: Option<Timestamp>,
}

impl StateWriter {
    pub(super) fn set(&mut self, cell: &CellState, scheduler: &str, state: Body, now: Timestamp) {
        if self.unsaved.as_ref().or(cell.get(&key(scheduler)).map(|object| object.body())) != Some(&state) {
            (self.unsaved, self.due) = (Some(state), Some(now));
        }
    }

    /// Forgets the state if the mirror shows it. No write of it may be in flight.
    pub(super) fn confirm(&mut self, cell: &CellState, scheduler: &str) {
        if self.unsaved.as_ref() == cell.get(&key(scheduler)).map(|object| object.body()) {
            *self = StateWriter::default();
        }
    }

    pub(super) fn write(&mut self, cell: &CellState, scheduler: &str, now: Timestamp) -> Option<Group> {
        let state = self.unsaved.clone().filter(|_| self.due.is_some_and(|due| due <= now))?;
        self.due = Some(now + RETRY_INTERVAL);
        let draft = Draft::new(key(scheduler), state);
        Some(match cell.get(&draft.key) {
            Some(stored) => Group::new().update(stored.uid(), draft),
            None => Group::new().create(draft),
        })
    }
}
