//! Reads the imports from the bind opcodes of `LC_DYLD_INFO`.
//!
//! The opcodes drive a state machine: some set the current library and symbol, and others bind that
//! symbol at an address. Only the libraries and symbols matter here, so addresses are skipped. A
//! library is given by its *ordinal*: its position among the dependencies, counting from 1.

use std::ops::Range;

use goblin::mach::bind_opcodes::*;

use super::symbols::{ImportSource, MachOImport};
use super::trie::read_uleb128;
use crate::format::damaged;
use crate::model::Unreadable;

/// Older arm64e code uses `BIND_OPCODE_THREADED`, which has these two subopcodes.
const THREADED_SET_TABLE_SIZE: u8 = 0xd0;
const THREADED_APPLY: u8 = 0xd1;

/// Which of the streams of `LC_DYLD_INFO` is being read.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    Eager = 0,
    Lazy = 1,
}

/// Calls `visit` for each import. Consecutive binds of the same import count once.
pub fn for_each_import<'a>(
    stream: &'a [u8],
    binding: Binding,
    visit: impl FnMut(MachOImport<'a>) -> Result<(), Unreadable>,
) -> Result<(), Unreadable> {
    walk(stream, binding, visit, |_range, _ordinal| {})
}

/// Returns each opcode that sets a library ordinal: its range with its operand, and the ordinal.
pub fn ordinals(stream: &[u8], binding: Binding) -> Result<Vec<(Range<usize>, i64)>, Unreadable> {
    let mut all = Vec::new();
    let push = |at, ordinal| all.push((at, ordinal));
    walk(stream, binding, |_| Ok(()), push)?;
    Ok(all)
}

/// Runs the state machine. Each byte has an opcode in its high four bits and an *immediate* operand
/// in its low four.
fn walk<'a>(
    mut stream: &'a [u8],
    binding: Binding,
    mut visit: impl FnMut(MachOImport<'a>) -> Result<(), Unreadable>,
    mut visit_ordinal: impl FnMut(Range<usize>, i64),
) -> Result<(), Unreadable> {
    let len = stream.len();
    let truncated = || damaged("a bind opcode has no valid operand");
    let mut import = MachOImport {
        name: b"",
        provider: ImportSource::Itself,
        weak: false,
        lazy: binding == Binding::Lazy,
    };
    // Whether the library or the symbol has been set since the last bind.
    let mut is_unvisited = false;
    while let Some(&byte) = stream.split_off_first() {
        let (start, immediate) = (len - stream.len() - 1, byte & BIND_IMMEDIATE_MASK);
        let mut operand = || read_uleb128(&mut stream).ok_or_else(truncated);
        let opcode = byte & BIND_OPCODE_MASK;
        match opcode {
            // In a lazy stream, this opcode only separates the binds.
            BIND_OPCODE_DONE if binding == Binding::Eager => break,
            BIND_OPCODE_SET_DYLIB_ORDINAL_IMM => {
                visit_ordinal(start..start + 1, immediate.into());
                import.provider = ImportSource::from_ordinal(immediate.into());
            }
            BIND_OPCODE_SET_DYLIB_ORDINAL_ULEB => {
                // The cap keeps a huge ordinal from turning negative, which has a special meaning.
                let ordinal = operand()?.min(1 << 32) as i64;
                visit_ordinal(start..len - stream.len(), ordinal);
                import.provider = ImportSource::from_ordinal(ordinal);
            }
            BIND_OPCODE_SET_DYLIB_SPECIAL_IMM => {
                // The immediate is a negative 4-bit number.
                let ordinal = match immediate {
                    0 => 0,
                    negative => i64::from(negative) - 16,
                };
                import.provider = ImportSource::from_ordinal(ordinal);
            }
            BIND_OPCODE_SET_SYMBOL_TRAILING_FLAGS_IMM => {
                let end = memchr::memchr(0, stream).ok_or_else(truncated)?;
                (import.name, stream) = (&stream[..end], &stream[end + 1..]);
                import.weak = immediate & BIND_SYMBOL_FLAGS_WEAK_IMPORT != 0;
            }
            BIND_OPCODE_DONE
            | BIND_OPCODE_SET_TYPE_IMM
            | BIND_OPCODE_DO_BIND
            | BIND_OPCODE_DO_BIND_ADD_ADDR_IMM_SCALED => {}
            BIND_OPCODE_SET_ADDEND_SLEB
            | BIND_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB
            | BIND_OPCODE_ADD_ADDR_ULEB
            | BIND_OPCODE_DO_BIND_ADD_ADDR_ULEB => _ = operand()?,
            BIND_OPCODE_DO_BIND_ULEB_TIMES_SKIPPING_ULEB => _ = (operand()?, operand()?),
            _ if byte == THREADED_SET_TABLE_SIZE => _ = operand()?,
            _ if byte == THREADED_APPLY => {}
            _ => return Err(damaged(format!("bad bind opcode {byte:#04X}"))),
        }
        match opcode {
            BIND_OPCODE_SET_DYLIB_ORDINAL_IMM..=BIND_OPCODE_SET_SYMBOL_TRAILING_FLAGS_IMM => {
                is_unvisited = true
            }
            BIND_OPCODE_DO_BIND..=BIND_OPCODE_DO_BIND_ULEB_TIMES_SKIPPING_ULEB if is_unvisited => {
                is_unvisited = false;
                visit(import)?;
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn imports(stream: &[u8]) -> Result<Vec<(&[u8], ImportSource)>, Unreadable> {
        let mut all = Vec::new();
        for_each_import(stream, Binding::Eager, |import| {
            all.push((import.name, import.provider));
            Ok(())
        })?;
        Ok(all)
    }

    #[test]
    fn operands_are_not_read_as_opcodes() {
        // Each operand ends in 0x00, which as an opcode would end the stream.
        let stream = b"\xd0\x82\0\x20\x81\0\x40_a\0\x60\xff\0\x71\x80\0\x80\x80\0\xa0\x80\0\xb1\
            \x3e\x40_b\0\xc0\x82\0\x88\0\x30\x90\xd1\0\x40_c\0\x90";
        let expected = [
            (&b"_a"[..], ImportSource::Dependency(0)),
            (b"_b", ImportSource::Flat),
            (b"_b", ImportSource::Itself),
        ];
        assert_eq!(imports(stream).unwrap(), expected);
    }

    #[test]
    fn an_unknown_or_unfinished_opcode_is_damage() {
        for stream in [&b"\xd2"[..], b"\xe0", b"\x40_a", b"\x80\x80", b"\xc0\x01"] {
            let result = imports(stream);
            assert!(matches!(result, Err(Unreadable::Damaged(_))), "{stream:x?}");
        }
    }
}
