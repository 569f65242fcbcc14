use std::fs;
use std::time::Duration;

use omega_core::{Draft, Key};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::cell::{config_map, objects, secret};
use super::rig::{Rig, boxed, eventually, is_alive};
use crate::process::stat_field;

const DONE: &str = "Succeeded Completed 0";

fn mounting(image: &str, text: &str, volume: Value, mount: Value) -> Value {
    let [mut volume, mut mount] = [volume, mount];
    (volume["name"], mount["name"], mount["mountPath"]) = (json!("v"), json!("v"), json!("/v"));
    let mut spec = boxed(image, text, json!({"volumeMounts": [mount]}));
    spec["volumes"] = json!([volume]);
    spec
}

fn waiting(rig: &Rig, name: &str) -> String {
    rig.status(name)["containerStatuses"][0]["state"]["waiting"].to_string()
}

#[tokio::test]
async fn a_container_is_confined_unless_it_asks_otherwise() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let look = "echo $$$$ $(hostname) $(id -u):$(id -G) $HOME $(grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/1/status | cut -f2)
        for try in 'touch /tmp/a' 'mknod /tmp/b b 8 0' 'unshare -U true' 'ls /var/run/secrets/omega/config'; do
            $try >/dev/null 2>&1 && echo ${try%% *}
        done; true";
    let strict =
        json!({"runAsUser": 65534, "runAsGroup": 7, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false});
    let loose = json!({"capabilities": {"drop": ["ALL"], "add": ["MKNOD"]}, "seccompProfile": {"type": "Unconfined"}});
    for (name, context, expected) in [
        ("plain", json!({}), "1 plain 0:0 /root 00000000a00405fb 0 2\ntouch\n"),
        ("strict", strict, "1 strict 65534:7 /home 0000000000000000 1 2\n"),
        ("loose", loose, "1 loose 0:0 /root 0000000008000000 0 0\ntouch\nmknod\nunshare\nls\n"),
    ] {
        let mut spec = boxed(&image, look, json!({"securityContext": context}));
        spec["serviceAccountName"] = json!((name == "loose").then_some("robot"));
        rig.assign(name, spec);
        assert_eq!((rig.outcome(name).await.as_str(), rig.log(name).as_str()), (DONE, expected));
    }
    rig.assign("mighty", boxed(&image, "mount -t tmpfs none /tmp", json!({"securityContext": {"privileged": true}})));
    assert_eq!(rig.outcome("mighty").await, DONE);
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn what_is_missing_shows_as_a_reason_until_it_is_there() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let (no_tag, no_folder) =
        (format!("{image}0"), json!({"hostPath": {"path": rig.scratch("none"), "type": "Directory"}}));
    let from_map = boxed(&image, "echo $a", json!({"envFrom": [{"configMapRef": {"name": "map"}}]}));
    for (spec, reason, words) in [
        (boxed(&no_tag, "true", json!({})), "ErrImagePull", "10"),
        (boxed("no such name", "true", json!({})), "InvalidImageName", "no such name"),
        (
            boxed(&image, "true", json!({"securityContext": {"runAsNonRoot": true}})),
            "CreateContainerConfigError",
            "runAsUser",
        ),
        (mounting(&image, "true", no_folder, json!({})), "FailedMount", "none"),
        (mounting(&image, "true", json!({"secret": {"secretName": "key"}}), json!({})), "FailedMount", "secret/key"),
        (from_map, "CreateContainerConfigError", "configmap/map"),
    ] {
        rig.assigned.clear();
        rig.until("the last has gone", |rig| rig.scratch("pods").read_dir().unwrap().count() == 0).await;
        rig.statuses.clear();
        rig.assign("a", spec);
        rig.until(reason, |rig| waiting(rig, "a").contains("message")).await;
        assert!(waiting(&rig, "a").contains(reason) && waiting(&rig, "a").contains(words), "{}", rig.status("a"));
    }
    rig.supply("a", objects([config_map("map", json!({"a": "here"}))]));
    assert_eq!((rig.outcome("a").await.as_str(), rig.log("a").as_str()), (DONE, "here\n"));

    rig.assign("b", boxed(&image, "", json!({"command": ["no-such"]})));
    assert_eq!(rig.outcome("b").await, "Failed StartError 128");
    assert!(rig.status("b").to_string().contains("not found in $PATH"), "{}", rig.status("b"));

    rig.runc = "no-runc".into();
    rig.restart_agent();
    rig.assign("c", boxed(&image, "true", json!({})));
    rig.until("it says why", |rig| waiting(rig, "c").contains("no-runc is missing on this node; install it")).await;
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn files_follow_their_config_map_and_cannot_be_written() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let sources = json!({"projected": {"sources": [{"configMap": {"name": "map"}}, {"secret": {"name": "key"}}]}});
    let text = "echo $(cat /v/a /v/k /v/old); until [ $(cat /v/a) = 2 ] && [ ! -L /v/old ]; do sleep 0.05; done; ! touch /v/b 2>&-";
    rig.assign("a", mounting(&image, text, sources, json!({})));
    let key = || secret("key", json!({"k": "c2ho"}));
    rig.supply("a", objects([config_map("map", json!({"a": "1", "old": "!"})), key()]));
    rig.printed("a").await;
    rig.supply("a", objects([config_map("map", json!({"a": "2"})), key()]));
    assert_eq!((rig.outcome("a").await.as_str(), rig.log("a").as_str()), (DONE, "1shh!\n"));
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_claim_keeps_its_data_and_no_sub_path_leads_out_of_it() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let (outside, claim) = (rig.scratch("outside"), json!({"persistentVolumeClaim": {"claimName": "data"}}));
    fs::create_dir(&outside).unwrap();
    let write =
        format!("umask 077; mkdir /v/d; echo kept >/v/d/f; ln -s {outside:?} /v/far; ln -s ../../../outside /v/up");
    let stranger = json!({"runAsUser": 1000, "fsGroup": 9});
    for (name, text, sub_path, context, outcome) in [
        ("cell-writes", write.as_str(), "", json!({}), DONE),
        ("cell-reads", "grep -q kept /v/f && touch /v/g", "d", stranger.clone(), DONE),
        ("cell-makes", "touch /v/a", "new/deep", stranger, DONE),
        ("cell-far", "touch /v/a", "far/made", json!({}), "Failed StartError 128"),
        ("cell-up", "touch /v/a", "up", json!({}), "Failed StartError 128"),
    ] {
        let mut spec = mounting(&image, text, claim.clone(), json!({"subPath": sub_path}));
        spec["securityContext"] = context;
        rig.assign(name, spec);
        rig.supply(name, objects([Draft::new(Key::new("PersistentVolumeClaim", "default", "data"), json!({}))]));
        assert_eq!(rig.outcome(name).await, outcome, "{name}: {}", rig.log(name));
        assert_eq!(rig.status(name).to_string().contains("leads out of its volume"), outcome != DONE);
    }
    assert_eq!(outside.read_dir().unwrap().count(), 0);
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_pod_keeps_its_claims_folder_when_the_claim_goes() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let text = "[ -e /v/once ] && exit; touch /v/once; echo; exec sleep 600";
    let mut spec = mounting(&image, text, json!({"persistentVolumeClaim": {"claimName": "data"}}), json!({}));
    spec["restartPolicy"] = "OnFailure".into();
    rig.assign("a", spec);
    rig.supply("a", objects([Draft::new(Key::new("PersistentVolumeClaim", "default", "data"), json!({}))]));
    rig.printed("a").await;
    rig.supply("a", Default::default());
    kill_process(rig.cgroup("a").processes()[0], Signal::KILL).unwrap();
    assert_eq!(rig.outcome("a").await, DONE);
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn volumes_can_be_mounted_inside_a_config_map() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let mounts = [("map", "/v", ""), ("empty", "/v/tmp", ""), ("map", "/v/in/copy", "a"), ("map", "/w", "later")]
        .map(|(name, path, part)| json!({"name": name, "mountPath": path, "subPath": part}));
    let text =
        "touch /v/tmp/a; cat /v/in/copy; echo; until [ -f /v/later ]; do sleep 0.05; done; ls /v/tmp /w >/dev/null";
    let mut spec = boxed(&image, text, json!({"volumeMounts": mounts}));
    spec["volumes"] = json!([{"name": "map", "configMap": {"name": "map"}}, {"name": "empty", "emptyDir": {}}]);
    rig.assign("a", spec);
    rig.supply("a", objects([config_map("map", json!({"a": "1"}))]));
    rig.printed("a").await;
    rig.supply("a", objects([config_map("map", json!({"a": "1", "later": "2"}))]));
    assert_eq!((rig.outcome("a").await.as_str(), rig.log("a").as_str()), (DONE, "1\n"));
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_container_that_hangs_runc_can_still_be_stopped() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let fifo = rig.scratch("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    let mut spec = mounting(&image, "true", json!({"hostPath": {"path": fifo}}), json!({}));
    spec["containers"][0]["volumeMounts"][0]["mountPath"] = "/etc/passwd".into();
    rig.assign("a", spec);
    rig.until("runc is at work", |rig| rig.scratch("pods/a/run-0-0/runc.log").exists()).await;
    rig.stop("a", Duration::ZERO);
    rig.outcome("a").await;
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn an_init_container_and_a_sidecar_serve_the_main_one_through_an_empty_dir() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let with = |text: &str| mounting(&image, text, json!({"emptyDir": {}}), json!({}));
    let (mut spec, mut first) = (with("cat /v/init /v/side /dev/shm/side"), Vec::new());
    for (name, text) in [
        ("init", "echo 1 >/v/init"),
        ("side", "trap exit USR1; echo 3 >/dev/shm/side; echo 2 >/v/side; sleep 600 & wait"),
    ] {
        first.push(with(text)["containers"][0].take());
        first.last_mut().unwrap()["name"] = name.into();
    }
    first[1]["restartPolicy"] = "Always".into();
    first[1]["lifecycle"] = json!({"stopSignal": "SIGUSR1"});
    first[1]["startupProbe"] = json!({"exec": {"command": ["ls", "/v/side"]}, "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 99});
    (spec["initContainers"], spec["terminationGracePeriodSeconds"]) = (first.into(), 600.into());
    rig.assign("a", spec);
    assert_eq!((rig.outcome("a").await.as_str(), rig.log("a").as_str()), (DONE, "1\n2\n3\n"));
    assert!(!rig.scratch("pods/a/volumes").exists());
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn containers_outlive_a_crash_of_the_agent_and_not_of_their_supervisor() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let shared = json!({"hostPath": {"path": rig.scratch("shared")}});
    rig.assign("runs", boxed(&image, "echo; exec sleep 600", json!({})));
    rig.assign(
        "ends",
        mounting(&image, "echo; until [ -e /v/go ]; do sleep 0.05; done; echo done; exit 7", shared, json!({})),
    );
    rig.printed("runs").await;
    rig.printed("ends").await;
    let (before, processes, ends) = (rig.status("runs"), rig.cgroup("runs").processes(), rig.run("ends"));

    rig.crash_agent();
    fs::write(rig.scratch("shared/go"), "").unwrap();
    eventually("it has ended with no agent", || ends.exit().is_some()).await;
    rig.statuses.clear();
    rig.start_agent();
    assert_eq!((rig.outcome("ends").await.as_str(), rig.log("ends").as_str()), ("Failed Error 7", "\ndone\n"));
    rig.printed("runs").await;
    assert_eq!((rig.status("runs"), &rig.cgroup("runs").processes()), (before, &processes));

    kill_process(stat_field(processes[0], 1).and_then(Pid::from_raw).unwrap(), Signal::KILL).unwrap();
    assert_eq!(rig.outcome("runs").await, "Failed ContainerStatusUnknown 137");
    assert!(!is_alive(processes[0]));
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn hooks_run_inside_and_a_failed_one_ends_the_container() {
    for (mut rig, image) in Rig::of_both_kinds() {
        let hook = |text: &str| json!({"exec": {"command": ["sh", "-c", text]}});
        let hooks = json!({"postStart": hook("echo $A >after"), "preStop": hook("echo bye >before")});
        let text = "trap 'cat before; exit' TERM; until [ -s after ]; do sleep 0.05; done; cat after; sleep 600 & wait";
        rig.assign("a", boxed(&image, text, json!({"lifecycle": hooks, "env": [{"name": "A", "value": "hi"}]})));
        rig.printed("a").await;
        rig.stop("a", Duration::from_secs(600));
        rig.outcome("a").await;
        assert_eq!(rig.log("a"), "hi\nbye\n");

        let mut spec = boxed(&image, "sleep 600", json!({"lifecycle": {"postStart": hook("echo no; exit 3")}}));
        spec["terminationGracePeriodSeconds"] = 0.into();
        rig.assign("b", spec);
        assert!(rig.outcome("b").await.starts_with("Failed"));
        let status = rig.status("b");
        assert!(
            status["reason"].is_null()
                && status.to_string().contains("postStart hook failed: the command exited with 3"),
            "{status}"
        );
        rig.leaves_nothing().await;
    }
}
