//! Finds the selectors that a pod may match without trying them all.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{Labels, Name, Selector};

/// Selectors, each filed under a label that it demands.
#[derive(Clone, Debug)]
pub(crate) struct Shelf<Id> {
    /// By namespace. Those that reach into several are under the empty name.
    racks: HashMap<Name, Rack<Id>>,
    broad: usize,
}

#[derive(Clone, Debug)]
struct Rack<Id> {
    by_label: HashMap<(Name, Name), BTreeSet<Id>>,
    /// Those that demand no label value, so that every pod must be tried against them.
    broad: BTreeSet<Id>,
}

/// Where a selector is filed. It depends on what came before, so no result may depend on it.
#[derive(Clone, Debug)]
pub(crate) struct Spot {
    namespace: Name,
    /// A matching pod has one of these labels. Empty for a broad selector.
    anchors: Vec<(Name, Name)>,
}

impl<Id> Default for Shelf<Id> {
    fn default() -> Self {
        Shelf { racks: HashMap::default(), broad: 0 }
    }
}

impl<Id: Clone + Ord> Shelf<Id> {
    /// `namespace` is the only one that the selector looks at, if there is such a one.
    pub(crate) fn insert(&mut self, id: &Id, namespace: Option<&Name>, selector: &Selector) -> Spot {
        let namespace = namespace.cloned().unwrap_or_default();
        let empty = || Rack { by_label: HashMap::default(), broad: BTreeSet::new() };
        let rack = self.racks.entry(namespace.clone()).or_insert_with(empty);
        let crowding = |labels: &Vec<(Name, Name)>| -> usize {
            labels.iter().filter_map(|it| rack.by_label.get(it)).map(BTreeSet::len).sum()
        };
        let anchors = selector.demanded_labels().min_by_key(crowding).unwrap_or_default();
        anchors.iter().for_each(|label| _ = rack.by_label.entry(label.clone()).or_default().insert(id.clone()));
        if anchors.is_empty() {
            rack.broad.insert(id.clone());
            self.broad += 1;
        }
        Spot { namespace, anchors }
    }

    pub(crate) fn remove(&mut self, id: &Id, spot: &Spot) {
        let rack = self.racks.get_mut(&spot.namespace).expect("a selector is where it was filed");
        self.broad -= usize::from(rack.broad.remove(id));
        for label in &spot.anchors {
            if rack.by_label.get_mut(label).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                rack.by_label.remove(label);
            }
        }
        if rack.by_label.is_empty() && rack.broad.is_empty() {
            self.racks.remove(&spot.namespace);
        }
    }

    fn racks_for(&self, namespace: &str) -> impl Iterator<Item = &Rack<Id>> + use<'_, Id> {
        [self.racks.get(namespace), self.racks.get("")].into_iter().flatten()
    }

    /// Every selector that a pod matches, once and among others.
    pub(crate) fn candidates<'a>(&'a self, namespace: &str, labels: &Labels) -> impl Iterator<Item = &'a Id> {
        self.racks_for(namespace).flat_map(|rack| {
            labels.pairs().iter().filter_map(|label| rack.by_label.get(label)).flatten().chain(&rack.broad)
        })
    }

    pub(crate) fn broad(&self) -> usize {
        self.broad
    }

    /// How many broad selectors a pod in `namespace` is tried against.
    pub(crate) fn broad_in(&self, namespace: &str) -> usize {
        self.racks_for(namespace).map(|rack| rack.broad.len()).sum()
    }
}
