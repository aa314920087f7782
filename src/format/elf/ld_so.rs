//! Reads the settings that a distribution compiled into glibc's `ld.so`. They are inferred from the
//! strings in the file, so nothing has to be run.

use bstr::ByteSlice;

use super::headers::Headers;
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
    /// version. `None` if the strings were not found.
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
            let text = headers.read_at(load.p_offset, len, "a segment")?;
            // This part of an error message identifies the segment that has the strings.
            if text.contains_str("ELF load command") {
                return Ok(Self::from_strings(&text));
            }
        }
        Ok(Self::default())
    }

    fn from_strings(text: &[u8]) -> Self {
        Self {
            version: version(text),
            default_dirs: default_dirs(text),
            cache: cache_path(text).map(Name::new),
            checks_p_align: Some(text.contains_str("address/offset not properly aligned")),
            has_stack_tunable: text.contains_str("executable stack as tunable requires"),
            asserts: text.contains_str("needed != NULL"),
            asserts_symbol_versions: text.contains_str("_dl_name_match_p (version->filename, map)"),
        }
    }
}

/// Finds the number in `ld.so (GNU libc) stable release version 2.36.`
fn version(text: &[u8]) -> Option<Version> {
    let (_, rest) = text.split_once_str(" release version ")?;
    let number = &rest[..rest.find_not_byteset("0123456789.").unwrap_or(rest.len())];
    number.to_str().ok()?.trim_end_matches('.').parse().ok()
}

fn cache_path(text: &[u8]) -> Option<&[u8]> {
    let start = text.find("/ld.so.cache\0")?;
    path_ending_at(text, start + "/ld.so.cache".len())
}

/// The absolute path that ends at `end`.
fn path_ending_at(text: &[u8], end: usize) -> Option<&[u8]> {
    let before = text[..end].iter().rposition(|b| !b.is_ascii_graphic());
    let word = &text[before.map_or(0, |at| at + 1)..end];
    Some(&word[word.find_byte(b'/')?..])
}

/// Finds glibc's `system_dirs`: consecutive strings that each start and end with a slash, such as
/// `/lib64/\0/usr/lib64/\0`.
fn default_dirs(text: &[u8]) -> Vec<Name> {
    let first = text.find_iter("/\0").find_map(|slash| {
        let path = path_ending_at(text, slash + 1).filter(|path| is_library_dir(path))?;
        Some(slash + 1 - path.len())
    });
    text[first.unwrap_or(text.len())..]
        .split(|&byte| byte == 0)
        .take_while(|path| is_library_dir(path))
        .map(|path| Name::new(&path[..path.len() - 1]))
        .collect()
}

fn is_library_dir(path: &[u8]) -> bool {
    path.starts_with(b"/") && path.ends_with(b"/") && path.contains_str("/lib")
}
