use std::time::Duration;

use omega_cell::Group;
use omega_core::testing::TestCell;
use serde_json::json;

use super::*;

/// Parts are nodes (`n1 cpu=4`), objects in YAML's flow style, and pods.
fn cell_of(parts: &str) -> TestCell {
    let mut cell = TestCell::new();
    for part in parts.split(';').map(str::trim) {
        match part.as_bytes() {
            [b'n', b'0'..=b'9', ..] => cell.add_node(part),
            [b'{', ..] => cell.apply(part),
            _ => cell.add_pod(part),
        };
    }
    cell
}

fn uid(cell: &TestCell, kind: &str, name: &str) -> Uid {
    cell.object(kind, name).uid()
}

fn waiting(cell: &TestCell, pod: &str) -> Waiting {
    Explainer::new(cell.state()).waiting(uid(cell, "Pod", pod)).expect("the pod waits")
}

/// No scheduler runs in these cells, and that finding is left out.
fn findings(cell: &TestCell, pod: &str) -> String {
    let waiting = waiting(cell, pod);
    let all = waiting.reasons.iter().chain(&waiting.preemption).filter(|it| it.code != "NoScheduler");
    all.map(|it| format!("{}: {}", it.code, it.message)).collect::<Vec<_>>().join(" | ")
}

const GANG: &str =
    "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: g}, spec: {minMember: 2}}";
const QUOTA: &str = "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {cpu: 3}}}";

#[test]
fn names_the_queue_that_is_in_the_way() {
    for (settings, pods, expected) in [
        ("", "a/p cpu=1 queue=night", "NoQueue: its namespace has no LocalQueue night"),
        ("stop=Hold", "a/p cpu=1", "QueueInactive: ClusterQueue a is stopped"),
        ("", "a/p cpu=1 memory=1Gi", "QueueNeverFits: ClusterQueue a has no quota of memory"),
        ("", "a/p cpu=7", "QueueNeverFits"),
        ("borrow=1", "a/x cpu=3 node=n1; a/p cpu=1", "QueueFull: ClusterQueue a"),
        ("", "b/x cpu=5 node=n1; a/p cpu=2", "borrowing: b (1) | NoReclaim"),
        ("reclaim=Any", "b/x cpu=5 node=n1; a/p cpu=3", "WouldBorrow"),
        ("reclaim=Any", "b/x cpu=5 node=n1; a/p cpu=2", "PreemptionPossible: it may reclaim"),
        (
            "strategy=StrictFIFO",
            "a/x cpu=6; a/p cpu=1",
            "NotItsTurn: ClusterQueue a is StrictFIFO, and pod/a/x goes first",
        ),
        ("", "b/x cpu=4 node=n1; o/y cpu=5 node=n1 priority=9; a/p cpu=1 priority=5", "Guaranteed"),
    ] {
        let mut cell = cell_of("n1 cpu=9");
        cell.add_queue(&format!("a cpu=2 cohort=all {settings}")).add_queue("b cpu=4 cohort=all");
        pods.split(';').for_each(|pod| _ = cell.add_pod(pod));
        let found = findings(&cell, "a/p");
        assert!(found.contains(expected), "{pods}\n{found}");
    }
}

#[test]
fn names_what_is_decisive() {
    for (parts, expected) in [
        (
            "n1 cpu=4; n2 cpu=6; p cpu=8",
            "NeverFits: it can never fit this cell: it needs 8 cpu, and the largest node has 6",
        ),
        ("n1 cpu=4; p cpu=1 ?disk=ssd", "NeverFits: it can never fit this cell: no node would take it even if"),
        ("n1 cpu=4; a cpu=3 node=n1; p cpu=2", "NobodyLower"),
        ("n1 cpu=4; a cpu=3 node=n1; p cpu=2 @omega/borrow=true", "NotLending: it borrows"),
        ("n1 cpu=4; a cpu=3 node=n1 @omega/borrow=true; p cpu=2 priority=5", "PreemptionPossible"),
        ("n1 cpu=4; a cpu=3 node=n1; p cpu=2 priority=5 preempt=never", "PreemptionNever"),
        ("n1 cpu=4; a cpu=3 node=n1; p cpu=2 priority=5", "PreemptionPossible: evicting lower pods would open n1"),
        ("n1 cpu=4; a cpu=3 node=n1 priority=9; b cpu=1 node=n1; p cpu=2 priority=5", "PreemptionNotEnough"),
        ("n1 cpu=4; a cpu=3 node=n1 priority=production; p cpu=2 priority=monitoring", "OnlyProduction"),
        (&format!("n1 cpu=9; {QUOTA}; p cpu=4"), "OverQuota: resourcequota/q has 3 cpu left of the 4 needed"),
        ("n1 cpu=4; p gang=g", "NoPodGroup: its gang's podgroup/g does not exist"),
        (&format!("n1 cpu=4; {GANG}; p gang=g"), "GangTooFew: podgroup/g has too few members: 1 of the 2"),
        (&format!("n1 cpu=4; {GANG}; p gang=g; q gang=g scheduler=batch"), "GangSplit"),
        (&format!("n1 cpu=5; {GANG}; p gang=g cpu=3; q gang=g cpu=3"), "it needs 6 cpu where the cell has 5"),
        (
            &format!("n1 cpu=4; n2 cpu=2; {GANG}; p gang=g cpu=3; q gang=g cpu=3"),
            "GangDoesNotFit: podgroup/g must start 2 members together, and 1 fit now; for the next, 0 of 2 nodes fit",
        ),
        (&format!("n1 cpu=9; {GANG}; {QUOTA}; p gang=g cpu=2; q gang=g cpu=2"), "has 3 cpu left of the 4 needed"),
        (
            &format!("n1 cpu=9; {QUOTA}; a cpu=3 node=n1; p cpu=1 priority=5"),
            "evicting lower pods could free the quota",
        ),
    ] {
        let found = findings(&cell_of(parts), "p");
        assert!(found.contains(expected), "{parts}\n{found}");
    }
    assert_eq!(findings(&cell_of(&format!("n1 cpu=4; {GANG}; p gang=g cpu=2; q gang=g cpu=2")), "p"), "");
}

