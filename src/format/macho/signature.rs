//! Reads an embedded code signature. Names follow xnu's `cs_blobs.h`, and integers are big-endian.
//!
//! A signature is a *superblob*: an index of numbered *slots*, each of which points to a *blob*.
//! The main blob is the *code directory*, which holds a hash of each page of the slice. Its
//! *special slots* hold the hashes of the other blobs (requirements, entitlements, constraints) and
//! of a bundle's `Info.plist` and `CodeResources`. There may be one code directory for each hash
//! algorithm. The *CMS blob* holds a certificate's signature of the code directories; an *ad-hoc*
//! signature has none.
//!
//! A large library's hashes take megabytes, so the blobs are located first and only the needed
//! parts are read.

use std::ops::Range;

use goblin::mach::header::SIZEOF_HEADER_64;
use object::macho::{CSMAGIC_EMBEDDED_SIGNATURE, CSSLOT_ALTERNATE_CODEDIRECTORY_LIMIT};
use scroll::{BE, Pread};

use super::code_directory::CodeDirectory;
use super::{constraints, macho_of, overlap};
use crate::format::property_list::{self, PropertyList};
use crate::model::macho::{Signature, SignatureProblem};
use crate::model::{Image, Unreadable};
use crate::vfs::Source;

pub const CSSLOT_CODEDIRECTORY: u32 = 0;
pub const CSSLOT_INFOSLOT: u32 = 1;
pub const CSSLOT_REQUIREMENTS: u32 = 2;
pub const CSSLOT_RESOURCEDIR: u32 = 3;
pub const CSSLOT_ENTITLEMENTS: u32 = 5;
pub const CSSLOT_DER_ENTITLEMENTS: u32 = 7;
pub const CSSLOT_ALTERNATE_CODEDIRECTORIES: u32 = 0x1000;
pub const CSSLOT_SIGNATURESLOT: u32 = 0x1_0000;
/// The special slots that hash a blob of the signature, and not a file of the bundle: requirements,
/// both forms of entitlements, and the four constraints.
pub const EMBEDDED_SLOTS: [u32; 7] = [2, 5, 7, 8, 9, 10, 11];

/// A superblob starts with a magic number, its size and a count of index entries.
pub const SUPERBLOB_HEADER_SIZE: u64 = 12;
/// An index entry is a slot and an offset.
pub const INDEX_ENTRY_SIZE: u64 = 8;
/// A blob starts with a magic number and its size.
const BLOB_HEADER_SIZE: u64 = 8;
const MAX_BLOBS: u64 = 64;

/// A blob's slot, and its range in the file including its header.
pub type Blob = (u32, Range<u64>);

/// The locations of a signature's blobs. All offsets are from the start of the file.
pub struct SignatureLayout {
    /// The space reserved for the signature, which may end with padding.
    pub range: Range<u64>,
    pub blobs: Vec<Blob>,
    /// The code directories, in the order of the index. Never empty.
    pub directories: Vec<CodeDirectory>,
}

pub fn damaged_signature(why: &str) -> Unreadable {
    Unreadable::Damaged(format!("its code signature {why}"))
}

/// Whether `slot` holds the primary code directory or one of the five alternates.
pub fn holds_directory(slot: u32) -> bool {
    slot == CSSLOT_CODEDIRECTORY
        || (CSSLOT_ALTERNATE_CODEDIRECTORIES..CSSLOT_ALTERNATE_CODEDIRECTORY_LIMIT).contains(&slot)
}

/// Whether this blob is a certificate's signature. Ad-hoc code has no CMS blob, or an empty one.
pub fn holds_certificate((slot, blob): &Blob) -> bool {
    *slot == CSSLOT_SIGNATURESLOT && blob.end - blob.start > BLOB_HEADER_SIZE
}

/// Reads the index of the signature of `image`.
pub fn locate_blobs(source: &dyn Source, image: &Image) -> Result<Vec<Blob>, Unreadable> {
    let reserved = &macho_of(image).tables.signature;
    let end = image.offset + reserved.end.min(image.size);
    let start = end.min(image.offset + reserved.start);
    let max_index_end = start + SUPERBLOB_HEADER_SIZE + INDEX_ENTRY_SIZE * MAX_BLOBS;
    let index = source.read(start..end.min(max_index_end))?;
    let word = |at: u64| index.pread_with::<u32>(at as usize, BE);
    let (count, magic) = (u64::from(word(8)?), word(0)?);
    if magic != CSMAGIC_EMBEDDED_SIGNATURE || count > MAX_BLOBS {
        return Err(damaged_signature("has an invalid header"));
    }
    let index_size = SUPERBLOB_HEADER_SIZE + INDEX_ENTRY_SIZE * count;
    let mut blobs: Vec<Blob> = Vec::new();
    for entry in (SUPERBLOB_HEADER_SIZE..index_size).step_by(INDEX_ENTRY_SIZE as usize) {
        let (slot, blob_start) = (word(entry)?, start + u64::from(word(entry + 4)?));
        let header = source.read(blob_start.min(end)..end.min(blob_start + BLOB_HEADER_SIZE))?;
        let size = u64::from(header.pread_with::<u32>(4, BE)?);
        if blob_start + size > end || size < BLOB_HEADER_SIZE {
            return Err(damaged_signature("has a blob that is out of bounds"));
        }
        blobs.push((slot, blob_start..blob_start + size));
    }
    // Overlap is rejected so that updating a hash in one blob cannot change another blob.
    for (position, (slot, blob)) in blobs.iter().enumerate() {
        let mut earlier = blobs[..position].iter();
        let clashes = earlier.any(|(other_slot, other)| other_slot == slot || overlap(other, blob));
        if clashes || blob.start < start + index_size {
            return Err(damaged_signature("has overlapping blobs"));
        }
    }
    Ok(blobs)
}

