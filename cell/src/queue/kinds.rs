//! Reads Kueue's kinds, in the versions `v1beta1` and `v1beta2`.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::MIN_RUN_TIME_ANNOTATION;
use crate::fields::{Checked, Invalid, choice, each, field, quoted, text};
use crate::labels::{check_key, check_name};
use crate::priority::read_value;
use crate::resources::amount;
use crate::taint::{Toleration, read_bounded_list};
use crate::{Body, Key, Labels, Name, Node, Selector, Taint, TaintEffect, Template, kind, parse_duration};

// These are Kueue's limits.
const MAX_GROUPS: usize = 16;
const MAX_PER_GROUP: usize = 64;

/// One of the objects that make up the queues.
pub(crate) enum QueueObject {
    ClusterQueue(Box<ClusterQueue>),
    Cohort(Quotas),
    Flavor(Flavor),
    LocalQueue(LocalQueue),
    Priority(i32),
}

/// What a `ClusterQueue` and a `Cohort` have in common.
#[derive(Clone, Debug, Default)]
pub(crate) struct Quotas {
    pub(crate) parent: Option<Name>,
    pub(crate) groups: Vec<ResourceGroup>,
    pub(crate) limits: Vec<Limits>,
    /// The weight in thousandths.
    pub(crate) weight: u64,
}

/// Resources that a pod takes from one and the same flavor.
#[derive(Clone, Debug)]
pub(crate) struct ResourceGroup {
    pub(crate) resources: Vec<Name>,
    pub(crate) flavors: Vec<Name>,
}

/// The quota of one resource in one flavor.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub(crate) flavor: Name,
    pub(crate) resource: Name,
    pub(crate) nominal: u64,
    pub(crate) borrowing: Option<u64>,
    pub(crate) lending: Option<u64>,
}

/// Which pods a preemption policy lets go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Preempts {
    Never,
    Lower,
    LowerOrNewer,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopPolicy {
    None,
    Hold,
    HoldAndDrain,
}

