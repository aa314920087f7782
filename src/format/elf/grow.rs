//! Stores edited tables: in place where they fit, and otherwise in a new segment at the end of the file.
//!
//! No code or data changes its address. The new segment needs a program header, and room for that is made by moving
//! the tables that follow the headers, which the loader reaches only through pointers that can be updated.

use std::ops::Range;

use goblin::elf::dynamic::*;
use goblin::elf::header::EM_MIPS;
use goblin::elf::program_header::*;
use goblin::elf::section_header::*;

use super::headers::Dynamic;
use super::layout::{Layout, encode, refused};
use crate::format::EditError;
use crate::model::Name;
use crate::target::Piece;

/// A moved dynamic section gets room for later edits.
const SPARE_ENTRIES: usize = 8;
/// Moved tables keep their addresses modulo this, which is more than any of them asks for.
const TABLE_ALIGN: u64 = 64;
const MAX_PADDING: u64 = 256 << 20;
/// The tags that point to the tables that can move.
const TABLE_TAGS: [u64; 7] = [DT_HASH, DT_GNU_HASH, DT_SYMTAB, DT_STRTAB, DT_VERSYM, DT_VERNEED, DT_VERDEF];

pub struct Tables {
    pub dynamic: Dynamic,
    /// The whole string table, if it has grown.
    pub strings: Option<Vec<u8>>,
    /// Where the string table is in the file.
    pub old_strings: Range<u64>,
    pub interpreter: Option<Name>,
}

#[derive(Clone, Copy)]
struct Place {
    offset: u64,
    address: u64,
}

pub fn store(layout: &mut Layout, tables: Tables) -> Result<(), EditError> {
    let Tables { mut dynamic, mut strings, old_strings, interpreter } = tables;
    let ctx = layout.headers.ctx;
    let entry_size = Dyn::size(ctx.container);
    let segment = layout.headers.segment(PT_DYNAMIC).ok_or_else(|| refused("it has no dynamic section"))?.clone();
    let mut dynamic_at = layout.headers.locate(segment.p_vaddr, segment.p_filesz, "the dynamic section")?.start;
    let mut slots = segment.p_filesz as usize / entry_size;
    let dynamic_moves = dynamic.entries.len() >= slots;
    if layout.headers.header.e_machine == EM_MIPS {
        return Err(refused("on MIPS, dynamic entries depend on their own addresses"));
    }
    let mut interpreter = interpreter.map(|path| [&*path, b"\0"].concat());
    let old_interpreter = layout.headers.segment(PT_INTERP).cloned();
    if let Some(old) = old_interpreter
        && let Some(mut path) = interpreter.take_if(|path| path.len() as u64 <= old.p_filesz && old.p_filesz <= 4096)
    {
        path.resize(old.p_filesz as usize, 0);
        layout.write(old.p_offset, &path)?;
    }
    if !dynamic_moves
        && interpreter.is_none()
        && let Some(load) = extensible_segment(layout, &old_strings)
        && let Some(strings) = strings.take()
    {
        let added = &strings[(old_strings.end - old_strings.start) as usize..];
        append(layout, load, added);
        let place = Place { offset: old_strings.start, address: dynamic.get(DT_STRTAB).unwrap_or(0) };
        repoint_strings(layout, &mut dynamic, place, strings.len());
    }
    if dynamic_moves || strings.is_some() || interpreter.is_some() {
        // The loader writes to the dynamic section.
        let load = add_segment(layout, &mut dynamic, if dynamic_moves { PF_R | PF_W } else { PF_R })?;
        if dynamic_moves {
            slots = dynamic.entries.len() + 1 + SPARE_ENTRIES;
            let end = layout.rewrite.len();
            append(layout, load, &vec![0; (end.next_multiple_of(16) - end) as usize]);
            let place = append(layout, load, &vec![0; slots * entry_size]);
            repoint_segment(layout, PT_DYNAMIC, place, slots * entry_size);
            dynamic_at = place.offset;
        }
        if let Some(path) = interpreter {
            let place = append(layout, load, &path);
            repoint_segment(layout, PT_INTERP, place, path.len());
        }
        // Last, so that a later edit can lengthen it where it is.
        if let Some(strings) = strings {
            let place = append(layout, load, &strings);
            repoint_strings(layout, &mut dynamic, place, strings.len());
        }
    }
    dynamic.entries.resize(slots, Dyn::default());
    layout.rewrite.overwrite(dynamic_at, &encode(&dynamic.entries, ctx)?);
    Ok(())
}

fn memory_end(layout: &Layout) -> u64 {
    layout.headers.loads().map(|load| load.p_vaddr + load.p_memsz).max().unwrap_or(0)
}

