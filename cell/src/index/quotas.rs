//! What each quota's pods and each namespace's objects use, so that no check has to look at others.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::ledger::{edit, set};
use super::settings::Namespaced;
use crate::pod_resources::{PodResources, Side};
use crate::queue::Rank;
use crate::quota::{Counted, Quota, Scope, charges};
use crate::{Class, Key, Name, Object, Resources, Template, Uid};

/// The requests and limits of some pods together.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    requests: Resources,
    limits: Resources,
}

impl Totals {
    pub(crate) fn get(&self, side: Side, resource: &str) -> u64 {
        match side {
            Side::Requests => self.requests.get(resource),
            Side::Limits => self.limits.get(resource),
        }
    }

    fn count(&mut self, pod: &PodResources, is_there: bool) {
        self.requests.count(&pod.requests, is_there);
        self.limits.count(&pod.limits, is_there);
    }
}

/// A quota, and the pods in its scopes.
#[derive(Clone, Debug)]
pub(crate) struct QuotaUsage {
    pub(crate) quota: Quota,
    /// The totals of the pods that take room.
    pub(crate) used: Totals,
    /// The totals of the pods that hold room.
    pub(crate) held: Totals,
    /// The totals of the pods that have been told to stop, and may take long to do so.
    pub(crate) lingering: Totals,
    /// The pods that take room.
    pub(crate) users: BTreeSet<Uid>,
    pub(crate) waiting: BTreeSet<Rank>,
}

impl QuotaUsage {
    fn includes(&self, template: &Template, priority_class: Option<&Name>) -> bool {
        self.quota.scopes.iter().all(|scope| scope.includes(template, priority_class))
    }

    fn count(&mut self, pod: &Object, class: &Class, priority_class: Option<&Name>, is_there: bool) {
        if self.quota.pod_bounds.is_empty() || !self.includes(class.template(), priority_class) {
            return;
        }
        if pod.is_waiting() {
            set(&mut self.waiting, (Reverse(pod.priority().value), pod.uid()), is_there);
        }
        if pod.placement().is_some() && pod.is_active() {
            set(&mut self.users, pod.uid(), is_there);
            self.used.count(&class.template().resources, is_there);
        } else if pod.held_node().is_some() {
            self.held.count(&class.template().resources, is_there);
        } else if pod.is_lingering() {
            self.lingering.count(&class.template().resources, is_there);
        }
    }
}

/// The name and value of the `globalDefault` priority class.
pub(crate) type DefaultClass = Option<(Name, i32)>;

/// Returns a pod's priority class. A pod that names none is of the default class if it has that class's priority.
fn priority_class<'a>(template: &'a Template, priority: i32, default: &'a DefaultClass) -> Option<&'a Name> {
    let default = default.as_ref().filter(|(_, value)| *value == priority).map(|(name, _)| name);
    template.priority.class.as_ref().or(default)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Quotas {
    usage: Namespaced<QuotaUsage>,
    default_class: DefaultClass,
    /// The object totals of each namespace. They are kept even without a quota, so that a new quota need not look for
    /// its objects.
    object_totals: HashMap<(Name, Counted), u64>,
}

impl Quotas {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.usage.is_empty()
    }

    pub(crate) fn of(&self, namespace: &str) -> impl Iterator<Item = (&Key, &QuotaUsage)> + use<'_> {
        self.usage.of(namespace)
    }

    /// Returns the quotas that count such a pod.
    pub(crate) fn including<'a, 't>(
        &'a self,
        namespace: &str,
        template: &'t Template,
        priority: i32,
    ) -> impl Iterator<Item = (&'a Key, &'a QuotaUsage)> + use<'a, 't> {
        self.of(namespace)
            .filter(move |(_, usage)| usage.includes(template, priority_class(template, priority, &self.default_class)))
    }

    /// Returns a quota that bounds priority classes and that such a pod would evade, by having a priority of its own
    /// and no class.
    pub(crate) fn evades_class_scope(&self, namespace: &str, template: &Template, priority: i32) -> Option<&Key> {
        let is_classless = priority != 0 && priority_class(template, priority, &self.default_class).is_none();
        let bounds_a_class = |usage: &QuotaUsage| usage.quota.scopes.iter().any(Scope::selects_classes);
        self.of(namespace).find(|(_, usage)| is_classless && bounds_a_class(usage)).map(|(key, _)| key)
    }

    /// Sets or removes a quota. The caller must count the pods of its namespace for it.
    pub(crate) fn set(&mut self, key: &Key, quota: Option<Quota>) {
        match quota {
            Some(quota) => {
                let (used, held, lingering, users, waiting) = Default::default();
                self.usage.insert(key, QuotaUsage { quota, used, held, lingering, users, waiting });
            }
            None => self.usage.remove(key),
        }
    }

    /// Sets the default priority class, and returns the quotas that the caller must set and count again.
    pub(crate) fn set_default_class(&mut self, class: DefaultClass) -> Vec<(Key, Quota)> {
        if self.default_class == class {
            return Vec::new();
        }
        self.default_class = class;
        let scoped = self.usage.all().filter(|(_, usage)| !usage.quota.scopes.is_empty());
        scoped.map(|(key, usage)| (key.clone(), usage.quota.clone())).collect()
    }

    /// Adds a pod to the totals, or removes it. This applies to the quota with the key `only`, or else to all quotas of
    /// the pod's namespace.
    #[inline]
    pub(crate) fn count_pod(&mut self, pod: &Object, class: &Class, only: Option<&Key>, is_there: bool) {
        if self.is_empty() {
            return;
        }
        let priority_class = priority_class(class.template(), class.priority().value, &self.default_class);
        for (_, usage) in self.usage.of_mut(class.namespace()).filter(|(key, _)| only.is_none_or(|only| only == *key)) {
            usage.count(pod, class, priority_class, is_there);
        }
    }

    /// Adds an object that is not a pod to the totals, or removes it. The sums wrap, so that a removal always reverses
    /// an addition.
    pub(crate) fn count_object(&mut self, object: &Object, is_there: bool) {
        let namespace = &object.key().namespace;
        if namespace.is_empty() {
            return;
        }
        for (counted, amount) in charges(object) {
            edit(&mut self.object_totals, &(namespace.clone(), counted), |total| {
                *total = if is_there { total.wrapping_add(amount) } else { total.wrapping_sub(amount) };
            });
        }
    }

    pub(crate) fn object_total(&self, namespace: &Name, counted: &Counted) -> u64 {
        self.object_totals.get(&(namespace.clone(), counted.clone())).copied().unwrap_or(0)
    }
}
