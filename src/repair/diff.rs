//! Describes a draft for the user: the load commands that each file loses and gains, and side
//! effects such as a replaced certificate.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::Draft;
use super::seal::Seals;
use crate::model::macho::{Constraint, Signature};
use crate::model::{Binary, ChangeNote, Edit, FileChange, Format, Image, Line, Name};
use crate::package::checksums::checksum_file;
use crate::vfs::{Case, Planned};

#[derive(Default)]
pub struct Diff {
    /// The links that are made, and the binaries that are edited or copied. The rest of a copied
    /// tree is left out.
    pub changes: Vec<FileChange>,
    /// The files that signed a wheel's old `RECORD`.
    pub dropped_signatures: Vec<Name>,
}

impl Diff {
    pub(super) fn of(draft: &Draft, seals: Seals) -> Self {
        let mut diff = Self::default();
        for (path, planned) in draft.target().planned() {
            let mut change = FileChange {
                path: path.clone(),
                ..FileChange::default()
            };
            if let Planned::Link(target) = planned {
                change.link_to = Some(target.clone());
                diff.changes.push(change);
            } else if seals.written.contains(path) {
                change.notes.push(note_for_sealing(path, planned));
                diff.changes.push(change);
            } else {
                diff.changes.extend(file_change(draft, path));
            }
        }
        diff
    }
}

fn note_for_sealing(path: &Name, planned: &Planned) -> ChangeNote {
    match (planned, &path.leaf()[..]) {
        (Planned::Removed, _) => ChangeNote::StrayRemoved,
        (_, b"CodeResources") => ChangeNote::IsSeal,
        (_, b"Info.plist") => ChangeNote::IsMinimalInfo,
        _ => ChangeNote::IsDetachedSignature,
    }
}

/// The entitlements that a planned file has now, and will not have.
pub(super) fn dropped_entitlements(draft: &Draft, path: &Name) -> Vec<Name> {
    dropped(draft, path, Signature::restricted_entitlements)
}

pub(super) fn dropped_constraints(draft: &Draft, path: &Name) -> Vec<Constraint> {
    dropped(draft, path, |signature| signature.constraints.clone())
}

/// The `parts` that a planned file's signatures have now, and will not have.
fn dropped<T: Ord + Clone>(draft: &Draft, path: &Name, parts: fn(&Signature) -> Vec<T>) -> Vec<T> {
    let before = draft.plan_of(path).map(|plan| plan.original);
    let after = draft.target().file(path, Case::Exact);
    let [before, after] = [before, after].map(|file| -> BTreeSet<T> {
        let binary = file.and_then(|file| draft.machine().binary(&file).ok());
        let images = binary.iter().flat_map(|binary| &binary.images);
        let signatures = images.filter_map(|image| image.signature());
        signatures.flat_map(parts).collect()
    });
    before.difference(&after).cloned().collect()
}

fn file_change(draft: &Draft, path: &Name) -> Option<FileChange> {
    let plan = draft.files().get(path)?;
    let (before, after) = draft.before_and_after(path)?;
    let mut notes: Vec<ChangeNote> = plan.edits.iter().filter_map(note_for).collect();
    if plan.stripped.is_some() {
        notes.insert(0, ChangeNote::Stripped);
    }
    if plan.voids_certificate {
        notes.push(ChangeNote::CertificateReplaced);
    }
    if plan.changes_content || plan.is_copied_in {
        let checksum = checksum_file(draft.target(), &plan.original.path);
        notes.extend(checksum.map(ChangeNote::ChecksumLost));
    }
    let dropped = dropped_entitlements(draft, path);
    if !dropped.is_empty() {
        notes.push(ChangeNote::EntitlementsDropped(dropped));
    }
    let constraints = dropped_constraints(draft, path);
    if !constraints.is_empty() {
        notes.push(ChangeNote::ConstraintsDropped(constraints));
    }
    notes.dedup();
    Some(FileChange {
        path: path.clone(),
        copy_of: (plan.original.path != *path).then(|| plan.original.path.clone()),
        link_to: None,
        removed: extra_lines(&before, &after),
        added: extra_lines(&after, &before),
        notes,
    })
}

fn note_for(edit: &Edit) -> Option<ChangeNote> {
    match edit {
        Edit::TrimCommands => Some(ChangeNote::CommandsTrimmed),
        Edit::DropOptionalCommands => Some(ChangeNote::OptionalCommandsDropped),
        Edit::RehashHeader => Some(ChangeNote::HeaderRehashed),
        Edit::Resign => Some(ChangeNote::Resigned),
        Edit::Seal(_) => Some(ChangeNote::SignedForSeal),
        Edit::ClearExecutableStack => Some(ChangeNote::StackFlagCleared),
        Edit::AlignSegments => Some(ChangeNote::SegmentsAligned),
        _ => None,
    }
}

/// A slice's install name, dependencies and rpaths, as the lines of a diff.
fn lines(image: &Image) -> Vec<Line> {
    let install_name_tag = match image.format() {
        Format::MachO => "LC_ID_DYLIB",
        Format::Elf => "DT_SONAME",
    };
    let line = |command, value: &Name| Line {
        command,
        value: value.clone(),
    };
    let install_name = image.install_name.iter();
    let mut lines = Vec::from_iter(install_name.map(|name| line(install_name_tag, name)));
    for name in image.dependency_names() {
        lines.push(line(image.format().dependency_tag(), name));
    }
    for rpath in &image.rpaths {
        lines.push(line(image.rpath_tag(), rpath));
    }
    lines
}

/// The lines that a slice of `these` has more often than the same slice of `those`.
fn extra_lines(these: &Binary, those: &Binary) -> Vec<Line> {
    let mut extra_lines = Vec::new();
    for (these, those) in these.images.iter().zip(&those.images) {
        let mut unmatched = lines(those);
        for line in lines(these) {
            match unmatched.iter().position(|other| *other == line) {
                Some(index) => drop(unmatched.remove(index)),
                None => extra_lines.push(line),
            }
        }
    }
    let mut seen = HashSet::default();
    extra_lines.retain(|line| seen.insert(line.clone()));
    extra_lines
}
