//! A draft as a diff of load commands.

use foldhash::HashSet;

use super::{Draft, broken_seals};
use crate::model::{Binary, Edit, FileChange, Format, Line, Name};
use crate::target::{Case, Planned};

fn lines(binary: &Binary) -> Vec<Vec<Line>> {
    let (own_name, needs) = match binary.format() {
        Format::MachO => ("LC_ID_DYLIB", "LC_LOAD_DYLIB"),
        Format::Elf => ("DT_SONAME", "DT_NEEDED"),
    };
    let line = |command| {
        move |value: &Name| Line {
            command,
            value: value.clone(),
        }
    };
    let slices = binary.images.iter().map(|image| {
        let dependencies = image
            .dependencies
            .iter()
            .map(|dependency| &dependency.name)
            .map(line(needs));
        let rpaths = image.rpaths.iter().map(line(image.rpath_label()));
        image
            .install_name
            .iter()
            .map(line(own_name))
            .chain(dependencies)
            .chain(rpaths)
            .collect()
    });
    slices.collect()
}

/// The lines that a slice of `these` has more often than the same slice of `those`.
fn surplus(these: &[Vec<Line>], those: &[Vec<Line>]) -> Vec<Line> {
    let mut surplus = Vec::new();
    for (these, those) in these.iter().zip(those) {
        let mut unmatched: Vec<&Line> = those.iter().collect();
        let mut is_matched = |line: &Line| {
            unmatched
                .iter()
                .position(|other| *other == line)
                .map(|at| unmatched.remove(at))
                .is_some()
        };
        surplus.extend(these.iter().filter(|line| !is_matched(line)).cloned());
    }
    let mut seen = HashSet::default();
    surplus.retain(|line| seen.insert(line.clone()));
    surplus
}

impl Draft<'_> {
    /// The links that are made, and the binaries that are edited or copied. The rest of a copied tree is left out.
    pub fn changes(&self) -> Vec<FileChange> {
        let describe = |(path, planned): (&Name, &Planned)| match planned {
            Planned::Folder | Planned::CopiedFolder(_) => None,
            Planned::Link(target) => Some(FileChange {
                path: path.clone(),
                link_to: Some(target.clone()),
                ..FileChange::default()
            }),
            Planned::File { .. } => self.file_change(path),
        };
        self.machine.target.planned().filter_map(describe).collect()
    }

    fn file_change(&self, path: &Name) -> Option<FileChange> {
        let plan = self.files.get(path)?;
        let before = self.machine.binary(&plan.origin).ok()?;
        let after = self
            .machine
            .binary(&self.machine.target.file(path, Case::Exact)?)
            .ok()?;
        let (old, new) = (lines(&before), lines(&after));
        let note = |edit: &Edit| match edit {
            Edit::TrimCommands => Some("oversized load commands are trimmed, to make room"),
            Edit::DropOptionalCommands => {
                Some("LC_SOURCE_VERSION and an empty LC_DATA_IN_CODE are dropped, to make room")
            }
            Edit::RehashHeader => Some("the signature's hashes of the header are renewed"),
            Edit::Resign => Some("it is signed again, ad hoc, as it is now"),
            Edit::AlignSegments => Some("its segments are aligned for every glibc"),
            _ => None,
        };
        let voided = plan
            .voids_certificate
            .then_some("its certificate's signature is replaced by an ad-hoc one");
        let mut notes: Vec<String> = plan
            .edits
            .iter()
            .filter_map(note)
            .chain(voided)
            .map(String::from)
            .collect();
        notes.dedup();
        let copy_of = (plan.origin.path != *path).then(|| plan.origin.path.clone());
        Some(FileChange {
            path: path.clone(),
            copy_of,
            link_to: None,
            removed: surplus(&old, &new),
            added: surplus(&new, &old),
            notes,
        })
    }

    /// The signed bundles around what changes, innermost first.
    pub fn broken_seals(&self) -> Vec<Name> {
        let target = &self.machine.target;
        let changed = self.changes().into_iter().filter(|change| {
            let is_plain_copy = change.copy_of.is_some()
                && self
                    .files
                    .get(&change.path)
                    .is_some_and(|plan| plan.edits.is_empty());
            !is_plain_copy && change.link_to.is_none()
        });
        let mut seals: Vec<Name> = changed
            .flat_map(|change| broken_seals(target, &change.path))
            .collect();
        seals.sort_by(|a, b| b.cmp(a));
        seals.dedup();
        seals
    }
}
