//! What a plan does beyond its diff, and what is lost by it.

use super::list;
use crate::model::Swap;
use crate::ops::Remark;
use crate::package::Supplier;
use crate::repair::{RelocationRemark, TagRemark};

pub fn remark(remark: &Remark) -> String {
    match remark {
        Remark::SignatureDropped(file) => {
            format!("{file} is removed, because it is a signature of the old RECORD")
        }
        Remark::Swapped(swaps) => {
            let clients: Vec<_> = swaps.iter().map(|swap| swap.client.leaf()).collect();
            let Swap { old, new, .. } = &swaps[0];
            format!(
                "{new} replaces a different build, {old}, as a dependency of {}",
                all_of(&clients)
            )
        }
        Remark::Relocation(remark) => of_relocation(remark),
        Remark::Tag(TagRemark::ArchsDropped(archs)) => format!(
            "the new platform tag omits {}, which the old tag included",
            list(archs)
        ),
        Remark::Tag(TagRemark::NoLongerForAny) => {
            "the wheel was tagged any, but its binaries are platform-specific".into()
        }
        Remark::Tag(TagRemark::Kept(tag)) => {
            format!("the platform tag stays {tag}, because no other tag is known to match its binaries")
        }
        Remark::ImageIsReadOnly => {
            "container images are never modified; add the fixes to the Dockerfile and rebuild the image"
                .into()
        }
        Remark::NoStateDir => {
            "there is no state directory for the undo journal, so `dyldoc undo` cannot revert this change".into()
        }
        Remark::Written(notice) => notice.to_string(),
    }
}

fn of_relocation(remark: &RelocationRemark) -> String {
    use RelocationRemark::*;
    match remark {
        LeftOut(Supplier::System, names) => {
            format!("not bundled, expected from the system: {}", all_of(names))
        }
        LeftOut(Supplier::User, names) => format!("excluded: {}", all_of(names)),
        NoLicense(names) => format!("no license file was found for {}", all_of(names)),
        LeftOut(Supplier::GraphicsDriver, names) => {
            format!(
                "not bundled, expected from the user's graphics driver (pass to `dyldoc check --exclude`): {}",
                all_of(names)
            )
        }
        LeftOut(Supplier::Interpreter, names) => format!(
            "dependency removed, because the Python interpreter provides its symbols: {}",
            all_of(names)
        ),
        PrivateBuildLeftOut(library) => {
            format!("{library} is not bundled; the system's copy is used instead")
        }
        DirCopied { from, to } => format!("the directory {from} is copied to {to}"),
        NotShipped { client, paths } => {
            format!(
                "not bundled, though {} may open it at run time: {}",
                client.leaf(),
                all_of(paths)
            )
        }
        OpenByPath(places) => format!(
            "a lookup by name (as in ctypes) will not find these libraries; load them by path: {}",
            all_of(places)
        ),
        OpensOriginal { client, paths } => format!(
            "copied, but {} may look for the original at run time unless configured otherwise: {}",
            client.leaf(),
            all_of(paths)
        ),
        CompiledIn { client, paths } => {
            format!(
                "{} contains a hard-coded path, and may not find its files after being moved: {}",
                client.leaf(),
                all_of(paths)
            )
        }
        RpathKept { client, dir } => {
            format!(
                "{} keeps its rpath to {dir}, because it may load libraries from there at run time; those are not bundled",
                client.leaf()
            )
        }
    }
}

/// A list that is never cut short.
pub(super) fn all_of(keys: &[crate::model::Name]) -> String {
    let keys: Vec<String> = keys.iter().map(ToString::to_string).collect();
    keys.join(", ")
}
