//! Mach-O: thin, universal and fat64 files, their signatures and symbols, and the shared cache.

mod bind_opcodes;
mod commands;
mod constraints;
mod der;
mod draft;
mod edit;
mod entitlements;
mod fat;
mod image;
mod new_signature;
mod shared_cache;
mod sign;
mod signature;
mod strict;
mod symbols;
mod trie;
mod vouching;

pub use edit::edit;
pub use new_signature::detached_signature;
pub use shared_cache::SharedCache;
pub use signature::{special_slots_of, stale_pages};
pub use strict::{first_flaw, has_stale_blob, unmet_constraint};
pub use symbols::{Export, Import, Provider, Symbols};
pub use trie::Cursor;
pub use vouching::{CodeHash, Vouching};

use std::sync::Arc;

use crate::model::{Binary, Detail, Unreadable};
use crate::vfs::Source;

pub(super) fn announces(start: &[u8]) -> bool {
    fat::announces(start) || commands::announces(start)
}

pub(super) fn read(source: &dyn Source) -> Result<Binary, Unreadable> {
    let mut binary = read_slices(source)?;
    // This is done while the file is open, or a member of an archive would be inflated again.
    if binary.is_certified() {
        let flaw = first_flaw(source, &binary)?;
        let first = Arc::get_mut(&mut binary.images[0]).expect("it is not shared yet");
        if let Detail::MachO(macho) = &mut first.detail {
            macho.flaw_of_certified_file = flaw;
        }
    }
    Ok(binary)
}

fn read_slices(source: &dyn Source) -> Result<Binary, Unreadable> {
    let Some(table) = fat::Table::read(source)? else {
        return image::read(source, 0..source.len()).map(Binary::single);
    };
    let images = table
        .slices
        .iter()
        .map(|slice| image::read(source, slice.range.clone()).map(Into::into));
    Ok(Binary {
        images: images.collect::<Result<_, _>>()?,
        universal: true,
        table_defect: table.defect(),
    })
}

impl From<scroll::Error> for Unreadable {
    fn from(_: scroll::Error) -> Self {
        Self::Damaged("a structure is shorter than its fields".into())
    }
}

impl From<object::Error> for Unreadable {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
