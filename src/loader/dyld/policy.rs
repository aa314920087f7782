//! Every rule that depends on the version of macOS, on an image's SDK, or on how the executable is signed.

use std::sync::Arc;

use super::platforms;
use crate::model::macho::{BuildSource, MachO, Platform, Signature};
use crate::model::*;

/// As a compatibility version, it accepts every library.
const ANY_VERSION: Version = Version::from_packed(u32::MAX);

/// The behaviour of one release's dyld (R47).
#[derive(Clone, Copy)]
pub struct Policy(pub Version);

impl Policy {
    const OLDEST: Version = Version::new(10, 11);
    pub const NEWEST: Version = Version::new(26, 0);
    pub(super) const FIRST_TO_REFUSE_REPEATS: Version = Version::new(15, 4);

    /// Apple went from macOS 15 to 26.
    pub fn is_simulated(version: Version) -> bool {
        version >= Self::OLDEST && !(17..26).contains(&version.major)
    }

    pub(super) fn since(self, major: u32, minor: u32) -> bool {
        self.0 >= Version::new(major, minor)
    }

    /// The generation before dyld4 (R46).
    pub(super) fn is_dyld2(self) -> bool {
        !self.since(12, 0)
    }

    pub(super) fn has_cryptex(self) -> bool {
        self.since(13, 0)
    }

    /// R44: for a while the cryptex prefix was glued onto `@` paths too.
    pub(super) fn tries_at_paths_literally(self) -> bool {
        self.since(13, 0) && !self.since(13, 3)
    }

    /// R9. It is the client's SDK that counts, not the executable's.
    pub fn has_default_fallbacks(self, client: &MachO) -> bool {
        !self.since(13, 0) || macos_sdk(client) < Version::new(14, 0)
    }

    /// R20: an old framework's `@loader_path` is also tried from outside its `Versions` directory.
    pub(super) fn retries_outside_versions(self, client: &MachO) -> bool {
        !self.is_dyld2() && macos_sdk(client) < Version::new(13, 0)
    }

    /// R13: whether `LC_DYLD_ENVIRONMENT` may set variables besides those that end in `_PATH`.
    pub(super) fn embeds_any_variable(self) -> bool {
        self.since(14, 4)
    }

    /// R13: whether a plain entry spoils an `LC_DYLD_ENVIRONMENT` list that has tokens.
    pub(super) fn spoils_mixed_lists(self) -> bool {
        !self.is_dyld2() && !self.since(26, 0)
    }

    /// R27: only dyld2 compares compatibility versions, and from 10.14 only those of old libraries.
    pub(super) fn version_refusal(self, library: &MachO, need: &Dependency) -> Option<Outcome> {
        let compares = self.is_dyld2()
            && (!self.since(10, 14) || library.build().min_os < Version::new(10, 14));
        let (have, wanted) = (library.compatibility_version, need.compatibility_version);
        (compares && wanted != ANY_VERSION && have < wanted)
            .then_some(Outcome::IncompatibleVersion(have))
    }

    /// R28: whether odd load commands and segments are refused.
    pub(super) fn validates_headers(self, is_executable: bool) -> bool {
        if is_executable {
            self.since(26, 0)
        } else {
            self.since(15, 4)
        }
    }

    /// R29: whether an odd table of slices is refused.
    pub(super) fn validates_slice_table(self) -> bool {
        self.since(26, 0)
    }

