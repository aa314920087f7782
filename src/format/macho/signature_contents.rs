//! Decides what a new ad-hoc code signature contains, and encodes its code directory. The
//! identifier, flags and entitlements of an old signature are carried over, as far as they can be
//! read.
//!
//! A signature (a *superblob*) consists of *blobs* in numbered *slots*. One is the *code directory*
//! (`CS_CodeDirectory` in xnu's `cs_blobs.h`), whose *special slots* have the hashes of the other
//! blobs and of a bundle's `Info.plist` and `CodeResources`. It is laid out as:
//! `fixed fields | identifier | special slots N, ..., 2, 1 | hashes of pages 0, 1, ...`

use std::collections::BTreeMap;
use std::io;

use object::macho::CSMAGIC_CODEDIRECTORY;
use scroll::{BE, Pread};
use sha2::{Digest, Sha256};

use super::code_directory::{CS_HASHTYPE_SHA256, field};
use super::sign::{NO_CMS, NO_REQUIREMENTS, be_words};
use super::signature::*;
use super::slice_editor::SliceEditor;
use super::{entitlements, macho_of};
use crate::format::{EditError, until_nul};
use crate::model::macho::{Segment, Signature};
use crate::model::{Kind, Name, Sealing, Unreadable};
use crate::vfs::Source;

/// The first code directory versions with the `execSeg` fields, and with `runtime`.
const CS_SUPPORTSEXECSEG: u32 = 0x2_0400;
const CS_SUPPORTSRUNTIME: u32 = 0x2_0500;
const HASH_SIZE: u64 = 32;
/// Page sizes, as powers of two. The second means that all the code is hashed as one page.
pub const PAGE_SHIFT: u8 = 12;
pub const SINGLE_PAGE: u8 = 0;

/// The contents of a signature other than its page hashes.
#[derive(Default)]
pub struct SignatureContents {
    identifier: Name,
    flags: u32,
    exec_seg_base: u64,
    exec_seg_limit: u64,
    exec_seg_flags: u64,
    /// The SDK version whose rules the hardened runtime applies.
    runtime: Option<u32>,
    /// Requirements, entitlements and the empty CMS wrapper, by slot.
    pub blobs: BTreeMap<u32, Vec<u8>>,
    special_hashes: BTreeMap<u32, Vec<u8>>,
    /// Whether the old signature was made with a certificate.
    pub was_certified: bool,
}

impl SignatureContents {
    /// Apple's tools re-sign a linker-signed file automatically when they change it.
    pub fn linker_signed() -> Self {
        Self {
            flags: Signature::AD_HOC | Signature::LINKER_SIGNED,
            ..Self::default()
        }
    }

    /// `text` is the slice's `__TEXT` segment, and `file_name` is the default identifier.
    pub fn for_slice(
        editor: &SliceEditor,
        text: &Segment,
        file_name: &[u8],
    ) -> Result<Self, EditError> {
        let mut contents = Self {
            identifier: Name::new(until_nul(file_name)),
            exec_seg_base: text.offset,
            exec_seg_limit: text.file_size,
            // CS_EXECSEG_MAIN_BINARY is 1.
            exec_seg_flags: (editor.image.kind == Kind::Executable).into(),
            ..Self::linker_signed()
        };
        // A damaged old signature is no reason to fail, since it is being replaced.
        if let Err(error @ Unreadable::Io(_)) = contents.inherit(editor) {
            return Err(error.into());
        }
        if macho_of(editor.image).claims_restricted_entitlements() {
            // Ad-hoc code cannot have those. The only blobs so far are the entitlements.
            for (slot, blob) in contents.blobs.clone() {
                contents.set_hashed_blob(slot, entitlements::without_restricted(slot, &blob)?);
            }
        }
        Ok(contents)
    }

    /// The size of the whole signature for `limit` bytes of code.
    pub fn superblob_size(&self, limit: u64) -> u64 {
        let directory = self.page_hashes_offset() + HASH_SIZE * limit.div_ceil(1 << PAGE_SHIFT);
        let sizes = self.blobs.values().map(Source::len).chain([directory]);
        SUPERBLOB_HEADER_SIZE + sizes.map(|size| INDEX_ENTRY_SIZE + size).sum::<u64>()
    }

    /// Builds a code directory for the first `limit` bytes of `code`.
    pub fn code_directory(
        &self,
        code: &dyn Source,
        limit: u64,
        page_shift: u8,
    ) -> io::Result<Vec<u8>> {
        let page_size = match page_shift {
            SINGLE_PAGE => limit.max(1),
            _ => 1 << page_shift,
        };
        let (pages, hash_offset) = (limit.div_ceil(page_size), self.page_hashes_offset());
        let version = match self.runtime {
            Some(_) => CS_SUPPORTSRUNTIME,
            None => CS_SUPPORTSEXECSEG,
        };
        let mut bytes = be_words(&[
            CSMAGIC_CODEDIRECTORY,
            (hash_offset + pages * HASH_SIZE) as u32, // length
            version,
            self.flags,
            hash_offset as u32,
            self.fields_size() as u32, // identOffset
            self.special_slot_count(), // nSpecialSlots
            pages as u32,              // nCodeSlots
            limit as u32,              // codeLimit
        ]);
        // hashSize, hashType, platform, pageSize
        bytes.extend([HASH_SIZE as u8, CS_HASHTYPE_SHA256, 0, page_shift]);
        // No scatter list, no team, and no 64-bit code limit.
        bytes.resize(field::EXEC_SEG_BASE, 0);
        let exec_seg = [self.exec_seg_base, self.exec_seg_limit, self.exec_seg_flags];
        bytes.extend(exec_seg.into_iter().flat_map(u64::to_be_bytes));
        if let Some(runtime) = self.runtime {
            bytes.extend(be_words(&[runtime, 0])); // runtime, preEncryptOffset
        }
        bytes.extend(self.identifier.iter().chain(&[0]));
        for slot in (1..=self.special_slot_count()).rev() {
            let hash = self.special_hashes.get(&slot);
            bytes.extend(hash.map_or(&[0; HASH_SIZE as usize][..], Vec::as_slice));
        }
        for start in (0..limit).step_by(page_size as usize) {
            let page = code.read(start..limit.min(start + page_size))?;
            bytes.extend(Sha256::digest(page));
        }
        Ok(bytes)
    }

