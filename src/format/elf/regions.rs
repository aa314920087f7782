//! Lists the regions of the file that follow the program headers, and whether each can move.
//!
//! The regions come from the section headers. In a file without sections, they are inferred from
//! the program headers and the dynamic section. Only *tables* can move: structures, such as
//! `.interp` and `.dynsym`, that nothing but headers and dynamic entries point to.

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

/// The dynamic tags that point to movable tables.
pub const TABLE_TAGS: [u64; 7] = [
    DT_HASH,
    DT_GNU_HASH,
    DT_SYMTAB,
    DT_STRTAB,
    DT_VERSYM,
    DT_VERNEED,
    DT_VERDEF,
];
/// The types of the sections that hold movable tables.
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
}

/// Returns the regions in file order. `needed` is the range needed for new program headers, and any
/// part of it that no region covers is free.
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

/// Lists the regions by the section headers. The section header table itself, which Go's linker
/// puts at the front, is not listed, because it is written again at the end of the file.
fn from_sections(editor: &ElfEditor) -> Vec<Region> {
    let interpreter = editor.headers.segment(PT_INTERP).map(|s| s.p_offset);
    // The filler section from an earlier edit covers only free bytes.
    let filler = section_table::find(editor, section_table::HEADER_FILLER)
        .map(|index| &editor.sections[index]);
    let mut regions = Vec::new();
    for section in editor.stored_sections().filter(|&s| Some(s) != filler) {
        let is_table =
            TABLE_TYPES.contains(&section.sh_type) || Some(section.sh_offset) == interpreter;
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

/// Infers the regions from the program headers and the dynamic section. Bytes that neither accounts
/// for may be code or data, and cannot move.
fn infer_without_sections(
    editor: &ElfEditor,
    dynamic: &Dynamic,
    needed: &Range<u64>,
) -> Result<Vec<Region>, Unreadable> {
    let headers = &editor.headers;
    let mut regions: Vec<Region> = headers.segments.iter().filter_map(segment_region).collect();
    for tag in FIXED_TAGS {
        if let Some(address) = dynamic.get(tag)
            && let Ok(rest) = headers.rest_of_mapping(address, "a table")
        {
            // The length does not matter: one fixed byte is enough to mark the place as occupied.
            regions.push(Region::new(rest.start, 1, false));
        }
    }
    // For each table whose exact length no header gives: its index, and the end of its segment.
    let mut open_ended = Vec::new();
    for tag in TABLE_TAGS {
        let Some(address) = dynamic.get(tag) else {
            continue;
        };
        let rest =
            headers.rest_of_mapping(address, "a table that the dynamic section points to")?;
        let len = min_len(editor, dynamic, tag)?.clamp(1, rest.end - rest.start);
        if tag != DT_STRTAB {
            open_ended.push((regions.len(), rest.end));
        }
        regions.push(Region::new(rest.start, len, true));
    }
    let unknown = first_unknown_byte(editor, &regions, needed)?;
    // Copying too much is harmless, so extend each such table to the start of the next region.
    for (index, segment_end) in open_ended {
        let next = next_start(&regions, regions[index].bytes.start).unwrap_or(segment_end);
        regions[index].bytes.end = regions[index].bytes.end.max(next.min(segment_end));
    }
    regions.extend(unknown.map(|at| Region::new(at, 1, false)));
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

/// A lower bound on the length of the table that `tag` points to.
fn min_len(editor: &ElfEditor, dynamic: &Dynamic, tag: u64) -> Result<u64, Unreadable> {
    let value = |tag| dynamic.get(tag).unwrap_or(0);
    Ok(match tag {
        DT_HASH | DT_GNU_HASH => hash::table_len(&editor.headers, tag, value(tag))?,
        DT_SYMTAB => symbol_count(editor, dynamic)? * editor.headers.symbol_size() as u64,
        // Each symbol has a 2-byte version index.
        DT_VERSYM => symbol_count(editor, dynamic)? * 2,
        DT_VERNEED => value(DT_VERNEEDNUM).saturating_mul(MIN_VERNEED_LEN),
        DT_VERDEF => value(DT_VERDEFNUM).saturating_mul(MIN_VERDEF_LEN),
        _ => value(DT_STRSZ),
    })
}

/// The number of dynamic symbols that the loader can reach, through the hash table or a relocation.
fn symbol_count(editor: &ElfEditor, dynamic: &Dynamic) -> Result<u64, Unreadable> {
    let hashed = HashTable::read(&editor.headers, dynamic)?.symbol_count();
    let uses = relocations::uses(&editor.headers, dynamic)?;
    Ok(hashed.max(uses.symbol_count()).max(1) as u64)
}
