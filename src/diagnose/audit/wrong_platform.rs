//! Finds binaries built for the wrong architecture or C library, in a tree that has no wheel tag or
//! `Info.plist` to compare them with.
//!
//! The expected platform is inferred from the file's path, the Python environment around it, the
//! other binaries in the tree, or the target (the simulated machine). Only files that nothing links
//! are checked here. A mismatch in a linked library shows up as a load failure in its client. A
//! *labeled* build has a path that names its platform, such as `prebuilds/linux-arm64/addon.node`.

use std::collections::BTreeMap;

use super::AuditedTree;
use super::other_platforms::{
    is_labeled, is_labeled_build, is_native, misnamed_arch, misnamed_libc,
};
use crate::loader::{self, Machine, Subject};
use crate::model::*;
use crate::package::{distribution, hosts, platforms, python};

/// The images of one class can share a process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ImageClass {
    is_macho: bool,
    arch: Arch,
}

fn class_of(image: &Image) -> ImageClass {
    let (is_macho, arch) = (image.macho().is_some(), image.arch.family());
    ImageClass { is_macho, arch }
}

/// How many images of one class a tree has. Counts are compared by `programs` first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct ImageCount {
    programs: usize,
    total: usize,
}

struct PlatformCheck<'a> {
    tree: &'a AuditedTree<'a>,
    process: &'a Process,
    files: &'a [&'a Subject],
    counts: BTreeMap<ImageClass, ImageCount>,
    /// The user passed `--glibc`, or some ELF file in the tree runs on the target. Otherwise the
    /// tree may be meant for another machine.
    is_for_target: bool,
}

/// Checks the `files` that belong to no wheel or app.
pub fn check(tree: &AuditedTree, process: &Process, files: &[&Subject]) -> Vec<Finding> {
    let mut counts = BTreeMap::<_, ImageCount>::new();
    for image in files.iter().flat_map(|file| &file.binary.images) {
        let count = counts.entry(class_of(image)).or_default();
        count.programs += usize::from(image.kind == Kind::Executable);
        count.total += 1;
    }
    let runs_on_target = |file: &&Subject| is_elf_for_target(tree.machine, process, file);
    let is_for_target = process.glibc.is_some() || files.iter().any(runs_on_target);
    let check = PlatformCheck {
        tree,
        process,
        files,
        counts,
        is_for_target,
    };
    let mut findings = check.npm_packages_without_build();
    for file in files {
        if let Some((issue, advice)) = check.mismatch(file) {
            findings.push(Finding::new(tree.question, issue, &file.file.path).with_advice(advice));
        }
    }
    findings
}

fn is_elf_for_target(machine: &Machine, process: &Process, file: &Subject) -> bool {
    let image = &file.binary.images[0];
    image.elf().is_some() && loader::is_for_target(machine, process, image)
}

