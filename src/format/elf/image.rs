//! Program headers and the dynamic section to an [`Image`].

use goblin::elf::dynamic::*;
use goblin::elf::header::{
    EI_OSABI, EM_AMDGPU, EM_BPF, EM_CUDA, EM_NONE, ET_CORE, ET_DYN, ET_EXEC, ET_REL,
};
use goblin::elf::program_header::{PT_DYNAMIC, PT_GNU_STACK, PT_INTERP, PT_LOAD, PT_TLS};
use goblin::elf::section_header::{SHT_NOBITS, SectionHeader};

use super::headers::{Dynamic, Headers, Window, damaged, read_at};
use super::{properties, versions};
use crate::format::until_nul;
use crate::model::elf::{Elf, Flags, Segment};
use crate::model::{Dependency, Detail, Image, Kind, Linkage, Name, OtherKind, Unreadable};
use crate::vfs::Source;

/// A library that stands in for this one's symbols: if it is there, or without fail.
pub const DT_AUXILIARY: u64 = 0x7fff_fffd;
pub const DT_FILTER: u64 = 0x7fff_ffff;

const DT_RELR: u64 = 36;

/// The kernel's limit for `PT_INTERP`.
const PATH_MAX: u64 = 4096;
/// Bazel writes a few thousand.
const MAX_RUN_PATH_ENTRIES: usize = 1 << 17;

pub fn read(source: &dyn Source) -> Result<Image, Unreadable> {
    let headers = Headers::read_as_mapped(source)?;
    let other = |what| {
        Ok(bare_image(
            source,
            &headers,
            Kind::Other(what),
            outline(&headers),
        ))
    };
    match (headers.header.e_type, headers.header.e_machine) {
        (_, EM_CUDA | EM_AMDGPU) => return other(OtherKind::GpuCode),
        (_, EM_BPF) => return other(OtherKind::BpfProgram),
        (ET_REL, _) => return other(OtherKind::Object),
        (ET_CORE, _) => return other(OtherKind::CoreDump),
        // Such as Guile's bytecode, which no loader of the system opens.
        (_, EM_NONE) => return other(OtherKind::OtherElf),
        (ET_EXEC | ET_DYN, _) => {}
        _ => return other(OtherKind::OtherElf),
    }
    let image = read_loadable(source, &headers);
    // A separate debug file keeps the program headers of its original, but not the bytes that they describe.
    let is_suspect = image.is_err() || headers.segment(PT_DYNAMIC).is_none();
    if is_suspect && is_debug_file(source, &headers) {
        other(OtherKind::DebugFile)
    } else {
        image
    }
}

fn is_debug_file(source: &dyn Source, headers: &Headers) -> bool {
    let dynamic = headers.segment(PT_DYNAMIC);
    let is_gutted = |section: &SectionHeader| {
        let holds_dynamic = dynamic.is_some_and(|dynamic| dynamic.p_vaddr == section.sh_addr);
        section.sh_type == SHT_NOBITS && (section.is_executable() || holds_dynamic)
    };
    headers
        .sections(source)
        .is_ok_and(|sections| sections.iter().any(is_gutted))
}

fn outline(headers: &Headers) -> Elf {
    Elf {
        is_64: headers.ctx.is_big(),
        big_endian: !headers.ctx.is_little_endian(),
        os_abi: headers.header.e_ident[EI_OSABI],
        processor_flags: headers.header.e_flags,
        fixed_address: headers.header.e_type == ET_EXEC,
        ..Elf::default()
    }
}

fn bare_image(source: &dyn Source, headers: &Headers, kind: Kind, elf: Elf) -> Image {
    Image {
        arch: headers.arch(),
        kind,
        offset: 0,
        size: source.len(),
        install_name: None,
        dependencies: Vec::new(),
        rpaths: Vec::new(),
        detail: Detail::Elf(Box::new(elf)),
    }
}

