//! Edits the load commands of a Mach-O file, and keeps its code signature valid.
//!
//! Each slice is edited in three steps:
//!
//! 1. The edits are applied to a list of its load commands (`command_list`). Removing a dependency
//!    also renumbers the imports (`ordinals`).
//! 2. The new commands overwrite the old ones. They can grow only into the *header padding*, the
//!    unused space before the first section, so nothing else in the slice moves.
//! 3. The signature's hashes are updated in place (`sign`), or a new ad-hoc signature is appended
//!    (`new_signature`).
//!
//! If anything changed, the file is then made to pass strict validation: all slices get the same
//! team ID (`slices`), and a universal file is laid out again (`assemble`).

use std::ops::Range;

use goblin::mach::load_command::*;

use self::command_list::CommandList;
use self::slices::{EditedSlice, SignatureState, unify_team_ids};
use super::commands::LoadCommands;
use super::new_signature::NewSignature;
use super::signature::SignatureLayout;
use super::slice_editor::SliceEditor;
use super::{fat, macho_of, sign, slice_range, strict};
use crate::format::{EditError, EditedFile, rejected};
use crate::model::macho::MachO;
use crate::model::{Binary, Edit, Kind, Unreadable};
use crate::vfs::{Rewrite, Source};

mod assemble;
mod command_list;
mod ordinals;
mod slices;
#[cfg(test)]
mod tests;

/// Applies `edits` to every slice of `binary`. `file_name` is the identifier for a new signature.
pub fn edit(
    source: &dyn Source,
    binary: &Binary,
    file_name: &[u8],
    edits: &[Edit],
) -> Result<EditedFile, EditError> {
    let mut slices = edit_slices(source, binary, file_name, edits)?;
    let is_sealing = edits.iter().any(is_seal);
    let is_changed = slices.iter().any(|slice| slice.editor.is_changed());
    if !is_changed && !is_sealing && !edits.contains(&Edit::Resign) {
        return Ok(EditedFile {
            rewrite: Rewrite::unchanged(source.len()),
            voids_certificate: false,
        });
    }
    unify_team_ids(&mut slices)?;
    slices.iter_mut().try_for_each(EditedSlice::trim_zeros)?;
    let voids_certificate = slices.iter().any(EditedSlice::lost_certificate);
    let mut contents: Vec<_> = slices.into_iter().map(|s| s.editor.finish()).collect();
    let rewrite = match fat::FatHeader::read(source)? {
        Some(fat_header) if fat_header.uncounted.is_some() && is_sealing => {
            let why = "it has a slice that is not counted in its universal (fat) header";
            return Err(rejected(why));
        }
        Some(fat_header) => {
            // Apple's code signing does not read fat64, so a sealed file gets a 32-bit fat header.
            let as_fat64 = fat_header.is_fat64 && !is_sealing;
            assemble::assemble(source, &fat_header, contents, as_fat64)?
        }
        None => contents.remove(0),
    };
    Ok(EditedFile {
        rewrite,
        voids_certificate,
    })
}

fn edit_slices<'a>(
    source: &'a dyn Source,
    binary: &'a Binary,
    file_name: &[u8],
    edits: &[Edit],
) -> Result<Vec<EditedSlice<'a>>, EditError> {
    let mut slices = Vec::new();
    let mut largest_shortfall = None;
    for image in &binary.images {
        let mut editor = SliceEditor::new(source, image);
        match edit_slice(&mut editor, file_name, edits) {
            Ok(signature_state) => slices.push(EditedSlice {
                editor,
                signature_state,
            }),
            // Report the largest shortfall, which is how much more padding a relink must add.
            Err(EditError::HeaderPaddingTooSmall { arch, shortfall }) => {
                largest_shortfall = largest_shortfall.max(Some((shortfall, arch)))
            }
            Err(error) => return Err(error),
        }
    }
    match largest_shortfall {
        Some((shortfall, arch)) => Err(EditError::HeaderPaddingTooSmall { arch, shortfall }),
        None => Ok(slices),
    }
}

fn is_seal(edit: &Edit) -> bool {
    matches!(edit, Edit::Seal(_))
}

