//! What the runtime, the controllers and the commands may read of the queues.

use std::collections::BTreeSet;
use std::time::Duration;

use super::index::Local;
use super::kinds::StopPolicy;
use super::{ClusterQueue, DEFAULT_QUEUE, Member, QUEUE_LABEL, Rank, Tree};
use crate::{CellState, Class, Labels, Name, Object, QueueFault, Resources, Timestamp, Uid};

/// A `ClusterQueue` with its pods.
#[derive(Clone, Copy, Debug)]
pub struct QueueView<'a> {
    pub(crate) cell: &'a CellState,
    pub(crate) spec: &'a ClusterQueue,
    /// The queue's index in the tree.
    pub(crate) index: usize,
}

/// A `LocalQueue` with its pods.
#[derive(Clone, Copy, Debug)]
pub struct LocalQueueView<'a> {
    pub namespace: &'a Name,
    local: &'a Local,
}

/// A queue's quota of one resource in one flavor.
#[derive(Clone, Copy, Debug)]
pub struct FlavorUsage<'a> {
    pub flavor: &'a Name,
    pub resource: &'a Name,
    pub nominal: u64,
    pub used: u64,
    pub borrowed: u64,
}

impl<'a> LocalQueueView<'a> {
    pub fn name(&self) -> &'a Name {
        &self.local.name
    }

    pub fn cluster_queue(&self) -> &'a Name {
        &self.local.queue.cluster_queue
    }

    pub fn weight(&self) -> f64 {
        self.local.queue.weight as f64 / 1000.0
    }

    pub fn is_stopped(&self) -> bool {
        self.local.queue.stop != StopPolicy::None
    }

    pub fn is_draining(&self) -> bool {
        self.local.queue.stop == StopPolicy::HoldAndDrain
    }

    /// Returns the requests of its pods that take room.
    pub fn used(&self) -> &'a Resources {
        &self.local.used
    }

    pub(crate) fn ranks(&self) -> &'a BTreeSet<Rank> {
        &self.local.waiting
    }

    pub(crate) fn held(&self) -> &'a Resources {
        &self.local.held
    }

    /// Returns its waiting pods by priority and age.
    pub fn waiting(&self) -> impl Iterator<Item = Uid> + use<'a> {
        self.local.waiting.iter().map(|(_, pod)| *pod)
    }
}

impl<'a> QueueView<'a> {
    pub(crate) fn tree(&self) -> &'a Tree {
        self.cell.ledger.queues.tree()
    }

    pub(crate) fn member(&self) -> &'a Member {
        &self.tree().members[self.index]
    }

    pub fn name(&self) -> &'a Name {
        &self.spec.name
    }

    /// Returns a number that all the queues of one tree of cohorts share.
    pub fn tree_number(&self) -> usize {
        self.member().root
    }

    pub fn is_strict(&self) -> bool {
        self.spec.is_strict
    }

    pub fn orders_by_usage(&self) -> bool {
        self.spec.orders_by_usage
    }

    pub fn is_draining(&self) -> bool {
        self.spec.stop == StopPolicy::HoldAndDrain
    }

    /// Returns why the queue admits nothing, if that is so.
    pub fn fault(&self) -> Option<QueueFault<'a>> {
        let (queue, flavors) = (self.name().as_str(), &self.cell.ledger.queues.flavors);
        let mut listed = self.spec.quotas.groups.iter().flat_map(|group| &group.flavors);
        (self.member().cycle.as_deref().map(|cohort| QueueFault::Cycle { queue, cohort }))
            .or_else(|| {
                listed.find(|it| !flavors.contains_key(*it)).map(|flavor| QueueFault::NoFlavor { queue, flavor })
            })
            .or((self.spec.stop != StopPolicy::None).then_some(QueueFault::Stopped("ClusterQueue", queue)))
    }

    /// Returns each resource in each flavor that the queue lists or still uses, in the order of their names.
    pub fn usage(&self) -> impl Iterator<Item = FlavorUsage<'a>> + use<'a> {
        let limits = &self.spec.quotas.limits;
        let is_listed = |flavor, resource| limits.iter().any(|it| (&it.flavor, &it.resource) == (flavor, resource));
        let accounts = self.member().accounts.iter();
        accounts.filter(move |it| it.used() > 0 || is_listed(&it.flavor, &it.resource)).map(|it| FlavorUsage {
            flavor: &it.flavor,
            resource: &it.resource,
            nominal: it.nominal,
            used: it.used(),
            borrowed: it.borrowed(),
        })
    }

    /// Returns Kueue's weighted shares of the queue's cohorts below the top one, and last that of the queue itself.
    pub fn weighted_shares(&self) -> Vec<f64> {
        let (tree, root) = (self.tree(), self.member().root);
        let below_the_top = tree.way_up(self.index).filter(|index| *index != root || *index == self.index);
        let mut shares = Vec::from_iter(below_the_top.map(|index| tree.weighted_share(index)));
        shares.reverse();
        shares
    }

    /// Returns the pods that use the queue's quota, in the order of their placements.
    pub fn admitted(&self) -> impl DoubleEndedIterator<Item = &'a Object> + use<'a> {
        let cell = self.cell;
        let pods = cell.ledger.queues.admitted.get(self.name()).into_iter().flat_map(|admitted| &admitted.pods);
        pods.filter_map(|(_, pod)| cell.object(*pod))
    }

    pub fn local_queues(&self) -> impl Iterator<Item = LocalQueueView<'a>> + use<'a> {
        self.cell.local_queues_of(self.name())
    }

    /// Returns the queues of the same tree, this one included.
    pub fn cohort_queues(&self) -> impl Iterator<Item = QueueView<'a>> + use<'a> {
        let (cell, tree) = (self.cell, self.tree());
        tree.members[self.member().root]
            .queues
            .iter()
            .filter_map(|index| cell.cluster_queue(&tree.members[*index].name))
    }
}

