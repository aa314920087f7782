//! Computes *fingerprints*, the XXH3-128 hashes by which a file's content is recognized.

use std::io;
use std::ops::Range;

use xxhash_rust::xxh3::Xxh3;

use crate::vfs::{Piece, Rewrite, Source};

/// Returns the fingerprint of `old`, and that of the file that `rewrite` makes of it. Reading costs
/// more than hashing, so both are computed in one pass.
///
/// A rewrite lists the pieces of the new file in order: new bytes, ranges of another file
/// (`Stored`), and ranges of `old` (`Keep`), which may overlap or go backward.
pub fn fingerprints(old: &dyn Source, rewrite: &Rewrite) -> io::Result<(u128, u128)> {
    let (mut before, mut after) = (Xxh3::new(), Xxh3::new());
    // `before` has hashed `old` up to this offset, and must see each byte only once.
    let mut hashed_to = 0;
    for (_, piece) in rewrite.pieces() {
        match piece {
            Piece::New(bytes) => after.update(bytes),
            Piece::Stored(stored) => {
                hash_range(&*stored.source, stored.range.clone(), &mut [&mut after])?
            }
            Piece::Keep(range) if range.start < hashed_to => {
                hash_range(old, range.clone(), &mut [&mut after])?
            }
            Piece::Keep(range) => {
                hash_range(old, hashed_to..range.start, &mut [&mut before])?;
                hash_range(old, range.clone(), &mut [&mut before, &mut after])?;
                hashed_to = range.end;
            }
        }
    }
    hash_range(old, hashed_to..old.len(), &mut [&mut before])?;
    Ok((before.digest128(), after.digest128()))
}

pub fn hash_range(file: &dyn Source, range: Range<u64>, into: &mut [&mut Xxh3]) -> io::Result<()> {
    file.stream(range, &mut |bytes| {
        into.iter_mut().for_each(|hasher| hasher.update(bytes));
        Ok(())
    })
}