fn read_loadable(source: &dyn Source, headers: &Headers) -> Result<Image, Unreadable> {
    let mut elf = Elf {
        segments: segments(source, headers)?,
        executable_stack: headers
            .segment(PT_GNU_STACK)
            .map(|stack| stack.is_executable()),
        tls_size: headers.segment(PT_TLS).map_or(0, |tls| tls.p_memsz),
        x86_level: properties::x86_level(source, headers),
        ..outline(headers)
    };
    if let Some(segment) = headers.segment(PT_INTERP) {
        let path = read_at(
            source,
            segment.p_offset,
            segment.p_filesz.min(PATH_MAX),
            "the interpreter's name",
        )?;
        elf.interpreter = Some(Name::new(until_nul(&path)));
    }
    if headers.segment(PT_DYNAMIC).is_none() {
        let kind = if elf.fixed_address {
            Kind::Executable
        } else {
            Kind::Other(OtherKind::NoDynamicSection)
        };
        return Ok(bare_image(source, headers, kind, elf));
    }
    let dynamic = headers.dynamic(source)?;
    let strings = &mut Window::new(source, headers.strings(&dynamic)?, "the string table");
    let dependencies = dependencies(&dynamic, strings)?;
    let mut text = |tag| {
        dynamic
            .get(tag)
            .map(|offset| strings.name(offset))
            .transpose()
    };
    let (install_name, rpath, runpath) = (text(DT_SONAME)?, text(DT_RPATH)?, text(DT_RUNPATH)?);
    let in_force = runpath
        .as_ref()
        .or(rpath.as_ref())
        .map_or(&[][..], |list| list);
    if memchr::memchr_iter(b':', in_force).count() >= MAX_RUN_PATH_ENTRIES {
        return Err(Unreadable::TooLarge(format!(
            "its run path has over {MAX_RUN_PATH_ENTRIES} entries"
        )));
    }
    let rpaths = split_run_path(in_force);
    elf.has_runpath = runpath.is_some();
    elf.ignored_rpath = runpath.and(rpath);
    elf.flags = flags(&dynamic);
    elf.version_needs = versions::needs(source, headers, &dynamic, strings)?
        .into_iter()
        .map(|record| record.need)
        .collect();
    elf.version_definitions = versions::definitions(source, headers, &dynamic, strings)?;
    elf.has_symbol_versions = dynamic.get(DT_VERSYM).is_some();
    // Before DF_1_PIE, only DT_DEBUG told a program from a library that can also be run, as libc.so.6 can.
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
        ..bare_image(source, headers, kind, elf)
    })
}

fn segments(source: &dyn Source, headers: &Headers) -> Result<Vec<Segment>, Unreadable> {
    let mut segments = Vec::new();
    for (index, load) in headers
        .segments
        .iter()
        .enumerate()
        .filter(|(_, segment)| segment.p_type == PT_LOAD)
    {
        if load.p_filesz > 0 && load.p_offset.saturating_add(load.p_filesz) > source.len() {
            return Err(Unreadable::Truncated(format!(
                "segment {index} extends beyond the end of the file"
            )));
        }
        segments.push(Segment {
            index,
            offset: load.p_offset,
            address: load.p_vaddr,
            align: load.p_align,
        });
    }
    if segments.is_empty() {
        Err(damaged("object file has no loadable segments"))
    } else {
        Ok(segments)
    }
}

fn dependencies(dynamic: &Dynamic, strings: &mut Window) -> Result<Vec<Dependency>, Unreadable> {
    let naming = dynamic
        .entries
        .iter()
        .filter(|entry| matches!(entry.d_tag, DT_NEEDED | DT_FILTER | DT_AUXILIARY));
    naming
        .map(|&Dyn { d_tag, d_val }| {
            let linkage = Linkage {
                weak: d_tag == DT_AUXILIARY,
                reexport: d_tag == DT_FILTER,
                ..Linkage::default()
            };
            Ok(Dependency {
                linkage,
                ..Dependency::required(strings.name(d_val)?)
            })
        })
        .collect()
}

/// An empty entry means the working directory, but an empty list means nothing.
pub fn split_run_path(list: &[u8]) -> Vec<Name> {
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
