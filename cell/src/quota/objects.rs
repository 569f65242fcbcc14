//! The entries of a quota that bound objects other than pods, and what each such object counts for.

use serde_json::Value;

use crate::fields::Checked;
use crate::lists::items;
use crate::resources::amount;
use crate::{Name, Object, kind};

const STORAGE_CLASS_INFIX: &str = ".storageclass.storage.k8s.io/";
/// The kinds that a quota can name without `count/` in front.
const CORE_PLURALS: [&str; 6] =
    ["configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"];

/// A total that the cell keeps for each namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Counted {
    Kind(Name),
    /// The bytes that claims request, in one storage class or in all.
    Storage(Option<Name>),
    ClaimsOfClass(Name),
    LoadBalancers,
    NodePorts,
}

/// A kind as a quota names it: `jobs.batch` is the plural `jobs` in the API group `batch`.
#[derive(Clone, Debug)]
pub(crate) struct Plural {
    /// The plural and the group together, which is also the name of a CustomResourceDefinition.
    pub(crate) full_name: Name,
}

impl Plural {
    /// Whether `object` is of this kind. `defined_kind` is what the kind's definition calls it, if there is one.
    pub(crate) fn names(&self, object: &Object, defined_kind: Option<&Name>) -> bool {
        let (plural, group) = self.full_name.split_once('.').unwrap_or((&self.full_name, ""));
        let kind = object.key().kind.to_ascii_lowercase();
        let is_named = |kind: &str| match defined_kind {
            Some(defined) => defined.eq_ignore_ascii_case(kind),
            None => is_plural_of(plural, kind),
        };
        if let Some((kind, own_group)) = kind.split_once('.') {
            return own_group == group && is_named(kind);
        }
        // The controllers go by the kind alone, so no `apiVersion` may get one of Kubernetes' kinds past its count.
        if !group.contains('.') || group.ends_with(".k8s.io") {
            return is_named(&kind);
        }
        // A kind that shares its name with one of Kubernetes' is stored with its project's name in front.
        let project = group.rsplit('.').nth(1).unwrap_or_default().replace('-', "");
        let is_in_group = || {
            let body = object.body().to_value();
            body["apiVersion"].as_str().and_then(|version| version.split_once('/')).is_some_and(|it| it.0 == group)
        };
        (is_named(&kind) || kind.strip_prefix(&project).is_some_and(is_named)) && is_in_group()
    }
}

fn is_plural_of(plural: &str, kind: &str) -> bool {
    matches!(plural.strip_prefix(kind), Some("" | "s" | "es"))
        || plural.strip_suffix("ies").is_some_and(|stem| kind.strip_suffix('y') == Some(stem))
}

/// What an [`ObjectBound`] bounds.
#[derive(Clone, Debug)]
pub(crate) enum Subject {
    Total(Counted),
    Count(Plural),
}

/// An entry of `spec.hard` that is checked when an object is created or edited.
#[derive(Clone, Debug)]
pub(crate) struct ObjectBound {
    pub(crate) entry: Name,
    pub(crate) subject: Subject,
    pub(crate) hard: u64,
}

impl ObjectBound {
    /// Parses an entry of `spec.hard`, or returns `None` if it is not about objects.
    pub(super) fn read(entry: &str, quantity: &Value) -> Checked<Option<ObjectBound>> {
        let subject = match (entry, entry.split_once(STORAGE_CLASS_INFIX)) {
            ("requests.storage", _) => Subject::Total(Counted::Storage(None)),
            ("services.loadbalancers", _) => Subject::Total(Counted::LoadBalancers),
            ("services.nodeports", _) => Subject::Total(Counted::NodePorts),
            (_, Some((class, "requests.storage"))) => Subject::Total(Counted::Storage(Some(class.into()))),
            (_, Some((class, "persistentvolumeclaims"))) => Subject::Total(Counted::ClaimsOfClass(class.into())),
            _ if CORE_PLURALS.contains(&entry) => Subject::Count(Plural { full_name: entry.into() }),
            _ if let Some(name) = entry.strip_prefix("count/") => Subject::Count(Plural { full_name: name.into() }),
            _ => return Ok(None),
        };
        let mut bound = ObjectBound { entry: entry.into(), subject, hard: 0 };
        bound.hard = amount(bound.unit(), quantity)?;
        Ok(Some(bound))
    }

    /// Returns the resource in whose unit its amounts are written.
    pub(crate) fn unit(&self) -> &'static str {
        if matches!(self.subject, Subject::Total(Counted::Storage(_))) { "storage" } else { "objects" }
    }
}

/// Returns what an object that is not a pod adds to the totals of its namespace.
pub(crate) fn charges(object: &Object) -> Vec<(Counted, u64)> {
    let kind = &object.key().kind;
    let mut charges = vec![(Counted::Kind(kind.clone()), 1)];
    match kind.as_str() {
        kind::VOLUME_CLAIM => {
            let spec = &object.body().to_value()["spec"];
            let bytes = amount("storage", &spec["resources"]["requests"]["storage"]).unwrap_or(0);
            charges.push((Counted::Storage(None), bytes));
            if let Some(class) = spec["storageClassName"].as_str().map(Name::from) {
                charges.extend([(Counted::Storage(Some(class.clone())), bytes), (Counted::ClaimsOfClass(class), 1)]);
            }
        }
        "Service" => {
            let spec = &object.body().to_value()["spec"];
            let is_balancer = spec["type"] == "LoadBalancer";
            let opens_all = spec["type"] == "NodePort" || spec["allocateLoadBalancerNodePorts"] != false;
            let is_open = |port: &&Value| opens_all || port["nodePort"].as_u64().is_some_and(|number| number > 0);
            if is_balancer || spec["type"] == "NodePort" {
                charges.push((Counted::NodePorts, items(&spec["ports"]).filter(is_open).count() as u64));
            }
            charges.push((Counted::LoadBalancers, is_balancer.into()));
        }
        _ => {}
    }
    charges
}
