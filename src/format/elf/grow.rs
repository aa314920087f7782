//! Stores the edited dynamic section, string table and interpreter path, growing the file if they
//! no longer fit.
//!
//! Code and data never change address. Only *tables* move: structures that the loader reaches
//! through a program header or a dynamic entry, which can be updated. A file grows in these steps:
//!
//! 1. Add a `PT_LOAD` segment at the end of the file, or reuse the one from an earlier edit. Its
//!    program header needs space, so the tables that follow the program headers move into the new
//!    segment (`phdr_space`).
//! 2. Append each table that outgrew its old location to that segment, and update its pointers.
//! 3. Update the symbols that are defined in the moved tables (`moved_symbols`).
//! 4. Write the section headers again at the end of the file (`section_table`).
//!
//! The result must also remain acceptable to `strip`, patchelf and eu-elflint. The *filler*
//! sections, which cover unused bytes, exist only for those tools.

use std::ops::Range;

use goblin::elf::dynamic::*;
use goblin::elf::header::{EM_MIPS, ET_EXEC};
use goblin::elf::program_header::*;
use goblin::elf::section_header::*;
use goblin::elf::sym::Sym;
use scroll::Pread;

use super::contents::has_trailing_data;
use super::editor::{ElfEditor, Position, encode};
use super::headers::{Dynamic, read_section};
use super::image::PATH_MAX;
use super::moved_symbols;
use super::phdr_space::PhdrSpace;
use super::section_table::{self, DYNAMIC_FILLER, HEADER_FILLER};
use crate::format::{EditError, rejected};
use crate::model::Name;
use crate::vfs::Piece;

/// The number of unused entries that a moved dynamic section gets, for later edits.
const SPARE_ENTRIES: usize = 8;
/// Moved tables keep their addresses modulo this, which exceeds the alignment of any table.
const TABLE_ALIGN: u64 = 64;

/// The edited tables that are to be stored.
pub struct EditedTables {
    pub dynamic: Dynamic,
    /// The whole string table, if it has grown.
    pub strings: Option<Vec<u8>>,
    /// The original string table's range in the file.
    pub old_strings: Range<u64>,
    /// Whether to overwrite the old locations of moved tables with zeros.
    pub clears_old_tables: bool,
    /// The interpreter path, if it has changed.
    pub interpreter: Option<Name>,
}

pub fn store(editor: &mut ElfEditor, mut tables: EditedTables) -> Result<(), EditError> {
    if editor.headers.header.e_machine == EM_MIPS {
        return Err(rejected(
            "on MIPS, dynamic entries depend on their own addresses",
        ));
    }
    // An interpreter path that fits is overwritten in place.
    if let Some(old) = editor.headers.segment(PT_INTERP).cloned()
        && let Some(path) = tables
            .interpreter
            .take_if(|path| (path.len() as u64) < old.p_filesz && old.p_filesz <= PATH_MAX)
    {
        let mut bytes = path.to_vec();
        bytes.resize(old.p_filesz as usize, 0);
        editor.write(old.p_offset, &bytes)?;
    }
    // `>=`, because the final `DT_NULL` needs a slot too.
    let dynamic_outgrew = tables.dynamic.entries.len() >= dynamic_slots(editor)?;
    if dynamic_outgrew || tables.strings.is_some() || tables.interpreter.is_some() {
        grow(editor, &mut tables, dynamic_outgrew)?;
    }
    let mut entries = tables.dynamic.entries;
    entries.resize(dynamic_slots(editor)?, Dyn::default());
    let offset = dynamic_bytes(editor)?.start;
    let bytes = encode(&entries, editor.headers.ctx)?;
    editor.rewrite.overwrite(offset, &bytes);
    Ok(())
}

fn dynamic_segment(editor: &ElfEditor) -> Result<ProgramHeader, EditError> {
    let segment = editor.headers.segment(PT_DYNAMIC).cloned();
    segment.ok_or_else(|| rejected("it has no dynamic section"))
}

/// The dynamic section's range in the file.
fn dynamic_bytes(editor: &ElfEditor) -> Result<Range<u64>, EditError> {
    let (segment, what) = (dynamic_segment(editor)?, "the dynamic section");
    let headers = &editor.headers;
    Ok(headers.locate(segment.p_vaddr, segment.p_filesz, what)?)
}

