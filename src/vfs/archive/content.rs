//! Random access to the bytes of an archive member, which may be deflated.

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
pub fn part(source: &Arc<dyn Source>, start: u64, len: u64) -> io::Result<Arc<dyn Source>> {
    match start.checked_add(len) {
        Some(end) if end <= source.len() => {
            Ok(MemberData::stored(source.clone(), start, len).open(len))
        }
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
                start: Vec::new(),
                rest: Spill::default(),
            })
        });
        Arc::new(Opened {
            content: self.clone(),
            len,
            inflated,
        })
    }
}

struct Opened {
    content: MemberData,
    len: u64,
    inflated: Option<Mutex<Inflated>>,
}

/// A member is inflated only as far as it is read.
struct Inflated {
    stream: Box<dyn Read + Send>,
    /// The first `MAX_IN_MEMORY` bytes.
    start: Vec<u8>,
    rest: Spill,
}

impl Source for Opened {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (content, end) = (&self.content, end_within(self.len, offset, buffer)?);
        match &self.inflated {
            Some(inflated) => {
                let mut inflated = inflated.lock().expect("no panic under the lock");
                inflated.read_into(offset, end, buffer)
            }
            None if end > content.stored_size => Err(past_the_end()),
            None => content.source.read_into(content.start + offset, buffer),
        }
    }

    fn as_stream(&self) -> Option<Box<dyn Read + Send>> {
        self.content.is_deflated.then(|| self.content.reader())
    }
}

impl Inflated {
    fn read_into(&mut self, offset: u64, end: u64, buffer: &mut [u8]) -> io::Result<()> {
        // Fall back to memory if no temporary file can be created.
        let spills = end > MAX_IN_MEMORY && self.rest.file().is_ok();
        let in_memory = if spills { MAX_IN_MEMORY } else { end };
        let to_inflate = in_memory.saturating_sub(Source::len(&self.start));
        self.start.try_reserve(to_inflate as usize)?;
        let mut stream = self.stream.by_ref().take(to_inflate);
        stream.read_to_end(&mut self.start)?;
        if !spills {
            return self.start.read_into(offset, buffer);
        }
        let to_spill = (end - MAX_IN_MEMORY).saturating_sub(self.rest.len());
        self.rest.append(&mut self.stream, to_spill)?;
        let (from_memory, from_spill) =
            buffer.split_at_mut(MAX_IN_MEMORY.saturating_sub(offset) as usize);
        self.start
            .read_into(offset.min(MAX_IN_MEMORY), from_memory)?;
        self.rest
            .read_into(offset.saturating_sub(MAX_IN_MEMORY), from_spill)
    }
}
