//! Updates an existing code signature in place, without moving or resizing it.
//!
//! After an edit, only the hashes of the changed pages are recomputed, so the cost does not depend
//! on the size of the file. A certificate's signature cannot be recomputed, so it is converted to
//! an ad-hoc signature.
//!
//! A signature consists of *blobs* in numbered *slots*. Its *code directories* are the blobs that
//! hold hashes: of each page, and in their *special slots* of the other blobs (see `signature`).

use std::collections::BTreeMap;
use std::ops::Range;

use object::macho::{CSMAGIC_BLOBWRAPPER, CSMAGIC_EMBEDDED_SIGNATURE, CSMAGIC_REQUIREMENTS};

use super::code_directory::{CodeDirectory, field};
use super::signature::*;
use super::slice_editor::SliceEditor;
use super::{constraints, entitlements, macho_of};
use crate::format::{EditError, rejected};
use crate::model::macho::Signature;
use crate::vfs::{Piece, Rewrite, Source};

/// An empty requirements blob: the magic number, the size, and a count of 0.
pub const NO_REQUIREMENTS: [u32; 3] = [CSMAGIC_REQUIREMENTS, 12, 0];
/// An empty CMS blob, which is where a certificate's signature would be.
pub const NO_CMS: [u32; 2] = [CSMAGIC_BLOBWRAPPER, 8];

/// Recomputes the hashes of the pages that overlap `range` of the slice, in every code directory.
pub fn rehash_pages(
    editor: &mut SliceEditor,
    layout: &SignatureLayout,
    range: &Range<u64>,
) -> Result<(), EditError> {
    for directory in &layout.directories {
        let end = directory.pages_spanning(range.end);
        let first = end.min(range.start / directory.page_size);
        let mut hashes = Vec::new();
        for page in first..end {
            hashes.extend(directory.digest(&editor.read(directory.page(page))?));
        }
        editor.patch_in_file(directory.page_hash_at(first), &hashes)?;
    }
    Ok(())
}

/// Recomputes the hashes of all pages and embedded blobs. The hashes of a bundle's `Info.plist` and
/// `CodeResources`, which are separate files, are kept.
pub fn rehash_all(editor: &mut SliceEditor, layout: &SignatureLayout) -> Result<(), EditError> {
    for (slot, blob) in &layout.blobs {
        if (CSSLOT_INFOSLOT..CSSLOT_ALTERNATE_CODEDIRECTORIES).contains(slot) {
            let bytes = editor.source.read(blob.clone())?;
            rehash_blob(editor, layout, *slot, Some(&bytes))?;
        }
    }
    for slot in EMBEDDED_SLOTS {
        if layout.blob(slot).is_none() {
            rehash_blob(editor, layout, slot, None)?;
        }
    }
    rehash_pages(editor, layout, &(0..editor.len()))
}

/// Turns off the hardened runtime and library validation.
pub fn unharden(editor: &mut SliceEditor, layout: &mut SignatureLayout) -> Result<(), EditError> {
    for directory in &mut layout.directories {
        directory.flags &= !(Signature::HARDENED_RUNTIME | Signature::LIBRARY_VALIDATION);
        let at = directory.blob.start + field::FLAGS as u64;
        editor.patch_in_file(at, &directory.flags.to_be_bytes())?;
    }
    Ok(())
}

/// Stores the hash of `blob` in its special slot, in every code directory that has the slot. `None`
/// marks the slot as unused.
fn rehash_blob(
    editor: &mut SliceEditor,
    layout: &SignatureLayout,
    slot: u32,
    blob: Option<&[u8]>,
) -> Result<(), EditError> {
    for directory in &layout.directories {
        if let Some(at) = directory.special_hash_at(slot) {
            let hash = match blob {
                Some(blob) => directory.digest(blob),
                None => vec![0; directory.hash_size as usize],
            };
            editor.patch_in_file(at, &hash)?;
        }
    }
    Ok(())
}

