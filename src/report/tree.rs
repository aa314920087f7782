//! Draws the dependency graph for `dyldoc tree`.
//!
//! By default each file appears once, under the client that loaded it first, and system libraries
//! are collapsed into a list below the tree. With `-v`, every dependency and every tried path is
//! shown.

use super::Style;
use super::graph::{describe, labels, misses};
use super::words::plural;
use crate::loader;
use crate::model::{Edge, Graph, Name, Origin, Purpose, Rule};

/// Deeper levels get no more indentation, or the output for a long chain would grow quadratically.
const MAX_INDENT: usize = 40;

pub fn tree(graph: &Graph, style: &Style) -> String {
    if style.verbose {
        let line = |index: usize, _: &Name| describe(graph, &graph.edges[index], style);
        return draw(graph, style, |_| true, line);
    }
    let is_drawn = drawn_files(graph);
    let line = |index: usize, top: &Name| describe_briefly(graph, &graph.edges[index], top, style);
    let is_shown = |index| is_edge_drawn(graph, index, &is_drawn);
    draw(graph, style, is_shown, line) + &list_collapsed(graph, &is_drawn, style)
}

/// An edge is drawn if it failed, or if it is the one that first loaded a drawn file.
fn is_edge_drawn(graph: &Graph, index: usize, is_drawn: &[bool]) -> bool {
    let edge = &graph.edges[index];
    match edge.resolved {
        Some(node) if !edge.failed() => is_drawn[node] && graph.nodes[node].loaded_by == index,
        _ => true,
    }
}

/// Draws the edges that `is_shown` accepts, depth first. `line` formats one edge, given its index
/// and the directory of the file at the top of its tree.
fn draw(
    graph: &Graph,
    style: &Style,
    is_shown: impl Fn(usize) -> bool,
    line: impl Fn(usize, &Name) -> String,
) -> String {
    let mut text = String::new();
    let mut expanded = vec![false; graph.nodes.len()];
    let mut top = Name::default();
    let roots = (0..graph.edges.len()).filter(|&index| graph.edges[index].purpose != Purpose::Link);
    let mut pending: Vec<(usize, String, &str)> = roots
        .rev()
        .map(|index| (index, String::new(), ""))
        .collect();
    while let Some((index, indent, branch)) = pending.pop() {
        let edge = &graph.edges[index];
        if let ("", Some(node)) = (branch, edge.resolved) {
            top = graph.nodes[node].path.parent();
        }
        let lead = style.dim(format!("{indent}{branch}"));
        text += &format!("{lead}{}\n", line(index, &top));
        let step = match branch {
            _ if branch.is_empty() || indent.chars().count() >= 3 * MAX_INDENT => "",
            "└─ " => "   ",
            _ => "│  ",
        };
        let indent = indent + step;
        text += &misses(graph, edge, &indent, style);
        let Some(node) = edge.resolved else { continue };
        if std::mem::replace(&mut expanded[node], true) {
            continue;
        }
        let children = graph.nodes[node].edges.clone();
        for (from_end, child) in children.filter(|&child| is_shown(child)).rev().enumerate() {
            let branch = if from_end == 0 { "└─ " } else { "├─ " };
            pending.push((child, indent.clone(), branch));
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
        let is_own =
            node.origin == Origin::Disk && !(collapses_system && loader.is_system(&node.path));
        let is_top = graph.edges[node.loaded_by].purpose != Purpose::Link;
        if !(is_own || is_top || graph.edges_of(id).iter().any(Edge::is_fatal)) {
            continue;
        }
        // Draw this file, and the chain of clients that loaded it.
        let mut next = Some(id);
        while let Some(id) = next
            && !is_drawn[id]
        {
            is_drawn[id] = true;
            next = graph.edges[graph.nodes[id].loaded_by].client;
        }
    }
    is_drawn
}

/// Formats an edge as the library's path (relative to `top`, if that is shorter) and the search
/// rule.
fn describe_briefly(graph: &Graph, edge: &Edge, top: &Name, style: &Style) -> String {
    let (Some(winner), Some(node)) = (edge.winner(), edge.resolved) else {
        return describe(graph, edge, style);
    };
    if edge.purpose != Purpose::Link || graph.nodes[node].origin != Origin::Disk {
        return describe(graph, edge, style);
    }
    let path = &graph.nodes[node].path;
    let relative = path.relative_to(top);
    let path = if relative.len() < path.len() {
        &relative
    } else {
        path
    };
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
    let mut is_named = is_drawn.to_vec();
    let (mut present, mut assumed) = (Vec::new(), Vec::new());
    for edge in &graph.edges {
        if let (Some(client), Some(node)) = (edge.client, edge.resolved)
            && is_drawn[client]
            && !is_named[node]
        {
            is_named[node] = true;
            let name = edge.dependency.name.leaf().to_string();
            match graph.nodes[node].origin {
                Origin::Assumed => assumed.push(name),
                _ => present.push(name),
            }
        }
    }
    let below = is_named.iter().filter(|is_named| !**is_named).count();
    if below > 0 && !present.is_empty() {
        present.push(format!("and {} that they load", plural(below, "library")));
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
    let legend = "Each file is listed once, relative to the top file's directory. -v shows every \
                  dependency.";
    format!("\n{text}{}", style.prose(&style.dim(legend), 0))
}
