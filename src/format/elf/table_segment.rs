//! Adds the `PT_LOAD` segment at the end of a file that receives *tables*: structures that can move
//! because the loader reaches them only through a program header or a dynamic entry.
//!
//! The segment's program header needs space, so the tables that follow the program headers are the
//! first to move in (`phdr_space`). `grow` then appends the tables that an edit has enlarged:
//! `headers | .interp | code` becomes `longer headers | code | .interp, enlarged tables`.

use std::ops::Range;

use goblin::elf::header::ET_EXEC;
use goblin::elf::program_header::*;
use goblin::elf::section_header::{SHF_ALLOC, SHT_DYNSYM};
use goblin::elf::sym::Sym;
use scroll::Pread;

use super::contents::has_trailing_data;
use super::editor::{ElfEditor, Placement};
use super::headers::Dynamic;
use super::phdr_space::PhdrSpace;
use super::section_table::{self, HEADER_FILLER};
use crate::format::{EditError, rejected};
use crate::vfs::Piece;

/// Moved tables keep their addresses modulo this, which exceeds the alignment of any table.
const TABLE_ALIGN: u64 = 64;
/// Linkers use a `p_align` of at most 2 MiB. A much larger one would waste a 32-bit address space.
const MAX_SEGMENT_ALIGN: u64 = 1 << 26;

/// A `PT_LOAD` that ends the file, and can therefore be extended.
pub struct TableSegment {
    /// Its index among the program headers.
    pub index: usize,
}

impl TableSegment {
    /// Finds the segment that an earlier edit added, and truncates the file to its end.
    ///
    /// Such a segment is last both in the file and in memory, is not executable, and ends with the
    /// string table (at `strings`), the dynamic section or the interpreter path.
    pub fn reopen(editor: &mut ElfEditor, strings: &Range<u64>) -> Option<Self> {
        let (file_end, memory_end) = (section_table::content_end(editor), memory_end(editor));
        let segments = &editor.headers.segments;
        let mut last_in_file = segments
            .iter()
            .filter(|s| s.p_offset + s.p_filesz == file_end);
        let ends_with_table = strings.end == file_end
            || last_in_file.any(|s| matches!(s.p_type, PT_DYNAMIC | PT_INTERP));
        if !ends_with_table {
            return None;
        }
        let index = segments.iter().position(|s| {
            let is_last =
                s.p_offset + s.p_filesz == file_end && s.p_vaddr + s.p_filesz == memory_end;
            s.p_type == PT_LOAD && !s.is_executable() && is_last
        })?;
        editor.rewrite.splice(file_end..editor.rewrite.len(), &[]);
        Some(Self { index })
    }

    /// Adds a read-only segment, and makes space for its program header.
    pub fn add(
        editor: &mut ElfEditor,
        dynamic: &mut Dynamic,
        clears_old_tables: bool,
    ) -> Result<Self, EditError> {
        // A program that reads a payload from the end of its own file would no longer find it.
        if has_trailing_data(editor.headers.source)? {
            return Err(rejected(
                "the edit would add bytes after data that was appended to the file, which could \
                 break the program",
            ));
        }
        let Some(space) = PhdrSpace::find(editor, dynamic)? else {
            return Self::add_with_program_headers(editor);
        };
        // `space.block` is the range of the tables that are in the new header's way.
        let segment = Self::add_empty(editor, space.block.start % TABLE_ALIGN)?;
        space.move_tables(editor, dynamic, segment.index);
        if clears_old_tables {
            editor.fill_with_zeros(&space.block);
        }
        let headers_len = editor.program_headers_len();
        for each in &mut editor.headers.segments {
            if each.p_type == PT_PHDR {
                (each.p_filesz, each.p_memsz) = (headers_len, headers_len);
            }
        }
        // A later run of patchelf would repack the front of a non-PIE executable, up to `.dynstr`
        // or the first data section. With `.dynstr` gone from there, it would go too far: it would
        // move tables without updating their pointers, and might make the dynamic section
        // read-only. A dummy data section right after the headers makes it add a page instead.
        if editor.headers.header.e_type == ET_EXEC && editor.has_loaded_sections() {
            section_table::set_filler(editor, HEADER_FILLER, space.spare, SHF_ALLOC);
        }
        Ok(segment)
    }

