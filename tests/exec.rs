//! Reaching into pods that run on this machine: `exec`, `port-forward`, `top` and `logs -l`, and a pod that reaches back.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::machine::{cell_with_limits, is_running};
use crate::harness::manifests::{deployment, fake_node, idle, job, pod, script, with};
use crate::harness::members::Members;
use crate::harness::nodes::on_a_network;
use crate::harness::tools::tool;
use crate::harness::{Cell, Process, assert_says, eventually, name};

/// A cell with the Deployment `web`, and the name of its pod once that runs.
fn cell_with_web() -> (Cell, String) {
    let cell = Cell::with_agent();
    let container = json!({"name": "main", "command": ["sleep", "600"], "env": [{"name": "WHO", "value": "web"}]});
    cell.apply(&[deployment("web", 1, json!({"containers": [container], "terminationGracePeriodSeconds": 1}))]);
    cell.ok("rollout status deployment/web");
    let pod = name(&cell.list("get pods")[0]).to_owned();
    (cell, pod)
}

/// Starts an `exec` whose command prints `pid NUMBER` and stays. Returns the caller and that number.
fn start_staying(cell: &Cell, line: &str) -> (Process, u32) {
    let mut caller = cell.spawn(line);
    caller.await_line("pid");
    let pid = caller.stdout().trim().trim_start_matches("pid ").parse().unwrap();
    assert!(is_running(pid));
    (caller, pid)
}

#[test]
fn exec_passes_input_both_outputs_and_the_exit_code() {
    let (cell, web) = cell_with_web();
    let path = cell.write("greet.sh", r"printf '\033[1m%s\n' $WHO; echo oops >&2; exit 7");
    let outcome = cell.run(&format!("exec deployment/web -- sh {path}"));
    assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(7), "\u{1b}[1mweb\n"), "{}", outcome.stderr);
    assert!(outcome.stderr.starts_with("oops\n"), "{}", outcome.stderr);

    let long = String::from_iter((0..500_000).map(|number| format!("{number}\n")));
    assert!(cell.feed(&format!("exec {web} -c main -i -- cat"), &long).success() == long);
    assert_eq!(cell.feed(&format!("exec {web} -- cat"), "unread").success(), "");
    assert_eq!(cell.feed(&format!("exec {web} -i -- head -n 1"), &long).success(), "0\n");
    let piped = cell.feed(&format!("exec {web} -it -- cat"), "plain");
    assert_says(&piped.stderr, &["gets no terminal"]);
    assert_eq!(piped.success(), "plain");

    assert_says(&cell.run(&format!("exec {web} -c other -- true")).failure(1), &["containers", "main"]);
    let missing = cell.run(&format!("exec {web} -- /no/such/program"));
    assert!(missing.code != Some(0) && missing.stderr.contains("/no/such/program"), "{missing:?}");
    assert_says(&cell.run("exec nobody -- true").failure(1), &["pod/nobody not found"]);
    assert_says(&cell.run(&format!("exec {web}")).failure(2), &["COMMAND"]);
}

#[test]
fn exec_goes_by_the_callers_role_and_ends_with_its_caller() {
    let (cell, web) = cell_with_web();
    for line in ["eye --role viewer", "ann --role user -n default", "root --role user -n default --allow-host"] {
        cell.ok(&format!("credential issue {line}"));
    }
    assert_says(&cell.run(&format!("--config eye.conf exec {web} -- true")).failure(1), &["may not run commands"]);
    assert_says(&cell.run(&format!("--config ann.conf exec {web} -- true")).failure(1), &["--allow-host"]);

    let path = cell.write("stay.sh", "echo pid $$; exec sleep 600");
    let start = || start_staying(&cell, &format!("--config root.conf exec {web} -- sh {path}"));
    let (killed, first) = start();
    killed.kill();
    let (revoked, second) = start();
    eventually("the first command ends", || (!is_running(first)).then_some(()));
    cell.ok("credential revoke root");
    assert_says(&revoked.finish().stderr, &["revoked"]);
    eventually("the second command ends", || (!is_running(second)).then_some(()));
}

