//! What no edit of names and run paths changes in a file.

use std::ops::Range;

use goblin::elf::section_header::{SHT_PROGBITS, SectionHeader};

use super::headers::{Headers, read_at};
use crate::format::until_nul;
use crate::model::Unreadable;
use crate::vfs::Source;

/// Where its code and data lie. Empty if it has no section headers to tell by.
pub fn code_and_data(source: &dyn Source) -> Vec<Range<u64>> {
    loaded_sections(source, |_| true)
}

/// The part of [`code_and_data`] that is neither run nor written to.
pub fn constants(source: &dyn Source) -> Vec<Range<u64>> {
    loaded_sections(source, |section| {
        !section.is_executable() && !section.is_writable()
    })
}

fn loaded_sections(source: &dyn Source, is_wanted: fn(&SectionHeader) -> bool) -> Vec<Range<u64>> {
    let sections = Headers::read(source).and_then(|headers| headers.sections(source));
    let loaded = sections
        .into_iter()
        .flatten()
        .filter(|section| section.sh_type == SHT_PROGBITS && section.is_alloc());
    loaded
        .filter(is_wanted)
        .map(|section| section.sh_offset..section.sh_offset.saturating_add(section.sh_size))
        .collect()
}

/// Where the section of this name ends in the file.
pub fn section_end(source: &dyn Source, name: &[u8]) -> Option<u64> {
    let headers = Headers::read(source).ok()?;
    let sections = headers.sections(source).ok()?;
    let names = sections.get(usize::from(headers.header.e_shstrndx))?;
    let names = read_at(source, names.sh_offset, names.sh_size, "the section names").ok()?;
    let is_named =
        |section: &&SectionHeader| names.get(section.sh_name..).map(until_nul) == Some(name);
    let section = sections.iter().find(is_named)?;
    section.sh_offset.checked_add(section.sh_size)
}

/// Whether the section headers, which a linker writes last, lie past the file's end.
pub fn is_cut_short(source: &dyn Source) -> bool {
    let sections = Headers::read(source).and_then(|headers| headers.sections(source));
    matches!(sections, Err(Unreadable::Truncated(_)))
}
