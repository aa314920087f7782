//! What a survey met and could not read.

use bstr::ByteSlice;
use foldhash::HashSet;
use rayon::prelude::*;

use super::Inventory;
use crate::diagnose::{Scope, unreadable};
use crate::loader::Machine;
use crate::model::*;
use crate::package::npm::{self, Lack};
use crate::package::{self, LibraryName, declared, listed, python, wheel};

pub fn findings(machine: &Machine, inventory: &Inventory, question: Question) -> Vec<Finding> {
    let files = inventory.unreadable.iter();
    let mut findings: Vec<Finding> = files
        .map(|(path, why)| unreadable(question, path, why))
        .collect();
    for archive in &inventory.unopened {
        let issue = Issue::ArchiveNotOpened {
            why: archive.why.clone(),
            is_required: archive.is_required,
        };
        let local = machine.target.local_path(&archive.path).map(Name::from_os);
        let advice = match (&archive.why, local) {
            (Unreadable::Archive(kind), Some(local)) => Advice::UnpackWith(*kind, local),
            _ => Advice::RepairUnread,
        };
        findings.push(Finding::new(question, issue, &archive.path).advising(advice));
    }
    findings
}

/// The binaries that a package lists, and lacks. Other packagers than pip leave files out of a wheel, and keep its list.
/// A library is left out if the report says already that it does not load.
pub fn lost_binaries(
    machine: &Machine,
    scope: &Scope,
    inventory: &Inventory,
    report: &Report,
    question: Question,
) -> Vec<Finding> {
    let is_in_venv = |path: &Name| {
        matches!(
            python::prefix(&machine.target, path),
            Some((_, HostHint::Venv))
        )
    };
    let stem = |path: &Name| LibraryName::parse(&path.leaf()).stem;
    let not_loaded = report
        .findings
        .iter()
        .filter(|one| one.code() == Code::LibraryNotLoaded);
    let reported: HashSet<Name> = not_loaded
        .filter_map(|one| one.dependency.as_ref().map(stem))
        .collect();
    let is_accounted_for = |path: &Name| {
        let has_moved = || (inventory.binaries.iter()).any(|file| file.path.leaf() == path.leaf());
        reported.contains(&stem(path))
            || scope.excludes(path)
            || inventory.unreadable.iter().any(|(other, _)| other == path)
            || inventory.for_other_platforms.contains(path)
            || !python::is_named_as_module(path) && has_moved()
    };
    let wheels = inventory.metadata_dirs.iter();
    let lost = wheels
        .filter(|metadata| !wheel::is_installed(&machine.target, metadata) || is_in_venv(metadata))
        .chain(&inventory.descriptions)
        .flat_map(|description| listed::lost_from_package(&machine.target, description));
    let prefixes = inventory.conda_prefixes.iter();
    lost.chain(prefixes.flat_map(|prefix| listed::lost_from_conda(&machine.target, prefix, "")))
        .filter(|path| !is_accounted_for(path))
        .map(|path| Finding::new(question, Issue::ModuleLost, &path).advising(Advice::RepairUnread))
        .chain(lost_addons(machine, inventory, question))
        .collect()
}

fn lost_addons(machine: &Machine, inventory: &Inventory, question: Question) -> Vec<Finding> {
    let finding = |package: &Name| {
        let has_binary = || {
            let binaries = inventory.binaries.iter().map(|file| &file.file.path);
            let unread = inventory.unreadable.iter().map(|(path, _)| path);
            (binaries.chain(unread).chain(&inventory.for_other_platforms))
                .any(|path| path.is_under(package))
        };
        let finding = match npm::lack_of(&machine.target, package)? {
            Lack::Addon(path) => Finding::new(question, Issue::AddonLost, &path),
            Lack::Builds | Lack::MaybeBinary if has_binary() => return None,
            Lack::MaybeBinary => Finding::new(question, Issue::NoBinary, package),
            Lack::Builds => Finding::new(question, Issue::NoBuildInstalled, package),
        };
        Some(finding.advising(Advice::InstallWithNpm))
    };
    inventory
        .npm_packages
        .par_iter()
        .filter_map(finding)
        .collect()
}

/// A pass has to rest on a binary, or on a package that says that it needs none.
pub fn without_binaries(
    machine: &Machine,
    inventory: &Inventory,
    question: Question,
) -> Vec<Finding> {
    let target = &machine.target;
    let holds_something = |top: &Name| {
        let binaries = inventory.binaries.iter().map(|file| &file.file.path);
        let unread = inventory.unreadable.iter().map(|(path, _)| path);
        let unopened = inventory.unopened.iter().map(|archive| &archive.path);
        (binaries
            .chain(unread)
            .chain(unopened)
            .chain(&inventory.closed))
        .any(|path| path.is_under(top))
    };
    let without = |top: &Name| {
        // A package for Linux or macOS may have a Windows program among its examples.
        let is_for_windows = (inventory.for_other_platforms.iter())
            .filter(|path| !path.contains_str("/share/"))
            .any(|path| path.is_under(top) && path.ends_in(&[".pyd", ".dll", ".exe"]));
        if is_for_windows {
            Finding::new(question, Issue::NotSimulated(ForeignSystem::Windows), top)
                .advising(Advice::CheckOnItsSystem)
        } else {
            Finding::new(question, Issue::NoBinary, top).advising(Advice::NameBinaries)
        }
    };
    let is_wheel = |top: &Name| package::is_packed(top) || package::is_one_wheel(target, top);
    let is_pure = |top: &Name| {
        let says_so = |file: &Name| {
            declared::top_of(file) == *top && declared::is_for_any_platform(target, file)
        };
        is_wheel(top) && wheel::is_pure(target, top) || inventory.descriptions.iter().any(says_so)
    };
    let is_lacking = |top: &&Name| {
        let is_empty = || target.list(top).is_ok_and(|entries| entries.is_empty());
        (is_wheel(top) && !is_pure(top) || is_empty()) && !holds_something(top)
    };
    let mut findings: Vec<Finding> = inventory
        .trees
        .iter()
        .filter(is_lacking)
        .map(without)
        .collect();
    let has_answer = holds_something(&"/".into())
        || !inventory.sealed.is_empty()
        || inventory.trees.iter().any(is_pure);
    if findings.is_empty() && !has_answer {
        let first = inventory.trees.first().or(inventory.named.iter().min());
        findings.push(first.map_or_else(
            || Finding::without_file(question, Issue::NoBinary).advising(Advice::NameBinaries),
            without,
        ));
    }
    findings
}
