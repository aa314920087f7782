//! Builds an [`Image`] from an ELF file's program headers and dynamic section. A file that no
//! loader would load, such as an object file, gets an image that only says what kind it is.

use goblin::elf::dynamic::*;
use goblin::elf::header::*;
use goblin::elf::program_header::{PT_DYNAMIC, PT_GNU_STACK, PT_INTERP, PT_LOAD, PT_TLS};
use goblin::elf::section_header::SHT_NOBITS;

use super::headers::{Dynamic, Headers, load_segment};
use super::table_reader::TableReader;
use super::{properties, versions};
use crate::format::{damaged, too_large, until_nul};
use crate::model::elf::{Elf, Flags, LoadSegment};
use crate::model::{Dependency, Detail, Image, Kind, Name, UnloadableKind, Unreadable};
use crate::vfs::Source;

/// Filter entries name a library whose symbols override this one's. An auxiliary one may be
/// missing.
const DT_AUXILIARY: u64 = 0x7fff_fffd;
const DT_FILTER: u64 = 0x7fff_ffff;
/// The tags of the entries that name a library to load.
pub const LIBRARY_TAGS: [u64; 3] = [DT_NEEDED, DT_FILTER, DT_AUXILIARY];
const DT_RELR: u64 = 36;

/// The kernel's limit for `PT_INTERP`.
pub const PATH_MAX: u64 = 4096;
/// Bazel writes a few thousand.
const MAX_RPATH_ENTRIES: usize = 1 << 17;

pub fn read(source: &dyn Source) -> Result<Image, Unreadable> {
    let headers = Headers::read_as_mapped(source)?;
    let kind = match (headers.header.e_type, headers.header.e_machine) {
        (_, EM_CUDA | EM_AMDGPU) => UnloadableKind::GpuCode,
        (_, EM_BPF) => UnloadableKind::BpfProgram,
        (ET_REL, _) => UnloadableKind::Object,
        (ET_CORE, _) => UnloadableKind::CoreDump,
        // For example Guile's bytecode, which the system loader never opens.
        (_, EM_NONE) => UnloadableKind::OtherElf,
        (ET_EXEC | ET_DYN, _) => {
            let image = read_loadable(&headers);
            let may_be_debug_file = image.is_err() || headers.segment(PT_DYNAMIC).is_none();
            if !may_be_debug_file || !is_debug_file(&headers) {
                return image;
            }
            UnloadableKind::DebugFile
        }
        _ => UnloadableKind::OtherElf,
    };
    let elf = header_fields(&headers);
    Ok(bare_image(&headers, Kind::Other(kind), elf))
}

/// Whether this is a separate debug file. Such a file keeps the program headers of its original,
/// but its code and dynamic section have become `SHT_NOBITS`.
fn is_debug_file(headers: &Headers) -> bool {
    let dynamic = headers.segment(PT_DYNAMIC);
    let Ok(sections) = headers.sections() else {
        return false;
    };
    sections.iter().any(|section| {
        let holds_dynamic = dynamic.is_some_and(|dynamic| dynamic.p_vaddr == section.sh_addr);
        section.sh_type == SHT_NOBITS && (section.is_executable() || holds_dynamic)
    })
}

/// The properties that come from the ELF header alone.
fn header_fields(headers: &Headers) -> Elf {
    Elf {
        is_64: headers.ctx.is_big(),
        big_endian: !headers.ctx.is_little_endian(),
        os_abi: headers.header.e_ident[EI_OSABI],
        processor_flags: headers.header.e_flags,
        fixed_address: headers.header.e_type == ET_EXEC,
        ..Elf::default()
    }
}

/// An image without a soname, dependencies or rpaths.
fn bare_image(headers: &Headers, kind: Kind, elf: Elf) -> Image {
    Image {
        arch: headers.arch(),
        kind,
        offset: 0,
        size: headers.source.len(),
        install_name: None,
        dependencies: Vec::new(),
        rpaths: Vec::new(),
        detail: Detail::Elf(Box::new(elf)),
    }
}

