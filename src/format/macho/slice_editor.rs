//! A view of one slice (architecture) of a Mach-O file during editing. Changes are recorded as a
//! `Rewrite`, and reads see them.

use std::io;
use std::ops::Range;

use super::slice_range;
use crate::model::Image;
use crate::vfs::{Piece, Rewrite, Source};

/// Offsets passed to its methods are relative to the start of the slice, unless stated otherwise.
pub struct SliceEditor<'a> {
    /// The whole file, unchanged.
    pub source: &'a dyn Source,
    /// The slice's range in `source`.
    pub original: Range<u64>,
    rewrite: Rewrite,
}

impl<'a> SliceEditor<'a> {
    pub fn new(source: &'a dyn Source, image: &Image) -> Self {
        let original = slice_range(image);
        Self {
            source,
            rewrite: Piece::Keep(original.clone()).into(),
            original,
        }
    }

    pub fn is_changed(&self) -> bool {
        self.rewrite != Piece::Keep(self.original.clone()).into()
    }

    /// Converts a range of the original file to a range of the slice.
    pub fn range_in_slice(&self, range: &Range<u64>) -> Range<u64> {
        range.start - self.original.start..range.end - self.original.start
    }

    pub fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        self.rewrite.slice(range)
    }

    /// Overwrites bytes at `at`. Only the span that differs is recorded, so writing identical bytes
    /// is not a change.
    pub fn patch(&mut self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let old = self.read(at..at + bytes.len() as u64)?;
        let differs = |&index: &usize| old[index] != bytes[index];
        if let Some(first) = (0..old.len()).find(differs) {
            let last = (0..old.len()).rfind(differs).unwrap_or(first);
            let changed = &bytes[first..=last];
            self.rewrite.overwrite(at + first as u64, changed);
        }
        Ok(())
    }

    /// Like [`Self::patch`], with an offset in the original file.
    pub fn patch_in_file(&mut self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.patch(at - self.original.start, bytes)
    }

    /// Replaces `range` with `pieces`. The rest of the slice moves if the sizes differ.
    pub fn replace(&mut self, range: Range<u64>, pieces: impl IntoIterator<Item = Piece>) {
        self.rewrite.replace(range, pieces);
    }

    pub fn finish(self) -> Rewrite {
        self.rewrite
    }
}

impl Source for SliceEditor<'_> {
    fn len(&self) -> u64 {
        self.rewrite.len()
    }

    fn read_into(&self, offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        for piece in self.pieces(offset..offset + buffer.len() as u64) {
            let (now, later) = buffer.split_at_mut(piece.len() as usize);
            piece.read_into(self.source, 0, now)?;
            buffer = later;
        }
        if buffer.is_empty() {
            Ok(())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}
