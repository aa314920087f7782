//! Reading an embedded code signature, whose integers are big-endian.
//!
//! A large library's hashes take megabytes, so blobs are located first and only the needed parts are read.

use std::ops::Range;

use scroll::{BE, Pread};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384};

use super::constraints;
use crate::format::property_list::{self, PropertyList};
use crate::format::until_nul;
use crate::model::macho::{Signature, SignatureFault};
use crate::model::{Image, Name, Unreadable};
use crate::vfs::Source;

pub const SUPERBLOB_MAGIC: u32 = 0xfade_0cc0;
pub const DIRECTORY_MAGIC: u32 = 0xfade_0c02;
pub const SLOT_INFO: u32 = 1;
pub const SLOT_REQUIREMENTS: u32 = 2;
pub const SLOT_RESOURCES: u32 = 3;
pub const SLOT_ENTITLEMENTS: u32 = 5;
pub const SLOT_DER_ENTITLEMENTS: u32 = 7;
pub const SLOT_CMS: u32 = 0x1_0000;
/// The special slots whose content is a blob of the signature. That of the others is in the bundle.
pub const EMBEDDED_SLOTS: [u32; 7] = [
    SLOT_REQUIREMENTS,
    SLOT_ENTITLEMENTS,
    SLOT_DER_ENTITLEMENTS,
    8,
    9,
    10,
    11,
];
const MAX_BLOBS: u32 = 64;

/// Where a signature's parts lie. All offsets are from the start of the file.
pub struct Layout {
    /// The space set aside for it, which it need not fill.
    pub place: Range<u64>,
    /// Each blob's slot and extent, header included.
    pub blobs: Vec<(u32, Range<u64>)>,
    /// The main one first. Never empty.
    pub directories: Vec<Directory>,
}

pub struct Directory {
    pub blob: Range<u64>,
    pub flags: u32,
    pub platform: u8,
    pub identifier: u64,
    pub team: Option<u64>,
    /// Where page 0's hash is. Special slot n lies n hashes before it.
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
    Unreadable::Damaged(format!("its signature {why}"))
}

pub fn holds_directory(slot: u32) -> bool {
    matches!(slot, 0 | 0x1000..=0x1004)
}

/// How many special slots a code directory has.
pub fn special_slots_of(directory: &[u8]) -> Option<u32> {
    directory.pread_with(24, BE).ok()
}

/// Each blob's slot and extent in the file. `place` is what `LC_CODE_SIGNATURE` says, from the start of `slice`.
pub fn locate_blobs(
    source: &dyn Source,
    slice: &Range<u64>,
    place: &Range<u64>,
) -> Result<Vec<(u32, Range<u64>)>, Unreadable> {
    let end = slice.end.min(slice.start + place.end);
    let start = end.min(slice.start + place.start);
    let index = source.read(start..end.min(start + 12 + 8 * u64::from(MAX_BLOBS)))?;
    let count: u32 = index.pread_with(8, BE)?;
    if index.pread_with::<u32>(0, BE)? != SUPERBLOB_MAGIC || count > MAX_BLOBS {
        return Err(damaged("does not start as one should"));
    }
    let locate = |at: usize| {
        let blob_start = start + u64::from(index.pread_with::<u32>(at + 4, BE)?);
        let head = source.read(blob_start.min(end)..end.min(blob_start + 8))?;
        let blob = blob_start..blob_start + u64::from(head.pread_with::<u32>(4, BE)?);
        if blob.end > end || blob.end < blob.start + 8 {
            return Err(damaged("has a part that does not fit in it"));
        }
        Ok((index.pread_with(at, BE)?, blob))
    };
    let blobs: Vec<(u32, Range<u64>)> = (12..)
        .step_by(8)
        .take(count as usize)
        .map(locate)
        .collect::<Result<_, _>>()?;
    // Renewing a hash in one part must change no other.
    let clashes = |(index, (slot, blob)): (usize, &(u32, Range<u64>))| {
        blob.start < start + 12 + 8 * u64::from(count)
            || blobs[..index]
                .iter()
                .any(|(other, o)| other == slot || (o.start < blob.end && blob.start < o.end))
    };
    if blobs.iter().enumerate().any(clashes) {
        Err(damaged("has parts that overlap"))
    } else {
        Ok(blobs)
    }
}

