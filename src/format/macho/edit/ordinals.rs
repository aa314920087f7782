//! Removing a dependency. An import names its library by *ordinal*, the position of its load command, so the later
//! ordinals go down by one. The imports of the removed library become flat lookups, as with
//! `-undefined dynamic_lookup`. Every table keeps its size.

use std::ops::Range;

use goblin::mach::bind_opcodes::*;
use goblin::mach::header::MH_TWOLEVEL;
use goblin::mach::symbols::{N_STAB, N_TYPE, N_UNDF};
use scroll::{LE, Pread};

use crate::format::EditError;
use crate::format::macho::bind_opcodes;
use crate::format::macho::draft::Draft;
use crate::format::macho::symbols::{Export, Symbols};
use crate::model::macho::MachO;
use crate::model::{Image, Unreadable};
use crate::vfs::Source;

const FLAT_LOOKUP: i64 = -2;
/// In a table, the values from here to the largest stand for the negative ordinals.
const SPECIAL_ORDINALS: i64 = 16;

/// Returns the parts of the slice that may have changed.
pub fn remove(
    draft: &mut Draft,
    image: &Image,
    macho: &MachO,
    removed: i64,
) -> Result<Vec<Range<u64>>, EditError> {
    // Reading the symbols has also checked the bounds of their tables.
    let symbols = Symbols::read(draft.source, image)?;
    let is_passed_on = |name: &_| matches!(symbols.export(name), Some(Export::From(..)));
    if symbols.exports()?.iter().any(|name| is_passed_on(name)) {
        return Err(EditError::Refused(
            "it re-exports symbols, so none of its dependencies can be removed".into(),
        ));
    }
    let renumber = |ordinal: i64| match ordinal.cmp(&removed) {
        std::cmp::Ordering::Less => ordinal,
        std::cmp::Ordering::Equal => FLAT_LOOKUP,
        std::cmp::Ordering::Greater => ordinal - 1,
    };
    let mut changed = Vec::new();
    let mut change = |range: &Range<u64>, edit: &dyn Fn(&mut [u8]) -> Result<(), Unreadable>| {
        if !range.is_empty() {
            let mut table = draft.read(range.clone())?;
            edit(&mut table)?;
            draft.patch(range.start, &table)?;
            changed.push(range.clone());
        }
        Ok::<_, EditError>(())
    };
    let tables = &macho.tables;
    change(&tables.chained_fixups, &|table| in_chained(table, renumber))?;
    change(&tables.binds, &|table| in_opcodes(table, false, renumber))?;
    change(&tables.lazy_binds, &|table| {
        in_opcodes(table, true, renumber)
    })?;
    if macho.flags & MH_TWOLEVEL != 0 {
        change(&tables.symbols, &|table| {
            in_symbol_table(table, macho.is_64, renumber);
            Ok(())
        })?;
    }
    Ok(changed)
}

/// A little-endian field of one or two bytes.
fn in_field(field: &mut [u8], renumber: impl Fn(i64) -> i64) {
    let mut bytes = [0; 8];
    bytes[..field.len()].copy_from_slice(field);
    let ordinal = i64::from_le_bytes(bytes);
    if ordinal <= (1 << (8 * field.len())) - SPECIAL_ORDINALS {
        field.copy_from_slice(&renumber(ordinal).to_le_bytes()[..field.len()]);
    }
}

/// Each import starts with its ordinal.
fn in_chained(table: &mut [u8], renumber: impl Fn(i64) -> i64) -> Result<(), Unreadable> {
    let word = |at| table.pread_with::<u32>(at, LE).map(|word| word as usize);
    let (start, count) = (word(8)?, word(16)?);
    let (size, width) = match word(20)? {
        1 => (4, 1),
        2 => (8, 1),
        _ => (16, 2),
    };
    let imports = table.get_mut(start..).unwrap_or_default();
    for import in imports.chunks_exact_mut(size).take(count) {
        in_field(&mut import[..width], &renumber);
    }
    Ok(())
}

fn in_symbol_table(table: &mut [u8], is_64: bool, renumber: impl Fn(i64) -> i64) {
    for symbol in table.chunks_exact_mut(if is_64 { 16 } else { 12 }) {
        if symbol[4] & N_STAB == 0 && symbol[4] & N_TYPE == N_UNDF {
            in_field(&mut symbol[7..8], &renumber);
        }
    }
}

/// An opcode that gets shorter is repeated to fill its place.
fn in_opcodes(
    stream: &mut [u8],
    lazy: bool,
    renumber: impl Fn(i64) -> i64,
) -> Result<(), Unreadable> {
    for (place, ordinal) in bind_opcodes::ordinals(stream, lazy)? {
        let bytes = &mut stream[place];
        match renumber(ordinal) {
            new if new == ordinal => {}
            FLAT_LOOKUP => bytes
                .fill(BIND_OPCODE_SET_DYLIB_SPECIAL_IMM | FLAT_LOOKUP as u8 & BIND_IMMEDIATE_MASK),
            new @ ..16 => bytes.fill(BIND_OPCODE_SET_DYLIB_ORDINAL_IMM | new as u8),
            mut rest => {
                for byte in &mut bytes[1..] {
                    *byte = *byte & 0x80 | rest as u8 & 0x7f;
                    rest >>= 7;
                }
            }
        }
    }
    Ok(())
}
