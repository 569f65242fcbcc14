//! What a pod shows when its registry limits or refuses it.

use omega_images::testing::{Registry, TestImage};
use serde_json::{Value, json};

use crate::harness::manifests::pod;
use crate::harness::{Cell, assert_says, eventually, skip};

const AGENT: &str = "agent --stop-pods --data agent --name n1";

#[test]
fn a_rate_limit_and_a_missing_login_stop_new_pods_and_no_restart() {
    let cell = Cell::without_agent();
    let agent = cell.serve(AGENT);
    let node = cell.real_node();
    let lacks_runc = |it: &&Value| it["type"] == "ContainersRunnable" && it["status"] != "True";
    let lack = node["status"]["conditions"].as_array().unwrap().iter().find(lacks_runc);
    let image = lack.map_or_else(TestImage::busybox, |lack| Err(lack["message"].to_string()));
    let Ok(image) = image.inspect_err(|why| skip(why)) else { return };

    let registry = Registry::start(Some(("ann", "sesame")));
    let image = registry.push("app", "latest", &image);
    let login = json!({"auths": {registry.address(): {"username": "ann", "password": "sesame"}}});
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"},
        "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": login.to_string()},
    });
    let waiter = |name: &str, policy: &str, secrets: Value| {
        let command = ["sh", "-c", "until [ -e /tmp/end ]; do sleep 0.1; done"];
        let container = json!({"name": "main", "image": image, "imagePullPolicy": policy, "command": command});
        pod(name, json!({"containers": [container], "imagePullSecrets": secrets, "terminationGracePeriodSeconds": 0}))
    };
    let status = |name: &str| cell.json(&format!("get pod {name}"))["status"]["containerStatuses"][0].take();
    let waits_with = |name: &str, words: &str| {
        eventually(words, || Some(status(name)["state"]["waiting"].to_string()).filter(|it| it.contains(words)))
    };
    cell.apply(&[secret, waiter("owner", "Always", json!([{"name": "login"}]))]);
    cell.ok("wait pod/owner --for=condition=Ready");

    agent.kill();
    let _agent = cell.serve(AGENT);
    cell.apply(&[waiter("stranger", "IfNotPresent", json!([]))]);
    assert_says(&waits_with("stranger", "must confirm"), &["refused access", "add a login"]);

    registry.fail("/v2/", usize::MAX, 429, Some("Retry-After: 600"));
    cell.apply(&[waiter("late", "Always", json!([{"name": "login"}]))]);
    assert_says(&waits_with("late", "rate limit"), &["429", "not asked again for", "give the node a mirror"]);

    // The container may end before the command is seen to.
    cell.run("exec owner -- touch /tmp/end");
    eventually("the owner restarts", || {
        Some(status("owner")).filter(|it| it["restartCount"] == 1 && it["state"]["running"].is_object())
    });
}
