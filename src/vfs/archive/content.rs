//! Random access to the bytes of an archive member. [`MemberData`] says where they are stored, and
//! opens them as a [`Source`]. A deflated member is inflated only as far as it is read, and the
//! result is cached: its head in memory, and the rest in a temporary file (a [`Spill`]).

use std::io::{self, BufReader, Read};
use std::sync::{Arc, Mutex};

use flate2::bufread::DeflateDecoder;

use super::Spill;
use crate::vfs::source::{end_within, past_the_end};
use crate::vfs::{Reader, Source};

/// A member's inflated bytes past this offset go to a temporary file.
const MAX_IN_MEMORY: u64 = 8 << 20;

#[derive(Clone)]
pub struct MemberData {
    /// The archive or, for a compressed tar, the temporary file that it was decompressed into.
    pub source: Arc<dyn Source>,
    pub start: u64,
    /// Less than the member's length if it is deflated, or if only its start was kept.
    pub stored_size: u64,
    pub is_deflated: bool,
}

pub fn truncated() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it is truncated")
}

/// A range of `source` as a source of its own.
pub fn sub_source(source: Arc<dyn Source>, start: u64, len: u64) -> io::Result<Arc<dyn Source>> {
    match start.checked_add(len) {
        Some(end) if end <= source.len() => Ok(MemberData::stored(source, start, len).open(len)),
        _ => Err(truncated()),
    }
}

impl MemberData {
    pub fn stored(source: Arc<dyn Source>, start: u64, stored_size: u64) -> Self {
        Self {
            source,
            start,
            stored_size,
            is_deflated: false,
        }
    }

    pub fn reader(&self) -> Box<dyn Read + Send> {
        let stored = Reader::new(self.source.clone(), self.start).take(self.stored_size);
        if self.is_deflated {
            Box::new(DeflateDecoder::new(BufReader::with_capacity(4096, stored)))
        } else {
            Box::new(stored)
        }
    }

    pub fn open(&self, len: u64) -> Arc<dyn Source> {
        let inflated = self.is_deflated.then(|| {
            Mutex::new(Inflated {
                stream: self.reader(),
                head: Vec::new(),
                rest: Spill::default(),
            })
        });
        Arc::new(OpenMember {
            data: self.clone(),
            len,
            inflated,
        })
    }
}

struct OpenMember {
    data: MemberData,
    len: u64,
    inflated: Option<Mutex<Inflated>>,
}

struct Inflated {
    stream: Box<dyn Read + Send>,
    /// The first `MAX_IN_MEMORY` bytes.
    head: Vec<u8>,
    rest: Spill,
}

impl Source for OpenMember {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let end = end_within(self.len, offset, buffer)?;
        match &self.inflated {
            Some(inflated) => {
                let mut inflated = inflated.lock().expect("no panic under the lock");
                inflated.read_into(offset, end, buffer)
            }
            None if end > self.data.stored_size => Err(past_the_end()),
            None => self.data.source.read_into(self.data.start + offset, buffer),
        }
    }

    fn as_stream(&self) -> Option<Box<dyn Read + Send>> {
        self.data.is_deflated.then(|| self.data.reader())
    }
}

impl Inflated {
    /// Inflates up to `end`, and fills `buffer` with the bytes from `offset` to there.
    fn read_into(&mut self, offset: u64, end: u64, buffer: &mut [u8]) -> io::Result<()> {
        // Fall back to memory if no temporary file can be created.
        if end <= MAX_IN_MEMORY || self.rest.file().is_err() {
            self.inflate_head(end)?;
            return self.head.read_into(offset, buffer);
        }
        self.inflate_head(MAX_IN_MEMORY)?;
        let missing = (end - MAX_IN_MEMORY).saturating_sub(self.rest.len());
        self.rest.append(&mut self.stream, missing)?;
        let head_offset = offset.min(MAX_IN_MEMORY);
        let (from_head, from_rest) = buffer.split_at_mut((MAX_IN_MEMORY - head_offset) as usize);
        self.head.read_into(head_offset, from_head)?;
        self.rest.read_into(offset - head_offset, from_rest)
    }

    fn inflate_head(&mut self, len: u64) -> io::Result<()> {
        let missing = len.saturating_sub(Source::len(&self.head));
        self.head.try_reserve(missing as usize)?;
        let mut stream = self.stream.by_ref().take(missing);
        stream.read_to_end(&mut self.head).map(drop)
    }
}
