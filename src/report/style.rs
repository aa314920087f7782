//! Colour, brevity and short paths, for a terminal.

use std::fmt::Display;

use super::words::shell::Shell;
use crate::model::{Name, Severity};

/// How text for people is to look.
#[derive(Clone, Default)]
pub struct Style {
    pub color: bool,
    /// Leave nothing out.
    pub verbose: bool,
    /// Paths under this folder are shown relative to it.
    pub shown_from: Option<Name>,
    pub shell: Shell,
}

impl Style {
    pub fn path(&self, path: &Name) -> Name {
        let inside = self
            .shown_from
            .as_ref()
            .and_then(|folder| path.inside(folder));
        inside.unwrap_or_else(|| path.clone())
    }

    fn paint(&self, style: console::Style, text: impl Display) -> String {
        style.force_styling(self.color).apply_to(text).to_string()
    }

    pub fn bold(&self, text: impl Display) -> String {
        self.paint(console::Style::new().bold(), text)
    }

    pub fn dim(&self, text: impl Display) -> String {
        self.paint(console::Style::new().dim(), text)
    }

    pub fn good(&self, text: impl Display) -> String {
        self.paint(console::Style::new().green().bold(), text)
    }

    pub fn severe(&self, severity: Severity, text: impl Display) -> String {
        let style = console::Style::new().bold();
        let style = match severity {
            Severity::Error => style.red(),
            Severity::Warning => style.yellow(),
            Severity::Note => style.cyan(),
        };
        self.paint(style, text)
    }

    /// The first `most` of `lines`, and a line that counts the rest.
    pub(super) fn abridge(&self, mut lines: Vec<String>, most: usize) -> Vec<String> {
        if !self.verbose && lines.len() > most + 1 {
            let rest = lines.split_off(most).len();
            lines.push(self.dim(format!("and {rest} more (-v shows all)")));
        }
        lines
    }
}
