//! Reads the directories in `/etc/ld.so.conf`. The loader never reads that file: it finds a library
//! in one of them only after `ldconfig` has added it to `ld.so.cache`.

use bstr::ByteSlice;

use crate::model::Name;
use crate::vfs::Target;

/// Limits the configuration files that are read, since `include` lines can form a cycle.
const MAX_FILES: usize = 256;
const MAX_FILE_SIZE: u64 = 64 << 10;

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
pub fn dirs_listed_in(target: &Target, conf_dir: &Name) -> Vec<Name> {
    let mut dirs = Vec::new();
    for file in target.paths_in(conf_dir) {
        let text = target.read_small(&file, MAX_FILE_SIZE).unwrap_or_default();
        let lines = text.lines().map(|line| Name::new(line.trim_ascii()));
        dirs.extend(lines.filter(Name::is_absolute));
    }
    dirs
}
