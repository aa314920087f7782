//! What a directory holds with the plan made, in a form that can be planned again elsewhere.

use crate::model::{FileRef, FileType, Name, Obstacle, Unreadable};
use crate::repair::Draft;
use crate::repair::draft::FilePlan;
use crate::vfs::{DirOrigin, Entry};

pub enum Item {
    Dir(Option<DirOrigin>),
    Link(Name),
    File(FilePlan),
    /// A file that the plan makes from nothing.
    Written(Vec<u8>),
}

/// Everything at and under a real path, each directory before what it holds.
pub fn contents(draft: &Draft, top: &Name) -> Result<Vec<(Name, Item)>, Obstacle> {
    let mut items = Vec::new();
    let mut paths = vec![top.clone()];
    if draft.target().entry(top) == Ok(Entry::Dir) {
        let mut walk = draft.target().walk(top);
        paths.extend(walk.by_ref().map(|entry| entry.path()));
        walk.finish()
            .map_err(|(dir, error)| Obstacle::Unreadable(dir, error.into()))?;
    }
    for path in paths {
        match item_at(draft, &path) {
            Ok(Some(item)) => items.push((path, item)),
            Ok(None) => {}
            Err(why) => return Err(Obstacle::Unreadable(path, why)),
        }
    }
    Ok(items)
}

fn item_at(draft: &Draft, path: &Name) -> Result<Option<Item>, Unreadable> {
    let target = draft.target();
    Ok(match target.entry(path)? {
        Entry::Dir => Some(Item::Dir(target.dir_origin(path))),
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
    })
}
