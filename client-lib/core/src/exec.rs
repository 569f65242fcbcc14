//! A command in a pod's container, relayed by the store: the caller's end and the agent's.

use omega_cell::Uid;
use omega_wire::proto::relay_input::Input;
use omega_wire::proto::relay_output::Output;
use omega_wire::proto::{self, RelayInput, RelayOutput, TerminalSize};

use crate::link::Route;
use crate::node_calls::Ticket;
use crate::relay::{self, Receiver, Sender};
use crate::{Client, Error, Result};

/// What to run in a pod, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExecOptions {
    /// The container. By default it is the first that is not an init container.
    pub container: Option<String>,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Whether it gets standard input.
    pub stdin: bool,
    /// Whether it gets a terminal.
    pub tty: bool,
}

/// What the caller sends to a running command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExecInput {
    /// Bytes for its standard input.
    Stdin(Vec<u8>),
    /// The end of its standard input.
    CloseStdin,
    /// The new size of its terminal.
    Resize {
        /// Its height in lines.
        rows: u16,
        /// Its width in characters.
        columns: u16,
    },
}

/// What a running command sends back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExecOutput {
    /// Bytes of its standard output.
    Stdout(Vec<u8>),
    /// Bytes of its standard error.
    Stderr(Vec<u8>),
    /// Its exit code, which comes last.
    Exit(i32),
}

fn size(rows: u16, columns: u16) -> TerminalSize {
    TerminalSize { rows: rows.into(), columns: columns.into() }
}

fn resize(size: TerminalSize) -> ExecInput {
    let [rows, columns] = [size.rows, size.columns].map(|count| count.try_into().unwrap_or(u16::MAX));
    ExecInput::Resize { rows, columns }
}

/// Returns when the pod's agent has taken the call. The command runs at most once, and is ended when both halves
/// are dropped. The rows and columns are those of its terminal, if it is to have one.
pub async fn start(
    client: &Client,
    pod: Uid,
    options: ExecOptions,
    (rows, columns): (u16, u16),
) -> Result<(ExecSender, ExecOutputs)> {
    let ExecOptions { container, command, stdin, tty } = options;
    let (container, terminal) = (container.unwrap_or_default(), tty.then(|| size(rows, columns)));
    let request = proto::ExecRequest { pod: pod.0, container, command, stdin, terminal };
    let (sender, outputs, route) = relay::call(&client.link, Input::Start(request)).await?;
    Ok((ExecSender(sender.clone()), ExecOutputs { outputs, route, _keeps_open: sender }))
}

/// The caller's handle for sending input to a command.
#[derive(Clone)]
pub struct ExecSender(Sender<RelayInput>);

impl ExecSender {
    /// Sends input, and waits while the command does not read. It fails once the call is over, and [`ExecOutputs`] then
    /// gives the reason.
    pub async fn send(&self, input: ExecInput) -> Result<()> {
        match input {
            ExecInput::Stdin(bytes) => self.0.send_bytes(&bytes, |part| Input::Stdin(part).into()).await,
            ExecInput::CloseStdin => self.0.send(Input::CloseStdin(true).into()).await,
            ExecInput::Resize { rows, columns } => self.0.send(Input::Resize(size(rows, columns)).into()).await,
        }
    }
}

/// The caller's stream of a command's output.
pub struct ExecOutputs {
    outputs: Receiver<RelayOutput, RelayInput>,
    route: Route,
    _keeps_open: Sender<RelayInput>,
}

impl ExecOutputs {
    /// Waits for the next output. It is safe to cancel.
    pub async fn next(&mut self) -> Result<ExecOutput> {
        let output = self.outputs.next().await.transpose().map_err(|status| self.route.error(status))?;
        match output.and_then(|output| output.output) {
            Some(Output::Stdout(bytes)) => Ok(ExecOutput::Stdout(bytes)),
            Some(Output::Stderr(bytes)) => Ok(ExecOutput::Stderr(bytes)),
            Some(Output::ExitCode(code)) => Ok(ExecOutput::Exit(code)),
            _ => Err(Error::Protocol("it has neither output nor an exit code".into())),
        }
    }
}

/// A request to run a command in a pod, as the agent receives it.
pub struct ExecCall {
    /// The pod to run it in.
    pub pod: Uid,
    /// What to run.
    pub options: ExecOptions,
    terminal: Option<TerminalSize>,
    ticket: Ticket,
}

impl ExecCall {
    pub(crate) fn new(request: proto::ExecRequest, ticket: Ticket) -> ExecCall {
        let proto::ExecRequest { pod, container, command, stdin, terminal } = request;
        let container = Some(container).filter(|name| !name.is_empty());
        let options = ExecOptions { container, command, stdin, tty: terminal.is_some() };
        ExecCall { pod: Uid(pod), options, terminal, ticket }
    }

    /// Accepts the call, and returns the caller's input and the writer for the command's output.
    pub fn answer(&self) -> (ExecInputs, ExecWriter) {
        let (sender, inputs) = self.ticket.answer();
        (ExecInputs { first: self.terminal.map(resize), inputs }, ExecWriter(sender))
    }
}

/// The agent's stream of a caller's input. With a terminal, the first input is the terminal's size.
pub struct ExecInputs {
    first: Option<ExecInput>,
    inputs: Receiver<RelayInput, RelayOutput>,
}

impl ExecInputs {
    /// Waits for the next input, and returns `None` when the caller has gone. It is safe to cancel.
    pub async fn next(&mut self) -> Option<ExecInput> {
        if let Some(first) = self.first.take() {
            return Some(first);
        }
        loop {
            match self.inputs.next().await?.ok()?.input {
                Some(Input::Stdin(bytes)) => return Some(ExecInput::Stdin(bytes)),
                Some(Input::CloseStdin(_)) => return Some(ExecInput::CloseStdin),
                Some(Input::Resize(size)) => return Some(resize(size)),
                Some(Input::Start(_) | Input::Forward(_) | Input::Taken(_)) | None => {}
            }
        }
    }
}

/// The agent's handle for sending output to the caller. If it is dropped without [`ExecWriter::finish`], the caller is
/// told that the agent went away.
pub struct ExecWriter(Sender<RelayOutput>);

impl ExecWriter {
    /// Sends bytes of standard output to the caller. It waits if the caller is slow, and fails once the caller has
    /// gone.
    pub async fn stdout(&self, bytes: &[u8]) -> Result<()> {
        self.0.send_bytes(bytes, |part| Output::Stdout(part).into()).await
    }

    /// Sends bytes of standard error to the caller.
    pub async fn stderr(&self, bytes: &[u8]) -> Result<()> {
        self.0.send_bytes(bytes, |part| Output::Stderr(part).into()).await
    }

    /// Completes when the caller has gone.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Ends the answer with the command's exit code, or with why it has none.
    pub async fn finish(self, outcome: Result<i32, String>) {
        self.0.finish(outcome.map_or_else(Output::Error, Output::ExitCode).into()).await;
    }
}
