//! The loader's own words. At a program's start it prints them; in `dlopen` they are what `dlerror` returns.

use crate::format::elf::Import;
use crate::loader::elf::files::opened_as;
use crate::model::elf::{Misalignment, PAGE_SIZE, Segment};
use crate::model::{
    Arch, Attempt, Graph, Kind, Name, NodeId, OtherKind, Outcome, Purpose, Unreadable,
};

pub const UNVERSIONED_ASSERTION: &str = "Inconsistency detected by ld.so: dl-lookup.c: check_match: \
    Assertion `version->filename == NULL || ! _dl_name_match_p (version->filename, map)' failed!";

pub fn is_at_launch(graph: &Graph, edge: usize) -> bool {
    edge < graph.elf_setting.launch_edges
}

fn printed(graph: &Graph, edge: usize, occasion: &str, text: String) -> String {
    if is_at_launch(graph, edge) {
        format!("{}: {occasion}{text}", opened_as(graph, 0))
    } else {
        text
    }
}

const LOADING: &str = "error while loading shared libraries: ";

/// `met` is the file at the last path tried, if there is one.
pub fn failure(graph: &Graph, index: usize, met: Option<Met>) -> String {
    let edge = &graph.edges[index];
    let name = &edge.dependency.name;
    let (culprit, reason, detail) = cause(graph, name, &edge.tried, met.unwrap_or_default());
    match edge.purpose {
        Purpose::Launch => format!("{name}: cannot execute binary file: Exec format error"),
        Purpose::Insert => {
            format!(
                "ERROR: ld.so: object '{name}' from LD_PRELOAD cannot be preloaded ({reason}): ignored."
            )
        }
        Purpose::Open | Purpose::Link => printed(
            graph,
            index,
            LOADING,
            format!("{culprit}: {reason}{detail}"),
        ),
    }
}

/// What the wording depends on, besides the outcome.
#[derive(Default)]
pub struct Met {
    pub len: u64,
    pub is_pie: bool,
}

/// Faults of the header are told of the path, and later ones of the name that was asked for.
fn cause<'a>(
    graph: &Graph,
    name: &'a Name,
    tried: &'a [Attempt],
    met: Met,
) -> (&'a Name, &'a str, &'static str) {
    let is_64 = |arch| !matches!(arch, Arch::I386 | Arch::OtherElf(_, false));
    let wants_64 = is_64(graph.context.arch);
    let is_other_class = |attempt: &Attempt| matches!(&attempt.outcome, Outcome::WrongArch { have, .. } if have.iter().any(|&arch| is_64(arch) != wants_64));
    let cannot_open = |detail| (name, "cannot open shared object file", detail);
    let Some(Attempt { path, outcome, .. }) = tried.last() else {
        return cannot_open("");
    };
    match outcome {
        Outcome::NotAFile => (path, "cannot read file data", ": Error 21"),
        Outcome::Unreadable(_) if met.len < if wants_64 { 64 } else { 52 } => {
            (path, "file too short", "")
        }
        // The loader maps what is not there, and dies of SIGBUS when it touches it.
        Outcome::Unreadable(Unreadable::Truncated(_)) => (path, "Bus error", ""),
        Outcome::Unreadable(Unreadable::Damaged(reason)) | Outcome::Malformed(reason) => {
            (path, reason, "")
        }
        Outcome::Unreadable(_) => (path, "invalid ELF header", ""),
        Outcome::WrongKind(Kind::Other(OtherKind::Object | OtherKind::CoreDump)) => {
            (path, "only ET_DYN and ET_EXEC can be loaded", "")
        }
        Outcome::WrongKind(Kind::Other(_)) => (name, "object file has no dynamic section", ""),
        Outcome::WrongKind(_) if met.is_pie => (
            name,
            "cannot dynamically load position-independent executable",
            "",
        ),
        Outcome::WrongKind(_) => (name, "cannot dynamically load executable", ""),
        _ if tried.iter().any(is_other_class) => (
            name,
            if wants_64 {
                "wrong ELF class: ELFCLASS32"
            } else {
                "wrong ELF class: ELFCLASS64"
            },
            "",
        ),
        Outcome::BrokenLink { loops: true, .. } => {
            cannot_open(": Too many levels of symbolic links")
        }
        _ => cannot_open(": No such file or directory"),
    }
}

/// `is_strict` picks the words of a loader that holds segments to their `p_align`.
pub fn misaligned(
    graph: &Graph,
    node: NodeId,
    faults: &[(Segment, Misalignment)],
    is_strict: bool,
) -> String {
    let first = faults
        .iter()
        .map(|(segment, _)| segment)
        .min_by_key(|segment| segment.index);
    let reason = match first {
        _ if !is_strict => "address/offset not page-aligned",
        Some(segment) if !segment.align.is_multiple_of(PAGE_SIZE) => "alignment not page-aligned",
        _ => "address/offset not properly aligned",
    };
    let edge = graph.nodes[node].loaded_by;
    printed(
        graph,
        edge,
        LOADING,
        format!(
            "{}: ELF load command {reason}",
            graph.edges[edge].dependency.name
        ),
    )
}

/// A loader built without assertions follows a null pointer instead, and prints nothing.
pub fn orphaned_need(asserts: bool) -> Option<String> {
    let text = "Inconsistency detected by ld.so: dl-version.c: _dl_check_map_versions: Assertion `needed != NULL' failed!";
    asserts.then(|| text.into())
}

/// With no `version`, the library defines none at all.
pub fn missing_version(
    graph: &Graph,
    client: NodeId,
    library: &Name,
    version: Option<&Name>,
) -> String {
    let what = version.map_or("no version information available".into(), |name| {
        format!("version `{name}' not found")
    });
    let text = format!(
        "{library}: {what} (required by {})",
        opened_as(graph, client)
    );
    printed(graph, graph.nodes[client].loaded_by, "", text)
}

pub fn undefined_symbol(graph: &Graph, client: NodeId, import: &Import) -> String {
    let version = import
        .version
        .as_ref()
        .map(|version| format!(", version {version}"))
        .unwrap_or_default();
    let text = format!(
        "{}: undefined symbol: {}{version}",
        opened_as(graph, client),
        import.name
    );
    printed(
        graph,
        graph.nodes[client].loaded_by,
        "symbol lookup error: ",
        text,
    )
}

/// The loader names a library as it was asked for until it has mapped it, and by its path from then on.
fn asked_for(graph: &Graph, node: NodeId) -> &Name {
    &graph.edges[graph.nodes[node].loaded_by].dependency.name
}

pub fn executable_stack(graph: &Graph, node: NodeId) -> String {
    format!(
        "{}: cannot enable executable stack as shared object requires: Invalid argument",
        asked_for(graph, node)
    )
}

pub fn static_tls(graph: &Graph, node: NodeId) -> String {
    format!(
        "{}: cannot allocate memory in static TLS block",
        opened_as(graph, node)
    )
}

pub fn unmappable(graph: &Graph, node: NodeId) -> String {
    let name = asked_for(graph, node);
    if graph.context.executable == Some(node) {
        return format!("{name}: Permission denied");
    }
    let text = format!("{name}: failed to map segment from shared object");
    printed(graph, graph.nodes[node].loaded_by, LOADING, text)
}