/// Converts a signature to an ad-hoc one.
///
/// The CMS blob signs the code directories, so any change to them invalidates it. It is removed,
/// along with all that depends on a certificate: the team ID, the requirements, the constraints,
/// the notarization ticket and the restricted entitlements.
pub fn make_ad_hoc(editor: &mut SliceEditor, layout: &SignatureLayout) -> Result<(), EditError> {
    for directory in &layout.directories {
        mark_ad_hoc(editor, directory)?;
    }
    let claims_restricted = macho_of(editor.image).claims_restricted_entitlements();
    let mut replaced = BTreeMap::new();
    for (slot, blob) in &layout.blobs {
        let new = match *slot {
            // The old requirements name the certificate, which ad-hoc code could never satisfy.
            CSSLOT_REQUIREMENTS if layout.is_certified() => be_words(&NO_REQUIREMENTS),
            CSSLOT_SIGNATURESLOT => be_words(&NO_CMS),
            _ if constraints::in_slot(*slot).is_some() => {
                rehash_blob(editor, layout, *slot, None)?;
                continue;
            }
            _ if claims_restricted && entitlements::is_entitlements_slot(*slot) => {
                entitlements::without_restricted(*slot, &editor.source.read(blob.clone())?)?
            }
            _ => continue,
        };
        rehash_blob(editor, layout, *slot, Some(&new))?;
        replaced.insert(*slot, new);
    }
    // The code directories are final now, so the blobs can be packed together.
    let mut blobs = Vec::new();
    for (slot, blob) in &layout.blobs {
        // The slots above the CMS blob hold the notarization ticket.
        if *slot > CSSLOT_SIGNATURESLOT || constraints::in_slot(*slot).is_some() {
            continue;
        }
        let content = match replaced.remove(slot) {
            Some(new) => Piece::New(new.into()).into(),
            None => editor.pieces(editor.range_in_slice(blob)).collect(),
        };
        blobs.push((*slot, content));
    }
    let mut packed = superblob(&blobs);
    let reserved = editor.range_in_slice(&layout.range);
    let spare = (reserved.end - reserved.start).checked_sub(packed.len());
    let spare = spare.ok_or_else(|| {
        rejected("the updated code signature does not fit in the space reserved for it")
    })?;
    packed.push(Piece::zeros(spare));
    editor.replace(reserved, packed.slice(0..packed.len()));
    Ok(())
}

/// Sets the ad-hoc flag of a code directory, and erases its platform and team ID.
fn mark_ad_hoc(editor: &mut SliceEditor, directory: &CodeDirectory) -> Result<(), EditError> {
    let (start, flags) = (directory.blob.start, directory.flags | Signature::AD_HOC);
    editor.patch_in_file(start + field::FLAGS as u64, &flags.to_be_bytes())?;
    // Only code signed with Apple's certificate can be a platform binary.
    editor.patch_in_file(start + field::PLATFORM as u64, &[0])?;
    if let Some(team_at) = directory.team_at.filter(|&at| at < directory.blob.end) {
        editor.patch_in_file(start + field::TEAM_OFFSET as u64, &[0; 4])?;
        let size = directory.string(editor.source, team_at)?.len();
        editor.patch_in_file(team_at, &vec![0; size])?;
    }
    Ok(())
}

/// Builds a `CS_SuperBlob`: an index of slots and offsets, then the blobs with no gaps.
pub fn superblob(blobs: &[(u32, Rewrite)]) -> Rewrite {
    let mut index = Vec::new();
    let mut end = SUPERBLOB_HEADER_SIZE + INDEX_ENTRY_SIZE * blobs.len() as u64;
    for (slot, blob) in blobs {
        index.extend([*slot, end as u32]);
        end += blob.len();
    }
    let header = [CSMAGIC_EMBEDDED_SIGNATURE, end as u32, blobs.len() as u32];
    let start = Piece::New([be_words(&header), be_words(&index)].concat().into());
    let content = blobs.iter().flat_map(|(_, blob)| blob.slice(0..blob.len()));
    std::iter::once(start).chain(content).collect()
}

/// Encodes 32-bit integers as big-endian bytes.
pub fn be_words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}
