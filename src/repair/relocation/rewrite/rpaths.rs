//! Decides what becomes of the existing rpaths of a relocated binary. One that leads into the tree,
//! or to a directory that is copied in, is made relative. One that leads elsewhere is deleted,
//! unless a library that stays outside needs it or it is a harmless system path. A [`Reach`] says
//! where an rpath leads. The binary's *origins* are what its `$ORIGIN` may stand for.

use foldhash::HashSet;

use super::{BaseEdits, Rewriter};
use crate::diagnose::Reach;
use crate::loader::Anchor;
use crate::model::{Edit, Name};
use crate::package;
use crate::vfs::Target;

/// An rpath that the binary will have, and where it will lead.
pub struct NewRpath {
    pub entry: Name,
    pub reach: Reach,
}

impl NewRpath {
    fn new(entry: &Name, reach: &Reach) -> Self {
        let (entry, reach) = (entry.clone(), reach.clone());
        Self { entry, reach }
    }
}

impl Rewriter<'_> {
    /// The rpaths that lead to `dir`: one from each origin.
    pub(super) fn rpaths_to(&self, dir: &Name) -> Vec<NewRpath> {
        let rpath = |origin: &Name| NewRpath {
            entry: self.loader.relative_to_origin(origin, dir),
            reach: Reach::Inside {
                place: dir.clone(),
                is_relative: true,
            },
        };
        self.origins().iter().map(rpath).collect()
    }

    pub(super) fn edit_existing_rpaths(&self, target: &Target) -> BaseEdits {
        let mut edits = BaseEdits::default();
        for image in &self.file.binary.images {
            let mut seen = HashSet::default();
            for old in &image.rpaths {
                // The rpaths of a slice that was never loaded are left as they are.
                let Some(reach) = self.member.rpaths.get(old) else {
                    continue;
                };
                let new = self.replacements(target, old, reach);
                let stays = new.iter().any(|rpath| rpath.entry == *old);
                let entries = new.iter().map(|rpath| rpath.entry.clone());
                let mut others = entries.filter(|entry| entry != old);
                if !stays {
                    // A repeated rpath is changed once, and its other copies are deleted.
                    if let Some(new) = others.next()
                        && seen.insert(old)
                    {
                        let old = old.clone();
                        edits.required.push(Edit::ChangeRpath { old, new });
                    } else {
                        edits.tidying.push(Edit::DeleteRpath(old.clone()));
                    }
                }
                edits.required.extend(others.map(Edit::AddRpath));
                edits.rpaths.extend(new);
            }
        }
        edits
    }

    /// The rpaths that replace `entry`, which leads to `reach` today. The result includes `entry`
    /// if it can stay, and is empty if it is deleted.
    fn replacements(&self, target: &Target, entry: &Name, reach: &Reach) -> Vec<NewRpath> {
        let unchanged = vec![NewRpath::new(entry, reach)];
        let Some(dir) = reach.place() else {
            return unchanged;
        };
        if reach.moves_with_tree() && !self.is_moved() {
            return unchanged;
        }
        // An rpath that is relative to the working directory is converted only if the directory
        // that it leads to exists.
        let new_dir = if self.loader.is_relative(entry) && target.dir(dir).is_none() {
            None
        } else if reach.is_inside() {
            Some(dir.clone())
        } else {
            self.placement.in_copied_dir(dir)
        };
        let Some(new_dir) = new_dir else {
            return self.replacements_for_outside_dir(target, entry, reach, dir);
        };
        let relative = new_dir.relative_to(&self.new.parent());
        match self.leads_into_tree_afterward(target, entry) {
            Some(rpath) if rpath.reach.place() == Some(&new_dir) => vec![rpath],
            _ if self.loader.can_be_rpath(&relative) => self.rpaths_to(&new_dir),
            _ => unchanged,
        }
    }

    /// Like [`Self::replacements`], for an entry that leads to `dir`, which stays outside the tree.
    fn replacements_for_outside_dir(
        &self,
        target: &Target,
        entry: &Name,
        reach: &Reach,
        dir: &Name,
    ) -> Vec<NewRpath> {
        let mut replacements = Vec::from_iter(self.leads_into_tree_afterward(target, entry));
        let is_needed = self.member.needed_rpaths.contains(entry);
        let changes_meaning = self.is_moved() && self.after_token(entry).is_some();
        // An ELF loader searches its default directories anyway, and must search the tree's first.
        let precedes_tree = !self.is_macho()
            && package::is_default_library_dir(dir)
            && !self.member.redirects.is_empty();
        let is_harmless_system_dir = matches!(reach, Reach::System(_))
            && !precedes_tree
            && !self.member.superseded_rpaths.contains(entry);
        if is_needed && changes_meaning && target.dir(dir).is_some() {
            // The relative rpath would lead elsewhere from the copy, so it is made absolute.
            replacements.push(NewRpath::new(dir, reach));
        } else if (is_needed || is_harmless_system_dir) && replacements.is_empty() {
            replacements.push(NewRpath::new(entry, reach));
        }
        replacements
    }

    /// The unchanged `entry`, if it leads to a directory in the tree from the binary's new path.
    fn leads_into_tree_afterward(&self, target: &Target, entry: &Name) -> Option<NewRpath> {
        let relative = self.after_token(entry)?;
        let reach = self.trees(target).follow(&self.new.parent(), relative);
        let is_in_tree = reach.moves_with_tree() && target.dir(reach.place()?).is_some();
        is_in_tree.then(|| NewRpath::new(entry, &reach))
    }

    /// What follows `$ORIGIN`, `@loader_path` or `@executable_path`.
    fn after_token<'e>(&self, entry: &'e Name) -> Option<&'e [u8]> {
        match self.loader.anchor(entry) {
            Anchor::OwnDir(relative) | Anchor::ExecutableDir(relative) => Some(relative),
            _ => None,
        }
    }
}
