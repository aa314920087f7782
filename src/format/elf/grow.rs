//! Stores the edited dynamic section, string table and interpreter path, growing the file if they
//! no longer fit.
//!
//! Code and data never change address. Only *tables* move: structures that the loader reaches
//! through a program header or a dynamic entry, which can be updated. A file grows in these steps:
//!
//! 1. Add a `PT_LOAD` at the end of the file, or reuse one from an earlier edit (`table_segment`).
//! 2. Append each table that outgrew its old location to that segment, and update its pointers.
//! 3. Update the symbols that are defined in the moved tables (`moved_symbols`).
//! 4. Write the section headers again at the end of the file (`section_table`).
//!
//! The result must also remain acceptable to `strip`, patchelf and eu-elflint.

use std::ops::Range;

use goblin::elf::dynamic::{DT_STRSZ, DT_STRTAB, Dyn};
use goblin::elf::header::EM_MIPS;
use goblin::elf::program_header::{PF_W, PT_DYNAMIC, PT_INTERP, ProgramHeader};
use goblin::elf::section_header::{SHF_ALLOC, SHF_WRITE, SHT_STRTAB};

use super::editor::{ElfEditor, Placement, encode};
use super::headers::Dynamic;
use super::image::PATH_MAX;
use super::moved_symbols;
use super::section_table::{self, DYNAMIC_FILLER};
use super::table_segment::TableSegment;
use crate::format::{EditError, rejected};
use crate::model::Name;

/// The number of unused entries that a moved dynamic section gets, for later edits.
const SPARE_ENTRIES: usize = 8;
/// The size of a 64-bit dynamic entry, which is enough alignment for either word size.
const DYNAMIC_ALIGN: u64 = 16;

pub struct EditedTables {
    pub dynamic: Dynamic,
    /// The whole string table, if it has grown.
    pub strings: Option<Vec<u8>>,
    /// The original string table's range in the file.
    pub old_strings: Range<u64>,
    /// Whether to overwrite the old locations of moved tables with zeros.
    pub clears_old_tables: bool,
    /// The interpreter path, if it has changed.
    pub interpreter: Option<Name>,
}

pub fn store(editor: &mut ElfEditor, mut tables: EditedTables) -> Result<(), EditError> {
    if editor.headers.header.e_machine == EM_MIPS {
        let why = "it is built for MIPS, where the entries of the dynamic section cannot be moved";
        return Err(rejected(why));
    }
    // An interpreter path that fits is overwritten in place, and needs no further work.
    if let Some(path) = &tables.interpreter
        && let Some(old) = editor.headers.segment(PT_INTERP).cloned()
        && (path.len() as u64) < old.p_filesz
        && old.p_filesz <= PATH_MAX
    {
        let mut bytes = path.to_vec();
        bytes.resize(old.p_filesz as usize, 0);
        editor.write(old.p_offset, &bytes)?;
        tables.interpreter = None;
    }
    // `>=`, because the final `DT_NULL` needs a slot too.
    let dynamic_outgrew = tables.dynamic.entries.len() >= dynamic_slots(editor)?;
    if dynamic_outgrew || tables.strings.is_some() || tables.interpreter.is_some() {
        grow(editor, &mut tables, dynamic_outgrew)?;
    }
    let mut entries = tables.dynamic.entries;
    entries.resize(dynamic_slots(editor)?, Dyn::default());
    let offset = dynamic_range(editor)?.start;
    let bytes = encode(&entries, editor.headers.ctx)?;
    editor.rewrite.overwrite(offset, &bytes);
    Ok(())
}

fn dynamic_segment(editor: &ElfEditor) -> Result<ProgramHeader, EditError> {
    let segment = editor.headers.segment(PT_DYNAMIC).cloned();
    segment.ok_or_else(|| rejected("it has no dynamic section"))
}

fn dynamic_range(editor: &ElfEditor) -> Result<Range<u64>, EditError> {
    let (segment, headers) = (dynamic_segment(editor)?, &editor.headers);
    Ok(headers.locate(segment.p_vaddr, segment.p_filesz, "the dynamic section")?)
}

/// How many entries fit in the dynamic section, including the final `DT_NULL`.
fn dynamic_slots(editor: &ElfEditor) -> Result<usize, EditError> {
    let bytes = dynamic_range(editor)?;
    if bytes.end > editor.rewrite.len() {
        return Err(rejected("it ends inside its dynamic section"));
    }
    Ok((bytes.end - bytes.start) as usize / Dyn::size(editor.headers.ctx.container))
}

