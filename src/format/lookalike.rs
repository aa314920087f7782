//! Names what a file is, when it is no binary that a loader takes.

use bstr::ByteSlice;

use crate::model::{FileType, Unreadable};

const BY_MAGIC: &[(&[u8], FileType)] = &[
    (b"#!", FileType::Script),
    (b"\xca\xfe\xba\xbe", FileType::JavaClass),
    (b"!<arch>\n", FileType::StaticArchive),
    (b"!<thin>\n", FileType::StaticArchive),
    (b"version https://git-lfs", FileType::GitLfsPointer),
    (b"--- !tapi", FileType::TextStub),
    (b"/* GNU ld script", FileType::LinkerScript),
    (b"INPUT(", FileType::LinkerScript),
    (b"XSym\n", FileType::SharedLink),
    (b"\x00\x05\x16\x07", FileType::AppleDouble),
    (b"dyld_v1", FileType::SharedCache),
    (b"PK\x03\x04", FileType::Zip),
    (b"\x1f\x8b", FileType::Gzip),
    (b"MZ", FileType::Windows),
    (b"\0asm", FileType::WebAssembly),
    (b"BC\xc0\xde", FileType::Bitcode),
    (b"\xde\xc0\x17\x0b", FileType::Bitcode),
];

pub fn identify(start: &[u8]) -> Unreadable {
    if start.is_empty() {
        return Unreadable::Empty;
    }
    let lower = start.trim_ascii_start().to_ascii_lowercase();
    Unreadable::Other(
        match BY_MAGIC.iter().find(|(magic, _)| start.starts_with(magic)) {
            Some((_, what)) => *what,
            None if lower.starts_with(b"<!doctype html") || lower.starts_with(b"<html") => {
                FileType::WebPage
            }
            None if start.find_byteset(b"\0\x01\x02\x03\xfa\xfe\xff").is_none() => FileType::Text,
            None => FileType::Unknown,
        },
    )
}