impl PlatformCheck<'_> {
    /// Returns the first way in which a file is for the wrong platform.
    fn mismatch(&self, file: &Subject) -> Option<(Issue, Advice)> {
        let (machine, process, path) = (self.tree.machine, self.process, &file.file.path);
        let trees = &self.tree.scope.trees;
        let top = trees.iter().find(|top| path.is_under(top))?;
        if self.tree.usage.linked.contains(path) {
            return None;
        }
        if let Some(mismatch) = contradicts_path(file) {
            return Some(mismatch);
        }
        if python::is_for_other_interpreter(machine, file) {
            return Some((Issue::NotForItsInterpreter, Advice::InstallForThisPython));
        }
        let is_build_for_target =
            is_elf_for_target(machine, process, file) && is_labeled_build(file);
        if !is_build_for_target && let Some(mismatch) = self.differs_from_tree(file, top) {
            return Some(mismatch);
        }
        if !self.is_for_target {
            return None;
        }
        let libc = loader::usual_libc(machine, process, file.binary.images[0].arch)?;
        addon_for_other_libc(file, libc)
    }

    /// On a Linux target, reports each npm package that has no addon for the target, although it
    /// has addons for several platforms or is named for macOS.
    fn npm_packages_without_build(&self) -> Vec<Finding> {
        let (machine, process) = (self.tree.machine, self.process);
        if process.macos.is_some()
            || distribution::native_format(&machine.target) != Some(Format::Elf)
        {
            return Vec::new();
        }
        let mut addons: BTreeMap<Name, Vec<&Subject>> = BTreeMap::new();
        for file in self.files {
            if file.file.path.ends_with(b".node")
                && let Some(package) = platforms::npm_package(&file.file.path)
            {
                addons.entry(package).or_default().push(file);
            }
        }
        let mut findings = Vec::new();
        for (package, builds) in addons {
            // Having only macOS builds is fine in a tree that may be meant for a Mac.
            let is_relevant =
                |file: &Subject| self.is_for_target || file.binary.format() == Format::Elf;
            let Some(first) = builds.iter().find(|file| is_relevant(file)) else {
                continue;
            };
            let class = class_of(&first.binary.images[0]);
            let mut classes = builds.iter().map(|file| class_of(&file.binary.images[0]));
            let has_several = classes.any(|other| other != class);
            let mut builds = builds.iter();
            if (has_several || platforms::names_system_of(&package, Format::MachO))
                && !builds.any(|file| is_native(machine, process, Some(Format::Elf), file))
            {
                let (question, path) = (self.tree.question, &first.file.path);
                let finding = Finding::new(question, Issue::NoBuildForTarget, path);
                findings.push(finding.with_advice(Advice::GetBuildForSystem));
            }
        }
        findings
    }

    /// Reports a file if no program in the tree has its architecture, and another architecture is
    /// at least as common. One of a package's per-platform builds is exempt.
    fn differs_from_tree(&self, file: &Subject, top: &Name) -> Option<(Issue, Advice)> {
        let (path, images) = (&file.file.path, &file.binary.images);
        let classes = Vec::from_iter(images.iter().map(|image| class_of(image)));
        // The count for the file's own architecture, or for the most common one if it has several.
        let own_count = classes.iter().map(|class| self.counts[class]).max()?;
        // The most common architecture of the same format that the file does not have.
        let (rival, rival_count) = self
            .counts
            .iter()
            .filter(|(class, _)| class.is_macho == classes[0].is_macho && !classes.contains(class))
            .max_by_key(|(_, count)| **count)?;
        if own_count.programs > 0 || own_count > *rival_count {
            return None;
        }
        let (others, inside) = (rival.arch, path.inside(top)?);
        // A plug-in is meant to be loaded, so its label excuses it only if the other build exists.
        let is_per_platform_build = is_labeled(file, &inside)
            && (hosts::by_file_name(path).is_none() || self.has_sibling_build(file, others));
        if is_per_platform_build || self.tree.has_fixed_location(path) {
            return None;
        }
        let has = file.binary.archs();
        let issue = Issue::ArchDiffersFromTree { has, others };
        Some((issue, Advice::RebuildOrIgnore(others)))
    }

    /// Whether the package of `file` also has a build for `arch`.
    fn has_sibling_build(&self, file: &Subject, arch: Arch) -> bool {
        self.files.iter().any(|other| {
            other.binary.has_family_of(arch) && build_group(other) == build_group(file)
        })
    }
}

/// A key that the builds of one library have in common. A whole npm package is one group, because
/// npm compiles the target's build into a different directory from the prebuilt ones.
fn build_group(file: &Subject) -> Option<Vec<Name>> {
    match platforms::npm_package(&file.file.path) {
        Some(package) => Some(vec![package]),
        None => Some(platforms::build_variant(&file.file.path)?.group),
    }
}

/// Reports a plug-in whose path, or a file whose npm package's name, names a different platform.
/// Those names are what selects the file at run time.
fn contradicts_path(file: &Subject) -> Option<(Issue, Advice)> {
    let path = &file.file.path;
    let is_plugin = hosts::by_file_name(path).is_some();
    let label = if is_plugin {
        platforms::build_variant(path).map_or(path.leaf(), |variant| variant.label)
    } else {
        platforms::npm_package(path)?
    };
    if is_plugin && let Some(given) = misnamed_libc(file, &label) {
        let built_for = file.loader().runtime();
        let mismatch = PlatformMismatch::OtherLibc {
            built_for,
            declared: given,
            by: ClaimSource::Path,
        };
        let issue = Issue::DeclaredPlatformMismatch(mismatch, MismatchImpact::Import);
        return Some((issue, Advice::GetBuildForLibc { built_for, given }));
    }
    let named = misnamed_arch(file, &label)?;
    let issue = Issue::MisnamedArch {
        has: file.binary.archs(),
        named,
        is_plugin,
    };
    Some((issue, Advice::RebuildOrIgnore(named)))
}

/// Reports a plug-in in an npm package that is built for a C library other than `given`. If the
/// package also had a build for `given`, `other_platforms.rs` would have dropped this one.
fn addon_for_other_libc(file: &Subject, given: Runtime) -> Option<(Issue, Advice)> {
    let built_for = loader::runtime_of(&file.binary.images[0])?;
    let is_addon = hosts::by_file_name(&file.file.path).is_some()
        && platforms::npm_package(&file.file.path).is_some();
    (is_addon && built_for != given && built_for.format() == Format::Elf).then_some((
        Issue::ForOtherLibc(built_for),
        Advice::GetBuildForLibc { built_for, given },
    ))
}
