//! Reports what the audit could not check: unreadable files, binaries that a package lists but does
//! not contain, and inputs that contain no binary at all.

use bstr::ByteSlice;
use foldhash::HashSet;
use rayon::prelude::*;

use super::Inventory;
use super::listing::WINDOWS_EXTENSIONS;
use crate::diagnose::{Scope, unreadable};
use crate::loader::Machine;
use crate::model::*;
use crate::package::npm::{self, MissingBinary};
use crate::package::{self, LibraryName, declared, file_lists, python, wheel};
use crate::vfs::Target;

/// Returns a finding for each file that could not be read and each archive that was not opened.
pub fn unreadable_files(
    machine: &Machine,
    inventory: &Inventory,
    question: Question,
) -> Vec<Finding> {
    let files = inventory.unreadable.iter();
    let mut findings = Vec::from_iter(files.map(|(path, why)| unreadable(question, path, why)));
    for archive in &inventory.unopened {
        let issue = Issue::ArchiveNotOpened {
            why: archive.why.clone(),
            is_required: archive.is_required,
        };
        let local = machine.target.local_path(&archive.path).map(Name::from_os);
        let advice = match (&archive.why, local) {
            (Unreadable::Archive(kind), Some(local)) => Advice::UnpackWith(*kind, local),
            _ => Advice::FixUnreadableFile,
        };
        findings.push(Finding::new(question, issue, &archive.path).with_advice(advice));
    }
    findings
}

/// Returns a finding for each binary that a wheel, conda or npm package should contain but does
/// not. A library is skipped if `report` already says that it was not loaded.
pub fn missing_binaries(
    machine: &Machine,
    scope: &Scope,
    inventory: &Inventory,
    report: &Report,
    question: Question,
) -> Vec<Finding> {
    let target = &machine.target;
    let mut reported = HashSet::default();
    for finding in &report.findings {
        if finding.code() == Code::LibraryNotLoaded {
            reported.extend(finding.dependency.as_ref().map(stem_of));
        }
    }
    let mut findings = Vec::new();
    for path in &listed_but_absent(machine, inventory) {
        if !reported.contains(&stem_of(path)) && !scope.excludes(path) && !was_seen(inventory, path)
        {
            let finding = Finding::new(question, Issue::ModuleMissing, path);
            findings.push(finding.with_advice(Advice::FixUnreadableFile));
        }
    }
    let packages = inventory.npm_packages.par_iter();
    findings.par_extend(packages.filter_map(|dir| missing_addon(target, inventory, dir, question)));
    findings
}

/// Returns `libz` for `/lib/libz.so.1`.
fn stem_of(path: &Name) -> Name {
    LibraryName::parse(&path.leaf()).stem
}

/// Returns the binaries that are in a package's list of files, but not on disk.
fn listed_but_absent(machine: &Machine, inventory: &Inventory) -> Vec<Name> {
    let target = &machine.target;
    // The scan has already read most of them.
    let parsed: HashSet<&Name> = inventory.binaries.iter().map(|it| &it.path).collect();
    let mut all = Vec::new();
    for list in inventory.metadata_dirs.iter().chain(&inventory.manifests) {
        let mut lost = file_lists::listed_binaries(target, list);
        lost.retain(|path| !parsed.contains(path) && file_lists::is_lost(target, path));
        // Outside a venv, packagers often leave out some of a wheel's files but keep its RECORD.
        if !lost.is_empty()
            && wheel::is_metadata_dir(list)
            && wheel::is_installed(target, list)
            && !matches!(python::prefix(target, list), Some((_, HostHint::Venv)))
        {
            lost = python::required_among(machine, &list.parent(), &lost);
        }
        all.extend(lost);
    }
    for prefix in &inventory.conda_prefixes {
        all.extend(file_lists::lost_from_conda(target, prefix, ""));
    }
    // conda and RECORD may list the same file.
    let mut seen = HashSet::default();
    all.retain(|path| seen.insert(path.clone()));
    all
}

/// Whether the scan came across a listed binary after all.
fn was_seen(inventory: &Inventory, path: &Name) -> bool {
    let mut binaries = inventory.binaries.iter();
    inventory.unreadable.iter().any(|(other, _)| other == path)
        || inventory.for_other_platforms.contains(path)
        || binaries.any(|binary| stands_in_for(&binary.path, path))
}

