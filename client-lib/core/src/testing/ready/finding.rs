//! What a ready check reports.

use std::fmt;

/// How many lines of its story a finding prints.
const LINES_SHOWN: usize = 25;

/// What a [`ReadyCheck`](super::ReadyCheck) looks for. Its example shows one.
///
/// ```
/// use omega_client::testing::{Flaw, ReadyCheck};
/// use omega_client::{Plan, Scheduler};
///
/// struct Idle;
///
/// impl Scheduler for Idle {
///     fn schedule(&mut self, _: &mut Plan) {}
/// }
///
/// assert_eq!(ReadyCheck::new("idle", || Idle).run().unwrap_err().flaw(), Flaw::Starvation);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flaw {
    /// A pod or a whole gang fits, and still waits after twenty minutes in which nothing has happened.
    Starvation,
    /// The cell does not come to rest: the scheduler goes on evicting, holding or making choices that are refused.
    Livelock,
    /// The same cell and seed gave different decisions.
    NonDeterminism,
    /// A round panicked.
    Panic,
}

impl Flaw {
    fn advice(self) -> &'static str {
        match self {
            Flaw::Starvation => "If it leaves pods waiting on purpose, add `.allow_waiting()`.",
            Flaw::Livelock => "Choose among `Plan::feasible` nodes, and evict only for a gain that lasts.",
            Flaw::NonDeterminism => "Walk a BTreeMap instead of a HashMap, and use `Plan::now` and `Plan::random`.",
            Flaw::Panic => "A live cell would drop that round's decisions, and try again.",
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Flaw::Starvation => "starvation",
            Flaw::Livelock => "livelock",
            Flaw::NonDeterminism => "non-determinism",
            Flaw::Panic => "panic",
        })
    }
}

/// A flaw, the seed that shows it, and what led up to it. It prints as a report.
///
/// ```
/// use omega_client::testing::{Flaw, ReadyCheck};
/// use omega_client::{Plan, Scheduler};
///
/// struct Unfinished;
///
/// impl Scheduler for Unfinished {
///     fn schedule(&mut self, _: &mut Plan) {
///         panic!("not written yet")
///     }
/// }
///
/// let finding = ReadyCheck::new("unfinished", || Unfinished).seeds([7]).run().unwrap_err();
/// assert_eq!((finding.flaw(), finding.seed()), (Flaw::Panic, 7));
/// assert!(finding.to_string().starts_with("panic with seed 7: not written yet"));
/// assert!(finding.story()[0].starts_with("add node n1 cpu="));
/// ```
#[derive(Clone)]
pub struct Finding {
    flaw: Flaw,
    seed: u64,
    words: String,
    story: Vec<String>,
}

impl Finding {
    pub(super) fn new(flaw: Flaw, seed: u64, words: String, story: Vec<String>) -> Finding {
        Finding { flaw, seed, words, story }
    }

    /// Returns what is wrong.
    pub fn flaw(&self) -> Flaw {
        self.flaw
    }

    /// Returns the seed to give to [`ReadyCheck::seeds`](super::ReadyCheck::seeds) to see it again.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Returns what was found, without the story or any advice.
    pub fn summary(&self) -> &str {
        &self.words
    }

    /// Returns every event and decision up to the flaw, one to a line. Nodes and pods are written as for
    /// [`node`](crate::testing::node) and [`pod`](crate::testing::pod).
    pub fn story(&self) -> &[String] {
        &self.story
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finding { flaw, seed, words, story } = self;
        let shown = &story[story.len().saturating_sub(LINES_SHOWN)..];
        writeln!(f, "{flaw} with seed {seed}: {words}\n")?;
        writeln!(f, "The last {} of the {} lines of `Finding::story`:", shown.len(), story.len())?;
        shown.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        write!(f, "\n{}\nTo play only this cell again, add `.seeds([{seed}])`.", flaw.advice())
    }
}

/// Prints the same report as `Display`, since this is what `unwrap` prints.
impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Finding {}
