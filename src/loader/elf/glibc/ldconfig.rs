//! Looks up libraries in `ld.so.cache`, and reads the directories in `/etc/ld.so.conf`. The loader
//! never reads that file: it finds a library there only after `ldconfig` has added it to the cache.

use bstr::ByteSlice;

use super::policy;
use super::walk::GlibcWalk;
use crate::loader::elf::files::Resident;
use crate::model::Name;
use crate::vfs::{Case, LookupError, Target};

/// Limits the configuration files that are read, since `include` lines can form a cycle.
const MAX_FILES: usize = 256;
const MAX_FILE_SIZE: u64 = 64 << 10;

/// The best path for this processor in `ld.so.cache`. If it fails, the loader tries no other.
pub fn cache_entry(walk: &GlibcWalk, name: &Name) -> Option<Name> {
    let (glibc, arch) = (walk.state.glibc, walk.abi.arch);
    let cache = glibc.cache(walk.machine, walk.abi.big_endian)?;
    let ranked = cache.entries(name).filter_map(|entry| {
        // A lower rank is better. An entry in a subdirectory such as `glibc-hwcaps/x86-64-v3` is
        // dropped if this processor does not search it, and any other entry comes last.
        let rank = if entry.needs_hwcaps {
            let (dir, mut subdirs) = (entry.path.parent(), glibc.hwcaps_subdirs.iter());
            subdirs.position(|subdir| dir.before(subdir).is_some())?
        } else {
            glibc.hwcaps_subdirs.len()
        };
        let is_for_abi = policy::cache_flags_match(arch, entry.flags)
            .unwrap_or_else(|| Resident::at(walk.machine, &entry.path, arch).is_some());
        is_for_abi.then_some((rank, entry.path))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, path)| path)
}

/// The path that `ld.so.cache` will have for `name` once the package that is being checked has been
/// installed and `ldconfig` has run.
pub fn future_cache_entry(walk: &GlibcWalk, name: &Name) -> Option<Name> {
    let target = &walk.machine.target;
    let package = walk.process.installed_package.as_ref()?;
    let dirs = [
        dirs_listed_in(target, &package.join("etc/ld.so.conf.d")),
        configured_dirs(target),
        walk.state.glibc.default_dirs.clone(),
    ];
    let mut paths = dirs.iter().flatten().map(|dir| dir.join(name));
    paths.find(|path| {
        let found = target.lookup(&Name::concat(&[package, path]), Case::Exact);
        !matches!(found, Err(LookupError::Absent))
    })
}

/// The real paths of the directories in `/etc/ld.so.conf` and in the files that it includes.
pub fn configured_dirs(target: &Target) -> Vec<Name> {
    let (mut files, mut dirs) = (vec![Name::from("/etc/ld.so.conf")], Vec::new());
    for index in 0..MAX_FILES {
        let Some(file) = files.get(index).cloned() else {
            break;
        };
        let text = target.read_small(&file, MAX_FILE_SIZE).unwrap_or_default();
        for line in text.lines() {
            // A line is a directory, or a pattern such as `include /etc/ld.so.conf.d/*.conf`.
            let line = line.split_str("#").next().unwrap_or_default().trim_ascii();
            match line.strip_prefix(b"include ") {
                Some(pattern) if files.len() < MAX_FILES => {
                    files.extend(included_files(target, &file, pattern.trim_ascii()))
                }
                None if line.starts_with(b"/") => dirs.extend(target.dir(&Name::new(line))),
                _ => {}
            }
        }
    }
    dirs.sort();
    dirs.dedup();
    dirs
}

/// The files that match an `include` pattern in the file `from`. Wildcards are supported only in
/// the last component.
fn included_files(target: &Target, from: &Name, pattern: &[u8]) -> Vec<Name> {
    let pattern = if pattern.starts_with(b"/") {
        Name::new(pattern)
    } else {
        from.parent().join(pattern)
    };
    let glob = glob::Pattern::new(&pattern.leaf().to_text());
    let (Some(dir), Ok(glob)) = (target.dir(&pattern.parent()), glob) else {
        return Vec::new();
    };
    let mut paths = target.paths_in(&dir);
    paths.retain(|path| glob.matches(&path.leaf().to_text()));
    paths
}

/// The directories that are listed in the files of `conf_dir`, a package's `ld.so.conf.d`.
fn dirs_listed_in(target: &Target, conf_dir: &Name) -> Vec<Name> {
    let mut dirs = Vec::new();
    for file in target.paths_in(conf_dir) {
        let text = target.read_small(&file, MAX_FILE_SIZE).unwrap_or_default();
        let lines = text.lines().map(|line| Name::new(line.trim_ascii()));
        dirs.extend(lines.filter(Name::is_absolute));
    }
    dirs
}
