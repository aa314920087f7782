//! The patterns of `--exclude` and `--ignore`. Each records whether it has matched, so that an
//! unused one can be reported.

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};

use bstr::ByteSlice;
use foldhash::HashSet;

use crate::model::{Format, Name};

const NOT_POISONED: &str = "no panic under the lock";

/// A pattern for libraries. With wildcards it must match a whole name or its last component.
/// Without them it matches any substring.
#[derive(Clone, Debug)]
pub struct Pattern {
    glob: glob::Pattern,
    has_matched: Arc<AtomicBool>,
    /// The dependencies that have resolved to a matching path. They stay excluded even in loads
    /// that do not find them.
    dependencies: Arc<RwLock<HashSet<Name>>>,
}

impl Pattern {
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Ordering::Relaxed)
    }

    /// Remembers a match, and returns `is_match`.
    fn record(&self, is_match: bool) -> bool {
        if is_match {
            self.has_matched.store(true, Ordering::Relaxed);
        }
        is_match
    }

    pub(super) fn matches(&self, name: &Name) -> bool {
        self.record(
            name.contains_str(self.glob.as_str())
                || self.glob.matches(&name.to_text())
                || self.glob.matches(&name.leaf().to_text())
                || self.dependencies.read().expect(NOT_POISONED).contains(name),
        )
    }

    /// Excludes `dependency` from now on if `path`, which it resolved to, matches. For ELF, a
    /// substring without a slash does not count, because any directory above the library might
    /// contain it.
    pub(super) fn match_path(&self, dependency: &Name, path: &Name, format: Format) {
        let text = self.glob.as_str();
        let is_substring =
            (format == Format::MachO || text.contains('/')) && path.contains_str(text);
        if is_substring || self.glob.matches(&path.to_text()) {
            self.add_dependency(dependency);
        }
    }

    pub(super) fn add_dependency(&self, name: &Name) {
        let mut dependencies = self.dependencies.write().expect(NOT_POISONED);
        dependencies.insert(name.clone());
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("an empty pattern would match everything".into());
        }
        let glob = glob::Pattern::new(text)
            .map_err(|error| format!("{text:?} is not a valid pattern: {}", error.msg))?;
        Ok(Self {
            glob,
            has_matched: Arc::default(),
            dependencies: Arc::default(),
        })
    }
}

/// A pattern for files and directories. It must match whole trailing components of a path, and only
/// `**` matches a slash.
#[derive(Clone, Debug)]
pub struct PathPattern {
    pub pattern: Pattern,
    /// The project's directories. The components above them vary between checkouts, and are not
    /// matched.
    bases: Vec<Name>,
}

impl PathPattern {
    pub fn new(text: &str, bases: &[Name]) -> Result<Self, String> {
        // Both sides are compared in decomposed Unicode, because volumes normalize differently.
        let trimmed = text.trim_start_matches("./").trim_end_matches('/');
        Ok(Self {
            pattern: Name::from(trimmed).decomposed().to_text().parse()?,
            bases: bases.to_vec(),
        })
    }

    pub fn matches(&self, path: &Name) -> bool {
        let options = glob::MatchOptions {
            require_literal_separator: true,
            ..glob::MatchOptions::new()
        };
        let glob = &self.pattern.glob;
        // For `/base/a/b`, the tails are `b` and `a/b`.
        let tails = path
            .ancestors()
            .take_while(|above| above.is_under_any(&self.bases))
            .filter_map(|above| path.inside(&above));
        // Only an absolute pattern is compared with the whole path.
        let whole = glob.as_str().starts_with('/').then(|| path.clone());
        let mut texts = tails.chain(whole).map(|tail| tail.decomposed().to_text());
        let is_match = texts.any(|text| text == glob.as_str() || glob.matches_with(&text, options));
        self.pattern.record(is_match)
    }
}