/// The segment that ends with the string table, if both the file and its memory end there too.
fn extensible_segment(layout: &Layout, strings: &Range<u64>) -> Option<usize> {
    let (file_end, memory_end) = (layout.rewrite.len(), memory_end(layout));
    layout.headers.segments.iter().position(|load| {
        load.p_type == PT_LOAD
            && [strings.end, load.p_offset + load.p_filesz] == [file_end; 2]
            && load.p_vaddr + load.p_filesz == memory_end
    })
}

/// Adds to the segment that ends the file.
fn append(layout: &mut Layout, load: usize, bytes: &[u8]) -> Place {
    let load = &mut layout.headers.segments[load];
    let place = Place { offset: load.p_offset + load.p_filesz, address: load.p_vaddr + load.p_filesz };
    layout.rewrite.push(Piece::New(bytes.into()));
    load.p_filesz += bytes.len() as u64;
    load.p_memsz = load.p_filesz;
    place
}

fn repoint_section(layout: &mut Layout, old_address: u64, place: Place, len: usize) {
    let is_it =
        |s: &&mut SectionHeader| s.is_alloc() && s.sh_addr == old_address && s.sh_size > 0 && s.sh_type != SHT_NOBITS;
    if let Some(section) = layout.sections.iter_mut().find(is_it) {
        (section.sh_offset, section.sh_addr, section.sh_size) = (place.offset, place.address, len as u64);
    }
}

fn repoint_segment(layout: &mut Layout, kind: u32, place: Place, len: usize) {
    let Some(segment) = layout.headers.segments.iter_mut().find(|segment| segment.p_type == kind) else { return };
    let old_address = segment.p_vaddr;
    (segment.p_offset, segment.p_vaddr, segment.p_paddr) = (place.offset, place.address, place.address);
    (segment.p_filesz, segment.p_memsz) = (len as u64, len as u64);
    repoint_section(layout, old_address, place, len);
}

fn repoint_strings(layout: &mut Layout, dynamic: &mut Dynamic, place: Place, len: usize) {
    repoint_section(layout, dynamic.get(DT_STRTAB).unwrap_or(0), place, len);
    for entry in &mut dynamic.entries {
        match entry.d_tag {
            DT_STRTAB => entry.d_val = place.address,
            DT_STRSZ => entry.d_val = len as u64,
            _ => {}
        }
    }
}

/// Starts a segment at the end of the file, on a page of its own, and returns its index.
fn add_segment(layout: &mut Layout, dynamic: &mut Dynamic, flags: u32) -> Result<usize, EditError> {
    check_for_payload(layout)?;
    let (page, block) = (layout.page_size(), block_after_headers(layout));
    let mut offset =
        layout.rewrite.len().next_multiple_of(TABLE_ALIGN) + block.as_ref().map_or(0, |b| b.start % TABLE_ALIGN);
    let mut address = memory_end(layout).next_multiple_of(page) + offset % page;
    if block.is_none() && layout.headers.segment(PT_INTERP).is_some() {
        // Before Linux 5.18, the kernel finds a program's headers as if its first segment mapped the whole file.
        let base = layout.headers.loads().next().map_or(0, |first| first.p_vaddr.saturating_sub(first.p_offset));
        let base = base - base % page;
        offset = offset.max(memory_end(layout).next_multiple_of(page) - base);
        address = base + offset;
        if offset - layout.rewrite.len() > MAX_PADDING {
            return Err(refused("a new segment would need over 256 MiB of padding. Link it again with the run path"));
        }
    }
    layout.pad_to(offset);
    let segments = &mut layout.headers.segments;
    let load = segments.iter().rposition(|segment| segment.p_type == PT_LOAD).map_or(0, |last| last + 1);
    let (p_offset, p_vaddr, p_paddr, p_align) = (offset, address, address, page);
    let new =
        ProgramHeader { p_type: PT_LOAD, p_flags: flags, p_offset, p_vaddr, p_paddr, p_filesz: 0, p_memsz: 0, p_align };
    segments.insert(load, new);
    let headers_len = layout.program_headers_len();
    match block {
        Some(block) => {
            move_block(layout, dynamic, load, block);
            let own = layout.headers.segments.iter_mut().filter(|segment| segment.p_type == PT_PHDR);
            own.for_each(|segment| (segment.p_filesz, segment.p_memsz) = (headers_len, headers_len));
        }
        None => {
            let place = append(layout, load, &vec![0; headers_len as usize]);
            layout.headers.header.e_phoff = place.offset;
            repoint_segment(layout, PT_PHDR, place, headers_len as usize);
        }
    }
    Ok(load)
}

