//! What a package says that it runs on, against what its binaries need.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use foldhash::HashMap;
use rayon::prelude::*;

use super::Inventory;
use super::requirements::Files;
use crate::loader::{self, Machine, Subject};
use crate::model::elf::split_version;
use crate::model::*;
use crate::package::{self, Need, Promise, app, platforms, python};

/// By the directory that each covers.
pub struct Promises(HashMap<Name, Promise>);

impl Promises {
    pub fn gather(machine: &Machine, inventory: &Inventory) -> Self {
        let binaries = inventory.binaries.iter().map(|subject| &subject.file.path);
        let packages =
            package::with_promises(binaries, &inventory.archives, &inventory.metadata_dirs);
        Self(
            packages
                .par_iter()
                .filter_map(|package| Some((package.top().clone(), package.promise(machine)?)))
                .collect(),
        )
    }

    fn around(&self, path: &Name) -> Option<(&Name, &Promise)> {
        if self.0.is_empty() {
            return None;
        }
        let mut dirs = path.rfind_iter("/").map(|slash| &path[..slash.max(1)]);
        dirs.find_map(|dir| self.0.get_key_value(dir))
    }

    pub fn covering(&self, path: &Name) -> Option<&Promise> {
        self.around(path).map(|(_, promise)| promise)
    }

    /// The files of each package with its promise, and first those that lie in none.
    pub fn packages<'a>(
        &'a self,
        machine: &'a Machine,
        binaries: &'a [Subject],
    ) -> Vec<(Files<'a>, Option<&'a Promise>)> {
        let mut by_top: BTreeMap<Option<&Name>, Vec<&Subject>> = BTreeMap::new();
        for file in binaries {
            by_top
                .entry(self.around(&file.file.path).map(|(top, _)| top))
                .or_default()
                .push(file);
        }
        by_top
            .into_iter()
            .map(|(top, files)| (Files::new(machine, files), top.map(|top| &self.0[top])))
            .collect()
    }
}

/// The findings for the files of one package.
pub fn broken(files: &Files, promise: &Promise, question: Question) -> Vec<Finding> {
    let judge = Judge::new(files, promise, question);
    let of_file = |file: &&Subject| {
        let mismatch = judge.mismatch(file);
        mismatch.into_iter().chain(judge.unmet_needs(file))
    };
    files.all.iter().flat_map(of_file).collect()
}

/// Those of the findings that are about a file's architecture or C library.
pub fn mismatches(files: &Files, promise: &Promise, question: Question) -> Vec<Finding> {
    let judge = Judge::new(files, promise, question);
    let all = files.all.iter();
    all.filter_map(|file| judge.mismatch(file)).collect()
}

/// What a file is built for. A Python module that links no C library may name one in its suffix.
pub fn runtime_of(file: &Subject) -> Option<Runtime> {
    loader::runtime_of(&file.binary.images[0]).or(python::platform_of_suffix(&file.file.path).1)
}

pub fn suits(file: &Subject, system: &System) -> bool {
    let mut images = file.binary.images.iter();
    images.any(|image| image_suits(image, system))
        && (system.oldest.is_none() || runtime_of(file).is_none_or(|own| own == system.runtime))
}

/// A file that names no C library suits any.
pub fn image_suits(image: &Image, system: &System) -> bool {
    let is_for_runtime = system.oldest.is_none()
        || loader::runtime_of(image).is_none_or(|own| own == system.runtime);
    image.arch.family() == system.arch && is_for_runtime
}

struct Judge<'a> {
    files: &'a Files<'a>,
    promise: &'a Promise,
    question: Question,
    /// Each promised system has some file that suits it.
    is_served: bool,
}

impl<'a> Judge<'a> {
    fn new(files: &'a Files<'a>, promise: &'a Promise, question: Question) -> Self {
        let is_served = |system| files.all.iter().any(|file| suits(file, system));
        Self {
            files,
            promise,
            question,
            is_served: promise.systems.iter().all(is_served),
        }
    }

    fn mismatch(&self, file: &Subject) -> Option<Finding> {
        self.wrong_suffix(file)
            .or_else(|| self.lacking_arch(file))
            .or_else(|| self.other_libc(file))
    }

    /// Whether each promised system that a file does not suit has another build, and the paths tell the two apart.
    fn is_one_of_several(&self, file: &Subject) -> bool {
        let path = &file.file.path;
        let is_twin = |other: &Name| {
            let has_name = python::module_name(&other.leaf()) == python::module_name(&path.leaf());
            (has_name || !self.is_module(file))
                && platforms::names_a_platform(&path.relative_to(&other.parent()))
        };
        self.promise.systems.iter().all(|system| {
            let mut others = self.files.all.iter();
            suits(file, system)
                || others.any(|other| suits(other, system) && is_twin(&other.file.path))
        })
    }

    /// A program may run translated, and a library may have a twin for the other system. Python has only one file to
    /// import.
    fn is_module(&self, file: &Subject) -> bool {
        self.promise.by != Promiser::App && python::is_extension_module(self.files.machine, file)
    }

    /// One whose path names a platform is chosen by that.
    fn is_apps_plugin(&self, file: &Subject) -> bool {
        let path = &file.file.path;
        let images = self.files.all.iter().flat_map(|file| &file.binary.images);
        let mut needs = images.flat_map(|image| &image.dependencies);
        let inside = app::enclosing(path)
            .next()
            .and_then(|top| path.inside(&top));
        self.promise.by == Promiser::App
            && file.binary.kind() != Kind::Executable
            && !inside.is_some_and(|inside| platforms::names_a_platform(&inside))
            && !needs.any(|need| {
                file.install_name() == Some(&need.name) || need.name.leaf() == path.leaf()
            })
    }

