//! Reads small parts of a possibly large table in an ELF file, such as a few names from the string
//! table, caching one block at a time.

use std::ops::Range;

use scroll::Pread;

use super::headers::Headers;
use crate::format::{damaged, too_large};
use crate::model::{Name, Unreadable};

const BLOCK_SIZE: u64 = 1024;
/// The limit on the total size of one file's library names, rpaths and version names.
const MAX_NAME_BYTES: usize = 16 << 20;

pub struct TableReader<'a> {
    pub headers: &'a Headers<'a>,
    /// The table's range in the file.
    table: Range<u64>,
    /// What error messages call the table.
    what: &'static str,
    /// The offset of `block` in the table.
    block_start: u64,
    block: Vec<u8>,
    /// The total size of the names read so far.
    name_bytes: usize,
}

impl<'a> TableReader<'a> {
    pub fn new(headers: &'a Headers, table: Range<u64>, what: &'static str) -> Self {
        Self {
            headers,
            table,
            what,
            block_start: 0,
            block: Vec::new(),
            name_bytes: 0,
        }
    }

    /// Returns at least `len` bytes, starting at `offset` in the table.
    pub fn at(&mut self, offset: u64, len: u64) -> Result<&[u8], Unreadable> {
        let size = self.table.end - self.table.start;
        if offset.saturating_add(len) > size {
            return Err(damaged(format!(
                "an entry extends past the end of {}",
                self.what
            )));
        }
        if offset < self.block_start || offset + len > self.block_start + self.block.len() as u64 {
            let len = BLOCK_SIZE.max(len).min(size - offset);
            let start = self.table.start + offset;
            self.block = self.headers.read_at(start, len, self.what)?;
            self.block_start = offset;
        }
        Ok(&self.block[(offset - self.block_start) as usize..])
    }

    /// Reads `count` words of `width` bytes. Of an 8-byte word, which must be big-endian, only the
    /// low half is kept.
    pub fn words(&mut self, offset: u64, count: u64, width: u64) -> Result<Vec<u32>, Unreadable> {
        let (order, len) = (self.headers.ctx.le, count * width);
        let words = self.at(offset, len)?[..len as usize].chunks_exact(width as usize);
        let words = words.map(|word| word.pread_with(word.len() - 4, order));
        Ok(words.collect::<Result<_, _>>()?)
    }

    /// Reads the NUL-terminated string at `offset` in the table.
    pub fn name(&mut self, offset: u64) -> Result<Name, Unreadable> {
        let mut name = Vec::new();
        loop {
            let part = self.at(offset.saturating_add(name.len() as u64), 1)?;
            let end = memchr::memchr(0, part);
            let part = &part[..end.unwrap_or(part.len())];
            name.extend(part);
            self.name_bytes += part.len();
            if self.name_bytes > MAX_NAME_BYTES {
                return Err(too_large("it has over 16 MiB of library names and rpaths"));
            }
            if end.is_some() {
                return Ok(Name::new(name));
            }
        }
    }
}
