//! Converts a scenario's schedulers and architecture to the engine's, and fills in the defaults.

use std::time::Duration;

use omega_cell::{Author, Invalid, Role};

use super::spec::{self, Spec};
use super::values::Seconds;
use crate::Simulator;
use crate::engine::{Architecture, Commits, Conflicts, Design, Queueing, SchedulerConfig};

/// The limit on instances of all schedulers. Each instance that plans in rounds keeps a copy of the cell.
const MAX_INSTANCES: usize = 256;

pub fn build(simulator: &Simulator, spec: &Spec) -> Result<Design, Invalid> {
    let (mut design, or) = (Design::default(), |given: Option<Seconds>, default| given.map_or(default, |it| it.0));
    (design.architecture, design.conflicts, design.commits) = (spec.architecture, spec.conflicts, spec.commits);
    design.commit_latency = or(spec.commit_latency, design.commit_latency);
    design.retry_after = or(spec.retry.after, design.retry_after);
    design.max_attempts = spec.retry.attempts.unwrap_or(design.max_attempts);
    design.max_attempts_without_a_pod = spec.retry.attempts_without_a_pod.unwrap_or(design.max_attempts_without_a_pod);
    design.offer_interval = or(spec.offers.interval, design.offer_interval);
    design.offer_latency = or(spec.offers.latency, design.offer_latency);
    design.min_offer_millicores = u64::from(spec.offers.min_cpus.unwrap_or(0)) * 1000;
    for (field, pause) in [("retry.after", design.retry_after), ("offers.interval", design.offer_interval)] {
        if pause < Duration::from_millis(1) {
            return Err(Invalid::new("with no pause the clock would stand still", "write 1ms or more").under(field));
        }
    }
    for (index, scheduler) in spec.schedulers.iter().enumerate() {
        let config =
            scheduler_config(simulator, &design, scheduler).map_err(|it| it.under(&format!("schedulers[{index}]")))?;
        design.schedulers.push(config);
    }
    if design.schedulers.is_empty() {
        return Err(Invalid::new("there is no scheduler", "add one, like {name: batch}").under("schedulers"));
    }
    Ok(design)
}

fn scheduler_config(
    simulator: &Simulator,
    design: &Design,
    spec: &spec::Scheduler,
) -> Result<SchedulerConfig, Invalid> {
    let refuse = |field: &str, problem: &str, remedy: &str| Err(Invalid::new(problem, remedy).under(field));
    if let Err(invalid) = Author::new(Role::Scheduler, &*spec.name).check() {
        return refuse("name", &invalid.problem, &invalid.remedy);
    } else if design.schedulers.iter().any(|other| other.name == spec.name) {
        return refuse("name", "two schedulers have this name", "rename one, or use instances");
    }
    let configure = simulator.configure(spec.policy.as_ref().unwrap_or(&spec.name)).map_err(|it| it.under("policy"))?;
    let policy = configure(&spec.settings).map_err(|it| it.under("settings"))?;
    let mut config = SchedulerConfig::new(&spec.name, policy);
    let is_parallel = design.architecture.is_parallel();
    config.queueing = spec.queue.unwrap_or(if is_parallel { Queueing::Rounds } else { Queueing::Jobs });
    config.instances = spec.instances.unwrap_or(1);
    config.per_job = spec.per_job.map_or(config.per_job, |it| it.0);
    config.per_pod = spec.per_pod.map_or(config.per_pod, |it| it.0);
    config.share = spec.share.unwrap_or(1.0);
    let others: usize = design.schedulers.iter().map(|other| other.instances).sum();
    match config.queueing {
        Queueing::Rounds if !is_parallel => refuse("queue", "this architecture takes one job at a time", "write jobs"),
        Queueing::Strict if design.architecture == Architecture::Offers => {
            refuse("queue", "offers have no strict order", "write jobs")
        }
        _ if config.instances != 1 && !is_parallel => {
            refuse("instances", "this architecture has one of each", "leave it out")
        }
        _ if !(1..=MAX_INSTANCES - others).contains(&config.instances) => {
            refuse("instances", "that is none, or too many", &format!("have up to {MAX_INSTANCES} in all"))
        }
        _ if !(1e-9..=1e9).contains(&config.share) => refuse("share", "that is no share", "write a number above 0"),
        _ => Ok(config),
    }
}

/// Returns the fields that are given and that no case uses, each with the reason.
pub fn unused_fields(cases: &[&Spec]) -> Vec<(String, &'static str)> {
    type Test = fn(&Spec) -> bool;
    let fields: [(&str, Test, Test, &str); 5] = [
        (
            "retry",
            |it| it.retry != spec::Retry::default(),
            |it| !it.schedulers.iter().all(|own| it.plans_in_rounds(own)),
            "on `queue: rounds`, which has its own",
        ),
        (
            "offers",
            |it| it.offers != spec::Offers::default(),
            |it| it.architecture == Architecture::Offers,
            "without `architecture: offers`",
        ),
        (
            "schedulers",
            |it| it.schedulers.iter().any(|own| own.share.is_some()),
            |it| it.architecture == Architecture::Partitions,
            "in `share`, without `architecture: partitions`",
        ),
        (
            "conflicts",
            |it| it.conflicts == Conflicts::Coarse,
            |it| it.architecture == Architecture::Shared,
            "without `architecture: shared`",
        ),
        (
            "commits",
            |it| it.commits == Commits::Gang && it.workloads.iter().any(|own| own.manifests.is_some()),
            |it| !it.schedulers.iter().all(|own| it.plans_in_rounds(own)),
            "on the pods of manifests under `queue: rounds`; give them a PodGroup",
        ),
    ];
    let idle = fields
        .into_iter()
        .filter(|(_, is_given, is_used, _)| cases.iter().any(|it| is_given(it)) && !cases.iter().any(|it| is_used(it)));
    idle.map(|(field, .., condition)| (field.into(), condition)).collect()
}
