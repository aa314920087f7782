//! What the target's macOS is: its version, its processor and its shared cache.

use std::io;
use std::sync::{Arc, OnceLock};

use super::folding::{Foldable, Setting};
use super::{Policy, Sdk};
use crate::format::Symbols;
use crate::format::macho::SharedCache;
use crate::format::property_list::{self, PropertyList};
use crate::loader::Machine;
use crate::model::macho::Platform;
use crate::model::{
    Arch, Assumption, Binary, Image, Issue, Name, Process, Unreadable, UnusedBecause, Version,
};
use crate::vfs::{Case, Memo};

/// R32: from macOS 27, the newest processors have a cache of their own.
const APPLE_SILICON_CACHES: [&str; 2] = ["arm64e", "arm64e_x1"];

/// What every load on one machine shares.
#[derive(Default)]
pub struct Shared {
    pub sdk: Option<Sdk>,
    /// The target's own macOS is not looked at: not its version, its processor or its cache.
    pub ignores_installed: bool,
    installed: OnceLock<Option<Version>>,
    caches: Memo<Name, Result<Arc<Cache>, Unreadable>>,
    pub(super) foldable: Memo<Setting, Arc<Foldable>>,
    /// For a client and its libraries, by address, the imports that no direct lookup settles.
    pub(super) unsettled: Memo<Vec<usize>, Arc<[usize]>>,
}

pub(super) struct Cache {
    pub file: SharedCache,
    images: Memo<usize, Result<Arc<Image>, Unreadable>>,
    exports: Memo<usize, Result<Arc<Symbols>, Unreadable>>,
}

impl Cache {
    pub fn image(&self, index: usize) -> Result<Arc<Image>, Unreadable> {
        self.images
            .get(&index, || self.file.image(index).map(Arc::new))
    }

    pub fn exports(&self, index: usize) -> Result<Arc<Symbols>, Unreadable> {
        self.exports.get(&index, || {
            Ok(Arc::new(Symbols::MachO(
                self.file.exports(&*self.image(index)?)?,
            )))
        })
    }
}

pub(super) fn policy(machine: &Machine, process: &Process) -> Policy {
    let version = process
        .macos
        .or_else(|| machine.dyld.sdk.as_ref()?.version())
        .or_else(|| installed_version(machine));
    Policy(version.map_or(Policy::NEWEST, true_version))
}

fn installed_version(machine: &Machine) -> Option<Version> {
    if machine.dyld.ignores_installed {
        return None;
    }
    *machine.dyld.installed.get_or_init(|| {
        let path = "/System/Library/CoreServices/SystemVersion.plist".into();
        let list =
            PropertyList::parse(&machine.target.read_small(&path, property_list::MAX_SIZE)?)?;
        let stated: Version = list.string("ProductVersion")?.parse().ok()?;
        // Under `SYSTEM_VERSION_COMPAT=1` the file shows a stand-in version, beside the true build.
        let is_stand_in = matches!((stated.major, stated.minor), (10, 16) | (16, _));
        let build = list.string("ProductBuildVersion").filter(|_| is_stand_in);
        Some(build.and_then(release_of_build).unwrap_or(stated))
    })
}

/// To programs built with an older SDK, 11 calls itself 10.16 and 26 calls itself 16.
fn true_version(version: Version) -> Version {
    match (version.major, version.minor) {
        (10, 16) => Version::new(11, 0),
        (16, _) => Policy::NEWEST,
        _ => version,
    }
}

/// R47: a build such as `24E248` starts with Darwin's major version, and a letter for the update.
fn release_of_build(build: &str) -> Option<Version> {
    let (darwin, rest) = build.split_at_checked(2)?;
    let letter = rest.bytes().next().filter(u8::is_ascii_uppercase)?;
    let update = u32::from(letter - b'A');
    Some(match darwin.parse().ok()? {
        // Until macOS 13, both A and B were the first release.
        darwin @ 20..23 => Version::new(darwin - 9, update.saturating_sub(1)),
        darwin @ 23..25 => Version::new(darwin - 9, update),
        darwin @ 25.. => Version::new(darwin + 1, update),
        _ => return None,
    })
}

fn cache_path(machine: &Machine, policy: Policy, arch: &str) -> Option<Name> {
    // Some releases for Apple silicon keep the Intel cache in a cryptex of its own.
    const ROSETTA: &str = "/System/Volumes/Preboot/Cryptexes/Rosetta/System/Library/dyld";
    let dirs = std::iter::once(policy.cache_dir()).chain((arch == "x86_64").then_some(ROSETTA));
    let mut paths = dirs.map(|dir| Name::new(format!("{dir}/dyld_shared_cache_{arch}")));
    paths.find(|path| {
        !machine.dyld.ignores_installed && machine.target.file(path, Case::Exact).is_some()
    })
}

