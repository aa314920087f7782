//! Reads a *code directory*, the part of a code signature that holds a hash of each page of the
//! signed slice (`CS_CodeDirectory` in xnu's `cs_blobs.h`). Its integers are big-endian.
//!
//! Before the page hashes come the *special slots*, numbered backward from 1. They hold hashes of
//! other signed data, such as entitlements. Hashes can take megabytes, so they are read on demand.

use std::io;
use std::ops::Range;

use object::macho::CSMAGIC_CODEDIRECTORY;
use scroll::{BE, Pread};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384};

use super::signature::damaged_signature;
use crate::format::until_nul;
use crate::model::{Name, Unreadable};
use crate::vfs::Source;

/// The first code directory version with a team ID.
const CS_SUPPORTSTEAMID: u32 = 0x2_0200;
const CS_HASHTYPE_SHA1: u8 = 1;
pub const CS_HASHTYPE_SHA256: u8 = 2;
const CS_HASHTYPE_SHA256_TRUNCATED: u8 = 3;
const CS_HASHTYPE_SHA384: u8 = 4;
const MAX_STRING_SIZE: u64 = 1024;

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
    pub const EXEC_SEG_BASE: usize = 64;
    pub const EXEC_SEG_FLAGS: usize = 80;
    pub const RUNTIME: usize = 88;
}

/// The header of a code directory. All offsets are from the start of the file.
pub struct CodeDirectory {
    pub blob: Range<u64>,
    pub flags: u32,
    pub platform: u8,
    pub identifier_at: u64,
    pub team_at: Option<u64>,
    /// The offset of page 0's hash.
    pub hashes_at: u64,
    pub hash_size: u64,
    pub hash_type: u8,
    pub special_slots: u32,
    pub page_count: u64,
    pub page_size: u64,
    /// How much of the slice the pages cover.
    pub code_limit: u64,
}

pub fn special_slot_count(directory: &[u8]) -> Option<u32> {
    directory.pread_with(field::N_SPECIAL_SLOTS, BE).ok()
}

impl CodeDirectory {
    /// Reads the code directory at `blob`. The pages must cover exactly the first `code_size` bytes
    /// of the slice.
    pub fn read(source: &dyn Source, blob: Range<u64>, code_size: u64) -> Result<Self, Unreadable> {
        let head =
            source.read(blob.start..blob.end.min(blob.start + field::EXEC_SEG_BASE as u64))?;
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
            identifier_at: blob.start + word(field::IDENT_OFFSET)?,
            team_at: (team_offset > 0).then(|| blob.start + team_offset),
            hashes_at: blob.start + word(field::HASH_OFFSET)?,
            hash_size: byte(field::HASH_SIZE)?.into(),
            hash_type: byte(field::HASH_TYPE)?,
            special_slots: word(field::N_SPECIAL_SLOTS)? as u32,
            page_count: word(field::N_CODE_SLOTS)?,
            page_size: match byte(field::PAGE_SIZE)? {
                // The field is the base 2 logarithm, and 0 means one page of any size.
                0 => code_limit.max(1),
                shift @ 9..=24 => 1 << shift,
                _ => return Err(damaged_signature("has an invalid page size")),
            },
            code_limit,
            blob,
        };
        let has_magic = word(field::MAGIC)? == u64::from(CSMAGIC_CODEDIRECTORY);
        let hashes = directory.all_hashes();
        if !has_magic || !directory.has_known_hash() || hashes.end > directory.blob.end {
            return Err(damaged_signature("has a malformed code directory"));
        }
        // The fixed fields end with `teamOffset`, or in older versions with `spare2`.
        let fields_end = directory.blob.start + if has_team_field { 52 } else { 44 };
        let strings = [Some(directory.identifier_at), directory.team_at];
        let mut strings = strings.into_iter().flatten();
        if hashes.start < fields_end || strings.any(|at| at < fields_end || hashes.contains(&at)) {
            return Err(damaged_signature("has overlapping blobs"));
        }
        let needed_pages = code_limit.div_ceil(directory.page_size);
        if code_limit != code_size || directory.page_count != needed_pages {
            let why = "does not cover the file up to the signature";
            return Err(damaged_signature(why));
        }
        Ok(directory)
    }

    fn has_known_hash(&self) -> bool {
        match self.hash_type {
            CS_HASHTYPE_SHA1 | CS_HASHTYPE_SHA256_TRUNCATED => self.hash_size == 20,
            CS_HASHTYPE_SHA256 => self.hash_size == 32,
            CS_HASHTYPE_SHA384 => self.hash_size == 48,
            _ => false,
        }
    }

    pub fn page_hash_at(&self, page: u64) -> u64 {
        self.hashes_at + page * self.hash_size
    }

    /// The range of all hashes: the special slots, then the pages.
    fn all_hashes(&self) -> Range<u64> {
        let special_size = u64::from(self.special_slots) * self.hash_size;
        self.hashes_at.saturating_sub(special_size)..self.page_hash_at(self.page_count)
    }

    /// Where the hash of the blob in `slot` is, if the directory has one.
    pub fn special_hash_at(&self, slot: u32) -> Option<u64> {
        (slot <= self.special_slots).then(|| self.hashes_at - u64::from(slot) * self.hash_size)
    }

    /// The hash in a special slot. `None` if the slot is absent or all zeros, which means unused.
    pub fn special_hash(&self, source: &dyn Source, slot: u32) -> io::Result<Option<Vec<u8>>> {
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
        size.div_ceil(self.page_size).min(self.page_count)
    }

    pub fn digest(&self, bytes: &[u8]) -> Vec<u8> {
        match self.hash_type {
            CS_HASHTYPE_SHA1 => Sha1::digest(bytes).to_vec(),
            CS_HASHTYPE_SHA384 => Sha384::digest(bytes).to_vec(),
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
    ) -> io::Result<Vec<u64>> {
        let hashes = signature.read(self.hashes_at..self.page_hash_at(count))?;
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
    pub fn string(&self, source: &dyn Source, at: u64) -> io::Result<Name> {
        let end = if at < self.hashes_at {
            self.all_hashes().start
        } else {
            self.blob.end
        };
        let bytes = source.read(at.min(end)..end.min(at + MAX_STRING_SIZE))?;
        Ok(Name::new(until_nul(&bytes)))
    }
}
