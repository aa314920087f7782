//! Reads the x86-64 microarchitecture level that a file requires from its GNU property note.

use goblin::elf::program_header::PT_NOTE;
use scroll::{LE, Pread};

use super::headers::Headers;
use crate::model::Arch;

const NT_GNU_PROPERTY_TYPE_0: u32 = 5;
const GNU_PROPERTY_X86_ISA_1_NEEDED: u32 = 0xc000_8002;
const MAX_NOTE_SIZE: u64 = 4096;

/// Returns N for x86-64-vN, or `None` for the baseline. A malformed note is ignored, as by ld.so.
pub fn x86_level(headers: &Headers) -> Option<u8> {
    if headers.arch() != Arch::X86_64 {
        return None;
    }
    // Only this note is aligned to 8 bytes, so linkers give it a segment of its own.
    let mut segments = headers.segments.iter();
    let segment = segments.find(|segment| segment.p_type == PT_NOTE && segment.p_align == 8)?;
    let len = segment.p_filesz.min(MAX_NOTE_SIZE);
    let note = headers.read_at(segment.p_offset, len, "a note").ok()?;
    let word = |at: usize| note.pread_with::<u32>(at, LE).ok();
    // The note's header has two sizes, its type at offset 8, and its owner's name at 12.
    if word(8)? != NT_GNU_PROPERTY_TYPE_0 || note.get(12..16)? != b"GNU\0" {
        return None;
    }
    // Each property is a 4-byte type, a 4-byte size, and a value padded to 8 bytes.
    let mut at = 16;
    while word(at)? != GNU_PROPERTY_X86_ISA_1_NEEDED {
        at += 8 + (word(at + 4)? as usize).next_multiple_of(8);
    }
    // One bit for each level, from the baseline up.
    let level = (word(at + 8)? & 0xf).checked_ilog2()? as u8 + 1;
    (level > 1).then_some(level)
}
