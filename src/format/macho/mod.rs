//! Reads and edits Mach-O files, with their code signatures and symbols, and reads the dyld shared
//! cache. A *slice* is the part of a file for one architecture: all of a thin file, or one member
//! of a universal (fat) file.

mod bind_opcodes;
mod code_directory;
mod commands;
mod constraints;
mod der;
mod edit;
mod entitlements;
mod fat;
mod image;
mod new_signature;
mod shared_cache;
mod sign;
mod signature;
mod signature_contents;
mod signature_hashes;
mod slice_editor;
mod strict;
mod symbols;
mod trie;

pub use code_directory::special_slot_count;
pub use edit::edit;
pub use new_signature::detached_signature;
pub use shared_cache::SharedCache;
pub use signature::stale_pages;
pub use signature_hashes::{CodeHash, SignatureHashes};
pub use strict::{first_strict_error, has_stale_blob, unmet_constraint};
pub use symbols::{Export, ImportSource, MachOImport, MachOSymbols};
pub use trie::Cursor;

use std::ops::Range;
use std::sync::Arc;

use crate::model::macho::MachO;
use crate::model::{Binary, Detail, Image, Unreadable};
use crate::vfs::Source;

/// The bytes of its file that `image` occupies.
fn slice_range(image: &Image) -> Range<u64> {
    image.offset..image.offset + image.size
}

fn macho_of(image: &Image) -> &MachO {
    image.macho().expect("a slice of a Mach-O file is Mach-O")
}

/// The size of an `nlist_64` or `nlist`, an entry of the symbol table.
fn nlist_size(macho: &MachO) -> usize {
    if macho.is_64 { 16 } else { 12 }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Whether `start` begins with the magic number of a thin or universal file.
pub(super) fn has_magic(start: &[u8]) -> bool {
    fat::has_magic(start) || commands::has_magic(start)
}

pub(super) fn read(source: &dyn Source) -> Result<Binary, Unreadable> {
    let mut binary = read_slices(source)?;
    // Validate now, while the file is open. Later, an archive member would be decompressed again.
    if binary.is_certified() {
        let error = first_strict_error(source, &binary)?;
        let first = Arc::get_mut(&mut binary.images[0]).expect("it is not shared yet");
        if let Detail::MachO(macho) = &mut first.detail {
            macho.strict_error = error;
        }
    }
    Ok(binary)
}

fn read_slices(source: &dyn Source) -> Result<Binary, Unreadable> {
    let Some(header) = fat::FatHeader::read(source)? else {
        return image::read(source, 0..source.len()).map(Binary::single);
    };
    let slices = header.slices.iter();
    let images = slices.map(|slice| image::read(source, slice.range.clone()).map(Into::into));
    Ok(Binary {
        images: images.collect::<Result<_, _>>()?,
        universal: true,
        fat_header_error: header.rejection(),
    })
}

impl From<scroll::Error> for Unreadable {
    fn from(_: scroll::Error) -> Self {
        Self::Damaged("a header or load command is incomplete".into())
    }
}

impl From<object::Error> for Unreadable {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
