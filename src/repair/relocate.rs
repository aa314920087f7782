//! Turning a plan for a file or folder into a plan for a copy of it, with paths that are right in the new place.

use super::draft::FilePlan;
use super::proof::Snapshot;
use super::{Draft, Mark};
use crate::diagnose::audit::{Load, stays_inside};
use crate::diagnose::{Scope, layout, relative_spelling};
use crate::loader;
use crate::model::{Edit, Graph, Name, NodeId};
use crate::target::{Entry, FolderOrigin, Target};

/// What a folder holds, with the plan made.
pub(super) enum Item {
    Folder(Option<FolderOrigin>),
    Link(Name),
    File(FilePlan),
}

/// Everything at and under a real path, each folder before what it holds.
pub(super) fn contents(draft: &Draft, top: &Name) -> Result<Vec<(Name, Item)>, String> {
    let target = &draft.machine.target;
    let mut items = Vec::new();
    let mut pending = vec![top.clone()];
    while let Some(path) = pending.pop() {
        let unreadable = |error: &dyn std::fmt::Display| format!("{path} cannot be read: {error}");
        let item = match target.entry(&path).map_err(|error| unreadable(&error))? {
            Entry::Folder => {
                pending.extend(
                    target
                        .list(&path)
                        .map_err(|error| unreadable(&error))?
                        .into_iter()
                        .map(|(name, _)| path.join(name)),
                );
                Item::Folder(target.folder_origin(&path))
            }
            Entry::Link(to) => Item::Link(to),
            Entry::File { .. } => Item::File(
                draft
                    .plan_of(&path)
                    .ok_or_else(|| unreadable(&"it is gone"))?,
            ),
            Entry::Special => continue,
        };
        items.push((path, item));
    }
    Ok(items)
}

struct Move<'a> {
    from: &'a Name,
    to: &'a Name,
    /// The copy is temporary, and names what stays behind by absolute paths.
    is_private: bool,
}

impl Move<'_> {
    fn apply(&self, path: &Name) -> Name {
        path.moved(self.from, self.to)
    }

    /// The edits that keep an image's relative paths leading to what stays behind.
    fn rebase(&self, target: &Target, load: &Load, graph: &Graph, id: NodeId) -> Vec<Edit> {
        let node = &graph.nodes[id];
        let new_place = self.apply(&node.path);
        let executable_moves = graph
            .context
            .executable
            .is_some_and(|main| graph.nodes[main].path.is_under(self.from));
        let moves_along = |path: &Name| {
            path.is_under(load.format.origin_token())
                || path.is_under("${ORIGIN}")
                || path.is_under("@executable_path") && executable_moves
        };
        let respell = |old: &Name| {
            let meant =
                loader::rpath_folder(graph, &load.process, id, old).filter(|_| moves_along(old))?;
            let place = target
                .folder(&meant)
                .or_else(|| Some(target.folder(&meant.parent())?.join(meant.leaf())))?;
            // A way that leaves the folder and comes back spells its old name.
            let way = old
                .splitn(2, |&byte| byte == b'/')
                .nth(1)
                .unwrap_or_default();
            let is_own = !old.is_under("@executable_path") || graph.context.executable == Some(id);
            if is_own
                && place.is_under(self.from)
                && !stays_inside(self.from, &node.path.parent(), way)
            {
                return Some(relative_spelling(load.format, &node.path.parent(), &place));
            }
            let stays_behind = !place.is_under(self.from)
                && target.entry(&place).is_ok()
                && new_place.parent() != node.path.parent();
            let is_near =
                !self.is_private && layout::in_one_tree(target, &new_place, &place.join("_"));
            stays_behind.then(|| {
                if is_near {
                    relative_spelling(load.format, &new_place.parent(), &place)
                } else {
                    place
                }
            })
        };
        let rpaths = node.rpaths().iter().filter_map(|old| {
            Some(Edit::ChangeRpath {
                new: respell(old)?,
                old: old.clone(),
            })
        });
        let names = graph.edges_of(id).iter().map(|edge| &edge.dependency.name);
        rpaths
            .chain(names.filter_map(|old| {
                Some(Edit::ChangeDependency {
                    new: respell(old)?,
                    old: old.clone(),
                })
            }))
            .collect()
    }
}

/// `from` is a real path, and the whole draft must lie within it. `loads` are changed to those of the copy, which is
/// proved to load the same libraries.
pub fn relocate(
    draft: &mut Draft,
    scope: &Scope,
    loads: &mut [Load],
    from: &Name,
    to: &Name,
    is_private: bool,
) -> Result<(), String> {
    let change = Move {
        from,
        to,
        is_private,
    };
    let before = Snapshot::take(draft.machine, scope, loads);
    if before.images.iter().any(|image| image.path == *to) {
        return Err(format!("it would replace {to}, which the load uses"));
    }
    let mut rebased: foldhash::HashMap<Name, Vec<Edit>> = foldhash::HashMap::default();
    for (load, graph) in loads
        .iter()
        .filter_map(|load| Some((load, load.run(draft.machine)?)))
    {
        for (id, node, _) in graph
            .files()
            .filter(|(_, node, _)| node.path.is_under(from))
        {
            let edits = rebased.entry(node.path.clone()).or_default();
            let fresh: Vec<Edit> = change
                .rebase(&draft.machine.target, load, &graph, id)
                .into_iter()
                .filter(|e| !edits.contains(e))
                .collect();
            edits.extend(fresh);
        }
    }
    for load in loads.iter_mut() {
        *load = load.moved(draft.machine, from, to);
    }
    let items = contents(draft, from)?;
    draft.roll_back(Mark::default());
    draft.folder(&to.parent());
    for (path, item) in items {
        let copy = change.apply(&path);
        match item {
            Item::Folder(origin) => draft.copy_folder(origin, &copy),
            Item::Link(to) => {
                let meant = if to.is_absolute() {
                    to.clone()
                } else {
                    path.parent().join(&to).normalized()
                };
                let text = match meant.is_under(from) {
                    true if to.is_absolute() => meant.relative_to(&path.parent()),
                    true => to,
                    false => meant,
                };
                draft.link(&copy, text);
            }
            Item::File(mut plan) => {
                plan.edits.extend(rebased.remove(&path).unwrap_or_default());
                // A copy belongs to whoever makes it, who must not become somebody else's setuid.
                plan.mode &= 0o777;
                draft
                    .put(&copy, plan)
                    .map_err(|error| format!("in its new place, {} {error}", path.leaf()))?;
            }
        }
    }
    let after = Snapshot::take(draft.machine, scope, loads);
    let libraries = |snapshot: &Snapshot| {
        snapshot
            .bindings
            .values()
            .map(|path| change.apply(path))
            .collect::<std::collections::BTreeSet<_>>()
    };
    match libraries(&before).difference(&libraries(&after)).next() {
        Some(lost) => Err(format!("from {to}, {lost} would no longer be found")),
        None => Ok(()),
    }
}
