//! The binary format of a journal entry. Every release must read all earlier formats.
//!
//! A *number* is 8 bytes, little-endian. *Bytes* are a number and that many bytes. A *list* is a
//! number and that many items. Hashes are XXH3-128. Below, `|` separates alternatives, each of
//! which starts with a number as its tag. A piece is a run of the old file's bytes: either a range
//! that the new file still has, or the bytes themselves.
//!
//! ```text
//! entry       MAGIC, format number, description, working directory, list of records, hash
//! record      path, stamp before, stamp after, and a restore if there was a file before
//! stamp       0 (absent) | 1 (directory) | 2, symlink target | 3, file size, file hash
//! restore     list of pieces, then 0 | 1, attributes
//! piece       0, offset in the new file, size | 1, bytes
//! attributes  mode, user, group, list of extended attributes (name, value)
//! ```

use std::io::{self, Write};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::model::Name;
use crate::vfs::{Piece, Rewrite};
use crate::write::{Attributes, MacAttributes, Owner};

const MAGIC: &[u8] = b"dyldoc journal\n\0";
/// Format 1 lacks the working directory, and is otherwise the same.
const FORMAT: u64 = 2;
/// Larger than any real file, and low enough that sums of offsets cannot overflow.
const MAX_FILE_BYTES: u64 = 1 << 48;

/// The content of a journal entry: one commit, which may change many paths.
#[derive(Debug, PartialEq, Eq)]
pub struct JournaledChange {
    pub description: String,
    /// The real path of the command's working directory, if known.
    pub working_dir: Option<Name>,
    /// In the order in which they were applied.
    pub records: Vec<Record>,
}

/// The change to one path.
#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    /// Absolute, on this machine.
    pub path: Name,
    pub before: Stamp,
    pub after: Stamp,
    /// Present if there was a file before.
    pub restore: Option<Restore>,
}

/// Identifies what is at a path, so that `undo` can detect a later change to it.
#[derive(Debug, PartialEq, Eq)]
pub enum Stamp {
    Absent,
    Dir,
    Link(Name),
    File { len: u64, fingerprint: u128 },
}

/// The data needed to restore a file.
#[derive(Debug, PartialEq, Eq)]
pub struct Restore {
    /// Rebuilds the old file from the new one.
    pub rewrite: Rewrite,
    /// Only for a file that was replaced or removed. An edited file still has its attributes.
    pub attributes: Option<Attributes>,
}

/// Why the bytes of an entry cannot be decoded.
#[derive(Debug, PartialEq, Eq)]
pub enum DecodeError {
    Damaged,
    NewerFormat(u64),
}

use DecodeError::Damaged;

impl JournaledChange {
    pub fn paths(&self) -> impl Iterator<Item = &Name> {
        self.records.iter().map(|record| &record.path)
    }

    /// Whether the working directory or any changed path is in or below `dir`.
    pub fn involves_dir(&self, dir: &Name) -> bool {
        let mut paths = self.paths().chain(&self.working_dir);
        paths.any(|path| path.is_under(dir))
    }

    /// The files that were replaced or removed, whose old content exists only in the journal.
    pub fn replaced_files(&self) -> impl Iterator<Item = &Name> {
        self.records.iter().filter_map(|record| {
            let is_replaced = record.restore.as_ref()?.attributes.is_some();
            is_replaced.then_some(&record.path)
        })
    }

    /// Merges the changes of one command. `parts` is oldest first, and must not be empty.
    pub fn merge(parts: Vec<Self>) -> Self {
        let descriptions: Vec<&str> = parts.iter().map(|part| &*part.description).collect();
        Self {
            description: descriptions.join("; "),
            working_dir: parts[0].working_dir.clone(),
            records: parts.into_iter().flat_map(|part| part.records).collect(),
        }
    }

    /// Writes the entry, or fails without writing anything if it is larger than `max_size`.
    pub fn write_to(&self, file: &mut dyn Write, max_size: u64) -> io::Result<()> {
        let mut out = Encoder {
            pieces: Rewrite::default(),
            buffer: MAGIC.to_vec(),
        };
        out.number(FORMAT)
            .bytes(self.description.as_bytes())
            .bytes(self.working_dir.as_deref().unwrap_or_default())
            .number(self.records.len() as u64);
        for record in &self.records {
            out.bytes(&record.path);
            out.stamp(&record.before).stamp(&record.after);
            if let Some(restore) = &record.restore {
                out.restore(restore);
            }
        }
        let body = out.into_pieces();
        if body.len() + size_of::<u128>() as u64 > max_size {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut checksum = Xxh3::new();
        for (_, piece) in body.pieces() {
            // No piece refers to a base file, so an empty one is passed.
            piece.stream(&Vec::new(), &mut |bytes| {
                checksum.update(bytes);
                file.write_all(bytes)
            })?;
        }
        file.write_all(&checksum.digest128().to_le_bytes())
    }

    #[cfg(any(test, fuzzing))]
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes, u64::MAX)
            .expect("nothing is read");
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (body, checksum) = bytes.split_last_chunk().ok_or(Damaged)?;
        let mut input = Decoder(body.strip_prefix(MAGIC).ok_or(Damaged)?);
        let format = input.number()?;
        if format > FORMAT {
            return Err(DecodeError::NewerFormat(format));
        }
        if format == 0 || xxh3_128(body) != u128::from_le_bytes(*checksum) {
            return Err(Damaged);
        }
        let description = String::from_utf8_lossy(input.bytes()?).into_owned();
        let working_dir = Name::new(if format == 1 { &[] } else { input.bytes()? });
        let records = input.list(Decoder::record)?;
        if !input.0.is_empty() {
            return Err(Damaged);
        }
        Ok(Self {
            description,
            working_dir: working_dir.is_absolute().then_some(working_dir),
            records,
        })
    }
}

