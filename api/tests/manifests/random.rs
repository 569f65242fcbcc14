//! Generated values and mutated files.

use omega_api::manifest;
use serde_json::{Value, json};

use crate::fixture::{DEPLOYMENT, body, pod};

/// Pieces that mean something to YAML.
const FRAGMENTS: &[&str] = &[
    "",
    " ",
    "\n",
    "\t",
    "\r",
    "-",
    "- ",
    ":",
    ": ",
    "? ",
    "#",
    " #",
    "&a ",
    "*a",
    "<<",
    "!",
    "|",
    ">",
    "'",
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "]",
    ",",
    "%",
    "---",
    "...",
    "~",
    "null",
    "yes",
    "0",
    "07",
    "1e3",
    "5m",
    ".5",
    "a",
    "/",
    "items",
    "\u{e9}",
    "\u{1b}",
    "\u{85}",
    "\u{a0}",
    "\u{2028}",
    "\u{feff}",
    "\u{1f600}",
];

fn fragments(random: &mut fastrand::Rng) -> String {
    (0..random.usize(1..4)).map(|_| FRAGMENTS[random.usize(..FRAGMENTS.len())]).collect()
}

fn arbitrary(random: &mut fastrand::Rng, depth: usize) -> Value {
    match random.usize(..if depth == 0 { 6 } else { 10 }) {
        0 => {
            [json!(null), json!(true), json!(u64::MAX), json!(-7), json!(1.0), json!(1e300)][random.usize(..6)].clone()
        }
        1 => format!("a{}\n{}", fragments(random), fragments(random)).into(),
        2..6 => fragments(random).into(),
        6..8 => (0..random.usize(..4)).map(|_| arbitrary(random, depth - 1)).collect(),
        _ => (0..random.usize(..4)).map(|_| (fragments(random), arbitrary(random, depth - 1))).collect(),
    }
}

#[test]
fn printed_yaml_reads_back_as_the_same_value() {
    let long_key = json!({"k".repeat(2000): {"a": [1]}, "l".repeat(2000): [1]});
    let generated = (0..3000).map(|seed| arbitrary(&mut fastrand::Rng::with_seed(seed), 3));
    for value in generated.chain([long_key]) {
        let text = manifest::to_yaml(&json!({"kind": "Widget", "metadata": {"name": "w"}, "spec": [value]}));
        assert_eq!(body(&text)["spec"][0], value, "{text}");
    }
}

#[test]
fn no_mutation_causes_a_panic() {
    let samples = [
        DEPLOYMENT.to_owned(),
        pod("env: [{name: A, value: b}], resources: &r {limits: {memory: 1Gi}}", "resources: {<<: *r}"),
        json!({"kind": "NodeList", "items": [{"metadata": {"name": "n"}, "status": {"capacity": {"cpu": 1}}}]})
            .to_string(),
    ];
    for seed in 0..10_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = samples[random.usize(..samples.len())].clone().into_bytes();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=bytes.len());
            let end = bytes.len().min(start + random.usize(..12));
            let insert = if random.u8(..10) == 0 { vec![random.u8(..)] } else { fragments(&mut random).into_bytes() };
            bytes.splice(start..end, insert);
        }
        assert!(std::panic::catch_unwind(|| manifest::read("f", &bytes, "default")).is_ok(), "seed {seed}");
    }
}
