//! The checks that dyld makes on an image's headers (R28, R29). Reasons are in its words.

use super::platforms;
use super::policy::{Policy, gating_sdk};
use crate::model::macho::{MachO, Platform, Segment};
use crate::model::{Arch, Image, Kind, Name, Outcome, Version};

const READ: u32 = 1;
const READ_WRITE: u32 = 3;
const READ_EXECUTE: u32 = 5;
const SG_READ_ONLY: u32 = 0x10;
const MH_PIE: u32 = 0x20_0000;
const SECOND_UUID: &str = "too many LC_UUID load commands";

pub fn refusal(policy: Policy, image: &Image) -> Option<Outcome> {
    let macho = image.macho()?;
    let is_executable = image.kind == Kind::Executable;
    if policy.is_dyld2() {
        return macho
            .command_defect
            .clone()
            .or_else(|| macho.has_second_uuid.then(|| SECOND_UUID.into()))
            .or_else(|| dyld2_defect(macho))
            .map(Outcome::Malformed);
    }
    if !policy.validates_headers(is_executable) {
        return None;
    }
    let sdk = gating_sdk(macho);
    let (rpath_gate, dependency_gate) = policy.duplicate_gates();
    // Executables were not checked before 26, so their gates start there.
    let gate = |major, minor| {
        sdk >= if is_executable {
            Policy::NEWEST
        } else {
            Version::new(major, minor)
        }
    };
    let repeated_dependency =
        Name::first_repeat(image.dependencies.iter().map(|dependency| &dependency.name));
    let reason = if let Some(defect) = &macho.command_defect {
        defect.clone()
    } else if let Some([first, second]) = platforms::clash(macho) {
        let [first, second] = [first, second].map(|platform| platforms::name(policy, platform));
        format!("incompatible platforms: {first} - {second}")
    } else if macho.has_second_uuid {
        SECOND_UUID.into()
    } else if macho.uuid.is_none() && gate(12, 0) {
        "missing LC_UUID load command".into()
    } else if image.kind == Kind::Library && image.install_name.is_none() {
        "MH_DYLIB is missing LC_ID_DYLIB".into()
    } else if image.kind != Kind::Library && image.install_name.is_some() {
        "found LC_ID_DYLIB found in non-MH_DYLIB".into()
    } else if let Some(name) = repeated_dependency.filter(|_| sdk >= dependency_gate) {
        format!("duplicate linked dylib '{name}'")
    } else if image.dependencies.is_empty()
        && sdk >= Version::new(15, 4)
        && !is_part_of_libsystem(image)
    {
        "missing LC_LOAD_DYLIB (must link with at least libSystem.dylib)".into()
    } else if let Some(rpath) =
        Name::first_repeat(image.rpaths.iter().take(64)).filter(|_| sdk >= rpath_gate)
    {
        return Some(Outcome::DuplicateRpath(rpath.clone()));
    } else {
        let is_fixed_intel =
            is_executable && image.arch.family() == Arch::X86_64 && macho.flags & MH_PIE == 0;
        segment_defect(image, macho, sdk, &gate)
            .or_else(|| overlap(&macho.segments))
            .or_else(|| {
                repeated_segment(&macho.segments).filter(|_| policy.since(26, 0) && gate(26, 0))
            })
            .or_else(|| disorder(&macho.segments, is_fixed_intel).filter(|_| gate(10, 15)))
            .or_else(|| {
                entry_defect(macho)
                    .filter(|_| is_executable)
                    .map(String::from)
            })?
    };
    Some(Outcome::Malformed(reason))
}

pub fn is_part_of_libsystem(image: &Image) -> bool {
    let name = image.install_name.as_ref();
    name.is_some_and(|name| {
        name.is_under("/usr/lib/system") || name.starts_with(b"/usr/lib/libSystem.")
    })
}

