//! What a plan does to a file, beyond its load commands.

use super::plans::all_of;
use crate::model::macho::Constraint;
use crate::model::{ChangeNote, Name};

pub fn change_note(note: &ChangeNote, path: &Name) -> String {
    use ChangeNote::*;
    match note {
        CommandsTrimmed => "oversized load commands are trimmed, to make room".into(),
        OptionalCommandsDropped => {
            "LC_SOURCE_VERSION and an empty LC_DATA_IN_CODE are dropped, to make room".into()
        }
        HeaderRehashed => "the signature's hashes of the header are renewed".into(),
        Resigned => "it is signed again, ad hoc, as it is now".into(),
        StackFlagCleared => "it no longer asks for an executable stack".into(),
        SegmentsAligned => "its segments are aligned for every glibc".into(),
        CertificateReplaced => "its certificate's signature is replaced by an ad-hoc one".into(),
        ChecksumLost(checksum) => format!(
            "it will not load in FIPS mode until you make a new {} for it",
            checksum.leaf()
        ),
        EntitlementsDropped(keys) => format!(
            "it loses {}, for which macOS kills code that is signed ad hoc",
            all_of(keys)
        ),
        ConstraintsDropped(dropped) => format!("it {}", loses_constraints(dropped)),
        IsMinimalInfo => {
            "a minimal Info.plist, without which the framework cannot be sealed".into()
        }
        StrayRemoved => "removed, since the signature does not use it".into(),
        SignedForSeal => "it is signed ad hoc, for its bundle's seal".into(),
        IsDetachedSignature => "a part of the bundle's signature".into(),
        StartsMovedProgram(place) => format!("now a script that starts {place}"),
        ListsCopies => "lists the copies, and the packages that they came from".into(),
        IsLicense => "a license file of a copied library".into(),
        Stripped => "it is stripped".into(),
        IsSeal => "the bundle is sealed, ad hoc".into(),
        NotNamed => format!("{path} was not named, but the fault lies in it"),
    }
}

pub(super) fn loses_constraints(dropped: &[Constraint]) -> String {
    let names: Vec<_> = dropped
        .iter()
        .map(|constraint| match constraint {
            Constraint::OwnLaunch => "self launch",
            Constraint::Parent => "parent launch",
            Constraint::ResponsibleProcess => "responsible launch",
            Constraint::Libraries => "library",
        })
        .collect();
    format!(
        "loses its constraints ({}), as it would if codesign signed it again",
        names.join(", ")
    )
}
