//! Chooses one remedy for each of several goals whose best remedies change the same file. A *goal*
//! is a problem to fix. Here it is just the list of its remedies, best first, and a *combination*
//! is a list with one remedy for each goal.

use std::mem::discriminant;

use foldhash::{HashMap, HashSet};

use super::batch::{ReplacedRpaths, library_dir, main_path};
use crate::model::{Change, Edit, Name, Remedy};

/// The combinations worth trying, in order, given the remedies of each goal. A single goal gets
/// each of its remedies. Several goals would have too many combinations, so only the remedies for
/// the best library of each count, and three combinations are tried: the best remedies, those that
/// need the least header space, and those that change another file or create a link.
pub fn combinations<'r>(goals: &[&[&'r Remedy]]) -> Vec<Vec<&'r Remedy>> {
    if let [remedies] = goals {
        return remedies.iter().map(|&remedy| vec![remedy]).collect();
    }
    // The file that the first goal's best remedy changes, as do those of all the others.
    let file = main_path(goals[0][0]);
    let (mut all, mut in_file, mut elsewhere) = (Vec::new(), Vec::new(), Vec::new());
    for remedies in goals {
        let mut for_best_library = remedies.to_vec();
        for_best_library.retain(|remedy| remedy.library == remedies[0].library);
        let (same_file, other) = for_best_library
            .iter()
            .partition(|remedy| remedy.changes.iter().all(|change| change.path() == file));
        all.push(for_best_library);
        in_file.push(same_file);
        elsewhere.push(other);
    }
    let combinations = [
        first_compatible(&all),
        least_header_growth(&in_file),
        first_compatible(&elsewhere),
    ];
    combinations.into_iter().flatten().collect()
}

/// The first remedy of each goal that does not conflict with those chosen before it.
fn first_compatible<'r>(goals: &[Vec<&'r Remedy>]) -> Option<Vec<&'r Remedy>> {
    let mut replaced = ReplacedRpaths::default();
    let choices = goals.iter().map(|remedies| remedies.iter().copied());
    Option::from_iter(choices.map(|mut remedies| remedies.find(|it| replaced.try_add(it))))
}

/// The combination that grows the header least. The libraries of one directory can share an rpath,
/// so they all get the same kind of remedy.
fn least_header_growth<'r>(goals: &[Vec<&'r Remedy>]) -> Option<Vec<&'r Remedy>> {
    let mut by_dir: HashMap<Option<Name>, Vec<usize>> = HashMap::default();
    for (index, remedies) in goals.iter().enumerate() {
        let dir = library_dir(remedies.first()?);
        by_dir.entry(dir).or_default().push(index);
    }
    let mut groups: Vec<Vec<usize>> = by_dir.into_values().collect();
    groups.sort();
    let (mut chosen, mut replaced) = (vec![None; goals.len()], ReplacedRpaths::default());
    for group in groups {
        // One candidate for each kind of remedy that every goal of the group has.
        let mut candidates: Vec<Vec<&Remedy>> = Vec::new();
        for example in &goals[group[0]] {
            let alike = group.iter().map(|&at| same_kind_as(example, &goals[at]));
            candidates.extend(alike.collect::<Option<Vec<_>>>());
        }
        candidates.sort_by_cached_key(|remedies| header_growth(remedies));
        let smallest = candidates
            .into_iter()
            .find(|remedies| remedies.iter().all(|remedy| replaced.try_add(remedy)))?;
        for (index, remedy) in group.into_iter().zip(smallest) {
            chosen[index] = Some(remedy);
        }
    }
    chosen.into_iter().collect()
}

/// The first of `remedies` that makes the same kinds of change as `example`. Where a path has two
/// spellings, the first is the more robust.
fn same_kind_as<'r>(example: &Remedy, remedies: &[&'r Remedy]) -> Option<&'r Remedy> {
    let kind = |change: &Change| match change {
        Change::Edit { edit, .. } => Some(discriminant(edit)),
        Change::Link { .. } => None,
    };
    remedies.iter().copied().find(|remedy| {
        let kinds = remedy.changes.iter().map(kind);
        kinds.eq(example.changes.iter().map(kind))
    })
}

/// Roughly how many bytes the remedies add to a header.
fn header_growth(remedies: &[&Remedy]) -> isize {
    // The size of an LC_RPATH command without its path, with typical padding.
    const RPATH_OVERHEAD: isize = 16;
    let changes: HashSet<&Change> = remedies.iter().flat_map(|remedy| &remedy.changes).collect();
    let len = |name: &Name| name.len() as isize;
    let mut growth = 0;
    for change in changes {
        let Change::Edit { edit, .. } = change else {
            continue;
        };
        growth += match edit {
            Edit::ChangeRpath { old, new } | Edit::ChangeDependency { old, new } => {
                len(new) - len(old)
            }
            Edit::AddRpath(new) => RPATH_OVERHEAD + len(new),
            Edit::DeleteRpath(old) => -RPATH_OVERHEAD - len(old),
            _ => 0,
        };
    }
    growth
}