/// How many entries fit in the dynamic section, including the final `DT_NULL`.
fn dynamic_slots(editor: &ElfEditor) -> Result<usize, EditError> {
    let bytes = dynamic_bytes(editor)?;
    if bytes.end > editor.rewrite.len() {
        return Err(rejected("it ends inside its dynamic section"));
    }
    Ok((bytes.end - bytes.start) as usize / Dyn::size(editor.headers.ctx.container))
}

/// Moves the tables that no longer fit to a segment at the end of the file.
fn grow(
    editor: &mut ElfEditor,
    tables: &mut EditedTables,
    dynamic_outgrew: bool,
) -> Result<(), EditError> {
    let EditedTables {
        dynamic,
        strings,
        old_strings,
        clears_old_tables,
        interpreter,
    } = tables;
    editor.section_names = section_table::read_names(editor)?;
    let old_dynamic = dynamic_segment(editor)?;
    // A wrong `DT_STRSZ` could include other tables, so the old string table is cleared only if a
    // section confirms its size.
    let is_size_confirmed = editor.stored_sections().any(|section| {
        section.sh_type == SHT_STRTAB
            && section.sh_offset == old_strings.start
            && section.sh_size == old_strings.end - old_strings.start
    });
    let load = match reopen_segment(editor, old_strings) {
        Some(load) => load,
        None => add_segment(editor, dynamic, *clears_old_tables)?,
    };
    if dynamic_outgrew {
        let len =
            (dynamic.entries.len() + 1 + SPARE_ENTRIES) * Dyn::size(editor.headers.ctx.container);
        // 16 is the size of a 64-bit entry, which is enough alignment for either word size.
        let padding = editor.rewrite.len().next_multiple_of(16) - editor.rewrite.len();
        append(editor, load, &vec![0; padding as usize]);
        let position = append(editor, load, &vec![0; len]);
        repoint_segment(editor, PT_DYNAMIC, position, len);
    }
    if dynamic_segment(editor)?.p_vaddr != old_dynamic.p_vaddr {
        // The loader writes to the dynamic section.
        editor.headers.segments[load].p_flags |= PF_W;
        fill_emptied_segment(editor, &old_dynamic);
    }
    if let Some(path) = interpreter {
        let position = append(editor, load, &[&path[..], b"\0"].concat());
        repoint_segment(editor, PT_INTERP, position, path.len() + 1);
    }
    // The string table goes last, so that a later edit can extend it in place.
    if let Some(strings) = strings {
        append_strings(editor, dynamic, load, strings)?;
        let has_moved = editor.headers.strings(dynamic)?.start != old_strings.start;
        if *clears_old_tables && is_size_confirmed && has_moved {
            fill_with_zeros(editor, old_strings);
        }
    }
    moved_symbols::update(editor, dynamic)?;
    section_table::append(editor)
}

fn fill_with_zeros(editor: &mut ElfEditor, range: &Range<u64>) {
    let zeros = vec![0; (range.end - range.start) as usize];
    editor.rewrite.overwrite(range.start, &zeros);
}

/// Stores the grown string table in segment `load`. `strings` begins with the old table, so if that
/// already ends the segment, only the added strings are appended.
fn append_strings(
    editor: &mut ElfEditor,
    dynamic: &mut Dynamic,
    load: usize,
    strings: &[u8],
) -> Result<(), EditError> {
    let old = editor.headers.strings(dynamic)?;
    let is_last = dynamic.get(DT_STRSZ).is_some()
        && old.start >= editor.headers.segments[load].p_offset
        && old.end == editor.rewrite.len();
    let position = if is_last && let Some(added) = strings.get((old.end - old.start) as usize..) {
        append(editor, load, added);
        Position {
            offset: old.start,
            address: dynamic.get(DT_STRTAB).unwrap_or(0),
        }
    } else {
        append(editor, load, strings)
    };
    repoint_strings(editor, dynamic, position, strings.len());
    Ok(())
}

