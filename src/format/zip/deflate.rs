//! Compresses one deflate stream in parallel, as pigz does.
//!
//! The input is cut into fixed-size chunks. Each is compressed separately, with the end of the
//! previous chunk as its dictionary, and ends on a byte boundary so that the results can be
//! concatenated. The output does not depend on the number of threads.

use std::io;

use flate2::{Compress, Compression, FlushCompress};
use rayon::prelude::*;

use super::Data;
use crate::vfs::Piece;

const CHUNK: usize = 256 << 10;
/// How much input is buffered, and then compressed in parallel.
const BATCH: usize = 16 * CHUNK;
/// How far back deflate can refer, and so the size of each chunk's dictionary.
const WINDOW: usize = 32 << 10;
/// Compression takes most of `bundle`'s time. On machine code, level 7 saves 1% of the size and
/// takes over twice as long, and level 9 saves 4% and takes four times as long.
const LEVEL: u32 = 5;

/// A streaming compressor for one zip member.
pub struct Deflater<'a> {
    /// Stores a compressed chunk, and returns a piece that refers to it.
    store: &'a (dyn Fn(&[u8]) -> io::Result<Piece> + Sync),
    /// `dictionary_len` bytes that are already compressed, followed by the pending input.
    buffer: Vec<u8>,
    dictionary_len: usize,
    crc: flate2::Crc,
    data: Data,
}

impl<'a> Deflater<'a> {
    /// `size` is the expected size of the input.
    pub fn new(size: u64, store: &'a (dyn Fn(&[u8]) -> io::Result<Piece> + Sync)) -> Self {
        Self {
            store,
            buffer: Vec::with_capacity(size.min((WINDOW + BATCH) as u64) as usize),
            dictionary_len: 0,
            crc: flate2::Crc::new(),
            data: Data::default(),
        }
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        self.crc.update(bytes);
        self.data.size += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.buffer.len() == self.dictionary_len + BATCH {
                self.compress_buffer(FlushCompress::Sync)?;
            }
            let space = self.dictionary_len + BATCH - self.buffer.len();
            let (now, later) = bytes.split_at(space.min(bytes.len()));
            self.buffer.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Data> {
        self.compress_buffer(FlushCompress::Finish)?;
        Ok(Data {
            is_deflated: self.data.size > 0,
            crc: self.crc.sum(),
            ..self.data
        })
    }

    /// Compresses the pending input. Its last chunk ends with `last_flush`.
    fn compress_buffer(&mut self, last_flush: FlushCompress) -> io::Result<()> {
        let (bytes, store) = (&self.buffer, self.store);
        let pending = self.dictionary_len..bytes.len();
        let pieces = pending.into_par_iter().step_by(CHUNK).map(|at| {
            let end = bytes.len().min(at + CHUNK);
            let dictionary = &bytes[at.saturating_sub(WINDOW)..at];
            let flush = if end == bytes.len() {
                last_flush
            } else {
                FlushCompress::Sync
            };
            store(&compress(dictionary, &bytes[at..end], flush)?)
        });
        let pieces = pieces.collect::<io::Result<Vec<_>>>()?;
        self.data.stored.extend(pieces);
        self.dictionary_len = self.buffer.len().min(WINDOW);
        self.buffer.drain(..self.buffer.len() - self.dictionary_len);
        Ok(())
    }
}

fn compress(dictionary: &[u8], chunk: &[u8], flush: FlushCompress) -> io::Result<Vec<u8>> {
    let has_zlib_header = false;
    let mut compressor = Compress::new(Compression::new(LEVEL), has_zlib_header);
    if !dictionary.is_empty() {
        compressor.set_dictionary(dictionary)?;
    }
    // Even incompressible input fits in this capacity, so one call compresses the whole chunk.
    let mut output = Vec::with_capacity(chunk.len() + chunk.len() / 4 + 1024);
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
        // Incompressible noise, followed by repetitions that cross chunk boundaries.
        let whole: Vec<u8> = (0..=BATCH)
            .map(|at| noise(if at < CHUNK { at } else { at % 30_000 }))
            .collect();
        for len in [1, CHUNK, CHUNK + 1, BATCH, BATCH + 1] {
            let (content, store) = (&whole[..len], |part: &[u8]| Ok(Piece::New(part.into())));
            let mut deflater = Deflater::new(len as u64, &store);
            for piece in content.chunks(100_000) {
                deflater.write(piece).unwrap();
            }
            let (old, rewrite) = (&Vec::new(), deflater.finish().unwrap().stored);
            let stored = Rewritten { old, rewrite }.head(u64::MAX).unwrap();
            let mut decoder = flate2::read::DeflateDecoder::new(&stored[..]);
            let mut inflated = Vec::new();
            decoder.read_to_end(&mut inflated).unwrap();
            assert!(inflated == content, "{len}");
            assert!(stored.as_slice().len() < CHUNK + 100_000, "{len}");
        }
    }
}
