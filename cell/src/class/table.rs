//! The live classes and variants, and the pods in them.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Class, ClassId, HoldClaim, Identity, VariantId};
use crate::effort::{Effort, FETCHING};
use crate::gang::Membership;
use crate::index::{ClassIndex, TermId, TopologyCounts};
use crate::{Body, Digest, Name, Node, Object, Priority, Selector, Template, TopologyRequest, Uid};

/// What the variants of one class have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ClassKey {
    template: Arc<Template>,
    namespace: Name,
    target: Option<Name>,
    priority: Priority,
    gang: Option<Box<Membership>>,
    topology: Option<Box<TopologyRequest>>,
    claim: Option<Box<HoldClaim>>,
    queue: Option<Name>,
    borrows: bool,
    /// The pods' own terms, into which `matchLabelKeys` may have copied labels.
    own_terms: Vec<TermId>,
    /// The terms that selected the pods when the key was made, in order.
    selecting_terms: Vec<TermId>,
}

impl ClassKey {
    fn of(class: &Class, terms: &TopologyCounts) -> ClassKey {
        let Identity { namespace, target, priority, gang, topology, claim, .. } = &class.identity;
        let mut selecting_terms = Vec::from_iter(terms.selecting(class).map(|(id, _)| id));
        selecting_terms.sort_unstable();
        ClassKey {
            template: class.template.clone(),
            namespace: namespace.clone(),
            target: target.clone(),
            priority: *priority,
            gang: gang.clone(),
            topology: topology.clone(),
            claim: claim.clone(),
            queue: class.queue_name().cloned(),
            borrows: class.borrows,
            own_terms: class.terms.iter().map(|(_, id)| *id).collect(),
            selecting_terms,
        }
    }
}

#[derive(Clone, Debug)]
struct Variant {
    class: Arc<Class>,
    pods: HashSet<Uid>,
    /// The key of the variant's class, or `None` if the variant is a class by itself.
    key: Option<Arc<ClassKey>>,
}

/// The id of each live class, and the number of its variants.
#[derive(Clone, Debug, Default)]
struct ClassIds {
    by_key: HashMap<Arc<ClassKey>, (ClassId, usize)>,
    last: u64,
}

impl ClassIds {
    fn unused(&mut self) -> u64 {
        self.last += 1;
        self.last
    }

    /// Counts a variant into the class with this key, and returns the class's id and its copy of the key.
    fn enter(&mut self, key: ClassKey) -> (ClassId, Arc<ClassKey>) {
        let unused = ClassId(self.unused());
        let entry = self.by_key.entry(Arc::new(key));
        let shared = entry.key().clone();
        let (id, variants) = entry.or_insert((unused, 0));
        *variants += 1;
        (*id, shared)
    }

    fn leave(&mut self, key: Arc<ClassKey>) {
        let Entry::Occupied(mut class) = self.by_key.entry(key) else { unreachable!("a variant's class is live") };
        class.get_mut().1 -= 1;
        if class.get().1 == 0 {
            class.remove();
        }
    }
}

/// The live variants with their pods, and the live bodies with the number of their variants.
#[derive(Clone, Debug, Default)]
pub(crate) struct Classes {
    variants: HashMap<Identity, Variant>,
    templates: HashMap<Digest, (Body, usize)>,
    pub(crate) class_index: ClassIndex,
    ids: ClassIds,
    /// Whether each variant is a class by itself. A member of the store judges one pod at a time, so it saves the work
    /// of finding which variants are alike.
    pub(crate) keeps_variants_apart: bool,
}

impl Classes {
    /// Adds the pod to its variant and makes it share the variant's body and labels, if the cell has that variant
    /// already.
    pub(crate) fn join_existing(&mut self, pod: &mut Object) -> Option<Arc<Class>> {
        let variant = self.variants.get_mut(&Identity::of(pod))?;
        variant.pods.insert(pod.uid());
        share_copies(pod, &variant.class);
        Some(variant.class.clone())
    }

