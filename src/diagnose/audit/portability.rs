//! What ties a tree to the machine that it is on.

use foldhash::HashSet;

use super::{Inventory, for_each_load};
use crate::diagnose::failure::respelled;
use crate::diagnose::{Scope, advice, is_relative, layout, list};
use crate::loader::{self, Machine};
use crate::model::*;

/// Whether the loader got there from the client's own place, and so would again after a move.
pub fn is_anchored(format: Format, winner: &Attempt) -> bool {
    match &winner.rule {
        Rule::LoaderPath | Rule::ExecutablePath => true,
        Rule::Rpath { entry, .. } => !entry.is_absolute() && !is_relative(format, entry),
        _ => false,
    }
}

/// What would be shipped: the trees, and with each binary that was named by itself all it reaches by relative paths.
pub fn shipped(machine: &Machine, process: &Process, inventory: &Inventory) -> HashSet<Name> {
    let mut shipped: HashSet<Name> = inventory
        .trees
        .iter()
        .chain(&inventory.named)
        .cloned()
        .collect();
    let binaries = inventory
        .binaries
        .iter()
        .filter(|subject| inventory.named.contains(&subject.file.path))
        .cloned()
        .collect();
    let process = Process {
        check_symbols: false,
        ..process.clone()
    };
    for_each_load(
        machine,
        &process,
        &Inventory::of(binaries, inventory.named.clone()),
        |loads| {
            for (_, graph) in &loads {
                let mut inside = vec![false; graph.nodes.len()];
                for (id, node) in graph.nodes.iter().enumerate() {
                    let edge = &graph.edges[node.loaded_by];
                    let follows = |client: NodeId| {
                        inside[client]
                            && edge
                                .winner()
                                .is_some_and(|w| is_anchored(graph.context.format, w))
                    };
                    inside[id] = edge.purpose != Purpose::Link || edge.client.is_some_and(follows);
                    shipped.extend(inside[id].then(|| node.path.clone()));
                }
            }
        },
    );
    shipped
}

/// The warnings for one image that is shipped. `is_shipped` tells that of any real path.
pub fn ties(
    graph: &Graph,
    client: NodeId,
    scope: &Scope,
    is_shipped: &dyn Fn(&Name) -> bool,
    portable: bool,
) -> Vec<Finding> {
    let (node, format) = (&graph.nodes[client], graph.context.format);
    let leaf = node.path.leaf();
    let warning = |message, dependency| {
        Finding::new(Severity::Warning, Code::NotPortable, message).about(&node.path, dependency)
    };
    let mut findings = Vec::new();
    if loader::is_system(format, &node.path) {
        return findings;
    }
    for edge in graph
        .edges_of(client)
        .iter()
        .filter(|edge| !scope.excludes(&edge.dependency.name))
    {
        let Some(library) = edge
            .resolved
            .map(|id| &graph.nodes[id])
            .filter(|library| library.origin == Origin::Disk)
        else {
            continue;
        };
        let name = &edge.dependency.name;
        let message = match is_shipped(&library.path) {
            _ if loader::is_system(format, &library.path) => {
                // Every Mac has all of its system's libraries, but Linux machines have only a few in common.
                if format == Format::Elf && !loader::ldso::is_on_every_machine(name) {
                    let message = format!("{leaf} needs {name}, which not every Linux system has");
                    let fix = Fix::advice(
                        "ship the library with it, or pass --exclude if users supply it",
                    );
                    findings.push(Finding {
                        fixes: vec![fix],
                        ..warning(message, Some(name))
                    });
                }
                continue;
            }
            false => format!("{leaf} loads {}, from outside the tree", library.path),
            true if name.is_absolute()
                && edge
                    .winner()
                    .is_some_and(|winner| winner.rule != Rule::LoadedName) =>
            {
                format!("{leaf} names {name} by its absolute path, which a move would break")
            }
            true if let Some(way) = detour(graph, client, edge, scope) => {
                let message = format!(
                    "{leaf} finds {name} through {way}, which leaves the tree and comes back"
                );
                let mut finding = Finding {
                    fixes: vec![removal(format)],
                    ..warning(message, Some(name))
                };
                finding
                    .notes
                    .push("it works only while the tree keeps its name and its place".into());
                if portable {
                    finding.severity = Severity::Error;
                }
                findings.push(finding);
                continue;
            }
            true => continue,
        };
        findings.push(Finding {
            fixes: vec![advice::bundling(format)],
            ..warning(message, Some(name))
        });
    }
    let is_leftover = |rpath: &&Name| match rpath.is_absolute() {
        true => !loader::is_system(format, &rpath.normalized()),
        false => leaves_tree(graph, client, rpath, scope),
    };
    let leftovers: Vec<&Name> = node.rpaths().iter().filter(is_leftover).collect();
    if !leftovers.is_empty() {
        let what = match leftovers.iter().all(|rpath| rpath.is_absolute()) {
            true => "an rpath of the machine that built it",
            false => "an rpath that leads out of the tree",
        };
        let mut finding = warning(format!("{leaf} keeps {what}: {}", list(&leftovers)), None);
        finding.causes.push(Cause::new(
            Code::StalePath,
            "Where such a folder exists, libraries are taken from it.",
        ));
        finding.fixes.push(removal(format));
        findings.push(finding);
    }
    findings
}

