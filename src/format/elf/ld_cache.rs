//! Reads glibc's `ld.so.cache`, which `ldconfig` writes to map library names to paths.
//!
//! The file has the new format, the old format, or the old followed by the new. Each is a header,
//! an array of entries and a string table. An entry has flags at offset 0, the offset of its name
//! at 4, the offset of its path at 8, and in the new format `hwcap` at 16.

use scroll::{Endian, Pread};
use xxhash_rust::xxh3::xxh3_64;

use crate::format::until_nul;
use crate::model::Name;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const NEW_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";

pub struct LdCache {
    bytes: Vec<u8>,
    order: Endian,
    layout: CacheLayout,
    /// The hash of each entry's name, and the entry's offset. Sorted.
    index: Vec<(u64, usize)>,
}

/// The location of the array of entries.
#[derive(Clone, Copy)]
struct CacheLayout {
    entries: usize,
    entry_size: usize,
    count: usize,
    /// The offset that string offsets are relative to.
    strings: usize,
}

pub struct CacheEntry {
    pub path: Name,
    /// Identifies the library's ABI.
    pub flags: u32,
    /// Whether the library is in a subdirectory that is searched only on some processors.
    pub needs_hwcaps: bool,
}

impl CacheLayout {
    /// Locates the entries, preferring the new format.
    fn of(bytes: &[u8], order: Endian) -> Option<Self> {
        if !bytes.starts_with(OLD_MAGIC) {
            return Self::new_format(bytes, 0, order);
        }
        // The old header has 16 bytes, with the count at offset 12. An entry has 12 bytes.
        let count = bytes.pread_with::<u32>(12, order).ok()? as usize;
        if count > bytes.len().checked_sub(16)? / 12 {
            return None;
        }
        let end = 16 + count * 12;
        let old = Self {
            entries: 16,
            entry_size: 12,
            count,
            strings: end,
        };
        // A section in the new format may follow, with or without padding to 8 bytes.
        Self::new_format(bytes, end.next_multiple_of(8), order)
            .or_else(|| Self::new_format(bytes, end, order))
            .or(Some(old))
    }

    fn new_format(bytes: &[u8], start: usize, order: Endian) -> Option<Self> {
        if !bytes.get(start..)?.starts_with(NEW_MAGIC) {
            return None;
        }
        // The new header has 48 bytes, with the count at offset 20. An entry has 24 bytes.
        let count = bytes.pread_with::<u32>(start + 20, order).ok()? as usize;
        let entries = start + 48;
        (count <= bytes.len().checked_sub(entries)? / 24).then_some(Self {
            entries,
            entry_size: 24,
            count,
            strings: start,
        })
    }
}

impl LdCache {
    /// `None` for a file that the loader would ignore.
    pub fn parse(bytes: Vec<u8>, big_endian: bool) -> Option<Self> {
        let order = Endian::from(!big_endian);
        let layout = CacheLayout::of(&bytes, order)?;
        let mut cache = Self {
            bytes,
            order,
            layout,
            index: Vec::new(),
        };
        let offsets = (0..layout.count).map(|number| layout.entries + number * layout.entry_size);
        cache.index = offsets
            .filter_map(|at| Some((xxh3_64(cache.string(at + 4)?), at)))
            .collect();
        cache.index.sort_unstable();
        Some(cache)
    }

    /// The string whose offset is stored at `field`, cut off at `PATH_MAX`.
    fn string(&self, field: usize) -> Option<&[u8]> {
        let offset = self.bytes.pread_with::<u32>(field, self.order).ok()? as usize;
        let rest = self.bytes.get(self.layout.strings + offset..)?;
        Some(until_nul(&rest[..rest.len().min(4096)]))
    }

    /// The entries for a library's name, in the file's order.
    pub fn entries(&self, name: &[u8]) -> impl Iterator<Item = CacheEntry> {
        let hash = xxh3_64(name);
        let first = self.index.partition_point(|entry| entry.0 < hash);
        let named = self.index[first..]
            .iter()
            .take_while(move |entry| entry.0 == hash)
            .filter(move |e| self.string(e.1 + 4) == Some(name));
        named.filter_map(|&(_, at)| {
            Some(CacheEntry {
                path: Name::new(self.string(at + 8)?),
                flags: self.bytes.pread_with(at, self.order).ok()?,
                // Only the new format, with its 24-byte entries, has the `hwcap` field.
                needs_hwcaps: self.layout.entry_size == 24
                    && self.bytes[at + 16..at + 24] != [0; 8],
            })
        })
    }
}
