//! The edits that lead one binary of a bundled tree to its libraries, and nowhere else.

use std::collections::BTreeMap;

use super::resolve::Member;
use crate::loader::{self, Anchor, Loader};
use crate::model::macho::SignatureFault;
use crate::model::*;
use crate::package::{self, Package, builds, folders, manylinux};
use crate::repair::Draft;
use crate::target::{Case, Target};

pub struct Rewriter<'a> {
    pub package: &'a Package,
    /// The folder that copies go to.
    pub libraries: &'a Name,
    /// Every member's new path, by its old one.
    pub places: &'a BTreeMap<Name, Name>,
    pub old: &'a Name,
    pub new: &'a Name,
    pub member: &'a Member,
}

impl Rewriter<'_> {
    /// Returns what stands in the way, if anything does.
    ///
    /// In Mach-O a direct path needs no rpath and cannot be confused with a namesake. Where those do not fit, and in
    /// ELF, short names share one rpath.
    pub fn rewrite(&self, draft: &mut Draft) -> Option<Issue> {
        let subject = match draft.machine().subject(self.new) {
            Ok(subject) => subject,
            Err(why) => return Some(Issue::Unreadable(why)),
        };
        let (loader, folder) = (subject.loader(), self.new.parent());
        let own: Vec<Edit> = subject
            .binary
            .images
            .iter()
            .flat_map(|image| self.own_edits(draft.target(), image))
            .collect();
        let (mut direct, mut short) = (Vec::new(), Vec::new());
        let renames = self.member.renames.iter();
        for (old, place) in
            renames.filter_map(|(old, library)| Some((old, self.places.get(library)?)))
        {
            if !package::stay_together(place, self.new) {
                return Some(Issue::NoRelativePath);
            }
            let change = |new| Edit::ChangeDependency {
                old: old.clone(),
                new,
            };
            direct.push(change(loader.relative_spelling(&folder, place)));
            let (home, mut new) = self.searched_name(loader, place);
            // The link that a soname names stays in use.
            let beside = draft.target().file(&home.join(old), Case::Exact);
            if !old.contains(&b'/')
                && !loader.names_by_path()
                && beside.is_some_and(|file| file.path == *place)
            {
                new = old.clone();
            }
            short.extend([
                change(new),
                Edit::AddRpath(loader.relative_spelling(&folder, &home)),
            ]);
        }
        let ways = match loader.names_by_path() {
            true => vec![
                [&own[..], &direct].concat(),
                [&own[..], &short].concat(),
                [own, short, vec![Edit::TrimCommands]].concat(),
            ],
            false => vec![self.with_new_run_path_first(&subject.binary.images[0], short, own)],
        };
        let mut result = Ok(());
        for edits in ways {
            result = draft.edit(self.new, &edits);
            if !matches!(result, Err(EditError::NoRoom { .. })) {
                break;
            }
        }
        result.err().map(Issue::CannotBeRewritten)
    }

    /// A run path that was emptied on the way could come back under the other tag, which is inherited differently. And
    /// the folder of an excluded library must not hide the tree's own.
    fn with_new_run_path_first(
        &self,
        image: &Image,
        renames: Vec<Edit>,
        own: Vec<Edit>,
    ) -> Vec<Edit> {
        let kept = image.rpaths.iter().filter(|rpath| {
            !renames.is_empty() && rpath.is_absolute() && self.member.needed_rpaths.contains(*rpath)
        });
        let to_the_end = kept
            .flat_map(|rpath| {
                [
                    Edit::DeleteRpath(rpath.clone()),
                    Edit::AddRpath(rpath.clone()),
                ]
            })
            .collect();
        [renames, own, to_the_end].concat()
    }

    fn is_copy(&self) -> bool {
        self.old != self.new
    }

    /// The edits of an image's own name, rpaths and signature.
    fn own_edits(&self, target: &Target, image: &Image) -> Vec<Edit> {
        let loader = loader::for_image(image);
        let mut edits = Vec::new();
        if let Some(name) = &image.install_name {
            let names_outside = name.is_absolute()
                && !name.is_under(builds::PLACEHOLDER_FOLDER)
                && !loader.is_system(name);
            if self.is_copy() || names_outside {
                edits.push(Edit::SetInstallName(self.searched_name(loader, self.new).1));
            }
        }
        edits.extend(
            self.member
                .dropped
                .iter()
                .cloned()
                .map(Edit::RemoveDependency),
        );
        for old in image
            .dependencies
            .iter()
            .map(|need| &need.name)
            .filter(|_| self.package.is_wheel())
        {
            let new = manylinux::policys_name(loader.runtime(), image.arch, old);
            edits.extend(new.map(|new| Edit::ChangeDependency {
                old: old.clone(),
                new,
            }));
        }
        let rpaths = image
            .rpaths
            .iter()
            .filter(|rpath| !self.member.needed_rpaths.contains(*rpath));
        edits.extend(rpaths.filter_map(|rpath| self.rpath_edit(target, image, rpath)));
        if image
            .signature()
            .is_some_and(|signature| signature.fault == Some(SignatureFault::StaleHeader))
        {
            edits.push(Edit::RehashHeader);
        }
        // A static program takes no edit at all.
        if !image.rpaths.is_empty() {
            edits.push(Edit::DropRepeatedRpaths);
        }
        edits
    }

    /// `None` for an rpath that can stay.
    fn rpath_edit(&self, target: &Target, image: &Image, rpath: &Name) -> Option<Edit> {
        let (loader, own_folder) = (loader::for_image(image), self.new.parent());
        let folder = match loader.anchor(rpath) {
            Anchor::ExecutablesFolder(_) if image.kind != Kind::Executable || self.is_copy() => {
                return None;
            }
            Anchor::OwnFolder(way) | Anchor::ExecutablesFolder(way) => {
                let folder = target.folder(&Name::concat(&[&own_folder, way]).normalized());
                if folders::stays_inside(self.package.top(), &own_folder, way)
                    && (!self.is_copy() || folder.is_some())
                {
                    return None;
                }
                folder
            }
            Anchor::Absolute if loader.names_by_path() && loader.is_system(rpath) => return None,
            Anchor::Absolute => target.folder(rpath),
            Anchor::Rpaths | Anchor::WorkingDirectory => None,
        };
        Some(
            match folder.filter(|folder| folder.is_under(self.package.top())) {
                Some(folder) => Edit::ChangeRpath {
                    old: rpath.clone(),
                    new: loader.relative_spelling(&own_folder, &folder),
                },
                None => Edit::DeleteRpath(rpath.clone()),
            },
        )
    }

    /// The folder that an rpath must name, and the name that then leads to `place`. A framework that was put in a
    /// subfolder keeps that in its name, or the loader would take it for its namesake.
    fn searched_name(&self, loader: &dyn Loader, place: &Name) -> (Name, Name) {
        let is_copied_framework = loader.is_framework(place) && place.is_under(self.libraries);
        let tail = if is_copied_framework {
            place.relative_to(self.libraries)
        } else {
            loader.search_tail(place)
        };
        (
            place.before(&tail).unwrap_or_default(),
            loader.searched_name(&tail),
        )
    }
}
