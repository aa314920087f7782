//! The resolved graph: an edge as a line, the whole as DOT, and from one library's point of view.

use super::Style;
use super::words::route;
use super::words::symbols::readable;
use crate::model::{Binding, Edge, Graph, Name, Origin, Outcome, Purpose, Severity};

pub(super) fn misses(graph: &Graph, edge: &Edge, indent: &str, style: &Style) -> String {
    if !style.verbose {
        return String::new();
    }
    let missed = edge
        .all_tried()
        .filter(|attempt| !attempt.outcome.is_accepted());
    missed
        .map(|miss| {
            style.dim(format!(
                "{indent}   tried {}: {} [{}]",
                miss.path,
                miss.outcome,
                graph.name_rule(&miss.rule)
            )) + "\n"
        })
        .collect()
}

/// How it is linked or opened, in brackets, if that is not the usual way.
pub(super) fn labels(edge: &Edge) -> String {
    let mut labels = edge.dependency.linkage.labels();
    labels.extend(match edge.purpose {
        Purpose::Insert => Some("inserted"),
        Purpose::Open => Some("dlopen"),
        _ => None,
    });
    if labels.is_empty() {
        String::new()
    } else {
        format!(" ({})", labels.join(", "))
    }
}

pub(super) fn describe(graph: &Graph, edge: &Edge, style: &Style) -> String {
    let (name, labels) = (style.path(&edge.dependency.name), labels(edge));
    let Some((winner, node)) = edge.winner().zip(edge.resolved) else {
        let severity = if edge.dependency.linkage.may_be_missing() {
            Severity::Note
        } else if edge.is_skipped() {
            Severity::Warning
        } else {
            Severity::Error
        };
        let refusal = edge
            .tried
            .iter()
            .find(|attempt| attempt.outcome != Outcome::Absent);
        let why = refusal.map_or("not found".into(), |attempt| attempt.outcome.to_string());
        return format!("{name}{labels}  {}", style.severe(severity, why));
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
        Origin::Disk => graph.name_rule(&winner.rule).to_string(),
    };
    format!("{name}{labels}{arrow}  {}", style.dim(format!("[{rule}]")))
}

/// Who needs a library, how each came to be loaded, and which rule found it.
pub fn clients(graph: &Graph, edges: &[usize], style: &Style) -> String {
    let entry = |index: &usize| {
        let edge = &graph.edges[*index];
        let client = edge.client.map_or("the process".into(), |client| {
            route(&graph.route_paths(client))
        });
        format!(
            "{} needs\n  {}\n{}",
            style.bold(client),
            describe(graph, edge, style),
            misses(graph, edge, " ", style)
        )
    };
    edges.iter().map(entry).collect()
}

/// Who imports a symbol, and from where.
pub fn bindings(graph: &Graph, bindings: &[Binding], style: &Style) -> String {
    let path = |node: &usize| style.path(&graph.nodes[*node].path);
    let entry = |binding: &Binding| {
        let source = match binding.supplier {
            Some(node) if graph.nodes[node].origin == Origin::Assumed => {
                format!("from {}  {}", path(&node), style.dim("[assumed]"))
            }
            Some(node) => format!("from {}", path(&node)),
            None => style.severe(
                Severity::Warning,
                "not defined by any file that could be inspected",
            ),
        };
        let others: String = binding
            .also_in
            .iter()
            .map(|node| format!("  also in {}\n", path(node)))
            .collect();
        let client = style.bold(route(&graph.route_paths(binding.client)));
        format!(
            "{client} imports {}\n  {source}\n{others}",
            readable(&binding.symbol)
        )
    };
    bindings.iter().map(entry).collect()
}

pub fn dot(graph: &Graph) -> String {
    // Graphviz also reads `&name;` in a label as an entity.
    let quote = |text: &str| {
        format!(
            "\"{}\"",
            text.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('&', "&amp;")
        )
    };
    let label = |path: &Name| quote(&path.to_string());
    let mut text = String::from("digraph dyldoc {\n  rankdir=LR;\n  node [shape=box];\n");
    for (id, node) in graph.nodes.iter().enumerate() {
        let look = if node.origin == Origin::Disk {
            ""
        } else {
            ", color=gray, fontcolor=gray"
        };
        text += &format!(
            "  n{id} [label={}, tooltip={}{look}];\n",
            label(&node.path.leaf()),
            label(&node.path)
        );
    }
    for (index, edge) in graph.edges.iter().enumerate() {
        if edge.resolved.is_none() {
            text += &format!(
                "  m{index} [label={}, color=red, fontcolor=red];\n",
                label(&edge.dependency.name)
            );
        }
        let Some(client) = edge.client else { continue };
        let to = edge
            .resolved
            .map_or(format!("m{index}"), |node| format!("n{node}"));
        let rule = edge.winner().map_or("not loaded".into(), |winner| {
            graph.name_rule(&winner.rule).to_string()
        });
        let look = if edge.dependency.linkage.weak {
            ", style=dashed"
        } else {
            ""
        };
        text += &format!("  n{client} -> {to} [label={}{look}];\n", quote(&rule));
    }
    text + "}\n"
}
