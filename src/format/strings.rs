//! Extracts possible file names from the C strings in a binary's constant data, as hints about the
//! files that it opens at run time.

use std::io;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::elf;
use crate::model::{Image, Name};
use crate::vfs::Source;

/// A larger range is assumed to hold machine-learning weights or GPU code, and is skipped.
const MAX_SECTION_SIZE: u64 = 64 << 20;
const MAX_PATH_LENGTH: usize = 1024;
const MACH_HEADER_64_SIZE: u64 = 32;

/// Returns the strings that could be a file name or path. Colon-separated lists are split.
pub fn possible_paths(source: &dyn Source, image: &Image) -> io::Result<Vec<Name>> {
    // At least three bytes with no control characters, starting like a path and ending in NUL.
    static C_STRING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)[\w./%@$][^\x00-\x1f\x7f]{2,}\x00").expect("a constant pattern")
    });
    let mut paths = Vec::new();
    for range in ranges_to_scan(source, image) {
        if range.end.saturating_sub(range.start) > MAX_SECTION_SIZE {
            continue;
        }
        let bytes = source.read(range)?;
        for found in C_STRING.find_iter(&bytes) {
            let text = &found.as_bytes()[..found.len() - 1];
            // Only an absolute path may contain spaces. Other strings with spaces are mostly prose.
            if text.len() <= MAX_PATH_LENGTH && (text[0] == b'/' || !text.contains(&b' ')) {
                paths.extend(text.split(|&byte| byte == b':').map(Name::new));
            }
        }
    }
    Ok(paths)
}

/// ELF's read-only data, or all of Mach-O's `__TEXT` after the load commands, including its code.
fn ranges_to_scan(source: &dyn Source, image: &Image) -> Vec<Range<u64>> {
    let Some(macho) = image.macho() else {
        return elf::read_only_data(source);
    };
    let header_end = MACH_HEADER_64_SIZE + u64::from(macho.commands_size);
    let text = macho.segments.iter().filter(|it| it.name == "__TEXT");
    text.map(|text| image.offset + header_end..image.offset + text.file_size.min(image.size))
        .filter(|range| !range.is_empty())
        .collect()
}
