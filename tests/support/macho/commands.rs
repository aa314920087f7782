//! The Mach header and the load commands.

use sha2::{Digest, Sha256};

use super::buffer::Buffer;
use super::layout::{Layout, Segment};
use super::linkedit::Table;
use super::{Binding, Defect, Kind, Link, LinkCommand, Macho, Platform, Stream};

const REQUIRED: u32 = 0x8000_0000;
const LC_SEGMENT: u32 = 0x1;
const LC_SYMTAB: u32 = 0x2;
const LC_DYSYMTAB: u32 = 0xb;
const LC_LOAD_DYLIB: u32 = 0xc;
const LC_ID_DYLIB: u32 = 0xd;
const LC_LOAD_DYLINKER: u32 = 0xe;
const LC_LOAD_WEAK_DYLIB: u32 = 0x18 | REQUIRED;
const LC_SEGMENT_64: u32 = 0x19;
const LC_UUID: u32 = 0x1b;
const LC_RPATH: u32 = 0x1c | REQUIRED;
const LC_CODE_SIGNATURE: u32 = 0x1d;
const LC_SEGMENT_SPLIT_INFO: u32 = 0x1e;
const LC_REEXPORT_DYLIB: u32 = 0x1f | REQUIRED;
const LC_LAZY_LOAD_DYLIB: u32 = 0x20;
const LC_DYLD_INFO_ONLY: u32 = 0x22 | REQUIRED;
const LC_LOAD_UPWARD_DYLIB: u32 = 0x23 | REQUIRED;
const LC_VERSION_MIN_MACOSX: u32 = 0x24;
const LC_VERSION_MIN_IPHONEOS: u32 = 0x25;
const LC_DYLD_ENVIRONMENT: u32 = 0x27;
const LC_MAIN: u32 = 0x28 | REQUIRED;
const LC_DATA_IN_CODE: u32 = 0x29;
const LC_SOURCE_VERSION: u32 = 0x2a;
const LC_BUILD_VERSION: u32 = 0x32;
const LC_DYLD_EXPORTS_TRIE: u32 = 0x33 | REQUIRED;
const LC_DYLD_CHAINED_FIXUPS: u32 = 0x34 | REQUIRED;
const UNASSIGNED: u32 = 0x7e;

/// A command's number, and what follows its size.
type Command = (u32, Vec<u8>);

pub fn header(macho: &Macho, layout: &Layout) -> Vec<u8> {
    let word = macho.arch.pointer_size();
    let mut commands: Vec<Command> = layout
        .segments
        .iter()
        .map(|each| segment(each, word))
        .collect();
    commands.extend(tables(macho, layout));
    commands.extend(identity(macho, layout));
    commands.extend(macho.all_links().iter().map(link));
    commands.extend(macho.rpaths.iter().map(|path| with_string(LC_RPATH, path)));
    commands.extend(
        macho
            .environment
            .iter()
            .map(|setting| with_string(LC_DYLD_ENVIRONMENT, setting)),
    );
    commands.extend(extras(macho, layout));

    let mut encoded: Vec<Vec<u8>> = commands
        .into_iter()
        .map(|command| encode(command, word))
        .collect();
    if macho.has(Defect::OddCommandSize) {
        encoded.extend([
            encode((UNASSIGNED, vec![0; 2]), 1),
            encode((UNASSIGNED, vec![0; 6]), 1),
        ]);
    }
    let (count, bytes) = (encoded.len() as u32, encoded.concat());
    let size = bytes.len() as u32
        - if macho.has(Defect::CommandsOverrun) {
            8
        } else {
            0
        };
    let (magic, (cpu, subtype)) = (0xfeed_face + u32::from(word == 8), macho.arch.cpu());
    let fields = [
        magic,
        cpu,
        subtype,
        macho.kind as u32,
        count,
        size,
        flags(macho, layout),
    ];
    Vec::new().u32s(&fields).align(word).raw(&bytes)
}

