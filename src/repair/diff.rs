//! A draft as its user is shown it: the load commands that go and come, and what is lost on the way.

use foldhash::HashSet;

use super::Draft;
use crate::model::{Binary, ChangeNote, Edit, FileChange, Format, Image, Line, Name};
use crate::package::app;
use crate::target::{Case, Planned};

#[derive(Default)]
pub struct Diff {
    /// The links that are made, and the binaries that are edited or copied. The rest of a copied tree is left out.
    pub changes: Vec<FileChange>,
    /// The signed bundles around what changes, innermost first.
    pub broken_seals: Vec<Name>,
    /// The files that signed a wheel's old `RECORD`.
    pub dropped_signatures: Vec<Name>,
}

impl Diff {
    pub(super) fn of(draft: &Draft) -> Self {
        let mut diff = Self::default();
        for (path, planned) in draft.target().planned() {
            if let Planned::Link(target) = planned {
                diff.changes.push(FileChange {
                    path: path.clone(),
                    link_to: Some(target.clone()),
                    ..FileChange::default()
                });
            } else if let Some(change) = file_change(draft, path) {
                diff.changes.push(change);
                if !draft.files()[path].edits.is_empty() {
                    diff.broken_seals
                        .extend(app::sealed_around(draft.target(), path));
                }
            }
        }
        diff.broken_seals.sort_by(|a, b| b.cmp(a));
        diff.broken_seals.dedup();
        diff
    }
}

fn file_change(draft: &Draft, path: &Name) -> Option<FileChange> {
    let plan = draft.files().get(path)?;
    let before = draft.machine().binary(&plan.origin).ok()?;
    let after = draft
        .machine()
        .binary(&draft.target().file(path, Case::Exact)?)
        .ok()?;
    let mut notes: Vec<ChangeNote> = plan.edits.iter().filter_map(note_for).collect();
    if plan.voids_certificate {
        notes.push(ChangeNote::CertificateReplaced);
    }
    notes.dedup();
    Some(FileChange {
        path: path.clone(),
        copy_of: (plan.origin.path != *path).then(|| plan.origin.path.clone()),
        link_to: None,
        removed: surplus(&before, &after),
        added: surplus(&after, &before),
        notes,
    })
}

fn note_for(edit: &Edit) -> Option<ChangeNote> {
    match edit {
        Edit::TrimCommands => Some(ChangeNote::CommandsTrimmed),
        Edit::DropOptionalCommands => Some(ChangeNote::OptionalCommandsDropped),
        Edit::RehashHeader => Some(ChangeNote::HeaderRehashed),
        Edit::Resign => Some(ChangeNote::Resigned),
        Edit::AlignSegments => Some(ChangeNote::SegmentsAligned),
        _ => None,
    }
}

fn lines(image: &Image) -> Vec<Line> {
    let own_name_tag = if image.format() == Format::MachO {
        "LC_ID_DYLIB"
    } else {
        "DT_SONAME"
    };
    let all = (image.install_name.iter().map(|name| (own_name_tag, name)))
        .chain(
            image
                .dependencies
                .iter()
                .map(|dependency| (image.format().dependency_tag(), &dependency.name)),
        )
        .chain(image.rpaths.iter().map(|rpath| (image.rpath_tag(), rpath)));
    all.map(|(command, value)| Line {
        command,
        value: value.clone(),
    })
    .collect()
}

/// The lines that a slice of `these` has more often than the same slice of `those`.
fn surplus(these: &Binary, those: &Binary) -> Vec<Line> {
    let mut surplus = Vec::new();
    for (these, those) in these.images.iter().zip(&those.images) {
        let mut unmatched = lines(those);
        for line in lines(these) {
            match unmatched.iter().position(|other| *other == line) {
                Some(index) => drop(unmatched.remove(index)),
                None => surplus.push(line),
            }
        }
    }
    let mut seen = HashSet::default();
    surplus.retain(|line| seen.insert(line.clone()));
    surplus
}
