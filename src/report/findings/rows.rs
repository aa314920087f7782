//! The layout of lines under a headline: a label in a column of its own, and text beside it.

use console::measure_text_width;

use crate::report::Style;

/// The column at which the text beside a label starts.
const TEXT_COLUMN: usize = 10;

pub enum Line {
    Prose(String),
    /// A command, or anything else that is never wrapped.
    Verbatim(String),
    /// A path and a remark on it, which may be empty.
    Path(String, String),
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self::Prose(text)
    }
}

pub struct Row {
    pub label: &'static str,
    pub lines: Vec<Line>,
}

impl Row {
    pub fn new(label: &'static str, lines: impl IntoIterator<Item = impl Into<Line>>) -> Self {
        let lines = lines.into_iter().map(Into::into).collect();
        Self { label, lines }
    }
}

/// Rows after an empty line, or nothing if they have no lines.
pub fn section(rows: &[Row], style: &Style) -> String {
    match labelled(rows, style) {
        text if text.is_empty() => text,
        text => format!("\n{text}"),
    }
}

pub fn labelled(rows: &[Row], style: &Style) -> String {
    let all = rows.iter().flat_map(|row| &row.lines);
    let layout = Layout::new(all, TEXT_COLUMN, style);
    let mut text = String::new();
    for Row { label, lines } in rows {
        for (index, line) in lines.iter().enumerate() {
            let label = style.bold(format!("{:7}", if index == 0 { label } else { "" }));
            text += &layout.line(&format!("  {label} "), line);
        }
    }
    text
}

/// Lines that stand right under a headline.
pub fn list(lines: &[Line], style: &Style) -> String {
    let layout = Layout::new(lines.iter(), 4, style);
    lines.iter().map(|line| layout.line("    ", line)).collect()
}

struct Layout<'a> {
    style: &'a Style,
    indent: usize,
    /// Paths are padded to this width, so that their remarks form a column.
    path_width: usize,
}

impl<'a> Layout<'a> {
    fn new<'l>(lines: impl Iterator<Item = &'l Line>, indent: usize, style: &'a Style) -> Self {
        /// A longer path would push every remark off the screen.
        const WIDEST_PADDED: usize = 80;
        let widths: Vec<(usize, usize)> = lines
            .filter_map(|line| match line {
                Line::Path(path, remark) => Some((path, remark)),
                _ => None,
            })
            .map(|(path, remark)| (measure_text_width(path), measure_text_width(remark)))
            .filter(|&(path, remark)| {
                path <= WIDEST_PADDED && style.fits(indent + path + 2 + remark)
            })
            .collect();
        let path_width = widths.iter().map(|(path, _)| *path).max().unwrap_or(0);
        let all_fit = widths
            .iter()
            .all(|(_, remark)| style.fits(indent + path_width + 2 + remark));
        Self {
            style,
            indent,
            path_width: if all_fit { path_width } else { 0 },
        }
    }

    /// `lead` is as wide as the indent.
    fn line(&self, lead: &str, line: &Line) -> String {
        let (style, hang) = (self.style, self.indent + 2);
        match line {
            Line::Prose(text) => style.prose(&format!("{lead}{}", text.trim_end()), hang),
            Line::Verbatim(text) => format!("{lead}{}\n", text.trim_end()),
            Line::Path(path, remark) if remark.is_empty() => format!("{lead}{path}\n"),
            Line::Path(path, remark) => {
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
