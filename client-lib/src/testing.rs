//! A cell in memory, for testing schedulers and controllers with no server, no thread and no real time.
//!
//! It runs the same rules and the same runtimes as a live cell. Its methods panic on bad input, as a test should.
//! [`TestCell`] is for the cases that you think of, and [`ReadyCheck`] for those that you do not.

#[doc(inline)]
pub use omega_core::testing::{Finding, FirstFit, Flaw, Member, ReadyCheck, TestCell, node, pod};

use crate::Controller;

/// Returns the controllers of a live cell. With them a [`TestCell`] runs Jobs and other workloads, replaces evicted
/// pods, and ends each pod after its `duration`.
///
/// ```
/// use std::time::Duration;
///
/// use omega_client::Phase;
/// use omega_client::testing::{FirstFit, TestCell, controllers};
///
/// let mut cell = TestCell::new();
/// cell.add_scheduler("batch", FirstFit);
/// cell.add_controllers(controllers());
/// cell.add_node("n1 cpu=1").add_pod("a cpu=1 duration=5m").apply(
///     "{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {template: {
///         metadata: {annotations: {omega/fake-duration: 1m}},
///         spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: 1}}}]}}}}",
/// );
/// assert_eq!(cell.advance(Duration::from_secs(300)).pod("a").phase(), Phase::Succeeded);
/// assert_eq!(cell.advance(Duration::from_secs(60)).object("Job", "j").status().to_value()["succeeded"], 1);
/// ```
pub fn controllers() -> Vec<Box<dyn Controller>> {
    omega_controllers::all()
}
