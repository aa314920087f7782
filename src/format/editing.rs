//! What the Mach-O and ELF editors have in common.

use super::{elf, macho};
use crate::model::{Binary, Edit, EditError, Format};
use crate::vfs::{Rewrite, Source};

pub struct Edited {
    /// Equal to `Rewrite::unchanged` when the edits change nothing.
    pub rewrite: Rewrite,
    /// A certificate's signature was replaced by an ad-hoc one.
    pub voids_certificate: bool,
}

/// Makes `edits`, in order, in every slice or in none. `binary` is what `source` holds; `leaf` is the file's name,
/// which a new signature takes as its identifier.
pub fn edit(
    source: &dyn Source,
    binary: &Binary,
    leaf: &[u8],
    edits: &[Edit],
) -> Result<Edited, EditError> {
    match binary.format() {
        Format::MachO => macho::edit(source, binary, leaf, edits),
        Format::Elf => elf::edit(source, &binary.images[0], edits).map(|rewrite| Edited {
            rewrite,
            voids_certificate: false,
        }),
    }
}