#[derive(Clone, Debug)]
pub(crate) struct ClusterQueue {
    pub(crate) name: Name,
    pub(crate) quotas: Quotas,
    /// A queue without a selector admits no namespace.
    pub(crate) namespaces: Option<Selector>,
    pub(crate) is_strict: bool,
    pub(crate) within_queue: Preempts,
    pub(crate) reclaims: Preempts,
    /// The highest priority that a pod may preempt in order to borrow, if it may preempt for that at all.
    pub(crate) borrows_up_to: Option<i32>,
    /// Whether a later flavor without borrowing goes before an earlier one with it.
    pub(crate) avoids_borrowing: bool,
    pub(crate) orders_by_usage: bool,
    pub(crate) stop: StopPolicy,
    pub(crate) min_run_time: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct LocalQueue {
    pub(crate) cluster_queue: Name,
    pub(crate) stop: StopPolicy,
    /// The weight in thousandths.
    pub(crate) weight: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Flavor {
    pub(crate) name: Name,
    nodes: Selector,
    taints: Vec<Taint>,
    tolerations: Vec<Toleration>,
}

impl Flavor {
    pub(crate) fn includes(&self, node: &Node) -> bool {
        self.nodes.matches(node.labels())
    }

    /// Whether the flavor gives its pods a toleration of `taint`. It cannot keep them on a node, so it lifts no
    /// `NoExecute` taint.
    pub(crate) fn lifts(&self, taint: &Taint) -> bool {
        taint.effect != TaintEffect::NoExecute && self.tolerations.iter().any(|it| it.tolerates(taint))
    }

    pub(crate) fn is_open_to(&self, pod: &Template) -> bool {
        self.taints.iter().all(|taint| !pod.nodes.is_barred_by(taint) || self.lifts(taint))
    }
}

impl QueueObject {
    /// Parses an object of one of Kueue's kinds, or returns `None` for any other kind.
    pub(crate) fn read(key: &Key, annotations: &Labels, body: &Body) -> Checked<Option<QueueObject>> {
        let in_spec = |read: &dyn Fn(&Value) -> Checked<QueueObject>| field(&body.to_value(), "spec", read).map(Some);
        match key.kind.as_str() {
            kind::CLUSTER_QUEUE => {
                let min_run_time = read_min_run_time(annotations)?;
                in_spec(&|spec| Ok(QueueObject::ClusterQueue(read_queue(&key.name, spec, min_run_time)?.into())))
            }
            kind::COHORT => in_spec(&|spec| read_quotas(spec, "parentName").map(QueueObject::Cohort)),
            kind::RESOURCE_FLAVOR => in_spec(&|spec| read_flavor(&key.name, spec).map(QueueObject::Flavor)),
            kind::LOCAL_QUEUE => in_spec(&|spec| read_local_queue(spec).map(QueueObject::LocalQueue)),
            kind::WORKLOAD_PRIORITY_CLASS => {
                Ok(Some(QueueObject::Priority(field(&body.to_value(), "value", read_value)?.unwrap_or(0))))
            }
            _ => Ok(None),
        }
    }
}

fn read_min_run_time(annotations: &Labels) -> Checked<Duration> {
    let Some(text) = annotations.get(MIN_RUN_TIME_ANNOTATION) else { return Ok(Duration::ZERO) };
    parse_duration(text).ok_or_else(|| {
        let invalid = Invalid::new(format!("{} is not a duration", quoted(text)), "write it like 90s, 10m or 1h30m");
        invalid.under(MIN_RUN_TIME_ANNOTATION).under("metadata.annotations")
    })
}

fn name(value: &Value) -> Checked<Name> {
    text(value).and_then(|name| check_name(name).map(|()| name.into()))
}

fn resource_name(value: &Value) -> Checked<Name> {
    text(value).and_then(|name| check_key(name).map(|()| name.into()))
}

fn read_weight(spec: &Value) -> Checked<u64> {
    // A weight is a quantity, and CPU is the resource that is counted in thousandths.
    let read = |weight: &Value| if weight.is_null() { Ok(1000) } else { amount("cpu", weight) };
    field(spec, "fairSharing", |sharing| field(sharing, "weight", read))
}

fn read_stop_policy(spec: &Value) -> Checked<StopPolicy> {
    use StopPolicy::{Hold, HoldAndDrain};
    let policies = [("", StopPolicy::None), ("None", StopPolicy::None), ("Hold", Hold), ("HoldAndDrain", HoldAndDrain)];
    field(spec, "stopPolicy", |word| choice(word, &policies))
}

fn read_flavor(name: &Name, spec: &Value) -> Checked<Flavor> {
    Ok(Flavor {
        name: name.clone(),
        nodes: field(spec, "nodeLabels", Selector::from_map)?,
        taints: read_bounded_list(spec, "nodeTaints", Taint::read)?,
        tolerations: read_bounded_list(spec, "tolerations", Toleration::read)?,
    })
}

fn read_local_queue(spec: &Value) -> Checked<LocalQueue> {
    let cluster_queue = field(spec, "clusterQueue", name)?;
    Ok(LocalQueue { cluster_queue, stop: read_stop_policy(spec)?, weight: read_weight(spec)? })
}

fn read_queue(name: &Name, spec: &Value, min_run_time: Duration) -> Checked<ClusterQueue> {
    let never = [("", Preempts::Never), ("Never", Preempts::Never), ("LowerPriority", Preempts::Lower)];
    let policy = |name, widest| {
        field(spec, "preemption", |it| field(it, name, |word| choice(word, &[&never[..], &[widest]].concat())))
    };
    let reclaims = policy("reclaimWithinCohort", ("Any", Preempts::Any))?;
    let read_borrowing = |borrowing: &Value| match field(borrowing, "policy", |word| choice(word, &never))? {
        Preempts::Never => Ok(None),
        _ if reclaims == Preempts::Never => {
            Err(Invalid::new("cannot go with reclaimWithinCohort: Never", "set that to LowerPriority or Any"))
        }
        _ => Ok(Some(field(borrowing, "maxPriorityThreshold", read_value)?.unwrap_or(i32::MAX))),
    };
    let flag = |map: &Value, name, words: &[(&str, bool)]| field(map, name, |word| choice(word, words));
    let when_can_borrow = [("", false), ("MayStopSearch", false), ("Borrow", false), ("TryNextFlavor", true)];
    let modes = [("", false), ("NoAdmissionFairSharing", false), ("UsageBasedAdmissionFairSharing", true)];
    let selector = |value: &Value| (!value.is_null()).then(|| Selector::from_value(value)).transpose();
    Ok(ClusterQueue {
        name: name.clone(),
        quotas: read_quotas(spec, if spec["cohort"].is_null() { "cohortName" } else { "cohort" })?,
        namespaces: field(spec, "namespaceSelector", selector)?,
        is_strict: flag(spec, "queueingStrategy", &[("", false), ("BestEffortFIFO", false), ("StrictFIFO", true)])?,
        within_queue: policy("withinClusterQueue", ("LowerOrNewerEqualPriority", Preempts::LowerOrNewer))?,
        reclaims,
        borrows_up_to: field(spec, "preemption", |it| field(it, "borrowWithinCohort", read_borrowing))?,
        avoids_borrowing: field(spec, "flavorFungibility", |it| flag(it, "whenCanBorrow", &when_can_borrow))?,
        orders_by_usage: field(spec, "admissionScope", |it| flag(it, "admissionMode", &modes))?,
        stop: read_stop_policy(spec)?,
        min_run_time,
    })
}

/// `parent_field` is the field that names the cohort above.
fn read_quotas(spec: &Value, parent_field: &str) -> Checked<Quotas> {
    let parent = field(spec, parent_field, |it| (!text(it)?.is_empty()).then(|| name(it)).transpose())?;
    let (mut limits, mut resources_seen, mut flavors_seen) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let lacks_cohort = parent.is_none().then_some(parent_field);
    let groups = bounded(spec, "resourceGroups", MAX_GROUPS, |group| {
        let resources =
            bounded(group, "coveredResources", MAX_PER_GROUP, |it| once(resource_name(it)?, &mut resources_seen))?;
        let flavors = bounded(group, "flavors", MAX_PER_GROUP, |flavor| {
            let name = field(flavor, "name", |it| once(name(it)?, &mut flavors_seen))?;
            let listed = each(flavor, "resources", |quota| read_limits(&name, quota, lacks_cohort))?;
            let covers = |resource: &Name| listed.iter().any(|it| it.resource == *resource);
            if listed.len() != resources.len() || !resources.iter().all(covers) {
                let remedy = "list each of the group's coveredResources once, and no other";
                return Err(Invalid::new("does not match coveredResources", remedy).under("resources"));
            }
            limits.extend(listed);
            Ok(name)
        })?;
        if resources.is_empty() || flavors.is_empty() {
            return Err(Invalid::new("is incomplete", "list at least one of coveredResources and one of flavors"));
        }
        Ok(ResourceGroup { resources, flavors })
    })?;
    Ok(Quotas { parent, groups, limits, weight: read_weight(spec)? })
}

fn bounded<T>(map: &Value, name: &str, most: usize, read: impl FnMut(&Value) -> Checked<T>) -> Checked<Vec<T>> {
    if map[name].as_array().is_some_and(|items| items.len() > most) {
        return Err(Invalid::new(format!("has more than {most} entries"), "list fewer").under(name));
    }
    each(map, name, read)
}

fn once(name: Name, seen: &mut BTreeSet<Name>) -> Checked<Name> {
    match seen.insert(name.clone()) {
        true => Ok(name),
        false => Err(Invalid::new(format!("{name} is listed twice"), "list it once, in one resource group")),
    }
}

/// `lacks_cohort` is the field that would name a cohort, if there is none.
fn read_limits(flavor: &Name, quota: &Value, lacks_cohort: Option<&str>) -> Checked<Limits> {
    let resource = field(quota, "name", resource_name)?;
    let limit = |name| {
        field(quota, name, |value| match lacks_cohort {
            _ if value.is_null() => Ok(None),
            Some(field) => Err(Invalid::new("needs a cohort", format!("set spec.{field}, or remove the limit"))),
            None => amount(&resource, value).map(Some),
        })
    };
    let nominal = field(quota, "nominalQuota", |value| amount(&resource, value))?;
    let (borrowing, lending) = (limit("borrowingLimit")?, limit("lendingLimit")?);
    Ok(Limits { flavor: flavor.clone(), resource, nominal, borrowing, lending })
}
