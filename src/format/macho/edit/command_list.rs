//! The load commands of one slice, as a list that can be edited and encoded again. An edit
//! of a dependency or rpath that the slice does not have changes nothing.

use std::borrow::Cow;
use std::mem::offset_of;

use foldhash::HashSet;
use goblin::mach::header::Header32;
use goblin::mach::load_command::*;
use scroll::Pwrite;

use crate::format::macho::commands::{DYLIB_COMMANDS, LoadCommand, LoadCommands};
use crate::format::macho::new_signature::{self, NewSignature};
use crate::format::{EditError, rejected};
use crate::model::{Edit, Name};

pub struct CommandList<'a> {
    pub original: &'a LoadCommands,
    items: Vec<EditedCommand<'a>>,
    /// The position of each removed dependency, from 1, as it was after the earlier removals.
    pub removed_ordinals: Vec<i64>,
}

struct EditedCommand<'a> {
    kind: u32,
    bytes: Cow<'a, [u8]>,
    /// The string of a dylib or rpath command, with edits applied. `bytes` still holds the old one.
    path: Option<Name>,
    /// Whether to shrink the command to fit its string, even if the string is unchanged.
    trim: bool,
}

impl EditedCommand<'_> {
    fn is_dependency(&self) -> bool {
        DYLIB_COMMANDS.contains(&self.kind) || self.kind == LC_LAZY_LOAD_DYLIB
    }
}

/// The size of the fields before the string, for the commands that hold a path.
fn fields_size(kind: u32) -> Option<usize> {
    match kind {
        LC_RPATH => Some(SIZEOF_RPATH_COMMAND),
        LC_ID_DYLIB | LC_LAZY_LOAD_DYLIB => Some(size_of::<DylibCommand>()),
        _ if DYLIB_COMMANDS.contains(&kind) => Some(size_of::<DylibCommand>()),
        _ => None,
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
        let mut items = self.items.iter();
        items.position(|item| kinds.contains(&item.kind) && item.path.as_ref() == Some(path))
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
            Edit::ChangeDependency { old, new } => self.change_dependency(old, new)?,
            Edit::RemoveDependency(name) => self.remove_dependency(name)?,
            Edit::AddRpath(rpath) => {
                if self.find(&[LC_RPATH], rpath).is_none() {
                    let string_offset = SIZEOF_RPATH_COMMAND as u32;
                    self.push(LC_RPATH, &[string_offset], Some(rpath.clone()));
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
                    // If `new` was already present, only its first occurrence stays.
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
            // These change only the signature.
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

    fn change_dependency(&mut self, old: &Name, new: &Name) -> Result<(), EditError> {
        // Imports refer to libraries by position, so a duplicate cannot simply be dropped.
        let depends_on = |name| self.find(&DYLIB_COMMANDS, name).is_some();
        if old != new && depends_on(old) && depends_on(new) {
            let why = format!("it would depend on {new} twice, which dyld rejects");
            return Err(rejected(why));
        }
        for item in self.items.iter_mut().filter(|item| item.is_dependency()) {
            if item.path.as_ref() == Some(old) {
                item.path = Some(new.clone());
            }
        }
        Ok(())
    }

    fn remove_dependency(&mut self, name: &Name) -> Result<(), EditError> {
        if self.find(&[LC_REEXPORT_DYLIB], name).is_some() {
            return Err(rejected(format!(
                "it re-exports {name}, so that dependency cannot be removed"
            )));
        }
        if let Some(index) = self.find(&DYLIB_COMMANDS, name) {
            let earlier = self.items[..index]
                .iter()
                .filter(|each| each.is_dependency());
            self.removed_ordinals.push(earlier.count() as i64 + 1);
            self.items.remove(index);
        }
        Ok(())
    }

    /// Points `LC_CODE_SIGNATURE` at a new signature, and makes `__LINKEDIT` end with it.
    pub fn set_signature(&mut self, signature: &NewSignature) -> Result<(), EditError> {
        if !self.has(LC_CODE_SIGNATURE) {
            self.push(LC_CODE_SIGNATURE, &[0, 0], None);
        }
        let (endian, linkedit) = (self.original.endian, &signature.linkedit);
        for item in &mut self.items {
            // A segment's name follows `cmd` and `cmdsize`.
            let is_linkedit = item.bytes[8..].starts_with(b"__LINKEDIT\0");
            let fields = match item.kind {
                LC_CODE_SIGNATURE => [
                    (offset_of!(LinkeditDataCommand, dataoff), signature.start),
                    (offset_of!(LinkeditDataCommand, datasize), signature.size),
                ],
                LC_SEGMENT if is_linkedit => [
                    (offset_of!(SegmentCommand32, vmsize), linkedit.memory_size),
                    (offset_of!(SegmentCommand32, filesize), linkedit.file_size),
                ],
                LC_SEGMENT_64 if is_linkedit => [
                    (offset_of!(SegmentCommand64, vmsize), linkedit.memory_size),
                    (offset_of!(SegmentCommand64, filesize), linkedit.file_size),
                ],
                _ => continue,
            };
            for (at, value) in fields {
                let bytes = item.bytes.to_mut();
                let written = match item.kind {
                    LC_SEGMENT_64 => bytes.pwrite_with(value, at, endian),
                    _ => bytes.pwrite_with(new_signature::to_u32(value)?, at, endian),
                };
                written.expect("the reader has checked the size of these commands");
            }
        }
        Ok(())
    }

    /// Encodes the Mach header and the commands.
    pub fn encode(&self) -> Result<Vec<u8>, EditError> {
        let original = self.original;
        let mut bytes = original.bytes[..original.header_size].to_vec();
        for item in &self.items {
            bytes.extend_from_slice(&self.encode_item(item)?);
        }
        // `sizeofcmds` may count bytes that belong to no command.
        let used: usize = original.iter().map(|command| command.bytes.len()).sum();
        bytes.extend_from_slice(&original.bytes[original.header_size + used..]);
        let (count, size) = (self.items.len(), bytes.len() - original.header_size);
        self.put(&mut bytes, offset_of!(Header32, ncmds), count as u32);
        self.put(&mut bytes, offset_of!(Header32, sizeofcmds), size as u32);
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
        let offset = command.string_offset().unwrap_or(0);
        if offset > command.bytes.len() || Some(offset) < fields_size(item.kind) {
            let kind = cmd_to_str(item.kind);
            let why = format!("an {kind} load command has an invalid string offset");
            return Err(rejected(why));
        }
        let mut bytes = [&command.bytes[..offset], path].concat();
        let size = (bytes.len() + 1).next_multiple_of(if self.original.is_64 { 8 } else { 4 });
        bytes.resize(size, 0);
        self.put(&mut bytes, 4, size as u32); // cmdsize
        Ok(bytes.into())
    }
}
