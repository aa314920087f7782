//! glibc's error messages. It prints them at launch, after the program's name, and `dlerror`
//! returns them after a `dlopen`. In the graph of a load, a *node* is an image and an *edge* is the
//! search for one library.

use crate::format::elf::ElfImport;
use crate::loader::Machine;
use crate::loader::elf::files::{is_64_bit, opened_as};
use crate::loader::elf::walk::PROGRAM;
use crate::model::elf::{LoadSegment, Misalignment, PAGE_SIZE};
use crate::model::log::{LogKind, LoggedError};
use crate::model::*;
use crate::vfs::Case;

pub const UNVERSIONED_ASSERTION: &str = "Inconsistency detected by ld.so: dl-lookup.c: check_match: \
    Assertion `version->filename == NULL || ! _dl_name_match_p (version->filename, map)' failed!";
pub const ORPHAN_ASSERTION: &str = "Inconsistency detected by ld.so: dl-version.c: \
    _dl_check_map_versions: Assertion `needed != NULL' failed!";

const LOADING: &str = "error while loading shared libraries: ";
const LOOKUP: &str = "symbol lookup error: ";
const CANNOT_OPEN: &str = "cannot open shared object file";

/// Whether an edge belongs to the launch, and not to a `dlopen`.
pub fn is_at_launch(graph: &Graph, edge: usize) -> bool {
    edge < graph.elf_load_info.launch_edges
}

/// At launch, the program's name and an `occasion` such as `LOADING` go before the text.
fn with_prefix(graph: &Graph, edge: usize, occasion: &str, text: String) -> String {
    if is_at_launch(graph, edge) {
        format!("{}: {occasion}{text}", opened_as(graph, PROGRAM))
    } else {
        text
    }
}

/// Stores the message for each failed edge in the graph. The wording depends on the file that was
/// rejected, which cannot be read from the graph later.
pub fn record_failures(machine: &Machine, process: &Process, graph: &mut Graph) {
    for (index, edge) in graph.edges.iter().enumerate() {
        if !edge.failed() {
            continue;
        }
        let name = &edge.dependency.name;
        let last_path = edge.tried.last().map(|last| process.absolute(&last.path));
        let file = last_path.and_then(|path| machine.target.file(&path, Case::Exact));
        let (object, reason, errno_text) = failure_parts(machine, graph, edge, file);
        let message = match edge.purpose {
            Purpose::Launch => format!("{name}: cannot execute binary file: Exec format error"),
            Purpose::Insert => format!(
                "ERROR: ld.so: object '{name}' from LD_PRELOAD cannot be preloaded ({reason}): ignored."
            ),
            Purpose::Open | Purpose::Link => {
                let text = format!("{object}: {reason}{errno_text}");
                with_prefix(graph, index, LOADING, text)
            }
        };
        graph.elf_load_info.failures.insert(index, message);
    }
}

/// The name, the reason and the `errno` text in the message for a failed edge. `file` is the file
/// at the last path that was tried. glibc reports a bad ELF header with that path, and later errors
/// with the name that was requested.
fn failure_parts<'a>(
    machine: &Machine,
    graph: &Graph,
    edge: &'a Edge,
    file: Option<FileRef>,
) -> (&'a Name, &'a str, &'static str) {
    let name = &edge.dependency.name;
    let Some(Attempt { path, outcome, .. }) = edge.tried.last() else {
        return (name, CANNOT_OPEN, "");
    };
    let is_64 = is_64_bit(graph.context.arch);
    let elf_header_size = if is_64 { 64 } else { 52 };
    let file_size = file.as_ref().map_or(0, |file| file.id.len);
    let saw_other_class = edge.tried.iter().any(|attempt| match &attempt.outcome {
        Outcome::WrongArch { have, .. } => have.iter().any(|&arch| is_64_bit(arch) != is_64),
        _ => false,
    });
    match outcome {
        // 21 is EISDIR, for which the loader has no text.
        Outcome::NotAFile => (path, "cannot read file data", ": Error 21"),
        Outcome::Unreadable(_) if file_size < elf_header_size => (path, "file too short", ""),
        // The loader maps pages beyond the end of the file, and gets SIGBUS when it touches them.
        Outcome::Unreadable(Unreadable::Truncated(_)) => (path, "Bus error", ""),
        Outcome::Unreadable(Unreadable::Damaged(why)) | Outcome::Malformed(why) => (path, why, ""),
        Outcome::Unreadable(_) => (path, "invalid ELF header", ""),
        Outcome::WrongKind(Kind::Other(UnloadableKind::Object | UnloadableKind::CoreDump)) => {
            (path, "only ET_DYN and ET_EXEC can be loaded", "")
        }
        Outcome::WrongKind(Kind::Other(_)) => (name, "object file has no dynamic section", ""),
        Outcome::WrongKind(_) if file.is_some_and(|file| is_pie(machine, &file)) => {
            let reason = "cannot dynamically load position-independent executable";
            (name, reason, "")
        }
        Outcome::WrongKind(_) => (name, "cannot dynamically load executable", ""),
        _ if saw_other_class && is_64 => (name, "wrong ELF class: ELFCLASS32", ""),
        _ if saw_other_class => (name, "wrong ELF class: ELFCLASS64", ""),
        Outcome::BrokenLink { loops: true, .. } => {
            (name, CANNOT_OPEN, ": Too many levels of symbolic links")
        }
        _ => (name, CANNOT_OPEN, ": No such file or directory"),
    }
}

