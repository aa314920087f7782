//! Describes the oldest system that can run a set of files, including the matching Linux
//! distribution releases.

use super::symbols::readable;
use super::{optional, plural, system_name};
use crate::model::{Name, Requirement, Runtime, SystemFeature};

/// The feature that raises the minimum system version, such as `GLIBC_2.25 for getentropy`.
/// `symbols` are the imports that need it. Returns `None` if the minimum is just the deployment
/// target.
pub(super) fn feature_name(feature: &SystemFeature, symbols: &[Name]) -> Option<String> {
    Some(match (feature, symbols.first()) {
        (SystemFeature::BuildVersion, _) => return None,
        (SystemFeature::SymbolVersion(version), Some(symbol)) => {
            format!("{version} for {}", readable(symbol))
        }
        (
            SystemFeature::SymbolVersion(name)
            | SystemFeature::Library(name)
            | SystemFeature::Symbol(name),
            _,
        ) => name.to_string(),
        (SystemFeature::PackedRelocations, _) => "DT_RELR".into(),
        (SystemFeature::SoftFloat, _) => "Arm's soft-float ABI".into(),
        (SystemFeature::X86Level(level), _) => format!("an x86-64-v{level} CPU"),
    })
}

/// The system's name, such as `macOS`, `iOS` or `glibc`.
pub fn system(requirement: &Requirement) -> String {
    match requirement.platform {
        Some(platform) => platform.to_string(),
        None => system_name(requirement.runtime).into(),
    }
}

/// For example: `runs on macOS 11.0 and later (arm64; minimum set by tool)`.
pub fn runs_on(requirement: &Requirement) -> String {
    let image = requirement.image.leaf();
    let (arch, version) = (requirement.arch, requirement.version);
    let level = optional(requirement.x86_level, |level| format!(" level v{level}"));
    let why = optional(feature_name(&requirement.demand, &[]), |feature| {
        format!("{feature} in ")
    });
    let others = match requirement.files - 1 {
        0 => String::new(),
        count => format!(" and {}", plural(count, "other file")),
    };
    format!(
        "runs on {} {version} and later ({arch}{level}; minimum set by {why}{image}{others})",
        system(requirement)
    )
}

/// Names the oldest release of each Linux distribution whose C library is new enough. For Ubuntu,
/// only LTS releases are considered.
pub fn distributions(requirement: &Requirement) -> String {
    /// Pairs of a distribution release and its C library version, oldest first.
    type Releases = &'static [(&'static str, &'static str)];
    const DEBIAN: Releases = &[
        ("7", "2.13"),
        ("8", "2.19"),
        ("9", "2.24"),
        ("10", "2.28"),
        ("11", "2.31"),
        ("12", "2.36"),
        ("13", "2.41"),
    ];
    const UBUNTU: Releases = &[
        ("12.04", "2.15"),
        ("14.04", "2.19"),
        ("16.04", "2.23"),
        ("18.04", "2.27"),
        ("20.04", "2.31"),
        ("22.04", "2.35"),
        ("24.04", "2.39"),
        ("26.04", "2.43"),
    ];
    const RHEL: Releases = &[
        ("5", "2.5"),
        ("6", "2.12"),
        ("7", "2.17"),
        ("8", "2.28"),
        ("9", "2.34"),
        ("10", "2.39"),
    ];
    const ALPINE: Releases = &[
        ("3.0", "1.1.0"),
        ("3.13", "1.2.2"),
        ("3.16", "1.2.3"),
        ("3.18", "1.2.4"),
        ("3.20", "1.2.5"),
    ];

    let (distributions, unsupported): (&[(&str, Releases)], _) = match requirement.runtime {
        Runtime::Musl => (&[("Alpine", ALPINE)], "Debian, Ubuntu or RHEL"),
        _ => (
            &[("Debian", DEBIAN), ("Ubuntu", UBUNTU), ("RHEL", RHEL)],
            "Alpine",
        ),
    };
    let is_new_enough = |libc: &str| libc.parse().is_ok_and(|libc| requirement.version <= libc);
    let (mut oldest_usable, mut newest_known) = (Vec::new(), Vec::new());
    for (name, releases) in distributions {
        if let Some((release, _)) = releases.iter().find(|(_, libc)| is_new_enough(libc)) {
            oldest_usable.push(format!("{name} {release}"));
        }
        if let Some((release, _)) = releases.last() {
            newest_known.push(format!("{name} {release}"));
        }
    }
    if oldest_usable.is_empty() {
        let newest = newest_known.join(", ");
        return format!("only releases newer than {newest}; not {unsupported}");
    }
    format!("{} and later; not {unsupported}", oldest_usable.join(", "))
}
