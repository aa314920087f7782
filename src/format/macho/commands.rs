//! Reads the Mach header and splits the load commands, without interpreting them.

use std::ops::Range;

use goblin::mach::cputype::{CPU_SUBTYPE_MASK, CPU_TYPE_ARM64, CPU_TYPE_X86, CPU_TYPE_X86_64};
use goblin::mach::header::{Header32, MH_CIGAM, MH_CIGAM_64, MH_MAGIC, MH_MAGIC_64};
use goblin::mach::load_command::*;
use scroll::{BE, Endian, LE, Pread};

use crate::format::{damaged, magic, too_large};
use crate::model::{Arch, Unreadable};
use crate::vfs::Source;

/// A sanity limit on `sizeofcmds`. Linkers write a few kilobytes.
const MAX_COMMANDS_SIZE: u32 = 16 << 20;

/// The commands that make dyld load a library.
pub const DYLIB_COMMANDS: [u32; 4] = [
    LC_LOAD_DYLIB,
    LC_LOAD_WEAK_DYLIB,
    LC_REEXPORT_DYLIB,
    LC_LOAD_UPWARD_DYLIB,
];

/// The Mach header and load commands of one slice.
pub struct LoadCommands {
    pub header: Header32,
    pub endian: Endian,
    pub is_64: bool,
    /// The header and the commands.
    pub bytes: Vec<u8>,
    /// Each command's range in `bytes`.
    ranges: Vec<Range<usize>>,
}

#[derive(Clone, Copy)]
pub struct LoadCommand<'a> {
    /// The `LC_*` number.
    pub kind: u32,
    /// The whole command, from its `cmd` field on.
    pub bytes: &'a [u8],
    pub endian: Endian,
}

/// Whether `start` begins with the magic number of a thin Mach-O file.
pub fn has_magic(start: &[u8]) -> bool {
    matches!(
        start.pread_with(0, LE),
        Ok(MH_MAGIC | MH_MAGIC_64 | MH_CIGAM | MH_CIGAM_64)
    )
}

pub fn arch_of(cpu: u32, subtype: u32) -> Arch {
    match (cpu, subtype & !CPU_SUBTYPE_MASK) {
        // For arm64 the high byte holds the ABI version, which dyld compares too.
        (CPU_TYPE_ARM64, _) if subtype <= 1 => Arch::Arm64,
        (CPU_TYPE_ARM64, _) if subtype == 0x8000_0002 => Arch::Arm64e,
        (CPU_TYPE_ARM64, 12) => Arch::Arm64eX1,
        (CPU_TYPE_ARM64, _) => Arch::OtherMachO(cpu, subtype),
        // The subtypes are those of `<mach/machine.h>`: 3 is `_ALL`, and 8 is Haswell.
        (CPU_TYPE_X86_64, 3) => Arch::X86_64,
        (CPU_TYPE_X86_64, 8) => Arch::X86_64h,
        (CPU_TYPE_X86, 3) => Arch::I386,
        (_, plain) => Arch::OtherMachO(cpu, plain),
    }
}

impl LoadCommands {
    /// Reads the commands of the image that occupies `slice` of the file.
    pub fn read(source: &dyn Source, slice: Range<u64>) -> Result<Self, Unreadable> {
        let start = source.read(slice.start..slice.end.min(slice.start + 32))?;
        let (endian, is_64) = match start.pread_with(0, LE) {
            Ok(MH_MAGIC) => (LE, false),
            Ok(MH_MAGIC_64) => (LE, true),
            Ok(MH_CIGAM) => (BE, false),
            Ok(MH_CIGAM_64) => (BE, true),
            _ if start.starts_with(b"!<arch>") => return Err(magic::identify(&start)),
            _ => return Err(damaged("slice is not valid mach-o file")),
        };
        let truncated = || Unreadable::Truncated("load commands exceed length of file".into());
        let header: Header32 = start.pread_with(0, endian).map_err(|_| truncated())?;
        let mut commands = Self {
            header,
            endian,
            is_64,
            bytes: Vec::new(),
            ranges: Vec::new(),
        };
        let end = slice.start + commands.header_size() as u64 + u64::from(header.sizeofcmds);
        if end > slice.end {
            return Err(truncated());
        }
        if header.sizeofcmds > MAX_COMMANDS_SIZE {
            return Err(too_large("its load commands take more than 16 MiB"));
        }
        commands.bytes = source.read(slice.start..end)?;
        let mut at = commands.header_size();
        for index in 0..header.ncmds {
            let count = header.ncmds;
            let malformed =
                |why| damaged(format!("malformed load command #{index} of {count}: {why}"));
            let size = commands.bytes.pread_with::<u32>(at + 4, endian);
            let size = size.map_err(|_| malformed("off end of sizeofcmds"))?;
            match size as usize {
                0..8 => return Err(malformed("size too small")),
                size if size % 4 != 0 => return Err(malformed("size not a multiple of 4")),
                size if at + size > commands.bytes.len() => {
                    return Err(malformed("size too large for sizeofcmds"));
                }
                size => commands.ranges.push(at..at + size),
            }
            at += size as usize;
        }
        Ok(commands)
    }

    pub fn header_size(&self) -> usize {
        if self.is_64 { 32 } else { 28 }
    }

    pub fn iter(&self) -> impl Iterator<Item = LoadCommand<'_>> {
        self.ranges.iter().map(|range| {
            let bytes = &self.bytes[range.clone()];
            LoadCommand {
                kind: bytes.pread_with(0, self.endian).expect("at least 8 bytes"),
                bytes,
                endian: self.endian,
            }
        })
    }
}

impl<'a> LoadCommand<'a> {
    /// Reads the 32-bit field at offset `at`.
    pub fn word(&self, at: usize) -> Result<u32, scroll::Error> {
        self.bytes.pread_with(at, self.endian)
    }

    /// Returns the `lc_str` of a dylib, rpath or environment command, and whether it is
    /// NUL-terminated within the command.
    pub fn string(&self) -> (&'a [u8], bool) {
        let offset = self.word(8).map_or(usize::MAX, |offset| offset as usize);
        let rest = self.bytes.get(offset..).unwrap_or_default();
        memchr::memchr(0, rest).map_or((rest, false), |end| (&rest[..end], true))
    }
}