fn encode((number, body): Command, alignment: usize) -> Vec<u8> {
    let body = body.align(alignment);
    Vec::new().u32s(&[number, 8 + body.len() as u32]).raw(&body)
}

fn flags(macho: &Macho, layout: &Layout) -> u32 {
    const LINKED_TWO_LEVEL: u32 = 0x85;
    let reexports = |link: &Link| {
        link.use_flags
            .map_or(link.command == LinkCommand::Reexport, |flags| {
                flags & 2 != 0
            })
    };
    let defines_weak = macho.exports.iter().any(|export| export.weak);
    let binds_weak = macho
        .imports
        .iter()
        .any(|import| import.from == "weak-lookup" || import.stream == Stream::WeakBind);
    let optional = [
        (0x8000, defines_weak),
        (0x1_0000, defines_weak || binds_weak),
        (
            0x10_0000,
            macho.kind == Kind::Dylib && !macho.links.iter().any(reexports),
        ),
        (0x20_0000, macho.kind == Kind::Executable),
        (0x8000_0000, layout.in_cache),
    ];
    optional
        .iter()
        .filter(|(_, is_set)| *is_set)
        .fold(LINKED_TWO_LEVEL, |flags, (flag, _)| flags | flag)
}

fn segment(segment: &Segment, word: usize) -> Command {
    let mut body = Vec::new()
        .fixed_string(16, segment.name)
        .words(
            word,
            &[
                segment.at.address,
                segment.memory_size,
                segment.at.offset,
                segment.file_size,
            ],
        )
        .u32s(&[
            segment.protection,
            segment.protection,
            segment.sections.len() as u32,
            segment.flags,
        ]);
    for section in &segment.sections {
        let offset = (segment.at.offset + section.start) as u32;
        body = body
            .fixed_string(16, section.name)
            .fixed_string(16, segment.name)
            .words(word, &[segment.at.address + section.start, section.size])
            .u32s(&[
                offset,
                2,
                0,
                0,
                section.flags,
                section.first_indirect_symbol,
            ])
            .words(word, &[0]);
    }
    (if word == 8 { LC_SEGMENT_64 } else { LC_SEGMENT }, body)
}

fn tables(macho: &Macho, layout: &Layout) -> Vec<Command> {
    let linkedit = &layout.linkedit;
    let offset = |table: Table| {
        if table.size == 0 {
            0
        } else {
            layout.linkedit_offset + table.start
        }
    };
    let ranges = |tables: &[Table]| {
        tables.iter().fold(Vec::new(), |out, table| {
            out.u32s(&[offset(*table), table.size])
        })
    };
    let mut commands = match macho.binding {
        Binding::SymbolTable => Vec::new(),
        Binding::Opcodes | Binding::Threaded => {
            let all = [
                Table::default(),
                linkedit.binds,
                linkedit.weak_binds,
                linkedit.lazy_binds,
                linkedit.exports,
            ];
            vec![(LC_DYLD_INFO_ONLY, ranges(&all))]
        }
        _ => vec![
            (LC_DYLD_CHAINED_FIXUPS, ranges(&[linkedit.fixups])),
            (LC_DYLD_EXPORTS_TRIE, ranges(&[linkedit.exports])),
        ],
    };
    let (defined, undefined) = (linkedit.defined_count, linkedit.undefined_count);
    let symbols = Vec::new()
        .u32s(&[offset(linkedit.symbols), defined + undefined])
        .raw(&ranges(&[linkedit.strings]));
    let groups = Vec::new()
        .u32s(&[0, 0, 0, defined, defined, undefined])
        .u32s(&[0; 6]);
    let groups = groups
        .u32s(&[offset(linkedit.indirect_symbols), undefined])
        .u32s(&[0; 4]);
    commands.extend([(LC_SYMTAB, symbols), (LC_DYSYMTAB, groups)]);
    commands
}

