//! A zip as a [`Rewrite`] of another, so that a member which stays is neither compressed again nor held in memory.

mod deflate;
mod layout;

use std::io::{self, BufReader, Read};
use std::sync::Arc;

pub use deflate::deflate;
use flate2::bufread::DeflateDecoder;
pub use layout::lay_out;
use zip::{CompressionMethod, DateTime, ZipArchive};

use crate::model::Name;
use crate::target::{Piece, Reader, Rewrite, Source};

pub const REGULAR_FILE: u32 = 0o100_000;

#[derive(Clone)]
pub struct Member {
    pub name: Name,
    pub time: DateTime,
    /// With the bits for the type of file. A zip from Windows may have none.
    pub mode: Option<u32>,
    pub data: Data,
}

#[derive(Clone, Default)]
pub struct Data {
    pub is_deflated: bool,
    pub crc: u32,
    /// Before compression.
    pub size: u64,
    pub stored: Rewrite,
}

/// The members of a zip in their order, each with its data kept from `source`.
pub fn members(source: &Arc<dyn Source>) -> io::Result<Vec<Member>> {
    let mut zip = ZipArchive::new(BufReader::with_capacity(
        1024,
        Reader::new(source.clone(), 0),
    ))?;
    let count = zip.len();
    let member = |index| {
        let raw = zip.by_index_raw(index)?;
        let start = raw.data_start().ok_or(io::ErrorKind::InvalidData)?;
        Ok(Member {
            name: Name::new(raw.name_raw()),
            time: raw.last_modified().unwrap_or_default(),
            mode: raw.unix_mode(),
            data: Data {
                is_deflated: raw.compression() == CompressionMethod::Deflated,
                crc: raw.crc32(),
                size: raw.size(),
                stored: Rewrite::from_iter([Piece::Keep(
                    start..start.saturating_add(raw.compressed_size()),
                )]),
            },
        })
    };
    (0..count).map(member).collect()
}

impl Member {
    pub fn is_folder(&self) -> bool {
        self.name.ends_with(b"/")
    }

    /// Passes its content to `visit`, and fails unless that has the size and checksum which the zip states.
    pub fn read(&self, zip: &Arc<dyn Source>, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        const BUFFER: u64 = 128 << 10;
        let damaged = |why: &dyn std::fmt::Display| {
            io::Error::other(format!("its entry {} is damaged: {why}", self.name))
        };
        let Data {
            is_deflated,
            crc,
            size,
            stored,
        } = &self.data;
        let capacity = stored.len().min(BUFFER) as usize;
        let stored = crate::target::Rewritten {
            old: zip.clone(),
            rewrite: stored.clone(),
        };
        let stored = Reader::new(Arc::new(stored), 0);
        let content: Box<dyn Read> = match is_deflated {
            true => Box::new(DeflateDecoder::new(BufReader::with_capacity(
                capacity, stored,
            ))),
            false => Box::new(stored),
        };
        let most = size.saturating_add(1);
        let (mut content, mut found) = (content.take(most), flate2::Crc::new());
        let mut buffer = vec![0; most.min(BUFFER) as usize];
        while let count @ 1.. = content.read(&mut buffer).map_err(|error| damaged(&error))? {
            found.update(&buffer[..count]);
            visit(&buffer[..count]);
        }
        if content.limit() != 1 {
            Err(damaged(&"it has not the size that it states"))
        } else if found.sum() != *crc {
            Err(damaged(&"its checksum is wrong"))
        } else {
            Ok(())
        }
    }
}
