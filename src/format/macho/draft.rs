//! One slice while it is edited: the original, read through the changes made so far.

use std::io;
use std::ops::Range;

use crate::model::Image;
use crate::vfs::{Piece, Rewrite, Source};

/// Its methods count offsets from the start of the slice.
pub struct Draft<'a> {
    /// The whole file, unchanged.
    pub source: &'a dyn Source,
    /// Where `source` has the slice.
    pub original: Range<u64>,
    rewrite: Rewrite,
}

impl<'a> Draft<'a> {
    pub fn new(source: &'a dyn Source, image: &Image) -> Self {
        let original = image.offset..image.offset + image.size;
        Self {
            source,
            rewrite: Rewrite::from_iter([Piece::Keep(original.clone())]),
            original,
        }
    }

    pub fn is_changed(&self) -> bool {
        self.rewrite != Rewrite::from_iter([Piece::Keep(self.original.clone())])
    }

    /// The offset in the slice of an offset in the original file.
    pub fn local(&self, offset: u64) -> u64 {
        offset - self.original.start
    }

    pub fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        self.rewrite.slice(range)
    }

    /// Overwrites from the first byte that differs to the last, so that writing what is there is no change.
    pub fn patch(&mut self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let old = self.read(at..at + bytes.len() as u64)?;
        let differs = |&index: &usize| old[index] != bytes[index];
        if let (Some(first), Some(last)) =
            ((0..old.len()).find(differs), (0..old.len()).rfind(differs))
        {
            self.rewrite
                .overwrite(at + first as u64, &bytes[first..=last]);
        }
        Ok(())
    }

    /// What follows `range` moves if the sizes differ.
    pub fn replace(&mut self, range: Range<u64>, pieces: impl IntoIterator<Item = Piece>) {
        self.rewrite = self
            .pieces(0..range.start)
            .chain(pieces)
            .chain(self.pieces(range.end..self.len()))
            .collect();
    }

    pub fn finish(self) -> Rewrite {
        self.rewrite
    }
}

impl Source for Draft<'_> {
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

pub fn is_blank(source: &dyn Source, range: Range<u64>) -> io::Result<bool> {
    let mut is_blank = true;
    source.stream(range, &mut |bytes| {
        is_blank &= bytes.iter().all(|&byte| byte == 0);
        Ok(())
    })?;
    Ok(is_blank)
}

pub fn zeros(count: u64) -> Piece {
    Piece::New(vec![0; count as usize].into())
}
