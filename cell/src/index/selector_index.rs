//! Finds the selectors that a pod may match without trying them all.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{Labels, Name, Selector};

/// Selectors, each filed under a label that it demands.
#[derive(Clone, Debug)]
pub struct SelectorIndex<Id> {
    /// The selectors of each namespace. Those that cover several namespaces are under the empty name.
    buckets: HashMap<Name, NamespaceBucket<Id>>,
    /// The number of broad selectors in all buckets.
    broad: usize,
}

#[derive(Clone, Debug)]
struct NamespaceBucket<Id> {
    by_label: HashMap<(Name, Name), BTreeSet<Id>>,
    /// The broad selectors: those that demand no label value, so that every pod must be tried against them.
    broad: BTreeSet<Id>,
}

/// Where a selector is filed. This depends on the order of insertion, so no result may depend on it.
#[derive(Clone, Debug)]
pub struct Slot {
    namespace: Name,
    /// A matching pod has one of these labels. Empty for a broad selector.
    anchors: Vec<(Name, Name)>,
}

impl<Id> Default for SelectorIndex<Id> {
    fn default() -> Self {
        SelectorIndex { buckets: HashMap::default(), broad: 0 }
    }
}

impl<Id: Clone + Ord> SelectorIndex<Id> {
    /// Files a selector. `namespace` is given if the selector looks at only that one.
    pub fn insert(&mut self, id: &Id, namespace: Option<&Name>, selector: &Selector) -> Slot {
        let namespace = namespace.cloned().unwrap_or_default();
        let empty = || NamespaceBucket { by_label: HashMap::default(), broad: BTreeSet::new() };
        let bucket = self.buckets.entry(namespace.clone()).or_insert_with(empty);
        let crowding = |labels: &Vec<(Name, Name)>| -> usize {
            labels.iter().filter_map(|it| bucket.by_label.get(it)).map(BTreeSet::len).sum()
        };
        let anchors = selector.demanded_labels().min_by_key(crowding).unwrap_or_default();
        for label in &anchors {
            bucket.by_label.entry(label.clone()).or_default().insert(id.clone());
        }
        if anchors.is_empty() {
            bucket.broad.insert(id.clone());
            self.broad += 1;
        }
        Slot { namespace, anchors }
    }

    /// Takes out a selector that was filed at `slot`.
    pub fn remove(&mut self, id: &Id, slot: &Slot) {
        let bucket = self.buckets.get_mut(&slot.namespace).expect("a selector is where it was filed");
        self.broad -= usize::from(bucket.broad.remove(id));
        for label in &slot.anchors {
            if bucket.by_label.get_mut(label).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                bucket.by_label.remove(label);
            }
        }
        if bucket.by_label.is_empty() && bucket.broad.is_empty() {
            self.buckets.remove(&slot.namespace);
        }
    }

    fn buckets_for(&self, namespace: &str) -> impl Iterator<Item = &NamespaceBucket<Id>> + use<'_, Id> {
        [self.buckets.get(namespace), self.buckets.get("")].into_iter().flatten()
    }

    /// Returns a superset of the selectors that a pod matches, without repeats.
    pub fn candidates<'a>(&'a self, namespace: &str, labels: &Labels) -> impl Iterator<Item = &'a Id> {
        self.buckets_for(namespace).flat_map(|bucket| {
            labels.pairs().iter().filter_map(|label| bucket.by_label.get(label)).flatten().chain(&bucket.broad)
        })
    }

    pub(crate) fn broad(&self) -> usize {
        self.broad
    }

    /// Returns how many broad selectors a pod in `namespace` is tried against.
    pub(crate) fn broad_in(&self, namespace: &str) -> usize {
        self.buckets_for(namespace).map(|bucket| bucket.broad.len()).sum()
    }
}
