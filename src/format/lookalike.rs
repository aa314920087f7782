//! Names what a file is, when it is no binary that a loader takes.

use bstr::ByteSlice;

use crate::model::Unreadable;

pub const STATIC_ARCHIVE: &str = "a static archive";

const BY_MAGIC: &[(&[u8], &str)] = &[
    (b"#!", "a script"),
    (b"\xca\xfe\xba\xbe", "a Java class file"),
    (b"!<arch>\n", STATIC_ARCHIVE),
    (b"!<thin>\n", STATIC_ARCHIVE),
    (b"version https://git-lfs", "a Git LFS pointer"),
    (
        b"--- !tapi",
        "a text stub (.tbd), which serves only for linking",
    ),
    (
        b"/* GNU ld script",
        "a linker script, which serves only for linking",
    ),
    (b"INPUT(", "a linker script, which serves only for linking"),
    (b"XSym\n", "a symlink that a file share turned into text"),
    (b"\x00\x05\x16\x07", "an AppleDouble file of attributes"),
    (b"dyld_v1", "a dyld shared cache"),
    (b"PK\x03\x04", "a zip archive"),
    (b"\x1f\x8b", "a gzip archive"),
    (b"MZ", "a Windows program or DLL"),
    (b"\0asm", "a WebAssembly module"),
    (b"BC\xc0\xde", "LLVM bitcode"),
    (b"\xde\xc0\x17\x0b", "LLVM bitcode"),
];

pub fn identify(start: &[u8]) -> Unreadable {
    if start.is_empty() {
        return Unreadable::Empty;
    }
    let lower = start.trim_ascii_start().to_ascii_lowercase();
    Unreadable::Other(
        match BY_MAGIC.iter().find(|(magic, _)| start.starts_with(magic)) {
            Some((_, what)) => what,
            None if lower.starts_with(b"<!doctype html") || lower.starts_with(b"<html") => {
                "a web page"
            }
            None if start.find_byteset(b"\0\x01\x02\x03\xfa\xfe\xff").is_none() => "a text file",
            None => "neither Mach-O nor ELF",
        },
    )
}
