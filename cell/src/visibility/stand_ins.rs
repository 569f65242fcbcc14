//! Makes the stand-ins for one user.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::affinity::{Affinities, AffinityProfile, Repelled};
use super::{PODS_ANNOTATION, queue, volumes};
use crate::affinity::REQUIRED;
use crate::allowance::EvictionAllowance;
use crate::{
    Admission, Author, BORROW_LABEL, CellState, Draft, Hold, HostPort, Key, Labels, Name, Node, Object, ObjectParts,
    Placement, Priority, Resources, Revision, Role, Spec, Stamp, Stop, StopReason, Timestamp, Uid, WHOLE_DEVICE,
    format_quantity, kind,
};

/// On a stand-in for pods that their disruption budgets would not let go.
const PROTECTED_LABEL: &str = "omega/protected";
/// No scheduler of this name runs, so a dry run leaves the stand-ins that hold room where they are.
const SCHEDULER: &str = "hidden";
/// The limit on a stand-in's anti-affinity terms, which is the limit for any pod.
const MAX_ANTI_AFFINITY_TERMS: usize = 64;

/// All that must be equal for hidden pods on one node to share a stand-in.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StandInKey {
    state: State,
    priority: i32,
    borrows: bool,
    admission: Option<Arc<Admission>>,
    gpu: Option<Gpu>,
    ports: Vec<HostPort>,
    profile: AffinityProfile,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Active {
        /// The author of the placement, by which the console colours a node.
        placed_by: Author,
        /// Whether the node's last report of what its pods reserve covers them.
        is_reported: bool,
        is_protected: bool,
    },
    /// The pods take no room, and still count for anti-affinity.
    Stopping,
    Holding {
        since: Revision,
        start: Option<Timestamp>,
    },
}

/// The GPUs of a stand-in. Parts of different devices cannot be added up, so each gets its own.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Gpu {
    Whole(Name),
    PartOfDevice(Name, u16),
    PartForHolder(Uid),
}

/// The totals of the hidden pods that share one stand-in.
struct Sum<'a> {
    /// The pod that was placed last. It gives the stand-in its placement, or its hold.
    latest: &'a Object,
    pods: u64,
    requests: Resources,
    devices: BTreeSet<u16>,
}

/// Collects a user's stand-ins node by node, so that the store need not lock its cell for long.
pub struct StandIns {
    objects: Vec<Object>,
    /// The last uid that was given out. Stand-ins get uids above those of all real objects.
    last_uid: Uid,
    affinities: Affinities,
    /// The namespaces that have been made up for a set of labels.
    labelled_namespaces: BTreeMap<Vec<(Name, Name)>, Name>,
    namespaces_with_a_budget: BTreeSet<Name>,
}

fn placed_at(pod: &Object) -> Option<Revision> {
    pod.placement().map(|placement| placement.stamp.revision())
}

/// Returns a stamp that reveals neither who wrote the hidden objects, nor when.
fn blank_stamp() -> Stamp {
    Stamp::new(Revision(0), Timestamp(0), Author::new(Role::Store, "store"))
}

impl StandIns {
    /// Starts from all the cell's `objects`, of which the user sees those that `is_visible`. `planned` are the pods and
    /// claims that the user is about to create.
    pub fn new(objects: &[Object], is_visible: impl Fn(&Key) -> bool, planned: &[Draft]) -> StandIns {
        let mut stand_ins = StandIns {
            objects: Vec::new(),
            last_uid: objects.iter().map(Object::uid).max().unwrap_or_default(),
            affinities: Affinities::default(),
            labelled_namespaces: BTreeMap::new(),
            namespaces_with_a_budget: BTreeSet::new(),
        };
        for draft in planned.iter().filter(|draft| draft.key.kind != kind::VOLUME_CLAIM && is_visible(&draft.key)) {
            if let Ok(template) = draft.template() {
                stand_ins.affinities.add(&draft.key.namespace, &draft.labels, template);
            }
        }
        let (mut own, hidden): (Vec<&Object>, Vec<&Object>) =
            objects.iter().filter(|object| object.is_waiting()).partition(|pod| is_visible(pod.key()));
        own.sort_unstable_by_key(|pod| pod.uid());
        for pod in &own {
            stand_ins.affinities.add(&pod.key().namespace, pod.labels(), pod.template());
        }
        for run in queue::summarise(&own, &hidden) {
            stand_ins.push(queue::KIND, Key::HIDDEN, json!(run));
        }
        for volume in volumes::stand_ins(objects, &is_visible, planned) {
            let stand_in = stand_ins.push(kind::VOLUME, "", volume.body);
            stand_in.spec.labels = volume.labels;
            if let Some(name) = volume.name {
                stand_in.key.name = name;
            }
        }
        stand_ins
    }

