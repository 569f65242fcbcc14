use std::time::{Duration, Instant};

use serde_json::json;

use super::rig::{Rig, is_alive, script};
use crate::machine::DataFolder;

const LONG: Duration = Duration::from_secs(600);

#[tokio::test]
async fn exit_codes_and_start_errors_reach_the_status() {
    let mut rig = Rig::new(true);
    let pod = |container| json!({"restartPolicy": "Never", "containers": [container]});
    let not_started = "Failed StartError 128";
    for (name, spec, outcome, message) in [
        ("zero", script("true"), "Succeeded Completed 0", ""),
        ("three", script("exit 3"), "Failed Error 3", ""),
        ("signal", script("kill -INT $$$$"), "Failed Error 130", ""),
        ("missing", pod(json!({"name": "c", "command": ["no-such"]})), not_started, "\"no-such\" was not found"),
        ("nul", pod(json!({"name": "c", "command": ["a\0b"]})), not_started, "cannot run"),
        ("folder", pod(json!({"name": "c", "command": ["true"], "workingDir": "/no/such"})), not_started, "workingDir"),
    ] {
        rig.assign(name, spec);
        assert_eq!(rig.outcome(name).await, outcome, "{name}");
        let said = rig.status(name)["containerStatuses"][0]["state"]["terminated"]["message"].clone();
        assert!(said.as_str().unwrap_or_default().contains(message), "{said}");
    }
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn each_container_gets_a_clean_environment_and_a_log_of_its_own() {
    let mut rig = Rig::new(true);
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)2"}, {"name": "HOME", "value": "/h"}]);
    let containers = json!([
        {"name": "env", "command": ["env"], "env": env},
        {"name": "../args", "command": ["sh", "-c"], "args": ["echo $(B); pwd >&2"], "env": env, "workingDir": "/"},
    ]);
    rig.assign("a", json!({"restartPolicy": "Never", "containers": containers}));
    assert_eq!(rig.outcome("a").await, "Succeeded Completed 0");
    let env = rig.log_of("a", Some("env"), false).unwrap();
    assert!(env.starts_with("A=1\nB=12\nHOME=/h\nHOSTNAME=a\nPATH=/") && env.lines().count() == 5, "{env}");
    assert_eq!(rig.log_of("a", Some("../args"), false).unwrap(), "12\n/\n");
    assert!(rig.log_of("a", Some("other"), false).unwrap_err().contains("env, ../args"));
    assert!(rig.log_of("a", Some("env"), true).unwrap_err().contains("no previous run"));
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_restart_keeps_the_previous_log() {
    let mut rig = Rig::new(true);
    let mut spec = script("[ -e $HOME/once ] && echo second && exit; touch once; echo first; exit 1");
    spec["restartPolicy"] = "OnFailure".into();
    rig.assign("a", spec);
    assert_eq!(rig.outcome("a").await, "Succeeded Completed 0");
    assert_eq!(rig.status("a")["containerStatuses"][0]["restartCount"], 1);
    assert_eq!((rig.log_of("a", None, true).unwrap(), rig.log("a")), ("first\n".into(), "second\n".into()));
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_stop_sends_sigterm_and_kills_after_the_grace_period() {
    let mut rig = Rig::new(true);
    rig.assign("polite", script("trap 'echo bye; exit 0' TERM; sleep 600 & echo; wait"));
    rig.assign("deaf", script("trap '' TERM; echo; sleep 600"));
    for name in ["polite", "deaf"] {
        rig.printed(name).await;
        rig.stop(name, LONG);
    }
    assert_eq!(rig.outcome("polite").await, "Succeeded Completed 0");
    assert_eq!(rig.log("polite"), "\nbye\n");
    assert_eq!(rig.status("deaf")["phase"], "Running");

    let (asked, grace) = (Instant::now(), Duration::from_millis(300));
    rig.stop("deaf", grace);
    assert_eq!(rig.outcome("deaf").await, "Failed Error 137");
    assert!(asked.elapsed() >= grace);
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_daemon_ends_with_its_container_with_or_without_cgroups() {
    for use_cgroups in [true, false] {
        let mut rig = Rig::new(use_cgroups);
        rig.assign("a", script("(setsid sh -c 'echo $$$$; touch up; exec sleep 600' &); until [ -e up ]; do :; done"));
        assert_eq!(rig.outcome("a").await, "Succeeded Completed 0");
        assert!(!is_alive(rig.printed("a").await[0]));
        rig.leaves_nothing().await;
    }
}

#[tokio::test]
async fn a_newcomer_waits_for_a_stopping_pod() {
    let mut rig = Rig::new(true);
    rig.assign("stays", script("sleep 600"));
    rig.assign("leaves", script("trap '' TERM; echo $$$$; sleep 600"));
    let leaver = rig.printed("leaves").await[0];
    rig.stop("leaves", LONG);
    rig.assign("new", script(&format!("! kill -0 {}", leaver.as_raw_pid())));
    rig.step();
    assert_eq!(rig.status("new")["reason"], "WaitingForRoom");
    rig.stop("leaves", Duration::ZERO);
    assert_eq!(rig.outcome("new").await, "Succeeded Completed 0");
    rig.leaves_nothing().await;
}

#[tokio::test]
async fn a_flood_of_output_is_bounded_and_ends_whole() {
    let mut rig = Rig::new(true);
    rig.assign("a", script("dd if=/dev/zero bs=1M count=24 2>/dev/null; echo last"));
    assert_eq!(rig.outcome("a").await, "Succeeded Completed 0");
    let log = rig.log("a");
    assert!(log.ends_with("last\n") && (12 << 20..=16 << 20).contains(&log.len()));
    rig.leaves_nothing().await;
}

#[test]
fn a_data_folder_takes_one_agent() {
    let folder = tempfile::tempdir().unwrap();
    let _first = DataFolder::open(folder.path()).unwrap();
    let refusal = DataFolder::open(folder.path()).err().unwrap().to_string();
    assert!(refusal.contains("in use by another agent"), "{refusal}");
}
