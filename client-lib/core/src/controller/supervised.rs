//! Calls a controller's code so that a panic in it costs only that call.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use omega_cell::{CellState, Object, Uid};

use super::Pass;
use crate::engine::panic_message;
use crate::metrics::AuthorMetrics;
use crate::{Controller, Delta};

pub(super) struct Supervised {
    controller: Box<dyn Controller>,
    name: String,
    metrics: AuthorMetrics,
    unshown_panics: u64,
    /// Whether panics are caught. A test should fail on a panic, but a live cell must go on with its other objects.
    pub(super) survives_panics: bool,
}

impl Supervised {
    pub(super) fn new(controller: Box<dyn Controller>, metrics: AuthorMetrics) -> Supervised {
        Supervised { name: controller.name().into(), controller, metrics, unshown_panics: 0, survives_panics: false }
    }

    /// Calls the controller. If it panics, the error is the panic's message.
    fn call<T>(&mut self, call: impl FnOnce(&mut dyn Controller) -> T) -> Result<T, String> {
        catch_unwind(AssertUnwindSafe(|| call(&mut *self.controller))).map_err(|panic| {
            if !self.survives_panics {
                resume_unwind(panic);
            }
            self.metrics.panics.inc();
            panic_message(&panic)
        })
    }

    /// Calls the controller, and returns the default if it panics. These calls are also made for objects that the
    /// controller does not handle, so the panic is logged and not reported on any object.
    fn call_or_default<T: Default>(&mut self, method: &str, call: impl FnOnce(&mut dyn Controller) -> T) -> T {
        self.call(call).unwrap_or_else(|message| {
            self.unshown_panics += 1;
            if self.unshown_panics.is_power_of_two() {
                tracing::error!(author = self.name, count = self.unshown_panics, "`{method}` panicked: {message}");
            }
            T::default()
        })
    }

    pub(super) fn reconcile(&mut self, pass: &mut Pass) -> Result<(), String> {
        self.call(|controller| controller.reconcile(pass))
    }

    pub(super) fn handles(&mut self, object: &Object) -> bool {
        self.call_or_default("handles", |controller| controller.handles(object))
    }

    pub(super) fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        self.call_or_default("affected_by", |controller| controller.affected_by(delta, cell))
    }

    pub(super) fn usage_period(&mut self) -> Option<Duration> {
        self.call_or_default("usage_period", |controller| controller.usage_period())
    }
}
