//! An admin who runs a random tree of queues, and the teams that fill it with work.

use omega_client::testing::{node, pod};
use omega_client::{CellState, Draft, Group, Key, Object, kind};
use serde_json::{Value, json};

use crate::admin::{put, toggle};
use crate::dice::Dice;
use crate::objects::NODES;

/// Each has a namespace and a ClusterQueue of its name.
const TEAMS: [&str; 4] = ["red", "blue", "green", "gold"];
const COHORTS: [&str; 3] = ["top", "left", "right"];
const CPUS_PER_NODE: usize = 3;
const GPU: &str = "x.io/gpu";
const MAX_PODS: usize = 30;

/// In a plain race the quotas fit the nodes, and every queue reclaims from any priority. In any other, everything can
/// be set in any way.
pub struct Teams<'a> {
    pub dice: &'a Dice,
    pub schedulers: Vec<&'static str>,
    /// The sizes of the pods, in CPUs.
    pub sizes: &'a [usize],
}

fn kueue(kind: &str, namespace: &str, name: &str, spec: Value) -> Draft {
    Draft::new(Key::new(kind, namespace, name), json!({"spec": spec}))
}

impl Teams<'_> {
    pub fn found(&self) -> Vec<Group> {
        let nodes = NODES
            .iter()
            .zip(["a", "a", "a", "b", "b"])
            .map(|(name, zone)| node(&format!("{name} cpu={CPUS_PER_NODE} {GPU}=1 pods=9 @zone={zone}")));
        let flavors = ["a", "b", "any", "gpu"].map(|name| self.flavor(name));
        let queues = TEAMS.iter().flat_map(|team| [self.cluster_queue(team), self.local_queue(team)]);
        let drafts = nodes.chain(flavors).chain(COHORTS.map(|name| self.cohort(name))).chain(queues);
        drafts.map(|draft| Group::new().create(draft)).collect()
    }

    /// Whether to do something odd, which a plain race never does.
    fn is_odd(&self, odds: usize) -> bool {
        !self.dice.is_plain && self.dice.one_in(odds)
    }

    fn flavor(&self, name: &str) -> Draft {
        let taints = self.is_odd(6).then(|| json!([{"key": "spot", "effect": "NoSchedule"}]));
        let labels = (name.len() == 1).then(|| json!({"zone": name}));
        kueue(kind::RESOURCE_FLAVOR, "", name, json!({"nodeLabels": labels, "nodeTaints": taints}))
    }

    /// The nominal quota of each flavor is below `bound`.
    fn group(&self, resource: &str, flavors: &[&str], bound: usize, has_parent: bool) -> Value {
        let dice = self.dice;
        let limit = || (has_parent && dice.one_in(3)).then(|| dice.below(4));
        let flavors = flavors.iter().map(|name| {
            let quota = json!({"name": resource, "nominalQuota": dice.below(bound), "borrowingLimit": limit(), "lendingLimit": limit()});
            json!({"name": name, "resources": [quota]})
        });
        json!({"coveredResources": [resource], "flavors": Vec::from_iter(flavors)})
    }

    fn cohort(&self, name: &str) -> Draft {
        let parent = match name {
            _ if self.is_odd(10) => Some(self.dice.word(&COHORTS)),
            "top" => None,
            "left" => Some("top"),
            _ => *self.dice.pick(&[Some("top"), Some("top"), Some("left"), None]),
        };
        let group = self.group("cpu", &[if self.is_odd(3) { "a" } else { "any" }], 2, parent.is_some());
        kueue(kind::COHORT, "", name, json!({"parentName": parent, "resourceGroups": [group]}))
    }

    fn cluster_queue(&self, team: &str) -> Draft {
        let dice = self.dice;
        let cohort = (!dice.one_in(10)).then(|| dice.word(&COHORTS));
        let flavors: &[&str] =
            if self.is_odd(2) { dice.pick::<&[&str]>(&[&["a", "b"], &["a"], &["b", "any"]]) } else { &["any"] };
        let cpus = self.group("cpu", flavors, if dice.is_plain { 4 } else { 6 }, cohort.is_some());
        let gpus = self.is_odd(2).then(|| self.group(GPU, &["gpu"], 3, cohort.is_some()));
        let reclaims = if self.is_odd(3) { dice.word(&["Never", "LowerPriority"]) } else { "Any" };
        let borrowing = json!({"policy": "LowerPriority", "maxPriorityThreshold": dice.one_in(2).then_some(0)});
        let selector = self.is_odd(8).then(|| json!({"kubernetes.io/metadata.name": dice.word(&TEAMS)}));
        let spec = json!({
            "cohortName": cohort,
            "namespaceSelector": {"matchLabels": selector},
            "resourceGroups": Vec::from_iter([cpus].into_iter().chain(gpus)),
            "queueingStrategy": self.is_odd(4).then_some("StrictFIFO"),
            "stopPolicy": self.is_odd(12).then_some("Hold"),
            "flavorFungibility": {"whenCanBorrow": dice.word(&["MayStopSearch", "TryNextFlavor"])},
            "preemption": {
                "reclaimWithinCohort": reclaims,
                "withinClusterQueue": dice.word(&["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
                "borrowWithinCohort": (reclaims != "Never" && dice.one_in(3)).then_some(borrowing),
            },
        });
        let mut draft = kueue(kind::CLUSTER_QUEUE, "", team, spec);
        draft.annotations =
            self.is_odd(2).then(|| ("omega/min-run-time", dice.word(&["5s", "60s"]))).into_iter().collect();
        draft
    }

    fn local_queue(&self, team: &'static str) -> Draft {
        let queue = if self.is_odd(8) { self.dice.word(&TEAMS) } else { team };
        kueue(kind::LOCAL_QUEUE, team, "default", json!({"clusterQueue": queue}))
    }

    pub fn churn(&self, cell: &CellState) -> Vec<Group> {
        (0..4).filter_map(|_| self.change(cell)).collect()
    }

    fn change(&self, cell: &CellState) -> Option<Group> {
        let (dice, group, pods) = (self.dice, Group::new(), cell.list(kind::POD));
        let pod = |is_wanted: fn(&Object) -> bool| dice.any(pods.iter().copied().filter(|pod| is_wanted(pod)));
        let team = dice.word(&TEAMS);
        Some(match dice.below(24) {
            0..9 if pods.len() < MAX_PODS => self.job(cell),
            0..11 => group.force_delete(pod(|pod| pod.held_node().is_none())?.uid()),
            11..15 => group.force_delete(pod(|pod| pod.stop().is_some())?.uid()),
            15..19 => {
                let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                group.set_status(pod(|pod| pod.may_be_running() && !pod.is_ready())?.uid(), ready)
            }
            19 => put(cell, self.cluster_queue(team)),
            20 => put(cell, self.cohort(dice.word(&COHORTS))),
            21 if self.is_odd(4) => toggle(cell, self.cluster_queue(team)),
            21 if self.is_odd(4) => toggle(cell, self.local_queue(team)),
            21 if self.is_odd(4) => toggle(cell, self.flavor("b")),
            22 => {
                let spec = json!({"selector": {}, "minAvailable": "100%"});
                toggle(cell, Draft::new(Key::new(kind::DISRUPTION_BUDGET, team, "all"), json!({"spec": spec})))
            }
            _ => return None,
        })
    }

    /// Returns a group that creates one pod, or a gang of equal ones.
    pub fn job(&self, cell: &CellState) -> Group {
        let dice = self.dice;
        let team = if dice.one_in(12) { "outside" } else { dice.word(&TEAMS) };
        let (cpus, priority) = (dice.pick(self.sizes), dice.word(&["0", "0", "5", "9", "production"]));
        let mut line = format!("{team}/p- cpu={cpus} priority={priority} scheduler={}", dice.word(&self.schedulers));
        let oddities = [(5, " x.io/gpu=1"), (2, " tolerate=spot"), (20, " queue=missing"), (20, " preempt=never")];
        line.extend(oddities.into_iter().filter(|(odds, _)| self.is_odd(*odds)).map(|(_, setting)| setting));
        let (members, mut group) = (*dice.pick(&[1, 1, 1, 2, 3]), Group::new());
        if members > 1 {
            let gang = format!("g{}-{}", cell.revision().0, dice.below(1 << 20));
            let body = json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "spec": {"minMember": members}});
            group = group.create(Draft::new(Key::new(kind::POD_GROUP, team, &gang), body));
            line += &format!(" gang={gang}");
        }
        let mut draft = pod(&line);
        draft.generate_name = true;
        (0..members).fold(group, |group, _| group.create(draft.clone()))
    }
}
