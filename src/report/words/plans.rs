//! What a plan does beyond its diff, and what is lost by it.

use crate::ops::Remark;
use crate::package::Supplier;

pub fn remark(remark: &Remark) -> String {
    match remark {
        Remark::NotSealed { bundle, why } => format!(
            "{bundle} is left without a good seal, so macOS calls a download of it damaged: {why}"
        ),
        Remark::SignatureDropped(file) => {
            format!("{file} is dropped, since it signs the old RECORD")
        }
        Remark::LeftOut(Supplier::System, names) => {
            format!("left to the system, as manylinux does: {}", all_of(names))
        }
        Remark::LeftOut(Supplier::GraphicsDriver, names) => {
            format!("left to the user's graphics driver: {}", all_of(names))
        }
        Remark::LeftOut(Supplier::Interpreter, names) => format!(
            "no longer needed, since Python has its symbols: {}",
            all_of(names)
        ),
        Remark::ArchDropped(arch) => {
            format!("the new tag leaves {arch} out, since not all of the files have it")
        }
        Remark::ImageIsReadOnly => {
            "an image is not changed; put the repairs into its Dockerfile, and build it again"
                .into()
        }
        Remark::NoStateFolder => {
            "there is no state folder, so `dyldoc undo` cannot take this back".into()
        }
        Remark::Written(notice) => notice.to_string(),
    }
}

#[cfg(feature = "cli")]
pub fn change_note(note: &crate::model::ChangeNote, path: &crate::model::Name) -> String {
    use crate::model::ChangeNote::*;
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
        EntitlementsDropped(keys) => format!(
            "it loses {}, for which macOS kills code that is signed ad hoc",
            all_of(keys)
        ),
        SignedForSeal => "it is signed ad hoc, for its bundle's seal".into(),
        IsDetachedSignature => "a part of the bundle's signature".into(),
        StartsMovedProgram(place) => format!("now a script that starts {place}"),
        ListsCopies => "lists the copies, and the packages that they came from".into(),
        IsSeal => "the bundle is sealed, ad hoc".into(),
        NotNamed => format!("{path} was not named, but the fault lies in it"),
    }
}

/// A list that is never cut short.
pub(super) fn all_of(keys: &[crate::model::Name]) -> String {
    let keys: Vec<String> = keys.iter().map(ToString::to_string).collect();
    keys.join(", ")
}
