//! Step 3 of a relocation: edits each member (a binary of the finished tree) so that it finds its
//! libraries by relative paths, and stops searching the build machine's directories.
//!
//! The edits have three sources: `rpaths.rs` makes each existing rpath relative or deletes it,
//! `redirects.rs` changes the dependencies that still would not resolve, and `names.rs` sets the
//! install name. Some edits are *required* for the tree to work after a move, and the others only
//! *tidy up*. If the required ones do not fit in the header, this file tries shorter spellings and
//! frees space.

mod names;
mod redirects;
mod rpaths;
mod search;

use foldhash::HashSet;
use redirects::Spelling;
use rpaths::NewRpath;

use super::needs::{Needs, TreeMember};
use super::place::Placement;
use super::{Relocation, RelocationError};
use crate::diagnose::Trees;
use crate::loader::{Loader, Subject};
use crate::model::*;
use crate::package::app;
use crate::package::checksums::checksum_file;
use crate::repair::header_space::SpaceSaving;
use crate::repair::{Consent, Draft};
use crate::vfs::Target;

/// Plans the edits of every member. Returns a finding for each one that has no header space for a
/// new rpath, and so works only if it inherits one.
pub fn rewrite_members(
    draft: &mut Draft,
    job: Relocation,
    needs: &Needs,
    placement: &Placement,
) -> Result<Vec<Finding>, RelocationError> {
    let (mut failures, mut header_full_files) = (Vec::new(), Vec::new());
    // The tree's own members come first. If an outside library maps to one of them, that file is
    // rewritten only once, as the tree's own.
    let mut members = Vec::from_iter(&needs.members);
    members.sort_by_key(|(old, _)| placement.new_path(old) != *old);
    let mut rewritten = HashSet::default();
    for (old, member) in members {
        let new = placement.new_path(old);
        // The loader would ignore a relative path in a privileged program, which may work as it is
        // once it is installed.
        if !rewritten.insert(new) || needs.privileged.contains_key(old) {
            continue;
        }
        let file = draft.machine().subject(new).map_err(Issue::Unreadable);
        let result = file.and_then(|file| {
            let rewriter = Rewriter {
                job,
                needs,
                placement,
                old,
                new,
                member,
                loader: file.loader(),
                file,
            };
            rewriter.rewrite(draft)
        });
        match result {
            Ok(None) => {}
            Ok(Some(header_full)) => header_full_files.push(refusal(job, header_full, old)),
            Err(issue) => failures.push(refusal(job, issue, old)),
        }
    }
    if !failures.is_empty() {
        return Err(RelocationError::Findings(failures));
    }
    Ok(header_full_files)
}

fn refusal(job: Relocation, issue: Issue, file: &Name) -> Finding {
    let mut finding = Finding::refusal(issue, file);
    if finding.code() == Code::HeaderFull && !job.consent.drop_optional_commands {
        finding.advice.push(Advice::DropOptionalCommands);
    }
    finding
}

/// Whether a file is signed with a certificate that the user has not agreed to lose.
pub fn keeps_certificate(consent: &Consent, file: &Subject) -> bool {
    !consent.replace_certificate && file.binary.is_certified()
}

/// Plans the edits of one member.
struct Rewriter<'a> {
    job: Relocation<'a>,
    needs: &'a Needs,
    placement: &'a Placement,
    /// The member's path before and after it is placed.
    old: &'a Name,
    new: &'a Name,
    member: &'a TreeMember,
    file: Subject,
    loader: &'static dyn Loader,
}

/// A member's edits, apart from those of `redirects.rs`, which depend on the space in its header.
#[derive(Default)]
struct BaseEdits {
    required: Vec<Edit>,
    tidying: Vec<Edit>,
    /// The rpaths that the member has after these edits.
    rpaths: Vec<NewRpath>,
}

