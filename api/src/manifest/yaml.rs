//! Prints JSON values as block-style YAML.

use std::fmt::Write;

use serde_json::Value;

use super::scalar;

const INDENT: usize = 2;
/// YAML allows an ordinary key 1,024 characters; a longer one needs the explicit `? key` form.
const MAX_IMPLICIT_KEY_BYTES: usize = 1000;

/// Writes a value as YAML that reads back as the same value, here and in YAML 1.1 readers such as `kubectl`.
///
/// ```
/// let value = serde_json::json!({"args": ["sleep", "010"], "replicas": 2});
/// assert_eq!(omega_client::manifest::to_yaml(&value), "args:\n- sleep\n- \"010\"\nreplicas: 2\n");
/// ```
pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    write_value(&mut out, value, 0);
    out
}

/// Continues the current line, and indents any further ones by `indent`.
fn write_value(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            for (index, (key, value)) in entries.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                write_entry(out, key, value, indent);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write_value(out, item, indent + INDENT);
            }
        }
        Value::String(text) if fits_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                pad(out, if line.is_empty() { 0 } else { indent.max(INDENT) });
                out.push_str(line);
                out.push('\n');
            }
        }
        Value::String(text) => {
            write_text(out, text);
            out.push('\n');
        }
        _ => {
            out.push_str(&value.to_string());
            out.push('\n');
        }
    }
}

fn write_entry(out: &mut String, key: &str, value: &Value, indent: usize) {
    let start = out.len();
    write_text(out, key);
    if out.len() - start > MAX_IMPLICIT_KEY_BYTES {
        out.insert_str(start, "? ");
        out.push('\n');
        pad(out, indent);
    }
    let (starts_new_line, inner_indent) = match value {
        Value::Object(entries) => (!entries.is_empty(), indent + INDENT),
        Value::Array(items) => (!items.is_empty(), indent),
        _ => (false, indent + INDENT),
    };
    out.push_str(if starts_new_line { ":\n" } else { ": " });
    pad(out, if starts_new_line { inner_indent } else { 0 });
    write_value(out, value, inner_indent);
}

fn write_text(out: &mut String, text: &str) {
    if fits_unquoted(text) {
        out.push_str(text);
        return;
    }
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            _ if is_printable(character) => out.push(character),
            _ => write!(out, "\\u{:04x}", u32::from(character)).expect("a string accepts any write"),
        }
    }
    out.push('"');
}

/// Whether the text needs no quotes. It errs towards quoting, since YAML 1.1 finds numbers, dates and times in many
/// words that start with a digit.
fn fits_unquoted(text: &str) -> bool {
    let unit = text.trim_start_matches(|character: char| character.is_ascii_digit());
    let is_quantity = matches!(unit, "m" | "k" | "M" | "G" | "T" | "Ki" | "Mi" | "Gi" | "Ti");
    (is_quantity || text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/'))
        && text.chars().all(|character| character.is_ascii_alphanumeric() || " -_./:=@+,()".contains(character))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !scalar::is_null(text)
        && scalar::boolean(text).is_none()
}

/// Whether the text can be a block scalar. Leading and trailing white space would need indicators that are harder to
/// read than quotes.
fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && !text.lines().any(|line| line.ends_with(' '))
        && text.chars().all(|character| character == '\n' || is_printable(character))
}

/// Whether the character needs no escape. Those that a terminal acts on do, as do those that some YAML readers take for
/// a line break or refuse.
fn is_printable(character: char) -> bool {
    let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let troubles_readers = matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    !(character.is_control() || reorders_text || troubles_readers)
}

fn pad(out: &mut String, spaces: usize) {
    out.extend(std::iter::repeat_n(' ', spaces));
}
