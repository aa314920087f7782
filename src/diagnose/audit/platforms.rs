//! The files of a tree that are for another platform than the target.
//!
//! Many packages carry a build for each platform, and load one. The others are no part of the question, and are left
//! out. A file that is for another platform and has no such twin stays in: it may be the very mistake.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::promises::Promises;
use super::{Inventory, Tree};
use crate::diagnose::checks::other_system::is_simulated_on_purpose;
use crate::diagnose::checks::permissions::is_command;
use crate::loader::{self, Machine, Subject};
use crate::model::macho::Platform;
use crate::model::*;
use crate::package::{distribution, hosts, platforms, python};

/// Leaves out the binaries for another system that a wheel or app carries along, such as a Linux helper in an app.
pub fn drop_unpromised(machine: &Machine, inventory: &mut Inventory) {
    let promises = Promises::gather(machine, inventory);
    let is_unpromised = |file: &Subject| {
        let promise = promises.covering(&file.file.path);
        promise.is_some_and(|promise| promise.format() != file.binary.format())
    };
    // Python would take such a file for its own.
    let is_mistaken = |file: &mut Subject| {
        let path = &file.file.path;
        let inside = inventory
            .trees
            .iter()
            .rev()
            .find_map(|top| path.inside(top))
            .unwrap_or(path.leaf());
        is_unpromised(file)
            && python::is_named_as_module(path)
            && !platforms::names_system_of(&inside, file.binary.format())
    };
    let mistaken = inventory.binaries.extract_if(.., is_mistaken).map(|file| {
        let what = match file.binary.format() {
            Format::Elf => FileType::ElfForLinux,
            Format::MachO => FileType::MachOForMac,
        };
        (file.file.path, Unreadable::Other(what))
    });
    inventory.unreadable.extend(mistaken);
    drop_where(inventory, is_unpromised);
}

fn drop_where(inventory: &mut Inventory, is_foreign: impl Fn(&Subject) -> bool) {
    let dropped = inventory.binaries.extract_if(.., |file| is_foreign(file));
    inventory
        .for_other_platforms
        .extend(dropped.map(|file| file.file.path));
}

/// Leaves out the builds that the target would not choose, and those for systems that are not simulated.
pub fn drop_other_platforms(machine: &Machine, process: &Process, inventory: &mut Inventory) {
    let root_format = distribution::native_format(&machine.target);
    let natives = inventory
        .binaries
        .iter()
        .filter(|file| is_native(machine, process, root_format, file));
    let served: HashSet<(Vec<Name>, Format)> = natives
        .filter_map(|file| {
            Some((
                platforms::among_builds(&file.file.path)?.0,
                file.binary.format(),
            ))
        })
        .collect();
    let named = inventory.named.clone();
    drop_where(inventory, |file| {
        let (path, format, image) = (
            &file.file.path,
            file.binary.format(),
            &file.binary.images[0],
        );
        if named.contains(path) || is_native(machine, process, root_format, file) {
            return false;
        }
        // What a root of another system holds is data, unless it is a command or is named as a plug-in.
        let is_data = root_format.is_some_and(|own| own != format)
            && !is_simulated_on_purpose(&machine.target, process, format)
            && hosts::by_file_name(path).is_none()
            && !is_command(path, file.binary.kind());
        let has_twin = platforms::among_builds(path).is_some_and(|(key, _)| {
            let other_format = if format == Format::Elf {
                Format::MachO
            } else {
                Format::Elf
            };
            let is_for_device = image
                .macho()
                .is_some_and(|macho| macho.build().platform != Platform::MACOS);
            let is_obsolete =
                (file.binary.archs().iter()).all(|arch| !file.loader().is_current(*arch));
            is_labeled_build(file)
                && (is_for_device || is_obsolete || served.contains(&(key.clone(), format)))
                || served.contains(&(key, other_format))
        });
        // An unknown interpreter or C library may just as well be a mistake.
        let is_for_other_system =
            loader::built_for(image).is_err_and(|system| system != ForeignSystem::OtherCLibrary);
        is_data || has_twin || is_for_other_system || is_labeled_for_other_unix(file)
    });
}

/// OpenBSD's libraries name neither their system nor a C library, so only their path tells.
fn is_labeled_for_other_unix(file: &Subject) -> bool {
    loader::runtime_of(&file.binary.images[0]).is_none()
        && platforms::among_builds(&file.file.path)
            .is_some_and(|(_, inside)| platforms::names_other_unix(&inside))
}

