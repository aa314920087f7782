//! Data that is appended to a file. Self-extracting programs find their payload there, from the end.

use goblin::elf::section_header::{SHT_NOBITS, SHT_NULL, SectionHeader};

use super::headers::Headers;
use crate::model::Unreadable;
use crate::vfs::Source;

/// Whether anything but zeros follows all that the headers describe.
pub fn has_trailing_data(source: &dyn Source) -> Result<bool, Unreadable> {
    let headers = Headers::read(source)?;
    let sections = headers.sections(source)?;
    let program_headers_len =
        u64::from(headers.header.e_phnum) * u64::from(headers.header.e_phentsize);
    let stored = sections
        .iter()
        .filter(|section| !matches!(section.sh_type, SHT_NULL | SHT_NOBITS));
    let table_len = (sections.len() * SectionHeader::size(headers.ctx)) as u64;
    let ends = (stored.map(|section| section.sh_offset.saturating_add(section.sh_size)))
        .chain(
            headers
                .segments
                .iter()
                .map(|segment| segment.p_offset.saturating_add(segment.p_filesz)),
        )
        .chain([
            headers.header.e_shoff.saturating_add(table_len),
            headers.header.e_phoff.saturating_add(program_headers_len),
        ]);
    let mut has_data = false;
    source.stream(
        ends.max().unwrap_or(0).min(source.len())..source.len(),
        &mut |piece| {
            has_data |= piece.iter().any(|&byte| byte != 0);
            Ok(())
        },
    )?;
    Ok(has_data)
}

/// Whether a file has section headers, and nothing appended.
pub fn is_plain(source: &dyn Source) -> bool {
    Headers::read(source).is_ok_and(|headers| headers.header.e_shoff != 0)
        && has_trailing_data(source) == Ok(false)
}
