//! Draws the dependency graph for `dyldoc tree`.
//!
//! By default each file appears once, under the client that loaded it first, and system libraries
//! are collapsed into a list below the tree. With `-v`, every dependency and every tried path is
//! shown.

use super::Style;
use super::graph::{edge_line, failed_attempts, labels};
use super::words::plural;
use crate::loader;
use crate::model::{Edge, Graph, Name, Origin, Purpose, Rule};

/// Deeper levels get no more indentation, or the output for a long chain would grow quadratically.
const MAX_INDENT_COLUMNS: usize = 120;

pub fn tree(graph: &Graph, style: &Style) -> String {
    if style.verbose {
        return draw(graph, style, |_| true);
    }
    let is_drawn = drawn_files(graph);
    // An edge is drawn if it failed, or if it is the one that first loaded a drawn file.
    let is_shown = |index: usize| match graph.edges[index].library() {
        Some(node) => is_drawn[node] && graph.nodes[node].loaded_by == index,
        None => true,
    };
    draw(graph, style, is_shown) + &list_collapsed(graph, &is_drawn, style)
}

/// An edge that is still to be drawn. Both strings are empty at the top of a tree.
#[derive(Default)]
struct Row {
    edge: usize,
    /// The tree lines in front of the edge, and those in front of the rows below it.
    lead: String,
    indent: String,
}

impl Row {
    fn child(&self, edge: usize, is_last: bool) -> Self {
        let lead = self.indent.clone() + if is_last { "└─ " } else { "├─ " };
        let mut indent = self.indent.clone();
        if indent.chars().count() < MAX_INDENT_COLUMNS {
            indent += if is_last { "   " } else { "│  " };
        }
        Self { edge, lead, indent }
    }
}

/// Draws the edges whose indices `is_shown` accepts, depth first. Each file that is not loaded as a
/// dependency, such as the program or a plug-in, is at the top of a tree.
fn draw(graph: &Graph, style: &Style, is_shown: impl Fn(usize) -> bool) -> String {
    let mut text = String::new();
    let mut expanded = vec![false; graph.nodes.len()];
    let mut top_dir = Name::default();
    let tops = (0..graph.edges.len()).filter(|&edge| graph.edges[edge].purpose != Purpose::Link);
    let mut pending = Vec::from_iter(tops.rev().map(|edge| Row {
        edge,
        ..Row::default()
    }));
    while let Some(row) = pending.pop() {
        let edge = &graph.edges[row.edge];
        if row.lead.is_empty()
            && let Some(node) = edge.resolved
        {
            top_dir = graph.nodes[node].path.parent();
        }
        let lead = style.dim(&row.lead);
        text += &format!("{lead}{}\n", short_edge_line(graph, edge, &top_dir, style));
        text += &failed_attempts(graph, edge, &row.indent, style);
        let Some(node) = edge.resolved else { continue };
        if std::mem::replace(&mut expanded[node], true) {
            continue;
        }
        let children = graph.nodes[node].edges.clone();
        for (from_end, edge) in children.filter(|&edge| is_shown(edge)).rev().enumerate() {
            pending.push(row.child(edge, from_end == 0));
        }
    }
    text
}

/// For each node, whether the short tree shows it. A system library is shown only if it leads to a
/// failure or to a non-system file.
fn drawn_files(graph: &Graph) -> Vec<bool> {
    let loader = loader::for_graph(graph);
    // If the subject is itself a system file, the user wants to see system files on disk.
    let collapses_system = !loader.is_system(&graph.context.subject);
    let mut is_drawn = vec![false; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        let is_collapsed =
            node.origin != Origin::Disk || (collapses_system && loader.is_system(&node.path));
        let is_dependency = graph.edge_to(id).purpose == Purpose::Link;
        if is_collapsed && is_dependency && !graph.edges_of(id).iter().any(Edge::is_fatal) {
            continue;
        }
        // Draw this file, and the chain of clients that loaded it.
        let mut next = Some(id);
        while let Some(id) = next
            && !is_drawn[id]
        {
            is_drawn[id] = true;
            next = graph.edge_to(id).client;
        }
    }
    is_drawn
}

/// Formats an edge as the library's path (relative to `top_dir`, if that is shorter) and the search
/// rule. With `-v`, or for anything but a dependency on disk, this is the full [`edge_line`].
fn short_edge_line(graph: &Graph, edge: &Edge, top_dir: &Name, style: &Style) -> String {
    let (Some(winner), Some(node)) = (edge.winner(), edge.resolved) else {
        return edge_line(graph, edge, style);
    };
    let node = &graph.nodes[node];
    if style.verbose || edge.purpose != Purpose::Link || node.origin != Origin::Disk {
        return edge_line(graph, edge, style);
    }
    let relative = node.path.relative_to(top_dir);
    let path = std::cmp::min_by_key(&node.path, &relative, |path| path.len());
    // Omit the requested name if the file name only adds a suffix, such as a version.
    let requested = edge.dependency.name.leaf();
    let requested = if path.leaf().starts_with(&requested) {
        String::new()
    } else {
        format!("{requested} => ")
    };
    let rule = match &winner.rule {
        Rule::Rpath { owner, entry } if edge.client == Some(*owner) => format!("rpath {entry}"),
        Rule::Rpath { owner, .. } => format!("rpath of {}", graph.nodes[*owner].path.leaf()),
        rule => graph.to_named_rule(rule).to_string(),
    };
    let rule = style.dim(format!("[{rule}]"));
    format!("{requested}{path}{}  {rule}", labels(edge))
}

/// Lists the collapsed system libraries that a drawn file depends on directly, and counts the rest.
fn list_collapsed(graph: &Graph, is_drawn: &[bool], style: &Style) -> String {
    let mut is_listed = is_drawn.to_vec();
    let (mut present, mut assumed) = (Vec::new(), Vec::new());
    for edge in &graph.edges {
        if let (Some(client), Some(node)) = (edge.client, edge.resolved)
            && is_drawn[client]
            && !is_listed[node]
        {
            is_listed[node] = true;
            let name = edge.dependency.name.leaf().to_string();
            match graph.nodes[node].origin {
                Origin::Assumed => assumed.push(name),
                _ => present.push(name),
            }
        }
    }
    let indirect = is_listed.iter().filter(|is_listed| !**is_listed).count();
    if indirect > 0 && !present.is_empty() {
        let libraries = plural(indirect, "library");
        present.push(format!("and {libraries} that they load"));
    }
    let mut text = String::new();
    for (label, names) in [
        ("from the system", present),
        ("assumed present on the system", assumed),
    ] {
        if !names.is_empty() {
            text += &style.paragraph(&format!("{}: {}", style.bold(label), names.join(", ")));
        }
    }
    let legend = "Each file is listed once. Paths are relative to the first file's directory. \
        -v shows every dependency.";
    format!("\n{text}{}", style.prose(&style.dim(legend), 0))
}
