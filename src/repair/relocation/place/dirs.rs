//! Copies a whole framework or plug-in directory into the tree, and decides what becomes of its
//! links. A *member* is a binary of the finished tree. An *alias* is a further path for a file,
//! which later becomes a link or, in a wheel, another copy.

use super::{Copier, link_text};
use crate::diagnose::Trees;
use crate::model::{Name, Obstacle};
use crate::package::app;
use crate::repair::relocation::contents::{DirItem, contents};
use crate::vfs::{Case, DirOrigin, Entry, Target};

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
        app::version_dir(&real).is_some_and(|dir| !members.any(|member| member.is_under(&dir)))
    }

    /// Plans the `copy` of a symbolic `link` in `dir` with the content `text`, unless it dangles.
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
        let keeps_links = self.job.package.keeps_links();
        let is_member = self.needs.members.contains_key(&end);
        if app::enclosing_framework(link).is_none() && (is_member || !keeps_links) {
            let is_file_in_dir = end.is_under(dir) && target.dir(&end).is_none();
            if is_member || is_file_in_dir {
                self.placement.add_alias(copy.clone(), end);
            } else {
                self.placement.dropped_links.push((link.clone(), end));
            }
            return Ok(());
        }
        match target.entry(copy) {
            // An earlier run may have left a link here. Anything else is the user's.
            Ok(Entry::Link(_)) => {}
            Ok(_) => return Err(Obstacle::PathTaken(copy.clone())),
            Err(_) if !end.is_under(dir) => self.copy_outward_link(dir, link, end, copy)?,
            Err(_) if !keeps_links => {}
            Err(_) if survives_move(target, dir, link) => self.draft.link(copy, text),
            Err(_) => self.draft.link(copy, link_text(&end, link)),
        }
        Ok(())
    }

    /// Plans the `copy` of a `link` that leads out of `dir`, to the real path `end`.
    fn copy_outward_link(
        &mut self,
        dir: &Name,
        link: &Name,
        end: Name,
        copy: &Name,
    ) -> Result<(), Obstacle> {
        let is_to_dir = self.draft.target().dir(&end).is_some();
        if let Some(member) = self.placement.new_paths.get(&end) {
            self.draft.link(copy, link_text(member, copy));
        } else if app::enclosing_framework(link).is_none() {
            // The link stays absolute, and the final audit reports it.
            self.draft.link(copy, end);
        } else if dir.is_under(&end) || (is_to_dir && !is_part_of_layout(dir, link)) {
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
        let draft = &mut *self.draft;
        match item {
            DirItem::Dir(_) if draft.target().entry(to) == Ok(Entry::Dir) => {}
            DirItem::Dir(origin) => draft.copy_dir(origin.map(DirOrigin::writable_by_owner), to),
            DirItem::File(plan) => self.copy_if_missing(plan, to)?,
            DirItem::Written(content) => draft.write(to, content),
            DirItem::Link(text) => draft.link(to, text),
        }
        Ok(())
    }
}

/// Whether `link` still leads to the same file in `dir` after `dir` is moved.
fn survives_move(target: &Target, dir: &Name, link: &Name) -> bool {
    let (tops, case) = (std::slice::from_ref(dir), Case::Exact);
    let reach = Trees { target, tops, case }.classify_link(link);
    reach.is_some_and(|reach| reach.moves_with_tree())
}

/// Whether `path` is at the level of a framework's `Resources`, `Headers` or version directories.
fn is_part_of_layout(framework: &Name, path: &Name) -> bool {
    path.parent() == *framework
        || app::version_dir(path)
            .is_some_and(|version| path.parent() == version || *path == version)
}
