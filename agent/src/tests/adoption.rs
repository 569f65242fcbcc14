use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::rig::{Rig, boxed, eventually, is_alive, key, script};
use crate::machine::discard_damaged_pods;
use crate::pod::Reported;

#[tokio::test]
async fn a_restarted_agent_adopts_what_runs_and_learns_what_ended() {
    let mut rig = Rig::new(true);
    let go = rig.scratch("go");
    rig.assign("runs", script("echo $$$$; sleep 600"));
    rig.assign("ends", script(&format!("echo; until [ -e {go:?} ]; do sleep 0.05; done; echo done; exit 7")));
    let pid = rig.printed("runs").await[0];
    rig.printed("ends").await;
    let (before, ends) = (rig.status("runs"), rig.run("ends"));

    rig.crash_agent();
    fs::write(go, "").unwrap();
    eventually("it has ended with no agent", || ends.exit().is_some()).await;
    rig.statuses.clear();
    rig.start_agent();

    assert_eq!(rig.outcome("ends").await, "Failed Error 7");
    assert_eq!(rig.log("ends"), "\ndone\n");
    assert_eq!((rig.printed("runs").await[0], rig.status("runs")), (pid, before));
    rig.stop("runs", Duration::from_secs(600));
    assert_eq!(rig.outcome("runs").await, "Failed Error 143");
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn no_pod_runs_twice_however_often_the_agent_crashes() {
    let mut rig = Rig::new(true);
    let (tally, names) = (rig.scratch("tally"), Vec::from_iter((10..30).map(|number| number.to_string())));
    for name in &names {
        rig.assign(name, script(&format!("echo $HOSTNAME >> {tally:?}")));
    }
    rig.until("all have succeeded", |rig| {
        rig.crash_agent();
        rig.start_agent();
        names.iter().all(|name| rig.status(name)["phase"] == "Succeeded")
    })
    .await;
    let mut ran: Vec<String> = fs::read_to_string(tally).unwrap().lines().map(Into::into).collect();
    ran.sort();
    assert_eq!(ran, names);
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_run_whose_supervisor_never_got_going_is_started_after_a_crash() {
    let mut rig = Rig::new(true);
    let working = std::mem::replace(&mut rig.supervisor, vec!["true".into()]);
    rig.crash_agent();
    rig.start_agent();
    rig.assign("a", script("true"));
    rig.step();
    let run = rig.run("a");
    rig.crash_agent();
    eventually("the supervisor is gone", || run.control().unwrap().is_none()).await;
    rig.supervisor = working;
    rig.start_agent();
    assert_eq!(rig.outcome("a").await, "Succeeded Completed 0");
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_killed_supervisor_takes_its_container_with_it() {
    for use_cgroups in [true, false] {
        let mut rig = Rig::new(use_cgroups);
        rig.assign("a", script("sleep 600 & echo $PPID $$$$ $!; wait"));
        let pids: Vec<Pid> = rig.printed("a").await;
        kill_process(pids[0], Signal::KILL).unwrap();
        assert_eq!(rig.outcome("a").await, "Failed ContainerStatusUnknown 137");
        assert!(!pids.into_iter().any(is_alive));
        rig.leaves_nothing().await;
    }
}

#[tokio::test]
async fn a_pod_stopped_by_a_shutdown_is_not_restarted_by_the_next_agent() {
    let mut rig = Rig::new(true);
    let mut spec = script("echo; sleep 600");
    spec["restartPolicy"] = "Always".into();
    rig.assign("a", spec);
    rig.printed("a").await;
    rig.shutting_down = true;
    rig.until("it has stopped", |rig| !rig.machine().has_processes()).await;
    rig.crash_agent();
    rig.statuses.clear();
    rig.shutting_down = false;
    rig.start_agent();
    assert_eq!(rig.outcome("a").await, "Failed Error 143");
    assert_eq!(rig.status("a")["reason"], "NodeShutdown");
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn init_containers_run_again_after_a_restart_of_the_machine_but_not_of_the_agent() {
    let mut rig = Rig::new(true);
    let (tally, record) = (rig.scratch("tally"), rig.scratch("pods/a/pod.json"));
    let container = |name: &str, then: &str| json!({"name": name, "command": ["sh", "-c", format!("echo {name} >> {tally:?}; {then}")]});
    let first = [container("one", "true"), container("two", "true")];
    rig.assign("a", json!({"initContainers": first, "containers": [container("main", "echo $PPID; sleep 600")]}));
    for (boot, expected) in [(None, "main"), (Some("an earlier one"), "one two main")] {
        let supervisor = rig.printed("a").await[0];
        rig.crash_agent();
        kill_process(supervisor, Signal::KILL).unwrap();
        let mut saved: serde_json::Value = serde_json::from_slice(&fs::read(&record).unwrap()).unwrap();
        boot.into_iter().for_each(|boot| saved["boot"] = boot.into());
        fs::write(&record, saved.to_string()).unwrap();
        fs::write(&tally, "").unwrap();
        rig.start_agent();
        let ran = || Vec::from_iter(fs::read_to_string(&tally).unwrap().lines()).join(" ");
        rig.until("the main container runs again", |_| ran().ends_with("main")).await;
        assert_eq!(ran(), expected);
    }
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_damaged_record_ends_its_own_pod_and_no_other() {
    for (mut rig, image) in Rig::of_both_kinds() {
        for name in ["damaged", "whole"] {
            rig.assign(name, boxed(&image, "trap exit TERM; echo; sleep 600 & wait", json!({})));
            rig.printed(name).await;
            rig.assigned.get_mut(&key(name)).unwrap().reported = Reported::Started;
        }
        let (processes, before) = (rig.cgroup("damaged").processes(), rig.status("whole"));
        rig.crash_agent();
        fs::write(rig.scratch("pods/damaged/pod.json"), [0; 100]).unwrap();
        discard_damaged_pods(&rig.open_data()).await.unwrap();
        assert!(!processes.is_empty() && !processes.into_iter().any(is_alive));

        rig.statuses.clear();
        rig.start_agent();
        assert_eq!(rig.outcome("damaged").await, "Failed ContainerStatusUnknown 137");
        rig.printed("whole").await;
        assert_eq!(rig.status("whole"), before);
        rig.leaves_nothing().await;
    }
}