fn is_native(
    machine: &Machine,
    process: &Process,
    root_format: Option<Format>,
    file: &Subject,
) -> bool {
    let format = match (process.macos, process.glibc) {
        (Some(_), None) => Format::MachO,
        (None, Some(_)) => Format::Elf,
        _ => root_format.unwrap_or(file.binary.format()),
    };
    file.binary.format() == format
        && !is_labeled_for_other_unix(file)
        && file.binary.images.iter().any(|image| {
            let is_wanted = match process.arch {
                Some(arch) => arch.family() == image.arch.family(),
                None => file.loader().is_current(image.arch),
            };
            is_wanted
                && match image.macho() {
                    Some(macho) => macho.build().platform == Platform::MACOS,
                    None => loader::is_for_target(machine, process, image),
                }
        })
}

/// Whether a file is one of a package's builds, and its path says truly which.
pub fn is_labeled_build(file: &Subject) -> bool {
    platforms::among_builds(&file.file.path).is_some_and(|(_, inside)| is_labeled(file, &inside))
}

fn is_labeled(file: &Subject, path: &[u8]) -> bool {
    platforms::names_a_platform(path)
        && misnamed_arch(file, path).is_none()
        && misnamed_libc(file, path).is_none()
}

/// The C library that a path names, if the file is for the other. Python before 3.11 says `gnu` for both.
fn misnamed_libc(file: &Subject, path: &[u8]) -> Option<Runtime> {
    let (own, named) = (
        loader::runtime_of(&file.binary.images[0])?,
        platforms::libc_named(path)?,
    );
    let is_other = own != named && own.format() == Format::Elf;
    (is_other && !python::is_named_as_module(&file.file.path)).then_some(named)
}

/// The architecture that a path names, if the file has none of those that it names.
fn misnamed_arch(file: &Subject, path: &[u8]) -> Option<Arch> {
    let named = platforms::archs_named(path);
    let has = |arch: &Arch| {
        file.binary
            .images
            .iter()
            .any(|image| image.arch.family() == *arch)
    };
    if named.iter().any(has) {
        return None;
    }
    named.first().copied()
}

/// For each format and architecture, how many programs a tree has, and how many binaries in all.
type Counts = BTreeMap<(bool, Arch), (usize, usize)>;

fn kind_of(image: &Image) -> (bool, Arch) {
    (image.macho().is_some(), image.arch.family())
}

/// The files whose architecture does not suit their path or their tree. A linked library is judged through its
/// clients instead.
pub fn misfits(
    tree: &Tree,
    machine: &Machine,
    process: &Process,
    files: &[&Subject],
) -> Vec<Finding> {
    let runs_here = |file: &Subject| {
        let image = &file.binary.images[0];
        image.elf().is_some() && loader::is_for_target(machine, process, image)
    };
    // A tree with nothing for the target may be meant for another machine.
    let is_for_target = process.glibc.is_some() || files.iter().any(|file| runs_here(file));
    let mut counts = Counts::new();
    for image in files.iter().flat_map(|file| &file.binary.images) {
        let (programs, all) = counts.entry(kind_of(image)).or_default();
        *programs += usize::from(image.kind == Kind::Executable);
        *all += 1;
    }
    let finding = |file: &&Subject| {
        let path = &file.file.path;
        let top = tree.scope.trees.iter().find(|top| path.is_under(top))?;
        if tree.usage.linked.contains(path) {
            return None;
        }
        let mut misfit = against_its_name(file);
        if misfit.is_none() && !(runs_here(file) && is_labeled_build(file)) {
            misfit = against_its_tree(tree, file, top, files, &counts);
        }
        if misfit.is_none() && is_for_target {
            let given = loader::usual_libc(machine, process, file.binary.images[0].arch)?;
            misfit = against_its_libc(file, given);
        }
        let (issue, advice) = misfit?;
        Some(Finding::new(tree.question, issue, path).advising(advice))
    };
    let unserved = without_build_for_target(machine, process, files, is_for_target).map(|path| {
        Finding::new(tree.question, Issue::NoBuildForTarget, path)
            .advising(Advice::GetBuildForSystem)
    });
    let mut findings: Vec<Finding> = unserved.collect();
    findings.extend(files.iter().filter_map(finding));
    findings
}

