//! The fat header, which lists the slices of a universal file (`<mach-o/fat.h>`). Its integers are
//! big-endian.

use std::ops::Range;

use goblin::mach::cputype::CPU_TYPE_ARM64;
use goblin::mach::fat::{FAT_MAGIC, SIZEOF_FAT_ARCH, SIZEOF_FAT_HEADER};
use scroll::{BE, Pread};

use super::commands::arch_of;
use super::overlap;
use crate::format::damaged;
use crate::model::{Arch, Unreadable};
use crate::vfs::Source;

const FAT_MAGIC_64: u32 = 0xcafe_babf;
const SIZEOF_FAT_ARCH_64: usize = 32;
/// A Java class file has the same magic number, followed by a version of at least 45.
const MAX_SLICES: usize = 44;
/// The largest alignment that strict validation accepts, as a power of two.
const MAX_ALIGNMENT: u32 = 30;

pub struct FatHeader {
    /// Whether offsets and sizes have 64 bits.
    pub is_fat64: bool,
    pub slices: Vec<FatArch>,
    /// An arm64 entry beyond `nfat_arch`, as some early iOS files have. Only Apple's code signing
    /// looks for it.
    pub uncounted: Option<FatArch>,
}

/// A `fat_arch` or `fat_arch_64` entry.
pub struct FatArch {
    pub arch: Arch,
    pub range: Range<u64>,
    /// As a power of two.
    pub alignment: u32,
}

/// Whether `start` begins with a fat header.
pub fn has_magic(start: &[u8]) -> bool {
    match start.pread_with(0, BE) {
        Ok(FAT_MAGIC) => start.pread_with(4, BE).unwrap_or(0_u32) <= MAX_SLICES as u32,
        magic => matches!(magic, Ok(FAT_MAGIC_64)),
    }
}

fn truncated(_: scroll::Error) -> Unreadable {
    Unreadable::Truncated("the universal (fat) header is incomplete".into())
}

impl FatArch {
    /// The size of a page for its architecture, as a power of two.
    pub fn page_shift(&self) -> u32 {
        if self.arch.is_arm64() { 14 } else { 12 }
    }

    /// Whether strict validation allows this much padding between the previous slice and this one.
    pub fn allows_gap(&self, size: u64) -> bool {
        self.alignment <= MAX_ALIGNMENT && size < 1 << self.alignment
    }
}

impl FatHeader {
    /// `None` for a thin file.
    pub fn read(source: &dyn Source) -> Result<Option<Self>, Unreadable> {
        let bytes = source.head((SIZEOF_FAT_HEADER + SIZEOF_FAT_ARCH_64 * MAX_SLICES) as u64)?;
        if !has_magic(&bytes) {
            return Ok(None);
        }
        let word = |at| bytes.pread_with::<u32>(at, BE).map_err(truncated);
        let mut header = Self {
            is_fat64: word(0)? == FAT_MAGIC_64,
            slices: Vec::new(),
            uncounted: None,
        };
        let count = word(4)? as usize;
        if !(1..=MAX_SLICES).contains(&count) {
            let why = format!("a universal file cannot have {count} slices");
            return Err(damaged(why));
        }
        for index in 0..count {
            let slice = header.entry(&bytes, index, source.len())?;
            header.slices.push(slice);
        }
        if !header.is_fat64 && word(header.entry_offset(count)) == Ok(CPU_TYPE_ARM64) {
            header.uncounted = header.entry(&bytes, count, source.len()).ok();
        }
        // dyld rejects any overlap. A small overlap is reported by `rejection`, but a large one
        // would make dyldoc read the same bytes many times.
        let ranges = header.slices.iter().map(|slice| &slice.range);
        let total_size: u64 = ranges.map(|range| range.end - range.start).sum();
        if total_size / 2 > source.len() {
            return Err(damaged("overlapping slices"));
        }
        Ok(Some(header))
    }

    /// Parses an entry: a CPU type, a subtype, an offset, a size and an alignment.
    fn entry(&self, bytes: &[u8], index: usize, file_len: u64) -> Result<FatArch, Unreadable> {
        let start = self.entry_offset(index);
        let word = |at| bytes.pread_with::<u32>(start + at, BE).map_err(truncated);
        let long = |at| bytes.pread_with::<u64>(start + at, BE).map_err(truncated);
        let arch = arch_of(word(0)?, word(4)?);
        let (offset, size, alignment) = if self.is_fat64 {
            (long(8)?, long(16)?, word(24)?)
        } else {
            (word(8)?.into(), word(12)?.into(), word(16)?)
        };
        if offset.saturating_add(size) > file_len {
            let why = format!("slice {arch} extends beyond end of file");
            return Err(Unreadable::Truncated(why));
        }
        Ok(FatArch {
            arch,
            range: offset..offset + size,
            alignment,
        })
    }

    pub fn entry_offset(&self, index: usize) -> usize {
        if self.is_fat64 {
            SIZEOF_FAT_HEADER + index * SIZEOF_FAT_ARCH_64
        } else {
            SIZEOF_FAT_HEADER + index * SIZEOF_FAT_ARCH
        }
    }

    /// Every slice with the index of its entry, the uncounted one included.
    pub fn in_file_order(&self) -> Vec<(usize, &FatArch)> {
        let slices = self.slices.iter().chain(&self.uncounted);
        let mut slices: Vec<_> = slices.enumerate().collect();
        slices.sort_by_key(|(_, slice)| slice.range.start);
        slices
    }

    /// The offset after the last entry.
    pub fn end(&self) -> u64 {
        self.entry_offset(self.slices.len() + usize::from(self.uncounted.is_some())) as u64
    }

    /// The message with which dyld would reject this header, if any.
    pub fn rejection(&self) -> Option<String> {
        for (index, slice @ FatArch { arch, range, .. }) in self.slices.iter().enumerate() {
            let earlier = &self.slices[..index];
            if earlier.iter().any(|other| other.arch == *arch) {
                return Some(format!("duplicate {arch} slices"));
            } else if earlier.iter().any(|other| overlap(&other.range, range)) {
                return Some("overlapping slices".into());
            } else if range.start % (1 << slice.page_shift()) != 0 {
                return Some(format!("slice {arch} is not page aligned"));
            }
        }
        None
    }
}
