//! A downloaded file that Gatekeeper may block. Its decision is closed source and asks Apple's servers, so this is
//! never more than a warning.

use bstr::ByteSlice;

use crate::diagnose::Simulation;
use crate::model::*;

/// In the attribute's flags: the user has agreed to open the file.
const USER_APPROVED: u32 = 0x40;

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let is_certified = image
        .macho()?
        .signature
        .as_ref()
        .is_some_and(|signature| signature.certified);
    let attribute = sim.target().attribute(&file.path, "com.apple.quarantine")?;
    let flags = attribute
        .split_str(";")
        .next()
        .and_then(|hex| u32::from_str_radix(hex.to_str().ok()?, 16).ok());
    if flags.is_some_and(|flags| flags & USER_APPROVED != 0) {
        return None;
    }
    let cause = if is_certified {
        Quarantined::Certified
    } else {
        Quarantined::Uncertified
    };
    let finding = sim
        .finding(Issue::Quarantined { is_certified }, &file.path)
        .because(Cause::Quarantined(cause));
    Some(
        finding
            .advising(Advice::Unquarantine {
                file: sim.local(&file.path),
            })
            .advising(Advice::Build(BuildChange::Notarise)),
    )
}
