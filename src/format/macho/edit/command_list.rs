//! The load commands of one slice, as a list that can be edited and encoded again.

use std::borrow::Cow;

use foldhash::HashSet;
use goblin::mach::load_command::*;
use scroll::Pwrite;

use crate::format::macho::commands::{DYLIB_COMMANDS, LoadCommand, LoadCommands};
use crate::format::macho::new_signature::{self, NewSignature};
use crate::format::{EditError, rejected};
use crate::model::{Edit, Name};

pub struct CommandList<'a> {
    original: &'a LoadCommands,
    items: Vec<EditedCommand<'a>>,
    /// The ordinal of each removed dependency, as it was after the earlier removals.
    pub removed_ordinals: Vec<i64>,
}

struct EditedCommand<'a> {
    kind: u32,
    bytes: Cow<'a, [u8]>,
    /// The new string of a dylib or rpath command. `bytes` still holds the old one.
    path: Option<Name>,
    /// Whether to shrink the command to fit its string, even if the string is unchanged.
    trim: bool,
}

impl EditedCommand<'_> {
    fn is(&self, kinds: &[u32], path: &Name) -> bool {
        kinds.contains(&self.kind) && self.path.as_ref() == Some(path)
    }
}

/// The size of the fields before the string, for the commands that hold a path.
fn fields_size(kind: u32) -> Option<usize> {
    match kind {
        LC_RPATH => Some(12),
        LC_ID_DYLIB | LC_LAZY_LOAD_DYLIB => Some(24),
        _ => DYLIB_COMMANDS.contains(&kind).then_some(24),
    }
}

impl<'a> CommandList<'a> {
    pub fn new(original: &'a LoadCommands) -> Self {
        let items = original.iter().map(|command| EditedCommand {
            kind: command.kind,
            bytes: command.bytes.into(),
            path: fields_size(command.kind).map(|_| Name::new(command.string().0)),
            trim: false,
        });
        Self {
            original,
            items: items.collect(),
            removed_ordinals: Vec::new(),
        }
    }

    pub fn has(&self, kind: u32) -> bool {
        self.items.iter().any(|item| item.kind == kind)
    }

    fn find(&self, kinds: &[u32], path: &Name) -> Option<usize> {
        self.items.iter().position(|item| item.is(kinds, path))
    }

    /// Appends a command. `fields` are the words after `cmd` and `cmdsize`.
    fn push(&mut self, kind: u32, fields: &[u32], path: Option<Name>) {
        let size = 8 + 4 * fields.len();
        let mut bytes = vec![0; size];
        for (index, &word) in [kind, size as u32].iter().chain(fields).enumerate() {
            self.put(&mut bytes, 4 * index, word);
        }
        self.items.push(EditedCommand {
            kind,
            bytes: bytes.into(),
            trim: path.is_some(),
            path,
        });
    }

    /// Stores a 32-bit field in the slice's byte order.
    fn put(&self, bytes: &mut [u8], at: usize, word: u32) {
        let written = bytes.pwrite_with(word, at, self.original.endian);
        written.expect("the field is inside `bytes`");
    }

    pub fn apply(&mut self, edit: &Edit) -> Result<(), EditError> {
        match edit {
            Edit::SetInstallName(name) => {
                for item in &mut self.items {
                    if item.kind == LC_ID_DYLIB {
                        item.path = Some(name.clone());
                    }
                }
            }
            Edit::ChangeDependency { old, new } => {
                // Imports refer to libraries by ordinal, so a duplicate cannot simply be dropped.
                if old != new
                    && self.find(&DYLIB_COMMANDS, old).is_some()
                    && self.find(&DYLIB_COMMANDS, new).is_some()
                {
                    return Err(rejected(format!(
                        "it would depend on {new} twice, which dyld rejects"
                    )));
                }
                for item in &mut self.items {
                    if item.is(&DYLIB_COMMANDS, old) || item.is(&[LC_LAZY_LOAD_DYLIB], old) {
                        item.path = Some(new.clone());
                    }
                }
            }
            Edit::RemoveDependency(name) => {
                if self.find(&[LC_REEXPORT_DYLIB], name).is_some() {
                    return Err(rejected(format!("it re-exports {name}")));
                }
                if let Some(index) = self.find(&DYLIB_COMMANDS, name) {
                    let kinds = self.items[..=index].iter().map(|item| item.kind);
                    let ordinal = kinds
                        .filter(|kind| DYLIB_COMMANDS.contains(kind) || *kind == LC_LAZY_LOAD_DYLIB)
                        .count();
                    self.removed_ordinals.push(ordinal as i64);
                    self.items.remove(index);
                }
            }
            Edit::AddRpath(rpath) => {
                if self.find(&[LC_RPATH], rpath).is_none() {
                    // The only field is the offset of the string, which follows it directly.
                    self.push(LC_RPATH, &[12], Some(rpath.clone()));
                }
            }
            Edit::DeleteRpath(rpath) => {
                if let Some(index) = self.find(&[LC_RPATH], rpath) {
                    self.items.remove(index);
                }
            }
            Edit::ChangeRpath { old, new } => {
                if old != new
                    && let Some(index) = self.find(&[LC_RPATH], old)
                {
                    let duplicate = self.find(&[LC_RPATH], new);
                    self.items[index].path = Some(new.clone());
                    if let Some(duplicate) = duplicate {
                        self.items.remove(index.max(duplicate));
                    }
                }
            }
            Edit::DropRepeatedRpaths => {
                let mut seen = HashSet::default();
                self.items
                    .retain(|item| item.kind != LC_RPATH || seen.insert(item.path.clone()));
            }
            Edit::TrimCommands => self.items.iter_mut().for_each(|item| item.trim = true),
            Edit::DropOptionalCommands => self.items.retain(|item| match item.kind {
                LC_SOURCE_VERSION => false,
                // Dropped only if its `datasize` is 0.
                LC_DATA_IN_CODE => item.bytes.get(12..16) != Some(&[0; 4]),
                _ => true,
            }),
            Edit::RehashHeader
            | Edit::Resign
            | Edit::Unharden
            | Edit::Seal(_)
            | Edit::DropRestrictedEntitlements => {}
            Edit::AddDependency(_)
            | Edit::ForceRpath
            | Edit::ClearOldTables
            | Edit::AlignSegments
            | Edit::ClearExecutableStack => {
                return Err(rejected("that change can be made only to an ELF file"));
            }
        }
        Ok(())
    }

