//! The test kit. Its schedulers run on the caller's thread.

mod cell;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};
use std::time::Duration;

use omega_core::Scheduler;
use omega_core::testing::ReadyCheck;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub use self::cell::TestCell;
use crate::errors::message_of;
use crate::plan::Plan;
use crate::round::{Round, SharedMix, drop_round};

thread_local! {
    /// Whether a panic on this thread will become an exception, and so need not be printed.
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
}

/// Runs a part of the kit without Python's lock. The kit panics on bad input, which becomes a `ValueError`.
fn call_kit<T: Send>(py: Python, call: impl FnOnce() -> T + Send) -> PyResult<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !IS_CAUGHT.get() {
                print(panic);
            }
        }));
    });
    let was_caught = IS_CAUGHT.replace(true);
    let outcome = py.detach(|| catch_unwind(AssertUnwindSafe(call)));
    IS_CAUGHT.set(was_caught);
    outcome.map_err(|panic| PyValueError::new_err(message_of(&panic).to_owned()))
}

/// The exception of a scheduler, on its way through the kit to the test.
#[derive(Clone, Default)]
struct Raised(Arc<Mutex<Option<PyErr>>>);

impl Raised {
    fn catch<T>(&self, call: impl FnOnce(Python) -> PyResult<T>) -> T {
        Python::attach(|py| {
            call(py).map_err(|error| {
                let message = error.to_string();
                *self.0.lock() = Some(error);
                message
            })
        })
        .unwrap_or_else(|message| drop_round(message))
    }

    fn take(&self) -> Option<PyErr> {
        self.0.lock().take()
    }
}

struct LocalScheduler {
    decide: Py<PyAny>,
    raised: Raised,
    mix: SharedMix,
    usage_period: Option<Duration>,
}

impl LocalScheduler {
    fn new(decide: Py<PyAny>, raised: &Raised) -> LocalScheduler {
        LocalScheduler { decide, raised: raised.clone(), mix: SharedMix::default(), usage_period: None }
    }

    fn call(&self, plan: &mut omega_core::Plan) -> Py<PyAny> {
        Round::lend(plan, &self.mix, |round| {
            self.raised.catch(|py| {
                let (returned, ended) = (self.decide.call1(py, (Plan::of(round),)), round.end());
                returned.and_then(|value| ended.map(|()| value))
            })
        })
    }
}

impl Scheduler for LocalScheduler {
    fn schedule(&mut self, plan: &mut omega_core::Plan) {
        self.call(plan);
    }

    fn usage_period(&self) -> Option<Duration> {
        self.usage_period
    }
}

/// The flaw, the seed, the summary and the story of a finding.
type Found = (String, u64, String, Vec<String>);

/// Runs a ready check on the schedulers that `make` returns. Returns what it found, and the exception that was the cause.
#[pyfunction]
pub fn check_ready(
    py: Python,
    name: &str,
    make: Py<PyAny>,
    seeds: Vec<u64>,
    allow_waiting: bool,
) -> PyResult<(Option<Found>, Option<PyErr>)> {
    let raised = Raised::default();
    let checked = call_kit(py, || {
        let make = || LocalScheduler::new(raised.catch(|py| make.call0(py)), &raised);
        let check = ReadyCheck::new(name, make).seeds(seeds);
        let finding = if allow_waiting { check.allow_waiting() } else { check }.run().err();
        finding.map(|it| (it.flaw().to_string(), it.seed(), it.summary().into(), it.story().to_vec()))
    });
    match (checked, raised.take()) {
        (Ok(found), cause) => Ok((found, cause)),
        (Err(error), cause) => Err(cause.unwrap_or(error)),
    }
}