/// Carries out the four steps above.
fn grow(
    editor: &mut ElfEditor,
    tables: &mut EditedTables,
    dynamic_outgrew: bool,
) -> Result<(), EditError> {
    let (dynamic, old_strings) = (&mut tables.dynamic, &tables.old_strings);
    editor.section_names = section_table::read_names(editor)?;
    let old_dynamic = dynamic_segment(editor)?;
    // A wrong `DT_STRSZ` could include other tables, so the old string table is cleared only if a
    // section confirms its size.
    let is_size_confirmed = editor
        .stored_sections()
        .any(|s| s.sh_type == SHT_STRTAB && *old_strings == (s.sh_offset..s.sh_offset + s.sh_size));
    let segment = match TableSegment::reopen(editor, old_strings) {
        Some(segment) => segment,
        None => TableSegment::add(editor, dynamic, tables.clears_old_tables)?,
    };
    if dynamic_outgrew {
        move_dynamic(editor, &segment, dynamic.entries.len());
    }
    // `TableSegment::add` can move the dynamic section too. The loader writes to that section.
    if dynamic_segment(editor)?.p_vaddr != old_dynamic.p_vaddr {
        editor.headers.segments[segment.index].p_flags |= PF_W;
        fill_emptied_segment(editor, &old_dynamic);
    }
    if let Some(path) = &tables.interpreter {
        let placement = segment.append(editor, &[&path[..], b"\0"].concat());
        editor.repoint_segment(PT_INTERP, placement);
    }
    // The string table goes last, so that a later edit can extend it in place.
    if let Some(strings) = &tables.strings {
        append_strings(editor, dynamic, &segment, strings)?;
        let has_moved = editor.headers.string_table(dynamic)?.start != old_strings.start;
        if tables.clears_old_tables && is_size_confirmed && has_moved {
            editor.fill_with_zeros(old_strings);
        }
    }
    moved_symbols::update(editor, dynamic)?;
    section_table::append(editor)
}

/// Reserves space in `segment` for the dynamic section. [`store`] writes the entries afterward.
fn move_dynamic(editor: &mut ElfEditor, segment: &TableSegment, entry_count: usize) {
    let padding = editor.rewrite.len().next_multiple_of(DYNAMIC_ALIGN) - editor.rewrite.len();
    segment.append(editor, &vec![0; padding as usize]);
    let len = (entry_count + 1 + SPARE_ENTRIES) * Dyn::size(editor.headers.ctx.container);
    let placement = segment.append(editor, &vec![0; len]);
    editor.repoint_segment(PT_DYNAMIC, placement);
}

/// Stores the grown string table in `segment`. `strings` begins with the old table, so if that
/// already ends the segment, only the added strings are appended.
fn append_strings(
    editor: &mut ElfEditor,
    dynamic: &mut Dynamic,
    segment: &TableSegment,
    strings: &[u8],
) -> Result<(), EditError> {
    let old = editor.headers.string_table(dynamic)?;
    let old_address = dynamic.get(DT_STRTAB).unwrap_or(0);
    let ends_segment = dynamic.get(DT_STRSZ).is_some()
        && old.start >= editor.headers.segments[segment.index].p_offset
        && old.end == editor.rewrite.len();
    let new = if ends_segment && let Some(added) = strings.get((old.end - old.start) as usize..) {
        segment.append(editor, added);
        Placement {
            offset: old.start,
            address: old_address,
            len: strings.len() as u64,
        }
    } else {
        segment.append(editor, strings)
    };
    editor.repoint_section(old_address, new);
    dynamic.set(DT_STRTAB, new.address);
    dynamic.set(DT_STRSZ, new.len);
    Ok(())
}

/// Adds a dummy section where the dynamic section was, if its old segment has no other section.
/// lld may put the dynamic section in a segment of its own, and eu-elflint requires a writable
/// segment to contain a writable section.
fn fill_emptied_segment(editor: &mut ElfEditor, old_dynamic: &ProgramHeader) {
    let loads = editor.headers.loads();
    let old_segment = loads
        .map(|load| load.p_offset..load.p_offset + load.p_filesz)
        .find(|range| range.contains(&old_dynamic.p_offset));
    let is_emptied = old_segment.is_some_and(|range| {
        let mut sections = editor.stored_sections();
        !sections.any(|section| range.contains(&section.sh_offset))
    });
    if is_emptied && editor.has_loaded_sections() {
        let unused = Placement {
            offset: old_dynamic.p_offset,
            address: old_dynamic.p_vaddr,
            len: old_dynamic.p_filesz,
        };
        section_table::set_filler(editor, DYNAMIC_FILLER, unused, SHF_ALLOC | SHF_WRITE);
    }
}
