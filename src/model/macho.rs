//! The information that only a Mach-O image has.

use std::fmt;
use std::ops::Range;

use super::{Name, StrictError, Version};

#[derive(Debug, Default)]
pub struct MachO {
    pub is_64: bool,
    /// The header's `MH_*` flags.
    pub flags: u32,
    pub uuid: Option<[u8; 16]>,
    pub has_second_uuid: bool,
    /// The number of `LC_MAIN` commands.
    pub main_commands: usize,
    /// The number of `LC_UNIXTHREAD` commands.
    pub thread_commands: usize,
    /// Has a non-empty `LC_SEGMENT_SPLIT_INFO`, as a library built for the shared cache does.
    pub has_split_info: bool,
    pub current_version: Version,
    pub compatibility_version: Version,
    /// One for each platform. A *zippered* library, built for both macOS and Mac Catalyst, has two.
    pub builds: Vec<Build>,
    /// `LC_DYLD_ENVIRONMENT` strings, as `NAME=value`.
    pub environment: Vec<Name>,
    /// `LC_LAZY_LOAD_DYLIB` names. dyld does not load them, and they have no library ordinal.
    pub lazy_libraries: Vec<Name>,
    /// Has a `__RESTRICT,__restrict` section.
    pub restricted: bool,
    pub segments: Vec<Segment>,
    /// The size of the load commands, without the header.
    pub commands_size: u32,
    /// The header padding: free bytes between the last load command and the first section.
    pub header_padding: u64,
    /// dyld's error message, if the load commands are invalid.
    pub load_command_error: Option<String>,
    pub tables: Tables,
    /// The file type can have an embedded signature. That includes some types that dyld does not
    /// load, such as kernel extensions.
    pub is_signable: bool,
    pub signature: Option<Signature>,
    /// Why Apple's strict validation rejects the file as a whole. Set only in the first slice, and
    /// only if some slice is signed with a certificate.
    pub strict_error: Option<StrictError>,
}

/// The platform, minimum OS version and SDK that an image was built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Build {
    pub platform: Platform,
    pub min_os: Version,
    pub sdk: Version,
    pub source: BuildSource,
}

/// The load command that a [`Build`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildSource {
    BuildVersion,
    /// One of the older `LC_VERSION_MIN_*` commands.
    VersionMin,
    /// No command names a platform, so dyld's defaults apply.
    Implied,
}

/// A `PLATFORM_*` number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Platform(pub u32);

impl Platform {
    pub const MACOS: Self = Self(1);
    pub const IOS: Self = Self(2);
    pub const TVOS: Self = Self(3);
    pub const WATCHOS: Self = Self(4);
    pub const CATALYST: Self = Self(6);
    pub const IOS_SIMULATOR: Self = Self(7);
    pub const TVOS_SIMULATOR: Self = Self(8);
    pub const WATCHOS_SIMULATOR: Self = Self(9);
    pub const DRIVERKIT: Self = Self(10);
    pub const VISIONOS: Self = Self(11);
    pub const VISIONOS_SIMULATOR: Self = Self(12);

    /// Whether its programs run on a device, which has none of the build machine's files.
    pub fn is_device(self) -> bool {
        [Self::IOS, Self::TVOS, Self::WATCHOS, Self::VISIONOS].contains(&self)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const NAMES: [&str; 12] = [
            "macOS",
            "iOS",
            "tvOS",
            "watchOS",
            "bridgeOS",
            "MacCatalyst",
            "iOS-sim",
            "tvOS-sim",
            "watchOS-sim",
            "DriverKit",
            "visionOS",
            "visionOS-sim",
        ];
        match NAMES.get((self.0 as usize).wrapping_sub(1)) {
            Some(name) => f.write_str(name),
            None => write!(f, "platform {}", self.0),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub name: Name,
    pub address: u64,
    pub memory_size: u64,
    pub offset: u64,
    pub file_size: u64,
    pub protection: u32,
    pub flags: u32,
}

/// The locations of the `__LINKEDIT` tables, relative to the start of the slice. A missing table
/// has an empty range.
#[derive(Clone, Debug, Default)]
pub struct Tables {
    pub binds: Range<u64>,
    pub lazy_binds: Range<u64>,
    pub chained_fixups: Range<u64>,
    pub exports: Range<u64>,
    /// Symbols are bound through opcodes or chained fixups, not through the symbol table.
    pub compressed: bool,
    pub symbols: Range<u64>,
    pub strings: Range<u64>,
    pub signature: Range<u64>,
}

/// A slice's embedded code signature.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub identifier: Name,
    pub team: Option<Name>,
    /// The code directory's `CS_*` flags.
    pub flags: u32,
    /// Signed with a certificate, as opposed to ad hoc.
    pub certified: bool,
    /// The code is part of macOS, according to the code directory's platform byte.
    pub platform_binary: bool,
    /// Each entitlement's key, and its value as text.
    pub entitlements: Vec<(Name, Name)>,
    /// There are entitlements that could not be parsed.
    pub has_unread_entitlements: bool,
    pub constraints: Vec<Constraint>,
    pub fault: Option<SignatureProblem>,
}

/// A launch or library constraint in a signature, which the kernel checks when it starts the
/// program or maps a library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Constraint {
    OwnLaunch,
    Parent,
    ResponsibleProcess,
    Libraries,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SignatureProblem {
    /// The hash of a page that holds load commands is out of date.
    StaleHeader,
    /// The signature cannot be parsed or is inconsistent. The string explains why.
    Damaged(String),
}

impl Signature {
    pub const AD_HOC: u32 = 0x2;
    pub const RESTRICT: u32 = 0x800;
    pub const LIBRARY_VALIDATION: u32 = 0x2000;
    pub const HARDENED_RUNTIME: u32 = 0x1_0000;
    pub const LINKER_SIGNED: u32 = 0x2_0000;

