use std::time::{Duration, Instant};

use omega_images::testing::TestImage;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::rig::{MAX_PROCESSES, Rig, announce, boxed, is_alive};
use crate::cgroup::{CgroupTree, Controller};
use crate::decide::Shortage;
use crate::process::cpu_time;

const TOUCH_200_MIB: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

fn limited(image: &str, text: &str, limits: Value) -> Value {
    boxed(image, text, json!({"resources": {"limits": limits}}))
}

#[tokio::test]
async fn a_memory_kill_of_a_child_ends_its_container_and_spares_a_neighbour() {
    for (mut rig, image) in Rig::of_both_kinds() {
        rig.assign("neighbour", limited(&image, "echo; exec sleep 600", json!({"memory": "64Mi"})));
        rig.printed("neighbour").await;
        let text = format!("trap '{TOUCH_200_MIB} 2>/dev/null &' USR1; sleep 600 & echo; while :; do wait; done");
        rig.assign("hog", limited(&image, &text, json!({"memory": "64Mi"})));
        rig.printed("hog").await;
        let (neighbour, hogs) = (rig.cgroup("neighbour").processes()[0], rig.cgroup("hog").processes());
        kill_process(rig.run("hog").start().unwrap().process.unwrap().current().unwrap(), Signal::USR1).unwrap();

        assert_eq!(rig.outcome("hog").await, "Failed OOMKilled 137");
        assert!(hogs.len() == 2 && !hogs.into_iter().any(is_alive) && is_alive(neighbour));
        assert!(!rig.cgroup("hog").all_paths().any(|path| path.parent().unwrap().exists()));
        rig.leaves_nothing().await;
    }
}

#[tokio::test]
async fn a_memory_kill_is_reported_and_restarted_even_if_the_script_exits_0() {
    for (mut rig, image) in Rig::of_both_kinds() {
        let mark = if image.is_empty() { "once" } else { "/dev/shm/once" };
        let mut spec = limited(
            &image,
            &format!("[ -e {mark} ] && exit; touch {mark}; {TOUCH_200_MIB}; true"),
            json!({"memory": "32Mi"}),
        );
        spec["restartPolicy"] = "OnFailure".into();
        rig.assign("a", spec);
        assert_eq!(rig.outcome("a").await, "Succeeded Completed 0");
        assert_eq!(rig.status("a")["containerStatuses"][0]["lastState"]["terminated"]["reason"], "OOMKilled");
        rig.leaves_nothing().await;
    }
}

#[tokio::test]
async fn files_in_memory_count_against_the_limit_across_restarts() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let text = "head -c 40m /dev/zero >>/dev/shm/a; [ $(wc -c </dev/shm/a) -gt 70000000 ]";
    let mut spec = limited(&image, text, json!({"memory": "64Mi"}));
    spec["restartPolicy"] = "OnFailure".into();
    rig.assign("a", spec);
    let last = |rig: &mut Rig| rig.status("a")["containerStatuses"][0]["lastState"]["terminated"]["reason"].clone();
    rig.until("the second run is killed", |rig| last(rig) == "OOMKilled").await;
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_cpu_limit_throttles() {
    for (mut rig, image) in Rig::of_both_kinds() {
        rig.assign("a", limited(&image, "trap exit TERM; echo; while :; do :; done", json!({"cpu": "100m"})));
        rig.printed("a").await;
        let (cgroup, began) = (rig.cgroup("a"), Instant::now());
        let throttled = || cgroup.counter(Controller::Cpu, "cpu.stat", "nr_throttled").unwrap();
        let (pid, throttled_before) = (cgroup.processes()[0], throttled());
        let used_before = cpu_time(pid);
        // A pod of a small weight is starved on a busy machine, and is then throttled less often.
        let is_over = |_: &mut Rig| throttled() > throttled_before && began.elapsed() > Duration::from_secs(2);
        rig.until("it has been throttled", is_over).await;
        let cores = (cpu_time(pid) - used_before).div_duration_f64(began.elapsed());
        announce(&format!("a busy loop limited to 0.1 cores used {cores:.3}"));
        assert!(cores < 0.15);
        rig.leaves_nothing().await;
    }
}

