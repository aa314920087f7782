//! The only layer that writes files. It commits a plan as a transaction, and can undo it later.
//!
//! [`commit`] works in five phases:
//!
//! 1. **Lock** the affected directories against other dyldoc processes (`locks`).
//! 2. **Prepare** one step for each path, and check that the path has not changed since planning
//!    (`prepare`).
//! 3. **Journal** the data needed to reverse the steps, and sync it to disk (`journal`).
//! 4. **Stage** each new file under a temporary name, sync it and verify it (`new_file`).
//! 5. **Install** the staged files by renaming them. If a step fails, the earlier ones are rolled
//!    back (`transaction`).
//!
//! [`undo`] turns a journal entry into steps, and runs them through phases 4 and 5.
//!
//! No file is ever written in place. macOS caches a code signature by vnode, and kills a process
//! that maps an overwritten file even if the new bytes are correctly signed.
//!
//! Errors and warnings are typed values, which `report` turns into text. Paths are local paths,
//! that is, paths on the machine that runs dyldoc and not inside the target.

mod attributes;
mod commit;
mod dirs;
mod error;
mod hard_links;
mod hashing;
pub mod journal;
mod locks;
#[cfg_attr(not(target_os = "macos"), path = "not_mac.rs")]
mod mac;
mod new_file;
mod plain_file;
mod posix_acl;
mod prepare;
pub mod scratch;
mod staged;
mod staging_dirs;
mod temporary;
#[cfg(test)]
mod tests;
mod transaction;
mod undo;
mod warning;

use attributes::{Attributes, Owner};
pub use commit::commit;
use error::ErrorAtPath;
pub use error::{TempFileError, WriteError};
pub use journal::{DecodeError, EntryId, Journal, JournaledChange, JournaledCommand};
use mac::MacAttributes;
pub use plain_file::replace_file;
pub use undo::{Undone, forget, undo};
pub use warning::{Privilege, WriteWarning};
