//! Turns a file's bytes into text: UTF-8, or the UTF-16 that Windows shells write.

use std::borrow::Cow;

use super::message::Problem;

const BYTE_ORDER_MARK: char = '\u{feff}';
/// What joining two marked files leaves in the middle.
const MARK_AFTER_NEWLINE: &str = "\n\u{feff}";

pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    // Without a mark, UTF-16 shows by the zero half of the first character, which is ASCII in any manifest.
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => Cow::Owned(utf16(bytes, u16::from_le_bytes)?),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => Cow::Owned(utf16(bytes, u16::from_be_bytes)?),
        _ => Cow::Borrowed(str::from_utf8(bytes).map_err(|error| not_text(&bytes[..error.valid_up_to()]))?),
    };
    // The parser would take a zero byte for the end of the file and drop the rest.
    if let Some(offset) = text.find('\0') {
        return Err(not_text(&text.as_bytes()[..offset]));
    }
    if text.starts_with(BYTE_ORDER_MARK) || text.contains(MARK_AFTER_NEWLINE) {
        return Ok(Cow::Owned(text.trim_start_matches(BYTE_ORDER_MARK).replace(MARK_AFTER_NEWLINE, "\n")));
    }
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Problem> {
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let character = character.map_err(|_| not_text(text.as_bytes()))?;
        text.push(character);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(not_text(text.as_bytes())) }
}

pub(super) fn count_newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

fn not_text(before: &[u8]) -> Problem {
    Problem::new(count_newlines(before) + 1, "", "this is not UTF-8 or UTF-16 text", "save the file as UTF-8")
}