fn read_loadable(headers: &Headers) -> Result<Image, Unreadable> {
    let mut elf = Elf {
        segments: load_segments(headers)?,
        executable_stack: headers.segment(PT_GNU_STACK).map(|s| s.is_executable()),
        tls_size: headers.segment(PT_TLS).map_or(0, |tls| tls.p_memsz),
        x86_level: properties::x86_level(headers),
        ..header_fields(headers)
    };
    if let Some(segment) = headers.segment(PT_INTERP) {
        let len = segment.p_filesz.min(PATH_MAX);
        let path = headers.read_at(segment.p_offset, len, "the interpreter's name")?;
        elf.interpreter = Some(Name::new(until_nul(&path)));
    }
    if headers.segment(PT_DYNAMIC).is_none() {
        let kind = if elf.fixed_address {
            Kind::Executable
        } else {
            Kind::Other(UnloadableKind::NoDynamicSection)
        };
        return Ok(bare_image(headers, kind, elf));
    }
    let dynamic = headers.dynamic()?;
    check_initializer(headers, &dynamic)?;
    let strings =
        &mut TableReader::new(headers, headers.string_table(&dynamic)?, "the string table");
    let dependencies = dependencies(&dynamic, strings)?;
    let mut name = |tag| dynamic.get(tag).map(|at| strings.name(at)).transpose();
    let (install_name, rpath, runpath) = (name(DT_SONAME)?, name(DT_RPATH)?, name(DT_RUNPATH)?);
    // DT_RPATH is ignored if there is a DT_RUNPATH.
    let in_effect: &[u8] = runpath.as_deref().or(rpath.as_deref()).unwrap_or_default();
    if memchr::memchr_iter(b':', in_effect).count() >= MAX_RPATH_ENTRIES {
        let why = format!("its RUNPATH or RPATH has over {MAX_RPATH_ENTRIES} entries");
        return Err(too_large(why));
    }
    let rpaths = split_rpath(in_effect);
    elf.has_runpath = runpath.is_some();
    elf.ignored_rpath = if elf.has_runpath { rpath } else { None };
    elf.flags = flags(&dynamic);
    let needs = versions::needs(headers, &dynamic, strings)?;
    elf.version_needs = needs.into_iter().map(|record| record.need).collect();
    elf.version_definitions = versions::definitions(headers, &dynamic, strings)?;
    elf.has_symbol_versions = dynamic.get(DT_VERSYM).is_some();
    // Before DF_1_PIE existed, only DT_DEBUG distinguished a PIE from a runnable library such as
    // libc.so.6.
    let is_old_pie = elf.interpreter.is_some() && dynamic.get(DT_DEBUG).is_some();
    let kind = if elf.fixed_address || elf.flags.pie || is_old_pie {
        Kind::Executable
    } else {
        Kind::Library
    };
    Ok(Image {
        install_name,
        dependencies,
        rpaths,
        ..bare_image(headers, kind, elf)
    })
}

/// Fails if the program headers have overwritten the code that `DT_INIT` names, so that loading the
/// file crashes. Some versions of patchelf move `.init` out of the way without updating the tag.
fn check_initializer(headers: &Headers, dynamic: &Dynamic) -> Result<(), Unreadable> {
    if let Some(address) = dynamic.get(DT_INIT)
        && let Ok(code) = headers.locate(address, 1, "the initializer")
        && headers.program_header_range().contains(&code.start)
    {
        return Err(damaged(
            "DT_INIT points into the program headers instead of at code, which a faulty patchelf can cause",
        ));
    }
    Ok(())
}

fn load_segments(headers: &Headers) -> Result<Vec<LoadSegment>, Unreadable> {
    let mut segments = Vec::new();
    for (index, load) in headers.segments.iter().enumerate() {
        if load.p_type != PT_LOAD {
            continue;
        }
        if load.p_filesz > 0 && load.p_offset.saturating_add(load.p_filesz) > headers.source.len() {
            let why = format!("segment {index} extends beyond the end of the file");
            return Err(Unreadable::Truncated(why));
        }
        segments.push(load_segment(index, load));
    }
    if segments.is_empty() {
        return Err(damaged("object file has no loadable segments"));
    }
    Ok(segments)
}

fn dependencies(
    dynamic: &Dynamic,
    strings: &mut TableReader,
) -> Result<Vec<Dependency>, Unreadable> {
    let mut dependencies = Vec::new();
    for &Dyn { d_tag, d_val } in &dynamic.entries {
        if LIBRARY_TAGS.contains(&d_tag) {
            let mut dependency = Dependency::required(strings.name(d_val)?);
            dependency.linkage.weak = d_tag == DT_AUXILIARY;
            dependency.linkage.reexport = d_tag == DT_FILTER;
            dependencies.push(dependency);
        }
    }
    Ok(dependencies)
}

/// Splits an RPATH or RUNPATH at its colons. An empty entry means the working directory, but an
/// empty string has no entries.
pub fn split_rpath(list: &[u8]) -> Vec<Name> {
    if list.is_empty() {
        Vec::new()
    } else {
        list.split(|&byte| byte == b':').map(Name::new).collect()
    }
}

fn flags(dynamic: &Dynamic) -> Flags {
    let has = |tag, flag| dynamic.get(tag).is_some_and(|flags| flags & flag != 0);
    Flags {
        pie: has(DT_FLAGS_1, DF_1_PIE),
        bind_now: has(DT_FLAGS_1, DF_1_NOW)
            || has(DT_FLAGS, DF_BIND_NOW)
            || dynamic.get(DT_BIND_NOW).is_some(),
        no_default_dirs: has(DT_FLAGS_1, DF_1_NODEFLIB),
        no_dlopen: has(DT_FLAGS_1, DF_1_NOOPEN),
        packed_relocations: dynamic.get(DT_RELR).is_some(),
    }
}
