//! Mistakes get one clear line, the right exit code, and no effect.

use crate::harness::manifests::{config_map, file_of};
use crate::harness::{Cell, assert_says};

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  containers:
  - name: main
    image: idle
";

#[track_caller]
fn assert_one_line(stderr: &str, pieces: &[&str]) {
    assert!(stderr.starts_with("error: ") && stderr.lines().count() == 1, "{stderr}");
    assert_says(stderr, pieces);
}

#[test]
fn a_bad_manifest_gives_file_line_field_and_remedy_with_or_without_a_store() {
    let (running, absent) = (Cell::store_only(), Cell::unstarted());
    for (last_line, expected) in [
        ("    args: [a, b}", &["bad.yaml:8"][..]),
        ("    comand: [date]", &["bad.yaml:8: spec.containers[0].comand", "did you mean command?"]),
        (
            "    resources: {limits: {memory: 1GB}}",
            &["bad.yaml:8: spec.containers[0].resources.limits.memory", "1GB", "; "],
        ),
    ] {
        for cell in [&running, &absent] {
            cell.write("good.yaml", &file_of(&[config_map("good", "")]));
            cell.write("bad.yaml", &format!("{POD}{last_line}\n{}", file_of(&[config_map("beside", "")])));
            assert_one_line(&cell.run("apply -f good.yaml -f bad.yaml").failure(1), expected);
        }
    }
    assert_eq!(running.revision(), 0);
}

#[test]
fn missing_input_and_bad_flags_are_named() {
    let cell = Cell::unstarted();
    cell.write("empty/notes.txt", "");
    for (line, code, expected) in [
        ("apply -f absent.yaml", 1, "absent.yaml: cannot be read"),
        ("apply -f empty", 1, "no .yaml"),
        ("apply -f -", 1, "no object"),
        ("run p --memory lots -- true", 1, "--memory"),
        ("run Upper -- true", 1, "NAME"),
        ("apply", 2, "--filename"),
        ("get", 2, "say which objects"),
        ("get pods -o xml", 2, "json"),
        ("get pod p -l a=b", 2, "-l"),
        ("get pods -l =", 2, "--selector"),
        ("delete pods", 2, "--all"),
        ("wait pod/p --for=ready", 2, "condition=NAME"),
        ("wait pod/p --for=delete --timeout=soon", 2, "30s"),
        ("run p", 2, "COMMAND"),
        ("run p --rm -- true", 2, "--attach"),
        ("txn list --since noon", 2, "10m"),
    ] {
        assert_says(&cell.run(line).failure(code), &[expected]);
    }
}

#[test]
fn no_store_is_one_line() {
    assert_one_line(&Cell::unstarted().run("get pods").failure(1), &["no cell found", "omega up"]);
    let mut cell = Cell::store_only();
    cell.stop();
    for line in ["get pods", "txn list", "run p -- true", "scheduler batch", "controllers"] {
        assert_one_line(&cell.run(line).failure(1), &[&cell.address(), "omega up"]);
    }
}

#[test]
fn a_data_folder_or_a_port_in_use_is_one_line_and_harms_nothing() {
    let cell = Cell::store_only();
    let address = cell.address();
    for command in ["store", "up --without agent"] {
        let same_folder = cell.run(&format!("{command} --data data --listen 127.0.0.1:0"));
        assert_one_line(&same_folder.failure(1), &["data", "in use", "--data"]);
        let same_port = cell.run(&format!("{command} --data other --listen {address}"));
        assert_one_line(&same_port.failure(1), &[&address, "in use", "--listen"]);
    }
    cell.apply(&[config_map("still-works", "")]);
}
