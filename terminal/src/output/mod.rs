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

/// Encodes a Kubernetes `List` a few objects at a time, so that it is never in memory whole.
pub struct ListEncoder {
    encoding: Encoding,
    /// What follows the last item, once there has been one.
    end: Option<String>,
}

impl ListEncoder {
    pub fn new(encoding: Encoding) -> ListEncoder {
        ListEncoder { encoding, end: None }
    }

    /// Returns the text of the next items. There must be at least one.
    pub fn add(&mut self, items: impl IntoIterator<Item = Value>) -> String {
        // They are encoded as a whole list, which is cut where its items start and end.
        let (start, between, end) = match self.encoding {
            Encoding::Json => ("\"items\": [\n", ",\n", "\n  ],\n  \"kind\""),
            Encoding::Yaml => ("items:\n", "\n", "\nkind:"),
        };
        let mut text = self.encoding.encode(&list_of(items));
        let end = text.split_off(text.rfind(end).expect("a list has its kind after its items"));
        match self.end.replace(end).and(text.split_once(start)) {
            Some((_, items)) => [between, items].concat(),
            None => text,
        }
    }

    /// Returns the rest of the text.
    pub fn finish(self) -> String {
        self.end.unwrap_or_else(|| self.encoding.encode(&list_of([])))
    }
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
    fn a_list_in_parts_is_the_whole_list() {
        for (count, encoding) in (0..6).flat_map(|count| [(count, Encoding::Json), (count, Encoding::Yaml)]) {
            let items =
                Vec::from_iter((0..count).map(|it| json!({"items": [it], "kind": "Pod", "note": "items:\nkind: x\n"})));
            let mut encoder = ListEncoder::new(encoding);
            let parts = String::from_iter(items.chunks(2).map(|part| encoder.add(part.to_vec())));
            assert_eq!(parts + &encoder.finish(), encoding.encode(&list_of(items)));
        }
    }

    #[test]
    fn json_holds_no_raw_controls_and_reads_back_the_same() {
        let value = json!({"text": "\u{1b}[2J\u{9b}2J\u{7f}\u{202e}é\n"});
        let encoded = Encoding::Json.encode(&value);
        assert!(encoded.chars().all(|character| character == '\n' || !is_unprintable(character)), "{encoded:?}");
        assert_eq!(serde_json::from_str::<Value>(&encoded).unwrap(), value);
    }
}
