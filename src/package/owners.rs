//! Finds the package manager that owns a file. An upgrade would undo any edit to such a file.

use super::managers::manager_of;
use super::provenance;
use crate::model::{Manager, Name};
use crate::vfs::Target;

/// The package manager that owns a real path.
pub fn owner_of(target: &Target, path: &Name) -> Option<Manager> {
    manager_of(path).or_else(|| is_from_system_package(target, path).then_some(Manager::System))
}

/// On Linux, `/usr` belongs to packages, except for `/usr/local`. `/opt` has both packaged and
/// other files, so there the package database decides.
fn is_from_system_package(target: &Target, path: &Name) -> bool {
    if path.is_under("/opt") {
        return provenance::is_listed(target, path);
    }
    // Containers build in /usr/src.
    path.is_under_any(&["/usr", "/bin", "/sbin"]) && !path.is_under_any(&["/usr/local", "/usr/src"])
}
