//! What a package says that it runs on, against what its binaries need.

use foldhash::HashMap;

use super::Inventory;
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::{self, Promise, python};

/// By the folder that each covers.
pub struct Promises(HashMap<Name, Promise>);

impl Promises {
    pub fn gather(machine: &Machine, inventory: &Inventory) -> Self {
        let binaries = inventory.binaries.iter().map(|subject| &subject.file.path);
        let packages =
            package::with_promises(binaries, &inventory.archives, &inventory.metadata_folders);
        Self(
            packages
                .iter()
                .filter_map(|package| Some((package.top().clone(), package.promise(machine)?)))
                .collect(),
        )
    }

    pub fn covering(&self, path: &Name) -> Option<&Promise> {
        if self.0.is_empty() {
            None
        } else {
            path.ancestors().find_map(|folder| self.0.get(&folder))
        }
    }

    pub fn broken_by(&self, file: &Subject) -> Vec<Finding> {
        let Some(promise) = self.covering(&file.file.path) else {
            return Vec::new();
        };
        lacking_arch(promise, file)
            .into_iter()
            .chain(newer_system(promise, file))
            .collect()
    }
}

fn lacking_arch(promise: &Promise, file: &Subject) -> Option<Finding> {
    let has = file.binary.archs();
    promise
        .archs
        .iter()
        .find(|arch| has.iter().all(|own| own.family() != **arch))?;
    let issue = Issue::ArchLacking {
        has,
        promised: promise.archs.clone(),
        by: promise.by,
    };
    let mut finding = Finding::warning(issue, &file.file.path)
        .advising(Advice::Build(BuildChange::BuildEveryArch));
    // A program may run translated, and a library may have a twin for the other processor. Python has only one file
    // to import.
    if promise.by == Promiser::WheelTag && python::is_extension_module(file) {
        finding.severity = Severity::Error;
    }
    Some(finding)
}

fn newer_system(promise: &Promise, file: &Subject) -> Option<Finding> {
    let loader = file.loader();
    let mut slices = file
        .binary
        .images
        .iter()
        .filter(|image| promise.archs.contains(&image.arch.family()));
    let (needs, promised) = slices.find_map(|image| {
        let promised = promise
            .oldest_system?
            .max(loader.first_version_for(image.arch));
        Some((
            loader
                .oldest_system(image)
                .filter(|&needs| needs > promised)?,
            promised,
        ))
    })?;
    let issue = Issue::NewerThanPromised {
        runtime: promise.runtime,
        needs,
        promised,
        by: promise.by,
    };
    let advice = BuildChange::KeepPromise(file.binary.format(), promise.runtime, promised);
    Some(Finding::warning(issue, &file.file.path).advising(Advice::Build(advice)))
}
