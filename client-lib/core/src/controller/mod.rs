//! Controllers: one function from an object and the cell to one group, and the runtime that does the rest.

mod conditions;
mod core;
mod main;
mod pass;
mod retry;
mod supervised;
mod throttled;
mod trial;
mod work_queue;
mod worker;

use std::time::Duration;

use omega_cell::{CellState, Object, Uid};

pub(crate) use self::core::ControllerCore;
pub use self::main::run_controller;
pub use self::pass::Pass;
use crate::{Client, Delta, Result, Running, engine};

/// Brings the cell closer to what objects of some sort ask for.
///
/// A pass commits only if the object's spec and status are as the controller read them, and it always writes that
/// status. So a stale mirror or a second instance cannot create or count a child twice, and a controller needs no
/// memory of what it has asked for.
///
/// If an object's passes keep being refused, or panic, the runtime says so in its `status.conditions`, and goes on
/// with the other objects.
///
/// ```
/// use omega_client::testing::{TestCell, pod};
/// use omega_client::{Controller, Object, Pass};
///
/// /// Gives each `Greeter` one pod.
/// struct Greeters;
///
/// impl Controller for Greeters {
///     fn name(&self) -> &str { "greeters" }
///     fn handles(&self, object: &Object) -> bool { object.key().kind == "Greeter" }
///     fn reconcile(&mut self, pass: &mut Pass) {
///         if pass.children().is_empty() {
///             pass.create_child(pod(pass.object().name()));
///         }
///     }
/// }
///
/// let mut cell = TestCell::new();
/// cell.add_controllers(vec![Box::new(Greeters)]);
/// cell.apply("{apiVersion: example.com/v1, kind: Greeter, metadata: {name: hello}}").settle();
/// assert_eq!(cell.pod("hello").owner().unwrap().kind, "Greeter");
/// ```
pub trait Controller: Send + 'static {
    /// Returns the controller's name, as the journal shows it.
    fn name(&self) -> &str;

    /// Whether this object is one to reconcile.
    fn handles(&self, object: &Object) -> bool;

    /// Reconciles one object. The runtime calls it when the object or one of its children has changed, when its owner
    /// or its node has come or gone, and after each pass that did something. When all is as it should be, it must do
    /// nothing.
    fn reconcile(&mut self, pass: &mut Pass);

    /// Names further objects that need a pass after this change, such as those that refer to its object by name.
    ///
    /// It sees every change in the cell, so it should be quick. When the controller starts, it sees each object as new.
    /// `cell` may show later changes too.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Body, CellState, Controller, Delta, Object, Pass, Uid};
    ///
    /// /// Keeps the number of nodes in the status of each `Census`.
    /// struct Censuses;
    ///
    /// impl Controller for Censuses {
    ///     fn name(&self) -> &str { "censuses" }
    ///     fn handles(&self, object: &Object) -> bool { object.key().kind == "Census" }
    ///     fn reconcile(&mut self, pass: &mut Pass) {
    ///         pass.set_status(Body::from_json(&format!(r#"{{"nodes": {}}}"#, pass.cell().nodes().len())).unwrap());
    ///     }
    ///     fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
    ///         let censuses = if delta.object().key().kind == "Node" { cell.list("Census") } else { Vec::new() };
    ///         censuses.into_iter().map(Object::uid).collect()
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_controllers(vec![Box::new(Censuses)]);
    /// cell.apply("{apiVersion: example.com/v1, kind: Census, metadata: {name: c}}").settle().add_node("n1").settle();
    /// assert_eq!(cell.object("Census", "c").status().json(), r#"{"nodes":1}"#);
    /// ```
    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let _ = (delta, cell);
        Vec::new()
    }

    /// Returns how often the controller wants new samples for [`Pass::usage`]. With `None`, the default, none are
    /// fetched for it.
    fn usage_period(&self) -> Option<Duration> {
        None
    }
}

impl Client {
    /// Starts controllers that share one mirror, inside the caller's tokio runtime.
    ///
    /// ```no_run
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// # let controllers = Vec::new();
    /// let mut running = client.start_controllers(controllers).await?;
    /// eprintln!("the controllers have stopped: {}", running.failed().await);
    /// # Ok(()) }
    /// ```
    pub async fn start_controllers(&self, controllers: Vec<Box<dyn Controller>>) -> Result<Running> {
        engine::start(self, "controllers", ControllerCore::new(controllers)?.polling().surviving_panics()).await
    }
}
