use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::pod::{PodRecord, StartBackoff};
use crate::run_folder::{Exit, ExitReason, Health};
use crate::workload::{Identity, WaitingReason, Workload};

const NOW: Time = Time(1_000_000);

fn running(started: bool) -> RunState {
    RunState::Running { since: NOW, health: Health { hooked: true, started, ready: started, ..Health::default() } }
}

/// A node with two cores, and pods of one core and one container, each written as a name and these words:
///
/// - in the store: a restart policy, `unsupported`, `deadline=`, `priority=`, `mebibytes=`, `borrows`, `stop=GRACE`,
///   `reported=started|finished`, `vanished`
/// - on the machine: `admitted`, `starting`, `running`, `exit=CODE` with `ago=`, `ran=`, `streak=` and `interrupted`,
///   `sent=GRACE`, `killed=AGO`, `marked`, `released`, `fetching`, `hindered` with `retry=IN`, `evicted`,
///   `preempted`, `logs=FOR`
/// - in a Service: `listed`, `left=AGO`, `held=AGO`
fn fixture(pods: &str) -> (Assignments, BTreeMap<PodKey, LocalPod>) {
    let (mut assigned, mut local) = (Assignments::new(), BTreeMap::new());
    for (order, pod) in (0..).zip(pods.split("; ")) {
        let words: Vec<&str> = pod.split(' ').collect();
        let has = |word| words.contains(&word);
        let number = |name: &str| words.iter().find_map(|word| word.strip_prefix(name)?.parse::<u64>().ok());
        let key = PodKey(words[0].into());
        let policy = ["Never", "OnFailure"].into_iter().find(|policy| has(policy)).unwrap_or("Always");
        let container = json!({"name": "c", "command": ["x"], "volumeDevices": has("unsupported").then_some([1])});
        let requests =
            ResourceAmounts::of([("cpu", 1000)].into_iter().chain(number("mebibytes=").map(|it| ("memory", it << 20))));
        let spec =
            json!({"restartPolicy": policy, "containers": [container], "activeDeadlineSeconds": number("deadline=")});
        let priority = number("priority=").unwrap_or(0) as i32;
        let identity = Identity { priority, borrows: has("borrows"), ..Identity::default() };
        let workload = Arc::new(Workload::read(identity, &spec, requests));

        let state = if let Some(code) = number("exit=") {
            let finished_at = Time(NOW.0 - 1000 * number("ago=").unwrap_or(0));
            Some(RunState::Ended(Exit {
                code: code as i32,
                reason: if code == 0 { ExitReason::Completed } else { ExitReason::Error },
                message: None,
                interrupted: has("interrupted"),
                started_at: Time(finished_at.0 - 1000 * number("ran=").unwrap_or(1)),
                finished_at,
            }))
        } else if has("running") {
            Some(running(true))
        } else {
            has("starting").then_some(RunState::Starting)
        };
        if state.is_some() || has("admitted") {
            let record = PodRecord {
                shut_down: has("marked"),
                ending: has("evicted").then(|| Ending::Evicted("why".into())),
                logs_kept_until: number("logs=").map(|seconds| Time(NOW.0 + 1000 * seconds)),
                ..PodRecord::new(workload.clone(), Time(order), None)
            };
            let mut pod =
                LocalPod { released: has("released"), was_evicted: has("preempted"), ..LocalPod::new(record) };
            pod.kill_due = number("killed=").map(|ago| Time(NOW.0 - 1000 * ago));
            let ago = |seconds: u64| Time(NOW.0 - 1000 * seconds);
            pod.leaving.note(has("listed") || number("left=").is_some(), Time(0));
            pod.leaving.note(has("listed"), number("left=").map_or(NOW, ago));
            pod.leaving.held_since = number("held=").map(ago);
            let (streak, stop_sent) = (number("streak=").unwrap_or(0), number("sent=").map(Duration::from_secs));
            pod.containers[0].current =
                state.map(|state| Run { attempt: streak, streak: streak as u32, state, stop_sent, image: None });
            pod.containers[0].is_fetching = has("fetching");
            let retry_at = number("retry=").map(|seconds| Time(NOW.0 + 1000 * seconds));
            let backoff =
                StartBackoff { waiting_reason: WaitingReason::new("ErrImagePull", "why"), failures: 1, retry_at };
            pod.containers[0].backoff = has("hindered").then_some(backoff);
            local.insert(key.clone(), pod);
        }
        let reported = match (has("reported=started"), has("reported=finished")) {
            (true, _) => Reported::Started,
            (_, true) => Reported::Finished,
            _ => Reported::NotStarted,
        };
        if !has("vanished") {
            assigned.insert(
                key,
                Assignment {
                    workload,
                    order,
                    stop: number("stop=").map(Duration::from_secs),
                    is_evicted: has("preempted"),
                    reported,
                    is_listed: has("listed"),
                    inputs: Default::default(),
                },
            );
        }
    }
    (assigned, local)
}

