//! A [`Rewrite`] describes a new version of a file as a list of pieces, each either a range of the
//! old file or new bytes. Its memory use depends on the size of the change, not of the file.
//!
//! The overlay (`overlay.rs`) reads through a rewrite, and `crate::write` puts it on disk. Its
//! inverse is stored so that the change can be undone.

use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use super::source::{Source, end_within};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// These bytes of the old file.
    Keep(Range<u64>),
    New(Arc<[u8]>),
    /// Like `New`, but too many bytes to hold in memory.
    Stored(Excerpt),
}

/// A range of any source, which is read on demand.
#[derive(Clone)]
pub struct Excerpt {
    pub source: Arc<dyn Source>,
    pub range: Range<u64>,
}

impl PartialEq for Excerpt {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.range == other.range
    }
}

impl Eq for Excerpt {}

impl std::fmt::Debug for Excerpt {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.range.fmt(f)
    }
}

impl Piece {
    pub fn zeros(count: u64) -> Self {
        Self::New(vec![0; count as usize].into())
    }

    /// A copy of a range of `source`. A large range is not read, and keeps `source` open instead.
    pub fn copy_of(source: &Arc<dyn Source>, range: Range<u64>) -> io::Result<Self> {
        const MAX_IN_MEMORY: u64 = 4 << 20;
        if range.end - range.start <= MAX_IN_MEMORY {
            return Ok(Self::New(source.read(range)?.into()));
        }
        Ok(Self::Stored(Excerpt {
            source: source.clone(),
            range,
        }))
    }

