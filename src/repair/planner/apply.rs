//! Making changes in the draft, as far as the user's consent goes.

use foldhash::{HashMap, HashSet};

use super::Constraints;
use crate::model::{Change, Edit, EditError, Name, Obstacle};
use crate::repair::Draft;
use crate::repair::room::Room;

/// A change that comes twice is made once. Consent is asked at once, so that another remedy can be tried.
pub fn apply<'c>(
    draft: &mut Draft,
    constraints: Constraints,
    changes: impl Iterator<Item = &'c Change>,
    room: Room,
) -> Result<(), Obstacle> {
    let consent = constraints.consent;
    let (mut seen, mut paths) = (HashSet::default(), Vec::new());
    let mut edits: HashMap<&Name, Vec<Edit>> = HashMap::default();
    for change in changes.filter(|change| seen.insert(*change)) {
        match change {
            Change::Link { path, .. } if !constraints.makes_links => {
                return Err(Obstacle::NeedsLink(path.clone()));
            }
            Change::Link { path, target } => {
                draft.link(path, target.clone());
                consent.allows(draft, path)?;
            }
            Change::Edit { file, edit } => {
                paths.extend((!edits.contains_key(file)).then_some(file));
                edits.entry(file).or_default().push(edit.clone());
            }
        }
    }
    for file in paths {
        let mut edits = edits.remove(file).unwrap_or_default();
        edits.extend(room.edits(draft.machine(), consent, file, &edits));
        let more_room_possible = !(consent.drop_build_rpaths && consent.drop_optional_commands);
        draft.edit(file, &edits).map_err(|error| Obstacle::Edit {
            file: file.leaf(),
            error,
            more_room_possible,
        })?;
        consent.allows(draft, file)?;
    }
    Ok(())
}

pub fn is_lack_of_room(obstacle: &Obstacle) -> bool {
    matches!(
        obstacle,
        Obstacle::Edit {
            error: EditError::NoRoom { .. },
            ..
        }
    )
}

/// A library that lies outside `--root` is of no use to a file inside it.
pub fn check_reach(draft: &Draft, subject: &Name, library: Option<&Name>) -> Result<(), Obstacle> {
    let target = draft.target();
    match library
        .filter(|library| target.is_outside_root(library) && !target.is_outside_root(subject))
    {
        Some(library) => Err(Obstacle::OutsideRoot(library.clone())),
        None => Ok(()),
    }
}
