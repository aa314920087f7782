//! What Apple's strict validation demands of one Mach-O file, beyond the hashes of its pages.
//!
//! A signature covers one slice up to its own start. These rules leave no other place in the file
//! where data could hide. They are from Security-61901.

use goblin::mach::load_command::{LC_SEGMENT, LC_SEGMENT_64, LC_SYMTAB};

use super::commands::Commands;
use super::constraints;
use super::draft::is_blank;
use super::fat::Table;
use super::signature::{EMBEDDED_SLOTS, Layout};
use crate::model::macho::MachO;
use crate::model::{Binary, CodeFlaw, Image, Kind, Unreadable};
use crate::vfs::Source;

/// A signature that is too damaged to be read is left out: the image already records that.
pub fn first_flaw(source: &dyn Source, binary: &Binary) -> Result<Option<CodeFlaw>, Unreadable> {
    if let Some(table) = Table::read(source)?
        && let Some(flaw) = flaw_in_layout(source, &table)?
    {
        return Ok(Some(flaw));
    }
    let mut teams = Vec::new();
    for image in &binary.images {
        let Some(macho) = image.macho() else { continue };
        let Some(signature) = &macho.signature else {
            return Ok(Some(CodeFlaw::UnsignedSlice(image.arch)));
        };
        if stated_size(source, image, macho)? != Some(image.size) {
            return Ok(Some(CodeFlaw::DataAfterLinkEdit(image.arch)));
        }
        let Some(layout) = layout_of(source, image)? else {
            continue;
        };
        if !blobs_match(source, &layout)? {
            return Ok(Some(CodeFlaw::StaleBlob(image.arch)));
        }
        if lacks_demanded_team(source, image, &layout)? {
            return Ok(Some(CodeFlaw::NeedsTeam(image.arch)));
        }
        teams.push(&signature.team);
    }
    // `SecStaticCode::handleOtherArchitectures`
    let differ = teams.iter().any(|team| *team != teams[0]);
    Ok(differ.then_some(CodeFlaw::TeamsDiffer))
}

/// `Universal::Universal`. The padding after the table may have any size.
fn flaw_in_layout(source: &dyn Source, table: &Table) -> Result<Option<CodeFlaw>, Unreadable> {
    if table.wide {
        return Ok(Some(CodeFlaw::WideTable));
    }
    let mut end = table.end();
    for (position, (_, slice)) in table.in_file_order().into_iter().enumerate() {
        let gap = slice.range.start.checked_sub(end);
        if !gap.is_some_and(|gap| position == 0 || slice.allows_gap(gap)) {
            return Ok(Some(CodeFlaw::GapBefore(slice.arch)));
        }
        if !is_blank(source, end..slice.range.start)? {
            return Ok(Some(CodeFlaw::DataBefore(slice.arch)));
        }
        end = slice.range.end;
    }
    Ok((end != source.len()).then_some(CodeFlaw::DataAfterSlices))
}

/// `MachO::validateStructure`: the end of `__LINKEDIT`, or of the string table if its command is first.
fn stated_size(
    source: &dyn Source,
    image: &Image,
    macho: &MachO,
) -> Result<Option<u64>, Unreadable> {
    let commands = Commands::read(source, image.offset..image.offset + image.size)?;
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
    match layout_of(source, image)? {
        Some(layout) => Ok(!blobs_match(source, &layout)?),
        None => Ok(false),
    }
}

/// `SecStaticCode::validateNonResourceComponents`. A blob without a hash is ignored.
fn blobs_match(source: &dyn Source, layout: &Layout) -> Result<bool, Unreadable> {
    let directory = layout.strongest();
    for slot in EMBEDDED_SLOTS {
        let Some(hash) = directory.special_hash(source, slot)? else {
            continue;
        };
        match layout.blob(slot) {
            Some(blob) if directory.digest(&source.read(blob.clone())?) == hash => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// The one flaw that also matters for code that never meets Gatekeeper.
pub fn unmet_constraint(
    source: &dyn Source,
    binary: &Binary,
) -> Result<Option<CodeFlaw>, Unreadable> {
    for image in &binary.images {
        if let Some(layout) = layout_of(source, image)?
            && lacks_demanded_team(source, image, &layout)?
        {
            return Ok(Some(CodeFlaw::NeedsTeam(image.arch)));
        }
    }
    Ok(None)
}

/// `None` for a slice whose signature is missing or cannot be read.
fn layout_of(source: &dyn Source, image: &Image) -> Result<Option<Layout>, Unreadable> {
    let Some(macho) = image.macho().filter(|macho| macho.signature.is_some()) else {
        return Ok(None);
    };
    let slice = image.offset..image.offset + image.size;
    match Layout::read(source, &slice, &macho.tables.signature) {
        Err(Unreadable::Damaged(_)) => Ok(None),
        layout => layout.map(Some),
    }
}

/// Whether a program cannot meet its own launch constraint, for lack of a team.
pub(super) fn lacks_demanded_team(
    source: &dyn Source,
    image: &Image,
    layout: &Layout,
) -> Result<bool, Unreadable> {
    let could_lack = image.kind == Kind::Executable && !layout.is_certified();
    match layout.blob(constraints::SLOT_OWN_LAUNCH) {
        Some(blob) if could_lack => Ok(constraints::demands_team(&source.read(blob)?)),
        _ => Ok(false),
    }
}
