//! The edited slices of one file, and what strict validation demands of them.

use crate::format::EditError;
use crate::format::macho::draft::{Draft, is_blank};
use crate::format::macho::sign;
use crate::format::macho::signature::Layout;
use crate::model::macho::MachO;
use crate::model::{Image, Name};
use crate::vfs::Source;

pub struct Slice<'a> {
    pub image: &'a Image,
    pub draft: Draft<'a>,
    pub signed: Signed,
}

/// What the edits have made of a slice's signature.
pub enum Signed {
    /// It has none, or a damaged one.
    No,
    /// It has the same signer as before.
    AsBefore(Layout),
    /// The old signature has become ad hoc in its place.
    InPlace {
        lost_certificate: bool,
    },
    Anew {
        lost_certificate: bool,
    },
}

impl Slice<'_> {
    fn macho(&self) -> &MachO {
        self.image
            .macho()
            .expect("every slice of a Mach-O file is Mach-O")
    }

    pub fn lost_certificate(&self) -> bool {
        matches!(
            self.signed,
            Signed::InPlace {
                lost_certificate: true
            } | Signed::Anew {
                lost_certificate: true
            }
        )
    }

    fn team(&self) -> Option<&Name> {
        match self.signed {
            Signed::AsBefore(_) => self.image.signature()?.team.as_ref(),
            _ => None,
        }
    }

    /// A signed slice has to end with `__LINKEDIT`. Other data than zeros may be a payload, and stays.
    pub fn trim_zeros(&mut self) -> Result<(), EditError> {
        let macho = self.macho();
        let ends = macho
            .segments
            .iter()
            .map(|segment| segment.offset + segment.file_size);
        let tail = ends.fold(macho.tables.signature.end, u64::max)..self.draft.len();
        let is_in_place = matches!(self.signed, Signed::AsBefore(_) | Signed::InPlace { .. });
        if is_in_place && !tail.is_empty() && is_blank(&self.draft, tail.clone())? {
            self.draft.replace(tail, []);
        }
        Ok(())
    }
}

/// Apple calls a signature invalid unless all slices have one team, or none has any. So when one
/// slice loses its certificate, or the signed slices disagree, they all become ad hoc.
pub fn agree_on_team(slices: &mut [Slice]) -> Result<(), EditError> {
    let are_all_signed = !slices
        .iter()
        .any(|slice| matches!(slice.signed, Signed::No));
    let disagree = are_all_signed && slices.iter().any(|slice| slice.team() != slices[0].team());
    if !disagree && !slices.iter().any(Slice::lost_certificate) {
        return Ok(());
    }
    for slice in slices {
        if let Signed::AsBefore(layout) = &slice.signed
            && (layout.is_certified() || slice.team().is_some())
        {
            let claims_restricted = slice.macho().claims_restricted_entitlements();
            sign::make_ad_hoc(&mut slice.draft, layout, claims_restricted)?;
            slice.signed = Signed::InPlace {
                lost_certificate: layout.is_certified(),
            };
        }
    }
    Ok(())
}
