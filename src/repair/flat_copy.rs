//! Plans copies of binaries, side by side in one directory, that refer to each other by file name.
//!
//! This is the first half of a repair for Bazel, which fixes the names of an action's outputs
//! before it runs. A vendor's `libfoo.so` is usually asked for as `libfoo.so.1`, and no file of
//! that name can be added. So the names inside the files change instead. `fix --portable` then
//! repairs the rest, and verifies the result.
//!
//! The *main* file is the program, or the library that clients link. An *alias* is a further name
//! of the same content, as when a glob has matched a library and its symlinks. It becomes a symlink
//! again, so that no process gets two copies.

use std::collections::BTreeSet;

use super::draft::FilePlan;
use super::header_space::SpaceSaving;
use super::{Consent, Draft, WritePlan};
use crate::loader::{Machine, Subject};
use crate::model::{Edit, EditError, Format, Kind, Name};
use crate::package::bazel;

/// A binary, and the file name under which it will be loaded.
pub struct NamedFile {
    original: Subject,
    pub file_name: Name,
    aliases: Vec<Name>,
}

impl NamedFile {
    pub fn new(original: Subject, file_name: Name) -> Self {
        Self {
            original,
            file_name,
            aliases: Vec::new(),
        }
    }

    fn install_name(&self) -> Option<&Name> {
        self.original.install_name()
    }

    pub fn dependencies(&self) -> impl Iterator<Item = &Name> {
        self.original
            .binary
            .images
            .iter()
            .flat_map(|it| it.dependency_names())
    }

    /// Whether the dependency `name` of some other file means this library.
    fn is_meant_by(&self, name: &Name) -> bool {
        let leaf = name.leaf();
        let has_leaf = leaf == self.file_name
            || self.aliases.contains(&leaf)
            || self.install_name().is_some_and(|it| it.leaf() == leaf);
        // A vendor may have its own build of a library that the system has too.
        self.install_name() == Some(name) || (has_leaf && !self.original.loader().is_system(name))
    }
}

/// How a copy reaches the libraries beside it. A later one is for a header that is too full.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Rpath,
    /// By `@loader_path/NAME`.
    Direct,
    /// Only wrong file names are corrected, and the rest is left to `fix --portable`.
    Unchanged,
}

pub struct FlatCopy {
    /// The binaries to copy. The first is the main one.
    pub files: Vec<NamedFile>,
    /// The paths of other files, which are copied as they are.
    pub data: Vec<Name>,
    /// Libraries that the copies may need, but that are not copied because clients link them too.
    pub elsewhere: Vec<NamedFile>,
    /// Users supply some libraries, which the copies may find through their absolute rpaths.
    pub keeps_absolute_rpaths: bool,
    /// The dependencies that name such a library.
    pub excluded: BTreeSet<Name>,
}

impl FlatCopy {
    /// Adds a binary to copy, or an alias if one with its content has been added.
    pub fn add(&mut self, machine: &Machine, mut new: NamedFile) {
        let is_same = |old: &NamedFile| {
            machine
                .target
                .same_content(&old.original.file, &new.original.file)
        };
        let Some(index) = self.files.iter().position(is_same) else {
            return self.files.push(new);
        };
        let old = &mut self.files[index];
        // A library that keeps its usual name needs no edit in its clients.
        if index > 0
            && old
                .install_name()
                .is_some_and(|it| it.leaf() == new.file_name)
        {
            std::mem::swap(&mut old.file_name, &mut new.file_name);
        }
        old.aliases.push(new.file_name);
    }

    pub fn is_library(&self) -> bool {
        self.files[0].original.binary.kind() != Kind::Executable
    }

    /// Whether `file` has the content of the main one.
    pub fn is_main(&self, machine: &Machine, file: &Subject) -> bool {
        machine
            .target
            .same_content(&self.files[0].original.file, &file.file)
    }

    /// Plans the copies in `dir`. On failure, returns the name of the file that cannot be copied.
    pub fn plan(
        &self,
        machine: &mut Machine,
        consent: &Consent,
        dir: &Name,
    ) -> Result<WritePlan, (Name, EditError)> {
        let mut draft = Draft::new(machine);
        let has_plugins = self.files[1..].iter().any(|file| !self.is_linked(file));
        for file in &self.files {
            let path = dir.join(&file.file_name);
            let mut result = Ok(());
            for route in [Route::Rpath, Route::Direct, Route::Unchanged] {
                let edits = self.edits(file, route, has_plugins);
                result = put(&mut draft, consent, file, &path, &edits);
                if result.is_ok() {
                    break;
                }
            }
            result.map_err(|error| (file.file_name.clone(), error))?;
            for alias in &file.aliases {
                draft.link(&dir.join(alias), file.file_name.clone());
            }
        }
        for path in &self.data {
            if let Some(plan) = draft.plan_of(path) {
                let copied = draft.put(&dir.join(path.leaf()), plan);
                copied.map_err(|error| (path.leaf(), error))?;
            }
        }
        Ok(draft.finish_unchecked())
    }

    /// The library that `client` means by `name`. Those that clients link come first, since any
    /// other file of the same library would be a second copy.
    fn library(&self, client: &NamedFile, name: &Name) -> Option<&NamedFile> {
        let (main, beside) = self.files.split_at(1);
        let same_name = beside.iter().filter(|it| it.file_name == name.leaf());
        let mut all = main
            .iter()
            .chain(&self.elsewhere)
            .chain(same_name)
            .chain(beside);
        all.find(|it| it.file_name != client.file_name && it.is_meant_by(name))
    }

    fn is_beside(&self, client: &NamedFile, name: &Name) -> bool {
        let library = self.library(client, name);
        library.is_some_and(|library| self.files.iter().any(|it| std::ptr::eq(it, library)))
    }