#[test]
fn exec_ends_with_the_leader_is_not_repeated_and_works_under_the_next() {
    let cell = &Cell::unstarted();
    let mut members = Members::three(cell);
    let _parts = ["scheduler batch", "scheduler service", "agent --stop-pods --data node"].map(|line| cell.serve(line));
    cell.ok("run web -- sleep 600");
    cell.ok("wait pod/web --for=condition=Ready");
    for signal in [Signal::TERM, Signal::KILL] {
        let starts = cell.write("starts", "");
        let path = cell.write("stay.sh", &format!("echo once >>{starts}; echo pid $$; exec sleep 600"));
        let (caller, pid) = start_staying(cell, &format!("exec web -- sh {path}"));
        let leader = members.leader();
        members.signal(leader, signal);
        members.finish(leader);

        let outcome = caller.finish();
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        assert_says(&outcome.stderr, &["the command was cut off", "cannot reach the store"]);
        eventually("the command ends", || (!is_running(pid)).then_some(()));
        let read = || Some(cell.run(&format!("exec web -- cat {starts}"))).filter(|it| it.code == Some(0));
        assert_eq!(eventually("the agent has found the next leader", read).stdout, "once\n");
        members.start(leader);
        members.await_voters(&[1, 2, 3]);
    }
}

#[test]
fn exec_lends_the_terminal_and_gives_it_back_as_it_was() {
    let Some(_) = tool("script") else { return };
    let (cell, web) = cell_with_web();
    let folder = cell.path("").display().to_string();
    let resized = r#"stty size; touch "$1/began"; until [ "$(stty size)" = "30 100" ]; do sleep 0.02; done; exit 5"#;
    cell.write("resized.sh", resized);
    cell.write("stays.sh", r#"touch "$1/stays"; exec sleep 600"#);
    // The settings are looked at from the background, while `omega` has the terminal.
    let session = format!(
        r#"stty rows 24 cols 60; before=$(stty -g)
        back() {{ echo "code $1"; [ "$(stty -g)" = "$before" ] && echo "restored after $1"; }}
        once_raw() {{ until [ -e "$1" ] && stty -a </dev/tty | grep -q -- -isig; do sleep 0.02; done; }}
        (once_raw began; stty rows 30 cols 100 </dev/tty) &
        "$OMEGA" exec -it {web} -- sh {folder}resized.sh {folder}; back $?
        "$OMEGA" exec -it {web} -c other -- true; back $?
        "$OMEGA" exec -it {web} -- sh {folder}stays.sh {folder} </dev/tty &
        once_raw stays; kill $!; wait $!; back $?
        "$OMEGA" exec {web} -- printf 'a\033]0;title\007b\n'"#
    );
    let (omega, mut command) = (cell.command(""), Command::new("script"));
    command.args(["-qec", &format!("sh {}", cell.write("session.sh", &session)), "/dev/null"]).current_dir(&folder);
    command.envs(omega.get_envs().map(|(name, value)| (name, value.unwrap()))).env("OMEGA", omega.get_program());
    command.env("SHELL", "/bin/sh");
    let shown = Process::start(command, "").finish().success();
    assert_says(&shown, &["24 60", "restored after 5", "restored after 1 ", "restored after 143", "title"]);
    assert!(!shown.contains('\x1b'), "{shown:?}");
}

#[test]
fn port_forward_joins_connections_until_the_pod_has_gone() {
    let (cell, web) = cell_with_web();
    // A host process has the node's ports, so the test can listen in its place.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let spec = json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": port}]});
    cell.apply(&[json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})]);
    let start = |words: &str| {
        let mut forward = cell.spawn(&format!("port-forward {words}"));
        forward.await_line("Forwarding from 127.0.0.1:");
        let address = forward.stdout().split(' ').nth(2).unwrap().to_owned();
        (forward, move || TcpStream::connect(&address).unwrap())
    };
    for words in [format!("{web} :{port}"), format!("deployment/web :{port}"), "service/web :http".into()] {
        let (_forward, connect) = start(&words);
        let (mut user, mut heard) = (connect(), String::new());
        user.write_all(b"ping").unwrap();
        let (mut inside, mut question) = (server.accept().unwrap().0, [0; 4]);
        inside.read_exact(&mut question).unwrap();
        inside.write_all(&[&question[..], b" pong"].concat()).unwrap();
        drop(inside);
        user.read_to_string(&mut heard).unwrap();
        assert_eq!(heard, "ping pong", "{words}");
    }

    assert_says(&cell.run(&format!("port-forward {web} {port}")).failure(1), &["cannot listen", "any free one"]);
    assert_says(&cell.run("port-forward service/web 81").failure(1), &["no such TCP port"]);
    assert_says(&cell.run(&format!("port-forward {web} 70000")).failure(2), &["8080:80"]);
    let (forward, connect) = start(&format!("{web} :{port}"));
    drop(server);
    assert_eq!(connect().read(&mut [0]).unwrap(), 0);
    eventually("it warns", || forward.stderr().contains("cannot connect to port").then_some(()));
    cell.ok("delete deployment web");
    eventually("the pod has gone", || cell.list("get pods").is_empty().then_some(()));
    connect();
    let outcome = forward.finish();
    assert_eq!(outcome.code, Some(1));
    assert_says(&outcome.stderr, &[&web, "has ended"]);
}

