//! Schedulers: one function from a plan to placements, and the runtime that does the rest.

mod ahead;
mod core;
mod decide;
mod domains;
mod dry_run;
mod ended;
mod hints;
mod in_flight;
mod jobs;
mod lease_keeper;
mod main;
mod notes;
mod partition;
mod plan;
mod pod_queue;
mod preempt;
mod process;
mod publish;
mod queue;
mod reach;
mod ready_pods;
mod rearrange;
mod roster;
mod round;
mod scope;
mod shadow;
mod size;
mod stalls;
mod standing;
mod starvation;
mod state;
mod trial;
mod why_not;
mod withholding;

use std::time::Duration;

use omega_cell::{Author, Role};

pub use self::ahead::{Ahead, ahead_of};
pub(crate) use self::core::{Heartbeat, SchedulerCore};
pub use self::decide::drop_fallbacks;
pub use self::domains::Domains;
pub use self::dry_run::DryRun;
pub use self::jobs::Job;
use self::lease_keeper::{LeaseKeeper, new_lease_key};
pub use self::main::{SchedulerFlags, run_scheduler, run_scheduler_with};
pub use self::notes::Note;
pub use self::partition::NodePartition;
pub use self::plan::Plan;
pub use self::pod_queue::{PodQueue, Urgency};
pub use self::reach::Reach;
pub(crate) use self::roster::LeaseSpec;
pub use self::scope::{GroupScope, ReachScope, WhatIfScope};
pub use self::shadow::Comparison;
pub(crate) use self::shadow::ShadowCore;
pub use self::stalls::reported_stall;
pub use self::standing::{Instance, Report, Standing, is_running, list_schedulers, set_paused};
pub use self::state::keeping_state;
pub use self::why_not::WhyNot;
use crate::session::random_number;
use crate::{Client, Result, Running, engine};

/// A placement policy.
///
/// The runtime calls it once at its start, and then whenever pods that name it could be placed. It commits the decisions, offers a pod again if it
/// lost a race, and sets aside a pod that fits nowhere until the cell changes in its favour.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Plan, Scheduler};
///
/// struct Anywhere;
///
/// impl Scheduler for Anywhere {
///     fn schedule(&mut self, plan: &mut Plan) {
///         for pod in plan.ready() {
///             let Some(node) = plan.sample(&pod).next().map(|node| node.id()) else { continue };
///             plan.place(&pod, node).expect("a feasible node");
///         }
///     }
/// }
///
/// let mut cell = TestCell::new();
/// cell.add_scheduler("anywhere", Anywhere);
/// cell.add_node("n1 cpu=1").add_node("n2 cpu=4").add_pod("a cpu=2").settle();
/// assert_eq!(cell.node_of("a"), Some("n2"));
/// ```
pub trait Scheduler: Send + 'static {
    /// Decides one round. For the same plan it should decide the same, so take the time and random numbers from the
    /// plan.
    fn schedule(&mut self, plan: &mut Plan);

    /// Returns how long a round may take, for a scheduler that solves for seconds or minutes. Only the time beyond
    /// this counts towards being stuck.
    fn round_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Returns how old the samples for [`Plan::usage`] may get. Older ones are fetched again after a round, and another
    /// round follows. With `None`, the default, none are fetched.
    fn usage_period(&self) -> Option<Duration> {
        None
    }
}

impl Scheduler for Box<dyn Scheduler> {
    fn schedule(&mut self, plan: &mut Plan) {
        (**self).schedule(plan);
    }

    fn round_time(&self) -> Duration {
        (**self).round_time()
    }

    fn usage_period(&self) -> Option<Duration> {
        (**self).usage_period()
    }
}

/// How an instance of a scheduler runs. The default suits most.
///
/// ```
/// use omega_client::testing::{FirstFit, TestCell};
/// use omega_client::{Rule, SchedulerOptions};
///
/// let mut options = SchedulerOptions::default();
/// options.coarse = true;
/// let mut cell = TestCell::new();
/// cell.add_scheduler("other", FirstFit);
/// cell.add_instance("wary", FirstFit, options);
/// cell.add_node("n1 cpu=8").add_pod("a cpu=1").add_pod("b cpu=1 scheduler=wary").settle();
/// assert_eq!(cell.refusals()[0].rule(), Rule::Version);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchedulerOptions {
    /// Divide the jobs with the other instances of the same name. Without it, only the oldest instance schedules.
    pub share: bool,
    /// Give every placement the coarse conflict test of [`Choice::if_untouched_since`](crate::Choice::if_untouched_since).
    pub coarse: bool,
}

impl Client {
    /// Starts `scheduler` for the pods whose `schedulerName` is `name`, inside the caller's tokio runtime.
    ///
    /// ```no_run
    /// use omega_client::is_running;
    /// use omega_client::testing::FirstFit;
    ///
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// let running = client.start_scheduler("first-fit", FirstFit).await?;
    /// assert!(is_running(client.mirror().await?.cell(), "first-fit"));
    /// running.stop().await;
    /// # Ok(()) }
    /// ```
    pub async fn start_scheduler(&self, name: &str, scheduler: impl Scheduler) -> Result<Running> {
        self.start_scheduler_with(name, scheduler, SchedulerOptions::default()).await
    }

    /// Like [`Client::start_scheduler`], with options.
    ///
    /// ```no_run
    /// use omega_client::testing::FirstFit;
    /// use omega_client::{SchedulerOptions, is_running};
    ///
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// let mut options = SchedulerOptions::default();
    /// options.share = true;
    /// let running = client.start_scheduler_with("first-fit", FirstFit, options).await?;
    /// assert!(is_running(client.mirror().await?.cell(), "first-fit"));
    /// # Ok(()) }
    /// ```
    pub async fn start_scheduler_with(
        &self,
        name: &str,
        scheduler: impl Scheduler,
        options: SchedulerOptions,
    ) -> Result<Running> {
        let (author, key) = (Author::new(Role::Scheduler, name), new_lease_key(name));
        author.check()?;
        let mut core =
            SchedulerCore::new(author.clone(), Box::new(scheduler), options, Some(key.clone()), random_number());
        core.survives_panics = true;
        let lease_keeper = LeaseKeeper::new(self.acting_as(author), key, options.share, core.heartbeat.clone());
        // The lease comes first, so that the first mirror shows whether this instance is the active one.
        let lease = lease_keeper.take_lease().await?;
        Ok(engine::start(self, name, core).await?.with_companion(|stop| lease_keeper.keep(lease, stop)))
    }

    /// Starts `scheduler` as a shadow of the scheduler called `target`. It writes nothing.
    ///
    /// `report` is called for every pod that `target` places, and of those that it leaves waiting for a second although
    /// the shadow would place them.
    ///
    /// ```no_run
    /// use omega_client::stop_signal;
    /// use omega_client::testing::FirstFit;
    ///
    /// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
    /// let running = client.start_shadow("batch", FirstFit, |comparison| println!("{comparison}")).await?;
    /// stop_signal()?.await;
    /// running.stop().await;
    /// # Ok(()) }
    /// ```
    pub async fn start_shadow(
        &self,
        target: &str,
        scheduler: impl Scheduler,
        report: impl FnMut(Comparison) + Send + 'static,
    ) -> Result<Running> {
        Author::new(Role::Scheduler, target).check()?;
        engine::start(self, "shadow", ShadowCore::new(target, Box::new(scheduler), Box::new(report), random_number()))
            .await
    }
}