    fn is_linked(&self, library: &NamedFile) -> bool {
        let mut names = self.files.iter().flat_map(NamedFile::dependencies);
        names.any(|name| library.is_meant_by(name))
    }

    /// The name by which `client` is to ask for the library that it calls `old`, if that changes.
    fn new_name(&self, client: &NamedFile, old: &Name, route: Route) -> Option<Name> {
        let (loader, library) = (client.original.loader(), self.library(client, old)?);
        let direct = Name::from(loader.constants().origin).join(&library.file_name);
        let is_beside = self.is_beside(client, old);
        match route {
            _ if is_beside && *old == direct => None,
            Route::Direct if is_beside => Some(direct),
            Route::Unchanged if is_beside && old.leaf() == library.file_name => None,
            _ => Some(loader.rpath_name_for(&library.file_name)),
        }
    }

    /// For an excluded library that `file` asks for by `@loader_path/DIR/NAME`: `@rpath/NAME`, and
    /// the rpath that keeps the old meaning. Nobody can put it there in Bazel's output, but a client
    /// that links it has an rpath for it.
    fn through_rpath(&self, file: &NamedFile, old: &Name) -> Option<(Name, Name)> {
        let loader = file.original.loader();
        let tail = loader.leaf_or_framework_path(old);
        let is_relative = old.starts_with(loader.constants().origin.as_bytes());
        let is_left_to_user = self.excluded.contains(old) && self.library(file, old).is_none();
        if !is_relative || !is_left_to_user {
            return None;
        }
        Some((loader.rpath_name_for(&tail), old.before(&tail)?))
    }

    fn edits(&self, file: &NamedFile, route: Route, has_plugins: bool) -> Vec<Edit> {
        let (loader, binary) = (file.original.loader(), &file.original.binary);
        let (mut edits, mut rpaths) = (Vec::new(), BTreeSet::new());
        let names = BTreeSet::from_iter(file.dependencies());
        let mut taken = BTreeSet::from_iter(names.iter().copied().cloned());
        for old in names {
            let mut new = self.new_name(file, old, route);
            if let Some((name, rpath)) = self.through_rpath(file, old)
                && route != Route::Unchanged
            {
                new = Some(name);
                rpaths.insert(rpath);
            }
            let Some(mut new) = new.filter(|new| new != old) else {
                continue;
            };
            // A file may link two aliases. dyld rejects a repeated name, but not another spelling.
            while binary.format() == Format::MachO && taken.contains(&new) {
                new = new.parent().join(".").join(new.leaf());
            }
            taken.insert(new.clone());
            let old = old.clone();
            edits.push(Edit::ChangeDependency { old, new });
        }
        let needs_rpath = has_plugins || file.dependencies().any(|it| self.is_beside(file, it));
        if route == Route::Rpath && needs_rpath {
            rpaths.extend(rpath_to_own_dir(file));
        }
        rpaths.retain(|rpath| !binary.images[0].rpaths.contains(rpath));
        edits.extend(rpaths.into_iter().map(Edit::AddRpath));
        // An ELF library keeps its soname, by which the loader recognizes that it is loaded.
        let name = loader.rpath_name_for(&file.file_name);
        if file.file_name == self.files[0].file_name
            && (binary.format(), binary.kind()) == (Format::MachO, Kind::Library)
            && file.install_name() != Some(&name)
        {
            edits.push(Edit::SetInstallName(name));
        }
        for rpath in binary.images.iter().flat_map(|image| &image.rpaths) {
            let is_outside = rpath.is_absolute() && !loader.is_system(rpath);
            // Bazel's own rpaths would lead to the original libraries, in the copy's runfiles.
            if bazel::solib_dir(rpath).is_some() || (is_outside && !self.keeps_absolute_rpaths) {
                edits.push(Edit::DeleteRpath(rpath.clone()));
            }
        }
        edits
    }
}

/// The rpath that lets a file link and `dlopen` those beside it, unless it already can.
fn rpath_to_own_dir(file: &NamedFile) -> Option<Name> {
    let origin = Name::from(file.original.loader().constants().origin);
    let mut rpaths = file.original.binary.images[0].rpaths.iter();
    let has_it = rpaths.any(|it| matches!(it.after(&origin), Some(b"" | b"/" | b"/.")));
    (!has_it).then_some(origin)
}

/// Plans one copy, and frees no more space in its header than the `wanted` edits need.
fn put(
    draft: &mut Draft,
    consent: &Consent,
    file: &NamedFile,
    path: &Name,
    wanted: &[Edit],
) -> Result<(), EditError> {
    let original = &file.original.file;
    let mut result = Ok(());
    for saving in SpaceSaving::ALL {
        let mut plan = FilePlan::of(original.clone());
        plan.mode = 0o755;
        plan.edits = saving.edits(draft.machine(), consent, &original.path, wanted);
        plan.edits.extend_from_slice(wanted);
        result = draft.put(path, plan);
        if !matches!(result, Err(EditError::HeaderPaddingTooSmall { .. })) {
            break;
        }
    }
    result
}

/// Plans the file that clients of the repaired `library` link in its place, at `path`. It has the
/// library's file name as its soname, which the clients then record.
pub fn plan_interface(
    machine: &mut Machine,
    library: &Subject,
    path: &Name,
) -> Result<WritePlan, EditError> {
    let (mut draft, file_name) = (Draft::new(machine), library.file.path.leaf());
    let soname = library.install_name();
    if library.binary.format() == Format::MachO || soname == Some(&file_name) {
        draft.link(path, file_name);
    } else {
        let mut plan = FilePlan::of(library.file.clone());
        plan.edits = vec![Edit::SetInstallName(file_name)];
        draft.put(path, plan)?;
    }
    Ok(draft.finish_unchecked())
}