/// Adds a filler section where the dynamic section was, if its old segment has no other section.
/// lld may put the dynamic section in a segment of its own, and eu-elflint requires a writable
/// segment to contain a writable section.
fn fill_emptied_segment(editor: &mut ElfEditor, old_dynamic: &ProgramHeader) {
    let (offset, address) = (old_dynamic.p_offset, old_dynamic.p_vaddr);
    let loads = editor.headers.loads();
    let old_segment = loads
        .map(|load| load.p_offset..load.p_offset + load.p_filesz)
        .find(|bytes| bytes.contains(&offset));
    let is_emptied = old_segment.is_some_and(|bytes| {
        let mut sections = editor.stored_sections();
        !sections.any(|section| bytes.contains(&section.sh_offset))
    });
    if is_emptied && editor.has_loaded_sections() {
        let (position, len) = (Position { offset, address }, old_dynamic.p_filesz);
        section_table::set_filler(editor, DYNAMIC_FILLER, position, len, SHF_ALLOC | SHF_WRITE);
    }
}

/// The end of the highest loaded segment in memory.
fn memory_end(editor: &ElfEditor) -> u64 {
    let loads = editor.headers.loads();
    let ends = loads.map(|load| load.p_vaddr + load.p_memsz);
    ends.max().unwrap_or(0)
}

/// Finds the segment that an earlier edit added, truncates the file to its end so that it can be
/// extended, and returns its index.
///
/// Such a segment is last both in the file and in memory, is not executable, and ends with the
/// string table, the dynamic section or the interpreter path.
fn reopen_segment(editor: &mut ElfEditor, strings: &Range<u64>) -> Option<usize> {
    let (end, memory_end) = (section_table::content_end(editor), memory_end(editor));
    let segments = &editor.headers.segments;
    let mut tables = segments
        .iter()
        .filter(|segment| matches!(segment.p_type, PT_DYNAMIC | PT_INTERP));
    if strings.end != end && !tables.any(|table| table.p_offset + table.p_filesz == end) {
        return None;
    }
    let load = segments.iter().position(|load| {
        load.p_type == PT_LOAD
            && !load.is_executable()
            && load.p_offset + load.p_filesz == end
            && load.p_vaddr + load.p_filesz == memory_end
    })?;
    editor.rewrite.splice(end..editor.rewrite.len(), &[]);
    Some(load)
}

/// Appends `bytes` to segment `load`, which must end the file, and returns their position.
fn append(editor: &mut ElfEditor, load: usize, bytes: &[u8]) -> Position {
    let load = &mut editor.headers.segments[load];
    let position = Position {
        offset: load.p_offset + load.p_filesz,
        address: load.p_vaddr + load.p_filesz,
    };
    editor.rewrite.push(Piece::New(bytes.into()));
    load.p_filesz += bytes.len() as u64;
    load.p_memsz = load.p_filesz;
    position
}

/// Updates the header of the section that was at `old_address`.
fn repoint_section(editor: &mut ElfEditor, old_address: u64, position: Position, len: usize) {
    let section = editor.sections.iter_mut().find(|s| {
        s.is_alloc() && s.sh_addr == old_address && s.sh_size > 0 && s.sh_type != SHT_NOBITS
    });
    if let Some(section) = section {
        (section.sh_offset, section.sh_addr, section.sh_size) =
            (position.offset, position.address, len as u64);
    }
}

/// Updates the program header of type `kind`, and the matching section header, for a moved table.
fn repoint_segment(editor: &mut ElfEditor, kind: u32, position: Position, len: usize) {
    let mut segments = editor.headers.segments.iter_mut();
    let Some(segment) = segments.find(|segment| segment.p_type == kind) else {
        return;
    };
    let old_address = segment.p_vaddr;
    (segment.p_offset, segment.p_vaddr, segment.p_paddr) =
        (position.offset, position.address, position.address);
    (segment.p_filesz, segment.p_memsz) = (len as u64, len as u64);
    repoint_section(editor, old_address, position, len);
}

/// Updates `DT_STRTAB`, `DT_STRSZ` and the section header for a moved or longer string table.
fn repoint_strings(editor: &mut ElfEditor, dynamic: &mut Dynamic, position: Position, len: usize) {
    repoint_section(editor, dynamic.get(DT_STRTAB).unwrap_or(0), position, len);
    dynamic.set(DT_STRTAB, position.address);
    dynamic.set(DT_STRSZ, len as u64);
}

