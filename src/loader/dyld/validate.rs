//! The checks that dyld makes on an image's headers (R28, R29). Reasons are in its words.

use super::policy::{Policy, gating_sdk};
use crate::model::macho::{MachO, Segment};
use crate::model::{Image, Kind, Name, Outcome, Version};

const READ: u32 = 1;
const READ_EXECUTE: u32 = 5;
const SG_READ_ONLY: u32 = 0x10;

pub fn refusal(policy: Policy, image: &Image) -> Option<Outcome> {
    let macho = image.macho()?;
    let is_executable = image.kind == Kind::Executable;
    if policy.is_dyld2() {
        return macho
            .command_defect
            .clone()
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
        segment_defect(macho, sdk, &gate)
            .or_else(|| layout_defect(&macho.segments, gate(10, 15)))?
    };
    Some(Outcome::Malformed(reason))
}

pub fn is_part_of_libsystem(image: &Image) -> bool {
    let name = image.install_name.as_ref();
    name.is_some_and(|name| {
        name.is_under("/usr/lib/system") || name.starts_with(b"/usr/lib/libSystem.")
    })
}

fn segment_defect(macho: &MachO, sdk: Version, gate: &dyn Fn(u32, u32) -> bool) -> Option<String> {
    let Some(text) = macho
        .segments
        .iter()
        .find(|segment| segment.name == "__TEXT")
    else {
        return Some("missing __TEXT segment".into());
    };
    let of_one = |segment: &Segment| match &*segment.name {
        _ if segment.file_size > segment.memory_size && segment.memory_size > 0 => Some(format!(
            "segment '{}' filesize exceeds vmsize",
            segment.name
        )),
        b"__TEXT" if segment.offset != 0 => Some("__TEXT segment fileoffset is not zero".into()),
        b"__TEXT" if segment.protection != READ_EXECUTE && sdk >= Version::new(10, 15) => {
            Some("__TEXT segment permissions is not 'r-x'".into())
        }
        b"__LINKEDIT" if segment.protection != READ && gate(10, 11) => {
            Some("__LINKEDIT segment permissions is not 'r--'".into())
        }
        b"__DATA_CONST" if segment.flags & SG_READ_ONLY == 0 && gate(26, 0) => {
            Some("__DATA_CONST segment missing SG_READ_ONLY flag".into())
        }
        _ => None,
    };
    let repeated = Name::first_repeat(macho.segments.iter().map(|segment| &segment.name))
        .filter(|_| gate(26, 0));
    let overflows =
        u64::from(macho.commands_size) + if macho.is_64 { 32 } else { 28 } > text.file_size;
    (macho.segments.iter().find_map(of_one))
        .or_else(|| overflows.then(|| "load commands do not fit in __TEXT segment filesize".into()))
        .or_else(|| repeated.map(|name| format!("duplicate segment name '{name}'")))
}

fn layout_defect(segments: &[Segment], must_be_ordered: bool) -> Option<String> {
    let overlap = |space: &str, extent: fn(&Segment) -> (u64, u64)| {
        let mut sorted: Vec<_> = segments
            .iter()
            .filter(|segment| extent(segment).1 > 0)
            .collect();
        sorted.sort_by_key(|segment| extent(segment));
        let pair = sorted
            .windows(2)
            .find(|pair| extent(pair[1]).0 - extent(pair[0]).0 < extent(pair[0]).1)?;
        Some(format!(
            "{space} range of segment '{}' overlaps segment '{}'",
            pair[0].name, pair[1].name
        ))
    };
    let disorder = |(index, pair): (usize, &[Segment])| {
        let (before, segment) = (&pair[0], &pair[1]);
        // Go's linker puts an unmapped __DWARF wherever it likes.
        if segment.name == "__DWARF" || before.name == "__DWARF" || index + 2 == segments.len() {
            None
        } else if segment.offset < before.offset && segment.offset != 0 {
            Some(format!(
                "segment '{}' file offset out of order",
                segment.name
            ))
        } else {
            (segment.address < before.address)
                .then(|| format!("segment '{}' vm address out of order", segment.name))
        }
    };
    overlap("vm", |segment| (segment.address, segment.memory_size))
        .or_else(|| overlap("file", |segment| (segment.offset, segment.file_size)))
        .or_else(|| {
            segments
                .windows(2)
                .enumerate()
                .find_map(disorder)
                .filter(|_| must_be_ordered)
        })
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
            && (table.start < linkedit.offset || table.end > linkedit.offset + linkedit.file_size)
    });
    strays.then(|| "malformed mach-o image: a table lies outside __LINKEDIT".into())
}
