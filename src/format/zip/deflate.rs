//! One deflate stream, made on all cores. The bytes do not depend on how many there are.

use std::io;

use flate2::{Compress, Compression, FlushCompress};
use rayon::prelude::*;

use super::Data;
use crate::target::{Piece, Source};

/// Each is compressed by itself, and ends on a whole byte so that the next can follow.
const CHUNK: usize = 256 << 10;
const CHUNKS_AT_ONCE: usize = 16;
/// How far back deflate can refer. Each chunk is primed with that much of the one before.
const WINDOW: usize = 32 << 10;
/// One below zlib's default, since packing takes most of `bundle`'s time.
const LEVEL: u32 = 5;

/// `observe` sees the content in order. `hold` keeps what is compressed.
pub fn deflate(
    content: &dyn Source,
    observe: &mut (dyn FnMut(&[u8]) + Send),
    hold: &(dyn Fn(&[u8]) -> io::Result<Piece> + Sync),
) -> io::Result<Data> {
    const BATCH: usize = CHUNK * CHUNKS_AT_ONCE;
    let (size, mut crc) = (content.len(), flate2::Crc::new());
    let mut data = Data {
        is_deflated: size > 0,
        size,
        ..Data::default()
    };
    for start in (0..size).step_by(BATCH) {
        let (primer, end) = (start.min(WINDOW as u64), size.min(start + BATCH as u64));
        let bytes = content.read(start - primer..end)?;
        let primer = primer as usize;
        let chunk = |at: usize| {
            let chunk_end = bytes.len().min(at + CHUNK);
            let is_last = end == size && chunk_end == bytes.len();
            hold(&compress(
                &bytes[at.saturating_sub(WINDOW)..at],
                &bytes[at..chunk_end],
                is_last,
            )?)
        };
        let (pieces, ()) = rayon::join(
            || {
                (primer..bytes.len())
                    .into_par_iter()
                    .step_by(CHUNK)
                    .map(chunk)
                    .collect::<io::Result<Vec<_>>>()
            },
            || {
                crc.update(&bytes[primer..]);
                observe(&bytes[primer..]);
            },
        );
        pieces?
            .into_iter()
            .for_each(|piece| data.stored.push(piece));
    }
    data.crc = crc.sum();
    Ok(data)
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
    use crate::target::Rewritten;

    #[test]
    fn any_length_inflates_to_what_went_in() {
        let batch = CHUNK * CHUNKS_AT_ONCE;
        let noise = |at: usize| xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()) as u8;
        // Noise that cannot shrink, and then repeats that reach across the ends of chunks.
        let whole: Vec<u8> = (0..=batch)
            .map(|at| noise(if at < CHUNK { at } else { at % 30_000 }))
            .collect();
        for len in [1, CHUNK, CHUNK + 1, batch, batch + 1] {
            let (content, mut seen) = (whole[..len].to_vec(), Vec::<u8>::new());
            let data = deflate(&content, &mut |part| seen.extend(part), &|part| {
                Ok(Piece::New(part.into()))
            })
            .unwrap();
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
            assert!(inflated == content && seen == content, "{len}");
            assert!(stored.as_slice().len() < CHUNK + 100_000, "{len}");
        }
    }
}
