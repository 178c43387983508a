//! Formats aligned tables for the reports and for `cli`. Cells may hold colour and wide characters.

use unicode_width::UnicodeWidthStr;

/// Formats `rows`. The columns from `first_right_aligned` on are aligned to the right.
pub fn table(rows: &[Vec<String>], first_right_aligned: usize) -> String {
    let width =
        |cell: &str| anstream::adapter::strip_str(cell).map(UnicodeWidthStr::width).sum::<usize>();
    let columns = rows.first().map_or(0, Vec::len);
    let widths: Vec<_> = (0..columns)
        .map(|column| rows.iter().map(|row| width(&row[column])).max().unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, full))| {
            let padding = " ".repeat(full - width(cell));
            if column < first_right_aligned {
                format!("{cell}{padding}")
            } else {
                format!("{padding}{cell}")
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
