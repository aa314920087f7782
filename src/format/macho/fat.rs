//! The table of slices at the start of a universal file. Its integers are big-endian.

use std::ops::Range;

use scroll::{BE, Pread};

use super::commands::arch_of;
use super::draft::zeros;
use super::new_signature::narrow;
use crate::format::EditError;
use crate::model::{Arch, Unreadable};
use crate::target::{Piece, Rewrite, Source};

const MAGIC: u32 = 0xcafe_babe;
const MAGIC_64: u32 = 0xcafe_babf;
/// A Java class has the same magic, and in the count's place a version that began at 45.
const MAX_SLICES: u32 = 44;

pub struct Table {
    /// fat64: offsets and sizes have 64 bits.
    pub wide: bool,
    pub slices: Vec<Slice>,
}

pub struct Slice {
    pub arch: Arch,
    pub range: Range<u64>,
    /// As a power of two.
    pub alignment: u32,
}

pub fn announces(start: &[u8]) -> bool {
    match start.pread_with(0, BE) {
        Ok(MAGIC) => start.pread_with(4, BE).unwrap_or(0_u32) <= MAX_SLICES,
        magic => matches!(magic, Ok(MAGIC_64)),
    }
}

impl Table {
    /// `None` for a thin file.
    pub fn read(source: &dyn Source) -> Result<Option<Self>, Unreadable> {
        let bytes = source.head(8 + 32 * u64::from(MAX_SLICES))?;
        if !announces(&bytes) {
            return Ok(None);
        }
        let cut = |_| Unreadable::Truncated("the table of slices is incomplete".into());
        let word = |at| bytes.pread_with::<u32>(at, BE).map_err(cut);
        let mut table = Self {
            wide: word(0)? == MAGIC_64,
            slices: Vec::new(),
        };
        let count = word(4)?;
        if !(1..=MAX_SLICES).contains(&count) {
            return Err(Unreadable::Damaged(format!(
                "a universal file cannot have {count} slices"
            )));
        }
        for index in 0..count as usize {
            let at = table.entry_offset(index);
            let arch = arch_of(word(at)?, word(at + 4)?);
            let (offset, size): (u64, u64) = match table.wide {
                true => (
                    bytes.pread_with(at + 8, BE).map_err(cut)?,
                    bytes.pread_with(at + 16, BE).map_err(cut)?,
                ),
                false => (word(at + 8)?.into(), word(at + 12)?.into()),
            };
            if offset.saturating_add(size) > source.len() {
                return Err(Unreadable::Truncated(format!(
                    "slice {arch} extends beyond end of file"
                )));
            }
            let alignment = word(at + if table.wide { 24 } else { 16 })?;
            table.slices.push(Slice {
                arch,
                range: offset..offset + size,
                alignment,
            });
        }
        // dyld refuses any overlap. A little can still be described; more would have one slice read many times.
        if table
            .slices
            .iter()
            .map(|slice| slice.range.end - slice.range.start)
            .sum::<u64>()
            / 2
            > source.len()
        {
            return Err(Unreadable::Damaged("overlapping slices".into()));
        }
        Ok(Some(table))
    }

    pub fn entry_offset(&self, index: usize) -> usize {
        8 + index * if self.wide { 32 } else { 20 }
    }

    /// The file with `contents` in place of its slices. One moves only if the one before it has grown into it.
    pub fn assemble(
        &self,
        source: &dyn Source,
        contents: Vec<Rewrite>,
    ) -> Result<Rewrite, EditError> {
        let mut in_file_order: Vec<_> = self.slices.iter().zip(contents).enumerate().collect();
        in_file_order.sort_by_key(|(_, (slice, _))| slice.range.start);
        let mut old_end = self.entry_offset(self.slices.len()) as u64;
        let mut file = Rewrite::unchanged(old_end);
        for (index, (slice, content)) in in_file_order {
            let old = &slice.range;
            if old.start < old_end {
                return Err(EditError::Refused("its slices overlap".into()));
            }
            if file.len() <= old.start {
                file.push(zeros(old_end.saturating_sub(file.len())));
                file.push(Piece::Keep(file.len()..old.start));
            } else {
                // Never less than arm64's page, and never more than lipo allows.
                file.push(zeros(
                    file.len()
                        .next_multiple_of(1 << slice.alignment.clamp(14, 15))
                        - file.len(),
                ));
            }
            let (start, size) = (file.len(), content.len());
            content.slice(0..size).for_each(|piece| file.push(piece));
            if (start..start + size) != *old {
                let fields = match self.wide {
                    true => [start.to_be_bytes(), size.to_be_bytes()].concat(),
                    false => [narrow(start)?.to_be_bytes(), narrow(size)?.to_be_bytes()].concat(),
                };
                file.overwrite(self.entry_offset(index) as u64 + 8, &fields);
            }
            old_end = old.end;
        }
        file.push(Piece::Keep(old_end..source.len()));
        Ok(file)
    }

    pub fn defect(&self) -> Option<String> {
        self.slices.iter().enumerate().find_map(|(index, slice)| {
            let earlier = &self.slices[..index];
            let page = if slice.arch.is_arm64() {
                0x4000
            } else {
                0x1000
            };
            if earlier.iter().any(|other| other.arch == slice.arch) {
                Some(format!("duplicate {} slices", slice.arch))
            } else if earlier
                .iter()
                .any(|o| o.range.start < slice.range.end && slice.range.start < o.range.end)
            {
                Some("overlapping slices".into())
            } else {
                (slice.range.start % page != 0)
                    .then(|| format!("slice {} is not page aligned", slice.arch))
            }
        })
    }
}
