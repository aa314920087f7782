//! Raising this process's limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS reports no hard limit, and yet may refuse a soft limit above its `OPEN_MAX`. The other is Linux's default
/// `fs.nr_open`.
const MOST_OPEN_FILES: u64 = if cfg!(target_os = "macos") {
    10240
} else {
    1 << 20
};

/// Raises the soft limit as far as is allowed, because a write keeps a descriptor open for each directory that it locks.
/// A Mac starts with 256. If this fails, fewer directories are locked.
///
/// `run` must not call it, because its child would inherit the limit.
pub fn allow_many_open_files() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(MOST_OPEN_FILES);
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted),
                ..limit
            },
        );
    }
}
