//! Turns a file's bytes into text: UTF-8, or the UTF-16 that Windows shells write with a byte-order mark.

use std::borrow::Cow;

use super::message::Problem;

/// A byte-order mark in the middle of the text, which is left by joining two files that each start with one.
const MARK_AFTER_NEWLINE: &str = "\n\u{feff}";

pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // The parser would take a zero byte for the end of the file and drop the rest.
    if let Some(offset) = text.find(|it| it == '\0' || (is_malformed && it == char::REPLACEMENT_CHARACTER)) {
        let line = count_newlines(&text.as_bytes()[..offset]) + 1;
        let problem = "this is neither UTF-8 text nor UTF-16 with a byte-order mark";
        return Err(Problem::new(line, "", problem, "save the file as UTF-8"));
    }
    Ok(if text.contains(MARK_AFTER_NEWLINE) { text.replace(MARK_AFTER_NEWLINE, "\n").into() } else { text })
}

pub(super) fn count_newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}
