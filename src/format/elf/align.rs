//! Repairs misaligned `PT_LOAD` segments. A segment's `p_offset` and `p_vaddr` must be congruent
//! modulo both the page size and `p_align`.
//!
//! If they differ modulo the page size, the segment is moved in the file. `p_align` is then lowered
//! to the largest value that holds. No address changes.

use goblin::elf::header::Header;
use goblin::elf::program_header::PT_LOAD;

use super::editor::ElfEditor;
use super::headers::load_segment;
use crate::format::{EditError, rejected};
use crate::model::elf::Misalignment;

const MAX_MOVES: usize = 64;

pub fn align_segments(editor: &mut ElfEditor) -> Result<(), EditError> {
    let page_size = editor.page_size();
    let mut loads: Vec<usize> = (0..editor.headers.segments.len()).collect();
    loads.retain(|&index| editor.headers.segments[index].p_type == PT_LOAD);
    // Moving a segment shifts everything after it, so work in file order.
    loads.sort_by_key(|&index| editor.headers.segments[index].p_offset);
    let mut moves = 0;
    for index in loads {
        let load = load_segment(index, &editor.headers.segments[index]);
        if Misalignment::of(&load).is_none() {
            continue;
        }
        let gap = load.address.wrapping_sub(load.offset) % page_size;
        if gap != 0 {
            moves += 1;
            if moves > MAX_MOVES {
                let why = format!("over {MAX_MOVES} of its segments would have to move");
                return Err(rejected(why));
            }
            insert_gap(editor, load.offset, gap)?;
        }
        let difference = load.address.wrapping_sub(load.offset + gap);
        let wanted_bits = load.align.max(page_size).ilog2();
        editor.headers.segments[index].p_align = 1 << difference.trailing_zeros().min(wanted_bits);
    }
    Ok(())
}

/// Inserts `gap` zeros at offset `at`, and updates all later offsets.
fn insert_gap(editor: &mut ElfEditor, at: u64, gap: u64) -> Result<(), EditError> {
    let would_split = |offset, len| offset < at && at < offset + len;
    let (header, mut segments) = (&editor.headers.header, editor.headers.segments.iter());
    let splits_headers = at < Header::size(editor.headers.ctx) as u64
        || would_split(header.e_phoff, editor.program_headers_len())
        || would_split(header.e_shoff, editor.section_headers_len());
    let splits_segment = segments.any(|each| would_split(each.p_offset, each.p_filesz));
    if at > editor.rewrite.len() || splits_headers || splits_segment {
        let why = "its misaligned segment overlaps another segment or the headers";
        return Err(rejected(why));
    }
    editor.rewrite.splice(at..at, &vec![0; gap as usize]);
    let (header, segments) = (&mut editor.headers.header, &mut editor.headers.segments);
    let mut offsets = vec![&mut header.e_phoff, &mut header.e_shoff];
    offsets.extend(segments.iter_mut().map(|each| &mut each.p_offset));
    offsets.extend(editor.sections.iter_mut().map(|each| &mut each.sh_offset));
    for offset in offsets.into_iter().filter(|offset| **offset >= at) {
        *offset += gap;
    }
    Ok(())
}
