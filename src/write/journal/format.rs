//! The bytes of a journal entry. `CONTRIBUTING.md` has the layout, and every later release must still read each format.

use std::io::{self, Write};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::model::Name;
use crate::vfs::{Piece, Rewrite};
use crate::write::{Attributes, MacAttributes, Owner};

const MAGIC: &[u8] = b"dyldoc journal\n\0";
/// Format 1 lacks the working directory, and is otherwise the same.
const FORMAT: u64 = 2;
/// Larger than any real file, and low enough that sums of offsets cannot overflow.
const MOST_FILE_BYTES: u64 = 1 << 48;

/// One change, to any number of paths.
#[derive(Debug, PartialEq, Eq)]
pub struct JournaledChange {
    pub description: String,
    /// The real path of the directory that it was made from, if that is known.
    pub working_dir: Option<Name>,
    /// In the order in which they are made.
    pub records: Vec<Record>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    /// Absolute, on this machine.
    pub path: Name,
    pub before: Stamp,
    pub after: Stamp,
    /// Present if there was a file before.
    pub restore: Option<Restore>,
}

/// Enough to recognise what is at a path.
#[derive(Debug, PartialEq, Eq)]
pub enum Stamp {
    Absent,
    Dir,
    Link(Name),
    File { len: u64, fingerprint: u128 },
}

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

impl std::error::Error for DecodeError {}

use DecodeError::Damaged;

impl JournaledChange {
    /// Whether it was made from `dir` or below, or to a path there.
    pub fn concerns(&self, dir: &Name) -> bool {
        let paths = self.records.iter().map(|record| &record.path);
        paths
            .chain(&self.working_dir)
            .any(|path| path.is_under(dir))
    }

    /// The files that it replaced outright or removed, whose old content is nowhere else.
    pub fn replaced_files(&self) -> impl Iterator<Item = &Name> {
        let is_replaced = |record: &&Record| {
            record
                .restore
                .as_ref()
                .is_some_and(|restore| restore.attributes.is_some())
        };
        self.records
            .iter()
            .filter(is_replaced)
            .map(|record| &record.path)
    }

    /// One command's changes as one. There is at least one, and the first comes first.
    pub fn joined(parts: Vec<Self>) -> Self {
        let descriptions: Vec<&str> = parts.iter().map(|part| &*part.description).collect();
        Self {
            description: descriptions.join("; "),
            working_dir: parts[0].working_dir.clone(),
            records: parts.into_iter().flat_map(|part| part.records).collect(),
        }
    }

    /// Fails without writing anything if the entry would take more than `most` bytes.
    pub fn write_to(&self, file: &mut dyn Write, most: u64) -> io::Result<()> {
        let mut out = Encoder {
            earlier: Rewrite::default(),
            latest: MAGIC.to_vec(),
        };
        out.number(FORMAT)
            .bytes(self.description.as_bytes())
            .bytes(self.working_dir.as_deref().unwrap_or_default())
            .number(self.records.len() as u64);
        for record in &self.records {
            out.bytes(&record.path)
                .stamp(&record.before)
                .stamp(&record.after);
            record
                .restore
                .iter()
                .for_each(|restore| out.restore(restore));
        }
        let body = out.into_pieces();
        if body.len() + size_of::<u128>() as u64 > most {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut checksum = Xxh3::new();
        for (_, piece) in body.pieces() {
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
        if input.0.is_empty() {
            Ok(Self {
                description,
                working_dir: Some(working_dir).filter(Name::is_absolute),
                records,
            })
        } else {
            Err(Damaged)
        }
    }
}

/// Large parts of old files are not read until the entry is written.
struct Encoder {
    earlier: Rewrite,
    latest: Vec<u8>,
}

impl Encoder {
    fn into_pieces(mut self) -> Rewrite {
        self.earlier.push(Piece::New(self.latest.into()));
        self.earlier
    }

    fn stored(&mut self, piece: &Piece) -> &mut Self {
        self.number(piece.len());
        self.earlier
            .push(Piece::New(std::mem::take(&mut self.latest).into()));
        self.earlier.push(piece.clone());
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.latest.extend(number.to_le_bytes());
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64)
            .latest
            .extend_from_slice(bytes);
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
                Piece::Stored(_) => self.number(1).stored(piece),
            };
        }
        self.number(restore.attributes.is_some().into());
        if let Some(Attributes {
            mode,
            owner,
            extended,
            mac: _,
        }) = &restore.attributes
        {
            let Owner::Kept { user, group } = *owner else {
                unreachable!("a file that existed had an owner")
            };
            self.number((*mode).into())
                .number(user.into())
                .number(group.into())
                .number(extended.len() as u64);
            for (name, value) in extended {
                self.bytes(name).bytes(value);
            }
        }
    }
}

struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    fn number(&mut self) -> Result<u64, DecodeError> {
        let (number, rest) = self.0.split_first_chunk().ok_or(Damaged)?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*number))
    }

    fn small_number(&mut self) -> Result<u32, DecodeError> {
        self.number()?.try_into().map_err(|_| Damaged)
    }

    fn offset(&mut self) -> Result<u64, DecodeError> {
        Some(self.number()?)
            .filter(|&offset| offset <= MOST_FILE_BYTES)
            .ok_or(Damaged)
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
        let path = Some(Name::new(self.bytes()?))
            .filter(Name::is_absolute)
            .ok_or(Damaged)?;
        let (before, after) = (self.stamp()?, self.stamp()?);
        let restore = if let Stamp::File { len, .. } = before {
            Some(self.restore(len)?)
        } else {
            None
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
                len: self.offset()?,
                fingerprint: u128::from(self.number()?) | u128::from(self.number()?) << 64,
            },
            _ => return Err(Damaged),
        })
    }

    fn restore(&mut self, len: u64) -> Result<Restore, DecodeError> {
        let pieces = self.list(|input| match input.number()? {
            0 => input
                .offset()
                .and_then(|start| Ok(Piece::Keep(start..start + input.offset()?))),
            1 => Ok(Piece::New(input.bytes()?.into())),
            _ => Err(Damaged),
        })?;
        if pieces.iter().map(Piece::len).try_fold(0, u64::checked_add) != Some(len) {
            return Err(Damaged);
        }
        let attributes = match self.number()? {
            0 => None,
            _ => Some(Attributes {
                mode: self.small_number()?,
                owner: Owner::Kept {
                    user: self.small_number()?,
                    group: self.small_number()?,
                },
                extended: self
                    .list(|input| Ok((Name::new(input.bytes()?), input.bytes()?.to_vec())))?,
                mac: MacAttributes::default(),
            }),
        };
        Ok(Restore {
            rewrite: pieces.into_iter().collect(),
            attributes,
        })
    }
}
