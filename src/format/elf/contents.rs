//! Locates the parts of an ELF file that the dynamic section does not describe: its sections of
//! code and data, and any payload appended to it.

use std::ops::Range;

use goblin::elf::section_header::{SHT_NOBITS, SHT_NULL, SHT_PROGBITS, SectionHeader};

use super::headers::Headers;
use crate::format::{is_all_zeros, until_nul};
use crate::model::Unreadable;
use crate::vfs::Source;

/// The file ranges of the code and data, which dyldoc's edits never change. Empty if there are no
/// section headers, or if they cannot be read.
pub fn code_and_data(source: &dyn Source) -> Vec<Range<u64>> {
    loaded_sections(source, |_| true)
}

/// The part of [`code_and_data`] that is neither executable nor writable.
pub fn read_only_data(source: &dyn Source) -> Vec<Range<u64>> {
    loaded_sections(source, |each| !each.is_executable() && !each.is_writable())
}

fn sections(source: &dyn Source) -> Result<Vec<SectionHeader>, Unreadable> {
    Headers::read(source)?.sections()
}

fn loaded_sections(source: &dyn Source, is_wanted: fn(&SectionHeader) -> bool) -> Vec<Range<u64>> {
    sections(source)
        .unwrap_or_default()
        .iter()
        .filter(|each| each.sh_type == SHT_PROGBITS && each.is_alloc() && is_wanted(each))
        .map(|section| section.sh_offset..section.sh_offset.saturating_add(section.sh_size))
        .collect()
}

/// The file offset at which the section with this name ends.
pub fn section_end(source: &dyn Source, name: &[u8]) -> Option<u64> {
    let headers = Headers::read(source).ok()?;
    let sections = headers.sections().ok()?;
    let names = sections.get(usize::from(headers.header.e_shstrndx))?;
    let names = headers.read_section(names, "the section names").ok()?;
    let section = sections
        .iter()
        .find(|section| names.get(section.sh_name..).map(until_nul) == Some(name))?;
    section.sh_offset.checked_add(section.sh_size)
}

/// Whether the section headers, which a linker writes last, reach past the end of the file.
pub fn is_truncated(source: &dyn Source) -> bool {
    matches!(sections(source), Err(Unreadable::Truncated(_)))
}

/// Whether anything but zeros follows the content that the headers describe. Self-extracting
/// programs keep their payload there.
pub fn has_trailing_data(source: &dyn Source) -> Result<bool, Unreadable> {
    let headers = Headers::read(source)?;
    let (header, sections) = (&headers.header, headers.sections()?);
    let section_headers_len = (sections.len() * SectionHeader::size(headers.ctx)) as u64;
    let mut end = headers.program_header_range().end;
    end = end.max(header.e_shoff.saturating_add(section_headers_len));
    for section in &sections {
        if !matches!(section.sh_type, SHT_NULL | SHT_NOBITS) {
            end = end.max(section.sh_offset.saturating_add(section.sh_size));
        }
    }
    for segment in &headers.segments {
        end = end.max(segment.p_offset.saturating_add(segment.p_filesz));
    }
    Ok(!is_all_zeros(source, end.min(source.len())..source.len())?)
}

/// Whether the file has section headers and no trailing data, both of which patchelf relies on.
pub fn has_sections_and_no_trailing_data(source: &dyn Source) -> bool {
    Headers::read(source).is_ok_and(|headers| headers.header.e_shoff != 0)
        && has_trailing_data(source) == Ok(false)
}
