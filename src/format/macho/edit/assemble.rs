//! Assembles edited slices into a universal file that passes strict validation (see `strict`).
//!
//! The first slice keeps its offset. A later slice keeps its offset if strict validation allows the
//! gap before it, and otherwise moves to the first aligned offset. All padding becomes zeros.

use std::ops::Range;

use goblin::mach::fat::FAT_MAGIC;

use crate::format::macho::fat::{FatArch, FatHeader};
use crate::format::macho::new_signature::to_u32;
use crate::format::macho::sign::be_words;
use crate::format::{EditError, is_all_zeros, rejected};
use crate::vfs::{Piece, Rewrite, Source};

/// The largest alignment that lipo allows, as a power of two.
const MAX_ALIGNMENT: u32 = 15;

/// Returns the file with its slices replaced by `contents`, which is in the order of `header`.
pub fn assemble(
    source: &dyn Source,
    header: &FatHeader,
    mut contents: Vec<Rewrite>,
    as_fat64: bool,
) -> Result<Rewrite, EditError> {
    if let Some(slice) = &header.uncounted {
        contents.push(Piece::Keep(slice.range.clone()).into());
    }
    let mut entries = vec![Vec::new(); contents.len()];
    let mut old_end = header.end();
    let mut file = Rewrite::unchanged(old_end);
    for (position, (index, old)) in header.in_file_order().into_iter().enumerate() {
        if old.range.start < old_end {
            return Err(rejected("its slices overlap"));
        }
        let content = &contents[index];
        let (start, alignment) = if position == 0 {
            (old.range.start, old.alignment)
        } else {
            place_after(file.len(), old)
        };
        let gap = start - file.len();
        file.push(padding(source, old_end..old.range.start, gap)?);
        file.extend(content.slice(0..content.len()));

        // A `fat_arch` or `fat_arch_64`. Its first 8 bytes, the CPU type and subtype, are copied.
        let at = header.entry_offset(index) as u64;
        let mut entry = source.read(at..at + 8)?;
        if as_fat64 {
            entry.extend(start.to_be_bytes());
            entry.extend(content.len().to_be_bytes());
            entry.extend(alignment.to_be_bytes());
            // The `reserved` field.
            entry.extend(source.read(at + 28..at + 32)?);
        } else {
            let (start, size) = (to_u32(start)?, to_u32(content.len())?);
            entry.extend(be_words(&[start, size, alignment]));
        }
        entries[index] = entry;
        old_end = old.range.end;
    }
    // Data after the last slice may be a payload that the program reads, so only zeros are cut off.
    if !is_all_zeros(source, old_end..source.len())? {
        file.push(Piece::Keep(old_end..source.len()));
    }

    if as_fat64 != header.is_fat64 {
        file.overwrite(0, &FAT_MAGIC.to_be_bytes());
    }
    let entries_at = header.entry_offset(0) as u64;
    let old_entries = source.read(entries_at..header.end())?;
    let mut entries = entries.concat();
    entries.resize(old_entries.len(), 0);
    if entries != old_entries {
        file.overwrite(entries_at, &entries);
    }
    Ok(file)
}

/// Returns the offset and alignment for `slice`, given that the previous slice ends at `end`.
fn place_after(end: u64, slice: &FatArch) -> (u64, u32) {
    let gap = slice.range.start.checked_sub(end);
    if gap.is_some_and(|gap| slice.allows_gap(gap)) {
        return (slice.range.start, slice.alignment);
    }
    let alignment = slice.alignment.clamp(slice.page_shift(), MAX_ALIGNMENT);
    (end.next_multiple_of(1 << alignment), alignment)
}

/// Returns `size` zeros. The `old` padding is reused if it matches, so that a valid layout is not
/// recorded as a change.
fn padding(source: &dyn Source, old: Range<u64>, size: u64) -> Result<Piece, EditError> {
    if old.end - old.start == size && is_all_zeros(source, old.clone())? {
        Ok(Piece::Keep(old))
    } else {
        Ok(Piece::zeros(size))
    }
}