#[test]
fn says_what_a_pods_claims_have_against_it() {
    let claim = |name: &str| format!("{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}}}}}");
    let pod = |name: &str, node: &str, claims: &[&str]| {
        let volume = |claim: &&str| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
        let volumes = Vec::from_iter(claims.iter().map(volume));
        let spec = json!({"nodeName": node, "containers": [{"name": "c", "image": "i"}], "volumes": volumes});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}).to_string()
    };
    let (first, second) = (pod("a", "n1", &["x"]), pod("b", "n2", &["y"]));
    let mut cell = cell_of(&format!("n1; n2; {}; {}; {first}; {second}", claim("x"), claim("y")));
    cell.apply(&pod("p", "", &["z"])).apply(&pod("q", "", &["x", "y"])).apply(&pod("r", "", &["x"]));
    assert_eq!(findings(&cell, "p"), "NoClaim: its PersistentVolumeClaim z does not exist");
    assert!(findings(&cell, "q").starts_with("ClaimsApart: it can never fit: persistentvolumeclaim/x and"));
    assert_eq!(waiting(&cell, "r").prospects.causes[0].words, "is not n1, where persistentvolumeclaim/x is kept");
    let gone = findings(cell.delete("Node", "n1"), "r");
    assert!(gone.starts_with("ClaimNodeGone: persistentvolumeclaim/x is kept on n1, which is gone"), "{gone}");
}

#[test]
fn the_nearest_node_lacks_the_least_and_names_the_pod_in_the_way() {
    for (parts, node, expected) in [
        (
            "n1 cpu=9 taint=x; n2 cpu=4; n3 cpu=4; a cpu=4 node=n2; b cpu=2500m node=n3; p cpu=2",
            "n3",
            "has 1500m cpu free of the 2 needed: 500m short, with pod/b in the way",
        ),
        ("n1 cpu=4; a port=80 node=n1; p port=80", "n1", "taken, with pod/a in the way"),
    ] {
        let nearest = waiting(&cell_of(parts), "p").prospects.nearest.unwrap();
        assert!(nearest.node == node && nearest.causes[0].message.ends_with(expected), "{nearest:?}");
    }
}

#[test]
fn a_quota_is_said_once_and_not_for_each_node() {
    let waiting = waiting(&cell_of(&format!("n1 cpu=9; n2 cpu=9; {QUOTA}; p cpu=4")), "p");
    assert_eq!((waiting.to_string().matches("resourcequota/q").count(), waiting.prospects.causes), (1, vec![]));
}

#[test]
fn the_queue_goes_by_priority_and_then_age() {
    let cell = cell_of("old; other scheduler=batch; p; later; urgent priority=5");
    let ahead = ["urgent", "old"].map(|name| Key::pod("default", name)).to_vec();
    assert_eq!(waiting(&cell, "p").queue, Turn { position: 3, length: 4, ahead });
}

#[test]
fn a_hold_shows_on_both_sides() {
    let mut cell = cell_of("n1 cpu=4; a cpu=2 node=n1; big cpu=4; small cpu=1");
    cell.commit(Group::new().hold(uid(&cell, "Pod", "big"), uid(&cell, "Node", "n1"), Duration::from_secs(60)))
        .unwrap();
    assert!(findings(&cell, "small").contains("room on n1 is held for pod/big until 2030-01-01T00:01:00Z"));
    assert!(findings(&cell, "big").contains("it holds room on n1 until 2030-01-01T00:01:00Z"));
}

