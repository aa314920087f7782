//! A name that was meant for the rpaths, and that a default directory answered with the system's own library.

use super::Link;
use crate::diagnose::{Simulation, locate};
use crate::model::*;
use crate::package::LibraryName;

pub(super) fn check(sim: Simulation, link: &Link) -> Option<Finding> {
    let (cause, advice) = explain(sim, link.index)?;
    let path = link.library.path.clone();
    // Every build of these has the same symbols. GNU's libiconv, for one, has other names than Apple's.
    let is_alike = ["libc++", "libz"]
        .iter()
        .any(|stem| LibraryName::parse(&path.leaf()).stem == *stem);
    let issue = Issue::FellBackToSystem {
        path,
        has_symbols: is_alike || link.library.origin != Origin::Assumed,
    };
    Some(link.warning(sim, issue).because(cause).advising(advice))
}

pub fn explain(sim: Simulation, edge: usize) -> Option<(Cause, Advice)> {
    let edge = &sim.graph.edges[edge];
    let (client, library, name) = (
        edge.client?,
        sim.path(edge.resolved?),
        &edge.dependency.name,
    );
    let fell_back = edge.winner()?.rule == Rule::DefaultFallback
        && sim.loader.rpath_tail(name).is_some()
        && sim.loader.is_system(library);
    if !fell_back {
        return None;
    }
    let meant =
        locate::usable_library(sim, client, name).filter(|path| !sim.loader.is_system(path));
    let addition = meant.as_ref().and_then(|path| {
        let dir = path.before(sim.loader.rpath_tail(name)?)?;
        Some((sim.local(sim.path(client))?, dir))
    });
    let cause = Cause::Shadowed(Shadowed::ByFallback {
        library: library.clone(),
        meant,
    });
    Some((cause, Advice::LeadToOwnCopy(addition)))
}
