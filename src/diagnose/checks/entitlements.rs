//! R37: only a certificate and a provisioning profile can back a restricted entitlement.

use crate::diagnose::Simulation;
use crate::model::*;

/// macOS ignores this one where no profile grants it. Sparkle ships its tools signed ad hoc with it.
const IGNORED: &str = "com.apple.application-identifier";

pub fn check(sim: Simulation, file: &FileRef, image: &Image) -> Option<Finding> {
    if image.signature()?.has_unread_entitlements {
        let why = Unreadable::Damaged(
            "its entitlements are no property list, or are past the limits on one".into(),
        );
        return Some(
            sim.finding(Issue::NotRead(why), &file.path)
                .advising(Advice::RepairUnread),
        );
    }
    let signature = image
        .signature()
        .filter(|own| !own.certified && !own.platform_binary)?;
    let keys = signature.restricted_entitlements();
    if !image.macho()?.claims_restricted_entitlements()
        || keys.iter().all(|key| *key == IGNORED)
        || sim.loader.is_system(&file.path)
    {
        return None;
    }
    let mut finding = sim
        .finding(Issue::RestrictedEntitlements(keys), &file.path)
        .advising(Advice::Build(BuildChange::SignWithProfile));
    finding
        .remedies
        .push(Remedy::edit(&file.path, Edit::DropRestrictedEntitlements));
    finding.is_tolerated = image.kind != Kind::Executable;
    if image.kind == Kind::Executable {
        finding.loader_message = Some("Killed: 9".to_owned().into());
        finding.notes.push(Note::KilledSilently);
    }
    // The planner's advice by hand gives `check` its next step.
    Some(finding.advising(Advice::by_hand(Vec::new())))
}
