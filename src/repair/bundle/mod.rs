//! `bundle`: copying outside libraries in, and rewriting every path so that the tree can be moved.

mod place;
mod resolve;
mod wheel;

use std::collections::BTreeMap;

use resolve::Member;
pub use wheel::pack_wheel;

use super::{Draft, Mark};
use crate::diagnose::audit::{self, Inventory};
use crate::diagnose::{Scope, layout, relative_spelling};
use crate::format::EditError;
use crate::loader::{self, dyld};
use crate::model::macho::SignatureFault;
use crate::model::*;
use crate::target::Entry;

pub struct Bundled {
    /// The audit of the result on a clean machine or, if a library cannot be had, the reasons.
    pub report: Report,
    pub is_proved: bool,
}

/// Leaves the plan in `draft` if it is proved, and nothing otherwise. `scope.trees` must be just the tree.
pub fn bundle(
    draft: &mut Draft,
    scope: &Scope,
    process: &Process,
    inventory: &Inventory,
) -> Result<Bundled, String> {
    let tree = &scope.trees[0];
    let links: Vec<(Name, Name)> = inventory
        .loose_links
        .iter()
        .filter(|(link, _)| !scope.excludes(link))
        .cloned()
        .collect();
    let linked = links
        .iter()
        .filter(|(_, end)| !end.is_under(tree))
        .filter_map(|(_, end)| draft.machine.subject(end).ok());
    let binaries = inventory.binaries.iter().cloned().chain(linked);
    let all = Inventory::of(
        binaries
            .filter(|file| file.binary.format() == Format::MachO)
            .collect(),
        Default::default(),
    );
    let elf_files = inventory
        .binaries
        .iter()
        .filter(|file| file.binary.format() == Format::Elf);
    let elf_files: Vec<Name> = elf_files.map(|file| file.file.path.clone()).collect();
    let loads = audit::loads(draft.machine, process, &all);
    let needs = resolve::needs(draft.machine, scope, loads);
    let mut failures = needs.failures.clone();
    if failures.is_empty() {
        let folder = place::library_folder(&draft.machine.target, tree, &needs);
        if !folder.is_under(tree) {
            return Err(format!(
                "its folder for libraries is a link to {folder}, outside it"
            ));
        }
        if draft
            .machine
            .target
            .entry(&folder)
            .is_ok_and(|entry| entry != Entry::Folder)
        {
            return Err(format!("{folder}, where libraries go, is not a folder"));
        }
        let clients = needs.members.iter().filter(|(_, member)| {
            member
                .renames
                .values()
                .any(|library| !library.is_under(tree))
        });
        if let Some(app) = clients
            .filter_map(|(path, _)| layout::package_of(path))
            .find(|app| app.parent().is_under(tree))
        {
            return Err(format!(
                "{app} must hold its own libraries; bundle it by itself first"
            ));
        }
        let places = place::copy_in(draft, scope, &folder, &needs, &links)?;
        for (link, end) in &links {
            let end = places.get(end).unwrap_or(end);
            if end != link {
                draft.link(link, end.relative_to(&link.parent()));
            }
        }
        // A library that an earlier run copied is rewritten as the member of the tree that it now is.
        for (old, member) in needs
            .members
            .iter()
            .filter(|(old, _)| places[*old] == **old || !needs.members.contains_key(&places[*old]))
        {
            let rewriter = Rewriter {
                tree,
                libraries: &folder,
                places: &places,
                old,
                new: &places[old],
                member,
            };
            failures.extend(rewriter.rewrite(draft).err().map(|failure| *failure));
        }
    }
    let mut report = match failures.is_empty() {
        true => prove(draft, scope, process, &elf_files),
        false => Report {
            verdict: Verdict::Fails,
            findings: failures,
            ..Report::default()
        },
    };
    report
        .findings
        .iter_mut()
        .for_each(Finding::withdraw_unproved_fixes);
    let is_proved = report.verdict != Verdict::Fails && report.is_complete();
    if !is_proved {
        draft.roll_back(Mark::default());
    }
    Ok(Bundled { report, is_proved })
}

fn prove(draft: &Draft, scope: &Scope, process: &Process, judged: &[Name]) -> Report {
    let tree = &scope.trees[0];
    let mut inventory = Inventory::of(audit::binaries_in(draft.machine, tree), Default::default());
    inventory.trees.push(tree.clone());
    // ELF files are not bundled, but they are judged, unless an app or a wheel for Macs merely carries them along.
    inventory
        .binaries
        .retain(|file| file.binary.format() == Format::MachO || judged.contains(&file.file.path));
    // What was listed before the copies were planned is out of date.
    let mut scope = Scope::within(scope.trees.clone(), scope.exclude.clone());
    scope.deep = true;
    audit::audit(draft.machine, process, &scope, &inventory, true).report
}

struct Rewriter<'a> {
    tree: &'a Name,
    /// The folder that copies go to.
    libraries: &'a Name,
    places: &'a BTreeMap<Name, Name>,
    old: &'a Name,
    new: &'a Name,
    member: &'a Member,
}

