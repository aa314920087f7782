//! Identifies a file that is neither Mach-O nor ELF by its first bytes, for an error message.

use bstr::ByteSlice;

use crate::model::{FileType, Unreadable};

const BY_MAGIC: &[(&[u8], FileType)] = &[
    (b"#!", FileType::Script),
    // Universal Mach-O has this magic too. `macho::fat::has_magic` has already ruled that out, by
    // the next four bytes: a small count of slices there, but a larger version number here.
    (b"\xca\xfe\xba\xbe", FileType::JavaClass),
    (b"!<arch>\n", FileType::StaticArchive),
    (b"!<thin>\n", FileType::StaticArchive),
    (b"version https://git-lfs", FileType::GitLfsPointer),
    (b"--- !tapi", FileType::TextStub),
    (b"/* GNU ld script", FileType::LinkerScript),
    (b"INPUT(", FileType::LinkerScript),
    (b"XSym\n", FileType::SmbSymlink),
    (b"\x00\x05\x16\x07", FileType::AppleDouble),
    (b"dyld_v1", FileType::SharedCache),
    (b"PK\x03\x04", FileType::Zip),
    (b"\x1f\x8b", FileType::Gzip),
    (b"MZ", FileType::Windows),
    (b"\0asm", FileType::WebAssembly),
    (b"BC\xc0\xde", FileType::Bitcode),
    (b"\xde\xc0\x17\x0b", FileType::Bitcode),
];

/// Returns why a file that begins with `start` cannot be read as a binary.
pub fn identify(start: &[u8]) -> Unreadable {
    if start.is_empty() {
        return Unreadable::Empty;
    }
    if let Some((_, file_type)) = BY_MAGIC.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Unreadable::Other(*file_type);
    }
    let lower = start.trim_ascii_start().to_ascii_lowercase();
    // Text has no NUL, and none of these other bytes that are common in binary data.
    let is_text = start.find_byteset(b"\0\x01\x02\x03\xfa\xfe\xff").is_none();
    let file_type = if lower.starts_with(b"<!doctype html") || lower.starts_with(b"<html") {
        FileType::WebPage
    } else if is_text {
        FileType::Text
    } else {
        FileType::Unknown
    };
    Unreadable::Other(file_type)
}
