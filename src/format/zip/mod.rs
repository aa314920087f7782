//! Builds a zip file as a [`Rewrite`] of an existing one, so that unchanged members are neither
//! compressed again nor held in memory.

mod deflate;
mod layout;

use std::io::{self, BufReader, Read};
use std::sync::Arc;

pub use deflate::Deflater;
use flate2::bufread::DeflateDecoder;
pub use layout::lay_out;
use zip::{CompressionMethod, DateTime, ZipArchive};

use crate::model::Name;
use crate::vfs::{Piece, Reader, Rewrite, Rewritten, Source};

/// `S_IFREG`, the file type in the mode of a regular file.
pub const REGULAR_FILE: u32 = 0o100_000;

#[derive(Clone)]
pub struct ZipMember {
    pub name: Name,
    pub time: DateTime,
    /// The Unix mode, including the file type bits. A zip made on Windows may have none.
    pub mode: Option<u32>,
    pub data: Data,
}

/// The content of a member.
#[derive(Clone, Default)]
pub struct Data {
    pub is_deflated: bool,
    pub crc: u32,
    /// The uncompressed size.
    pub size: u64,
    /// The bytes as stored in the zip.
    pub stored: Rewrite,
}

/// Lists the members of a zip in order. Their data refers to ranges of `source`.
pub fn members(source: &Arc<dyn Source>) -> io::Result<Vec<ZipMember>> {
    let reader = Reader::new(source.clone(), 0);
    let mut zip = ZipArchive::new(BufReader::with_capacity(1024, reader))?;
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let raw = zip.by_index_raw(index)?;
        let start = raw.data_start().ok_or(io::ErrorKind::InvalidData)?;
        members.push(ZipMember {
            name: Name::new(raw.name_raw()),
            time: raw.last_modified().unwrap_or_default(),
            mode: raw.unix_mode(),
            data: Data {
                is_deflated: raw.compression() == CompressionMethod::Deflated,
                crc: raw.crc32(),
                size: raw.size(),
                stored: Piece::Keep(start..start.saturating_add(raw.compressed_size())).into(),
            },
        });
    }
    Ok(members)
}

impl ZipMember {
    pub fn is_dir(&self) -> bool {
        self.name.ends_with(b"/")
    }
}

/// Reads the members of one zip. It reuses one decompressor, to avoid fragmenting the heap.
pub struct MemberReader {
    zip: Arc<dyn Source>,
    decoder: DeflateDecoder<BufReader<Reader>>,
    buffer: Vec<u8>,
}

impl MemberReader {
    const BUFFER: u64 = 128 << 10;

    pub fn new(zip: &Arc<dyn Source>) -> Self {
        // Each call to `read` gives the decoder its real input.
        let nothing = BufReader::with_capacity(0, Reader::new(zip.clone(), 0));
        Self {
            zip: zip.clone(),
            decoder: DeflateDecoder::new(nothing),
            buffer: vec![0; Self::BUFFER as usize],
        }
    }

    /// Streams a member's uncompressed content to `visit`. Fails if its size or CRC is wrong.
    pub fn read(
        &mut self,
        member: &ZipMember,
        visit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let damaged = |why: &dyn std::fmt::Display| {
            io::Error::other(format!("its entry {} is damaged: {why}", member.name))
        };
        let data = &member.data;
        let stored = Rewritten {
            old: self.zip.clone(),
            rewrite: data.stored.clone(),
        };
        let capacity = stored.len().min(Self::BUFFER) as usize;
        let reader = BufReader::with_capacity(capacity, Reader::new(Arc::new(stored), 0));
        self.decoder.reset(reader);
        let content: &mut dyn Read = if data.is_deflated {
            &mut self.decoder
        } else {
            self.decoder.get_mut()
        };
        // One extra byte is allowed, to detect content that is longer than its header says.
        let mut content = content.take(data.size.saturating_add(1));
        let mut crc = flate2::Crc::new();
        while let count @ 1.. = content.read(&mut self.buffer).map_err(|e| damaged(&e))? {
            crc.update(&self.buffer[..count]);
            visit(&self.buffer[..count])?;
        }
        if content.limit() != 1 {
            Err(damaged(&"its size does not match its header"))
        } else if crc.sum() != data.crc {
            Err(damaged(&"its checksum is wrong"))
        } else {
            Ok(())
        }
    }
}
