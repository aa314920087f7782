//! The common entry point of the Mach-O and ELF editors.

use super::{elf, macho};
use crate::model::{Binary, Edit, EditError, Format};
use crate::vfs::{Rewrite, Source};

pub struct EditedFile {
    /// Equal to `Rewrite::unchanged` when the edits change nothing.
    pub rewrite: Rewrite,
    /// Whether a certificate's signature was replaced by an ad-hoc one.
    pub voids_certificate: bool,
}

/// Applies `edits` in order, to every slice or to none. `binary` is the parsed form of `source`.
/// `leaf` is the file's name, which a new signature uses as its identifier.
pub fn edit(
    source: &dyn Source,
    binary: &Binary,
    leaf: &[u8],
    edits: &[Edit],
) -> Result<EditedFile, EditError> {
    match binary.format() {
        Format::MachO => macho::edit(source, binary, leaf, edits),
        Format::Elf => elf::edit(source, &binary.images[0], edits).map(|rewrite| EditedFile {
            rewrite,
            voids_certificate: false,
        }),
    }
}
