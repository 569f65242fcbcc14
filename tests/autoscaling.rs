//! Workloads that follow what their pods use.

use serde_json::json;

use crate::harness::machine::cell_with_limits;
use crate::harness::manifests::{deployment, fake_node, idle};
use crate::harness::{Cell, assert_says, eventually};

#[test]
fn a_cpu_bound_deployment_scales_up_and_down_again() {
    let Some(cell) = cell_with_limits() else { return };
    let work = cell.write("work", "");
    let script = cell.write("spin.sh", &format!("while [ -e {work} ]; do :; done; exec sleep 600"));
    // Even a busy machine gives a pod the 10m above which it asks for more pods.
    let resources = json!({"requests": {"cpu": "20m"}, "limits": {"cpu": "100m"}});
    let mut web = deployment(
        "web",
        1,
        json!({"containers": [{"name": "main", "command": ["sh", script], "resources": resources}]}),
    );
    web["spec"].as_object_mut().unwrap().remove("replicas");
    let target = json!({"type": "Utilization", "averageUtilization": 25});
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
            "behavior": {"scaleDown": {"stabilizationWindowSeconds": 5}},
        },
    });
    let files = [web, autoscaler];
    cell.apply(&files);
    cell.ok("wait deployment/web --for=jsonpath={.status.readyReplicas}=3 --timeout=55s");
    assert_says(&cell.apply(&files), &["deployment/web unchanged"]);
    assert_says(&cell.ok("get hpa"), &["deployment/web cpu:", "%/25% 1 3 3"]);

    std::fs::remove_file(work).unwrap();
    cell.ok("wait deployment/web --for=jsonpath={.status.replicas}=1 --timeout=55s");
    assert_says(&cell.ok("describe hpa web"), &["from 1 to 3", "(target 25%) over 1 pod", "to 1 at"]);
    let changes = cell.list("txn list --author horizontal-autoscaler --object deployment/web");
    assert!(changes.len() >= 2, "{changes:?}");
    for change in changes {
        let shown = cell.ok(&format!("txn show {}", change["revision"]));
        assert_says(&shown, &["spec.replicas:", "status.lastScale.because:", "(target 25%)"]);
    }
}

#[test]
fn a_recommendation_is_described_and_rolled_out_when_asked_for() {
    let cell = Cell::without_agent();
    let mut web = deployment("web", 2, idle(1));
    web["spec"]["template"]["metadata"]["annotations"] = json!({"omega/fake-usage": "cpu=400m memory=200Mi"});
    let autoscaler = json!({
        "apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {"targetRef": {"kind": "Deployment", "name": "web"}, "updatePolicy": {"updateMode": "Off"}},
    });
    cell.apply(&[fake_node("n1", 4), web, autoscaler]);
    assert_says(&cell.run("rollout resize deployment/web").stderr, &["no recommendation yet"]);

    cell.ok("wait vpa/web --for=condition=RecommendationProvided --timeout=55s");
    assert_says(&cell.ok("get vpa"), &["deployment/web Off 470m 230Mi"]);
    assert_says(&cell.ok("describe deployment web"), &["main cpu 1 470m", "main memory 1Gi 230Mi", "30s of history"]);
    assert_says(&cell.ok("rollout resize deployment/web"), &["deployment/web resized"]);
    cell.ok("rollout status deployment/web");
    let mut pods = cell.list("get pods");
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let requests = Vec::from_iter(pods.iter().map(|pod| &pod["spec"]["containers"][0]["resources"]["requests"]));
    assert_eq!(requests, [&json!({"cpu": "470m", "memory": "230Mi"}); 2]);
}

#[test]
fn a_deployment_that_is_killed_for_lack_of_memory_is_given_more() {
    let Some(cell) = cell_with_limits() else { return };
    let done = cell.path("done").display().to_string();
    let script = format!("dd if=/dev/zero of=/dev/null bs=64M count=1 && echo yes > {done} && exec sleep 600");
    let resources = json!({"limits": {"memory": "32Mi"}});
    let container = json!({"name": "main", "command": ["sh", "-c", script], "resources": resources});
    let autoscaler = json!({
        "apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {"targetRef": {"kind": "Deployment", "name": "web"}},
    });
    cell.apply(&[deployment("web", 1, json!({"containers": [container]})), autoscaler]);
    eventually("a pod has room for its buffer", || (cell.read("done") == "yes\n").then_some(()));
    cell.ok("rollout status deployment/web");
    assert_says(&cell.ok("describe vpa web"), &["main memory 32Mi -> 160Mi", "an OOM kill"]);
}
