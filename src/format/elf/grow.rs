//! Stores edited tables: in place where they fit, and otherwise in a new segment at the end of the file.
//!
//! No code or data changes its address. Only tables move, which the loader reaches through pointers that can be updated.

use std::ops::Range;

use goblin::elf::dynamic::*;
use goblin::elf::header::{EM_MIPS, ET_EXEC};
use goblin::elf::program_header::*;
use goblin::elf::section_header::*;
use goblin::elf::sym::Sym;
use scroll::Pread;

use super::headers::{Dynamic, read_at};
use super::layout::{Layout, Place, encode, refused};
use super::moved_symbols;
use super::room::Room;
use super::section_table::{self, DYNAMIC_FILLER, HEADER_FILLER};
use super::trailer::has_trailing_data;
use crate::format::EditError;
use crate::model::Name;
use crate::vfs::Piece;

/// A moved dynamic section gets room for later edits.
const SPARE_ENTRIES: usize = 8;
/// Moved tables keep their addresses modulo this, which is more than any of them asks for.
const TABLE_ALIGN: u64 = 64;

pub struct Tables {
    pub dynamic: Dynamic,
    /// The whole string table, if it has grown.
    pub strings: Option<Vec<u8>>,
    /// Where the string table is in the file.
    pub old_strings: Range<u64>,
    pub clears_old_tables: bool,
    pub interpreter: Option<Name>,
}

pub fn store(layout: &mut Layout, mut tables: Tables) -> Result<(), EditError> {
    if layout.headers.header.e_machine == EM_MIPS {
        return Err(refused(
            "on MIPS, dynamic entries depend on their own addresses",
        ));
    }
    if let Some(old) = layout.headers.segment(PT_INTERP).cloned()
        && let Some(path) = tables
            .interpreter
            .take_if(|path| (path.len() as u64) < old.p_filesz && old.p_filesz <= 4096)
    {
        let mut bytes = path.to_vec();
        bytes.resize(old.p_filesz as usize, 0);
        layout.write(old.p_offset, &bytes)?;
    }
    let dynamic_outgrew = tables.dynamic.entries.len() >= dynamic_slots(layout)?;
    if dynamic_outgrew || tables.strings.is_some() || tables.interpreter.is_some() {
        grow(layout, &mut tables, dynamic_outgrew)?;
    }
    tables
        .dynamic
        .entries
        .resize(dynamic_slots(layout)?, Dyn::default());
    let offset = dynamic_bytes(layout)?.start;
    layout.rewrite.overwrite(
        offset,
        &encode(&tables.dynamic.entries, layout.headers.ctx)?,
    );
    Ok(())
}

fn dynamic_segment(layout: &Layout) -> Result<ProgramHeader, EditError> {
    layout
        .headers
        .segment(PT_DYNAMIC)
        .cloned()
        .ok_or_else(|| refused("it has no dynamic section"))
}

fn dynamic_bytes(layout: &Layout) -> Result<Range<u64>, EditError> {
    let segment = dynamic_segment(layout)?;
    Ok(layout
        .headers
        .locate(segment.p_vaddr, segment.p_filesz, "the dynamic section")?)
}

fn dynamic_slots(layout: &Layout) -> Result<usize, EditError> {
    let bytes = dynamic_bytes(layout)?;
    if bytes.end > layout.rewrite.len() {
        return Err(refused("it ends inside its dynamic section"));
    }
    Ok((bytes.end - bytes.start) as usize / Dyn::size(layout.headers.ctx.container))
}

fn grow(layout: &mut Layout, tables: &mut Tables, dynamic_outgrew: bool) -> Result<(), EditError> {
    let Tables {
        dynamic,
        strings,
        old_strings,
        clears_old_tables,
        interpreter,
    } = tables;
    layout.section_names = section_table::read_names(layout)?;
    let old_dynamic = dynamic_segment(layout)?;
    // Without a section to confirm it, `DT_STRSZ` may reach into other tables.
    let is_only_strings = layout.stored_sections().any(|section| {
        section.sh_type == SHT_STRTAB
            && section.sh_offset == old_strings.start
            && section.sh_size == old_strings.end - old_strings.start
    });
    let load = match reopen_segment(layout, old_strings) {
        Some(load) => load,
        None => add_segment(layout, dynamic, *clears_old_tables)?,
    };
    if dynamic_outgrew {
        let len =
            (dynamic.entries.len() + 1 + SPARE_ENTRIES) * Dyn::size(layout.headers.ctx.container);
        let end = layout.rewrite.len();
        append(
            layout,
            load,
            &vec![0; (end.next_multiple_of(16) - end) as usize],
        );
        let place = append(layout, load, &vec![0; len]);
        repoint_segment(layout, PT_DYNAMIC, place, len);
    }
    if dynamic_segment(layout)?.p_vaddr != old_dynamic.p_vaddr {
        // The loader writes to the dynamic section.
        layout.headers.segments[load].p_flags |= PF_W;
        fill_emptied_segment(layout, &old_dynamic);
    }
    if let Some(path) = interpreter {
        let place = append(layout, load, &[&path[..], b"\0"].concat());
        repoint_segment(layout, PT_INTERP, place, path.len() + 1);
    }
    // Last, so that a later edit can lengthen it where it is.
    if let Some(strings) = strings {
        append_strings(layout, dynamic, load, strings)?;
        let has_moved = layout.headers.strings(dynamic)?.start != old_strings.start;
        if *clears_old_tables && is_only_strings && has_moved {
            fill_with_zeros(layout, old_strings);
        }
    }
    moved_symbols::update(layout, dynamic)?;
    section_table::append(layout)
}

