//! Warns when an `@rpath` dependency is not found through any rpath, and dyld falls back to a
//! system library that happens to have the same file name.

use super::ResolvedLink;
use crate::diagnose::{Simulation, locate};
use crate::model::*;
use crate::package::LibraryName;

pub(super) fn check(sim: Simulation, link: &ResolvedLink) -> Option<Finding> {
    let (cause, advice) = explain(sim, link.index)?;
    let path = link.library.path.clone();
    // All builds of these libraries export the same symbols. Others do not: GNU's libiconv, for
    // example, uses different names from Apple's.
    let stem = LibraryName::parse(&path.leaf()).stem;
    let has_standard_symbols = stem == "libc++" || stem == "libz";
    let issue = Issue::FellBackToSystem {
        path,
        // The symbols of a library that could be read have been checked already.
        has_symbols: has_standard_symbols || link.library.origin != Origin::Assumed,
    };
    Some(link.warning(sim, issue).because(cause).with_advice(advice))
}

/// Returns the cause and the advice, if the edge at this index fell back to a system library.
pub fn explain(sim: Simulation, edge: usize) -> Option<(Cause, Advice)> {
    let edge = &sim.graph.edges[edge];
    let (client, name) = (edge.client?, &edge.dependency.name);
    let library = sim.path(edge.resolved?);
    let fell_back = edge.winner()?.rule == Rule::DefaultFallback
        && sim.loader.rpath_relative_path(name).is_some()
        && sim.loader.is_system(library);
    if !fell_back {
        return None;
    }
    let meant =
        locate::usable_library(sim, client, name).filter(|path| !sim.loader.is_system(path));
    // The client, and the rpath to add to it so that it finds the intended library.
    let addition = meant.as_ref().and_then(|path| {
        let dir = path.before(sim.loader.rpath_relative_path(name)?)?;
        Some((sim.local_path(sim.path(client))?, dir))
    });
    let cause = Cause::Shadowed(Shadowed::ByFallback {
        library: library.clone(),
        meant,
    });
    Some((cause, Advice::AddRpathToOwnCopy(addition)))
}
