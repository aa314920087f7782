//! The checks that dyld makes on an image's load commands and segments (rules R28 and R29 in
//! `docs/dyld-rules.md`). Each returns the first problem that it finds, in dyld's own words.
//!
//! dyld2, the loader before macOS 12, has a few checks of its own. The others came with macOS 15.4,
//! and many of them spare an image that was linked with an older SDK.

use goblin::mach::header::MH_PIE;

use super::platforms;
use super::policy::{Policy, effective_sdk};
use crate::model::macho::{MachO, Platform, Segment};
use crate::model::{Arch, Image, Kind, Name, Outcome, Version};

// A segment's protection bits.
const READ: u32 = 1;
const READ_WRITE: u32 = 3;
const READ_EXECUTE: u32 = 5;
/// The segment flag that makes it read-only once dyld has applied its fixups.
const SG_READ_ONLY: u32 = 0x10;
/// dyld2's limit, which a few hundred libraries with long names exceed.
const MAX_COMMANDS_SIZE: u32 = 32768;
const SECOND_UUID: &str = "too many LC_UUID load commands";

/// Why dyld rejects the headers of `image`, if it does.
pub fn rejection(policy: Policy, image: &Image) -> Option<Outcome> {
    let macho = image.macho()?;
    if policy.is_dyld2() {
        return dyld2_problem(macho).map(Outcome::Malformed);
    }
    if !policy.validates_headers(image.kind) {
        return None;
    }
    let checker = Checker {
        policy,
        image,
        macho,
        sdk: effective_sdk(macho),
    };
    if let Some(problem) = checker.command_problem() {
        return Some(Outcome::Malformed(problem));
    }
    if let Some(rpath) = checker.duplicate_rpath() {
        return Some(Outcome::DuplicateRpath(rpath.clone()));
    }
    let problem = match checker.layout_problem() {
        None if image.kind == Kind::Executable => entry_problem(macho).map(String::from),
        problem => problem,
    };
    problem.map(Outcome::Malformed)
}

pub fn is_part_of_libsystem(image: &Image) -> bool {
    let name = image.install_name.as_ref();
    name.is_some_and(|name| {
        name.is_under("/usr/lib/system") || name.starts_with(b"/usr/lib/libSystem.")
    })
}

struct Checker<'a> {
    policy: Policy,
    image: &'a Image,
    macho: &'a MachO,
    sdk: Version,
}

