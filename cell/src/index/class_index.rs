//! Finds the variants of classes that a selector may match without trying them all.

use std::sync::Arc;

use foldhash::HashMap;

use crate::class::VariantId;
use crate::{Class, Name, Selector};

type Listed = HashMap<VariantId, Arc<Class>>;

#[derive(Clone, Debug, Default)]
struct Section {
    all: Listed,
    by_label: HashMap<(Name, Name), Listed>,
}

/// The live variants, by namespace and label.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClassIndex(HashMap<Name, Section>);

impl ClassIndex {
    pub(crate) fn insert(&mut self, class: &Arc<Class>) {
        let section = self.0.entry(class.namespace().clone()).or_default();
        section.all.insert(class.variant(), class.clone());
        for label in class.labels().pairs() {
            section.by_label.entry(label.clone()).or_default().insert(class.variant(), class.clone());
        }
    }

    pub(crate) fn remove(&mut self, class: &Class) {
        let section = self.0.get_mut(class.namespace()).expect("a live class is listed");
        section.all.remove(&class.variant());
        for label in class.labels().pairs() {
            if section.by_label.get_mut(label).is_some_and(|it| it.remove(&class.variant()).is_some() && it.is_empty())
            {
                section.by_label.remove(label);
            }
        }
        if section.all.is_empty() {
            self.0.remove(class.namespace());
        }
    }

    /// Returns the namespaces that have a pod, in no order.
    pub(crate) fn namespaces(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.0.keys()
    }

    /// Returns a superset of the variants in `namespace` that `selector` matches, without repeats and in no order.
    pub(crate) fn candidates(&self, namespace: &str, selector: &Selector) -> Vec<&Class> {
        let Some(section) = self.0.get(namespace) else { return Vec::new() };
        let lists_for = |labels: Vec<(Name, Name)>| labels.iter().filter_map(|it| section.by_label.get(it)).collect();
        let length = |lists: &Vec<&Listed>| lists.iter().map(|list| list.len()).sum::<usize>();
        let shortest = selector.demanded_labels().map(lists_for).min_by_key(length).unwrap_or(vec![&section.all]);
        shortest.into_iter().flat_map(HashMap::values).map(|class| &**class).collect()
    }
}
