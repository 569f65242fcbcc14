//! Copies of the cell in which the nodes are as full as they really are, whatever the credential may read.
//!
//! A user's copy has [stand-ins](omega_cell::visibility) for the pods of namespaces that the user may not see. Any
//! other role sees every pod, and gets a plain copy.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use omega_api::manifest::labels;
use omega_cell::{CellState, Draft, Group, Key, Revision, Role, kind};
use omega_core::{Client, Result, list_with_stand_ins};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

/// The store looks at no more different pods than this.
const MAX_PLANNED_PODS: usize = 1024;
/// The store looks at every pod to make stand-ins, so a reader that repeats rests this many times as long as that took.
const REST_FACTOR: u32 = 10;
const MIN_REST: Duration = Duration::from_secs(1);

/// Whether the client's copies of the cell lack the pods of some namespaces.
pub fn needs_stand_ins(client: &Client) -> bool {
    client.role() == Role::User
}

/// Returns the cell as it is, or as it was at `revision`. `drafts` are objects that the caller means to write, and it
/// fails if the caller may not ask for their priorities.
pub async fn cell_with_stand_ins(client: &Client, revision: Option<Revision>, drafts: &[&Draft]) -> Result<CellState> {
    let planned = needs_stand_ins(client).then(|| {
        let mut seen = HashSet::default();
        let pods = drafts.iter().filter_map(|draft| planned_claim(draft).or_else(|| planned_pod(draft)));
        let pods = pods.filter(|pod| seen.insert((pod.key.namespace.clone(), pod.labels.clone(), *pod.body.digest())));
        pods.take(MAX_PLANNED_PODS).fold(Group::new(), Group::create)
    });
    list_with_stand_ins(client, revision, planned, None).await
}

/// Returns enough of the present cell to describe one object. For a node or a placed pod that is only a few objects.
pub async fn cell_around(client: &Client, key: &Key) -> Result<CellState> {
    list_with_stand_ins(client, None, needs_stand_ins(client).then(Group::new), Some(key)).await
}

/// Returns a cell from which to say why a pod waits: `mirrored` itself if that has every pod, and else a new copy.
pub async fn cell_to_explain<'a>(client: &Client, mirrored: &'a CellState) -> Result<Cow<'a, CellState>> {
    match needs_stand_ins(client) {
        true => cell_with_stand_ins(client, None, &[]).await.map(Cow::Owned),
        false => Ok(Cow::Borrowed(mirrored)),
    }
}

/// A copy with stand-ins that is read again and again, since no watch delivers them.
pub struct Occupancy {
    cell: Arc<CellState>,
    next_read: Instant,
}

impl Occupancy {
    pub async fn read(client: &Client) -> Result<Occupancy> {
        let start = Instant::now();
        let cell = Arc::new(cell_with_stand_ins(client, None, &[]).await?);
        Ok(Occupancy { cell, next_read: Instant::now() + (start.elapsed() * REST_FACTOR).max(MIN_REST) })
    }

    /// Reads a copy if the caller `shows_nodes`, and the client's mirror would show them emptier than they are.
    pub async fn read_if_needed(client: &Client, shows_nodes: bool) -> Result<Option<Occupancy>> {
        if shows_nodes && needs_stand_ins(client) { Occupancy::read(client).await.map(Some) } else { Ok(None) }
    }

    pub fn cell(&self) -> &Arc<CellState> {
        &self.cell
    }

    /// Whether the copy is older than `revision`, and enough time has passed to read it again.
    pub fn is_due(&self, revision: Revision) -> bool {
        self.cell.revision() < revision && Instant::now() >= self.next_read
    }

    /// Waits until the copy may be read again and does so, unless it shows `revision` already.
    pub async fn reach(&mut self, client: &Client, revision: Revision) -> Result<()> {
        if self.cell.revision() < revision {
            sleep_until(self.next_read).await;
            *self = Occupancy::read(client).await?;
        }
        Ok(())
    }
}

