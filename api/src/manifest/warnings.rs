//! Gathers a file's warnings, so that each thing is said once however many objects it applies to.

use std::collections::BTreeMap;

use foldhash::HashSet;
use omega_cell::Invalid;

use super::message::Warning;
use super::schema::Gap;

/// Bounds the warnings whose number the file decides. Those for gaps are bounded by the schema.
const MAX_SINGLE_WARNINGS: usize = 100;

#[derive(Default)]
pub(super) struct Warnings {
    singles: Vec<Warning>,
    said: HashSet<String>,
    /// The fields that have each gap, in the order in which they were met.
    gaps: BTreeMap<Gap, Vec<GapField>>,
}

/// A field that has a gap, at the place where it was first met.
struct GapField {
    name: String,
    line: usize,
    path: String,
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

    /// Notes that the field `name` in `parent` has a gap. `path` leads to it from the object's root.
    pub fn gap(&mut self, gap: Gap, line: usize, path: String, parent: &'static str, name: &'static str) {
        // These parents say nothing that the name does not, and dropping them merges repeats.
        let name = if matches!(parent, "" | "spec" | "containers") { name.into() } else { format!("{parent}.{name}") };
        let fields = self.gaps.entry(gap).or_default();
        if fields.iter().all(|known| known.name != name) {
            fields.push(GapField { name, line, path });
        }
    }

    /// Returns the warnings for a caller that has no file. Each field with a gap gets its own, with its path.
    pub fn without_lines(self) -> Vec<Invalid> {
        let mut warnings = self.singles;
        for (gap, fields) in self.gaps {
            let (problem, remedy) = gap.wording();
            warnings.extend(fields.iter().map(|field| Warning::new(field.line, &field.path, problem, remedy)));
        }
        warnings.into_iter().map(Warning::without_line).collect()
    }

    /// Returns the warnings of a file in line order. All the fields with one gap share a warning.
    pub fn finish(self, file: &str) -> Vec<Warning> {
        let grouped = self.gaps.into_iter().map(|(gap, fields)| {
            let first_line = fields.first().map_or(0, |field| field.line);
            let located =
                |GapField { name, line, .. }| if line == first_line { name } else { format!("{name} (line {line})") };
            let (problem, remedy) = gap.wording();
            // These names are the schema's own, and the list must never be cut short.
            let field = fields.into_iter().map(located).collect::<Vec<_>>().join(", ");
            Warning { field, ..Warning::new(first_line, "", problem, remedy) }
        });
        let mut warnings: Vec<_> = self.singles.into_iter().chain(grouped).map(|each| each.in_file(file)).collect();
        warnings.sort_by_key(|warning| warning.line);
        warnings
    }
}

/// If a valid quantity is surely a mistake, returns what it means and what was probably meant.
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
