//! Fits pages to a terminal and colours them. What goes to a pipe or a file stays as it is.

use std::io::{IsTerminal, stdout};

use jiff::tz::TimeZone;
use omega_core::{Timestamp, format_time, now};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::moment::zoned;

/// A wrapped line continues under its last column, if that leaves at least this width.
const MIN_WRAPPED_WIDTH: usize = 24;
const DEFAULT_WIDTH: usize = 80;

const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const BOLD: &str = "1";

#[derive(Clone, Copy)]
pub struct Screen {
    /// The terminal's width, or `None` if the output is not a terminal.
    width: Option<usize>,
    has_colour: bool,
}

impl Screen {
    pub fn of_stdout() -> Screen {
        let is_terminal = stdout().is_terminal();
        let measure = || terminal_size::terminal_size_of(stdout()).map_or(DEFAULT_WIDTH, |(width, _)| width.0.into());
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty())
            || std::env::var_os("TERM").is_some_and(|it| it == "dumb");
        Screen { width: is_terminal.then(measure), has_colour: is_terminal && !is_plain }
    }

    pub fn is_terminal(self) -> bool {
        self.width.is_some()
    }

    /// Formats a time for a column. A terminal gets the local time, in a form that `--at` reads back.
    pub fn time(self, time: Timestamp) -> String {
        if !self.is_terminal() {
            return format_time(time);
        }
        let [then, now] = [time, now()].map(|time| zoned(time, TimeZone::system()));
        then.strftime(if then.date() == now.date() { "%H:%M:%S" } else { "%Y-%m-%dT%H:%M:%S" }).to_string()
    }

    /// Wraps and colours a page for the terminal. `page` must hold no control character but line ends.
    pub fn render(self, page: &str) -> String {
        let Some(width) = self.width else { return page.into() };
        let mut rendered = String::new();
        for line in page.lines() {
            let mut pieces = wrap(line, width);
            if self.has_colour {
                pieces[0] = paint(&pieces[0]);
            }
            rendered.extend(pieces.into_iter().map(|piece| piece + "\n"));
        }
        rendered
    }
}

fn wrap(line: &str, width: usize) -> Vec<String> {
    let margin = line.len() - line.trim_start().len();
    let columns =
        line.char_indices().filter(|(at, first)| *first != ' ' && line[..*at].ends_with("  ")).map(|(at, _)| at);
    let columns = columns.filter(|at| *at > margin).map(|at| line[..at].width());
    let indent = [margin + 2].into_iter().chain(columns).rfind(|at| at + MIN_WRAPPED_WIDTH <= width).unwrap_or(0);
    let (mut pieces, mut rest, mut lead) = (Vec::new(), line, 0);
    loop {
        let mut used = lead;
        let overflow = rest.char_indices().find(|(at, character)| {
            used += character.width().unwrap_or(0);
            used > width && *at > 0
        });
        let Some((overflow, character)) = overflow else { break };
        let space = rest[..overflow + character.len_utf8()].rfind(' ').filter(|at| lead + rest[..*at].width() > indent);
        let (piece, after) = rest.split_at(space.unwrap_or(overflow));
        pieces.push(format!("{:lead$}{}", "", piece.trim_end()));
        (rest, lead) = (after.trim_start(), indent);
    }
    pieces.push(format!("{:lead$}{rest}", ""));
    pieces
}

/// Makes headings bold, and colours verdicts and the marks of a difference.
fn paint(line: &str) -> String {
    let coloured = |text: &str, colour: &str| format!("\x1b[{colour}m{text}\x1b[0m");
    let mark = [("+ ", GREEN), ("- ", RED), ("~ ", YELLOW)].into_iter().find(|(mark, _)| line.starts_with(mark));
    if let Some((_, colour)) = mark {
        return coloured(line, colour);
    }
    for (verdict, colour) in [("refused", RED), ("partial", YELLOW), ("committed", GREEN)] {
        if line.contains(&format!("  {verdict}  ")) || line.ends_with(&format!(", {verdict}:")) {
            return line.replacen(verdict, &coloured(verdict, colour), 1);
        }
    }
    let is_heading = line.contains(char::is_uppercase) && (!line.contains(char::is_lowercase) || line.ends_with(':'));
    if is_heading { coloured(line, BOLD) } else { line.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_goes_on_under_its_last_column() {
        for (line, width, expected) in [
            ("7   batch   place pod/a on n1", 40, "7   batch   place pod/a on n1"),
            (
                "7   batch   place pod/a on n1, place pod/b on n2",
                40,
                "7   batch   place pod/a on n1, place\n            pod/b on n2",
            ),
            (
                "  spec.image: \"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\"",
                30,
                "  spec.image:\n    \"aaaaaaaaaaaaaaaaaaaaaaaaa\n    aaaaa\"",
            ),
            ("日本語の名前", 5, "日本\n語の\n名前"),
            ("日本", 1, "日\n本"),
            ("", 10, ""),
        ] {
            assert_eq!(wrap(line, width).join("\n"), expected);
        }
    }

    #[test]
    fn only_a_terminal_gets_colour() {
        let page = "REVISION   VERDICT\n3          refused   place pod/refused\n";
        assert_eq!(Screen { width: None, has_colour: false }.render(page), page);
        assert_eq!(
            Screen { width: Some(80), has_colour: true }.render(page),
            "\x1b[1mREVISION   VERDICT\x1b[0m\n3          \x1b[31mrefused\x1b[0m   place pod/refused\n"
        );
    }
}
