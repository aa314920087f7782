//! Builds an [`Image`] from the load commands of one Mach-O slice.
//!
//! A command that is too short makes the file unreadable. Other problems that dyld would reject are
//! recorded in the image, with dyld's own message.

use std::ops::Range;

use goblin::mach::constants::{S_GB_ZEROFILL, S_THREAD_LOCAL_ZEROFILL, S_ZEROFILL, SECTION_TYPE};
use goblin::mach::header::*;
use goblin::mach::load_command::*;
use goblin::mach::segment::Section;
use scroll::Pread;

use super::commands::{DYLIB_COMMANDS, LoadCommand, LoadCommands, arch_of};
use super::signature;
use crate::format::{damaged, until_nul};
use crate::model::macho::{Build, BuildSource, MachO, Platform, Segment};
use crate::model::*;
use crate::vfs::{Prefetched, Source};

/// A value of the `timestamp` field that marks a `dylib_use_command`, which has explicit flags.
const DYLIB_USE_MARKER: u32 = 0x1a74_1800;
const DYLIB_USE_WEAK_LINK: u32 = 1;
const DYLIB_USE_REEXPORT: u32 = 2;
const DYLIB_USE_UPWARD: u32 = 4;
const DYLIB_USE_DELAYED_INIT: u32 = 8;

/// The file types that codesign signs as Mach-O (`MachORep::candidate`). It treats others as data.
const SIGNABLE_TYPES: [u32; 6] = [
    MH_EXECUTE,
    MH_DYLIB,
    MH_BUNDLE,
    MH_DYLINKER,
    MH_KEXT_BUNDLE,
    MH_PRELOAD,
];

/// Reads the image that occupies `slice` of the file.
pub fn read(source: &dyn Source, slice: Range<u64>) -> Result<Image, Unreadable> {
    let source = &Prefetched::at(source, slice.start)?;
    let commands = LoadCommands::read(source, slice.clone())?;
    let mut image = interpret(&commands, slice)?;
    let Detail::MachO(macho) = &mut image.detail else {
        unreachable!("interpret makes Mach-O images")
    };
    let truncated = macho
        .segments
        .iter()
        .find(|segment| segment.offset.saturating_add(segment.file_size) > image.size);
    macho.is_signable = truncated.is_none() && SIGNABLE_TYPES.contains(&commands.header.filetype);
    if matches!(image.kind, Kind::Other(_)) && !macho.is_signable {
        return Ok(image);
    }
    if let Some(Segment { name, .. }) = truncated {
        return Err(Unreadable::Truncated(format!(
            "segment '{name}' load command content extends beyond end of file"
        )));
    }
    if !macho.tables.signature.is_empty() {
        let slice = image.offset..image.offset + image.size;
        macho.signature = Some(signature::read(
            &Prefetched::at(source, slice.start + macho.tables.signature.start)?,
            slice,
            &macho.tables.signature,
            commands.bytes.len() as u64,
        )?);
    }
    Ok(image)
}

/// Builds an image from the load commands alone, without reading the signature.
pub fn interpret(commands: &LoadCommands, slice: Range<u64>) -> Result<Image, Unreadable> {
    let header = &commands.header;
    let arch = arch_of(header.cputype, header.cpusubtype);
    let size = slice.end - slice.start;
    let mut builder = ImageBuilder {
        macho: MachO {
            is_64: commands.is_64,
            flags: header.flags,
            commands_size: header.sizeofcmds,
            ..MachO::default()
        },
        install_name: None,
        dependencies: Vec::new(),
        rpaths: Vec::new(),
        content_start: size,
    };
    // dyld's messages number the commands from 1.
    for (index, command) in (1..).zip(commands.iter()) {
        builder.add(index, command).map_err(|_| {
            let name = cmd_to_str(command.kind);
            damaged(format!("load command #{index} {name} size wrong"))
        })?;
    }
    let ImageBuilder {
        mut macho,
        install_name,
        dependencies,
        rpaths,
        content_start,
    } = builder;
    macho.header_padding = content_start.saturating_sub(commands.bytes.len() as u64);
    // An image that names no platform counts as built for an early macOS of its architecture.
    if macho.builds.is_empty() {
        let version = if arch.is_arm64() {
            Version::new(11, 0)
        } else {
            Version::new(10, 5)
        };
        macho.builds.push(Build {
            platform: Platform::MACOS,
            min_os: version,
            sdk: version,
            source: BuildSource::Implied,
        });
    }
    for build in &mut macho.builds {
        if build.source == BuildSource::VersionMin {
            build.platform = simulator_of(build.platform, arch);
        }
    }
    let (kind, detail) = (kind_of(header.filetype), Detail::MachO(Box::new(macho)));
    Ok(Image {
        arch,
        kind,
        offset: slice.start,
        size,
        install_name,
        dependencies,
        rpaths,
        detail,
    })
}

