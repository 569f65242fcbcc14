//! Runs the `nft` program.

use std::io::{self, Seek, Write};
use std::process::{Command, Output};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::tool;

const PATIENCE: Duration = Duration::from_secs(60);

/// Returns the `nft` command for `script`. The script is written in full to a file in memory before `nft` starts. With
/// a pipe, an agent that was killed while writing would leave `nft` to commit half a script.
fn command(script: &str) -> io::Result<Command> {
    let mut command = Command::new(tool::find("nft").map_err(io::Error::other)?);
    let mut file = std::fs::File::from(memfd_create("nft", MemfdFlags::CLOEXEC)?);
    file.write_all(script.as_bytes())?;
    file.rewind()?;
    command.args(["-f", "-"]).stdin(file);
    Ok(command)
}

fn judge(output: Output) -> io::Result<String> {
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let start: String = Vec::from_iter(complaint.lines().take(2)).join(": ").chars().take(400).collect();
    Err(io::Error::other(format!("nft failed ({}): {start}", output.status)))
}

/// Runs `script`, and returns what `nft` printed.
pub async fn run(script: &str) -> io::Result<String> {
    let output = tokio::process::Command::from(command(script)?).kill_on_drop(true).output();
    judge(tokio::time::timeout(PATIENCE, output).await??)
}

pub fn run_blocking(script: &str) -> io::Result<()> {
    judge(command(script)?.output()?).map(drop)
}

/// Removes a table. It succeeds if there is no such table.
pub fn remove_table(name: &str) -> io::Result<()> {
    run_blocking(&format!("add table ip {name}\ndelete table ip {name}\n"))
}
