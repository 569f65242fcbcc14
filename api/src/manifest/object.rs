//! Finds the objects in the documents of one file: it unpacks lists, has each object validated, and refuses duplicates.

use foldhash::HashMap;
use omega_cell::{Key, Labels};
use serde_json::Value;

use super::convert::found;
use super::message::{ManifestError, Problem, shown};
use super::tree::Node;
use super::validate::{Findings, check_object, missing_kind};
use super::{Document, Manifest};
use crate::kinds;

pub(super) struct Reader<'a> {
    pub findings: Findings,
    default_namespace: &'a str,
    documents: Vec<Document>,
    first_lines: HashMap<(Key, String), usize>,
    /// Whether the file has any document. An empty list counts, since it is a valid answer from `get`.
    has_content: bool,
}

/// The `kind` and `apiVersion` of an object, or those that a typed list gives its items.
#[derive(Clone, Copy, Default)]
struct Header<'a> {
    kind: Option<&'a str>,
    api_version: Option<&'a str>,
}

impl<'a> Reader<'a> {
    pub fn new(default_namespace: &'a str) -> Self {
        Self {
            findings: Findings::default(),
            default_namespace,
            documents: Vec::new(),
            first_lines: HashMap::default(),
            has_content: false,
        }
    }

    pub fn document(&mut self, root: &Node) {
        if !root.is_null() {
            self.has_content = true;
            self.object_or_list(root, Header::default());
        }
    }

    pub fn finish(mut self, file: &str) -> Result<Manifest, ManifestError> {
        // An empty file is most often what a failed generator left in a pipe.
        if !self.has_content && self.findings.problems.count() == 0 {
            self.findings.problems.push(Problem::new(0, "", "there is no object in this file", "check what wrote it"));
        }
        self.findings.problems.into_result(file)?;
        Ok(Manifest { documents: self.documents, warnings: self.findings.warnings.finish(file) })
    }

    fn object_or_list(&mut self, root: &Node, inherited: Header) {
        if root.entries().is_none() {
            let remedy = match root.items() {
                Some(_) => "put the list under items:, or separate the objects with ---",
                None => "start with apiVersion: and kind:, each with a space after the colon",
            };
            let problem = format!("expected an object, found {}", found(root));
            self.findings.problems.push(Problem::new(root.line, "", problem, remedy));
            return;
        }
        let header = Header {
            kind: root.non_empty_text("kind").or(inherited.kind),
            api_version: root.non_empty_text("apiVersion").or(inherited.api_version),
        };
        // A custom kind may end in `List` too, but then it has a name.
        let is_named = root.get("metadata").is_some_and(|metadata| metadata.get("name").is_some());
        match header.kind {
            Some("List") => self.list(root, Header::default()),
            Some(kind) if kind.ends_with("List") && !is_named => {
                self.list(root, Header { kind: kind.strip_suffix("List"), ..header });
            }
            Some(kind) => {
                if let Some(document) =
                    check_object(root, kind, header.api_version, self.default_namespace, &mut self.findings)
                {
                    self.keep(document);
                }
            }
            None if root.entries().into_iter().flatten().any(|(key, _)| key == "items") => {
                self.list(root, Header::default());
            }
            None => self.findings.refuse(root, &missing_kind()),
        }
    }

    fn list(&mut self, root: &Node, for_items: Header) {
        for (key, value) in root.entries().into_iter().flatten() {
            match (key.as_ref(), value.items()) {
                ("apiVersion" | "kind" | "metadata", _) => {}
                ("items", Some(items)) => {
                    for item in items {
                        if !self.findings.problems.is_full() {
                            self.object_or_list(item, for_items);
                        }
                    }
                }
                ("items", None) if value.is_null() => {}
                _ => {
                    let remedy = "a list holds its objects under items:, each after \"- \"";
                    self.findings.problems.push(Problem::new(
                        value.line,
                        &shown(key),
                        "this is not part of a list",
                        remedy,
                    ));
                }
            }
        }
    }

    fn keep(&mut self, document: Document) {
        let Document { draft, line, .. } = &document;
        if !draft.generate_name {
            let identity = (draft.key.clone(), document.custom_group());
            if let Some(first_line) = self.first_lines.get(&identity) {
                let problem = format!("{} is defined twice, on lines {first_line} and {line}", draft.key);
                self.findings.problems.push(Problem::new(*line, "metadata.name", problem, "rename or remove one"));
                return;
            }
            self.first_lines.insert(identity, *line);
        }
        self.documents.push(document);
    }
}

impl Document {
    /// Returns the API group of a custom kind, or an empty string for any other. Two groups may have a kind of the same
    /// name.
    #[doc(hidden)]
    pub fn custom_group(&self) -> String {
        if kinds::find(&self.draft.key.kind).is_some() {
            return String::new();
        }
        kinds::group_of(self.draft.body.to_value()["apiVersion"].as_str().unwrap_or_default()).into()
    }
}

/// Reads a map of labels or annotations.
pub fn labels(map: &Value) -> Labels {
    map.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key, value.as_str()?))).collect()
}
