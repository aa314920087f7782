//! Makes space for one more program header, by moving the tables that follow the program headers.
//! The header of `grow` defines *table*, and shows where this step fits.
//!
//! An executable's program headers must stay at the front of the file. Linux before 5.18 and qemu
//! compute their address as if the first segment mapped the whole file, and `strip` removes any
//! padding that would make this true of a later offset.

use std::ops::Range;

use goblin::elf::program_header::ProgramHeader;
use goblin::elf::section_header::SHT_NOBITS;

use super::editor::{ElfEditor, Position};
use super::headers::Dynamic;
use super::regions::{self, MOVABLE_SEGMENTS, TABLE_TAGS};
use crate::model::Unreadable;
use crate::vfs::Piece;

/// A plan for extending the program headers in place.
pub struct PhdrSpace {
    /// The range of the file that must move. It holds whole tables, and may be empty.
    pub block: Range<u64>,
    /// The range that is unused after the new program header.
    pub spare: Range<u64>,
    /// The position of the program headers.
    headers: Position,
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
        let offset = editor.headers.header.e_phoff;
        let header_len = ProgramHeader::size(editor.headers.ctx) as u64;
        let start = offset + editor.program_headers_len();
        let wanted = start..start + count * header_len;
        let mut loads = editor.headers.loads();
        let segment = loads
            .find(|load| load.p_offset <= offset && wanted.end <= load.p_offset + load.p_filesz);
        let Some(segment) = segment else {
            return Ok(None);
        };
        // Collect every region that overlaps the wanted range, or a region already collected.
        let mut block: Option<Range<u64>> = None;
        for region in regions::list(editor, dynamic, &wanted)? {
            let so_far = block.clone().unwrap_or(region.bytes.start..start);
            if region.bytes.start >= so_far.end.max(wanted.end) {
                break;
            }
            if !region.can_move
                || region.bytes.start < start
                || region.bytes.end > editor.rewrite.len()
            {
                return Ok(None);
            }
            block = Some(so_far.start..so_far.end.max(region.bytes.end));
        }
        let block = block.unwrap_or(start..start);
        let segment_end = segment.p_offset + segment.p_filesz;
        let spare = start + header_len..block.end.max(wanted.end).min(segment_end);
        Ok(Some(Self {
            block,
            spare,
            headers: Position {
                offset,
                address: segment.p_vaddr + offset - segment.p_offset,
            },
        }))
    }

    /// The address of a file offset at or after the program headers.
    pub fn address_of(&self, offset: u64) -> u64 {
        self.headers.address + (offset - self.headers.offset)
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
            if section.is_alloc()
                && section.sh_type != SHT_NOBITS
                && block.contains(&section.sh_offset)
            {
                let inside = section.sh_offset - block.start;
                (section.sh_offset, section.sh_addr) = (offset + inside, address + inside);
            }
        }
        let old_address = self.address_of(block.start);
        for entry in &mut dynamic.entries {
            if TABLE_TAGS.contains(&entry.d_tag)
                && let Some(inside) = entry.d_val.checked_sub(old_address)
                && inside < len
            {
                entry.d_val = address + inside;
            }
        }
    }
}
