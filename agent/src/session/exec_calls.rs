//! Runs a user's command in a container, and passes its streams through the store.

use std::fs::File;
use std::io;
use std::time::Duration;

use omega_core::exec::{ExecCall, ExecInput, ExecInputs, ExecWriter};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::exec::{Exec, Streams};
use crate::run_folder::RunFolder;

const BUFFER_BYTES: usize = 32 << 10;
/// Once the command has ended, a stream that stays silent for this long is held by something that it left behind.
const FINAL_OUTPUT_TIMEOUT: Duration = Duration::from_millis(250);

pub async fn answer(call: ExecCall, run: Result<RunFolder, String>) {
    let (inputs, writer) = call.answer();
    let outcome = match run {
        Ok(run) => run_command(&call, &run, inputs, &writer).await.map_err(|error| error.to_string()),
        Err(why) => Err(why),
    };
    writer.finish(outcome).await;
}

fn resize(terminal: &File, input: &ExecInput) {
    if let ExecInput::Resize { rows, columns } = *input {
        _ = tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 });
    }
}

async fn run_command(call: &ExecCall, run: &RunFolder, mut inputs: ExecInputs, writer: &ExecWriter) -> io::Result<i32> {
    let (mut terminal, mut streams) = (None, Streams::Pipes { has_input: call.options.stdin });
    if call.options.tty {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = File::from(openpt(flags)?);
        unlockpt(&ours)?;
        if let Some(size) = inputs.next().await {
            resize(&ours, &size);
        }
        streams = Streams::Terminal(ioctl_tiocgptpeer(&ours, flags)?.into());
        terminal = Some(ours);
    }
    let mut exec = Exec::start(run, &call.options.command, streams)?;
    let (input, output) = match &terminal {
        Some(ours) => (Some(ours.try_clone()?.into()), Some(ours.try_clone()?.into())),
        None => (
            exec.input.take().map(|it| it.into_owned_fd()).transpose()?,
            exec.output.take().map(|it| it.into_owned_fd()).transpose()?,
        ),
    };
    input.iter().chain(&output).try_for_each(|end| rustix::io::ioctl_fionbio(end, true))?;
    let mut input = input.map(pipe::Sender::from_owned_fd_unchecked).transpose()?;
    let output = output.map(pipe::Receiver::from_owned_fd_unchecked).transpose()?;

    let feed = async {
        while let Some(next) = inputs.next().await {
            match (&next, &mut input, &terminal) {
                // A command that has stopped reading is no reason to stop listening to it.
                (ExecInput::Stdin(bytes), Some(input), _) => drop(input.write_all(bytes).await),
                (ExecInput::CloseStdin, _, None) => input = None,
                (_, _, Some(terminal)) => resize(terminal, &next),
                _ => {}
            }
        }
    };
    let (errors, ended) = (exec.errors.take(), watch::Sender::new(false));
    let wait = async {
        let code = exec.wait().await;
        ended.send_replace(true);
        code
    };
    let finish =
        async { tokio::join!(wait, copy(output, writer, false, &ended), copy(errors, writer, true, &ended)).0 };
    tokio::select! {
        code = finish => code,
        () = feed => Err(io::ErrorKind::BrokenPipe.into()),
        () = writer.closed() => Err(io::ErrorKind::BrokenPipe.into()),
    }
}

async fn copy(
    stream: Option<impl AsyncRead + Unpin>,
    writer: &ExecWriter,
    is_errors: bool,
    ended: &watch::Sender<bool>,
) {
    let (Some(mut stream), mut buffer, mut ended) = (stream, vec![0; BUFFER_BYTES], ended.subscribe()) else { return };
    loop {
        let has_ended = *ended.borrow_and_update();
        let time_limit = if has_ended { FINAL_OUTPUT_TIMEOUT } else { Duration::MAX };
        let read = tokio::select! {
            read = timeout(time_limit, stream.read(&mut buffer)) => read,
            Ok(()) = ended.changed() => continue,
        };
        let Ok(Ok(length @ 1..)) = read else { return };
        let sent =
            if is_errors { writer.stderr(&buffer[..length]).await } else { writer.stdout(&buffer[..length]).await };
        if sent.is_err() {
            return;
        }
    }
}
