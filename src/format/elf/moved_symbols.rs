//! Symbols such as `_DYNAMIC` and `__abi_tag` follow the tables in which they are defined.

use std::ops::Range;

use goblin::elf::dynamic::DT_SYMTAB;
use goblin::elf::program_header::ProgramHeader;
use goblin::elf::section_header::{SHN_LORESERVE, SHN_UNDEF, SHN_XINDEX, SHT_DYNSYM, SHT_SYMTAB};
use goblin::elf::sym::{STT_TLS, Sym};
use scroll::Pread;

use super::hash::HashTable;
use super::headers::{Dynamic, Headers, read_at};
use super::layout::{Layout, encode, refused};
use super::occupants::MOVABLE_SEGMENTS;
use crate::format::EditError;
use crate::model::Unreadable;
use crate::vfs::{Piece, Rewrite};

const WHAT: &str = "a symbol table";

struct Move {
    /// `None` in a file without section headers.
    section: Option<usize>,
    old: Range<u64>,
    new: Range<u64>,
}

struct SymbolTable {
    old_offset: u64,
    new_offset: u64,
    len: u64,
}

pub fn update(layout: &mut Layout, dynamic: &Dynamic) -> Result<(), EditError> {
    let mut moves = if layout.has_loaded_sections() {
        section_moves(layout)
    } else {
        segment_moves(layout)
    };
    moves.retain(|moved| moved.old != moved.new);
    if moves.is_empty() {
        return Ok(());
    }
    for table in symbol_tables(layout, dynamic)? {
        update_table(layout, &table, &moves)?;
    }
    Ok(())
}

fn section_moves(layout: &Layout) -> Vec<Move> {
    let pairs = layout.old_sections.iter().zip(&layout.sections).enumerate();
    let moves = pairs
        .filter(|(_, (_, new))| new.is_alloc())
        .map(|(index, (old, new))| Move {
            section: Some(index),
            old: old.sh_addr..old.sh_addr + old.sh_size,
            new: new.sh_addr..new.sh_addr + new.sh_size,
        });
    moves.collect()
}

fn movable_segments(headers: &Headers) -> impl Iterator<Item = &ProgramHeader> {
    headers
        .segments
        .iter()
        .filter(|segment| MOVABLE_SEGMENTS.contains(&segment.p_type))
}

fn segment_moves(layout: &Layout) -> Vec<Move> {
    let moves = movable_segments(&layout.old_headers)
        .zip(movable_segments(&layout.headers))
        .map(|(old, new)| Move {
            section: None,
            old: old.p_vaddr..old.p_vaddr + old.p_memsz,
            new: new.p_vaddr..new.p_vaddr + new.p_memsz,
        });
    moves.collect()
}

/// A file has at most one of each kind.
fn symbol_tables(layout: &Layout, dynamic: &Dynamic) -> Result<Vec<SymbolTable>, Unreadable> {
    let mut tables = Vec::new();
    if layout.has_loaded_sections() {
        for kind in [SHT_DYNSYM, SHT_SYMTAB] {
            if let Some((old, new)) = layout
                .old_sections
                .iter()
                .zip(&layout.sections)
                .find(|(s, _)| s.sh_type == kind)
            {
                tables.push(SymbolTable {
                    old_offset: old.sh_offset,
                    new_offset: new.sh_offset,
                    len: old.sh_size,
                });
            }
        }
        return Ok(tables);
    }
    let old_dynamic = layout.old_headers.dynamic(layout.source)?;
    if let (Some(old), Some(new)) = (old_dynamic.get(DT_SYMTAB), dynamic.get(DT_SYMTAB)) {
        let count =
            HashTable::read(layout.source, &layout.old_headers, &old_dynamic)?.symbol_count();
        let len = count as u64 * Sym::size(layout.headers.ctx.container) as u64;
        let old_offset = layout.old_headers.locate(old, len, WHAT)?.start;
        tables.push(SymbolTable {
            old_offset,
            new_offset: layout.headers.locate(new, len, WHAT)?.start,
            len,
        });
    }
    Ok(tables)
}

fn update_table(layout: &mut Layout, table: &SymbolTable, moves: &[Move]) -> Result<(), EditError> {
    if table.new_offset.saturating_add(table.len) > layout.rewrite.len() {
        return Err(refused("a symbol table reaches past the end of the file"));
    }
    let ctx = layout.headers.ctx;
    let size = Sym::size(ctx.container);
    let mut updated = Rewrite::default();
    for (index, entry) in read_at(layout.source, table.old_offset, table.len, WHAT)?
        .chunks_exact(size)
        .enumerate()
    {
        let symbol: Sym = entry.pread_with(0, ctx).map_err(Unreadable::from)?;
        let Some(moved) = moves.iter().find(|moved| moved.holds(&symbol)) else {
            continue;
        };
        let offset = table.new_offset + (index * size) as u64;
        layout
            .rewrite
            .slice(updated.len()..offset)
            .for_each(|piece| updated.push(piece));
        updated.push(Piece::New(encode(&[moved.apply(symbol)], ctx)?.into()));
    }
    layout
        .rewrite
        .slice(updated.len()..layout.rewrite.len())
        .for_each(|piece| updated.push(piece));
    layout.rewrite = updated;
    Ok(())
}

impl Move {
    /// Linkers give `__ehdr_start` to the first section although it lies before it, so the address counts too.
    fn holds(&self, symbol: &Sym) -> bool {
        let index = symbol.st_shndx as u32;
        let is_address = index != SHN_UNDEF && (index < SHN_LORESERVE || index == SHN_XINDEX);
        if !is_address || symbol.st_type() == STT_TLS {
            return false;
        }
        match self.section.filter(|_| index != SHN_XINDEX) {
            Some(section) => {
                section == symbol.st_shndx
                    && (self.old.start..=self.old.end).contains(&symbol.st_value)
            }
            None => self.old.contains(&symbol.st_value),
        }
    }

    /// A symbol that spans the table, as gold's `_DYNAMIC` does, or that marks its end, still does so afterwards.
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
