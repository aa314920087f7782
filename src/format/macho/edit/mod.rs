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

use goblin::mach::load_command::{LC_CODE_SIGNATURE, LC_ENCRYPTION_INFO, LC_ENCRYPTION_INFO_64};

use self::command_list::CommandList;
use self::slices::{EditedSlice, SignatureState, unify_team_ids};
use super::commands::LoadCommands;
use super::new_signature::NewSignature;
use super::signature::SignatureLayout;
use super::slice_editor::SliceEditor;
use super::{fat, macho_of, sign, strict};
use crate::format::{EditError, EditedFile, rejected};
use crate::model::macho::MachO;
use crate::model::{Binary, Edit, Image, Kind, Unreadable};
use crate::vfs::{Rewrite, Source};

mod assemble;
mod command_list;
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
) -> Result<EditedFile, EditError> {
    let mut slices = Vec::new();
    let mut largest_shortfall = None;
    for image in &binary.images {
        let mut editor = SliceEditor::new(source, image);
        match edit_slice(&mut editor, image, leaf, edits) {
            Ok(signature_state) => slices.push(EditedSlice {
                image,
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
    if let Some((shortfall, arch)) = largest_shortfall {
        return Err(EditError::HeaderPaddingTooSmall { arch, shortfall });
    }
    let seals = edits.iter().any(is_seal);
    let is_changed = slices.iter().any(|slice| slice.editor.is_changed());
    if !is_changed && !seals && !edits.contains(&Edit::Resign) {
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
        Some(table) if table.uncounted.is_some() && seals => {
            return Err(rejected(
                "it has a slice that is not counted in its universal (fat) header",
            ));
        }
        Some(table) => {
            // Apple's code signing does not read fat64, so a sealed file gets a 32-bit fat header.
            let wide = table.wide && !seals;
            assemble::assemble(source, &table, contents, wide)?
        }
        None => contents.remove(0),
    };
    Ok(EditedFile {
        rewrite,
        voids_certificate,
    })
}

fn is_seal(edit: &Edit) -> bool {
    matches!(edit, Edit::Seal(_))
}

/// Applies `edits` to one slice, and returns the resulting state of its signature.
fn edit_slice(
    editor: &mut SliceEditor,
    image: &Image,
    leaf: &[u8],
    edits: &[Edit],
) -> Result<SignatureState, EditError> {
    let macho = macho_of(image);
    // Files that dyld does not load, such as kernel extensions, can be sealed but not edited.
    let only_seals = macho.is_signable && !edits.is_empty() && edits.iter().all(is_seal);
    if let Kind::Other(what) = image.kind
        && !only_seals
    {
        return Err(rejected(format!("it is {what}")));
    }
    let commands = LoadCommands::read(editor.source, editor.original.clone())?;
    let mut list = CommandList::new(&commands);
    edits.iter().try_for_each(|edit| list.apply(edit))?;
    let mut changed = Vec::new();
    for &ordinal in &list.removed_ordinals {
        changed.extend(ordinals::remove(editor, image, macho, ordinal)?);
    }

    let resign = edits.contains(&Edit::Resign);
    let is_signed = macho.signature.is_some();
    let mut layout =
        match SignatureLayout::read(editor.source, &editor.original, &macho.tables.signature) {
            Err(error @ Unreadable::Io(_)) => return Err(error.into()),
            layout => layout.ok(),
        };
    if edits.contains(&Edit::Unharden)
        && let Some(layout) = &mut layout
    {
        sign::unharden(editor, layout)?;
    }
    let mut new_signature = None;
    let sealing = edits.iter().rev().find_map(|edit| match edit {
        Edit::Seal(sealing) => Some(sealing),
        _ => None,
    });
    // arm64 code cannot run unsigned. Other unsigned slices stay unsigned.
    let needs_signature = layout.is_none() && (is_signed || image.arch.is_arm64());
    if sealing.is_some() || (resign && needs_signature) {
        let signature = NewSignature::plan(editor, image, leaf, sealing)?;
        list.set_signature(&signature)?;
        new_signature = Some(signature);
    }

    let mut header = list.encode()?;
    let growth = header.len().saturating_sub(commands.bytes.len()) as u64;
    // An unsigned slice keeps enough padding for the LC_CODE_SIGNATURE that signing will add.
    let reserve = if growth > 0 && !list.has(LC_CODE_SIGNATURE) {
        SIGNATURE_COMMAND_SIZE
    } else {
        0
    };
    let shortfall = (growth + reserve).saturating_sub(usable_padding(&commands, macho));
    if shortfall > 0 {
        return Err(EditError::HeaderPaddingTooSmall {
            arch: image.arch,
            shortfall,
        });
    }
    header.resize(header.len().max(commands.bytes.len()), 0);
    editor.patch(0, &header)?;
    changed.push(0..header.len() as u64);

    let header_end = header.len() as u64;
    match (new_signature, layout) {
        (Some(signature), _) if signature.linkedit.offset < header_end => {
            Err(rejected("its __LINKEDIT overlaps its load commands"))
        }
        (Some(signature), _) => Ok(SignatureState::New {
            lost_certificate: signature.write(editor)?,
        }),
        (None, Some(_)) if macho.tables.signature.start < header_end => {
            Err(rejected("its code signature overlaps its load commands"))
        }
        (None, Some(layout)) => update_signature(editor, image, macho, layout, edits, &changed),
        // An unsigned slice stays unsigned, and a damaged signature stays as invalid as it was.
        (None, None) => Ok(SignatureState::Unsigned),
    }
}

/// Updates the existing signature in place for the `changed` ranges of the slice.
fn update_signature(
    editor: &mut SliceEditor,
    image: &Image,
    macho: &MachO,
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
    let claims_restricted = macho.claims_restricted_entitlements();
    let drops_entitlements = claims_restricted && edits.contains(&Edit::DropRestrictedEntitlements);
    let drops_constraints = (resign || editor.is_changed())
        && strict::needs_missing_team(editor.source, image, &layout)?;
    if drops_entitlements || drops_constraints || (layout.is_certified() && editor.is_changed()) {
        sign::make_ad_hoc(editor, &layout, claims_restricted)?;
        return Ok(SignatureState::MadeAdHoc {
            lost_certificate: layout.is_certified(),
        });
    }
    Ok(SignatureState::SameSigner(layout))
}

/// Returns how many bytes the load commands may grow by. The kernel decrypts whole pages, so an
/// encrypted range may start inside the header padding and reduce it.
fn usable_padding(commands: &LoadCommands, macho: &MachO) -> u64 {
    let mut padding = macho.header_padding;
    for command in commands.iter() {
        if matches!(command.kind, LC_ENCRYPTION_INFO | LC_ENCRYPTION_INFO_64)
            && let (Ok(cryptoff), Ok(cryptid)) = (command.word(8), command.word(16))
            && cryptid != 0
        {
            padding = padding.min(u64::from(cryptoff).saturating_sub(commands.bytes.len() as u64));
        }
    }
    padding
}
