//! Read-only queries of a copy of the cell.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::HashMap;

use crate::children::NO_CHILDREN;
use crate::effort::Effort;
use crate::gang::NO_MEMBERS;
use crate::loans::check_borrow_priority;
use crate::priority::built_in_classes;
use crate::{
    CellState, Children, Class, Draft, Gang, Invalid, Key, Name, Node, Object, Pod, Priority, Resources, Revision,
    Selector, Uid, WORKLOAD_PRIORITY_LABEL,
};

static NOTHING: LazyLock<Resources> = LazyLock::new(Resources::default);

impl CellState {
    /// Returns the revision that this copy shows.
    pub fn revision(&self) -> Revision {
        self.counters.revision
    }

    /// Returns the object with this uid.
    pub fn object(&self, uid: Uid) -> Option<&Object> {
        self.entries.get(&uid).map(|entry| &entry.object)
    }

    /// Returns the object with this key.
    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.object(*self.names.get(&key.kind)?.get(&key.namespace)?.get(&key.name)?)
    }

    /// Returns the objects of one kind, oldest first.
    pub fn list(&self, kind: &str) -> Vec<&Object> {
        let mut uids: Vec<Uid> = self.uids_of(kind).collect();
        uids.sort_unstable();
        uids.into_iter().filter_map(|uid| self.object(uid)).collect()
    }

    #[doc(hidden)]
    pub fn unordered(&self, kind: &str) -> impl Iterator<Item = &Object> {
        self.uids_of(kind).filter_map(|uid| self.object(uid))
    }

    fn uids_of(&self, kind: &str) -> impl Iterator<Item = Uid> + use<'_> {
        self.names.get(kind).into_iter().flat_map(HashMap::values).flat_map(HashMap::values).copied()
    }

    /// Returns the objects of one kind in one namespace, in no order. It does not look at the others.
    #[doc(hidden)]
    pub fn unordered_in(&self, kind: &str, namespace: &str) -> impl Iterator<Item = &Object> + use<'_> {
        let names = self.names.get(kind).and_then(|namespaces| namespaces.get(namespace));
        names.into_iter().flat_map(HashMap::values).filter_map(|uid| self.object(*uid))
    }

    /// Returns every object, oldest first.
    pub fn objects(&self) -> Vec<&Object> {
        let mut objects: Vec<(Uid, &Object)> = self.entries.iter().map(|(uid, entry)| (*uid, &entry.object)).collect();
        objects.sort_unstable_by_key(|(uid, _)| *uid);
        objects.into_iter().map(|(_, object)| object).collect()
    }

    /// Returns the kinds of which there are objects, in order.
    pub fn kinds(&self) -> Vec<&Name> {
        let mut kinds: Vec<&Name> = self.names.keys().collect();
        kinds.sort_unstable();
        kinds
    }

    /// Returns the pod with this uid.
    pub fn pod(&self, uid: Uid) -> Option<Pod> {
        self.pod_parts(uid).map(|(object, class)| Pod { object: object.clone(), class: class.clone() })
    }

    #[doc(hidden)]
    pub fn pod_parts(&self, uid: Uid) -> Option<(&Object, &Arc<Class>)> {
        let entry = self.entries.get(&uid)?;
        Some((&entry.object, entry.class.as_ref()?))
    }

    /// Returns every node, oldest first.
    pub fn nodes(&self) -> &[Node] {
        &self.ledger.nodes
    }

    /// Returns where `node` is in [`CellState::nodes`], or `None` if it was not borrowed from this cell. It takes
    /// constant time.
    ///
    /// An index stays valid until a node is added or removed, and so for a whole round of a scheduler.
    ///
    /// ```
    /// let mut test = omega_client::testing::TestCell::new();
    /// let cell = test.add_node("n1").add_node("n2").state();
    /// assert_eq!(cell.index_of(cell.node_named("n2").unwrap()), Some(1));
    /// ```
    #[inline]
    pub fn index_of(&self, node: &Node) -> Option<usize> {
        self.nodes().element_offset(node)
    }

    /// Returns the node with this uid.
    pub fn node(&self, uid: Uid) -> Option<&Node> {
        self.ledger.position(uid).map(|position| &self.ledger.nodes[position])
    }

    /// Returns the node with this name.
    pub fn node_named(&self, name: &str) -> Option<&Node> {
        self.node(self.get(&Key::node(name))?.uid())
    }

    /// Returns the pods that were placed on a node, oldest first, the stopping and finished ones too.
    pub fn pods_on(&self, node: Uid) -> impl Iterator<Item = &Object> {
        self.ledger.pods_on.get(&node).into_iter().flatten().filter_map(|pod| self.object(*pod))
    }

    /// Returns the pods of a namespace whose labels match, oldest first. It does not look at the others.
    ///
    /// ```
    /// let mut cell = omega_client::testing::TestCell::new();
    /// cell.add_pod("a @app=web").add_pod("b @app=db");
    /// assert_eq!(cell.state().pods_matching("default", &"app=web".parse().unwrap()).len(), 1);
    /// ```
    pub fn pods_matching(&self, namespace: &str, selector: &Selector) -> Vec<&Object> {
        let mut uids = self.classes.pods_matching(namespace, selector, &mut Effort::default());
        uids.sort_unstable();
        uids.into_iter().filter_map(|uid| self.object(uid)).collect()
    }

    /// Returns the objects that name this owner, whether or not it still exists.
    pub fn children(&self, owner: Uid) -> &Children {
        self.ledger.children.get(&owner).unwrap_or(&NO_CHILDREN)
    }

    /// Returns the requests of a namespace's pods that take room.
    pub fn used_by(&self, namespace: &str) -> &Resources {
        self.ledger.namespaces.get(namespace).unwrap_or(&NOTHING)
    }

    /// Returns the gang that pods of `class` are members of.
    pub fn gang<'a>(&'a self, class: &'a Class) -> Option<Gang<'a>> {
        let membership = class.membership()?;
        let key = &membership.group;
        let min_member = self.settings.min_members.get(key).copied().or(membership.stated_size);
        Some(self.gang_with(key, min_member))
    }

    pub(crate) fn gang_with<'a>(&'a self, key: &'a Key, min_member: Option<usize>) -> Gang<'a> {
        let members = self.ledger.gangs.get(key).unwrap_or(&NO_MEMBERS);
        Gang { key, min_member, members, counts_earlier_runs: self.has_first_rules() }
    }

    #[doc(hidden)]
    pub fn has_gangs(&self) -> bool {
        !self.ledger.gangs.is_empty()
    }

    /// Whether any unfinished pod borrows, or waits to.
    #[doc(hidden)]
    pub fn has_borrowers(&self) -> bool {
        self.ledger.borrowers > 0
    }

    /// Returns how long a pod reserves its whole request.
    #[doc(hidden)]
    pub fn reclaim_delay(&self) -> Duration {
        self.settings.reclaim_delay()
    }

    #[doc(hidden)]
    pub fn is_production(&self, pod: &Object) -> bool {
        pod.priority().value >= self.settings.production()
    }

    #[doc(hidden)]
    pub fn has_quota(&self, namespace: &str) -> bool {
        self.ledger.quotas.of(namespace).next().is_some()
    }

    /// Returns the mean share of the cell, in millionths, that a namespace or a `NAMESPACE/LOCALQUEUE` has had lately.
    #[doc(hidden)]
    pub fn past_usage(&self, tenant: &str) -> u64 {
        self.settings.past_usage.get(tenant).copied().unwrap_or(0)
    }

    /// Returns the pods that hold room, in the order of their nodes.
    pub fn holders(&self) -> impl Iterator<Item = &Object> {
        self.ledger.holds.iter().filter_map(|(_, pod)| self.object(*pod))
    }

    /// Whether an operator has paused the scheduler with this name.
    pub fn is_paused(&self, scheduler: &str) -> bool {
        self.settings.paused.contains(scheduler)
    }

    /// Returns the lowest priority of any pod that takes room.
    pub fn lowest_priority(&self) -> Option<i32> {
        self.ledger.priorities.keys().next().copied()
    }

    /// Returns the names and values of the priority classes that need no object.
    pub fn built_in_priorities(&self) -> impl Iterator<Item = (&'static str, i32)> {
        built_in_classes(self.settings.production()).into_iter()
    }

    /// Returns the priority that a pod made from `draft` now would get, or what is wrong with the one that it asks for.
    pub fn priority_for(&self, draft: &Draft) -> Result<Priority, Invalid> {
        let mut priority =
            self.settings.resolve(&draft.template()?.priority).map_err(|invalid| invalid.under("spec"))?;
        let production = self.settings.production();
        if let Some(name) = draft.labels.get(WORKLOAD_PRIORITY_LABEL)
            && priority.value < production
            && self.is_queued(&draft.key.namespace, &draft.labels)
        {
            priority.value = self.workload_priority(name).ok_or_else(|| {
                let invalid = Invalid::new(format!("there is no WorkloadPriorityClass {name}"), "create it first");
                invalid.under(WORKLOAD_PRIORITY_LABEL).under("metadata.labels")
            })?;
        }
        check_borrow_priority(&draft.labels, priority.value, production).map(|()| priority)
    }

    /// Returns the priority that a WorkloadPriorityClass gives. It orders work, and never makes a pod production.
    pub(crate) fn workload_priority(&self, class: &str) -> Option<i32> {
        Some(self.settings.production().saturating_sub(1).min(*self.ledger.queues.priorities.get(class)?))
    }
}
