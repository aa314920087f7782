//! Parses and writes wheel platform tags, such as `macosx_11_0_arm64` and `manylinux_2_17_x86_64`.
//! A tag stands for one or two [`System`]s: an OS or C library, its oldest version, and a CPU.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use crate::model::{Arch, ClaimSource, Format, Image, Name, Runtime, System, Version};
use crate::package::{DeclaredPlatforms, manylinux};

/// The names from before PEP 600, which old installers need.
const LEGACY: [(&str, Version); 3] = [
    ("manylinux1", Version::new(2, 5)),
    ("manylinux2010", Version::new(2, 12)),
    ("manylinux2014", Version::new(2, 17)),
];

/// Returns the platforms that `tags` declare. Each item may be several tags joined by dots. `None`
/// if none of them is for macOS or Linux.
pub fn parse_all<'a>(
    tags: impl Iterator<Item = &'a [u8]>,
    by: ClaimSource,
) -> Option<DeclaredPlatforms> {
    let tags = tags.flat_map(|tags| tags.split_str("."));
    let mut all: Vec<System> = tags
        .filter_map(|tag| parse(&tag.to_str().ok()?.to_ascii_lowercase()))
        .flatten()
        .collect();
    // Of several tags for one runtime and architecture, keep the oldest, which claims the most.
    all.sort_by_key(|system| (system.oldest.is_none(), system.oldest));
    let mut systems: Vec<System> = Vec::new();
    for system in all {
        if !systems
            .iter()
            .any(|other| other.has_arch_and_runtime_of(&system))
        {
            systems.push(system);
        }
    }
    (!systems.is_empty()).then_some(DeclaredPlatforms { by, systems })
}

/// Splits `11_0_arm64` into a version and an architecture.
fn split_version(text: &str) -> Option<(Option<Version>, &str)> {
    let (major, rest) = text.split_once('_')?;
    let (minor, arch) = rest.split_once('_')?;
    let version = Version::new(major.parse().ok()?, minor.parse().ok()?);
    Some((Some(version), arch))
}

/// Parses one lowercase tag, such as `manylinux_2_17_x86_64`, `manylinux2014_x86_64` or
/// `linux_x86_64`. `macosx_11_0_universal2` yields two systems.
fn parse(tag: &str) -> Option<Vec<System>> {
    let (kind, rest) = tag.split_once('_')?;
    let (runtime, (oldest, arch)) = match kind {
        "macosx" => (Runtime::MacOs, split_version(rest)?),
        "manylinux" => (Runtime::Glibc, split_version(rest)?),
        "musllinux" => (Runtime::Musl, split_version(rest)?),
        "linux" => (Runtime::Glibc, (None, rest)),
        _ => {
            let (_, glibc) = LEGACY.iter().find(|(name, _)| *name == kind)?;
            (Runtime::Glibc, (Some(*glibc), rest))
        }
    };
    // Every musllinux policy is for musl 1.x.
    if runtime == Runtime::Musl && oldest?.major != manylinux::FIRST_MUSL.major {
        return None;
    }
    let archs = match (runtime, arch) {
        (Runtime::MacOs, "universal2") => vec![Arch::Arm64, Arch::X86_64],
        (Runtime::MacOs, _) if obsolete_arch(tag.as_bytes()).is_some() => vec![Arch::X86_64],
        (Runtime::MacOs, _) => vec![arch.parse().ok()?],
        // A 32-bit build on a 64-bit Arm kernel. Installers give such a machine the armv7l wheels.
        (_, "armv8l") => vec![Arch::ARM],
        _ => vec![manylinux::ARCHS.iter().find(|(word, _)| *word == arch)?.1],
    };
    Some(systems_of(runtime, archs, oldest).collect())
}

fn systems_of(
    runtime: Runtime,
    archs: Vec<Arch>,
    oldest: Option<Version>,
) -> impl Iterator<Item = System> {
    archs.into_iter().map(move |arch| System {
        runtime,
        arch,
        oldest,
    })
}

/// For a tag such as `macosx_10_6_intel`, the obsolete architecture that it includes besides
/// x86_64.
pub fn obsolete_arch(tag: &[u8]) -> Option<Arch> {
    match tag.rsplit_str("_").next()? {
        b"intel" | b"fat3" | b"universal" => Some(Arch::I386),
        b"fat64" => Some(Arch::PPC64),
        _ => None,
    }
}

/// Whether a tag that dyldoc has no policy for, such as `linux_armv6l` or `linux_x86_64_v2`,
/// matches the platform of `image`.
pub fn names_platform_of(tag: &Name, image: &Image) -> bool {
    match image.format() {
        Format::MachO => tag.starts_with(b"ios_"),
        Format::Elf => tag
            .strip_prefix(format!("linux_{}", image.arch).as_bytes())
            // `variant` is `v6l` or `_v2` in the examples.
            .is_some_and(|variant| !variant.contains(&b'_') || variant.starts_with(b"_v")),
    }
}

