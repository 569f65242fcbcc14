//! The ready check: runs a scheduler against a rival in random cells, and looks for the usual flaws.

mod finding;
mod script;
mod trial;

pub use self::finding::{Finding, Flaw};
use self::trial::Trial;
use super::TestCell;
use crate::Scheduler;

/// The default number of seeds, which takes about a second in a debug build.
const DEFAULT_SEEDS: u64 = 20;

/// Runs a scheduler in seeded random cells, against a rival, and reports the first [`Flaw`] with its seed.
///
/// The cells have nodes of mixed sizes in zones and racks, with GPUs and taints. Their pods have selectors, ports,
/// anti-affinity, spreads, priorities and gangs. Pods and nodes come and go, the scheduler's mirror falls behind, and
/// it loses races. A pod that is evicted is replaced, as its controller would.
///
/// ```
/// use omega_client::testing::{Flaw, ReadyCheck};
/// use omega_client::{Plan, Scheduler};
///
/// /// Tries the first node, and no other.
/// struct Narrow;
///
/// impl Scheduler for Narrow {
///     fn schedule(&mut self, plan: &mut Plan) {
///         for pod in plan.ready() {
///             if let Some(node) = plan.cell().nodes().first().filter(|node| plan.fits(&pod, node)) {
///                 plan.place(&pod, node.id()).expect("a node that fits");
///             }
///         }
///     }
/// }
///
/// let finding = ReadyCheck::new("narrow", || Narrow).run().unwrap_err();
/// assert_eq!(finding.flaw(), Flaw::Starvation);
///
/// // The same cell again, for a scheduler that means to leave pods waiting.
/// ReadyCheck::new("narrow", || Narrow).seeds([finding.seed()]).allow_waiting().assert_passes();
/// ```
#[must_use = "a check does nothing until `assert_passes` or `run` is called"]
pub struct ReadyCheck<'a> {
    name: &'a str,
    make: Box<dyn Fn() -> Box<dyn Scheduler> + 'a>,
    prepare: Box<dyn Fn(&mut TestCell) + 'a>,
    seeds: Box<dyn Iterator<Item = u64> + 'a>,
    allows_waiting: bool,
}

impl<'a> ReadyCheck<'a> {
    /// Creates a check of the schedulers that `make` returns, a new one for each run, under the `schedulerName` `name`.
    pub fn new<S: Scheduler>(name: &'a str, make: impl Fn() -> S + 'a) -> ReadyCheck<'a> {
        ReadyCheck {
            name,
            make: Box::new(move || Box::new(make())),
            prepare: Box::new(|_| {}),
            seeds: Box::new(0..DEFAULT_SEEDS),
            allows_waiting: false,
        }
    }

    /// Plays these cells instead of `0..20`: `[7]` to see one again, or `0..10_000` overnight.
    pub fn seeds(mut self, seeds: impl IntoIterator<Item = u64> + 'a) -> ReadyCheck<'a> {
        self.seeds = Box::new(seeds.into_iter());
        self
    }

    /// Does not look for [`Flaw::Starvation`], for a scheduler that leaves pods waiting on purpose.
    pub fn allow_waiting(mut self) -> ReadyCheck<'a> {
        self.allows_waiting = true;
        self
    }

    /// Adds to each cell, before it runs, what only this scheduler knows of: its kinds of nodes, pods or controllers.
    ///
    /// ```
    /// use omega_client::testing::{FirstFit, ReadyCheck, TestCell};
    ///
    /// let with_licences = |cell: &mut TestCell| {
    ///     cell.add_node("licensed example.com/licence=1").add_pod("solver example.com/licence=1");
    /// };
    /// ReadyCheck::new("mine", || FirstFit).prepare(with_licences).seeds(0..2).assert_passes();
    /// ```
    pub fn prepare(mut self, prepare: impl Fn(&mut TestCell) + 'a) -> ReadyCheck<'a> {
        self.prepare = Box::new(prepare);
        self
    }

    /// Plays each seed twice, until one shows a flaw. If a round of the scheduler never returns, neither does this.
    #[track_caller]
    pub fn run(mut self) -> Result<(), Finding> {
        let mut seeds = std::mem::replace(&mut self.seeds, Box::new(std::iter::empty())).peekable();
        assert!(seeds.peek().is_some(), "a ready check with no seeds checks nothing; give it at least one");
        seeds.try_for_each(|seed| {
            let first = Trial::play(&self, seed)?;
            compare(seed, first, Trial::play(&self, seed)?)
        })
    }

    /// Like [`ReadyCheck::run`], but it panics with the finding, as a test should.
    #[track_caller]
    pub fn assert_passes(self) {
        if let Err(finding) = self.run() {
            panic!("{finding}");
        }
    }
}

fn compare(seed: u64, mut first: Vec<String>, second: Vec<String>) -> Result<(), Finding> {
    if first == second {
        return Ok(());
    }
    let same = first.iter().zip(&second).take_while(|(first, second)| first == second).count();
    let [one, other] = [&first, &second].map(|story| story.get(same).map_or("nothing more", String::as_str));
    let words = format!("two runs of one cell parted ways\n  in one:       {one}\n  in the other: {other}");
    first.truncate(same);
    Err(Finding::new(Flaw::NonDeterminism, seed, words, first))
}
