//! Handles a library whose file name is a string in a binary that calls `dlopen` (the *opener*).
//!
//! If the library is outside the tree that is being relocated, the opener must still find it after
//! a move. In order of preference, it gets a copy in the tree, keeps the rpath that leads to the
//! library, or the library is *left behind*, which means that the user gets a remark.

use super::{DlopenRpath, Opener, Resolver};
use crate::diagnose;
use crate::loader::{Machine, Subject};
use crate::model::{Kind, Name};
use crate::package::{self, Supplier};
use crate::repair::relocation::added;

impl Resolver<'_> {
    pub fn handle_named_library(&mut self, opener: &Opener, name: &Name) {
        let loader = opener.file.loader();
        if loader.is_part_of_runtime(name) || self.job.scope.excludes(name) {
            return;
        }
        if let Some(library) = added::find_by_name(self.machine, self.job.additions, name) {
            return self.add_opened(&opener.path, name, library);
        }
        let supplier = self.job.package.supplier_of(loader, name);
        let found = opener.search_dirs().find_map(|(dir, rpath)| {
            let library = openable_library(self.machine, &opener.file, &dir.join(name))?;
            Some((library, rpath))
        });
        let Some((library, rpath)) = found else {
            if self.job.copies_libraries && supplier.is_none() {
                self.remark_if_in_given_dirs(opener, name);
            }
            return;
        };
        if self.in_tree(&library) {
            // An opener that is copied in may lose the rpath through which it found the library.
            if !self.in_tree(&opener.path) {
                self.add_opened(&opener.path, name, library);
            }
        } else if package::is_default_library_dir(&library.parent()) {
            if supplier.is_none() {
                let libraries = self.run_time.system_libraries.entry(opener.path.clone());
                libraries.or_default().insert(name.clone(), library);
            }
        } else if supplier != Some(Supplier::GraphicsDriver)
            && let Some(member) = self.member_to_open(opener, name, &library)
        {
            self.queue(&opener.host, member.clone());
            self.add_opened(&opener.path, name, member);
        } else {
            self.leave_outside(opener, rpath, &library.parent().join(name));
        }
    }

    /// The library may be in a directory that the user named. Nothing shows how the opener would
    /// search there, so a copy might not be found either.
    fn remark_if_in_given_dirs(&mut self, opener: &Opener, name: &Name) {
        if self.tree_libraries.with_file_name(name).next().is_some() {
            return;
        }
        let (machine, file) = (self.machine, &opener.file);
        let (target, job) = (&machine.target, self.job);
        let paths =
            diagnose::find_in_given_dirs(target, job.process, job.scope, file.loader(), name);
        let can_open =
            |path: &&Name| openable_library(machine, file, &path.parent().join(name)).is_some();
        if let Some(path) = paths.iter().find(can_open) {
            self.run_time.leave_behind(&opener.path, path);
        }
    }

    /// The file that the finished tree will have for the outside `library`: that library if it can
    /// be copied in, or else the tree's existing copy.
    fn member_to_open(&self, opener: &Opener, name: &Name, library: &Name) -> Option<Name> {
        if !self.job.copies_libraries {
            let first_arch = opener.file.binary.images[0].arch;
            let arch = opener.host.process.arch.unwrap_or(first_arch);
            let copies = &self.tree_libraries;
            return copies.in_place_of(self.machine, name, library, arch);
        }
        let can_be_shipped = self.is_shipped(library) || self.can_be_opened(opener, library);
        (self.copies_opened_code() && can_be_shipped).then(|| library.clone())
    }

    /// Handles an outside `path` that is not copied in, and that the opener finds through `rpath`.
    /// A wheel keeps no such rpath.
    pub fn leave_outside(&mut self, opener: &Opener, rpath: Option<&DlopenRpath>, path: &Name) {
        match rpath {
            Some(rpath) if !self.job.bundles_wheel() => self.keep_for_dlopen(rpath),
            _ => self.run_time.leave_behind(&opener.path, path),
        }
    }
}

/// The real path of the file at `path`, if it is a library or plug-in that `opener` could open.
fn openable_library(machine: &Machine, opener: &Subject, path: &Name) -> Option<Name> {
    let Subject { binary, file, .. } = machine.subject(path).ok()?;
    let (archs, opener_archs) = (binary.archs(), opener.binary.archs());
    let fits = binary.format() == opener.binary.format()
        && matches!(binary.kind(), Kind::Library | Kind::Plugin)
        && archs.iter().any(|arch| opener_archs.contains(arch));
    fits.then_some(file.path)
}