fn fill_with_zeros(layout: &mut Layout, place: &Range<u64>) {
    let zeros = vec![0; (place.end - place.start) as usize];
    layout.rewrite.overwrite(place.start, &zeros);
}

/// `strings` starts with the old table, which is lengthened if it ends the segment.
fn append_strings(
    layout: &mut Layout,
    dynamic: &mut Dynamic,
    load: usize,
    strings: &[u8],
) -> Result<(), EditError> {
    let (old, segment) = (
        layout.headers.strings(dynamic)?,
        &layout.headers.segments[load],
    );
    let is_last = dynamic.get(DT_STRSZ).is_some()
        && old.start >= segment.p_offset
        && old.end == layout.rewrite.len();
    let place = match strings
        .get((old.end - old.start) as usize..)
        .filter(|_| is_last)
    {
        Some(added) => {
            append(layout, load, added);
            Place {
                offset: old.start,
                address: dynamic.get(DT_STRTAB).unwrap_or(0),
            }
        }
        None => append(layout, load, strings),
    };
    repoint_strings(layout, dynamic, place, strings.len());
    Ok(())
}

/// lld may give the dynamic section a segment to itself. To eu-elflint, a writable segment needs a writable section.
fn fill_emptied_segment(layout: &mut Layout, old_dynamic: &ProgramHeader) {
    let ProgramHeader {
        p_offset: offset,
        p_vaddr: address,
        p_filesz: len,
        ..
    } = *old_dynamic;
    let Some(home) = layout
        .headers
        .loads()
        .map(file_bytes)
        .find(|bytes| bytes.contains(&offset))
    else {
        return;
    };
    if layout.has_loaded_sections()
        && !layout
            .stored_sections()
            .any(|section| home.contains(&section.sh_offset))
    {
        section_table::set_filler(
            layout,
            DYNAMIC_FILLER,
            Place { offset, address },
            len,
            SHF_ALLOC | SHF_WRITE,
        );
    }
}

fn file_bytes(segment: &ProgramHeader) -> Range<u64> {
    segment.p_offset..segment.p_offset + segment.p_filesz
}

fn memory_end(layout: &Layout) -> u64 {
    layout
        .headers
        .loads()
        .map(|load| load.p_vaddr + load.p_memsz)
        .max()
        .unwrap_or(0)
}

/// Makes the segment of an earlier edit end the file again, and returns its index. It is known by ending with a table
/// that edits move, where both the file's content and its memory end.
fn reopen_segment(layout: &mut Layout, strings: &Range<u64>) -> Option<usize> {
    let (end, memory_end) = (section_table::content_end(layout), memory_end(layout));
    let segments = &layout.headers.segments;
    let mut tables = segments
        .iter()
        .filter(|segment| matches!(segment.p_type, PT_DYNAMIC | PT_INTERP));
    if strings.end != end && !tables.any(|table| table.p_offset + table.p_filesz == end) {
        return None;
    }
    let load = segments.iter().position(|load| {
        load.p_type == PT_LOAD
            && !load.is_executable()
            && load.p_offset + load.p_filesz == end
            && load.p_vaddr + load.p_filesz == memory_end
    })?;
    layout.rewrite.splice(end..layout.rewrite.len(), &[]);
    Some(load)
}

/// Adds to the segment that ends the file.
fn append(layout: &mut Layout, load: usize, bytes: &[u8]) -> Place {
    let load = &mut layout.headers.segments[load];
    let place = Place {
        offset: load.p_offset + load.p_filesz,
        address: load.p_vaddr + load.p_filesz,
    };
    layout.rewrite.push(Piece::New(bytes.into()));
    load.p_filesz += bytes.len() as u64;
    load.p_memsz = load.p_filesz;
    place
}

fn repoint_section(layout: &mut Layout, old_address: u64, place: Place, len: usize) {
    let is_it = |s: &&mut SectionHeader| {
        s.is_alloc() && s.sh_addr == old_address && s.sh_size > 0 && s.sh_type != SHT_NOBITS
    };
    if let Some(section) = layout.sections.iter_mut().find(is_it) {
        (section.sh_offset, section.sh_addr, section.sh_size) =
            (place.offset, place.address, len as u64);
    }
}