fn kind_of(filetype: u32) -> Kind {
    match filetype {
        MH_EXECUTE => Kind::Executable,
        MH_DYLIB => Kind::Library,
        MH_BUNDLE => Kind::Plugin,
        MH_OBJECT => Kind::Other(UnloadableKind::Object),
        MH_DSYM => Kind::Other(UnloadableKind::Dsym),
        MH_DYLIB_STUB => Kind::Other(UnloadableKind::StubLibrary),
        MH_DYLINKER => Kind::Other(UnloadableKind::DynamicLinker),
        MH_CORE => Kind::Other(UnloadableKind::CoreDump),
        _ => Kind::Other(UnloadableKind::OtherMachO),
    }
}

/// `LC_VERSION_MIN_*` has no simulator platforms. A simulator build is recognized by its Intel
/// architecture.
fn simulator_of(platform: Platform, arch: Arch) -> Platform {
    match platform {
        _ if !matches!(arch.family(), Arch::X86_64 | Arch::I386) => platform,
        Platform::IOS => Platform::IOS_SIMULATOR,
        Platform::TVOS => Platform::TVOS_SIMULATOR,
        Platform::WATCHOS => Platform::WATCHOS_SIMULATOR,
        _ => platform,
    }
}

/// Collects the parts of an image, one load command at a time.
struct ImageBuilder {
    macho: MachO,
    install_name: Option<Name>,
    dependencies: Vec<Dependency>,
    rpaths: Vec<Name>,
    /// The lowest file offset of any content, which is where the header padding ends.
    content_start: u64,
}

