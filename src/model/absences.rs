//! A compact record of the paths in a library search at which no file existed.
//!
//! A program built by Bazel may look for each of a thousand libraries in each of a thousand
//! directories. Storing every path would be too slow, so a run of misses is stored as a range in a
//! shared list of directories, and the paths are built only when they are printed.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Name, NamedRule, Rule};

/// One directory in a long list of rpaths.
#[derive(Debug, PartialEq)]
pub struct SearchDir {
    /// The text that the loader puts before a library's name, including the final slash.
    pub prefix: Name,
    /// The directory's real path, if it exists.
    pub real: Option<Name>,
    /// The search rule that produced it. `named_rule` is the same rule, for use without the graph.
    pub rule: Rule,
    pub named_rule: NamedRule,
}

/// Consecutive directories in which one library was not found.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingPaths {
    /// The whole search list, shared by every library that is searched for in it.
    pub list: Arc<[SearchDir]>,
    /// The part of `list` that was searched. Never empty.
    pub range: Range<usize>,
    /// The text that the loader appends to each directory, usually the library's file name.
    pub tail: Name,
}

impl MissingPaths {
    pub fn dirs(&self) -> &[SearchDir] {
        &self.list[self.range.clone()]
    }

    pub fn path_in(&self, dir: &SearchDir) -> Name {
        Name::concat(&[&dir.prefix, &self.tail])
    }

    /// How much these paths count toward the limit on the size of a search, in attempts. They count
    /// less than attempts, because they are not stored or looked up one by one.
    pub fn weight(&self) -> usize {
        const DIRS_PER_ATTEMPT: usize = 8;
        self.range.len() / DIRS_PER_ATTEMPT
    }
}

/// The error message that the real loader would print. Runs of [`MissingPaths`] are expanded only
/// when it is displayed.
#[derive(Clone, Debug, Default)]
pub struct LoaderMessage {
    /// The message, with a placeholder from [`Self::for_each_path`] for each run.
    text: String,
    /// The runs, in the order of their placeholders.
    runs: Vec<MissingPaths>,
}

impl LoaderMessage {
    // The markers of a placeholder. No `Name` can add one, because its `Display` escapes them.
    const REPEATED: char = '\u{1}';
    const PATH: char = '\0';

    /// Returns a placeholder that expands to `before`, the path and `after`, for each path.
    pub fn for_each_path(before: &str, after: &str) -> String {
        format!("{0}{before}{1}{after}{0}", Self::REPEATED, Self::PATH)
    }

    /// `text` must have one placeholder for each of the `runs`.
    pub fn new(text: String, runs: Vec<MissingPaths>) -> Self {
        Self { text, runs }
    }
}

impl From<String> for LoaderMessage {
    fn from(text: String) -> Self {
        Self::new(text, Vec::new())
    }
}

impl fmt::Display for LoaderMessage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Plain text and placeholders alternate.
        let count = 2 * self.runs.len() + 1;
        let mut parts = self.text.splitn(count, Self::REPEATED);
        for run in &self.runs {
            f.write_str(parts.next().unwrap_or_default())?;
            let template = parts.next().unwrap_or_default();
            let (before, after) = template.split_once(Self::PATH).unwrap_or_default();
            for dir in run.dirs() {
                write!(f, "{before}{}{after}", run.path_in(dir))?;
            }
        }
        f.write_str(parts.next().unwrap_or_default())
    }
}
