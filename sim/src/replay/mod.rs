//! Replays a real cell's past: all of it under other policies, or one decision as it was made.

mod arrivals;
mod history;
mod rerun;

use std::collections::BTreeSet;
use std::time::Duration;

use omega_api::text::counted;
use omega_cell::{Change, Record, kind};

pub use self::history::History;
pub use self::rerun::{Choice, Rerun};
use crate::engine::{self, Design, Origin, RunMetrics, SchedulerConfig, Setup};
use crate::report::Ending;
use crate::simulator::Details;
use crate::{Case, Error, Report, Result, Run, Simulator};

/// The real history and its replays are measured until this long after the last transaction, so that its pods can be
/// placed.
const GRACE: Duration = Duration::from_secs(1);
/// The limit on schedulers, each of which keeps a copy of the cell.
const MAX_SCHEDULERS: usize = 64;
/// The policy that replaces a scheduler whose policy is not known.
const FALLBACK_POLICY: &str = "service";

impl Simulator {
    /// Runs the history's arrivals once for each of `variants`, after a first case, `real`, that is what happened.
    ///
    /// A variant is a policy for all schedulers, such as `best-fit`, or policies for some, such as
    /// `batch=mine,spot=random`. Any other scheduler keeps the policy of its own name.
    pub fn replay(&self, history: &History, variants: &[&str], seeds: u64) -> Result<Report> {
        let (schedulers, mut warnings) = (schedulers_of(history), Vec::new());
        if !(1..=MAX_SCHEDULERS).contains(&schedulers.len()) {
            let problem = format!("the pods of this history name {} schedulers", schedulers.len());
            return Err(Error(format!("{problem}; choose a time with 1 to {MAX_SCHEDULERS}")));
        }
        let policies_for = |variant: &&str| self.policies_for(variant, &schedulers, &mut warnings);
        let policy_sets: Vec<Vec<String>> = variants.iter().map(policies_for).collect::<Result<_>>()?;
        let until = history.records.last().map_or(Duration::ZERO, |last| history.time_of(last)) + GRACE;
        let mut cases = vec![Case::new("real", None, vec![measure(history, &schedulers, until, self.details)?])];
        let runs = self.in_parallel(&policy_sets, seeds, |policies, seed, progress| {
            let config =
                |(name, policy): (&String, &String)| Ok(SchedulerConfig::new(name, self.policy_named(policy)?));
            let design = Design {
                schedulers: schedulers.iter().zip(policies).map(config).collect::<Result<_>>()?,
                ..Design::default()
            };
            let ((cell, inputs), rng) = (arrivals::of(history)?, fastrand::Rng::with_seed(seed));
            let setup = Setup {
                reclamation: None,
                design,
                cell,
                epoch: history.start(),
                inputs,
                until: Some(until),
                has_controllers: false,
                seed,
                rng,
            };
            engine::run(setup, self.details, progress)
        })?;
        cases.extend(variants.iter().zip(runs).map(|(variant, runs)| Case::new(variant, None, runs)));
        warnings.extend(cases.iter().filter_map(removed_while_waiting));
        Ok(Report::new("Replay", None, cases, warnings))
    }

    /// Returns the name of the policy for each scheduler in this variant.
    fn policies_for(&self, variant: &str, schedulers: &[String], warnings: &mut Vec<String>) -> Result<Vec<String>> {
        let mut chosen: Vec<Option<&str>> = vec![None; schedulers.len()];
        for part in variant.split(',') {
            let (scheduler, policy) = part.split_once('=').map_or((None, part), |(name, policy)| (Some(name), policy));
            self.check_policy(policy)?;
            match scheduler.map(|name| (name, schedulers.iter().position(|own| own == name))) {
                None => chosen.iter_mut().for_each(|slot| *slot = slot.or(Some(policy))),
                Some((_, Some(index))) => chosen[index] = Some(policy),
                Some((name, None)) => {
                    return Err(Error(format!(
                        "no pod names the scheduler {name:?}; use one of {}",
                        schedulers.join(", ")
                    )));
                }
            }
        }
        let policy = |(name, chosen): (&String, Option<&str>)| match chosen {
            Some(policy) => policy.to_owned(),
            None if self.check_policy(name).is_ok() => name.clone(),
            None => {
                warnings
                    .push(format!("in {variant}, {FALLBACK_POLICY} stands in for {name}, whose policy is not known"));
                FALLBACK_POLICY.into()
            }
        };
        Ok(schedulers.iter().zip(chosen).map(policy).collect())
    }
}

/// Returns a warning if pods of this case disappeared before they had a node, since that flatters its waits.
fn removed_while_waiting(case: &Case) -> Option<String> {
    let count = case.runs.iter().map(|run| run.withdrawn).max().filter(|count| *count > 0)?;
    let (variant, pods) = (&case.variant, counted(count, "waiting pod"));
    Some(format!("in {variant}, the figures of waits leave out {pods} that the history deletes or evicts for good"))
}

fn schedulers_of(history: &History) -> Vec<String> {
    let created = history.records.iter().flat_map(Record::effects).filter_map(|effect| match &effect.change {
        Change::Create(object) if object.is_pod() => Some(object),
        _ => None,
    });
    let pods = history.base.unordered(kind::POD).filter(|pod| pod.is_waiting()).chain(created);
    BTreeSet::from_iter(pods.map(|pod| pod.template().scheduler())).into_iter().map(String::from).collect()
}

/// Measures what really happened, with the figures of a simulation. As in the replays, each pod counts as a job.
fn measure(history: &History, schedulers: &[String], until: Duration, details: Details) -> Result<Run> {
    let (mut cell, mut metrics) =
        (history.base.clone(), RunMetrics::new(schedulers.iter().map(String::as_str), &history.base));
    metrics.keep(details);
    for record in &history.records {
        if let Some(round) = record.round {
            metrics.was_busy(&record.stamp.author().name, round.duration);
            let jobs = Vec::from_iter(rerun::choices(record).filter_map(|(pod, ..)| metrics.job_of(pod)));
            jobs.into_iter().for_each(|job| metrics.tried(job, round.time.since(history.start())));
        }
        history::follow(&mut cell, record)?;
        metrics.observe(record, &cell, Origin::Alone, history.time_of(record));
    }
    Ok(metrics.close(&cell, 1, Ending::CutOff(until), |_| 1))
}
