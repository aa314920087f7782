//! Writes the section names (`.shstrtab`) and section headers at the end of a file that grows,
//! where linkers put them. Also adds *filler* sections, which cover bytes that are no longer used.
//!
//! No loader reads sections, so this is for other tools. For example, patchelf aborts on a non-PIE
//! executable unless some section follows the one that it changes.

use goblin::elf::section_header::*;

use super::editor::{ElfEditor, Placement, encode};
use crate::format::{EditError, until_nul};
use crate::model::Unreadable;
use crate::vfs::{Piece, Source};

/// The name of the filler section for the free bytes after the program headers.
pub const HEADER_FILLER: &[u8] = b".dyldoc.pad";
/// The name of the filler section for the old location of the dynamic section.
pub const DYNAMIC_FILLER: &[u8] = b".dyldoc.old";
const HEADERS_ALIGN: u64 = 8;

/// The index of `.shstrtab`. An index too large for `e_shstrndx` is in the first section header.
fn names_index(editor: &ElfEditor) -> Option<usize> {
    let index = match u32::from(editor.headers.header.e_shstrndx) {
        SHN_XINDEX => editor.sections.first()?.sh_link,
        index => index,
    };
    let section = editor.sections.get(index as usize)?;
    (section.sh_type == SHT_STRTAB).then_some(index as usize)
}

pub fn read_names(editor: &ElfEditor) -> Result<Vec<u8>, Unreadable> {
    let Some(index) = names_index(editor) else {
        return Ok(Vec::new());
    };
    let section = &editor.sections[index];
    editor.headers.read_section(section, "the section names")
}

/// The index of the section with this name.
pub fn find(editor: &ElfEditor, name: &[u8]) -> Option<usize> {
    let names = &editor.section_names;
    editor.sections.iter().position(|section| {
        let text = names.get(section.sh_name..).unwrap_or_default();
        text.starts_with(name) && until_nul(text) == name
    })
}

/// Covers unused bytes with an `SHT_PROGBITS` section. An existing section of this name is reused.
pub fn set_filler(editor: &mut ElfEditor, name: &[u8], unused: Placement, flags: u32) {
    if names_index(editor).is_none() || (unused.len == 0 && find(editor, name).is_none()) {
        return;
    }
    let index = find(editor, name).unwrap_or_else(|| add(editor, name));
    editor.sections[index] = SectionHeader {
        sh_name: editor.sections[index].sh_name,
        sh_type: SHT_PROGBITS,
        sh_flags: flags.into(),
        sh_addr: unused.address,
        sh_offset: unused.offset,
        sh_size: unused.len,
        sh_addralign: 1,
        ..SectionHeader::default()
    };
}

/// Adds an empty section after the others, so that no section index changes.
fn add(editor: &mut ElfEditor, name: &[u8]) -> usize {
    editor.sections.push(SectionHeader {
        sh_name: editor.section_names.len(),
        ..SectionHeader::default()
    });
    editor.section_names.extend([name, b"\0"].concat());
    editor.sections.len() - 1
}

/// The length of the file without its section names and headers, if those end the file in the form
/// that [`append`] writes. Otherwise the full length.
pub fn content_end(editor: &ElfEditor) -> u64 {
    let (len, headers_at) = (editor.rewrite.len(), editor.headers.header.e_shoff);
    let Some(names) = names_index(editor).map(|index| &editor.sections[index]) else {
        return len;
    };
    let names_end = names.sh_offset + names.sh_size;
    let mut others = editor.stored_sections().filter(|&other| other != names);
    let is_tail = names_end.next_multiple_of(HEADERS_ALIGN) == headers_at
        && headers_at + editor.section_headers_len() == len
        && others.all(|other| other.sh_offset + other.sh_size <= names.sh_offset);
    if is_tail { names.sh_offset } else { len }
}

/// Appends the section names and headers to the file.
pub fn append(editor: &mut ElfEditor) -> Result<(), EditError> {
    if editor.sections.is_empty() {
        return Ok(());
    }
    if let Some(index @ 1..) = names_index(editor) {
        let section = &mut editor.sections[index];
        section.sh_offset = editor.rewrite.len();
        section.sh_size = Source::len(&editor.section_names);
        // No segment maps the new copy.
        section.sh_addr = 0;
        section.sh_flags &= !u64::from(SHF_ALLOC);
        let names = editor.section_names.as_slice();
        editor.rewrite.push(Piece::New(names.into()));
    }
    editor.pad_to(editor.rewrite.len().next_multiple_of(HEADERS_ALIGN));
    let (header, count) = (&mut editor.headers.header, editor.sections.len());
    header.e_shoff = editor.rewrite.len();
    // A count too large for `e_shnum` goes in the first section header.
    if count < SHN_LORESERVE as usize {
        (header.e_shnum, editor.sections[0].sh_size) = (count as u16, 0);
    } else {
        (header.e_shnum, editor.sections[0].sh_size) = (0, count as u64);
    }
    let headers = encode(&editor.sections, editor.headers.ctx)?;
    editor.rewrite.push(Piece::New(headers.into()));
    Ok(())
}