    /// Fills `buffer` from `offset` within the piece.
    pub fn read_into(
        &self,
        old: &(impl Source + ?Sized),
        offset: u64,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        match self {
            Self::Keep(range) => old.read_into(range.start + offset, buffer),
            Self::New(bytes) => {
                buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]);
                Ok(())
            }
            Self::Stored(Excerpt { source, range }) => {
                source.read_into(range.start + offset, buffer)
            }
        }
    }

    /// Passes the piece's bytes to `visit`, in chunks of bounded size.
    pub fn stream(
        &self,
        old: &dyn Source,
        visit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::Keep(range) => old.stream(range.clone(), visit),
            Self::New(bytes) => visit(bytes),
            Self::Stored(Excerpt { source, range }) => source.stream(range.clone(), visit),
        }
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Keep(range) | Self::Stored(Excerpt { range, .. }) => range.end - range.start,
            Self::New(bytes) => bytes.len() as u64,
        }
    }

    fn part(&self, range: Range<u64>) -> Self {
        match self {
            _ if range.end - range.start == self.len() => self.clone(),
            Self::Keep(kept) => Self::Keep(kept.start + range.start..kept.start + range.end),
            Self::New(bytes) => Self::New(bytes[range.start as usize..range.end as usize].into()),
            Self::Stored(whole) => Self::Stored(Excerpt {
                source: whole.source.clone(),
                range: whole.range.start + range.start..whole.range.start + range.end,
            }),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rewrite {
    /// Each piece with its offset in the new file.
    pieces: Vec<(u64, Piece)>,
}

impl Rewrite {
    /// The rewrite that changes nothing in a file of `len` bytes.
    pub fn unchanged(len: u64) -> Self {
        Piece::Keep(0..len).into()
    }

    pub fn len(&self) -> u64 {
        self.pieces
            .last()
            .map_or(0, |(offset, piece)| offset + piece.len())
    }

    /// Each piece with its offset in the new file.
    pub fn pieces(&self) -> &[(u64, Piece)] {
        &self.pieces
    }

    pub fn push(&mut self, piece: Piece) {
        let offset = self.len();
        match (self.pieces.last_mut(), piece) {
            (_, piece) if piece.len() == 0 => {}
            (Some((_, Piece::Keep(last))), Piece::Keep(next)) if last.end == next.start => {
                last.end = next.end
            }
            (_, piece) => self.pieces.push((offset, piece)),
        }
    }

    pub fn extend(&mut self, pieces: impl IntoIterator<Item = Piece>) {
        pieces.into_iter().for_each(|piece| self.push(piece));
    }

    /// The pieces that overlap `range` of the new file, each with the overlap as a range within it.
    fn covering(&self, range: Range<u64>) -> impl Iterator<Item = (&Piece, Range<u64>)> {
        let ends_before = |(at, piece): &(u64, Piece)| at + piece.len() <= range.start;
        self.pieces[self.pieces.partition_point(ends_before)..]
            .iter()
            .take_while(move |(at, _)| *at < range.end)
            .map(move |(at, piece)| {
                let end = (range.end - at).min(piece.len());
                (piece, range.start.saturating_sub(*at)..end)
            })
    }

    pub fn slice(&self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        self.covering(range).map(|(piece, part)| piece.part(part))
    }

    /// Replaces `range` of the new file with `pieces`. Later bytes move if the lengths differ.
    pub fn replace(&mut self, range: Range<u64>, pieces: impl IntoIterator<Item = Piece>) {
        let after = self.slice(range.end.min(self.len())..self.len());
        let before = self.slice(0..range.start);
        *self = before.chain(pieces).chain(after).collect();
    }

    /// Like [`Self::replace`], with bytes.
    pub fn splice(&mut self, range: Range<u64>, bytes: &[u8]) {
        self.replace(range, [Piece::New(bytes.into())]);
    }

    pub fn overwrite(&mut self, offset: u64, bytes: &[u8]) {
        self.splice(offset..offset + bytes.len() as u64, bytes);
    }

    /// An equivalent rewrite that reads its kept ranges from `old`, whatever file it is applied to.
    pub fn reading_kept_from(&self, old: &Arc<dyn Source>) -> Self {
        let piece = |(_, piece): &(u64, Piece)| match piece {
            Piece::Keep(range) => Piece::Stored(Excerpt {
                source: old.clone(),
                range: range.clone(),
            }),
            other => other.clone(),
        };
        self.pieces.iter().map(piece).collect()
    }

    /// The rewrite that turns the new file back into `old`. It stores only the lost bytes.
    pub fn inverse(&self, old: &Arc<dyn Source>) -> io::Result<Self> {
        let mut kept = Vec::new();
        for (new_start, piece) in &self.pieces {
            if let Piece::Keep(old_range) = piece {
                kept.push((old_range, new_start));
            }
        }
        kept.sort_by_key(|(old_range, _)| old_range.start);
        let mut inverse = Self::default();
        for (&Range { start, end }, new_start) in kept {
            // The inverse has rebuilt `old` up to `done`. Copy the gap before this range, which was
            // lost, and then keep the part of the range that is not rebuilt yet.
            let done = inverse.len();
            if end > done {
                inverse.push(Piece::copy_of(old, done..start.max(done))?);
                let overlap = done.saturating_sub(start);
                inverse.push(Piece::Keep(new_start + overlap..new_start + end - start));
            }
        }
        inverse.push(Piece::copy_of(old, inverse.len()..old.len())?);
        Ok(inverse)
    }
}

impl FromIterator<Piece> for Rewrite {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        let mut rewrite = Self::default();
        rewrite.extend(pieces);
        rewrite
    }
}

impl From<Piece> for Rewrite {
    fn from(piece: Piece) -> Self {
        Self::from_iter([piece])
    }
}

/// The new file, read through the old one.
pub struct Rewritten<Old> {
    pub old: Old,
    pub rewrite: Rewrite,
}

impl<Old: Deref<Target: Source> + Send + Sync> Source for Rewritten<Old> {
    fn len(&self) -> u64 {
        self.rewrite.len()
    }

    fn read_into(&self, offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let end = end_within(self.len(), offset, buffer)?;
        for (piece, part) in self.rewrite.covering(offset..end) {
            let (now, later) = buffer.split_at_mut((part.end - part.start) as usize);
            piece.read_into(&*self.old, part.start, now)?;
            buffer = later;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn splices_match_a_vector_and_invert(old: Vec<u8>, splices: Vec<(u8, u8, Vec<u8>)>) {
            let mut expected = old.clone();
            let mut rewrite = Rewrite::unchanged(Source::len(&old));
            for (start, len, bytes) in splices {
                let start = usize::from(start).min(expected.len());
                let end = (start + usize::from(len % 8)).min(expected.len());
                rewrite.splice(start as u64..end as u64, &bytes);
                expected.splice(start..end, bytes);
            }
            let inverse = rewrite.inverse(&(Arc::new(old.clone()) as Arc<dyn Source>)).unwrap();
            let new = Rewritten { old: Arc::new(old.clone()), rewrite };
            prop_assert_eq!(new.head(u64::MAX).unwrap(), expected);
            prop_assert_eq!(Rewritten { old: Arc::new(new), rewrite: inverse }.head(u64::MAX).unwrap(), old);
        }
    }
}
