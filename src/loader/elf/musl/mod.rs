//! musl's loader, by `ldso/dynlink.c` of 1.2.3 to 1.2.5. `docs/linux-rules.md` has its rules.

mod installation;
mod interface;
mod message;
mod names;
mod search;
mod walk;

pub(super) use installation::{imitates_glibc, is_installed, is_interpreter_of};
pub use search::voiding_entry;

use crate::model::{FileId, Version};
use crate::vfs::Memo;

pub struct Musl;

/// The release of each loader that has been read.
pub type Releases = Memo<FileId, Option<Version>>;
