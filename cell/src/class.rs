//! Pods that the rules cannot tell apart share one class, and with it one copy of their template and labels.

use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{Body, Digest, Labels, Name, Object, Template};

/// Names a class inside one copy of the cell, for as long as it has pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassId(u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Identity {
    body: Body,
    namespace: Name,
    target: Option<Name>,
    labels: Labels,
}

impl Identity {
    fn of(pod: &Object) -> Identity {
        Identity {
            body: pod.body().clone(),
            namespace: pod.key().namespace.clone(),
            target: pod.target().cloned(),
            labels: pod.labels().clone(),
        }
    }
}

/// Pods with the same template, namespace, target and labels. Where one fits, any of them would.
#[derive(Debug)]
pub struct Class {
    id: ClassId,
    identity: Identity,
    template: Arc<Template>,
}

impl Class {
    /// A key for what a scheduler remembers about the class.
    pub fn id(&self) -> ClassId {
        self.id
    }

    /// The pods' parsed spec.
    pub fn template(&self) -> &Template {
        &self.template
    }

    pub(crate) fn target(&self) -> Option<&Name> {
        self.identity.target.as_ref()
    }
}

/// A pod as it was when it was read, with its class. It has all the methods of an [`Object`].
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

/// The live classes and templates, each with the number of its users.
#[derive(Clone, Debug, Default)]
pub(crate) struct Classes {
    classes: HashMap<Identity, (Arc<Class>, usize)>,
    templates: HashMap<Digest, (Body, usize)>,
    last_id: u64,
}

impl Classes {
    /// Counts the pod into its class, and points it at the class's copies.
    pub(crate) fn join(&mut self, pod: &mut Object) -> Arc<Class> {
        let mut identity = Identity::of(pod);
        let class = match self.classes.get_mut(&identity) {
            Some((class, pods)) => {
                *pods += 1;
                class.clone()
            }
            None => {
                let (body, classes) = self.templates.entry(*pod.body().digest()).or_insert((identity.body, 0));
                *classes += 1;
                identity.body = body.clone();
                self.last_id += 1;
                let template = body.as_template().cloned().unwrap_or_default();
                let class = Arc::new(Class { id: ClassId(self.last_id), identity: identity.clone(), template });
                self.classes.insert(identity, (class.clone(), 1));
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

    pub(crate) fn leave(&mut self, class: &Class) {
        let (_, pods) = self.classes.get_mut(&class.identity).expect("a pod's class is live");
        *pods -= 1;
        if *pods > 0 {
            return;
        }
        self.classes.remove(&class.identity);
        let digest = class.identity.body.digest();
        let (_, classes) = self.templates.get_mut(digest).expect("a class's template is live");
        *classes -= 1;
        if *classes == 0 {
            self.templates.remove(digest);
        }
    }

    pub(crate) fn has_template(&self, digest: &Digest) -> bool {
        self.templates.contains_key(digest)
    }
}
