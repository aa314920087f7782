//! Reports ad-hoc signed code with restricted entitlements. These need a certificate and a
//! provisioning profile, and macOS kills a program that has them without (R37 in
//! `docs/dyld-rules.md`).

use crate::diagnose::Simulation;
use crate::model::*;

/// macOS ignores this entitlement if no profile grants it. Sparkle's ad-hoc signed tools have it.
const HARMLESS_ENTITLEMENT: &str = "com.apple.application-identifier";

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    let signature = image.signature()?;
    if signature.has_unread_entitlements {
        let why = "its entitlements are not a valid property list, or are too large";
        let finding = sim.finding(Issue::NotRead(Unreadable::Damaged(why.into())), &file.path);
        return Some(finding.with_advice(Advice::FixUnreadableFile));
    }
    if signature.certified || signature.platform_binary {
        return None;
    }
    let keys = signature.restricted_entitlements();
    if !image.macho()?.claims_restricted_entitlements()
        || keys.iter().all(|key| *key == HARMLESS_ENTITLEMENT)
        || sim.loader.is_system(&file.path)
    {
        return None;
    }
    let mut finding = sim
        .finding(Issue::RestrictedEntitlements(keys), &file.path)
        .with_advice(Advice::Build(BuildChange::SignWithProfile));
    finding.add_remedy(&file.path, Edit::DropRestrictedEntitlements);
    // macOS reads only the entitlements of the main executable.
    finding.is_tolerated = image.kind != Kind::Executable;
    if image.kind == Kind::Executable {
        finding.loader_message = Some("Killed: 9".to_owned().into());
        finding.notes.push(Note::KilledSilently);
    }
    // An empty placeholder. `repair::manual` fills in the commands.
    Some(finding.with_advice(Advice::by_hand(Vec::new())))
}
