//! `$(VAR)` in commands, arguments and environment values, as Kubernetes documents it.

use std::collections::BTreeMap;

/// Variables that double each other would otherwise fill the agent's memory. `exec` takes little more than this.
pub const MAX_EXPANDED_BYTES: usize = 1 << 20;

pub struct Expander {
    pub variables: BTreeMap<String, String>,
    bytes_left: usize,
}

impl Expander {
    pub fn new() -> Expander {
        Expander { variables: BTreeMap::new(), bytes_left: MAX_EXPANDED_BYTES }
    }

    /// Defines a variable whose value is not expanded. It counts against the same bound, and gives `None` beyond that.
    pub fn define(&mut self, name: String, value: String) -> Option<()> {
        self.bytes_left = self.bytes_left.checked_sub(name.len() + value.len())?;
        self.variables.insert(name, value);
        Some(())
    }

    /// Expands `text`: `$$` gives `$`, and an unknown variable stays as written. Returns `None` once all results
    /// together are too long.
    pub fn expand(&mut self, mut text: &str) -> Option<String> {
        let mut result = String::new();
        // This is computed up front, so that many unclosed references do not each scan to the end.
        let tail_without_bracket = text.len() - text.rfind(')').unwrap_or(0);
        while !text.is_empty() {
            let reference = text.strip_prefix("$(").filter(|_| text.len() > tail_without_bracket);
            let (piece, used) = if text.starts_with("$$") {
                ("$", 2)
            } else if let Some((name, _)) = reference.and_then(|rest| rest.split_once(')')) {
                let written = &text[..name.len() + "$()".len()];
                (self.variables.get(name).map_or(written, String::as_str), written.len())
            } else {
                let plain = text.find('$').unwrap_or(text.len()).max(1);
                (&text[..plain], plain)
            };
            self.bytes_left = self.bytes_left.checked_sub(piece.len())?;
            result.push_str(piece);
            text = &text[used..];
        }
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_as_kubernetes_does() {
        for (text, expected) in [
            ("$(A)-$(A)", "1-1"),
            ("$(UNKNOWN) $() $A ${A}", "$(UNKNOWN) $() $A ${A}"),
            ("$$(A) $$$(A) $$", "$(A) $1 $"),
            ("$(NESTED)", "$(A)"),
            ("$(A$(A))", "$(A$(A))"),
            ("é$é$(A) $(A $", "é$é1 $(A $"),
        ] {
            let mut expander = Expander::new();
            expander.variables.extend([("A".into(), "1".into()), ("NESTED".into(), "$(A)".into())]);
            assert_eq!(expander.expand(text).unwrap(), expected);
        }
    }
}
