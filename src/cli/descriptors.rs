//! Raises this process's limit on open files.

use rustix::process::{Resource, getrlimit, setrlimit};

/// macOS reports no hard limit but may reject a soft limit above `OPEN_MAX`. The Linux value is the
/// default of `fs.nr_open`.
const MAX_OPEN_FILES: u64 = if cfg!(target_os = "macos") {
    10240
} else {
    1 << 20
};

/// Raises the soft limit as far as possible, because a write keeps a descriptor open for each
/// directory that it locks, and the default on macOS is only 256. If this fails, fewer directories
/// are locked.
///
/// `run` must not call it, because its child would inherit the limit.
pub fn allow_many_open_files() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(wanted);
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
