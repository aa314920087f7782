//! The symbol hash tables, `DT_GNU_HASH` and `DT_HASH`, through which the loader finds exports.
//!
//! The dynamic section does not record the size of the symbol table, so that is also derived from
//! the hash table.

use goblin::elf::dynamic::{DT_GNU_HASH, DT_HASH};
use goblin::elf::header::EM_S390;
use object::elf::hash as sysv_hash;

use super::headers::{Dynamic, Headers};
use super::table_reader::TableReader;
use crate::format::{damaged, too_large};
use crate::model::Unreadable;

/// Linkers keep chains to a few dozen symbols.
const MAX_CHAIN: usize = 4096;
/// The size of a word in `DT_GNU_HASH`, outside its Bloom filter.
const GNU_WIDTH: u64 = 4;
/// What error messages call the table.
const WHAT: &str = "the symbol hash table";

pub enum HashTable {
    /// There is no table, or an empty one, so the file exports nothing.
    Absent,
    /// The symbols from index `first` on are sorted by bucket, and each has an entry in `hashes`. A
    /// bucket holds the index of its chain's first symbol, or 0. An odd hash ends a chain.
    Gnu {
        buckets: Vec<u32>,
        first: usize,
        hashes: Vec<u32>,
    },
    /// Each bucket holds the first symbol of a chain, and `next` links the rest.
    SysV { buckets: Vec<u32>, next: Vec<u32> },
}

/// The four words that start `DT_GNU_HASH`. A Bloom filter, the buckets and the hashes follow.
struct GnuHeader {
    bucket_count: u64,
    first_symbol: u32,
    /// The offset of the buckets in the table.
    buckets_at: u64,
}

impl GnuHeader {
    fn read(table: &mut TableReader) -> Result<Self, Unreadable> {
        let fields = table.words(0, 3, GNU_WIDTH)?;
        let (nbuckets, symoffset, bloom_size) = (fields[0], fields[1], fields[2]);
        Ok(Self {
            bucket_count: nbuckets.into(),
            first_symbol: symoffset,
            buckets_at: 4 * GNU_WIDTH + u64::from(bloom_size) * table.headers.ctx.size() as u64,
        })
    }
}

fn ends_chain(gnu_hash: u32) -> bool {
    gnu_hash & 1 == 1
}

fn chain_too_long() -> Unreadable {
    too_large(format!(
        "one hash chain in {WHAT} has over {MAX_CHAIN} symbols"
    ))
}

impl HashTable {
    pub fn read(headers: &Headers, dynamic: &Dynamic) -> Result<Self, Unreadable> {
        match (dynamic.get(DT_GNU_HASH), dynamic.get(DT_HASH)) {
            (Some(address), _) => Self::read_gnu(&mut reader(headers, address)?),
            (None, Some(address)) => Self::read_sysv(&mut reader(headers, address)?),
            (None, None) => Ok(Self::Absent),
        }
    }

    fn read_gnu(table: &mut TableReader) -> Result<Self, Unreadable> {
        let header = GnuHeader::read(table)?;
        let first = header.first_symbol;
        let buckets = table.words(header.buckets_at, header.bucket_count, GNU_WIDTH)?;
        if buckets.iter().any(|&start| start != 0 && start < first) {
            return Err(damaged(format!("{WHAT} has an index that is out of range")));
        }
        let Some(&last_start) = buckets.iter().filter(|&&start| start != 0).max() else {
            return Ok(Self::Absent);
        };
        let hashes_at = header.buckets_at + GNU_WIDTH * header.bucket_count;
        // The table ends with the chain that starts last.
        let mut hashes = table.words(hashes_at, u64::from(last_start - first) + 1, GNU_WIDTH)?;
        let limit = hashes.len() + MAX_CHAIN;
        while !ends_chain(hashes[hashes.len() - 1]) && hashes.len() <= limit {
            hashes.extend(table.words(
                hashes_at + GNU_WIDTH * hashes.len() as u64,
                1,
                GNU_WIDTH,
            )?);
        }
        let mut chains = hashes.split_inclusive(|&hash| ends_chain(hash));
        if chains.any(|chain| chain.len() > MAX_CHAIN) {
            return Err(chain_too_long());
        }
        Ok(Self::Gnu {
            buckets,
            first: first as usize,
            hashes,
        })
    }

