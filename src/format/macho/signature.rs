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

use scroll::{BE, Pread};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384};

use super::{constraints, overlap, slice_range};
use crate::format::property_list::{self, PropertyList};
use crate::format::until_nul;
use crate::model::macho::{Signature, SignatureProblem};
use crate::model::{Image, Name, Unreadable};
use crate::vfs::Source;

pub const CSMAGIC_EMBEDDED_SIGNATURE: u32 = 0xfade_0cc0;
pub const CSMAGIC_CODEDIRECTORY: u32 = 0xfade_0c02;
pub const CSSLOT_INFOSLOT: u32 = 1;
pub const CSSLOT_REQUIREMENTS: u32 = 2;
pub const CSSLOT_RESOURCEDIR: u32 = 3;
pub const CSSLOT_ENTITLEMENTS: u32 = 5;
pub const CSSLOT_DER_ENTITLEMENTS: u32 = 7;
pub const CSSLOT_ALTERNATE_CODEDIRECTORIES: u32 = 0x1000;
pub const CSSLOT_SIGNATURESLOT: u32 = 0x1_0000;
/// The special slots that hash a blob of the signature, and not a file of the bundle. Slots 8 to 11
/// are the constraints.
pub const EMBEDDED_SLOTS: [u32; 7] = [
    CSSLOT_REQUIREMENTS,
    CSSLOT_ENTITLEMENTS,
    CSSLOT_DER_ENTITLEMENTS,
    8,
    9,
    10,
    11,
];
const MAX_BLOBS: u32 = 64;
/// The first code directory version with a team ID.
const CS_SUPPORTSTEAMID: u32 = 0x2_0200;

/// The offsets of the fields of `CS_CodeDirectory`.
pub mod field {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 8;
    pub const FLAGS: usize = 12;
    pub const HASH_OFFSET: usize = 16;
    pub const IDENT_OFFSET: usize = 20;
    pub const N_SPECIAL_SLOTS: usize = 24;
    pub const N_CODE_SLOTS: usize = 28;
    pub const CODE_LIMIT: usize = 32;
    pub const HASH_SIZE: usize = 36;
    pub const HASH_TYPE: usize = 37;
    pub const PLATFORM: usize = 38;
    pub const PAGE_SIZE: usize = 39;
    pub const TEAM_OFFSET: usize = 48;
    pub const EXEC_SEG_FLAGS: usize = 80;
    pub const RUNTIME: usize = 88;
}

/// The locations of a signature's blobs. All offsets are from the start of the file.
pub struct SignatureLayout {
    /// The space reserved for the signature, which may end with padding.
    pub range: Range<u64>,
    /// Each blob's slot and range, including the blob's header.
    pub blobs: Vec<(u32, Range<u64>)>,
    /// The code directories, in the order of the index. Never empty.
    pub directories: Vec<CodeDirectory>,
}

/// The header of a code directory. All offsets are from the start of the file.
pub struct CodeDirectory {
    pub blob: Range<u64>,
    pub flags: u32,
    pub platform: u8,
    /// The offset of the identifier string.
    pub identifier: u64,
    /// The offset of the team ID string.
    pub team: Option<u64>,
    /// The offset of page 0's hash. Special slot n is n hashes before it.
    pub hashes: u64,
    pub hash_size: u64,
    pub hash_type: u8,
    pub special_slots: u32,
    pub pages: u64,
    pub page_size: u64,
    /// How much of the slice the pages cover.
    pub code_limit: u64,
}

fn damaged(why: &str) -> Unreadable {
    Unreadable::Damaged(format!("its code signature {why}"))
}

/// Whether `slot` holds the primary code directory or one of the five alternates.
pub fn holds_directory(slot: u32) -> bool {
    matches!(slot, 0 | CSSLOT_ALTERNATE_CODEDIRECTORIES..=0x1004)
}

/// How many special slots a code directory has.
pub fn special_slots_of(directory: &[u8]) -> Option<u32> {
    directory.pread_with(field::N_SPECIAL_SLOTS, BE).ok()
}

