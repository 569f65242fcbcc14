//! The agent's side of the name server: it starts that process, and sends it each change of the endpoint lists.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use omega_api::network::NodeSubnet;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::sleep;

use super::RETRY_PAUSE;
use super::protocol::{Setup, updates};
use crate::services::{Health, Lists, Wanted};

/// How to start a name server.
#[derive(Clone)]
pub struct NameServerLaunch {
    command: Vec<OsString>,
    owner_file: PathBuf,
}

impl NameServerLaunch {
    /// A name server whose agent is gone ends when `folder` is removed.
    pub fn new(command: Vec<OsString>, folder: &Path) -> NameServerLaunch {
        NameServerLaunch { command, owner_file: folder.join("name-server") }
    }
}

/// Keeps a name server running and up to date. If this future is dropped, that server goes on with what it knows.
pub async fn keep(
    launch: NameServerLaunch,
    node: NodeSubnet,
    mut wanted: watch::Receiver<Wanted>,
    health: watch::Sender<Health>,
) {
    let setup = Setup { node, owner_file: launch.owner_file };
    while let Err(error) = run_one(&launch.command, &setup, &mut wanted, &health).await {
        // A failure that the server has reported itself says more than this error.
        if !matches!(*health.borrow(), Health::Failing(_)) {
            Health::Failing(format!("the name server {:?} does not run: {error}", launch.command)).report(&health);
        }
        sleep(RETRY_PAUSE).await;
    }
}

async fn run_one(
    command: &[OsString],
    setup: &Setup,
    wanted: &mut watch::Receiver<Wanted>,
    health: &watch::Sender<Health>,
) -> io::Result<()> {
    let (program, args) = command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    let mut command = Command::new(program);
    // In a process group of its own, the server does not get a Ctrl-C from the agent's terminal.
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    let mut child = command.spawn()?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    tokio::select! {
        outcome = send_changes(input, setup, wanted) => outcome,
        outcome = pass_on_health(output, health) => outcome,
    }
}

async fn send_changes(mut input: ChildStdin, setup: &Setup, wanted: &mut watch::Receiver<Wanted>) -> io::Result<()> {
    input.write_all(&line_of(setup)?).await?;
    let mut sent = Lists::new();
    loop {
        let latest = wanted.borrow_and_update().lists.clone();
        input.write_all(&line_of(&updates(&sent, &latest))?).await?;
        sent = latest;
        if wanted.changed().await.is_err() {
            return Ok(());
        }
    }
}

fn line_of(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

async fn pass_on_health(output: ChildStdout, health: &watch::Sender<Health>) -> io::Result<()> {
    let mut lines = BufReader::new(output).lines();
    while let Some(line) = lines.next_line().await? {
        serde_json::from_str::<Health>(&line)?.report(health);
    }
    Err(io::Error::other("it has ended"))
}
