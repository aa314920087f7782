//! Recognizing the programs that carry packed binaries.

use bstr::ByteSlice;

use super::elf;
use crate::model::{Image, Packer};
use crate::target::Source;

/// It starts the trailer of PyInstaller's archive: this mark, and the archive's length and the place and length of
/// its table, each in four big-endian bytes.
const PYINSTALLER: &[u8] = b"MEI\x0c\x0b\x0a\x0b\x0e";
const TRAILER_SIZE: u64 = 88;
/// The trailer is this near to the end of what holds the archive.
const TAIL_SIZE: u64 = 32 << 10;
const MAX_TABLE_SIZE: u64 = 16 << 20;

pub fn packer_of(source: &dyn Source, image: &Image) -> Option<Packer> {
    if image.elf().is_some() && matches!(source.head(11).ok()?[..], [.., b'A', b'I', 1 | 2]) {
        return Some(Packer::AppImage);
    }
    let (end, tail_size) = match image.elf() {
        Some(_) => (
            elf::section_end(source, b"pydata").unwrap_or(source.len()),
            TAIL_SIZE,
        ),
        // Only the signature follows the archive.
        None => (image.offset + image.size, TAIL_SIZE + image.size / 64),
    };
    let start = end.saturating_sub(tail_size);
    let tail = source.read(start..end.min(source.len()).max(start)).ok()?;
    let mark = tail.rfind(PYINSTALLER)?;
    holds_binaries(source, start + mark as u64, &tail[mark..])?.then_some(Packer::PyInstaller)
}

/// The archive of a program that is shipped as a directory has only Python code. `None` if there is no archive.
fn holds_binaries(source: &dyn Source, trailer_at: u64, trailer: &[u8]) -> Option<bool> {
    const KIND_AT: usize = 17;
    let number = |bytes: &[u8], at: usize| {
        Some(u64::from(u32::from_be_bytes(
            *bytes.get(at..)?.first_chunk()?,
        )))
    };
    let archive = (trailer_at + TRAILER_SIZE).checked_sub(number(trailer, 8)?)?;
    let (start, len) = (archive + number(trailer, 12)?, number(trailer, 16)?);
    if len > MAX_TABLE_SIZE || start + len > source.len() {
        return None;
    }
    let table = source.read(start..start + len).ok()?;
    let mut rest = &table[..];
    while !rest.is_empty() {
        let (entry, next) = rest.split_at_checked(number(rest, 0)? as usize)?;
        if *entry.get(KIND_AT)? == b'b' {
            return Some(true);
        }
        rest = next;
    }
    Some(false)
}