/// Applies `edits` to one slice, and returns the resulting state of its signature.
fn edit_slice(
    editor: &mut SliceEditor,
    file_name: &[u8],
    edits: &[Edit],
) -> Result<SignatureState, EditError> {
    let (image, macho) = (editor.image, macho_of(editor.image));
    // Files that dyld does not load, such as kernel extensions, can be sealed but not edited.
    let is_only_sealing = !edits.is_empty() && edits.iter().all(is_seal);
    if let Kind::Other(what) = image.kind
        && !(is_only_sealing && macho.is_signable)
    {
        return Err(rejected(format!("it is {what}")));
    }
    let commands = LoadCommands::read(editor.source, slice_range(image))?;
    let mut list = CommandList::new(&commands);
    edits.iter().try_for_each(|edit| list.apply(edit))?;
    let mut changed_ranges = Vec::new();
    for &ordinal in &list.removed_ordinals {
        changed_ranges.extend(ordinals::remove(editor, ordinal)?);
    }

    let mut old_signature = match SignatureLayout::read(editor.source, image) {
        Err(error @ Unreadable::Io(_)) => return Err(error.into()),
        layout => layout.ok(),
    };
    if edits.contains(&Edit::Unharden)
        && let Some(layout) = &mut old_signature
    {
        sign::unharden(editor, layout)?;
    }
    let sealing = edits.iter().rev().find_map(|edit| match edit {
        Edit::Seal(sealing) => Some(sealing),
        _ => None,
    });
    // arm64 code cannot run unsigned. Other unsigned slices stay unsigned.
    let must_be_signed = macho.signature.is_some() || image.arch.is_arm64();
    let lacks_signature = must_be_signed && old_signature.is_none();
    if sealing.is_some() || (lacks_signature && edits.contains(&Edit::Resign)) {
        let signature = NewSignature::plan(editor, file_name, sealing)?;
        list.set_signature(&signature)?;
        if signature.linkedit.offset < write_commands(editor, &list)? {
            return Err(rejected("its __LINKEDIT overlaps its load commands"));
        }
        let lost_certificate = signature.write(editor)?;
        return Ok(SignatureState::New { lost_certificate });
    }

    let commands_end = write_commands(editor, &list)?;
    changed_ranges.push(0..commands_end);
    match old_signature {
        Some(_) if macho.tables.signature.start < commands_end => {
            Err(rejected("its code signature overlaps its load commands"))
        }
        Some(layout) => update_signature(editor, layout, edits, &changed_ranges),
        // An unsigned slice stays unsigned, and a damaged signature stays as invalid as it was.
        None => Ok(SignatureState::Unsigned),
    }
}

/// Overwrites the Mach header and load commands. Returns where the overwritten bytes end.
fn write_commands(editor: &mut SliceEditor, list: &CommandList) -> Result<u64, EditError> {
    let (mut bytes, old_len) = (list.encode()?, list.original.bytes.len());
    let mut growth = bytes.len().saturating_sub(old_len);
    // An unsigned slice keeps enough padding for the LC_CODE_SIGNATURE that signing will add.
    if growth > 0 && !list.has(LC_CODE_SIGNATURE) {
        growth += SIZEOF_LINKEDIT_DATA_COMMAND;
    }
    let padding = usable_padding(list.original, macho_of(editor.image));
    if growth as u64 > padding {
        let (arch, shortfall) = (editor.image.arch, growth as u64 - padding);
        return Err(EditError::HeaderPaddingTooSmall { arch, shortfall });
    }
    bytes.resize(bytes.len().max(old_len), 0);
    editor.patch(0, &bytes)?;
    Ok(bytes.len() as u64)
}

/// Updates the existing signature in place for the `changed` ranges of the slice.
fn update_signature(
    editor: &mut SliceEditor,
    layout: SignatureLayout,
    edits: &[Edit],
    changed: &[Range<u64>],
) -> Result<SignatureState, EditError> {
    let resign = edits.contains(&Edit::Resign);
    if resign {
        sign::rehash_all(editor, &layout)?;
    } else if editor.is_changed() || edits.contains(&Edit::RehashHeader) {
        for range in changed {
            sign::rehash_pages(editor, &layout, range)?;
        }
    }
    let drops_entitlements = edits.contains(&Edit::DropRestrictedEntitlements)
        && macho_of(editor.image).claims_restricted_entitlements();
    // Ad-hoc code can never meet a launch constraint that requires a team ID.
    let drops_constraints = (resign || editor.is_changed())
        && strict::needs_missing_team(editor.source, editor.image, &layout)?;
    let voids_certificate = layout.is_certified() && editor.is_changed();
    if drops_entitlements || drops_constraints || voids_certificate {
        sign::make_ad_hoc(editor, &layout)?;
        let lost_certificate = layout.is_certified();
        return Ok(SignatureState::MadeAdHoc { lost_certificate });
    }
    Ok(SignatureState::SameSigner(layout))
}

/// Returns how many bytes the load commands may grow by. The kernel decrypts whole pages, so an
/// encrypted range may start inside the header padding and reduce it.
fn usable_padding(commands: &LoadCommands, macho: &MachO) -> u64 {
    let (mut padding, commands_end) = (macho.header_padding, commands.bytes.len() as u64);
    for command in commands.iter() {
        if matches!(command.kind, LC_ENCRYPTION_INFO | LC_ENCRYPTION_INFO_64)
            && let Ok(info) = command.parse::<EncryptionInfoCommand32>()
            && info.cryptid != 0
        {
            padding = padding.min(u64::from(info.cryptoff).saturating_sub(commands_end));
        }
    }
    padding
}
