//! Finds the libraries whose names a binary assembles with `printf`, as from
//! `libtss2-tcti-%s.so.0`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::Regex;

use super::libraries::{MIN_NAME_LENGTH, is_named_as_library, links_against};
use crate::loader::{Machine, Subject};
use crate::model::Name;
use crate::package::LibraryName;

/// A format string for a library's file name, turned into a glob pattern.
pub struct Template {
    /// What comes before the first placeholder.
    start: Name,
    pattern: glob::Pattern,
}

impl Template {
    /// `None` unless the text has a placeholder, and starts or ends as a library's file name does.
    pub fn of(text: &[u8]) -> Option<Self> {
        // Matches `%s` in `libtss2-tcti-%s.so.0`. Adjacent placeholders become a single `*`.
        static PLACEHOLDERS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("(?:%[sdiu])+").expect("a constant pattern"));
        let start = Name::new(&text[..text.find_byte(b'%')?]);
        let text = text.to_str().ok().filter(|text| !text.contains('/'))?;
        // "0" can stand in for both a word and a version number, as in `libfoo.so.%d`.
        let has_ending = is_named_as_library(PLACEHOLDERS.replace_all(text, "0").as_bytes());
        if !has_ending && !text.starts_with("lib") {
            return None;
        }
        let escaped = glob::Pattern::escape(text);
        let mut pattern = PLACEHOLDERS.replace_all(&escaped, "*").into_owned();
        // libltdl and GModule append the file extension themselves.
        if !has_ending && !pattern.ends_with('*') {
            pattern.push('*');
        }
        let pattern = glob::Pattern::new(&pattern).ok()?;
        Some(Self { start, pattern })
    }

    /// Whether the fixed start identifies a family of libraries. That of `lib%s.so` does not.
    fn is_distinctive(&self) -> bool {
        self.start.strip_prefix(b"lib").unwrap_or(&self.start).len() >= MIN_NAME_LENGTH
    }
}

/// The file names in `dirs` that match one of the `templates` of `file`. A template that fits any
/// library matches only a back end of `file`: a library that links `file` and starts with its name.
pub fn matching_names<'a>(
    machine: &Machine,
    file: &Subject,
    templates: &[Template],
    dirs: impl Iterator<Item = &'a Name>,
) -> BTreeSet<Name> {
    if templates.is_empty() {
        return BTreeSet::new();
    }
    let stem = LibraryName::parse(&file.file.path.leaf()).stem;
    let mut names = BTreeSet::new();
    let dirs: BTreeSet<&Name> = dirs.collect();
    for path in dirs.iter().flat_map(|dir| machine.target.paths_in(dir)) {
        let leaf = path.leaf();
        if !is_named_as_library(&leaf) {
            continue;
        }
        let is_back_end =
            || leaf.case_folded().starts_with(&stem) && links_against(machine, &path, file);
        let matches = templates.iter().any(|template| {
            leaf.starts_with(&template.start)
                && template.pattern.matches(&leaf.to_text())
                && (template.is_distinctive() || is_back_end())
        });
        // Another release of `file` itself is not something that it opens.
        if matches && LibraryName::parse(&leaf).stem != stem {
            names.insert(leaf);
        }
    }
    names
}
