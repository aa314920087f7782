//! One deflate stream, made on all cores. The bytes do not depend on how many there are.

use std::io;

use flate2::{Compress, Compression, FlushCompress};
use rayon::prelude::*;

use super::Data;
use crate::vfs::Piece;

/// Each is compressed by itself, and ends on a whole byte so that the next can follow.
const CHUNK: usize = 256 << 10;
const CHUNKS_AT_ONCE: usize = 16;
/// How far back deflate can refer. Each chunk is primed with that much of the one before.
const WINDOW: usize = 32 << 10;
const BATCH: usize = CHUNK * CHUNKS_AT_ONCE;
/// Packing takes most of `bundle`'s time. On machine code, level 7 saves 1% in over twice the time, and 9 saves 4% in four
/// times.
const LEVEL: u32 = 5;

/// Takes the content in pieces of any size.
pub struct Deflater<'a> {
    /// Keeps what is compressed.
    hold: &'a (dyn Fn(&[u8]) -> io::Result<Piece> + Sync),
    /// `primer` bytes that are compressed already, and then those that are not.
    buffer: Vec<u8>,
    primer: usize,
    crc: flate2::Crc,
    data: Data,
}

impl<'a> Deflater<'a> {
    /// `size` is how much content to expect.
    pub fn new(size: u64, hold: &'a (dyn Fn(&[u8]) -> io::Result<Piece> + Sync)) -> Self {
        Self {
            hold,
            buffer: Vec::with_capacity(size.min((WINDOW + BATCH) as u64) as usize),
            primer: 0,
            crc: flate2::Crc::new(),
            data: Data::default(),
        }
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        self.crc.update(bytes);
        self.data.size += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.buffer.len() == self.primer + BATCH {
                self.compress_buffer(false)?;
            }
            let room = self.primer + BATCH - self.buffer.len();
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.buffer.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Data> {
        self.compress_buffer(true)?;
        Ok(Data {
            is_deflated: self.data.size > 0,
            crc: self.crc.sum(),
            ..self.data
        })
    }

    fn compress_buffer(&mut self, is_last: bool) -> io::Result<()> {
        let (bytes, hold) = (&self.buffer, self.hold);
        let chunk = |at: usize| {
            let end = bytes.len().min(at + CHUNK);
            let before = &bytes[at.saturating_sub(WINDOW)..at];
            hold(&compress(
                before,
                &bytes[at..end],
                is_last && end == bytes.len(),
            )?)
        };
        let starts = (self.primer..bytes.len()).into_par_iter().step_by(CHUNK);
        for piece in starts.map(chunk).collect::<io::Result<Vec<_>>>()? {
            self.data.stored.push(piece);
        }
        self.primer = self.buffer.len().min(WINDOW);
        self.buffer.drain(..self.buffer.len() - self.primer);
        Ok(())
    }
}

fn compress(before: &[u8], chunk: &[u8], is_last: bool) -> io::Result<Vec<u8>> {
    let mut compressor = Compress::new(Compression::new(LEVEL), false);
    if !before.is_empty() {
        compressor.set_dictionary(before)?;
    }
    // Deflate adds less than this to what it cannot shrink, so one call does it all.
    let mut output = Vec::with_capacity(chunk.len() + chunk.len() / 4 + 1024);
    let flush = if is_last {
        FlushCompress::Finish
    } else {
        FlushCompress::Sync
    };
    compressor.compress_vec(chunk, &mut output, flush)?;
    Ok(output)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::vfs::{Rewritten, Source};

    #[test]
    fn any_length_inflates_to_what_went_in() {
        let noise = |at: usize| xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()) as u8;
        // Noise that cannot shrink, and then repeats that reach across the ends of chunks.
        let whole: Vec<u8> = (0..=BATCH)
            .map(|at| noise(if at < CHUNK { at } else { at % 30_000 }))
            .collect();
        for len in [1, CHUNK, CHUNK + 1, BATCH, BATCH + 1] {
            let (content, hold) = (&whole[..len], |part: &[u8]| Ok(Piece::New(part.into())));
            let mut deflater = Deflater::new(len as u64, &hold);
            for piece in content.chunks(100_000) {
                deflater.write(piece).unwrap();
            }
            let data = deflater.finish().unwrap();
            let stored = Rewritten {
                old: &Vec::new(),
                rewrite: data.stored,
            }
            .head(u64::MAX)
            .unwrap();
            let mut inflated = Vec::new();
            flate2::read::DeflateDecoder::new(&stored[..])
                .read_to_end(&mut inflated)
                .unwrap();
            assert!(inflated == content, "{len}");
            assert!(stored.as_slice().len() < CHUNK + 100_000, "{len}");
        }
    }
}
