//! Limits the work of one transaction, so that it cannot stall the store.
//!
//! Work is counted in steps. One step is about one look at a pod, a node or a selector. Each operation is charged for
//! what it had to look at, and once a transaction has used `MAX_EFFORT` steps, its remaining groups are refused.
//!
//! Invariant: a charge depends only on the objects and the operation, never on the time taken or on the order in which
//! a member built its indexes. So all members of the store stop at the same operation.

use crate::limits::MAX_EFFORT;
use crate::{CellState, Class, Operation, Refusal, Rule, Shortfall, Uid};

/// Steps per pod that is added to an index or removed from one.
pub(crate) const COUNTING: usize = 4;
/// Steps per pod that must first be found among all of the cell's, and so is not in the processor's cache.
pub(crate) const FETCHING: usize = 20;
/// Bytes parsed per step.
pub(crate) const BYTES_PARSED: usize = 8;
/// Bytes of already parsed data read per step.
const BYTES_READ: usize = 256;
/// Volumes compared with a claim per step.
pub(crate) const VOLUMES_COMPARED: usize = 4;
/// Nodes shifted along the list of nodes per step.
pub(crate) const NODES_MOVED: usize = 16;

/// How many operations it takes, at the least, to use up a transaction's limit: each is charged at most the limit
/// divided by this. Otherwise a group with one costly operation, such as the first pod of a workload whose affinity
/// term selects a whole large cell, could never commit.
const COSTLY_OPERATIONS: usize = 4;

/// The name of the resource in the `Shortfall` of a transaction that has used up its steps.
const STEPS: &str = "steps";

impl Refusal {
    /// Whether the transaction had used up [its steps of work](crate::limits::MAX_EFFORT). The group can be sent again
    /// in another transaction. If it was already its transaction's first group, it is too costly and must be split.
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

    /// Charges for checking an operation against the rules. The indexes charge separately for the changes that it
    /// makes.
    pub(crate) fn charge(&mut self, operation: &Operation, refusal: Option<&Refusal>) {
        if self.ledger.effort.limit.is_none() {
            return;
        }
        let subject = operation.subject().and_then(|uid| self.entries.get(&uid));
        // Every operation reads its own data and the object that it acts on.
        let reading = (operation.bytes() + subject.map_or(0, |it| it.object.bytes())) / BYTES_READ;
        let class = subject.and_then(|subject| subject.class.as_deref());
        // A scan of all pods on a node.
        let pods_on = |node: &Uid| self.ledger.pods_on.get(node).map_or(0, |pods| COUNTING * pods.len());
        // Trying a node reads the pod again, and compares it with the node's holds, ports, taints and GPUs.
        let trying = |node: &Uid| {
            let Some((node, class)) = self.node(*node).zip(class) else { return 0 };
            // For each hold with a start, it reads the node's pods to see which will have gone by then.
            let starts = node.holds.iter().filter(|(_, holder)| holder.hold_start().is_some()).count();
            let successor_holds = self.successor_holds_on(node.id()).count();
            reading
                + node.lookups_for(class.template())
                + starts * (pods_on(&node.id()) + node.holds.len())
                + successor_holds
        };
        // One step for each quota bound in the namespace.
        let bounds = |class: &Class| {
            let quotas = self.ledger.quotas.of(class.namespace());
            quotas.flat_map(|(_, usage)| usage.quota.enforced_pod_bounds(self.has_first_rules())).count()
        };
        // Quotas and claims are charged once for the pod, however many nodes are tried.
        let for_pod = || class.map_or(0, |class| bounds(class) + self.claim_steps(class));
        let steps = match operation {
            Operation::Place { choice, .. } => {
                let first = choice.node();
                let nodes = || [&first].into_iter().chain(choice.fallbacks());
                let is_coarse = choice.options().is_some_and(|options| options.untouched_since.is_some());
                let seeks_winner = refusal.is_some_and(|it| it.rule() == Rule::Capacity && it.winner().is_some());
                // The coarse test scans each node's pods for changes. A lost race for capacity scans the first node's
                // pods for the winner.
                let scanned = if is_coarse { nodes().map(pods_on).sum() } else { 0 };
                nodes().map(trying).sum::<usize>()
                    + scanned
                    + if seeks_winner { pods_on(&first) } else { 0 }
                    + for_pod()
            }
            Operation::Hold { node, .. } | Operation::HoldForSuccessor { node, .. } => trying(node) + for_pod(),
            // A new object may need a search of the PriorityClasses. It is checked against the quotas and LimitRanges
            // of its namespace, as is an update.
            Operation::Create(draft) => self.settings.priority_classes.len() + self.admission_steps(draft),
            Operation::Update { draft, .. } => self.admission_steps(draft),
            _ => 0,
        };
        // Refused operations and holds pay here for the selectors that the pod was matched against: those that every
        // pod must be tried against, those that select it, its own terms, and its disruption budgets. Other operations
        // pay for them when the indexes are updated.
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
