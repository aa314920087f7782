//! A library that is found by a relative path, and so only from this working directory.

use super::Link;
use crate::diagnose::Simulation;
use crate::diagnose::missing::{self, MissingLibrary};
use crate::model::*;

pub fn check(sim: Simulation, link: &Link) -> Option<Finding> {
    let is_relative = match &link.winner.rule {
        Rule::Rpath { entry, .. } => sim.loader.is_relative(entry),
        Rule::AsWritten | Rule::OnDisk => !link.winner.path.is_absolute(),
        _ => false,
    };
    if !is_relative || link.library.origin != Origin::Disk {
        return None;
    }
    let cause = Cause::RelativePath(RelativePath::FromWorkingDirectory(None));
    let mut finding = link.warning(sim, Issue::FoundFromHereOnly).because(cause);
    // From any other directory the library is missing. The cures for that count, if they lead to the same file.
    let missing = MissingLibrary::gather(link.rpaths, link.index);
    finding.remedies = missing::remedies(&missing);
    finding.remedies.retain(|remedy| {
        remedy.library.as_ref().and_then(|path| sim.file(path)) == link.library.file
    });
    finding.advice = missing::advice(&missing, &finding);
    Some(finding)
}
