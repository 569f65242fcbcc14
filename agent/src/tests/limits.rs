use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::rig::{MAX_PROCESSES, Rig, announce, is_alive, script};
use crate::cgroup::{CgroupTree, Controller};
use crate::process::stat_field;

const TOUCH_200_MIB: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

fn limited(text: &str, limits: Value) -> Value {
    let mut spec = script(text);
    spec["containers"][0]["resources"] = json!({"limits": limits});
    spec
}

#[tokio::test]
async fn a_memory_kill_of_a_child_ends_its_container_and_spares_a_neighbour() {
    let Some(mut rig) = Rig::with_limits() else { return };
    rig.assign("neighbour", limited("echo $$$$; sleep 600", json!({"memory": "64Mi"})));
    let neighbour = rig.printed("neighbour").await[0];
    let text = format!("sleep 600 & echo $$$$ $!; {TOUCH_200_MIB} 2>/dev/null & sleep 600");
    rig.assign("hog", limited(&text, json!({"memory": "64Mi"})));

    assert_eq!(rig.outcome("hog").await, "Failed OOMKilled 137");
    assert!(!rig.printed("hog").await.into_iter().any(is_alive));
    assert!(!rig.cgroup("hog").paths().any(|path| path.parent().unwrap().exists()));
    assert!(is_alive(neighbour));
    let exit = rig.run("hog").exit().unwrap();
    announce(&format!("ended {:?} after it started", exit.finished_at.since(exit.started_at)));
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_memory_kill_is_reported_and_restarted_even_if_the_script_exits_0() {
    let Some(mut rig) = Rig::with_limits() else { return };
    let mut spec =
        limited(&format!("[ -e once ] && exit; touch once; {TOUCH_200_MIB}; true"), json!({"memory": "32Mi"}));
    spec["restartPolicy"] = "OnFailure".into();
    rig.assign("a", spec);
    assert_eq!(rig.outcome("a").await, "Succeeded Completed 0");
    assert_eq!(rig.status("a")["containerStatuses"][0]["lastState"]["terminated"]["reason"], "OOMKilled");
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_cpu_limit_throttles() {
    let Some(mut rig) = Rig::with_limits() else { return };
    rig.assign("a", limited("echo $$$$; while :; do :; done", json!({"cpu": "100m"})));
    let pid = rig.printed("a").await[0];
    let cpu_seconds = || {
        let user_and_system: u64 = [11, 12].map(|field| stat_field::<u64>(pid, field).unwrap()).iter().sum();
        user_and_system as f64 / rustix::param::clock_ticks_per_second() as f64
    };
    let (cgroup, began, used_before) = (rig.cgroup("a"), Instant::now(), cpu_seconds());
    let throttled = || cgroup.counter(Controller::Cpu, "cpu.stat", "nr_throttled").unwrap();
    // A pod of a small weight is starved on a busy machine, and is then throttled less often.
    rig.until("it has been throttled", |_| throttled() >= 1 && began.elapsed() > Duration::from_secs(2)).await;
    let cores = (cpu_seconds() - used_before) / began.elapsed().as_secs_f64();
    announce(&format!("a busy loop limited to 0.1 cores used {cores:.3}"));
    assert!(cores < 0.15);
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn the_process_limit_bites() {
    let Some(mut rig) = Rig::with_limits() else { return };
    // The subshell gives up at the first fork that fails.
    rig.assign(
        "a",
        script("(i=0; while [ $i -lt 99 ]; do sleep 600 & i=$((i+1)); done) 2>/dev/null; echo; exec sleep 600"),
    );
    rig.printed("a").await;
    let cgroup = rig.cgroup("a");
    let processes = cgroup.processes();
    assert!(cgroup.counter(Controller::Pids, "pids.events", "max").unwrap() > 0);
    assert!((2..=MAX_PROCESSES).contains(&(processes.len() as u64)), "{processes:?}");
    rig.leaves_nothing().await;
    assert!(!processes.into_iter().any(is_alive));
}

#[tokio::test]
async fn a_limit_too_small_to_start_in_fails_the_pod() {
    let Some(mut rig) = Rig::with_limits() else { return };
    rig.assign("a", limited("sleep 600", json!({"memory": "1"})));
    assert!(rig.outcome("a").await.starts_with("Failed"));
    rig.leaves_nothing().await;
}

/// `scripts/test-cgroup-v2` sets that scene.
#[test]
#[ignore = "needs a v2 cgroup that is shared with a shell"]
fn sharing_a_v2_cgroup_gives_the_remedy() {
    let tree = CgroupTree::claim("omega-shared");
    tree.release().unwrap();
    let shortfall = tree.shortfall.unwrap();
    announce(&shortfall);
    assert!(tree.root.is_some() && shortfall.contains("with other processes") && shortfall.contains("Delegate=yes"));
}
