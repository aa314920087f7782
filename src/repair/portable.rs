//! `fix --portable`: takes the building machine's names out of a folder. The planner then leads each file to the
//! folder's own libraries.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Consent, Draft};
use crate::diagnose::audit::{self, Inventory, stays_inside};
use crate::diagnose::{Scope, owner_of, relative_spelling};
use crate::loader::{self, Machine, Subject};
use crate::model::{Edge, Edit, Format, Graph, Kind, Name, Process, Rule};
use crate::target::{Case, Target};

pub fn cut_ties(
    draft: &mut Draft,
    scope: &Scope,
    consent: &Consent,
    process: &Process,
    inventory: &Inventory,
) -> Result<(), String> {
    let uses = rpath_uses(draft.machine, scope, process, inventory);
    let renamings: Vec<_> = inventory
        .binaries
        .iter()
        .map(|subject| renaming(&draft.machine.target, subject))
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
        let path = &subject.file.path;
        let mut edits = Vec::new();
        edits.extend(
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
            edits.extend(new.map(|new| Edit::ChangeDependency {
                old: old.clone(),
                new: new.clone(),
            }));
        }
        let cuts = rpath_cuts(&draft.machine.target, scope, subject, &uses);
        if edits.is_empty() && cuts.is_empty() {
            continue;
        }
        if loader::is_system(subject.binary.format(), path) {
            return Err(format!("{path} belongs to the system"));
        }
        if let Some(manager) =
            owner_of(&draft.machine.target, path).filter(|_| !consent.edit_managed)
        {
            return Err(format!(
                "{path} belongs to {manager}; --edit-managed allows changing it"
            ));
        }
        // Where the new rpaths do not fit, the planner looks for shorter ways.
        let deletions = cuts
            .iter()
            .map(|(old, _)| Edit::DeleteRpath((*old).clone()))
            .collect();
        draft
            .edit(
                path,
                &[replacements(subject, &cuts), edits.clone()].concat(),
            )
            .or_else(|_| draft.edit(path, &[deletions, edits].concat()))
            .map_err(|error| format!("{path} {error}"))?;
    }
    draft.check_certificates(consent)
}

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

fn rpath_uses(
    machine: &Machine,
    scope: &Scope,
    process: &Process,
    inventory: &Inventory,
) -> RpathUses {
    let mut uses = RpathUses::default();
    let process = Process {
        check_symbols: false,
        env: Vec::new(),
        ..process.clone()
    };
    let mut libraries: HashMap<Name, Vec<&Subject>> = HashMap::default();
    for subject in inventory
        .binaries
        .iter()
        .filter(|subject| subject.binary.kind() == Kind::Library)
    {
        let names = subject.binary.images[0]
            .install_name
            .iter()
            .chain([&subject.file.path])
            .map(Name::leaf);
        names
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(|leaf| libraries.entry(leaf).or_default().push(subject));
    }
    audit::for_each_load(machine, &process, inventory, |loads| {
        for (_, graph) in &loads {
            for edge in graph.edges.iter().filter(|edge| !edge.failed()) {
                let is_excluded = scope.excludes(&edge.dependency.name);
                let folder = shipped_folder(machine, scope, graph, edge, &libraries)
                    .filter(|_| !is_excluded);
                let through_rpaths =
                    edge.tried
                        .iter()
                        .rev()
                        .filter_map(|attempt| match &attempt.rule {
                            Rule::Rpath { owner, entry } => {
                                Some((attempt, &graph.nodes[*owner].path, entry))
                            }
                            _ => None,
                        });
                // The last one tried is the winner, or stands nearest to it in the search.
                if let Some((attempt, owner, entry)) = { through_rpaths }.next() {
                    let rpath = uses.entry((owner.clone(), entry.clone())).or_default();
                    rpath.leads_to_excluded |= is_excluded && attempt.outcome.is_accepted();
                    rpath.shipped_in.extend(folder);
                }
            }
        }
    });
    uses
}

