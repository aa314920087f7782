//! An ad-hoc signature made from nothing, for a slice that has none or a damaged one, or that seals a bundle.

use std::collections::BTreeMap;
use std::io;

use scroll::{BE, Pread};
use sha2::{Digest, Sha256};

use super::draft::{Draft, is_blank, zeros};
use super::entitlements;
use super::sign::{NO_CMS, NO_REQUIREMENTS, superblob, words};
use super::signature::{
    self, DIRECTORY_MAGIC, SLOT_CMS, SLOT_INFO, SLOT_REQUIREMENTS, SLOT_RESOURCES,
};
use crate::format::{EditError, until_nul};
use crate::model::macho::{MachO, Segment, Signature};
use crate::model::{Image, Kind, Name, Sealing, Unreadable};
use crate::vfs::{Piece, Rewrite, Source};

/// The first version that names the executable segment, and the size of its fields.
const VERSION: u32 = 0x2_0400;
const FIELDS_SIZE: u64 = 88;
/// The next, which adds the version of the hardened runtime.
const RUNTIME_VERSION: u32 = 0x2_0500;
const HASH_SIZE: u64 = 32;
const HASH_TYPE_SHA256: u8 = 2;
const PAGE_SHIFT: u8 = 12;

pub struct NewSignature {
    /// Where it goes in the slice, of which it is the end.
    pub start: u64,
    pub size: u64,
    /// The segment as it has to be to hold it.
    pub linkedit: Segment,
    /// The end of what is kept of the slice.
    content_end: u64,
    identity: Identity,
}

/// What a signature says beyond its page hashes.
#[derive(Default)]
struct Identity {
    identifier: Name,
    flags: u32,
    /// The executable segment's offset, size and flags.
    executable: [u64; 3],
    /// The SDK whose rules the hardened runtime applies.
    runtime: Option<u32>,
    /// Requirements, entitlements and the empty CMS wrapper, by slot.
    blobs: BTreeMap<u32, Vec<u8>>,
    special_hashes: BTreeMap<u32, Vec<u8>>,
    was_certified: bool,
}

impl NewSignature {
    /// Settles place and size, which the load commands have to state before they can be hashed.
    pub fn plan(
        draft: &Draft,
        image: &Image,
        leaf: &[u8],
        sealing: Option<&Sealing>,
    ) -> Result<Self, EditError> {
        let macho = image.macho().expect("only Mach-O is signed");
        let named = |name: &str| macho.segments.iter().find(|segment| segment.name == name);
        let (Some(text), Some(linkedit)) = (named("__TEXT"), named("__LINKEDIT")) else {
            return Err(unsignable("it lacks __TEXT or __LINKEDIT"));
        };
        let follows = |other: &Segment| {
            other.name != linkedit.name
                && (other.offset + other.file_size > linkedit.offset
                    || other.address > linkedit.address)
        };
        let is_repeated = macho
            .segments
            .iter()
            .filter(|segment| segment.name == linkedit.name)
            .count()
            > 1;
        if is_repeated || macho.segments.iter().any(follows) {
            return Err(unsignable("__LINKEDIT is not its last segment"));
        }
        let mut identity = Identity {
            identifier: Name::new(until_nul(leaf)),
            // As the linker marks its own, so that Apple's tools renew it when they change the file.
            flags: Signature::AD_HOC | Signature::LINKER_SIGNED,
            executable: [
                text.offset,
                text.file_size,
                u64::from(image.kind == Kind::Executable),
            ],
            ..Identity::default()
        };
        if let Err(error @ Unreadable::Io(_)) = identity.salvage(draft, macho) {
            return Err(error.into());
        }
        if macho.claims_restricted_entitlements() {
            identity.drop_restricted_entitlements()?;
        }
        if let Some(sealing) = sealing {
            identity.seal(sealing);
        }
        let content_end = content_end(draft, macho, linkedit)?;
        let start = content_end.next_multiple_of(16);
        let blobs: u64 = identity
            .blobs
            .values()
            .map(|blob| 8 + blob.len() as u64)
            .sum();
        let directory = identity.hashes_offset() + HASH_SIZE * start.div_ceil(1 << PAGE_SHIFT);
        let size = (20 + directory + blobs).next_multiple_of(16);
        let file_size = u64::from(narrow(start + size)?) - linkedit.offset;
        let memory_size = linkedit.memory_size.max(file_size.next_multiple_of(0x4000));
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
            identity,
        })
    }

    /// Says whether the signature that it replaces had a certificate.
    pub fn write(self, draft: &mut Draft) -> Result<bool, EditError> {
        draft.replace(
            self.content_end..draft.len(),
            [zeros(self.start - self.content_end)],
        );
        let blobs = std::iter::once((0, self.identity.directory(draft, self.start, PAGE_SHIFT)?))
            .chain(self.identity.blobs);
        let blobs: Vec<_> = blobs
            .map(|(slot, blob)| (slot, Rewrite::from_iter([Piece::New(blob.into())])))
            .collect();
        let packed = superblob(&blobs);
        draft.replace(
            self.start..self.start,
            packed
                .slice(0..packed.len())
                .chain([zeros(self.size - packed.len())]),
        );
        Ok(self.identity.was_certified)
    }
}

