//! The rules that are specific to musl's loader, following `ldso/dynlink.c` of musl 1.2.3 to 1.2.5.
//! See `docs/linux-rules.md`.

mod installation;
mod message;
mod names;
mod search;
mod walk;

pub(super) use installation::{has_gcompat_for, is_installed, is_interpreter_of};
pub(super) use message::{failure_message, logged_message};
pub(super) use names::{is_glibc_only, is_reserved};
pub use search::entry_with_unknown_token;
pub(super) use search::expand_origin;
pub(super) use walk::load;
