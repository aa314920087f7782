//! The rules that depend on the macOS version, on an image's SDK, or on how the executable is
//! signed, and the choice of a slice for a process. An image's *SDK* is the version of the SDK that
//! it was linked with. Rn is a rule in `docs/dyld-rules.md`.

use std::sync::Arc;

use super::platforms;
use crate::loader::machine::SETUID_OR_SETGID;
use crate::model::macho::{BuildSource, MachO, Platform, Signature};
use crate::model::*;

/// A client that records this compatibility version accepts every library.
const ANY_VERSION: Version = Version::from_packed(u32::MAX);

/// The behavior of dyld in one macOS version (R47).
#[derive(Clone, Copy)]
pub struct Policy(pub Version);

impl Policy {
    const OLDEST: Version = Version::new(10, 11);
    pub const NEWEST: Version = Version::new(26, 0);
    /// The first macOS version, and SDK, for which dyld rejects a duplicate `LC_RPATH`.
    pub(super) const FIRST_TO_REJECT_DUPLICATES: Version = Version::new(15, 4);

    /// Whether dyldoc can simulate this macOS version. There are no versions between 15 and 26, but
    /// 16 is an alias of 26.
    pub fn is_simulated(version: Version) -> bool {
        version >= Self::OLDEST && !(17..26).contains(&version.major)
    }

    pub(super) fn macos(self) -> Version {
        self.0
    }

    pub(super) fn since_macos(self, major: u32, minor: u32) -> bool {
        self.0 >= Version::new(major, minor)
    }

    /// R46: macOS 12 replaced dyld2 with a rewrite, dyld4.
    pub(super) fn is_dyld2(self) -> bool {
        !self.since_macos(12, 0)
    }

    /// Whether parts of the system are on a separate volume, the OS cryptex.
    pub(super) fn has_cryptex(self) -> bool {
        self.since_macos(13, 0)
    }

    /// R44: macOS 13.0 to 13.2 also try `@` paths unexpanded, and with the cryptex prefix.
    pub(super) fn tries_at_paths_literally(self) -> bool {
        self.since_macos(13, 0) && !self.since_macos(13, 3)
    }

    /// R9: whether the default fallback directories are searched. That depends on the client's SDK,
    /// not on the executable's.
    pub fn has_default_fallbacks(self, client: &MachO) -> bool {
        !self.since_macos(13, 0) || macos_sdk(client) < Version::new(14, 0)
    }

    /// R20: an old framework's `@loader_path` is also tried from outside its `Versions` directory.
    pub(super) fn retries_outside_versions(self, client: &MachO) -> bool {
        !self.is_dyld2() && macos_sdk(client) < Version::new(13, 0)
    }

    /// R13: whether dyld has the bug in which an entry without a token corrupts an
    /// `LC_DYLD_ENVIRONMENT` list that has tokens.
    pub(super) fn corrupts_mixed_lists(self) -> bool {
        !self.is_dyld2() && !self.since_macos(26, 0)
    }

    /// R27: the outcome for a library whose compatibility version is too low. Only dyld2 checks
    /// that, and from macOS 10.14 only for old libraries.
    pub(super) fn version_rejection(self, library: &Image, link: &Dependency) -> Option<Outcome> {
        let library = library.macho()?;
        let compares = self.is_dyld2()
            && (!self.since_macos(10, 14) || library.build().min_os < Version::new(10, 14));
        let (have, wanted) = (library.compatibility_version, link.compatibility_version);
        (compares && wanted != ANY_VERSION && have < wanted)
            .then_some(Outcome::IncompatibleVersion(have))
    }

    /// R28: whether dyld rejects malformed load commands and segments.
    pub(super) fn validates_headers(self, kind: Kind) -> bool {
        match kind {
            Kind::Executable => self.since_macos(26, 0),
            _ => self.since_macos(15, 4),
        }
    }

    /// R29: whether dyld rejects a universal file with a malformed slice table.
    pub(super) fn validates_slice_table(self) -> bool {
        self.since_macos(26, 0)
    }

    /// R32: where the shared cache is.
    pub(super) fn cache_dir(self) -> &'static str {
        match self.0.major {
            ..11 => "/private/var/db/dyld",
            11..13 => "/System/Library/dyld",
            _ => "/System/Volumes/Preboot/Cryptexes/OS/System/Library/dyld",
        }
    }
}

/// The image's SDK, or for another platform the macOS SDK that was released together with it.
fn macos_sdk(image: &MachO) -> Version {
    let build = image.build();
    let Version { major, minor, .. } = build.sdk;
    // From 26 on, all platforms share their numbers. Before that, watchOS 7 came with iOS 14, iOS
    // 14 with macOS 11, and iOS 13 with macOS 10.15.
    let ios = match build.platform {
        Platform::MACOS => return build.sdk,
        _ if major >= 26 => return build.sdk,
        Platform::WATCHOS | Platform::WATCHOS_SIMULATOR => major + 7,
        _ => major,
    };
    if ios >= 14 {
        Version::new(ios - 3, minor)
    } else {
        Version::new(10, ios + 2)
    }
}

