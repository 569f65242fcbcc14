//! Input past a limit is refused by name, and a cell at its size limit goes on working.

use std::process::Command;

use serde_json::Value;

use crate::harness::manifests::{config_map, deployment, fake_node, file_of, idle};
use crate::harness::{Cell, assert_says, eventually};

const MEMORY_CAP_KIB: u32 = 512 << 10;

/// What `omega apply` says about a file, with too little memory to expand it.
fn refusal_under_a_memory_cap(cell: &Cell, manifest: &str) -> String {
    let omega = cell.command(&format!("apply -f {}", cell.write("past.yaml", manifest)));
    let mut capped = Command::new("sh");
    capped.args(["-c", &format!("ulimit -d {MEMORY_CAP_KIB} && exec \"$@\""), "sh"]);
    capped.arg(omega.get_program()).args(omega.get_args()).current_dir(cell.path(""));
    let output = capped.envs(omega.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1), "{stderr:.500}");
    stderr
}

#[test]
fn a_manifest_past_a_limit_is_refused_in_little_memory() {
    let cell = Cell::store_only();
    let custom = |spec: &str| format!("apiVersion: x/v1\nkind: Thing\nmetadata: {{name: t}}\nspec:\n{spec}\n");
    let level = |level| format!("  l{level}: &l{level} [{}]\n", vec![format!("*l{}", level - 1); 10].join(","));
    let aliases = format!("  l0: &l0 word\n{}", (1..12).map(level).collect::<String>());
    for (manifest, expected) in [
        (file_of(&[config_map("large", &"x".repeat(1 << 20))]), "limit"),
        ("#".repeat((64 << 20) + 1), "64 MiB"),
        (custom(&format!("  a: {}{}", "[".repeat(65), "]".repeat(65))), "64"),
        (custom(&format!("  a: {}", "[".repeat(1 << 20))), "nest"),
        (custom(&aliases), "alias"),
        (file_of(&[deployment("many", 1_000_001, idle(1))]), "spec.replicas"),
    ] {
        assert_says(&refusal_under_a_memory_cap(&cell, &manifest), &["past.yaml", expected]);
    }
    assert_eq!(cell.revision(), 0);
}

#[test]
fn a_full_cell_keeps_its_nodes_and_resumes_by_itself() {
    let cell = Cell::up("--without agent --size-limit 100Ki");
    let ballast = config_map("ballast", &"x".repeat(96 << 10));
    cell.apply(&[fake_node("n1", 100), ballast]);
    let refused = cell.try_apply(&[config_map("more", &"x".repeat(20 << 10))]).failure(1);
    assert_says(&refused, &["configmap/more", "size limit of 100Ki", "delete objects", "--size-limit"]);

    cell.apply(&[deployment("web", 16, idle(1))]);
    let is_full = |entry: &Value| entry.to_string().contains(r#""rule":"full""#);
    eventually("the controller is refused", || {
        cell.list("txn list --refused").iter().filter(|it| is_full(it)).nth(1).cloned()
    });
    assert!(cell.list("get pods").len() < 16);
    cell.ok("wait node/n1 --for=condition=Ready");

    cell.ok("delete configmap ballast");
    cell.ok("wait deployment/web --for=condition=Available");
    eventually("all replicas run", || (cell.ok("get pods").matches("Running").count() == 16).then_some(()));
}