impl SignatureLayout {
    /// Reads the layout of the signature of `image`. `None` if it is unsigned or not Mach-O.
    pub fn of_image(source: &dyn Source, image: &Image) -> Result<Option<Self>, Unreadable> {
        let layout = image.signature().map(|_| Self::read(source, image));
        layout.transpose()
    }

    pub fn read(source: &dyn Source, image: &Image) -> Result<Self, Unreadable> {
        let reserved = &macho_of(image).tables.signature;
        if reserved.end > image.size {
            return Err(damaged_signature("extends beyond the end of the file"));
        }
        let blobs = locate_blobs(source, image)?;
        let mut directories = Vec::new();
        for (_, blob) in blobs.iter().filter(|(slot, _)| holds_directory(*slot)) {
            directories.push(CodeDirectory::read(source, blob.clone(), reserved.start)?);
        }
        if directories.is_empty() {
            return Err(damaged_signature("has no code directory"));
        }
        Ok(Self {
            range: image.offset + reserved.start..image.offset + reserved.end,
            blobs,
            directories,
        })
    }

    pub fn blob(&self, slot: u32) -> Option<Range<u64>> {
        let (_, blob) = self.blobs.iter().find(|(found, _)| *found == slot)?;
        Some(blob.clone())
    }

    pub fn is_certified(&self) -> bool {
        self.blobs.iter().any(holds_certificate)
    }

    /// The code directory with the longest hashes, which is the one that the kernel uses.
    pub fn strongest(&self) -> &CodeDirectory {
        let strongest = self.directories.iter().max_by_key(|each| each.hash_size);
        strongest.expect("never empty")
    }
}

/// Describes the signature of `image`. Damage is recorded in the result, and is not an error.
///
/// Only the pages that hold the first `header_size` bytes are verified, since edits change those.
pub fn read(source: &dyn Source, image: &Image, header_size: u64) -> Result<Signature, Unreadable> {
    match describe(source, image, header_size) {
        Err(Unreadable::Damaged(why)) => Ok(Signature {
            fault: Some(SignatureProblem::Damaged(why)),
            ..Signature::default()
        }),
        described => described,
    }
}

fn describe(source: &dyn Source, image: &Image, header_size: u64) -> Result<Signature, Unreadable> {
    let layout = SignatureLayout::read(source, image)?;
    let directory = layout.strongest();
    // `None` if there are entitlements that cannot be read.
    let entitlements = match layout.blob(CSSLOT_ENTITLEMENTS) {
        Some(blob) if blob.end - blob.start >= property_list::MAX_SIZE => None,
        Some(blob) if blob.end - blob.start > BLOB_HEADER_SIZE => {
            PropertyList::parse(&source.read(blob.start + BLOB_HEADER_SIZE..blob.end)?)
        }
        _ => Some(PropertyList::default()),
    };
    let header_pages = directory.pages_spanning(header_size);
    let stale = directory.stale_pages(source, source, image.offset, header_pages)?;
    let team = directory.team_at.map(|at| directory.string(source, at));
    let slots = layout.blobs.iter().map(|(slot, _)| *slot);
    Ok(Signature {
        identifier: directory.string(source, directory.identifier_at)?,
        team: team.transpose()?,
        flags: directory.flags,
        certified: layout.is_certified(),
        platform_binary: directory.platform != 0,
        has_unread_entitlements: entitlements.is_none(),
        entitlements: entitlements.unwrap_or_default().entries(),
        constraints: slots.filter_map(constraints::in_slot).collect(),
        fault: (!stale.is_empty()).then_some(SignatureProblem::StaleHeader),
    })
}

/// Hashes every page after the load commands, and returns the offsets in the slice of those that do
/// not match the signature.
pub fn stale_pages(source: &dyn Source, image: &Image) -> Result<Vec<u64>, Unreadable> {
    let Some(layout) = SignatureLayout::of_image(source, image)? else {
        return Ok(Vec::new());
    };
    let directory = layout.strongest();
    let mut stale = directory.stale_pages(source, source, image.offset, directory.page_count)?;
    let commands_end = SIZEOF_HEADER_64 as u64 + u64::from(macho_of(image).commands_size);
    stale.retain(|&offset| offset >= commands_end);
    Ok(stale)
}