/// Returns the claim that `draft` is, if it is one, since claims decide which PersistentVolumes get stand-ins.
fn planned_claim(draft: &Draft) -> Option<Draft> {
    (draft.key.kind == kind::VOLUME_CLAIM).then(|| Draft::new(draft.key.clone(), draft.body.to_value()))
}

/// Returns the labels, affinities and priority of the pod that `draft` is, or that its controller would make.
fn planned_pod(draft: &Draft) -> Option<Draft> {
    let body = draft.body.to_value();
    let (labels, spec): (_, &Value) = if draft.key.kind == kind::POD {
        (draft.labels.clone(), &body["spec"])
    } else {
        let template = body.pointer("/spec/template").or(body.pointer("/spec/jobTemplate/spec/template"))?;
        (labels(&template["metadata"]["labels"]), &template["spec"])
    };
    let mut body = json!({"spec": {"containers": [{}], "affinity": spec["affinity"]}});
    for field in ["priorityClassName", "priority"] {
        body["spec"][field] = spec[field].clone();
    }
    // It keeps the draft's key, so that a denial names what the user wrote.
    let mut pod = Draft::new(draft.key.clone(), body);
    pod.labels = labels;
    Some(pod)
}

#[cfg(test)]
mod tests {
    use omega_cell::visibility::StandIns;
    use omega_cell::{Key, Object, Uid};
    use omega_core::testing::{TestCell, pod};

    use super::*;
    use crate::why::{Explainer, node_verdicts};

    /// Every name, label and image of the closed namespace has this in it.
    const SECRET: &str = "covert";

    /// Returns the cell as a user of the namespace `default` is shown it.
    fn shown(cell: &CellState) -> CellState {
        let is_visible =
            |key: &Key| key.namespace == "default" || [kind::NODE, kind::STORAGE_CLASS].contains(&key.kind.as_str());
        let mut objects: Vec<Object> = cell.objects().into_iter().cloned().collect();
        let mut stand_ins = StandIns::new(&objects, is_visible, &[]);
        cell.nodes().iter().for_each(|node| stand_ins.add_node(cell, node.id(), is_visible));
        let stand_ins = stand_ins.finish();
        assert!(!format!("{stand_ins:?}").contains(SECRET), "{stand_ins:?}");
        objects.retain(|object| is_visible(object.key()));
        objects.extend(stand_ins);
        let mut shown = CellState::default();
        objects.sort_by_key(Object::uid);
        objects.into_iter().for_each(|object| drop(shown.change(omega_cell::Change::Create(object)).unwrap()));
        shown
    }

    /// All that the rules and `why` make of the user's pod, but for names.
    fn findings(cell: &CellState, pod: Uid) -> Vec<String> {
        let waiting = Explainer::new(cell).waiting(pod).unwrap();
        let codes = waiting.reasons.iter().chain(&waiting.preemption).map(|reason| reason.code.to_owned());
        let mut findings = Vec::from_iter(codes);
        findings.push(format!("turn {} of {}", waiting.queue.position, waiting.queue.length));
        for (node, verdict) in cell.nodes().iter().zip(node_verdicts(cell, &cell.pod(pod).unwrap())) {
            let devices = Vec::from_iter(node.free_devices("a/gpu"));
            findings.push(format!("{} uses {}, borrows {}, {devices:?}", node.name(), node.used(), node.borrowed()));
            findings.extend(verdict.causes.iter().map(|it| format!("{} {} {:?}", node.name(), it.rule, it.short)));
        }
        findings
    }

    /// Checks that the user is told what an admin is, and that this includes `expected`.
    #[track_caller]
    fn assert_agree(cell: &TestCell, expected: &str) {
        let own = cell.pod("mine").uid();
        let truth = findings(cell.state(), own);
        assert_eq!(findings(&shown(cell.state()), own), truth);
        assert!(truth.iter().any(|finding| finding.contains(expected)), "{expected:?} is not in {truth:?}");
    }