/// Adds a read-only `PT_LOAD` at the end of the file, on its own page in memory, and returns its
/// index.
fn add_segment(
    editor: &mut ElfEditor,
    dynamic: &mut Dynamic,
    clears_old_tables: bool,
) -> Result<usize, EditError> {
    // A program that reads a payload from the end of its own file would no longer find it.
    if has_trailing_data(editor.source)? {
        return Err(rejected(
            "its tables would have to grow past data appended to the file, which could break the program",
        ));
    }
    let space = PhdrSpace::find(editor, dynamic)?;
    if space.is_none() {
        check_headers_can_move(editor)?;
    }
    // Start at the same offset modulo TABLE_ALIGN as the tables that move in, to keep them aligned.
    let skew = space.as_ref().map_or(0, |s| s.block.start % TABLE_ALIGN);
    let p_offset = editor.rewrite.len().next_multiple_of(TABLE_ALIGN) + skew;
    let p_align = editor.segment_alignment();
    let first_free_address = memory_end(editor) + address_gap(editor)?;
    let p_vaddr = first_free_address.next_multiple_of(p_align) + p_offset % p_align;
    editor.pad_to(p_offset);
    let segments = &mut editor.headers.segments;
    let last_load = segments.iter().rposition(|each| each.p_type == PT_LOAD);
    let load = last_load.map_or(0, |last| last + 1);
    let segment = ProgramHeader {
        p_type: PT_LOAD,
        p_flags: PF_R,
        p_offset,
        p_vaddr,
        p_paddr: p_vaddr,
        p_filesz: 0,
        p_memsz: 0,
        p_align,
    };
    segments.insert(load, segment);
    let headers_len = editor.program_headers_len();
    if let Some(space) = space {
        space.move_tables(editor, dynamic, load);
        if clears_old_tables {
            fill_with_zeros(editor, &space.block);
        }
        for segment in &mut editor.headers.segments {
            if segment.p_type == PT_PHDR {
                (segment.p_filesz, segment.p_memsz) = (headers_len, headers_len);
            }
        }
        add_header_filler(editor, &space);
    } else {
        // Nothing can make way for the new header, so the program headers move instead.
        let position = append(editor, load, &vec![0; headers_len as usize]);
        editor.headers.header.e_phoff = position.offset;
        repoint_segment(editor, PT_PHDR, position, headers_len as usize);
    }
    Ok(load)
}

/// How many addresses to leave unused before a new segment: the size of the largest dynamic symbol.
///
/// eu-elflint assumes that a relocation writes as many bytes as its symbol has, and reports a text
/// relocation if those bytes would reach a read-only segment.
fn address_gap(editor: &ElfEditor) -> Result<u64, EditError> {
    let Some(table) = editor.sections.iter().find(|s| s.sh_type == SHT_DYNSYM) else {
        return Ok(0);
    };
    let ctx = editor.headers.ctx;
    let largest = read_section(editor.source, table, "the symbol table")?
        .chunks_exact(Sym::size(ctx.container))
        .filter_map(|entry| entry.pread_with::<Sym>(0, ctx).ok())
        .fold(0, |largest, symbol| symbol.st_size.max(largest));
    Ok(largest.min(editor.source.len()))
}

/// Fails unless the program headers may move to the end of the file.
///
/// That is safe only for a library without sections. ld.so finds a library's program headers
/// anywhere. GNU strip and patchelf would move them back to the front, but neither accepts a file
/// without sections.
fn check_headers_can_move(editor: &ElfEditor) -> Result<(), EditError> {
    if editor.headers.segment(PT_INTERP).is_some() || editor.has_loaded_sections() {
        return Err(rejected(
            "it needs another program header, but the bytes after its headers may be code or data, which cannot be moved. Relink it with the new names",
        ));
    }
    Ok(())
}

/// In a non-PIE executable, covers the free bytes after the program headers with a filler section.
///
/// patchelf repacks the front of such a file, up to `.dynstr` or the first data section. Once
/// `.dynstr` has moved, it would relocate tables whose pointers it does not update, and might put
/// the dynamic section in a read-only page. A data section directly after the headers makes it add
/// a page of its own instead.
fn add_header_filler(editor: &mut ElfEditor, space: &PhdrSpace) {
    if editor.headers.header.e_type == ET_EXEC && editor.has_loaded_sections() {
        let (offset, len) = (space.spare.start, space.spare.end - space.spare.start);
        let address = space.address_of(offset);
        let position = Position { offset, address };
        section_table::set_filler(editor, HEADER_FILLER, position, len, SHF_ALLOC);
    }
}