    /// R28: the SDKs from which a repeated rpath, and a repeated dependency, are refused.
    pub(super) fn duplicate_gates(self) -> (Version, Version) {
        if self.since(26, 0) {
            (Self::NEWEST, Self::NEWEST)
        } else {
            (Self::FIRST_TO_REFUSE_REPEATS, Version::new(15, 0))
        }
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

/// The macOS SDK released together with the image's own.
fn macos_sdk(image: &MachO) -> Version {
    let build = image.build();
    let Version { major, minor, .. } = build.sdk;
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

/// The SDK that R28's gates see. dyld turns versions into years, and a zero underflows into the far future.
pub(super) fn gating_sdk(image: &MachO) -> Version {
    let build = image.build();
    let underflows = build.source == BuildSource::BuildVersion && build.sdk == Version::default();
    match macos_sdk(image) {
        _ if underflows => Version::new(u32::MAX, 0),
        // The year of 16 is that of 26.
        sdk if (16..26).contains(&sdk.major) => Policy::NEWEST,
        sdk => sdk,
    }
}

/// R25: the slices that a process takes, best first.
pub(super) fn loadable_archs(process: Arch) -> Vec<Arch> {
    match process.family() {
        _ if process == Arch::Arm64e => vec![Arch::Arm64e],
        _ if process == Arch::Arm64eX1 => vec![Arch::Arm64eX1, Arch::Arm64e],
        Arch::Arm64 => vec![Arch::Arm64e, Arch::Arm64],
        Arch::X86_64 => vec![Arch::X86_64h, Arch::X86_64],
        other => vec![other],
    }
}

/// The only slice that a process examines, if it is of a kind and platform that the process can use at all.
pub(super) fn slice_for(
    policy: Policy,
    purpose: Purpose,
    binary: &Binary,
    arch: Arch,
    platform: Platform,
) -> Result<&Arc<Image>, Outcome> {
    if binary.format() != Format::MachO {
        return Err(Outcome::Unreadable(Unreadable::Other(
            FileType::ElfForLinux,
        )));
    }
    // The kernel, which picks the executable's slice, does not prefer arm64e or x86_64h as dyld does.
    let exact = (purpose == Purpose::Launch).then_some(arch);
    let mut archs = exact.into_iter().chain(loadable_archs(arch));
    let image = archs.find_map(|arch| binary.images.iter().find(|image| image.arch == arch));
    let image = image.ok_or_else(|| Outcome::WrongArch {
        have: binary.archs(),
        universal: binary.universal,
    })?;
    let macho = image.macho().expect("all slices are Mach-O");
    match (purpose, image.kind) {
        _ if !platforms::accepts(policy, platform, image) => {
            Err(Outcome::WrongPlatform(macho.build().platform))
        }
        (Purpose::Launch, Kind::Executable) => Ok(image),
        (Purpose::Launch, kind) | (_, kind @ Kind::Other(_)) => Err(Outcome::WrongKind(kind)),
        (Purpose::Open, _) | (_, Kind::Library) => Ok(image),
        (_, kind) => Err(Outcome::WrongKind(kind)),
    }
}

/// Whether System Integrity Protection covers a real path.
pub fn is_system(path: &Name) -> bool {
    const DIRS: [&str; 6] = [
        "/System",
        "/usr/lib",
        "/usr/bin",
        "/usr/sbin",
        "/usr/libexec",
        "/Library/Apple",
    ];
    const SHELLS: [&str; 7] = [
        "/bin/sh",
        "/bin/bash",
        "/bin/zsh",
        "/bin/dash",
        "/bin/ksh",
        "/bin/csh",
        "/bin/tcsh",
    ];
    DIRS.iter().chain(&SHELLS).any(|place| path.is_under(place))
        && !path.is_under("/System/Volumes/Data")
}

/// What the kernel lets dyld do for an executable (R34-R37).
#[derive(Default)]
pub(super) struct Security {
    pub no_at_paths: bool,
    pub no_local_fallbacks: bool,
    /// Why the search variables are ignored. Relative paths are then refused too.
    pub no_variables: Option<Restriction>,
    pub no_libsystem_override: bool,
    /// Under library validation, the executable's Team ID if it has one.
    pub validated_team: Option<Option<Name>>,
}

impl Security {
    pub fn of(path: &Name, mode: u32, executable: &MachO) -> Self {
        let unsigned = Signature::default();
        let signature = executable.signature.as_ref().unwrap_or(&unsigned);
        let hardened = signature.has_flag(Signature::HARDENED_RUNTIME);
        let validates = signature.validates_libraries();
        let restricted = if mode & 0o6000 != 0 {
            Some(Restriction::SetuidOrSetgid)
        } else if executable.restricted {
            Some(Restriction::RestrictSegment)
        } else {
            None
        };
        let guarded = if signature.platform_binary || is_system(path) {
            Some(Restriction::SystemIntegrityProtection)
        } else if hardened
            && !signature.is_entitled("com.apple.security.cs.allow-dyld-environment-variables")
        {
            Some(Restriction::HardenedRuntime)
        } else {
            signature
                .has_flag(Signature::RESTRICT)
                .then_some(Restriction::SignedAsRestricted)
        };
        Self {
            no_at_paths: restricted.is_some() && !validates,
            no_local_fallbacks: restricted.is_some(),
            no_variables: restricted.or(guarded),
            no_libsystem_override: hardened || restricted.is_some(),
            validated_team: validates.then(|| signature.team.clone()),
        }
    }
}
