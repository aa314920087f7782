//! The checks that dyld makes on an image's load commands and segments (R28, R29). Each reason is
//! dyld's own text.

use super::platforms;
use super::policy::{Policy, effective_sdk};
use crate::model::macho::{MachO, Platform, Segment};
use crate::model::{Arch, Image, Kind, Name, Outcome, Version};
use goblin::mach::header::MH_PIE;

// A segment's protection bits.
const READ: u32 = 1;
const READ_WRITE: u32 = 3;
const READ_EXECUTE: u32 = 5;
/// The segment flag that makes it read-only once dyld has applied its fixups.
const SG_READ_ONLY: u32 = 0x10;
const SECOND_UUID: &str = "too many LC_UUID load commands";

/// Why dyld rejects the headers of `image`, if it does.
pub fn rejection(policy: Policy, image: &Image) -> Option<Outcome> {
    let macho = image.macho()?;
    if policy.is_dyld2() {
        return dyld2_problem(macho).map(Outcome::Malformed);
    }
    if !policy.validates_headers(image.kind == Kind::Executable) {
        return None;
    }
    let sdk = effective_sdk(macho);
    let (rpath_sdk, dependency_sdk) = policy.sdks_rejecting_duplicates();
    let dependencies = image.dependencies.iter().map(|dependency| &dependency.name);
    let reason = if let Some(problem) = &macho.load_command_error {
        problem.clone()
    } else if let Some(pair) = platforms::incompatible_pair(macho) {
        let [first, second] = pair.map(|platform| platforms::name(policy, platform));
        format!("incompatible platforms: {first} - {second}")
    } else if macho.has_second_uuid {
        SECOND_UUID.into()
    } else if macho.uuid.is_none() && is_enforced(image, sdk, 12, 0) {
        "missing LC_UUID load command".into()
    } else if image.kind == Kind::Library && image.install_name.is_none() {
        "MH_DYLIB is missing LC_ID_DYLIB".into()
    } else if image.kind != Kind::Library && image.install_name.is_some() {
        "found LC_ID_DYLIB found in non-MH_DYLIB".into()
    } else if sdk >= dependency_sdk
        && let Some(name) = Name::first_duplicate(dependencies)
    {
        format!("duplicate linked dylib '{name}'")
    } else if image.dependencies.is_empty()
        && sdk >= Version::new(15, 4)
        && !is_part_of_libsystem(image)
    {
        "missing LC_LOAD_DYLIB (must link with at least libSystem.dylib)".into()
    } else if sdk >= rpath_sdk
        // dyld looks for duplicates among the first 64 rpaths only.
        && let Some(rpath) = Name::first_duplicate(image.rpaths.iter().take(64))
    {
        return Some(Outcome::DuplicateRpath(rpath.clone()));
    } else if let Some(problem) = layout_problem(policy, image, macho, sdk) {
        problem
    } else if image.kind == Kind::Executable {
        entry_problem(macho)?.into()
    } else {
        return None;
    };
    Some(Outcome::Malformed(reason))
}

/// Whether a check that starts with SDK `major.minor` applies to an image built with `sdk`.
/// Executables were not validated before macOS 26, so their checks all start with that SDK.
fn is_enforced(image: &Image, sdk: Version, major: u32, minor: u32) -> bool {
    match image.kind {
        Kind::Executable => sdk >= Policy::NEWEST,
        _ => sdk >= Version::new(major, minor),
    }
}

pub fn is_part_of_libsystem(image: &Image) -> bool {
    let name = image.install_name.as_ref();
    name.is_some_and(|name| {
        name.is_under("/usr/lib/system") || name.starts_with(b"/usr/lib/libSystem.")
    })
}

/// The first problem in the segments, either of one segment or of how they are arranged.
fn layout_problem(policy: Policy, image: &Image, macho: &MachO, sdk: Version) -> Option<String> {
    let segments = &macho.segments;
    let Some(text) = macho.segment("__TEXT") else {
        return Some("missing __TEXT segment".into());
    };
    for segment in segments {
        if let Some(problem) = segment_problem(segment, image, macho, sdk) {
            return Some(problem);
        }
    }
    // The sizes of `mach_header_64` and `mach_header`.
    let header_size = if macho.is_64 { 32 } else { 28 };
    if header_size + u64::from(macho.commands_size) > text.file_size {
        return Some("load commands do not fit in __TEXT segment filesize".into());
    }
    if let Some(problem) = overlap(segments, "vm", |s| (s.address, s.memory_size))
        .or_else(|| overlap(segments, "file", |s| (s.offset, s.file_size)))
    {
        return Some(problem);
    }
    if policy.since(26, 0)
        && is_enforced(image, sdk, 26, 0)
        && let Some(name) = Name::first_duplicate(segments.iter().map(|segment| &segment.name))
    {
        return Some(format!("duplicate segment name '{name}'"));
    }
    if !is_enforced(image, sdk, 10, 15) {
        return None;
    }
    let is_non_pie_intel = image.kind == Kind::Executable
        && image.arch.family() == Arch::X86_64
        && macho.flags & MH_PIE == 0;
    order_problem(segments, is_non_pie_intel)
}

