//! The fewest edits that lead one member to its libraries by relative paths, and nowhere else.

mod names;

use foldhash::HashSet;

use super::Relocation;
use super::place::Places;
use super::resolve::{Member, Needs};
use crate::diagnose::{Reach, Trees};
use crate::loader::{Anchor, Loader, Subject};
use crate::model::*;
use crate::package::checksums::checksum_file;
use crate::package::{self, app};
use crate::repair::room::Room;
use crate::repair::{Consent, Draft};
use crate::vfs::Target;

pub struct Rewriter<'a> {
    pub job: Relocation<'a>,
    pub needs: &'a Needs,
    pub places: &'a Places,
    pub old: &'a Name,
    pub new: &'a Name,
    pub member: &'a Member,
}

/// An rpath that the member will have.
struct Rpath {
    entry: Name,
    /// Where it will lead.
    reach: Reach,
}

/// What becomes of a member's rpaths.
#[derive(Default)]
struct Rpaths {
    remaining: Vec<Rpath>,
    /// Without these the tree would not work after a move.
    changes: Vec<Edit>,
    /// These only tidy up.
    deletions: Vec<Edit>,
}

/// The ways to pin a dependency, in the order in which they are tried.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// A name that is searched for stays, and gets an rpath to the tree's own library. The others go by path.
    Least,
    /// In Mach-O a path needs no rpath, and cannot be confused with a namesake.
    ByPath,
    /// Short names share one rpath.
    ByRpath,
    /// The last resort in a full header. Another file has to lend the rpath.
    ByNameAlone,
}

/// Whether a file is signed with a certificate that the user has not agreed to lose.
pub fn keeps_certificate(consent: &Consent, file: &Subject) -> bool {
    !consent.replace_certificate && file.binary.is_certified()
}

