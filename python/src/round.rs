//! One round as Python sees it. The plan and each of its pods and nodes share one of these.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use omega_core::{CellState, Plan};
use omega_schedulers::policy::Mix;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::{Error, StaleError};
use crate::loan::{Access, Loan};

/// What `policy.batch` has learnt in the earlier rounds of one instance.
pub type SharedMix = Arc<Mutex<Mix>>;

pub struct Round {
    loan: Loan,
    is_over: AtomicBool,
    /// An exception that broke off a call of the library. That call is left half done, so the round must be dropped even
    /// if the scheduler catches the exception.
    failure: Mutex<Option<PyErr>>,
    /// The `with` blocks that are open, the innermost last.
    pub scopes: Mutex<Vec<crate::plan::OpenScope>>,
    pub mix: SharedMix,
}

/// Drops the round that is being decided on this thread, as a panic would, but prints nothing.
pub fn drop_round(reason: String) -> ! {
    resume_unwind(Box::new(reason))
}

pub fn stale() -> PyErr {
    StaleError::new_err(
        "this belongs to a round that is over; keep a pod's uid or a node's name, and look it up in the next plan",
    )
}

impl Round {
    /// Lends `plan` for as long as `decide` runs. The thread must not hold Python's lock.
    pub fn lend<T>(plan: &mut Plan, mix: &SharedMix, decide: impl FnOnce(&Arc<Round>) -> T) -> T {
        let (loan, is_over, failure, scopes) = Default::default();
        let round = Arc::new(Round { loan, is_over, failure, scopes, mix: mix.clone() });
        round.loan.lend(Access::Decide(plan), || decide(&round))
    }

    /// Ends the round for Python, and fails if its decisions cannot be kept.
    pub fn end(&self) -> PyResult<()> {
        self.is_over.store(true, Relaxed);
        let is_in_use = self.loan.borrow(|_| ()).is_none();
        let failure = self.failure.lock().take();
        match failure {
            Some(error) => Err(error),
            None if is_in_use => Err(Error::new_err("the round ended while another thread was using its plan")),
            None if self.scopes.lock().is_empty() => Ok(()),
            None => Err(Error::new_err("the round ended inside a `with` block of its plan; leave the block first")),
        }
    }

    pub fn check(&self) -> PyResult<()> {
        if self.is_over.load(Relaxed) { Err(stale()) } else { Ok(()) }
    }

    fn borrow<T>(&self, user: impl FnOnce(Access) -> Option<T>) -> PyResult<T> {
        self.check()?;
        // The second check is under the loan's lock, so that no use begins once `end` has found the loan unused.
        let outcome = self.loan.borrow(|access| self.check().map(|()| user(access)));
        outcome.ok_or_else(|| Error::new_err("another thread is using this plan"))??.ok_or_else(|| {
            Error::new_err("a score or a cost can only read pods and nodes, and a choice of a node cannot decide")
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(&CellState) -> T) -> PyResult<T> {
        self.borrow(|access| match access {
            Access::Decide(plan) => Some(read(plan.cell())),
            Access::Search(plan) => Some(read(plan.cell())),
            Access::Read(cell) => Some(read(cell)),
        })
    }

    pub fn search<T>(&self, search: impl FnOnce(&Plan) -> T) -> PyResult<T> {
        self.borrow(|access| match access {
            Access::Decide(plan) => Some(search(plan)),
            Access::Search(plan) => Some(search(plan)),
            Access::Read(_) => None,
        })
    }

    pub fn decide<T>(&self, decide: impl FnOnce(&mut Plan) -> T) -> PyResult<T> {
        if self.failure.lock().is_some() {
            return Err(Error::new_err("this round is dropped, since one of its callbacks has raised an exception"));
        }
        self.borrow(|access| match access {
            Access::Decide(plan) => Some(catch_unwind(AssertUnwindSafe(|| decide(plan))).map_err(|it| self.fail(it))),
            _ => None,
        })?
    }

    fn fail(&self, panic: Box<dyn Any + Send>) -> PyErr {
        let error = match panic.downcast::<PyErr>() {
            Ok(raised) => *raised,
            Err(panic) => Error::new_err(format!("the library panicked: {}", crate::errors::message_of(&panic))),
        };
        *self.failure.lock() = Some(Python::attach(|py| error.clone_ref(py)));
        error
    }

    /// Calls Python from inside [`Round::decide`], which then returns any exception.
    pub fn call_back<T>(&self, access: Access, call: impl FnOnce(Python) -> PyResult<T>) -> T {
        self.loan.lend(access, || Python::attach(call)).unwrap_or_else(|error| resume_unwind(Box::new(error)))
    }
}
