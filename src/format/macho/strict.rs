//! Apple's strict validation (`codesign --verify --strict`) of one Mach-O file, apart from its page
//! hashes.
//!
//! A signature covers only its own slice, up to the start of the signature. These rules ensure that
//! no unsigned data can hide elsewhere in the file. They follow Apple's Security-61901, and the
//! comments name the corresponding functions.

use goblin::mach::load_command::{LC_SEGMENT, LC_SEGMENT_64, LC_SYMTAB};

use super::commands::LoadCommands;
use super::fat::FatHeader;
use super::signature::{EMBEDDED_SLOTS, SignatureLayout};
use super::{constraints, macho_of, slice_range};
use crate::format::is_all_zeros;
use crate::model::macho::Signature;
use crate::model::{Binary, Image, Kind, StrictError, Unreadable};
use crate::vfs::Source;

/// Returns the first rule that the file breaks. An unreadable signature is skipped, because the
/// image already records that damage.
pub fn first_strict_error(
    source: &dyn Source,
    binary: &Binary,
) -> Result<Option<StrictError>, Unreadable> {
    if let Some(fat) = FatHeader::read(source)?
        && let Some(error) = padding_error(source, &fat)?
    {
        return Ok(Some(error));
    }
    let mut teams = Vec::new();
    for image in &binary.images {
        let Some(Signature { team, .. }) = image.signature() else {
            return Ok(Some(StrictError::UnsignedSlice(image.arch)));
        };
        if expected_end(source, image)? != Some(image.size) {
            return Ok(Some(StrictError::DataAfterLinkEdit(image.arch)));
        }
        let Some(layout) = layout_of(source, image)? else {
            continue;
        };
        if any_blob_differs(source, &layout)? {
            return Ok(Some(StrictError::StaleBlob(image.arch)));
        }
        if needs_missing_team(source, image, &layout)? {
            return Ok(Some(StrictError::NeedsTeam(image.arch)));
        }
        teams.push(team);
    }
    // `SecStaticCode::handleOtherArchitectures`
    let differ = teams.iter().any(|team| *team != teams[0]);
    Ok(differ.then_some(StrictError::TeamsDiffer))
}

/// Checks the gaps between slices, as `Universal::Universal` does. The padding before the first
/// slice may have any size.
fn padding_error(source: &dyn Source, fat: &FatHeader) -> Result<Option<StrictError>, Unreadable> {
    if fat.is_fat64 {
        return Ok(Some(StrictError::Fat64Header));
    }
    let mut end = fat.end();
    for (position, (_, slice)) in fat.in_file_order().into_iter().enumerate() {
        let gap = slice.range.start.checked_sub(end);
        if !gap.is_some_and(|gap| position == 0 || slice.allows_gap(gap)) {
            return Ok(Some(StrictError::GapBefore(slice.arch)));
        }
        if !is_all_zeros(source, end..slice.range.start)? {
            return Ok(Some(StrictError::DataBefore(slice.arch)));
        }
        end = slice.range.end;
    }
    Ok((end != source.len()).then_some(StrictError::DataAfterSlices))
}

/// Returns the offset at which the slice should end, as in `MachO::validateStructure`: the end of
/// `__LINKEDIT`, or of the string table if `LC_SYMTAB` comes first.
fn expected_end(source: &dyn Source, image: &Image) -> Result<Option<u64>, Unreadable> {
    let commands = LoadCommands::read(source, slice_range(image))?;
    let macho = macho_of(image);
    let mut segments = macho.segments.iter();
    for command in commands.iter() {
        if command.kind == LC_SYMTAB {
            return Ok(Some(macho.tables.strings.end));
        }
        if matches!(command.kind, LC_SEGMENT | LC_SEGMENT_64)
            && let Some(segment) = segments.next()
            && segment.name == "__LINKEDIT"
        {
            return Ok(segment.offset.checked_add(segment.file_size));
        }
    }
    Ok(None)
}

/// Whether a slice's entitlements, requirements or constraints have changed since it was signed.
pub fn has_stale_blob(source: &dyn Source, image: &Image) -> Result<bool, Unreadable> {
    let layout = layout_of(source, image)?;
    layout.map_or(Ok(false), |layout| any_blob_differs(source, &layout))
}

/// Checks the hashes of the embedded blobs, as `SecStaticCode::validateNonResourceComponents` does.
/// A blob without a hash is ignored.
fn any_blob_differs(source: &dyn Source, layout: &SignatureLayout) -> Result<bool, Unreadable> {
    let directory = layout.strongest();
    for slot in EMBEDDED_SLOTS {
        let Some(hash) = directory.special_hash(source, slot)? else {
            continue;
        };
        match layout.blob(slot) {
            Some(blob) if directory.digest(&source.read(blob.clone())?) == hash => {}
            _ => return Ok(true),
        }
    }
    Ok(false)
}

/// Checks only for an unsatisfiable launch constraint. Unlike the other errors in this module, it
/// also stops code that Gatekeeper never assesses.
pub fn unmet_constraint(
    source: &dyn Source,
    binary: &Binary,
) -> Result<Option<StrictError>, Unreadable> {
    for image in &binary.images {
        if let Some(layout) = layout_of(source, image)?
            && needs_missing_team(source, image, &layout)?
        {
            return Ok(Some(StrictError::NeedsTeam(image.arch)));
        }
    }
    Ok(None)
}

/// `None` for a slice whose signature is missing or cannot be read.
fn layout_of(source: &dyn Source, image: &Image) -> Result<Option<SignatureLayout>, Unreadable> {
    match SignatureLayout::of_image(source, image) {
        Err(Unreadable::Damaged(_)) => Ok(None),
        layout => layout,
    }
}

/// Whether `image` is an ad-hoc signed executable whose own launch constraint requires a team ID.
pub(super) fn needs_missing_team(
    source: &dyn Source,
    image: &Image,
    layout: &SignatureLayout,
) -> Result<bool, Unreadable> {
    let is_ad_hoc_program = image.kind == Kind::Executable && !layout.is_certified();
    match layout.blob(constraints::CSSLOT_LAUNCH_CONSTRAINT_SELF) {
        Some(blob) if is_ad_hoc_program => Ok(constraints::requires_team(&source.read(blob)?)),
        _ => Ok(false),
    }
}