/// The commands that say what the image is and what it was built for.
fn identity(macho: &Macho, layout: &Layout) -> Vec<Command> {
    let mut commands = Vec::new();
    if let Some(name) = &macho.install_name {
        let body = Vec::new()
            .u32s(&[24, 1, macho.current_version, macho.compatibility_version])
            .c_string(name);
        commands.extend(vec![
            (LC_ID_DYLIB, body);
            1 + usize::from(macho.has(Defect::SecondInstallName))
        ]);
    }
    let uuid = macho.uuid.map_or_else(
        || Sha256::digest(format!("{macho:?}"))[..16].to_vec(),
        Vec::from,
    );
    let uuid_count =
        usize::from(!macho.has(Defect::NoUuid)) + usize::from(macho.has(Defect::SecondUuid));
    commands.extend(vec![(LC_UUID, uuid); uuid_count]);
    commands.extend(macho.platforms.iter().map(|platform| {
        match (macho.version_min_command, platform) {
            (false, _) => (
                LC_BUILD_VERSION,
                Vec::new().u32s(&[*platform as u32, macho.min_os, macho.sdk, 0]),
            ),
            (true, Platform::Macos) => (
                LC_VERSION_MIN_MACOSX,
                Vec::new().u32s(&[macho.min_os, macho.sdk]),
            ),
            (true, _) => (
                LC_VERSION_MIN_IPHONEOS,
                Vec::new().u32s(&[macho.min_os, macho.sdk]),
            ),
        }
    }));
    if macho.kind == Kind::Executable {
        commands.push(with_string(LC_LOAD_DYLINKER, "/usr/lib/dyld"));
        let count = usize::from(!macho.has(Defect::NoEntryPoint))
            + usize::from(macho.has(Defect::SecondEntryPoint));
        commands.extend(vec![(LC_MAIN, Vec::new().u64s(&[layout.code, 0])); count]);
    }
    commands
}

fn link(link: &Link) -> Command {
    let number = match link.command {
        LinkCommand::Load => LC_LOAD_DYLIB,
        LinkCommand::Weak => LC_LOAD_WEAK_DYLIB,
        LinkCommand::Reexport => LC_REEXPORT_DYLIB,
        LinkCommand::Upward => LC_LOAD_UPWARD_DYLIB,
        LinkCommand::Lazy => LC_LAZY_LOAD_DYLIB,
    };
    let version = link.compatibility_version;
    let fields = match link.use_flags {
        Some(flags) => Vec::new().u32s(&[28, 0x1a74_1800, version, version, flags]),
        None => Vec::new().u32s(&[24, 2, version, version]),
    };
    (number, fields.c_string(&link.name))
}

fn with_string(number: u32, text: impl AsRef<[u8]>) -> Command {
    (number, Vec::new().u32s(&[12]).c_string(text))
}

fn extras(macho: &Macho, layout: &Layout) -> Vec<Command> {
    let mut commands = Vec::new();
    if macho.has(Defect::UnterminatedString) {
        commands.push((LC_RPATH, Vec::new().u32s(&[12]).raw(b"/no/last/nul")));
    }
    if macho.has(Defect::UnknownRequiredCommand) {
        commands.push((UNASSIGNED | REQUIRED, vec![0; 8]));
    }
    if macho.has(Defect::DataConstWithSplitInfo) {
        commands.push((
            LC_SEGMENT_SPLIT_INFO,
            Vec::new().u32s(&[layout.linkedit_offset, 8]),
        ));
    }
    if macho.optional_commands {
        commands.extend([
            (LC_SOURCE_VERSION, vec![0; 8]),
            (
                LC_DATA_IN_CODE,
                Vec::new().u32s(&[layout.linkedit_offset, 0]),
            ),
        ]);
    }
    if let Some(size) = layout.signature_size {
        let offset = layout.linkedit_offset + layout.linkedit.bytes.len() as u32;
        commands.push((LC_CODE_SIGNATURE, Vec::new().u32s(&[offset, size])));
    }
    commands
}