fn segment_defect(
    image: &Image,
    macho: &MachO,
    sdk: Version,
    gate: &dyn Fn(u32, u32) -> bool,
) -> Option<String> {
    let Some(text) = macho
        .segments
        .iter()
        .find(|segment| segment.name == "__TEXT")
    else {
        return Some("missing __TEXT segment".into());
    };
    // A library that is made for the shared cache gets the flag there.
    let may_lack_flag = image.kind == Kind::Library && macho.has_split_info;
    let of_one = |segment: &Segment| match &*segment.name {
        _ if segment.file_size > segment.memory_size => {
            let is_unmapped = segment.memory_size == 0 && segment.protection == 0;
            (!is_unmapped).then(|| format!("segment '{}' filesize exceeds vmsize", segment.name))
        }
        b"__TEXT" if segment.offset != 0 => Some("__TEXT segment fileoffset is not zero".into()),
        b"__TEXT" if segment.protection != READ_EXECUTE && sdk >= Version::new(10, 15) => {
            Some("__TEXT segment permissions is not 'r-x'".into())
        }
        b"__LINKEDIT" if segment.protection != READ && gate(10, 11) => {
            Some("__LINKEDIT segment permissions is not 'r--'".into())
        }
        b"__DATA" | b"__DATA_CONST" if segment.protection != READ_WRITE && gate(26, 0) => {
            Some(format!("{} segment permissions is not 'rw-'", segment.name))
        }
        b"__DATA_CONST" if segment.flags & SG_READ_ONLY == 0 && !may_lack_flag && gate(26, 0) => {
            Some("__DATA_CONST segment missing SG_READ_ONLY flag".into())
        }
        _ => None,
    };
    let overflows =
        u64::from(macho.commands_size) + if macho.is_64 { 32 } else { 28 } > text.file_size;
    (macho.segments.iter().find_map(of_one))
        .or_else(|| overflows.then(|| "load commands do not fit in __TEXT segment filesize".into()))
}

fn repeated_segment(segments: &[Segment]) -> Option<String> {
    Name::first_repeat(segments.iter().map(|segment| &segment.name))
        .map(|name| format!("duplicate segment name '{name}'"))
}

fn overlap(segments: &[Segment]) -> Option<String> {
    let within = |space: &str, extent: fn(&Segment) -> (u64, u64)| {
        let mut sorted: Vec<_> = segments
            .iter()
            .filter(|segment| extent(segment).1 > 0)
            .collect();
        sorted.sort_by_key(|segment| extent(segment).0);
        let pair = sorted
            .windows(2)
            .find(|pair| extent(pair[1]).0 - extent(pair[0]).0 < extent(pair[0]).1)?;
        Some(format!(
            "{space} range of segment '{}' overlaps segment '{}'",
            pair[0].name, pair[1].name
        ))
    };
    within("vm", |segment| (segment.address, segment.memory_size))
        .or_else(|| within("file", |segment| (segment.offset, segment.file_size)))
}

/// The last segment may lie anywhere, which is what lets Go's linker append `__DWARF`.
fn disorder(segments: &[Segment], any_address: bool) -> Option<String> {
    let (_, ordered) = segments.split_last()?;
    ordered.array_windows().find_map(|[before, segment]| {
        if segment.offset < before.offset && segment.file_size > 0 {
            Some(format!(
                "segment '{}' file offset out of order",
                before.name
            ))
        } else {
            (segment.address < before.address && !any_address)
                .then(|| format!("segment '{}' vm address out of order", segment.name))
        }
    })
}

fn entry_defect(macho: &MachO) -> Option<&'static str> {
    let is_driver = macho.build().platform == Platform::DRIVERKIT;
    match (macho.main_commands, macho.thread_commands) {
        (2.., _) => Some("multiple LC_MAIN load commands"),
        (_, 2..) => Some("multiple LC_UNIXTHREAD load commands"),
        (1, 1) => Some("can't have LC_MAIN and LC_UNIXTHREAD load commands"),
        (0, 0) => (!is_driver).then_some("missing LC_MAIN or LC_UNIXTHREAD in main executable"),
        _ => is_driver.then_some("LC_MAIN not allowed for driverkit"),
    }
}

fn dyld2_defect(macho: &MachO) -> Option<String> {
    if macho.commands_size > 32 << 10 {
        return Some(format!(
            "malformed mach-o: load commands size ({}) > 32768",
            macho.commands_size
        ));
    }
    let Some(linkedit) = macho
        .segments
        .iter()
        .find(|segment| segment.name == "__LINKEDIT")
    else {
        return Some("malformed mach-o image: missing __LINKEDIT segment".into());
    };
    if macho
        .segments
        .iter()
        .any(|segment| segment.file_size > 0 && segment.offset > linkedit.offset)
    {
        return Some("malformed mach-o image: __LINKEDIT must be last segment".into());
    }
    let tables = &macho.tables;
    let strays = [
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
    strays.then(|| "malformed mach-o image: a table lies outside __LINKEDIT".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_measured_against_a_linkedit_of_any_size() {
        let strays = |file_size| {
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
            dyld2_defect(&macho).is_some()
        };
        assert_eq!([15, 16, u64::MAX].map(strays), [true, false, false]);
    }
}