#[tokio::test]
async fn the_process_limit_bites() {
    for (mut rig, image) in Rig::of_both_kinds() {
        // The subshell gives up at the first fork that fails.
        let text = "(i=0; while [ $i -lt 99 ]; do sleep 600 & i=$((i+1)); done) 2>/dev/null; echo; exec sleep 600";
        rig.assign("a", boxed(&image, text, json!({})));
        rig.printed("a").await;
        let cgroup = rig.cgroup("a");
        let processes = cgroup.processes();
        assert!(cgroup.counter(Controller::Pids, "pids.events", "max").unwrap() > 0);
        assert!((2..=MAX_PROCESSES).contains(&(processes.len() as u64)), "{processes:?}");
        rig.leaves_nothing().await;
        assert!(!processes.into_iter().any(is_alive));
    }
}

#[tokio::test]
async fn a_full_disk_evicts_the_pod_that_wrote_and_keeps_newcomers_out() {
    for (mut rig, image) in Rig::of_both_kinds() {
        rig.assign(
            "writer",
            boxed(&image, "trap exit TERM; head -c 2097152 /dev/zero >big; echo; sleep 600 & wait", json!({})),
        );
        rig.assign("idler", boxed(&image, "trap exit TERM; echo; sleep 600 & wait", json!({})));
        rig.printed("writer").await;
        rig.printed("idler").await;
        rig.machine().relieve(Some(Shortage::Disk));
        assert!(rig.outcome("writer").await.starts_with("Failed"));
        assert!(rig.status("writer")["message"].as_str().unwrap().contains("short of ephemeral-storage"));
        assert!(!rig.scratch("pods/writer/home").exists() && !rig.run("writer").path().join("upper").exists());

        (0..3).for_each(|_| rig.machine().relieve(Some(Shortage::Disk)));
        rig.assign("new", boxed(&image, "true", json!({})));
        rig.step();
        assert!(rig.status("new")["reason"] == "WaitingForRoom" && rig.status("idler")["reason"].is_null());
        rig.machine().relieve(None);
        assert_eq!(rig.outcome("new").await, "Succeeded Completed 0");
        rig.leaves_nothing().await;
    }
}

#[tokio::test]
async fn a_pod_that_writes_past_a_limit_of_its_own_is_evicted() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let (write, limit) = ("head -c 2097152 /dev/zero >", json!({"ephemeral-storage": "1Mi"}));
    let pod = |image: &str, script: &str, limits: &Value, volume: Value| {
        let mut spec = limited(image, &format!("trap exit TERM; {script}; echo; sleep 600 & wait"), limits.clone());
        if !volume.is_null() {
            spec["volumes"] = json!([{"name": "scratch", "emptyDir": volume}]);
            spec["containers"][0]["volumeMounts"] = json!([{"name": "scratch", "mountPath": "/scratch"}]);
        }
        spec
    };
    let (none, in_volume) = (Value::Null, format!("{write}/scratch/big"));
    let linked = format!("{in_volume}; ln /scratch/big /scratch/same");
    rig.assign("within", pod(&image, &linked, &json!({"ephemeral-storage": "3Mi"}), json!({"sizeLimit": "3Mi"})));
    rig.printed("within").await;
    for (name, spec, subject) in [
        ("root", pod(&image, &format!("{write}/big"), &limit, Value::Null), "its container main"),
        ("log", pod(&image, &format!("{write}&1"), &limit, Value::Null), "its container main"),
        ("disk", pod(&image, &in_volume, &none, json!({"sizeLimit": "1Mi"})), "its volume scratch"),
        ("pod", pod(&image, &in_volume, &limit, json!({})), "this pod"),
        ("host", pod("", &format!("{write}big"), &limit, Value::Null), "this pod"),
    ] {
        rig.assign(name, spec);
        // Halfway through the write, the pod can be past its limit while its container is not yet.
        rig.printed(name).await;
        rig.until(&format!("{name} has failed"), |rig| {
            rig.machine().measure_storage();
            rig.status(name)["phase"] == "Failed"
        })
        .await;
        let (status, message) = (rig.status(name), rig.status(name)["message"].to_string());
        assert!(status["reason"] == "Evicted" && message.contains(subject) && message.contains("of 1Mi"), "{status}");
        let blame =
            status["conditions"].as_array().unwrap().iter().find(|it| it["type"] == "DisruptionTarget").unwrap();
        assert_eq!(blame["status"], "False");
    }
    assert_eq!((&rig.status("within")["phase"], &rig.status("within")["reason"]), (&json!("Running"), &none));
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_limit_too_small_to_start_in_fails_the_pod() {
    for (mut rig, image) in Rig::of_both_kinds() {
        rig.assign("a", limited(&image, "sleep 600", json!({"memory": "1"})));
        assert!(rig.outcome("a").await.starts_with("Failed"));
        rig.leaves_nothing().await;
    }
}

