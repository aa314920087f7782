//! Recognizes executables that carry packed binaries (AppImage and PyInstaller), and finds the
//! Python library that PyInstaller's bootloader opens.

use bstr::ByteSlice;
use scroll::{BE, Pread};

use super::{elf, until_nul};
use crate::model::{Image, Name, Packer};
use crate::vfs::Source;

/// The magic that starts the trailer of a PyInstaller archive. It is followed by four big-endian
/// 32-bit numbers (the archive's length, the offset and length of its table of contents, and the
/// Python version) and the name of the Python library.
const PYINSTALLER: &[u8] = b"MEI\x0c\x0b\x0a\x0b\x0e";
/// The 8 bytes of magic, the four numbers, and 64 bytes for the library's name.
const TRAILER_SIZE: u64 = 88;
/// How far from the end of the section or file the trailer is searched for.
const TAIL_SIZE: u64 = 32 << 10;
const MAX_TABLE_SIZE: u64 = 16 << 20;

/// The relevant contents of the archive in a PyInstaller executable.
pub struct PyInstallerArchive {
    /// True for `--onefile`. The archive of a `--onedir` program holds only Python code.
    holds_binaries: bool,
    python_library: Name,
    /// The directory of the program's other files, relative to the executable's directory.
    contents_directory: Option<Name>,
}

impl PyInstallerArchive {
    /// `None` if `image` is not a PyInstaller executable.
    pub fn of(source: &dyn Source, image: &Image) -> Option<Self> {
        let (end, tail_size) = match image.elf() {
            Some(_) => (
                elf::section_end(source, b"pydata").unwrap_or(source.len()),
                TAIL_SIZE,
            ),
            // Only the code signature follows the archive. It has a 32-byte hash for each page of
            // at least 4 KiB, so 1/64 of the image's size is enough to reach past it.
            None => (image.offset + image.size, TAIL_SIZE + image.size / 64),
        };
        let start = end.saturating_sub(tail_size);
        let tail = source.read(start..end.min(source.len()).max(start)).ok()?;
        let mark = tail.rfind(PYINSTALLER)?;
        Self::read(source, start + mark as u64, &tail[mark..])
    }

    fn read(source: &dyn Source, trailer_at: u64, trailer: &[u8]) -> Option<Self> {
        // A table entry starts with its size. Its type code is at this offset, followed by its
        // name.
        const KIND_AT: usize = 17;
        let number = |bytes: &[u8], at| bytes.pread_with::<u32>(at, BE).ok().map(u64::from);
        let text = |bytes: &[u8]| Name::new(until_nul(bytes));
        // The trailer ends the archive, whose length is at offset 8. The table's offset within the
        // archive is at 12, its length at 16, and the library's name at 24.
        let archive = (trailer_at + TRAILER_SIZE).checked_sub(number(trailer, 8)?)?;
        let (start, len) = (archive + number(trailer, 12)?, number(trailer, 16)?);
        if len > MAX_TABLE_SIZE || start + len > source.len() {
            return None;
        }
        let mut contents = Self {
            holds_binaries: false,
            python_library: text(trailer.get(24..TRAILER_SIZE as usize)?),
            contents_directory: None,
        };
        let table = source.read(start..start + len).ok()?;
        let mut rest = &table[..];
        while !rest.is_empty() {
            let (entry, next) = rest.split_at_checked(number(rest, 0)? as usize)?;
            // The type code `b` is a binary, and `o` is an option for the bootloader.
            match entry.get(KIND_AT..)?.split_first()? {
                (b'b', _) => contents.holds_binaries = true,
                (b'o', option) => {
                    if let Some(value) = option.strip_prefix(b"pyi-contents-directory ") {
                        contents.contents_directory = Some(text(value));
                    }
                }
                _ => {}
            }
            rest = next;
        }
        Some(contents)
    }

    /// The path of the Python library that a `--onedir` executable at `program` opens.
    pub fn python_library_of(&self, program: &Name) -> Option<Name> {
        let beside = program.parent();
        // PyInstaller before version 6 names no contents directory, and puts all files beside the
        // executable, even in an app bundle.
        let directory = match &self.contents_directory {
            Some(_) if beside.ends_with(b".app/Contents/MacOS") => {
                beside.parent().join("Frameworks")
            }
            Some(directory) => beside.join(directory),
            None => beside,
        };
        (!self.holds_binaries && !self.python_library.is_empty())
            .then(|| directory.join(&self.python_library))
    }
}

/// The tool that packed other binaries into this executable, if any.
pub fn packer_of(source: &dyn Source, image: &Image) -> Option<Packer> {
    // An AppImage has "AI" and its type in the padding of `e_ident`, at offset 8.
    if image.elf().is_some() && matches!(source.head(11).ok()?[..], [.., b'A', b'I', 1 | 2]) {
        return Some(Packer::AppImage);
    }
    let contents = PyInstallerArchive::of(source, image)?;
    contents.holds_binaries.then_some(Packer::PyInstaller)
}
