//! Lists what a binary requires from the OS, and compares that with a declared minimum version.
//!
//! On macOS this is just the binary's minimum OS version. On Linux it is inferred from symbol
//! versions, symbols and libraries, using the tables in [`manylinux`].

use super::manylinux;
use crate::format::Symbols;
use crate::loader::{self, Machine};
use crate::model::elf::split_version;
use crate::model::{Arch, FileRef, Image, Name, Runtime, System, SystemFeature, Version};

/// One thing that a binary requires from the OS.
pub struct RequiredFeature {
    pub demand: SystemFeature,
    /// The first version of macOS, glibc or musl that provides it. `None` if no known version does.
    pub since: Option<Version>,
}

/// An image, with enough about its package to list its requirements.
pub struct PackagedImage<'a> {
    pub machine: &'a Machine,
    pub file: &'a FileRef,
    pub image: &'a Image,
    /// Whether the package has its own library with this name.
    pub ships: &'a dyn Fn(&Name) -> bool,
}

impl PackagedImage<'_> {
    /// Returns the requirements that determine the minimum OS version. The first is the baseline:
    /// the minimum in the Mach-O header, or the oldest C library for the architecture.
    pub fn required_for_version(&self, runtime: Runtime) -> Vec<RequiredFeature> {
        let loader = loader::for_runtime(runtime);
        let (oldest, needs) = match runtime {
            Runtime::MacOs => (loader::dyld::minimum_macos(self.image), Vec::new()),
            Runtime::Glibc => (
                Some(Version::new(2, 0)),
                manylinux::version_needs(loader, self.image, self.ships),
            ),
            Runtime::Musl => (
                Some(manylinux::FIRST_MUSL),
                self.with_imports(|imports| manylinux::musl_needs(self.image, imports)),
            ),
        };
        let built = oldest.map(|oldest| RequiredFeature {
            demand: SystemFeature::BuildVersion,
            since: Some(oldest.max(loader.runtime().first_version_for(self.image.arch))),
        });
        built.into_iter().chain(needs).collect()
    }

    /// [`Self::required_for_version`], plus everything else that a wheel's tag limits.
    pub fn required_for_tag(&self, runtime: Runtime) -> Vec<RequiredFeature> {
        let mut needs = self.required_for_version(runtime);
        if runtime != Runtime::MacOs {
            needs.extend(self.with_imports(|imports| {
                manylinux::other_needs(runtime, self.image, imports, self.ships)
            }));
        }
        needs
    }

    /// Calls `list` with the imported symbols. If they are unreadable, the load reports that.
    fn with_imports(
        &self,
        list: impl FnOnce(&[&Name]) -> Vec<RequiredFeature>,
    ) -> Vec<RequiredFeature> {
        match self.machine.symbols(self.file, self.image).as_deref() {
            Ok(Symbols::Elf(symbols)) => list(&Vec::from_iter(
                symbols.imports.iter().map(|import| &import.name),
            )),
            _ => list(&[]),
        }
    }
}

impl RequiredFeature {
    /// Whether every version of `system`, from its declared minimum on, provides this.
    pub fn is_met_by(&self, system: &System) -> bool {
        let Some(declared) = system.oldest else {
            return true;
        };
        let declared = declared.max(system.runtime.first_version_for(system.arch));
        match (&self.demand, self.since) {
            // A distribution may have backported a symbol version, which its policy then allows.
            (SystemFeature::SymbolVersion(name), Some(since)) => {
                since <= declared
                    || manylinux::first_allowing(system.arch, name)
                        .is_some_and(|first| first <= declared)
            }
            // A system that is newer than every known policy may well have a newer libstdc++.
            (SystemFeature::SymbolVersion(name), None) => {
                // A name without a number, such as `GLIBC_PRIVATE`, is not a newer version.
                !split_version(name).1.is_empty()
                    && manylinux::releases(system.arch).all(|known| known < declared)
            }
            // musllinux tags have no patch version.
            (_, Some(since)) if system.runtime == Runtime::Musl => {
                Version { patch: 0, ..since } <= declared
            }
            (_, since) => since.is_some_and(|since| since <= declared),
        }
    }

    /// Whether this is met as closely as a wheel's tag can express. From macOS 11 on, tags have
    /// only major versions.
    pub fn is_nearly_met_by(&self, system: &System) -> bool {
        let needed = self
            .since
            .map(|since| rounded_for_tag(system.runtime, since));
        system.runtime == Runtime::MacOs && needed <= system.oldest
    }
}

/// Rounds a version down to what a wheel's tag can express.
fn rounded_for_tag(runtime: Runtime, release: Version) -> Version {
    let has_minor = runtime != Runtime::MacOs || release.major < 11;
    Version::new(release.major, if has_minor { release.minor } else { 0 })
}

/// Returns the oldest system that a tag can name and that meets all the `needs` that can be met.
///
/// The result is no older than `built_for`, except with glibc, where symbol versions are
/// conclusive.
pub fn oldest_tagged_system(
    runtime: Runtime,
    arch: Arch,
    needs: &[RequiredFeature],
    built_for: Version,
) -> System {
    let system = |oldest| System {
        runtime,
        arch,
        oldest: Some(rounded_for_tag(runtime, oldest)),
    };
    let known = || needs.iter().filter(|need| need.since.is_some());
    let versions = needs.iter().filter_map(|need| need.since);
    let newest = versions.max().unwrap_or_default();
    match runtime {
        Runtime::MacOs | Runtime::Musl => system(newest.max(built_for)),
        Runtime::Glibc => manylinux::releases(arch)
            .map(system)
            .find(|policy| known().all(|need| need.is_met_by(policy)))
            .unwrap_or(system(newest)),
    }
}
