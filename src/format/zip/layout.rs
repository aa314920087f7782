//! The headers around the members' data, as PKWARE's APPNOTE has them. The `zip` crate can only copy data, not refer
//! to it.

use super::Member;
use crate::vfs::{Piece, Rewrite};

/// A field with all bits set says that the value is in a Zip64 record.
const ELSEWHERE: u64 = u32::MAX as u64;
const DEFLATE_VERSION: u16 = 20;
const ZIP64_VERSION: u16 = 45;
const MADE_ON_UNIX: u16 = 3 << 8;
const NAME_IS_UTF8: u16 = 1 << 11;

#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn short(self, value: u16) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    fn word(self, value: u64) -> Self {
        self.bytes(&(value.min(ELSEWHERE) as u32).to_le_bytes())
    }

    fn long(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }
}

pub fn lay_out(members: &[Member]) -> Rewrite {
    let (mut zip, mut directory) = (Rewrite::default(), Fields::default());
    for member in members {
        let offset = zip.len();
        let (fields, extra) = description(member, None);
        let header = Fields::default()
            .bytes(b"PK\x03\x04")
            .bytes(&fields)
            .bytes(&member.name)
            .bytes(&extra);
        zip.push(Piece::New(header.0.into()));
        for (_, piece) in member.data.stored.pieces() {
            zip.push(piece.clone());
        }
        let (fields, extra) = description(member, Some(offset));
        let system = if member.mode.is_some() {
            MADE_ON_UNIX
        } else {
            0
        };
        directory = (directory
            .bytes(b"PK\x01\x02")
            .short(system | ZIP64_VERSION)
            .bytes(&fields))
        // No comment, the first disk, and no internal attributes.
        .bytes(&[0; 6])
        .word(u64::from(member.mode.unwrap_or(0)) << 16)
        .word(offset)
        .bytes(&member.name)
        .bytes(&extra);
    }
    zip.push(Piece::New(
        with_ending(directory, zip.len(), members.len() as u64).into(),
    ));
    zip
}

/// The fields that a member's own header and its entry in the directory share, and their extra field.
fn description(member: &Member, offset: Option<u64>) -> (Vec<u8>, Vec<u8>) {
    let (size, stored_size) = (member.data.size, member.data.stored.len());
    let is_large = size.max(stored_size) >= ELSEWHERE;
    let sizes = [size, stored_size].into_iter().filter(|_| is_large);
    let large = sizes.chain(offset.filter(|&offset| offset >= ELSEWHERE));
    let large = large.fold(Fields::default(), Fields::long).0;
    let extra = match large.len() {
        0 => Vec::new(),
        len => Fields::default().short(1).short(len as u16).bytes(&large).0,
    };
    let is_utf8 = !member.name.is_ascii() && str::from_utf8(&member.name).is_ok();
    let fields = Fields::default()
        .short(if extra.is_empty() {
            DEFLATE_VERSION
        } else {
            ZIP64_VERSION
        })
        .short(if is_utf8 { NAME_IS_UTF8 } else { 0 })
        .short(if member.data.is_deflated { 8 } else { 0 })
        .short(member.time.timepart())
        .short(member.time.datepart())
        .word(member.data.crc.into())
        .word(if is_large { ELSEWHERE } else { stored_size })
        .word(if is_large { ELSEWHERE } else { size })
        .short(member.name.len() as u16)
        .short(extra.len() as u16);
    (fields.0, extra)
}

/// `directory` lies at `start`, and has `count` entries.
fn with_ending(mut directory: Fields, start: u64, count: u64) -> Vec<u8> {
    let (len, short_count) = (directory.0.len() as u64, count.min(u16::MAX.into()) as u16);
    if short_count == u16::MAX || start.max(len) >= ELSEWHERE {
        directory = (directory
            .bytes(b"PK\x06\x06")
            .long(44)
            .short(ZIP64_VERSION)
            .short(ZIP64_VERSION))
        .bytes(&[0; 8])
        .long(count)
        .long(count)
        .long(len)
        .long(start);
        directory = directory
            .bytes(b"PK\x06\x07")
            .word(0)
            .long(start + len)
            .word(1);
    }
    let ending = directory
        .bytes(b"PK\x05\x06")
        .word(0)
        .short(short_count)
        .short(short_count);
    ending.word(len).word(start).short(0).0
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::Arc;

    use super::super::{Data, members};
    use super::*;
    use crate::model::Name;
    use crate::vfs::{Rewritten, Source};

    struct Zeros;

    impl Source for Zeros {
        fn len(&self) -> u64 {
            u64::MAX
        }

        fn read_into(&self, _: u64, buffer: &mut [u8]) -> io::Result<()> {
            buffer.fill(0);
            Ok(())
        }
    }

    /// The `zip` crate is the reader.
    #[test]
    fn sizes_offsets_and_counts_past_the_old_limits_read_back() {
        for sizes in [vec![3, 5 << 30, 7], vec![1; 70_000]] {
            let member = |(index, &size): (usize, &u64)| Member {
                name: Name::new(format!("é{index}")),
                time: Default::default(),
                mode: Some(0o100_755),
                data: Data {
                    size,
                    stored: Rewrite::unchanged(size),
                    ..Data::default()
                },
            };
            let written: Vec<Member> = sizes.iter().enumerate().map(member).collect();
            let zip = Rewritten {
                old: &Zeros,
                rewrite: lay_out(&written),
            };
            let facts = |all: &[Member]| -> Vec<_> {
                all.iter()
                    .map(|one| {
                        (
                            one.name.clone(),
                            one.mode,
                            one.data.size,
                            one.data.stored.len(),
                        )
                    })
                    .collect()
            };
            assert!(
                facts(&members(&(Arc::new(zip) as Arc<dyn Source>)).unwrap()) == facts(&written)
            );
        }
    }
}
