//! Recommendations, and the VerticalPodAutoscalers that apply them.

use omega_api::autoscaling::recommendation::{RECOMMENDATION, Recommendation};
use omega_core::testing::TestCell;
use omega_core::{Group, Use, format_time};
use serde_json::{Value, json};

use crate::fixture::*;

/// Three pods that ask for 1 CPU and 1Gi, and may use twice that.
fn web(curve: &str) -> String {
    asking("1", curve)
}

fn asking(cpu: &str, curve: &str) -> String {
    let resources = json!({"requests": {"cpu": cpu, "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "2Gi"}});
    deployment(json!({
        "replicas": 3, "template.metadata.annotations.omega/fake-usage": curve,
        "template.spec.containers": [{"name": "main", "image": "none", "resources": resources}],
    }))
}

fn autoscaler(mode: &str, mut policy: Value) -> String {
    policy["containerName"] = json!("*");
    let spec = json!({
        "targetRef": {"kind": "Deployment", "name": "web"},
        "updatePolicy": {"updateMode": mode}, "resourcePolicy": {"containerPolicies": [policy]},
    });
    json!({"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec})
        .to_string()
}

fn roomy_cell() -> TestCell {
    let mut cell = bare_cell("cpu=64 memory=64Gi");
    cell.add_controllers(omega_controllers::all());
    cell
}

fn recommendation(cell: &TestCell) -> Option<Recommendation> {
    Recommendation::of(cell.state(), cell.object("Deployment", "web"))
}

/// `request/limit` of CPU and of memory, which all running pods must agree on.
#[track_caller]
fn sizes(cell: &TestCell) -> String {
    let size = |pod| {
        let resources = &cell.state().object(pod).unwrap().body().to_value()["spec"]["containers"][0]["resources"];
        let pair = |resource: &str| format!("{}/{}", resources["requests"][resource], resources["limits"][resource]);
        format!("{} {}", pair("cpu"), pair("memory")).replace('"', "")
    };
    let mut all = Vec::from_iter(running(cell).into_iter().map(size));
    all.dedup();
    assert_eq!(all.len(), 1, "{all:?}");
    all.remove(0)
}

fn rollouts(cell: &TestCell) -> usize {
    names_in_journal(cell, "create", "ReplicaSet").len() - 1
}

fn applied(cell: &TestCell) -> Value {
    condition(&status_of(cell, "VerticalPodAutoscaler", "web"), "Applied")
        .map_or(Value::Null, |it| it["reason"].clone())
}

#[test]
fn a_measured_workload_gets_a_recommendation_that_is_seldom_written_and_goes_with_it() {
    let mut cell = roomy_cell();
    cell.apply(&web("cpu=400m memory=200Mi for 19m, cpu=2 memory=400Mi for 1m, repeat"));
    cell.apply(&replicated("StatefulSet", "unmeasured", json!({})));
    assert!(recommendation(cell.advance(seconds(20))).is_none());
    assert_eq!(recommendation(cell.advance(seconds(10))).unwrap().basis(), "30s of history (9 samples)");

    // The burst is too short for CPU to follow it.
    let own = recommendation(cell.advance(seconds(4 * 3600))).unwrap();
    assert_eq!(json!(own.requests), json!({"main": {"cpu": "470m", "memory": "470Mi"}}));
    assert_eq!(names_in_journal(&cell, "update", RECOMMENDATION).len(), 3, "at 5 minutes, at the burst and at an hour");
    assert_eq!((cell.state().list(RECOMMENDATION).len(), rollouts(&cell)), (1, 0));
    assert!(cell.delete("Deployment", "web").settle().state().list(RECOMMENDATION).is_empty());
}

#[test]
fn a_restarted_recommender_goes_on_from_the_checkpoint() {
    let mut cell = bare_cell("cpu=64 memory=64Gi");
    let first = cell.add_controllers(omega_controllers::all());
    cell.apply(&web("cpu=400m memory=400Mi for 1m, memory=100Mi")).advance(seconds(310));
    cell.stop(first).add_controllers(omega_controllers::all());
    let own = recommendation(cell.advance(seconds(3310))).unwrap();
    assert_eq!((own.history_seconds, own.requests["main"]["memory"].as_str()), (3600, "470Mi"));
}

#[test]
fn a_recommendation_is_applied_through_one_rollout_that_apply_does_not_undo() {
    let (mut cell, curve) = (roomy_cell(), "cpu=380m memory=200Mi for 3m, cpu=400m for 4m, repeat");
    cell.apply(&web(curve)).apply(&autoscaler("Auto", json!({}))).advance(seconds(3500));
    assert_eq!((sizes(&cell).as_str(), applied(&cell)), ("1/2 1Gi/2Gi", json!("ShortHistory")));

    assert_eq!(sizes(cell.advance(seconds(110))), "470m/940m 240Mi/480Mi");
    let last = &status_of(&cell, "VerticalPodAutoscaler", "web")["lastResize"];
    assert_eq!(last["changes"], "main cpu 1 -> 470m, main memory 1Gi -> 240Mi");
    assert!(last["because"].as_str().unwrap().contains("of history (1080 samples)"), "{last}");

    let written = cell.object("Deployment", "web").spec_stamp().clone();
    assert_eq!(cell.apply(&web(curve)).object("Deployment", "web").spec_stamp(), &written);
    assert_at_rest(&mut cell);
    assert_eq!((rollouts(&cell), running(&cell).len()), (1, 3));

    // The file has its way once the autoscaler has gone.
    assert_eq!(sizes(cell.delete("VerticalPodAutoscaler", "web").settle()), "470m/940m 240Mi/480Mi");
    assert_eq!(sizes(cell.apply(&web(curve)).settle()), "1/2 1Gi/2Gi");
}

#[test]
fn new_requests_in_the_file_hold_until_the_next_resize_is_due() {
    let (mut cell, curve) = (roomy_cell(), "cpu=3");
    assert_eq!(
        sizes(cell.apply(&web(curve)).apply(&autoscaler("Recreate", json!({}))).advance(seconds(310))),
        "3700m/7400m 1Gi/2Gi"
    );
    assert_eq!(sizes(cell.apply(&asking("2", curve)).advance(seconds(60))), "2/2 1Gi/2Gi");
    assert_eq!(applied(&cell), "RecentlyResized");
    assert_eq!(sizes(cell.advance(seconds(240))), "3700m/3700m 1Gi/2Gi");
}

#[test]
fn the_policy_bounds_what_is_applied() {
    for (mode, policy, curve, expected) in [
        ("Off", json!({}), "cpu=3 memory=200Mi", "1/2 1Gi/2Gi"),
        ("Auto", json!({"mode": "Off"}), "cpu=3 memory=200Mi", "1/2 1Gi/2Gi"),
        ("Auto", json!({"controlledResources": ["memory"]}), "cpu=3 memory=200Mi", "1/2 240Mi/480Mi"),
        (
            "Auto",
            json!({"maxAllowed": {"cpu": 2}, "minAllowed": {"memory": "512Mi"}}),
            "cpu=3 memory=200Mi",
            "2/4 512Mi/1Gi",
        ),
        ("Auto", json!({"controlledValues": "RequestsOnly"}), "cpu=3 memory=200Mi", "2/2 240Mi/2Gi"),
        ("Auto", json!({}), "cpu=850m memory=800Mi", "1/2 1Gi/2Gi"),
        ("Auto", json!({}), "cpu=100", "1/2 1Gi/2Gi"),
    ] {
        let mut cell = roomy_cell();
        cell.apply(&web(curve)).apply(&autoscaler(mode, policy.clone())).advance(seconds(4000));
        assert_eq!(sizes(&cell), expected, "{mode} {policy} {curve}");
    }
}

#[test]
fn a_pod_is_not_made_larger_than_the_nodes_that_it_may_use() {
    for (small, expected) in [("cpu=8", 3700), ("cpu=2", 1000)] {
        let mut cell = roomy_cell();
        cell.add_node(&format!("small {small}"));
        cell.apply(&deployment(json!({
            "replicas": 1, "template.metadata.annotations.omega/fake-usage": "cpu=3",
            "template.spec.nodeSelector": {"kubernetes.io/hostname": "small"},
        })));
        cell.apply(&autoscaler("Auto", json!({}))).advance(seconds(320));
        assert_eq!(Vec::from_iter(pods(&cell).into_iter().map(|pod| pod.requests().cpu)), [expected], "{small}");
    }
}

#[test]
fn pods_are_not_made_larger_than_their_quota_allows() {
    let quota = |namespace: &str, cpu: &str| {
        let metadata = json!({"name": "team", "namespace": namespace});
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"requests.cpu": cpu}}})
            .to_string()
    };
    let mut cell = roomy_cell();
    let fields = json!({"replicas": 2, "template.metadata.annotations.omega/fake-usage": "cpu=3"});
    cell.apply(&quota("default", "8")).apply(&quota("other", "0"));
    cell.apply(&replicated("StatefulSet", "web", fields)).apply(&replicated(
        "ReplicaSet",
        "rest",
        json!({"replicas": 1}),
    ));
    cell.apply(&autoscaler("Auto", json!({})).replace("Deployment", "StatefulSet")).advance(seconds(320));
    let status = status_of(&cell, "VerticalPodAutoscaler", "web");
    assert_eq!(
        condition(&status, "Applied").unwrap()["message"],
        "its pods would ask for cpu=7400m, and resourcequota/team leaves them 7"
    );
    assert_eq!(cell.state().used_by("default").cpu, 3000);

    cell.apply(&quota("default", "8400m")).advance(seconds(70));
    assert_eq!((cell.state().used_by("default").cpu, applied(&cell)), (8400, json!("RequestsFit")));
}

#[test]
fn a_resource_that_sets_the_count_by_utilization_keeps_its_request() {
    let mut cell = roomy_cell();
    cell.apply(&web("total-cpu=1500m memory=200Mi")).apply(&autoscaler("Auto", json!({})));
    cell.apply(&crate::horizontal::autoscaler(json!({}))).advance(seconds(4000));
    assert_eq!((sizes(&cell).as_str(), running(&cell).len()), ("1/2 240Mi/480Mi", 3));
    assert!(conditions(cell.object("VerticalPodAutoscaler", "web")).contains(&"ResourceLeftAlone".into()));
}

#[test]
fn an_oom_kill_raises_memory_at_once() {
    let mut cell = roomy_cell();
    cell.apply(&web("memory=1Gi cpu=850m")).apply(&autoscaler("Auto", json!({}))).advance(seconds(60));
    let (pod, ending) = (pods(&cell)[0], json!({"reason": "OOMKilled", "finishedAt": format_time(cell.now())}));
    let (uid, mut status) = (pod.uid(), pod.status().to_value());
    status["containerStatuses"] = json!([{"name": "main", "lastState": {"terminated": ending}}]);
    cell.commit(Group::new().set_status(uid, status)).unwrap();
    assert_eq!(sizes(cell.advance(seconds(10))), "1/2 1500Mi/3000Mi");
    assert_eq!(rollouts(cell.advance(seconds(7200))), 1);
}

#[test]
fn only_kinds_with_rollouts_are_resized() {
    for (kind, cpu, reason) in
        [("StatefulSet", 3700, "RequestsFit"), ("DaemonSet", 3700, "RequestsFit"), ("ReplicaSet", 1000, "NoRollouts")]
    {
        let mut cell = roomy_cell();
        cell.apply(&replicated(kind, "web", json!({"template.metadata.annotations.omega/fake-usage": "cpu=3"})));
        cell.apply(&autoscaler("Auto", json!({})).replace("Deployment", kind)).advance(seconds(320));
        let requests = Vec::from_iter(pods(&cell).into_iter().map(|pod| pod.requests().cpu));
        assert_eq!((requests, applied(&cell)), (vec![cpu], json!(reason)), "{kind}");
    }
}

#[test]
fn a_resize_that_was_made_while_the_clock_was_ahead_does_not_hold_back_the_next() {
    let mut cell = roomy_cell();
    cell.apply(&web("cpu=1 memory=1Gi")).apply(&autoscaler("Auto", json!({"controlledResources": ["cpu"]})));
    jump(&mut cell, |cell| assert_eq!(rollouts(cell.advance(seconds(400))), 1));
    for _ in 0..90 {
        for pod in Vec::from_iter(pods(&cell).iter().map(|pod| pod.name().clone())) {
            cell.set_usage(&pod, "main", Use::new(4000, 1 << 30));
        }
        cell.advance(seconds(10));
    }
    assert_eq!(rollouts(&cell), 2);
}
