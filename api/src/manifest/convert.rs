//! Checks a tree against the schema and gives each scalar the type that its field calls for.

use omega_cell::{Invalid, format_quantity, parse_quantity};
use serde_json::{Map, Value};

use super::message::{Problem, Problems, Warning, quoted, shown};
use super::restrictions::cannot_enforce;
use super::schema::{Field, Type};
use super::tree::{Content, Entry, Node};
use super::warnings::{Warnings, mistaken_quantity};
use super::{scalar, suggest};

/// Converts one object. The result is complete only if no problem was added.
pub(super) fn convert(
    root: &Node,
    shape: Type,
    warn_of_gaps: bool,
    problems: &mut Problems,
    warnings: &mut Warnings,
) -> Value {
    Converter { problems, warnings, path: Vec::new(), warn_of_gaps, name: "" }.value(root, shape)
}

struct Converter<'a> {
    problems: &'a mut Problems,
    warnings: &'a mut Warnings,
    path: Vec<Step<'a>>,
    /// Whether to warn of gaps: valid fields that do less than in Kubernetes. It is false inside anything that has its
    /// own warning already.
    warn_of_gaps: bool,
    /// The `name` in the object whose field is being converted. In a queue's quota it names the resource.
    name: &'a str,
}

enum Step<'a> {
    Field { name: &'static str, siblings: &'static [Field] },
    Key(&'a str),
    Index(usize),
}

impl<'a> Converter<'a> {
    fn value(&mut self, node: &'a Node, shape: Type) -> Value {
        match (shape, &node.content) {
            _ if self.problems.is_full() => Value::Null,
            (Type::Any, _) => untyped(node),
            (Type::Object(fields), Content::Map(entries)) => self.object(node.line, entries, fields, false),
            (Type::Open(fields), Content::Map(entries)) => self.object(node.line, entries, fields, true),
            (Type::Map(shape), Content::Map(entries)) => self.map(entries, *shape),
            (Type::List(shape), Content::List(items)) => self.list(items, *shape),
            (Type::Text, Content::Word(word)) => self.unquoted_text(node.line, word),
            (Type::Text, Content::Text(text)) => text.as_ref().into(),
            (Type::Quantity, Content::Word(text) | Content::Text(text)) => self.quantity(node.line, text),
            (Type::OneOf(choices), Content::Word(text) | Content::Text(text)) => self.choice(node.line, text, choices),
            (Type::Bool, Content::Word(word)) if let Some(value) = scalar::boolean(word) => value.into(),
            (Type::Int(min, max), Content::Word(word)) if let Some(value) = scalar::whole_number(word) => {
                self.in_range(node.line, word, value, min, max)
            }
            (Type::IntOrText, Content::Word(word)) if let Some(value) = scalar::whole_number(word) => {
                self.in_range(node.line, word, value, 0, i32::MAX.into())
            }
            (Type::IntOrText, Content::Word(text) | Content::Text(text)) => text.as_ref().into(),
            _ => {
                let found = if self.is_in_secret() && node.text().is_some() { "text".into() } else { found(node) };
                let problem = format!("expected {}, found {found}", expected(shape));
                self.refuse(node.line, problem, remedy_for_type(shape, node))
            }
        }
    }

    /// Whether the object being converted is a Secret, recognised by `stringData` among its schema's top-level fields.
    /// Messages must then not quote values, wherever they are: a secret value can be in an annotation, or wherever a
    /// wrong indentation has put it.
    fn is_in_secret(&self) -> bool {
        matches!(self.path.first(), Some(Step::Field { siblings, .. }) if siblings.iter().any(|it| it.name == "stringData"))
    }

    fn object(&mut self, line: usize, entries: &'a [Entry], fields: &'static [Field], open: bool) -> Value {
        let problems_before = self.problems.count();
        let mut object = Map::new();
        let name = entries.iter().find(|(key, _)| key == "name").and_then(|(_, node)| node.text()).unwrap_or("");
        for (key, node) in entries {
            self.name = name;
            match fields.iter().find(|field| field.name == key) {
                Some(field) if is_absent(node, field.shape) => {}
                Some(field) => {
                    object.insert(field.name.into(), self.field(node, field, fields));
                }
                None if open && suggest::near_miss(key, fields.iter().map(|field| field.name)).is_none() => {
                    if !node.is_null() {
                        object.insert(key.to_string(), untyped(node));
                    }
                }
                None => self.unknown_field(node.line, key, fields),
            }
        }
        // A misspelt or misplaced field is usually the missing one, and one message is enough.
        if self.problems.count() == problems_before {
            for field in fields.iter().filter(|field| field.required && !object.contains_key(field.name)) {
                self.path.push(Step::Key(field.name));
                self.refuse(line, "this field is missing", format!("add it, as {}", expected(field.shape)));
                self.path.pop();
            }
        }
        Value::Object(object)
    }

