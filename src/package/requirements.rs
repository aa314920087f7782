//! Lists what a binary requires from the OS, and compares that with a declared minimum version.
//!
//! On macOS this is just the binary's minimum OS version. On Linux it is inferred from symbol
//! versions, symbols and libraries, using the *policies* in [`manylinux`]: what a wheel with a
//! platform *tag* such as `manylinux_2_17_x86_64` may use.

use super::manylinux;
use crate::format::Symbols;
use crate::loader::{self, Machine};
use crate::model::elf::{FIRST_MUSL_WITH_RELR, split_version};
use crate::model::{Arch, FileRef, Image, Kind, Name, Runtime, System, SystemFeature, Version};

/// Prefixes of symbols that only some builds of Python export.
const PYTHON_BUILD_SYMBOLS: [&str; 2] = ["PyFPE_jbuf", "PyUnicodeUCS2_"];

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
        let (oldest, mut features) = match runtime {
            Runtime::MacOs => (loader::dyld::minimum_macos(self.image), Vec::new()),
            Runtime::Glibc => (Some(Version::new(2, 0)), self.symbol_versions()),
            Runtime::Musl => (Some(manylinux::FIRST_MUSL), self.musl_features()),
        };
        if let Some(oldest) = oldest {
            let demand = SystemFeature::BuildVersion;
            let since = Some(oldest.max(runtime.first_version_for(self.image.arch)));
            features.insert(0, RequiredFeature { demand, since });
        }
        features
    }

    /// [`Self::required_for_version`], plus everything else that a Linux wheel's tag limits:
    /// forbidden symbols, libraries that only newer policies allow, and CPU features.
    pub fn required_for_tag(&self, runtime: Runtime) -> Vec<RequiredFeature> {
        let mut features = self.required_for_version(runtime);
        if runtime == Runtime::MacOs {
            return features;
        }
        let mut add = |demand, since| features.push(RequiredFeature { demand, since });
        let mut libraries = Vec::from_iter(self.image.dependency_names());
        libraries.retain(|name| !(self.ships)(name));
        let forbidden = manylinux::forbidden_symbols(runtime, &libraries);
        self.for_each_import(|name| {
            if name.starts_with_any(&PYTHON_BUILD_SYMBOLS) {
                add(SystemFeature::Symbol(name.clone()), None);
            } else if let Some(&since) = forbidden.get(&**name) {
                add(SystemFeature::Symbol(name.clone()), since);
            }
        });
        if runtime == Runtime::Glibc {
            for name in libraries {
                if let Some(&since) = manylinux::LIBRARIES.get(&**name) {
                    add(SystemFeature::Library(name.clone()), since);
                }
            }
        }
        if let Some(level) = self.image.elf().and_then(|elf| elf.x86_level) {
            add(SystemFeature::X86Level(level), None);
        }
        if is_soft_float(self.image) {
            add(SystemFeature::SoftFloat, None);
        }
        features
    }

    /// The symbol versions that the image requires from the libraries of a glibc system.
    fn symbol_versions(&self) -> Vec<RequiredFeature> {
        let glibc = loader::for_runtime(Runtime::Glibc);
        let oldest_policy = manylinux::releases(self.image.arch).next();
        let mut features = Vec::new();
        for need in self.image.elf().iter().flat_map(|elf| &elf.version_needs) {
            if !manylinux::allows(glibc, &need.file) || (self.ships)(&need.file) {
                continue;
            }
            for version in need.versions.iter().filter(|version| !version.weak) {
                let name = &version.name;
                let since = match glibc.release_of(name) {
                    // `GLIBC_2.2.5` has a third number, which `release` may lack.
                    Some(release) => {
                        let (_, numbers) = split_version(name);
                        let patch = numbers.get(2).copied().unwrap_or(0);
                        Some(Version { patch, ..release })
                    }
                    None if !is_limited(name) => continue,
                    // glibc's own statically linked code calls into ld.so.
                    None if *name == "GLIBC_PRIVATE" && need.file.starts_with(b"ld") => continue,
                    None => match manylinux::first_allowing(self.image.arch, name) {
                        // A version that even the oldest policy allows is no constraint.
                        first if first == oldest_policy => continue,
                        first => first,
                    },
                };
                let demand = SystemFeature::SymbolVersion(name.clone());
                features.push(RequiredFeature { demand, since });
            }
        }
        features
    }

    /// The symbols and relocations that the image requires and old musl versions do not have. musl
    /// has no symbol versions to go by.
    fn musl_features(&self) -> Vec<RequiredFeature> {
        let mut features = Vec::new();
        let mut add = |demand, since| features.push(RequiredFeature { demand, since });
        self.for_each_import(|name| {
            if let Some(&since) = manylinux::MUSL_SYMBOLS.get(&**name) {
                add(SystemFeature::Symbol(name.clone()), since);
            }
        });
        let elf = self.image.elf();
        if elf.is_some_and(|elf| elf.flags.packed_relocations) {
            add(SystemFeature::PackedRelocations, Some(FIRST_MUSL_WITH_RELR));
        }
        features
    }

    /// Visits the imported ELF symbols. If they are unreadable, the simulated load reports that.
    fn for_each_import(&self, visit: impl FnMut(&Name)) {
        if let Ok(Symbols::Elf(symbols)) = self.machine.symbols(self.file, self.image).as_deref() {
            let names = symbols.imports.iter().map(|import| &import.name);
            names.for_each(visit);
        }
    }
}

/// Whether a symbol version is of a family that the policies limit.
fn is_limited(version: &Name) -> bool {
    version.starts_with_any(&["GLIBC_", "GLIBCXX_", "CXXABI_"])
        || version.starts_with_any(&["GCC_", "LIBATOMIC_", "ZLIB_"])
}

/// Whether an image conflicts with `armv7l`, which is the hard-float ABI. A static program calls no
/// library, so it runs under either ABI.
fn is_soft_float(image: &Image) -> bool {
    const EF_ARM_ABI_FLOAT_HARD: u32 = 0x400;
    image.arch == Arch::ARM
        && image.elf().is_some_and(|elf| {
            let is_static = image.kind == Kind::Executable && elf.interpreter.is_none();
            !is_static && elf.processor_flags & EF_ARM_ABI_FLOAT_HARD == 0
        })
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
                let (_, numbers) = split_version(name);
                !numbers.is_empty()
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
        let needed = self.since.map(|it| rounded_for_tag(system.runtime, it));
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
    let satisfiable = Vec::from_iter(needs.iter().filter(|need| need.since.is_some()));
    let versions = needs.iter().filter_map(|need| need.since);
    let newest = versions.max().unwrap_or_default();
    match runtime {
        Runtime::MacOs | Runtime::Musl => system(newest.max(built_for)),
        Runtime::Glibc => manylinux::releases(arch)
            .map(system)
            .find(|policy| satisfiable.iter().all(|need| need.is_met_by(policy)))
            .unwrap_or(system(newest)),
    }
}
