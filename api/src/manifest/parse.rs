//! Builds one tree for each document in a YAML or JSON text, within bounds that a hostile file cannot stretch.

use std::borrow::Cow;

use foldhash::{HashMap, HashMapExt, HashSet};
use granit_parser::{ErrorKind, Event, Parser, ScanError, StrInput, Tag};
use omega_cell::limits::{MAX_NESTING, MAX_OBJECT_BYTES};
use serde_json::value::RawValue;

use super::encoding::count_newlines;
use super::message::{Problem, Problems, shown};
use super::tree::{Content, Entry, Node};

/// Stops a huge object before it fills memory. The exact limit is checked on the finished object; this one leaves
/// room for the status and server-set metadata that are dropped on the way.
const MAX_WRITTEN_OBJECT_BYTES: usize = 2 * MAX_OBJECT_BYTES;
/// The most bytes that all the aliases of one file may expand to, so that a small file cannot become a large job.
const MAX_ALIASED_BYTES: usize = 16 << 20;
/// Bounds the memory for a list of objects, which is held whole because its `kind` may come last.
const MAX_VALUES_PER_DOCUMENT: usize = 5_000_000;
/// A separator and a pair of quotes or brackets: roughly what JSON adds to each value.
const PUNCTUATION_BYTES: usize = 3;
const COMMENT_REMEDY: &str = "start a comment with #";

/// Yields the documents of a text one at a time, so only one tree is in memory.
pub(super) struct Documents<'text> {
    text: &'text str,
    parser: Parser<'text, StrInput<'text>>,
    /// The text after the piece that `parser` reads.
    unread: &'text str,
    lines_before_piece: usize,
    lines_before_unread: usize,
    anchors: HashMap<usize, Measured<'text>>,
    aliased_bytes: usize,
    values_in_document: usize,
}

/// A node with its size and height once every alias in it is expanded.
#[derive(Clone)]
struct Measured<'text> {
    node: Node<'text>,
    bytes: usize,
    height: usize,
}

/// Where a node stands. The limits are for each object, so they start afresh at each of a document's `items`.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Root,
    Items,
    Depth(usize),
}

impl Place {
    fn depth(self) -> usize {
        match self {
            Place::Root | Place::Items => 0,
            Place::Depth(depth) => depth,
        }
    }

    fn inside(self) -> Place {
        if self == Place::Items { Place::Depth(0) } else { Place::Depth(self.depth() + 1) }
    }
}

impl<'text> Documents<'text> {
    pub fn new(text: &'text str) -> Self {
        Self {
            text,
            parser: parser(""),
            unread: text,
            lines_before_piece: 0,
            lines_before_unread: 0,
            anchors: HashMap::new(),
            aliased_bytes: 0,
            values_in_document: 0,
        }
    }

