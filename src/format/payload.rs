//! Recognizes executables that carry packed binaries (AppImage and PyInstaller), and finds the
//! Python library that PyInstaller's bootloader opens.
//!
//! PyInstaller appends an archive to its bootloader, or in ELF puts it in the section `pydata`. The
//! archive ends with a trailer, which locates a table of contents. All numbers are big-endian.

use bstr::ByteSlice;
use scroll::{BE, Pread};

use super::{elf, until_nul};
use crate::model::{Image, Name, Packer};
use crate::vfs::Source;

const TRAILER_MAGIC: &[u8] = b"MEI\x0c\x0b\x0a\x0b\x0e";
// The offsets of the trailer's fields. The table's offset counts from the start of the archive.
const ARCHIVE_LEN_AT: usize = 8;
const TABLE_OFFSET_AT: usize = 12;
const TABLE_LEN_AT: usize = 16;
const PYTHON_LIBRARY_AT: usize = 24;
const TRAILER_SIZE: usize = 88;
/// A table entry starts with its size. Its type code is at this offset, followed by its name.
const TYPE_CODE_AT: usize = 17;
/// How far from the end of the section or file the trailer is searched for.
const TAIL_SIZE: u64 = 32 << 10;
const MAX_TABLE_SIZE: u64 = 16 << 20;

/// The relevant contents of the archive in a PyInstaller executable.
pub struct PyInstallerArchive {
    /// True for `--onefile`. The archive of a `--onedir` program holds only Python code.
    has_binaries: bool,
    python_library: Name,
    /// The directory of the program's other files, relative to the executable's directory.
    contents_directory: Option<Name>,
}

impl PyInstallerArchive {
    /// `None` if `image` is not a PyInstaller executable.
    pub fn of(source: &dyn Source, image: &Image) -> Option<Self> {
        let (end, tail_size) = if image.elf().is_some() {
            let section_end = elf::section_end(source, b"pydata");
            (section_end.unwrap_or(source.len()), TAIL_SIZE)
        } else {
            // Only the code signature follows the archive. It has a 32-byte hash for each page of
            // at least 4 KiB, so 1/64 of the image's size is enough to reach past it.
            (image.offset + image.size, TAIL_SIZE + image.size / 64)
        };
        let start = end.saturating_sub(tail_size);
        let tail = source.read(start..end.min(source.len()).max(start)).ok()?;
        let at = tail.rfind(TRAILER_MAGIC)?;
        let trailer = tail.get(at..at + TRAILER_SIZE)?;
        Self::read(source, trailer, start + (at + TRAILER_SIZE) as u64)
    }

    fn read(source: &dyn Source, trailer: &[u8], archive_end: u64) -> Option<Self> {
        let archive_start = archive_end.checked_sub(u32_at(trailer, ARCHIVE_LEN_AT)?)?;
        let start = archive_start + u32_at(trailer, TABLE_OFFSET_AT)?;
        let len = u32_at(trailer, TABLE_LEN_AT)?;
        if len > MAX_TABLE_SIZE || start + len > source.len() {
            return None;
        }
        let mut archive = Self {
            has_binaries: false,
            python_library: Name::new(until_nul(&trailer[PYTHON_LIBRARY_AT..])),
            contents_directory: None,
        };
        let table = source.read(start..start + len).ok()?;
        let mut rest = &table[..];
        while !rest.is_empty() {
            let (entry, next) = rest.split_at_checked(u32_at(rest, 0)? as usize)?;
            // The type code `b` is a binary, and `o` is an option for the bootloader.
            match entry.get(TYPE_CODE_AT..)?.split_first()? {
                (b'b', _) => archive.has_binaries = true,
                (b'o', option) => {
                    if let Some(value) = option.strip_prefix(b"pyi-contents-directory ") {
                        archive.contents_directory = Some(Name::new(until_nul(value)));
                    }
                }
                _ => {}
            }
            rest = next;
        }
        Some(archive)
    }

    /// The path of the Python library that a `--onedir` executable at `program` opens.
    pub fn python_library_of(&self, program: &Name) -> Option<Name> {
        if self.has_binaries || self.python_library.is_empty() {
            return None;
        }
        let dir = program.parent();
        let library_dir = match &self.contents_directory {
            Some(_) if dir.ends_with(b".app/Contents/MacOS") => dir.parent().join("Frameworks"),
            Some(contents) => dir.join(contents),
            // PyInstaller before version 6 puts all files beside the executable, even in an app.
            None => dir,
        };
        Some(library_dir.join(&self.python_library))
    }
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.pread_with::<u32>(at, BE).ok().map(u64::from)
}

/// The tool that packed other binaries into this executable, if any.
pub fn packer_of(source: &dyn Source, image: &Image) -> Option<Packer> {
    // An AppImage has "AI" and its type in the padding of `e_ident`, at offset 8.
    if image.elf().is_some() && matches!(source.head(11).ok()?[..], [.., b'A', b'I', 1 | 2]) {
        return Some(Packer::AppImage);
    }
    let archive = PyInstallerArchive::of(source, image)?;
    archive.has_binaries.then_some(Packer::PyInstaller)
}
