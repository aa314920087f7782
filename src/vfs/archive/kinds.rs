//! Recognizes archives and packages by their magic bytes.

use crate::model::ArchiveKind;

const BY_MAGIC: &[(&[u8], ArchiveKind)] = &[
    (b"\x1f\x8b\x08", ArchiveKind::Gzip),
    (b"\xfd7zXZ\0", ArchiveKind::Xz),
    (b"\x28\xb5\x2f\xfd", ArchiveKind::Zstd),
    // pzstd starts with a skippable frame.
    (b"\x50\x2a\x4d\x18", ArchiveKind::Zstd),
    (b"!<arch>\ndebian-binary", ArchiveKind::Deb),
    (b"\xed\xab\xee\xdb", ArchiveKind::Rpm),
    (b"7z\xbc\xaf\x27\x1c", ArchiveKind::SevenZip),
    (b"Rar!\x1a\x07", ArchiveKind::Rar),
    (b"070701", ArchiveKind::Cpio),
    (b"hsqs", ArchiveKind::Squashfs),
    (b"xar!", ArchiveKind::InstallerPackage),
];

/// Identifies an archive by its first bytes, `head`. The file name, `leaf`, is used for formats
/// that have no magic bytes at the start, such as a disk image.
pub fn identify_archive(leaf: &[u8], head: &[u8]) -> Option<ArchiveKind> {
    // Python's executable zips start with a `#!` line.
    let is_runnable_zip =
        head.starts_with(b"#!") && (leaf.ends_with(b".pyz") || leaf.ends_with(b".pex"));
    // A zip starts with its first entry or, if it is empty, with its end record.
    if head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06") || is_runnable_zip {
        Some(ArchiveKind::Zip)
    } else if head.get(257..262) == Some(b"ustar") || is_v7_tar_header(head) {
        Some(ArchiveKind::Tar)
    } else if has_ending(leaf, ".dmg") {
        Some(ArchiveKind::DiskImage)
    } else if head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY") {
        // `1AY&SY` is the magic number of a bzip2 block.
        Some(ArchiveKind::Bzip2)
    } else if let Some((_, kind)) = BY_MAGIC.iter().find(|(magic, _)| head.starts_with(magic)) {
        Some(*kind)
    } else {
        is_named_as_tar(leaf).then_some(ArchiveKind::UnsupportedTar)
    }
}

/// Whether the file name promises a compressed tar. The name matters because some compression
/// formats have no magic bytes, and because a failed download leaves an empty file or a web page,
/// which must be reported.
fn is_named_as_tar(leaf: &[u8]) -> bool {
    const ENDINGS: &[&str] = &[
        ".tar.lzma",
        ".tar.lz",
        ".tar.lz4",
        ".tar.lzo",
        ".tar.br",
        ".tar.z",
        ".tlz",
        ".taz",
        ".tar.gz",
        ".tar.xz",
        ".tar.bz2",
        ".tar.zst",
        ".tgz",
        ".txz",
        ".tbz2",
    ];
    // macOS stores the metadata of NAME in `._NAME`.
    !leaf.starts_with(b"._") && ENDINGS.iter().any(|ending| has_ending(leaf, ending))
}

fn has_ending(leaf: &[u8], ending: &str) -> bool {
    leaf[leaf.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending.as_bytes())
}

pub fn can_be_opened(kind: ArchiveKind) -> bool {
    use ArchiveKind::*;
    matches!(kind, Zip | Tar | Gzip | Xz | Bzip2 | Zstd | Deb)
}

/// Recognizes a V7 tar header, which has no magic bytes: a name, and then six octal numbers.
fn is_v7_tar_header(head: &[u8]) -> bool {
    let is_number = |field: &[u8]| {
        field.iter().any(u8::is_ascii_digit) && (field.ends_with(b"\0") || field.ends_with(b" "))
    };
    // The mode, owner, group, size, time and checksum. The byte before them ends the name.
    let fields = [100..108, 108..116, 116..124, 124..136, 136..148, 148..156];
    head.get(99..156).is_some_and(|numbers| {
        numbers[0] == 0 && numbers.iter().all(|byte| b"01234567 \0".contains(byte))
    }) && fields.into_iter().all(|field| is_number(&head[field]))
}
