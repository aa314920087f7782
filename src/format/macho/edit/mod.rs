//! Edits to load commands. They stay inside the padding after the commands, so nothing else in a slice moves.
//!
//! A file that changes also gets the layout and the single team that strict validation demands.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashSet;
use goblin::mach::load_command::*;
use scroll::Pwrite;

use self::slices::{Signed, Slice, agree_on_team};
use super::commands::{Command, Commands};
use super::draft::Draft;
use super::new_signature::{self, NewSignature};
use super::signature::Layout;
use super::{fat, sign, strict};
use crate::format::{EditError, Edited};
use crate::model::macho::MachO;
use crate::model::{Binary, Edit, Image, Kind, Name, Unreadable};
use crate::vfs::{Rewrite, Source};

mod assemble;
mod ordinals;
mod slices;
#[cfg(test)]
mod tests;

const SIGNATURE_COMMAND_SIZE: u64 = 16;

pub fn edit(
    source: &dyn Source,
    binary: &Binary,
    leaf: &[u8],
    edits: &[Edit],
) -> Result<Edited, EditError> {
    let mut slices = Vec::new();
    let mut tightest = None;
    for image in &binary.images {
        let mut draft = Draft::new(source, image);
        match edit_slice(&mut draft, image, leaf, edits) {
            Ok(signed) => slices.push(Slice {
                image,
                draft,
                signed,
            }),
            // The largest shortfall is the one that a new link has to make up.
            Err(EditError::NoRoom { arch, shortfall }) => {
                tightest = tightest.max(Some((shortfall, arch)))
            }
            Err(error) => return Err(error),
        }
    }
    if let Some((shortfall, arch)) = tightest {
        return Err(EditError::NoRoom { arch, shortfall });
    }
    if !edits.contains(&Edit::Resign)
        && !slices.iter().any(|slice| slice.draft.is_changed())
        && !edits.iter().any(is_seal)
    {
        return Ok(Edited {
            rewrite: Rewrite::unchanged(source.len()),
            voids_certificate: false,
        });
    }
    agree_on_team(&mut slices)?;
    slices.iter_mut().try_for_each(Slice::trim_zeros)?;
    let voids_certificate = slices.iter().any(Slice::lost_certificate);
    let mut contents: Vec<_> = slices
        .into_iter()
        .map(|slice| slice.draft.finish())
        .collect();
    let rewrite = match fat::Table::read(source)? {
        Some(table) if table.uncounted.is_some() && edits.iter().any(is_seal) => {
            return Err(EditError::Refused(
                "it has a slice that its table does not count".into(),
            ));
        }
        Some(table) => {
            // Apple's signing code does not read fat64, so a seal cannot rest on such a file.
            let wide = table.wide && !edits.iter().any(is_seal);
            assemble::assemble(source, &table, contents, wide)?
        }
        None => contents.remove(0),
    };
    Ok(Edited {
        rewrite,
        voids_certificate,
    })
}

fn is_seal(edit: &Edit) -> bool {
    matches!(edit, Edit::Seal(_))
}

