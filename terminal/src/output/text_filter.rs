//! Makes a stream of any bytes safe for a terminal.

use super::text::printable;

/// A filter that passes line ends and tabs, and escapes other control characters and bytes that are not UTF-8.
#[derive(Default)]
pub struct TextFilter {
    /// The start of a character, or a carriage return, whose meaning the next piece decides.
    held: Vec<u8>,
}

impl TextFilter {
    pub fn pass(&mut self, piece: &[u8]) -> String {
        let mut bytes = [&self.held, piece].concat();
        let unfinished = match bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len()) {
            0 => usize::from(bytes.ends_with(b"\r")),
            length => length,
        };
        self.held = bytes.split_off(bytes.len() - unfinished);
        spelt_out(&bytes)
    }

    pub fn finish(self) -> String {
        spelt_out(&self.held)
    }
}

fn spelt_out(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for run in chunk.valid().replace("\r\n", "\n").split_inclusive(['\n', '\t']) {
            let words = run.trim_end_matches(['\n', '\t']);
            text += &(printable(words) + &run[words.len()..]);
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_same_text_wherever_the_pieces_end() {
        let bytes = b"a\tb\r\n\x1b[2J\xc3\xa9\xc2\x9b\xff\rc\n\xe2\x82";
        for size in 1..=bytes.len() {
            let mut filter = TextFilter::default();
            let text: String = bytes.chunks(size).map(|piece| filter.pass(piece)).collect();
            assert_eq!(text + &filter.finish(), "a\tb\n\\u{1b}[2Jé\\u{9b}\\xff\\rc\n\\xe2\\x82", "{size}");
        }
    }
}
