//! Makes room for one more program header, by moving the tables that follow the headers.
//!
//! A program's headers must stay at the front. Linux before 5.18 and qemu look for them in memory as if the first
//! segment mapped the whole file, and `strip` takes out any padding that would make that true of a later place.

use std::ops::Range;

use goblin::elf::program_header::ProgramHeader;
use goblin::elf::section_header::SHT_NOBITS;

use super::headers::Dynamic;
use super::layout::{Layout, Place};
use super::occupants::{self, MOVABLE_SEGMENTS, TABLE_TAGS};
use crate::model::Unreadable;
use crate::vfs::Piece;

pub struct Room {
    /// The bytes that must move: whole tables, perhaps none.
    pub block: Range<u64>,
    /// What is free after the headers once they have grown.
    pub spare: Range<u64>,
    /// The place of the program headers.
    headers: Place,
}

impl Room {
    /// `None` if what follows the program headers cannot move.
    pub fn find(layout: &Layout, dynamic: &Dynamic) -> Result<Option<Self>, Unreadable> {
        // patchelf 0.14 takes the first section to be the nearest to the headers. Once that has moved, it writes a
        // header of its own over whatever follows them, so it is left room for one.
        if layout.has_loaded_sections()
            && let Some(room) = Self::for_headers(layout, dynamic, 2)?
        {
            return Ok(Some(room));
        }
        Self::for_headers(layout, dynamic, 1)
    }

    fn for_headers(
        layout: &Layout,
        dynamic: &Dynamic,
        count: u64,
    ) -> Result<Option<Self>, Unreadable> {
        let (offset, header_len) = (
            layout.headers.header.e_phoff,
            ProgramHeader::size(layout.headers.ctx) as u64,
        );
        let start = offset + layout.program_headers_len();
        let wanted = start..start + count * header_len;
        let mut loads = layout.headers.loads();
        let home = loads
            .find(|load| load.p_offset <= offset && wanted.end <= load.p_offset + load.p_filesz);
        let Some(home) = home else { return Ok(None) };
        let mut block: Option<Range<u64>> = None;
        for occupant in occupants::list(layout, dynamic, &wanted)? {
            let so_far = block.clone().unwrap_or(occupant.bytes.start..start);
            if occupant.bytes.start >= so_far.end.max(wanted.end) {
                break;
            }
            if !occupant.can_move
                || occupant.bytes.start < start
                || occupant.bytes.end > layout.rewrite.len()
            {
                return Ok(None);
            }
            block = Some(so_far.start..so_far.end.max(occupant.bytes.end));
        }
        let block = block.unwrap_or(start..start);
        let spare =
            start + header_len..block.end.max(wanted.end).min(home.p_offset + home.p_filesz);
        Ok(Some(Self {
            block,
            spare,
            headers: Place {
                offset,
                address: home.p_vaddr + offset - home.p_offset,
            },
        }))
    }

    /// Of a place at or after the program headers.
    pub fn address_of(&self, offset: u64) -> u64 {
        self.headers.address + (offset - self.headers.offset)
    }

    /// Copies the block into the empty segment `load`, and sends everything that pointed into it there.
    pub fn clear(&self, layout: &mut Layout, dynamic: &mut Dynamic, load: usize) {
        let block = &self.block;
        let pieces: Vec<Piece> = layout.rewrite.slice(block.clone()).collect();
        pieces
            .into_iter()
            .for_each(|piece| layout.rewrite.push(piece));
        let len = block.end - block.start;
        let new = &mut layout.headers.segments[load];
        (new.p_filesz, new.p_memsz) = (len, len);
        let (offset, address) = (new.p_offset, new.p_vaddr);
        for segment in &mut layout.headers.segments {
            if MOVABLE_SEGMENTS.contains(&segment.p_type) && block.contains(&segment.p_offset) {
                let inside = segment.p_offset - block.start;
                (segment.p_offset, segment.p_vaddr) = (offset + inside, address + inside);
                segment.p_paddr = segment.p_vaddr;
            }
        }
        for section in &mut layout.sections {
            if section.is_alloc()
                && section.sh_type != SHT_NOBITS
                && block.contains(&section.sh_offset)
            {
                let inside = section.sh_offset - block.start;
                (section.sh_offset, section.sh_addr) = (offset + inside, address + inside);
            }
        }
        let old_address = self.address_of(block.start);
        for entry in dynamic
            .entries
            .iter_mut()
            .filter(|entry| TABLE_TAGS.contains(&entry.d_tag))
        {
            if let Some(inside) = entry
                .d_val
                .checked_sub(old_address)
                .filter(|&inside| inside < len)
            {
                entry.d_val = address + inside;
            }
        }
    }
}