    /// Adds the stand-ins for the hidden pods that are on `node`, or hold room there.
    pub fn add_node(&mut self, cell: &CellState, node: Uid, is_visible: impl Fn(&Key) -> bool) {
        let Some(node) = cell.node(node) else { return };
        let holders = node.holders().filter_map(|holder| cell.object(holder));
        let placed = cell.pods_on(node.id()).filter(|pod| pod.may_be_running());
        let mut hidden: Vec<&Object> = placed.chain(holders).filter(|pod| !is_visible(pod.key())).collect();
        // A preemption would spend a budget on the lowest pods.
        hidden.sort_by_key(|pod| pod.priority().value);

        let (mut allowance, reported_at) = (EvictionAllowance::new(cell), lending_revision(cell, node));
        let mut sums: BTreeMap<StandInKey, Sum> = BTreeMap::new();
        for pod in hidden {
            let profile = match cell.pod_parts(pod.uid()).filter(|_| pod.placement().is_some()) {
                Some((_, class)) => self.affinities.profile(cell, class, node),
                None => AffinityProfile::default(),
            };
            let state = match (pod.placement(), pod.hold()) {
                (Some(placement), _) if pod.is_active() => State::Active {
                    placed_by: placement.stamp.author().clone(),
                    is_reported: placed_at(pod) <= reported_at,
                    is_protected: !allowance.take(pod),
                },
                (Some(_), _) if profile != AffinityProfile::default() => State::Stopping,
                (None, Some(hold)) => State::Holding { since: hold.since, start: hold.start },
                _ => continue,
            };
            let key = StandInKey {
                state,
                priority: pod.priority().value,
                borrows: pod.borrows(),
                admission: pod.placement().and_then(|placement| placement.admission.clone()),
                gpu: gpu_of(pod),
                ports: pod.template().host_ports().to_vec(),
                profile,
            };
            let empty = || Sum { latest: pod, pods: 0, requests: Resources::default(), devices: BTreeSet::new() };
            sums.entry(key).or_insert_with(empty).add(pod);
        }
        for (key, sum) in sums {
            self.push_pod(node, key, sum);
        }
        for hold in cell.successor_holds_on(node.id()).filter(|hold| !is_visible(&hold.predecessor)) {
            self.push(kind::SUCCESSOR_HOLD, Key::HIDDEN, hold.hidden().to_body(node).to_value()).spec.generation = 1;
        }
    }

    pub fn finish(self) -> Vec<Object> {
        self.objects
    }

    /// Adds an object with a hidden name, and returns its parts for the caller to fill in.
    fn push(&mut self, kind: &str, namespace: &str, body: Value) -> &mut ObjectParts {
        self.last_uid = Uid(self.last_uid.0 + 1);
        let key = Key::new(kind, namespace, format!("{}-{}", Key::HIDDEN, self.objects.len()));
        let spec = Spec::new(body.into(), blank_stamp());
        self.objects.push(Object::from_parts(ObjectParts::new(key, self.last_uid, blank_stamp(), spec)));
        self.objects.last_mut().expect("just pushed").parts_mut()
    }

    fn namespace_for(&mut self, profile: &AffinityProfile) -> Name {
        let labels = &profile.namespace_labels;
        if let Some(known) = profile.namespace.as_ref().or(self.labelled_namespaces.get(labels)) {
            return known.clone();
        }
        if labels.is_empty() {
            return Key::HIDDEN.into();
        }
        let namespace = self.push(kind::NAMESPACE, "", json!({}));
        namespace.spec.labels = labels.iter().cloned().collect();
        let name = namespace.key.name.clone();
        self.labelled_namespaces.insert(labels.clone(), name.clone());
        name
    }