    /// Returns the next document. Problems that leave the rest readable go to `problems`; an `Err` ends the file.
    pub fn next(&mut self, problems: &mut Problems) -> Result<Option<Node<'text>>, Problem> {
        loop {
            match self.event()? {
                (Event::StreamEnd { .. }, _) if self.unread.trim_ascii_start().is_empty() => return Ok(None),
                (Event::StreamEnd { .. }, _) => self.start_next_piece(),
                (event, line) if event.is_node() => {
                    let root = self.node(event, line, Place::Root, problems)?.node;
                    self.anchors.clear();
                    self.values_in_document = 0;
                    return Ok(Some(root));
                }
                _ => {}
            }
        }
    }

    /// JSON objects may follow one another with no `---` between, which YAML forbids, so each is parsed by itself.
    fn start_next_piece(&mut self) {
        let trimmed = self.unread.trim_ascii_start();
        let mut values = serde_json::Deserializer::from_str(trimmed).into_iter::<&RawValue>();
        let is_json = trimmed.starts_with('{') && matches!(values.next(), Some(Ok(_)));
        let (blank, from_piece) = self.unread.split_at(if is_json { self.unread.len() - trimmed.len() } else { 0 });
        let (piece, unread) = from_piece.split_at(if is_json { values.byte_offset() } else { from_piece.len() });
        self.lines_before_piece = self.lines_before_unread + count_newlines(blank.as_bytes());
        self.lines_before_unread = self.lines_before_piece + count_newlines(piece.as_bytes());
        self.parser = parser(piece);
        self.unread = unread;
    }

    fn event(&mut self) -> Result<(Event<'text>, usize), Problem> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.lines_before_piece + span.start.line())),
            Some(Err(error)) => Err(syntax_error(&error, self.text, self.lines_before_piece + error.marker().line())),
            None => Ok((Event::stream_end(), self.lines_before_unread + 1)),
        }
    }

    fn node(
        &mut self,
        event: Event<'text>,
        line: usize,
        place: Place,
        problems: &mut Problems,
    ) -> Result<Measured<'text>, Problem> {
        self.values_in_document += 1;
        if self.values_in_document > MAX_VALUES_PER_DOCUMENT {
            let problem = format!("this list holds more than the limit of {MAX_VALUES_PER_DOCUMENT} keys and values");
            return Err(Problem::new(line, "", problem, "split it, or separate its objects with ---"));
        }
        let anchor = event.anchor_id();
        let tagged_as_text = event.tag().map_or(Ok(false), |tag| is_text_tag(tag, line))?;
        let measured = match event {
            Event::Scalar { value, style, .. } => {
                let value = if style.is_omitted() { Cow::Borrowed("") } else { value };
                let bytes = value.len() + PUNCTUATION_BYTES;
                let is_word = style.is_plain() && !tagged_as_text;
                let content = if is_word { Content::Word(value) } else { Content::Text(value) };
                Measured { node: Node { line, content }, bytes, height: 0 }
            }
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, line, place)?,
            _ if place.depth() >= MAX_NESTING => return Err(too_deep(line)),
            Event::SequenceStart { .. } => self.list(line, place, problems)?,
            Event::MappingStart { .. } => self.map(line, place, problems)?,
            _ => return Err(Problem::new(line, "", "a value is missing", "complete the document")),
        };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, measured.clone());
        }
        Ok(measured)
    }

    fn alias(&mut self, anchor: usize, line: usize, place: Place) -> Result<Measured<'text>, Problem> {
        let Some(mut target) = self.anchors.get(&anchor).cloned() else {
            return Err(Problem::new(line, "", "this alias is inside the value that it names", "write the value out"));
        };
        self.aliased_bytes += target.bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            let problem = format!("aliases expand to more than the limit of {} MiB", MAX_ALIASED_BYTES >> 20);
            return Err(Problem::new(line, "", problem, "use fewer aliases or split the file"));
        }
        if place.depth() + target.height > MAX_NESTING {
            return Err(too_deep(line));
        }
        target.node.line = line;
        Ok(target)
    }

    fn list(&mut self, line: usize, place: Place, problems: &mut Problems) -> Result<Measured<'text>, Problem> {
        let (mut items, mut bytes, mut height) = (Vec::new(), PUNCTUATION_BYTES, 0);
        loop {
            let (event, item_line) = self.event()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                let node = Node { line, content: Content::List(items.into()) };
                return Ok(Measured { node, bytes, height: height + 1 });
            }
            let item = self.node(event, item_line, place.inside(), problems)?;
            bytes += item.bytes;
            height = height.max(item.height);
            if place != Place::Items {
                check_size(bytes, item_line)?;
            }
            items.push(item.node);
        }
    }

    fn map(&mut self, line: usize, place: Place, problems: &mut Problems) -> Result<Measured<'text>, Problem> {
        let (mut entries, mut merged, mut bytes, mut height) = (Vec::new(), Vec::new(), PUNCTUATION_BYTES, 0);
        loop {
            let (event, key_line) = self.event()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break;
            }
            let key = self.node(event, key_line, place.inside(), problems)?;
            // YAML would take such a comment for the start of the next key.
            if key.node.word().is_some_and(|word| word.starts_with("// ") || word.starts_with("/* ")) {
                return Err(Problem::new(key_line, "", "this is not a comment in YAML or JSON", COMMENT_REMEDY));
            }
            let is_merge = key.node.word() == Some("<<");
            let (Content::Word(name) | Content::Text(name)) = key.node.content else {
                let remedy = "if this is a {{ template }}, render it first; if it is text, put it in quotes";
                return Err(Problem::new(key_line, "", "a key here is a list or a mapping", remedy));
            };
            let (event, _) = self.event()?;
            let holds_objects = place == Place::Root && name == "items" && matches!(event, Event::SequenceStart { .. });
            let value_place = if holds_objects { Place::Items } else { place.inside() };
            let value = self.node(event, key_line, value_place, problems)?;
            bytes += key.bytes + if holds_objects { 0 } else { value.bytes };
            height = height.max(value.height);
            check_size(bytes, key_line)?;
            if is_merge {
                merged.extend(entries_to_merge(&value.node)?);
            } else {
                entries.push((name, value.node));
            }
        }
        let entries = with_merged(without_duplicates(entries, problems), merged);
        Ok(Measured { node: Node { line, content: Content::Map(entries.into()) }, bytes, height: height + 1 })
    }
}

fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    // A block scalar that ends the file gains no newline, which is how Kubernetes reads it.
    let options = granit_parser::options! { emit_comments: false, block_scalar_eof_without_line_feed: true };
    Parser::new_from_str_with_options(text, options)
}

