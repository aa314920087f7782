//! Chooses where in the tree the copy of one outside library goes, and plans that copy.
//!
//! The copy replaces a link in the tree that points to the library. Otherwise it goes into the
//! package's library directory, under the name that its clients use. If that name is taken, a hash
//! is added to it or the copy gets a subdirectory. A *member* is a binary of the finished tree.

use bstr::ByteSlice;

use super::files::already_exists;
use super::{Copier, make_dir};
use crate::diagnose::audit::LinkEnd;
use crate::loader::Subject;
use crate::model::{Format, Name, Obstacle};
use crate::package::{self, app};
use crate::repair::draft::FilePlan;
use crate::repair::identity::is_same_code;

impl Copier<'_, '_> {
    /// Returns the library's new path.
    pub(super) fn place_outside_library(&mut self, library: &Subject) -> Result<Name, Obstacle> {
        let path = &library.file.path;
        let plan = FilePlan::of(library.file.clone());
        let framework = app::enclosing_framework(path);
        if framework.is_none()
            && let Some(link) = self.link_to_replace(library)
        {
            self.copy_file(plan, &link)?;
            return Ok(link);
        }
        let mut leaf = name_for_clients(library);
        if library.binary.format() == Format::Elf {
            if let Some(member) = self.identical_member(library) {
                return Ok(member);
            }
            // Several wheels share one process, which can have only one library of each soname.
            if let Some(hash) = self.hashes.name_hash(self.needs, path) {
                leaf = with_hash(&leaf, &hash);
            }
        }
        // An earlier run or step may have put the same library at its usual path.
        let usual = match &framework {
            Some(framework) => self.library_dir.join(path.relative_to(&framework.parent())),
            None => self.library_dir.join(&leaf),
        };
        if self.needs.members.contains_key(&usual) || self.draft.files().contains_key(&usual) {
            let copy = self.plan_of_copy(plan.clone())?;
            if already_exists(self.draft.machine(), Some(&copy), &usual) == Ok(true) {
                return Ok(usual);
            }
        }
        if let Some(framework) = framework {
            return Ok(path.moved(&framework, &self.place_framework(&framework, library)?));
        }
        let new_path = self.claim_free_path(library, leaf)?;
        self.copy_file(plan, &new_path)?;
        Ok(new_path)
    }

    /// A link in the tree that leads to `library`, preferably the one that has its install name.
    fn link_to_replace(&self, library: &Subject) -> Option<Name> {
        let links = self.needs.links.iter();
        let links =
            links.filter(|link| link.end == library.file.path && link.leads_to != LinkEnd::Inside);
        let install_leaf = library.install_name().map(Name::leaf);
        let paths = links.map(|link| link.path.clone());
        paths.min_by_key(|path| (Some(path.leaf()) != install_leaf, path.clone()))
    }

    /// A member in the tree that has the same soname and the same code as an outside ELF library.
    fn identical_member(&self, library: &Subject) -> Option<Name> {
        let (machine, soname) = (self.draft.machine(), library.install_name()?);
        let paths = self.needs.members.keys().filter(|path| {
            path.is_under(self.job.package.top()) && !package::is_installed_separately(path)
        });
        let member = paths
            .flat_map(|path| machine.subject(path))
            .find(|member| {
                member.install_name() == Some(soname)
                    && is_same_code(machine, &library.file, &member.file)
            })?;
        Some(member.file.path)
    }

    /// Finds a path for the file name `leaf` that clashes with no other, and plans its directory.
    fn claim_free_path(&mut self, library: &Subject, mut leaf: Name) -> Result<Name, Obstacle> {
        let dir = if library.binary.format() == Format::MachO || self.job.package.is_wheel() {
            while !self.taken_names.insert(leaf.case_folded()) {
                leaf = with_hash(&leaf, &self.short_hash(library)?);
            }
            self.library_dir.clone()
        } else {
            // The library keeps its soname. A process that has already loaded another library of
            // that name then goes on using that one, as it does today.
            self.claim_dir_for(library, &leaf)?
        };
        make_dir(self.draft, &dir)?;
        Ok(dir.join(leaf))
    }

    /// The directory for something that cannot be renamed: a subdirectory if `name` is taken.
    fn claim_dir_for(&mut self, library: &Subject, name: &Name) -> Result<Name, Obstacle> {
        if self.taken_names.insert(name.case_folded()) {
            return Ok(self.library_dir.clone());
        }
        Ok(self.library_dir.join(self.short_hash(library)?))
    }

    /// Copies a framework once, and returns its new path.
    fn place_framework(&mut self, framework: &Name, library: &Subject) -> Result<Name, Obstacle> {
        if let Some(copy) = self.placement.frameworks.get(framework) {
            return Ok(copy.clone());
        }
        let name = framework.leaf();
        let copy = self.claim_dir_for(library, &name)?.join(name);
        self.copy_dir(framework, &copy)?;
        let frameworks = &mut self.placement.frameworks;
        frameworks.insert(framework.clone(), copy.clone());
        Ok(copy)
    }

    /// Eight hex digits from the library's content, to tell it from another of the same name.
    fn short_hash(&self, library: &Subject) -> Result<String, Obstacle> {
        let source = self.draft.target().open(&library.file);
        let hash = source.and_then(|source| source.fingerprint());
        let hash =
            hash.map_err(|error| Obstacle::Unreadable(library.file.path.clone(), error.into()))?;
        Ok(format!("{:08x}", hash as u32))
    }
}

/// `libz-1a2b3c4d.so.1` for `libz.so.1`.
fn with_hash(leaf: &Name, hash: &str) -> Name {
    let dot = leaf.find_byte(b'.').unwrap_or(leaf.len());
    Name::concat(&[&leaf[..dot], b"-", hash.as_bytes(), &leaf[dot..]])
}

/// The name that clients use, such as `libz.1.dylib`, rather than that of the file behind the link.
/// An install name that does not look like a library's file name is not used.
fn name_for_clients(library: &Subject) -> Name {
    match library.install_name().map(Name::leaf) {
        Some(name) if name.contains(&b'.') && !name.starts_with(b".") => name,
        _ => library.file.path.leaf(),
    }
}
