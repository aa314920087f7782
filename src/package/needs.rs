//! What a file asks of the system that it runs on, and whether a promised system can give it.

use super::manylinux;
use crate::format::Symbols;
use crate::loader::{self, Machine};
use crate::model::elf::split_version;
use crate::model::{Arch, Demand, FileRef, Image, Name, Runtime, System, Version};

pub struct Need {
    pub demand: Demand,
    /// The first release of the system that has it. `None` if none is known to.
    pub since: Option<Version>,
}

/// One image of a package.
pub struct Asker<'a> {
    pub machine: &'a Machine,
    pub file: &'a FileRef,
    pub image: &'a Image,
    /// Whether the package has a library of this name itself.
    pub ships: &'a dyn Fn(&Name) -> bool,
}

impl Asker<'_> {
    /// What makes old releases of a system too old. The first is met by any that the image can be built for.
    pub fn needs_of_release(&self, runtime: Runtime) -> Vec<Need> {
        let loader = loader::for_runtime(runtime);
        let (oldest, needs) = match runtime {
            Runtime::MacOs => (loader.oldest_system(self.image), Vec::new()),
            Runtime::Glibc => (
                Some(Version::new(2, 0)),
                manylinux::version_needs(loader, self.image, self.ships),
            ),
            Runtime::Musl => (
                Some(manylinux::FIRST_MUSL),
                self.with_imports(|imports| manylinux::musl_needs(self.image, imports)),
            ),
        };
        let built = oldest.map(|oldest| Need {
            demand: Demand::BuildVersion,
            since: Some(oldest.max(loader.runtime().first_version_for(self.image.arch))),
        });
        built.into_iter().chain(needs).collect()
    }

    /// That, and all else that a wheel's tag limits.
    pub fn needs_of_tag(&self, runtime: Runtime) -> Vec<Need> {
        let mut needs = self.needs_of_release(runtime);
        if runtime != Runtime::MacOs {
            needs.extend(self.with_imports(|imports| {
                manylinux::other_needs(runtime, self.image, imports, self.ships)
            }));
        }
        needs
    }

    /// Symbols that cannot be read are a finding of the load.
    fn with_imports(&self, look: impl FnOnce(&[&Name]) -> Vec<Need>) -> Vec<Need> {
        match self.machine.symbols(self.file, self.image).as_deref() {
            Ok(Symbols::Elf(symbols)) => look(&Vec::from_iter(
                symbols.imports.iter().map(|import| &import.name),
            )),
            _ => look(&[]),
        }
    }
}

impl Need {
    /// Whether every machine that a promise covers has it.
    pub fn is_met_by(&self, system: &System) -> bool {
        let Some(promised) = system.oldest else {
            return true;
        };
        let promised = promised.max(system.runtime.first_version_for(system.arch));
        match (&self.demand, self.since) {
            // A distribution may have backported a version, which its policy then admits.
            (Demand::SymbolVersion(name), Some(since)) => {
                since <= promised
                    || manylinux::first_admitting(system.arch, name)
                        .is_some_and(|first| first <= promised)
            }
            // A system that is newer than every known policy may well have a newer libstdc++.
            (Demand::SymbolVersion(name), None) => {
                !split_version(name).1.is_empty()
                    && manylinux::releases(system.arch).all(|known| known < promised)
            }
            // Its tags have no third number.
            (_, Some(since)) if system.runtime == Runtime::Musl => {
                Version { patch: 0, ..since } <= promised
            }
            (_, since) => since.is_some_and(|since| since <= promised),
        }
    }

    /// Whether a wheel's tag comes as near to it as a tag can. From macOS 11 on, tags name only major releases.
    pub fn is_nearly_met_by(&self, system: &System) -> bool {
        let needed = self.since.map(|since| as_in_tags(system.runtime, since));
        system.runtime == Runtime::MacOs && needed <= system.oldest
    }
}

fn as_in_tags(runtime: Runtime, release: Version) -> Version {
    let has_minor = runtime != Runtime::MacOs || release.major < 11;
    Version::new(release.major, if has_minor { release.minor } else { 0 })
}

/// The oldest system that a tag can name and that meets as much of `needs` as any does.
///
/// The result is no older than `built_for`, except for glibc, whose symbol versions show all that a file needs.
pub fn oldest_tagged_system(
    runtime: Runtime,
    arch: Arch,
    needs: &[Need],
    built_for: Version,
) -> System {
    let system = |oldest| System {
        runtime,
        arch,
        oldest: Some(as_in_tags(runtime, oldest)),
    };
    let known = || needs.iter().filter(|need| need.since.is_some());
    let newest = known()
        .filter_map(|need| need.since)
        .max()
        .unwrap_or_default();
    match runtime {
        Runtime::MacOs | Runtime::Musl => system(newest.max(built_for)),
        Runtime::Glibc => (manylinux::releases(arch).map(system))
            .find(|policy| known().all(|need| need.is_met_by(policy)))
            .unwrap_or(system(newest)),
    }
}
