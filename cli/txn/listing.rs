//! Transactions as rows of a table, or as lines of JSON.

use omega_core::{Edit, Entry, GroupEntry, Key, Step};
use serde_json::{Value, json};

use crate::output::text::shortened;
use crate::output::{self, Screen, Table};

const MAX_EDITS_IN_A_ROW: usize = 4;
const MAX_VALUE_CHARS_IN_A_ROW: usize = 40;

/// Formats an edit like `spec.replicas: 1 -> 5`.
pub fn edit_line(edit: &Edit, max_value_chars: usize) -> String {
    let shown = |value: &Value| match value {
        Value::Null => "<none>".into(),
        value => shortened(&value.to_string(), max_value_chars),
    };
    format!("{}: {} -> {}", edit.field, shown(&edit.before), shown(&edit.after))
}

/// Returns what the transaction did to one object, or tried to. A subject without a namespace matches any.
fn steps_on<'a>(entry: &'a Entry, subject: &Key) -> Vec<(GroupEntry<'a>, Step<'a>)> {
    let is_subject = |key: &Key| {
        key.name == subject.name
            && key.kind.eq_ignore_ascii_case(&subject.kind)
            && (subject.namespace.is_empty() || key.namespace == subject.namespace)
    };
    let steps = entry.groups().flat_map(|group| group.steps().into_iter().map(move |step| (group, step)));
    steps.filter(|(_, step)| step.object.is_some_and(is_subject)).collect()
}

fn clause(group: GroupEntry, step: &Step) -> String {
    if let Some(refusal) = group.refusal() {
        return omega_api::text::refused(step, refusal);
    }
    let edits = if matches!(step.action, "update" | "status") { step.edits() } else { Vec::new() };
    let shown = edits.iter().take(MAX_EDITS_IN_A_ROW).map(|edit| edit_line(edit, MAX_VALUE_CHARS_IN_A_ROW));
    let more = (edits.len() > MAX_EDITS_IN_A_ROW).then(|| format!("{} more", edits.len() - MAX_EDITS_IN_A_ROW));
    let fields = shown.chain(more).collect::<Vec<_>>().join(", ");
    if fields.is_empty() { step.to_string() } else { format!("{step} ({fields})") }
}

/// Formats transactions as rows that line up with those before them. With a subject, each row says only what happened
/// to that object.
pub struct Listing {
    subject: Option<Key>,
    screen: Screen,
    table: Table,
    has_heading: bool,
}

impl Listing {
    pub fn new(subject: Option<Key>) -> Listing {
        Listing { subject, screen: Screen::of_stdout(), table: Table::default(), has_heading: false }
    }

    pub fn rows<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> String {
        for entry in entries {
            if !std::mem::replace(&mut self.has_heading, true) {
                self.table.row(["REVISION", "TIME", "AUTHOR", "VERDICT", "SUMMARY"]);
            }
            let (stamp, (verdict, summary)) = (entry.stamp(), self.outcome(entry));
            let (revision, author) = (stamp.revision().to_string(), stamp.author().to_string());
            self.table.row([revision, self.screen.time(stamp.time()), author, verdict.into(), summary]);
        }
        self.table.take()
    }

    fn outcome(&self, entry: &Entry) -> (&'static str, String) {
        let Some(subject) = &self.subject else { return (entry.verdict(), entry.summary()) };
        let steps = steps_on(entry, subject);
        let refused = steps.iter().filter(|(group, _)| group.refusal().is_some()).count();
        let clauses: Vec<String> = steps.iter().map(|(group, step)| clause(*group, step)).collect();
        (omega_api::text::verdict(refused, steps.len()), clauses.join(", "))
    }

    /// Returns an entry as JSON. With a subject, its `edits` are the fields of that object which the transaction
    /// changed.
    pub fn json(&self, entry: &Entry) -> Value {
        let mut item = entry.to_json(false);
        if let Some(subject) = &self.subject {
            item["edits"] = json!(Vec::from_iter(steps_on(entry, subject).iter().flat_map(|(_, step)| step.edits())));
        }
        item
    }

    pub fn json_line(&self, entry: &Entry) -> String {
        output::escape_json(&self.json(entry).to_string())
    }
}
