//! Gathers a file's warnings, so that each thing is said once however many objects it applies to.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::message::Warning;
use super::schema::Gap;

/// Bounds the warnings whose number the file decides. Those for gaps are bounded by the schema.
const MAX_SINGLE_WARNINGS: usize = 100;

#[derive(Default)]
pub(super) struct Warnings {
    singles: Vec<Warning>,
    said: HashSet<String>,
    gaps: BTreeMap<Gap, Fields>,
}

struct Fields {
    first_line: usize,
    /// Each name with its parent's, in the order met.
    names: Vec<(&'static str, &'static str)>,
}

impl Warnings {
    /// Adds a warning, unless one with the same problem was given already.
    pub fn once(&mut self, warning: Warning) {
        if self.singles.len() > MAX_SINGLE_WARNINGS || !self.said.insert(warning.problem.clone()) {
            return;
        }
        self.singles.push(if self.singles.len() < MAX_SINGLE_WARNINGS {
            warning
        } else {
            Warning::new(warning.line, "", "further warnings are left out", "split the file to see them")
        });
    }

    pub fn gap(&mut self, gap: Gap, line: usize, parent: &'static str, name: &'static str) {
        // These parents say nothing that the name does not, and dropping them merges repeats.
        let parent = if matches!(parent, "spec" | "containers") { "" } else { parent };
        let fields = self.gaps.entry(gap).or_insert(Fields { first_line: line, names: Vec::new() });
        if !fields.names.contains(&(parent, name)) {
            fields.names.push((parent, name));
        }
    }

    pub fn finish(self, file: &str) -> Vec<Warning> {
        let grouped = self.gaps.into_iter().map(|(gap, fields)| {
            let dotted = |&(parent, name): &(&str, &str)| match parent {
                "" => name.to_owned(),
                _ => format!("{parent}.{name}"),
            };
            let (problem, remedy) = gap.wording();
            // These names are the schema's own, and the list must never be cut short.
            let field = fields.names.iter().map(dotted).collect::<Vec<_>>().join(", ");
            Warning { field, ..Warning::new(fields.first_line, "", problem, remedy) }
        });
        let mut warnings: Vec<_> = self.singles.into_iter().chain(grouped).map(|each| each.in_file(file)).collect();
        warnings.sort_by_key(|warning| warning.line);
        warnings
    }
}

/// For a valid quantity that is surely a slip: what it means, and what was probably meant.
pub(super) fn mistaken_quantity(resource: &str, text: &str) -> Option<(&'static str, String)> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let amount: f64 = number.parse().ok().filter(|&amount| amount > 0.0)?;
    let counts_bytes = resource == "memory" || resource.ends_with("storage");
    let counts_cores = resource == "cpu";
    match suffix {
        // Kubernetes itself prints fractional sizes such as 1.1Gi in thousandths, and those are no slip.
        "m" if counts_bytes && amount < 1e6 => Some(("is in thousandths of a byte", format!("{number}Mi"))),
        "" if counts_bytes && amount < 64.0 => Some(("is in bytes", format!("{number}Gi"))),
        "" if counts_bytes && amount < 65_536.0 => Some(("is in bytes", format!("{number}Mi"))),
        "M" | "Mi" if counts_cores => Some(("is in millions of cores", format!("{number}m"))),
        "G" | "Gi" if counts_cores => Some(("is in billions of cores", number.to_owned())),
        _ => None,
    }
}