impl Checker<'_> {
    /// Whether a check that starts with SDK `major.minor` applies to this image. Executables were
    /// not validated before macOS 26, so their checks all start with that SDK.
    fn enforces_from_sdk(&self, major: u32, minor: u32) -> bool {
        match self.image.kind {
            Kind::Executable => self.sdk >= Policy::NEWEST,
            _ => self.sdk >= Version::new(major, minor),
        }
    }

    /// macOS 26 allows duplicates again, except in images that are built with its own SDK.
    fn rejects_duplicates_from(&self, first_sdk: Version) -> bool {
        self.sdk >= first_sdk && (!self.policy.since_macos(26, 0) || self.sdk >= Policy::NEWEST)
    }

    fn duplicate_rpath(&self) -> Option<&Name> {
        if !self.rejects_duplicates_from(Policy::FIRST_TO_REJECT_DUPLICATES) {
            return None;
        }
        // dyld looks for duplicates among the first 64 rpaths only.
        Name::first_duplicate(self.image.rpaths.iter().take(64))
    }

    fn command_problem(&self) -> Option<String> {
        let (image, macho) = (self.image, self.macho);
        let must_link = self.sdk >= Version::new(15, 4) && !is_part_of_libsystem(image);
        Some(if let Some(problem) = &macho.load_command_error {
            problem.clone()
        } else if let Some(pair) = platforms::incompatible_pair(macho) {
            let [first, second] = pair.map(|platform| platforms::name(self.policy, platform));
            format!("incompatible platforms: {first} - {second}")
        } else if macho.has_second_uuid {
            SECOND_UUID.into()
        } else if macho.uuid.is_none() && self.enforces_from_sdk(12, 0) {
            "missing LC_UUID load command".into()
        } else if image.kind == Kind::Library && image.install_name.is_none() {
            "MH_DYLIB is missing LC_ID_DYLIB".into()
        } else if image.kind != Kind::Library && image.install_name.is_some() {
            "found LC_ID_DYLIB found in non-MH_DYLIB".into()
        } else if self.rejects_duplicates_from(Version::new(15, 0))
            && let Some(name) = Name::first_duplicate(image.dependency_names())
        {
            format!("duplicate linked dylib '{name}'")
        } else if must_link && image.dependencies.is_empty() {
            "missing LC_LOAD_DYLIB (must link with at least libSystem.dylib)".into()
        } else {
            return None;
        })
    }

    /// The first problem in the segments, either of one segment or of how they are arranged.
    fn layout_problem(&self) -> Option<String> {
        let (image, macho, segments) = (self.image, self.macho, &self.macho.segments);
        let Some(text) = macho.segment("__TEXT") else {
            return Some("missing __TEXT segment".into());
        };
        // The sizes of `mach_header_64` and `mach_header`.
        let header_size = if macho.is_64 { 32 } else { 28 };
        if let Some(problem) = segments.iter().find_map(|each| self.segment_problem(each)) {
            Some(problem)
        } else if header_size + u64::from(macho.commands_size) > text.file_size {
            Some("load commands do not fit in __TEXT segment filesize".into())
        } else if let Some(pair) = overlapping(segments, |s| s.address, |s| s.memory_size) {
            Some(format!("vm range of {pair}"))
        } else if let Some(pair) = overlapping(segments, |s| s.offset, |s| s.file_size) {
            Some(format!("file range of {pair}"))
        } else if self.policy.since_macos(26, 0)
            && self.enforces_from_sdk(26, 0)
            && let Some(name) = Name::first_duplicate(segments.iter().map(|segment| &segment.name))
        {
            Some(format!("duplicate segment name '{name}'"))
        } else if self.enforces_from_sdk(10, 15) {
            let is_non_pie_intel = image.kind == Kind::Executable
                && image.arch.family() == Arch::X86_64
                && macho.flags & MH_PIE == 0;
            order_problem(segments, is_non_pie_intel)
        } else {
            None
        }
    }

    fn segment_problem(&self, segment: &Segment) -> Option<String> {
        let (name, protection) = (&segment.name, segment.protection);
        if segment.file_size > segment.memory_size {
            let is_unmapped = segment.memory_size == 0 && protection == 0;
            return (!is_unmapped).then(|| format!("segment '{name}' filesize exceeds vmsize"));
        }
        let checks_data = self.enforces_from_sdk(26, 0);
        // A library that is built for the shared cache gets `SG_READ_ONLY` from the cache builder.
        let is_for_cache = self.image.kind == Kind::Library && self.macho.has_split_info;
        Some(match &**name {
            b"__TEXT" if segment.offset != 0 => "__TEXT segment fileoffset is not zero".into(),
            b"__TEXT" if protection != READ_EXECUTE && self.sdk >= Version::new(10, 15) => {
                "__TEXT segment permissions is not 'r-x'".into()
            }
            b"__LINKEDIT" if protection != READ && self.enforces_from_sdk(10, 11) => {
                "__LINKEDIT segment permissions is not 'r--'".into()
            }
            b"__DATA" | b"__DATA_CONST" if checks_data && protection != READ_WRITE => {
                format!("{name} segment permissions is not 'rw-'")
            }
            b"__DATA_CONST"
                if checks_data && segment.flags & SG_READ_ONLY == 0 && !is_for_cache =>
            {
                "__DATA_CONST segment missing SG_READ_ONLY flag".into()
            }
            _ => return None,
        })
    }
}

type Field = fn(&Segment) -> u64;

/// Describes the first two segments that overlap, given the fields for their `start` and `size`.
fn overlapping(segments: &[Segment], start: Field, size: Field) -> Option<String> {
    let mut sorted: Vec<_> = segments.iter().filter(|each| size(each) > 0).collect();
    sorted.sort_by_key(|segment| start(segment));
    let mut pairs = sorted.array_windows();
    let [low, high] = pairs.find(|[low, high]| start(high) - start(low) < size(low))?;
    let (low, high) = (&low.name, &high.name);
    Some(format!("segment '{low}' overlaps segment '{high}'"))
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

/// Whether the load commands of `image` are too large for the dyld of this macOS version.
pub fn has_too_many_commands(macos: Version, image: &Image) -> bool {
    let is_too_large = image
        .macho()
        .is_some_and(|it| it.commands_size > MAX_COMMANDS_SIZE);
    is_too_large && Policy(macos).is_dyld2()
}

/// R29: the first problem that dyld2 finds.
fn dyld2_problem(macho: &MachO) -> Option<String> {
    if let Some(problem) = &macho.load_command_error {
        return Some(problem.clone());
    }
    if macho.has_second_uuid {
        return Some(SECOND_UUID.into());
    }
    let size = macho.commands_size;
    if size > MAX_COMMANDS_SIZE {
        let problem =
            format!("malformed mach-o: load commands size ({size}) > {MAX_COMMANDS_SIZE}");
        return Some(problem);
    }
    let Some(linkedit) = macho.segment("__LINKEDIT") else {
        return Some("malformed mach-o image: missing __LINKEDIT segment".into());
    };
    let mut segments = macho.segments.iter();
    if segments.any(|segment| segment.file_size > 0 && segment.offset > linkedit.offset) {
        return Some("malformed mach-o image: __LINKEDIT must be last segment".into());
    }
    let tables = &macho.tables;
    let fixups = [&tables.binds, &tables.lazy_binds];
    let symbols = [&tables.exports, &tables.symbols, &tables.strings];
    let has_table_outside = fixups.into_iter().chain(symbols).any(|table| {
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
