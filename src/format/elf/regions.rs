//! Lists the regions of the file that follow the program headers, and whether each can move out of
//! the way of one more header. Only *tables* can move: structures, such as `.interp` and `.dynsym`,
//! that nothing but headers and dynamic entries point to.
//!
//! The regions come from the section headers, or are inferred if the file has none. They may
//! overlap. `needed` is the range of the file that the new program headers would take.

use std::ops::Range;

use goblin::elf::dynamic::*;
use goblin::elf::program_header::*;
use goblin::elf::section_header::*;

use super::editor::ElfEditor;
use super::hash::{self, HashTable};
use super::headers::Dynamic;
use super::{relocations, section_table};
use crate::format::is_all_zeros;
use crate::model::Unreadable;

/// The dynamic tags that point to tables.
pub const TABLE_TAGS: [u64; 7] = [
    DT_HASH,
    DT_GNU_HASH,
    DT_SYMTAB,
    DT_STRTAB,
    DT_VERSYM,
    DT_VERNEED,
    DT_VERDEF,
];
const TABLE_SECTION_TYPES: [u32; 9] = [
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
/// The dynamic tags that point to code and relocations, which never move.
const FIXED_TAGS: [u64; 5] = [DT_RELA, DT_REL, DT_JMPREL, DT_INIT, DT_FINI];
/// The minimum sizes of a `Verneed` and a `Verdef` record, each with one auxiliary entry.
const MIN_VERNEED_LEN: u64 = 32;
const MIN_VERDEF_LEN: u64 = 28;

/// A range of the file that is in use.
pub struct Region {
    pub bytes: Range<u64>,
    pub can_move: bool,
}

impl Region {
    fn new(start: u64, len: u64, can_move: bool) -> Self {
        let bytes = start..start + len;
        Self { bytes, can_move }
    }

    /// Code or data of unknown length. One byte is enough to mark the place as occupied.
    fn obstacle_at(start: u64) -> Self {
        Self::new(start, 1, false)
    }
}

/// Returns the regions in file order. Any part of `needed` that none of them covers is free.
pub fn list(
    editor: &ElfEditor,
    dynamic: &Dynamic,
    needed: &Range<u64>,
) -> Result<Vec<Region>, Unreadable> {
    let mut regions = if editor.has_loaded_sections() {
        from_sections(editor)
    } else {
        infer_without_sections(editor, dynamic, needed)?
    };
    regions.retain(|region| region.bytes.end > needed.start);
    regions.sort_by_key(|region| region.bytes.start);
    Ok(regions)
}

fn segment_region(segment: &ProgramHeader) -> Option<Region> {
    let is_content = !matches!(segment.p_type, PT_NULL | PT_LOAD | PT_PHDR) && segment.p_filesz > 0;
    let can_move = MOVABLE_SEGMENTS.contains(&segment.p_type);
    is_content.then(|| Region::new(segment.p_offset, segment.p_filesz, can_move))
}

/// The section header table itself, which Go's linker puts at the front, is not listed, because it
/// is written again at the end of the file.
fn from_sections(editor: &ElfEditor) -> Vec<Region> {
    let interpreter = editor.headers.segment(PT_INTERP).map(|s| s.p_offset);
    // An earlier edit may have left a dummy section after the headers. Its bytes are free.
    let filler = section_table::find(editor, section_table::HEADER_FILLER)
        .map(|index| &editor.sections[index]);
    let mut regions = Vec::new();
    for section in editor.stored_sections().filter(|&s| Some(s) != filler) {
        let is_table = TABLE_SECTION_TYPES.contains(&section.sh_type)
            || Some(section.sh_offset) == interpreter;
        let can_move = is_table && section.is_alloc();
        regions.push(Region::new(section.sh_offset, section.sh_size, can_move));
    }
    // PT_GNU_PROPERTY is skipped: a note section covers the same bytes, and patchelf 0.14 does not
    // update this segment when it moves that section.
    let segments = editor.headers.segments.iter();
    let segments = segments.filter(|segment| segment.p_type != PT_GNU_PROPERTY);
    regions.extend(segments.filter_map(segment_region));
    regions
}

/// Infers the regions from the program headers and the dynamic section, which gives the start of
/// each table but only a lower bound on its length. Bytes beyond that may be code or data.
fn infer_without_sections(
    editor: &ElfEditor,
    dynamic: &Dynamic,
    needed: &Range<u64>,
) -> Result<Vec<Region>, Unreadable> {
    let headers = &editor.headers;
    let mut regions: Vec<Region> = headers.segments.iter().filter_map(segment_region).collect();
    for address in FIXED_TAGS.into_iter().filter_map(|tag| dynamic.get(tag)) {
        if let Ok(rest) = headers.rest_of_mapping(address, "a table") {
            regions.push(Region::obstacle_at(rest.start));
        }
    }
    // The tables that may be longer than listed: each one's index, and the end of its segment.
    let mut open_ended = Vec::new();
    for tag in TABLE_TAGS {
        let Some(address) = dynamic.get(tag) else {
            continue;
        };
        let what = "a table that the dynamic section points to";
        let rest = headers.rest_of_mapping(address, what)?;
        let len = min_table_len(editor, dynamic, tag)?.clamp(1, rest.end - rest.start);
        if tag != DT_STRTAB {
            open_ended.push((regions.len(), rest.end));
        }
        regions.push(Region::new(rest.start, len, true));
    }
    // This must use the lower bounds, or a table would hide code that follows it.
    let unknown = first_unknown_byte(editor, &regions, needed)?;
    // Copying too little would break a table, so extend it to the start of the next region.
    for (index, segment_end) in open_ended {
        let next = next_start(&regions, regions[index].bytes.start).unwrap_or(segment_end);
        let table = &mut regions[index].bytes;
        table.end = table.end.max(next.min(segment_end));
    }
    regions.extend(unknown.map(Region::obstacle_at));
    Ok(regions)
}

fn next_start(regions: &[Region], after: u64) -> Option<u64> {
    let starts = regions.iter().map(|region| region.bytes.start);
    starts.filter(|&start| start > after).min()
}

/// The first offset in `needed` that belongs to no known region. Zeros directly before a known
/// region count as padding.
fn first_unknown_byte(
    editor: &ElfEditor,
    known: &[Region],
    needed: &Range<u64>,
) -> Result<Option<u64>, Unreadable> {
    let (mut at, file) = (needed.start, editor.headers.source);
    while at < needed.end {
        if let Some(region) = known.iter().find(|region| region.bytes.contains(&at)) {
            at = region.bytes.end;
        } else if let Some(next) = next_start(known, at)
            && is_all_zeros(file, at.min(file.len())..next.min(file.len()))?
        {
            at = next;
        } else {
            return Ok(Some(at));
        }
    }
    Ok(None)
}

fn min_table_len(editor: &ElfEditor, dynamic: &Dynamic, tag: u64) -> Result<u64, Unreadable> {
    let value = |tag| dynamic.get(tag).unwrap_or(0);
    Ok(match tag {
        DT_HASH | DT_GNU_HASH => hash::table_len(&editor.headers, tag, value(tag))?,
        DT_SYMTAB => symbol_count(editor, dynamic)? * editor.headers.symbol_size() as u64,
        // Each symbol has a 2-byte version index.
        DT_VERSYM => symbol_count(editor, dynamic)? * 2,
        DT_VERNEED => value(DT_VERNEEDNUM).saturating_mul(MIN_VERNEED_LEN),
        DT_VERDEF => value(DT_VERDEFNUM).saturating_mul(MIN_VERDEF_LEN),
        _ => value(DT_STRSZ), // DT_STRTAB, whose length is exact
    })
}

/// The number of dynamic symbols that the loader can reach, through the hash table or a relocation.
fn symbol_count(editor: &ElfEditor, dynamic: &Dynamic) -> Result<u64, Unreadable> {
    let hashed = HashTable::read(&editor.headers, dynamic)?.symbol_count();
    let uses = relocations::uses(&editor.headers, dynamic)?;
    Ok(hashed.max(uses.symbol_count()).max(1) as u64)
}
