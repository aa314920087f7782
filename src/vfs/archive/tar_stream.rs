//! The bytes of a tar file, decompressed if necessary, in the form that the `tar` crate reads.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use super::content::truncated;
use super::{decompressed, identify_archive};
use crate::model::ArchiveKind;
use crate::vfs::{Reader, Source};

pub const BLOCK_SIZE: u64 = 512;
const LARGE_BUFFER: usize = 128 << 10;
/// The data of an uncompressed tar is skipped, so a large buffer would be wasted.
const SMALL_BUFFER: usize = 4 << 10;

pub enum Input {
    Decompressed(Box<dyn Read>),
    Plain(BufReader<Reader>),
}

impl Input {
    /// Fails with `Unsupported` if `source` is a compressed file other than a tar.
    pub fn open(source: Arc<dyn Source>, kind: ArchiveKind) -> io::Result<Self> {
        let is_plain = kind == ArchiveKind::Tar;
        let capacity = if is_plain { SMALL_BUFFER } else { LARGE_BUFFER };
        let file = BufReader::with_capacity(capacity, Reader::new(source, 0));
        let mut data = match decompressed(kind, file) {
            Ok(data) => data,
            Err(file) => return Ok(Self::Plain(file)),
        };
        let mut head = Vec::new();
        data.by_ref().take(BLOCK_SIZE).read_to_end(&mut head)?;
        let is_empty_tar = head.iter().all(|&byte| byte == 0);
        if identify_archive(b"", &head) != Some(ArchiveKind::Tar) && !is_empty_tar {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let whole = BufReader::with_capacity(LARGE_BUFFER, io::Cursor::new(head).chain(data));
        Ok(Self::Decompressed(Box::new(whole)))
    }
}

/// Can seek forward, which is free if the input is not compressed.
pub struct TarStream<'a> {
    pub input: Input,
    pub position: u64,
    /// A read has reached the end of the input.
    pub has_ended: bool,
    /// How many more bytes may be read. The caller lowers it to limit the size of a header.
    pub allowance: &'a Cell<u64>,
}

impl Read for TarStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &mut self.input {
            Input::Decompressed(data) => data.read(buffer)?,
            Input::Plain(file) => file.read(buffer)?,
        };
        self.position += count as u64;
        self.has_ended |= count == 0 && !buffer.is_empty();
        let Some(left) = self.allowance.get().checked_sub(count as u64) else {
            return Err(io::Error::other("one of its headers takes over 16 MiB"));
        };
        self.allowance.set(left);
        Ok(count)
    }
}

impl Seek for TarStream<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(step @ 0..) = to else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        match &mut self.input {
            Input::Decompressed(data) => {
                if io::copy(&mut data.take(step as u64), &mut io::sink())? < step as u64 {
                    return Err(truncated());
                }
            }
            Input::Plain(file) => file.seek_relative(step)?,
        }
        self.position += step as u64;
        Ok(self.position)
    }
}
