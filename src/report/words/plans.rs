//! What a plan does beyond its diff, and what is lost by it.

use super::shell::{self, Shell};
use crate::ops::Remark;

pub fn remark(remark: &Remark, shell: &Shell) -> String {
    match remark {
        Remark::SealBroken {
            local: Some(bundle),
            ..
        } => {
            let command = shell::sign("-", &shell.word(bundle));
            format!("the bundle's seal no longer matches; sign it again: {command}")
        }
        Remark::SealBroken {
            bundle,
            local: None,
        } => format!("the seal of {bundle} no longer matches; sign that bundle again"),
        Remark::SignatureDropped(file) => {
            format!("{file} is dropped, since it signs the old RECORD")
        }
        Remark::NoStateFolder => {
            "there is no state folder, so `dyldoc undo` cannot take this back".into()
        }
        Remark::Written(notice) => notice.to_string(),
    }
}

#[cfg(feature = "cli")]
pub fn change_note(note: crate::model::ChangeNote, path: &crate::model::Name) -> String {
    use crate::model::ChangeNote::*;
    match note {
        CommandsTrimmed => "oversized load commands are trimmed, to make room".into(),
        OptionalCommandsDropped => {
            "LC_SOURCE_VERSION and an empty LC_DATA_IN_CODE are dropped, to make room".into()
        }
        HeaderRehashed => "the signature's hashes of the header are renewed".into(),
        Resigned => "it is signed again, ad hoc, as it is now".into(),
        SegmentsAligned => "its segments are aligned for every glibc".into(),
        CertificateReplaced => "its certificate's signature is replaced by an ad-hoc one".into(),
        NotNamed => format!("{path} was not named, but the fault lies in it"),
    }
}