/// One addon of each npm package that has builds for several machines, and none for a Linux target.
fn without_build_for_target<'a>(
    machine: &Machine,
    process: &Process,
    files: &[&'a Subject],
    is_for_target: bool,
) -> impl Iterator<Item = &'a Name> {
    let mut groups: BTreeMap<Name, Vec<&Subject>> = BTreeMap::new();
    if process.macos.is_none() && distribution::native_format(&machine.target) == Some(Format::Elf)
    {
        for file in files
            .iter()
            .filter(|file| file.file.path.ends_with(b".node"))
        {
            if let Some(package) = platforms::npm_package(&file.file.path) {
                groups.entry(package).or_default().push(file);
            }
        }
    }
    groups.into_values().filter_map(move |builds| {
        // Builds for Macs alone may be just what a tree for Macs needs.
        let first = builds
            .iter()
            .find(|file| is_for_target || file.binary.format() == Format::Elf)?;
        let kind = |file: &Subject| kind_of(&file.binary.images[0]);
        let is_lacking = builds.iter().any(|other| kind(other) != kind(first))
            && !builds
                .iter()
                .any(|file| is_native(machine, process, Some(Format::Elf), file));
        is_lacking.then_some(&first.file.path)
    })
}

/// A module is chosen by its path, and an npm package by its name.
fn against_its_name(file: &Subject) -> Option<(Issue, Advice)> {
    let path = &file.file.path;
    let is_plugin = hosts::by_file_name(path).is_some();
    let label = if is_plugin {
        platforms::among_builds(path).map_or(path.leaf(), |(_, inside)| inside)
    } else {
        platforms::npm_package(path)?
    };
    if let Some(given) = misnamed_libc(file, &label)
        && is_plugin
    {
        let built_for = file.loader().runtime();
        let misfit = Misfit::OtherLibc {
            built_for,
            promised: given,
            by: Promiser::Path,
        };
        return Some((
            Issue::BrokenPromise(misfit, Breach::Import),
            Advice::GetBuildForLibc { built_for, given },
        ));
    }
    let (has, named) = (file.binary.archs(), misnamed_arch(file, &label)?);
    Some((
        Issue::MisnamedArch {
            has,
            named,
            is_plugin,
        },
        Advice::RebuildOrIgnore(named),
    ))
}

/// A package's addon for the other C library. One with a twin for the target's has been dropped by now.
fn against_its_libc(file: &Subject, given: Runtime) -> Option<(Issue, Advice)> {
    let built_for = loader::runtime_of(&file.binary.images[0])?;
    let is_addon = hosts::by_file_name(&file.file.path).is_some()
        && platforms::npm_package(&file.file.path).is_some();
    (is_addon && built_for != given && built_for.format() == Format::Elf).then_some((
        Issue::ForOtherLibc(built_for),
        Advice::GetBuildForLibc { built_for, given },
    ))
}

/// No program of the tree could open it, and it is not one of the builds for several machines.
fn against_its_tree(
    tree: &Tree,
    file: &Subject,
    top: &Name,
    files: &[&Subject],
    counts: &Counts,
) -> Option<(Issue, Advice)> {
    let (path, images) = (&file.file.path, &file.binary.images);
    let own = images.iter().map(|image| counts[&kind_of(image)]).max()?;
    let is_rival = |kind: &(bool, Arch)| {
        kind.0 == kind_of(&images[0]).0 && images.iter().all(|image| kind_of(image) != *kind)
    };
    let (&(_, others), &most) = counts
        .iter()
        .filter(|(kind, _)| is_rival(kind))
        .max_by_key(|(_, count)| **count)?;
    // npm compiles the target's build into another directory of the package.
    let group = |file: &Subject| {
        let package = platforms::npm_package(&file.file.path).map(|package| vec![package]);
        package.or_else(|| Some(platforms::among_builds(&file.file.path)?.0))
    };
    let is_twin = |other: &&Subject| {
        other
            .binary
            .archs()
            .iter()
            .any(|arch| arch.family() == others)
            && group(other) == group(file)
    };
    let inside = path.inside(top)?;
    let is_one_of_several = || {
        is_labeled(file, &inside)
            && (hosts::by_file_name(path).is_none() || files.iter().any(is_twin))
    };
    let is_odd = own.0 == 0 && own <= most && !is_one_of_several() && !tree.has_fixed_place(path);
    let has = file.binary.archs();
    is_odd.then_some((
        Issue::OddArch { has, others },
        Advice::RebuildOrIgnore(others),
    ))
}
