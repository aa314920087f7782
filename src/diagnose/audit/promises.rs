//! What a package says that it runs on, against what its binaries need.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use foldhash::HashMap;
use rayon::prelude::*;

use super::Inventory;
use super::requirements::Files;
use crate::loader::{self, Machine, Subject};
use crate::model::*;
use crate::package::{self, Need, Promise, app, platforms, python};

/// By the folder that each covers.
pub struct Promises(HashMap<Name, Promise>);

impl Promises {
    pub fn gather(machine: &Machine, inventory: &Inventory) -> Self {
        let binaries = inventory.binaries.iter().map(|subject| &subject.file.path);
        let packages =
            package::with_promises(binaries, &inventory.archives, &inventory.metadata_folders);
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
        let mut folders = path.rfind_iter("/").map(|slash| &path[..slash.max(1)]);
        folders.find_map(|folder| self.0.get_key_value(folder))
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
    let judge = Judge {
        files,
        promise,
        question,
        is_served: promise
            .systems
            .iter()
            .all(|system| files.all.iter().any(|file| suits(file, system))),
    };
    let of_file = |file: &&Subject| {
        let misfit = judge.lacking_arch(file).or_else(|| judge.other_libc(file));
        misfit.into_iter().chain(judge.unmet_needs(file))
    };
    files.all.iter().flat_map(of_file).collect()
}

fn suits(file: &Subject, system: &System) -> bool {
    file.binary
        .images
        .iter()
        .any(|image| image_suits(image, system))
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

impl Judge<'_> {
    /// A program may run translated, and a library may have a twin for the other system. Python has only one file to
    /// import.
    fn is_module(&self, file: &Subject) -> bool {
        self.promise.by != Promiser::App && python::is_extension_module(file)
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
            Misfit::ArchLacking { .. } if self.is_module(file) => Breach::Import,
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
            built_for: file.loader().runtime(),
            promised,
            by: self.promise.by,
        };
        // A module's name says which C library it is for, so a wheel may hold one for each.
        let has_twin = self
            .promise
            .systems
            .iter()
            .any(|system| suits(file, system));
        let is_false = self.is_module(file) && !has_twin || !self.is_served;
        let finding = self.finding(file, misfit, is_false);
        Some(self.with_advice(finding, BuildChange::BuildForTargetsLibc))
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
            .max(file.loader().first_version_for(image.arch));
        let is_false = by == Promiser::DeploymentTarget || !need.is_nearly_met_by(system);
        let symbols = self.files.symbols_behind(file, image, &need.demand);
        let change = match (&need.demand, need.since) {
            (Demand::X86Level(_), _) => BuildChange::BuildForBaseline,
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
        let finding = Finding {
            symbols,
            ..self.finding(file, misfit, is_false)
        };
        match need.since.is_some() && is_false {
            true => self.with_advice(finding, change),
            false => finding.advising(Advice::Build(change)),
        }
    }

    fn with_advice(&self, mut finding: Finding, change: BuildChange) -> Finding {
        finding
            .advice
            .extend((self.promise.by == Promiser::WheelTag).then_some(Advice::Retag));
        finding.advising(Advice::Build(change))
    }
}
