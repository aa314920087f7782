//! Checks a package's binaries against the platforms that the package claims to support.
//!
//! The claim comes from a wheel's tag, an app's main executable and `Info.plist`, or an option such
//! as `--plat`. Each binary needs every declared architecture and the declared C library, and may
//! not require anything that the oldest declared OS version does not have. The [`MismatchImpact`]
//! in each finding records how much the mismatch matters, which decides its severity.
//!
//! A [`System`] is one declared platform: an architecture, an OS or C library (its *runtime*), and
//! usually the oldest version. `manylinux_2_17_x86_64` is one, and `macosx_11_0_universal2` is two.
//! [`Declarations`] finds the claim that applies to each file, and [`check`] tests it.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use foldhash::HashMap;
use rayon::prelude::*;

use super::Inventory;
use super::requirements::PackageFiles;
use crate::loader::{self, Machine, Subject};
use crate::model::elf::split_version;
use crate::model::*;
use crate::package::{self, DeclaredPlatforms, RequiredFeature, app, platforms, python};

/// The declared platforms of each wheel and app in an inventory, by its top directory.
pub struct Declarations(HashMap<Name, DeclaredPlatforms>);

impl Declarations {
    pub fn gather(machine: &Machine, inventory: &Inventory) -> Self {
        let (archives, metadata) = (&inventory.archives, &inventory.metadata_dirs);
        let packages = package::wheels_and_apps(inventory.paths(), archives, metadata);
        let declared = packages.par_iter().filter_map(|package| {
            Some((package.top().clone(), package.declared_platforms(machine)?))
        });
        Self(declared.collect())
    }

    /// The top directory and the platforms of the innermost package that contains `path`.
    fn package_containing(&self, path: &Name) -> Option<(&Name, &DeclaredPlatforms)> {
        if self.0.is_empty() {
            return None;
        }
        // For `/a/b/c`: `/a/b`, `/a` and `/`.
        let mut dirs = path.rfind_iter("/").map(|slash| &path[..slash.max(1)]);
        dirs.find_map(|dir| self.0.get_key_value(dir))
    }

    /// The platforms declared by the innermost package that contains `path`.
    pub fn covering(&self, path: &Name) -> Option<&DeclaredPlatforms> {
        self.package_containing(path).map(|(_, declared)| declared)
    }

    /// Groups binaries by package. Those in no package come first, with `None`.
    pub fn group<'a>(
        &'a self,
        machine: &'a Machine,
        binaries: &'a [Subject],
    ) -> Vec<(PackageFiles<'a>, Option<&'a DeclaredPlatforms>)> {
        let mut by_top: BTreeMap<Option<&Name>, Vec<&Subject>> = BTreeMap::new();
        for file in binaries {
            let top = self.package_containing(&file.file.path).map(|(top, _)| top);
            by_top.entry(top).or_default().push(file);
        }
        Vec::from_iter(by_top.into_iter().map(|(top, files)| {
            let declared = top.map(|top| &self.0[top]);
            (PackageFiles::new(machine, files), declared)
        }))
    }
}

pub fn check(
    files: &PackageFiles,
    declared: &DeclaredPlatforms,
    question: Question,
) -> Vec<Finding> {
    let check = PackageCheck::new(files, declared, question);
    let mut findings = Vec::new();
    for file in &files.all {
        findings.extend(check.mismatch(file));
        findings.extend(check.unmet_requirements(file));
    }
    findings
}

/// Like [`check`], but for architectures and C libraries only.
pub fn mismatches(
    files: &PackageFiles,
    declared: &DeclaredPlatforms,
    question: Question,
) -> Vec<Finding> {
    let check = PackageCheck::new(files, declared, question);
    Vec::from_iter(files.all.iter().filter_map(|file| check.mismatch(file)))
}

/// The runtime that a file is built for. A Python module that links no C library may still name
/// one in its suffix.
pub fn runtime_of(file: &Subject) -> Option<Runtime> {
    loader::runtime_of(&file.binary.images[0]).or(python::platform_of_suffix(&file.file.path).1)
}

/// Whether a file has a slice for `system`. The OS version is not compared.
pub fn suits(file: &Subject, system: &System) -> bool {
    let mut images = file.binary.images.iter();
    images.any(|image| image_suits(image, system))
        && (system.oldest.is_none()
            || runtime_of(file).is_none_or(|built_for| built_for == system.runtime))
}

/// Whether an image has the architecture and C library of `system`. Any C library will do if the
/// image links none, or if `system` has no version, as with the tag `linux_x86_64`.
pub fn image_suits(image: &Image, system: &System) -> bool {
    let is_for_runtime = system.oldest.is_none()
        || loader::runtime_of(image).is_none_or(|built_for| built_for == system.runtime);
    image.arch.family() == system.arch && is_for_runtime
}

