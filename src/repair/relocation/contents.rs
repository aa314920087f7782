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
    Ok(match target.entry(path)? {
        Entry::Dir => {
            pending.extend(target.list(path)?.iter().map(|(name, _)| path.join(name)));
            Some(Item::Dir(target.dir_origin(path)))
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
    })
}
