//! Keeps the section names and headers at the end of a file that grows, as linkers do. No loader reads them, but
//! patchelf aborts on a non-PIE program unless some section follows the one that it changes.

use goblin::elf::section_header::*;

use super::headers::read_at;
use super::layout::{Layout, Place, encode};
use crate::format::{EditError, until_nul};
use crate::model::Unreadable;
use crate::vfs::{Piece, Source};

/// Covers the free bytes after the program headers.
pub const HEADER_FILLER: &[u8] = b".dyldoc.pad";
/// Covers the place that the dynamic section has left.
pub const DYNAMIC_FILLER: &[u8] = b".dyldoc.old";
const HEADERS_ALIGN: u64 = 8;

/// The section that holds the names. An index too large for the file header is kept in the first entry.
fn names_index(layout: &Layout) -> Option<usize> {
    let index = match u32::from(layout.headers.header.e_shstrndx) {
        SHN_XINDEX => layout.sections.first()?.sh_link,
        index => index,
    };
    let section = layout.sections.get(index as usize)?;
    (section.sh_type == SHT_STRTAB).then_some(index as usize)
}

pub fn read_names(layout: &Layout) -> Result<Vec<u8>, Unreadable> {
    let Some(names) = names_index(layout).map(|index| &layout.sections[index]) else {
        return Ok(Vec::new());
    };
    read_at(
        layout.source,
        names.sh_offset,
        names.sh_size,
        "the section names",
    )
}

pub fn find(layout: &Layout, name: &[u8]) -> Option<usize> {
    layout.sections.iter().position(|section| {
        let text = layout
            .section_names
            .get(section.sh_name..)
            .unwrap_or_default();
        text.starts_with(name) && until_nul(text) == name
    })
}

/// Declares unused bytes to be data. A filler that the file already has under this name is used again.
pub fn set_filler(layout: &mut Layout, name: &[u8], place: Place, len: u64, flags: u32) {
    if names_index(layout).is_none() || (len == 0 && find(layout, name).is_none()) {
        return;
    }
    let index = find(layout, name).unwrap_or_else(|| add(layout, name));
    layout.sections[index] = SectionHeader {
        sh_name: layout.sections[index].sh_name,
        sh_type: SHT_PROGBITS,
        sh_flags: flags.into(),
        sh_addr: place.address,
        sh_offset: place.offset,
        sh_size: len,
        sh_addralign: 1,
        ..SectionHeader::default()
    };
}

/// After the others, so that no index changes.
fn add(layout: &mut Layout, name: &[u8]) -> usize {
    layout.sections.push(SectionHeader {
        sh_name: layout.section_names.len(),
        ..SectionHeader::default()
    });
    layout.section_names.extend([name, b"\0"].concat());
    layout.sections.len() - 1
}

/// Where the file ends without the names and headers, if they end it as [`append`] leaves them.
pub fn content_end(layout: &Layout) -> u64 {
    let (len, headers_at) = (layout.rewrite.len(), layout.headers.header.e_shoff);
    let Some(names) = names_index(layout).map(|index| &layout.sections[index]) else {
        return len;
    };
    let is_tail = (names.sh_offset + names.sh_size).next_multiple_of(HEADERS_ALIGN) == headers_at
        && headers_at + layout.section_headers_len() == len
        && layout
            .stored_sections()
            .all(|other| other == names || other.sh_offset + other.sh_size <= names.sh_offset);
    if is_tail { names.sh_offset } else { len }
}

pub fn append(layout: &mut Layout) -> Result<(), EditError> {
    if layout.sections.is_empty() {
        return Ok(());
    }
    if let Some(index) = names_index(layout).filter(|&index| index > 0) {
        let names = &mut layout.sections[index];
        (names.sh_offset, names.sh_size) =
            (layout.rewrite.len(), Source::len(&layout.section_names));
        (names.sh_addr, names.sh_flags) = (0, names.sh_flags & !u64::from(SHF_ALLOC));
        layout
            .rewrite
            .push(Piece::New(layout.section_names.as_slice().into()));
    }
    layout.pad_to(layout.rewrite.len().next_multiple_of(HEADERS_ALIGN));
    let (header, count) = (&mut layout.headers.header, layout.sections.len());
    header.e_shoff = layout.rewrite.len();
    if count < SHN_LORESERVE as usize {
        (header.e_shnum, layout.sections[0].sh_size) = (count as u16, 0);
    } else {
        (header.e_shnum, layout.sections[0].sh_size) = (0, count as u64);
    }
    layout.rewrite.push(Piece::New(
        encode(&layout.sections, layout.headers.ctx)?.into(),
    ));
    Ok(())
}
