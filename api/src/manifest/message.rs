//! What the reader tells the user, and how a user's own text is made safe to print.

use std::fmt;

use omega_cell::Invalid;

/// Reading stops after this many problems, which is enough to fix a file in one pass and few enough to read.
const MAX_PROBLEMS: usize = 50;
/// How much of a user's value a message repeats.
const MAX_VALUE_CHARS: usize = 60;
/// How much of a file name, field path or sentence a message holds.
const MAX_PART_CHARS: usize = 600;

/// One thing to say about one place in a file. Every part is safe to print on a terminal.
///
/// It displays as `file:line: field: problem; remedy`, leaving out the parts it lacks.
///
/// ```
/// use omega_client::manifest;
///
/// let error = manifest::read("pod.yaml", b"{apiVersion: v1, kind: Pod, metdata: {}}", "default").unwrap_err();
/// assert!(error.problems().iter().any(|problem| problem.line == 1 && problem.field == "metdata"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The name that the file was read under.
    pub file: String,
    /// The line, counted from 1, or 0 for the file as a whole.
    pub line: usize,
    /// The path from the object's root, such as `spec.containers[0].image`. It may be empty.
    pub field: String,
    /// What is wrong.
    pub problem: String,
    /// What to do about it.
    pub remedy: String,
}

/// Something that does not stop a file from being applied.
///
/// Where one warning covers several fields, `field` lists their names and `line` is that of the first.
///
/// ```
/// use omega_client::manifest;
///
/// let read = manifest::read("web.yaml", b"{apiVersion: a.b/v1, kind: Widget, metadata: {name: web}}", "default");
/// assert_eq!(read.unwrap().warnings[0].file, "web.yaml");
/// ```
pub type Warning = Problem;

impl Problem {
    pub(super) fn new(line: usize, field: &str, problem: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self {
            file: String::new(),
            line,
            field: printable(field, MAX_PART_CHARS),
            problem: printable(problem.as_ref(), MAX_PART_CHARS),
            remedy: printable(remedy.as_ref(), MAX_PART_CHARS),
        }
    }

    #[doc(hidden)]
    pub fn at(file: &str, line: usize, field: &str, problem: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self::new(line, field, problem, remedy).in_file(file)
    }

    pub(super) fn without_line(self) -> Invalid {
        let mut invalid = Invalid::new(self.problem, self.remedy);
        invalid.field = self.field;
        invalid
    }

    pub(super) fn in_file(self, file: &str) -> Self {
        Self { file: printable(file, MAX_PART_CHARS), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if self.line > 0 {
            write!(f, ":{}", self.line)?;
        }
        if !self.field.is_empty() {
            write!(f, ": {}", self.field)?;
        }
        write!(f, ": {}", self.problem)?;
        if !self.remedy.is_empty() {
            write!(f, "; {}", self.remedy)?;
        }
        Ok(())
    }
}

/// Why a file was refused. It displays one problem to a line.
///
/// ```
/// use omega_client::manifest;
///
/// let error = manifest::read("bad.yaml", b"kind: [", "default").unwrap_err();
/// assert_eq!(error.to_string(), error.problems()[0].to_string());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManifestError {
    problems: Vec<Problem>,
    stopped_early: bool,
}

impl ManifestError {
    pub(super) fn single(file: &str, problem: Problem) -> Self {
        Self { problems: vec![problem.in_file(file)], stopped_early: false }
    }

    /// Returns the problems in line order: at least one, and at most fifty.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl fmt::Display for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.problems.iter().enumerate() {
            write!(f, "{}{problem}", if index == 0 { "" } else { "\n" })?;
        }
        match self.problems.first() {
            Some(first) if self.stopped_early => write!(f, "\n{}: stopped after {MAX_PROBLEMS} problems", first.file),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for ManifestError {}

/// The problems found so far in one file.
#[derive(Default)]
pub(super) struct Problems(Vec<Problem>);

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        if !self.is_full() {
            self.0.push(problem);
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_PROBLEMS
    }

    pub fn without_lines(self) -> Vec<Invalid> {
        self.0.into_iter().map(Problem::without_line).collect()
    }

    pub fn into_result(self, file: &str) -> Result<(), ManifestError> {
        if self.0.is_empty() {
            return Ok(());
        }
        let stopped_early = self.is_full();
        let mut problems: Vec<_> = self.0.into_iter().map(|problem| problem.in_file(file)).collect();
        problems.sort_by_key(|problem| problem.line);
        Err(ManifestError { problems, stopped_early })
    }
}

/// Returns a user's key or name, escaped and shortened.
pub(super) fn shown(text: &str) -> String {
    printable(text, MAX_VALUE_CHARS)
}

/// Returns a user's value, escaped, shortened and in quotes.
pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", shown(text))
}

/// Spells out control and invisible characters. Quotes and backslashes stay, so a second pass changes nothing.
fn printable(text: &str, max_chars: usize) -> String {
    let mut out = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if index == max_chars => return out + "...",
            '"' | '\'' | '\\' => out.push(character),
            _ => out.extend(character.escape_debug()),
        }
    }
    out
}
