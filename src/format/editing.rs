//! What the Mach-O and ELF editors have in common.

use super::{elf, macho};
use crate::model::{Arch, Binary, Edit, Format, Unreadable};
use crate::target::{Rewrite, Source};

pub struct Edited {
    /// Equal to `Rewrite::unchanged` when the edits change nothing.
    pub rewrite: Rewrite,
    /// A certificate's signature was replaced by an ad-hoc one.
    pub voids_certificate: bool,
}

/// Each reads on from the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error(
        "has no room for the new load commands: its {arch} header is {shortfall} bytes short. \
         Link it again with -Wl,-headerpad_max_install_names"
    )]
    NoRoom { arch: Arch, shortfall: u64 },
    #[error("cannot be edited: {0}")]
    Refused(String),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

impl From<std::io::Error> for EditError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(error.into())
    }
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