struct PackageCheck<'a> {
    files: &'a PackageFiles<'a>,
    declared: &'a DeclaredPlatforms,
    question: Question,
    /// For each declared system, at least one file is built for it. Then the claim may be the best
    /// there is, even if some other file does not match it.
    covers_all_systems: bool,
}

impl<'a> PackageCheck<'a> {
    fn new(files: &'a PackageFiles, declared: &'a DeclaredPlatforms, question: Question) -> Self {
        let has_build = |system| files.all.iter().any(|file| suits(file, system));
        Self {
            files,
            declared,
            question,
            covers_all_systems: declared.systems.iter().all(has_build),
        }
    }

    /// Unlike a wheel's tag, an app's claim does not decide who downloads it, so it matters less.
    fn is_app(&self) -> bool {
        self.declared.by == ClaimSource::App
    }

    /// Reports the first way in which a file has the wrong architecture or C library.
    fn mismatch(&self, file: &Subject) -> Option<Finding> {
        self.wrong_suffix(file)
            .or_else(|| self.missing_arch(file))
            .or_else(|| self.other_libc(file))
    }

    /// Whether every declared system can use either `file` or an alternative build of it.
    fn has_alternatives(&self, file: &Subject) -> bool {
        self.declared.systems.iter().all(|system| {
            let mut others = self.files.all.iter();
            suits(file, system)
                || others.any(|other| suits(other, system) && self.is_alternative(file, other))
        })
    }

    /// Whether `other` could be the build of `file` for another platform: the part of the path that
    /// differs names a platform and, for a Python module, the module name is the same.
    fn is_alternative(&self, file: &Subject, other: &Subject) -> bool {
        let (path, other) = (&file.file.path, &other.file.path);
        let same_name = python::module_name(&other.leaf()) == python::module_name(&path.leaf());
        (same_name || !self.is_extension_module(file))
            && platforms::names_a_platform(&path.relative_to(&other.parent()))
    }

    /// Whether a file is a wheel's extension module. A mismatch there is fatal: Python has no other
    /// file to import, while a program may run under Rosetta and a library may have another build.
    fn is_extension_module(&self, file: &Subject) -> bool {
        !self.is_app() && python::is_extension_module(self.files.machine, file)
    }

    /// Whether a file is an app's plug-in: a library that nothing links. A file whose path names a
    /// platform does not count, since the app presumably opens it only on that platform.
    fn is_app_plugin(&self, file: &Subject) -> bool {
        if !self.is_app() || file.binary.kind() == Kind::Executable {
            return false;
        }
        let path = &file.file.path;
        let inside_app = app::enclosing(path)
            .next()
            .and_then(|app| path.inside(&app));
        if inside_app.is_some_and(|inside| platforms::names_a_platform(&inside)) {
            return false;
        }
        let images = self.files.all.iter().flat_map(|file| &file.binary.images);
        let mut linked = images.flat_map(|image| image.dependency_names());
        !linked.any(|name| file.install_name() == Some(name) || name.leaf() == path.leaf())
    }

    fn finding(&self, file: &Subject, what: PlatformMismatch, impact: MismatchImpact) -> Finding {
        let issue = Issue::DeclaredPlatformMismatch(what, impact);
        Finding::new(self.question, issue, &file.file.path)
    }

    /// Reports a Python module whose suffix, such as `.cpython-312-x86_64-linux-gnu.so`, names the
    /// wrong platform. Cross-compiling can cause that.
    fn wrong_suffix(&self, file: &Subject) -> Option<Finding> {
        let (path, by) = (&file.file.path, ClaimSource::Path);
        let (named_arch, named_libc) = python::platform_of_suffix(path);
        let has = file.binary.archs();
        let mismatch = if let Some(arch) = named_arch
            && !has.contains(&arch)
        {
            let declared = vec![arch];
            PlatformMismatch::ArchMissing { has, declared, by }
        } else {
            let (declared, built_for) = (named_libc?, runtime_of(file)?);
            if declared == built_for {
                return None;
            }
            PlatformMismatch::OtherLibc {
                built_for,
                declared,
                by,
            }
        };
        let finding = self.finding(file, mismatch, MismatchImpact::Import);
        Some(finding.with_advice(Advice::Build(BuildChange::UseTargetSuffix)))
    }