/// Returns each blob's slot and range in the file. `reserved` is the range in `LC_CODE_SIGNATURE`,
/// which is relative to the start of `slice`.
pub fn locate_blobs(
    source: &dyn Source,
    slice: &Range<u64>,
    reserved: &Range<u64>,
) -> Result<Vec<(u32, Range<u64>)>, Unreadable> {
    let end = slice.end.min(slice.start + reserved.end);
    let start = end.min(slice.start + reserved.start);
    let index = source.read(start..end.min(start + 12 + 8 * u64::from(MAX_BLOBS)))?;
    let count: u32 = index.pread_with(8, BE)?;
    if index.pread_with::<u32>(0, BE)? != CSMAGIC_EMBEDDED_SIGNATURE || count > MAX_BLOBS {
        return Err(damaged("has an invalid header"));
    }
    // The index has a 12-byte header, then a slot and an offset for each blob.
    let index_size = 12 + 8 * count as usize;
    let mut blobs: Vec<(u32, Range<u64>)> = Vec::new();
    for at in (12..index_size).step_by(8) {
        let blob_start = start + u64::from(index.pread_with::<u32>(at + 4, BE)?);
        let head = source.read(blob_start.min(end)..end.min(blob_start + 8))?;
        let blob = blob_start..blob_start + u64::from(head.pread_with::<u32>(4, BE)?);
        if blob.end > end || blob.end < blob.start + 8 {
            return Err(damaged("has a blob that is out of bounds"));
        }
        blobs.push((index.pread_with(at, BE)?, blob));
    }
    // Overlap is rejected so that updating a hash in one blob cannot change another blob.
    for (position, (slot, blob)) in blobs.iter().enumerate() {
        let mut earlier = blobs[..position].iter();
        let clashes = earlier.any(|(other_slot, other)| other_slot == slot || overlap(other, blob));
        if clashes || blob.start < start + index_size as u64 {
            return Err(damaged("has overlapping blobs"));
        }
    }
    Ok(blobs)
}

