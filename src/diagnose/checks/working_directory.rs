//! Warns about a library that is found through a relative path, and therefore only from the current
//! working directory.

use super::ResolvedLink;
use crate::diagnose::Simulation;
use crate::diagnose::missing::{self, MissingLibrary};
use crate::model::*;

pub fn check(sim: Simulation, link: &ResolvedLink) -> Option<Finding> {
    let is_relative = match &link.winner.rule {
        Rule::Rpath { entry, .. } => sim.loader.is_relative(entry),
        Rule::AsWritten | Rule::OnDisk => !link.winner.path.is_absolute(),
        _ => false,
    };
    if !is_relative || link.library.origin != Origin::Disk {
        return None;
    }
    let cause = Cause::RelativePath(RelativePath::FromWorkingDirectory(None));
    let mut finding = link
        .warning(sim, Issue::FoundOnlyFromWorkingDir)
        .because(cause);
    // From any other directory the library is missing. Offer the remedies for a missing library
    // that lead to this same file.
    let missing = MissingLibrary::gather(link.rpaths, link.index);
    finding.remedies = missing::remedies(&missing);
    finding.remedies.retain(|remedy| {
        remedy.library.as_ref().and_then(|path| sim.file(path)) == link.library.file
    });
    finding.advice = missing::advice(&missing, &finding);
    Some(finding)
}
