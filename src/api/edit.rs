//! [`edit`], the library's counterpart of `install_name_tool`.

use std::ffi::OsString;
use std::path::Path;

use super::{Receipt, in_private_thread_pool};
use crate::model::Name;
use crate::ops::edit::{Flag, Request};
use crate::ops::{self, Error, Options, Problem};
use crate::report::words::{editing, plans};

/// One change for [`edit`]. Names refer to the original file, whatever the other edits do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Edit {
    /// Sets a library's install name or soname, like `-id`.
    SetInstallName(OsString),
    /// Changes the name of a dependency, like `-change`.
    ChangeDependency {
        /// The current name.
        old: OsString,
        /// The new name.
        new: OsString,
    },
    /// Changes an rpath and keeps its position in the search order, like `-rpath`.
    ChangeRpath {
        /// The current rpath.
        old: OsString,
        /// The new rpath.
        new: OsString,
    },
    /// Adds an rpath after the existing ones, like `-add_rpath`.
    AddRpath(OsString),
    /// Deletes an rpath, like `-delete_rpath`.
    DeleteRpath(OsString),
}

/// Edits a Mach-O or ELF file and **writes it immediately**, without simulating a load. Like
/// `dyldoc edit`.
///
/// The options that apply are `output`, `resign`, `no_journal` and `state_dir`. Warnings, such as
/// for a dependency that the file does not have, are in [`Receipt::notes`].
///
/// # Errors
///
/// Fails if there is nothing to do, if two edits conflict, or if the file cannot be read, edited
/// or written. The file is then unchanged.
///
/// # Examples
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let copy = dir.path().join("client");
/// use dyldoc::{Edit, Options};
///
/// let mut options = Options::default();
/// options.output = Some(copy.clone());
/// options.no_journal = true;
/// dyldoc::edit("fixtures-macho/universal/client", [Edit::AddRpath("/opt/lib".into())], &options)?;
///
/// let binary = dyldoc::show(copy, &options)?;
/// assert!(binary.slices().all(|slice| slice.rpaths().any(|rpath| rpath == "/opt/lib")));
/// # Ok::<(), dyldoc::Error>(())
/// ```
pub fn edit(
    path: impl AsRef<Path>,
    edits: impl IntoIterator<Item = Edit>,
    options: &Options,
) -> Result<Receipt, Error> {
    let mut request = Request::default();
    request.resign = options.resign;
    for edit in edits {
        if let Err(conflict) = request.add(edit.into_flag()) {
            return Problem::BadEdits(conflict.to_string()).fail();
        }
    }
    if request.is_empty() {
        return Problem::BadEdits("no edits were given".into()).fail();
    }
    let path = Name::from_os(path.as_ref());
    let result = in_private_thread_pool(|| ops::edit::edit(&path, &request, options))?;
    let warnings = result.warnings.iter();
    let warnings = warnings.map(|warning| editing::warning(warning, &path));
    let remarks = result.committed.remarks.iter().map(plans::remark);
    let notes: Vec<String> = warnings.chain(remarks).collect();
    let lines = notes.iter().map(|note| format!("warning: {note}\n"));
    Ok(Receipt {
        paths: Vec::from_iter(result.written),
        text: lines.collect(),
        notes,
        can_be_undone: result.committed.entry.is_some(),
    })
}

impl Edit {
    fn into_flag(self) -> Flag {
        match self {
            Self::SetInstallName(name) => Flag::Id(Name::from_os(name)),
            Self::ChangeDependency { old, new } => Flag::Change {
                old: Name::from_os(old),
                new: Name::from_os(new),
            },
            Self::ChangeRpath { old, new } => Flag::Rpath {
                old: Name::from_os(old),
                new: Name::from_os(new),
            },
            Self::AddRpath(rpath) => Flag::AddRpath(Name::from_os(rpath)),
            Self::DeleteRpath(rpath) => Flag::DeleteRpath(Name::from_os(rpath)),
        }
    }
}
