//! Turns a plan that changes a file or directory in place into a plan that writes a changed copy.
//! Absolute paths into the original become relative, and relative paths that leave it are adjusted,
//! so that the copy loads the same libraries.

use foldhash::HashMap;

use super::contents::{DirItem, contents};
use crate::diagnose::audit::Load;
use crate::diagnose::{Reach, Scope, Simulation, Trees};
use crate::loader::Anchor;
use crate::model::{Edit, Name, NodeId, Obstacle};
use crate::package::dirs;
use crate::repair::Draft;
use crate::repair::regression::{LoadState, regressions};
use crate::vfs::{Case, Target};

/// What is copied, and where. Both are real paths.
pub struct TreeCopy<'a> {
    pub from: &'a Name,
    pub to: &'a Name,
    /// The copy will never be moved, so it uses absolute paths for everything outside it.
    pub is_temporary: bool,
}

/// Replaces the draft, which must change nothing outside `tree.from`, with one for the copy.
/// Updates `loads` to load the copy, and fails if any of them regresses.
pub fn copy_to(draft: &mut Draft, loads: &mut [Load], tree: &TreeCopy) -> Result<(), Obstacle> {
    let scope = Scope::within(vec![tree.from.clone()], Vec::new());
    let mut edits: HashMap<Name, Vec<Edit>> = HashMap::default();
    let mut before = Vec::new();
    for load in loads.iter_mut() {
        let graph = load.run(draft.machine());
        if let Some(graph) = &graph {
            if graph.nodes.iter().any(|node| node.path == *tree.to) {
                return Err(Obstacle::ReplacesLoadedFile(tree.to.clone()));
            }
            let sim = Simulation::new(draft.machine(), &load.process, &scope, graph);
            tree.add_edits(sim, &mut edits);
        }
        before.push(graph.as_ref().map(LoadState::of));
        *load = load.moved(draft.machine(), tree.from, tree.to);
    }
    let mut items = contents(draft, tree.from)?;
    tree.adjust_links(draft.target(), &mut items);
    draft.clear();
    draft.dir(&tree.to.parent());
    for (path, item) in items {
        let copy = path.moved(tree.from, tree.to);
        match item {
            DirItem::Dir(origin) => draft.copy_dir(origin, &copy),
            DirItem::Link(text) => draft.link(&copy, text),
            DirItem::Written(content) => draft.write(&copy, content),
            DirItem::File(mut plan) => {
                plan.edits.extend(edits.remove(&path).unwrap_or_default());
                // Drop setuid and setgid: the copy would run as whoever made it.
                plan.mode &= 0o777;
                let result = draft.put(&copy, plan);
                result.map_err(|error| Obstacle::EditAfterMove(path, error))?;
            }
        }
    }
    for (load, before) in loads.iter().zip(before) {
        let Some((before, graph)) = before.zip(load.run(draft.machine())) else {
            continue;
        };
        let copy = Some((tree.from, tree.to));
        let mut found = regressions(draft, &before, &LoadState::of(&graph), copy);
        if !found.is_empty() {
            return Err(found.remove(0));
        }
    }
    Ok(())
}

impl<'a> TreeCopy<'a> {
    pub fn permanent(from: &'a Name, to: &'a Name) -> Self {
        Self {
            from,
            to,
            is_temporary: false,
        }
    }

    /// Makes absolute links into the original relative, and relative links out of it absolute.
    fn adjust_links(&self, target: &Target, items: &mut [(Name, DirItem)]) {
        let (tops, case) = (std::slice::from_ref(self.from), Case::Exact);
        let trees = Trees { target, tops, case };
        for (path, item) in items {
            let DirItem::Link(text) = item else { continue };
            *text = match trees.classify_link(path) {
                Some(Reach::Inside { place, is_relative }) if !is_relative => {
                    place.relative_to(&path.parent())
                }
                Some(Reach::Outside(_)) if !text.is_absolute() => {
                    path.parent().join(&*text).normalized()
                }
                _ => continue,
            };
        }
    }

    /// Adds the edits that keep each copied image's paths leading to the same files or copies.
    fn add_edits(&self, sim: Simulation, edits_by_file: &mut HashMap<Name, Vec<Edit>>) {
        let files = sim.graph.files();
        for (id, node, _) in files.filter(|(_, node, _)| node.path.is_under(self.from)) {
            let edits = edits_by_file.entry(node.path.clone()).or_default();
            let mut add = |edit| {
                if !edits.contains(&edit) {
                    edits.push(edit);
                }
            };
            for old in node.rpaths().iter().cloned() {
                if let Some(new) = self.path_for_copy(sim, id, &old) {
                    add(Edit::ChangeRpath { old, new });
                }
            }
            for edge in sim.graph.edges_of(id) {
                let old = edge.dependency.name.clone();
                if let Some(new) = self.path_for_copy(sim, id, &old) {
                    add(Edit::ChangeDependency { old, new });
                }
            }
        }
    }

    /// The new spelling of a dependency name or rpath of the image `id`. `None` if it can stay.
    fn path_for_copy(&self, sim: Simulation, id: NodeId, old: &Name) -> Option<Name> {
        let (loader, target, path) = (sim.loader, &sim.machine.target, sim.path(id));
        let host = sim.graph.executable();
        let host_stays = host.is_none_or(|host| !host.path.is_under(self.from));
        match loader.anchor(old) {
            Anchor::Rpaths | Anchor::WorkingDirectory => return None,
            Anchor::ExecutableDir(_) if host_stays => return None,
            _ => {}
        }
        let new_path = path.moved(self.from, self.to);
        match sim.classify_in_process(id, old) {
            Reach::Inside { place, is_relative } if !is_relative => {
                Some(loader.relative_to_origin(&sim.origin_of(id), &place))
            }
            Reach::Outside(mut place) if !old.is_absolute() => {
                if target.entry(&place).is_err() || new_path.parent() == path.parent() {
                    return None;
                }
                // Keep the library's file name as it is written, even if it is a link.
                if target.dir(&place).is_none() {
                    let expanded = loader.expand_absolute(sim.graph, sim.process, id, old)?;
                    place = target.dir(&expanded.parent())?.join(old.leaf());
                }
                // Stay relative if the copy and the library belong to one package or directory.
                if !self.is_temporary && dirs::dir_moves_together(target, &new_path, &place) {
                    Some(loader.relative_to_origin(&new_path.parent(), &place))
                } else {
                    Some(place)
                }
            }
            _ => None,
        }
    }
}
