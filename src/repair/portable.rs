//! `fix --portable`: takes the building machine's names out of a folder. The planner then leads each file to the
//! folder's own libraries.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Consent, Draft};
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Inventory};
use crate::loader::{self, Anchor, Machine, Subject};
use crate::model::{Edge, Edit, Graph, Kind, Name, Obstacle, Process, Rule};
use crate::package::folders;
use crate::target::{Case, Target};

/// What an rpath is good for today.
#[derive(Default)]
struct RpathUse {
    /// It is the way to a library that users supply.
    leads_to_excluded: bool,
    /// The folders with the shipped copies of the libraries that were looked for through it. Without a way there, the
    /// system's copies would be loaded instead, and nothing would show it.
    shipped_in: BTreeSet<Name>,
}

/// By the file that holds each rpath, and its text.
type RpathUses = HashMap<(Name, Name), RpathUse>;

/// The folder's libraries, by the file names that they answer to.
type Libraries<'a> = HashMap<Name, Vec<&'a Subject>>;

pub fn cut_ties(
    draft: &mut Draft,
    scope: &Scope,
    consent: &Consent,
    process: &Process,
    inventory: &Inventory,
) -> Result<(), Obstacle> {
    let uses = rpath_uses(draft.machine(), scope, process, inventory);
    let renamings: Vec<_> = inventory
        .binaries
        .iter()
        .map(|subject| renaming(draft.target(), subject))
        .collect();
    // Where two libraries had one name, the planner has to choose between them.
    let mut new_names: HashMap<&Name, Option<&Name>> = HashMap::default();
    for (old, new) in renamings.iter().flatten() {
        new_names
            .entry(old)
            .and_modify(|name| *name = name.filter(|name| *name == new))
            .or_insert(Some(new));
    }
    for (subject, renaming) in inventory.binaries.iter().zip(&renamings) {
        let mut renames = Vec::from_iter(
            renaming
                .iter()
                .map(|(_, new)| Edit::SetInstallName(new.clone())),
        );
        for old in subject
            .binary
            .images
            .iter()
            .flat_map(|image| &image.dependencies)
            .map(|needed| &needed.name)
        {
            let new = new_names.get(old).copied().flatten();
            renames.extend(new.map(|new| Edit::ChangeDependency {
                old: old.clone(),
                new: new.clone(),
            }));
        }
        let (path, mut replacements, mut deletions) = (&subject.file.path, Vec::new(), Vec::new());
        for rpath in subject.binary.images.iter().flat_map(|image| &image.rpaths) {
            let used = uses.get(&(path.clone(), rpath.clone()));
            if !survives_move(draft.target(), scope, subject, rpath)
                && !used.is_some_and(|used| used.leads_to_excluded)
            {
                replacements.extend(replacement(subject, rpath, used));
                deletions.push(Edit::DeleteRpath(rpath.clone()));
            }
        }
        if renames.is_empty() && deletions.is_empty() {
            continue;
        }
        consent.allows_changing(draft.target(), subject.loader(), path)?;
        // Where the new rpaths do not fit, the planner looks for shorter ways.
        draft
            .edit(path, &[replacements, renames.clone()].concat())
            .or_else(|_| draft.edit(path, &[deletions, renames].concat()))
            .map_err(|error| Obstacle::Edit {
                file: path.clone(),
                error,
                more_room_possible: false,
            })?;
    }
    consent.allows_signatures(draft)
}

fn survives_move(target: &Target, scope: &Scope, subject: &Subject, rpath: &Name) -> bool {
    let (loader, folder) = (subject.loader(), subject.file.path.parent());
    match loader.anchor(rpath) {
        Anchor::Absolute => loader.is_system(&rpath.normalized()),
        // Only the host knows where this leads.
        Anchor::ExecutablesFolder(_) if subject.binary.kind() != Kind::Executable => true,
        Anchor::OwnFolder(way) | Anchor::ExecutablesFolder(way) => {
            let end = target.lookup(&Name::concat(&[&folder, way]), Case::Exact);
            scope
                .trees
                .iter()
                .any(|tree| folders::stays_inside(tree, &folder, way))
                && end.is_ok_and(|end| scope.holds(&end.path))
        }
        Anchor::Rpaths | Anchor::WorkingDirectory => false,
    }
}