/// The SDK version that the checks of R28 use. dyld converts versions to years, and for version 0
/// the conversion underflows to the far future.
pub(super) fn effective_sdk(image: &MachO) -> Version {
    let build = image.build();
    if build.source == BuildSource::BuildVersion && build.sdk == Version::default() {
        return Version::new(u32::MAX, 0);
    }
    match macos_sdk(image) {
        // Version 16 converts to the same year as 26.
        sdk if (16..26).contains(&sdk.major) => Policy::NEWEST,
        sdk => sdk,
    }
}

/// R25: the architectures that a process can load, best first.
pub(super) fn loadable_archs(process: Arch) -> Vec<Arch> {
    match process.family() {
        _ if process == Arch::Arm64e => vec![Arch::Arm64e],
        _ if process == Arch::Arm64eX1 => vec![Arch::Arm64eX1, Arch::Arm64e],
        Arch::Arm64 => vec![Arch::Arm64e, Arch::Arm64],
        Arch::X86_64 => vec![Arch::X86_64h, Arch::X86_64],
        other => vec![other],
    }
}

/// R24-R26: the one slice of `binary` that a process examines, or why it cannot use the file: the
/// architecture, the platform or the file type is wrong.
pub(super) fn slice_for(
    policy: Policy,
    purpose: Purpose,
    binary: &Binary,
    arch: Arch,
    platform: Platform,
) -> Result<&Arc<Image>, Outcome> {
    if binary.format() != Format::MachO {
        let why = Unreadable::Other(FileType::ElfForLinux);
        return Err(Outcome::Unreadable(why));
    }
    // The kernel picks the executable's slice. Unlike dyld, it does not prefer arm64e or x86_64h.
    let exact = (purpose == Purpose::Launch).then_some(arch);
    let mut archs = exact.into_iter().chain(loadable_archs(arch));
    let image = archs.find_map(|arch| binary.images.iter().find(|image| image.arch == arch));
    let image = image.ok_or_else(|| Outcome::WrongArch {
        have: binary.archs(),
        universal: binary.universal,
    })?;
    let macho = image.macho().expect("all slices are Mach-O");
    if !platforms::accepts(policy, platform, image) {
        return Err(Outcome::WrongPlatform(macho.build().platform));
    }
    // A launch needs an executable, and a link a library. `dlopen` takes either, or a bundle.
    match (purpose, image.kind) {
        (Purpose::Launch, Kind::Executable) => Ok(image),
        (Purpose::Launch, kind) | (_, kind @ Kind::Other(_)) => Err(Outcome::WrongKind(kind)),
        (Purpose::Open, _) | (_, Kind::Library) => Ok(image),
        (_, kind) => Err(Outcome::WrongKind(kind)),
    }
}

/// Whether System Integrity Protection covers a real path.
pub fn is_system(path: &Name) -> bool {
    const DIRS: &str = "/System /usr/lib /usr/bin /usr/sbin /usr/libexec /Library/Apple";
    const SHELLS: &str = "/bin/sh /bin/bash /bin/zsh /bin/dash /bin/ksh /bin/csh /bin/tcsh";
    let mut protected = DIRS.split(' ').chain(SHELLS.split(' '));
    // The data volume is mounted below /System, but holds the user's files.
    protected.any(|top| path.is_under(top)) && !path.is_under("/System/Volumes/Data")
}

/// The restrictions that AMFI, the kernel's code-signing policy, puts on dyld (R34-R37).
#[derive(Default)]
pub(super) struct Security {
    /// R35: `@executable_path` and some uses of `@loader_path` are not expanded.
    pub forbids_at_paths: bool,
    /// R9: only the system's fallback directory is searched.
    pub no_local_fallbacks: bool,
    /// Why the `DYLD_*` environment variables are ignored. Relative paths are then rejected too.
    pub ignores_variables: Option<Restriction>,
    /// R31: no file can override libSystem.
    pub no_libsystem_override: bool,
    /// R37: libraries must be signed by Apple or by `team`, the executable's Team ID.
    pub validates_libraries: bool,
    pub team: Option<Name>,
}

impl Security {
    /// R36: the restrictions for a process that is started from `file`.
    pub fn new(file: &FileRef, executable: &MachO) -> Self {
        let unsigned = Signature::default();
        let signature = executable.signature.as_ref().unwrap_or(&unsigned);
        let hardened = signature.has_flag(Signature::HARDENED_RUNTIME);
        let validates_libraries = signature.validates_libraries();
        let by_file = if file.mode & SETUID_OR_SETGID != 0 {
            Some(Restriction::SetuidOrSetgid)
        } else if executable.restricted {
            Some(Restriction::RestrictSegment)
        } else {
            None
        };
        let by_signature = if signature.platform_binary || is_system(&file.path) {
            Some(Restriction::SystemIntegrityProtection)
        } else if hardened
            && !signature.is_entitled("com.apple.security.cs.allow-dyld-environment-variables")
        {
            Some(Restriction::HardenedRuntime)
        } else if signature.has_flag(Signature::RESTRICT) {
            Some(Restriction::SignedAsRestricted)
        } else {
            None
        };
        Self {
            forbids_at_paths: by_file.is_some() && !validates_libraries,
            no_local_fallbacks: by_file.is_some(),
            ignores_variables: by_file.or(by_signature),
            no_libsystem_override: hardened || by_file.is_some(),
            validates_libraries,
            team: signature.team.clone(),
        }
    }

    pub fn rejects_as_relative(&self, path: &Name) -> bool {
        self.ignores_variables.is_some() && !path.is_absolute()
    }
}
