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

/// A list that is never cut short.
pub(super) fn all_of(keys: &[crate::model::Name]) -> String {
    let keys: Vec<String> = keys.iter().map(ToString::to_string).collect();
    keys.join(", ")
}
