//! What output does on a terminal and in a pipe, and the shell's completions.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::harness::manifests::{config_map, deployment, idle, pod, script, with};
use crate::harness::tools::tool;
use crate::harness::{Cell, Process, assert_says};

/// What `omega` prints to a terminal of 60 columns.
fn on_terminal(cell: &Cell, line: &str, no_colour: &str) -> String {
    let (omega, mut command) = (cell.command(""), Command::new("script"));
    command.args(["-qec", &format!("stty rows 24 cols 60; \"$OMEGA\" {line}"), "/dev/null"]);
    command.envs(omega.get_envs().map(|(name, value)| (name, value.unwrap()))).env("OMEGA", omega.get_program());
    command.envs([("TERM", "xterm"), ("SHELL", "/bin/sh"), ("NO_COLOR", no_colour)]);
    Process::start(command, "").finish().success()
}

#[test]
fn a_terminal_gets_colour_and_lines_that_fit_and_a_pipe_gets_neither() {
    let Some(_) = tool("script") else { return };
    let cell = Cell::store_only();
    cell.apply(&[deployment("a-name-that-goes-on-for-rather-longer-than-most-would", 1, idle(1))]);
    for line in ["txn list", "txn show 1", "txn diff 0 1", "txn stats"] {
        let plain = on_terminal(&cell, line, "1");
        assert!(plain.lines().all(|row| row.trim_end().chars().count() <= 60) && !plain.contains('\x1b'), "{plain}");
        assert!(!cell.ok(line).contains('\x1b'));
    }
    assert!(cell.ok("txn list").lines().any(|row| row.len() > 60));
    assert_says(&on_terminal(&cell, "txn list", ""), &["\x1b[32mcommitted"]);
}

#[test]
fn escapes_in_objects_and_logs_reach_a_terminal_as_text() {
    let Some(_) = tool("script") else { return };
    let cell = Cell::with_agent();
    let noisy = script(&cell.write("noisy.sh", r"printf 'a\033]0;title\007b\n'"), 10);
    cell.apply(&[with(pod("noisy", noisy), "metadata.annotations.note", "a\x1b]0;title\x07b")]);
    cell.ok("wait pod/noisy --for=jsonpath={.status.phase}=Succeeded");
    let created = &cell.list("txn list --object pod/noisy")[0]["revision"];
    for line in ["logs noisy", "describe pod/noisy", &format!("txn show {created} --all"), "txn export"] {
        let shown = on_terminal(&cell, line, "1");
        assert!(shown.contains("title") && !shown.contains(['\x1b', '\x07']), "{line}: {shown:?}");
    }
    assert_eq!(cell.ok("logs noisy"), "a\x1b]0;title\x07b\n", "a pipe gets a log byte for byte");
}

#[test]
fn a_reader_that_leaves_ends_the_command_quietly() {
    let cell = Cell::store_only();
    cell.apply(&Vec::from_iter((0..2000).map(|index| config_map(&format!("c{index}"), "some value"))));
    for line in ["txn tail", "txn show 1 --all", "txn list -o json", "txn diff 0 1 -o json", "get cm -o yaml"] {
        let mut child = cell.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let outcome = child.wait_with_output().unwrap();
        assert_eq!((outcome.status.code(), String::from_utf8_lossy(&outcome.stderr)), (Some(0), "".into()), "{line}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let cell = Cell::unstarted();
    let source = cell.write("omega.bash", &cell.ok("completions bash"));
    for (words, expected) in [("omega txn st", "stats\n"), ("omega txn list --ref", "--refused\n")] {
        let ask =
            r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _omega omega "${!#}" ""; echo "$COMPREPLY""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", ask, &source]).args(words.split(' '));
        assert_eq!(Process::start(bash, "").finish().success(), expected);
    }
    ["zsh", "fish"].iter().for_each(|shell| assert_says(&cell.ok(&format!("completions {shell}")), &["txn"]));
}