    fn read_sysv(table: &mut TableReader) -> Result<Self, Unreadable> {
        let width = sysv_width(table.headers);
        // The header is two words: the number of buckets, and the number of symbols.
        let counts = table.words(0, 2, width)?;
        let (nbucket, nchain) = (u64::from(counts[0]), u64::from(counts[1]));
        let buckets = table.words(2 * width, nbucket, width)?;
        let next = table.words((2 + nbucket) * width, nchain, width)?;
        // Each symbol is in one chain. A higher total means that chains overlap or loop.
        let mut walked = 0;
        for &start in &buckets {
            let chain = sysv_chain(start, &next);
            let len = chain.take(next.len().min(MAX_CHAIN) + 1).count();
            walked += len;
            if walked > next.len() {
                return Err(damaged(format!("the chains of {WHAT} overlap")));
            } else if len > MAX_CHAIN {
                return Err(chain_too_long());
            }
        }
        if buckets.is_empty() {
            return Ok(Self::Absent);
        }
        Ok(Self::SysV { buckets, next })
    }

    /// The number of symbol table entries that the hash table covers.
    pub fn symbol_count(&self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Gnu { first, hashes, .. } => first + hashes.len(),
            Self::SysV { next, .. } => next.len(),
        }
    }

    /// Whether `accept` holds for the index of any candidate for `name`, whose GNU hash is `hash`.
    pub fn any(&self, name: &[u8], hash: u32, mut accept: impl FnMut(usize) -> bool) -> bool {
        match self {
            Self::Absent => false,
            Self::Gnu {
                buckets,
                first,
                hashes,
            } => {
                let start = buckets[hash as usize % buckets.len()] as usize;
                if start == 0 {
                    return false;
                }
                for (other, index) in hashes[start - first..].iter().zip(start..) {
                    // The low bit only marks the end of a chain, so it is not compared.
                    if (other | 1) == (hash | 1) && accept(index) {
                        return true;
                    }
                    if ends_chain(*other) {
                        break;
                    }
                }
                false
            }
            Self::SysV { buckets, next } => {
                sysv_chain(buckets[sysv_hash(name) as usize % buckets.len()], next).any(accept)
            }
        }
    }
}

fn reader<'a>(headers: &'a Headers, address: u64) -> Result<TableReader<'a>, Unreadable> {
    let range = headers.rest_of_mapping(address, WHAT)?;
    Ok(TableReader::new(headers, range, WHAT))
}

/// The size of the table at `address`. `tag` is `DT_HASH` or `DT_GNU_HASH`.
pub fn table_len(headers: &Headers, tag: u64, address: u64) -> Result<u64, Unreadable> {
    let table = &mut reader(headers, address)?;
    if tag == DT_HASH {
        let counts = table.words(0, 2, sysv_width(headers))?;
        return Ok((2 + u64::from(counts[0]) + u64::from(counts[1])) * sysv_width(headers));
    }
    let header = GnuHeader::read(table)?;
    let symbols = HashTable::read_gnu(table)?.symbol_count();
    let hash_count = symbols.saturating_sub(header.first_symbol as usize) as u64;
    Ok(header.buckets_at + GNU_WIDTH * (header.bucket_count + hash_count))
}

/// The size of a `DT_HASH` entry, which is 4 bytes except on s390x.
fn sysv_width(headers: &Headers) -> u64 {
    let is_s390x = headers.header.e_machine == EM_S390 && headers.ctx.is_big();
    if is_s390x { 8 } else { 4 }
}

fn sysv_chain(start: u32, next: &[u32]) -> impl Iterator<Item = usize> {
    let indices = std::iter::successors(Some(start as usize), |&index| {
        next.get(index).map(|&next| next as usize)
    });
    indices.take_while(|&index| index != 0)
}
