//! Turning a plan for a file or folder into a plan for a copy of it, with paths that are right in the new place.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::Draft;
use super::draft::FilePlan;
use super::snapshot::Snapshot;
use crate::diagnose::Scope;
use crate::diagnose::audit::Load;
use crate::loader::Anchor;
use crate::model::{Edit, FileRef, FileType, Graph, Name, NodeId, Obstacle, Unreadable};
use crate::package::folders;
use crate::target::{Entry, FolderOrigin, Target};

/// What a folder holds, with the plan made.
pub enum Item {
    Folder(Option<FolderOrigin>),
    Link(Name),
    File(FilePlan),
    /// A file that the plan makes from nothing.
    Written(Vec<u8>),
}

/// Everything at and under a real path, each folder before what it holds.
pub fn contents(draft: &Draft, top: &Name) -> Result<Vec<(Name, Item)>, Obstacle> {
    let mut items = Vec::new();
    let mut pending = vec![top.clone()];
    while let Some(path) = pending.pop() {
        let item = item_at(draft, &path, &mut pending)
            .map_err(|why| Obstacle::Unreadable(path.clone(), why))?;
        items.extend(item.map(|item| (path, item)));
    }
    Ok(items)
}

fn item_at(
    draft: &Draft,
    path: &Name,
    pending: &mut Vec<Name>,
) -> Result<Option<Item>, Unreadable> {
    let target = draft.target();
    Ok(
        match target
            .entry(path)
            .map_err(|error| Unreadable::Io(error.to_string()))?
        {
            Entry::Folder => {
                pending.extend(target.list(path)?.iter().map(|(name, _)| path.join(name)));
                Some(Item::Folder(target.folder_origin(path)))
            }
            Entry::Link(to) => Some(Item::Link(to)),
            Entry::File { id, mode } if draft.is_written(path) => {
                let file = FileRef {
                    path: path.clone(),
                    id,
                    mode,
                };
                Some(Item::Written(target.open(&file)?.head(id.len)?))
            }
            Entry::File { .. } => Some(Item::File(
                draft
                    .plan_of(path)
                    .ok_or(Unreadable::Other(FileType::Gone))?,
            )),
            Entry::Special => None,
        },
    )
}

/// Both are real paths.
pub struct Move<'a> {
    pub from: &'a Name,
    pub to: &'a Name,
    /// The copy will not be moved again, and names what stays behind by absolute paths.
    pub is_temporary: bool,
}

/// The whole draft must lie within what is moved. `loads` are changed to those of the copy, which is proved to load
/// the same libraries.
pub fn relocate(
    draft: &mut Draft,
    scope: &Scope,
    loads: &mut [Load],
    change: &Move,
) -> Result<(), Obstacle> {
    let before = Snapshot::take(draft.machine(), scope, loads);
    if before.images.iter().any(|image| image.path == *change.to) {
        return Err(Obstacle::ReplacesLoadedFile(change.to.clone()));
    }
    let mut edits = change.edits(draft, loads);
    for load in loads.iter_mut() {
        *load = load.moved(draft.machine(), change.from, change.to);
    }
    let items = contents(draft, change.from)?;
    draft.clear();
    draft.folder(&change.to.parent());
    for (path, item) in items {
        let copy = change.apply(&path);
        match item {
            Item::Folder(origin) => draft.copy_folder(origin, &copy),
            Item::Link(text) => draft.link(&copy, change.link_text(&path, text)),
            Item::Written(content) => draft.write(&copy, content),
            Item::File(mut plan) => {
                plan.edits.extend(edits.remove(&path).unwrap_or_default());
                // A copy belongs to whoever makes it, so a setuid bit would lend that user's rights.
                plan.mode &= 0o777;
                draft
                    .put(&copy, plan)
                    .map_err(|error| Obstacle::EditInNewPlace(path, error))?;
            }
        }
    }
    let after = Snapshot::take(draft.machine(), scope, loads);
    match change
        .libraries(&before)
        .difference(&change.libraries(&after))
        .next()
    {
        Some(lost) => Err(Obstacle::LostInCopy {
            copy: change.to.clone(),
            library: lost.clone(),
        }),
        None => Ok(()),
    }
}

impl Move<'_> {
    fn apply(&self, path: &Name) -> Name {
        path.moved(self.from, self.to)
    }

    fn libraries(&self, snapshot: &Snapshot) -> BTreeSet<Name> {
        snapshot
            .bindings
            .values()
            .map(|path| self.apply(path))
            .collect()
    }

    /// The text with which the copy of the link at `path` leads to the same file, or to that file's copy.
    fn link_text(&self, path: &Name, text: Name) -> Name {
        let end = if text.is_absolute() {
            text.clone()
        } else {
            path.parent().join(&text).normalized()
        };
        if !end.is_under(self.from) {
            end
        } else if text.is_absolute() {
            end.relative_to(&path.parent())
        } else {
            text
        }
    }

    /// For each image that moves, the edits that keep its relative paths leading to the same places.
    fn edits(&self, draft: &Draft, loads: &[Load]) -> HashMap<Name, Vec<Edit>> {
        let mut all: HashMap<Name, Vec<Edit>> = HashMap::default();
        for (load, graph) in loads
            .iter()
            .filter_map(|load| Some((load, load.run(draft.machine())?)))
        {
            for (id, node, _) in graph
                .files()
                .filter(|(_, node, _)| node.path.is_under(self.from))
            {
                let rpaths = node.rpaths().iter().filter_map(|old| {
                    Some(Edit::ChangeRpath {
                        new: self.respell(draft.target(), load, &graph, id, old)?,
                        old: old.clone(),
                    })
                });
                let names = graph
                    .edges_of(id)
                    .iter()
                    .map(|edge| &edge.dependency.name)
                    .filter_map(|old| {
                        Some(Edit::ChangeDependency {
                            new: self.respell(draft.target(), load, &graph, id, old)?,
                            old: old.clone(),
                        })
                    });
                let edits = all.entry(node.path.clone()).or_default();
                let fresh: Vec<Edit> = rpaths
                    .chain(names)
                    .filter(|edit| !edits.contains(edit))
                    .collect();
                edits.extend(fresh);
            }
        }
        all
    }

    /// What one of an image's names or rpaths must be in its new place, if it cannot stay.
    fn respell(
        &self,
        target: &Target,
        load: &Load,
        graph: &Graph,
        id: NodeId,
        old: &Name,
    ) -> Option<Name> {
        let (loader, path) = (load.loader, &graph.nodes[id].path);
        let own_way = match loader.anchor(old) {
            Anchor::OwnFolder(way) => Some(way),
            Anchor::ExecutablesFolder(way) if graph.context.executable == Some(id) => Some(way),
            Anchor::ExecutablesFolder(_) if graph.executable()?.path.is_under(self.from) => None,
            _ => return None,
        };
        let meant = loader.place_of(graph, &load.process, id, old)?;
        let place = target
            .folder(&meant)
            .or_else(|| Some(target.folder(&meant.parent())?.join(meant.leaf())))?;
        let new_path = self.apply(path);
        if place.is_under(self.from) {
            // A way that leaves the folder and comes back spells its old name.
            let is_detour =
                own_way.is_some_and(|way| !folders::stays_inside(self.from, &path.parent(), way));
            is_detour.then(|| loader.relative_spelling(&path.parent(), &place))
        } else if target.entry(&place).is_err() || new_path.parent() == path.parent() {
            None
        } else if !self.is_temporary && folders::folder_in_one_tree(target, &new_path, &place) {
            Some(loader.relative_spelling(&new_path.parent(), &place))
        } else {
            Some(place)
        }
    }
}