fn removal(format: Format) -> Fix {
    Fix::advice(match format {
        Format::MachO => "`dyldoc bundle` removes them, as does `dyldoc edit -delete_rpath`",
        Format::Elf => "`dyldoc fix --portable` removes them, as does `dyldoc edit -delete_rpath`",
    })
}

/// Whether a way that starts at `folder` stays in `tree` at each step. One that leaves and comes back depends on the
/// tree's own name.
pub fn stays_inside(tree: &Name, folder: &Name, way: &[u8]) -> bool {
    let mut depth = folder.components().count() as isize - tree.components().count() as isize;
    folder.is_under(tree)
        && Name::new(way).components().all(|part| {
            depth += match part {
                b".." => -1,
                b"." => 0,
                _ => 1,
            };
            depth >= 0
        })
}

/// Whether a name or rpath that starts at a file's own folder, or at the working directory, leads out of its tree.
fn leaves_tree(graph: &Graph, owner: NodeId, path: &Name, scope: &Scope) -> bool {
    let node = &graph.nodes[owner];
    // Where a wheel's scripts are installed, and so what lies around them, only the installer knows.
    let trees = scope
        .trees
        .iter()
        .filter(|tree| node.path.is_under(tree) && !layout::is_installed_apart(&node.path));
    let outermost = trees.min_by_key(|tree| (!layout::is_wheel(tree), tree.len()));
    let Some(tree) = outermost else { return false };
    let start = match path.components().next() {
        Some(b"@loader_path" | b"$ORIGIN" | b"${ORIGIN}")
            if !is_relative(graph.context.format, path) =>
        {
            &node.path
        }
        Some(b"@executable_path") if graph.context.executable == Some(owner) => &node.path,
        // A misspelt token is a finding of its own.
        _ => {
            return is_relative(graph.context.format, path)
                && respelled(graph.context.format, path).is_none();
        }
    };
    let way = path
        .splitn(2, |&byte| byte == b'/')
        .nth(1)
        .unwrap_or_default();
    !stays_inside(tree, &start.parent(), way)
}

/// The rpath or name by which a shipped library is found, if that passes outside the tree.
fn detour<'a>(graph: &'a Graph, client: NodeId, edge: &'a Edge, scope: &Scope) -> Option<&'a Name> {
    let winner = edge.winner().filter(|winner| {
        is_anchored(graph.context.format, winner)
            || !edge.dependency.name.is_absolute() && winner.rule == Rule::AsWritten
    })?;
    let (owner, way) = match &winner.rule {
        Rule::Rpath { owner, entry } => (*owner, entry),
        _ => (client, &edge.dependency.name),
    };
    let library = &graph.nodes[edge.resolved?].path;
    let is_one_tree = scope
        .trees
        .iter()
        .any(|tree| library.is_under(tree) && graph.nodes[owner].path.is_under(tree));
    (is_one_tree
        && !is_relative(graph.context.format, way)
        && leaves_tree(graph, owner, way, scope))
    .then_some(way)
}

pub fn loose_link(link: &Name, end: &Name, is_inside: bool, portable: bool) -> Finding {
    let how = if is_inside {
        "by an absolute path, which a move would break"
    } else {
        "outside the tree"
    };
    let severity = if portable {
        Severity::Error
    } else {
        Severity::Warning
    };
    let finding = Finding::new(
        severity,
        Code::NotPortable,
        format!("{} is a link to {end}, {how}", link.leaf()),
    );
    Finding {
        fixes: vec![advice::bundling(Format::MachO)],
        ..finding.about(link, None)
    }
}
