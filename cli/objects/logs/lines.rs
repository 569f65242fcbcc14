//! Cuts a log into whole lines, so that several can share one output.

/// A longer line is broken, so that one that never ends is not kept whole.
const MAX_LINE_BYTES: usize = 256 << 10;

pub struct Lines {
    prefix: String,
    unfinished: Vec<u8>,
}

impl Lines {
    pub fn new(prefix: String) -> Lines {
        Lines { prefix, unfinished: Vec::new() }
    }

    /// Adds a piece of the log, and returns the lines that it completes.
    pub fn pass(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend(part);
            if part.ends_with(b"\n") || self.unfinished.len() > MAX_LINE_BYTES {
                self.end_line(&mut lines);
            }
        }
        lines
    }

    pub fn finish(mut self) -> Vec<u8> {
        let mut line = Vec::new();
        if !self.unfinished.is_empty() {
            self.end_line(&mut line);
        }
        line
    }

    fn end_line(&mut self, lines: &mut Vec<u8>) {
        lines.extend(self.prefix.as_bytes());
        lines.append(&mut self.unfinished);
        if !lines.ends_with(b"\n") {
            lines.push(b'\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_whole_lines_wherever_the_pieces_end() {
        let bytes = b"one\n\ntwo\nthr";
        for size in 1..=bytes.len() {
            let mut lines = Lines::new("> ".into());
            let mut passed: Vec<Vec<u8>> = bytes.chunks(size).map(|piece| lines.pass(piece)).collect();
            passed.push(lines.finish());
            assert!(passed.iter().all(|it| it.is_empty() || it.ends_with(b"\n")), "{size}");
            assert_eq!(passed.concat(), b"> one\n> \n> two\n> thr\n");
        }
    }

    #[test]
    fn breaks_a_line_that_never_ends() {
        let mut lines = Lines::new(String::new());
        assert!(lines.pass(&vec![b'a'; MAX_LINE_BYTES]).is_empty());
        assert!(lines.pass(b"b").ends_with(b"ab\n") && lines.finish().is_empty());
    }
}
