//! The files whose architecture or C library does not suit their path, their tree or the target.

use std::collections::BTreeMap;

use super::Tree;
use super::platforms::{is_labeled, is_labeled_build, is_native, misnamed_arch, misnamed_libc};
use crate::loader::{self, Machine, Subject};
use crate::model::*;
use crate::package::{distribution, hosts, platforms, python};

/// For each format and architecture, how many programs a tree has, and how many binaries in all.
type Counts = BTreeMap<(bool, Arch), (usize, usize)>;

fn kind_of(image: &Image) -> (bool, Arch) {
    (image.macho().is_some(), image.arch.family())
}

/// A linked library is judged through its clients instead.
pub fn findings(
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
        if misfit.is_none() && python::is_stranded(machine, file) {
            misfit = Some((Issue::NotForItsInterpreter, Advice::InstallForThisPython));
        }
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

/// One addon of each npm package that has builds for several machines or is named for one, and has none for a Linux target.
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
    groups.into_iter().filter_map(move |(package, builds)| {
        // Builds for Macs alone may be just what a tree for Macs needs.
        let first = builds
            .iter()
            .find(|file| is_for_target || file.binary.format() == Format::Elf)?;
        let kind = |file: &Subject| kind_of(&file.binary.images[0]);
        let is_for_mac = platforms::names_system_of(&package, Format::MachO);
        let is_lacking = (is_for_mac || builds.iter().any(|other| kind(other) != kind(first)))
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
