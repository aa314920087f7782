//! What no edit of names and run paths changes in a file.

use std::ops::Range;

use goblin::elf::section_header::{SHT_PROGBITS, SectionHeader};

use super::headers::Headers;
use crate::target::Source;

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
