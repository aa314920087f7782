//! What lies after the program headers, and whether it can move. The section headers tell, if there are any.

use std::ops::Range;

use goblin::elf::dynamic::*;
use goblin::elf::program_header::*;
use goblin::elf::section_header::*;
use goblin::elf::sym::Sym;

use super::hash::{self, HashTable};
use super::headers::Dynamic;
use super::layout::Layout;
use super::{relocations, section_table};
use crate::model::Unreadable;

/// The tags that point to the tables that can move.
pub const TABLE_TAGS: [u64; 7] = [
    DT_HASH,
    DT_GNU_HASH,
    DT_SYMTAB,
    DT_STRTAB,
    DT_VERSYM,
    DT_VERNEED,
    DT_VERDEF,
];
const TABLE_TYPES: [u32; 9] = [
    SHT_NOTE,
    SHT_DYNAMIC,
    SHT_HASH,
    SHT_GNU_HASH,
    SHT_DYNSYM,
    SHT_STRTAB,
    SHT_GNU_VERSYM,
    SHT_GNU_VERNEED,
    SHT_GNU_VERDEF,
];
pub const MOVABLE_SEGMENTS: [u32; 4] = [PT_INTERP, PT_NOTE, PT_GNU_PROPERTY, PT_DYNAMIC];
/// The tags that point to what stays where it is.
const FIXED_TAGS: [u64; 5] = [DT_RELA, DT_REL, DT_JMPREL, DT_INIT, DT_FINI];
/// A record of the version tables has at least one name.
const LEAST_VERNEED_LEN: u64 = 32;
const LEAST_VERDEF_LEN: u64 = 28;

pub struct Occupant {
    pub bytes: Range<u64>,
    pub can_move: bool,
}

/// In the order of the file. What they leave of `room`, which starts where the program headers end, is free.
pub fn list(
    layout: &Layout,
    dynamic: &Dynamic,
    room: &Range<u64>,
) -> Result<Vec<Occupant>, Unreadable> {
    let mut occupants = if layout.has_loaded_sections() {
        declared(layout)
    } else {
        inferred(layout, dynamic, room)?
    };
    occupants.retain(|occupant| occupant.bytes.end > room.start);
    occupants.sort_by_key(|occupant| occupant.bytes.start);
    Ok(occupants)
}

fn of_segment(segment: &ProgramHeader) -> Option<Occupant> {
    let bytes = segment.p_offset..segment.p_offset + segment.p_filesz;
    let is_content = !matches!(segment.p_type, PT_NULL | PT_LOAD | PT_PHDR) && !bytes.is_empty();
    is_content.then_some(Occupant {
        bytes,
        can_move: MOVABLE_SEGMENTS.contains(&segment.p_type),
    })
}

/// The section headers, which Go's linker puts here, are not listed: they are written again at the end of the file.
fn declared(layout: &Layout) -> Vec<Occupant> {
    let interpreter = layout
        .headers
        .segment(PT_INTERP)
        .map(|segment| segment.p_offset);
    let filler = section_table::find(layout, section_table::HEADER_FILLER)
        .map(|index| &layout.sections[index]);
    let mut occupants = Vec::new();
    for section in layout
        .stored_sections()
        .filter(|&section| Some(section) != filler)
    {
        let is_table =
            TABLE_TYPES.contains(&section.sh_type) || Some(section.sh_offset) == interpreter;
        let bytes = section.sh_offset..section.sh_offset + section.sh_size;
        occupants.push(Occupant {
            bytes,
            can_move: is_table && section.is_alloc(),
        });
    }
    // A note section holds the properties, and patchelf 0.14 leaves their segment behind when it moves that.
    let segments = layout
        .headers
        .segments
        .iter()
        .filter(|segment| segment.p_type != PT_GNU_PROPERTY);
    occupants.extend(segments.filter_map(of_segment));
    occupants
}