fn decide_on(pods: &str, shutting_down: bool) -> Decision {
    let (assigned, local) = fixture(pods);
    let allocatable = &ResourceAmounts::of([("cpu", 2000)]);
    decide(&Situation { assigned: &assigned, local: &local, allocatable, shortage: None, shutting_down, now: NOW })
}

/// The actions, or where there are none, the statuses: the agent reports only once it has nothing left to do.
fn outcome(decision: &Decision) -> String {
    let action = |(key, action): &(PodKey, Action)| match action {
        Action::Start { attempt, streak, .. } => format!("start {key} #{attempt} streak={streak}"),
        Action::Stop { grace, .. } => format!("stop {key} {grace:?}"),
        other => format!("{other:?} {key}").to_lowercase(),
    };
    let status = |(key, status): (&PodKey, &Value)| {
        let waiting = &status["containerStatuses"][0]["state"]["waiting"];
        let words = [&status["phase"], status.get("reason").unwrap_or(&waiting["reason"])];
        words.into_iter().filter_map(Value::as_str).fold(key.to_string(), |line, word| format!("{line} {word}"))
    };
    let mut lines: Vec<String> = decision.actions.iter().map(action).collect();
    if lines.is_empty() {
        lines.extend(decision.statuses.iter().map(status));
        lines.extend(decision.wake_at.map(|at| format!("wake in {:?}", at.since(NOW))));
    }
    lines.join("; ")
}

fn check(shutting_down: bool, cases: &[(&str, &str)]) {
    for (pods, expected) in cases {
        assert_eq!(outcome(&decide_on(pods, shutting_down)), *expected, "{pods}");
    }
}

#[test]
fn a_shortage_that_borrowers_may_have_made_holds_up_only_borrowers() {
    for (pods, shortage, expected) in [
        ("a running borrows; b", Shortage::Memory, "admit b"),
        ("a running borrows; b borrows", Shortage::Memory, "a Running; b Pending WaitingForRoom"),
        ("a running borrows; b", Shortage::Disk, "a Running; b Pending WaitingForRoom"),
        ("a running; b", Shortage::Memory, "a Running; b Pending WaitingForRoom"),
    ] {
        let ((assigned, local), allocatable) = (&fixture(pods), &ResourceAmounts::of([("cpu", 2000)]));
        let situation =
            Situation { assigned, local, allocatable, shortage: Some(shortage), shutting_down: false, now: NOW };
        assert_eq!(outcome(&decide(&situation)), expected, "{pods}");
    }
}

