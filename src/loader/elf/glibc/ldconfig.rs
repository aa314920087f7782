//! The directories of `/etc/ld.so.conf`. The loader never reads that file: a library there counts once `ldconfig` has run.

use bstr::ByteSlice;

use crate::model::Name;
use crate::vfs::Target;

const MAX_FILES: usize = 256;

/// The real paths of the directories that it lists, also through `include`.
pub fn configured_dirs(target: &Target) -> Vec<Name> {
    let (mut files, mut dirs) = (vec![Name::from("/etc/ld.so.conf")], Vec::new());
    for index in 0..MAX_FILES {
        let Some(file) = files.get(index).cloned() else {
            break;
        };
        let text = target.read_small(&file, 1 << 16).unwrap_or_default();
        for line in text
            .lines()
            .filter_map(|line| line.split_str("#").next())
            .map(<[u8]>::trim_ascii)
        {
            match line.strip_prefix(b"include ") {
                Some(pattern) if files.len() < MAX_FILES => {
                    files.extend(included(target, &file, pattern.trim_ascii()))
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

/// Only the last component of the pattern may hold wildcards.
fn included(target: &Target, from: &Name, pattern: &[u8]) -> Vec<Name> {
    let pattern = if pattern.starts_with(b"/") {
        Name::new(pattern)
    } else {
        from.parent().join(pattern)
    };
    let (Some(dir), Ok(glob)) = (
        target.dir(&pattern.parent()),
        glob::Pattern::new(&pattern.leaf().to_text()),
    ) else {
        return Vec::new();
    };
    let entries = target.list(&dir).unwrap_or_default();
    let names = entries.iter().map(|(name, _)| name);
    names
        .filter(|name| glob.matches(&name.to_text()))
        .map(|name| dir.join(name))
        .collect()
}

/// The directories that the files of a package's `ld.so.conf.d` name.
pub fn listed_in(target: &Target, dir: &Name) -> Vec<Name> {
    let texts = target
        .paths_in(dir)
        .into_iter()
        .filter_map(|file| target.read_small(&file, 1 << 16));
    let lines = texts.flat_map(|text| {
        Vec::from_iter(
            text.split(|&byte| byte == b'\n')
                .map(|line| Name::new(line.trim_ascii())),
        )
    });
    lines.filter(Name::is_absolute).collect()
}
