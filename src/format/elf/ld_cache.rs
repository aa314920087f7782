//! `ld.so.cache`, in the new layout, the old one, or the old one followed by the new.

use scroll::{Endian, Pread};
use xxhash_rust::xxh3::xxh3_64;

use crate::format::until_nul;
use crate::model::Name;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const NEW_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";

pub struct LdCache {
    bytes: Vec<u8>,
    order: Endian,
    layout: Layout,
    /// The hash of each entry's name and the entry's place, sorted.
    index: Vec<(u64, usize)>,
}

#[derive(Clone, Copy)]
struct Layout {
    entries: usize,
    entry_size: usize,
    count: usize,
    /// Where the offsets of strings count from.
    strings: usize,
}

pub struct CacheEntry {
    pub path: Name,
    /// Says which ABI the library is for.
    pub flags: u32,
    /// It lies in a subdirectory that only some processors search.
    pub needs_hwcaps: bool,
}

impl Layout {
    fn of(bytes: &[u8], order: Endian) -> Option<Self> {
        let table = |count_at, entries: usize, entry_size, strings| {
            let count = bytes.pread_with::<u32>(count_at, order).ok()? as usize;
            (count <= bytes.len().checked_sub(entries)? / entry_size).then_some(Self {
                entries,
                entry_size,
                count,
                strings,
            })
        };
        let new_at = |at: usize| {
            bytes
                .get(at..)?
                .starts_with(NEW_MAGIC)
                .then(|| table(at + 20, at + 48, 24, at))?
        };
        if !bytes.starts_with(OLD_MAGIC) {
            return new_at(0);
        }
        let old = table(12, 16, 12, 0)?;
        let end = old.entries + old.count * old.entry_size;
        new_at(end.next_multiple_of(8))
            .or_else(|| new_at(end))
            .or(Some(Self {
                strings: end,
                ..old
            }))
    }
}

impl LdCache {
    /// `None` for a file that the loader would ignore.
    pub fn parse(bytes: Vec<u8>, big_endian: bool) -> Option<Self> {
        let order = if big_endian {
            Endian::Big
        } else {
            Endian::Little
        };
        let layout = Layout::of(&bytes, order)?;
        let mut cache = Self {
            bytes,
            order,
            layout,
            index: Vec::new(),
        };
        let places = (0..layout.count).map(|number| layout.entries + number * layout.entry_size);
        cache.index = places
            .filter_map(|at| Some((xxh3_64(cache.string(at + 4)?), at)))
            .collect();
        cache.index.sort_unstable();
        Some(cache)
    }

    fn string(&self, field: usize) -> Option<&[u8]> {
        let offset = self.bytes.pread_with::<u32>(field, self.order).ok()? as usize;
        let rest = self.bytes.get(self.layout.strings + offset..)?;
        Some(until_nul(&rest[..rest.len().min(4096)]))
    }

    /// The entries for a library's name, in the file's order.
    pub fn entries(&self, name: &[u8]) -> impl Iterator<Item = CacheEntry> {
        let hash = xxh3_64(name);
        let alike = self.index[self.index.partition_point(|entry| entry.0 < hash)..].iter();
        let named = alike
            .take_while(move |entry| entry.0 == hash)
            .filter(move |e| self.string(e.1 + 4) == Some(name));
        named.filter_map(|&(_, at)| {
            Some(CacheEntry {
                path: Name::new(self.string(at + 8)?),
                flags: self.bytes.pread_with(at, self.order).ok()?,
                needs_hwcaps: self.layout.entry_size == 24
                    && self.bytes[at + 16..at + 24] != [0; 8],
            })
        })
    }
}
