//! Lends a borrowed plan to Python, whose objects have no lifetimes. All of the crate's unsafe code is here.
//!
//! Invariant: a pointer is in the loan only while the call that lent it is on its thread's stack, and whoever uses it
//! holds the lock and has taken it out. So no two users overlap, and the lender cannot return during a use.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;

use omega_core::{CellState, Plan};
use parking_lot::ReentrantMutex;

/// What a borrower may do.
pub enum Access<'a, 'plan> {
    Decide(&'a mut Plan<'plan>),
    /// It may search the plan, as a function that chooses a node does.
    Search(&'a Plan<'plan>),
    /// It may read the cell, as a score does.
    Read(&'a CellState),
}

#[derive(Clone, Copy)]
enum Pointer {
    Decide(NonNull<Plan<'static>>),
    Search(NonNull<Plan<'static>>),
    Read(NonNull<CellState>),
}

// SAFETY: A plan has cells that two threads must not use at once, but nothing that is tied to one thread. The lender does
// not touch it while it is lent, and the lock orders the borrowers. The only code in a plan is a cost of victims, which
// in this crate is always `Send`.
unsafe impl Send for Pointer {}

#[derive(Default)]
pub struct Loan(ReentrantMutex<Cell<Option<Pointer>>>);

/// Puts back what the loan held, also during a panic. It waits for any other thread that is using the loan.
struct Restore<'a>(&'a Loan, Option<Pointer>);

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        self.0.0.lock().set(self.1);
    }
}

impl Loan {
    /// Grants `access` for as long as `borrower` runs. A user of the loan may lend it on.
    pub fn lend<T>(&self, access: Access, borrower: impl FnOnce() -> T) -> T {
        let pointer = match access {
            Access::Decide(plan) => Pointer::Decide(NonNull::from(plan).cast()),
            Access::Search(plan) => Pointer::Search(NonNull::from(plan).cast()),
            Access::Read(cell) => Pointer::Read(NonNull::from(cell)),
        };
        let _restore = Restore(self, self.0.lock().replace(Some(pointer)));
        borrower()
    }

    /// Calls `user` with what is lent. Returns `None` if nothing is, or if it is in use.
    pub fn borrow<T>(&self, user: impl FnOnce(Access) -> T) -> Option<T> {
        let lock = self.0.try_lock()?;
        let pointer = lock.take()?;
        let _restore = Restore(self, Some(pointer));
        // SAFETY: By the invariant the reference that `lend` was given is alive and unused, and this is its only user.
        // `user` must accept any lifetimes, so it can neither keep a reference nor put a shorter one into the plan.
        let access = unsafe {
            match pointer {
                Pointer::Decide(mut plan) => Access::Decide(plan.as_mut()),
                Pointer::Search(plan) => Access::Search(plan.as_ref()),
                Pointer::Read(cell) => Access::Read(cell.as_ref()),
            }
        };
        Some(user(access))
    }
}
