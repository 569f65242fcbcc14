//! The policies that can be named, and the threads that runs share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use omega_cell::{Draft, Invalid};
use omega_core::{Scheduler, clap};
use rayon::prelude::*;

use crate::settings::{self, Settings};
use crate::{Error, Result, policies};

const MAX_RUNS: usize = 100_000;
/// How finely one run reports its progress.
const TICKS: u64 = 100;

/// A pod that will arrive, and the number of pods like it.
pub(crate) type ExpectedPod<'a> = (&'a Draft, usize);
/// Creates an instance of a policy. It is told the pods that will arrive, which only a baseline that is defined to know
/// them may use.
pub(crate) type Policy = Arc<dyn Fn(&[ExpectedPod]) -> Box<dyn Scheduler> + Send + Sync>;

/// Makes a policy with the settings of a scenario.
pub(crate) type Configure = Arc<dyn Fn(&Settings) -> Result<Policy, Invalid> + Send + Sync>;

/// What a run lists besides its figures.
#[derive(Clone, Copy, Default)]
pub(crate) struct Details {
    pub placements: bool,
    pub jobs: bool,
}

/// Runs simulations, each seed and each case on a thread of its own.
#[derive(Clone)]
pub struct Simulator {
    policies: BTreeMap<String, Configure>,
    threads: usize,
    on_progress: Arc<dyn Fn(f64) + Send + Sync>,
    pub(crate) details: Details,
}

fn without_settings(name: &str, policy: Policy) -> Configure {
    let problem = format!("the policy {name} has no settings");
    Arc::new(move |given| match given.is_empty() {
        true => Ok(policy.clone()),
        false => Err(Invalid::new(&problem, "leave them out where a scheduler or a variant runs it")),
    })
}

impl Default for Simulator {
    fn default() -> Simulator {
        Simulator::new()
    }
}

impl Simulator {
    /// Creates a simulator with the policies `batch` and `service`, and the baselines `random`, `first-fit`, `best-fit`,
    /// `fgd`, `easy` and `easy-plus-plus`.
    pub fn new() -> Simulator {
        Simulator {
            policies: policies::built_in()
                .into_iter()
                .map(|(name, it)| (name.clone(), without_settings(&name, it)))
                .collect(),
            threads: 0,
            on_progress: Arc::new(drop),
            details: Details::default(),
        }
    }

    /// Adds a policy of your own, or replaces a built-in one. Each run makes its own instances.
    pub fn policy<S: Scheduler>(mut self, name: &str, make: impl Fn() -> S + Send + Sync + 'static) -> Simulator {
        self.policies.insert(name.into(), without_settings(name, Arc::new(move |_| Box::new(make()))));
        self
    }

