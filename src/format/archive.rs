//! Recognising archives and packages, which may hold binaries.

use std::io::Read;

use bstr::ByteSlice;

use crate::model::{ArchiveKind, Name};
use crate::target::{Reader, Source, is_zip};

const BY_MAGIC: &[(&[u8], ArchiveKind)] = &[
    (b"\x1f\x8b\x08", ArchiveKind::Gzip),
    (b"\xfd7zXZ\0", ArchiveKind::Xz),
    (b"\x28\xb5\x2f\xfd", ArchiveKind::Zstd),
    (b"!<arch>\ndebian-binary", ArchiveKind::Deb),
    (b"\xed\xab\xee\xdb", ArchiveKind::Rpm),
    (b"7z\xbc\xaf\x27\x1c", ArchiveKind::SevenZip),
    (b"Rar!\x1a\x07", ArchiveKind::Rar),
    (b"070701", ArchiveKind::Cpio),
    (b"hsqs", ArchiveKind::Squashfs),
    (b"xar!", ArchiveKind::InstallerPackage),
];

/// The kind of archive that a file's first bytes announce. A disk image has its mark at the end, so its name counts.
pub fn identify(leaf: &[u8], start: &[u8]) -> Option<ArchiveKind> {
    if is_zip(start) {
        Some(ArchiveKind::Zip)
    } else if start.get(257..262) == Some(b"ustar") {
        Some(ArchiveKind::Tar)
    } else if leaf
        .last_chunk::<4>()
        .is_some_and(|end| end.eq_ignore_ascii_case(b".dmg"))
    {
        Some(ArchiveKind::DiskImage)
    } else if start.starts_with(b"BZh") && start.get(4..10) == Some(b"1AY&SY") {
        Some(ArchiveKind::Bzip2)
    } else {
        BY_MAGIC
            .iter()
            .find(|(magic, _)| start.starts_with(magic))
            .map(|(_, kind)| *kind)
    }
}

/// Whether a compressed file is plainly one of data, such as a manual page.
pub fn is_compressed_data(
    kind: ArchiveKind,
    leaf: &Name,
    source: std::sync::Arc<dyn Source>,
) -> bool {
    let leaf = leaf.to_ascii_lowercase();
    let inner_name = leaf.rsplit_once_str(".").map_or(&[][..], |(stem, _)| stem);
    let is_named_as_tar = inner_name.ends_with(b".tar") || leaf.ends_with(b".tgz");
    match kind {
        ArchiveKind::Gzip => {
            let mut start = Vec::new();
            let read = flate2::read::GzDecoder::new(Reader::new(source, 0))
                .take(512)
                .read_to_end(&mut start);
            read.is_ok()
                && !is_named_as_tar
                && super::sniff(&start).is_none()
                && identify(inner_name, &start).is_none()
        }
        ArchiveKind::Xz | ArchiveKind::Bzip2 | ArchiveKind::Zstd => {
            const DATA: [&str; 10] = [
                ".txt", ".json", ".jsonl", ".csv", ".tsv", ".xml", ".log", ".pkl", ".npy", ".sql",
            ];
            DATA.iter()
                .any(|extension| inner_name.ends_with(extension.as_bytes()))
        }
        _ => false,
    }
}
