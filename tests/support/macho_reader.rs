//! The tests' own reader of Mach-O files, and checks of their signatures.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Run, Sandbox, project, tool};

pub const LC_CODE_SIGNATURE: u32 = 0x1d;

pub fn big(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap())
}

pub fn little(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap())
}

/// One little-endian image of a file.
pub struct Slice<'a> {
    pub start: usize,
    pub bytes: &'a [u8],
}

pub fn slices(file: &[u8]) -> Vec<Slice<'_>> {
    let (entry_size, offset_at, size_at) = match big(file, 0) {
        0xcafe_babe => (20, 16, 20),
        0xcafe_babf => (32, 20, 28),
        _ => {
            return vec![Slice {
                start: 0,
                bytes: file,
            }];
        }
    };
    let slice = |index: usize| {
        let [start, size] =
            [offset_at, size_at].map(|at| big(file, at + index * entry_size) as usize);
        Slice {
            start,
            bytes: &file[start..start + size],
        }
    };
    (0..big(file, 4) as usize).map(slice).collect()
}

fn describe_path_command(command: &[u8]) -> Option<String> {
    let label = match little(command, 0) & 0xff {
        0x0c => "load",
        0x0d => "id",
        0x18 => "weak",
        0x1c => "rpath",
        0x1f => "reexport",
        0x20 => "lazy",
        0x23 => "upward",
        _ => return None,
    };
    let name = c_string(&command[little(command, 8) as usize..]);
    (name != b"/usr/lib/libSystem.B.dylib").then(|| format!("{label}:{}", name.escape_ascii()))
}

impl<'a> Slice<'a> {
    fn header_size(&self) -> usize {
        if self.bytes[0] == 0xcf { 32 } else { 28 }
    }

    pub fn commands_end(&self) -> usize {
        self.header_size() + little(self.bytes, 20) as usize
    }

    pub fn commands(&self) -> Vec<&'a [u8]> {
        let mut rest = &self.bytes[self.header_size()..self.commands_end()];
        let commands = (0..little(self.bytes, 16))
            .map(|_| rest.split_off(..little(rest, 4) as usize).unwrap());
        let commands = commands.collect();
        assert!(rest.is_empty(), "sizeofcmds is not the sum of the commands");
        commands
    }

    /// The path commands but libSystem's, as `id:NAME load:NAME rpath:NAME`.
    pub fn paths(&self) -> String {
        self.commands()
            .into_iter()
            .filter_map(describe_path_command)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn signature(&self) -> Option<Range<usize>> {
        let command = self
            .commands()
            .into_iter()
            .find(|command| little(command, 0) == LC_CODE_SIGNATURE)?;
        let start = little(command, 8) as usize;
        Some(start..start + little(command, 12) as usize)
    }

    /// Where each blob of the signature is in the slice, by slot.
    pub fn places(&self) -> BTreeMap<u32, Range<usize>> {
        let Some(Range { start, .. }) = self.signature() else {
            return BTreeMap::new();
        };
        let place = |index: usize| {
            let at = start + big(self.bytes, start + 16 + 8 * index) as usize;
            (
                big(self.bytes, start + 12 + 8 * index),
                at..at + big(self.bytes, at + 4) as usize,
            )
        };
        (0..big(self.bytes, start + 8) as usize)
            .map(place)
            .collect()
    }

    pub fn blob(&self, slot: u32) -> Option<&'a [u8]> {
        self.places().remove(&slot).map(|place| &self.bytes[place])
    }

    /// The main code directory's flags and identifier.
    pub fn identity(&self) -> (u32, &'a str) {
        let directory = self.blob(0).unwrap();
        (
            big(directory, 12),
            str::from_utf8(c_string(&directory[big(directory, 20) as usize..])).unwrap(),
        )
    }
}

fn c_string(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap()
}

/// Nothing differs but the load commands and, in each directory, the hashes of the pages that hold
/// them.
#[track_caller]
pub fn assert_only_commands_and_hashes_differ(old: &[u8], new: &[u8]) {
    assert_eq!(old.len(), new.len());
    let mut expected = old.to_vec();
    for (before, after) in slices(old).iter().zip(slices(new)) {
        let end = before.commands_end().max(after.commands_end());
        assert!(
            after.bytes[after.commands_end()..end]
                .iter()
                .all(|&byte| byte == 0),
            "freed space is not zeroed"
        );
        let mut free = vec![16..24, before.header_size()..end];
        for (_, place) in before
            .places()
            .into_iter()
            .filter(|(slot, _)| matches!(slot, 0 | 0x1000..0x1005))
        {
            let directory = &before.bytes[place.clone()];
            let hashes = place.start + big(directory, 16) as usize;
            free.push(
                hashes..hashes + usize::from(directory[36]) * end.div_ceil(1 << directory[39]),
            );
        }
        for range in free
            .into_iter()
            .map(|range| before.start + range.start..before.start + range.end)
        {
            expected[range.clone()].copy_from_slice(&new[range]);
        }
    }
    assert!(
        expected == new,
        "byte {:?} differs",
        expected.iter().zip(new).position(|(a, b)| a != b)
    );
}

/// What `scripts/verify-signature.py` says of the files. `None` without Python.
pub fn verify<P: AsRef<Path>>(files: impl IntoIterator<Item = P>) -> Option<Run> {
    let files = files.into_iter().map(|file| file.as_ref().to_owned());
    Some(Run::of(
        Command::new(tool("python3")?)
            .arg(project("scripts/verify-signature.py"))
            .args(files),
    ))
}

#[track_caller]
pub fn assert_validly_signed(file: &Path) {
    if let Some(verdict) = verify([file]) {
        verdict.expect(0);
    }
}

pub fn paths(sandbox: &Sandbox, relative: &str) -> String {
    slices(&sandbox.read(relative))[0].paths()
}

fn has_macho_magic(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok()
        && matches!(
            big(&magic, 0),
            0xcefa_edfe | 0xcffa_edfe | 0xcafe_babe | 0xcafe_babf
        )
}

/// The files under a directory that start as a thin or universal Mach-O file does, and the links to
/// them, in order of name.
pub fn macho_files(dir: &Path) -> Vec<PathBuf> {
    walkdir::WalkDir::new(dir)
        .sort_by_file_name()
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| has_macho_magic(path))
        .collect()
}

/// A universal file of these thin ones, at 16 KiB boundaries as codesign puts them. Each later
/// slice starts `extra` bytes after that.
pub fn join(thin: &[&[u8]], extra: usize) -> Vec<u8> {
    let mut table = vec![0xcafe_babe, thin.len() as u32];
    let mut file = vec![0; 0x4000];
    for (index, bytes) in thin.iter().enumerate() {
        if index > 0 {
            file.resize(file.len().next_multiple_of(0x4000) + extra, 0);
        }
        table.extend([
            little(bytes, 4),
            little(bytes, 8),
            file.len() as u32,
            bytes.len() as u32,
            14,
        ]);
        file.extend(*bytes);
    }
    let table: Vec<u8> = table.into_iter().flat_map(u32::to_be_bytes).collect();
    file[..table.len()].copy_from_slice(&table);
    file
}
