//! Lays out the rows under a headline, with labels in one column and text in the next:
//!
//! ```text
//!   tried   /app/lib/liba.dylib    no such file
//!   found   /app/lib/x/liba.dylib  arm64
//! ```

use console::measure_text_width;

use crate::report::Style;

/// The column at which the text beside a label starts.
const TEXT_COLUMN: usize = 10;
/// The number of spaces between a path and its remark.
const GAP: usize = 2;

pub enum RowLine {
    /// Text that is wrapped to the width of the terminal.
    Prose(String),
    /// A command, or anything else that is never wrapped.
    Verbatim(String),
    /// A path and a remark on it, which may be empty.
    Path(String, String),
}

impl From<String> for RowLine {
    fn from(text: String) -> Self {
        Self::Prose(text)
    }
}

/// A label such as `tried` or `fix`, and the lines next to it. A row with no lines is not printed.
pub struct LabeledRow {
    pub label: &'static str,
    pub lines: Vec<RowLine>,
}

impl LabeledRow {
    pub fn new(label: &'static str, lines: impl IntoIterator<Item = impl Into<RowLine>>) -> Self {
        let lines = lines.into_iter().map(Into::into).collect();
        Self { label, lines }
    }
}

pub fn labeled(rows: &[LabeledRow], style: &Style) -> String {
    let all = rows.iter().flat_map(|row| &row.lines);
    let layout = LineLayout::new(all, TEXT_COLUMN, style);
    let mut text = String::new();
    for LabeledRow { label, lines } in rows {
        for (index, line) in lines.iter().enumerate() {
            let label = style.bold(format!("{:7}", if index == 0 { label } else { "" }));
            text += &layout.line(&format!("  {label} "), line);
        }
    }
    text
}

/// Formats unlabeled lines that go directly under a headline.
pub fn list(lines: &[RowLine], style: &Style) -> String {
    let layout = LineLayout::new(lines.iter(), 4, style);
    lines.iter().map(|line| layout.line("    ", line)).collect()
}

struct LineLayout<'a> {
    style: &'a Style,
    indent: usize,
    /// Paths are padded to this width, so that their remarks form a column.
    path_width: usize,
}

impl<'a> LineLayout<'a> {
    fn new<'l>(lines: impl Iterator<Item = &'l RowLine>, indent: usize, style: &'a Style) -> Self {
        /// A longer path would push every remark off the screen.
        const WIDEST_PADDED: usize = 80;
        let mut widths = Vec::new();
        for line in lines {
            if let RowLine::Path(path, remark) = line {
                let (path, remark) = (measure_text_width(path), measure_text_width(remark));
                if path <= WIDEST_PADDED && style.fits(indent + path + GAP + remark) {
                    widths.push((path, remark));
                }
            }
        }
        let path_width = widths.iter().map(|(path, _)| *path).max().unwrap_or(0);
        let mut remarks = widths.iter().map(|(_, remark)| remark);
        let all_fit = remarks.all(|remark| style.fits(indent + path_width + GAP + remark));
        Self {
            style,
            indent,
            path_width: if all_fit { path_width } else { 0 },
        }
    }

    /// Formats one line after `lead`, which must be `indent` columns wide. A remark that does not
    /// fit next to its path goes below it.
    fn line(&self, lead: &str, line: &RowLine) -> String {
        let (style, hang) = (self.style, self.indent + 2);
        match line {
            RowLine::Prose(text) => style.prose(&format!("{lead}{}", text.trim_end()), hang),
            RowLine::Verbatim(text) => format!("{lead}{}\n", text.trim_end()),
            RowLine::Path(path, remark) if remark.is_empty() => format!("{lead}{path}\n"),
            RowLine::Path(path, remark) => {
                let padding = self.path_width.saturating_sub(measure_text_width(path));
                let beside = format!("{lead}{path}{:padding$}  {}", "", style.dim(remark));
                if style.fits(measure_text_width(&beside)) {
                    return beside + "\n";
                }
                let below = format!("{:hang$}{}", "", style.dim(remark));
                format!("{lead}{path}\n{}", style.prose(&below, hang))
            }
        }
    }
}