/// From the segments and the dynamic section. Bytes that neither accounts for may be code or data, and cannot move.
fn inferred(
    layout: &Layout,
    dynamic: &Dynamic,
    room: &Range<u64>,
) -> Result<Vec<Occupant>, Unreadable> {
    let mut occupants: Vec<Occupant> = layout
        .headers
        .segments
        .iter()
        .filter_map(of_segment)
        .collect();
    for tag in FIXED_TAGS {
        if let Some(rest) = dynamic
            .get(tag)
            .and_then(|address| layout.headers.mapped(address, "a table").ok())
        {
            occupants.push(Occupant {
                bytes: rest.start..rest.start + 1,
                can_move: false,
            });
        }
    }
    let mut open_ended = Vec::new();
    for tag in TABLE_TAGS {
        let Some(address) = dynamic.get(tag) else {
            continue;
        };
        let rest = layout
            .headers
            .mapped(address, "a table of the dynamic section")?;
        let len = least_len(layout, dynamic, tag)?.clamp(1, rest.end - rest.start);
        if tag != DT_STRTAB {
            open_ended.push((occupants.len(), rest.end));
        }
        occupants.push(Occupant {
            bytes: rest.start..rest.start + len,
            can_move: true,
        });
    }
    let unknown = first_unknown_byte(layout, &occupants, room)?;
    // No header gives these tables' lengths. To copy too much is harmless, so each takes all up to its neighbour.
    for (index, segment_end) in open_ended {
        let next = next_start(&occupants, occupants[index].bytes.start).unwrap_or(segment_end);
        occupants[index].bytes.end = occupants[index].bytes.end.max(next.min(segment_end));
    }
    occupants.extend(unknown.map(|at| Occupant {
        bytes: at..at + 1,
        can_move: false,
    }));
    Ok(occupants)
}

fn next_start(occupants: &[Occupant], after: u64) -> Option<u64> {
    occupants
        .iter()
        .map(|occupant| occupant.bytes.start)
        .filter(|&start| start > after)
        .min()
}

/// Zeros that lead up to something known are padding.
fn first_unknown_byte(
    layout: &Layout,
    known: &[Occupant],
    room: &Range<u64>,
) -> Result<Option<u64>, Unreadable> {
    let mut at = room.start;
    while at < room.end {
        if let Some(occupant) = known.iter().find(|occupant| occupant.bytes.contains(&at)) {
            at = occupant.bytes.end;
        } else if let Some(next) = next_start(known, at)
            && layout.is_zero(at..next)?
        {
            at = next;
        } else {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

/// How many bytes certainly belong to the table that `tag` points to.
fn least_len(layout: &Layout, dynamic: &Dynamic, tag: u64) -> Result<u64, Unreadable> {
    Ok(match tag {
        DT_HASH | DT_GNU_HASH => hash::table_len(layout.source, &layout.headers, dynamic, tag)?,
        DT_SYMTAB => {
            symbol_count(layout, dynamic)? * Sym::size(layout.headers.ctx.container) as u64
        }
        DT_VERSYM => symbol_count(layout, dynamic)? * 2,
        DT_VERNEED => dynamic
            .get(DT_VERNEEDNUM)
            .unwrap_or(0)
            .saturating_mul(LEAST_VERNEED_LEN),
        DT_VERDEF => dynamic
            .get(DT_VERDEFNUM)
            .unwrap_or(0)
            .saturating_mul(LEAST_VERDEF_LEN),
        _ => dynamic.get(DT_STRSZ).unwrap_or(0),
    })
}

/// The dynamic symbols that the loader can reach, by name or from a relocation.
fn symbol_count(layout: &Layout, dynamic: &Dynamic) -> Result<u64, Unreadable> {
    let hashed = HashTable::read(layout.source, &layout.headers, dynamic)?.symbol_count();
    let uses = relocations::uses(layout.source, &layout.headers, dynamic)?;
    Ok(hashed.max(
        uses.symbols
            .last_key_value()
            .map_or(1, |(index, _)| index + 1),
    ) as u64)
}
