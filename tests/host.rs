//! Pods that run on this machine: `omega run`, `omega logs`, and limits.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::machine::{cell_with_limits, cgroups_made_for, cpu_seconds, is_running};
use crate::harness::manifests::{fake_node, idle, job, pod, script};
use crate::harness::{Cell, assert_says, eventually};

/// Runs a script as a pod, and returns the process ids that it prints on its first line.
fn start(cell: &Cell, name: &str, flags: &str, script: &str) -> Vec<u32> {
    let path = cell.write(&format!("{name}.sh"), script);
    cell.ok(&format!("run {name} --restart Never {flags} -- sh {path}"));
    let printed = || Some(cell.run(&format!("logs {name}")).stdout).filter(|log| log.ends_with('\n'));
    eventually("the pod prints its ids", printed).split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn run_attaches_and_exits_with_the_containers_code() {
    let cell = Cell::with_agent();
    let path = cell.write("greet.sh", r"printf '\033[1m%s\n' $WHO; exit 7");
    let outcome = cell.run(&format!("run greet --attach --rm --env WHO=a=b -- sh {path}"));
    assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(7), "\u{1b}[1ma=b\n"), "{}", outcome.stderr);
    cell.ok("wait pod/greet --for=delete");

    let missing = cell.run("run missing --attach -- /no/such/program");
    assert_ne!(missing.code, Some(0));
    assert_says(&missing.stderr, &["/no/such/program"]);
    assert_says(&cell.run("run missing -- true").failure(1), &["pod/missing already exists"]);

    let mut interrupted =
        cell.spawn(&format!("run long --attach --rm -- sh {}", cell.write("long.sh", "echo on; exec sleep 600")));
    interrupted.await_line("on");
    interrupted.signal(Signal::INT);
    assert_eq!(interrupted.finish().code, Some(130));
    cell.ok("wait pod/long --for=delete");
}

#[test]
fn a_job_whose_pod_writes_past_its_storage_limit_fails() {
    let cell = Cell::with_agent();
    let mut spec = script(&cell.write("fill.sh", "head -c 2097152 /dev/zero >$HOME/big; exec sleep 600"), 10);
    spec["containers"][0]["resources"]["limits"]["ephemeral-storage"] = json!("1Mi");
    cell.apply(&[job("fill", 1, 1, spec)]);
    cell.ok("wait job/fill --for=condition=Failed --timeout 40s");
    let pods = cell.list("get pods");
    assert_eq!((pods.len(), &pods[0]["status"]["reason"]), (1, &json!("Evicted")), "it stays, and is not replaced");
}

#[test]
fn run_turns_its_flags_into_a_pod() {
    let cell = Cell::store_only();
    let created =
        |words: &str| serde_json::from_str::<serde_json::Value>(&cell.ok(&format!("run -o json {words}"))).unwrap();
    let pod = created("a --image app --cpu 500m --memory 64Mi --labels x=1,y=2 --scheduler batch -- serve --fast");
    assert_eq!(
        (&pod["metadata"]["labels"], &pod["spec"]["schedulerName"]),
        (&json!({"x": "1", "y": "2"}), &json!("batch"))
    );
    let limits = json!({"limits": {"cpu": "500m", "memory": "64Mi"}});
    assert_eq!(
        pod["spec"]["containers"],
        json!([{"name": "main", "image": "app", "args": ["serve", "--fast"], "resources": limits}])
    );
    assert_eq!(created("b --image app --command -- serve")["spec"]["containers"][0]["command"], json!(["serve"]));
    let stuck = cell.run("run c --attach --rm --pod-running-timeout 50ms -- true").failure(1);
    assert_says(&stuck, &["pod/c has not started", "the cell has no nodes"]);
    assert_eq!(cell.ok("get pods -o name"), "pod/a\npod/b\n");
    assert_eq!(pod["spec"]["nodeSelector"], json!(null), "with no real node, a fake one will do");
    assert_eq!(created("d --node-selector x=1,y=2 -- true")["spec"]["nodeSelector"], json!({"x": "1", "y": "2"}));
}

