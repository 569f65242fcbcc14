//! Keeps one transaction from stalling the store, by counting the work of operations whose cost is not fixed.
//!
//! Invariant: every charge is a function of the objects and the operation, never of how a copy came by its indexes or
//! of the time taken. So all members of the store stop at the same operation.

use crate::limits::MAX_EFFORT;
use crate::{CellState, Class, Operation, Refusal, Rule, Shortfall, Uid};

/// The steps that adding a pod to an index, or removing it, costs. One step is about one look at a pod, a node or a
/// selector.
pub(crate) const COUNTING: usize = 4;
/// The steps for a pod that must first be found among all of the cell's, and so is not in the processor's cache.
pub(crate) const FETCHING: usize = 20;
/// How many bytes can be parsed in one step.
pub(crate) const BYTES_PARSED: usize = 8;
/// How many bytes' worth of parsed data can be read in one step.
const BYTES_READ: usize = 256;
/// How many volumes can be compared with a claim in one step.
pub(crate) const VOLUMES_COMPARED: usize = 4;
/// How many nodes can be moved along their list in one step.
pub(crate) const NODES_MOVED: usize = 16;

/// No operation is charged more than the limit divided by this. Otherwise a group with one costly operation, such as
/// the first pod of a workload whose term selects a whole large cell, could never commit.
const COSTLY_OPERATIONS: usize = 4;

/// What a refusal is short of when its transaction has done all the work that it may.
const STEPS: &str = "steps";

impl Refusal {
    /// Whether the transaction had used up [its steps of work](crate::limits::MAX_EFFORT). The group can be sent again
    /// in another transaction, and must be split if it was the first of its own.
    pub fn is_out_of_steps(&self) -> bool {
        self.rule() == Rule::Invalid && self.shortfall().is_some_and(|short| short.resource == STEPS)
    }
}

/// The steps of work that the current transaction has used. Plans and mirrors have no limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Effort {
    limit: Option<usize>,
    spent: usize,
    /// The steps that have been used since the last operation began.
    pending: usize,
}

impl Effort {
    pub(crate) fn up_to(limit: usize) -> Effort {
        Effort { limit: Some(limit), ..Effort::default() }
    }

    pub(crate) fn spend(&mut self, steps: usize) {
        self.pending = self.pending.saturating_add(steps);
    }

    /// Charges the previous operation, and refuses the next one if the transaction has no steps left.
    pub(crate) fn begin_operation(&mut self) -> Result<(), Refusal> {
        let Some(limit) = self.limit else { return Ok(()) };
        self.spent += std::mem::take(&mut self.pending).min(limit / COSTLY_OPERATIONS);
        if self.spent < limit {
            return Ok(());
        }
        let words = format!("the transaction has used up its limit of {MAX_EFFORT} steps of work; send it in parts");
        Err(Refusal::new(Rule::Invalid, words).short_of(Shortfall::new(STEPS.into(), 1, 0)))
    }
}

impl CellState {
    /// Returns the steps for judging a pod's claims. Each is looked up, and an unbound one is compared with every
    /// volume.
    fn claim_steps(&self, class: &Class) -> usize {
        let volumes = if self.has_first_rules() { 0 } else { self.settings.storage.volumes.len() / VOLUMES_COMPARED };
        class.template().uses.claims.len() * (1 + volumes)
    }

    /// Charges for judging an operation. What it changes is charged by the indexes.
    pub(crate) fn charge(&mut self, operation: &Operation, refusal: Option<&Refusal>) {
        if self.ledger.effort.limit.is_none() {
            return;
        }
        let subject = operation.subject().and_then(|uid| self.entries.get(&uid));
        let reading = (operation.bytes() + subject.map_or(0, |it| it.object.bytes())) / BYTES_READ;
        let class = subject.and_then(|subject| subject.class.as_deref());
        let trying = |node: &Uid| {
            let Some((node, class)) = self.node(*node).zip(class) else { return 0 };
            reading + node.lookups_for(class.template())
        };
        let pods_on = |node: &Uid| self.ledger.pods_on.get(node).map_or(0, |pods| COUNTING * pods.len());
        let bounds = |class: &Class| {
            let quotas = self.ledger.quotas.of(class.namespace());
            quotas.flat_map(|(_, usage)| usage.quota.enforced_pod_bounds(self.has_first_rules())).count()
        };
        let for_pod = || class.map_or(0, |class| bounds(class) + self.claim_steps(class));
        let steps = match operation {
            Operation::Place { choice, .. } => {
                let first = choice.node();
                let nodes = || [&first].into_iter().chain(choice.fallbacks());
                let is_coarse = choice.options().is_some_and(|options| options.untouched_since.is_some());
                let seeks_winner = refusal.is_some_and(|it| it.rule() == Rule::Capacity && it.winner().is_some());
                let scanned = if is_coarse { nodes().map(pods_on).sum() } else { 0 };
                nodes().map(trying).sum::<usize>()
                    + scanned
                    + if seeks_winner { pods_on(&first) } else { 0 }
                    + for_pod()
            }
            Operation::Hold { node, .. } => trying(node) + for_pod(),
            Operation::Create(draft) => self.settings.priority_classes.len() + self.admission_steps(draft),
            Operation::Update { draft, .. } => self.admission_steps(draft),
            _ => 0,
        };
        // A successful placement or eviction is charged for these selectors when the indexes count it.
        let selectors =
            class.filter(|_| refusal.is_some() || matches!(operation, Operation::Hold { .. })).map(|class| {
                let (topology_counts, budgets) = (&self.ledger.topology_counts, &self.ledger.budgets);
                topology_counts.broad_in(class.namespace())
                    + COUNTING * (topology_counts.selecting(class).count() + class.terms().len())
                    + budgets.covering(class.namespace(), class.labels()).count()
            });
        self.ledger.effort.spend(reading + steps + selectors.unwrap_or(0));
    }
}
