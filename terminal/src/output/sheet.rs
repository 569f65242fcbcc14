//! A page of labelled facts about one thing.

use std::fmt::Display;

use super::text::printable;

const LABEL_WIDTH: usize = 14;

#[derive(Default)]
pub struct Sheet(String);

impl Sheet {
    /// Adds `Label:   value`. A fact with no value is left out.
    pub fn fact(&mut self, label: &str, value: impl Display) {
        self.facts(label, [value.to_string()].into_iter().filter(|value| !value.is_empty()));
    }

    /// Adds several values under one label, one to a line.
    pub fn facts(&mut self, label: &str, values: impl IntoIterator<Item = impl Display>) {
        let mut label = format!("{label}:");
        for value in values {
            self.line(format!("{:<LABEL_WIDTH$} {value}", std::mem::take(&mut label)));
        }
    }

    /// Adds indented lines under a heading. With no lines there is no heading.
    pub fn section(&mut self, heading: &str, lines: &str) {
        if !lines.is_empty() {
            self.line(format!("{heading}:"));
            lines.lines().for_each(|line| self.line(format!("  {line}")));
        }
    }

    pub fn line(&mut self, line: impl AsRef<str>) {
        self.0 += &printable(line.as_ref());
        self.0.push('\n');
    }

    pub fn finish(self) -> String {
        self.0
    }
}