fn repoint_segment(layout: &mut Layout, kind: u32, place: Place, len: usize) {
    let Some(segment) = layout
        .headers
        .segments
        .iter_mut()
        .find(|segment| segment.p_type == kind)
    else {
        return;
    };
    let old_address = segment.p_vaddr;
    (segment.p_offset, segment.p_vaddr, segment.p_paddr) =
        (place.offset, place.address, place.address);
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
fn add_segment(
    layout: &mut Layout,
    dynamic: &mut Dynamic,
    clears_old_tables: bool,
) -> Result<usize, EditError> {
    check_for_payload(layout)?;
    let room = Room::find(layout, dynamic)?;
    if room.is_none() {
        check_headers_can_move(layout)?;
    }
    let skew = room
        .as_ref()
        .map_or(0, |room| room.block.start % TABLE_ALIGN);
    let (p_offset, p_align) = (
        layout.rewrite.len().next_multiple_of(TABLE_ALIGN) + skew,
        layout.segment_alignment(),
    );
    let p_vaddr =
        (memory_end(layout) + clearance(layout)?).next_multiple_of(p_align) + p_offset % p_align;
    layout.pad_to(p_offset);
    let segments = &mut layout.headers.segments;
    let load = segments
        .iter()
        .rposition(|segment| segment.p_type == PT_LOAD)
        .map_or(0, |last| last + 1);
    let (p_type, p_flags, p_paddr) = (PT_LOAD, PF_R, p_vaddr);
    segments.insert(
        load,
        ProgramHeader {
            p_type,
            p_flags,
            p_offset,
            p_vaddr,
            p_paddr,
            p_filesz: 0,
            p_memsz: 0,
            p_align,
        },
    );
    let headers_len = layout.program_headers_len();
    if let Some(room) = room {
        room.clear(layout, dynamic, load);
        if clears_old_tables {
            fill_with_zeros(layout, &room.block);
        }
        let own = layout
            .headers
            .segments
            .iter_mut()
            .filter(|segment| segment.p_type == PT_PHDR);
        own.for_each(|segment| (segment.p_filesz, segment.p_memsz) = (headers_len, headers_len));
        fill_spare_room(layout, &room);
    } else {
        let place = append(layout, load, &vec![0; headers_len as usize]);
        layout.headers.header.e_phoff = place.offset;
        repoint_segment(layout, PT_PHDR, place, headers_len as usize);
    }
    Ok(load)
}

/// The addresses to leave unused before a new segment. eu-elflint takes a relocation to write as many bytes as its
/// symbol has, and reports a text relocation if those reach a read-only segment.
fn clearance(layout: &Layout) -> Result<u64, EditError> {
    let Some(table) = layout
        .sections
        .iter()
        .find(|section| section.sh_type == SHT_DYNSYM)
    else {
        return Ok(0);
    };
    let ctx = layout.headers.ctx;
    let bytes = read_at(
        layout.source,
        table.sh_offset,
        table.sh_size,
        "the symbol table",
    )?;
    let symbols = bytes
        .chunks_exact(Sym::size(ctx.container))
        .filter_map(|entry| entry.pread_with::<Sym>(0, ctx).ok());
    Ok(symbols
        .map(|symbol| symbol.st_size)
        .max()
        .unwrap_or(0)
        .min(layout.source.len()))
}

/// ld.so finds a library's program headers anywhere. GNU strip and patchelf put them back at the front, but take no
/// file without sections.
fn check_headers_can_move(layout: &Layout) -> Result<(), EditError> {
    if layout.headers.segment(PT_INTERP).is_some() || layout.has_loaded_sections() {
        return Err(refused(
            "it needs another program header, and what follows its headers may be code or data, which cannot move. \
             Link it again with the new names",
        ));
    }
    Ok(())
}

/// patchelf repacks the front of a non-PIE program up to `.dynstr` or the first section of data. With `.dynstr` gone,
/// it would move tables whose pointers it does not update, and might put the dynamic section in a read-only page.
/// Data right after the headers makes it add a page of its own.
fn fill_spare_room(layout: &mut Layout, room: &Room) {
    if layout.headers.header.e_type == ET_EXEC && layout.has_loaded_sections() {
        let place = Place {
            offset: room.spare.start,
            address: room.address_of(room.spare.start),
        };
        section_table::set_filler(
            layout,
            HEADER_FILLER,
            place,
            room.spare.end - room.spare.start,
            SHF_ALLOC,
        );
    }
}

/// A payload must stay at the end of the file.
fn check_for_payload(layout: &Layout) -> Result<(), EditError> {
    if has_trailing_data(layout.source)? {
        return Err(refused(
            "its tables would have to grow past data that is appended to it, which may break it",
        ));
    }
    Ok(())
}
