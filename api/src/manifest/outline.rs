//! A YAML document that is no manifest, such as a scenario, read with the same parser and the same bounds.

use serde_json::Value;

use super::message::Problems;
use super::tree::Node;
use super::{ManifestError, Problem, convert, encoding, parse};

/// One document as JSON, which can still tell the line of a field.
#[derive(Clone, Debug)]
pub struct Outline {
    /// The document.
    pub value: Value,
    source: String,
    text: String,
}

impl Outline {
    /// Reads the only document in `bytes`. `source` is the file name to show in messages.
    pub fn read(source: &str, bytes: &[u8]) -> Result<Outline, ManifestError> {
        let single = |problem| ManifestError::single(source, problem);
        let (text, mut problems) = (encoding::decode(bytes).map_err(single)?.into_owned(), Problems::default());
        let value = only_document(&text, &mut problems).map(|root| convert::untyped(&root)).map_err(single)?;
        problems.into_result(source).map(|()| Outline { value, source: source.into(), text })
    }

    /// Returns the line of a field such as `nodes[0].count`, or of its nearest ancestor that was written.
    pub fn line_of(&self, field: &str) -> usize {
        only_document(&self.text, &mut Problems::default()).map_or(0, |root| root.line_of(field))
    }

    /// The file's name.
    pub fn source(&self) -> &str {
        &self.source
    }
}

fn only_document<'text>(text: &'text str, problems: &mut Problems) -> Result<Node<'text>, Problem> {
    let (mut documents, mut found) = (parse::Documents::new(text), None);
    while let Some(root) = documents.next(problems)? {
        if found.is_some() && !root.is_null() {
            return Err(Problem::new(root.line, "", "a second document starts here", "keep one in a file"));
        }
        found = found.or(Some(root).filter(|root| !root.is_null()));
    }
    found.ok_or_else(|| Problem::new(0, "", "the file is empty", "check the path"))
}
