//! The bundles whose seals an edit breaks.

use crate::model::Name;
use crate::target::{Case, Target};

/// The signed bundles around the real path `edited`, innermost first, which is the order to sign them in.
///
/// A seal records the directory hash of all nested code, so it breaks even when that code's own signature is good.
pub fn broken_seals(target: &Target, edited: &Name) -> Vec<Name> {
    let is_sealed = |folder: &Name| {
        target
            .lookup(&folder.join("_CodeSignature"), Case::Ignore)
            .is_ok()
    };
    // An app is sealed in Contents, a framework in Versions/A, and a flat bundle at its top.
    let bundle_of = |folder: Name| match folder.parent() {
        parent if folder.leaf() == "Contents" => parent,
        parent if parent.leaf() == "Versions" => parent.parent(),
        _ => folder,
    };
    let mut bundles: Vec<Name> = edited
        .ancestors()
        .filter(is_sealed)
        .map(bundle_of)
        .collect();
    bundles.dedup();
    bundles
}