/// Whether `binary` accounts for a `listed` one that is absent. A library, unlike a Python module,
/// may have been moved to another directory.
pub fn stands_in_for(binary: &Name, listed: &Name) -> bool {
    binary.leaf() == listed.leaf() && !python::is_named_as_module(listed)
}

/// Reports the npm package in the directory `package` if it lacks the native code that it needs.
fn missing_addon(
    target: &Target,
    inventory: &Inventory,
    package: &Name,
    question: Question,
) -> Option<Finding> {
    let mut binaries = binary_paths(inventory).chain(&inventory.for_other_platforms);
    let finding = match npm::missing_binary(target, package)? {
        MissingBinary::Addon(path) => Finding::new(question, Issue::AddonMissing, &path),
        _ if binaries.any(|path| path.is_under(package)) => return None,
        MissingBinary::Possibly => Finding::new(question, Issue::NoBinary, package),
        MissingBinary::PlatformPackages => Finding::new(question, Issue::NoBuildInstalled, package),
    };
    Some(finding.with_advice(Advice::InstallWithNpm))
}

/// The paths of the binaries, including the unreadable ones.
fn binary_paths(inventory: &Inventory) -> impl Iterator<Item = &Name> {
    let unreadable = inventory.unreadable.iter().map(|(path, _)| path);
    inventory.paths().chain(unreadable)
}

/// Keeps an audit from passing just because it found nothing to check.
///
/// Reports each empty directory, and each platform wheel without binaries. Failing that, reports
/// the first input if there is no binary, sealed bundle or platform-independent package anywhere.
pub fn without_binaries(
    machine: &Machine,
    inventory: &Inventory,
    question: Question,
) -> Vec<Finding> {
    let target = &machine.target;
    let needs_no_binary = |top: &Name| is_platform_independent(target, inventory, top);
    let mut findings = Vec::new();
    for top in &inventory.trees {
        let is_suspect = (is_wheel(target, top) && !needs_no_binary(top))
            || target.list(top).is_ok_and(|entries| entries.is_empty());
        if is_suspect && !may_have_binaries(inventory, top) {
            findings.push(no_binary_finding(inventory, top, question));
        }
    }
    if findings.is_empty()
        && !may_have_binaries(inventory, &"/".into())
        && inventory.sealed.is_empty()
        && !inventory.trees.iter().any(needs_no_binary)
    {
        let first = inventory.trees.first().or(inventory.named.iter().min());
        findings.push(match first {
            Some(first) => no_binary_finding(inventory, first, question),
            None => {
                Finding::without_file(question, Issue::NoBinary).with_advice(Advice::PassBinaries)
            }
        });
    }
    findings
}

/// Whether there is a binary or an unopened archive under `top`.
fn may_have_binaries(inventory: &Inventory, top: &Name) -> bool {
    binary_paths(inventory)
        .chain(inventory.unopened.iter().map(|archive| &archive.path))
        .chain(&inventory.closed)
        .any(|path| path.is_under(top))
}

fn is_wheel(target: &Target, top: &Name) -> bool {
    package::is_packed(top) || package::is_unpacked_wheel(target, top)
}

/// Whether the metadata of the package at `top` says that it runs on any platform.
fn is_platform_independent(target: &Target, inventory: &Inventory, top: &Name) -> bool {
    (is_wheel(target, top) && wheel::is_pure(target, top))
        || inventory.manifests.iter().any(|manifest| {
            declared::package_top_dir(manifest) == *top
                && declared::is_for_any_platform(target, manifest)
        })
}

fn no_binary_finding(inventory: &Inventory, top: &Name, question: Question) -> Finding {
    // A package for Linux or macOS may have a Windows program among its examples in `share`.
    let is_for_windows = inventory.for_other_platforms.iter().any(|path| {
        !path.contains_str("/share/") && path.is_under(top) && path.ends_in(&WINDOWS_EXTENSIONS)
    });
    if is_for_windows {
        Finding::new(question, Issue::NotSimulated(ForeignSystem::Windows), top)
            .with_advice(Advice::CheckOnItsSystem)
    } else {
        Finding::new(question, Issue::NoBinary, top).with_advice(Advice::PassBinaries)
    }
}
