//! Notes printed after the diff of `fix` or `bundle`: side effects, and what was not bundled.

use super::{full_list, list};
use crate::model::Swap;
use crate::ops::Remark;
use crate::package::Supplier;
use crate::repair::{RelocationRemark, TagRemark};

pub fn remark(remark: &Remark) -> String {
    match remark {
        Remark::SignatureDropped(file) => format!(
            "{file} is removed, because it signs the wheel's RECORD file, which has changed"
        ),
        Remark::Swapped(swaps) => {
            let clients: Vec<_> = swaps.iter().map(|swap| swap.client.leaf()).collect();
            let Swap { old, new, .. } = &swaps[0];
            format!(
                "{} will load {new} instead of {old}, which is a different build of the library",
                full_list(&clients)
            )
        }
        Remark::Relocation(remark) => relocation_remark(remark),
        Remark::Tag(TagRemark::ArchsDropped(archs)) => format!(
            "the wheel's new platform tag omits {}, which the old tag included",
            list(archs)
        ),
        Remark::Tag(TagRemark::NoLongerForAny) => {
            "the wheel had the platform tag \"any\", but its binaries are platform-specific".into()
        }
        Remark::Tag(TagRemark::Kept(tag)) => format!(
            "the wheel's platform tag stays {tag}, because dyldoc knows no other tag that matches \
             the wheel's binaries"
        ),
        Remark::UndoneByBazel => "the next Bazel build undoes this; `dyldoc why` names the change \
            to a BUILD file that lasts"
            .into(),
        Remark::ImageIsReadOnly => "container images are never modified; add the fixes to the \
            Dockerfile and rebuild the image"
            .into(),
        Remark::NoStateDir => "`dyldoc undo` cannot revert this change, because there is no \
            directory to record it in; set HOME to enable undo"
            .into(),
        Remark::Written(notice) => notice.to_string(),
    }
}

fn relocation_remark(remark: &RelocationRemark) -> String {
    use RelocationRemark::*;
    match remark {
        LeftOut(Supplier::System, names) => format!(
            "not bundled, expected from the system: {}",
            full_list(names)
        ),
        LeftOut(Supplier::User, names) => format!(
            "not bundled, because you excluded them: {}",
            full_list(names)
        ),
        NoLicense(names) => format!("no license file was found for {}", full_list(names)),
        LeftOut(Supplier::GraphicsDriver, names) => format!(
            "not bundled, expected from the user's graphics driver (pass them to --exclude when \
             you run `dyldoc check`): {}",
            full_list(names)
        ),
        LeftOut(Supplier::Interpreter, names) => format!(
            "these libraries are removed as dependencies, because the Python interpreter provides \
             their symbols: {}",
            full_list(names)
        ),
        PrivateBuildLeftOut(library) => {
            format!(
                "{library} is not bundled, because it is a build of a system library; the \
                system's copy is used instead"
            )
        }
        DirCopied { from, to } => format!("the directory {from} is copied to {to}"),
        NotShipped { client, paths } => format!(
            "{} may open these files at run time, but they are not bundled: {}",
            client.leaf(),
            full_list(paths)
        ),
        OpenByPath(paths) => format!(
            "a lookup by name (as in ctypes) will not find these libraries that --add copied, so \
             your code must load them by path: {}",
            full_list(paths)
        ),
        OpensOriginal { client, paths } => format!(
            "these files are bundled, but {} may still open the originals at run time unless you \
             configure it to use the copies: {}",
            client.leaf(),
            full_list(paths)
        ),
        CompiledIn { client, paths } => format!(
            "{} contains a hard-coded path, and may not find its files after being moved: {}",
            client.leaf(),
            full_list(paths)
        ),
        RpathKept { client, dir } => format!(
            "{} keeps its rpath to {dir}, because it may load libraries from there at run time; \
             those libraries are not bundled",
            client.leaf()
        ),
    }
}
