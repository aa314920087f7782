//! The long stretches of a search in which nothing was there.
//!
//! A program from Bazel may try each of a thousand libraries in each of a thousand directories. Those paths are spelt out
//! only when they are printed.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Name, NamedRule, Rule};

/// One directory of a long run path.
#[derive(Debug, PartialEq)]
pub struct SearchDir {
    /// What the loader puts before a name, with its slash.
    pub prefix: Name,
    /// Its real path, if it exists.
    pub real: Option<Name>,
    pub rule: Rule,
    pub named_rule: NamedRule,
}

/// Directories in a row, of which none has a file of one name.
#[derive(Clone, Debug, PartialEq)]
pub struct Absences {
    pub list: Arc<[SearchDir]>,
    /// Never empty.
    pub range: Range<usize>,
    pub tail: Name,
}

impl Absences {
    pub fn dirs(&self) -> &[SearchDir] {
        &self.list[self.range.clone()]
    }

    pub fn path_in(&self, dir: &SearchDir) -> Name {
        Name::concat(&[&dir.prefix, &self.tail])
    }

    /// What they count against the limit on a search.
    pub fn weight(&self) -> usize {
        self.range.len() / 8
    }
}

/// What a loader would print.
#[derive(Clone, Debug, Default)]
pub struct LoaderMessage {
    text: String,
    /// In the order of their places in the text.
    absences: Vec<Absences>,
}

impl LoaderMessage {
    /// No name that is written into a message holds these two, since its `Display` escapes them.
    const REPEATED: char = '\u{1}';
    const PATH: char = '\0';

    /// The part of a text that stands for absences: `before` and `after` each of their paths.
    pub fn for_each_path(before: &str, after: &str) -> String {
        format!("{0}{before}{1}{after}{0}", Self::REPEATED, Self::PATH)
    }

    /// The `text` has one [`Self::for_each_path`] for each of the `absences`.
    pub fn new(text: String, absences: Vec<Absences>) -> Self {
        Self { text, absences }
    }
}

impl From<String> for LoaderMessage {
    fn from(text: String) -> Self {
        Self::new(text, Vec::new())
    }
}

impl fmt::Display for LoaderMessage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = self
            .text
            .splitn(2 * self.absences.len() + 1, Self::REPEATED);
        for absences in &self.absences {
            f.write_str(parts.next().unwrap_or_default())?;
            let (before, after) = parts
                .next()
                .and_then(|part| part.split_once(Self::PATH))
                .unwrap_or_default();
            for dir in absences.dirs() {
                write!(f, "{before}{}{after}", absences.path_in(dir))?;
            }
        }
        f.write_str(parts.next().unwrap_or_default())
    }
}
