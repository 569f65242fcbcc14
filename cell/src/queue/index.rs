//! The queues of a cell, with the pods that wait in each and that use its quota.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use foldhash::HashMap;

use super::kinds::{LocalQueue, Quotas};
use super::{ClusterQueue, DEFAULT_QUEUE, Flavor, QueueObject, Tree};
use crate::index::{edit, set};
use crate::{Class, Key, Name, Object, Resources, Timestamp, Uid, kind};

/// A waiting pod's place in its queue: by priority, and then by age.
pub(crate) type Rank = (Reverse<i32>, Uid);

/// A `LocalQueue`, and the pods that name it.
#[derive(Clone, Debug)]
pub(crate) struct Local {
    pub(crate) name: Name,
    pub(crate) queue: LocalQueue,
    pub(crate) waiting: BTreeSet<Rank>,
    /// The requests of the pods that take room.
    pub(crate) used: Resources,
    /// The requests of the pods that hold room.
    pub(crate) held: Resources,
}

/// The pods that were admitted to one `ClusterQueue`, which may have been deleted since.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Admitted {
    /// Each pod, after the time of its placement.
    pub(crate) pods: BTreeSet<(Timestamp, Uid)>,
    pub(crate) by_priority: BTreeSet<(i32, Uid)>,
    by_flavor: HashMap<Name, Resources>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Queues {
    pub(crate) cluster_queues: BTreeMap<Name, ClusterQueue>,
    cohorts: BTreeMap<Name, Quotas>,
    pub(crate) flavors: HashMap<Name, Flavor>,
    pub(crate) priorities: HashMap<Name, i32>,
    /// The LocalQueues, by namespace and name.
    pub(crate) locals: HashMap<Name, BTreeMap<Name, Local>>,
    /// For each ClusterQueue, the namespace and the name of its LocalQueues.
    pub(crate) locals_of: HashMap<Name, BTreeSet<(Name, Name)>>,
    pub(crate) admitted: HashMap<Name, Admitted>,
    /// The number of pods in `admitted`.
    pub(crate) admitted_pods: usize,
    /// The ClusterQueues that have a least run time.
    pub(crate) with_min_run_time: BTreeSet<Name>,
    /// This follows from the fields above. It is built when it is first needed, so that a thousand new queues cost one
    /// build.
    tree: OnceLock<Tree>,
}