    /// Points `LC_CODE_SIGNATURE` at a new signature, and makes `__LINKEDIT` end with it.
    pub fn set_signature(&mut self, signature: &NewSignature) -> Result<(), EditError> {
        if !self.has(LC_CODE_SIGNATURE) {
            self.push(LC_CODE_SIGNATURE, &[0, 0], None);
        }
        let endian = self.original.endian;
        for item in &mut self.items {
            let is_linkedit = item.bytes[8..].starts_with(b"__LINKEDIT\0");
            let (memory_size, file_size) =
                (signature.linkedit.memory_size, signature.linkedit.file_size);
            // The offsets of `dataoff` and `datasize`, or of `vmsize` and `filesize`.
            let (fields, is_wide) = match item.kind {
                LC_CODE_SIGNATURE => ([(8, signature.start), (12, signature.size)], false),
                LC_SEGMENT if is_linkedit => ([(28, memory_size), (36, file_size)], false),
                LC_SEGMENT_64 if is_linkedit => ([(32, memory_size), (48, file_size)], true),
                _ => continue,
            };
            for (at, value) in fields {
                let bytes = item.bytes.to_mut();
                let written = if is_wide {
                    bytes.pwrite_with(value, at, endian)
                } else {
                    bytes.pwrite_with(new_signature::to_u32(value)?, at, endian)
                };
                written.expect("the reader has checked the size of these commands");
            }
        }
        Ok(())
    }

    /// Encodes the Mach header and the commands.
    pub fn encode(&self) -> Result<Vec<u8>, EditError> {
        let original = self.original;
        let mut bytes = original.bytes[..original.header_size()].to_vec();
        for item in &self.items {
            bytes.extend_from_slice(&self.encode_item(item)?);
        }
        // `sizeofcmds` may count bytes that belong to no command.
        let used: usize = original.iter().map(|command| command.bytes.len()).sum();
        bytes.extend_from_slice(&original.bytes[original.header_size() + used..]);
        let sizeofcmds = bytes.len() - original.header_size();
        self.put(&mut bytes, 16, self.items.len() as u32); // ncmds
        self.put(&mut bytes, 20, sizeofcmds as u32);
        Ok(bytes)
    }

    /// Encodes one command. All bytes before the string are kept, and so is the string's offset,
    /// because a `dylib_use_command` has an extra flags field there.
    fn encode_item<'b>(&self, item: &'b EditedCommand) -> Result<Cow<'b, [u8]>, EditError> {
        let command = LoadCommand {
            kind: item.kind,
            bytes: &item.bytes,
            endian: self.original.endian,
        };
        let path = match &item.path {
            Some(path) if item.trim || **path != *command.string().0 => path,
            _ => return Ok(command.bytes.into()),
        };
        if path.contains(&0) {
            return Err(rejected(format!("the name {path} contains a NUL byte")));
        }
        let offset = command.word(8).unwrap_or(0) as usize;
        if offset > command.bytes.len() || Some(offset) < fields_size(item.kind) {
            return Err(rejected(format!(
                "an {} load command has an invalid string offset",
                cmd_to_str(item.kind)
            )));
        }
        let mut bytes = [&command.bytes[..offset], path].concat();
        let size = (bytes.len() + 1).next_multiple_of(if self.original.is_64 { 8 } else { 4 });
        bytes.resize(size, 0);
        self.put(&mut bytes, 4, size as u32);
        Ok(bytes.into())
    }
}