fn is_text_tag(tag: &Tag, line: usize) -> Result<bool, Problem> {
    match tag.core_suffix() {
        Some("str") => Ok(true),
        Some("int" | "float" | "bool" | "null" | "map" | "seq") => Ok(false),
        _ => {
            // The message does not quote the tag, since it may be a password.
            let problem = "a word that starts with ! is a YAML tag, which has no meaning in a manifest";
            Err(Problem::new(line, "", problem, "remove it, or put the whole value in quotes"))
        }
    }
}

fn entries_to_merge<'text>(value: &Node<'text>) -> Result<Vec<Entry<'text>>, Problem> {
    let mut merged = Vec::new();
    for source in value.items().unwrap_or(std::slice::from_ref(value)) {
        let not_a_map = || Problem::new(source.line, "<<", "only mappings can be merged", "write it like <<: *name");
        merged.extend_from_slice(source.entries().ok_or_else(not_a_map)?);
    }
    Ok(merged)
}

fn without_duplicates<'text>(mut entries: Vec<Entry<'text>>, problems: &mut Problems) -> Vec<Entry<'text>> {
    let mut first_lines = HashMap::with_capacity(entries.len());
    entries.retain(|(key, value)| {
        let Some(first_line) = first_lines.get(key) else {
            first_lines.insert(key.clone(), value.line);
            return true;
        };
        let problem = format!("this key is given twice, on lines {first_line} and {}", value.line);
        problems.push(Problem::new(value.line, &shown(key), problem, "keep one, or put --- between two objects"));
        false
    });
    entries
}

/// Adds the entries of merge keys. A mapping's own keys win over merged ones, and an earlier merge over a later one.
fn with_merged<'text>(mut entries: Vec<Entry<'text>>, merged: Vec<Entry<'text>>) -> Vec<Entry<'text>> {
    if !merged.is_empty() {
        let mut taken: HashSet<_> = entries.iter().map(|(key, _)| key.clone()).collect();
        entries.extend(merged.into_iter().filter(|(key, _)| taken.insert(key.clone())));
    }
    entries
}

fn check_size(bytes: usize, line: usize) -> Result<(), Problem> {
    if bytes <= MAX_WRITTEN_OBJECT_BYTES {
        return Ok(());
    }
    let remedy = "make it smaller; an alias counts as all that it stands for";
    Err(Problem::new(
        line,
        "",
        format!("this object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20),
        remedy,
    ))
}

fn too_deep(line: usize) -> Problem {
    Problem::new(line, "", format!("nesting is deeper than the limit of {MAX_NESTING} levels"), "flatten the object")
}

fn syntax_error(error: &ScanError, text: &str, line: usize) -> Problem {
    use ErrorKind::*;
    let remedy = match error.kind() {
        RecursionLimitExceeded => return too_deep(line),
        _ if let Some(remedy) = pasting_accident(text, line) => remedy,
        TabNotAllowed | TabInBlockIndentation | TabInIndentation | TabInPlainScalar | TabAtBlockScalarStart => {
            "indent with spaces, not tabs"
        }
        UnknownAnchor => "define the anchor earlier in the same document, or quote a value that starts with *",
        MappingValueNotAllowed => "check the indentation, and quote a value that holds \": \"",
        UnknownQuotedScalarEscape | InvalidQuotedScalarHexEscape => "double the backslash, or use single quotes",
        UnclosedQuotedScalar | DocumentIndicatorInQuotedScalar | InvalidQuotedScalarIndent => "close the quote",
        UnexpectedCharacter { .. } | MissingAnchorOrAliasName => "put the value in quotes",
        UnclosedFlowCollection { .. } | MismatchedFlowCollectionEnd { .. } | MisplacedFlowCollectionEnd => {
            "check that the brackets pair up"
        }
        ExpectedFlowMappingSeparator | ExpectedFlowSequenceSeparator => "look for a missing comma or bracket",
        _ => "check the indentation and punctuation here and on the line above",
    };
    let column = error.marker().col() + 1;
    Problem::new(line, "", format!("not valid YAML or JSON at column {column}: {}", error.info()), remedy)
}

/// Returns a remedy if the text has debris from a web page or another language. The parser often fails a line later, so
/// this also looks at the line above.
fn pasting_accident(text: &str, line: usize) -> Option<&'static str> {
    text.lines().take(line).skip(line.saturating_sub(2)).find_map(|written| match written.trim_ascii_start() {
        written if written.starts_with("```") => Some("remove the Markdown fence"),
        written if written.starts_with("//") || written.starts_with("/*") => Some(COMMENT_REMEDY),
        written if written.contains('\u{a0}') => Some("replace the non-breaking spaces here or on the line above"),
        _ => None,
    })
}
