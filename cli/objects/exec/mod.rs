//! `omega exec`.

mod terminal;

use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use omega_core::exec;
use omega_core::exec::{ExecInput, ExecOptions, ExecOutput, ExecOutputs, ExecSender};
use omega_core::{Object, Phase};
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::terminal::RawMode;
use super::logs::{pod_of, pod_or_workload};
use super::selection::DEFAULT_NAMESPACE;
use crate::connect;
use crate::output::{self, TextFilter};

const READ_BYTES: usize = 32 << 10;

#[derive(Args)]
pub struct Exec {
    /// POD, or a workload such as deployment/NAME for one of its pods
    #[arg(value_name = "POD")]
    target: String,
    /// The command and its arguments
    #[arg(last = true, value_name = "COMMAND", required = true)]
    command: Vec<String>,
    /// The namespace
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// The container [default: the first]
    #[arg(short, long)]
    container: Option<String>,
    /// Pass standard input to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// With --stdin, give the command a terminal
    #[arg(short, long)]
    tty: bool,
}

impl Exec {
    pub async fn run(self, config: Option<&Path>) -> Result<ExitCode> {
        let Exec { target, command, namespace, container, stdin, tty: wants_tty } = self;
        let target = pod_or_workload(&target, &namespace)?;
        let tty = wants_tty && stdin && io::stdin().is_terminal();
        if wants_tty && !tty {
            output::warning("the command gets no terminal: -t takes -i, and a standard input that is one");
        }
        let client = connect(config).await?;
        let runs = |pod: &Object| pod.is_active() && pod.phase() == Phase::Running;
        let pod = pod_of(&client, target, Duration::ZERO, runs).await?;
        // Listening starts before the first size is read, so that no change is missed.
        let resizes = tty.then(|| signal(SignalKind::window_change())).transpose()?;
        let options = ExecOptions { container, command, stdin, tty };
        let (sender, outputs) = exec::start(&client, pod.uid(), options, terminal::size()).await?;

        let raw_mode = tty.then(RawMode::enter).transpose()?;
        if let Some(resizes) = resizes {
            tokio::spawn(send_sizes(resizes, sender.clone()));
        }
        if stdin {
            // A read cannot be cancelled, and the runtime would wait for a thread of its own to finish one.
            let runtime = Handle::current();
            std::thread::Builder::new().spawn(move || send_stdin(&runtime, &sender))?;
        }
        let code = print(outputs, tty).await?;
        drop(raw_mode);
        if code != 0 {
            output::note(format!("the command ended with exit code {code}"));
        }
        Ok(u8::try_from(code).unwrap_or(1).into())
    }
}

async fn send_sizes(mut resizes: Signal, sender: ExecSender) -> omega_core::Result<()> {
    while resizes.recv().await.is_some() {
        let (rows, columns) = terminal::size();
        sender.send(ExecInput::Resize { rows, columns }).await?;
    }
    Ok(())
}

fn send_stdin(runtime: &Handle, sender: &ExecSender) -> omega_core::Result<()> {
    let mut buffer = vec![0; READ_BYTES];
    loop {
        match io::stdin().read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => runtime.block_on(sender.send(ExecInput::Stdin(buffer[..length].to_vec())))?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => {
                output::warning(format!("cannot read the standard input, so it ends here: {error}"));
                break;
            }
        }
    }
    runtime.block_on(sender.send(ExecInput::CloseStdin))
}

/// Explains a lost connection. Other calls go on at the next leader, so the error says that this command does not.
fn cut_off(error: omega_core::Error) -> anyhow::Error {
    match error.is_transient() {
        true => anyhow!(error).context("the command was cut off, and is not run again"),
        false => error.into(),
    }
}

/// Prints the command's output, and returns its exit code, or 0 if the reader leaves first. A terminal that the command
/// was not given gets only text.
async fn print(mut outputs: ExecOutputs, tty: bool) -> Result<i32> {
    let [mut for_stdout, mut for_stderr] = [io::stdout().is_terminal(), io::stderr().is_terminal()]
        .map(|is_terminal| (is_terminal && !tty).then(TextFilter::default));
    let pass = |filter: &mut Option<TextFilter>, bytes: Vec<u8>| match filter {
        Some(filter) => filter.pass(&bytes).into_bytes(),
        None => bytes,
    };
    // There is nowhere to report a failure of this to.
    let to_stderr = |bytes: &[u8]| drop(io::stderr().write_all(bytes));
    let code = loop {
        match outputs.next().await.map_err(cut_off)? {
            ExecOutput::Stdout(bytes) => {
                if !output::stream(pass(&mut for_stdout, bytes))? {
                    return Ok(0);
                }
            }
            ExecOutput::Stderr(bytes) => to_stderr(&pass(&mut for_stderr, bytes)),
            ExecOutput::Exit(code) => break code,
        }
    };
    to_stderr(for_stderr.map(TextFilter::finish).unwrap_or_default().as_bytes());
    output::print(for_stdout.map(TextFilter::finish).unwrap_or_default()).map(|()| code)
}