    /// Adds a segment and moves the program headers into it, for when they cannot grow in place.
    ///
    /// That is safe only for a library without sections. ld.so finds a library's program headers
    /// anywhere. GNU strip and patchelf would move them back to the front, but neither accepts a
    /// file without sections.
    fn add_with_program_headers(editor: &mut ElfEditor) -> Result<Self, EditError> {
        if editor.headers.segment(PT_INTERP).is_some() || editor.has_loaded_sections() {
            return Err(rejected(
                "it needs another program header, but the bytes after its headers may be code or \
                 data, which cannot be moved. Relink it with the new names",
            ));
        }
        let segment = Self::add_empty(editor, 0)?;
        let placement = segment.append(editor, &vec![0; editor.program_headers_len() as usize]);
        editor.headers.header.e_phoff = placement.offset;
        editor.repoint_segment(PT_PHDR, placement);
        Ok(segment)
    }

    /// Adds an empty segment on a new memory page, `skew` bytes past a multiple of `TABLE_ALIGN`.
    fn add_empty(editor: &mut ElfEditor, skew: u64) -> Result<Self, EditError> {
        let p_offset = editor.rewrite.len().next_multiple_of(TABLE_ALIGN) + skew;
        let alignments = editor.headers.loads().map(|load| load.p_align);
        let p_align = alignments
            .filter(|align| align.is_power_of_two() && *align <= MAX_SEGMENT_ALIGN)
            .fold(editor.page_size(), u64::max);
        let first_free_address = memory_end(editor) + address_gap(editor)?;
        let p_vaddr = first_free_address.next_multiple_of(p_align) + p_offset % p_align;
        editor.pad_to(p_offset);
        let segments = &mut editor.headers.segments;
        let last_load = segments.iter().rposition(|each| each.p_type == PT_LOAD);
        let index = last_load.map_or(0, |last| last + 1);
        let header = ProgramHeader {
            p_type: PT_LOAD,
            p_flags: PF_R,
            p_offset,
            p_vaddr,
            p_paddr: p_vaddr,
            p_align,
            ..ProgramHeader::default()
        };
        segments.insert(index, header);
        Ok(Self { index })
    }

    pub fn append(&self, editor: &mut ElfEditor, bytes: &[u8]) -> Placement {
        let load = &mut editor.headers.segments[self.index];
        let placement = Placement {
            offset: load.p_offset + load.p_filesz,
            address: load.p_vaddr + load.p_filesz,
            len: bytes.len() as u64,
        };
        editor.rewrite.push(Piece::New(bytes.into()));
        load.p_filesz += placement.len;
        load.p_memsz = load.p_filesz;
        placement
    }
}

fn memory_end(editor: &ElfEditor) -> u64 {
    let loads = editor.headers.loads();
    loads.fold(0, |end, load| end.max(load.p_vaddr + load.p_memsz))
}

/// How many addresses to leave unused before a new segment: the size of the largest dynamic symbol.
///
/// eu-elflint assumes that a relocation writes as many bytes as its symbol has, and reports a text
/// relocation if those bytes would reach a read-only segment.
fn address_gap(editor: &ElfEditor) -> Result<u64, EditError> {
    let Some(table) = editor.sections.iter().find(|s| s.sh_type == SHT_DYNSYM) else {
        return Ok(0);
    };
    let headers = &editor.headers;
    let largest = headers
        .read_section(table, "the symbol table")?
        .chunks_exact(headers.symbol_size())
        .filter_map(|entry| entry.pread_with::<Sym>(0, headers.ctx).ok())
        .fold(0, |largest, symbol| symbol.st_size.max(largest));
    Ok(largest.min(headers.source.len()))
}
