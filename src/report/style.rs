//! Terminal output settings: color, line width, verbosity and path shortening.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::words::shell::Shell;
use super::wrap::wrap;
use crate::model::{Name, Severity, Shortcut};

#[derive(Clone, Default)]
pub struct Style {
    pub color: bool,
    /// Never shorten lists or messages.
    pub verbose: bool,
    /// Print errors only.
    pub quiet: bool,
    /// Prose is wrapped to this many columns.
    pub width: Option<usize>,
    /// Paths under this directory are shown relative to it.
    pub shown_from: Option<Name>,
    /// Paths under these directories are shown through Bazel's symlinks to them.
    pub shortcuts: Vec<Shortcut>,
    pub shell: Shell,
    /// File and directory names that contain spaces. Wrapping never breaks a line inside them.
    pub spaced_names: Vec<String>,
}

impl Style {
    /// The path to display: through a shortcut, or relative to `shown_from` if it is inside that.
    pub fn path(&self, path: &Name) -> Name {
        if let Some(short) = Shortcut::apply(&self.shortcuts, path) {
            return short;
        }
        let inside = self.shown_from.as_ref().and_then(|dir| path.inside(dir));
        inside.unwrap_or_else(|| path.clone())
    }

    /// A copy of this style for text that mentions `paths`, so that wrapping keeps them intact.
    pub(super) fn with_paths<'a>(&self, paths: impl Iterator<Item = &'a Name>) -> Self {
        let components = paths.flat_map(Name::components);
        let spaced = components.filter(|name| self.width.is_some() && name.contains(&b' '));
        let names = BTreeSet::from_iter(spaced).into_iter();
        Self {
            spaced_names: names.map(|name| Name::new(name).to_string()).collect(),
            ..self.clone()
        }
    }

    /// Wraps `line` and appends a newline. Continuation lines are indented by `hang` spaces.
    pub fn prose(&self, line: &str, hang: usize) -> String {
        let mut line = line.to_owned();
        for Shortcut { real, link } in &self.shortcuts {
            line = line.replace(&format!("{real}/"), &format!("{link}/"));
        }
        match self.width {
            Some(width) => wrap(&line, width, hang, &self.spaced_names) + "\n",
            None => format!("{line}\n"),
        }
    }

    /// Wraps a top-level line, with the usual indentation for its continuation lines.
    pub fn paragraph(&self, line: &str) -> String {
        self.prose(line, 2)
    }

    pub(super) fn fits(&self, columns: usize) -> bool {
        self.width.is_none_or(|width| columns <= width)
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

    pub fn error(&self, text: impl Display) -> String {
        self.paint(console::Style::new().red().bold(), text)
    }

    pub fn warning(&self, text: impl Display) -> String {
        self.paint(console::Style::new().yellow().bold(), text)
    }

    pub fn color_for(&self, severity: Severity, text: impl Display) -> String {
        match severity {
            Severity::Error => self.error(text),
            Severity::Warning => self.warning(text),
            Severity::Note => self.paint(console::Style::new().cyan().bold(), text),
        }
    }

    /// Keeps the first `limit` lines and replaces the rest with "and N more", except with `-v`.
    pub(super) fn abridge<T: From<String>>(&self, mut lines: Vec<T>, limit: usize) -> Vec<T> {
        if !self.verbose && lines.len() > limit + 1 {
            let rest = lines.split_off(limit).len();
            lines.push(self.dim(format!("and {rest} more (-v shows all)")).into());
        }
        lines
    }
}
