//! Renumbers library ordinals when a dependency is removed.
//!
//! An import refers to its library by *ordinal*: the position of the library's load command among
//! the dependencies, counting from 1. When one is removed, the higher ordinals decrease by one, and
//! the imports from the removed library become flat-namespace lookups, as with
//! `-undefined dynamic_lookup`. Ordinals are patched in place in the chained fixups, the bind
//! opcodes and the symbol table, so no table changes size.

use std::ops::Range;

use goblin::mach::bind_opcodes::*;
use goblin::mach::header::MH_TWOLEVEL;
use goblin::mach::symbols::{N_STAB, N_TYPE, N_UNDF};
use scroll::{LE, Pread};

use crate::format::macho::bind_opcodes::{self, Binding};
use crate::format::macho::slice_editor::SliceEditor;
use crate::format::macho::symbols::{Export, MachOSymbols};
use crate::format::macho::{macho_of, nlist_size};
use crate::format::{EditError, rejected};
use crate::model::Unreadable;
use crate::vfs::Source;

const FLAT_LOOKUP: i64 = -2;
/// The top 15 values of an unsigned ordinal field encode negative, special ordinals. So the highest
/// ordinary one is this far below the field's range: 240 for one byte.
const SPECIAL_ORDINALS: i64 = 16;

enum Table {
    ChainedFixups,
    Opcodes(Binding),
    Symbols,
}

/// Renumbers the imports for the removal of ordinal `removed`. Returns the ranges of the slice that
/// may have changed.
pub fn remove(editor: &mut SliceEditor, removed: i64) -> Result<Vec<Range<u64>>, EditError> {
    // Reading the symbols has also checked the bounds of their tables.
    let symbols = MachOSymbols::read(editor.source, editor.image)?;
    let mut exports = symbols.exports()?.into_iter();
    if exports.any(|name| matches!(symbols.export(&name), Some(Export::From(..)))) {
        let why = "it re-exports symbols, so none of its dependencies can be removed";
        return Err(rejected(why));
    }
    let macho = macho_of(editor.image);
    let tables = &macho.tables;
    let mut to_patch = vec![
        (Table::ChainedFixups, tables.chained_fixups.clone()),
        (Table::Opcodes(Binding::Eager), tables.binds.clone()),
        (Table::Opcodes(Binding::Lazy), tables.lazy_binds.clone()),
    ];
    // The symbol table has ordinals only in an image with a two-level namespace.
    if macho.flags & MH_TWOLEVEL != 0 {
        to_patch.push((Table::Symbols, tables.symbols.clone()));
    }
    to_patch.retain(|(_, range)| !range.is_empty());
    for (table, range) in &to_patch {
        let mut bytes = editor.read(range.clone())?;
        match *table {
            Table::ChainedFixups => patch_chained_imports(&mut bytes, removed)?,
            Table::Opcodes(binding) => patch_opcodes(&mut bytes, binding, removed)?,
            Table::Symbols => patch_nlists(&mut bytes, nlist_size(macho), removed),
        }
        editor.patch(range.start, &bytes)?;
    }
    Ok(to_patch.into_iter().map(|(_, range)| range).collect())
}

fn renumber(ordinal: i64, removed: i64) -> i64 {
    match ordinal.cmp(&removed) {
        std::cmp::Ordering::Less => ordinal,
        std::cmp::Ordering::Equal => FLAT_LOOKUP,
        std::cmp::Ordering::Greater => ordinal - 1,
    }
}

/// Updates a little-endian ordinal field of one or two bytes.
fn patch_field(field: &mut [u8], removed: i64) {
    let mut bytes = [0; 8];
    bytes[..field.len()].copy_from_slice(field);
    let ordinal = i64::from_le_bytes(bytes);
    if ordinal <= (1 << (8 * field.len())) - SPECIAL_ORDINALS {
        field.copy_from_slice(&renumber(ordinal, removed).to_le_bytes()[..field.len()]);
    }
}

/// Updates the imports of `LC_DYLD_CHAINED_FIXUPS`, each of which starts with `lib_ordinal`.
fn patch_chained_imports(table: &mut [u8], removed: i64) -> Result<(), Unreadable> {
    let word = |at| table.pread_with::<u32>(at, LE).map(|word| word as usize);
    // The fields of `dyld_chained_fixups_header`.
    let (imports_offset, imports_count, imports_format) = (word(8)?, word(16)?, word(20)?);
    let (import_size, ordinal_size) = match imports_format {
        1 => (4, 1),  // DYLD_CHAINED_IMPORT
        2 => (8, 1),  // DYLD_CHAINED_IMPORT_ADDEND
        _ => (16, 2), // DYLD_CHAINED_IMPORT_ADDEND64
    };
    let imports = table.get_mut(imports_offset..).unwrap_or_default();
    for import in imports.chunks_exact_mut(import_size).take(imports_count) {
        patch_field(&mut import[..ordinal_size], removed);
    }
    Ok(())
}

/// Updates the undefined symbols, whose ordinal is the high byte of `n_desc`.
fn patch_nlists(table: &mut [u8], nlist_size: usize, removed: i64) {
    for symbol in table.chunks_exact_mut(nlist_size) {
        let n_type = symbol[4];
        if n_type & N_STAB == 0 && n_type & N_TYPE == N_UNDF {
            patch_field(&mut symbol[7..8], removed);
        }
    }
}

/// Updates a stream of bind opcodes. An opcode that gets shorter is repeated to fill its old size.
fn patch_opcodes(stream: &mut [u8], binding: Binding, removed: i64) -> Result<(), Unreadable> {
    for (range, ordinal) in bind_opcodes::ordinals(stream, binding)? {
        let bytes = &mut stream[range];
        match renumber(ordinal, removed) {
            new if new == ordinal => {}
            FLAT_LOOKUP => bytes.fill(
                BIND_OPCODE_SET_DYLIB_SPECIAL_IMM | (FLAT_LOOKUP as u8 & BIND_IMMEDIATE_MASK),
            ),
            new @ ..16 => bytes.fill(BIND_OPCODE_SET_DYLIB_ORDINAL_IMM | new as u8),
            // A ULEB128 operand, which keeps its length.
            mut rest => {
                for byte in &mut bytes[1..] {
                    *byte = (*byte & 0x80) | (rest as u8 & 0x7f);
                    rest >>= 7;
                }
            }
        }
    }
    Ok(())
}
