//! The objects, and the words that the rules are written in.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::values::{Amounts, Labels, amounts, list};

/// Who wrote, at which revision and when.
#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    pub role: String,
    pub name: String,
    pub revision: u64,
    pub time_ms: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seat {
    pub node: u64,
    pub node_name: String,
    pub devices: Vec<u16>,
    pub admission: Option<Admission>,
    pub by: Written,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    pub queue: String,
    /// The flavor of each resource.
    pub flavors: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Stop {
    pub reason: String,
    /// Deleted by force, or a victim of the group that is being judged.
    pub is_gone: bool,
    pub has_beneficiary: bool,
    pub by: Written,
}

/// A pod's latest hold. It has no node once it has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub node: Option<u64>,
    pub until_ms: u64,
    pub since: u64,
    pub count: u32,
    pub made_ms: u64,
    pub start_ms: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub uid: u64,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner: Option<u64>,
    pub body: Rc<Value>,
    pub status: Value,
    /// The revision that created it.
    pub created: u64,
    pub edited: Written,
    pub target: Option<String>,
    pub priority: i64,
    pub may_preempt: bool,
    pub seat: Option<Seat>,
    pub stop: Option<Stop>,
    pub claim: Option<Claim>,
    pub parsed_requests: OnceCell<Amounts>,
}

impl Item {
    pub fn spec(&self) -> &Value {
        &self.body["spec"]
    }

    pub fn phase(&self) -> &str {
        self.status["phase"].as_str().unwrap_or("Pending")
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    pub fn is_ready(&self) -> bool {
        let says_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        self.phase() == "Running" && list(&self.status["conditions"]).iter().any(says_ready)
    }

    pub fn is_waiting(&self) -> bool {
        self.kind == "Pod" && self.seat.is_none() && self.stop.is_none() && !self.is_finished()
    }

    pub fn takes_room(&self) -> bool {
        self.seat.is_some() && self.stop.is_none() && !self.is_finished()
    }

    pub fn is_present(&self) -> bool {
        self.seat.is_some() && !self.stop.as_ref().is_some_and(|stop| stop.is_gone) && !self.is_finished()
    }

    pub fn is_movable(&self) -> bool {
        self.annotations.get("omega/movable").is_some_and(|value| value == "true")
    }

    pub fn is_giving_room_back(&self) -> bool {
        let is_for_nobody = |it: &Stop| it.reason == "rebalanced" && !it.has_beneficiary && it.by.role == "scheduler";
        self.is_present() && self.stop.as_ref().is_some_and(is_for_nobody)
    }

    pub fn is_on(&self, node: &Item) -> bool {
        self.seat.as_ref().is_some_and(|seat| seat.node == node.uid)
    }

    /// Its hold, while that lasts.
    pub fn holding(&self) -> Option<&Claim> {
        self.claim.as_ref().filter(|claim| claim.node.is_some() && self.is_waiting())
    }

    /// Whether its limit and grace period, counted from `placed_ms`, are over by `time_ms`.
    pub fn ends_by(&self, placed_ms: u64, time_ms: u64) -> bool {
        let grace = self.spec()["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
        self.spec()["activeDeadlineSeconds"].as_u64().is_some_and(|limit| placed_ms + 1000 * (limit + grace) <= time_ms)
    }

    pub fn borrows(&self) -> bool {
        self.labels.get("omega/borrow").is_some_and(|value| value == "true")
    }

    pub fn scheduler(&self) -> &str {
        self.spec()["schedulerName"].as_str().filter(|name| *name != "default-scheduler").unwrap_or("service")
    }

    /// Its gang's namespace and name.
    pub fn gang(&self) -> Option<(&str, &str)> {
        let name = (self.labels.get("scheduling.x-k8s.io/pod-group"))
            .or_else(|| self.annotations.get("scheduling.k8s.io/group-name"))
            .or_else(|| self.labels.get("kueue.x-k8s.io/pod-group-name"));
        name.map(|name| (self.namespace.as_str(), name.as_str()))
    }

    pub fn requests(&self) -> &Amounts {
        self.parsed_requests.get_or_init(|| self.parse_requests())
    }

    pub fn limits(&self) -> Amounts {
        let mut total = self.sum(|container| amounts(&container["resources"]["limits"]));
        for (resource, amount) in amounts(&self.spec()["overhead"]) {
            total.entry(resource).and_modify(|limit| *limit += amount);
        }
        total
    }

    /// What its containers ask for, then the overhead, and one of the node's places.
    fn parse_requests(&self) -> Amounts {
        let mut total = self.sum(requests_of);
        for (resource, amount) in amounts(&self.spec()["overhead"]) {
            *total.entry(resource).or_default() += amount;
        }
        total.insert("pods".into(), 1000);
        total
    }

    /// The sum of its containers, or its largest init container.
    fn sum(&self, asked_by: fn(&Value) -> Amounts) -> Amounts {
        let mut total = Amounts::new();
        for (resource, amount) in list(&self.spec()["containers"]).iter().flat_map(asked_by) {
            *total.entry(resource).or_default() += amount;
        }
        for (resource, amount) in list(&self.spec()["initContainers"]).iter().flat_map(asked_by) {
            let so_far = total.entry(resource).or_default();
            *so_far = amount.max(*so_far);
        }
        total.retain(|_, amount| *amount > 0);
        total
    }
}

/// A limit without a request sets the request.
pub fn requests_of(container: &Value) -> Amounts {
    let mut asked = amounts(&container["resources"]["limits"]);
    asked.extend(amounts(&container["resources"]["requests"]));
    asked
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    items: BTreeMap<u64, Rc<Item>>,
    /// The time of the group that is being judged.
    pub(super) now: u64,
}

impl Cell {
    pub fn get(&self, uid: u64) -> Option<&Item> {
        self.items.get(&uid).map(|item| &**item)
    }

    pub fn put(&mut self, uid: u64, item: Option<Item>) {
        match item {
            Some(item) => self.items.insert(uid, Rc::new(item)),
            None => self.items.remove(&uid),
        };
    }

    pub(super) fn edit(&mut self, uid: u64) -> &mut Item {
        Rc::make_mut(self.items.get_mut(&uid).expect("the object was just judged"))
    }

    pub fn all(&self, kind: &'static str) -> impl Iterator<Item = &Item> + Clone {
        self.items.values().map(|item| &**item).filter(move |item| item.kind == kind)
    }

    pub fn named(&self, kind: &'static str, namespace: &str, name: &str) -> Option<&Item> {
        self.all(kind).find(|item| item.namespace == namespace && item.name == name)
    }

    pub(super) fn node_of(&self, pod: &Item) -> Option<&Item> {
        self.get(pod.seat.as_ref()?.node)
    }

    pub(super) fn production(&self) -> i64 {
        let config = self.named("CellConfig", "", "default");
        config.and_then(|config| config.spec()["productionPriority"].as_i64()).unwrap_or(1_000_000_000)
    }
}