    /// Makes the variant of `pod` and registers its terms. Returns it with the terms that are new to the cell.
    pub(crate) fn join_new(
        &mut self,
        pod: &mut Object,
        terms: &mut TopologyCounts,
        nodes: &[Node],
    ) -> (Arc<Class>, Vec<TermId>) {
        let mut identity = Identity::of(pod);
        let (body, variants) = self.templates.entry(*pod.body().digest()).or_insert((identity.body, 0));
        *variants += 1;
        identity.body = body.clone();
        let template: Arc<Template> = body.as_template().cloned().unwrap_or_default();

        let (mut own_terms, mut new_terms) = (Vec::new(), Vec::new());
        for constraint in &template.constraints {
            let (id, is_new) = terms.register(constraint.term_for(&identity.namespace, &identity.labels), nodes);
            own_terms.push((constraint.demand, id));
            new_terms.extend(is_new.then_some(id));
        }
        let number = self.ids.unused();
        let mut class = Class {
            id: ClassId(number),
            variant: VariantId(number),
            identity: identity.clone(),
            template,
            terms: own_terms,
            borrows: pod.borrows(),
        };
        let mut key = None;
        if !self.keeps_variants_apart {
            let (id, shared) = self.ids.enter(ClassKey::of(&class, terms));
            (class.id, key) = (id, Some(shared));
        }

        let class = Arc::new(class);
        self.class_index.insert(&class);
        self.variants.insert(identity, Variant { class: class.clone(), pods: HashSet::from_iter([pod.uid()]), key });
        share_copies(pod, &class);
        (class, new_terms)
    }

    /// Removes the pod from its variant, and returns whether it was the last pod there.
    pub(crate) fn leave(&mut self, class: &Class, pod: Uid) -> bool {
        let variant = self.variants.get_mut(&class.identity).expect("a pod's variant is live");
        variant.pods.remove(&pod);
        if !variant.pods.is_empty() {
            return false;
        }
        if let Some(key) = self.variants.remove(&class.identity).and_then(|variant| variant.key) {
            self.ids.leave(key);
        }
        self.class_index.remove(class);
        let digest = class.identity.body.digest();
        let (_, variants) = self.templates.get_mut(digest).expect("a variant's template is live");
        *variants -= 1;
        if *variants == 0 {
            self.templates.remove(digest);
        }
        true
    }

    /// Returns the class that a pod of this variant has, now that the term `id` is known to select it.
    ///
    /// The term may tell the variant from the others of its class, so the first call moves it to another class.
    pub(crate) fn note_selected(&mut self, class: &Class, id: TermId, terms: &TopologyCounts) -> &Arc<Class> {
        let variant = self.variants.get_mut(&class.identity).expect("a pod's variant is live");
        if let Some(old_key) = variant.key.take_if(|key| key.selecting_terms.binary_search(&id).is_err()) {
            self.ids.leave(old_key);
            let (id, key) = self.ids.enter(ClassKey::of(class, terms));
            variant.class = Arc::new(Class { id, ..class.clone() });
            variant.key = Some(key);
        }
        &variant.class
    }

    /// Returns the pods in `namespace` that `selector` matches, in no order. It also charges `effort` for the caller's
    /// counting of them.
    pub(crate) fn pods_matching(&self, namespace: &str, selector: &Selector, effort: &mut Effort) -> Vec<Uid> {
        let candidates = self.class_index.candidates(namespace, selector);
        let matching = candidates.iter().filter(|class| selector.matches(class.labels()));
        let pods: Vec<Uid> = matching.flat_map(|class| &self.variants[&class.identity].pods).copied().collect();
        effort.spend(1 + candidates.len() + FETCHING * pods.len());
        pods
    }

    pub(crate) fn has_template(&self, digest: &Digest) -> bool {
        self.templates.contains_key(digest)
    }
}

/// Points the pod at its variant's body and labels, so that the cell holds one copy of each.
fn share_copies(pod: &mut Object, class: &Class) {
    let shared = &class.identity;
    if !(pod.body().is_shared_with(&shared.body) && pod.labels().is_shared_with(&shared.labels)) {
        let spec = &mut pod.parts_mut().spec;
        (spec.body, spec.labels) = (shared.body.clone(), shared.labels.clone());
    }
}