impl Layout {
    /// `place` is what `LC_CODE_SIGNATURE` says, from the start of `slice`.
    pub fn read(
        source: &dyn Source,
        slice: &Range<u64>,
        place: &Range<u64>,
    ) -> Result<Self, Unreadable> {
        if slice.start + place.end > slice.end {
            return Err(damaged("extends beyond the end of the file"));
        }
        let blobs = locate_blobs(source, slice, place)?;
        let mut directories = Vec::new();
        for (_, blob) in blobs.iter().filter(|(slot, _)| holds_directory(*slot)) {
            let head = source.read(blob.start..blob.end.min(blob.start + 64))?;
            directories.push(Directory::parse(&head, blob.clone(), place.start)?);
        }
        if directories.is_empty() {
            return Err(damaged("has no code directory"));
        }
        Ok(Self {
            place: slice.start + place.start..slice.start + place.end,
            blobs,
            directories,
        })
    }

    pub fn blob(&self, slot: u32) -> Option<Range<u64>> {
        self.blobs
            .iter()
            .find(|(found, _)| *found == slot)
            .map(|(_, blob)| blob.clone())
    }

    /// An ad-hoc signature has no CMS blob, or an empty one.
    pub fn is_certified(&self) -> bool {
        self.blob(SLOT_CMS)
            .is_some_and(|blob| blob.end - blob.start > 8)
    }

    /// The directory that the kernel goes by.
    pub fn strongest(&self) -> &Directory {
        self.directories
            .iter()
            .max_by_key(|directory| directory.hash_size)
            .expect("never empty")
    }
}