    #[test]
    fn a_user_is_told_what_the_volumes_have_against_its_claim() {
        let on_n2 = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]});
        for (field, value, expected) in [
            ("volumeMode", json!("Filesystem"), "turn 1"),
            ("capacity", json!({"storage": "1Ki"}), "NoVolume"),
            ("claimRef", json!({"namespace": SECRET, "name": SECRET}), "NoVolume"),
            ("nodeAffinity", json!({"required": {"nodeSelectorTerms": [on_n2]}}), "n1 volume"),
        ] {
            let class = json!({"provisioner": "any", "volumeBindingMode": "WaitForFirstConsumer"});
            let mut spec = json!({"storageClassName": "fast", "capacity": {"storage": "1Gi"}});
            (spec["hostPath"], spec[field]) = (json!({"path": "/covert"}), value);
            let mut volume = Draft::new(Key::new(kind::VOLUME, "", SECRET), json!({"spec": spec}));
            volume.labels = [("set", "faces"), (SECRET, SECRET)].into_iter().collect();
            let claim = json!({"spec": {
                "storageClassName": "fast",
                "selector": {"matchLabels": {"set": "faces"}},
                "resources": {"requests": {"storage": "1Mi"}},
            }});
            let user = json!({"containers": [{}], "volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]});
            let group = Group::new()
                .create(Draft::new(Key::new(kind::STORAGE_CLASS, "", "fast"), class))
                .create(volume)
                .create(Draft::new(Key::new(kind::VOLUME_CLAIM, "default", "data"), claim))
                .create(Draft::new(Key::pod("default", "mine"), json!({"spec": user})));
            let mut cell = cell_of("cpu=1", "");
            cell.add_node("n2 cpu=1").commit(group).unwrap();
            assert_agree(&cell, expected);
        }
    }

    /// The closed pods are in the namespace `covert`, and on `n1` unless they say `waits`.
    fn cell_of(node: &str, closed: &str) -> TestCell {
        let mut cell = TestCell::new();
        cell.add_node(&format!("n1 zone=a {node}"));
        for (index, words) in closed.split(';').filter(|words| !words.is_empty()).enumerate() {
            let words = words.strip_suffix("waits").map_or(format!("{words} node=n1"), String::from);
            cell.add_pod(&format!("covert/covert-{index} @covert=covert {words}"));
        }
        cell
    }

    fn with_term(shorthand: &str, affinity: &str, mut term: Value) -> Group {
        let mut draft = pod(shorthand);
        let mut body = draft.body.to_value();
        term["topologyKey"] = json!("topology.kubernetes.io/zone");
        body["spec"]["affinity"][affinity]["requiredDuringSchedulingIgnoredDuringExecution"] = json!([term]);
        draft.body = body.into();
        Group::new().create(draft)
    }

    #[test]
    fn a_user_is_told_of_room_what_an_admin_is() {
        for (node, closed, own, expected) in [
            ("cpu=4", "cpu=1;cpu=1500m;cpu=1", "cpu=1", "n1 capacity Some(\"500m\")"),
            ("cpu=4 pods=3", "cpu=1;cpu=1;cpu=1", "cpu=1", "n1 capacity Some(\"1\")"),
            ("a/gpu=4", "a/gpu=2;a/gpu=1;a/gpu=300m;a/gpu=300m", "a/gpu=500m", "[0, 0, 0, 400]"),
            ("a/gpu=2", "a/gpu=600m;a/gpu=600m", "a/gpu=500m", "n1 capacity None"),
            ("cpu=4", "port=80;port=443", "port=443", "n1 port"),
            ("cpu=4", "cpu=3 @omega/borrow=true", "cpu=2", "borrows cpu=3"),
            ("cpu=4", "cpu=2 priority=1;cpu=2 priority=9", "cpu=2 priority=5", "PreemptionPossible"),
            ("cpu=4", "cpu=2 priority=1;cpu=2 priority=9", "cpu=3 priority=5", "PreemptionNotEnough"),
            ("cpu=4", "cpu=4 priority=production", "cpu=1 priority=monitoring", "OnlyProduction"),
            ("cpu=4", "cpu=4;cpu=1 waits;cpu=1 priority=-1 waits;cpu=1 waits", "cpu=1", "turn 3 of 4"),
        ] {
            assert_agree(cell_of(node, closed).add_pod(&format!("mine {own}")), expected);
        }
    }

    #[test]
    fn alike_pods_share_a_stand_in() {
        let cell = cell_of("cpu=100", &"cpu=1;".repeat(50));
        assert_eq!(shown(cell.state()).list(kind::POD).len(), 1);
    }

    #[test]
    fn a_user_is_told_of_holds_and_budgets() {
        let mut cell = cell_of("cpu=4", "cpu=1;cpu=4 waits");
        let (holder, n1) = (cell.object("Pod", "covert/covert-1").uid(), cell.object("Node", "n1").uid());
        cell.commit(Group::new().hold(holder, n1, Duration::from_secs(60))).unwrap();
        assert_agree(cell.add_pod("mine cpu=1"), "RoomHeld");

        for (cpu, expected) in [(1, "PreemptionPossible"), (2, "DisruptionBudget")] {
            let mut cell = cell_of("cpu=3", "cpu=1;cpu=1;cpu=1");
            let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            let pods = cell.state().list(kind::POD).into_iter();
            cell.commit(pods.fold(Group::new(), |group, pod| group.set_status(pod.uid(), ready.clone()))).unwrap();
            cell.apply(
                "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: covert, namespace: covert},
                  spec: {minAvailable: 2, selector: {matchLabels: {covert: covert}}}}",
            );
            assert_agree(cell.add_pod(&format!("mine cpu={cpu} priority=5")), expected);
        }
    }

    #[test]
    fn a_user_is_told_of_affinities_across_namespaces_and_learns_no_label() {
        let has = |key: &str| json!({"key": key, "operator": "Exists"});
        let is_not = |value: &str| json!({"key": "app", "operator": "NotIn", "values": [value]});
        let anywhere = |all: Value| json!({"labelSelector": {"matchExpressions": all}, "namespaceSelector": {}});
        let in_team = json!({"labelSelector": {}, "namespaceSelector": {"matchExpressions": [has("team")]}});
        for (affinity, term, expected) in [
            ("podAntiAffinity", anywhere(json!([has("app")])), "n1 affinity"),
            ("podAntiAffinity", anywhere(json!([has("app"), is_not("web")])), "n1 affinity"),
            ("podAntiAffinity", in_team, "n1 affinity"),
            ("podAffinity", anywhere(json!([has("app")])), "NoScheduler"),
        ] {
            let mut cell = cell_of("cpu=4", "@app=covert");
            cell.apply(
                "{apiVersion: v1, kind: Namespace, metadata: {name: covert, labels: {team: covert, covert: a}}}",
            );
            cell.commit(with_term("mine", affinity, term)).unwrap();
            assert_agree(&cell, expected);
        }

        let mut cell = cell_of("cpu=4", "");
        let theirs = anywhere(json!([has("app"), is_not(SECRET)]));
        cell.commit(with_term("covert/covert node=n1", "podAntiAffinity", theirs)).unwrap();
        assert_agree(cell.add_pod("mine @app=web"), "n1 affinity");

        // `shown` checks that a term which spells the hidden name draws out no real value.
        let mut cell = cell_of("cpu=4", "@app=covert");
        cell.commit(with_term("mine", "podAntiAffinity", anywhere(json!([has("app"), is_not(Key::HIDDEN)])))).unwrap();
        shown(cell.state());
    }
}
