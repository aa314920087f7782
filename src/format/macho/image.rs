//! Builds an [`Image`] from the load commands of one Mach-O slice.
//!
//! A command that is too short makes the file unreadable. Other problems that dyld would reject are
//! recorded in the image, with dyld's own message.

use std::ops::Range;

use goblin::mach::constants::{S_GB_ZEROFILL, S_THREAD_LOCAL_ZEROFILL, S_ZEROFILL, SECTION_TYPE};
use goblin::mach::header::*;
use goblin::mach::load_command::*;
use goblin::mach::segment::Section;
use object::macho::{
    DYLIB_USE_DELAYED_INIT, DYLIB_USE_MARKER, DYLIB_USE_REEXPORT, DYLIB_USE_UPWARD,
    DYLIB_USE_WEAK_LINK,
};
use scroll::Pread;

use super::commands::{DYLIB_COMMANDS, LoadCommand, LoadCommands, arch_of};
use super::{macho_of, nlist_size, signature};
use crate::format::{damaged, until_nul};
use crate::model::macho::{Build, BuildSource, MachO, Platform, Segment};
use crate::model::*;
use crate::vfs::{Prefetched, Source};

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
    let mut segments = macho_of(&image).segments.iter();
    let truncated = segments.find(|each| each.offset.saturating_add(each.file_size) > image.size);
    let is_signable = truncated.is_none() && SIGNABLE_TYPES.contains(&commands.header.filetype);
    if matches!(image.kind, Kind::Other(_)) && !is_signable {
        return Ok(image);
    }
    if let Some(Segment { name, .. }) = truncated {
        let why = format!("segment '{name}' load command content extends beyond end of file");
        return Err(Unreadable::Truncated(why));
    }
    let (reserved, mut signature) = (&macho_of(&image).tables.signature, None);
    if !reserved.is_empty() {
        let source = &Prefetched::at(source, image.offset + reserved.start)?;
        let header_size = commands.bytes.len() as u64;
        signature = Some(signature::read(source, &image, header_size)?);
    }
    if let Detail::MachO(macho) = &mut image.detail {
        (macho.is_signable, macho.signature) = (is_signable, signature);
    }
    Ok(image)
}