#[test]
fn a_budget_is_blamed_only_if_it_is_what_stops_the_preemption() {
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: keep}, \
                  spec: {minAvailable: 1, selector: {matchLabels: {app: a}}}}";
    let mut cell = cell_of(&format!(
        "n1 cpu=4; {budget}; a cpu=3 node=n1 @app=a; b cpu=1 node=n1; p cpu=2 priority=5; q cpu=1 priority=5"
    ));
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    cell.commit(Group::new().set_status(uid(&cell, "Pod", "a"), ready)).unwrap();
    let mut explainer = Explainer::new(cell.state());
    let mut code = |pod| explainer.waiting(uid(&cell, "Pod", pod)).unwrap().preemption.unwrap().code;
    assert_eq!([code("p"), code("q")], ["DisruptionBudget", "PreemptionPossible"]);
}

#[test]
fn a_history_is_of_one_life_and_knows_when_it_is_cut_short() {
    let mut cell = cell_of("n1 cpu=1; p cpu=2");
    let refuse = |cell: &mut TestCell| {
        cell.commit(Group::new().place(uid(cell, "Pod", "p"), uid(cell, "Node", "n1"))).unwrap_err();
    };
    refuse(&mut cell);
    cell.commit(Group::new().delete(uid(&cell, "Pod", "p"))).unwrap();
    cell.add_pod("p cpu=3");
    (0..12).for_each(|_| refuse(&mut cell));
    cell.commit(Group::new().delete(uid(&cell, "Pod", "p"))).unwrap();
    for (entries, refused, is_complete) in [(usize::MAX, 12, true), (12, 11, false)] {
        let mut history = History::of(&Key::pod("default", "p"), None);
        cell.journal().iter().rev().take(entries).for_each(|entry| history.read(entry));
        assert_eq!((history.refused, history.rejections.len(), history.is_complete), (refused, 10, is_complete));
        assert_eq!(history.removed.unwrap().0.requests().cpu, 3000);
    }
}

#[test]
fn a_hold_with_a_start_is_explained_to_its_pod_to_its_scheduler_s_pods_and_to_others() {
    let mut cell =
        cell_of("n1 cpu=4; a cpu=2 node=n1; big cpu=4 scheduler=batch; own cpu=1 scheduler=batch; other cpu=1");
    let (big, n1, minute) = (uid(&cell, "Pod", "big"), uid(&cell, "Node", "n1"), Duration::from_secs(60));
    cell.commit(Group::new().hold_from(big, n1, 9 * minute, cell.now() + 5 * minute, cell.now() + minute)).unwrap();
    for (pod, expected) in [
        ("big", "HoldsRoom: it holds room on n1, and is expected to start at 2030-01-01T00:01:00Z"),
        ("own", "RoomHeld: batch keeps the room for pod/big, which it expects to start at 2030-01-01T00:01:00Z"),
        ("other", "RoomHeld: room on n1 is held for pod/big from 2030-01-01T00:05:00Z, and only a pod whose limit"),
    ] {
        assert!(findings(&cell, pod).contains(expected), "{}", findings(&cell, pod));
    }
}

#[test]
fn room_for_a_successor_is_explained() {
    let mut cell = cell_of("n1 cpu=4; a cpu=4 node=n1; p cpu=1");
    let (a, n1) = (uid(&cell, "Pod", "a"), uid(&cell, "Node", "n1"));
    cell.commit(Group::new().delete(a).hold_for_successor(a, n1)).unwrap();
    assert!(findings(&cell, "p").contains("room on n1 is held for the pod that replaces pod/a"));
}

#[test]
fn windows_and_domains_are_explained() {
    let members = format!("{GANG}; p cpu=2 gang=g require=rack; q cpu=2 gang=g require=rack");
    let trio = format!("{}; r cpu=2 gang=g require=rack", members.replace("minMember: 2", "minMember: 3"));
    for (parts, expected) in [
        (
            "n1 #omega/maintenance=2030-01-01T01:00:00Z; p".to_owned(),
            "Maintenance: the nodes that could take it are closed from 2030-01-01T01:00:00Z: n1; an activeDeadline",
        ),
        (format!("n1 cpu=9; {members}"), "NeverFits"),
        (
            format!("n1 cpu=3 @rack=a; n2 cpu=3 @rack=b; {members}"),
            "GangNeverFits: podgroup/g can never fit: it needs 4 cpu where the largest rack has 3",
        ),
        (
            format!("n1 cpu=2 @rack=a; n2 cpu=6 @rack=b; a cpu=1 node=n2; {trio}"),
            "must start 3 members together, and 2 fit now",
        ),
    ] {
        let found = findings(&cell_of(&parts), "p");
        assert!(found.contains(expected), "{found}");
    }
}