/// Self-extracting programs find their payload from the end of the file, which must therefore stay its end.
fn check_for_payload(layout: &Layout) -> Result<(), EditError> {
    if layout.sections.is_empty() {
        return Ok(());
    }
    let ends = (layout.stored_sections().map(|section| section.sh_offset + section.sh_size))
        .chain(layout.headers.segments.iter().map(|segment| segment.p_offset + segment.p_filesz))
        .chain([layout.headers.header.e_shoff + layout.section_headers_len()]);
    let (len, mut has_payload) = (layout.source.len(), false);
    layout.source.stream(ends.max().unwrap_or(0).min(len)..len, &mut |piece| {
        has_payload |= piece.iter().any(|&byte| byte != 0);
        Ok(())
    })?;
    match has_payload {
        true => Err(refused("its tables would have to grow past data that is appended to it, which may break it")),
        false => Ok(()),
    }
}

/// The bytes that must move for the program headers to grow by one: whole sections and segments, perhaps none.
/// `None` if they cannot move, or if there are no section headers to tell what they are.
fn block_after_headers(layout: &Layout) -> Option<Range<u64>> {
    let start = layout.headers.header.e_phoff + layout.program_headers_len();
    let wanted = start + ProgramHeader::size(layout.headers.ctx) as u64;
    let holds = |load: &&ProgramHeader| load.p_offset < start && wanted <= load.p_offset + load.p_filesz;
    let home = layout.headers.loads().find(holds).filter(|_| layout.stored_sections().any(SectionHeader::is_alloc))?;
    let interpreter = layout.headers.segment(PT_INTERP).map(|segment| segment.p_offset);
    let sections = layout.stored_sections().map(|section| {
        let is_table = matches!(
            section.sh_type,
            SHT_NOTE
                | SHT_HASH
                | SHT_GNU_HASH
                | SHT_DYNSYM
                | SHT_STRTAB
                | SHT_GNU_VERSYM
                | SHT_GNU_VERNEED
                | SHT_GNU_VERDEF
        );
        (section.sh_offset, section.sh_size, is_table || Some(section.sh_offset) == interpreter)
    });
    let others = layout.headers.segments.iter().filter(|s| !matches!(s.p_type, PT_LOAD | PT_PHDR) && s.p_filesz > 0);
    let segments = others.map(|s| (s.p_offset, s.p_filesz, matches!(s.p_type, PT_INTERP | PT_NOTE | PT_GNU_PROPERTY)));
    // Go's linker puts the section headers right after the program headers.
    let section_headers = (layout.headers.header.e_shoff, layout.section_headers_len(), true);
    let mut occupants: Vec<_> =
        sections.chain(segments).chain([section_headers]).filter(|(offset, len, _)| offset + len > start).collect();
    occupants.sort_unstable();
    let mut end = start;
    for (offset, len, can_move) in occupants {
        if offset >= end.max(wanted) {
            break;
        } else if !can_move || offset < start {
            return None;
        }
        end = end.max(offset + len);
    }
    (end <= home.p_offset + home.p_filesz).then_some(start..end)
}

/// Copies `block` to the start of the new segment, and sends everything that pointed into it there.
fn move_block(layout: &mut Layout, dynamic: &mut Dynamic, load: usize, block: Range<u64>) {
    let home =
        layout.headers.loads().find(|load| (load.p_offset..load.p_offset + load.p_filesz).contains(&block.start));
    let old_address = home.map_or(0, |home| home.p_vaddr + block.start - home.p_offset);
    let pieces: Vec<Piece> = layout.rewrite.slice(block.clone()).collect();
    pieces.into_iter().for_each(|piece| layout.rewrite.push(piece));
    let len = block.end - block.start;
    let new = &mut layout.headers.segments[load];
    (new.p_filesz, new.p_memsz) = (len, len);
    let (offset, address) = (new.p_offset, new.p_vaddr);
    let moved = |old: u64| block.contains(&old).then(|| (offset + old - block.start, address + old - block.start));
    let section_headers = &mut layout.headers.header.e_shoff;
    *section_headers = moved(*section_headers).map_or(*section_headers, |(offset, _)| offset);
    for segment in layout.headers.segments.iter_mut().filter(|segment| segment.p_type != PT_LOAD) {
        if let Some((offset, address)) = moved(segment.p_offset) {
            (segment.p_offset, segment.p_vaddr, segment.p_paddr) = (offset, address, address);
        }
    }
    for section in layout.sections.iter_mut().filter(|section| section.is_alloc() && section.sh_type != SHT_NOBITS) {
        (section.sh_offset, section.sh_addr) = moved(section.sh_offset).unwrap_or((section.sh_offset, section.sh_addr));
    }
    for entry in dynamic.entries.iter_mut().filter(|entry| TABLE_TAGS.contains(&entry.d_tag)) {
        if let Some(inside) = entry.d_val.checked_sub(old_address).filter(|&inside| inside < len) {
            entry.d_val = address + inside;
        }
    }
}
