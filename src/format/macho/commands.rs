//! Reads the Mach header and splits the load commands, without interpreting them.

use std::ops::Range;

use goblin::mach::cputype::*;
use goblin::mach::header::*;
use goblin::mach::load_command::*;
use scroll::ctx::TryFromCtx;
use scroll::{BE, Endian, LE, Pread};

use crate::format::{damaged, magic, too_large};
use crate::model::{Arch, Unreadable};
use crate::vfs::Source;

/// A sanity limit on `sizeofcmds`. Linkers write a few kilobytes.
const MAX_COMMANDS_SIZE: u32 = 16 << 20;
/// Subtype 2, with the flag for version 0 of the pointer authentication ABI.
const CPU_SUBTYPE_ARM64E_V0: u32 = 0x8000_0002;
const CPU_SUBTYPE_ARM64E_X1: u32 = 12;

/// The commands that make dyld load a library.
pub const DYLIB_COMMANDS: [u32; 4] = [
    LC_LOAD_DYLIB,
    LC_LOAD_WEAK_DYLIB,
    LC_REEXPORT_DYLIB,
    LC_LOAD_UPWARD_DYLIB,
];

/// The Mach header and load commands of one slice.
pub struct LoadCommands {
    /// The fields that the 32-bit and 64-bit headers have in common.
    pub header: Header32,
    pub header_size: usize,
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
        (CPU_TYPE_ARM64, _) if subtype <= CPU_SUBTYPE_ARM64_V8 => Arch::Arm64,
        (CPU_TYPE_ARM64, _) if subtype == CPU_SUBTYPE_ARM64E_V0 => Arch::Arm64e,
        (CPU_TYPE_ARM64, CPU_SUBTYPE_ARM64E_X1) => Arch::Arm64eX1,
        (CPU_TYPE_ARM64, _) => Arch::OtherMachO(cpu, subtype),
        (CPU_TYPE_X86_64, CPU_SUBTYPE_X86_64_ALL) => Arch::X86_64,
        (CPU_TYPE_X86_64, CPU_SUBTYPE_X86_64_H) => Arch::X86_64h,
        (CPU_TYPE_X86, CPU_SUBTYPE_I386_ALL) => Arch::I386,
        (_, plain) => Arch::OtherMachO(cpu, plain),
    }
}

impl LoadCommands {
    /// Reads the commands of the image that occupies `slice` of the file.
    pub fn read(source: &dyn Source, slice: Range<u64>) -> Result<Self, Unreadable> {
        let start =
            source.read(slice.start..slice.end.min(slice.start + SIZEOF_HEADER_64 as u64))?;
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
        let header_size = if is_64 {
            SIZEOF_HEADER_64
        } else {
            SIZEOF_HEADER_32
        };
        let end = slice.start + header_size as u64 + u64::from(header.sizeofcmds);
        if end > slice.end {
            return Err(truncated());
        }
        if header.sizeofcmds > MAX_COMMANDS_SIZE {
            return Err(too_large("its load commands take more than 16 MiB"));
        }
        let bytes = source.read(slice.start..end)?;
        let (mut ranges, mut at, count) = (Vec::new(), header_size, header.ncmds);
        for index in 0..count {
            let size = command_size(&bytes[at..], endian).map_err(|why| {
                damaged(format!("malformed load command #{index} of {count}: {why}"))
            })?;
            ranges.push(at..at + size);
            at += size;
        }
        Ok(Self {
            header,
            header_size,
            endian,
            is_64,
            bytes,
            ranges,
        })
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

/// The `cmdsize` of the first of `commands`, or dyld's reason for rejecting it.
fn command_size(commands: &[u8], endian: Endian) -> Result<usize, &'static str> {
    match commands.pread_with::<u32>(4, endian) {
        Err(_) => Err("off end of sizeofcmds"),
        Ok(0..8) => Err("size too small"),
        Ok(size) if size % 4 != 0 => Err("size not a multiple of 4"),
        Ok(size) if size as usize > commands.len() => Err("size too large for sizeofcmds"),
        Ok(size) => Ok(size as usize),
    }
}

impl<'a> LoadCommand<'a> {
    /// Reads the command as one of goblin's structures. Fails if it is too short.
    pub fn parse<T: TryFromCtx<'a, Endian, Error = scroll::Error>>(&self) -> scroll::Result<T> {
        self.bytes.pread_with(0, self.endian)
    }

    /// Reads the 32-bit field at offset `at`.
    pub fn word(&self, at: usize) -> scroll::Result<u32> {
        self.bytes.pread_with(at, self.endian)
    }

    /// Where the string of a dylib, rpath or environment command starts, from its `lc_str` field.
    pub fn string_offset(&self) -> scroll::Result<usize> {
        self.word(8).map(|offset| offset as usize)
    }

    /// Returns that string, and whether it is NUL-terminated within the command.
    pub fn string(&self) -> (&'a [u8], bool) {
        let offset = self.string_offset().unwrap_or(usize::MAX);
        let rest = self.bytes.get(offset..).unwrap_or_default();
        memchr::memchr(0, rest).map_or((rest, false), |end| (&rest[..end], true))
    }
}
