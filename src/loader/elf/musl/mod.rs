//! musl's loader, by `ldso/dynlink.c` of 1.2.3 to 1.2.5. `docs/musl.md` has its rules.

mod answers;
mod installation;
mod message;
mod names;
mod search;
mod walk;

pub(super) use installation::{imitates_glibc, is_installed, is_interpreter_of};

use crate::model::{FileId, Version};
use crate::target::Memo;

pub struct Musl;

/// The release of each loader that has been read.
pub type Releases = Memo<FileId, Option<Version>>;
