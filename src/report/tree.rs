//! The resolved graph as a tree: in short with each file once, or with `-v` every link and candidate.

use super::Style;
use super::graph::{describe, labels, misses};
use super::words::plural;
use crate::loader;
use crate::model::{Edge, Graph, Name, NodeId, Origin, Purpose, Rule};

/// Deeper levels are drawn at this one, or a long chain would take space as its square.
const MAX_INDENT: usize = 40;

pub fn tree(graph: &Graph, style: &Style) -> String {
    if style.verbose {
        let line = |index: usize, _: &Name| describe(graph, &graph.edges[index], style);
        return draw(graph, style, |_| true, line);
    }
    let is_drawn = drawn_files(graph);
    let is_shown = |index: usize| {
        let edge = &graph.edges[index];
        match edge.resolved.filter(|_| !edge.failed()) {
            Some(node) => is_drawn[node] && graph.nodes[node].loaded_by == index,
            None => true,
        }
    };
    let line = |index: usize, top: &Name| in_short(graph, &graph.edges[index], top, style);
    draw(graph, style, is_shown, line) + &folded(graph, &is_drawn, style)
}

/// `line` gets an edge's index, and the directory of the file at the top of its tree.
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
        text += &format!(
            "{}{}\n",
            style.dim(format!("{indent}{branch}")),
            line(index, &top)
        );
        let step = match branch {
            _ if branch.is_empty() || indent.chars().count() >= 3 * MAX_INDENT => "",
            "└─ " => "   ",
            _ => "│  ",
        };
        let indent = indent + step;
        text += &misses(graph, edge, &indent, style);
        let node = edge
            .resolved
            .filter(|&node| !std::mem::replace(&mut expanded[node], true));
        let children = node.map_or(0..0, |node| graph.nodes[node].edges.clone());
        for (from_end, child) in children.filter(|&child| is_shown(child)).rev().enumerate() {
            pending.push((
                child,
                indent.clone(),
                if from_end == 0 { "└─ " } else { "├─ " },
            ));
        }
    }
    text
}

/// The system's libraries are folded, except on the way to a failure or to a file that is not the system's.
fn drawn_files(graph: &Graph) -> Vec<bool> {
    let loader = loader::for_graph(graph);
    // Whoever asks about one of the system's own files wants to see the others.
    let folds_disk = !loader.is_system(&graph.context.subject);
    let mut is_drawn = vec![false; graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        let is_own = node.origin == Origin::Disk && !(folds_disk && loader.is_system(&node.path));
        let is_top = graph.edges[node.loaded_by].purpose != Purpose::Link;
        let mut next =
            (is_own || is_top || graph.edges_of(id).iter().any(Edge::is_fatal)).then_some(id);
        while let Some(id) = next.filter(|&id| !std::mem::replace(&mut is_drawn[id], true)) {
            next = graph.edges[graph.nodes[id].loaded_by].client;
        }
    }
    is_drawn
}

fn in_short(graph: &Graph, edge: &Edge, top: &Name, style: &Style) -> String {
    let found = edge.winner().zip(edge.resolved);
    let Some((winner, node)) = found.filter(|(_, node)| {
        edge.purpose == Purpose::Link && graph.nodes[*node].origin == Origin::Disk
    }) else {
        return describe(graph, edge, style);
    };
    let path = &graph.nodes[node].path;
    let way = path.relative_to(top);
    let path = if way.len() < path.len() { &way } else { path };
    // A name that only adds a version tells nothing new.
    let asked = edge.dependency.name.leaf();
    let asked = match path.leaf().starts_with(&asked) {
        true => String::new(),
        false => format!("{asked} => "),
    };
    let rule = match &winner.rule {
        Rule::Rpath { owner, entry } if edge.client == Some(*owner) => format!("rpath {entry}"),
        Rule::Rpath { owner, .. } => format!("rpath of {}", graph.nodes[*owner].path.leaf()),
        rule => graph.name_rule(rule).to_string(),
    };
    format!(
        "{asked}{path}{}  {}",
        labels(edge),
        style.dim(format!("[{rule}]"))
    )
}

/// Names the system's libraries that a drawn file asks for, and counts the rest.
fn folded(graph: &Graph, is_drawn: &[bool], style: &Style) -> String {
    let mut is_named = is_drawn.to_vec();
    let mut names: Vec<(NodeId, Name)> = Vec::new();
    for edge in graph
        .edges
        .iter()
        .filter(|edge| edge.client.is_some_and(|id| is_drawn[id]))
    {
        if let Some(node) = edge
            .resolved
            .filter(|&id| !std::mem::replace(&mut is_named[id], true))
        {
            names.push((node, edge.dependency.name.leaf()));
        }
    }
    let listed = |are_assumed: bool| -> Vec<String> {
        let is_listed = |id: NodeId| (graph.nodes[id].origin == Origin::Assumed) == are_assumed;
        let names = names.iter().filter(|(id, _)| is_listed(*id));
        names.map(|(_, name)| name.to_string()).collect()
    };
    let (mut present, assumed) = (listed(false), listed(true));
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
            text += &style.prose(&format!("{}: {}", style.bold(label), names.join(", ")), 2);
        }
    }
    let legend = "Each file is listed once, relative to the top file's directory. -v shows every dependency.";
    format!("\n{text}{}", style.prose(&style.dim(legend), 0))
}
