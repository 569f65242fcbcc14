//! Input past a limit is refused by name, and a cell at its size limit goes on working.

use std::process::Command;
use std::time::Instant;

use omega_cell::limits::{MAX_BROAD_SELECTORS, MAX_OPERATIONS, MAX_SELECTORS};
use omega_cell::{Body, Draft, Group, Key, Revision, Transaction, Uid};
use prost::Message;
use serde_json::{Value, json};

use crate::harness::manifests::{config_map, deployment, fake_node, file_of, idle};
use crate::harness::wire::Wire;
use crate::harness::{Cell, Process, assert_says, eventually};

const MEMORY_CAP_KIB: u32 = 512 << 10;

/// `omega` with too little memory to expand what it is given.
fn under_a_memory_cap(cell: &Cell, line: &str) -> Process {
    let (omega, mut capped) = (cell.command(line), Command::new("sh"));
    capped.args(["-c", &format!("ulimit -d {MEMORY_CAP_KIB} && exec \"$@\""), "sh"]);
    capped.arg(omega.get_program()).args(omega.get_args()).current_dir(cell.path(""));
    capped.envs(omega.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Process::start(capped, "")
}

/// Prints what a refusal took, for `--nocapture`. The CPU time is that of `process` and of its children that ended.
fn timed(case: &str, process: u32, refuse: impl FnOnce() -> String) -> String {
    let cpu_ms = || {
        let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
        let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(4);
        ticks.map(|it| it.parse::<u64>().unwrap()).sum::<u64>() * 1000 / rustix::param::clock_ticks_per_second()
    };
    let (start, before, refusal) = (Instant::now(), cpu_ms(), refuse());
    println!("{case}: {} ms, {} ms of CPU", start.elapsed().as_millis(), cpu_ms() - before);
    refusal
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
        let line = format!("apply -f {}", cell.write("past.yaml", &manifest));
        let refusal = timed(expected, std::process::id(), || under_a_memory_cap(&cell, &line).finish().failure(1));
        assert_eq!(refusal.lines().count(), 1, "{refusal:.500}");
        assert_says(&refusal, &["past.yaml", expected]);
    }
    assert_eq!(cell.revision(), 0);
}

fn capped_store(cell: &Cell) -> Process {
    let mut store = under_a_memory_cap(cell, "store --data data --listen 127.0.0.1:0");
    store.await_line("ready");
    store
}

fn encoded(groups: impl IntoIterator<Item = Group>) -> Vec<u8> {
    omega_wire::encode_transaction(&Transaction::new(Revision(0), Vec::from_iter(groups))).encode_to_vec()
}

fn creating(kind: &str, name: &str, json: impl ToString) -> Group {
    Group::new().create(Draft::new(Key::new(kind, "default", name), Body::from_canonical(json.to_string())))
}

/// 16 MiB of one element, inside the fields with these numbers, innermost first.
fn flood(element: &[u8], fields: &[u32]) -> Vec<u8> {
    fields.iter().fold(element.repeat((16 << 20) / element.len()), |inner, number| {
        let mut outer = Vec::new();
        prost::encoding::bytes::encode(*number, &inner, &mut outer);
        outer
    })
}

