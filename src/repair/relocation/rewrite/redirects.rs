//! Carries out the redirects of a relocated binary: makes each dependency lead to the library that
//! was chosen for it, by renaming the dependency, adding an rpath, or both. A dependency that the
//! binary's rewritten rpaths already resolve correctly gets no edit.
//!
//! - A *member* is a binary in the tree that is being relocated.
//! - A *redirect* pairs one of its dependency names with the library that the name must lead to.
//! - It *opens* the libraries that it loads with `dlopen`.
//! - A name's *tail* is the part that the loader appends to an rpath, such as `libz.dylib` in
//!   `@rpath/libz.dylib`.

use foldhash::HashSet;

use super::Rewriter;
use super::rpaths::NewRpath;
use super::search::RpathSearch;
use crate::loader::Anchor;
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

impl Rewriter<'_> {
    /// The edits that make the member find its redirected dependencies and the members that it
    /// opens. `rpaths` are the ones that it will have without these edits.
    pub(super) fn redirect_edits(
        &self,
        target: &Target,
        rpaths: &[NewRpath],
        spelling: Spelling,
    ) -> Result<Vec<Edit>, Issue> {
        let search = RpathSearch::new(self.trees(target), self.loader, &self.origins(), rpaths);
        let (mut edits, mut needed) = self.rename_dependencies(&search, spelling)?;
        needed.extend(self.rpaths_for_dlopen(&search));
        // If two libraries share a name, the second is placed in a subdirectory, so deeper
        // directories must be searched first.
        needed.sort_by_key(|rpath| std::cmp::Reverse(rpath.dir.components().count()));
        let mut entries: HashSet<Name> = rpaths.iter().map(|rpath| rpath.entry.clone()).collect();
        for rpath in needed.iter().flat_map(|needed| self.rpaths_to(&needed.dir)) {
            if entries.insert(rpath.entry.clone()) {
                edits.push(Edit::AddRpath(rpath.entry));
            }
        }
        // If an existing rpath could find the wrong library, move it after the new ones.
        for rpath in rpaths {
            let mut needed = needed.iter();
            if needed.any(|needed| search.could_shadow(rpath, &needed.tail, &needed.library)) {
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
        spelling: Spelling,
    ) -> Result<(Vec<Edit>, Vec<NeededRpath>), Issue> {
        let (mut edits, mut needed) = (Vec::new(), Vec::new());
        let images = self.file.binary.images.iter();
        let names = images.flat_map(|image| image.dependency_names());
        let mut names: HashSet<Name> = names.cloned().collect();
        for (old, redirect) in &self.member.redirects {
            let new_path = self.placement.new_path(&redirect.library);
            if !package::stay_together(new_path, self.new) {
                return Err(Issue::NoRelativePath);
            }
            if self.already_leads_to(search, old, new_path) {
                continue;
            }
            let (mut new, rpath) = self.spell(search, old, &redirect.library, spelling);
            needed.extend(rpath);
            // Two dependencies may resolve to one library, as BLAS and LAPACK do, but dyld rejects
            // a repeated name. Each `/./` gives the same path another spelling.
            while self.is_macho() && new != *old && !names.insert(new.clone()) {
                new = Name::concat(&[&new.parent(), b"/./", &new.leaf()]);
            }
            if new != *old {
                let old = old.clone();
                edits.push(Edit::ChangeDependency { old, new });
            }
        }
        Ok((edits, needed))
    }

    /// The new name for the dependency `old`, and the rpath that it needs, if any. `library` is the
    /// path that its library had before it was copied.
    fn spell(
        &self,
        search: &RpathSearch,
        old: &Name,
        library: &Name,
        spelling: Spelling,
    ) -> (Name, Option<NeededRpath>) {
        let new_path = self.placement.new_path(library);
        let (dir, mut tail) = self.split_for_rpath(new_path);
        // Keep the old name if it leads to the library, as a soname does through a link.
        let old_tail = self.loader.rpath_relative_path(old);
        if let Some(old_tail) = old_tail
            && search.file_at(&dir.join(old_tail)).as_ref() == Some(new_path)
        {
            tail = Name::new(old_tail);
        }
        // dyld reuses any loaded library that has the same `@rpath` name, so such a name is safe
        // only for a library that was already in the tree and shares its name with no other.
        let is_safe = new_path == library && !self.needs.ambiguous_names.contains(&tail.leaf());
        let is_found = search.finds(&tail, new_path);
        let by_path = match spelling {
            Spelling::Minimal => !(is_safe && (is_found || old_tail == Some(&tail))),
            Spelling::ByPath => !(is_safe && is_found),
            Spelling::ByRpath | Spelling::ByNameAlone => false,
        };
        if by_path {
            let path = self.loader.relative_to_origin(&self.new.parent(), new_path);
            return (path, None);
        }
        let name = self.loader.rpath_name_for(&tail);
        if is_found || spelling == Spelling::ByNameAlone {
            return (name, None);
        }
        let library = new_path.clone();
        (name, Some(NeededRpath { dir, tail, library }))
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

    /// Whether the dependency `name` resolves to `library` from the member's new path.
    fn already_leads_to(&self, search: &RpathSearch, name: &Name, library: &Name) -> bool {
        let tail = self.loader.rpath_relative_path(name);
        if tail.is_some_and(|tail| search.finds(tail, library)) {
            return true;
        }
        let Anchor::OwnDir(relative) = self.loader.anchor(name) else {
            return false;
        };
        let reach = search.trees.follow(&self.new.parent(), relative);
        let file = reach.place().and_then(|path| search.file_at(path));
        reach.moves_with_tree() && file.as_ref() == Some(library)
    }
}