impl Rewriter<'_> {
    /// Direct `@loader_path` names need no rpath and cannot be confused with a namesake. Where they do not fit, short
    /// `@rpath` names share one rpath.
    fn rewrite(&self, draft: &mut Draft) -> Result<(), Box<Finding>> {
        let refusal = |code, error: &dyn std::fmt::Display| {
            Box::new(
                Finding::new(
                    Severity::Error,
                    code,
                    format!("{} {error}", self.old.leaf()),
                )
                .about(self.old, None),
            )
        };
        let subject = draft
            .machine
            .subject(self.new)
            .map_err(|why| refusal(Code::MalformedImage, &why))?;
        let own: Vec<Edit> = subject
            .binary
            .images
            .iter()
            .flat_map(|image| self.own_edits(draft, image))
            .collect();
        let folder = self.new.parent();
        let renames = || {
            self.member
                .renames
                .iter()
                .filter_map(|(old, library)| Some((old.clone(), self.places.get(library)?)))
        };
        let direct = renames().map(|(old, place)| Edit::ChangeDependency {
            old,
            new: relative_spelling(Format::MachO, &folder, place),
        });
        let short = renames().flat_map(|(old, place)| {
            let (home, name) = self.rpath_name(place);
            [
                Edit::ChangeDependency { old, new: name },
                Edit::AddRpath(relative_spelling(Format::MachO, &folder, &home)),
            ]
        });
        let (direct, short): (Vec<Edit>, Vec<Edit>) = (direct.collect(), short.collect());
        let is_apart = |(_, place): (Name, &Name)| {
            layout::is_installed_apart(place) || layout::is_installed_apart(self.new)
        };
        if renames().any(is_apart) {
            return Err(refusal(
                Code::NotPortable,
                &"and its library are installed apart, under .data, so no relative path between them is known",
            ));
        }
        let mut result = Ok(());
        for names in [
            direct.clone(),
            short.clone(),
            [short, vec![Edit::TrimCommands]].concat(),
        ] {
            result = draft.edit(self.new, &[own.clone(), names].concat());
            if !matches!(result, Err(EditError::NoRoom { .. })) {
                break;
            }
        }
        result.map_err(|error| {
            refusal(
                if matches!(error, EditError::NoRoom { .. }) {
                    Code::HeaderFull
                } else {
                    Code::NotPortable
                },
                &error,
            )
        })
    }

    fn own_edits(&self, draft: &Draft, image: &Image) -> Vec<Edit> {
        let is_copy = self.old != self.new;
        let mut edits = Vec::new();
        if image
            .install_name
            .as_ref()
            .is_some_and(|name| is_copy || self.is_outside_name(name))
        {
            edits.push(Edit::SetInstallName(self.rpath_name(self.new).1));
        }
        for rpath in image
            .rpaths
            .iter()
            .filter(|rpath| !self.member.needed_rpaths.contains(*rpath))
        {
            let from_executable = rpath
                .after("@executable_path")
                .filter(|_| image.kind == Kind::Executable && !is_copy);
            let way = rpath.after("@loader_path").or(from_executable);
            let place = way.map_or_else(
                || rpath.clone(),
                |way| Name::concat(&[&self.new.parent(), way]).normalized(),
            );
            let folder = draft
                .machine
                .target
                .folder(&place)
                .filter(|_| place.is_absolute());
            let inside = folder.clone().filter(|folder| folder.is_under(self.tree));
            let stays = match way {
                Some(way) => {
                    audit::stays_inside(self.tree, &self.new.parent(), way)
                        && (!is_copy || folder.is_some())
                }
                None => {
                    rpath.is_under("@executable_path") || loader::is_system(Format::MachO, rpath)
                }
            };
            edits.extend(match inside {
                _ if stays => None,
                Some(folder) => Some(Edit::ChangeRpath {
                    old: rpath.clone(),
                    new: relative_spelling(Format::MachO, &self.new.parent(), &folder),
                }),
                None => Some(Edit::DeleteRpath(rpath.clone())),
            });
        }
        let is_stale = image
            .macho()
            .and_then(|macho| macho.signature.as_ref())
            .is_some_and(|s| s.fault == Some(SignatureFault::StaleHeader));
        edits.extend(is_stale.then_some(Edit::RehashHeader));
        edits.push(Edit::DropRepeatedRpaths);
        edits
    }

    /// Other bundlers give their copies a name under /DLC, which is made up and leads nowhere.
    fn is_outside_name(&self, name: &Name) -> bool {
        name.is_absolute() && !name.is_under("/DLC") && !dyld::is_system(name)
    }

    /// The folder that an rpath must name, and the `@rpath` name that then leads to `place`. A framework that was put
    /// in a subfolder keeps that in its name, or dyld would take it for its namesake.
    fn rpath_name(&self, place: &Name) -> (Name, Name) {
        let tail = match dyld::framework_tail(place) {
            Some(_) if place.is_under(self.libraries) => place.relative_to(self.libraries),
            tail => tail.unwrap_or_else(|| place.leaf()),
        };
        (
            Name::new(&place[..place.len() - tail.len() - 1]),
            Name::concat(&[b"@rpath/", &tail]),
        )
    }
}
