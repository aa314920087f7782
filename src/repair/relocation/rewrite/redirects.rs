//! Carries out the redirects of a relocated binary: makes each dependency lead to the library that
//! was chosen for it, by renaming the dependency, adding an rpath, or both. A dependency that the
//! binary's rewritten rpaths already resolve correctly gets no edit.
//!
//! - A *member* is a binary in the tree that is being relocated.
//! - A *redirect* pairs one of its dependency names with the library that the name must lead to.
//! - Its *origins* are the directories that `$ORIGIN` or `@loader_path` may stand for.
//! - It *opens* the libraries that it loads with `dlopen`.
//! - A name's *tail* is the part that the loader appends to an rpath, such as `libz.dylib` in
//!   `@rpath/libz.dylib`.

use foldhash::HashSet;

use super::Rewriter;
use super::rpaths::NewRpath;
use crate::diagnose::Reach;
use crate::loader::{Anchor, Loader, Subject};
use crate::model::{Edit, Issue, Name};
use crate::package;
use crate::vfs::Target;

/// How a redirected dependency is written, in the order in which these are tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// Keeps the `@rpath` name of a library that is already in the tree, and adds an rpath for it.
    /// Every other dependency is written as in `ByPath`.
    Minimal,
    /// A relative path. It needs no rpath, and cannot match another library of the same name. If
    /// the rpaths already find an unmoved library with a unique name, a name to search for is used.
    ByPath,
    /// A name to search for, and an rpath. This is shorter if several names share the rpath.
    ByRpath,
    /// Only the name to search for, as a last resort when the header has no room for an rpath. The
    /// rpath must be inherited.
    ByNameAlone,
}

/// A directory that needs an rpath, so that a search for `tail` finds `library`.
struct NeededRpath {
    dir: Name,
    tail: Name,
    library: Name,
}

/// Predicts what the loader will find through a binary's rpaths.
struct RpathSearch<'a> {
    target: &'a Target,
    loader: &'a dyn Loader,
    /// Where the rpaths lead, for each directory that the binary may be opened in.
    search_paths: Vec<Vec<Reach>>,
}

impl RpathSearch<'_> {
    fn file_at(&self, path: &Name) -> Option<Name> {
        let case = self.loader.constants().letter_case;
        Some(self.target.file(path, case)?.path)
    }

    /// Whether a search for `tail` is certain to find `library`. It is not if an outside directory
    /// comes first, since that may have a file of the name on another machine.
    fn finds(&self, tail: &[u8], library: &Name) -> bool {
        self.search_paths.iter().all(|search_path| {
            for reach in search_path {
                match reach {
                    Reach::Inside { place, .. } => {
                        if let Some(found) = self.file_at(&place.join(tail)) {
                            return found == *library;
                        }
                    }
                    Reach::Outside(_) => return false,
                    // A Linux system directory (not `links_by_path`) may hold any library.
                    Reach::System(_) if !self.loader.constants().links_by_path => return false,
                    _ => {}
                }
            }
            false
        })
    }

    /// Whether a search through `rpath` could find the wrong file for one of the `needed` rpaths.
    fn could_shadow(&self, rpath: &NewRpath, needed: &[NeededRpath]) -> bool {
        match &rpath.reach {
            Reach::Inside { place, .. } => needed.iter().any(|needed| {
                self.file_at(&place.join(&needed.tail))
                    .is_some_and(|found| found != needed.library)
            }),
            Reach::Outside(_) => !needed.is_empty(),
            Reach::System(_) => !needed.is_empty() && !self.loader.constants().links_by_path,
            Reach::DependsOnHost => false,
        }
    }
}