/// Builds an image from the load commands alone, without reading the signature.
pub fn interpret(commands: &LoadCommands, slice: Range<u64>) -> Result<Image, Unreadable> {
    let header = &commands.header;
    let arch = arch_of(header.cputype, header.cpusubtype);
    let size = slice.end - slice.start;
    let mut builder = ImageBuilder {
        arch,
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
    let (mut macho, commands_end) = (builder.macho, commands.bytes.len() as u64);
    macho.header_padding = builder.content_start.saturating_sub(commands_end);
    if macho.builds.is_empty() {
        macho.builds.push(implied_build(arch));
    }
    Ok(Image {
        arch,
        kind: kind_of(header.filetype),
        offset: slice.start,
        size,
        install_name: builder.install_name,
        dependencies: builder.dependencies,
        rpaths: builder.rpaths,
        detail: Detail::MachO(Box::new(macho)),
    })
}

/// An image that names no platform counts as built for an early macOS of its architecture.
fn implied_build(arch: Arch) -> Build {
    let (major, minor) = if arch.is_arm64() { (11, 0) } else { (10, 5) };
    Build {
        platform: Platform::MACOS,
        min_os: Version::new(major, minor),
        sdk: Version::new(major, minor),
        source: BuildSource::Implied,
    }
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

/// Collects the parts of an image, one load command at a time.
struct ImageBuilder {
    arch: Arch,
    macho: MachO,
    install_name: Option<Name>,
    dependencies: Vec<Dependency>,
    rpaths: Vec<Name>,
    /// The lowest file offset of any content, which is where the header padding ends.
    content_start: u64,
}

impl ImageBuilder {
    /// `index` is the command's number in error messages. Fails if the command is too short.
    fn add(&mut self, index: usize, command: LoadCommand) -> scroll::Result<()> {
        match command.kind {
            kind if DYLIB_COMMANDS.contains(&kind) => {
                let dylib = command.parse::<DylibCommand>()?.dylib;
                let name = self.string(index, command);
                self.dependencies.push(Dependency {
                    name,
                    linkage: linkage(command, &dylib)?,
                    compatibility_version: Version::from_packed(dylib.compatibility_version),
                    current_version: Version::from_packed(dylib.current_version),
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
                let id = command.parse::<DylibCommand>()?.dylib;
                self.macho.current_version = Version::from_packed(id.current_version);
                self.macho.compatibility_version = Version::from_packed(id.compatibility_version);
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
            LC_SEGMENT | LC_SEGMENT_64 => self.add_segment(command)?,
            LC_UUID if self.macho.uuid.is_some() => self.macho.has_second_uuid = true,
            LC_UUID => self.macho.uuid = Some(command.parse::<UuidCommand>()?.uuid),
            // A `build_version_command` has these three fields after `cmd` and `cmdsize`.
            LC_BUILD_VERSION => self.macho.builds.push(Build {
                platform: Platform(command.word(8)?),
                min_os: Version::from_packed(command.word(12)?),
                sdk: Version::from_packed(command.word(16)?),
                source: BuildSource::BuildVersion,
            }),
            LC_VERSION_MIN_MACOSX
            | LC_VERSION_MIN_IPHONEOS
            | LC_VERSION_MIN_TVOS
            | LC_VERSION_MIN_WATCHOS => self.macho.builds.push(version_min(command, self.arch)?),
            LC_DYLD_INFO | LC_DYLD_INFO_ONLY => {
                let (info, tables) = (command.parse::<DyldInfoCommand>()?, &mut self.macho.tables);
                tables.binds = range(info.bind_off, info.bind_size);
                tables.lazy_binds = range(info.lazy_bind_off, info.lazy_bind_size);
                tables.exports = range(info.export_off, info.export_size);
                tables.compressed = true;
            }
            LC_DYLD_CHAINED_FIXUPS => {
                self.macho.tables.chained_fixups = linkedit_data(command)?;
                self.macho.tables.compressed = true;
            }
            LC_DYLD_EXPORTS_TRIE => self.macho.tables.exports = linkedit_data(command)?,
            LC_SYMTAB => {
                let symtab: SymtabCommand = command.parse()?;
                let size = u64::from(symtab.nsyms) * nlist_size(&self.macho) as u64;
                self.macho.tables.symbols = range(symtab.symoff, size);
                self.macho.tables.strings = range(symtab.stroff, symtab.strsize);
            }
            LC_CODE_SIGNATURE => self.macho.tables.signature = linkedit_data(command)?,
            LC_SEGMENT_SPLIT_INFO => {
                self.macho.has_split_info = !linkedit_data(command)?.is_empty()
            }
            LC_MAIN => self.macho.main_commands += 1,
            LC_UNIXTHREAD => self.macho.thread_commands += 1,
            LC_FILESET_ENTRY => {}
            kind if kind & LC_REQ_DYLD != 0 => self.record_error(format!(
                "load command #{index} unknown required load command {kind:#010X}"
            )),
            _ => {}
        }
        Ok(())
    }

    /// Records why dyld would reject the image. Only the first reason is kept.
    fn record_error(&mut self, reason: String) {
        self.macho.load_command_error.get_or_insert(reason);
    }

    fn string(&mut self, index: usize, command: LoadCommand) -> Name {
        let (text, terminated) = command.string();
        if !terminated {
            let why = format!("load command #{index} string extends beyond end of load command");
            self.record_error(why);
        }
        Name::new(text)
    }

    fn add_segment(&mut self, command: LoadCommand) -> scroll::Result<()> {
        let (segment, sections) = parse_segment(command)?;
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
            let bound = match segment.offset {
                0 => segment.file_size,
                offset => offset,
            };
            self.content_start = self.content_start.min(bound);
        }
        self.macho.segments.push(segment);
        Ok(())
    }
}

fn parse_segment(command: LoadCommand) -> scroll::Result<(Segment, Vec<Section>)> {
    let (bytes, endian, at) = (command.bytes, command.endian, &mut 0);
    let mut sections = Vec::<Section>::new();
    let (segname, extent, protection, flags) = if command.kind == LC_SEGMENT_64 {
        let raw: SegmentCommand64 = bytes.gread_with(at, endian)?;
        for _ in 0..raw.nsects {
            sections.push(bytes.gread_with::<Section64>(at, endian)?.into());
        }
        let extent = [raw.vmaddr, raw.vmsize, raw.fileoff, raw.filesize];
        (raw.segname, extent, raw.initprot, raw.flags)
    } else {
        let raw: SegmentCommand32 = bytes.gread_with(at, endian)?;
        for _ in 0..raw.nsects {
            sections.push(bytes.gread_with::<Section32>(at, endian)?.into());
        }
        let extent = [raw.vmaddr, raw.vmsize, raw.fileoff, raw.filesize].map(u64::from);
        (raw.segname, extent, raw.initprot, raw.flags)
    };
    let [address, memory_size, offset, file_size] = extent;
    let segment = Segment {
        name: Name::new(until_nul(&segname)),
        address,
        memory_size,
        offset,
        file_size,
        protection,
        flags,
    };
    Ok((segment, sections))
}

fn range(offset: u32, size: impl Into<u64>) -> Range<u64> {
    offset.into()..u64::from(offset) + size.into()
}

fn linkedit_data(command: LoadCommand) -> scroll::Result<Range<u64>> {
    let data: LinkeditDataCommand = command.parse()?;
    Ok(range(data.dataoff, data.datasize))
}

/// `LC_VERSION_MIN_*` has no simulator platforms, so an Intel architecture implies the simulator.
fn version_min(command: LoadCommand, arch: Arch) -> scroll::Result<Build> {
    let fields: VersionMinCommand = command.parse()?;
    let is_intel = matches!(arch.family(), Arch::X86_64 | Arch::I386);
    Ok(Build {
        platform: match command.kind {
            LC_VERSION_MIN_IPHONEOS if is_intel => Platform::IOS_SIMULATOR,
            LC_VERSION_MIN_IPHONEOS => Platform::IOS,
            LC_VERSION_MIN_TVOS if is_intel => Platform::TVOS_SIMULATOR,
            LC_VERSION_MIN_TVOS => Platform::TVOS,
            LC_VERSION_MIN_WATCHOS if is_intel => Platform::WATCHOS_SIMULATOR,
            LC_VERSION_MIN_WATCHOS => Platform::WATCHOS,
            _ => Platform::MACOS,
        },
        min_os: Version::from_packed(fields.version),
        sdk: Version::from_packed(fields.sdk),
        source: BuildSource::VersionMin,
    })
}

fn linkage(command: LoadCommand, dylib: &Dylib) -> scroll::Result<Linkage> {
    // A `dylib_use_command` has a marker for a timestamp, flags at offset 24, and its name at 28.
    if dylib.timestamp == DYLIB_USE_MARKER && dylib.name == 28 {
        let flags = command.word(24)?;
        return Ok(Linkage {
            weak: flags & DYLIB_USE_WEAK_LINK.0 != 0,
            reexport: flags & DYLIB_USE_REEXPORT.0 != 0,
            upward: flags & DYLIB_USE_UPWARD.0 != 0,
            delay_init: flags & DYLIB_USE_DELAYED_INIT.0 != 0,
        });
    }
    Ok(Linkage {
        weak: command.kind == LC_LOAD_WEAK_DYLIB,
        reexport: command.kind == LC_REEXPORT_DYLIB,
        upward: command.kind == LC_LOAD_UPWARD_DYLIB,
        delay_init: false,
    })
}
