//! The hash tables through which the loader finds exports. They are also its only measure of the symbol table.

use goblin::elf::dynamic::{DT_GNU_HASH, DT_HASH};
use goblin::elf::header::EM_S390;
use scroll::Pread;

use super::headers::{Dynamic, Headers, Window, damaged};
use crate::model::Unreadable;
use crate::vfs::Source;

/// Linkers keep chains to a few dozen symbols.
const MAX_CHAIN: usize = 4096;
const WHAT: &str = "the symbol hash table";

pub enum HashTable {
    /// Such a file exports nothing.
    Absent,
    /// The symbols from `first` on are sorted by bucket. The low bit of a hash ends a chain.
    Gnu {
        buckets: Vec<u32>,
        first: usize,
        hashes: Vec<u32>,
    },
    SysV {
        buckets: Vec<u32>,
        next: Vec<u32>,
    },
}

pub fn gnu_hash(name: &[u8]) -> u32 {
    name.iter().fold(5381, |hash: u32, &byte| {
        hash.wrapping_mul(33).wrapping_add(byte.into())
    })
}

fn sysv_hash(name: &[u8]) -> u32 {
    name.iter().fold(0, |hash: u32, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ ((hash & 0xf000_0000) >> 24)) & 0x0fff_ffff
    })
}

fn long_chain() -> Unreadable {
    Unreadable::TooLarge(format!("a chain of {WHAT} has over {MAX_CHAIN} symbols"))
}

impl HashTable {
    pub fn read(
        source: &dyn Source,
        headers: &Headers,
        dynamic: &Dynamic,
    ) -> Result<Self, Unreadable> {
        let window = |address| {
            headers
                .mapped(address, WHAT)
                .map(|range| Window::new(source, range, WHAT))
        };
        match (dynamic.get(DT_GNU_HASH), dynamic.get(DT_HASH)) {
            (Some(address), _) => Self::read_gnu(&mut window(address)?, headers),
            (None, Some(address)) => Self::read_sysv(&mut window(address)?, headers),
            (None, None) => Ok(Self::Absent),
        }
    }

    fn read_gnu(table: &mut Window, headers: &Headers) -> Result<Self, Unreadable> {
        let mut words = |at, count| read_words(table, at, count, 4, headers);
        let head = words(0, 3)?;
        let (first, buckets_at) = (head[1], 16 + u64::from(head[2]) * headers.ctx.size() as u64);
        let buckets = words(buckets_at, head[0].into())?;
        if buckets.iter().any(|&start| start != 0 && start < first) {
            return Err(damaged(format!("{WHAT} points outside its chains")));
        }
        let Some(&last_start) = buckets.iter().filter(|&&start| start != 0).max() else {
            return Ok(Self::Absent);
        };
        let hashes_at = buckets_at + 4 * buckets.len() as u64;
        let mut hashes = words(hashes_at, u64::from(last_start - first) + 1)?;
        let known = hashes.len();
        while hashes[hashes.len() - 1] & 1 == 0 && hashes.len() <= known + MAX_CHAIN {
            hashes.extend(words(hashes_at + 4 * hashes.len() as u64, 1)?);
        }
        if hashes
            .split_inclusive(|hash| hash & 1 == 1)
            .any(|chain| chain.len() > MAX_CHAIN)
        {
            return Err(long_chain());
        }
        Ok(Self::Gnu {
            buckets,
            first: first as usize,
            hashes,
        })
    }

    fn read_sysv(table: &mut Window, headers: &Headers) -> Result<Self, Unreadable> {
        let width = sysv_width(headers);
        let mut words =
            |index: u64, count: u32| read_words(table, index * width, count.into(), width, headers);
        let head = words(0, 2)?;
        let (buckets, next) = (words(2, head[0])?, words(2 + u64::from(head[0]), head[1])?);
        let mut walked = 0;
        for &start in &buckets {
            let len = sysv_chain(start, &next)
                .take(next.len().min(MAX_CHAIN) + 1)
                .count();
            walked += len;
            if walked > next.len() {
                return Err(damaged(format!("the chains of {WHAT} run into each other")));
            } else if len > MAX_CHAIN {
                return Err(long_chain());
            }
        }
        Ok(if buckets.is_empty() {
            Self::Absent
        } else {
            Self::SysV { buckets, next }
        })
    }

    /// How many entries of the symbol table it reaches.
    pub fn symbol_count(&self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Gnu { first, hashes, .. } => first + hashes.len(),
            Self::SysV { next, .. } => next.len(),
        }
    }

    /// Whether `accept` takes any of the symbols that may be called `name`, whose [`gnu_hash`] is `hash`.
    pub fn any(&self, name: &[u8], hash: u32, mut accept: impl FnMut(usize) -> bool) -> bool {
        match self {
            Self::Absent => false,
            Self::Gnu {
                buckets,
                first,
                hashes,
            } => {
                let start = buckets[hash as usize % buckets.len()] as usize;
                let chain = || {
                    hashes[start - first..]
                        .split_inclusive(|hash| hash & 1 == 1)
                        .next()
                        .unwrap_or_default()
                };
                start != 0
                    && chain()
                        .iter()
                        .zip(start..)
                        .any(|(other, index)| other | 1 == hash | 1 && accept(index))
            }
            Self::SysV { buckets, next } => {
                sysv_chain(buckets[sysv_hash(name) as usize % buckets.len()], next).any(accept)
            }
        }
    }
}

/// The bytes in the table that `tag`, which is `DT_HASH` or `DT_GNU_HASH`, points to.
pub fn table_len(
    source: &dyn Source,
    headers: &Headers,
    dynamic: &Dynamic,
    tag: u64,
) -> Result<u64, Unreadable> {
    let Some(address) = dynamic.get(tag) else {
        return Ok(0);
    };
    let table = &mut Window::new(source, headers.mapped(address, WHAT)?, WHAT);
    if tag == DT_HASH {
        let counts = read_words(table, 0, 2, sysv_width(headers), headers)?;
        return Ok((2 + u64::from(counts[0]) + u64::from(counts[1])) * sysv_width(headers));
    }
    let head = read_words(table, 0, 3, 4, headers)?;
    let hashed = HashTable::read_gnu(table, headers)?
        .symbol_count()
        .saturating_sub(head[1] as usize);
    Ok(16
        + u64::from(head[2]) * headers.ctx.size() as u64
        + 4 * (u64::from(head[0]) + hashed as u64))
}

fn sysv_width(headers: &Headers) -> u64 {
    if headers.header.e_machine == EM_S390 && headers.ctx.is_big() {
        8
    } else {
        4
    }
}

fn sysv_chain(start: u32, next: &[u32]) -> impl Iterator<Item = usize> {
    let indices = std::iter::successors(Some(start as usize), |&index| {
        next.get(index).map(|&next| next as usize)
    });
    indices.take_while(|&index| index != 0)
}

/// Of a wider word, which only a big-endian machine has, the low half.
fn read_words(
    table: &mut Window,
    at: u64,
    count: u64,
    width: u64,
    headers: &Headers,
) -> Result<Vec<u32>, Unreadable> {
    let words = table
        .at(at, count * width)?
        .chunks_exact(width as usize)
        .take(count as usize);
    Ok(words
        .map(|word| word.pread_with(word.len() - 4, headers.ctx.le))
        .collect::<Result<_, _>>()?)
}