fn edit_slice(
    draft: &mut Draft,
    image: &Image,
    leaf: &[u8],
    edits: &[Edit],
) -> Result<Signed, EditError> {
    let macho = image
        .macho()
        .expect("every slice of a Mach-O file is Mach-O");
    // A kernel extension is no business of dyld's, but it signs its bundle's seal.
    let only_seals = macho.is_signable && !edits.is_empty() && edits.iter().all(is_seal);
    if let Kind::Other(what) = image.kind
        && !only_seals
    {
        return Err(EditError::Refused(format!("it is {what}")));
    }
    let commands = Commands::read(draft.source, draft.original.clone())?;
    let mut list = List::new(&commands);
    edits.iter().try_for_each(|edit| list.apply(edit))?;
    let mut changed = Vec::new();
    for &ordinal in &list.removed_ordinals {
        changed.extend(ordinals::remove(draft, image, macho, ordinal)?);
    }

    let resign = edits.contains(&Edit::Resign);
    let is_signed = macho.signature.is_some();
    let mut layout = match Layout::read(draft.source, &draft.original, &macho.tables.signature) {
        Err(error @ Unreadable::Io(_)) => return Err(error.into()),
        layout => layout.ok(),
    };
    if let Some(layout) = layout.as_mut().filter(|_| edits.contains(&Edit::Unharden)) {
        sign::unharden(draft, layout)?;
    }
    let mut new_signature = None;
    let sealing = edits.iter().rev().find_map(|edit| match edit {
        Edit::Seal(sealing) => Some(sealing),
        _ => None,
    });
    if sealing.is_some() || resign && layout.is_none() && (is_signed || image.arch.is_arm64()) {
        let signature = NewSignature::plan(draft, image, leaf, sealing)?;
        list.announce(&signature)?;
        new_signature = Some(signature);
    }

    let mut header = list.encode()?;
    let growth = header.len().saturating_sub(commands.bytes.len()) as u64;
    // An unsigned slice keeps room for the command that signing it will add.
    let reserve = if growth > 0 && !list.has(LC_CODE_SIGNATURE) {
        SIGNATURE_COMMAND_SIZE
    } else {
        0
    };
    let shortfall = (growth + reserve).saturating_sub(room(&commands, macho));
    if shortfall > 0 {
        return Err(EditError::NoRoom {
            arch: image.arch,
            shortfall,
        });
    }
    header.resize(header.len().max(commands.bytes.len()), 0);
    draft.patch(0, &header)?;
    changed.push(0..header.len() as u64);

    match (new_signature, layout) {
        (Some(signature), _) if signature.linkedit.offset < header.len() as u64 => Err(
            EditError::Refused("its __LINKEDIT overlaps its load commands".into()),
        ),
        (Some(signature), _) => Ok(Signed::Anew {
            lost_certificate: signature.write(draft)?,
        }),
        (None, Some(_)) if macho.tables.signature.start < header.len() as u64 => Err(
            EditError::Refused("its signature overlaps its load commands".into()),
        ),
        (None, Some(layout)) => renew(draft, image, macho, layout, edits, &changed),
        // An unsigned slice stays unsigned, and a damaged signature stays as invalid as it was.
        (None, None) => Ok(Signed::No),
    }
}

/// Keeps a signature valid in its place.
fn renew(
    draft: &mut Draft,
    image: &Image,
    macho: &MachO,
    layout: Layout,
    edits: &[Edit],
    changed: &[Range<u64>],
) -> Result<Signed, EditError> {
    let resign = edits.contains(&Edit::Resign);
    if resign {
        sign::renew_all(draft, &layout)?;
    } else if draft.is_changed() || edits.contains(&Edit::RehashHeader) {
        for range in changed {
            sign::renew_pages(draft, &layout, range)?;
        }
    }
    let claims_restricted = macho.claims_restricted_entitlements();
    let drops_entitlements = claims_restricted && edits.contains(&Edit::DropRestrictedEntitlements);
    let drops_constraints = (resign || draft.is_changed())
        && strict::lacks_demanded_team(draft.source, image, &layout)?;
    if drops_entitlements || drops_constraints || layout.is_certified() && draft.is_changed() {
        sign::make_ad_hoc(draft, &layout, claims_restricted)?;
        return Ok(Signed::InPlace {
            lost_certificate: layout.is_certified(),
        });
    }
    Ok(Signed::AsBefore(layout))
}

/// How far the commands may grow. The kernel decrypts by the page, so an encrypted range may start in the padding.
fn room(commands: &Commands, macho: &MachO) -> u64 {
    let is_encrypted = |command: &Command| {
        matches!(command.kind, LC_ENCRYPTION_INFO | LC_ENCRYPTION_INFO_64)
            && command.word(16).is_ok_and(|id| id != 0)
    };
    let starts = commands
        .iter()
        .filter(is_encrypted)
        .filter_map(|command| command.word(8).ok());
    starts
        .map(|start| u64::from(start).saturating_sub(commands.bytes.len() as u64))
        .fold(macho.header_room, u64::min)
}

/// The load commands of one slice while they are edited.
struct List<'a> {
    original: &'a Commands,
    items: Vec<Item<'a>>,
    /// Each as it was once those before it were gone.
    removed_ordinals: Vec<i64>,
}

