//! Keeping an existing signature valid. It stays where it is and as large as it is.

use std::collections::BTreeMap;
use std::ops::Range;

use super::draft::{Draft, zeros};
use super::signature::{
    Directory, EMBEDDED_SLOTS, Layout, SLOT_CMS, SLOT_REQUIREMENTS, SUPERBLOB_MAGIC,
};
use super::{constraints, entitlements};
use crate::format::EditError;
use crate::model::macho::Signature;
use crate::vfs::{Piece, Rewrite, Source};

/// A set of no requirements.
pub const NO_REQUIREMENTS: [u32; 3] = [0xfade_0c01, 12, 0];
/// The wrapper of a CMS signature, with nothing in it.
pub const NO_CMS: [u32; 2] = [0xfade_0b01, 8];

/// Renews the hashes of the pages that hold a part of the slice.
pub fn renew_pages(draft: &mut Draft, layout: &Layout, part: &Range<u64>) -> Result<(), EditError> {
    let mut directories = layout.directories.iter();
    directories.try_for_each(|directory| rehash_pages(draft, directory, part))
}

/// Renews every hash of something in the slice. Those of a bundle's `Info.plist` and resources stay.
pub fn renew_all(draft: &mut Draft, layout: &Layout) -> Result<(), EditError> {
    for (slot, blob) in layout
        .blobs
        .iter()
        .filter(|(slot, _)| (1..0x1000).contains(slot))
    {
        let bytes = draft.source.read(blob.clone())?;
        rehash_blob(draft, layout, *slot, &bytes)?;
    }
    for slot in EMBEDDED_SLOTS {
        if layout.blob(slot).is_none() {
            clear_hash(draft, layout, slot)?;
        }
    }
    renew_pages(draft, layout, &(0..draft.len()))
}

pub fn unharden(draft: &mut Draft, layout: &mut Layout) -> Result<(), EditError> {
    for directory in &mut layout.directories {
        directory.flags &= !(Signature::HARDENED_RUNTIME | Signature::LIBRARY_VALIDATION);
        draft.patch(
            draft.local(directory.blob.start) + 12,
            &directory.flags.to_be_bytes(),
        )?;
    }
    Ok(())
}

fn rehash_pages(
    draft: &mut Draft,
    directory: &Directory,
    part: &Range<u64>,
) -> Result<(), EditError> {
    let end = directory.pages_spanning(part.end);
    let first = end.min(part.start / directory.page_size);
    let mut hashes = Vec::new();
    for page in first..end {
        hashes.extend(directory.digest(&draft.read(directory.page(page))?));
    }
    let at = directory.hashes + first * directory.hash_size;
    Ok(draft.patch(draft.local(at), &hashes)?)
}

fn rehash_blob(
    draft: &mut Draft,
    layout: &Layout,
    slot: u32,
    blob: &[u8],
) -> Result<(), EditError> {
    for directory in &layout.directories {
        if let Some(at) = directory.special_hash_at(slot) {
            draft.patch(draft.local(at), &directory.digest(blob))?;
        }
    }
    Ok(())
}

/// Marks a special slot as unused.
fn clear_hash(draft: &mut Draft, layout: &Layout, slot: u32) -> Result<(), EditError> {
    for directory in &layout.directories {
        if let Some(at) = directory.special_hash_at(slot) {
            draft.patch(draft.local(at), &vec![0; directory.hash_size as usize])?;
        }
    }
    Ok(())
}

/// The CMS blob signs the directories, so any change to them voids it. What is left has to be an ad-hoc signature,
/// without its constraints and the restricted entitlements that it may claim.
pub fn make_ad_hoc(
    draft: &mut Draft,
    layout: &Layout,
    claims_restricted: bool,
) -> Result<(), EditError> {
    for directory in &layout.directories {
        let start = draft.local(directory.blob.start);
        draft.patch(
            start + 12,
            &(directory.flags | Signature::AD_HOC).to_be_bytes(),
        )?;
        // Only Apple's certificate makes code part of the platform.
        draft.patch(start + 38, &[0])?;
        if let Some(team) = directory.team.filter(|&team| team < directory.blob.end) {
            draft.patch(start + 48, &[0; 4])?;
            let size = directory.string(draft.source, team)?.len();
            draft.patch(draft.local(team), &vec![0; size])?;
        }
    }
    let mut replaced = BTreeMap::new();
    for (slot, blob) in &layout.blobs {
        let new = match *slot {
            // The old requirements name the certificate, which ad-hoc code could never satisfy.
            SLOT_REQUIREMENTS if layout.is_certified() => words(&NO_REQUIREMENTS),
            SLOT_CMS => words(&NO_CMS),
            _ if constraints::in_slot(*slot).is_some() => {
                clear_hash(draft, layout, *slot)?;
                continue;
            }
            _ if claims_restricted && entitlements::is_listed_in(*slot) => {
                entitlements::without_restricted(*slot, &draft.source.read(blob.clone())?)?
            }
            _ => continue,
        };
        rehash_blob(draft, layout, *slot, &new)?;
        replaced.insert(*slot, Rewrite::from_iter([Piece::New(new.into())]));
    }
    let in_slice = |range: &Range<u64>| draft.local(range.start)..draft.local(range.end);
    // A notarisation ticket, which follows the CMS blob, is as void as the certificate.
    let kept = layout
        .blobs
        .iter()
        .filter(|(slot, _)| *slot <= SLOT_CMS && constraints::in_slot(*slot).is_none());
    let blobs = kept.map(|(slot, blob)| {
        let old = || draft.pieces(in_slice(blob)).collect();
        (*slot, replaced.remove(slot).unwrap_or_else(old))
    });
    let mut packed = superblob(&blobs.collect::<Vec<_>>());
    let place = in_slice(&layout.place);
    let spare = (place.end - place.start).checked_sub(packed.len());
    packed.push(zeros(spare.ok_or_else(|| {
        EditError::Refused("its signature has no room for the change".into())
    })?));
    draft.replace(place, packed.slice(0..packed.len()));
    Ok(())
}

/// An index, then the blobs with no gap between them.
pub fn superblob(blobs: &[(u32, Rewrite)]) -> Rewrite {
    let mut index = vec![SUPERBLOB_MAGIC, 0, blobs.len() as u32];
    let mut end = 12 + 8 * blobs.len() as u64;
    for (slot, blob) in blobs {
        index.extend([*slot, end as u32]);
        end += blob.len();
    }
    index[1] = end as u32;
    let content = blobs.iter().flat_map(|(_, blob)| blob.slice(0..blob.len()));
    std::iter::once(Piece::New(words(&index).into()))
        .chain(content)
        .collect()
}

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}
