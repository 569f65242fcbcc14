//! Which pods are on which node, and the totals of each node, namespace, gang and owner.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::TopologyCounts;
use super::budgets::Budgets;
use super::quotas::Quotas;
use crate::effort::Effort;
use crate::gang::Members;
use crate::queue::Queues;
use crate::successor::SuccessorHolds;
use crate::{Children, Class, Key, MOVABLE_ANNOTATION, Name, Node, Object, Resources, Uid};

/// The indexes of a cell. A node's pods and holds are listed even while the node is missing, so that undoing its
/// removal finds them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    /// The nodes in order of uid, so that every copy of the cell visits them in the same order.
    pub(crate) nodes: Vec<Node>,
    /// The nodes' uids in the same order. They are kept separately so that a search stays in the processor's cache.
    pub(crate) node_uids: Vec<Uid>,
    pub(crate) pods_on: HashMap<Uid, BTreeSet<Uid>>,
    pub(crate) children: HashMap<Uid, Children>,
    /// For each object, the objects that name it among their other owners.
    pub(crate) dependents: HashMap<Uid, BTreeSet<Uid>>,
    /// For each namespace, the requests of its pods that take room.
    pub(crate) namespaces: HashMap<Name, Resources>,
    /// How many pods that take room have each priority.
    pub(crate) priorities: BTreeMap<i32, usize>,
    /// The number of unfinished pods that borrow, or wait to.
    pub(crate) borrowers: usize,
    pub(crate) gangs: HashMap<Key, Members>,
    /// The holds, as (node, pod) pairs.
    pub(crate) holds: BTreeSet<(Uid, Uid)>,
    /// For each scheduler, how many holds each pod or gang has.
    pub(crate) claimants: HashMap<Name, HashMap<Key, usize>>,
    /// For each scheduler, its pods that take room and have opted in to being moved.
    pub(crate) movable: HashMap<Name, BTreeSet<Uid>>,
    /// The pods that are giving their room back, as (node, pod) pairs.
    pub(crate) giving_back: BTreeSet<(Uid, Uid)>,
    pub(crate) successor_holds: SuccessorHolds,
    pub(crate) topology_counts: TopologyCounts,
    pub(crate) budgets: Budgets,
    pub(crate) quotas: Quotas,
    pub(crate) queues: Queues,
    /// The placed, unfinished pods that name each PersistentVolumeClaim, each with the name of its node.
    pub(crate) claim_users: HashMap<Key, BTreeSet<(Name, Uid)>>,
    pub(crate) effort: Effort,
}

/// Edits the value under `key`, and removes it if it becomes empty.
pub(crate) fn edit<K: Clone + Eq + Hash, V: Default + PartialEq>(
    map: &mut HashMap<K, V>,
    key: &K,
    edit: impl FnOnce(&mut V),
) {
    let value = map.entry(key.clone()).or_default();
    edit(value);
    if *value == V::default() {
        map.remove(key);
    }
}

/// Inserts `item` if `is_there`, and otherwise removes it.
pub(crate) fn set<T: Ord>(set: &mut BTreeSet<T>, item: T, is_there: bool) {
    if is_there {
        set.insert(item)
    } else {
        set.remove(&item)
    };
}

impl Ledger {
    pub(crate) fn position(&self, node: Uid) -> Option<usize> {
        self.node_uids.binary_search(&node).ok()
    }

    /// Adds an object to the indexes, or removes it. It must be removed in the state in which it was added.
    pub(crate) fn count(&mut self, object: &Object, class: Option<&Arc<Class>>, is_there: bool) {
        let uid = object.uid();
        if let Some(owner) = object.owner() {
            edit(&mut self.children, &owner.uid, |it| if is_there { it.insert(object) } else { it.remove(object) });
        }
        for other in object.other_owners() {
            edit(&mut self.dependents, &other.owner.uid, |dependents| set(dependents, uid, is_there));
        }
        let Some(class) = class else {
            self.quotas.count_object(object, is_there);
            self.successor_holds.count(object, is_there);
            return;
        };
        self.quotas.count_pod(object, class, None, is_there);
        self.queues.count_pod(object, class, is_there);
        self.effort.spend(self.budgets.count_pod(object, is_there));
        if class.borrows() && !object.phase().is_finished() {
            self.borrowers = if is_there { self.borrowers + 1 } else { self.borrowers - 1 };
        }
        if let Some(gang) = class.gang() {
            edit(&mut self.gangs, gang, |members| members.count(object, class.required_level(), is_there));
        }
        let node = if let Some(placement) = object.placement() {
            edit(&mut self.pods_on, &placement.node, |pods| set(pods, uid, is_there));
            if object.is_active() {
                self.count_requests(class, is_there);
                if object.annotations().get(MOVABLE_ANNOTATION) == Some("true") {
                    edit(&mut self.movable, &class.template().scheduler().into(), |pods| set(pods, uid, is_there));
                }
            } else if object.is_giving_room_back() {
                set(&mut self.giving_back, (placement.node, uid), is_there);
            }
            if !class.template().uses.claims.is_empty() && !object.phase().is_finished() {
                for claim in object.claims_used() {
                    edit(&mut self.claim_users, &claim, |pods| set(pods, (placement.node_name.clone(), uid), is_there));
                }
            }
            placement.node
        } else if let Some(node) = object.held_node() {
            set(&mut self.holds, (node, uid), is_there);
            self.count_hold(class, is_there);
            node
        } else {
            return;
        };
        if let Some(position) = self.position(node) {
            let node = &mut self.nodes[position];
            node.count(object, class, is_there);
            self.effort.spend(self.topology_counts.count_pod(object, class, node, is_there));
        }
    }

    fn count_hold(&mut self, class: &Class, is_there: bool) {
        let (template, claim) = (class.template(), class.claim().expect("a holder's class has its claim"));
        edit(&mut self.claimants, &template.scheduler().into(), |claimants| {
            edit(claimants, &claim.claimant, |holds| *holds = if is_there { *holds + 1 } else { *holds - 1 })
        });
    }

    fn count_requests(&mut self, class: &Class, is_there: bool) {
        let requests = class.template().requests();
        edit(&mut self.namespaces, class.namespace(), |total| total.count(requests, is_there));
        let pods = self.priorities.entry(class.priority().value).or_default();
        *pods = if is_there { *pods + 1 } else { *pods - 1 };
        if *pods == 0 {
            self.priorities.remove(&class.priority().value);
        }
    }

    /// Returns the pods that are placed on a node or hold room there.
    pub(crate) fn pods_and_holders(&self, node: Uid) -> Vec<Uid> {
        let holders = self.holds.range((node, Uid(0))..=(node, Uid(u64::MAX))).map(|(_, pod)| pod);
        self.pods_on.get(&node).into_iter().flatten().chain(holders).copied().collect()
    }
}
