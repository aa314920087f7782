//! Decides what becomes of the existing rpaths of a relocated binary. One that leads into the tree,
//! or to a directory that is copied in, is made relative. One that leads elsewhere is deleted,
//! unless a library that stays outside needs it or it is a harmless system path.

use foldhash::HashSet;

use super::Rewriter;
use crate::diagnose::Reach;
use crate::loader::{Anchor, Loader, Subject};
use crate::model::{Edit, Name};
use crate::package;
use crate::vfs::Target;

/// An rpath that the binary will have.
pub struct NewRpath {
    pub entry: Name,
    /// Where it will lead.
    pub reach: Reach,
}

#[derive(Default)]
pub struct RpathPlan {
    /// The rpaths that the binary has after the edits below.
    pub remaining: Vec<NewRpath>,
    /// The edits that the tree needs in order to work after a move.
    pub changes: Vec<Edit>,
    /// The edits that only tidy up.
    pub deletions: Vec<Edit>,
}

impl Rewriter<'_> {
    /// The rpaths that lead to `dir`: one from each of the member's origins.
    pub(super) fn rpaths_to(&self, loader: &dyn Loader, dir: &Name) -> Vec<NewRpath> {
        let rpath = |origin: &Name| NewRpath {
            entry: loader.relative_to_origin(origin, dir),
            reach: Reach::Inside {
                place: dir.clone(),
                is_relative: true,
            },
        };
        self.origins(loader).iter().map(rpath).collect()
    }

    /// Decides what becomes of each rpath that the member has today.
    pub(super) fn rpaths(&self, target: &Target, file: &Subject) -> RpathPlan {
        let mut plan = RpathPlan::default();
        for image in &file.binary.images {
            let mut seen = HashSet::default();
            for old in &image.rpaths {
                // The rpaths of a slice that was never loaded are left as they are.
                let Some(reach) = self.member.rpaths.get(old) else {
                    continue;
                };
                let new = self.replacements(target, file, old, reach);
                let stays = new.iter().any(|rpath| rpath.entry == *old);
                let entries = new.iter().map(|rpath| rpath.entry.clone());
                let mut others = entries.filter(|entry| entry != old);
                if !stays {
                    // A repeated rpath is changed once, and its other copies are deleted.
                    if let Some(new) = others.next()
                        && seen.insert(old)
                    {
                        let old = old.clone();
                        plan.changes.push(Edit::ChangeRpath { old, new });
                    } else {
                        plan.deletions.push(Edit::DeleteRpath(old.clone()));
                    }
                }
                plan.changes.extend(others.map(Edit::AddRpath));
                plan.remaining.extend(new);
            }
        }
        plan
    }

    /// The rpaths that replace `entry`, which leads to `reach` today. The result includes `entry`
    /// if it can stay, and is empty if it is deleted.
    fn replacements(
        &self,
        target: &Target,
        file: &Subject,
        entry: &Name,
        reach: &Reach,
    ) -> Vec<NewRpath> {
        let loader = file.loader();
        let unchanged = |reach: &Reach| NewRpath {
            entry: entry.clone(),
            reach: reach.clone(),
        };
        let Some(dir) = reach.place() else {
            return vec![unchanged(reach)];
        };
        let relative = match loader.anchor(entry) {
            Anchor::OwnDir(relative) | Anchor::ExecutableDir(relative) => Some(relative),
            _ => None,
        };
        if reach.moves_with_tree() && !self.is_moved() {
            return vec![unchanged(reach)];
        }
        // The directory in the tree, if any, that the unchanged entry leads to from the member's
        // new path.
        let trees = self.trees(target, loader);
        let from_new_path = relative
            .map(|relative| trees.follow(&self.new.parent(), relative))
            .filter(|reach| {
                reach.moves_with_tree()
                    && reach.place().is_some_and(|dir| target.dir(dir).is_some())
            });
        // An rpath that is relative to the working directory is converted only if the directory
        // that it leads to exists.
        let can_convert = !loader.is_relative(entry) || target.dir(dir).is_some();
        let new_dir = if reach.is_inside() {
            Some(dir.clone())
        } else {
            self.placement.in_copied_dir(dir)
        };
        if can_convert && let Some(new_dir) = new_dir {
            return match from_new_path.filter(|reach| reach.place() == Some(&new_dir)) {
                Some(reach) => vec![unchanged(&reach)],
                None if !loader.can_be_rpath(&new_dir.relative_to(&self.new.parent())) => {
                    vec![unchanged(reach)]
                }
                None => self.rpaths_to(loader, &new_dir),
            };
        }
        // The entry leads out of the tree. It stays only if it is needed, or is a harmless system
        // path.
        let mut replacements = Vec::from_iter(from_new_path.as_ref().map(unchanged));
        let is_needed = self.member.needed_rpaths.contains(entry);
        // An ELF loader searches its default directories anyway, and must search the tree's first.
        let precedes_tree = !loader.constants().links_by_path
            && package::is_default_library_dir(dir)
            && !self.member.redirects.is_empty();
        let is_harmless_system_dir = matches!(reach, Reach::System(_))
            && !precedes_tree
            && !self.member.used_up_rpaths.contains(entry);
        // A needed relative rpath would lead elsewhere from the copy, so it is made absolute.
        if is_needed && relative.is_some() && self.is_moved() && target.dir(dir).is_some() {
            replacements.push(NewRpath {
                entry: dir.clone(),
                reach: reach.clone(),
            });
        } else if (is_needed || is_harmless_system_dir) && replacements.is_empty() {
            replacements.push(unchanged(reach));
        }
        replacements
    }
}
