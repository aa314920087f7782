//! Chooses one remedy for each of several goals whose best remedies change the same file. A *goal*
//! is a problem with the remedies that are left for it, best first; see the parent module.

use std::mem::discriminant;

use foldhash::{HashMap, HashSet};

use super::batch::{ReplacedRpaths, library_dir};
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
    let file = goals[0][0].changes[0].path();
    let (mut all, mut in_file, mut elsewhere) = (Vec::new(), Vec::new(), Vec::new());
    for remedies in goals {
        let mut for_best = remedies.to_vec();
        for_best.retain(|remedy| remedy.library == remedies[0].library);
        let (same_file, other) = for_best
            .iter()
            .partition(|remedy| remedy.changes.iter().all(|change| change.path() == file));
        all.push(for_best);
        in_file.push(same_file);
        elsewhere.push(other);
    }
    let combinations = [
        first_compatible(&all),
        smallest(&in_file),
        first_compatible(&elsewhere),
    ];
    combinations.into_iter().flatten().collect()
}

/// The first remedy of each goal that does not conflict with those chosen before it.
fn first_compatible<'r>(goals: &[Vec<&'r Remedy>]) -> Option<Vec<&'r Remedy>> {
    let mut replaced = ReplacedRpaths::default();
    goals
        .iter()
        .map(|remedies| remedies.iter().copied().find(|one| replaced.try_add(one)))
        .collect()
}

/// The combination that grows the header least. The libraries of one directory can share an rpath,
/// so they all get the same kind of remedy.
fn smallest<'r>(goals: &[Vec<&'r Remedy>]) -> Option<Vec<&'r Remedy>> {
    let mut by_dir: HashMap<Option<Name>, Vec<usize>> = HashMap::default();
    for (index, remedies) in goals.iter().enumerate() {
        let dir = library_dir(remedies.first()?);
        by_dir.entry(dir).or_default().push(index);
    }
    let mut groups: Vec<Vec<usize>> = by_dir.into_values().collect();
    groups.sort();
    let (mut chosen, mut replaced) = (vec![None; goals.len()], ReplacedRpaths::default());
    for group in groups {
        let mut options: Vec<Vec<&Remedy>> = Vec::new();
        for model in &goals[group[0]] {
            let alike = group
                .iter()
                .map(|&index| same_kind_as(model, &goals[index]));
            options.extend(alike.collect::<Option<Vec<_>>>());
        }
        options.sort_by_cached_key(|option| header_growth(option));
        let option = options
            .into_iter()
            .find(|option| option.iter().all(|remedy| replaced.try_add(remedy)))?;
        for (index, remedy) in group.into_iter().zip(option) {
            chosen[index] = Some(remedy);
        }
    }
    chosen.into_iter().collect()
}

/// The first of `remedies` that makes the same kinds of change as `model`. Where a path has two
/// spellings, the first is the more robust.
fn same_kind_as<'r>(model: &Remedy, remedies: &[&'r Remedy]) -> Option<&'r Remedy> {
    let kind = |change: &Change| match change {
        Change::Edit { edit, .. } => Some(discriminant(edit)),
        Change::Link { .. } => None,
    };
    remedies.iter().copied().find(|remedy| {
        remedy
            .changes
            .iter()
            .map(kind)
            .eq(model.changes.iter().map(kind))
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