#[test]
fn run_passes_over_fake_nodes_however_empty() {
    let cell = Cell::with_agent();
    cell.apply(&[fake_node("roomy", 1000)]);
    cell.ok("wait node/roomy --for=condition=Ready");
    assert_eq!(cell.ok("run hello --cpu 500m --memory 64Mi --attach -- echo real"), "real\n");
    assert_eq!(cell.json("get pod hello")["spec"]["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
}

#[test]
fn logs_follow_tail_and_look_back() {
    let cell = Cell::with_agent();
    cell.apply(&[job("count", 1, 1, script(&cell.write("count.sh", "seq 3"), 10))]);
    assert_eq!(cell.ok("logs -f job/count"), "1\n2\n3\n");
    assert_eq!(cell.ok("logs job/count -c main --tail 1"), "3\n");
    assert_says(&cell.run("logs job/count -c other").failure(1), &["main"]);

    cell.ok(&format!("run crash -- sh {}", cell.write("crash.sh", "echo last words; exit 1")));
    cell.ok("wait pod/crash --for=jsonpath={.status.containerStatuses[0].lastState.terminated.exitCode}=1");
    assert_eq!(cell.ok("logs crash --previous"), "last words\n");

    cell.apply(&[pod("pretend", idle(1))]);
    assert_says(&cell.run("logs pretend").failure(1), &["pod/pretend has not started", "nodes fit"]);
    cell.apply(&[fake_node("n1", 1)]);
    assert_says(&cell.run("logs -f pretend").failure(1), &["fake node n1"]);
}

#[test]
fn a_pod_with_an_image_never_runs_on_the_host() {
    let cell = Cell::with_agent();
    let path = cell.write("touch.sh", &format!("echo $1 >> {}", cell.path("ran").display()));
    cell.ok(&format!("run boxed --image oci:/no/such/layout:1 --command -- sh {path} boxed"));
    cell.ok("wait pod/boxed --for=jsonpath={.status.message}");
    cell.ok(&format!("run plain --attach -- sh {path} plain"));
    let status = &cell.json("get pod boxed")["status"];
    assert_eq!((status["phase"].as_str(), cell.read("ran").as_str()), (Some("Pending"), "plain\n"));
}

#[test]
fn a_child_over_the_memory_limit_ends_its_whole_container_and_no_other() {
    let Some(mut cell) = cell_with_limits() else { return };
    let neighbour = start(&cell, "neighbour", "--memory 64Mi", "echo $$; exec sleep 600")[0];
    // `tail` keeps all of a line that never ends. The parent and its other child do no wrong.
    let go = cell.path("go").display().to_string();
    let hog =
        format!("sleep 600 & echo $$ $!; until [ -e {go} ]; do sleep 0.02; done; head -c 200M /dev/zero | tail; wait");
    let hogs = start(&cell, "hog", "--memory 64Mi", &hog);
    let (shared, mut own) = (cgroups_made_for(neighbour), cgroups_made_for(hogs[0]));
    own.retain(|cgroup| !shared.contains(cgroup));
    assert!(!own.is_empty());

    cell.write("go", "");
    cell.ok("wait pod/hog --for=jsonpath={.status.phase}=Failed");
    assert_says(&cell.ok("get pods"), &["hog 0/1 OOMKilled 0", "neighbour 1/1 Running 0"]);
    assert_says(&cell.ok("describe pod hog"), &["Terminated (OOMKilled", "exit code 137"]);
    assert!(!hogs.into_iter().any(is_running) && is_running(neighbour));
    eventually("the pod's cgroups are gone", || own.iter().all(|cgroup| !cgroup.exists()).then_some(()));

    cell.stop();
    assert!(!is_running(neighbour), "a cell that shuts down stops its pods");
    assert!(shared.iter().all(|cgroup| !cgroup.exists()), "{shared:?}");
}

#[test]
fn a_cpu_limit_throttles() {
    const WINDOW: Duration = Duration::from_secs(2);
    let Some(cell) = cell_with_limits() else { return };
    let spinner = start(&cell, "spin", "--cpu 100m", "trap exit TERM; echo $$; while :; do :; done")[0];
    let (before, start) = (cpu_seconds(spinner), Instant::now());
    std::thread::sleep(WINDOW);
    let cores = (cpu_seconds(spinner) - before) / start.elapsed().as_secs_f64();
    assert!(cores > 0.0 && cores < 0.15, "it used {cores} cores");

    // A busy machine could slow it as much, so ask the kernel whether the limit did.
    let cgroups = cgroups_made_for(spinner);
    let statistics: String = cgroups.iter().filter_map(|it| fs::read_to_string(it.join("cpu.stat")).ok()).collect();
    let is_throttled = statistics.lines().any(|line| line.strip_prefix("nr_throttled ").is_some_and(|it| it != "0"));
    assert!(is_throttled, "{statistics}");

    cell.ok("delete pod spin");
    assert!(!is_running(spinner) && !cgroups[0].exists());
}
