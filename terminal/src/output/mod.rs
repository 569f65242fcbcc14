//! Everything that the commands print goes through here: results to standard output, the rest to standard error.
//!
//! Invariants: a reader that leaves early (`| head`) is no failure, and text from the cell or from a file reaches the
//! terminal only with its control characters spelt out.

mod screen;
mod sheet;
pub mod text;
mod text_filter;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
pub use omega_inspect::display::Table;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

pub use self::screen::Screen;
pub use self::sheet::Sheet;
use self::text::{is_unprintable, printable};
pub use self::text_filter::TextFilter;

const READER_CHECK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(250);

/// A form of output that is meant for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Encoding {
    Json,
    Yaml,
}

impl Encoding {
    pub fn encode(self, value: &Value) -> String {
        match self {
            Encoding::Json => escape_json(&format!("{value:#}")) + "\n",
            Encoding::Yaml => omega_api::manifest::to_yaml(value),
        }
    }
}

/// Escapes the characters that JSON allows in a string and a terminal would act on.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_unprintable(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Wraps objects in a Kubernetes `List`.
pub fn list_of(items: impl IntoIterator<Item = Value>) -> Value {
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = items.into_iter().collect();
    list
}

/// Prints a result.
pub fn print(result: impl AsRef<[u8]>) -> Result<()> {
    stream(result).map(drop)
}

/// Prints one piece of a long result, and says whether anybody is still reading.
pub fn stream(piece: impl AsRef<[u8]>) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(piece.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the output"),
    }
}

/// Prints a table or a sheet, fitted to the terminal if there is one, and says whether anybody is still reading.
pub fn page(text: &str) -> Result<bool> {
    stream(Screen::of_stdout().render(text))
}

/// Completes when the pipe's reader has left, which a command that may never write again would not learn otherwise.
pub async fn reader_gone() {
    let at_once = Timespec::default();
    loop {
        tokio::time::sleep(READER_CHECK_INTERVAL).await;
        let stdout = io::stdout();
        if poll(&mut [PollFd::new(&stdout, PollFlags::ERR)], Some(&at_once)).is_ok_and(|events| events > 0) {
            return;
        }
    }
}

/// Tells the user something that is not a result.
pub fn note(message: impl Display) {
    to_stderr("", message);
}

pub fn warning(message: impl Display) {
    to_stderr("warning: ", message);
}

/// Reports a failure, one cause to a line.
pub fn error(message: impl Display) {
    to_stderr("error: ", message);
}

fn to_stderr(prefix: &str, message: impl Display) {
    let lines: String = message.to_string().lines().map(|line| format!("{prefix}{}\n", printable(line))).collect();
    // There is nowhere left to report a failure to.
    drop(io::stderr().write_all(lines.as_bytes()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_holds_no_raw_controls_and_reads_back_the_same() {
        let value = json!({"text": "\u{1b}[2J\u{9b}2J\u{7f}\u{202e}é\n"});
        let encoded = Encoding::Json.encode(&value);
        assert!(encoded.chars().all(|character| character == '\n' || !is_unprintable(character)), "{encoded:?}");
        assert_eq!(serde_json::from_str::<Value>(&encoded).unwrap(), value);
    }
}
