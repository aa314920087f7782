//! Notes on what a fix does to a file besides editing its load commands, such as re-signing it.

use super::full_list;
use crate::model::macho::Constraint;
use crate::model::{ChangeNote, Name};

pub fn change_note(note: &ChangeNote, path: &Name) -> String {
    use ChangeNote::*;
    match note {
        CommandsTrimmed => {
            "unused bytes are trimmed from load commands to free header padding".into()
        }
        OptionalCommandsDropped => "LC_SOURCE_VERSION and an empty LC_DATA_IN_CODE are removed to \
            free header padding"
            .into(),
        HeaderRehashed => "the code signature is updated to match the edited load commands".into(),
        Resigned => "the file is re-signed ad hoc with its current contents".into(),
        StackFlagCleared => "the executable stack flag is cleared".into(),
        SegmentsAligned => "segments are realigned so that every glibc version accepts them".into(),
        CertificateReplaced => {
            "the certificate signature is replaced by an ad hoc signature".into()
        }
        ChecksumLost(checksum) => format!(
            "the file will not load in FIPS mode until you regenerate {}",
            checksum.leaf()
        ),
        EntitlementsDropped(keys) => format!(
            "entitlements are removed, because macOS kills ad hoc signed code that has them: {}",
            full_list(keys)
        ),
        ConstraintsDropped(dropped) => format!("the file {}", loses_constraints(dropped)),
        IsMinimalInfo => {
            "this minimal Info.plist is added, because the framework cannot be signed without one"
                .into()
        }
        StrayRemoved => {
            "this leftover file is removed, because the code signature does not use it".into()
        }
        SignedForSeal => "the file is signed ad hoc so that its bundle can be signed".into(),
        IsDetachedSignature => "this file is part of the bundle's code signature".into(),
        StartsMovedProgram(destination) => {
            format!("this file is replaced by a wrapper script that runs {destination}")
        }
        ListsCopies => {
            "this file lists the bundled libraries and the packages that they came from".into()
        }
        IsLicense => "this is the license file of a bundled library".into(),
        Stripped => "the file is stripped".into(),
        IsSeal => "the bundle is signed ad hoc".into(),
        NotNamed => {
            format!("{path} was not on the command line, but is the file that needs the fix")
        }
    }
}

/// A predicate that follows a file name.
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
        "loses its code signing constraints ({}), as it would if re-signed with codesign",
        names.join(", ")
    )
}
