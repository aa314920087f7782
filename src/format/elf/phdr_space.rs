//! Makes space for one more program header, by moving the *tables* that follow the program headers:
//! structures, such as `.interp` and `.dynsym`, that only headers and dynamic entries point to.
//!
//! An executable's program headers must stay at the front of the file. Linux before 5.18 and qemu
//! compute their address as if the first segment mapped the whole file, and `strip` removes any
//! padding that would make this true of a later offset.

use std::ops::Range;

use goblin::elf::program_header::ProgramHeader;
use goblin::elf::section_header::SHT_NOBITS;

use super::editor::{ElfEditor, Placement};
use super::headers::Dynamic;
use super::regions::{self, MOVABLE_SEGMENTS, Region, TABLE_TAGS};
use crate::model::Unreadable;
use crate::vfs::Piece;

/// A plan for extending the program headers in place.
pub struct PhdrSpace {
    /// The range of the file that must move. It holds whole tables, and may be empty.
    pub block: Range<u64>,
    block_address: u64,
    /// The bytes after the new program header that will be unused.
    pub spare: Placement,
}

impl PhdrSpace {
    /// `None` if what follows the program headers cannot move.
    pub fn find(editor: &ElfEditor, dynamic: &Dynamic) -> Result<Option<Self>, Unreadable> {
        // Try to leave space for a second header. patchelf 0.14 assumes that the first section is
        // the one nearest the headers. Once that section has moved, patchelf writes its own new
        // header over whatever follows them.
        if editor.has_loaded_sections()
            && let Some(space) = Self::plan(editor, dynamic, 2)?
        {
            return Ok(Some(space));
        }
        Self::plan(editor, dynamic, 1)
    }

    /// Plans space for `count` more program headers.
    fn plan(editor: &ElfEditor, dynamic: &Dynamic, count: u64) -> Result<Option<Self>, Unreadable> {
        let e_phoff = editor.headers.header.e_phoff;
        let header_len = ProgramHeader::size(editor.headers.ctx) as u64;
        let start = e_phoff + editor.program_headers_len();
        let wanted = start..start + count * header_len;
        let mut loads = editor.headers.loads();
        let load = loads
            .find(|load| load.p_offset <= e_phoff && wanted.end <= load.p_offset + load.p_filesz);
        let Some(load) = load else {
            return Ok(None);
        };
        let regions = regions::list(editor, dynamic, &wanted)?;
        let Some(block) = block_to_move(&regions, &wanted, editor.rewrite.len()) else {
            return Ok(None);
        };
        let spare_start = start + header_len;
        let spare_end = block.end.max(wanted.end).min(load.p_offset + load.p_filesz);
        Ok(Some(Self {
            block_address: load.p_vaddr + (block.start - load.p_offset),
            block,
            spare: Placement {
                offset: spare_start,
                address: load.p_vaddr + (spare_start - load.p_offset),
                len: spare_end - spare_start,
            },
        }))
    }

    /// Copies the block into the empty segment `load`, and updates the program headers, section
    /// headers and dynamic entries that pointed into it.
    pub fn move_tables(&self, editor: &mut ElfEditor, dynamic: &mut Dynamic, load: usize) {
        let block = &self.block;
        let pieces: Vec<Piece> = editor.rewrite.slice(block.clone()).collect();
        editor.rewrite.extend(pieces);
        let len = block.end - block.start;
        let new = &mut editor.headers.segments[load];
        (new.p_filesz, new.p_memsz) = (len, len);
        let (offset, address) = (new.p_offset, new.p_vaddr);
        for segment in &mut editor.headers.segments {
            if MOVABLE_SEGMENTS.contains(&segment.p_type) && block.contains(&segment.p_offset) {
                let inside = segment.p_offset - block.start;
                (segment.p_offset, segment.p_vaddr) = (offset + inside, address + inside);
                segment.p_paddr = segment.p_vaddr;
            }
        }
        for section in &mut editor.sections {
            let is_loaded = section.is_alloc() && section.sh_type != SHT_NOBITS;
            if is_loaded && block.contains(&section.sh_offset) {
                let inside = section.sh_offset - block.start;
                (section.sh_offset, section.sh_addr) = (offset + inside, address + inside);
            }
        }
        for entry in &mut dynamic.entries {
            if TABLE_TAGS.contains(&entry.d_tag)
                && let Some(inside) = entry.d_val.checked_sub(self.block_address)
                && inside < len
            {
                entry.d_val = address + inside;
            }
        }
    }
}

/// The range of the `regions` that overlap `wanted`, directly or through one another. `None` if one
/// of them cannot move. `regions` is in file order.
fn block_to_move(regions: &[Region], wanted: &Range<u64>, file_len: u64) -> Option<Range<u64>> {
    let mut block = wanted.start..wanted.start;
    for Region { bytes, can_move } in regions {
        if bytes.start >= block.end.max(wanted.end) {
            break;
        }
        if !can_move || bytes.start < wanted.start || bytes.end > file_len {
            return None;
        }
        if block.is_empty() {
            block.start = bytes.start;
        }
        block.end = block.end.max(bytes.end);
    }
    Some(block)
}
