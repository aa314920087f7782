//! Copying a framework or a directory of plug-ins whole, with its links.

use super::{Copier, way_to};
use crate::diagnose::Trees;
use crate::model::{Name, Obstacle};
use crate::package::app;
use crate::repair::relocation::contents::{Item, contents};
use crate::vfs::{Case, DirOrigin, Entry};

impl Copier<'_, '_> {
    pub(super) fn copy_dir(&mut self, dir: &Name, copy: &Name) -> Result<(), Obstacle> {
        for (path, item) in contents(self.draft, dir)? {
            match item {
                _ if self.is_in_unused_version(&path) => {}
                Item::Link(text) => self.copy_link(dir, &path, text, &path.moved(dir, copy))?,
                other => self.copy_item(other, &path.moved(dir, copy))?,
            }
        }
        Ok(())
    }

    /// A wheel takes only the versions of a framework that it loads.
    fn is_in_unused_version(&self, path: &Name) -> bool {
        if !self.job.package.is_wheel() {
            return false;
        }
        let real = self
            .draft
            .target()
            .lookup(path, Case::Exact)
            .map_or(path.clone(), |found| found.path);
        app::version_dir(&real).is_some_and(|version| {
            !self
                .needs
                .members
                .keys()
                .any(|member| member.is_under(&version))
        })
    }

    /// `dir` is being copied whole, and holds `link`.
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
            // Only code is brought in from elsewhere.
            if is_member || end.is_under(dir) && target.dir(&end).is_none() {
                self.places.aliases.push((copy.clone(), end));
            } else {
                self.places.dropped_links.push((link.clone(), end));
            }
        } else if let Ok(earlier) = target.entry(copy) {
            // Only a link can be from an earlier run.
            if !matches!(earlier, Entry::Link(_)) {
                return Err(Obstacle::PlaceTaken(copy.clone()));
            }
        } else if end.is_under(dir) {
            let trees = Trees {
                target,
                tops: std::slice::from_ref(dir),
                case: Case::Exact,
            };
            let stays = trees
                .classify_link(link)
                .is_some_and(|reach| reach.moves_with_tree());
            if self.job.package.keeps_links() {
                self.draft
                    .link(copy, if stays { text } else { way_to(&end, link) });
            }
        } else if let Some(member) = self.places.members.get(&end) {
            self.draft.link(copy, way_to(member, copy));
        } else if !is_in_framework {
            // The proof tells of it.
            self.draft.link(copy, end);
        } else if dir.is_under(&end) || target.dir(&end).is_some() && !is_part_of_layout(dir, link)
        {
            // Such as Python's site-packages: it may be private or huge.
            self.places.dropped_links.push((link.clone(), end));
        } else {
            // A link that leaves a framework would dangle on another machine, and break its seal.
            for (path, item) in contents(self.draft, &end)? {
                self.copy_item(item, &path.moved(&end, copy))?;
            }
        }
        Ok(())
    }

    fn copy_item(&mut self, item: Item, to: &Name) -> Result<(), Obstacle> {
        match item {
            Item::Dir(_) if self.draft.target().entry(to) == Ok(Entry::Dir) => {}
            Item::Dir(origin) => self
                .draft
                .copy_dir(origin.map(DirOrigin::writable_by_owner), to),
            Item::File(plan) => self.copy_unless_there(plan, to)?,
            Item::Written(content) => self.draft.write(to, content),
            Item::Link(text) => self.draft.link(to, text),
        }
        Ok(())
    }
}

/// Whether a path stands where a framework has its `Resources` or `Headers`.
fn is_part_of_layout(framework: &Name, path: &Name) -> bool {
    path.parent() == *framework
        || app::version_dir(path)
            .is_some_and(|version| path.parent() == version || *path == version)
}
