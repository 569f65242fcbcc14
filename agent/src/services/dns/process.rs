//! The name server as a process of its own, so that names keep resolving while the agent restarts.
//!
//! Each agent starts its own. That shares the port with its predecessor, which ends when it sees the newcomer's name in
//! the owner file. Invariant: a name server takes no question before it knows every Service.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;

use super::answer::Answerer;
use super::protocol::{Setup, apply};
use super::{RETRY_PAUSE, Sockets, address};
use crate::files::{Survive, write_file};
use crate::services::{Health, Wanted};
use crate::signals::close_inherited_descriptors;

/// How often a name server whose agent is gone looks whether it is still needed.
const OWNER_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Answers the DNS queries of a node's pods, as its agent tells it on standard input.
///
/// The program that [`AgentOptions::name_server`](crate::AgentOptions::name_server) names calls this. It must do so
/// before it starts a runtime or opens a file: this closes the process's other descriptors.
pub fn serve_names() -> ExitCode {
    close_inherited_descriptors();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            drop(send(&Health::Failing(format!("the name server has failed: {error}"))));
            ExitCode::FAILURE
        }
    }
}

fn run() -> io::Result<()> {
    let Setup { node, owner_file } = receive()?;
    let mut known = Wanted::default();
    apply(&mut known.lists, receive()?);
    let (sender, wanted) = watch::channel(known);
    std::thread::spawn(move || {
        while let Ok(updates) = receive() {
            sender.send_modify(|known| apply(&mut known.lists, updates));
        }
    });

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let address = address(&node);
        let sockets = loop {
            match Sockets::bind(address) {
                Ok(sockets) => break sockets,
                Err(error) => {
                    let remedy = "if another name server listens on every address, bind it to its own";
                    send(&Health::Failing(format!("cannot answer for names on {address}: {error}; {remedy}")))?;
                    sleep(RETRY_PAUSE).await;
                }
            }
        };
        let own_name = format!("{:016x}", fastrand::u64(..));
        write_file(&owner_file, own_name.as_bytes(), Survive::ProcessCrash)?;
        // The agent may be gone already, and its pods still need names.
        drop(send(&Health::Working));
        tokio::select! {
            () = sockets.serve(Answerer::new(node, wanted.clone())) => Ok(()),
            () = until_replaced(wanted, &owner_file, &own_name) => Ok(()),
        }
    })
}

/// Completes when the agent is gone, and the owner file is gone too or names another server.
async fn until_replaced(mut wanted: watch::Receiver<Wanted>, owner_file: &Path, own_name: &str) {
    while wanted.changed().await.is_ok() {}
    let is_needed = || match fs::read_to_string(owner_file) {
        Ok(owner) => owner == own_name,
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    };
    while is_needed() {
        sleep(OWNER_CHECK_INTERVAL).await;
    }
}

fn receive<T: DeserializeOwned>() -> io::Result<T> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn send(health: &Health) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(health)?)
}
