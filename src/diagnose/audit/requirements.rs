//! Computes the minimum OS or C library version that a package's binaries need, per architecture.
//!
//! [`PackagedImage`] lists the features that one image requires, such as the symbol version
//! `GLIBC_2.34`. Each is a `demand`, which systems have `since` some version. This file discounts
//! whatever the package provides itself, and takes the maximum.

use foldhash::HashSet;

use super::declared_platforms::image_suits;
use crate::format::Symbols;
use crate::loader::{self, Machine, Subject};
use crate::model::macho::Platform;
use crate::model::*;
use crate::package::{DeclaredPlatforms, PackagedImage, RequiredFeature};

/// The binaries that are shipped together.
pub struct PackageFiles<'a> {
    pub(super) machine: &'a Machine,
    pub all: Vec<&'a Subject>,
    /// The install names and sonames of the shipped libraries.
    shipped_names: HashSet<&'a Name>,
}

impl<'a> PackageFiles<'a> {
    pub fn new(machine: &'a Machine, all: Vec<&'a Subject>) -> Self {
        let mut shipped_names = HashSet::default();
        for &file in &all {
            // A shipped copy of the C library does not count. It works only with its own ld.so,
            // which a program cannot name by a relative path.
            if let Some(name) = file.install_name()
                && !file.loader().is_part_of_runtime(name)
            {
                shipped_names.insert(name);
            }
        }
        Self {
            machine,
            shipped_names,
            all,
        }
    }

    /// Stops counting these libraries as shipped, because some file loads the system's copy.
    pub fn treat_as_external(&mut self, names: &HashSet<Name>) {
        self.shipped_names.retain(|name| !names.contains(*name));
    }

    /// Returns the requirements that `list` finds in an image, less the symbols that the package
    /// defines.
    fn external_requirements(
        &self,
        file: &Subject,
        image: &Image,
        list: impl FnOnce(&PackagedImage) -> Vec<RequiredFeature>,
    ) -> Vec<RequiredFeature> {
        let ships = |name: &Name| self.shipped_names.contains(name);
        let mut needs = list(&PackagedImage {
            machine: self.machine,
            file: &file.file,
            image,
            ships: &ships,
        });
        // Projects often define the functions that are missing from their C library.
        needs.retain(|need| match &need.demand {
            SystemFeature::Symbol(symbol) => !self.exports(symbol),
            _ => true,
        });
        needs
    }

    fn exports(&self, symbol: &Name) -> bool {
        let mut files = self.all.iter();
        files.any(|it| self.machine.exports(&it.file, &it.binary.images[0], symbol))
    }

    /// Returns the requirements of an image that a wheel's tag has to cover.
    pub fn required_for_tag(
        &self,
        file: &Subject,
        image: &Image,
        runtime: Runtime,
    ) -> Vec<RequiredFeature> {
        self.external_requirements(file, image, |image| image.required_for_tag(runtime))
    }

    /// Returns the imported symbols that cause an image to require `demand`.
    pub fn symbols_requiring(
        &self,
        file: &Subject,
        image: &Image,
        demand: &SystemFeature,
    ) -> Vec<Name> {
        match (demand, self.machine.symbols(&file.file, image).as_deref()) {
            (SystemFeature::Symbol(symbol), _) => vec![symbol.clone()],
            (SystemFeature::SymbolVersion(version), Ok(Symbols::Elf(symbols))) => {
                let imports = symbols.imports.iter();
                let needing = imports.filter(|import| import.version.as_ref() == Some(version));
                needing.map(|import| import.name.clone()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Raises `requirements` to cover these files. Slices for undeclared platforms are skipped,
    /// unless there are no others, and so are the obsolete slices of a universal file.
    pub fn add_requirements(
        &self,
        declared: Option<&DeclaredPlatforms>,
        requirements: &mut Vec<Requirement>,
    ) {
        let mut images = self.all.iter().flat_map(|file| &file.binary.images);
        let is_any_declared = images.any(|image| is_declared(declared, image));
        for file in &self.all {
            for image in &file.binary.images {
                let is_obsolete =
                    file.binary.universal && !file.loader().runtime().still_runs(image.arch);
                let is_stray = is_any_declared && !is_declared(declared, image);
                if !is_obsolete
                    && !is_stray
                    && let Some(new) = self.requirement(file, image)
                {
                    merge(requirements, new);
                }
            }
        }
        requirements.sort_by_key(|requirement| requirement.arch);
    }

    /// The minimum version for one image. `None` if it needs no C library, like a static program.
    fn requirement(&self, file: &Subject, image: &Image) -> Option<Requirement> {
        let runtime = loader::runtime_of(image)?;
        let build = image.macho().map(|macho| macho.build());
        let (version, demand) = match &build {
            // For iOS and its relatives, only the recorded deployment target is known.
            Some(build) if build.platform != Platform::MACOS => {
                (build.min_os, SystemFeature::BuildVersion)
            }
            _ => {
                let needs = self.external_requirements(file, image, |image| {
                    image.required_for_version(runtime)
                });
                let known = needs
                    .into_iter()
                    .filter_map(|need| Some((need.since?, need.demand)));
                known.max_by_key(|(since, _)| *since)?
            }
        };
        Some(Requirement {
            arch: image.arch.family(),
            runtime,
            platform: build.map(|build| build.platform),
            version,
            image: file.file.path.clone(),
            files: 1,
            demand,
            x86_level: image.elf().and_then(|elf| elf.x86_level),
        })
    }
}

fn is_declared(declared: Option<&DeclaredPlatforms>, image: &Image) -> bool {
    declared.is_none_or(|declared| declared.systems.iter().any(|it| image_suits(image, it)))
}

/// Keeps the highest requirement for each platform, and counts the files that have it.
fn merge(requirements: &mut Vec<Requirement>, new: Requirement) {
    let key = |it: &Requirement| (it.arch, it.runtime, it.platform);
    let Some(old) = requirements.iter_mut().find(|old| key(old) == key(&new)) else {
        requirements.push(new);
        return;
    };
    let x86_level = old.x86_level.max(new.x86_level);
    if new.version > old.version {
        *old = new;
    } else if new.version == old.version {
        old.files += 1;
    }
    old.x86_level = x86_level;
}