    fn push_pod(&mut self, node: &Node, key: StandInKey, sum: Sum) {
        let namespace = self.namespace_for(&key.profile);
        let mut labels: Labels = key.profile.labels.iter().cloned().collect();
        if key.borrows {
            labels = labels.with(BORROW_LABEL, "true");
        }
        if matches!(key.state, State::Active { is_protected: true, .. }) {
            labels = labels.with(PROTECTED_LABEL, "true");
            if self.namespaces_with_a_budget.insert(namespace.clone()) {
                let spec = json!({"minAvailable": "100%", "selector": {"matchLabels": {PROTECTED_LABEL: "true"}}});
                self.push(kind::DISRUPTION_BUDGET, &namespace, json!({"spec": spec}));
            }
        }

        let pod = self.push(kind::POD, &namespace, body_of(&key, &sum));
        pod.priority = Priority::new(key.priority, false);
        pod.spec.labels = labels;
        pod.spec.annotations = Labels::default().with(PODS_ANNOTATION, &sum.pods.to_string());
        if let Some(real) = sum.latest.placement() {
            let devices = sum.devices.into_iter().collect();
            let placement = Placement::new(node.id(), node.name().clone(), devices, real.stamp.clone());
            pod.placement = Some(Placement { admission: key.admission.clone(), ..placement });
            pod.status.body = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}).into();
        }
        match key.state {
            State::Active { .. } => {}
            State::Stopping => {
                let stop = Stop::new(StopReason::Deleted, None, Default::default(), false, blank_stamp());
                pod.marks.stop = Some(Arc::new(stop));
            }
            State::Holding { .. } => {
                pod.target = Some(node.name().clone());
                pod.marks.hold = sum.latest.hold().map(|real| Arc::new(Hold { stamp: blank_stamp(), ..real.clone() }));
            }
        }
    }
}

impl<'a> Sum<'a> {
    fn add(&mut self, pod: &'a Object) {
        self.pods += 1;
        self.requests.add(pod.requests());
        self.devices.extend(pod.placement().into_iter().flat_map(|placement| &placement.devices));
        if placed_at(pod) > placed_at(self.latest) {
            self.latest = pod;
        }
    }
}

/// Returns the revision as of which the node last said what its pods reserve.
fn lending_revision(cell: &CellState, node: &Node) -> Option<Revision> {
    node.lends_after()?;
    cell.object(node.id())?.status().to_value()["lending"]["revision"].as_u64().map(Revision)
}

fn gpu_of(pod: &Object) -> Option<Gpu> {
    let gpu = pod.template().gpu()?;
    Some(match pod.placement().and_then(|placement| placement.devices.first()) {
        _ if gpu.share == WHOLE_DEVICE => Gpu::Whole(gpu.resource.clone()),
        Some(device) => Gpu::PartOfDevice(gpu.resource.clone(), *device),
        None => Gpu::PartForHolder(pod.uid()),
    })
}

fn body_of(key: &StandInKey, sum: &Sum) -> Value {
    let amounts = sum.requests.iter().filter(|(resource, _)| *resource != "pods");
    let requests: Value = amounts.map(|(resource, amount)| (resource, format_quantity(resource, amount))).collect();
    let port = |port: &HostPort| json!({"hostPort": port.port, "protocol": port.protocol, "hostIP": port.address});
    let ports: Value = key.ports.iter().map(port).collect();
    let terms: Value = key.profile.repels.iter().take(MAX_ANTI_AFFINITY_TERMS).map(Repelled::to_term).collect();
    json!({"spec": {
        "schedulerName": SCHEDULER,
        "containers": [{"resources": {"requests": requests}, "ports": ports}],
        "affinity": {"podAntiAffinity": {REQUIRED: terms}},
        // The pods behind it are on their node, so a dry run must not evict it for a taint.
        "tolerations": [{"operator": "Exists"}],
    }})
}
