//! Writes the headers and central directory of a zip file, as specified in PKWARE's APPNOTE.
//!
//! The `zip` crate's writer is not used because it must copy each member's data, whereas a
//! `Rewrite` can refer to it.

use super::ZipMember;
use crate::vfs::{Piece, Rewrite};

/// A 32-bit field with this value means that the real value is in a Zip64 record.
const IN_ZIP64: u64 = u32::MAX as u64;
/// The versions of the zip specification, 2.0 and 4.5, that a reader needs for each feature.
const DEFLATE_VERSION: u16 = 20;
const ZIP64_VERSION: u16 = 45;
/// The number of the deflate compression method.
const DEFLATED: u16 = 8;
/// The ID of the Zip64 extra field.
const ZIP64_ID: u16 = 1;
const MADE_ON_UNIX: u16 = 3 << 8;
const NAME_IS_UTF8: u16 = 1 << 11;

/// A builder for little-endian records.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    /// A value that does not fit becomes [`IN_ZIP64`].
    fn u32(self, value: u64) -> Self {
        self.bytes(&(value.min(IN_ZIP64) as u32).to_le_bytes())
    }

    fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }
}

/// Builds a zip file from `members`, in order.
pub fn lay_out(members: &[ZipMember]) -> Rewrite {
    let (mut zip, mut directory) = (Rewrite::default(), Fields::default());
    for member in members {
        let offset = zip.len();
        // The local file header, followed by the data.
        let (fields, extra) = shared_fields(member, None);
        let header = [b"PK\x03\x04", &*fields, &member.name, &extra].concat();
        zip.push(Piece::New(header.into()));
        zip.extend(member.data.stored.slice(0..member.data.stored.len()));
        // The central directory entry.
        let (fields, extra) = shared_fields(member, Some(offset));
        let system = if member.mode.is_some() {
            MADE_ON_UNIX
        } else {
            0
        };
        directory = directory
            .bytes(b"PK\x01\x02")
            .u16(system | ZIP64_VERSION)
            .bytes(&fields)
            // No comment, the first disk, and no internal attributes.
            .bytes(&[0; 6])
            // The Unix mode is the high half of the external attributes.
            .u32(u64::from(member.mode.unwrap_or(0)) << 16)
            .u32(offset)
            .bytes(&member.name)
            .bytes(&extra);
    }
    let ending = append_end_records(directory, zip.len(), members.len() as u64);
    zip.push(Piece::New(ending.into()));
    zip
}

/// Returns the fields that a local header and a central directory entry have in common, and the
/// Zip64 extra field. `offset`, the position of the local header, is given for the central
/// directory.
fn shared_fields(member: &ZipMember, offset: Option<u64>) -> (Vec<u8>, Vec<u8>) {
    let (size, stored_size) = (member.data.size, member.data.stored.len());
    let is_large = size.max(stored_size) >= IN_ZIP64;
    let mut large_values = Vec::new();
    if is_large {
        large_values.extend([size, stored_size]);
    }
    large_values.extend(offset.filter(|&offset| offset >= IN_ZIP64));
    let (mut version, mut extra) = (DEFLATE_VERSION, Vec::new());
    if !large_values.is_empty() {
        let len = size_of_val(&large_values[..]) as u16;
        let header = Fields::default().u16(ZIP64_ID).u16(len);
        extra = large_values.into_iter().fold(header, Fields::u64).0;
        version = ZIP64_VERSION;
    }
    let is_utf8 = !member.name.is_ascii() && str::from_utf8(&member.name).is_ok();
    let fields = Fields::default()
        .u16(version)
        .u16(if is_utf8 { NAME_IS_UTF8 } else { 0 })
        .u16(if member.data.is_deflated { DEFLATED } else { 0 })
        .u16(member.time.timepart())
        .u16(member.time.datepart())
        .u32(member.data.crc.into())
        .u32(if is_large { IN_ZIP64 } else { stored_size })
        .u32(if is_large { IN_ZIP64 } else { size })
        .u16(member.name.len() as u16)
        .u16(extra.len() as u16);
    (fields.0, extra)
}

/// Appends the end of central directory record, preceded if needed by its Zip64 record and locator.
/// `directory` is at offset `start`, and has `count` entries.
fn append_end_records(mut directory: Fields, start: u64, count: u64) -> Vec<u8> {
    let (len, short_count) = (directory.0.len() as u64, count.min(u16::MAX.into()) as u16);
    if short_count == u16::MAX || start.max(len) >= IN_ZIP64 {
        directory = directory
            .bytes(b"PK\x06\x06")
            .u64(44) // the size of the rest of this record
            .u16(ZIP64_VERSION) // made by
            .u16(ZIP64_VERSION) // needed to extract
            .bytes(&[0; 8]) // two disk numbers
            .u64(count) // on this disk
            .u64(count) // in all
            .u64(len)
            .u64(start)
            // The locator: the disk and offset of the record above, and the number of disks.
            .bytes(b"PK\x06\x07")
            .u32(0)
            .u64(start + len)
            .u32(1);
    }
    let ending = directory
        .bytes(b"PK\x05\x06")
        .u32(0) // two disk numbers
        .u16(short_count) // on this disk
        .u16(short_count) // in all
        .u32(len)
        .u32(start)
        .u16(0); // the length of the comment
    ending.0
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

    /// Reads the result back with the `zip` crate.
    #[test]
    fn zip64_sizes_offsets_and_counts_read_back() {
        for sizes in [vec![3, 5 << 30, 7], vec![1; 70_000]] {
            let member = |(index, &size): (usize, &u64)| ZipMember {
                name: Name::new(format!("é{index}")),
                time: Default::default(),
                mode: Some(0o100_755),
                data: Data {
                    size,
                    stored: Rewrite::unchanged(size),
                    ..Data::default()
                },
            };
            let written: Vec<ZipMember> = sizes.iter().enumerate().map(member).collect();
            let zip = Rewritten {
                old: &Zeros,
                rewrite: lay_out(&written),
            };
            let read = members(&(Arc::new(zip) as Arc<dyn Source>)).unwrap();
            assert_eq!(read.len(), written.len());
            for (read, written) in read.iter().zip(&written) {
                assert_eq!((&read.name, read.mode), (&written.name, written.mode));
                assert_eq!(read.data.size, written.data.size);
                assert_eq!(read.data.stored.len(), written.data.stored.len());
            }
        }
    }
}
