//! The libraries whose names a member puts together with `printf`, as from `libtss2-tcti-%s.so.0`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::Regex;

use super::hints::{self, MIN_NAME_LENGTH};
use crate::loader::{Machine, Subject};
use crate::model::Name;
use crate::package::LibraryName;

pub struct Template {
    /// What comes before the first placeholder.
    start: Name,
    pattern: glob::Pattern,
}

impl Template {
    /// `None` unless the text has a placeholder, and starts or ends as a library's file name does.
    pub fn of(text: &[u8]) -> Option<Self> {
        static PLACEHOLDERS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("(%[sdiu])+").expect("a constant pattern"));
        let start = Name::new(&text[..text.find_byte(b'%')?]);
        let text = text.to_str().ok().filter(|text| !text.contains('/'))?;
        let has_ending = hints::is_named_as_library(PLACEHOLDERS.replace_all(text, "0").as_bytes());
        if !has_ending && !text.starts_with("lib") {
            return None;
        }
        let mut pattern =
            (PLACEHOLDERS.replace_all(&glob::Pattern::escape(text), "*")).into_owned();
        // libltdl and GModule add the ending.
        if !has_ending && !pattern.ends_with('*') {
            pattern.push('*');
        }
        let pattern = glob::Pattern::new(&pattern).ok()?;
        Some(Self { start, pattern })
    }

    /// Whether its start picks out a family of libraries, as `lib%s.so` does not.
    fn is_telling(&self) -> bool {
        self.start.strip_prefix(b"lib").unwrap_or(&self.start).len() >= MIN_NAME_LENGTH
    }
}

/// The file names in `dirs` that `file` may mean. A template that fits any library counts only for one that links
/// `file` and whose name starts with that file's.
pub fn names<'a>(
    machine: &Machine,
    file: &Subject,
    templates: &[Template],
    dirs: impl Iterator<Item = &'a Name>,
) -> BTreeSet<Name> {
    if templates.is_empty() {
        return BTreeSet::new();
    }
    let stem = LibraryName::parse(&file.file.path.leaf()).stem;
    let is_meant = |path: &Name| {
        let leaf = path.leaf();
        let is_backend =
            || leaf.case_folded().starts_with(&stem) && hints::links(machine, path, file);
        let fits = |template: &Template| {
            leaf.starts_with(&template.start)
                && template.pattern.matches(&leaf.to_text())
                && (template.is_telling() || is_backend())
        };
        hints::is_named_as_library(&leaf)
            && templates.iter().any(fits)
            && LibraryName::parse(&leaf).stem != stem
    };
    let dirs: BTreeSet<&Name> = dirs.collect();
    let paths = dirs
        .into_iter()
        .flat_map(|dir| machine.target.paths_in(dir));
    paths.filter(is_meant).map(|path| path.leaf()).collect()
}