/// Where one process gets the system's libraries from. With neither, the built-in list stands in.
#[derive(Default)]
pub(super) struct Libraries<'a> {
    pub cache: Option<Arc<Cache>>,
    pub sdk: Option<&'a Sdk>,
    pub caveats: Vec<Assumption>,
    pub unchecked: Vec<(Name, Issue)>,
}

/// The cache comes first, unless it is of another macOS than the simulated one and an SDK can take its place.
pub(super) fn libraries(
    machine: &Machine,
    policy: Policy,
    arch: Arch,
    platform: Platform,
) -> Libraries<'_> {
    let mut libraries = Libraries {
        sdk: machine.dyld.sdk.as_ref(),
        ..Libraries::default()
    };
    // Other platforms have caches of their own, which are not on a Mac's system volume.
    let is_for_mac = matches!(platform, Platform::MACOS | Platform::CATALYST);
    match cache(machine, policy, arch).filter(|_| is_for_mac) {
        None => {}
        Some((path, Err(why))) => libraries.unchecked.push((path, Issue::CacheNotRead(why))),
        Some((_, Ok(cache))) => {
            let release = cache
                .file
                .os_version
                .or_else(|| installed_version(machine))
                .map(true_version);
            let other = release.filter(|release| !is_same_release(*release, policy.0));
            if other.is_none() || libraries.sdk.is_none() {
                libraries
                    .caveats
                    .extend(other.map(Assumption::CacheOfOtherRelease));
                if let Some(sdk) = libraries.sdk.take() {
                    let unused = Issue::OptionUnused("sdk", UnusedBecause::TargetHasCache);
                    libraries.unchecked.push((sdk.dir().clone(), unused));
                }
                libraries.cache = Some(cache);
            }
        }
    }
    libraries
}

/// Until macOS 11, a release was a minor version.
fn is_same_release(a: Version, b: Version) -> bool {
    a.major == b.major && (a.major > 10 || a.minor == b.minor)
}

/// The cache that a process would map, and its path.
fn cache(
    machine: &Machine,
    policy: Policy,
    arch: Arch,
) -> Option<(Name, Result<Arc<Cache>, Unreadable>)> {
    let names: &[&str] = match arch.family() {
        Arch::Arm64 => &APPLE_SILICON_CACHES,
        Arch::X86_64 => &["x86_64h", "x86_64"],
        Arch::I386 => &["i386"],
        _ => &[],
    };
    let target = &machine.target;
    let path = names
        .iter()
        .find_map(|name| cache_path(machine, policy, name))?;
    let open = |suffix: &[u8]| {
        let part = Name::concat(&[&path, suffix]);
        let missing = || io::Error::other(format!("its subcache {} is missing", part.leaf()));
        target.open(&target.file(&part, Case::Exact).ok_or_else(missing)?)
    };
    let read = || {
        Ok(Arc::new(Cache {
            file: SharedCache::read(open)?,
            images: Memo::default(),
            exports: Memo::default(),
        }))
    };
    let cache = machine.dyld.caches.get(&path, read);
    Some((path, cache))
}

/// The architecture of a process that starts from `binary`.
pub(super) fn default_arch(machine: &Machine, policy: Policy, binary: &Binary) -> Arch {
    let has = binary.archs();
    // Under Rosetta `uname -m` says x86_64, but the kernel's version string still names the real processor.
    let is_this_mac = cfg!(target_os = "macos")
        && machine.target.is_this_machine()
        && !machine.dyld.ignores_installed;
    let is_intel_mac = match is_this_mac {
        true => !rustix::system::uname()
            .version()
            .to_string_lossy()
            .contains("ARM64"),
        false => {
            let has_cache = |arch| cache_path(machine, policy, arch).is_some();
            has_cache("x86_64h") && !APPLE_SILICON_CACHES.into_iter().any(has_cache)
        }
    };
    let intel = [Arch::X86_64, Arch::X86_64h, Arch::I386]
        .into_iter()
        .find(|arch| has.contains(arch));
    let apple = [Arch::Arm64, Arch::Arm64e, Arch::Arm64eX1]
        .into_iter()
        .find(|arch| has.contains(arch));
    match (is_intel_mac, policy.since(11, 0)) {
        (true, _) => intel.unwrap_or(Arch::X86_64),
        (false, true) => apple.or(intel).unwrap_or(has[0]),
        (false, false) => intel.or(apple).unwrap_or(has[0]),
    }
}
