//! One remedy for each of many faults whose first remedies change the same file.

use std::mem::discriminant;

use foldhash::{HashMap, HashSet};

use crate::model::{Change, Edit, Name, Remedy};

/// The ways to choose, in the order in which they are tried.
#[derive(Clone, Copy)]
pub enum Choice {
    First,
    /// Those that take the least room in the file's header.
    Smallest,
    /// Those that change another file, or make a link.
    Elsewhere,
}

impl Choice {
    pub const ALL: [Self; 3] = [Self::First, Self::Smallest, Self::Elsewhere];

    /// `offers` has the remedies of each fault. `None` if one of them has none of this kind.
    pub fn among<'r>(self, offers: &[&'r [Remedy]]) -> Option<Vec<&'r Remedy>> {
        let file = offers.first()?[0].changes[0].path();
        let is_in_file =
            |remedy: &Remedy| remedy.changes.iter().all(|change| change.path() == file);
        let for_best = |all: &'r [Remedy]| {
            all.iter()
                .filter(move |remedy| remedy.library == all[0].library)
        };
        let mut replaced = Replaced::default();
        match self {
            Self::First => offers
                .iter()
                .map(|all| for_best(all).find(|remedy| replaced.admit(remedy)))
                .collect(),
            Self::Elsewhere => offers
                .iter()
                .map(|all| {
                    for_best(all).find(|remedy| !is_in_file(remedy) && replaced.admit(remedy))
                })
                .collect(),
            Self::Smallest => {
                let own = offers
                    .iter()
                    .map(|all| for_best(all).filter(|remedy| is_in_file(remedy)).collect());
                smallest(&own.collect::<Vec<_>>())
            }
        }
    }
}

/// What each rpath that is changed becomes. It can become only one thing.
#[derive(Default)]
struct Replaced<'r>(HashMap<(&'r Name, &'r Name), &'r Name>);

impl<'r> Replaced<'r> {
    fn admit(&mut self, remedy: &'r Remedy) -> bool {
        remedy.changes.iter().all(|change| match change {
            Change::Edit {
                file,
                edit: Edit::ChangeRpath { old, new },
            } => *self.0.entry((file, old)).or_insert(new) == new,
            _ => true,
        })
    }
}

/// The libraries of one directory can share an rpath, so they all take the same kind of remedy.
fn smallest<'r>(offers: &[Vec<&'r Remedy>]) -> Option<Vec<&'r Remedy>> {
    let mut by_dir: HashMap<Option<Name>, Vec<usize>> = HashMap::default();
    let mut dirs = Vec::new();
    for (index, own) in offers.iter().enumerate() {
        let dir = own.first()?.library.as_ref().map(Name::parent);
        dirs.extend((!by_dir.contains_key(&dir)).then(|| dir.clone()));
        by_dir.entry(dir).or_default().push(index);
    }
    let (mut chosen, mut replaced) = (vec![None; offers.len()], Replaced::default());
    for members in dirs.iter().map(|dir| &by_dir[dir]) {
        let all_like = |model: &&Remedy| -> Option<Vec<&'r Remedy>> {
            members
                .iter()
                .map(|&index| {
                    offers[index]
                        .iter()
                        .copied()
                        .find(|remedy| is_same_kind(remedy, model))
                })
                .collect()
        };
        let mut ways: Vec<Vec<&Remedy>> = offers[members[0]].iter().filter_map(all_like).collect();
        ways.sort_by_cached_key(|way| growth(way));
        let way = ways
            .into_iter()
            .find(|way| way.iter().all(|remedy| replaced.admit(remedy)))?;
        members
            .iter()
            .zip(way)
            .for_each(|(&index, remedy)| chosen[index] = Some(remedy));
    }
    chosen.into_iter().collect()
}

/// Of two spellings of a path the first counts, which is the more lasting.
fn is_same_kind(one: &Remedy, other: &Remedy) -> bool {
    let kind = |change: &Change| match change {
        Change::Edit { edit, .. } => Some(discriminant(edit)),
        Change::Link { .. } => None,
    };
    one.changes
        .iter()
        .map(kind)
        .eq(other.changes.iter().map(kind))
}

/// About how many bytes a header grows by.
fn growth(remedies: &[&Remedy]) -> isize {
    const RPATH_FIELDS: isize = 16;
    let changes: HashSet<&Change> = remedies.iter().flat_map(|remedy| &remedy.changes).collect();
    let len = |name: &Name| name.len() as isize;
    let of_change = |change: &Change| match change {
        Change::Edit {
            edit: Edit::ChangeRpath { old, new } | Edit::ChangeDependency { old, new },
            ..
        } => len(new) - len(old),
        Change::Edit {
            edit: Edit::AddRpath(new),
            ..
        } => RPATH_FIELDS + len(new),
        Change::Edit {
            edit: Edit::DeleteRpath(old),
            ..
        } => -RPATH_FIELDS - len(old),
        _ => 0,
    };
    changes.into_iter().map(of_change).sum()
}
