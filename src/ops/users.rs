//! Who uses a library or a symbol: `why FILE LIBRARY`, `why DIR LIBRARY` and `why FILE --symbol NAME`.

use std::path::Path;

use bstr::ByteSlice;
use foldhash::HashSet;

use super::session::Session;
use super::{Error, NO_PROGRESS, Options, Problem};
use crate::diagnose::audit::{self, Archives};
use crate::format::mangling::{demangled, demangled_name};
use crate::loader;
use crate::model::*;
use crate::package::app;
use crate::repair::manual;

/// A graph, and those of its edges that lead to the library.
pub struct Uses {
    pub graph: Graph,
    pub edges: Vec<usize>,
}

/// The edges to a library given by its name or path, or failing that by any part of its file name.
pub fn edges_to(graph: &Graph, library: &Name) -> Result<Vec<usize>, Error> {
    let mut found = [true, false]
        .into_iter()
        .map(|is_exact| matching(graph, library, is_exact));
    found
        .find(|edges| !edges.is_empty())
        .ok_or_else(|| not_needed(&graph.context.subject, library))
}

fn not_needed(subject: &Name, library: &Name) -> Error {
    Error::new(Problem::NotNeeded {
        subject: subject.leaf(),
        library: library.clone(),
    })
}

fn matching(graph: &Graph, library: &Name, is_exact: bool) -> Vec<usize> {
    let real = library
        .as_path()
        .canonicalize()
        .map_or_else(|_| library.clone(), Name::from_os);
    let part = library.leaf().case_folded();
    let is_match = |name: &Name| match is_exact {
        true => name == library || *name == real || name.leaf() == *library,
        false => name.leaf().case_folded().contains_str(&part),
    };
    let leads_there = |index: &usize| {
        let edge = &graph.edges[*index];
        is_match(&edge.dependency.name)
            || edge
                .resolved
                .is_some_and(|node| is_match(&graph.nodes[node].path))
    };
    (0..graph.edges.len()).filter(leads_there).collect()
}

/// Whether a path is a plain directory or an archive, as opposed to a binary or a bundle that stands for one.
pub fn is_collection(path: &Path, options: &Options) -> Result<bool, Error> {
    let mut session = Session::new(options)?;
    let path = session.admit(path)?;
    let target = &session.machine.target;
    Ok(match target.dir(&path) {
        Some(dir) => app::main_binary(target, &dir).is_none(),
        None => matches!(session.machine.subject(&path), Err(Unreadable::Other(_))),
    })
}

/// Each file of a directory or archive that needs a library, once, and the findings about that library.
pub fn users_in(
    path: &Path,
    library: &Name,
    options: &Options,
) -> Result<(Vec<Uses>, Report), Error> {
    let mut session = Session::for_diagnosis(options)?;
    let (inventory, errors) = session.survey(&[path.into()], Archives::All, NO_PROGRESS);
    errors.into_iter().next().map_or(Ok(()), Err)?;
    let Session {
        machine,
        process,
        scope,
    } = &mut session;
    let find = |is_exact| {
        let (mut all, mut seen) = (Vec::new(), HashSet::default());
        audit::for_each_load(machine, &process.without_symbols(), &inventory, |loads| {
            for (_, graph) in loads {
                let mut edges = matching(&graph, library, is_exact);
                edges.retain(|&index| {
                    let edge = &graph.edges[index];
                    let client = edge
                        .client
                        .filter(|_| edge.purpose == Purpose::Link)
                        .map(|id| &graph.nodes[id].path);
                    client.is_some_and(|path| {
                        scope.holds(path)
                            && seen.insert((path.clone(), edge.dependency.name.clone()))
                    })
                });
                all.extend((!edges.is_empty()).then_some(Uses { graph, edges }));
            }
        });
        (!all.is_empty()).then_some((all, seen))
    };
    let found = find(true).or_else(|| find(false));
    let (uses, needs) = found.ok_or_else(|| match inventory.unopened.first() {
        Some(archive) => Error::new(Problem::Unread(archive.path.clone(), archive.why.clone())),
        None => not_needed(&Name::from_os(path), library),
    })?;

    let audit = audit::audit(machine, process, scope, &inventory, Question::InPlace);
    let mut report = audit.report;
    report.findings.retain(|finding| {
        // What was not read may need the library too.
        finding.is_unchecked()
            && matches!(finding.code(), Code::UnreadableFile | Code::NotSimulated)
            || finding
                .image
                .clone()
                .zip(finding.dependency.clone())
                .is_some_and(|need| needs.contains(&need))
    });
    manual::advise(
        machine,
        scope,
        process,
        &audit.fixable,
        &mut report.findings,
    );
    Ok((uses, report))
}

/// The imports of a symbol that is given as a file records it, as C spells it, or demangled.
pub(super) fn bindings(
    session: &Session,
    graph: &Graph,
    symbol: &Name,
) -> Result<Vec<Binding>, Error> {
    // Only the names that hold its last word are worth demangling.
    let name = symbol.split_str("(").next().unwrap_or_default();
    let word = name
        .rsplit(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
        .find(|word| !word.is_empty())
        .unwrap_or_default();
    let is_meant = |import: &[u8]| {
        let plain = |demangle: fn(&Name) -> Option<Name>| {
            demangle(&Name::new(import)).as_ref() == Some(symbol)
        };
        import == &**symbol
            || graph.context.format == Format::MachO && import.strip_prefix(b"_") == Some(symbol)
            || import.contains_str(word) && (plain(demangled) || plain(demangled_name))
    };
    let bindings = loader::for_graph(graph).bindings(&session.machine, graph, &is_meant);
    if bindings.is_empty() {
        return Problem::NotImported {
            subject: graph.context.subject.leaf(),
            symbol: symbol.clone(),
        }
        .fail();
    }
    Ok(bindings)
}