/// Builds an entry as a list of pieces, so that large parts of old files are streamed to the
/// journal instead of being held in memory.
struct Encoder {
    pieces: Rewrite,
    /// The bytes encoded since the last large piece.
    buffer: Vec<u8>,
}

impl Encoder {
    fn into_pieces(mut self) -> Rewrite {
        self.pieces.push(Piece::New(self.buffer.into()));
        self.pieces
    }

    /// Like [`Self::bytes`], for a piece that is not read until the entry is written.
    fn streamed_bytes(&mut self, piece: &Piece) -> &mut Self {
        self.number(piece.len());
        let buffered = std::mem::take(&mut self.buffer);
        self.pieces.push(Piece::New(buffered.into()));
        self.pieces.push(piece.clone());
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.buffer.extend(number.to_le_bytes());
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64);
        self.buffer.extend_from_slice(bytes);
        self
    }

    fn stamp(&mut self, stamp: &Stamp) -> &mut Self {
        match stamp {
            Stamp::Absent => self.number(0),
            Stamp::Dir => self.number(1),
            Stamp::Link(to) => self.number(2).bytes(to),
            Stamp::File { len, fingerprint } => self
                .number(3)
                .number(*len)
                .number(*fingerprint as u64)
                .number((fingerprint >> 64) as u64),
        }
    }

    fn restore(&mut self, restore: &Restore) {
        self.number(restore.rewrite.pieces().len() as u64);
        for (_, piece) in restore.rewrite.pieces() {
            match piece {
                Piece::Keep(range) => self.number(0).number(range.start).number(piece.len()),
                Piece::New(bytes) => self.number(1).bytes(bytes),
                Piece::Stored(_) => self.number(1).streamed_bytes(piece),
            };
        }
        self.number(restore.attributes.is_some().into());
        if let Some(attributes) = &restore.attributes {
            let Owner::Kept { user, group } = attributes.owner else {
                unreachable!("a file that existed had an owner")
            };
            for number in [attributes.mode, user, group] {
                self.number(number.into());
            }
            self.number(attributes.xattrs.len() as u64);
            for (name, value) in &attributes.xattrs {
                self.bytes(name).bytes(value);
            }
        }
    }
}

/// Holds the input that has not been read yet.
struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    fn number(&mut self) -> Result<u64, DecodeError> {
        let (number, rest) = self.0.split_first_chunk().ok_or(Damaged)?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*number))
    }

    fn number_as_u32(&mut self) -> Result<u32, DecodeError> {
        self.number()?.try_into().map_err(|_| Damaged)
    }

    fn offset_or_size(&mut self) -> Result<u64, DecodeError> {
        match self.number()? {
            offset @ ..=MAX_FILE_BYTES => Ok(offset),
            _ => Err(Damaged),
        }
    }

    fn bytes(&mut self) -> Result<&'a [u8], DecodeError> {
        let len = self.number()?.try_into().map_err(|_| Damaged)?;
        self.0.split_off(..len).ok_or(Damaged)
    }

    /// Every item takes some bytes, so a count that is too large fails at the end of the input.
    fn list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<Vec<T>, DecodeError> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    fn record(&mut self) -> Result<Record, DecodeError> {
        let path = Name::new(self.bytes()?);
        if !path.is_absolute() {
            return Err(Damaged);
        }
        let (before, after) = (self.stamp()?, self.stamp()?);
        let restore = match before {
            Stamp::File { len, .. } => Some(self.restore(len)?),
            _ => None,
        };
        Ok(Record {
            path,
            before,
            after,
            restore,
        })
    }

    fn stamp(&mut self) -> Result<Stamp, DecodeError> {
        Ok(match self.number()? {
            0 => Stamp::Absent,
            1 => Stamp::Dir,
            2 => Stamp::Link(Name::new(self.bytes()?)),
            3 => Stamp::File {
                len: self.offset_or_size()?,
                fingerprint: u128::from(self.number()?) | u128::from(self.number()?) << 64,
            },
            _ => return Err(Damaged),
        })
    }

    fn xattr(&mut self) -> Result<(Name, Vec<u8>), DecodeError> {
        Ok((Name::new(self.bytes()?), self.bytes()?.to_vec()))
    }

    /// `len` is the size of the old file, which the pieces must add up to.
    fn restore(&mut self, len: u64) -> Result<Restore, DecodeError> {
        let pieces = self.list(|input| match input.number()? {
            0 => {
                let start = input.offset_or_size()?;
                Ok(Piece::Keep(start..start + input.offset_or_size()?))
            }
            1 => Ok(Piece::New(input.bytes()?.into())),
            _ => Err(Damaged),
        })?;
        if pieces.iter().map(Piece::len).try_fold(0, u64::checked_add) != Some(len) {
            return Err(Damaged);
        }
        let attributes = match self.number()? {
            0 => None,
            _ => Some(Attributes {
                mode: self.number_as_u32()?,
                owner: Owner::Kept {
                    user: self.number_as_u32()?,
                    group: self.number_as_u32()?,
                },
                xattrs: self.list(Self::xattr)?,
                mac: MacAttributes::default(),
            }),
        };
        Ok(Restore {
            rewrite: pieces.into_iter().collect(),
            attributes,
        })
    }
}
