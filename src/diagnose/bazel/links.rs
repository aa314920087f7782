//! Relates the files of a load to Bazel's imports. A *link* is the symlink in a `_solib*` directory
//! through which Bazel provides a library. The directory's name has the import's label.

use crate::diagnose::Simulation;
use crate::model::*;
use crate::package::bazel;

/// Whether the load is that of a file which Bazel has built or is using.
pub fn is_from_build(sim: Simulation) -> bool {
    sim.scope.bazel_rule.is_some() || subject_in_output(sim).is_some()
}

/// The subject's path in Bazel's output: its real path or, for a source file, the one it was given.
pub fn subject_in_output<'a>(sim: Simulation<'a>) -> Option<&'a Name> {
    let subject = &sim.graph.context.subject;
    let node = sim.graph.node_at(subject);
    let given = node.map(|node| &sim.graph.edge_to(node).dependency.name);
    [subject]
        .into_iter()
        .chain(given)
        .find(|it| bazel::is_output(it))
}

/// The import that provides a loaded library. dyld resolves symlinks, so what one of dyldoc's
/// copies loads is found in the directory that its rule has written.
pub fn import_of(sim: Simulation, library: NodeId) -> Option<Name> {
    let (opened, real) = (
        &sim.graph.edge_to(library).winner()?.path,
        sim.path(library),
    );
    let beside_copy = || {
        let parent = sim.graph.nodes[library].parent?;
        let import = import_of(sim, parent)?;
        bazel::is_copy_made_by(&import, real).then_some(import)
    };
    bazel::label_in(opened).or_else(beside_copy)
}

/// The link to the library `name`: one that the client's rpaths lead to, or else one that the
/// search has found. A private copy among the `libraries` of another import does not count.
pub fn link_to_library(
    sim: Simulation,
    client: NodeId,
    finding: &Finding,
    name: &Name,
) -> Option<Name> {
    let usable = finding
        .found
        .iter()
        .filter(|it| matches!(it.status, FoundStatus::Usable(..)));
    let mut links = Vec::from_iter(usable.map(|it| it.path.clone()));
    links.retain(|path| bazel::solib_dir(path).is_some() && !is_private_copy(sim, path));
    if let Some(linked) = links
        .iter()
        .find(|link| rpath_to(sim, client, link).is_some())
    {
        return Some(linked.clone());
    }
    link_with_install_name(sim, client, name).or(links.into_iter().next())
}

/// The link, in the client's rpaths, to a library whose install name or soname is `name`.
pub fn link_with_install_name(sim: Simulation, client: NodeId, name: &Name) -> Option<Name> {
    let dirs = sim.loader.rpath_dirs(sim.graph, sim.process, client);
    let dirs = dirs.iter().filter(|dir| bazel::solib_dir(dir).is_some());
    let mut links = dirs.flat_map(|dir| sim.target().paths_in(dir));
    links.find(|link| has_install_name(sim, link, name))
}

pub fn has_install_name(sim: Simulation, path: &Name, name: &Name) -> bool {
    let library = sim.machine.subject(path);
    library.is_ok_and(|it| it.install_name() == Some(name))
}

/// Whether one of dyldoc's rules, the target `label`, has written the file at a real path.
pub fn is_repaired_by(sim: Simulation, label: &Name, path: &Name) -> bool {
    sim.scope.bazel_files.copies.contains(path) || bazel::is_copy_made_by(label, path)
}

/// dyldoc's rules write an interface, such as `libz.so.link.so`, only for the library that clients
/// link.
fn is_private_copy(sim: Simulation, link: &Name) -> bool {
    let (Some(label), Some(file)) = (bazel::label_in(link), sim.file(link)) else {
        return false;
    };
    let interface = Name::concat(&[&link.leaf(), b".link."]);
    bazel::is_copy_made_by(&label, &file.path)
        && sim
            .target()
            .paths_starting_with(&file.path.parent(), &interface)
            .is_empty()
}

/// The client's own rpath that names the directory of `link`, whether or not it resolves.
pub fn rpath_to<'a>(sim: Simulation<'a>, client: NodeId, link: &Name) -> Option<&'a Name> {
    let dir = link.parent();
    let wanted = bazel::solib_dir(&dir)?;
    let mut rpaths = sim.graph.nodes[client].rpaths().iter();
    rpaths.find(|rpath| bazel::solib_dir(rpath) == Some(wanted))
}