impl Rewriter<'_> {
    /// Returns `Ok(Some(issue))` if the header had no space for a new rpath.
    fn rewrite(&self, draft: &mut Draft) -> Result<Option<Issue>, Issue> {
        let target = draft.target();
        let mut base = self.edit_existing_rpaths(target);
        base.required.extend(self.required_renames());
        let redirects = self.redirect_edits(target, &base.rpaths, self.spellings()[0])?;
        let mut must_edit = !base.required.is_empty() || !redirects.is_empty();
        if let Some(edit) = self.tidier_install_name(must_edit || !base.tidying.is_empty()) {
            base.tidying.push(edit);
            // For `fix`, the install name of a library that will be linked against is required.
            must_edit = must_edit || (!self.job.copies_libraries && self.is_for_linking());
        }
        if must_edit {
            return self.fit_in_header(draft, &base);
        }
        // The file works as it is, so a failed edit is ignored, and a file that would lose its
        // certificate or checksum is not tidied up.
        if (!base.tidying.is_empty() || self.finds_copies_by_runpath())
            && !keeps_certificate(self.job.consent, &self.file)
            && checksum_file(target, self.new).is_none()
        {
            base.tidying.extend_from_slice(self.edits_for_wheel());
            let _ = draft.edit(self.new, &base.tidying);
        }
        Ok(None)
    }

    /// Tries every spelling of the dependencies, then frees more header space and tries them again.
    /// The last resort is to add no rpath, which gives `Ok(Some(issue))`.
    fn fit_in_header(&self, draft: &mut Draft, base: &BaseEdits) -> Result<Option<Issue>, Issue> {
        let mut header_full = None;
        for saving in SpaceSaving::ALL {
            for &spelling in self.spellings() {
                let edits = self.all_edits(draft, base, spelling, saving)?;
                let Err(error) = draft.edit(self.new, &edits) else {
                    return Ok(None);
                };
                if !matches!(error, EditError::HeaderPaddingTooSmall { .. }) {
                    return Err(header_full.unwrap_or(Issue::CannotBeRewritten(error)));
                }
                header_full = Some(Issue::CannotBeRewritten(error));
            }
        }
        let edits = self.all_edits(draft, base, Spelling::ByNameAlone, SpaceSaving::Trim)?;
        match draft.edit(self.new, &edits) {
            Ok(()) => Ok(header_full),
            Err(error) => Err(header_full.unwrap_or(Issue::CannotBeRewritten(error))),
        }
    }

    fn spellings(&self) -> &'static [Spelling] {
        if self.is_macho() {
            &[Spelling::Minimal, Spelling::ByPath, Spelling::ByRpath]
        } else {
            &[Spelling::ByRpath]
        }
    }

    fn all_edits(
        &self,
        draft: &Draft,
        base: &BaseEdits,
        spelling: Spelling,
        saving: SpaceSaving,
    ) -> Result<Vec<Edit>, Issue> {
        let redirects = self.redirect_edits(draft.target(), &base.rpaths, spelling)?;
        // Deletions come last. If an ELF search path were emptied first, DT_RPATH could come back
        // as DT_RUNPATH or the reverse.
        let mut edits = [base.required.clone(), redirects, base.tidying.clone()].concat();
        edits.extend_from_slice(self.edits_for_wheel());
        edits.extend(saving.edits(draft.machine(), self.job.consent, self.new, &edits));
        Ok(edits)
    }

    /// The edits that go with any other edit of an ELF file in a wheel. It gets DT_RPATH, so that
    /// `LD_LIBRARY_PATH` cannot override the wheel's own libraries.
    fn edits_for_wheel(&self) -> &'static [Edit] {
        if self.job.bundles_wheel() && !self.is_macho() {
            &[Edit::ForceRpath, Edit::ClearOldTables]
        } else {
            &[]
        }
    }

    /// Whether a file in a wheel depends on a copied library, at any depth, and has DT_RUNPATH,
    /// which `LD_LIBRARY_PATH` overrides.
    fn finds_copies_by_runpath(&self) -> bool {
        let elf = self.file.binary.images[0].elf();
        if !elf.is_some_and(|elf| elf.has_runpath) || !self.job.bundles_wheel() {
            return false;
        }
        let needs = self.needs;
        let reached = needs.transitive_dependencies(self.old, |member| member.libraries.iter());
        reached
            .iter()
            .any(|library| !self.job.scope.is_in_tree(library))
    }

    fn is_macho(&self) -> bool {
        self.loader.runtime() == Runtime::MacOs
    }

    fn is_moved(&self) -> bool {
        self.old != self.new
    }

    /// The directories that the member's `@loader_path` or `$ORIGIN` can expand to afterward.
    fn origins(&self) -> Vec<Name> {
        let mut origins: Vec<Name> = self.member.origins.iter().cloned().collect();
        if self.is_moved() {
            origins.retain(|origin| *origin != self.old.parent() && *origin != self.new.parent());
        }
        if self.is_moved() || origins.is_empty() {
            origins.insert(0, self.new.parent());
        }
        // Each alias is another origin, except that dyld resolves an alias that is a symbolic link.
        if !self.is_macho() || !self.job.package.keeps_links() {
            for dir in self.placement.alias_dirs(self.old) {
                if !origins.contains(&dir) {
                    origins.push(dir);
                }
            }
        }
        origins
    }

    fn trees<'t>(&'t self, target: &'t Target) -> Trees<'t> {
        let (tops, case) = (&self.job.scope.trees, self.loader.constants().letter_case);
        Trees { target, tops, case }
    }

    /// Splits a library's path into the directory for an rpath, and the tail to search for there. A
    /// framework that was put in a subdirectory keeps that in its tail, or dyld would confuse it
    /// with the other framework of the same name.
    fn split_for_rpath(&self, library: &Name) -> (Name, Name) {
        let mut tail = self.loader.leaf_or_framework_path(library);
        if let Some(dir) = &self.placement.library_dir
            && self.loader.is_framework(library)
            && library.is_under(dir)
            && app::enclosing_framework(library).is_none_or(|outer| outer.parent() != *dir)
        {
            tail = library.relative_to(dir);
        }
        (library.before(&tail).unwrap_or_default(), tail)
    }
}