/// The one folder of the tree in which a search would find the library of a dependency that resolves.
fn shipped_folder(
    machine: &Machine,
    scope: &Scope,
    graph: &Graph,
    edge: &Edge,
    libraries: &HashMap<Name, Vec<&Subject>>,
) -> Option<Name> {
    let name = &edge.dependency.name;
    let tail = name.strip_prefix(b"@rpath/").unwrap_or(name);
    let winner = edge.winner()?;
    if scope.holds(&graph.nodes[edge.resolved?].path) {
        let folder = machine
            .target
            .folder(&Name::new(winner.path.strip_suffix(tail)?));
        return folder.filter(|folder| scope.holds(folder));
    }
    // A C library works only with its own loader.
    if loader::ldso::is_part_of_glibc(name) {
        return None;
    }
    let copies = libraries
        .get(&name.leaf())?
        .iter()
        .filter(|copy| copy.binary.archs().contains(&graph.context.arch));
    let folders: Vec<Name> = copies.map(|copy| copy.file.path.parent()).collect();
    let [folder] = &folders[..] else { return None };
    machine
        .target
        .file(&folder.join(tail), Case::Exact)
        .map(|_| folder.clone())
}

fn replacements(subject: &Subject, cuts: &[(&Name, Vec<&Name>)]) -> Vec<Edit> {
    let spell = |folder: &Name| {
        relative_spelling(subject.binary.format(), &subject.file.path.parent(), folder)
    };
    let mut edits = Vec::new();
    for (old, folders) in cuts {
        let old = (*old).clone();
        edits.push(match folders.first() {
            Some(first) => Edit::ChangeRpath {
                old,
                new: spell(first),
            },
            None => Edit::DeleteRpath(old),
        });
        edits.extend(
            folders
                .iter()
                .skip(1)
                .map(|folder| Edit::AddRpath(spell(folder))),
        );
    }
    edits
}

/// The rpaths that have to go, each with the folders of the tree that take its place.
fn rpath_cuts<'a>(
    target: &Target,
    scope: &Scope,
    subject: &'a Subject,
    uses: &'a RpathUses,
) -> Vec<(&'a Name, Vec<&'a Name>)> {
    let (path, format) = (&subject.file.path, subject.binary.format());
    let is_program = subject.binary.kind() == Kind::Executable;
    let leads_inside = |rest: &[u8]| {
        let end = target.lookup(&Name::concat(&[&path.parent(), rest]), Case::Exact);
        scope
            .trees
            .iter()
            .any(|tree| stays_inside(tree, &path.parent(), rest))
            && end.is_ok_and(|end| scope.holds(&end.path))
    };
    let lasts = |name: &Name| {
        let tokens: &[&str] = match format {
            Format::Elf => &["$ORIGIN", "${ORIGIN}"],
            Format::MachO if is_program => &["@loader_path", "@executable_path"],
            // Only the host knows where this leads.
            Format::MachO if name.is_under("@executable_path") => return true,
            Format::MachO => &["@loader_path"],
        };
        name.is_absolute() && loader::is_system(format, &name.normalized())
            || tokens
                .iter()
                .filter_map(|token| name.after(token))
                .any(leads_inside)
    };
    let rpaths = subject.binary.images.iter().flat_map(|image| &image.rpaths);
    let cut = |rpath: &'a Name| match uses.get(&(path.clone(), rpath.clone())) {
        Some(used) if used.leads_to_excluded => None,
        used => Some((
            rpath,
            used.iter().flat_map(|used| &used.shipped_in).collect(),
        )),
    };
    rpaths
        .filter(|rpath| !lasts(rpath))
        .filter_map(cut)
        .collect()
}

/// A library's old and new install name, unless a search of its folder would find it by the old one.
fn renaming(target: &Target, subject: &Subject) -> Option<(Name, Name)> {
    let path = &subject.file.path;
    let old = subject.binary.images[0]
        .install_name
        .as_ref()
        .filter(|_| subject.binary.kind() == Kind::Library)?;
    let (leaf, new) = match subject.binary.format() {
        Format::MachO => {
            let tail = loader::dyld::framework_tail(path).unwrap_or_else(|| path.leaf());
            (
                old.after("@rpath").map(|tail| Name::new(tail).leaf()),
                Name::from("@rpath").join(tail),
            )
        }
        Format::Elf => ((!old.contains(&b'/')).then(|| old.clone()), path.leaf()),
    };
    let found = leaf.and_then(|leaf| target.file(&path.parent().join(leaf), Case::Exact));
    found
        .is_none_or(|found| found.path != *path)
        .then(|| (old.clone(), new))
}
