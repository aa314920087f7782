//! Random access to a file's bytes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Bytes that are read on demand. Files are never memory-mapped, since a mapped file that shrinks
/// kills the process with `SIGBUS`.
pub trait Source: Send + Sync {
    fn len(&self) -> u64;

    /// Fills `buffer`, or fails.
    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// The range usually comes from the file itself, so it is checked before allocating.
    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        if range.start > range.end || range.end > self.len() {
            return Err(past_the_end());
        }
        let (mut buffer, len) = (Vec::new(), (range.end - range.start) as usize);
        buffer.try_reserve_exact(len)?;
        buffer.resize(len, 0);
        self.read_into(range.start, &mut buffer)?;
        Ok(buffer)
    }

    /// The first `max_len` bytes, or all of a shorter file.
    fn head(&self, max_len: u64) -> io::Result<Vec<u8>> {
        self.read(0..max_len.min(self.len()))
    }

    /// Passes `range` to `visit` in pieces of a bounded size.
    fn stream(
        &self,
        range: Range<u64>,
        visit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        const CHUNK_SIZE: u64 = 256 << 10;
        let mut buffer = vec![0; range.end.saturating_sub(range.start).min(CHUNK_SIZE) as usize];
        for start in range.clone().step_by(CHUNK_SIZE as usize) {
            let piece = &mut buffer[..(range.end - start).min(CHUNK_SIZE) as usize];
            self.read_into(start, piece)?;
            visit(piece)?;
        }
        Ok(())
    }

    /// A reader for the whole content, if it is compressed and so is best read sequentially.
    fn as_stream(&self) -> Option<Box<dyn Read + Send>> {
        None
    }

    /// A fast hash of the whole content, for comparing files. It is not cryptographic.
    fn fingerprint(&self) -> io::Result<u128> {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        self.stream(0..self.len(), &mut |piece| {
            hasher.update(piece);
            Ok(())
        })?;
        Ok(hasher.digest128())
    }
}

pub(super) fn past_the_end() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "unexpected end of data")
}

/// The offset at which a read into `buffer` ends. Fails if that is past `len`.
pub(super) fn end_within(len: u64, offset: u64, buffer: &[u8]) -> io::Result<u64> {
    let end = offset.checked_add(buffer.len() as u64);
    end.filter(|&end| end <= len).ok_or_else(past_the_end)
}

impl Source for Vec<u8> {
    fn len(&self) -> u64 {
        self.as_slice().len() as u64
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let end = end_within(Source::len(self), offset, buffer)?;
        buffer.copy_from_slice(&self[offset as usize..end as usize]);
        Ok(())
    }
}

/// An open file, and the length it had when it was looked up.
pub struct FileSource {
    pub file: File,
    pub len: u64,
}

impl Source for FileSource {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        match self.file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                let why = "the file shrank while it was being read";
                Err(io::Error::new(error.kind(), why))
            }
            result => result,
        }
    }
}

/// A source with one page cached, for a parser that makes many small reads there.
pub struct Prefetched<'a> {
    source: &'a dyn Source,
    start: u64,
    bytes: Vec<u8>,
}

impl<'a> Prefetched<'a> {
    /// Caches up to a page, from `start`.
    pub fn at(source: &'a dyn Source, start: u64) -> io::Result<Self> {
        let start = start.min(source.len());
        let bytes = source.read(start..source.len().min(start + 4096))?;
        Ok(Self {
            source,
            start,
            bytes,
        })
    }
}

impl Source for Prefetched<'_> {
    fn len(&self) -> u64 {
        self.source.len()
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let cached_end = self.start + Source::len(&self.bytes);
        if self.start <= offset && offset.saturating_add(buffer.len() as u64) <= cached_end {
            return self.bytes.read_into(offset - self.start, buffer);
        }
        self.source.read_into(offset, buffer)
    }
}

/// Adapts a [`Source`] to `Read` and `Seek`.
#[derive(Clone)]
pub struct Reader {
    source: Arc<dyn Source>,
    position: u64,
}

impl Reader {
    pub fn new(source: Arc<dyn Source>, position: u64) -> Self {
        Self { source, position }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.source.len().saturating_sub(self.position);
        let count = left.min(buffer.len() as u64);
        if count > 0 {
            self.source
                .read_into(self.position, &mut buffer[..count as usize])?;
        }
        self.position += count;
        Ok(count as usize)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.source.len().checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
