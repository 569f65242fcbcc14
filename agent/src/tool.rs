//! Finds and runs the system's tools. None is waited for without a limit.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

pub const SYSTEM_FOLDERS: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin";
/// How long a tool may run. The tools take milliseconds, unless the kernel's network lock is stuck.
const PATIENCE: Duration = Duration::from_secs(10);
/// This is enough for the routes of a very large cell.
const MAX_OUTPUT_BYTES: u64 = 64 << 20;

/// Looks for `program` on `PATH`, and then where the system keeps its tools.
pub fn find_program(program: &Path) -> Option<PathBuf> {
    let path = format!("{}:{SYSTEM_FOLDERS}", std::env::var("PATH").unwrap_or_default());
    let is_program =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    std::env::split_paths(&path).filter(|it| it.is_absolute()).map(|it| it.join(program)).find(is_program)
}

/// Returns the path of `ip` or `nft`, or a message that says how to install it.
pub fn find(name: &str) -> Result<PathBuf, String> {
    let package = if name == "nft" { "nftables" } else { "iproute2" };
    find_program(Path::new(name))
        .ok_or_else(|| format!("{name} is missing on this node; install it, as with `apt-get install {package}`"))
}

/// Runs `command` with `input`, and returns its standard output, or all that it printed if it failed. It blocks.
pub fn run(command: &mut Command, input: &str) -> Result<String, String> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned();
    match attempt(command, input) {
        Ok((status, output, _)) if status.success() => Ok(output),
        Ok((status, output, errors)) => {
            let said = Vec::from_iter(errors.split_whitespace().chain(output.split_whitespace())).join(" ");
            Err(format!("{name} failed: {}", if said.is_empty() { status.to_string() } else { said }))
        }
        Err(error) => Err(format!("cannot run {name}: {error}")),
    }
}

/// Returns the command's exit status, output and errors. Its streams are files in memory, so that no pipe has to be
/// drained.
fn attempt(command: &mut Command, input: &str) -> io::Result<(ExitStatus, String, String)> {
    let file = || memfd_create("stream", MemfdFlags::CLOEXEC).map(File::from);
    let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind())?;
    // In a process group of its own, the tool is not stopped halfway by Ctrl-C.
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
    let mut child = command.spawn()?;
    let (pid, deadline) = (Pid::from_child(&child), Instant::now() + PATIENCE);
    let ended = pidfd_open(pid, PidfdFlags::empty())?;
    let status = loop {
        match (child.try_wait()?, deadline.checked_duration_since(Instant::now())) {
            (Some(status), _) => break status,
            (None, Some(left)) => {
                _ = poll(&mut [PollFd::new(&ended, PollFlags::IN)], Timespec::try_from(left).ok().as_ref());
            }
            (None, None) => {
                _ = kill_process_group(pid, Signal::KILL);
                // A process that is stuck in the kernel does not die at once.
                std::thread::spawn(move || child.wait());
                return Err(io::Error::other(format!("it did not end within {} s", PATIENCE.as_secs())));
            }
        }
    };
    Ok((status, text_of(stdout)?, text_of(stderr)?))
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[test]
fn a_tool_gets_its_input_and_a_failure_quotes_it() {
    let shell = |script: &str| run(Command::new("sh").args(["-c", script]), "given");
    assert_eq!(shell("cat"), Ok("given".into()));
    assert_eq!(shell("echo no >&2; echo way; exit 1"), Err("sh failed: no way".into()));
}
