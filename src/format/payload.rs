//! Recognizing the programs that carry packed binaries, and what PyInstaller's bootloader opens.

use bstr::ByteSlice;

use super::elf;
use crate::model::{Image, Name, Packer};
use crate::vfs::Source;

/// It starts the trailer of PyInstaller's archive: this mark, and the archive's length and the place and length of
/// its table, each in four big-endian bytes. Python's version and the name of its library follow.
const PYINSTALLER: &[u8] = b"MEI\x0c\x0b\x0a\x0b\x0e";
const TRAILER_SIZE: u64 = 88;
/// The trailer is this near to the end of what holds the archive.
const TAIL_SIZE: u64 = 32 << 10;
const MAX_TABLE_SIZE: u64 = 16 << 20;

/// What a PyInstaller program's archive says.
pub struct Frozen {
    /// The archive of a program that is shipped as a directory has only Python code.
    holds_binaries: bool,
    python_library: Name,
    /// Where its other files are, from the program's directory.
    contents_directory: Option<Name>,
}

impl Frozen {
    pub fn of(source: &dyn Source, image: &Image) -> Option<Self> {
        let (end, tail_size) = match image.elf() {
            Some(_) => (
                elf::section_end(source, b"pydata").unwrap_or(source.len()),
                TAIL_SIZE,
            ),
            // Only the signature follows the archive.
            None => (image.offset + image.size, TAIL_SIZE + image.size / 64),
        };
        let start = end.saturating_sub(tail_size);
        let tail = source.read(start..end.min(source.len()).max(start)).ok()?;
        let mark = tail.rfind(PYINSTALLER)?;
        Self::read(source, start + mark as u64, &tail[mark..])
    }

    fn read(source: &dyn Source, trailer_at: u64, trailer: &[u8]) -> Option<Self> {
        const KIND_AT: usize = 17;
        let number = |bytes: &[u8], at: usize| {
            Some(u64::from(u32::from_be_bytes(
                *bytes.get(at..)?.first_chunk()?,
            )))
        };
        let text = |bytes: &[u8]| Name::new(bytes.split_str("\0").next().unwrap_or_default());
        let archive = (trailer_at + TRAILER_SIZE).checked_sub(number(trailer, 8)?)?;
        let (start, len) = (archive + number(trailer, 12)?, number(trailer, 16)?);
        if len > MAX_TABLE_SIZE || start + len > source.len() {
            return None;
        }
        let mut frozen = Self {
            holds_binaries: false,
            python_library: text(trailer.get(24..TRAILER_SIZE as usize)?),
            contents_directory: None,
        };
        let table = source.read(start..start + len).ok()?;
        let mut rest = &table[..];
        while !rest.is_empty() {
            let (entry, next) = rest.split_at_checked(number(rest, 0)? as usize)?;
            match entry.get(KIND_AT..)?.split_first()? {
                (b'b', _) => frozen.holds_binaries = true,
                (b'o', option) => {
                    if let Some(value) = option.strip_prefix(b"pyi-contents-directory ") {
                        frozen.contents_directory = Some(text(value));
                    }
                }
                _ => {}
            }
            rest = next;
        }
        Some(frozen)
    }

    /// The library that the program opens first, if it is shipped as a directory.
    pub fn python_library_of(&self, program: &Name) -> Option<Name> {
        let beside = program.parent();
        // Before version 6, which names no directory, an app had everything beside its program.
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

pub fn packer_of(source: &dyn Source, image: &Image) -> Option<Packer> {
    if image.elf().is_some() && matches!(source.head(11).ok()?[..], [.., b'A', b'I', 1 | 2]) {
        return Some(Packer::AppImage);
    }
    let frozen = Frozen::of(source, image)?;
    frozen.holds_binaries.then_some(Packer::PyInstaller)
}
