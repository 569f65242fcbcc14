//! What is done to the command line before it is parsed.

use std::ffi::OsString;

/// Moves `-n NAMESPACE` from before the command, where kubectl takes it too, to just after it.
pub fn with_namespace_in_place(mut words: Vec<OsString>, root: fn() -> clap::Command) -> Vec<OsString> {
    let count = match words.get(1).and_then(|word| word.to_str()) {
        Some("-n" | "--namespace") if words.len() > 2 => 2,
        Some(word) if word.starts_with("--namespace=") => 1,
        _ => return words,
    };
    let mut command = &root();
    let mut depth = 0;
    while let Some(inner) = words.get(1 + count + depth).and_then(|word| command.find_subcommand(word)) {
        command = inner;
        depth += 1;
    }
    words[1..1 + count + depth].rotate_left(count);
    words
}

#[test]
fn a_namespace_may_come_first() {
    for (typed, meant) in [
        ("omega -n a get pods", "omega get -n a pods"),
        ("omega --namespace=a rollout status deploy/web", "omega rollout status --namespace=a deploy/web"),
        ("omega get pods -n a", "omega get pods -n a"),
        ("omega -n", "omega -n"),
    ] {
        let root = <crate::Cli as clap::CommandFactory>::command;
        let words = with_namespace_in_place(typed.split(' ').map(OsString::from).collect(), root);
        assert_eq!(words.join(" ".as_ref()), meant);
    }
}
