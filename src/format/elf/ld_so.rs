//! Reads the settings that a distribution compiled into glibc's `ld.so`. They are inferred from the
//! strings in the file, so nothing has to be run.

use bstr::ByteSlice;
use memchr::memmem;

use super::headers::{Headers, read_at};
use crate::model::{Name, Unreadable, Version};
use crate::vfs::Source;

/// A real `ld.so` maps about 200 KiB.
const MAX_SEGMENT: u64 = 4 << 20;

#[derive(Debug, Default)]
pub struct LdSo {
    /// The glibc version, from the text of `ld.so --version`. That option exists since glibc 2.33.
    pub version: Option<Version>,
    /// The directories that are searched last.
    pub default_dirs: Vec<Name>,
    /// The path of `ld.so.cache`.
    pub cache: Option<Name>,
    /// Whether it checks a segment's alignment against `p_align` instead of the page size.
    /// Distributions backport the newer rule, so this comes from the error message, not the
    /// version.
    pub checks_p_align: Option<bool>,
    /// Whether it was built with assertions. CentOS 7's was not.
    pub asserts: bool,
    /// Whether it asserts that a library with a required symbol version has a `DT_VERSYM`.
    pub asserts_symbol_versions: bool,
    /// Whether it has the tunable that makes the stack executable at startup.
    pub has_stack_tunable: bool,
}

impl LdSo {
    pub fn read(source: &dyn Source) -> Result<Self, Unreadable> {
        // The strings are in one of the last read-only segments, which may also hold the code.
        let headers = Headers::read(source)?;
        let read_only: Vec<_> = headers.loads().filter(|load| !load.is_write()).collect();
        for load in read_only.iter().rev().take(4) {
            let len = load.p_filesz.min(MAX_SEGMENT);
            let text = read_at(source, load.p_offset, len, "a segment")?;
            // This part of an error message identifies the segment that has the strings.
            if text.contains_str("ELF load command") {
                return Ok(Self::from_strings(&text));
            }
        }
        Ok(Self::default())
    }

    fn from_strings(text: &[u8]) -> Self {
        const BEFORE_VERSION: &[u8] = b" release version ";
        const CACHE_LEAF: &[u8] = b"/ld.so.cache\0";
        // `ld.so (GNU libc) stable release version 2.36.`
        let version = memmem::find(text, BEFORE_VERSION).and_then(|at| {
            let number = text[at + BEFORE_VERSION.len()..]
                .split(|byte| !byte.is_ascii_digit() && *byte != b'.')
                .next()?;
            number.to_str().ok()?.trim_end_matches('.').parse().ok()
        });
        Self {
            version,
            default_dirs: default_dirs(text),
            cache: memmem::find(text, CACHE_LEAF)
                .and_then(|at| path_before(text, at + CACHE_LEAF.len() - 1))
                .map(Name::new),
            checks_p_align: Some(text.contains_str("address/offset not properly aligned")),
            has_stack_tunable: text.contains_str("executable stack as tunable requires"),
            asserts: text.contains_str("needed != NULL"),
            asserts_symbol_versions: text.contains_str("_dl_name_match_p (version->filename, map)"),
        }
    }
}

/// The absolute path that ends at `end`.
fn path_before(text: &[u8], end: usize) -> Option<&[u8]> {
    let before = text[..end].iter().rposition(|b| !b.is_ascii_graphic());
    let word = &text[before.map_or(0, |at| at + 1)..end];
    Some(&word[word.find_byte(b'/')?..])
}

/// Finds glibc's `system_dirs`: consecutive strings that each start and end with a slash, such as
/// `/lib64/\0/usr/lib64/\0`.
fn default_dirs(text: &[u8]) -> Vec<Name> {
    let is_dir =
        |path: &&[u8]| path.starts_with(b"/") && path.ends_with(b"/") && path.contains_str("/lib");
    let first = memmem::find_iter(text, b"/\0").find_map(|at| {
        let path = path_before(text, at + 1).filter(is_dir)?;
        Some(at + 1 - path.len())
    });
    let run = text[first.unwrap_or(text.len())..]
        .split(|&byte| byte == 0)
        .take_while(is_dir);
    run.map(|path| Name::new(&path[..path.len() - 1])).collect()
}
