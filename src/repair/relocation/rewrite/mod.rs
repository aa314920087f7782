//! Step 3 of a relocation: edits one member (a binary of the finished tree) so that it finds its
//! libraries by relative paths, and stops searching the build machine's directories.
//!
//! The edits have three sources: `rpaths.rs` makes each existing rpath relative or deletes it,
//! `redirects.rs` changes the dependencies that still would not resolve, and `names.rs` sets the
//! install name. Some edits are *required* for the tree to work after a move, and the others only
//! *tidy up*. If the required ones do not fit in the header, this file tries shorter spellings and
//! frees space.
//!
//! In this module and its children, `links_by_path` tells dyld (true) from the ELF loaders (false).

mod names;
mod redirects;
mod rpaths;

use redirects::Spelling;

use super::Relocation;
use super::place::Placement;
use super::resolve::{Needs, TreeMember};
use crate::diagnose::Trees;
use crate::loader::{Loader, Subject};
use crate::model::*;
use crate::package::app;
use crate::package::checksums::checksum_file;
use crate::repair::header_space::SpaceSaving;
use crate::repair::{Consent, Draft};
use crate::vfs::Target;

pub struct Rewriter<'a> {
    pub job: Relocation<'a>,
    pub needs: &'a Needs,
    pub placement: &'a Placement,
    /// The member's path before and after it is placed.
    pub old: &'a Name,
    pub new: &'a Name,
    pub member: &'a TreeMember,
}

/// Whether a file is signed with a certificate that the user has not agreed to lose.
pub fn keeps_certificate(consent: &Consent, file: &Subject) -> bool {
    !consent.replace_certificate && file.binary.is_certified()
}

impl Rewriter<'_> {
    /// Plans the edits. Returns `Ok(Some(issue))` if the header had no space for a new rpath, so
    /// that the member depends on inheriting one.
    pub fn rewrite(&self, draft: &mut Draft) -> Result<Option<Issue>, Issue> {
        let file = draft.machine().subject(self.new);
        let file = file.map_err(Issue::Unreadable)?;
        let loader = file.loader();
        let rpaths = self.rpaths(draft.target(), &file);
        let spellings: &[Spelling] = if loader.constants().links_by_path {
            &[Spelling::Minimal, Spelling::ByPath, Spelling::ByRpath]
        } else {
            &[Spelling::ByRpath]
        };
        let redirects = |draft: &Draft, spelling| {
            self.redirect_edits(draft.target(), &file, &rpaths.remaining, spelling)
        };
        let required = [rpaths.changes.clone(), self.required_renames(&file)].concat();
        let has_work = !required.is_empty() || !redirects(draft, spellings[0])?.is_empty();
        let mut tidying = rpaths.deletions.clone();
        let renaming = self.tidier_install_name(&file, has_work || !tidying.is_empty());
        // A library with no client in the tree is there to be linked against later. For `fix`, its
        // install name is then a required edit.
        let is_required = has_work
            || (renaming.is_some() && !self.job.copies_libraries && self.is_for_linking(&file));
        tidying.extend(renaming);
        if !is_required {
            // The file works as it is, so a failed edit is ignored, and a file that would lose its
            // certificate or checksum is not tidied up.
            if (!tidying.is_empty() || self.finds_copies_by_runpath(&file))
                && !keeps_certificate(self.job.consent, &file)
                && checksum_file(draft.target(), self.new).is_none()
            {
                tidying.extend(self.edits_for_wheel(&file));
                let _ = draft.edit(self.new, &tidying);
            }
            return Ok(None);
        }
        // Try every spelling, then free more header space and try them again.
        let mut header_full = None;
        let mut attempts = Vec::new();
        for saving in SpaceSaving::ALL {
            attempts.extend(spellings.iter().map(|&spelling| (saving, spelling)));
        }
        attempts.push((SpaceSaving::Trim, Spelling::ByNameAlone));
        for (saving, spelling) in attempts {
            // Deletions come last. If an ELF search path were emptied first, DT_RPATH could come
            // back as DT_RUNPATH or the reverse.
            let mut edits = [
                required.clone(),
                redirects(draft, spelling)?,
                tidying.clone(),
            ]
            .concat();
            edits.extend(self.edits_for_wheel(&file));
            edits.extend(saving.edits(draft.machine(), self.job.consent, self.new, &edits));
            match draft.edit(self.new, &edits) {
                Ok(()) if spelling == Spelling::ByNameAlone => return Ok(header_full),
                Ok(()) => return Ok(None),
                Err(error @ EditError::HeaderPaddingTooSmall { .. })
                    if spelling != Spelling::ByNameAlone =>
                {
                    header_full = Some(Issue::CannotBeRewritten(error));
                }
                Err(error) => return Err(header_full.unwrap_or(Issue::CannotBeRewritten(error))),
            }
        }
        Ok(header_full)
    }

    /// The edits that go with any other edit of an ELF file in a wheel. It gets DT_RPATH, so that
    /// `LD_LIBRARY_PATH` cannot override the wheel's own libraries.
    fn edits_for_wheel(&self, file: &Subject) -> Vec<Edit> {
        if self.job.bundles_wheel() && file.binary.format() == Format::Elf {
            vec![Edit::ForceRpath, Edit::ClearOldTables]
        } else {
            Vec::new()
        }
    }

    /// Whether a file in a wheel depends on a copied library, at any depth, and has DT_RUNPATH,
    /// which `LD_LIBRARY_PATH` overrides.
    fn finds_copies_by_runpath(&self, file: &Subject) -> bool {
        let elf = file.binary.images[0].elf();
        if !elf.is_some_and(|elf| elf.has_runpath) || !self.job.bundles_wheel() {
            return false;
        }
        let reached = self
            .needs
            .transitive_dependencies(self.old, |member| member.libraries.iter());
        reached.iter().any(|library| !self.job.scope.holds(library))
    }

    fn is_moved(&self) -> bool {
        self.old != self.new
    }

    /// The directories that the member's `@loader_path` or `$ORIGIN` can expand to afterward.
    fn origins(&self, loader: &dyn Loader) -> Vec<Name> {
        let mut origins: Vec<Name> = self.member.origins.iter().cloned().collect();
        if self.is_moved() {
            origins.retain(|origin| *origin != self.old.parent() && *origin != self.new.parent());
        }
        if self.is_moved() || origins.is_empty() {
            origins.insert(0, self.new.parent());
        }
        // Each alias is another origin, except that dyld resolves an alias that is a symbolic link.
        if !loader.constants().links_by_path || !self.job.package.keeps_links() {
            for dir in self.placement.alias_dirs(self.old) {
                if !origins.contains(&dir) {
                    origins.push(dir);
                }
            }
        }
        origins
    }

    fn trees<'t>(&'t self, target: &'t Target, loader: &dyn Loader) -> Trees<'t> {
        Trees {
            target,
            tops: &self.job.scope.trees,
            case: loader.constants().letter_case,
        }
    }

    /// Splits a library's path into the directory for an rpath, and the tail to search for there. A
    /// framework that was put in a subdirectory keeps that in its tail, or dyld would confuse it
    /// with the other framework of the same name.
    fn split_for_rpath(&self, loader: &dyn Loader, library: &Name) -> (Name, Name) {
        let tail = match &self.placement.library_dir {
            Some(dir)
                if loader.is_framework(library)
                    && library.is_under(dir)
                    && app::enclosing_framework(library)
                        .is_none_or(|outer| outer.parent() != *dir) =>
            {
                library.relative_to(dir)
            }
            _ => loader.search_tail(library),
        };
        (library.before(&tail).unwrap_or_default(), tail)
    }
}