impl Rewriter<'_> {
    /// Returns the lack of room, if that has left it without a way of its own to some library.
    pub fn rewrite(&self, draft: &mut Draft) -> Result<Option<Issue>, Issue> {
        let file = draft
            .machine()
            .subject(self.new)
            .map_err(Issue::Unreadable)?;
        let loader = file.loader();
        let rpaths = self.rpaths(draft.target(), &file);
        let ways: &[Way] = if loader.constants().links_by_path {
            &[Way::Least, Way::ByPath, Way::ByRpath]
        } else {
            &[Way::ByRpath]
        };
        let pins = |draft: &Draft, way| self.pins(draft.target(), &file, &rpaths.remaining, way);
        let required = [rpaths.changes.clone(), self.required_renames(&file)].concat();
        let has_work = !required.is_empty() || !pins(draft, ways[0])?.is_empty();
        let mut tidying = rpaths.deletions.clone();
        let renaming = self.tidier_install_name(&file, has_work || !tidying.is_empty());
        // Without copying, a library that nothing here links is shipped to be linked, and its name is the repair.
        let is_required =
            has_work || renaming.is_some() && !self.job.copies_in && self.is_for_linking(&file);
        tidying.extend(renaming);
        if !is_required {
            // A file that cannot be edited, or only at the cost of its certificate or checksum, works as it is.
            if (!tidying.is_empty() || self.leads_to_copies_by_runpath(&file))
                && !keeps_certificate(self.job.consent, &file)
                && checksum_file(draft.target(), self.new).is_none()
            {
                tidying.extend(self.edits_for_wheel(&file));
                let _ = draft.edit(self.new, &tidying);
            }
            return Ok(None);
        }
        let mut lack_of_room = None;
        for (room, way) in (Room::ALL
            .iter()
            .flat_map(|&room| ways.iter().map(move |&way| (room, way))))
        .chain([(Room::Trimmed, Way::ByNameAlone)])
        {
            // The deletions come last: an ELF run path that was emptied could come back under the other tag.
            let mut edits = [required.clone(), pins(draft, way)?, tidying.clone()].concat();
            edits.extend(self.edits_for_wheel(&file));
            edits.extend(room.edits(draft.machine(), self.job.consent, self.new, &edits));
            match draft.edit(self.new, &edits) {
                Ok(()) if way == Way::ByNameAlone => return Ok(lack_of_room),
                Ok(()) => return Ok(None),
                Err(error @ EditError::NoRoom { .. }) if way != Way::ByNameAlone => {
                    lack_of_room = Some(Issue::CannotBeRewritten(error));
                }
                Err(error) => return Err(lack_of_room.unwrap_or(Issue::CannotBeRewritten(error))),
            }
        }
        Ok(lack_of_room)
    }

    /// What goes with any edit to an ELF file in a wheel. `LD_LIBRARY_PATH` must not displace the wheel's own libraries.
    fn edits_for_wheel(&self, file: &Subject) -> Vec<Edit> {
        if self.job.bundles_wheel() && file.binary.format() == Format::Elf {
            vec![Edit::ForceRpath, Edit::ClearOldTables]
        } else {
            Vec::new()
        }
    }

    /// Whether `LD_LIBRARY_PATH` could displace one of a wheel's own libraries, and with it the copies below that.
    fn leads_to_copies_by_runpath(&self, file: &Subject) -> bool {
        let has_runpath = file.binary.images[0]
            .elf()
            .is_some_and(|elf| elf.has_runpath);
        if !has_runpath || !self.job.bundles_wheel() {
            return false;
        }
        let reached = self.needs.below(self.old, |member| member.libraries.iter());
        reached.iter().any(|library| !self.job.scope.holds(library))
    }

    fn is_moved(&self) -> bool {
        self.old != self.new
    }

    /// The directories that `@loader_path` or `$ORIGIN` will stand for.
    fn origins(&self, loader: &dyn Loader) -> Vec<Name> {
        let mut origins: Vec<Name> = self.member.origins.iter().cloned().collect();
        if self.is_moved() {
            origins.retain(|origin| *origin != self.old.parent() && *origin != self.new.parent());
        }
        if self.is_moved() || origins.is_empty() {
            origins.insert(0, self.new.parent());
        }
        // dyld follows a link first, but not a wheel's copy in its place.
        if !loader.constants().links_by_path || !self.job.package.keeps_links() {
            for dir in self.places.alias_dirs(self.old) {
                if !origins.contains(&dir) {
                    origins.push(dir);
                }
            }
        }
        origins
    }

    fn rpaths_to(&self, loader: &dyn Loader, dir: &Name) -> Vec<Rpath> {
        let rpath = |origin: &Name| Rpath {
            entry: loader.relative_spelling(origin, dir),
            reach: Reach::Inside {
                place: dir.clone(),
                is_relative: true,
            },
        };
        self.origins(loader).iter().map(rpath).collect()
    }

    fn rpaths(&self, target: &Target, file: &Subject) -> Rpaths {
        let mut all = Rpaths::default();
        for image in &file.binary.images {
            let mut seen = HashSet::default();
            for old in &image.rpaths {
                // A slice that no machine loads is left as it is.
                let Some(reach) = self.member.rpaths.get(old) else {
                    continue;
                };
                let new = self.successors(target, file, old, reach);
                let stays = new.iter().any(|rpath| rpath.entry == *old);
                let mut others = new
                    .iter()
                    .map(|rpath| rpath.entry.clone())
                    .filter(|entry| entry != old);
                if !stays {
                    match others.next().filter(|_| seen.insert(old)) {
                        Some(new) => all.changes.push(Edit::ChangeRpath {
                            old: old.clone(),
                            new,
                        }),
                        None => all.deletions.push(Edit::DeleteRpath(old.clone())),
                    }
                }
                all.changes.extend(others.map(Edit::AddRpath));
                all.remaining.extend(new);
            }
        }
        all
    }

    /// The rpaths that take the place of one which leads to `reach` today. It may be among them.
    fn successors(
        &self,
        target: &Target,
        file: &Subject,
        entry: &Name,
        reach: &Reach,
    ) -> Vec<Rpath> {
        let loader = file.loader();
        let unchanged = |reach: &Reach| Rpath {
            entry: entry.clone(),
            reach: reach.clone(),
        };
        let Some(place) = reach.place() else {
            return vec![unchanged(reach)];
        };
        let way = match loader.anchor(entry) {
            Anchor::OwnDir(way) | Anchor::ExecutablesDir(way) => Some(way),
            _ => None,
        };
        if reach.moves_with_tree() && !self.is_moved() {
            return vec![unchanged(reach)];
        }
        // What the same text means in the member's new place, if that is a directory of the tree.
        let trees = self.trees(target, loader);
        let from_new_place = way
            .map(|way| trees.follow(&self.new.parent(), way))
            .filter(|reach| {
                reach.moves_with_tree()
                    && reach
                        .place()
                        .is_some_and(|place| target.dir(place).is_some())
            });
        // An rpath that starts at the working directory means nothing, unless there is a directory there.
        let is_meant = !loader.is_relative(entry) || target.dir(place).is_some();
        let new_place = if reach.is_inside() {
            Some(place.clone())
        } else {
            self.places.of_dir(place)
        };
        if let Some(new_place) = new_place.filter(|_| is_meant) {
            return match from_new_place.filter(|reach| reach.place() == Some(&new_place)) {
                Some(reach) => vec![unchanged(&reach)],
                None if !loader.can_be_rpath(&new_place.relative_to(&self.new.parent())) => {
                    vec![unchanged(reach)]
                }
                None => self.rpaths_to(loader, &new_place),
            };
        }
        let mut successors = Vec::from_iter(from_new_place.as_ref().map(unchanged));
        let is_needed = self.member.needed_rpaths.contains(entry);
        // The loader searches its default directories anyway, and must not get to them before the tree's.
        let is_in_the_way = !loader.constants().links_by_path
            && package::is_default_library_dir(place)
            && !self.member.pins.is_empty();
        let is_systems = matches!(reach, Reach::System(_))
            && !is_in_the_way
            && !self.member.spent_rpaths.contains(entry);
        if is_needed && way.is_some() && self.is_moved() && target.dir(place).is_some() {
            successors.push(Rpath {
                entry: place.clone(),
                reach: reach.clone(),
            });
        } else if (is_needed || is_systems) && successors.is_empty() {
            successors.push(unchanged(reach));
        }
        successors
    }

    /// Where the rpaths lead from each of the member's origins.
    fn views(&self, target: &Target, loader: &dyn Loader, rpaths: &[Rpath]) -> Vec<Vec<Reach>> {
        let (origins, trees) = (self.origins(loader), self.trees(target, loader));
        let seen_from = |origin: &Name| {
            let reach = |rpath: &Rpath| match loader.anchor(&rpath.entry) {
                // One that is meant for another origin may lead anywhere.
                Anchor::OwnDir(way) if origins.len() > 1 && rpath.reach.is_inside() => {
                    Some(trees.follow(origin, way)).filter(Reach::moves_with_tree)
                }
                _ => Some(rpath.reach.clone()),
            };
            rpaths.iter().filter_map(reach).collect()
        };
        origins.iter().map(seen_from).collect()
    }

    fn trees<'t>(&'t self, target: &'t Target, loader: &dyn Loader) -> Trees<'t> {
        Trees {
            target,
            tops: &self.job.scope.trees,
            case: loader.constants().letter_case,
        }
    }

    /// The edits that lead it to the members that it links or opens. `rpaths` are those that it has anyway.
    fn pins(
        &self,
        target: &Target,
        file: &Subject,
        rpaths: &[Rpath],
        way: Way,
    ) -> Result<Vec<Edit>, Issue> {
        let loader = file.loader();
        let file_at = |path: &Name| {
            target
                .file(path, loader.constants().letter_case)
                .map(|file| file.path)
        };
        let views = self.views(target, loader, rpaths);
        // The first rpath that has the name, or that may have it on another machine.
        let finds = |tail: &[u8], library: &Name| {
            views.iter().all(|reaches| {
                let mut found = reaches.iter().filter_map(|reach| match reach {
                    Reach::Inside { place, .. } => file_at(&place.join(tail)).map(Some),
                    Reach::Outside(_) => Some(None),
                    Reach::System(_) if !loader.constants().links_by_path => Some(None),
                    _ => None,
                });
                found.next().flatten().as_ref() == Some(library)
            })
        };
        let (mut edits, mut wanted) = (Vec::new(), Vec::new());
        let dependencies = file
            .binary
            .images
            .iter()
            .flat_map(|image| &image.dependencies);
        let mut names: HashSet<Name> = dependencies.map(|one| one.name.clone()).collect();
        for (old, pin) in &self.member.pins {
            let place = self.places.of_member(&pin.library);
            if !package::stay_together(place, self.new) {
                return Err(Issue::NoRelativePath);
            }
            let old_tail = loader.rpath_tail(old);
            if old_tail.is_some_and(|tail| finds(tail, place))
                || self.is_path_to(target, loader, old, place)
            {
                continue;
            }
            let (home, mut tail) = self.home_and_tail(loader, place);
            // The link that a soname names stays in use.
            if let Some(old_tail) =
                old_tail.filter(|tail| file_at(&home.join(tail)).as_ref() == Some(place))
            {
                tail = Name::new(old_tail);
            }
            // dyld would take a loaded namesake for a name that is searched for.
            let is_own_and_unique =
                *place == pin.library && !self.needs.ambiguous_names.contains(&tail.leaf());
            let way = match way {
                Way::Least if is_own_and_unique && old_tail == Some(&tail) => Way::ByRpath,
                Way::Least => Way::ByPath,
                other => other,
            };
            let is_in_reach = finds(&tail, place) && (way != Way::ByPath || is_own_and_unique);
            let mut new = if way == Way::ByPath && !is_in_reach {
                loader.relative_spelling(&self.new.parent(), place)
            } else {
                loader.searched_name(&tail)
            };
            // Two names may lead to one library, as BLAS and LAPACK do, but dyld refuses one name twice.
            while loader.constants().links_by_path && new != *old && !names.insert(new.clone()) {
                new = Name::concat(&[&new.parent(), b"/./", &new.leaf()]);
            }
            if new != *old {
                edits.push(Edit::ChangeDependency {
                    old: old.clone(),
                    new,
                });
            }
            if way == Way::ByRpath && !is_in_reach {
                wanted.push((home, tail, place));
            }
        }
        for (name, library) in &self.member.opens {
            let place = self.places.of_member(library);
            if !finds(name, place) && package::stay_together(place, self.new) {
                wanted.push((place.parent(), name.clone(), place));
            }
        }
        // A second library of one name lies in a subdirectory, which has to come first.
        wanted.sort_by_key(|(home, ..)| std::cmp::Reverse(home.components().count()));
        let mut added: Vec<Name> = rpaths.iter().map(|rpath| rpath.entry.clone()).collect();
        for rpath in wanted
            .iter()
            .flat_map(|(home, ..)| self.rpaths_to(loader, home))
        {
            if !added.contains(&rpath.entry) {
                edits.push(Edit::AddRpath(rpath.entry.clone()));
                added.push(rpath.entry);
            }
        }
        let hides_one = |rpath: &&Rpath| match &rpath.reach {
            Reach::Inside { place, .. } => wanted.iter().any(|(_, tail, library)| {
                file_at(&place.join(tail)).is_some_and(|found| found != **library)
            }),
            Reach::Outside(_) => !wanted.is_empty(),
            Reach::System(_) => !wanted.is_empty() && !loader.constants().links_by_path,
            Reach::DependsOnHost => false,
        };
        for rpath in rpaths.iter().filter(hides_one) {
            edits.extend([
                Edit::DeleteRpath(rpath.entry.clone()),
                Edit::AddRpath(rpath.entry.clone()),
            ]);
        }
        Ok(edits)
    }

    /// Whether a dependency's name is a relative path that leads to `library` from the member's new place.
    fn is_path_to(
        &self,
        target: &Target,
        loader: &dyn Loader,
        name: &Name,
        library: &Name,
    ) -> bool {
        let Anchor::OwnDir(way) = loader.anchor(name) else {
            return false;
        };
        let trees = self.trees(target, loader);
        let reach = trees.follow(&self.new.parent(), way);
        let file = reach
            .place()
            .and_then(|place| target.file(place, loader.constants().letter_case));
        reach.moves_with_tree() && file.is_some_and(|file| file.path == *library)
    }

    /// The directory that an rpath must name, and the rest of the way to `place`. A framework that was put in a
    /// subdirectory keeps that in its name, or the loader would take it for its namesake.
    fn home_and_tail(&self, loader: &dyn Loader, place: &Name) -> (Name, Name) {
        let tail = match &self.places.libraries {
            Some(dir)
                if loader.is_framework(place)
                    && place.is_under(dir)
                    && app::enclosing_framework(place)
                        .is_none_or(|outer| outer.parent() != *dir) =>
            {
                place.relative_to(dir)
            }
            _ => loader.search_tail(place),
        };
        (place.before(&tail).unwrap_or_default(), tail)
    }
}