#[test]
fn a_pod_starts_once_and_only_in_room_that_is_really_free() {
    check(
        false,
        &[
            ("a", "admit a"),
            ("a admitted", "start a #0 streak=0"),
            ("a starting", ""),
            ("a running", "a Running"),
            ("c; b; a", "admit c; admit b"),
            ("a running; b running stop=30 sent=30; c", "a Running; b Running; c Pending WaitingForRoom"),
            (
                "a running; b running stop=0 sent=0 killed=59; c",
                "a Running; b Running; c Pending WaitingForRoom; wake in 1s",
            ),
            ("a running; b running vanished sent=2; c", "a Running; c Pending WaitingForRoom"),
            (
                "a running; b exit=1 streak=1; c",
                "a Running; b Running CrashLoopBackOff; c Pending WaitingForRoom; wake in 10s",
            ),
            ("a running; b exit=143 stop=30 released; c", "admit c"),
            ("a unsupported; b unsupported; c", "admit c"),
            ("a unsupported", "a Pending FieldNotSupported"),
            ("a admitted fetching", "a Pending ContainerCreating"),
            ("a admitted hindered retry=7", "a Pending ErrImagePull; wake in 7s"),
            ("a admitted hindered retry=86400", "start a #0 streak=0"),
            ("a admitted hindered retry=0", "start a #0 streak=0"),
            ("a exit=1 hindered", "a Running ErrImagePull"),
            ("a admitted fetching stop=30", "release a"),
            ("a running deadline=1001", "a Running; wake in 1s"),
            ("a running deadline=1000", "end(deadlineexceeded) a"),
            ("a running evicted", "stop a 2s"),
            ("a exit=143 evicted released", "a Failed Evicted"),
            ("a reported=started", "a Failed ContainerStatusUnknown"),
            ("a reported=finished", ""),
        ],
    );
}

#[test]
fn restarts_follow_the_policy_and_back_off() {
    check(
        false,
        &[
            ("a Never exit=1", "release a"),
            ("a Never exit=1 released", "a Failed"),
            ("a OnFailure exit=0", "release a"),
            ("a OnFailure exit=0 released", "a Succeeded"),
            ("a OnFailure exit=1", "start a #1 streak=1"),
            ("a OnFailure exit=0 interrupted", "start a #1 streak=1"),
            ("a exit=0", "start a #1 streak=1"),
            ("a exit=1 streak=1 ago=4", "a Running CrashLoopBackOff; wake in 6s"),
            ("a exit=1 streak=1 ago=10", "start a #2 streak=2"),
            ("a exit=1 streak=3", "a Running CrashLoopBackOff; wake in 40s"),
            ("a exit=1 streak=99", "a Running CrashLoopBackOff; wake in 300s"),
            ("a exit=1 streak=99 ran=600", "start a #100 streak=1"),
        ],
    );
}

#[test]
fn a_stop_is_confirmed_only_when_the_processes_are_gone() {
    check(
        false,
        &[
            ("a running stop=30", "stop a 30s"),
            ("a starting stop=30", "stop a 30s"),
            ("a running stop=30 sent=30", "a Running"),
            ("a running stop=1 sent=30", "stop a 1s"),
            ("a exit=143 stop=30", "release a"),
            ("a admitted stop=30", "release a"),
            ("a Never exit=0 interrupted stop=30 released", "a Succeeded"),
            ("a OnFailure exit=0 interrupted stop=30 released", "a Succeeded"),
            ("a Never exit=143 interrupted stop=30 released", "a Failed Stopped"),
            ("a Never exit=0 interrupted evicted released", "a Failed Evicted"),
            ("a Never exit=0 stop=30 released", "a Succeeded"),
            ("a stop=30", "a Failed Stopped"),
            ("a admitted; b running vanished", "stop b 2s; start a #0 streak=0"),
            ("a running reported=finished", "stop a 2s"),
            ("a exit=1 vanished", "release a"),
            ("a exit=1 vanished released", "forget a"),
            ("a exit=1 reported=finished released", ""),
        ],
    );
}

#[test]
fn a_shutdown_fails_what_is_unfinished_even_across_a_restart() {
    check(
        true,
        &[
            ("a running", "markshutdown a"),
            ("a exit=1", "markshutdown a"),
            ("a running marked", "stop a 30s"),
            ("a Never exit=0 released", "a Succeeded"),
            ("a", "a Failed NodeShutdown"),
        ],
    );
    check(false, &[("a exit=0 marked", "release a"), ("a exit=0 marked released", "a Failed NodeShutdown")]);
}