#[test]
fn a_request_past_a_limit_is_refused_by_a_store_in_little_memory() {
    let cell = Cell::unstarted();
    let (store, mut wire) = (capped_store(&cell), Wire::connect(&cell));
    let text =
        |name: usize, bytes| creating("Note", &format!("n{name}"), format!(r#"{{"{name}":"{}"}}"#, "x".repeat(bytes)));
    let nested = |levels| creating("Note", "deep", format!(r#"{{"a":{}{}}}"#, "[".repeat(levels), "]".repeat(levels)));
    let workload = |kind, field: &str| encoded([creating(kind, "many", json!({"spec": {field: 1_000_001}}))]);
    let deletions = (0..=MAX_OPERATIONS as u64).fold(Group::new(), |group, uid| group.delete(Uid(uid)));
    let mut annotated = Draft::new(Key::new("Note", "default", "annotated"), json!({"a": "x".repeat(900 << 10)}));
    annotated.annotations = annotated.annotations.with("a", &"x".repeat(200 << 10));
    let one_body = Body::from(json!({"a": "x".repeat(1_000_000)}));
    let expanding = (0..100).fold(Group::new(), |group, uid| group.set_status(Uid(uid), one_body.clone()));
    let cases = [
        ("a body", encoded([text(0, 1 << 20)]), "1 MiB"),
        ("an object's parts together", encoded([Group::new().create(annotated)]), "1 MiB"),
        ("a transaction", encoded((0..17).map(|name| text(name, 1_000_000))), "16 MiB"),
        ("one body used often", encoded([expanding]), "limit is 67108864"),
        ("operations", encoded([deletions]), "50000 operations"),
        ("empty groups", flood(b"\x22\0", &[]), "50000 groups"),
        ("empty expectations", flood(b"\x0a\0", &[4]), "50000 operations"),
        ("empty operations", flood(b"\x12\0", &[4]), "50000 operations"),
        ("empty bodies", flood(b"\x0a\0", &[1]), "200000 bodies"),
        ("empty sets of labels", flood(b"\x12\0", &[1]), "200000 bodies and sets of labels"),
        ("empty stamps", flood(b"\x1a\0", &[1]), "limit of 200000"),
        ("empty labels", flood(b"\x0a\0", &[2, 1]), "1000000 labels"),
        ("fallbacks", flood(b"\x01", &[2, 6, 2, 4]), "1000000 fallback nodes"),
        ("devices", flood(b"\x18\x01", &[6, 2, 4]), "1000000 fallback nodes and devices"),
        ("a list that overruns its group", [b"\x22\x01", &flood(b"\x01", &[2, 6, 2])[..]].concat(), "malformed"),
        ("65 levels", encoded([nested(64)]), "64 levels"),
        ("500,000 levels", encoded([nested(500_000)]), "64 levels"),
        ("replicas", workload("Deployment", "replicas"), "spec.replicas: 1000001 is past the limit of 1000000"),
        ("completions", workload("Job", "completions"), "spec.completions: 1000001 is past the limit of 1000000"),
    ];
    for (number, (case, transaction, expected)) in cases.into_iter().enumerate() {
        assert_says(&timed(case, store.id(), || wire.commit(transaction).expect_err(case)), &[expected]);
        assert_eq!(wire.commit(encoded([text(number, 1)])), Ok(()), "after {case}");
    }
    let at_the_limits = [nested(63), creating("Deployment", "many", json!({"spec": {"replicas": 1_000_000}}))];
    assert_eq!(wire.commit(encoded(at_the_limits)), Ok(()));
    assert_eq!(wire.commit(encoded(vec![Group::new(); MAX_OPERATIONS])), Ok(()));
}

#[test]
fn a_selector_past_the_limit_is_refused_by_a_store_in_little_memory() {
    const PER_POD: usize = 50;
    let cell = Cell::unstarted();
    let (store, mut wire) = (capped_store(&cell), Wire::connect(&cell));
    let pod = |operator: &str, first: usize, count: usize| {
        let term = |value| {
            let test = format!(r#"{{"key":"app","operator":"{operator}","values":["{value}"]}}"#);
            format!(r#"{{"topologyKey":"zone","labelSelector":{{"matchExpressions":[{test}]}}}}"#)
        };
        let terms = Vec::from_iter((first..first + count).map(term)).join(",");
        let apart = format!(r#"{{"podAntiAffinity":{{"requiredDuringSchedulingIgnoredDuringExecution":[{terms}]}}}}"#);
        creating("Pod", &format!("p{first}"), format!(r#"{{"spec":{{"containers":[{{}}],"affinity":{apart}}}}}"#))
    };
    for (operator, range, expected) in [
        ("NotIn", 0..MAX_BROAD_SELECTORS, "limit of 1000 pod selectors that demand no label value"),
        ("In", MAX_BROAD_SELECTORS..MAX_SELECTORS, "limit of 50000 distinct pod selectors"),
    ] {
        let one_more = encoded([pod(operator, range.end, 1)]);
        assert_eq!(wire.commit(encoded(range.step_by(PER_POD).map(|first| pod(operator, first, PER_POD)))), Ok(()));
        assert_says(&timed(expected, store.id(), || wire.commit(one_more).unwrap_err()), &[expected]);
    }
    assert_eq!(wire.commit(encoded([creating("Note", "after", "{}")])), Ok(()));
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