#[test]
fn port_forward_reaches_what_listens_only_on_a_pods_loopback() {
    on_a_network(1, |nodes| {
        let serve = "mkdir /www; echo inside >/www/index.html; exec httpd -f -p 127.0.0.1:80 -h /www";
        let probe =
            json!({"exec": {"command": ["wget", "-q", "http://127.0.0.1"]}, "periodSeconds": 1, "timeoutSeconds": 30});
        let container =
            json!({"name": "a", "image": nodes.image, "command": ["sh", "-c", serve], "readinessProbe": probe});
        nodes.cell.apply(&[pod("web", json!({"containers": [container], "terminationGracePeriodSeconds": 0}))]);
        nodes.pod_address("web");
        let mut forward = nodes.cell.spawn("port-forward web 8080:80");
        forward.await_line("Forwarding from 127.0.0.1:8080 -> 80");
        let (mut connection, mut page) = (TcpStream::connect("127.0.0.1:8080").unwrap(), String::new());
        connection.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        connection.read_to_string(&mut page).unwrap();
        assert!(page.ends_with("inside\n"), "{page}");
    });
}

#[test]
fn top_measures_what_runs_and_names_what_does_not() {
    let Some(cell) = cell_with_limits() else { return };
    let real = name(&cell.real_node()).to_owned();
    let path = cell.write("spin.sh", "trap exit TERM; while :; do :; done");
    cell.ok(&format!("run spin --cpu 200m -- sh {path}"));
    cell.apply(&[
        fake_node("fake", 4),
        pod("pretend", idle(1)),
        with(fake_node("silent", 4), "metadata.annotations", json!({})),
    ]);
    cell.ok("wait pod/spin pod/pretend --for=jsonpath={.status.phase}=Running");

    let is_busy = |item: &Value| ["cpuMillis", "memoryBytes"].iter().all(|it| item["usage"][it].as_u64() > Some(0));
    let spin = eventually("the pod is seen to work", || cell.list("top pod -l run=spin").into_iter().find(is_busy));
    assert!(spin["usage"]["cpuMillis"].as_u64() < Some(400), "{spin}");
    assert_eq!(spin["containers"], json!([{"name": "main", "usage": spin["usage"]}]));
    assert!(is_busy(&cell.list(&format!("top node {real}"))[0]));
    assert_says(&cell.ok("top pods -A --containers"), &["default pretend - <fake> <fake>", "default spin main"]);
    assert_eq!(cell.list("top pod spin").len(), 1);

    let nodes = cell.run("top nodes");
    assert_says(&nodes.stderr, &["node/silent has no figures", "the fake node fake"]);
    assert_says(&nodes.success(), &["fake <fake>", "silent <unknown>", &real]);
    assert_says(&cell.run("top pod pretend").failure(1), &["pod/pretend has no figures", "fake"]);
    cell.apply(&[with(
        pod("plays", json!({"nodeName": "fake", "containers": [{"name": "main", "image": "a"}]})),
        "metadata.annotations",
        json!({"omega/fake-usage": "cpu=300m memory=5Mi"}),
    )]);
    cell.ok("wait pod/plays --for=jsonpath={.status.phase}=Running");
    assert_says(&cell.ok("top pod plays"), &["plays 300m 5Mi"]);
    assert_says(&cell.ok("top node fake"), &["fake 300m 7%"]);
    assert_says(&cell.run("top jobs").failure(2), &["omega top node"]);
    cell.ok("credential issue ann --role user -n shop");
    assert!(cell.list("--config ann.conf top pods -A").is_empty());
}

