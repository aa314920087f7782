//! Detects the macOS on the simulated machine (the *target*): its version, its processor and its
//! shared cache. Rn is a rule in `docs/dyld-rules.md`.

use std::io;
use std::sync::{Arc, OnceLock};

use super::folding::{FoldingKey, FoldingMemos};
use super::{Policy, Sdk};
use crate::format::Symbols;
use crate::format::macho::SharedCache;
use crate::format::property_list::{self, PropertyList};
use crate::loader::Machine;
use crate::model::macho::Platform;
use crate::model::*;
use crate::vfs::{Case, Memo};

/// R32: from macOS 27, the newest processors have a cache of their own.
const APPLE_SILICON_CACHES: [&str; 2] = ["arm64e", "arm64e_x1"];

/// The settings and cached results that all loads on one machine share.
#[derive(Default)]
pub struct DyldMemos {
    pub sdk: Option<Sdk>,
    /// The version, processor and shared cache of the target's own macOS are ignored.
    pub ignores_installed: bool,
    installed_version: OnceLock<Option<Version>>,
    caches: Memo<Name, Result<Arc<DyldCache>, Unreadable>>,
    pub(super) folding: Memo<FoldingKey, Arc<FoldingMemos>>,
    /// The results of the first pass in `bind.rs`.
    pub(super) first_pass: Memo<Vec<usize>, Arc<[usize]>>,
}

/// A shared cache, and the libraries that have been parsed from it, by their index.
pub(super) struct DyldCache {
    pub file: SharedCache,
    images: Memo<usize, Result<Arc<Image>, Unreadable>>,
    exports: Memo<usize, Result<Arc<Symbols>, Unreadable>>,
}

impl DyldCache {
    pub fn image(&self, index: usize) -> Result<Arc<Image>, Unreadable> {
        self.images
            .get(&index, || self.file.image(index).map(Arc::new))
    }

    pub fn exports(&self, index: usize) -> Result<Arc<Symbols>, Unreadable> {
        self.exports.get(&index, || {
            let exports = self.file.exports(&*self.image(index)?)?;
            Ok(Arc::new(Symbols::MachO(exports)))
        })
    }
}

/// The macOS version to simulate: the user's choice, the SDK's, the installed one, or the newest.
pub(super) fn choose_policy(machine: &Machine, process: &Process) -> Policy {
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
    *machine.dyld.installed_version.get_or_init(|| {
        let path = "/System/Library/CoreServices/SystemVersion.plist".into();
        let bytes = machine.target.read_small(&path, property_list::MAX_SIZE)?;
        let list = PropertyList::parse(&bytes)?;
        let stated: Version = list.string("ProductVersion")?.parse().ok()?;
        // With `SYSTEM_VERSION_COMPAT=1` the file shows a false version, but the true build number.
        let is_compat_version = matches!((stated.major, stated.minor), (10, 16) | (16, _));
        if !is_compat_version {
            return Some(stated);
        }
        let build = list.string("ProductBuildVersion");
        Some(build.and_then(release_of_build).unwrap_or(stated))
    })
}

/// To programs built with an older SDK, macOS 11 reports version 10.16 and macOS 26 reports 16.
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
    // Darwin 20 to 24 are macOS 11 to 15, and Darwin 25 is macOS 26.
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
    if machine.dyld.ignores_installed {
        return None;
    }
    let dirs = std::iter::once(policy.cache_dir()).chain((arch == "x86_64").then_some(ROSETTA));
    let mut paths = dirs.map(|dir| Name::new(format!("{dir}/dyld_shared_cache_{arch}")));
    paths.find(|path| machine.target.file(path, Case::Exact).is_some())
}

/// Where one process gets its system libraries from. With no cache and no SDK, the built-in list in
/// `system_libraries.rs` is used.
#[derive(Default)]
pub(super) struct SystemSource<'a> {
    pub cache: Option<Arc<DyldCache>>,
    pub sdk: Option<&'a Sdk>,
    /// Becomes [`Graph::assumptions`].
    pub assumptions: Vec<Assumption>,
    /// Becomes [`Graph::unchecked`].
    pub unchecked: Vec<(Name, Issue)>,
}