impl Rewriter<'_> {
    /// For each of the member's origins, where the `rpaths` lead from there.
    fn search_paths(
        &self,
        target: &Target,
        loader: &dyn Loader,
        rpaths: &[NewRpath],
    ) -> Vec<Vec<Reach>> {
        let (origins, trees) = (self.origins(loader), self.trees(target, loader));
        let mut search_paths = Vec::new();
        for origin in &origins {
            let search_path = rpaths
                .iter()
                .filter_map(|rpath| match loader.anchor(&rpath.entry) {
                    // An rpath that is meant for another origin may lead anywhere from this one.
                    Anchor::OwnDir(relative) if origins.len() > 1 && rpath.reach.is_inside() => {
                        Some(trees.follow(origin, relative)).filter(Reach::moves_with_tree)
                    }
                    _ => Some(rpath.reach.clone()),
                });
            search_paths.push(search_path.collect());
        }
        search_paths
    }

    /// The edits that make the member find its redirected dependencies and the members that it
    /// opens. `rpaths` are the ones that it will have without these edits.
    pub(super) fn redirect_edits(
        &self,
        target: &Target,
        file: &Subject,
        rpaths: &[NewRpath],
        spelling: Spelling,
    ) -> Result<Vec<Edit>, Issue> {
        let loader = file.loader();
        let search = RpathSearch {
            target,
            loader,
            search_paths: self.search_paths(target, loader, rpaths),
        };
        let (mut edits, mut needed) = self.rename_dependencies(&search, file, spelling)?;
        needed.extend(self.rpaths_for_dlopen(&search));
        // If two libraries share a name, the second is placed in a subdirectory, so deeper
        // directories must be searched first.
        needed.sort_by_key(|rpath| std::cmp::Reverse(rpath.dir.components().count()));
        edits.extend(self.add_rpaths(loader, rpaths, &needed));
        // If an existing rpath could find the wrong library, move it after the new ones.
        for rpath in rpaths {
            if search.could_shadow(rpath, &needed) {
                edits.push(Edit::DeleteRpath(rpath.entry.clone()));
                edits.push(Edit::AddRpath(rpath.entry.clone()));
            }
        }
        Ok(edits)
    }

    /// The edits that rename the redirected dependencies, and the rpaths that their names need.
    fn rename_dependencies(
        &self,
        search: &RpathSearch,
        file: &Subject,
        spelling: Spelling,
    ) -> Result<(Vec<Edit>, Vec<NeededRpath>), Issue> {
        let loader = search.loader;
        let (mut edits, mut needed) = (Vec::new(), Vec::new());
        let images = file.binary.images.iter();
        let dependencies = images.flat_map(|image| &image.dependencies);
        let mut names: HashSet<Name> = dependencies.map(|one| one.name.clone()).collect();
        for (old, redirect) in &self.member.redirects {
            let new_path = self.placement.new_path(&redirect.library);
            if !package::stay_together(new_path, self.new) {
                return Err(Issue::NoRelativePath);
            }
            let old_tail = loader.rpath_tail(old);
            if old_tail.is_some_and(|tail| search.finds(tail, new_path))
                || self.is_path_to(search, old, new_path)
            {
                continue;
            }
            let (rpath_dir, mut tail) = self.split_for_rpath(loader, new_path);
            // Keep the old name if it leads to the library, as a soname does through a link.
            if let Some(old_tail) = old_tail
                && search.file_at(&rpath_dir.join(old_tail)).as_ref() == Some(new_path)
            {
                tail = Name::new(old_tail);
            }
            // An `@rpath` name is safe only for such a library, because dyld would reuse a loaded
            // library that has the same name.
            let is_unmoved_and_unique =
                *new_path == redirect.library && !self.needs.ambiguous_names.contains(&tail.leaf());
            let spelling = match spelling {
                Spelling::Minimal if is_unmoved_and_unique && old_tail == Some(&tail) => {
                    Spelling::ByRpath
                }
                Spelling::Minimal => Spelling::ByPath,
                other => other,
            };
            let is_found_by_rpath = search.finds(&tail, new_path)
                && (spelling != Spelling::ByPath || is_unmoved_and_unique);
            let mut new = if spelling == Spelling::ByPath && !is_found_by_rpath {
                loader.relative_to_origin(&self.new.parent(), new_path)
            } else {
                loader.rpath_name_for(&tail)
            };
            // Two dependencies may resolve to one library, as BLAS and LAPACK do, but dyld rejects
            // a repeated name. Each `/./` gives the same path another spelling.
            while loader.constants().links_by_path && new != *old && !names.insert(new.clone()) {
                new = Name::concat(&[&new.parent(), b"/./", &new.leaf()]);
            }
            if new != *old {
                let old = old.clone();
                edits.push(Edit::ChangeDependency { old, new });
            }
            if spelling == Spelling::ByRpath && !is_found_by_rpath {
                needed.push(NeededRpath {
                    dir: rpath_dir,
                    tail,
                    library: new_path.clone(),
                });
            }
        }
        Ok((edits, needed))
    }

    /// The rpaths that the member needs to find the libraries that it opens.
    fn rpaths_for_dlopen(&self, search: &RpathSearch) -> Vec<NeededRpath> {
        let mut needed = Vec::new();
        for (name, library) in &self.member.opens {
            let new_path = self.placement.new_path(library);
            if !search.finds(name, new_path) && package::stay_together(new_path, self.new) {
                needed.push(NeededRpath {
                    dir: new_path.parent(),
                    tail: name.clone(),
                    library: new_path.clone(),
                });
            }
        }
        needed
    }

    /// The edits that add the `needed` rpaths in order, without repeating any entry.
    fn add_rpaths(
        &self,
        loader: &dyn Loader,
        existing: &[NewRpath],
        needed: &[NeededRpath],
    ) -> Vec<Edit> {
        let mut edits = Vec::new();
        let mut entries: Vec<Name> = existing.iter().map(|rpath| rpath.entry.clone()).collect();
        for NeededRpath { dir, .. } in needed {
            for rpath in self.rpaths_to(loader, dir) {
                if !entries.contains(&rpath.entry) {
                    edits.push(Edit::AddRpath(rpath.entry.clone()));
                    entries.push(rpath.entry);
                }
            }
        }
        edits
    }

    /// Whether the dependency `name` is a relative path to `library` from the member's new path.
    fn is_path_to(&self, search: &RpathSearch, name: &Name, library: &Name) -> bool {
        let Anchor::OwnDir(relative) = search.loader.anchor(name) else {
            return false;
        };
        let trees = self.trees(search.target, search.loader);
        let reach = trees.follow(&self.new.parent(), relative);
        let file = reach.place().and_then(|path| search.file_at(path));
        reach.moves_with_tree() && file.as_ref() == Some(library)
    }
}
