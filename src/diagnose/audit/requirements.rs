//! The oldest system that runs a set of files.

use foldhash::HashSet;

use crate::format::Symbols;
use crate::loader::{self, Machine, Subject};
use crate::model::macho::Platform;
use crate::model::*;
use crate::package::{Asker, Need, Promise};

/// The binaries that are shipped together.
pub struct Files<'a> {
    pub(super) machine: &'a Machine,
    pub all: Vec<&'a Subject>,
    own_names: HashSet<&'a Name>,
}

impl<'a> Files<'a> {
    pub fn new(machine: &'a Machine, all: Vec<&'a Subject>) -> Self {
        // A copy of the C library works only with its own loader, which no path that moves can name.
        let own_name = |file: &&'a Subject| {
            file.install_name()
                .filter(|name| !file.loader().is_part_of_runtime(name))
        };
        Self {
            machine,
            own_names: all.iter().filter_map(own_name).collect(),
            all,
        }
    }

    /// The libraries of these names do not count as shipped, since some file gets the system's.
    pub fn taking_from_outside(mut self, names: &HashSet<Name>) -> Self {
        self.own_names.retain(|name| !names.contains(*name));
        self
    }

    fn ask(
        &self,
        file: &Subject,
        image: &Image,
        question: impl FnOnce(&Asker) -> Vec<Need>,
    ) -> Vec<Need> {
        let ships = |name: &Name| self.own_names.contains(name);
        let mut needs = question(&Asker {
            machine: self.machine,
            file: &file.file,
            image,
            ships: &ships,
        });
        // Projects define the calls that their C library lacks.
        needs.retain(|need| !matches!(&need.demand, Demand::Symbol(symbol) if self.define(symbol)));
        needs
    }

    fn define(&self, symbol: &Name) -> bool {
        self.all.iter().any(|file| {
            self.machine
                .exports(&file.file, &file.binary.images[0], symbol)
        })
    }

    pub fn needs_of_tag(&self, file: &Subject, image: &Image, runtime: Runtime) -> Vec<Need> {
        self.ask(file, image, |asker| asker.needs_of_tag(runtime))
    }

    /// The imports for whose sake an image makes a demand.
    pub fn symbols_behind(&self, file: &Subject, image: &Image, demand: &Demand) -> Vec<Name> {
        match (demand, self.machine.symbols(&file.file, image).as_deref()) {
            (Demand::Symbol(symbol), _) => vec![symbol.clone()],
            (Demand::SymbolVersion(version), Ok(Symbols::Elf(symbols))) => {
                let imports = symbols
                    .imports
                    .iter()
                    .filter(|import| import.version.as_ref() == Some(version));
                imports.map(|import| import.name.clone()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Raises `requirements` to what these files need. Files for other machines than the promised are left out.
    pub fn add_requirements(&self, promise: Option<&Promise>, requirements: &mut Vec<Requirement>) {
        let is_promised = |image: &Image| {
            promise.is_none_or(|promise| {
                promise
                    .systems
                    .iter()
                    .any(|system| super::promises::image_suits(image, system))
            })
        };
        let images = || {
            self.all
                .iter()
                .flat_map(|&file| file.binary.images.iter().map(move |image| (file, image)))
        };
        let is_any_promised = images().any(|(_, image)| is_promised(image));
        let counted = images().filter(|(file, image)| {
            (is_promised(image) || !is_any_promised)
                && (file.loader().runtime().still_runs(image.arch) || !file.binary.universal)
        });
        for new in counted.filter_map(|(file, image)| self.requirement(file, image)) {
            let kind = |one: &Requirement| (one.arch, one.runtime, one.platform);
            match requirements.iter_mut().find(|old| kind(old) == kind(&new)) {
                Some(old) => {
                    let x86_level = old.x86_level.max(new.x86_level);
                    if new.version > old.version {
                        *old = new;
                    } else if new.version == old.version {
                        old.files += 1;
                    }
                    old.x86_level = x86_level;
                }
                None => requirements.push(new),
            }
        }
        requirements.sort_by_key(|requirement| requirement.arch);
    }

    /// `None` for a file that needs no C library, such as a static program.
    fn requirement(&self, file: &Subject, image: &Image) -> Option<Requirement> {
        let runtime = loader::runtime_of(image)?;
        let build = image.macho().map(|macho| macho.build());
        let (version, demand) = match &build {
            Some(build) if build.platform != Platform::MACOS => {
                (build.min_os, Demand::BuildVersion)
            }
            _ => {
                let needs = self.ask(file, image, |asker| asker.needs_of_release(runtime));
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
