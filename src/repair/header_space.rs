//! Frees space in a Mach-O header, for an edit that does not fit in its padding.

use super::Consent;
use crate::loader::Machine;
use crate::model::{Edit, Name};
use crate::package::{builds, managers};

/// How much to remove from a header, from harmless steps to those that need consent. Each level
/// includes the ones before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SpaceSaving {
    None,
    /// Trim the unused bytes of load commands, and drop repeated rpaths.
    Trim,
    DropBuildRpaths,
    DropOptionalCommands,
}

impl SpaceSaving {
    pub const ALL: [Self; 4] = [
        Self::None,
        Self::Trim,
        Self::DropBuildRpaths,
        Self::DropOptionalCommands,
    ];

    /// The edits that free this much space in `file`. An rpath that the `wanted` edits add is kept.
    pub fn edits(
        self,
        machine: &Machine,
        consent: &Consent,
        file: &Name,
        wanted: &[Edit],
    ) -> Vec<Edit> {
        let mut edits = Vec::new();
        if self >= Self::Trim {
            edits.extend([Edit::TrimCommands, Edit::DropRepeatedRpaths]);
        }
        if self >= Self::DropBuildRpaths && consent.drop_build_rpaths {
            let mut rpaths = build_rpaths(machine, file);
            rpaths.retain(|rpath| !wanted.iter().any(|edit| adds(edit, rpath)));
            edits.extend(rpaths.into_iter().map(Edit::DeleteRpath));
        }
        if self >= Self::DropOptionalCommands && consent.drop_optional_commands {
            edits.push(Edit::DropOptionalCommands);
        }
        edits
    }
}

fn adds(edit: &Edit, rpath: &Name) -> bool {
    matches!(edit, Edit::AddRpath(new) | Edit::ChangeRpath { new, .. } if new == rpath)
}

/// The absolute rpaths that point into a build tree, or to a directory that does not exist and that
/// no package manager would create.
fn build_rpaths(machine: &Machine, file: &Name) -> Vec<Name> {
    let Ok(subject) = machine.subject(file) else {
        return Vec::new();
    };
    let images = subject.binary.images.iter();
    let mut rpaths: Vec<Name> = images.flat_map(|image| image.rpaths.clone()).collect();
    rpaths.retain(|rpath| {
        let is_dead = machine.target.dir(rpath).is_none() && managers::manager_of(rpath).is_none();
        rpath.is_absolute()
            && !subject.loader().is_system(rpath)
            && (is_dead || builds::looks_like_build_path(rpath))
    });
    rpaths
}