/// The files in `_CodeSignature` that sign a bundle whose main file is no binary.
pub fn detached_signature(
    main: &dyn Source,
    sealing: &Sealing,
) -> Result<[(&'static str, Vec<u8>); 3], EditError> {
    let mut identity = Identity {
        flags: Signature::AD_HOC | Signature::LINKER_SIGNED,
        ..Identity::default()
    };
    identity.seal(sealing);
    Ok([
        (
            "CodeDirectory",
            identity.directory(main, narrow(main.len())?.into(), 0)?,
        ),
        ("CodeRequirements", words(&NO_REQUIREMENTS)),
        ("CodeSignature", Vec::new()),
    ])
}

/// Where `__LINKEDIT` ends without its old signature.
fn content_end(draft: &Draft, macho: &MachO, linkedit: &Segment) -> Result<u64, EditError> {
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
    // A damaged command may point anywhere, so the old place is given up only if it is plainly the tail.
    let is_tail = !old.is_empty() && (tables_end..=end).contains(&old.start) && old.end >= end;
    let known_end = if is_tail && old.end <= draft.len() {
        old.end
    } else {
        end
    };
    if !is_blank(draft, known_end..draft.len())? {
        return Err(unsignable("data has been appended to it"));
    }
    Ok(if is_tail { old.start } else { end })
}

impl Identity {
    /// Signs the first `limit` bytes of `code`. With a `page_shift` of 0 they are one page.
    fn directory(&self, code: &dyn Source, limit: u64, page_shift: u8) -> io::Result<Vec<u8>> {
        let page_size = if page_shift == 0 {
            limit.max(1)
        } else {
            1 << page_shift
        };
        let (pages, hashes) = (limit.div_ceil(page_size), self.hashes_offset());
        let mut bytes = words(&[
            DIRECTORY_MAGIC,
            (hashes + pages * HASH_SIZE) as u32,
            self.runtime.map_or(VERSION, |_| RUNTIME_VERSION),
            self.flags,
            hashes as u32,
            self.fields_size() as u32,
            self.special_slots(),
            pages as u32,
            limit as u32,
        ]);
        bytes.extend([HASH_SIZE as u8, HASH_TYPE_SHA256, 0, page_shift]);
        // No scatter list, no team, and no 64-bit code limit.
        bytes.resize(64, 0);
        bytes.extend(self.executable.iter().flat_map(|field| field.to_be_bytes()));
        bytes.extend(
            self.runtime
                .iter()
                .flat_map(|&version| words(&[version, 0])),
        );
        bytes.extend(self.identifier.iter().chain(&[0]));
        for slot in (1..=self.special_slots()).rev() {
            let hash = self.special_hashes.get(&slot);
            bytes.extend(hash.map_or(&[0; HASH_SIZE as usize][..], Vec::as_slice));
        }
        for start in (0..limit).step_by(page_size as usize) {
            bytes.extend(Sha256::digest(
                code.read(start..limit.min(start + page_size))?,
            ));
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
            if entitlements::is_listed_in(slot) {
                self.set_blob(slot, entitlements::without_restricted(slot, &blob)?);
            }
        }
        Ok(())
    }

    /// Makes it what `codesign --sign -` would. Only the linker's identifier, which is a file name, gives way.
    fn seal(&mut self, sealing: &Sealing) {
        if self.flags & Signature::LINKER_SIGNED != 0 {
            self.identifier = Name::new(until_nul(&sealing.identifier));
            self.flags &= !Signature::LINKER_SIGNED;
        }
        self.set_blob(SLOT_REQUIREMENTS, words(&NO_REQUIREMENTS));
        self.blobs.insert(SLOT_CMS, words(&NO_CMS));
        // A tool outside a bundle may have its Info.plist in a section, whose hash stays.
        // One that has left its bundle must stop signing that bundle's files.
        let had_seal = self.special_hashes.remove(&SLOT_RESOURCES).is_some();
        if had_seal || sealing.resources.is_some() {
            self.special_hashes.remove(&SLOT_INFO);
        }
        for (slot, hash) in [
            (SLOT_INFO, sealing.info),
            (SLOT_RESOURCES, sealing.resources),
        ] {
            self.special_hashes
                .extend(hash.map(|hash| (slot, hash.to_vec())));
        }
    }

    /// Takes over what can still be read of a damaged signature, up to the first part that cannot.
    fn salvage(&mut self, draft: &Draft, macho: &MachO) -> Result<(), Unreadable> {
        let blobs =
            signature::locate_blobs(draft.source, &draft.original, &macho.tables.signature)?;
        self.was_certified = blobs
            .iter()
            .any(|(slot, blob)| *slot == SLOT_CMS && blob.end - blob.start > 8);
        // Constraints go, as with codesign: they name teams and hashes that signing changes.
        for (slot, blob) in blobs
            .iter()
            .filter(|(slot, _)| entitlements::is_listed_in(*slot))
        {
            self.set_blob(*slot, draft.source.read(blob.clone())?);
            self.flags = Signature::AD_HOC;
        }
        for (_, blob) in blobs
            .iter()
            .filter(|(slot, _)| signature::holds_directory(*slot))
        {
            let bytes = draft.source.read(blob.clone())?;
            let word = |at| bytes.pread_with::<u32>(at, BE);
            if word(0)? != DIRECTORY_MAGIC {
                continue;
            }
            self.flags = word(12)? | Signature::AD_HOC;
            if word(8)? >= VERSION {
                // They repeat entitlements such as the right to JIT.
                self.executable[2] |= bytes.pread_with::<u64>(80, BE)?;
            }
            if word(8)? >= RUNTIME_VERSION {
                self.runtime = Some(word(88)?);
            }
            let identifier = until_nul(bytes.get(word(20)? as usize..).unwrap_or_default());
            if !identifier.is_empty() {
                self.identifier = Name::new(identifier);
            }
            // A bundle's Info.plist and CodeResources, which are not here to be hashed again.
            for slot in [SLOT_INFO, SLOT_RESOURCES] {
                let start = (word(16)? as usize).checked_sub(slot as usize * HASH_SIZE as usize);
                let hash = start.and_then(|start| bytes.get(start..start + HASH_SIZE as usize));
                if let Some(hash) = hash
                    && hash.iter().any(|&byte| byte != 0)
                    && slot <= word(24)?
                    && bytes.pread::<u8>(37)? == HASH_TYPE_SHA256
                {
                    self.special_hashes.insert(slot, hash.to_vec());
                }
            }
        }
        Ok(())
    }

    fn special_slots(&self) -> u32 {
        self.special_hashes
            .last_key_value()
            .map_or(0, |(slot, _)| *slot)
    }

    fn fields_size(&self) -> u64 {
        FIELDS_SIZE + self.runtime.map_or(0, |_| 8)
    }

    fn hashes_offset(&self) -> u64 {
        self.fields_size()
            + self.identifier.len() as u64
            + 1
            + HASH_SIZE * u64::from(self.special_slots())
    }
}

fn unsignable(why: &str) -> EditError {
    EditError::Refused(format!("a signature has to end the file, and {why}"))
}

pub fn narrow(value: u64) -> Result<u32, EditError> {
    value
        .try_into()
        .map_err(|_| EditError::Refused("a signature would take it past 4 GiB".into()))
}
