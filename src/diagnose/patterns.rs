//! The patterns of `--exclude` and `--ignore`. Each remembers whether it has matched.

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};

use bstr::ByteSlice;
use foldhash::HashSet;

use crate::model::{Format, Name};

const LOCK: &str = "no panic under the lock";

/// For a library. With wildcards it must match a whole name or its last component. Without, any part will do.
#[derive(Clone, Debug)]
pub struct Pattern {
    glob: glob::Pattern,
    has_matched: Arc<AtomicBool>,
    /// The dependencies that have led to a path which it matches. They stay excluded where they are not found.
    dependencies: Arc<RwLock<HashSet<Name>>>,
}

impl Pattern {
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Ordering::Relaxed)
    }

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
                || self.dependencies.read().expect(LOCK).contains(name),
        )
    }

    /// Excludes a dependency from now on, if it has led to a `path` that matches. For ELF a plain word does not count,
    /// since any directory above the library might have it in its name.
    pub(super) fn match_path(&self, dependency: &Name, path: &Name, format: Format) {
        let text = self.glob.as_str();
        let is_part = (format == Format::MachO || text.contains('/')) && path.contains_str(text);
        if is_part || self.glob.matches(&path.to_text()) {
            self.add_dependency(dependency);
        }
    }

    pub(super) fn add_dependency(&self, name: &Name) {
        self.dependencies.write().expect(LOCK).insert(name.clone());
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

/// For a file or directory. It has to match the last components of a path, each whole; only `**` crosses a slash.
#[derive(Clone, Debug)]
pub struct PathPattern {
    pub pattern: Pattern,
    /// The directories of the project. What lies above them differs from one checkout to the next, and is not matched.
    bases: Vec<Name>,
}

impl PathPattern {
    pub fn new(text: &str, bases: &[Name]) -> Result<Self, String> {
        let plain = text.trim_start_matches("./").trim_end_matches('/');
        Ok(Self {
            pattern: Name::from(plain).decomposed().to_text().parse()?,
            bases: bases.to_vec(),
        })
    }

    pub fn matches(&self, path: &Name) -> bool {
        let options = glob::MatchOptions {
            require_literal_separator: true,
            ..glob::MatchOptions::new()
        };
        let glob = &self.pattern.glob;
        let is_in_project = |above: &Name| self.bases.iter().any(|base| above.is_under(base));
        let tails = path
            .ancestors()
            .take_while(is_in_project)
            .filter_map(|above| path.inside(&above));
        let whole = glob.as_str().starts_with('/').then(|| path.clone());
        let mut texts = tails.chain(whole).map(|tail| tail.decomposed().to_text());
        self.pattern
            .record(texts.any(|text| text == glob.as_str() || glob.matches_with(&text, options)))
    }
}
