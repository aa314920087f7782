//! Making room in a Mach-O header, for an edit that does not fit.

use super::Consent;
use crate::loader::Machine;
use crate::model::{Edit, Name};
use crate::package::{builds, managers};

/// From the harmless to what needs consent. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    AsItIs,
    Trimmed,
    WithoutBuildRpaths,
    WithoutOptionalCommands,
}

impl Room {
    pub const ALL: [Self; 4] = [
        Self::AsItIs,
        Self::Trimmed,
        Self::WithoutBuildRpaths,
        Self::WithoutOptionalCommands,
    ];

    /// The edits that make this much room in `file`, for the `wanted` ones.
    pub fn edits(
        self,
        machine: &Machine,
        consent: &Consent,
        file: &Name,
        wanted: &[Edit],
    ) -> Vec<Edit> {
        let mut edits = Vec::new();
        if self >= Self::Trimmed {
            edits.extend([Edit::TrimCommands, Edit::DropRepeatedRpaths]);
        }
        if self >= Self::WithoutBuildRpaths && consent.drop_build_rpaths {
            let rpaths = build_rpaths(machine, file)
                .into_iter()
                .filter(|rpath| !wanted.iter().any(|edit| adds(edit, rpath)));
            edits.extend(rpaths.map(Edit::DeleteRpath));
        }
        if self >= Self::WithoutOptionalCommands && consent.drop_optional_commands {
            edits.push(Edit::DropOptionalCommands);
        }
        edits
    }
}

fn adds(edit: &Edit, rpath: &Name) -> bool {
    matches!(edit, Edit::AddRpath(new) | Edit::ChangeRpath { new, .. } if new == rpath)
}

/// The absolute rpaths that point into a build, or to a directory that neither exists nor could be installed.
fn build_rpaths(machine: &Machine, file: &Name) -> Vec<Name> {
    let Ok(subject) = machine.subject(file) else {
        return Vec::new();
    };
    let mut rpaths: Vec<Name> = subject
        .binary
        .images
        .iter()
        .flat_map(|image| image.rpaths.clone())
        .collect();
    rpaths.retain(|rpath| {
        let is_dead = machine.target.dir(rpath).is_none() && managers::manager_of(rpath).is_none();
        rpath.is_absolute()
            && !subject.loader().is_system(rpath)
            && (is_dead || builds::looks_like_build_path(rpath))
    });
    rpaths
}