struct Item<'a> {
    kind: u32,
    bytes: Cow<'a, [u8]>,
    /// The string that a dylib or rpath command is to have. `bytes` has the old one until the list is encoded.
    path: Option<Name>,
    trim: bool,
}

impl Item<'_> {
    fn is(&self, kinds: &[u32], path: &Name) -> bool {
        kinds.contains(&self.kind) && self.path.as_ref() == Some(path)
    }
}

const LOADED: [u32; 4] = [
    LC_LOAD_DYLIB,
    LC_LOAD_WEAK_DYLIB,
    LC_REEXPORT_DYLIB,
    LC_LOAD_UPWARD_DYLIB,
];

/// The size of the fields before the string, for the commands that hold a path.
fn fields_size(kind: u32) -> Option<usize> {
    match kind {
        LC_RPATH => Some(12),
        LC_ID_DYLIB | LC_LAZY_LOAD_DYLIB => Some(24),
        _ => LOADED.contains(&kind).then_some(24),
    }
}

impl<'a> List<'a> {
    fn new(original: &'a Commands) -> Self {
        let item = |command: Command<'a>| Item {
            kind: command.kind,
            bytes: command.bytes.into(),
            path: fields_size(command.kind).map(|_| Name::new(command.string().0)),
            trim: false,
        };
        Self {
            original,
            items: original.iter().map(item).collect(),
            removed_ordinals: Vec::new(),
        }
    }

    fn has(&self, kind: u32) -> bool {
        self.items.iter().any(|item| item.kind == kind)
    }

    fn find(&self, kinds: &[u32], path: &Name) -> Option<usize> {
        self.items.iter().position(|item| item.is(kinds, path))
    }

    fn push(&mut self, kind: u32, fields: &[u32], path: Option<Name>) {
        let size = 8 + 4 * fields.len();
        let mut bytes = vec![0; size];
        for (index, &word) in [kind, size as u32].iter().chain(fields).enumerate() {
            bytes
                .pwrite_with(word, 4 * index, self.original.endian)
                .expect("sized to fit");
        }
        self.items.push(Item {
            kind,
            bytes: bytes.into(),
            trim: path.is_some(),
            path,
        });
    }

    fn apply(&mut self, edit: &Edit) -> Result<(), EditError> {
        match edit {
            Edit::SetInstallName(name) => {
                let ids = self
                    .items
                    .iter_mut()
                    .filter(|item| item.kind == LC_ID_DYLIB);
                ids.for_each(|item| item.path = Some(name.clone()));
            }
            Edit::ChangeDependency { old, new } => {
                // Imports refer to libraries by position, so the second of two cannot simply be dropped.
                if old != new
                    && self.find(&LOADED, old).is_some()
                    && self.find(&LOADED, new).is_some()
                {
                    return Err(EditError::Refused(format!(
                        "it would depend on {new} twice, which dyld refuses"
                    )));
                }
                let named =
                    |item: &&mut Item| item.is(&LOADED, old) || item.is(&[LC_LAZY_LOAD_DYLIB], old);
                self.items
                    .iter_mut()
                    .filter(named)
                    .for_each(|item| item.path = Some(new.clone()));
            }
            Edit::RemoveDependency(name) => {
                if self.find(&[LC_REEXPORT_DYLIB], name).is_some() {
                    return Err(EditError::Refused(format!("it re-exports {name}")));
                }
                if let Some(index) = self.find(&LOADED, name) {
                    let has_ordinal = |item: &&Item| {
                        LOADED.contains(&item.kind) || item.kind == LC_LAZY_LOAD_DYLIB
                    };
                    let ordinal = self.items[..=index].iter().filter(has_ordinal).count();
                    self.removed_ordinals.push(ordinal as i64);
                    self.items.remove(index);
                }
            }
            Edit::AddRpath(rpath) => {
                if self.find(&[LC_RPATH], rpath).is_none() {
                    self.push(LC_RPATH, &[12], Some(rpath.clone()));
                }
            }
            Edit::DeleteRpath(rpath) => {
                if let Some(index) = self.find(&[LC_RPATH], rpath) {
                    self.items.remove(index);
                }
            }
            Edit::ChangeRpath { old, new } => {
                if let Some(index) = self.find(&[LC_RPATH], old).filter(|_| old != new) {
                    let twin = self.find(&[LC_RPATH], new);
                    self.items[index].path = Some(new.clone());
                    if let Some(twin) = twin {
                        self.items.remove(index.max(twin));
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
                return Err(EditError::Refused(
                    "that change can be made only to an ELF file".into(),
                ));
            }
        }
        Ok(())
    }

    /// Points `LC_CODE_SIGNATURE` at a new signature, and makes `__LINKEDIT` end with it.
    fn announce(&mut self, signature: &NewSignature) -> Result<(), EditError> {
        if !self.has(LC_CODE_SIGNATURE) {
            self.push(LC_CODE_SIGNATURE, &[0, 0], None);
        }
        let endian = self.original.endian;
        for item in &mut self.items {
            let is_linkedit = item
                .bytes
                .get(8..)
                .is_some_and(|name| name.starts_with(b"__LINKEDIT\0"));
            let (memory_size, file_size) =
                (signature.linkedit.memory_size, signature.linkedit.file_size);
            let (fields, is_wide) = match item.kind {
                LC_CODE_SIGNATURE => ([(8, signature.start), (12, signature.size)], false),
                LC_SEGMENT if is_linkedit => ([(28, memory_size), (36, file_size)], false),
                LC_SEGMENT_64 if is_linkedit => ([(32, memory_size), (48, file_size)], true),
                _ => continue,
            };
            for (at, value) in fields {
                let written = match is_wide {
                    true => item.bytes.to_mut().pwrite_with(value, at, endian),
                    false => {
                        item.bytes
                            .to_mut()
                            .pwrite_with(new_signature::narrow(value)?, at, endian)
                    }
                };
                written.expect("the reader has checked the size of these commands");
            }
        }
        Ok(())
    }

    /// The Mach header and the commands.
    fn encode(&self) -> Result<Vec<u8>, EditError> {
        let original = self.original;
        let mut bytes = original.bytes[..original.header_size()].to_vec();
        for item in &self.items {
            bytes.extend_from_slice(&self.encode_item(item)?);
        }
        // `sizeofcmds` may count bytes that belong to no command.
        let used: usize = original.iter().map(|command| command.bytes.len()).sum();
        bytes.extend_from_slice(&original.bytes[original.header_size() + used..]);
        for (at, value) in [
            (16, self.items.len()),
            (20, bytes.len() - original.header_size()),
        ] {
            bytes
                .pwrite_with(value as u32, at, original.endian)
                .expect("inside the header");
        }
        Ok(bytes)
    }

    /// The fields stay as they are, the string's offset too: `dylib_use_command` has a flags word before its name.
    fn encode_item<'b>(&self, item: &'b Item) -> Result<Cow<'b, [u8]>, EditError> {
        let command = Command {
            kind: item.kind,
            bytes: &item.bytes,
            endian: self.original.endian,
        };
        let Some(path) = item
            .path
            .as_ref()
            .filter(|path| item.trim || ***path != *command.string().0)
        else {
            return Ok(command.bytes.into());
        };
        if path.contains(&0) {
            return Err(EditError::Refused(format!(
                "the name {path} has a zero byte in it"
            )));
        }
        let offset = command.word(8).unwrap_or(0) as usize;
        let fields = command
            .bytes
            .get(..offset)
            .filter(|_| Some(offset) >= fields_size(item.kind));
        let misplaced = || {
            EditError::Refused(format!(
                "the string of an {} is out of place",
                cmd_to_str(item.kind)
            ))
        };
        let mut bytes = [fields.ok_or_else(misplaced)?, path].concat();
        let size = (bytes.len() + 1).next_multiple_of(if self.original.is_64 { 8 } else { 4 });
        bytes.resize(size, 0);
        bytes
            .pwrite_with(size as u32, 4, command.endian)
            .expect("inside the fields");
        Ok(bytes.into())
    }
}
