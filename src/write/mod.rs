//! The only layer that writes files. A plan is journaled, staged beside the files that it replaces, and only then
//! renamed into place. Errors and notices are typed values, and `report` has their wording.
//!
//! No file is ever written in place: macOS caches a signature against the file itself, and kills processes that map
//! one which has been overwritten, however correct the new bytes are.

mod attributes;
mod commit;
mod dirs;
mod error;
mod hard_links;
pub mod journal;
mod locks;
#[cfg_attr(not(target_os = "macos"), path = "not_mac.rs")]
mod mac;
mod notice;
mod plain_file;
mod posix_acl;
pub mod scratch;
mod staged;
mod staging;
mod temporary_dirs;
#[cfg(test)]
mod tests;
mod undo;
mod writer;

use attributes::{Attributes, Owner};
pub use commit::commit;
use error::At;
pub use error::{TemporaryError, WriteError};
pub use journal::{Command as JournaledCommand, DecodeError, EntryId, Journal, JournaledChange};
use mac::MacAttributes;
pub use notice::{Notice, Privilege};
pub use plain_file::replace_file;
pub use undo::{Undone, undo};
pub use {journal::State as JournalState, undo::forget};