impl Queues {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.cluster_queues.is_empty() && self.locals.is_empty()
    }

    pub(crate) fn tree(&self) -> &Tree {
        self.tree.get_or_init(|| {
            let mut tree = Tree::new(&self.cluster_queues, &self.cohorts);
            for (queue, admitted) in &self.admitted {
                let Some(index) = tree.index_of(queue) else {
                    tree.has_lost_a_queue = true;
                    continue;
                };
                for (flavor, used) in &admitted.by_flavor {
                    used.iter().for_each(|(resource, it)| tree.add(index, flavor, &resource.into(), -i128::from(it)));
                }
            }
            tree
        })
    }

    /// Whether some pods may have been admitted to a queue that has been deleted since.
    pub(crate) fn has_lost_a_queue(&self) -> bool {
        self.tree().has_lost_a_queue
    }

    pub(crate) fn local_of(&self, class: &Class) -> Option<&Local> {
        self.locals.get(class.namespace())?.get(local_name(class))
    }

    /// Sets or removes the object under `key`. Returns whether it is a LocalQueue whose pods the caller must count.
    pub(crate) fn set(&mut self, key: &Key, object: Option<&Object>) -> bool {
        let Key { namespace, name, .. } = key;
        match key.kind.as_str() {
            kind::CLUSTER_QUEUE => {
                self.cluster_queues.remove(name);
                self.with_min_run_time.remove(name);
                self.tree.take();
            }
            kind::COHORT => {
                self.cohorts.remove(name);
                self.tree.take();
            }
            kind::RESOURCE_FLAVOR => drop(self.flavors.remove(name)),
            kind::WORKLOAD_PRIORITY_CLASS => drop(self.priorities.remove(name)),
            kind::LOCAL_QUEUE => self.remove_local(namespace, name),
            _ => return false,
        }
        // Only a mirror that is older than its store can fail to read one.
        match object.and_then(|it| QueueObject::read(key, it.annotations(), it.body()).ok().flatten()) {
            Some(QueueObject::ClusterQueue(queue)) => {
                self.with_min_run_time.extend((!queue.min_run_time.is_zero()).then(|| name.clone()));
                self.cluster_queues.insert(name.clone(), *queue);
            }
            Some(QueueObject::Cohort(quotas)) => drop(self.cohorts.insert(name.clone(), quotas)),
            Some(QueueObject::Flavor(flavor)) => drop(self.flavors.insert(name.clone(), flavor)),
            Some(QueueObject::Priority(value)) => drop(self.priorities.insert(name.clone(), value)),
            Some(QueueObject::LocalQueue(queue)) => {
                let locals = self.locals_of.entry(queue.cluster_queue.clone()).or_default();
                locals.insert((namespace.clone(), name.clone()));
                let (waiting, used, held) = Default::default();
                let local = Local { name: name.clone(), queue, waiting, used, held };
                self.locals.entry(namespace.clone()).or_default().insert(name.clone(), local);
                return true;
            }
            None => {}
        }
        false
    }

    fn remove_local(&mut self, namespace: &Name, name: &Name) {
        let Some(locals) = self.locals.get_mut(namespace) else { return };
        if let Some(local) = locals.remove(name) {
            let entry = (namespace.clone(), name.clone());
            edit(&mut self.locals_of, &local.queue.cluster_queue, |locals| set(locals, entry, false));
        }
        if locals.is_empty() {
            self.locals.remove(namespace);
        }
    }

    /// Adds a pod to the totals, or removes it.
    #[inline]
    pub(crate) fn count_pod(&mut self, pod: &Object, class: &Class, is_there: bool) {
        if !self.locals.is_empty() {
            self.count_in_local(pod, class, None, is_there);
        }
        let Some((placement, admission)) = pod.placement().and_then(|it| Some((it, it.admission.as_deref()?))) else {
            return;
        };
        if !pod.is_active() {
            return;
        }
        self.admitted_pods = if is_there { self.admitted_pods + 1 } else { self.admitted_pods - 1 };
        edit(&mut self.admitted, &admission.cluster_queue, |admitted| {
            set(&mut admitted.pods, (placement.stamp.time(), pod.uid()), is_there);
            set(&mut admitted.by_priority, (pod.priority().value, pod.uid()), is_there);
            for (resource, flavor) in &admission.flavors {
                let amount = Resources::from_iter([(resource.as_str(), pod.requests().get(resource))]);
                edit(&mut admitted.by_flavor, flavor, |used| used.count(&amount, is_there));
            }
        });
        if let Some(tree) = self.tree.get_mut()
            && let Some(index) = tree.index_of(&admission.cluster_queue)
        {
            for (resource, flavor) in &admission.flavors {
                let amount = i128::from(pod.requests().get(resource));
                tree.add(index, flavor, resource, if is_there { -amount } else { amount });
            }
        }
    }

    /// Counts a pod in its LocalQueue, unless `only` names another.
    pub(crate) fn count_in_local(&mut self, pod: &Object, class: &Class, only: Option<&Name>, is_there: bool) {
        let local = self.locals.get_mut(class.namespace()).and_then(|locals| locals.get_mut(local_name(class)));
        let Some(local) = local.filter(|local| pod.is_active() && only.is_none_or(|only| *only == local.name)) else {
            return;
        };
        if pod.placement().is_some() {
            return local.used.count(pod.requests(), is_there);
        }
        set(&mut local.waiting, (Reverse(pod.priority().value), pod.uid()), is_there);
        if pod.held_node().is_some() {
            local.held.count(pod.requests(), is_there);
        }
    }
}

fn local_name(class: &Class) -> &str {
    class.queue_name().map_or(DEFAULT_QUEUE, Name::as_str)
}
