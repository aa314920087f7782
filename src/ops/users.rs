//! Finds the users of a library or symbol: `why FILE LIBRARY`, `why DIRECTORY LIBRARY` and
//! `why FILE --symbol NAME`.
//!
//! A simulated load gives a `Graph`. Each of its *edges* is the request of one file, the *client*,
//! for a library.

use std::path::Path;

use bstr::ByteSlice;
use foldhash::HashSet;

use super::session::Session;
use super::why::diagnose_file;
use super::{Answer, Diagnosis, Error, LibraryUses, NO_PROGRESS, Options, Problem};
use crate::diagnose::audit::{self, Archives, Inventory};
use crate::format::mangling::{demangled, demangled_name};
use crate::loader;
use crate::model::*;
use crate::package::app;
use crate::repair::manual;

/// How the user's `LIBRARY` argument is compared with a library's name or path.
#[derive(Clone, Copy)]
enum Matching {
    /// It is the whole name, the path or the file name.
    Exact,
    /// It is any part of the file name, in any letter case. Tried only if nothing matches exactly.
    Partial,
}

/// Pairs of a client's path and the name by which it needs a library.
type Links = HashSet<(Name, Name)>;

/// Reports which binaries need `library`. `path` is a binary, a bundle, a directory or an archive.
pub fn why_library(path: &Path, library: &Name, options: &Options) -> Result<Diagnosis, Error> {
    if is_directory_or_archive(path, options)? {
        return why_library_in_tree(path, library, options);
    }
    let mut session = Session::for_diagnosis(options)?;
    // The client may be a system library, whose edges are normally left out.
    session.process.records_system_edges = true;
    let (graph, report) = diagnose_file(&mut session, path, options)?;
    let mut edges = edges_to(&graph, library, Matching::Exact);
    if edges.is_empty() {
        edges = edges_to(&graph, library, Matching::Partial);
    }
    let subject = graph.context.subject.clone();
    if edges.is_empty() {
        let (subject, library) = (subject.leaf(), library.clone());
        return Problem::NotNeeded { subject, library }.fail();
    }
    let uses = LibraryUses { graph, edges };
    let answer = Answer::Library { subject, uses };
    Ok(Diagnosis { report, answer })
}

/// False for a binary, and for a bundle, which stands for its main binary.
fn is_directory_or_archive(path: &Path, options: &Options) -> Result<bool, Error> {
    let mut session = Session::new(options)?;
    let path = session.target_path(path)?;
    let target = &session.machine.target;
    Ok(match target.dir(&path) {
        Some(dir) => app::main_binary(target, &dir).is_none(),
        None => matches!(session.machine.subject(&path), Err(Unreadable::Other(_))),
    })
}

/// Lists each file under `path` that needs `library`, and keeps the findings about that library.
fn why_library_in_tree(path: &Path, library: &Name, options: &Options) -> Result<Diagnosis, Error> {
    let mut session = Session::for_diagnosis(options)?;
    let inventory = session.collect_binaries(&[path.into()], Archives::All, NO_PROGRESS)?;
    let mut links = Links::default();
    let mut uses = find_uses(&session, &inventory, library, Matching::Exact, &mut links);
    if uses.is_empty() {
        uses = find_uses(&session, &inventory, library, Matching::Partial, &mut links);
    }
    if uses.is_empty() {
        if let Some(archive) = inventory.unopened.first() {
            return Problem::CannotRead(archive.path.clone(), archive.why.clone()).fail();
        }
        let (subject, library) = (Name::from_os(path).leaf(), library.clone());
        return Problem::NotNeeded { subject, library }.fail();
    }

    let (machine, process, scope) = session.parts();
    let audit = audit::audit(machine, process, scope, &inventory, Question::InPlace);
    let (mut report, loads) = (audit.report, audit.fixable);
    report.findings.retain(|finding| {
        // A file that could not be checked may need the library too.
        let is_unread = finding.is_unchecked()
            && matches!(finding.code(), Code::UnreadableFile | Code::NotSimulated);
        let link = finding.image.clone().zip(finding.dependency.clone());
        is_unread || link.is_some_and(|link| links.contains(&link))
    });
    manual::advise(machine, scope, process, &loads, &mut report.findings);
    let answer = Answer::LibraryInTree(uses);
    Ok(Diagnosis { report, answer })
}