    /// Adds a policy with the flags that it takes in a live cell. A scenario gives them as its scheduler's `settings`.
    ///
    /// ```
    /// use omega_client::clap;
    /// use omega_client::testing::FirstFit;
    /// use omega_sim::{Scenario, Simulator};
    ///
    /// #[derive(Clone, clap::Args)]
    /// struct Settings {
    ///     #[arg(long, default_value_t = 60)]
    ///     pause: u64,
    /// }
    ///
    /// let simulator = Simulator::new().policy_with("mine", |_: Settings| FirstFit);
    /// let text = "{nodes: [{resources: {cpu: 1}}], schedulers: [{name: mine, settings: {pause: 5}}], workloads: []}";
    /// assert!(simulator.run(&Scenario::parse("s.yaml", text, &[])?).is_ok());
    /// assert!(simulator.run(&Scenario::parse("s.yaml", text, &["schedulers[0].settings.pause=soon"])?).is_err());
    /// # Ok::<(), omega_sim::Error>(())
    /// ```
    pub fn policy_with<Flags: clap::Args + Clone + Send + Sync + 'static, S: Scheduler>(
        self,
        name: &str,
        make: impl Fn(Flags) -> S + Send + Sync + 'static,
    ) -> Simulator {
        self.policy_with_flags(name, Flags::augment_args(clap::Command::new("policy")), Flags::from_arg_matches, make)
    }

    /// Like [`Simulator::policy_with`], for flags that are known only at run time. `read` turns what was given for the
    /// `flags` into the value from which `make` creates each instance.
    pub fn policy_with_flags<Given: Clone + Send + Sync + 'static, S: Scheduler>(
        mut self,
        name: &str,
        flags: clap::Command,
        read: impl Fn(&clap::ArgMatches) -> Result<Given, clap::Error> + Send + Sync + 'static,
        make: impl Fn(Given) -> S + Send + Sync + 'static,
    ) -> Simulator {
        let make = Arc::new(make);
        let configure = move |settings: &Settings| -> Result<Policy, Invalid> {
            let (given, make) = (settings::parse(flags.clone(), settings, &read)?, make.clone());
            Ok(Arc::new(move |_| Box::new(make(given.clone()))))
        };
        self.policies.insert(name.into(), Arc::new(configure));
        self
    }

    /// Sets how many runs execute at once. The default, 0, is one for each core. It changes no result.
    pub fn threads(mut self, threads: usize) -> Simulator {
        self.threads = threads;
        self
    }

    /// Calls `report` with how much of the work is done, from 0 to 1.
    pub fn on_progress(mut self, report: impl Fn(f64) + Send + Sync + 'static) -> Simulator {
        self.on_progress = Arc::new(report);
        self
    }

    /// Has each [`Run`](crate::Run) list its placements, up to a million.
    pub fn with_placements(mut self) -> Simulator {
        self.details.placements = true;
        self
    }

    /// Has each [`Run`](crate::Run) list a [`JobOutcome`](crate::JobOutcome) for each of its jobs.
    pub fn with_jobs(mut self) -> Simulator {
        self.details.jobs = true;
        self
    }

    /// Checks that a policy has this name. The error lists the known policies.
    pub fn check_policy(&self, name: &str) -> Result<()> {
        self.policy_named(name).map(drop)
    }

    pub(crate) fn find_policy(&self, name: &str) -> Result<Policy, Invalid> {
        self.configure(name)?(&Settings::new())
    }

    pub(crate) fn configure(&self, name: &str) -> Result<&Configure, Invalid> {
        self.policies.get(name).ok_or_else(|| {
            let known = Vec::from_iter(self.policies.keys().map(String::as_str)).join(", ");
            Invalid::new(format!("there is no policy {name:?}"), format!("use one of {known}"))
        })
    }

    pub(crate) fn policy_named(&self, name: &str) -> Result<Policy> {
        self.find_policy(name).map_err(|invalid| Error(invalid.to_string()))
    }

    /// Runs each of `cases` with the seeds from 1 on. `work` can report how far it is, from 0 to 1.
    pub(crate) fn in_parallel<C: Sync, T: Send>(
        &self,
        cases: &[C],
        seeds: u64,
        work: impl Fn(&C, u64, &mut dyn FnMut(f64)) -> Result<T> + Sync,
    ) -> Result<Vec<Vec<T>>> {
        let runs = usize::try_from(seeds).unwrap_or(usize::MAX).saturating_mul(cases.len());
        if !(1..=MAX_RUNS).contains(&runs) {
            return Err(Error(format!("that is {runs} runs; choose seeds and cases that come to 1 to {MAX_RUNS}")));
        }
        let (done, seeds) = (AtomicU64::new(0), seeds as usize);
        let run = |index: usize| {
            let mut reported = 0;
            let mut progress = |part: f64| {
                let more = ((part.min(1.0) * TICKS as f64) as u64).saturating_sub(reported);
                if more > 0 {
                    reported += more;
                    (self.on_progress)((done.fetch_add(more, Relaxed) + more) as f64 / (TICKS * runs as u64) as f64);
                }
            };
            let result = work(&cases[index / seeds], (index % seeds) as u64 + 1, &mut progress);
            progress(1.0);
            result
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads.min(runs)).build();
        let pool = pool.map_err(|error| Error(format!("cannot start threads: {error}")))?;
        let results: Vec<Result<T>> = pool.install(|| (0..runs).into_par_iter().with_max_len(1).map(run).collect());
        // The first error in the order of the runs is returned, and not the earliest, so that it is the same every
        // time.
        let mut results = results.into_iter();
        cases.iter().map(|_| results.by_ref().take(seeds).collect()).collect()
    }
}