/// Parses the value of `--require-archs`: comma-separated architectures, `universal2` or `intel`.
pub fn required_archs(list: &str) -> Result<DeclaredPlatforms, String> {
    let mut systems = Vec::new();
    for word in list.split(',').map(str::trim) {
        let archs = match word {
            "universal2" => vec![Arch::Arm64, Arch::X86_64],
            "intel" => vec![Arch::I386, Arch::X86_64],
            _ => vec![word.parse::<Arch>()?.family()],
        };
        systems.extend(systems_of(Runtime::MacOs, archs, None));
    }
    let by = ClaimSource::RequiredArchs;
    Ok(DeclaredPlatforms { by, systems })
}

/// Returns the tags that declare exactly these systems. `None` if one of them has no tag.
pub fn for_systems(systems: &[System]) -> Option<BTreeSet<String>> {
    let oldest_macos = |arch| {
        let mut macs = systems.iter().filter(|it| it.runtime == Runtime::MacOs);
        macs.find(|system| system.arch == arch)?.oldest
    };
    // For arm64, installers read any older version in a `universal2` tag as 11.0.
    if let Some(intel) = oldest_macos(Arch::X86_64)
        && oldest_macos(Arch::Arm64) == Some(intel.max(Version::new(11, 0)))
    {
        return Some([format!("macosx_{}_{}_universal2", intel.major, intel.minor)].into());
    }
    let mut tags = BTreeSet::new();
    for system in systems {
        let (kind, arch) = match system.runtime {
            Runtime::MacOs => ("macosx", system.arch.to_string()),
            Runtime::Glibc => ("manylinux", manylinux::arch_name(system.arch)?.into()),
            Runtime::Musl => ("musllinux", manylinux::arch_name(system.arch)?.into()),
        };
        let oldest = system.oldest?;
        tags.insert(format!("{kind}_{}_{}_{arch}", oldest.major, oldest.minor));
        if system.runtime == Runtime::Glibc {
            let legacy = LEGACY.iter().find(|(_, glibc)| *glibc == oldest);
            tags.extend(legacy.map(|(name, _)| format!("{name}_{arch}")));
        }
    }
    Some(tags)
}

/// Returns a wheel's file name with its platform tags replaced.
pub fn retagged_file_name(name: &Name, tags: &BTreeSet<String>) -> Option<Name> {
    let (start, _) = name.rsplit_once_str("-")?;
    let tags = bstr::join(".", tags);
    Some(Name::concat(&[start, b"-", &tags, b".whl"]))
}

/// Returns the text of `WHEEL` with the tags from `file_name`. If that changes the tags, the wheel
/// is also marked as not pure Python.
pub fn retagged_metadata(text: &[u8], file_name: &Name) -> Option<Vec<u8>> {
    // The name ends in `-PYTHON-ABI-PLATFORM.whl`, and `WHEEL` has a line for each combination.
    let mut parts = file_name.strip_suffix(b".whl")?.rsplit_str("-");
    let (platforms, abis, pythons) = (parts.next()?, parts.next()?, parts.next()?);
    let mut wanted = BTreeSet::new();
    for python in pythons.split_str(".") {
        for abi in abis.split_str(".") {
            for platform in platforms.split_str(".") {
                wanted.insert([b"Tag: ", python, b"-", abi, b"-", platform].concat());
            }
        }
    }
    let (present, mut lines): (Vec<&[u8]>, Vec<&[u8]>) =
        text.lines().partition(|line| line.starts_with(b"Tag:"));
    if BTreeSet::from_iter(present.into_iter().map(<[u8]>::to_vec)) == wanted {
        return Some(text.to_vec());
    }
    // An empty line would end the fields.
    lines.retain(|line| !line.is_empty());
    for line in &mut lines {
        if line.starts_with(b"Root-Is-Purelib:") {
            *line = b"Root-Is-Purelib: false";
        }
    }
    lines.extend(wanted.iter().map(Vec::as_slice));
    Some(super::join_lines(&lines, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respelled(tags: &str) -> Option<String> {
        let systems = parse_all([tags.as_bytes()].into_iter(), ClaimSource::WheelTag)?.systems;
        Some(Vec::from_iter(for_systems(&systems)?).join("."))
    }

    #[test]
    fn the_oldest_of_several_tags_counts_for_each_architecture() {
        for (tags, expected) in [
            (
                "macosx_10_9_x86_64.macosx_11_0_universal2.whl",
                "macosx_10_9_universal2",
            ),
            (
                "macosx_10_9_x86_64.macosx_12_0_arm64",
                "macosx_10_9_x86_64.macosx_12_0_arm64",
            ),
            (
                "manylinux_2_28_ppc64le.manylinux2014_ppc64le",
                "manylinux2014_ppc64le.manylinux_2_17_ppc64le",
            ),
            (
                "linux_i686.musllinux_1_1_i686.manylinux_2_28_i686",
                "manylinux_2_28_i686.musllinux_1_1_i686",
            ),
        ] {
            assert_eq!(respelled(tags).as_deref(), Some(expected));
        }
        assert_eq!(respelled("any"), None);
    }
}