    fn field(&mut self, node: &'a Node, field: &Field, siblings: &'static [Field]) -> Value {
        let warn_of_gaps = self.warn_of_gaps;
        self.warn_of_gaps &= field.gap.is_none();
        let problems_before = self.problems.count();
        let value = self.at(Step::Field { name: field.name, siblings }, node, field.shape);
        self.warn_of_gaps = warn_of_gaps;
        if (field.gap.is_none() && field.refusal.is_none()) || is_honoured(&value, field.honoured) {
            return value;
        }
        if let Some(gap) = field.gap.filter(|_| warn_of_gaps) {
            self.path.push(Step::Key(field.name));
            self.warnings.gap(gap, node.line, self.dotted_path(), self.enclosing_field().0, field.name);
            self.path.pop();
        }
        if let Some(instead) = field.refusal.filter(|_| self.problems.count() == problems_before) {
            let Invalid { problem, remedy, .. } = cannot_enforce(instead);
            self.path.push(Step::Key(field.name));
            self.refuse(node.line, problem, remedy);
            self.path.pop();
        }
        value
    }

    fn unknown_field(&mut self, line: usize, key: &'a str, fields: &[Field]) {
        if !self.problems.is_full() {
            let remedy = suggest::for_unknown_field(key, fields, self.enclosing_field().1);
            self.path.push(Step::Key(key));
            self.refuse(line, "unknown field", remedy);
            self.path.pop();
        }
    }

    fn map(&mut self, entries: &'a [Entry], shape: Type) -> Value {
        // `role:` with nothing after it is how an empty label is written. Dropping it would widen a selector.
        let is_given = |node: &Node| !node.is_null() || (matches!(shape, Type::Text) && node.word() == Some(""));
        // Without a space after the colon, YAML reads `{password:hunter2}` as one key. Messages and the journal show a
        // Secret's keys, which would reveal the password. So such a key is refused without being quoted.
        let is_key = |key: &str| key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if self.is_in_secret()
            && self.path.len() == 1
            && let Some((_, node)) = entries.iter().find(|(key, _)| !is_key(key))
        {
            let problem = "a key here has more than letters, digits, '-', '_' and '.'";
            return self.refuse(node.line, problem, "write key: value, with a space after the colon");
        }
        let given = entries.iter().filter(|(_, node)| is_given(node));
        given.map(|(key, node)| (key.to_string(), self.at(Step::Key(key), node, shape))).collect()
    }

    fn list(&mut self, items: &'a [Node], shape: Type) -> Value {
        let mut list = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            self.path.push(Step::Index(index));
            list.push(match item.is_null() {
                true => self.refuse(item.line, "this item is empty or null", "remove it, or quote it if it is text"),
                false => self.value(item, shape),
            });
            self.path.pop();
        }
        Value::Array(list)
    }

    fn unquoted_text(&mut self, line: usize, word: &str) -> Value {
        if word.starts_with(['\u{201c}', '\u{2018}']) && word.ends_with(['\u{201d}', '\u{2019}']) {
            let problem = "typographic quotes are kept as part of the text";
            self.warn(line, problem.into(), "use straight quotes if they were meant as quoting".into());
        }
        word.into()
    }

    fn quantity(&mut self, line: usize, text: &str) -> Value {
        // A quota writes `requests.cpu` for `cpu`. A weight is counted in thousandths, as CPU is.
        let resource = match self.path.last() {
            Some(&Step::Key(key)) => key.strip_prefix("requests.").or(key.strip_prefix("limits.")).unwrap_or(key),
            Some(Step::Field { name: "weight", .. }) => "cpu",
            Some(Step::Field { name: "sizeLimit", .. }) => "storage",
            _ => self.name,
        };
        let amount = match parse_quantity(resource, text) {
            Ok(amount) => amount,
            Err(invalid) => return self.refuse(line, invalid.problem, invalid.remedy),
        };
        if let Some((meaning, intent)) = mistaken_quantity(resource, text) {
            self.warn(line, format!("{} {meaning}", quoted(text)), format!("did you mean {}?", shown(&intent)));
            return text.into();
        }
        // Each amount gets one spelling, so that writing 0.5 for 500m starts no rollout.
        format_quantity(resource, amount).into()
    }

    fn choice(&mut self, line: usize, text: &str, choices: &[&str]) -> Value {
        if choices.contains(&text) {
            return text.into();
        }
        let remedy = match suggest::closest(text, choices.iter().copied()) {
            Some(choice) => format!("did you mean {choice}?"),
            None => format!("use one of {}", choices.join(", ")),
        };
        self.refuse(line, format!("{} is not a value of this field", quoted(text)), remedy)
    }

    fn in_range(&mut self, line: usize, word: &str, value: i128, min: i64, max: i64) -> Value {
        match i64::try_from(value) {
            Ok(value) if (min..=max).contains(&value) => value.into(),
            _ => self.refuse(line, format!("{} is out of range", shown(word)), format!("use {min} to {max}")),
        }
    }

    fn at(&mut self, step: Step<'a>, node: &'a Node, shape: Type) -> Value {
        self.path.push(step);
        let value = self.value(node, shape);
        self.path.pop();
        value
    }

    /// Returns the name of the field whose value is being converted, and the fields that may stand beside it.
    fn enclosing_field(&self) -> (&'static str, &'static [Field]) {
        let as_field = |step: &Step| match *step {
            Step::Field { name, siblings } => Some((name, siblings)),
            _ => None,
        };
        self.path.iter().rev().find_map(as_field).unwrap_or_default()
    }

    fn refuse(&mut self, line: usize, problem: impl AsRef<str>, remedy: impl AsRef<str>) -> Value {
        self.problems.push(Problem::new(line, &self.dotted_path(), problem, remedy));
        Value::Null
    }

    fn warn(&mut self, line: usize, problem: String, remedy: String) {
        self.warnings.once(Warning::new(line, &self.dotted_path(), problem, remedy));
    }

    fn dotted_path(&self) -> String {
        let steps = self.path.iter().map(|step| match step {
            Step::Field { name, .. } | Step::Key(name) => format!(".{}", shown(name)),
            Step::Index(index) => format!("[{index}]"),
        });
        steps.collect::<String>().replacen('.', "", 1)
    }
}

