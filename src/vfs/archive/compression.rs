//! Decompresses gzip, bzip2, xz and zstd. A file may be several concatenated frames, as parallel
//! compressors write them.

use std::io::{self, BufRead, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::model::ArchiveKind;

/// Limits the decoder's memory. `xz -9` and `zstd --ultra -22` stay within this window size.
const MAX_WINDOW: u32 = 256 << 20;

/// A reader of the decompressed data, or `Err(input)` if `kind` is not a compression format.
pub fn decompressed<'a, R: BufRead + 'a>(
    kind: ArchiveKind,
    input: R,
) -> Result<Box<dyn Read + 'a>, R> {
    Ok(match kind {
        ArchiveKind::Gzip => Box::new(Frames::Gzip(Box::new(GzDecoder::new(input)))),
        ArchiveKind::Zstd | ArchiveKind::Bzip2 => Box::new(Frames::Between(input)),
        // `true` allows concatenated streams, and the limit is in KiB.
        ArchiveKind::Xz => Box::new(XzReader::new_mem_limit(input, true, MAX_WINDOW >> 10)),
        _ => return Err(input),
    })
}

/// Decodes one frame after another. Like gzip, it ignores trailing padding or garbage.
enum Frames<R: BufRead> {
    /// Before the first frame, or after a skipped one.
    Between(R),
    Gzip(Box<GzDecoder<R>>),
    Bzip2(Box<BzDecoder<R>>),
    Zstd(Box<StreamingDecoder<R, FrameDecoder>>),
    Ended,
}

impl<R: BufRead> Frames<R> {
    /// Finishes the current frame, and starts the next one according to its first magic byte.
    fn into_next_frame(self) -> io::Result<Self> {
        let mut input = match self {
            Self::Between(input) => input,
            Self::Gzip(frame) => frame.into_inner(),
            Self::Bzip2(frame) => frame.into_inner(),
            Self::Zstd(frame) => {
                let (input, decoder) = frame.into_parts();
                let stored = decoder.get_checksum_from_data();
                if stored.is_some() && stored != decoder.get_calculated_checksum() {
                    return Err(io::Error::other("its checksum does not match"));
                }
                input
            }
            Self::Ended => return Ok(self),
        };
        Ok(match input.fill_buf()?.first() {
            Some(0x1f) => Self::Gzip(Box::new(GzDecoder::new(input))),
            Some(b'B') => Self::Bzip2(Box::new(BzDecoder::new(input))),
            Some(0x28) => {
                let frame = StreamingDecoder::new_with_max_window_size(input, MAX_WINDOW.into());
                Self::Zstd(Box::new(frame.map_err(io::Error::other)?))
            }
            // A zstd skippable frame: four magic bytes, a 32-bit length, and that many bytes.
            Some(0x50..=0x5f) => {
                let mut header = [[0; 4]; 2];
                input.read_exact(header.as_flattened_mut())?;
                let [_magic, len] = header.map(u32::from_le_bytes);
                io::copy(&mut input.by_ref().take(len.into()), &mut io::sink())?;
                Self::Between(input)
            }
            _ => Self::Ended,
        })
    }
}

impl<R: BufRead> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = match self {
                Self::Gzip(frame) => frame.read(buffer)?,
                Self::Bzip2(frame) => frame.read(buffer)?,
                Self::Zstd(frame) => match frame.read(buffer) {
                    Err(_) if frame.get_mut().fill_buf()?.is_empty() => {
                        return Err(super::content::truncated());
                    }
                    read => read?,
                },
                Self::Between(_) => 0,
                Self::Ended => return Ok(0),
            };
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            *self = std::mem::replace(self, Self::Ended).into_next_frame()?;
        }
    }
}