/// Loads every binary of `inventory`, and collects the links from its files to `library`.
///
/// Many loads share a link, so each is listed only once, when it is first added to `links`.
fn find_uses(
    session: &Session,
    inventory: &Inventory,
    library: &Name,
    matching: Matching,
    links: &mut Links,
) -> Vec<LibraryUses> {
    let process = session.process.without_symbols();
    let mut uses = Vec::new();
    audit::for_each_load(&session.machine, &process, inventory, |loads| {
        for (_, graph) in loads {
            let mut edges = edges_to(&graph, library, matching);
            edges.retain(|&index| {
                let edge = &graph.edges[index];
                let (Some(client), Purpose::Link) = (edge.client, edge.purpose) else {
                    return false;
                };
                let client = &graph.nodes[client].path;
                session.scope.is_in_tree(client)
                    && links.insert((client.clone(), edge.dependency.name.clone()))
            });
            if !edges.is_empty() {
                uses.push(LibraryUses { graph, edges });
            }
        }
    });
    uses
}

/// The indices of the edges whose dependency name or resolved path matches `library`.
fn edges_to(graph: &Graph, library: &Name, matching: Matching) -> Vec<usize> {
    let real = library.as_path().canonicalize();
    let real = real.map_or_else(|_| library.clone(), Name::from_os);
    let folded = library.leaf().case_folded();
    let mut found = Vec::new();
    for (index, edge) in graph.edges.iter().enumerate() {
        let resolved = edge.resolved.map(|node| &graph.nodes[node].path);
        let mut names = std::iter::once(&edge.dependency.name).chain(resolved);
        let is_match = names.any(|name| match matching {
            Matching::Exact => name == library || *name == real || name.leaf() == *library,
            Matching::Partial => name.leaf().case_folded().contains_str(&folded),
        });
        if is_match {
            found.push(index);
        }
    }
    found
}

/// Like `why`, but also reports which images import `symbol` and which library defines it.
///
/// `symbol` may be spelled as in the symbol table, as in C source, or demangled.
pub fn why_symbol(file: &Path, symbol: &Name, options: &Options) -> Result<Diagnosis, Error> {
    let mut session = Session::for_diagnosis(options)?;
    let (graph, report) = diagnose_file(&mut session, file, options)?;
    let (format, identifier) = (graph.context.format, last_identifier(symbol));
    let bindings = loader::for_graph(&graph).bindings(&session.machine, &graph, &|import| {
        import == &**symbol
            || (format == Format::MachO && import.strip_prefix(b"_") == Some(symbol))
            // Demangling is slow, so skip names that cannot match.
            || (import.contains_str(identifier) && demangles_to(&Name::new(import), symbol))
    });
    if bindings.is_empty() {
        let (subject, symbol) = (graph.context.subject.leaf(), symbol.clone());
        return Problem::NotImported { subject, symbol }.fail();
    }
    let answer = Answer::Symbol(graph, bindings);
    Ok(Diagnosis { report, answer })
}

/// The last identifier before any parameter list: `area` in `shapes::area(int)`.
fn last_identifier(symbol: &[u8]) -> &[u8] {
    let name = symbol.split_str("(").next().unwrap_or_default();
    name.rsplit(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')
        .find(|word| !word.is_empty())
        .unwrap_or_default()
}

/// Whether `import` demangles to `symbol`, with or without its parameter list.
fn demangles_to(import: &Name, symbol: &Name) -> bool {
    demangled(import).as_ref() == Some(symbol) || demangled_name(import).as_ref() == Some(symbol)
}