#[test]
fn init_containers_go_first_and_sidecars_go_last() {
    let container = |name: &str| json!({"name": name, "command": ["x"], "restartPolicy": name.contains("side").then_some("Always")});
    let first = ["side-1", "init", "side-2"].map(container);
    let spec = json!({"restartPolicy": "Never", "initContainers": first, "containers": [container("main")]});
    // One letter for each: not started, up and not yet started, running, succeeded or failed.
    for (states, expected) in [
        ("----", "Start 0"),
        ("u---", "Pending"),
        ("r---", "Start 1"),
        ("rr--", "Pending"),
        ("rs--", "Start 2"),
        ("usr-", "Start 3"),
        ("fsrr", "Start 0"),
        ("rsrr", "Running"),
        ("rf--", "Stop 0"),
        ("rsrs", "Stop 2"),
        ("rsfs", "Stop 0"),
        ("fsfs", "Release Succeeded"),
        ("ff--", "Release Failed"),
    ] {
        let (assigned, mut local) = fixture("a admitted");
        let pod = local.values_mut().next().unwrap();
        pod.record.workload = Arc::new(Workload::read(Identity::default(), &spec, ResourceAmounts::default()));
        *pod = LocalPod::new(pod.record.clone());
        for (history, letter) in pod.containers.iter_mut().zip(states.chars()).filter(|(_, letter)| *letter != '-') {
            let reason = if letter == 's' { ExitReason::Completed } else { ExitReason::Error };
            let ended = RunState::Ended(Exit { reason, ..Exit::unknown(String::new(), NOW, NOW) });
            let state = if "ur".contains(letter) { running(letter == 'r') } else { ended };
            history.begin(Run { attempt: 0, streak: 0, state, stop_sent: None, image: None });
        }
        let (phase, allocatable) = (status::finished(pod)["phase"].take(), &ResourceAmounts::default());
        let situation = Situation {
            assigned: &assigned,
            local: &local,
            allocatable,
            shortage: None,
            shutting_down: false,
            now: NOW,
        };
        let decision = decide(&situation);
        let done = match &decision.actions[..] {
            [] => decision.statuses.values().next().unwrap()["phase"].to_string(),
            [(_, Action::Start { container, .. })] => format!("Start {container}"),
            [(_, Action::Stop { container, .. })] => format!("Stop {container}"),
            [(_, action)] => format!("{action:?} {phase}"),
            several => format!("{several:?}"),
        };
        assert_eq!(done.replace('"', ""), expected, "{states}");
    }
}

#[test]
fn the_lowest_priority_is_evicted_first_if_that_frees_anything() {
    let (_, local) = fixture("a running priority=9; b running priority=1; c running priority=1");
    for (shortage, mebibytes, expected) in [
        (Shortage::Memory, [900, 1, 2], Some("c")),
        (Shortage::Memory, [900, 2, 0], Some("b")),
        (Shortage::Disk, [900, 0, 0], Some("a")),
        (Shortage::Disk, [0, 0, 0], None),
    ] {
        let pods = local.iter().zip(mebibytes).map(|((key, pod), used): (_, u64)| (key, pod, used << 20));
        assert_eq!(victim(shortage, pods).map(|(key, _)| key.0).as_deref(), expected);
    }
}

#[test]
fn a_pod_over_its_request_is_evicted_before_lower_ones_that_keep_to_theirs() {
    let (_, local) = fixture("a running priority=9 mebibytes=100; b running priority=1 mebibytes=100");
    for (mebibytes, expected) in [([900, 100], "a"), ([900, 101], "b"), ([100, 50], "b")] {
        let pods = local.iter().zip(mebibytes).map(|((key, pod), used): (_, u64)| (key, pod, used << 20));
        assert_eq!(victim(Shortage::Memory, pods).unwrap().0.0, expected, "{mebibytes:?}");
    }
}