fn segment_problem(
    segment: &Segment,
    image: &Image,
    macho: &MachO,
    sdk: Version,
) -> Option<String> {
    let (name, protection) = (&segment.name, segment.protection);
    if segment.file_size > segment.memory_size {
        let is_unmapped = segment.memory_size == 0 && protection == 0;
        return (!is_unmapped).then(|| format!("segment '{name}' filesize exceeds vmsize"));
    }
    let enforces = |major, minor| is_enforced(image, sdk, major, minor);
    // A library that is built for the shared cache gets `SG_READ_ONLY` from the cache builder.
    let is_for_cache = image.kind == Kind::Library && macho.has_split_info;
    Some(match &**name {
        b"__TEXT" if segment.offset != 0 => "__TEXT segment fileoffset is not zero".into(),
        b"__TEXT" if protection != READ_EXECUTE && sdk >= Version::new(10, 15) => {
            "__TEXT segment permissions is not 'r-x'".into()
        }
        b"__LINKEDIT" if protection != READ && enforces(10, 11) => {
            "__LINKEDIT segment permissions is not 'r--'".into()
        }
        b"__DATA" | b"__DATA_CONST" if protection != READ_WRITE && enforces(26, 0) => {
            format!("{name} segment permissions is not 'rw-'")
        }
        b"__DATA_CONST"
            if segment.flags & SG_READ_ONLY == 0 && !is_for_cache && enforces(26, 0) =>
        {
            "__DATA_CONST segment missing SG_READ_ONLY flag".into()
        }
        _ => return None,
    })
}

/// Finds two segments that overlap in `space`. `extent` returns a segment's start and size there.
fn overlap(
    segments: &[Segment],
    space: &str,
    extent: fn(&Segment) -> (u64, u64),
) -> Option<String> {
    let mut sorted: Vec<_> = segments.iter().collect();
    sorted.retain(|segment| extent(segment).1 > 0);
    sorted.sort_by_key(|segment| extent(segment).0);
    let [first, second] = sorted
        .array_windows()
        .find(|[first, second]| extent(second).0 - extent(first).0 < extent(first).1)?;
    Some(format!(
        "{space} range of segment '{}' overlaps segment '{}'",
        first.name, second.name
    ))
}

/// Checks that segments are in order of file offset and, unless `allows_any_address` is set, of
/// address. The last segment is exempt, which lets Go's linker append `__DWARF`.
fn order_problem(segments: &[Segment], allows_any_address: bool) -> Option<String> {
    let (_, ordered) = segments.split_last()?;
    for [before, segment] in ordered.array_windows() {
        let (name, what) = if segment.offset < before.offset && segment.file_size > 0 {
            (&before.name, "file offset")
        } else if segment.address < before.address && !allows_any_address {
            (&segment.name, "vm address")
        } else {
            continue;
        };
        return Some(format!("segment '{name}' {what} out of order"));
    }
    None
}

/// An executable needs exactly one entry point, and a DriverKit driver must have none.
fn entry_problem(macho: &MachO) -> Option<&'static str> {
    let is_driver = macho.build().platform == Platform::DRIVERKIT;
    match (macho.main_commands, macho.thread_commands) {
        (2.., _) => Some("multiple LC_MAIN load commands"),
        (_, 2..) => Some("multiple LC_UNIXTHREAD load commands"),
        (1, 1) => Some("can't have LC_MAIN and LC_UNIXTHREAD load commands"),
        (0, 0) => (!is_driver).then_some("missing LC_MAIN or LC_UNIXTHREAD in main executable"),
        _ => is_driver.then_some("LC_MAIN not allowed for driverkit"),
    }
}

/// R29: the first problem that dyld2 finds.
fn dyld2_problem(macho: &MachO) -> Option<String> {
    if let Some(problem) = &macho.load_command_error {
        return Some(problem.clone());
    }
    if macho.has_second_uuid {
        return Some(SECOND_UUID.into());
    }
    if let size @ 32769.. = macho.commands_size {
        return Some(format!(
            "malformed mach-o: load commands size ({size}) > 32768"
        ));
    }
    let Some(linkedit) = macho.segment("__LINKEDIT") else {
        return Some("malformed mach-o image: missing __LINKEDIT segment".into());
    };
    let mut segments = macho.segments.iter();
    if segments.any(|segment| segment.file_size > 0 && segment.offset > linkedit.offset) {
        return Some("malformed mach-o image: __LINKEDIT must be last segment".into());
    }
    let tables = &macho.tables;
    let has_table_outside = [
        &tables.binds,
        &tables.lazy_binds,
        &tables.exports,
        &tables.symbols,
        &tables.strings,
    ]
    .into_iter()
    .any(|table| {
        !table.is_empty()
            && (table.start < linkedit.offset || table.end - linkedit.offset > linkedit.file_size)
    });
    has_table_outside.then(|| "malformed mach-o image: a table lies outside __LINKEDIT".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_measured_against_a_linkedit_of_any_size() {
        let is_rejected = |file_size| {
            let mut macho = MachO::default();
            macho.tables.symbols = 4096..4112;
            macho.segments.push(Segment {
                name: "__LINKEDIT".into(),
                address: 4096,
                memory_size: file_size,
                offset: 4096,
                file_size,
                protection: READ,
                flags: 0,
            });
            dyld2_problem(&macho).is_some()
        };
        assert_eq!([15, 16, u64::MAX].map(is_rejected), [true, false, false]);
    }
}