    /// An app's `Info.plist` is no tag: nothing chooses a download by it.
    fn finding(&self, file: &Subject, misfit: Misfit, is_false: bool) -> Finding {
        let breach = match misfit {
            Misfit::ArchLacking { .. } | Misfit::OtherLibc { .. }
                if self.promise.by != Promiser::App && self.is_one_of_several(file) =>
            {
                Breach::Partial
            }
            Misfit::ArchLacking { .. } if self.is_module(file) => Breach::Import,
            Misfit::ArchLacking { .. } if self.promise.by == Promiser::RequiredArchs => Breach::Tag,
            Misfit::ArchLacking { .. } if self.is_apps_plugin(file) => Breach::Plugin,
            _ if !is_false || self.promise.by == Promiser::App => Breach::Partial,
            Misfit::ArchLacking { .. } | Misfit::OtherLibc { .. } => Breach::Unserved,
            _ => Breach::Tag,
        };
        Finding::new(
            self.question,
            Issue::BrokenPromise(misfit, breach),
            &file.file.path,
        )
    }

    /// A module whose suffix names another platform than its code is for, as a cross build may leave it.
    fn wrong_suffix(&self, file: &Subject) -> Option<Finding> {
        let (path, by) = (&file.file.path, Promiser::Path);
        let (arch, libc) = python::platform_of_suffix(path);
        let (has, built_for) = (file.binary.archs(), runtime_of(file));
        let misfit = match (arch, libc.zip(built_for)) {
            (Some(named), _) if !has.contains(&named) => {
                let promised = vec![named];
                Misfit::ArchLacking { has, promised, by }
            }
            (_, Some((promised, built_for))) if promised != built_for => Misfit::OtherLibc {
                built_for,
                promised,
                by,
            },
            _ => return None,
        };
        let issue = Issue::BrokenPromise(misfit, Breach::Import);
        let advice = Advice::Build(BuildChange::UseTargetsSuffix);
        Some(Finding::new(self.question, issue, path).advising(advice))
    }

    fn lacking_arch(&self, file: &Subject) -> Option<Finding> {
        let (has, promised) = (file.binary.archs(), self.promise.archs());
        promised
            .iter()
            .find(|arch| has.iter().all(|own| own.family() != **arch))?;
        let misfit = Misfit::ArchLacking {
            has,
            promised,
            by: self.promise.by,
        };
        Some(
            self.finding(file, misfit, !self.is_served)
                .advising(Advice::Build(BuildChange::BuildEveryArch)),
        )
    }

    fn other_libc(&self, file: &Subject) -> Option<Finding> {
        let promised = self
            .promise
            .systems
            .iter()
            .find(|system| !suits(file, system))?
            .runtime;
        let misfit = Misfit::OtherLibc {
            built_for: runtime_of(file)?,
            promised,
            by: self.promise.by,
        };
        let finding = self.finding(file, misfit, self.is_module(file) || !self.is_served);
        Some(finding.advising(Advice::Build(BuildChange::BuildForTargetsLibc)))
    }

    /// The newest thing that the promised release lacks, and each kind of thing that every release may lack.
    fn unmet_needs(&self, file: &Subject) -> Vec<Finding> {
        let mut findings: Vec<Finding> = Vec::new();
        for system in self
            .promise
            .systems
            .iter()
            .filter(|system| system.oldest.is_some())
        {
            for image in file
                .binary
                .images
                .iter()
                .filter(|image| image_suits(image, system))
            {
                let mut needs = self.files.needs_of_tag(file, image, system.runtime);
                needs.retain(|need| !need.is_met_by(system));
                needs.sort_by_key(|need| std::cmp::Reverse(need.since));
                for finding in needs
                    .into_iter()
                    .map(|need| self.unmet(file, image, system, need))
                {
                    if findings
                        .iter()
                        .all(|earlier| earlier.code() != finding.code())
                    {
                        findings.push(finding);
                    }
                }
            }
        }
        findings
    }

    fn unmet(&self, file: &Subject, image: &Image, system: &System, need: Need) -> Finding {
        let (runtime, by) = (system.runtime, self.promise.by);
        let promised = system
            .oldest
            .unwrap_or_default()
            .max(file.loader().runtime().first_version_for(image.arch));
        let is_false = by == Promiser::DeploymentTarget || !need.is_nearly_met_by(system);
        let symbols = self.files.symbols_behind(file, image, &need.demand);
        let change = match (&need.demand, need.since) {
            (Demand::X86Level(_), _) => BuildChange::BuildForBaseline,
            (Demand::SoftFloat, _) => BuildChange::BuildHardFloat,
            (Demand::SymbolVersion(name), None) if split_version(name).1.is_empty() => {
                BuildChange::AvoidPrivateInterface
            }
            (Demand::Symbol(_), None) => BuildChange::AvoidPrivateInterface,
            _ => BuildChange::KeepPromise(image.format(), runtime, promised),
        };
        let misfit = match need.since {
            Some(needs) => Misfit::Newer {
                runtime,
                needs,
                promised,
                by,
                demand: need.demand,
            },
            None => Misfit::UnfitForAnyTag(need.demand, runtime),
        };
        let mut finding = Finding {
            symbols,
            ..self.finding(file, misfit, is_false)
        };
        if need.since.is_some() && is_false && by == Promiser::WheelTag {
            finding.advice.push(Advice::Retag);
        }
        finding.advising(Advice::Build(change))
    }
}