/// Prefers the shared cache, unless it belongs to another macOS release and there is an SDK.
pub(super) fn choose_library_source(
    machine: &Machine,
    policy: Policy,
    arch: Arch,
    platform: Platform,
) -> SystemSource<'_> {
    let mut source = SystemSource {
        sdk: machine.dyld.sdk.as_ref(),
        ..SystemSource::default()
    };
    // Other platforms have caches of their own, which are not on a Mac's system volume.
    if !matches!(platform, Platform::MACOS | Platform::CATALYST) {
        return source;
    }
    let Some(path) = find_cache(machine, policy, arch) else {
        return source;
    };
    let caches = &machine.dyld.caches;
    let cache = match caches.get(&path, || read_cache(machine, &path)) {
        Ok(cache) => cache,
        Err(why) => {
            source.unchecked.push((path, Issue::CacheNotRead(why)));
            return source;
        }
    };
    let release = cache.file.os_version.or_else(|| installed_version(machine));
    if let Some(release) = release.map(true_version)
        && !is_same_release(release, policy.macos())
    {
        if source.sdk.is_some() {
            return source;
        }
        let caveat = Assumption::CacheOfOtherRelease(release);
        source.assumptions.push(caveat);
    }
    if let Some(sdk) = source.sdk.take() {
        let unused = Issue::OptionUnused("sdk", UnusedBecause::TargetHasCache);
        source.unchecked.push((sdk.dir().clone(), unused));
    }
    source.cache = Some(cache);
    source
}

/// Ignores updates. Before macOS 11, each release was a minor version such as 10.15.
fn is_same_release(a: Version, b: Version) -> bool {
    a.major == b.major && (a.major > 10 || a.minor == b.minor)
}

/// The path of the shared cache that a process would map.
fn find_cache(machine: &Machine, policy: Policy, arch: Arch) -> Option<Name> {
    let names: &[&str] = match arch.family() {
        Arch::Arm64 => &APPLE_SILICON_CACHES,
        Arch::X86_64 => &["x86_64h", "x86_64"],
        Arch::I386 => &["i386"],
        _ => &[],
    };
    let mut names = names.iter();
    names.find_map(|name| cache_path(machine, policy, name))
}

fn read_cache(machine: &Machine, path: &Name) -> Result<Arc<DyldCache>, Unreadable> {
    let target = &machine.target;
    // A cache is split into files whose names add a suffix, such as `.01`, to the main file's.
    let file = SharedCache::read(|suffix: &[u8]| {
        let part = Name::concat(&[path, suffix]);
        let missing = || io::Error::other(format!("its subcache {} is missing", part.leaf()));
        target.open(&target.file(&part, Case::Exact).ok_or_else(missing)?)
    })?;
    Ok(Arc::new(DyldCache {
        file,
        images: Memo::default(),
        exports: Memo::default(),
    }))
}

/// The architecture of a process that starts from `binary`, if the user has not chosen one.
pub(super) fn default_arch(machine: &Machine, policy: Policy, binary: &Binary) -> Arch {
    let archs = binary.archs();
    let first_of = |wanted: [Arch; 3]| wanted.into_iter().find(|arch| archs.contains(arch));
    let intel = first_of([Arch::X86_64, Arch::X86_64h, Arch::I386]);
    let apple = first_of([Arch::Arm64, Arch::Arm64e, Arch::Arm64eX1]);
    if is_intel_mac(machine, policy) {
        intel.unwrap_or(Arch::X86_64)
    } else if policy.since_macos(11, 0) {
        apple.or(intel).unwrap_or(archs[0])
    } else {
        intel.or(apple).unwrap_or(archs[0])
    }
}

fn is_intel_mac(machine: &Machine, policy: Policy) -> bool {
    let is_this_mac = cfg!(target_os = "macos") && machine.target.is_this_machine();
    if is_this_mac && !machine.dyld.ignores_installed {
        // Under Rosetta, `uname -m` prints x86_64, but the kernel version names the real processor.
        let kernel = rustix::system::uname();
        return !kernel.version().to_string_lossy().contains("ARM64");
    }
    // Apple silicon may have an `x86_64` cache for Rosetta, so that one proves nothing.
    let has_cache = |arch| cache_path(machine, policy, arch).is_some();
    has_cache("x86_64h") && !APPLE_SILICON_CACHES.into_iter().any(has_cache)
}
