//! Builds a new ad-hoc code signature, for a slice that is unsigned, has a damaged signature, or
//! must sign its bundle's resource seal.
//!
//! A signature hashes the load commands, and the load commands record the signature's offset and
//! size. Signing therefore takes two steps: [`NewSignature::plan`] computes the offset and size,
//! and after the caller has updated the load commands, [`NewSignature::write`] hashes the pages and
//! appends the signature. The identifier, flags and entitlements of an old signature are carried
//! over as far as they can be read. `signature` describes the format.

use std::collections::BTreeMap;
use std::io;

use scroll::{BE, Pread};
use sha2::{Digest, Sha256};

use super::sign::{NO_CMS, NO_REQUIREMENTS, be_words, superblob};
use super::signature::{self, *};
use super::slice_editor::SliceEditor;
use super::{entitlements, macho_of};
use crate::format::{EditError, is_all_zeros, rejected, until_nul};
use crate::model::macho::{MachO, Segment, Signature};
use crate::model::{Image, Kind, Name, Sealing, Unreadable};
use crate::vfs::{Piece, Source};

/// The first code directory version with the `execSeg` fields.
const CS_SUPPORTSEXECSEG: u32 = 0x2_0400;
/// The size of that version's fixed fields.
const FIELDS_SIZE: u64 = 88;
/// The next version, which adds the `runtime` field.
const CS_SUPPORTSRUNTIME: u32 = 0x2_0500;
const HASH_SIZE: u64 = 32;
const CS_HASHTYPE_SHA256: u8 = 2;
const PAGE_SHIFT: u8 = 12;

/// A signature whose offset and size are known, but whose pages have not been hashed.
pub struct NewSignature {
    /// The signature's offset in the slice. Nothing follows the signature.
    pub start: u64,
    pub size: u64,
    /// `__LINKEDIT`, resized to end with the signature.
    pub linkedit: Segment,
    /// The end of the part of the slice that is kept.
    content_end: u64,
    info: SignatureInfo,
}

/// The contents of a signature other than its page hashes.
#[derive(Default)]
struct SignatureInfo {
    identifier: Name,
    flags: u32,
    /// `execSegBase`, `execSegLimit` and `execSegFlags`.
    executable: [u64; 3],
    /// The SDK version whose rules the hardened runtime applies.
    runtime: Option<u32>,
    /// Requirements, entitlements and the empty CMS wrapper, by slot.
    blobs: BTreeMap<u32, Vec<u8>>,
    special_hashes: BTreeMap<u32, Vec<u8>>,
    /// Whether the old signature was made with a certificate.
    was_certified: bool,
}

impl NewSignature {
    /// Computes the signature's offset and size. `leaf`, the file name, is the default identifier.
    pub fn plan(
        editor: &SliceEditor,
        image: &Image,
        leaf: &[u8],
        sealing: Option<&Sealing>,
    ) -> Result<Self, EditError> {
        let macho = macho_of(image);
        let (Some(text), Some(linkedit)) = (macho.segment("__TEXT"), macho.segment("__LINKEDIT"))
        else {
            return Err(unsignable("it has no __TEXT or no __LINKEDIT segment"));
        };
        let (linkedits, others): (Vec<_>, Vec<_>) =
            macho.segments.iter().partition(|s| s.name == linkedit.name);
        let has_later_segment = others.iter().any(|other| {
            other.offset + other.file_size > linkedit.offset || other.address > linkedit.address
        });
        if linkedits.len() > 1 || has_later_segment {
            return Err(unsignable("__LINKEDIT is not its last segment"));
        }
        let is_main = image.kind == Kind::Executable;
        let mut info = SignatureInfo {
            identifier: Name::new(until_nul(leaf)),
            // Apple's tools re-sign a linker-signed file automatically when they change it.
            flags: Signature::AD_HOC | Signature::LINKER_SIGNED,
            executable: [text.offset, text.file_size, is_main.into()],
            ..SignatureInfo::default()
        };
        if let Err(error @ Unreadable::Io(_)) = info.inherit(editor, macho) {
            return Err(error.into());
        }
        if macho.claims_restricted_entitlements() {
            info.drop_restricted_entitlements()?;
        }
        if let Some(sealing) = sealing {
            info.seal(sealing);
        }
        let content_end = content_end(editor, macho, linkedit)?;
        let start = content_end.next_multiple_of(16);
        // Each blob has an 8-byte index entry.
        let blobs: u64 = info.blobs.values().map(|blob| 8 + blob.len() as u64).sum();
        let directory = info.hashes_offset() + HASH_SIZE * start.div_ceil(1 << PAGE_SHIFT);
        // The superblob's header and the code directory's index entry take 20 bytes.
        let size = (20 + directory + blobs).next_multiple_of(16);
        let file_size = u64::from(to_u32(start + size)?) - linkedit.offset;
        const LARGEST_PAGE: u64 = 16 << 10;
        let memory_size = linkedit
            .memory_size
            .max(file_size.next_multiple_of(LARGEST_PAGE));
        let linkedit = Segment {
            file_size,
            memory_size,
            ..linkedit.clone()
        };
        Ok(Self {
            start,
            size,
            linkedit,
            content_end,
            info,
        })
    }

