//! Lists a directory as the draft has it, in a form that can be planned again at another path.

use crate::model::{FileRef, FileType, Name, Obstacle, Unreadable};
use crate::repair::Draft;
use crate::repair::draft::FilePlan;
use crate::vfs::{DirOrigin, Entry};

pub enum DirItem {
    Dir(Option<DirOrigin>),
    Link(Name),
    File(FilePlan),
    /// A file whose content the plan supplies, and does not take from another file.
    Written(Vec<u8>),
}

/// Everything at and under the real path `top`. A directory comes before its entries.
pub fn contents(draft: &Draft, top: &Name) -> Result<Vec<(Name, DirItem)>, Obstacle> {
    let mut items = Vec::new();
    let mut paths = vec![top.clone()];
    if draft.target().entry(top) == Ok(Entry::Dir) {
        let mut walk = draft.target().walk(top);
        paths.extend(walk.by_ref().map(|entry| entry.path()));
        walk.finish()
            .map_err(|(dir, error)| Obstacle::Unreadable(dir, error.into()))?;
    }
    for path in paths {
        let item = item_at(draft, &path).map_err(|why| Obstacle::Unreadable(path.clone(), why))?;
        items.extend(item.map(|item| (path, item)));
    }
    Ok(items)
}

fn item_at(draft: &Draft, path: &Name) -> Result<Option<DirItem>, Unreadable> {
    let target = draft.target();
    Ok(match target.entry(path)? {
        Entry::Dir => Some(DirItem::Dir(target.dir_origin(path))),
        Entry::Link(to) => Some(DirItem::Link(to)),
        Entry::File { id, mode } if draft.is_written(path) => {
            let path = path.clone();
            let file = FileRef { path, id, mode };
            Some(DirItem::Written(target.open(&file)?.head(id.len)?))
        }
        Entry::File { .. } => {
            let plan = draft.plan_of(path).ok_or(Unreadable::Other(FileType::Gone));
            Some(DirItem::File(plan?))
        }
        Entry::Special => None,
    })
}
