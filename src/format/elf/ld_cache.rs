//! Reads glibc's `ld.so.cache`, which `ldconfig` writes to map library names to paths.
//!
//! The file has the new format, the old format, or the old followed by the new. Each is a header,
//! an array of entries and a string table. The layout is in glibc's `dl-cache.h`.

use std::ops::Range;

use scroll::{Endian, Pread};
use xxhash_rust::xxh3::xxh3_64;

use super::image::PATH_MAX;
use crate::format::until_nul;
use crate::model::Name;

struct CacheFormat {
    magic: &'static [u8],
    /// The offset in the header of the number of entries.
    count_field: usize,
    header_size: usize,
    entry_size: usize,
}

const OLD_FORMAT: CacheFormat = CacheFormat {
    magic: b"ld.so-1.7.0",
    count_field: 12,
    header_size: 16,
    entry_size: 12,
};
const NEW_FORMAT: CacheFormat = CacheFormat {
    magic: b"glibc-ld.so.cache1.1",
    count_field: 20,
    header_size: 48,
    entry_size: 24,
};

// The offsets of an entry's fields, which follow its flags. Only the new format has `hwcap`.
const NAME_FIELD: usize = 4;
const PATH_FIELD: usize = 8;
const HWCAP_FIELD: usize = 16;

pub struct LdCache {
    bytes: Vec<u8>,
    order: Endian,
    entry_size: usize,
    /// The offset that string offsets are relative to.
    strings_base: usize,
    /// The hash of each entry's name, and the entry's offset. Sorted.
    index: Vec<(u64, usize)>,
}

pub struct CacheEntry {
    pub path: Name,
    /// Identifies the library's ABI.
    pub flags: u32,
    /// Whether the library is in a subdirectory that is searched only on some processors.
    pub needs_hwcaps: bool,
}

impl CacheFormat {
    /// The range of the array of entries, if a valid header of this format is at offset `start`.
    fn entries_at(&self, bytes: &[u8], start: usize, order: Endian) -> Option<Range<usize>> {
        let header = bytes.get(start..)?;
        let count = header.pread_with::<u32>(self.count_field, order).ok()? as usize;
        let max_count = header.len().checked_sub(self.header_size)? / self.entry_size;
        if !header.starts_with(self.magic) || count > max_count {
            return None;
        }
        let first = start + self.header_size;
        Some(first..first + count * self.entry_size)
    }
}

impl LdCache {
    /// `None` for a file that the loader would ignore.
    pub fn parse(bytes: Vec<u8>, big_endian: bool) -> Option<Self> {
        let order = Endian::from(!big_endian);
        let old = OLD_FORMAT.entries_at(&bytes, 0, order);
        // The new format starts the file, or follows the old entries, perhaps padded to 8 bytes.
        let old_end = old.as_ref().map_or(0, |entries| entries.end);
        let new = NEW_FORMAT
            .entries_at(&bytes, old_end.next_multiple_of(8), order)
            .or_else(|| NEW_FORMAT.entries_at(&bytes, old_end, order));
        let (format, strings_base, entries) = match new {
            Some(entries) => (NEW_FORMAT, entries.start - NEW_FORMAT.header_size, entries),
            None => (OLD_FORMAT, old_end, old?),
        };
        let mut cache = Self {
            bytes,
            order,
            entry_size: format.entry_size,
            strings_base,
            index: Vec::new(),
        };
        cache.index = entries
            .step_by(format.entry_size)
            .filter_map(|at| Some((xxh3_64(cache.string(at + NAME_FIELD)?), at)))
            .collect();
        cache.index.sort_unstable();
        Some(cache)
    }

    /// The string whose offset is stored at `field`.
    fn string(&self, field: usize) -> Option<&[u8]> {
        let offset = self.bytes.pread_with::<u32>(field, self.order).ok()? as usize;
        let rest = self.bytes.get(self.strings_base + offset..)?;
        Some(until_nul(&rest[..rest.len().min(PATH_MAX as usize)]))
    }

    /// The entries for a library's name, in the file's order.
    pub fn entries(&self, name: &[u8]) -> impl Iterator<Item = CacheEntry> {
        let wanted = xxh3_64(name);
        let first = self.index.partition_point(|&(hash, _)| hash < wanted);
        self.index[first..]
            .iter()
            .take_while(move |&&(hash, _)| hash == wanted)
            .filter(move |&&(_, at)| self.string(at + NAME_FIELD) == Some(name))
            .filter_map(|&(_, at)| self.entry(at))
    }

    fn entry(&self, at: usize) -> Option<CacheEntry> {
        let hwcap = self.bytes[at..at + self.entry_size].get(HWCAP_FIELD..);
        Some(CacheEntry {
            path: Name::new(self.string(at + PATH_FIELD)?),
            flags: self.bytes.pread_with(at, self.order).ok()?,
            needs_hwcaps: hwcap.is_some_and(|hwcap| hwcap != [0; 8]),
        })
    }
}
