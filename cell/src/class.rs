//! Pods that the rules cannot tell apart share one class, and with it one copy of their template and labels.

use std::ops::Deref;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::affinity::{Demand, Term};
use crate::effort::{Effort, FETCHING};
use crate::gang::Membership;
use crate::index::{ClassIndex, TermId};
use crate::{Body, Digest, Key, Labels, Name, Object, Priority, Revision, Selector, Template, Uid};

/// Names a class inside one copy of the cell, for as long as it has pods.
///
/// ```
/// use omega_client::ClassId;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_pod("a cpu=1").add_pod("b cpu=1").add_pod("c cpu=2");
/// let [a, b, c]: [ClassId; 3] = ["a", "b", "c"].map(|name| cell.pod(name).class().id());
/// assert!(a == b && a != c);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(u64);

/// Who holds room, and since when. The order is that of seniority.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Claim {
    since: Revision,
    /// A gang's key, or else the pod's.
    pub(crate) claimant: Key,
}

impl Claim {
    pub(crate) fn of(pod: &Object, gang: Option<&Key>) -> Option<Claim> {
        let since = pod.hold().filter(|_| pod.held_node().is_some())?.since;
        Some(Claim::new(since, pod, gang))
    }

    pub(crate) fn new(since: Revision, pod: &Object, gang: Option<&Key>) -> Claim {
        Claim { since, claimant: gang.unwrap_or(pod.key()).clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Identity {
    body: Body,
    namespace: Name,
    target: Option<Name>,
    labels: Labels,
    priority: Priority,
    gang: Option<Box<Membership>>,
    /// A pod may use the room that it holds, which sets it apart from its peers.
    claim: Option<Box<Claim>>,
}

impl Identity {
    fn of(pod: &Object) -> Identity {
        let gang = Membership::of(&pod.key().namespace, pod.labels(), pod.annotations()).map(Box::new);
        Identity {
            body: pod.body().clone(),
            namespace: pod.key().namespace.clone(),
            target: pod.target().cloned(),
            labels: pod.labels().clone(),
            priority: pod.priority(),
            claim: Claim::of(pod, gang.as_ref().map(|gang| &gang.group)).map(Box::new),
            gang,
        }
    }
}

/// Pods with the same template, namespace, target, labels, priority and gang. Where one fits, any of them would.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_pod("a cpu=2 gang=train").add_pod("b cpu=2 gang=train");
/// let (a, b) = (cell.pod("a"), cell.pod("b"));
/// assert_eq!(a.class().id(), b.class().id());
/// assert_eq!(a.class().template().requests().cpu, 2000);
/// assert_eq!(a.class().gang().unwrap().name, "train");
/// assert!(!a.class().borrows() && !a.borrows());
/// ```
#[derive(Debug)]
pub struct Class {
    id: ClassId,
    identity: Identity,
    template: Arc<Template>,
    terms: Vec<(Demand, TermId)>,
    borrows: bool,
}

/// Ids are left out, since they differ between copies of a cell.
impl PartialEq for Class {
    fn eq(&self, other: &Class) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Class {}

impl Class {
    /// A key for what a scheduler remembers about the class.
    pub fn id(&self) -> ClassId {
        self.id
    }

    /// The pods' parsed spec.
    pub fn template(&self) -> &Template {
        &self.template
    }

    /// The key of the pods' `PodGroup`, if they are members of a gang.
    pub fn gang(&self) -> Option<&Key> {
        self.membership().map(|membership| &membership.group)
    }

    /// Whether the pods may be placed in reclaimed room, as for [`Object::borrows`].
    pub fn borrows(&self) -> bool {
        self.borrows
    }

    pub(crate) fn membership(&self) -> Option<&Membership> {
        self.identity.gang.as_deref()
    }

    pub(crate) fn target(&self) -> Option<&Name> {
        self.identity.target.as_ref()
    }

    pub(crate) fn namespace(&self) -> &Name {
        &self.identity.namespace
    }

    pub(crate) fn labels(&self) -> &Labels {
        &self.identity.labels
    }

    pub(crate) fn priority(&self) -> Priority {
        self.identity.priority
    }

    pub(crate) fn claim(&self) -> Option<&Claim> {
        self.identity.claim.as_deref()
    }

    pub(crate) fn terms(&self) -> &[(Demand, TermId)] {
        &self.terms
    }
}

/// A pod as it was when it was read, with its class. It has all the methods of an [`Object`].
///
/// ```
/// use omega_client::Pod;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let web: Pod = cell.add_node("n1 cpu=4").add_pod("web cpu=500m").pod("web");
/// assert_eq!((web.name().as_str(), web.requests().cpu), ("web", 500));
/// assert!(cell.state().fits(web.class(), &cell.state().nodes()[0]));
/// ```
#[derive(Clone, Debug)]
pub struct Pod {
    pub(crate) object: Object,
    pub(crate) class: Arc<Class>,
}

impl Pod {
    /// The pods that are just like this one.
    pub fn class(&self) -> &Class {
        &self.class
    }
}

impl Deref for Pod {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

/// The live classes with their pods, and the live templates with the number of their classes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Classes {
    classes: HashMap<Identity, (Arc<Class>, HashSet<Uid>)>,
    templates: HashMap<Digest, (Body, usize)>,
    pub(crate) class_index: ClassIndex,
    last_id: u64,
}

impl Classes {
    /// Counts the pod into its class, and points it at the class's copies. A new class has its terms registered.
    pub(crate) fn join(&mut self, pod: &mut Object, mut register: impl FnMut(Term) -> TermId) -> Arc<Class> {
        let mut identity = Identity::of(pod);
        let class = match self.classes.get_mut(&identity) {
            Some((class, pods)) => {
                pods.insert(pod.uid());
                class.clone()
            }
            None => {
                let (body, classes) = self.templates.entry(*pod.body().digest()).or_insert((identity.body, 0));
                *classes += 1;
                identity.body = body.clone();
                self.last_id += 1;
                let template: Arc<Template> = body.as_template().cloned().unwrap_or_default();
                let terms = template.constraints.iter();
                let terms =
                    terms.map(|it| (it.demand, register(it.term_for(&identity.namespace, &identity.labels)))).collect();
                let (id, borrows) = (ClassId(self.last_id), pod.borrows());
                let class = Arc::new(Class { id, identity: identity.clone(), template, terms, borrows });
                self.class_index.insert(&class);
                self.classes.insert(identity, (class.clone(), HashSet::from_iter([pod.uid()])));
                class
            }
        };
        let shared = &class.identity;
        if !(pod.body().is_shared_with(&shared.body) && pod.labels().is_shared_with(&shared.labels)) {
            let spec = &mut pod.parts_mut().spec;
            (spec.body, spec.labels) = (shared.body.clone(), shared.labels.clone());
        }
        class
    }

    /// Says whether the pod was the class's last.
    pub(crate) fn leave(&mut self, class: &Class, pod: Uid) -> bool {
        let (_, pods) = self.classes.get_mut(&class.identity).expect("a pod's class is live");
        pods.remove(&pod);
        if !pods.is_empty() {
            return false;
        }
        self.classes.remove(&class.identity);
        self.class_index.remove(class);
        let digest = class.identity.body.digest();
        let (_, classes) = self.templates.get_mut(digest).expect("a class's template is live");
        *classes -= 1;
        if *classes == 0 {
            self.templates.remove(digest);
        }
        true
    }

    /// The pods in `namespace` that `selector` matches, in no order. It charges for counting them too.
    pub(crate) fn pods_matching(&self, namespace: &str, selector: &Selector, effort: &mut Effort) -> Vec<Uid> {
        let candidates = self.class_index.candidates(namespace, selector);
        let matching = candidates.iter().filter(|class| selector.matches(class.labels()));
        let pods: Vec<Uid> = matching.flat_map(|class| &self.classes[&class.identity].1).copied().collect();
        effort.spend(1 + candidates.len() + FETCHING * pods.len());
        pods
    }

    pub(crate) fn has_template(&self, digest: &Digest) -> bool {
        self.templates.contains_key(digest)
    }
}