/// The edits that put the folders of the tree in the place of an rpath that has to go.
fn replacement(subject: &Subject, old: &Name, used: Option<&RpathUse>) -> Vec<Edit> {
    let folders = used.iter().flat_map(|used| &used.shipped_in);
    let mut rpaths = folders.map(|folder| {
        subject
            .loader()
            .relative_spelling(&subject.file.path.parent(), folder)
    });
    let first = rpaths.next().map_or_else(
        || Edit::DeleteRpath(old.clone()),
        |new| Edit::ChangeRpath {
            old: old.clone(),
            new,
        },
    );
    std::iter::once(first)
        .chain(rpaths.map(Edit::AddRpath))
        .collect()
}

fn rpath_uses(
    machine: &Machine,
    scope: &Scope,
    process: &Process,
    inventory: &Inventory,
) -> RpathUses {
    let mut libraries = Libraries::default();
    for subject in inventory
        .binaries
        .iter()
        .filter(|subject| subject.binary.kind() == Kind::Library)
    {
        let leaves: BTreeSet<Name> = subject
            .install_name()
            .into_iter()
            .chain([&subject.file.path])
            .map(Name::leaf)
            .collect();
        leaves
            .into_iter()
            .for_each(|leaf| libraries.entry(leaf).or_default().push(subject));
    }
    let mut uses = RpathUses::default();
    let process = Process {
        env: Vec::new(),
        ..process.without_symbols()
    };
    audit::for_each_load(machine, &process, inventory, |loads| {
        for (_, graph) in &loads {
            for edge in graph.edges.iter().filter(|edge| !edge.failed()) {
                // The last rpath that was tried is the winner, or stands nearest to it in the search.
                let Some(last) = edge
                    .tried
                    .iter()
                    .rfind(|attempt| matches!(attempt.rule, Rule::Rpath { .. }))
                else {
                    continue;
                };
                let Rule::Rpath { owner, entry } = &last.rule else {
                    continue;
                };
                let used = uses
                    .entry((graph.nodes[*owner].path.clone(), entry.clone()))
                    .or_default();
                if scope.excludes(&edge.dependency.name) {
                    used.leads_to_excluded |= last.outcome.is_accepted();
                } else {
                    used.shipped_in.extend(shipped_folder(
                        &machine.target,
                        scope,
                        graph,
                        edge,
                        &libraries,
                    ));
                }
            }
        }
    });
    uses
}

/// The one folder of the tree in which a search would find the library of a dependency that resolves.
fn shipped_folder(
    target: &Target,
    scope: &Scope,
    graph: &Graph,
    edge: &Edge,
    libraries: &Libraries,
) -> Option<Name> {
    let (loader, name) = (loader::for_graph(graph), &edge.dependency.name);
    let tail = loader.rpath_tail(name)?;
    if scope.holds(&graph.nodes[edge.resolved?].path) {
        return target
            .folder(&edge.winner()?.path.before(tail)?)
            .filter(|folder| scope.holds(folder));
    }
    if loader.is_part_of_runtime(name) {
        return None;
    }
    let copies = libraries
        .get(&name.leaf())?
        .iter()
        .filter(|copy| copy.binary.archs().contains(&graph.context.arch));
    let [folder] = &copies
        .map(|copy| copy.file.path.parent())
        .collect::<Vec<_>>()[..]
    else {
        return None;
    };
    target
        .file(&folder.join(tail), Case::Exact)
        .map(|_| folder.clone())
}

/// A library's old and new install name, unless a search of its folder would find it by the old one.
fn renaming(target: &Target, subject: &Subject) -> Option<(Name, Name)> {
    let (loader, path) = (subject.loader(), &subject.file.path);
    let old = subject
        .install_name()
        .filter(|_| subject.binary.kind() == Kind::Library)?;
    let found = loader
        .rpath_tail(old)
        .and_then(|tail| target.file(&path.parent().join(Name::new(tail).leaf()), Case::Exact));
    found
        .is_none_or(|found| found.path != *path)
        .then(|| (old.clone(), loader.searched_name(&loader.search_tail(path))))
}
