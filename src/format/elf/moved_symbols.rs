//! Updates the symbols, such as `_DYNAMIC` and `__abi_tag`, that are defined inside a section or
//! segment which an edit has moved. The moves are found by comparing the old and new headers.

use std::iter::zip;
use std::ops::Range;

use goblin::elf::dynamic::DT_SYMTAB;
use goblin::elf::program_header::ProgramHeader;
use goblin::elf::section_header::{SHN_LORESERVE, SHN_UNDEF, SHN_XINDEX, SHT_DYNSYM, SHT_SYMTAB};
use goblin::elf::sym::{STT_TLS, Sym};
use scroll::Pread;

use super::editor::{ElfEditor, encode};
use super::hash::HashTable;
use super::headers::{Dynamic, Headers};
use super::regions::MOVABLE_SEGMENTS;
use crate::format::{EditError, rejected};
use crate::model::Unreadable;
use crate::vfs::{Piece, Rewrite};

/// What error messages call the table.
const WHAT: &str = "a symbol table";

/// The old and new addresses of a section or segment.
struct MovedRange {
    /// `None` in a file without section headers.
    section: Option<usize>,
    old: Range<u64>,
    new: Range<u64>,
}

/// The location of a symbol table, which may itself have moved.
struct SymtabLocation {
    old_offset: u64,
    new_offset: u64,
    len: u64,
}

pub fn update(editor: &mut ElfEditor, dynamic: &Dynamic) -> Result<(), EditError> {
    let mut moves = if editor.has_loaded_sections() {
        section_moves(editor)
    } else {
        segment_moves(editor)
    };
    moves.retain(|moved| moved.old != moved.new);
    if moves.is_empty() {
        return Ok(());
    }
    for table in symbol_tables(editor, dynamic)? {
        update_symtab(editor, &table, &moves)?;
    }
    Ok(())
}

fn section_moves(editor: &ElfEditor) -> Vec<MovedRange> {
    zip(&editor.old_sections, &editor.sections)
        .enumerate()
        .filter(|(_, (_, new))| new.is_alloc())
        .map(|(index, (old, new))| MovedRange {
            section: Some(index),
            old: old.sh_addr..old.sh_addr + old.sh_size,
            new: new.sh_addr..new.sh_addr + new.sh_size,
        })
        .collect()
}

fn movable_segments<'a>(headers: &'a Headers) -> impl Iterator<Item = &'a ProgramHeader> {
    let segments = headers.segments.iter();
    segments.filter(|segment| MOVABLE_SEGMENTS.contains(&segment.p_type))
}

fn segment_moves(editor: &ElfEditor) -> Vec<MovedRange> {
    movable_segments(&editor.old_headers)
        .zip(movable_segments(&editor.headers))
        .map(|(old, new)| MovedRange {
            section: None,
            old: old.p_vaddr..old.p_vaddr + old.p_memsz,
            new: new.p_vaddr..new.p_vaddr + new.p_memsz,
        })
        .collect()
}

/// Locates `.dynsym` and `.symtab`. A file has at most one of each.
fn symbol_tables(editor: &ElfEditor, dynamic: &Dynamic) -> Result<Vec<SymtabLocation>, Unreadable> {
    let mut tables = Vec::new();
    if editor.has_loaded_sections() {
        for kind in [SHT_DYNSYM, SHT_SYMTAB] {
            let mut pairs = zip(&editor.old_sections, &editor.sections);
            if let Some((old, new)) = pairs.find(|(old, _)| old.sh_type == kind) {
                tables.push(SymtabLocation {
                    old_offset: old.sh_offset,
                    new_offset: new.sh_offset,
                    len: old.sh_size,
                });
            }
        }
        return Ok(tables);
    }
    let old_dynamic = editor.old_headers.dynamic()?;
    if let (Some(old), Some(new)) = (old_dynamic.get(DT_SYMTAB), dynamic.get(DT_SYMTAB)) {
        let hash_table = HashTable::read(&editor.old_headers, &old_dynamic)?;
        let len = hash_table.symbol_count() as u64 * editor.headers.symbol_size() as u64;
        tables.push(SymtabLocation {
            old_offset: editor.old_headers.locate(old, len, WHAT)?.start,
            new_offset: editor.headers.locate(new, len, WHAT)?.start,
            len,
        });
    }
    Ok(tables)
}

fn update_symtab(
    editor: &mut ElfEditor,
    table: &SymtabLocation,
    moves: &[MovedRange],
) -> Result<(), EditError> {
    if table.new_offset.saturating_add(table.len) > editor.rewrite.len() {
        return Err(rejected("a symbol table reaches past the end of the file"));
    }
    let (ctx, size) = (editor.headers.ctx, editor.headers.symbol_size());
    // The new file is rebuilt in one pass, because each `overwrite` would copy all its pieces.
    let mut updated = Rewrite::default();
    let entries = editor.headers.read_at(table.old_offset, table.len, WHAT)?;
    for (index, entry) in entries.chunks_exact(size).enumerate() {
        let symbol: Sym = entry.pread_with(0, ctx).map_err(Unreadable::from)?;
        let Some(moved) = moves.iter().find(|moved| moved.contains(&symbol)) else {
            continue;
        };
        let offset = table.new_offset + (index * size) as u64;
        updated.extend(editor.rewrite.slice(updated.len()..offset));
        updated.push(Piece::New(encode(&[moved.apply(symbol)], ctx)?.into()));
    }
    updated.extend(editor.rewrite.slice(updated.len()..editor.rewrite.len()));
    editor.rewrite = updated;
    Ok(())
}

impl MovedRange {
    /// Whether `symbol` is defined in the moved range. The section index is not enough, because
    /// linkers assign `__ehdr_start` to the first section although its address is lower.
    fn contains(&self, symbol: &Sym) -> bool {
        let index = symbol.st_shndx as u32;
        // Undefined, absolute and thread-local symbols have values that are not addresses here.
        let is_address = index != SHN_UNDEF && (index < SHN_LORESERVE || index == SHN_XINDEX);
        if !is_address || symbol.st_type() == STT_TLS {
            return false;
        }
        match self.section {
            Some(section) if index != SHN_XINDEX => {
                section == symbol.st_shndx
                    && (self.old.start..=self.old.end).contains(&symbol.st_value)
            }
            _ => self.old.contains(&symbol.st_value),
        }
    }

    /// Returns the moved symbol. If it spanned the whole table, as gold's `_DYNAMIC` does, or
    /// marked the table's end, it still does so.
    fn apply(&self, mut symbol: Sym) -> Sym {
        let (old_len, new_len) = (self.old.end - self.old.start, self.new.end - self.new.start);
        let inside = symbol.st_value - self.old.start;
        symbol.st_value = if inside == old_len {
            self.new.end
        } else {
            self.new.start + inside
        };
        if inside == 0 && symbol.st_size == old_len {
            symbol.st_size = new_len;
        }
        symbol
    }
}