    /// Hashes the slice and appends the signature. Returns whether the old signature had a
    /// certificate.
    pub fn write(self, editor: &mut SliceEditor) -> Result<bool, EditError> {
        let padding = Piece::zeros(self.start - self.content_end);
        editor.replace(self.content_end..editor.len(), [padding]);
        let directory = self.info.directory(editor, self.start, PAGE_SHIFT)?;
        let blobs = std::iter::once((0, directory)).chain(self.info.blobs);
        let blobs = blobs.map(|(slot, blob)| (slot, Piece::New(blob.into()).into()));
        let mut packed = superblob(&Vec::from_iter(blobs));
        packed.push(Piece::zeros(self.size - packed.len()));
        editor.replace(self.start..self.start, packed.slice(0..packed.len()));
        Ok(self.info.was_certified)
    }
}

/// Returns the files in `_CodeSignature` that sign a bundle whose main file is not a Mach-O file.
pub fn detached_signature(
    main: &dyn Source,
    sealing: &Sealing,
) -> Result<[(&'static str, Vec<u8>); 3], EditError> {
    let mut info = SignatureInfo {
        flags: Signature::AD_HOC | Signature::LINKER_SIGNED,
        ..SignatureInfo::default()
    };
    info.seal(sealing);
    let directory = info.directory(main, to_u32(main.len())?.into(), 0)?;
    Ok([
        ("CodeDirectory", directory),
        ("CodeRequirements", be_words(&NO_REQUIREMENTS)),
        ("CodeSignature", Vec::new()),
    ])
}

/// Where `__LINKEDIT` ends without its old signature.
fn content_end(editor: &SliceEditor, macho: &MachO, linkedit: &Segment) -> Result<u64, EditError> {
    let (tables, end) = (&macho.tables, linkedit.offset + linkedit.file_size);
    let old = &tables.signature;
    let others = [
        &tables.binds,
        &tables.lazy_binds,
        &tables.chained_fixups,
        &tables.exports,
        &tables.symbols,
        &tables.strings,
    ];
    let tables_end = others
        .iter()
        .filter(|table| !table.is_empty())
        .fold(linkedit.offset, |end, t| end.max(t.end));
    if tables_end > end {
        return Err(unsignable("its tables reach past __LINKEDIT"));
    }
    // A damaged LC_CODE_SIGNATURE may point anywhere, so the range that it names is reused only if
    // it is clearly the end of `__LINKEDIT`.
    let is_tail = !old.is_empty() && (tables_end..=end).contains(&old.start) && old.end >= end;
    let known_end = if is_tail && old.end <= editor.len() {
        old.end
    } else {
        end
    };
    if !is_all_zeros(editor, known_end..editor.len())? {
        return Err(unsignable("data has been appended to it"));
    }
    Ok(if is_tail { old.start } else { end })
}

impl SignatureInfo {
    /// Builds a code directory for the first `limit` bytes of `code`. If `page_shift` is 0, they
    /// are hashed as a single page.
    fn directory(&self, code: &dyn Source, limit: u64, page_shift: u8) -> io::Result<Vec<u8>> {
        let page_size = if page_shift == 0 {
            limit.max(1)
        } else {
            1 << page_shift
        };
        let (pages, hashes) = (limit.div_ceil(page_size), self.hashes_offset());
        let version = match self.runtime {
            Some(_) => CS_SUPPORTSRUNTIME,
            None => CS_SUPPORTSEXECSEG,
        };
        let mut bytes = be_words(&[
            CSMAGIC_CODEDIRECTORY,
            (hashes + pages * HASH_SIZE) as u32, // length
            version,
            self.flags,
            hashes as u32,             // hashOffset
            self.fields_size() as u32, // identOffset
            self.special_slots(),      // nSpecialSlots
            pages as u32,              // nCodeSlots
            limit as u32,              // codeLimit
        ]);
        // hashSize, hashType, platform, pageSize
        bytes.extend([HASH_SIZE as u8, CS_HASHTYPE_SHA256, 0, page_shift]);
        // No scatter list, no team, and no 64-bit code limit.
        bytes.resize(64, 0);
        bytes.extend(self.executable.iter().flat_map(|field| field.to_be_bytes()));
        if let Some(runtime) = self.runtime {
            bytes.extend(be_words(&[runtime, 0]));
        }
        bytes.extend(self.identifier.iter().chain(&[0]));
        for slot in (1..=self.special_slots()).rev() {
            let hash = self.special_hashes.get(&slot);
            bytes.extend(hash.map_or(&[0; HASH_SIZE as usize][..], Vec::as_slice));
        }
        for start in (0..limit).step_by(page_size as usize) {
            let page = code.read(start..limit.min(start + page_size))?;
            bytes.extend(Sha256::digest(page));
        }
        Ok(bytes)
    }

    fn set_blob(&mut self, slot: u32, blob: Vec<u8>) {
        self.special_hashes
            .insert(slot, Sha256::digest(&blob).to_vec());
        self.blobs.insert(slot, blob);
    }

    fn drop_restricted_entitlements(&mut self) -> Result<(), EditError> {
        for (slot, blob) in self.blobs.clone() {
            if entitlements::is_entitlements_slot(slot) {
                self.set_blob(slot, entitlements::without_restricted(slot, &blob)?);
            }
        }
        Ok(())
    }

    /// Binds the signature to a bundle, as `codesign --sign -` would. An existing identifier is
    /// kept, unless it is the linker's, which is only a file name.
    fn seal(&mut self, sealing: &Sealing) {
        if self.flags & Signature::LINKER_SIGNED != 0 {
            self.identifier = Name::new(until_nul(&sealing.identifier));
            self.flags &= !Signature::LINKER_SIGNED;
        }
        self.set_blob(CSSLOT_REQUIREMENTS, be_words(&NO_REQUIREMENTS));
        self.blobs.insert(CSSLOT_SIGNATURESLOT, be_words(&NO_CMS));
        // A standalone tool may embed its Info.plist in a section, and then keeps that hash. A tool
        // that was copied out of a bundle must drop the hashes of that bundle's files.
        let had_seal = self.special_hashes.remove(&CSSLOT_RESOURCEDIR).is_some();
        if had_seal || sealing.resources.is_some() {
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
    fn inherit(&mut self, editor: &SliceEditor, macho: &MachO) -> Result<(), Unreadable> {
        let blobs =
            signature::locate_blobs(editor.source, &editor.original, &macho.tables.signature)?;
        self.was_certified = blobs
            .iter()
            .any(|(slot, blob)| *slot == CSSLOT_SIGNATURESLOT && blob.end - blob.start > 8);
        // Constraints are dropped, as by codesign: they name teams and hashes that signing changes.
        for (slot, blob) in &blobs {
            if entitlements::is_entitlements_slot(*slot) {
                self.set_blob(*slot, editor.source.read(blob.clone())?);
                self.flags = Signature::AD_HOC;
            }
        }
        for (slot, blob) in &blobs {
            if signature::holds_directory(*slot) {
                self.inherit_from_directory(&editor.source.read(blob.clone())?)?;
            }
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
            self.executable[2] |= bytes.pread_with::<u64>(field::EXEC_SEG_FLAGS, BE)?;
        }
        if version >= CS_SUPPORTSRUNTIME {
            self.runtime = Some(word(field::RUNTIME)?);
        }
        let identifier_offset = word(field::IDENT_OFFSET)? as usize;
        let identifier = until_nul(bytes.get(identifier_offset..).unwrap_or_default());
        if !identifier.is_empty() {
            self.identifier = Name::new(identifier);
        }
        // A bundle's Info.plist and CodeResources are not available here, so their hashes are
        // copied.
        let (hashes, hash_size) = (word(field::HASH_OFFSET)? as usize, HASH_SIZE as usize);
        for slot in [CSSLOT_INFOSLOT, CSSLOT_RESOURCEDIR] {
            if let Some(start) = hashes.checked_sub(slot as usize * hash_size)
                && let Some(hash) = bytes.get(start..start + hash_size)
                && hash.iter().any(|&byte| byte != 0)
                && slot <= word(field::N_SPECIAL_SLOTS)?
                && bytes.pread::<u8>(field::HASH_TYPE)? == CS_HASHTYPE_SHA256
            {
                self.special_hashes.insert(slot, hash.to_vec());
            }
        }
        Ok(())
    }

    fn special_slots(&self) -> u32 {
        self.special_hashes.keys().last().copied().unwrap_or(0)
    }

    fn fields_size(&self) -> u64 {
        FIELDS_SIZE + self.runtime.map_or(0, |_| 8)
    }

    /// The offset of page 0's hash in the code directory.
    fn hashes_offset(&self) -> u64 {
        let identifier_size = self.identifier.len() as u64 + 1;
        self.fields_size() + identifier_size + HASH_SIZE * u64::from(self.special_slots())
    }
}

fn unsignable(why: &str) -> EditError {
    rejected(format!(
        "a code signature must be at the end of the file, but {why}"
    ))
}

/// Converts an offset or size for a 32-bit field.
pub fn to_u32(value: u64) -> Result<u32, EditError> {
    value
        .try_into()
        .map_err(|_| rejected("a code signature would make it larger than 4 GiB"))
}
