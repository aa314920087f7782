//! Builds a new ad-hoc code signature, for a slice that is unsigned, has a damaged signature, or
//! must sign its bundle's resource seal.
//!
//! A signature hashes the load commands, and the load commands record the signature's offset and
//! size. Signing therefore takes two steps: [`NewSignature::plan`] computes the offset and size,
//! and after the caller has updated the load commands, [`NewSignature::write`] hashes the pages and
//! appends the signature. `signature_contents` decides what it contains.

use super::macho_of;
use super::sign::{NO_REQUIREMENTS, be_words, superblob};
use super::signature::CSSLOT_CODEDIRECTORY;
use super::signature_contents::{PAGE_SHIFT, SINGLE_PAGE, SignatureContents};
use super::slice_editor::SliceEditor;
use crate::format::{EditError, is_all_zeros, rejected};
use crate::model::Sealing;
use crate::model::macho::{MachO, Segment};
use crate::vfs::{Piece, Source};

/// The alignment of a signature's offset and size.
const ALIGNMENT: u64 = 16;
const LARGEST_PAGE: u64 = 16 << 10;

/// A signature whose offset and size are known, but whose pages have not been hashed.
pub struct NewSignature {
    /// The signature's offset in the slice. Nothing follows the signature.
    pub start: u64,
    pub size: u64,
    /// `__LINKEDIT`, resized to end with the signature.
    pub linkedit: Segment,
    /// The end of the part of the slice that is kept.
    kept_end: u64,
    contents: SignatureContents,
}

impl NewSignature {
    /// Computes the signature's offset and size. `file_name` is the default identifier.
    /// `sealing` binds the signature to a bundle.
    pub fn plan(
        editor: &SliceEditor,
        file_name: &[u8],
        sealing: Option<&Sealing>,
    ) -> Result<Self, EditError> {
        let macho = macho_of(editor.image);
        let (Some(text), Some(linkedit)) = (macho.segment("__TEXT"), macho.segment("__LINKEDIT"))
        else {
            return Err(unsignable("it has no __TEXT or no __LINKEDIT segment"));
        };
        if !is_last_segment(macho, linkedit) {
            return Err(unsignable("__LINKEDIT is not its last segment"));
        }
        let mut contents = SignatureContents::for_slice(editor, text, file_name)?;
        if let Some(sealing) = sealing {
            contents.seal(sealing);
        }
        let kept_end = end_without_signature(editor, linkedit)?;
        let start = kept_end.next_multiple_of(ALIGNMENT);
        let size = contents.superblob_size(start).next_multiple_of(ALIGNMENT);
        let mut linkedit = linkedit.clone();
        linkedit.file_size = u64::from(to_u32(start + size)?) - linkedit.offset;
        let mapped_size = linkedit.file_size.next_multiple_of(LARGEST_PAGE);
        linkedit.memory_size = linkedit.memory_size.max(mapped_size);
        Ok(Self {
            start,
            size,
            linkedit,
            kept_end,
            contents,
        })
    }

    /// Hashes the slice and appends the signature. Returns whether the old signature had a
    /// certificate.
    pub fn write(self, editor: &mut SliceEditor) -> Result<bool, EditError> {
        let padding = Piece::zeros(self.start - self.kept_end);
        editor.replace(self.kept_end..editor.len(), [padding]);
        let contents = self.contents;
        let directory = contents.code_directory(editor, self.start, PAGE_SHIFT)?;
        let blobs = std::iter::once((CSSLOT_CODEDIRECTORY, directory)).chain(contents.blobs);
        let blobs = blobs.map(|(slot, blob)| (slot, Piece::New(blob.into()).into()));
        let mut packed = superblob(&Vec::from_iter(blobs));
        packed.push(Piece::zeros(self.size - packed.len()));
        editor.replace(self.start..self.start, packed.slice(0..packed.len()));
        Ok(contents.was_certified)
    }
}

/// Returns the files in `_CodeSignature` that sign a bundle whose main file is not a Mach-O file.
pub fn detached_signature(
    main: &dyn Source,
    sealing: &Sealing,
) -> Result<[(&'static str, Vec<u8>); 3], EditError> {
    let mut contents = SignatureContents::linker_signed();
    contents.seal(sealing);
    let directory = contents.code_directory(main, to_u32(main.len())?.into(), SINGLE_PAGE)?;
    Ok([
        ("CodeDirectory", directory),
        ("CodeRequirements", be_words(&NO_REQUIREMENTS)),
        ("CodeSignature", Vec::new()),
    ])
}

fn is_last_segment(macho: &MachO, linkedit: &Segment) -> bool {
    let segments = macho.segments.iter();
    let mut others = segments.filter(|&each| !std::ptr::eq(each, linkedit));
    others.all(|other| {
        let ends_before = other.offset + other.file_size <= linkedit.offset;
        ends_before && other.address <= linkedit.address && other.name != linkedit.name
    })
}

/// Where `__LINKEDIT` ends without its old signature. Fails unless only zeros follow the segment.
fn end_without_signature(editor: &SliceEditor, linkedit: &Segment) -> Result<u64, EditError> {
    let tables = &macho_of(editor.image).tables;
    let (old, end) = (&tables.signature, linkedit.offset + linkedit.file_size);
    let others = [
        &tables.binds,
        &tables.lazy_binds,
        &tables.chained_fixups,
        &tables.exports,
        &tables.symbols,
        &tables.strings,
    ];
    let present = others.iter().filter(|table| !table.is_empty());
    let tables_end = present.fold(linkedit.offset, |end, table| end.max(table.end));
    if tables_end > end {
        return Err(unsignable(
            "its link-edit tables extend past the end of the __LINKEDIT segment",
        ));
    }
    // A damaged LC_CODE_SIGNATURE may point anywhere, so the range that it names is reused only if
    // it is clearly the end of `__LINKEDIT`.
    let is_tail = !old.is_empty() && (tables_end..=end).contains(&old.start) && old.end >= end;
    let is_whole_tail = is_tail && old.end <= editor.len();
    let known_end = if is_whole_tail { old.end } else { end };
    if !is_all_zeros(editor, known_end..editor.len())? {
        return Err(unsignable("data has been appended to it"));
    }
    Ok(if is_tail { old.start } else { end })
}

fn unsignable(why: &str) -> EditError {
    let why = format!("a code signature must be at the end of the file, but {why}");
    rejected(why)
}

/// Converts an offset or size for a 32-bit field.
pub fn to_u32(value: u64) -> Result<u32, EditError> {
    u32::try_from(value).map_err(|_| rejected("a code signature would make it larger than 4 GiB"))
}