    fn set_hashed_blob(&mut self, slot: u32, blob: Vec<u8>) {
        let hash = Sha256::digest(&blob).to_vec();
        self.special_hashes.insert(slot, hash);
        self.blobs.insert(slot, blob);
    }

    /// Binds the signature to a bundle, as `codesign --sign -` would. An existing identifier is
    /// kept, unless it is the linker's, which is only a file name.
    pub fn seal(&mut self, sealing: &Sealing) {
        if self.flags & Signature::LINKER_SIGNED != 0 {
            self.identifier = Name::new(until_nul(&sealing.identifier));
            self.flags &= !Signature::LINKER_SIGNED;
        }
        self.set_hashed_blob(CSSLOT_REQUIREMENTS, be_words(&NO_REQUIREMENTS));
        self.blobs.insert(CSSLOT_SIGNATURESLOT, be_words(&NO_CMS));
        // A standalone tool may embed its Info.plist in a section, and then keeps that hash. A tool
        // that was copied out of a bundle must drop the hashes of that bundle's files.
        let was_in_bundle = self.special_hashes.remove(&CSSLOT_RESOURCEDIR).is_some();
        if was_in_bundle || sealing.resources.is_some() {
            self.special_hashes.remove(&CSSLOT_INFOSLOT);
        }
        if let Some(hash) = sealing.info {
            self.special_hashes.insert(CSSLOT_INFOSLOT, hash.into());
        }
        if let Some(hash) = sealing.resources {
            self.special_hashes.insert(CSSLOT_RESOURCEDIR, hash.into());
        }
    }

    /// Copies the attributes of the old signature, stopping at the first part that is damaged.
    fn inherit(&mut self, editor: &SliceEditor) -> Result<(), Unreadable> {
        let blobs = locate_blobs(editor.source, editor.image)?;
        self.was_certified = blobs.iter().any(holds_certificate);
        // Constraints are dropped, as by codesign: they name teams and hashes that signing changes.
        for (slot, blob) in &blobs {
            if entitlements::is_entitlements_slot(*slot) {
                self.set_hashed_blob(*slot, editor.source.read(blob.clone())?);
                self.flags = Signature::AD_HOC; // No longer `LINKER_SIGNED`.
            }
        }
        for (_, blob) in blobs.iter().filter(|(slot, _)| holds_directory(*slot)) {
            self.inherit_from_directory(&editor.source.read(blob.clone())?)?;
        }
        Ok(())
    }

    fn inherit_from_directory(&mut self, bytes: &[u8]) -> Result<(), Unreadable> {
        let word = |at| bytes.pread_with::<u32>(at, BE);
        if word(field::MAGIC)? != CSMAGIC_CODEDIRECTORY {
            return Ok(());
        }
        self.flags = word(field::FLAGS)? | Signature::AD_HOC;
        let version = word(field::VERSION)?;
        if version >= CS_SUPPORTSEXECSEG {
            // These flags mirror entitlements, such as the one that allows JIT.
            self.exec_seg_flags |= bytes.pread_with::<u64>(field::EXEC_SEG_FLAGS, BE)?;
        }
        if version >= CS_SUPPORTSRUNTIME {
            self.runtime = Some(word(field::RUNTIME)?);
        }
        let identifier_offset = word(field::IDENT_OFFSET)? as usize;
        let identifier = until_nul(bytes.get(identifier_offset..).unwrap_or_default());
        if !identifier.is_empty() {
            self.identifier = Name::new(identifier);
        }
        // A bundle's Info.plist and CodeResources are not available here, so copy their hashes.
        let hash_offset = word(field::HASH_OFFSET)? as usize;
        for slot in [CSSLOT_INFOSLOT, CSSLOT_RESOURCEDIR] {
            if let Some(hash) = special_hash(bytes, hash_offset, slot)
                && slot <= word(field::N_SPECIAL_SLOTS)?
                && bytes.pread::<u8>(field::HASH_TYPE)? == CS_HASHTYPE_SHA256
            {
                self.special_hashes.insert(slot, hash.to_vec());
            }
        }
        Ok(())
    }

    fn special_slot_count(&self) -> u32 {
        self.special_hashes.keys().last().copied().unwrap_or(0)
    }

    /// The size of the fixed fields in version `CS_SUPPORTSRUNTIME` or `CS_SUPPORTSEXECSEG`.
    fn fields_size(&self) -> u64 {
        if self.runtime.is_some() { 96 } else { 88 }
    }

    fn page_hashes_offset(&self) -> u64 {
        let identifier_size = self.identifier.len() as u64 + 1;
        self.fields_size() + identifier_size + HASH_SIZE * u64::from(self.special_slot_count())
    }
}

/// Reads a special slot, counting backward from the page hashes. An unused slot is all zeros.
fn special_hash(directory: &[u8], page_hashes_offset: usize, slot: u32) -> Option<&[u8]> {
    let start = page_hashes_offset.checked_sub(slot as usize * HASH_SIZE as usize)?;
    let hash = directory.get(start..start + HASH_SIZE as usize)?;
    hash.iter().any(|&byte| byte != 0).then_some(hash)
}
