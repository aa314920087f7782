//! An append-only temporary file for data that is too large for memory, such as decompressed
//! archive members. It is unlinked, so it disappears even if the process is killed.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::content;
use crate::vfs::{Excerpt, Piece, Source};

const CHUNK_SIZE: u64 = 128 << 10;
/// The memory limit for the new content of all planned files together (see `vfs/overlay.rs`).
const MAX_HELD_IN_MEMORY: u64 = 16 << 20;

#[derive(Default)]
pub struct Spill {
    file: OnceLock<Result<File, String>>,
    len: AtomicU64,
    /// The bytes passed to [`Self::hold`] so far.
    held: AtomicU64,
}

fn cannot_write(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!(
        "cannot write a temporary file for its contents ({error}); set TMPDIR to use another directory"
    ))
}

impl Spill {
    pub(super) fn file(&self) -> io::Result<&File> {
        let file = self
            .file
            .get_or_init(|| tempfile::tempfile().map_err(|error| error.to_string()));
        file.as_ref().map_err(cannot_write)
    }

    /// Appends the next `len` bytes of `input`, and returns their offset.
    pub(super) fn append(&self, input: &mut dyn Read, len: u64) -> io::Result<u64> {
        let (file, start) = (self.file()?, self.len.fetch_add(len, Ordering::Relaxed));
        let mut buffer = vec![0; len.min(CHUNK_SIZE) as usize];
        for at in (0..len).step_by(CHUNK_SIZE as usize) {
            let piece = &mut buffer[..(len - at).min(CHUNK_SIZE) as usize];
            input.read_exact(piece)?;
            // Zeros are left as a hole, unless they end the file.
            if len - at <= CHUNK_SIZE || piece.iter().any(|&byte| byte != 0) {
                file.write_all_at(piece, start + at).map_err(cannot_write)?;
            }
        }
        Ok(start)
    }

    /// Stores new content for a planned file: in memory or, past the limit, in the temporary file.
    pub fn hold(self: &Arc<Self>, bytes: &[u8]) -> io::Result<Piece> {
        let len = bytes.len() as u64;
        if self.held.fetch_add(len, Ordering::Relaxed) + len <= MAX_HELD_IN_MEMORY {
            return Ok(Piece::New(bytes.into()));
        }
        let start = self.len.fetch_add(len, Ordering::Relaxed);
        let file = self.file()?;
        file.write_all_at(bytes, start).map_err(cannot_write)?;
        Ok(Piece::Stored(Excerpt {
            source: self.clone(),
            range: start..start + len,
        }))
    }

    /// Decompresses `source` into the temporary file, if it is compressed, for cheap random access.
    pub fn make_seekable(self: &Arc<Self>, source: Arc<dyn Source>) -> io::Result<Arc<dyn Source>> {
        let mut stream = match source.as_stream() {
            Some(stream) if self.file().is_ok() => stream,
            _ => return Ok(source),
        };
        let start = self.append(&mut stream, source.len())?;
        content::sub_source(self.clone(), start, source.len())
    }
}

impl Source for Spill {
    fn len(&self) -> u64 {
        self.len.load(Ordering::Relaxed)
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file()?.read_exact_at(buffer, offset)
    }
}
