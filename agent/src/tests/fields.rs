//! Fields of pods and of images whose effect shows only in a running container.

use std::fs;

use omega_images::testing::{TestImage, TestLayer};
use rustix::thread::CapabilitySet;
use serde_json::json;

use super::rig::{Rig, boxed};
use crate::oom_score;
use crate::options::host_name;

const DONE: &str = "Succeeded Completed 0";

#[tokio::test]
async fn a_program_with_file_capabilities_runs_with_those_that_its_container_has() {
    let Some((mut rig, _)) = Rig::with_image() else { return };
    let mut on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>().into_iter();
    let busybox = on_path.find_map(|folder| fs::read(folder.join("busybox")).ok()).unwrap();
    // This is `cap_net_raw,cap_net_bind_service=ep`.
    let attribute = [0x0200_0001_u32, 0x2400, 0, 0, 0].map(u32::to_le_bytes).concat();
    let layer = TestLayer::default().folder("opt", 0o755);
    let layer = layer.records(&[("SCHILY.xattr.security.capability", &attribute[..])]).file("opt/grep", 0o755, busybox);
    let image = TestImage::busybox().unwrap().with_layer(layer).write_layout(&rig.scratch("layout"), "2");
    for (name, capabilities, expected) in [
        ("plain", json!({}), "0400"),
        ("none", json!({"drop": ["ALL"]}), "0000"),
        ("added", json!({"add": ["NET_RAW"]}), "2400"),
    ] {
        let context = json!({"securityContext": {"runAsUser": 7, "capabilities": capabilities}});
        rig.assign(name, boxed(&image, "/opt/grep CapEff /proc/self/status", context));
        let outcome = rig.outcome(name).await;
        assert_eq!((outcome.as_str(), rig.log(name)), (DONE, format!("CapEff:\t000000000000{expected}\n")));
    }
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn an_images_volumes_are_writable_under_a_read_only_root() {
    let Some((mut rig, _)) = Rig::with_image() else { return };
    let layer = TestLayer::default().folder("data", 0o755).file("data/seed", 0o644, "seed\n").symlink("link", "/home");
    let volumes = json!({"/data": {}, "/new/deep": {}, "/link": {}, "/mine/inner": {}, "/proc": {}});
    let image = TestImage::busybox().unwrap().with_layer(layer).with_config(json!({"Volumes": volumes}));
    let text = "cat /data/seed; for it in /data /new/deep /new /link /mine /mine/inner /tmp; do
        touch $it/a 2>&- && echo $it; done; true";
    let fields = json!({
        "securityContext": {"readOnlyRootFilesystem": true},
        "volumeMounts": [{"name": "v", "mountPath": "/mine"}],
    });
    let mut spec = boxed(&image.write_layout(&rig.scratch("layout"), "2"), text, fields);
    spec["volumes"] = json!([{"name": "v", "emptyDir": {}}]);
    rig.assign("a", spec);
    assert_eq!(
        (rig.outcome("a").await.as_str(), rig.log("a").as_str()),
        (DONE, "seed\n/data\n/new/deep\n/link\n/mine\n")
    );
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_pod_on_the_nodes_network_has_the_nodes_host_name() {
    for (mut rig, image) in Rig::of_both_kinds() {
        let mut spec = boxed(&image, "echo $(uname -n) $HOSTNAME", json!({}));
        spec["hostNetwork"] = true.into();
        rig.assign("a", spec);
        assert_eq!((rig.outcome("a").await.as_str(), rig.log("a")), (DONE, format!("{0} {0}\n", host_name())));
        rig.leaves_nothing().await;
    }
}

#[tokio::test]
async fn the_oom_score_follows_the_class_of_service() {
    // Without this capability, no score can go below the agent's.
    let may_lower = rustix::thread::capabilities(None).unwrap().effective.contains(CapabilitySet::SYS_RESOURCE);
    let lowest = if may_lower { -997 } else { oom_score::current().unwrap() };
    for (mut rig, image) in Rig::of_both_kinds() {
        for (name, resources, expected) in [
            ("best-effort", json!({}), 1000),
            ("burstable", json!({"requests": {"cpu": 1}}), 999),
            ("guaranteed", json!({"limits": {"cpu": 1, "memory": "64Mi"}}), lowest),
        ] {
            rig.assign(name, boxed(&image, "cat /proc/self/oom_score_adj", json!({"resources": resources})));
            assert_eq!((rig.outcome(name).await.as_str(), rig.log(name)), (DONE, format!("{expected}\n")));
        }
        rig.leaves_nothing().await;
    }
}

#[tokio::test]
async fn a_pods_own_limits_hold_its_containers_together() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    // Each would fit alone, and what the first has written stays in memory.
    let write = |name: &str| boxed(&image, &format!("head -c 40m /dev/zero >/dev/shm/{name}"), json!({"name": name}));
    let mut spec = write("main");
    spec["initContainers"] = write("first")["containers"].take();
    spec["resources"] = json!({"limits": {"cpu": "900m", "memory": "64Mi"}});
    rig.assign("memory", spec);
    assert_eq!(rig.outcome("memory").await, "Failed OOMKilled 137");

    let mut spec = boxed(&image, "echo; exec sleep 600", json!({"resources": {"limits": {"cpu": 2}}}));
    (spec["resources"], spec["terminationGracePeriodSeconds"]) = (json!({"limits": {"cpu": "500m"}}), 0.into());
    rig.assign("cpu", spec);
    rig.printed("cpu").await;
    let cgroup = rig.cgroup("cpu");
    let files = cgroup.paths().flat_map(|run| ["cpu.max", "cpu.cfs_quota_us"].map(|name| run.with_file_name(name)));
    let quota = files.filter_map(|file| fs::read_to_string(file).ok()).collect::<String>();
    assert_eq!(quota.split_whitespace().next(), Some("50000"));
    rig.leaves_nothing().await;
}
