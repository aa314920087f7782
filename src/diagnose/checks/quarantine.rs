//! Warns about a file with the `com.apple.quarantine` attribute, which Gatekeeper may block.
//! Gatekeeper is closed source and consults Apple's servers, so this is never more than a warning.

use bstr::ByteSlice;

use crate::diagnose::Simulation;
use crate::model::*;

/// The bit in the attribute's flags that is set once the user has agreed to open the file.
const USER_APPROVED: u32 = 0x40;

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let signature = image.macho()?.signature.as_ref();
    let is_certified = signature.is_some_and(|signature| signature.certified);
    let attribute = sim.target().attribute(&file.path, "com.apple.quarantine")?;
    // The flags are the first field, in hexadecimal: `0083;5f3a1b2c;Safari;UUID`.
    let hex = attribute.split_str(";").next();
    let flags = hex.and_then(|hex| u32::from_str_radix(hex.to_str().ok()?, 16).ok());
    if flags.is_some_and(|flags| flags & USER_APPROVED != 0) {
        return None;
    }
    let cause = if is_certified {
        Quarantined::Certified
    } else {
        Quarantined::Uncertified
    };
    let local = sim.local_path(&file.path);
    let finding = sim
        .finding(Issue::Quarantined { is_certified }, &file.path)
        .because(Cause::Quarantined(cause))
        .with_advice(Advice::Unquarantine { file: local });
    Some(finding.with_advice(Advice::Build(BuildChange::Notarize)))
}
