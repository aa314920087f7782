//! The GNU property note, in which a file says which processors it needs.

use goblin::elf::program_header::PT_NOTE;
use scroll::{LE, Pread};

use super::headers::Headers;
use crate::model::Arch;
use crate::vfs::Source;

const NT_GNU_PROPERTY_TYPE_0: u32 = 5;
const X86_ISA_1_NEEDED: u32 = 0xc000_8002;
const MOST_BYTES: u64 = 4096;

/// `None` for the baseline. The loader passes over notes that make no sense, and so does this.
pub fn x86_level(source: &dyn Source, headers: &Headers) -> Option<u8> {
    // Only this note is aligned to 8 bytes, so linkers give it a segment of its own.
    let segment = (headers.segments.iter())
        .find(|segment| segment.p_type == PT_NOTE && segment.p_align == 8)
        .filter(|_| headers.arch() == Arch::X86_64)?;
    let end = segment
        .p_offset
        .checked_add(segment.p_filesz.min(MOST_BYTES))?;
    let note = source.read(segment.p_offset..end).ok()?;
    let word = |at: usize| note.pread_with::<u32>(at, LE).ok();
    if word(8)? != NT_GNU_PROPERTY_TYPE_0 || note.get(12..16)? != b"GNU\0" {
        return None;
    }
    let mut at = 16;
    while word(at)? != X86_ISA_1_NEEDED {
        at += 8 + (word(at + 4)? as usize).next_multiple_of(8);
    }
    // One bit for each level, from the baseline up.
    let level = (word(at + 8)? & 0xf).checked_ilog2()? as u8 + 1;
    (level > 1).then_some(level)
}
