//! Bad usage that the argument parser cannot see by itself, and values that several commands read.

use std::fmt;
use std::time::Duration;

/// The command line asks for something that makes no sense. The program exits with 2.
#[derive(Debug)]
pub struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

pub fn usage(problem: impl Into<String>) -> anyhow::Error {
    Usage(problem.into()).into()
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "write a length of time with its unit, like 30s, 5m or 1h30m")
}

/// Prints why a command failed, and returns its exit code.
pub fn report(error: &anyhow::Error) -> u8 {
    crate::output::error(format!("{error:#}"));
    if error.is::<Usage>() { 2 } else { 1 }
}
