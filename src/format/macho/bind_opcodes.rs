//! The imports that a stream of bind opcodes names. Most of a stream says where they are bound, which is skipped.

use std::ops::Range;

use goblin::mach::bind_opcodes::*;

use super::symbols::{Import, Provider};
use super::trie::take_number;
use crate::model::Unreadable;

/// Older arm64e code has two more opcodes. Its binds fill a table of this size, and a chain of pointers applies them.
const THREADED_SET_TABLE_SIZE: u8 = 0xd0;
const THREADED_APPLY: u8 = 0xd1;

/// `visit` gets an import once, however many pointers in a row are bound to it.
pub fn for_each_import<'a>(
    stream: &'a [u8],
    lazy: bool,
    visit: impl FnMut(Import<'a>) -> Result<(), Unreadable>,
) -> Result<(), Unreadable> {
    walk(stream, lazy, visit, |_, _| {})
}

/// Each opcode that names a dependency: where it lies with its operand, and the ordinal.
pub fn ordinals(stream: &[u8], lazy: bool) -> Result<Vec<(Range<usize>, i64)>, Unreadable> {
    let mut all = Vec::new();
    walk(
        stream,
        lazy,
        |_| Ok(()),
        |at, ordinal| all.push((at, ordinal)),
    )?;
    Ok(all)
}

fn walk<'a>(
    mut stream: &'a [u8],
    lazy: bool,
    mut visit: impl FnMut(Import<'a>) -> Result<(), Unreadable>,
    mut visit_ordinal: impl FnMut(Range<usize>, i64),
) -> Result<(), Unreadable> {
    let len = stream.len();
    let cut_short = || Unreadable::Damaged("a bind opcode has no valid operand".into());
    let mut import = Import {
        name: b"",
        provider: Provider::Itself,
        weak: false,
        lazy,
    };
    let mut is_new = false;
    while let Some(&byte) = stream.split_off_first() {
        let (start, immediate) = (len - stream.len() - 1, byte & BIND_IMMEDIATE_MASK);
        let mut number = || take_number(&mut stream).ok_or_else(cut_short);
        let opcode = byte & BIND_OPCODE_MASK;
        match opcode {
            // Lazy binds are separated by it.
            BIND_OPCODE_DONE if !lazy => break,
            BIND_OPCODE_SET_DYLIB_ORDINAL_IMM => {
                visit_ordinal(start..start + 1, immediate.into());
                (import.provider, is_new) = (Provider::from_ordinal(immediate.into()), true);
            }
            BIND_OPCODE_SET_DYLIB_ORDINAL_ULEB => {
                let ordinal = number()?.min(1 << 32) as i64;
                visit_ordinal(start..len - stream.len(), ordinal);
                (import.provider, is_new) = (Provider::from_ordinal(ordinal), true);
            }
            BIND_OPCODE_SET_DYLIB_SPECIAL_IMM => {
                // All but zero are negative.
                let ordinal = if immediate == 0 {
                    0
                } else {
                    i64::from(immediate) - 16
                };
                (import.provider, is_new) = (Provider::from_ordinal(ordinal), true);
            }
            BIND_OPCODE_SET_SYMBOL_TRAILING_FLAGS_IMM => {
                let end = memchr::memchr(0, stream).ok_or_else(cut_short)?;
                (import.name, stream) = (&stream[..end], &stream[end + 1..]);
                import.weak = immediate & BIND_SYMBOL_FLAGS_WEAK_IMPORT != 0;
                is_new = true;
            }
            BIND_OPCODE_DONE
            | BIND_OPCODE_SET_TYPE_IMM
            | BIND_OPCODE_DO_BIND
            | BIND_OPCODE_DO_BIND_ADD_ADDR_IMM_SCALED => {}
            BIND_OPCODE_SET_ADDEND_SLEB
            | BIND_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB
            | BIND_OPCODE_ADD_ADDR_ULEB
            | BIND_OPCODE_DO_BIND_ADD_ADDR_ULEB => _ = number()?,
            BIND_OPCODE_DO_BIND_ULEB_TIMES_SKIPPING_ULEB => _ = (number()?, number()?),
            _ if byte == THREADED_SET_TABLE_SIZE => _ = number()?,
            _ if byte == THREADED_APPLY => {}
            _ => return Err(Unreadable::Damaged(format!("bad bind opcode {byte:#04X}"))),
        }
        let binds =
            (BIND_OPCODE_DO_BIND..=BIND_OPCODE_DO_BIND_ULEB_TIMES_SKIPPING_ULEB).contains(&opcode);
        if binds && is_new {
            is_new = false;
            visit(import)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn imports(stream: &[u8]) -> Result<Vec<(&[u8], Provider)>, Unreadable> {
        let mut all = Vec::new();
        for_each_import(stream, false, |import| {
            all.push((import.name, import.provider));
            Ok(())
        })?;
        Ok(all)
    }

    #[test]
    fn no_operand_is_taken_for_an_opcode() {
        // Each operand ends in 0x00, which as an opcode would end the stream.
        let stream = b"\xd0\x82\0\x20\x81\0\x40_a\0\x60\xff\0\x71\x80\0\x80\x80\0\xa0\x80\0\xb1\
            \x3e\x40_b\0\xc0\x82\0\x88\0\x30\x90\xd1\0\x40_c\0\x90";
        let expected = [
            (&b"_a"[..], Provider::Dependency(0)),
            (b"_b", Provider::Flat),
            (b"_b", Provider::Itself),
        ];
        assert_eq!(imports(stream).unwrap(), expected);
    }

    #[test]
    fn an_unknown_or_unfinished_opcode_is_damage() {
        for stream in [&b"\xd2"[..], b"\xe0", b"\x40_a", b"\x80\x80", b"\xc0\x01"] {
            assert!(
                matches!(imports(stream), Err(Unreadable::Damaged(_))),
                "{stream:x?}"
            );
        }
    }
}