impl SignatureLayout {
    /// Reads the layout of the signature of `image`. `None` if it is unsigned or not Mach-O.
    pub fn of_image(source: &dyn Source, image: &Image) -> Result<Option<Self>, Unreadable> {
        match image.macho() {
            Some(macho) if macho.signature.is_some() => {
                Self::read(source, &slice_range(image), &macho.tables.signature).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// `reserved` is the range in `LC_CODE_SIGNATURE`, which is relative to the start of `slice`.
    pub fn read(
        source: &dyn Source,
        slice: &Range<u64>,
        reserved: &Range<u64>,
    ) -> Result<Self, Unreadable> {
        if slice.start + reserved.end > slice.end {
            return Err(damaged("extends beyond the end of the file"));
        }
        let blobs = locate_blobs(source, slice, reserved)?;
        let mut directories = Vec::new();
        for (_, blob) in blobs.iter().filter(|(slot, _)| holds_directory(*slot)) {
            let head = source.read(blob.start..blob.end.min(blob.start + 64))?;
            directories.push(CodeDirectory::parse(&head, blob.clone(), reserved.start)?);
        }
        if directories.is_empty() {
            return Err(damaged("has no code directory"));
        }
        Ok(Self {
            range: slice.start + reserved.start..slice.start + reserved.end,
            blobs,
            directories,
        })
    }

    pub fn blob(&self, slot: u32) -> Option<Range<u64>> {
        let (_, blob) = self.blobs.iter().find(|(found, _)| *found == slot)?;
        Some(blob.clone())
    }

    /// Whether a certificate made the signature. An ad-hoc one has no CMS blob, or an empty one.
    pub fn is_certified(&self) -> bool {
        self.blob(CSSLOT_SIGNATURESLOT)
            .is_some_and(|blob| blob.end - blob.start > 8)
    }

    /// The code directory with the longest hashes, which is the one that the kernel uses.
    pub fn strongest(&self) -> &CodeDirectory {
        let strongest = self.directories.iter().max_by_key(|each| each.hash_size);
        strongest.expect("never empty")
    }
}

impl CodeDirectory {
    /// Parses `head`, the first bytes of the code directory at `blob`. The pages must cover exactly
    /// the first `signature_offset` bytes of the slice.
    pub fn parse(head: &[u8], blob: Range<u64>, signature_offset: u64) -> Result<Self, Unreadable> {
        let word = |at| head.pread_with::<u32>(at, BE).map(u64::from);
        let byte = |at| head.pread::<u8>(at);
        let code_limit = word(field::CODE_LIMIT)?;
        let has_team_field = word(field::VERSION)? >= CS_SUPPORTSTEAMID.into();
        let team_offset = if has_team_field {
            word(field::TEAM_OFFSET)?
        } else {
            0
        };
        let directory = Self {
            flags: word(field::FLAGS)? as u32,
            platform: byte(field::PLATFORM)?,
            identifier: blob.start + word(field::IDENT_OFFSET)?,
            team: (team_offset > 0).then(|| blob.start + team_offset),
            hashes: blob.start + word(field::HASH_OFFSET)?,
            hash_size: byte(field::HASH_SIZE)?.into(),
            hash_type: byte(field::HASH_TYPE)?,
            special_slots: word(field::N_SPECIAL_SLOTS)? as u32,
            pages: word(field::N_CODE_SLOTS)?,
            page_size: match byte(field::PAGE_SIZE)? {
                0 => code_limit.max(1),
                shift @ 9..=24 => 1 << shift,
                _ => return Err(damaged("has an invalid page size")),
            },
            code_limit,
            blob,
        };
        // SHA-1, SHA-256, truncated SHA-256 and SHA-384.
        let is_known_hash = matches!(
            (directory.hash_type, directory.hash_size),
            (1, 20) | (2, 32) | (3, 20) | (4, 48)
        );
        if word(field::MAGIC)? != u64::from(CSMAGIC_CODEDIRECTORY)
            || !is_known_hash
            || directory.hash_at(directory.pages) > directory.blob.end
        {
            return Err(damaged("has a malformed code directory"));
        }
        // The fixed fields end with `teamOffset`, or in older versions with `spare2`.
        let fields_end = directory.blob.start + if has_team_field { 52 } else { 44 };
        let hashes = directory.all_hashes();
        let is_misplaced = |string: u64| string < fields_end || hashes.contains(&string);
        if hashes.start < fields_end
            || is_misplaced(directory.identifier)
            || directory.team.is_some_and(is_misplaced)
        {
            return Err(damaged("has overlapping blobs"));
        }
        if code_limit != signature_offset
            || directory.pages != code_limit.div_ceil(directory.page_size)
        {
            return Err(damaged("does not cover the file up to the signature"));
        }
        Ok(directory)
    }

    pub fn hash_at(&self, page: u64) -> u64 {
        self.hashes + page * self.hash_size
    }

    /// The range of all hashes: the special slots, then the pages.
    fn all_hashes(&self) -> Range<u64> {
        let special_size = u64::from(self.special_slots) * self.hash_size;
        self.hashes.saturating_sub(special_size)..self.hash_at(self.pages)
    }

    /// Where the hash of the blob in `slot` is, if the directory has one.
    pub fn special_hash_at(&self, slot: u32) -> Option<u64> {
        (slot <= self.special_slots).then(|| self.hashes - u64::from(slot) * self.hash_size)
    }

    /// The hash in a special slot. `None` if the slot is absent or all zeros, which means unused.
    pub fn special_hash(&self, source: &dyn Source, slot: u32) -> std::io::Result<Option<Vec<u8>>> {
        let Some(at) = self.special_hash_at(slot) else {
            return Ok(None);
        };
        let hash = source.read(at..at + self.hash_size)?;
        Ok(hash.iter().any(|&byte| byte != 0).then_some(hash))
    }

    /// The part of the slice that a page's hash covers. The last page is not padded.
    pub fn page(&self, page: u64) -> Range<u64> {
        page * self.page_size..self.code_limit.min((page + 1) * self.page_size)
    }

    /// How many pages the first `size` bytes of the slice touch.
    pub fn pages_spanning(&self, size: u64) -> u64 {
        size.div_ceil(self.page_size).min(self.pages)
    }

    pub fn digest(&self, bytes: &[u8]) -> Vec<u8> {
        match self.hash_type {
            1 => Sha1::digest(bytes).to_vec(),
            4 => Sha384::digest(bytes).to_vec(),
            _ => Sha256::digest(bytes)[..self.hash_size as usize].to_vec(),
        }
    }

    /// Checks the first `count` pages, and returns the offsets in the slice of those whose hashes
    /// do not match. The hashes are in `signature`, and the slice is at `slice_start` in `code`.
    pub fn stale_pages(
        &self,
        signature: &dyn Source,
        code: &dyn Source,
        slice_start: u64,
        count: u64,
    ) -> std::io::Result<Vec<u64>> {
        let hashes = signature.read(self.hashes..self.hash_at(count))?;
        let mut stale = Vec::new();
        for (number, hash) in (0..).zip(hashes.chunks(self.hash_size as usize)) {
            let page = self.page(number);
            if self.digest(&code.read(slice_start + page.start..slice_start + page.end)?) != hash {
                stale.push(page.start);
            }
        }
        Ok(stale)
    }

    /// Reads the identifier or team ID at offset `at`.
    pub fn string(&self, source: &dyn Source, at: u64) -> std::io::Result<Name> {
        let end = if at < self.hashes {
            self.all_hashes().start
        } else {
            self.blob.end
        };
        let bytes = source.read(at.min(end)..end.min(at + 1024))?;
        Ok(Name::new(until_nul(&bytes)))
    }
}

/// Describes the signature at `reserved` in `slice`. Damage is recorded in the result, and is not
/// an error.
///
/// Only the pages that hold the first `header_size` bytes are verified, since edits change those.
pub fn read(
    source: &dyn Source,
    slice: Range<u64>,
    reserved: &Range<u64>,
    header_size: u64,
) -> Result<Signature, Unreadable> {
    match describe(source, slice, reserved, header_size) {
        Err(Unreadable::Damaged(why)) => Ok(Signature {
            fault: Some(SignatureProblem::Damaged(why)),
            ..Signature::default()
        }),
        described => described,
    }
}

fn describe(
    source: &dyn Source,
    slice: Range<u64>,
    reserved: &Range<u64>,
    header_size: u64,
) -> Result<Signature, Unreadable> {
    let layout = SignatureLayout::read(source, &slice, reserved)?;
    let directory = layout.strongest();
    let entitlements = match layout.blob(CSSLOT_ENTITLEMENTS) {
        Some(blob) if blob.end - blob.start >= property_list::MAX_SIZE => None,
        Some(blob) if blob.end > blob.start + 8 => {
            PropertyList::parse(&source.read(blob.start + 8..blob.end)?)
        }
        _ => Some(PropertyList::default()),
    };
    let header_pages = directory.pages_spanning(header_size);
    let stale = directory.stale_pages(source, source, slice.start, header_pages)?;
    let team = directory.team.map(|at| directory.string(source, at));
    Ok(Signature {
        identifier: directory.string(source, directory.identifier)?,
        team: team.transpose()?,
        flags: directory.flags,
        certified: layout.is_certified(),
        platform_binary: directory.platform != 0,
        has_unread_entitlements: entitlements.is_none(),
        entitlements: entitlements.unwrap_or_default().entries(),
        constraints: layout
            .blobs
            .iter()
            .filter_map(|(slot, _)| constraints::in_slot(*slot))
            .collect(),
        fault: (!stale.is_empty()).then_some(SignatureProblem::StaleHeader),
    })
}

/// Hashes every page after the load commands, and returns the offsets in the slice of those that do
/// not match the signature.
pub fn stale_pages(source: &dyn Source, image: &Image) -> Result<Vec<u64>, Unreadable> {
    let (Some(macho), Some(layout)) = (image.macho(), SignatureLayout::of_image(source, image)?)
    else {
        return Ok(Vec::new());
    };
    let directory = layout.strongest();
    let mut stale = directory.stale_pages(source, source, image.offset, directory.pages)?;
    stale.retain(|&offset| offset >= 32 + u64::from(macho.commands_size));
    Ok(stale)
}
