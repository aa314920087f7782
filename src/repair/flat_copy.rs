//! Plans copies of binaries, side by side in one directory, that refer to each other by file name.
//!
//! This is the first half of a repair for Bazel, which fixes the names of an action's outputs
//! before it runs. A vendor's `libfoo.so` is usually asked for as `libfoo.so.1`, and no file of
//! that name can be added. So the names inside the files change instead. `fix --portable` then
//! repairs the rest, and verifies the result.

use super::draft::FilePlan;
use super::header_space::SpaceSaving;
use super::{Consent, Draft, WritePlan};
use crate::loader::{Machine, Subject};
use crate::model::{Edit, EditError, Kind, Name};

/// A binary, and the file name under which it will be loaded.
pub struct NamedFile {
    pub original: Subject,
    pub file_name: Name,
}

impl NamedFile {
    fn install_name(&self) -> Option<&Name> {
        self.original.binary.images[0].install_name.as_ref()
    }

    /// Whether the dependency `name` of some other file means this library.
    fn is_meant_by(&self, name: &Name) -> bool {
        let mut leaves = self.install_name().map(Name::leaf).into_iter();
        let has_same_leaf = name.leaf() == self.file_name || leaves.any(|it| it == name.leaf());
        // A vendor may have its own build of a library that the system has too.
        self.install_name() == Some(name)
            || (has_same_leaf && !self.original.loader().is_system(name))
    }
}

/// Plans a copy in `dir` of each of `files`, the first of which is the one that clients link.
/// The files at the paths `data` are copied as they are. `elsewhere` are libraries that the copies
/// may need, but that are not copied. On failure, returns the file that cannot be copied.
pub fn plan(
    machine: &mut Machine,
    consent: &Consent,
    dir: &Name,
    files: &[NamedFile],
    data: &[Name],
    elsewhere: &[NamedFile],
) -> Result<WritePlan, (Name, EditError)> {
    let mut draft = Draft::new(machine);
    for (index, file) in files.iter().enumerate() {
        let mut wanted = renamed_dependencies(index, files, elsewhere);
        let name = file.original.loader().rpath_name_for(&file.file_name);
        if index == 0
            && file.original.binary.kind() == Kind::Library
            && file.install_name() != Some(&name)
        {
            wanted.push(Edit::SetInstallName(name));
        }
        let copied = put(
            &mut draft,
            consent,
            file,
            &dir.join(&file.file_name),
            &wanted,
        );
        copied.map_err(|error| (file.file_name.clone(), error))?;
    }
    for path in data {
        if let Some(plan) = draft.plan_of(path) {
            let copied = draft.put(&dir.join(path.leaf()), plan);
            copied.map_err(|error| (path.leaf(), error))?;
        }
    }
    Ok(draft.finish_unchecked())
}

/// The edits that make `files[index]` ask for each library by the name that it will have.
fn renamed_dependencies(index: usize, files: &[NamedFile], elsewhere: &[NamedFile]) -> Vec<Edit> {
    let client = &files[index].original;
    let mut edits = Vec::new();
    for old in client
        .binary
        .images
        .iter()
        .flat_map(|it| it.dependency_names())
    {
        // Clients link these, so any other file of the same library would be a second copy.
        let mut linked = files[..index.min(1)].iter().chain(elsewhere);
        let mut beside = files[1..]
            .iter()
            .filter(|it| it.file_name != files[index].file_name);
        let library = match linked.find(|it| it.is_meant_by(old)) {
            Some(library) => Some(library),
            // `fix --portable` has more ways to reach this one, should the header be full.
            None if files.iter().any(|it| it.file_name == old.leaf()) => None,
            None => beside.find(|it| it.is_meant_by(old)),
        };
        if let Some(library) = library {
            let (old, new) = (
                old.clone(),
                client.loader().rpath_name_for(&library.file_name),
            );
            if old != new {
                edits.push(Edit::ChangeDependency { old, new });
            }
        }
    }
    edits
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