    /// Whether any of the bits in `flag` is set.
    pub fn has_flag(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// Whether the program may load only Apple's libraries and its own team's.
    pub fn validates_libraries(&self) -> bool {
        self.has_flag(Self::HARDENED_RUNTIME | Self::LIBRARY_VALIDATION)
            && !self.is_entitled("com.apple.security.cs.disable-library-validation")
    }

    pub fn restricted_entitlements(&self) -> Vec<Name> {
        let keys = self.entitlements.iter().map(|(key, _)| key);
        Vec::from_iter(keys.filter(|key| is_restricted_entitlement(key)).cloned())
    }

    /// Whether the entitlement `key` is present and true.
    pub fn is_entitled(&self, key: &str) -> bool {
        let mut entitlements = self.entitlements.iter();
        entitlements.any(|(name, value)| *name == key && *value == "true")
    }
}

/// Whether an entitlement needs a provisioning profile (R37 in `docs/dyld-rules.md`). The sandbox
/// and hardened runtime entitlements, which start with `com.apple.security.`, do not.
pub fn is_restricted_entitlement(key: &[u8]) -> bool {
    const PREFIXES: [&str; 4] = [
        "com.apple.developer.",
        "com.apple.private.",
        "com.apple.rootless.",
        "com.apple.vm.",
    ];
    const KEYS: [&str; 7] = [
        "application-identifier",
        "aps-environment",
        "beta-reports-active",
        "com.apple.application-identifier",
        "com.apple.system-task-ports",
        "keychain-access-groups",
        "platform-application",
    ];
    PREFIXES.iter().any(|it| key.starts_with(it.as_bytes()))
        || KEYS.iter().any(|it| key == it.as_bytes())
}

impl MachO {
    pub(crate) fn segment(&self, name: &str) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.name == name)
    }

    /// Whether this is Mac code with entitlements that need a provisioning profile. Code for
    /// devices is excluded: it must be signed with a profile anyway, and needs its entitlements
    /// kept for that.
    pub fn claims_restricted_entitlements(&self) -> bool {
        let is_for_mac = matches!(self.build().platform, Platform::MACOS | Platform::CATALYST);
        let signature = self.signature.as_ref();
        is_for_mac && signature.is_some_and(|it| !it.restricted_entitlements().is_empty())
    }

    /// The macOS entry of a zippered image, or else the only entry.
    pub fn build(&self) -> Build {
        let macos = self.builds.iter().find(|it| it.platform == Platform::MACOS);
        *macos.unwrap_or(&self.builds[0])
    }

    /// `MH_TWOLEVEL`: whether its imports can name the library that defines them.
    pub fn is_two_level(&self) -> bool {
        self.flags & goblin::mach::header::MH_TWOLEVEL != 0
    }

    /// `MH_WEAK_DEFINES`. A lookup of a weak definition skips images without this flag.
    pub fn defines_weak(&self) -> bool {
        self.flags & goblin::mach::header::MH_WEAK_DEFINES != 0
    }

    pub fn uuid_text(&self) -> Option<String> {
        let hex = format!("{:032X}", u128::from_be_bytes(self.uuid?));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32];
        Some(groups.map(|range| &hex[range]).join("-"))
    }
}