impl CellState {
    /// Whether the cell has a ClusterQueue or a LocalQueue. Without one, Kueue's labels have no effect.
    #[inline]
    pub fn has_queues(&self) -> bool {
        !self.ledger.queues.is_empty()
    }
}

#[doc(hidden)]
impl CellState {
    pub fn cluster_queue(&self, name: &str) -> Option<QueueView<'_>> {
        let spec = self.ledger.queues.cluster_queues.get(name)?;
        Some(QueueView { cell: self, spec, index: self.ledger.queues.tree().index_of(name)? })
    }

    pub fn local_queue(&self, namespace: &str, name: &str) -> Option<LocalQueueView<'_>> {
        let (namespace, locals) = self.ledger.queues.locals.get_key_value(namespace)?;
        Some(LocalQueueView { namespace, local: locals.get(name)? })
    }

    /// Returns the LocalQueues that name this ClusterQueue, which need not exist.
    pub fn local_queues_of<'a>(&'a self, queue: &str) -> impl Iterator<Item = LocalQueueView<'a>> + use<'a> {
        let locals = self.ledger.queues.locals_of.get(queue).into_iter().flatten();
        locals.filter_map(|(namespace, name)| self.local_queue(namespace, name))
    }

    /// Returns all LocalQueues, in no order.
    pub fn local_queues(&self) -> impl Iterator<Item = LocalQueueView<'_>> {
        let locals = self.ledger.queues.locals.iter();
        locals.flat_map(|(namespace, locals)| locals.values().map(move |local| LocalQueueView { namespace, local }))
    }

    pub fn local_queue_of<'a>(&'a self, class: &'a Class) -> Option<LocalQueueView<'a>> {
        Some(LocalQueueView { namespace: class.namespace(), local: self.ledger.queues.local_of(class)? })
    }

    /// Returns the ClusterQueue in which pods of `class` wait.
    pub fn queue_for(&self, class: &Class) -> Option<QueueView<'_>> {
        self.cluster_queue(&self.ledger.queues.local_of(class)?.queue.cluster_queue)
    }

    /// Returns the ClusterQueue that a placed pod was admitted to, or that any other waits in.
    pub fn queue_of(&self, pod: &Object) -> Option<QueueView<'_>> {
        match pod.placement() {
            Some(placement) => self.cluster_queue(&placement.admission.as_ref()?.cluster_queue),
            None => self.queue_for(self.pod_parts(pod.uid())?.1),
        }
    }

    /// Whether a pod of this namespace with these labels must go through a queue.
    pub fn is_queued(&self, namespace: &str, labels: &Labels) -> bool {
        self.has_queues()
            && (labels.get(QUEUE_LABEL).is_some_and(|name| !name.is_empty())
                || self.local_queue(namespace, DEFAULT_QUEUE).is_some())
    }

    /// Returns each namespace that has pods on nodes, with their requests, in no order.
    pub fn usage_by_namespace(&self) -> impl Iterator<Item = (&Name, &Resources)> {
        self.ledger.namespaces.iter()
    }

    /// Returns the first time after `now` at which a pod has had the least run time of its queue.
    pub fn next_min_run_time_end(&self, now: Timestamp) -> Option<Timestamp> {
        let queues = &self.ledger.queues;
        let ends = queues.with_min_run_time.iter().filter_map(|name| {
            let least: Duration = queues.cluster_queues[name].min_run_time;
            let too_recent = Timestamp(now.0.saturating_add(1).saturating_sub(least.as_millis() as u64));
            let (placed, _) = queues.admitted.get(name)?.pods.range((too_recent, Uid(0))..).next()?;
            Some(*placed + least)
        });
        ends.min()
    }
}
