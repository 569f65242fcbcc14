//! Schedulers: one function from a plan to placements, and the runtime that does the rest.

mod core;
mod main;
mod plan;
mod queue;

use omega_cell::{Author, Role};

pub(crate) use self::core::SchedulerCore;
pub use self::main::run_scheduler;
pub use self::plan::Plan;
use crate::{Client, Result, Running, engine};

/// A placement policy.
///
/// The runtime calls it whenever pods that name it could be placed. It commits the decisions, offers a pod again if it
/// lost a race, and lets a pod that fits nowhere rest until the cell changes in its favour.
///
/// ```
/// use omega_client::{Plan, Scheduler};
///
/// struct Emptiest;
///
/// impl Scheduler for Emptiest {
///     fn schedule(&mut self, plan: &mut Plan) {
///         for pod in plan.ready() {
///             let best = plan.feasible(&pod).max_by_key(|node| node.free().cpu);
///             if let Some(node) = best.map(|node| node.id()) {
///                 plan.place(&pod, node).expect("a feasible node");
///             }
///         }
///     }
/// }
/// ```
pub trait Scheduler: Send + 'static {
    /// Decides one round. For the same plan it should decide the same, so take time and chance from the plan.
    fn schedule(&mut self, plan: &mut Plan);
}

impl Scheduler for Box<dyn Scheduler> {
    fn schedule(&mut self, plan: &mut Plan) {
        (**self).schedule(plan);
    }
}

impl Client {
    /// Starts `scheduler` for the pods whose `schedulerName` is `name`, inside the caller's tokio runtime.
    pub async fn start_scheduler(&self, name: &str, scheduler: impl Scheduler) -> Result<Running> {
        let author = Author::new(Role::Scheduler, name);
        author.check()?;
        engine::start(self, name, SchedulerCore::new(author, Box::new(scheduler), crate::session::random_number()))
            .await
    }
}
