//! Edits an ELF file: its soname, needed libraries, RPATH or RUNPATH, interpreter, segment
//! alignment and stack permissions.
//!
//! Names are first changed in memory (`names`). `grow` then stores the tables that hold them,
//! moving those that no longer fit. Finally the result is parsed again, to verify that it has the
//! intended names and headers.

use goblin::elf::program_header::{PF_X, PT_GNU_STACK};

use super::editor::ElfEditor;
use super::grow::{self, EditedTables};
use super::headers::Headers;
use super::names::{Names, TaggedNames};
use super::{align, image};
use crate::format::{EditError, rejected};
use crate::model::{Edit, Image, Kind, Unreadable};
use crate::vfs::{Rewrite, Rewritten, Source};

/// Returns `source`, whose parsed form is `image`, with `edits` applied.
pub fn edit(source: &dyn Source, image: &Image, edits: &[Edit]) -> Result<Rewrite, EditError> {
    check_editable(image)?;
    let mut editor = ElfEditor::read(source)?;
    let intended_names = edit_names(&mut editor, image, edits)?;
    if edits.contains(&Edit::AlignSegments) {
        align::align_segments(&mut editor)?;
    }
    if edits.contains(&Edit::ClearExecutableStack) {
        for segment in &mut editor.headers.segments {
            if segment.p_type == PT_GNU_STACK {
                segment.p_flags &= !PF_X;
            }
        }
    }
    let (rewrite, intended_headers) = editor.finish()?;
    let new = Rewritten {
        old: source,
        rewrite,
    };
    // In a damaged file two tables can overlap, so that writing one corrupts the other.
    match reads_back_as(&new, image.kind, &intended_headers, &intended_names) {
        Ok(true) => Ok(new.rewrite),
        Err(error @ EditError::Unreadable(Unreadable::Io(_))) => Err(error),
        _ => Err(rejected(
            "its dynamic linking tables overlap, so the edited file would be corrupt",
        )),
    }
}

fn check_editable(image: &Image) -> Result<(), EditError> {
    let has_interpreter = image.elf().is_some_and(|elf| elf.interpreter.is_some());
    let soname = image.install_name.as_deref().unwrap_or_default();
    match image.kind {
        Kind::Other(what) => Err(rejected(format!("it is {what}"))),
        Kind::Executable if !has_interpreter => Err(rejected("it is statically linked")),
        // ld.so locates its own tables before it can read any header, so they must not move.
        _ if soname.starts_with(b"ld-linux") || soname.starts_with(b"ld64.") => {
            Err(rejected("it is the dynamic loader itself"))
        }
        _ => Ok(()),
    }
}

/// Applies the edits that change names, and returns all names that the file should then have.
fn edit_names(
    editor: &mut ElfEditor,
    image: &Image,
    edits: &[Edit],
) -> Result<TaggedNames, EditError> {
    let mut names = Names::read(&editor.headers, image)?;
    let (old_dynamic, old_strings_len) = (names.dynamic.clone(), names.strings.len());
    let old_interpreter = image.elf().and_then(|elf| elf.interpreter.as_ref());
    names.apply_all(edits)?;
    let intended = names.tagged_names();
    let new_interpreter = names.interpreter.filter(|new| Some(new) != old_interpreter);
    let tables = EditedTables {
        dynamic: names.dynamic,
        strings: (names.strings.len() > old_strings_len).then_some(names.strings),
        old_strings: names.old_strings,
        clears_old_tables: edits.contains(&Edit::ClearOldTables),
        interpreter: new_interpreter,
    };
    if tables.dynamic != old_dynamic || tables.strings.is_some() || tables.interpreter.is_some() {
        // The symbol version requirements name their libraries too.
        for need in names.version_needs {
            let bytes = match editor.headers.ctx.le {
                scroll::Endian::Little => (need.vn_file_value as u32).to_le_bytes(),
                scroll::Endian::Big => (need.vn_file_value as u32).to_be_bytes(),
            };
            editor.write(need.vn_file_position, &bytes)?;
        }
        grow::store(editor, tables)?;
    }
    Ok(intended)
}

fn reads_back_as(
    file: &dyn Source,
    kind: Kind,
    headers: &Headers,
    names: &TaggedNames,
) -> Result<bool, EditError> {
    let (image, found) = (image::read(file)?, Headers::read(file)?);
    let has_headers = found.header == headers.header && found.segments == headers.segments;
    Ok(Names::read(&found, &image)?.tagged_names() == *names && has_headers && image.kind == kind)
}