impl Directory {
    pub fn parse(head: &[u8], blob: Range<u64>, signature_offset: u64) -> Result<Self, Unreadable> {
        let word = |at| head.pread_with::<u32>(at, BE).map(u64::from);
        let byte = |at| head.pread::<u8>(at);
        let code_limit = word(32)?;
        let directory = Self {
            flags: word(12)? as u32,
            platform: byte(38)?,
            identifier: blob.start + word(20)?,
            team: Some(if word(8)? >= 0x20200 { word(48)? } else { 0 })
                .filter(|&at| at > 0)
                .map(|at| blob.start + at),
            hashes: blob.start + word(16)?,
            hash_size: byte(36)?.into(),
            hash_type: byte(37)?,
            special_slots: word(24)? as u32,
            pages: word(28)?,
            page_size: match byte(39)? {
                0 => code_limit.max(1),
                shift @ 9..=24 => 1 << shift,
                _ => return Err(damaged("has an impossible page size")),
            },
            code_limit,
            blob,
        };
        let sized = matches!(
            (directory.hash_type, directory.hash_size),
            (1, 20) | (2, 32) | (3, 20) | (4, 48)
        );
        if word(0)? != u64::from(DIRECTORY_MAGIC)
            || !sized
            || directory.hash_at(directory.pages) > directory.blob.end
        {
            return Err(damaged("has a malformed code directory"));
        }
        let (fields_end, hashes) = (
            directory.blob.start + if word(8)? >= 0x20200 { 52 } else { 44 },
            directory.all_hashes(),
        );
        let is_astray = |string: u64| string < fields_end || hashes.contains(&string);
        if hashes.start < fields_end
            || is_astray(directory.identifier)
            || directory.team.is_some_and(is_astray)
        {
            return Err(damaged("has parts that overlap"));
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

    /// Those of the special slots, then those of the pages.
    fn all_hashes(&self) -> Range<u64> {
        self.hashes
            .saturating_sub(u64::from(self.special_slots) * self.hash_size)
            ..self.hash_at(self.pages)
    }

    /// Where the hash of the blob in `slot` is, if the directory has one.
    pub fn special_hash_at(&self, slot: u32) -> Option<u64> {
        (slot <= self.special_slots).then(|| self.hashes - u64::from(slot) * self.hash_size)
    }

    /// The hash of a special slot. `None` if the slot is not in use, which zeros also mean.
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

    /// The offsets in the slice of those among the first `count` pages whose hashes are out of date.
    fn stale_among(
        &self,
        source: &dyn Source,
        slice_start: u64,
        count: u64,
    ) -> std::io::Result<Vec<u64>> {
        self.stale_in(
            &source.read(self.hashes..self.hash_at(count))?,
            source,
            slice_start,
        )
    }

    fn stale_in(
        &self,
        hashes: &[u8],
        source: &dyn Source,
        slice_start: u64,
    ) -> std::io::Result<Vec<u64>> {
        let mut stale = Vec::new();
        for (number, hash) in (0..).zip(hashes.chunks(self.hash_size as usize)) {
            let page = self.page(number);
            if self.digest(&source.read(slice_start + page.start..slice_start + page.end)?) != hash
            {
                stale.push(page.start);
            }
        }
        Ok(stale)
    }

    /// For a directory that is a file of its own, `detached`: whether its hashes are those of `main`.
    pub fn signs(&self, detached: &dyn Source, main: &dyn Source) -> std::io::Result<bool> {
        let hashes = detached.read(self.hashes..self.hash_at(self.pages))?;
        Ok(self.stale_in(&hashes, main, 0)?.is_empty())
    }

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

/// Checks only the pages that hold the first `header_size` bytes, which is where edits go.
pub fn read(
    source: &dyn Source,
    slice: Range<u64>,
    place: &Range<u64>,
    header_size: u64,
) -> Result<Signature, Unreadable> {
    let describe = || -> Result<Signature, Unreadable> {
        let layout = Layout::read(source, &slice, place)?;
        let directory = layout.strongest();
        let entitlements = match layout.blob(SLOT_ENTITLEMENTS) {
            Some(blob) if blob.end - blob.start >= property_list::MAX_SIZE => None,
            Some(blob) if blob.end > blob.start + 8 => {
                PropertyList::parse(&source.read(blob.start + 8..blob.end)?)
            }
            _ => Some(PropertyList::default()),
        };
        let stale =
            directory.stale_among(source, slice.start, directory.pages_spanning(header_size))?;
        Ok(Signature {
            identifier: directory.string(source, directory.identifier)?,
            team: directory
                .team
                .map(|at| directory.string(source, at))
                .transpose()?,
            flags: directory.flags,
            certified: layout.is_certified(),
            platform_binary: directory.platform != 0,
            has_unread_entitlements: entitlements.is_none(),
            entitlements: entitlements.unwrap_or_default().entries(),
            constraints: (layout.blobs.iter())
                .filter_map(|(slot, _)| constraints::in_slot(*slot))
                .collect(),
            fault: (!stale.is_empty()).then_some(SignatureFault::StaleHeader),
        })
    };
    match describe() {
        Err(Unreadable::Damaged(why)) => Ok(Signature {
            fault: Some(SignatureFault::Damaged(why)),
            ..Signature::default()
        }),
        described => described,
    }
}

/// Hashes every page, and gives the offsets in the slice of the stale ones that hold no load command.
pub fn stale_pages(source: &dyn Source, image: &Image) -> Result<Vec<u64>, Unreadable> {
    let Some(macho) = image.macho().filter(|macho| macho.signature.is_some()) else {
        return Ok(Vec::new());
    };
    let layout = Layout::read(
        source,
        &(image.offset..image.offset + image.size),
        &macho.tables.signature,
    )?;
    let directory = layout.strongest();
    let mut stale = directory.stale_among(source, image.offset, directory.pages)?;
    stale.retain(|&offset| offset >= 32 + u64::from(macho.commands_size));
    Ok(stale)
}
