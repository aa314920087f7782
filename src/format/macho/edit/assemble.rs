//! Putting edited slices together as a universal file that passes strict validation.
//!
//! The first slice stays in its place. A later one stays if the gap before it is still allowed, and
//! otherwise moves up or down to the first aligned offset. All padding becomes zeros.

use std::ops::Range;

use crate::format::EditError;
use crate::format::macho::draft::{is_blank, zeros};
use crate::format::macho::fat::{MAGIC, Slice, Table};
use crate::format::macho::new_signature::narrow;
use crate::format::macho::sign::words;
use crate::vfs::{Piece, Rewrite, Source};

/// The most that lipo allows, as a power of two.
const MAX_ALIGNMENT: u32 = 15;

/// The file with `contents` in place of its slices. With `wide` its table is fat64.
pub fn assemble(
    source: &dyn Source,
    table: &Table,
    mut contents: Vec<Rewrite>,
    wide: bool,
) -> Result<Rewrite, EditError> {
    if let Some(slice) = &table.uncounted {
        contents.push(Rewrite::from_iter([Piece::Keep(slice.range.clone())]));
    }
    let mut entries = vec![Vec::new(); contents.len()];
    let mut old_end = table.end();
    let mut file = Rewrite::unchanged(old_end);
    for (position, (index, old)) in table.in_file_order().into_iter().enumerate() {
        if old.range.start < old_end {
            return Err(EditError::Refused("its slices overlap".into()));
        }
        let content = &contents[index];
        let (start, alignment) = if position == 0 {
            (old.range.start, old.alignment)
        } else {
            place_after(file.len(), old)
        };
        file.push(padding(
            source,
            old_end..old.range.start,
            start - file.len(),
        )?);
        content
            .slice(0..content.len())
            .for_each(|piece| file.push(piece));

        let at = table.entry_offset(index) as u64;
        let mut entry = source.read(at..at + 8)?;
        if wide {
            entry.extend(start.to_be_bytes());
            entry.extend(content.len().to_be_bytes());
            entry.extend(alignment.to_be_bytes());
            entry.extend(source.read(at + 28..at + 32)?);
        } else {
            entry.extend(words(&[narrow(start)?, narrow(content.len())?, alignment]));
        }
        entries[index] = entry;
        old_end = old.range.end;
    }
    // Data after the last slice may be a payload that the program reads, so only zeros are cut off.
    if !is_blank(source, old_end..source.len())? {
        file.push(Piece::Keep(old_end..source.len()));
    }

    if wide != table.wide {
        file.overwrite(0, &MAGIC.to_be_bytes());
    }
    let old_entries = source.read(8..table.end())?;
    let mut entries = entries.concat();
    entries.resize(old_entries.len(), 0);
    if entries != old_entries {
        file.overwrite(8, &entries);
    }
    Ok(file)
}

/// The offset and alignment of a slice, when the one before it ends at `end`.
fn place_after(end: u64, slice: &Slice) -> (u64, u32) {
    let gap = slice.range.start.checked_sub(end);
    if gap.is_some_and(|gap| slice.allows_gap(gap)) {
        return (slice.range.start, slice.alignment);
    }
    let alignment = slice.alignment.clamp(slice.page_shift(), MAX_ALIGNMENT);
    (end.next_multiple_of(1 << alignment), alignment)
}

/// `size` zeros. The `old` padding is kept if it is just that, so that a sound layout is no change.
fn padding(source: &dyn Source, old: Range<u64>, size: u64) -> Result<Piece, EditError> {
    if old.end - old.start == size && is_blank(source, old.clone())? {
        Ok(Piece::Keep(old))
    } else {
        Ok(zeros(size))
    }
}