    fn missing_arch(&self, file: &Subject) -> Option<Finding> {
        let (has, declared, by) = (file.binary.archs(), self.declared.archs(), self.declared.by);
        let has_slice = |arch: &Arch| has.iter().any(|present| present.family() == *arch);
        if declared.iter().all(has_slice) {
            return None;
        }
        let impact = if !self.is_app() && self.has_alternatives(file) {
            MismatchImpact::Partial
        } else if self.is_extension_module(file) {
            MismatchImpact::Import
        } else if by == ClaimSource::RequiredArchs {
            MismatchImpact::Tag
        } else if self.is_app_plugin(file) {
            MismatchImpact::Plugin
        } else if self.is_app() || self.covers_all_systems {
            MismatchImpact::Partial
        } else {
            MismatchImpact::NoBuildForPlatform
        };
        let mismatch = PlatformMismatch::ArchMissing { has, declared, by };
        let finding = self.finding(file, mismatch, impact);
        Some(finding.with_advice(Advice::Build(BuildChange::BuildEveryArch)))
    }

    fn other_libc(&self, file: &Subject) -> Option<Finding> {
        let systems = &self.declared.systems;
        let declared = systems.iter().find(|system| !suits(file, system))?.runtime;
        let mismatch = PlatformMismatch::OtherLibc {
            built_for: runtime_of(file)?,
            declared,
            by: self.declared.by,
        };
        let is_essential = self.is_extension_module(file) || !self.covers_all_systems;
        let impact = if self.is_app() || self.has_alternatives(file) || !is_essential {
            MismatchImpact::Partial
        } else {
            MismatchImpact::NoBuildForPlatform
        };
        let finding = self.finding(file, mismatch, impact);
        Some(finding.with_advice(Advice::Build(BuildChange::BuildForTargetLibc)))
    }

    /// Reports what a file requires that the declared OS versions do not have. Of several
    /// requirements with the same finding code, only the newest is reported.
    fn unmet_requirements(&self, file: &Subject) -> Vec<Finding> {
        let mut findings: Vec<Finding> = Vec::new();
        let systems = self.declared.systems.iter();
        for system in systems.filter(|system| system.oldest.is_some()) {
            let images = file.binary.images.iter();
            for image in images.filter(|image| image_suits(image, system)) {
                let mut needs = self.files.required_for_tag(file, image, system.runtime);
                needs.retain(|need| !need.is_met_by(system));
                needs.sort_by_key(|need| std::cmp::Reverse(need.since));
                for need in needs {
                    let finding = self.unmet_finding(file, image, system, need);
                    if findings.iter().all(|old| old.code() != finding.code()) {
                        findings.push(finding);
                    }
                }
            }
        }
        findings
    }

    /// Builds the finding for one requirement that `system` does not meet.
    fn unmet_finding(
        &self,
        file: &Subject,
        image: &Image,
        system: &System,
        need: RequiredFeature,
    ) -> Finding {
        let (runtime, by) = (system.runtime, self.declared.by);
        // No OS version predates the architecture: a `macosx_10_9` tag means 11.0 for arm64.
        let first_with_arch = file.loader().runtime().first_version_for(image.arch);
        let declared = system.oldest.unwrap_or_default().max(first_with_arch);
        // A deployment target is exact, but from macOS 11 on a tag has only the major version.
        let disproves_claim = by == ClaimSource::DeploymentTarget || !need.is_nearly_met_by(system);
        let impact = if disproves_claim && !self.is_app() {
            MismatchImpact::Tag
        } else {
            MismatchImpact::Partial
        };
        let symbols = self.files.symbols_requiring(file, image, &need.demand);
        let for_older = BuildChange::BuildForDeclaredVersion(image.format(), runtime, declared);
        let change = build_change_for(&need).unwrap_or(for_older);
        let mismatch = match need.since {
            Some(needs) => PlatformMismatch::Newer {
                runtime,
                needs,
                declared,
                by,
                demand: need.demand,
            },
            None => PlatformMismatch::NoTagAllows(need.demand, runtime),
        };
        let mut finding = self.finding(file, mismatch, impact);
        finding.symbols = symbols;
        if need.since.is_some() && disproves_claim && by == ClaimSource::WheelTag {
            finding.advice.push(Advice::Retag);
        }
        finding.with_advice(Advice::Build(change))
    }
}

/// Returns the change that removes a requirement, if building for an older OS version would not.
fn build_change_for(need: &RequiredFeature) -> Option<BuildChange> {
    match (&need.demand, need.since) {
        (SystemFeature::X86Level(_), _) => Some(BuildChange::BuildForBaseline),
        (SystemFeature::SoftFloat, _) => Some(BuildChange::BuildHardFloat),
        // A symbol version without a number, such as `GLIBC_PRIVATE`.
        (SystemFeature::SymbolVersion(name), None) if split_version(name).1.is_empty() => {
            Some(BuildChange::AvoidPrivateInterface)
        }
        (SystemFeature::Symbol(_), None) => Some(BuildChange::AvoidPrivateInterface),
        _ => None,
    }
}
