//! Formats parts of the dependency graph: a single edge (for `tree`), the clients of one library or
//! symbol (for `why`), and the whole graph in Graphviz's DOT format.

use super::Style;
use super::words::route;
use super::words::symbols::readable;
use crate::model::{Binding, Edge, Graph, Origin, Outcome, Purpose, Severity};
use crate::ops::LibraryUses;

/// With `-v`, one line for each path that the loader tried for `edge` and did not use.
pub(super) fn failed_attempts(graph: &Graph, edge: &Edge, indent: &str, style: &Style) -> String {
    if !style.verbose {
        return String::new();
    }
    let mut text = String::new();
    for attempt in edge.all_tried() {
        let (path, outcome) = (&attempt.path, &attempt.outcome);
        if !outcome.is_accepted() {
            let rule = graph.to_named_rule(&attempt.rule);
            text += &style.dim(format!("{indent}   tried {path}: {outcome} [{rule}]"));
            text += "\n";
        }
    }
    text
}

/// A suffix such as ` (weak)` or ` (dlopen)`. Empty for an ordinary dependency.
pub(super) fn labels(edge: &Edge) -> String {
    let mut labels = edge.dependency.linkage.labels();
    labels.extend(match edge.purpose {
        Purpose::Insert => Some("inserted"),
        Purpose::Open => Some("dlopen"),
        _ => None,
    });
    in_parentheses(&labels)
}

/// ` (a, b)`, or an empty string if there are no labels.
pub(super) fn in_parentheses(labels: &[&str]) -> String {
    if labels.is_empty() {
        return String::new();
    }
    format!(" ({})", labels.join(", "))
}

/// Formats an edge as `NAME => PATH  [RULE]`, or as the name and the reason that it did not load.
pub(super) fn edge_line(graph: &Graph, edge: &Edge, style: &Style) -> String {
    let (name, labels) = (style.path(&edge.dependency.name), labels(edge));
    let (Some(winner), Some(node)) = (edge.winner(), edge.resolved) else {
        let severity = if edge.dependency.linkage.may_be_missing() {
            Severity::Note
        } else if edge.is_skipped() {
            Severity::Warning
        } else {
            Severity::Error
        };
        let mut attempts = edge.tried.iter();
        let rejected = attempts.find(|attempt| attempt.outcome != Outcome::Absent);
        let why = rejected.map_or("not found".into(), |attempt| attempt.outcome.to_string());
        return format!("{name}{labels}  {}", style.color_for(severity, why));
    };
    let path = style.path(&graph.nodes[node].path);
    let arrow = if path == name {
        String::new()
    } else {
        format!(" => {path}")
    };
    let rule = match graph.nodes[node].origin {
        Origin::Assumed => "assumed".into(),
        Origin::Sdk => "SDK".into(),
        Origin::Cache => "shared cache".into(),
        Origin::Disk if edge.purpose != Purpose::Link && arrow.is_empty() => {
            return format!("{}{labels}", style.bold(name));
        }
        Origin::Disk => graph.to_named_rule(&winner.rule).to_string(),
    };
    format!("{name}{labels}{arrow}  {}", style.dim(format!("[{rule}]")))
}

/// For each of the `edges` to a library: the client, how the client was loaded, and the search
/// rule that found the library.
pub fn clients(LibraryUses { graph, edges }: &LibraryUses, style: &Style) -> String {
    let mut text = String::new();
    for &index in edges {
        let edge = &graph.edges[index];
        let client = match edge.client {
            Some(client) => route(&graph.load_chain_paths(client)),
            None => "the process".into(),
        };
        text += &format!("{} needs\n", style.bold(client));
        text += &format!("  {}\n", edge_line(graph, edge, style));
        text += &failed_attempts(graph, edge, " ", style);
    }
    text
}

/// For each file that imports a symbol: the file that defines it, and any other definitions.
pub fn bindings(graph: &Graph, bindings: &[Binding], style: &Style) -> String {
    let path = |node: usize| style.path(&graph.nodes[node].path);
    let mut text = String::new();
    for binding in bindings {
        let client = style.bold(route(&graph.load_chain_paths(binding.client)));
        let source = match binding.supplier {
            Some(node) if graph.nodes[node].origin == Origin::Assumed => {
                format!("from {}  {}", path(node), style.dim("[assumed]"))
            }
            Some(node) => format!("from {}", path(node)),
            None => style.warning("not defined by any file that could be inspected"),
        };
        let symbol = readable(&binding.symbol);
        text += &format!("{client} imports {symbol}\n  {source}\n");
        for &node in &binding.also_in {
            text += &format!("  also in {}\n", path(node));
        }
    }
    text
}

/// Quotes a DOT label. `&` is escaped because Graphviz expands HTML entities in labels.
fn quote(label: &impl ToString) -> String {
    let escaped = label.to_string().replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", escaped.replace('&', "&amp;"))
}

/// The graph in DOT format. Libraries that are not files on disk are gray, missing libraries are
/// red, and weak links are dashed. `n3` is node 3, and `m3` is the library that edge 3 is missing.
pub fn dot(graph: &Graph) -> String {
    let mut text = String::from("digraph dyldoc {\n  rankdir=LR;\n  node [shape=box];\n");
    for (id, node) in graph.nodes.iter().enumerate() {
        let attributes = match node.origin {
            Origin::Disk => "",
            _ => ", color=gray, fontcolor=gray",
        };
        let (label, tooltip) = (quote(&node.path.leaf()), quote(&node.path));
        text += &format!("  n{id} [label={label}, tooltip={tooltip}{attributes}];\n");
    }
    for (index, edge) in graph.edges.iter().enumerate() {
        if edge.resolved.is_none() {
            let label = quote(&edge.dependency.name);
            text += &format!("  m{index} [label={label}, color=red, fontcolor=red];\n");
        }
        let Some(client) = edge.client else { continue };
        let to = match edge.resolved {
            Some(node) => format!("n{node}"),
            None => format!("m{index}"),
        };
        let label = match edge.winner() {
            Some(winner) => quote(&graph.to_named_rule(&winner.rule)),
            None => quote(&"not loaded"),
        };
        let is_weak = edge.dependency.linkage.weak;
        let attributes = if is_weak { ", style=dashed" } else { "" };
        text += &format!("  n{client} -> {to} [label={label}{attributes}];\n");
    }
    text + "}\n"
}
