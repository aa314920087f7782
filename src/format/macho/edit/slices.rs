//! The edited slices of one file, and the cleanup that they need to pass strict validation (see
//! `strict`). A *slice* is the part of a Mach-O file for one architecture.

use crate::format::macho::signature::SignatureLayout;
use crate::format::macho::slice_editor::SliceEditor;
use crate::format::macho::{macho_of, sign};
use crate::format::{EditError, is_all_zeros};
use crate::model::Name;
use crate::vfs::Source;

pub struct EditedSlice<'a> {
    pub editor: SliceEditor<'a>,
    pub signature_state: SignatureState,
}

/// The state of a slice's signature after editing.
pub enum SignatureState {
    /// The slice has no signature, or a damaged one.
    Unsigned,
    /// The slice has the same signer as before.
    SameSigner(SignatureLayout),
    /// The old signature was converted to an ad-hoc one in place.
    MadeAdHoc { lost_certificate: bool },
    /// A new ad-hoc signature was appended.
    New { lost_certificate: bool },
}

impl EditedSlice<'_> {
    pub fn lost_certificate(&self) -> bool {
        match self.signature_state {
            SignatureState::MadeAdHoc { lost_certificate }
            | SignatureState::New { lost_certificate } => lost_certificate,
            SignatureState::Unsigned | SignatureState::SameSigner(_) => false,
        }
    }

    fn team(&self) -> Option<&Name> {
        match self.signature_state {
            SignatureState::SameSigner(_) => self.editor.image.signature()?.team.as_ref(),
            _ => None,
        }
    }

    /// Removes trailing zeros, because a signed slice must end with `__LINKEDIT`. Other trailing
    /// data may be a payload that the program reads, and is kept.
    pub fn trim_zeros(&mut self) -> Result<(), EditError> {
        let macho = macho_of(self.editor.image);
        let ends = macho.segments.iter().map(|s| s.offset + s.file_size);
        let tail = ends.fold(macho.tables.signature.end, u64::max)..self.editor.len();
        let is_in_place = matches!(
            self.signature_state,
            SignatureState::SameSigner(_) | SignatureState::MadeAdHoc { .. }
        );
        if is_in_place && !tail.is_empty() && is_all_zeros(&self.editor, tail.clone())? {
            self.editor.replace(tail, []);
        }
        Ok(())
    }
}

/// Apple rejects a signature unless all slices have the same team ID or none has any. So if one
/// slice loses its certificate, or the team IDs differ, all slices become ad hoc.
pub fn unify_team_ids(slices: &mut [EditedSlice]) -> Result<(), EditError> {
    let mut states = slices.iter().map(|slice| &slice.signature_state);
    let are_all_signed = !states.any(|state| matches!(state, SignatureState::Unsigned));
    let disagree = are_all_signed && slices.iter().any(|slice| slice.team() != slices[0].team());
    if !disagree && !slices.iter().any(EditedSlice::lost_certificate) {
        return Ok(());
    }
    for slice in slices {
        if let SignatureState::SameSigner(layout) = &slice.signature_state
            && (layout.is_certified() || slice.team().is_some())
        {
            sign::make_ad_hoc(&mut slice.editor, layout)?;
            let lost_certificate = layout.is_certified();
            slice.signature_state = SignatureState::MadeAdHoc { lost_certificate };
        }
    }
    Ok(())
}
