//! Rows in aligned columns.

use omega_api::text::printable;
use unicode_width::UnicodeWidthStr;

const GAP: usize = 3;

/// Lays out rows. It remembers its widths, so that rows that come later line up with those already printed.
#[derive(Default)]
pub struct Table {
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Adds a row. An empty cell shows as `<none>`, so that every row has the same number of words up to its last
    /// column.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let shown = |cell: &str| if cell.is_empty() { "<none>".into() } else { printable(cell) };
        let row: Vec<String> = cells.into_iter().map(|cell| shown(cell.as_ref())).collect();
        self.widths.resize(self.widths.len().max(row.len()), 0);
        self.widths.iter_mut().zip(&row).for_each(|(width, cell)| *width = cell.width().max(*width));
        self.rows.push(row);
    }

    /// Returns how many rows [`Table::take`] would return.
    pub fn pending(&self) -> usize {
        self.rows.len()
    }

    /// Returns the rows added since the last call.
    pub fn take(&mut self) -> String {
        let mut text = String::new();
        for row in self.rows.drain(..) {
            let mut padding = 0;
            for (cell, width) in row.iter().zip(&self.widths) {
                text.extend(std::iter::repeat_n(' ', padding));
                text += cell;
                padding = width - cell.width() + GAP;
            }
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_rows_line_up_with_earlier_ones() {
        let mut table = Table::default();
        table.row(["NAME", "NODE"]);
        table.row(["long\tname", ""]);
        assert_eq!(table.take(), "NAME         NODE\nlong\\tname   <none>\n");
        table.row(["a", "n1"]);
        assert_eq!(table.take(), "a            n1\n");
    }
}