fn is_pie(machine: &Machine, file: &FileRef) -> bool {
    let binary = machine.binary(file);
    binary.is_ok_and(|binary| binary.images[0].elf().is_some_and(|elf| elf.flags.pie))
}

/// `is_strict` selects the wording of the releases that check `p_align`.
pub fn misaligned(
    graph: &Graph,
    node: NodeId,
    segments: &[(LoadSegment, Misalignment)],
    is_strict: bool,
) -> String {
    let segments = segments.iter().map(|(segment, _)| segment);
    let first = segments.min_by_key(|segment| segment.index);
    let reason = match first {
        _ if !is_strict => "address/offset not page-aligned",
        Some(segment) if !segment.align.is_multiple_of(PAGE_SIZE) => "alignment not page-aligned",
        _ => "address/offset not properly aligned",
    };
    let text = format!("{}: ELF load command {reason}", requested_as(graph, node));
    with_prefix(graph, graph.nodes[node].loaded_by, LOADING, text)
}

/// A `version` of `None` means that the library defines no versions at all.
pub fn missing_version(
    graph: &Graph,
    client: NodeId,
    library: &Name,
    version: Option<&Name>,
) -> String {
    let required_by = opened_as(graph, client);
    let text = match version {
        Some(version) => version_not_found(library, version, required_by),
        None => format!("{library}: no version information available (required by {required_by})"),
    };
    with_prefix(graph, graph.nodes[client].loaded_by, "", text)
}

fn version_not_found(library: &Name, version: &Name, client: &Name) -> String {
    format!("{library}: version `{version}' not found (required by {client})")
}

pub fn undefined_symbol(graph: &Graph, client: NodeId, import: &ElfImport) -> String {
    let version = import.version.as_ref();
    let text = undefined_symbol_text(opened_as(graph, client), &import.name, version);
    with_prefix(graph, graph.nodes[client].loaded_by, LOOKUP, text)
}

fn undefined_symbol_text(client: &Name, symbol: &Name, version: Option<&Name>) -> String {
    match version {
        Some(version) => format!("{client}: undefined symbol: {symbol}, version {version}"),
        None => format!("{client}: undefined symbol: {symbol}"),
    }
}

/// The name by which a library was requested. glibc prints this until it has mapped the library,
/// and the library's path afterward.
fn requested_as(graph: &Graph, node: NodeId) -> &Name {
    &graph.edge_to(node).dependency.name
}

pub fn executable_stack(graph: &Graph, node: NodeId) -> String {
    let name = requested_as(graph, node);
    format!("{name}: cannot enable executable stack as shared object requires: Invalid argument")
}

pub fn static_tls(graph: &Graph, node: NodeId) -> String {
    let path = opened_as(graph, node);
    format!("{path}: cannot allocate memory in static TLS block")
}

/// The message for an image on a file system that is mounted `noexec`.
pub fn unmappable(graph: &Graph, node: NodeId) -> String {
    let name = requested_as(graph, node);
    if graph.context.executable == Some(node) {
        return format!("{name}: Permission denied");
    }
    let text = format!("{name}: failed to map segment from shared object");
    with_prefix(graph, graph.nodes[node].loaded_by, LOADING, text)
}

/// Rebuilds glibc's message from a parsed log entry.
pub fn logged_message(error: &LoggedError) -> Option<String> {
    let (image, dependency) = (error.image.as_ref(), error.dependency.as_ref());
    let (reason, symbol) = (error.reason.as_ref(), error.symbol.as_ref());
    let (occasion, text) = match error.kind {
        LogKind::Library
        | LogKind::MisalignedSegment
        | LogKind::ExecutableStack
        | LogKind::StaticTls
        | LogKind::Unmappable => (LOADING, format!("{}: {}", dependency.or(image)?, reason?)),
        LogKind::Symbol => {
            let version = error.symbol_version.as_ref();
            (LOOKUP, undefined_symbol_text(image?, symbol?, version))
        }
        LogKind::Version => ("", version_not_found(dependency?, symbol?, image?)),
        LogKind::OrphanedVersionNeed => {
            return Some("_dl_check_map_versions: Assertion `needed != NULL' failed!".into());
        }
        _ => return None,
    };
    Some(match &error.program {
        Some(program) => format!("{program}: {occasion}{text}"),
        None => text,
    })
}
