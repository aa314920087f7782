//! A view of one slice (architecture) of a Mach-O file during editing. Changes are recorded as a
//! `Rewrite`, and reads see them.

use std::io;
use std::ops::Range;

use super::slice_range;
use crate::model::Image;
use crate::vfs::{Piece, Rewrite, Rewritten, Source};

/// Offsets passed to its methods are relative to the start of the slice, unless stated otherwise.
pub struct SliceEditor<'a> {
    /// The whole file, unchanged.
    pub source: &'a dyn Source,
    /// The slice as it was before any edit.
    pub image: &'a Image,
    edited: Rewritten<&'a dyn Source>,
}

impl<'a> SliceEditor<'a> {
    pub fn new(source: &'a dyn Source, image: &'a Image) -> Self {
        let (old, rewrite) = (source, Piece::Keep(slice_range(image)).into());
        Self {
            source,
            image,
            edited: Rewritten { old, rewrite },
        }
    }

    pub fn is_changed(&self) -> bool {
        self.edited.rewrite != Piece::Keep(slice_range(self.image)).into()
    }

    /// Converts a range of the original file to a range of the slice.
    pub fn range_in_slice(&self, range: &Range<u64>) -> Range<u64> {
        range.start - self.image.offset..range.end - self.image.offset
    }

    pub fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        self.edited.rewrite.slice(range)
    }

    /// Overwrites bytes at `at`. Only the span that differs is recorded, so writing identical bytes
    /// is not a change.
    pub fn patch(&mut self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let old = self.read(at..at + bytes.len() as u64)?;
        let differs = |&index: &usize| old[index] != bytes[index];
        if let Some(first) = (0..old.len()).find(differs) {
            let last = (0..old.len()).rfind(differs).unwrap_or(first);
            let changed = &bytes[first..=last];
            self.edited.rewrite.overwrite(at + first as u64, changed);
        }
        Ok(())
    }

    /// Like [`Self::patch`], with an offset in the original file.
    pub fn patch_in_file(&mut self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.patch(at - self.image.offset, bytes)
    }

    /// Replaces `range` with `pieces`. The rest of the slice moves if the sizes differ.
    pub fn replace(&mut self, range: Range<u64>, pieces: impl IntoIterator<Item = Piece>) {
        self.edited.rewrite.replace(range, pieces);
    }

    pub fn finish(self) -> Rewrite {
        self.edited.rewrite
    }
}

impl Source for SliceEditor<'_> {
    fn len(&self) -> u64 {
        self.edited.rewrite.len()
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.edited.read_into(offset, buffer)
    }
}