/// Converts a subtree that no schema describes.
pub(super) fn untyped(node: &Node) -> Value {
    match &node.content {
        Content::Word(word) => scalar::untyped(word),
        Content::Text(text) => text.as_ref().into(),
        Content::List(items) => items.iter().map(untyped).collect(),
        Content::Map(entries) => entries.iter().map(|(key, node)| (key.to_string(), untyped(node))).collect(),
    }
}

fn is_absent(node: &Node, shape: Type) -> bool {
    match shape {
        Type::ServerSet => true,
        // Generators write an unset choice as "".
        Type::OneOf(_) if node.text() == Some("") => true,
        _ => node.is_null(),
    }
}

/// Whether `value` is among the `honoured` ones, or asks for nothing, like `securityContext: {}`.
fn is_honoured(value: &Value, honoured: &[&str]) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty() || honoured.contains(&text.as_str()),
        // A mapping in a list asks for something by being there, even if it is empty.
        Value::Array(items) => items.iter().all(|item| !item.is_object() && is_honoured(item, honoured)),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Number(_) => honoured.contains(&value.to_string().as_str()),
    }
}

fn expected(shape: Type) -> String {
    match shape {
        Type::Any | Type::ServerSet => "any value",
        Type::Text => "text",
        Type::Bool => "true or false",
        Type::Int(..) => "a whole number",
        Type::IntOrText => "a number or text",
        Type::Quantity => "a quantity",
        Type::OneOf(choices) => return format!("one of {}", choices.join(", ")),
        Type::List(_) => "a list",
        Type::Map(_) | Type::Object(_) | Type::Open(_) => "a mapping",
    }
    .into()
}

/// Describes a node for the "found ..." part of a message.
pub(super) fn found(node: &Node) -> String {
    match &node.content {
        Content::Word(word) => quoted(word),
        Content::Text(text) => format!("the text {}", quoted(text)),
        Content::List(_) => "a list".into(),
        Content::Map(_) => "a mapping".into(),
    }
}

fn remedy_for_type(shape: Type, node: &Node) -> &'static str {
    match (shape, &node.content) {
        (Type::Int(..), Content::Text(text)) if scalar::whole_number(text).is_some() => "remove the quotes",
        (Type::Bool, Content::Text(text)) if scalar::boolean(text).is_some() => "remove the quotes",
        (Type::Int(..), _) => "write it in digits, like 3",
        (Type::Bool, _) => "write true or false",
        (Type::List(_), Content::Map(_)) => "start each item with \"- \"",
        (Type::List(_), _) => "write it like [first, second], or one item to a line after \"- \"",
        (Type::Map(_) | Type::Object(_) | Type::Open(_), Content::List(_)) => "remove the \"- \" before its keys",
        (Type::Map(_) | Type::Object(_) | Type::Open(_), _) => "write key: value, with a space after the colon",
        (Type::Text, Content::Map(_)) => "put text that holds \": \" or braces in quotes",
        (Type::Text, _) => "give one value, in quotes if it holds brackets",
        _ => "give one value",
    }
}
