//! Runs a runtime or a simulation on threads of its own, which hand each round to the thread that called from Python.
//!
//! So a scheduler runs where its author expects: Ctrl-C interrupts it, a debugger stops in it, and no thread of Rust's ever
//! waits for Python's lock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use omega_core::{CancellationToken, Scheduler};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::convert::from_json;
use crate::errors::{error, message_of};
use crate::flags::Settings;
use crate::plan::Plan;
use crate::round::{Round, SharedMix, drop_round};

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

type Conclusion = Box<dyn FnOnce(Python) -> PyResult<Py<PyAny>> + Send>;

/// Waits for a message, and lets Python handle signals meanwhile. Returns `None` if no more can come.
pub fn receive<T: Send>(py: Python, receiver: &Receiver<T>) -> PyResult<Option<T>> {
    loop {
        match py.detach(|| receiver.recv_timeout(SIGNAL_CHECK_INTERVAL)) {
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            received => return Ok(received.ok()),
        }
    }
}

/// One instance of a Python scheduler.
struct Instance {
    policy: String,
    settings: Settings,
    /// What Python calls. Python makes it at the first round.
    scheduler: Mutex<Option<Py<PyAny>>>,
}

enum Event {
    Round(Turn),
    Done(Conclusion),
}

/// What a worker's threads know of the thread that waits for them.
#[derive(Clone)]
pub struct Caller {
    events: Sender<Event>,
    pub stop: CancellationToken,
}

impl Caller {
    /// Returns a scheduler whose rounds the caller decides.
    pub fn scheduler(&self, policy: &str, settings: Settings) -> RemoteScheduler {
        RemoteScheduler {
            caller: self.clone(),
            instance: Arc::new(Instance { policy: policy.into(), settings, scheduler: Mutex::default() }),
            mix: SharedMix::default(),
            round_time: Duration::ZERO,
            usage_period: None,
        }
    }

    /// Breaks off the work on this thread if the caller has gone.
    pub fn check(&self) {
        if self.stop.is_cancelled() {
            drop_round("it was interrupted".into());
        }
    }
}

pub struct RemoteScheduler {
    caller: Caller,
    instance: Arc<Instance>,
    mix: SharedMix,
    pub round_time: Duration,
    pub usage_period: Option<Duration>,
}

impl Scheduler for RemoteScheduler {
    fn schedule(&mut self, plan: &mut omega_core::Plan) {
        self.caller.check();
        let verdict = Round::lend(plan, &self.mix, |round| {
            let (done, verdict) = bounded(1);
            let turn = Turn { instance: self.instance.clone(), round: round.clone(), done };
            drop(self.caller.events.send(Event::Round(turn)));
            verdict.recv().unwrap_or_else(|_| Err("it was interrupted".into()))
        });
        verdict.unwrap_or_else(|reason| drop_round(reason));
    }

    fn round_time(&self) -> Duration {
        self.round_time
    }

    fn usage_period(&self) -> Option<Duration> {
        self.usage_period
    }
}

/// A round that waits for its decisions. As a `with` block it gives the plan, and an exception drops the round.
#[pyclass(frozen, module = "omega._native")]
pub struct Turn {
    instance: Arc<Instance>,
    round: Arc<Round>,
    done: Sender<Result<(), String>>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        drop(self.round.end());
    }
}

#[pymethods]
impl Turn {
    /// Returns the instance's scheduler. At its first round that is what `make(policy, settings)` returns.
    fn scheduler(&self, make: &Bound<PyAny>) -> PyResult<Py<PyAny>> {
        let (py, Instance { policy, settings, scheduler }) = (make.py(), &*self.instance);
        if let Some(made) = &*scheduler.lock() {
            return Ok(made.clone_ref(py));
        }
        let made = make.call1((policy, from_json(py, &settings.clone().into())?))?.unbind();
        Ok(scheduler.lock().insert(made).clone_ref(py))
    }

    fn __enter__(&self) -> Plan {
        Plan::of(&self.round)
    }

    #[pyo3(signature = (_kind, value, _traceback, /))]
    fn __exit__(&self, _kind: &Bound<PyAny>, value: &Bound<PyAny>, _traceback: &Bound<PyAny>) -> PyResult<()> {
        let ended = self.round.end();
        if !value.is_none() {
            drop(self.done.try_send(Err(PyErr::from_value(value.clone()).to_string())));
            return Ok(());
        }
        drop(self.done.try_send(ended.as_ref().map(drop).map_err(PyErr::to_string)));
        ended
    }
}

/// Work on other threads. Iterating gives the rounds that it needs decided.
#[pyclass(module = "omega._native")]
pub struct Worker {
    events: Receiver<Event>,
    stop: CancellationToken,
    /// What the work returned, once the iteration has ended.
    #[pyo3(get)]
    result: Option<Py<PyAny>>,
}

impl Worker {
    pub fn start<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        work: impl FnOnce(Caller) -> Result<T, String> + Send + 'static,
    ) -> PyResult<Worker> {
        let ((sender, events), stop) = (unbounded(), CancellationToken::new());
        let caller = Caller { events: sender.clone(), stop: stop.clone() };
        std::thread::Builder::new().name("omega".into()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(caller)));
            let outcome = outcome.unwrap_or_else(|panic| Err(format!("it has stopped: {}", message_of(&panic))));
            drop(sender.send(Event::Done(Box::new(|py| outcome.map_err(error)?.into_py_any(py)))));
        })?;
        Ok(Worker { events, stop, result: None })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

#[pymethods]
impl Worker {
    fn __iter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    fn __next__(&mut self, py: Python) -> PyResult<Option<Turn>> {
        match receive(py, &self.events)? {
            Some(Event::Round(turn)) => return Ok(Some(turn)),
            Some(Event::Done(conclude)) => self.result = Some(conclude(py)?),
            None => {}
        }
        self.events = bounded(0).1;
        Ok(None)
    }

    /// Asks the work to stop, and waits for that for up to `seconds`. Rounds that still come are dropped.
    #[pyo3(signature = (seconds = 0.0))]
    fn stop(&mut self, py: Python, seconds: f64) -> PyResult<()> {
        self.stop.cancel();
        let (events, deadline) =
            (std::mem::replace(&mut self.events, bounded(0).1), Instant::now() + crate::convert::duration(seconds)?);
        py.detach(|| while let Ok(Event::Round(_)) = events.recv_deadline(deadline) {});
        Ok(())
    }
}