#[test]
fn a_pod_that_cannot_be_killed_keeps_its_room_and_is_reported() {
    for (other, killed, reported, expected) in [
        ("a running", 59, 0, "c Pending WaitingForRoom"),
        ("a running", 60, 1, "c Failed RoomNotFreed"),
        ("a running stop=30 sent=30", 900, 1, "c Pending WaitingForRoom"),
        ("a exit=0 released", 900, 1, "admit c"),
    ] {
        let decision = decide_on(&format!("{other}; b running stop=0 sent=0 killed={killed}; c"), false);
        assert!(outcome(&decision).contains(expected), "{other}, {killed}: {}", outcome(&decision));
        assert_eq!(decision.unkillable.len(), reported, "{killed}");
    }
}

#[test]
fn an_evicted_pod_keeps_its_logs_for_an_hour_after_it_has_left_the_cell() {
    check(
        false,
        &[
            ("a exit=143 released vanished preempted", "keeplogs(time(4600000)) a"),
            ("a exit=143 released vanished evicted", "keeplogs(time(4600000)) a"),
            ("a exit=143 released vanished logs=5", "wake in 5s"),
            ("a exit=143 released vanished preempted logs=0", "forget a"),
            ("a admitted released vanished preempted", "forget a"),
        ],
    );
}

#[test]
fn the_victim_is_at_fault_only_if_it_caused_the_shortage() {
    let (_, local) = fixture("a running priority=9; b running priority=1");
    for (mebibytes, expected) in [([100, 900], true), ([900, 800], false), ([0, 100], false)] {
        let pods = local.iter().zip(mebibytes).map(|((key, pod), used): (_, u64)| (key, pod, used << 20));
        let (_, ending) = victim(Shortage::Disk, pods).unwrap();
        assert_eq!(matches!(ending, Ending::Overran(_)), expected, "{mebibytes:?}");
    }
}

#[test]
fn the_oldest_finished_pod_is_forgotten_beyond_the_bound() {
    let pods = (0..=MAX_FINISHED_PODS_KEPT).rev().map(|name| format!("{name} exit=0 released reported=finished"));
    check(false, &[(&pods.collect::<Vec<_>>().join("; "), &format!("forget {MAX_FINISHED_PODS_KEPT}"))]);
}

#[test]
fn a_status_has_the_shape_that_kubernetes_gives_it() {
    let unready = |kind| json!({"type": kind, "status": "False", "reason": "ContainersNotReady"});
    let expected = json!({
        "phase": "Running",
        "startTime": "1970-01-01T00:00:00Z",
        "conditions": [unready("Ready"), unready("ContainersReady")],
        "containerStatuses": [{
            "name": "c",
            "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 20s restarting container c"}},
            "lastState": {"terminated": {
                "exitCode": 3,
                "reason": "Error",
                "startedAt": "1970-01-01T00:16:39Z",
                "finishedAt": "1970-01-01T00:16:40Z",
            }},
            "restartCount": 2,
            "ready": false,
            "started": false,
        }],
    });
    assert_eq!(decide_on("a exit=3 streak=2", false).statuses[&PodKey("a".into())], expected);
}

#[test]
fn a_pod_leaves_its_services_before_it_is_stopped() {
    check(
        false,
        &[
            ("a running listed", "a Running"),
            ("a running listed stop=30", "hold a"),
            ("a running listed stop=30 held=1", "a Running; wake in 4s"),
            ("a running listed stop=3 held=1", "a Running; wake in 2s"),
            ("a running listed stop=30 held=5", "stop a 30s"),
            ("a running left=1 stop=30 held=1", "a Running; wake in 1s"),
            ("a running left=2 stop=30 held=2", "stop a 30s"),
            ("a running left=60 stop=30", "stop a 30s"),
            ("a running listed stop=0", "stop a 0ns"),
            ("a running listed evicted", "stop a 2s"),
        ],
    );
}
