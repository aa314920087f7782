//! Copies a whole framework or plug-in directory into the tree, and decides what becomes of its
//! links. A *member* is a binary of the finished tree; `aliases.rs` explains *alias*.

use super::{Copier, link_text};
use crate::diagnose::Trees;
use crate::model::{Name, Obstacle};
use crate::package::app;
use crate::repair::relocation::contents::{DirItem, contents};
use crate::vfs::{Case, DirOrigin, Entry};

impl Copier<'_, '_> {
    pub(super) fn copy_dir(&mut self, dir: &Name, copy: &Name) -> Result<(), Obstacle> {
        for (path, item) in contents(self.draft, dir)? {
            if self.is_in_unused_version(&path) {
                continue;
            }
            match item {
                DirItem::Link(text) => self.copy_link(dir, &path, text, &path.moved(dir, copy))?,
                other => self.copy_item(other, &path.moved(dir, copy))?,
            }
        }
        Ok(())
    }

    /// Whether `path` is in a framework version that has no member. A wheel leaves those out.
    fn is_in_unused_version(&self, path: &Name) -> bool {
        if !self.job.package.is_wheel() {
            return false;
        }
        let found = self.draft.target().lookup(path, Case::Exact);
        let real = found.map_or(path.clone(), |found| found.path);
        let mut members = self.needs.members.keys();
        app::version_dir(&real).is_some_and(|version| !members.any(|one| one.is_under(&version)))
    }

    /// Plans the `copy` of `link`, a symbolic link in `dir` with the content `text`. Dangling links
    /// are skipped.
    fn copy_link(
        &mut self,
        dir: &Name,
        link: &Name,
        text: Name,
        copy: &Name,
    ) -> Result<(), Obstacle> {
        let target = self.draft.target();
        let Ok(end) = target.lookup(link, Case::Exact).map(|found| found.path) else {
            return Ok(());
        };
        let is_in_framework = app::enclosing_framework(link).is_some();
        let is_member = self.needs.members.contains_key(&end);
        if !is_in_framework && (is_member || !self.job.package.keeps_links()) {
            // The link becomes an alias if it leads to a member, or to a file in the directory.
            if is_member || (end.is_under(dir) && target.dir(&end).is_none()) {
                self.placement.aliases.push((copy.clone(), end));
            } else {
                self.placement.dropped_links.push((link.clone(), end));
            }
        } else if let Ok(earlier) = target.entry(copy) {
            // An earlier run may have left a link here. Anything else is the user's.
            if !matches!(earlier, Entry::Link(_)) {
                return Err(Obstacle::PathTaken(copy.clone()));
            }
        } else if end.is_under(dir) {
            let trees = Trees {
                target,
                tops: std::slice::from_ref(dir),
                case: Case::Exact,
            };
            let survives_move = trees
                .classify_link(link)
                .is_some_and(|reach| reach.moves_with_tree());
            if self.job.package.keeps_links() {
                self.draft.link(
                    copy,
                    if survives_move {
                        text
                    } else {
                        link_text(&end, link)
                    },
                );
            }
        } else if let Some(member) = self.placement.new_paths.get(&end) {
            self.draft.link(copy, link_text(member, copy));
        } else if !is_in_framework {
            // The link stays absolute, and the final audit reports it.
            self.draft.link(copy, end);
        } else if dir.is_under(&end)
            || (target.dir(&end).is_some() && !is_part_of_layout(dir, link))
        {
            // A directory such as Python's site-packages may be private or huge.
            self.placement.dropped_links.push((link.clone(), end));
        } else {
            // A link that leaves a framework would dangle on another machine and break the seal, so
            // what it points to is copied in its place.
            for (path, item) in contents(self.draft, &end)? {
                self.copy_item(item, &path.moved(&end, copy))?;
            }
        }
        Ok(())
    }

    fn copy_item(&mut self, item: DirItem, to: &Name) -> Result<(), Obstacle> {
        match item {
            DirItem::Dir(_) if self.draft.target().entry(to) == Ok(Entry::Dir) => {}
            DirItem::Dir(origin) => self
                .draft
                .copy_dir(origin.map(DirOrigin::writable_by_owner), to),
            DirItem::File(plan) => self.copy_if_missing(plan, to)?,
            DirItem::Written(content) => self.draft.write(to, content),
            DirItem::Link(text) => self.draft.link(to, text),
        }
        Ok(())
    }
}

/// Whether `path` is at a level where a framework has `Resources`, `Headers` or a version
/// directory.
fn is_part_of_layout(framework: &Name, path: &Name) -> bool {
    path.parent() == *framework
        || app::version_dir(path)
            .is_some_and(|version| path.parent() == version || *path == version)
}