#[tokio::test]
async fn a_pod_that_fills_its_memory_volumes_takes_no_room_from_another() {
    let Some((mut rig, image)) = Rig::with_image() else { return };
    let text = "trap exit TERM; for at in /dev/shm /scratch; do cat /dev/zero >$at/a 2>/dev/null; wc -c <$at/a; done \
                | xargs; sleep 600 & wait";
    let mut spec = boxed(&image, text, json!({"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}));
    spec["volumes"] = json!([{"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}]);
    for name in ["first", "second"] {
        rig.assign(name, spec.clone());
        rig.printed(name).await;
        assert_eq!(rig.log(name), format!("{} {}\n", 64 << 20, 1 << 20));
    }
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_limit_that_cannot_be_enforced_keeps_its_pod_waiting_unless_the_operator_allows_it() {
    let mut rig = Rig::new(false);
    rig.assign("limited", limited("", "true", json!({"memory": "64Mi"})));
    rig.assign("plain", boxed("", "true", json!({})));
    assert_eq!(rig.outcome("plain").await, "Succeeded Completed 0");
    let waiting = &rig.status("limited")["containerStatuses"][0]["state"]["waiting"];
    assert_eq!(waiting["reason"], "LimitsNotEnforced");
    assert!(waiting["message"].as_str().unwrap().contains("--allow-unenforced-limits"));

    rig.allow_unenforced_limits = true;
    rig.restart_agent();
    assert_eq!(rig.outcome("limited").await, "Succeeded Completed 0");
    rig.leaves_nothing().await;
}

/// `scripts/test-cgroup-v2` sets that scene.
#[tokio::test]
#[ignore = "needs a v2 cgroup that is shared with a shell, and no systemd"]
async fn sharing_a_v2_cgroup_gives_the_remedy_and_leaves_that_cgroup_as_it_was() {
    let tree = CgroupTree::claim("omega-shared", &[]).unwrap();
    tree.release().unwrap();
    let shortfall = tree.shortfall.clone().unwrap();
    assert!(!tree.enforces_limits() && shortfall.contains("with other processes") && shortfall.contains("systemd"));

    let mut rig = Rig::new(true);
    let image = TestImage::busybox().unwrap().write_layout(&rig.scratch("layout"), "1");
    for (name, image) in [("container", &*image), ("host", "")] {
        rig.assign(name, boxed(image, "true", json!({})));
        assert_eq!(rig.outcome(name).await, "Succeeded Completed 0");
    }
    rig.leaves_nothing().await;
    let shared = tree.root.unwrap().parent();
    let read = |file| std::fs::read_to_string(shared.paths().next().unwrap().join(file)).unwrap();
    assert_eq!([read("cgroup.type").trim(), read("cgroup.subtree_control").trim()], ["domain", ""]);
}