impl ImageBuilder {
    fn add(&mut self, index: usize, command: LoadCommand) -> Result<(), scroll::Error> {
        // Reads an offset at `at`, followed by a count of `unit`-byte entries.
        let table = |at, unit: u64| -> Result<Range<u64>, scroll::Error> {
            let start = u64::from(command.word(at)?);
            Ok(start..start + unit * u64::from(command.word(at + 4)?))
        };
        let version = |at| command.word(at).map(Version::from_packed);
        let tables = &mut self.macho.tables;
        match command.kind {
            kind if DYLIB_COMMANDS.contains(&kind) => {
                let (current_version, compatibility_version) = (version(16)?, version(20)?);
                let (name, linkage) = (self.string(index, command), linkage(command)?);
                self.dependencies.push(Dependency {
                    name,
                    linkage,
                    compatibility_version,
                    current_version,
                });
            }
            LC_LAZY_LOAD_DYLIB => {
                let name = self.string(index, command);
                self.macho.lazy_libraries.push(name);
            }
            LC_ID_DYLIB if self.install_name.is_some() => {
                self.record_error("multiple LC_ID_DYLIB found".into())
            }
            LC_ID_DYLIB => {
                (self.macho.current_version, self.macho.compatibility_version) =
                    (version(16)?, version(20)?);
                self.install_name = Some(self.string(index, command));
            }
            LC_RPATH => {
                let rpath = self.string(index, command);
                self.rpaths.push(rpath);
            }
            LC_DYLD_ENVIRONMENT => {
                let setting = self.string(index, command);
                self.macho.environment.push(setting);
            }
            LC_SEGMENT | LC_SEGMENT_64 => self.segment(command)?,
            LC_UUID if self.macho.uuid.is_some() => self.macho.has_second_uuid = true,
            LC_UUID => {
                let command: UuidCommand = command.bytes.pread_with(0, command.endian)?;
                self.macho.uuid = Some(command.uuid);
            }
            LC_BUILD_VERSION => {
                let (platform, source) = (Platform(command.word(8)?), BuildSource::BuildVersion);
                self.macho.builds.push(Build {
                    platform,
                    min_os: version(12)?,
                    sdk: version(16)?,
                    source,
                });
            }
            LC_VERSION_MIN_MACOSX => self.version_min(command, Platform::MACOS)?,
            LC_VERSION_MIN_IPHONEOS => self.version_min(command, Platform::IOS)?,
            LC_VERSION_MIN_TVOS => self.version_min(command, Platform::TVOS)?,
            LC_VERSION_MIN_WATCHOS => self.version_min(command, Platform::WATCHOS)?,
            LC_DYLD_INFO | LC_DYLD_INFO_ONLY => {
                (tables.binds, tables.lazy_binds, tables.exports) =
                    (table(16, 1)?, table(32, 1)?, table(40, 1)?);
                tables.compressed = true;
            }
            LC_DYLD_CHAINED_FIXUPS => {
                (tables.chained_fixups, tables.compressed) = (table(8, 1)?, true)
            }
            LC_DYLD_EXPORTS_TRIE => tables.exports = table(8, 1)?,
            LC_SYMTAB => {
                let nlist_size = if self.macho.is_64 { 16 } else { 12 };
                (tables.symbols, tables.strings) = (table(8, nlist_size)?, table(16, 1)?);
            }
            LC_CODE_SIGNATURE => tables.signature = table(8, 1)?,
            LC_SEGMENT_SPLIT_INFO => self.macho.has_split_info = !table(8, 1)?.is_empty(),
            LC_MAIN => self.macho.main_commands += 1,
            LC_UNIXTHREAD => self.macho.thread_commands += 1,
            LC_FILESET_ENTRY => {}
            kind if kind & LC_REQ_DYLD != 0 => {
                self.record_error(format!(
                    "load command #{index} unknown required load command {kind:#010X}"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn version_min(
        &mut self,
        command: LoadCommand,
        platform: Platform,
    ) -> Result<(), scroll::Error> {
        self.macho.builds.push(Build {
            platform,
            min_os: Version::from_packed(command.word(8)?),
            sdk: Version::from_packed(command.word(12)?),
            source: BuildSource::VersionMin,
        });
        Ok(())
    }

    /// Records why dyld would reject the image. Only the first reason is kept.
    fn record_error(&mut self, reason: String) {
        self.macho.load_command_error.get_or_insert(reason);
    }

    fn string(&mut self, index: usize, command: LoadCommand) -> Name {
        let (text, terminated) = command.string();
        if !terminated {
            self.record_error(format!(
                "load command #{index} string extends beyond end of load command"
            ));
        }
        Name::new(text)
    }

    fn segment(&mut self, command: LoadCommand) -> Result<(), scroll::Error> {
        let (bytes, endian, at) = (command.bytes, command.endian, &mut 0);
        let mut sections = Vec::<Section>::new();
        let segment = if command.kind == LC_SEGMENT_64 {
            let raw: SegmentCommand64 = bytes.gread_with(at, endian)?;
            for _ in 0..raw.nsects {
                sections.push(bytes.gread_with::<Section64>(at, endian)?.into());
            }
            let extent = [raw.vmaddr, raw.vmsize, raw.fileoff, raw.filesize];
            segment(&raw.segname, extent, raw.initprot, raw.flags)
        } else {
            let raw: SegmentCommand32 = bytes.gread_with(at, endian)?;
            for _ in 0..raw.nsects {
                sections.push(bytes.gread_with::<Section32>(at, endian)?.into());
            }
            let extent = [raw.vmaddr, raw.vmsize, raw.fileoff, raw.filesize].map(u64::from);
            segment(&raw.segname, extent, raw.initprot, raw.flags)
        };
        for section in &sections {
            let zero_fill = matches!(
                section.flags & SECTION_TYPE,
                S_ZEROFILL | S_GB_ZEROFILL | S_THREAD_LOCAL_ZEROFILL
            );
            if section.size > 0 && section.offset > 0 && !zero_fill {
                self.content_start = self.content_start.min(section.offset.into());
            }
            self.macho.restricted |=
                segment.name == "__RESTRICT" && until_nul(&section.sectname) == b"__restrict";
        }
        if segment.file_size > 0 {
            // The commands cannot outgrow the segment that maps them, nor reach into another.
            let bound = if segment.offset == 0 {
                segment.file_size
            } else {
                segment.offset
            };
            self.content_start = self.content_start.min(bound);
        }
        self.macho.segments.push(segment);
        Ok(())
    }
}

fn segment(
    name: &[u8],
    [address, memory_size, offset, file_size]: [u64; 4],
    protection: u32,
    flags: u32,
) -> Segment {
    Segment {
        name: Name::new(until_nul(name)),
        address,
        memory_size,
        offset,
        file_size,
        protection,
        flags,
    }
}

fn linkage(command: LoadCommand) -> Result<Linkage, scroll::Error> {
    let flags = match command.kind {
        // A `dylib_use_command` has its name at offset 28, after the flags.
        _ if command.word(8)? == 28 && command.word(12)? == DYLIB_USE_MARKER => command.word(24)?,
        LC_LOAD_WEAK_DYLIB => DYLIB_USE_WEAK_LINK,
        LC_REEXPORT_DYLIB => DYLIB_USE_REEXPORT,
        LC_LOAD_UPWARD_DYLIB => DYLIB_USE_UPWARD,
        _ => 0,
    };
    Ok(Linkage {
        weak: flags & DYLIB_USE_WEAK_LINK != 0,
        reexport: flags & DYLIB_USE_REEXPORT != 0,
        upward: flags & DYLIB_USE_UPWARD != 0,
        delay_init: flags & DYLIB_USE_DELAYED_INIT != 0,
    })
}
