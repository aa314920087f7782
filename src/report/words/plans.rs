//! What a plan does beyond its diff, and what is lost by it.

use super::list;
use crate::model::Swap;
use crate::ops::Remark;
use crate::package::Supplier;
use crate::repair::{RelocationRemark, TagRemark};

pub fn remark(remark: &Remark) -> String {
    match remark {
        Remark::SignatureDropped(file) => {
            format!("{file} is dropped, since it signs the old RECORD")
        }
        Remark::Swapped(swaps) => {
            let clients: Vec<_> = swaps.iter().map(|swap| swap.client.leaf()).collect();
            let Swap { old, new, .. } = &swaps[0];
            format!(
                "{new} takes the place of another build, {old}, for {}",
                all_of(&clients)
            )
        }
        Remark::Relocation(remark) => of_relocation(remark),
        Remark::Tag(TagRemark::ArchsDropped(archs)) => format!(
            "the new tag leaves out {}, which the old one had",
            list(archs)
        ),
        Remark::Tag(TagRemark::NoLongerForAny) => {
            "the wheel was tagged any, but its binaries are for one platform".into()
        }
        Remark::Tag(TagRemark::Kept(tag)) => {
            format!("the tag stays {tag}, since no other is known to fit its binaries")
        }
        Remark::ImageIsReadOnly => {
            "an image is not changed; put the repairs into its Dockerfile, and build it again"
                .into()
        }
        Remark::NoStateDir => {
            "there is no state directory, so `dyldoc undo` cannot take this back".into()
        }
        Remark::Written(notice) => notice.to_string(),
    }
}

fn of_relocation(remark: &RelocationRemark) -> String {
    use RelocationRemark::*;
    match remark {
        LeftOut(Supplier::System, names) => {
            format!("left to the system: {}", all_of(names))
        }
        LeftOut(Supplier::User, names) => format!("excluded: {}", all_of(names)),
        NoLicense(names) => format!("no license file was found for {}", all_of(names)),
        LeftOut(Supplier::GraphicsDriver, names) => {
            format!(
                "left to the user's graphics driver, which `dyldoc check` takes as --exclude: {}",
                all_of(names)
            )
        }
        LeftOut(Supplier::Interpreter, names) => format!(
            "no longer needed, since Python has its symbols: {}",
            all_of(names)
        ),
        PrivateBuildLeftOut(library) => {
            format!("{library} is not shipped; the system's own build is used in its place")
        }
        DirCopied { from, to } => format!("the directory {from} is copied to {to}"),
        NotShipped { client, paths } => {
            format!(
                "not shipped, though {} may open it at run time: {}",
                client.leaf(),
                all_of(paths)
            )
        }
        OpenByPath(places) => format!(
            "a search by name, as by ctypes, will not find these; open them by their paths: {}",
            all_of(places)
        ),
        OpensOriginal { client, paths } => format!(
            "copied, but {} may look for the original at run time unless it is told otherwise: {}",
            client.leaf(),
            all_of(paths)
        ),
        CompiledIn { client, paths } => {
            format!(
                "{} has a path compiled in, and may not find its files there after a move: {}",
                client.leaf(),
                all_of(paths)
            )
        }
        RpathKept { client, dir } => {
            format!(
                "{} keeps its rpath to {dir}, whose libraries it may open at run time; they are not shipped",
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