#[test]
fn logs_of_a_selector_come_in_whole_lines() {
    let cell = Cell::with_agent();
    // Both pods are in the middle of a line at the same time.
    let folder = cell.path("").display().to_string();
    let halves = format!("seq 11; printf half; until [ -e {folder}go ]; do sleep 0.02; done; printf 'way\\nend'");
    cell.apply(&[job("pair", 2, 2, script(&cell.write("halves.sh", &halves), 10))]);
    let pods = eventually("the Job has its pods", || Some(cell.list("get pods")).filter(|pods| pods.len() == 2));
    let prefixes = Vec::from_iter(pods.iter().map(|pod| format!("[pod/{}/main] ", name(pod))));

    assert_says(&cell.run("logs -l app=pair -f --max-log-requests 1").failure(1), &["2 pods", "--max-log-requests"]);
    let mut follower = cell.spawn("logs -l app=pair -f --prefix --tail -1");
    prefixes.iter().for_each(|prefix| follower.await_line(&format!("{prefix}11")));
    cell.write("go", "");
    let (followed, all) = (follower.finish().success(), "1 2 3 4 5 6 7 8 9 10 11 halfway end");
    for prefix in &prefixes {
        assert_eq!(Vec::from_iter(followed.lines().filter_map(|line| line.strip_prefix(prefix))).join(" "), all);
    }
    assert_eq!(cell.ok("logs -l app=pair").lines().count(), 20);
    assert_eq!(cell.ok("logs -l app=pair --tail 2"), "halfway\nend\nhalfway\nend\n");
    assert_eq!(cell.ok(&format!("logs {} --prefix --tail 1", name(&pods[0]))), format!("{}end\n", prefixes[0]));
    assert_says(&cell.run("logs -l app=none").stderr, &["no pods match app=none"]);

    cell.apply(&[with(pod("waits", idle(1)), "metadata.labels", json!({"app": "pair"}))]);
    let partly = cell.run("logs -l app=pair --tail 1");
    assert_eq!((partly.code, partly.stdout.as_str()), (Some(1), "end\nend\n"));
    assert_says(&partly.stderr, &["pod/waits has not started"]);
}

#[test]
fn a_pod_has_the_role_of_its_service_account_and_other_pods_have_none() {
    let cell = Cell::with_agent();
    let issue = "credential issue helper --role viewer --service-account";
    assert_says(&cell.run(&format!("{issue} default/robot --valid-for 1d")).failure(2), &["--valid-for"]);
    cell.ok(&format!("{issue} default/robot"));
    assert!(!cell.path("helper.conf").exists());
    assert_says(&cell.ok("credential list"), &["helper viewer - no never ok, for the service account default/robot"]);

    // The folder keeps a pod without a credential from finding the cell of whoever runs the tests.
    let (omega, empty) = (env!("CARGO_BIN_EXE_omega"), cell.path("empty").display().to_string());
    let asks = format!("export XDG_DATA_HOME={empty}; {omega} get pods -o name; {omega} delete pod/robot; true");
    let spec = script(&cell.write("asks.sh", &asks), 10);
    let of = |account: &str| pod(account, with(spec.clone(), "serviceAccountName", account));
    cell.apply(&[of("robot"), of("stranger"), pod("plain", spec.clone())]);
    cell.ok("wait pods --all --for=jsonpath={.status.phase}=Succeeded");
    assert_says(&cell.ok("logs robot"), &["pod/plain pod/robot pod/stranger", "the viewer helper may not write"]);
    for other in ["stranger", "plain"] {
        let log = cell.ok(&format!("logs {other}"));
        assert!(log.contains("no cell found") && !log.contains("pod/plain"), "{other}: {log}");
    }
}
