//! Guesses which files a binary may open at run time, from its imports and its strings. Each string
//! that looks like a path or a library name is sorted into one of the lists of [`Hints`].

use std::collections::BTreeSet;

use bstr::ByteSlice;
use foldhash::HashSet;

use super::templates::Template;
use crate::format::strings::possible_paths;
use crate::loader::{Anchor, Machine, Subject};
use crate::model::{Kind, Name};
use crate::package::{self, dirs};
use crate::vfs::{Case, Entry, EntryKind, Target};

/// The prefixes of the functions that open a library. Mach-O puts an underscore before each.
const OPENING_CALLS: [&str; 7] = [
    "dlopen",
    "dlmopen",
    "lt_dlopen",
    "g_module_open",
    "uv_dlopen",
    "apr_dso_load",
    "PR_LoadLibrary",
];
/// The functions with which a library finds its own path.
const LOCATING_CALLS: [&str; 4] = [
    "dladdr",
    "dl_iterate_phdr",
    "dlinfo",
    "_dyld_get_image_name",
];
/// The functions with which a program finds its own path.
const PROGRAM_LOCATING_CALLS: [&str; 7] = [
    "readlink",
    "realpath",
    "__readlink_chk",
    "__realpath_chk",
    "canonicalize_file_name",
    "_NSGetExecutablePath",
    "proc_pidpath",
];
/// What a string may have in front of a path that is relative to the binary.
const OWN_DIR_PREFIXES: [&str; 5] = ["@rpath/", "@loader_path/", "$ORIGIN/", "%s/", "/"];
/// Directories that belong to whichever machine runs the program.
const MACHINE_DIRS: [&str; 11] = [
    "/dev",
    "/proc",
    "/sys",
    "/run",
    "/var",
    "/etc",
    "/System",
    "/Library",
    "/private/var",
    "/private/etc",
    "/usr/include",
];
/// Directory names that are no sign of a plug-in or of needed data: every machine has its own, or
/// programs work without them.
const COMMON_DIRS: [&str; 12] = [
    "bin", "sbin", "lib", "share", "include", "locale", "zoneinfo", "terminfo", "fonts", "icons",
    "man", "doc",
];
/// How many entries are examined when a directory tree is searched for a plug-in.
const MAX_ENTRIES: usize = 4_000;
/// A shorter word could be part of a name by chance.
pub const MIN_NAME_LENGTH: usize = 3;

/// The strings of one binary, by what they may refer to.
#[derive(Default)]
pub struct Hints {
    pub opens_libraries: bool,
    /// The file names of libraries that it does not link.
    pub library_names: Vec<Name>,
    /// File names of libraries with `printf` placeholders in them.
    pub templates: Vec<Template>,
    /// Paths in a subdirectory of an rpath: `plugins/m.so` for `@rpath/plugins/m.so`.
    pub below_rpaths: Vec<Name>,
    /// The expansions of strings that start with `$ORIGIN` or `@loader_path`, if they exist.
    pub anchored: Vec<Name>,
    /// Absolute paths that exist.
    pub absolute: Vec<Name>,
    /// The other strings that start with a slash. The binary may have been built for another
    /// prefix.
    pub absent: Vec<Name>,
    /// Relative paths that exist in the binary's directory, if the binary can find that directory.
    pub relative: Vec<Name>,
    /// The directories next to the binary that a string names, whole or as a template: `m-1.2` for
    /// `%s/m-%d.%d`.
    pub named_dirs: BTreeSet<Name>,
}

/// Whether a binary imports one of the calls that open a library.
pub fn opens_libraries(machine: &Machine, file: &Subject) -> bool {
    machine.imports_any(file, &OPENING_CALLS)
}

/// Whether a binary imports a function that can give the path of the running program.
pub fn locates_program(machine: &Machine, file: &Subject) -> bool {
    machine.imports_any(file, &PROGRAM_LOCATING_CALLS)
}

impl Hints {
    /// `origin` is the directory that `file` was opened in, and `lib` is what `$LIB` expands to.
    pub fn of(machine: &Machine, file: &Subject, origin: &Name, lib: &Name) -> Self {
        let (target, image) = (&machine.target, &file.binary.images[0]);
        let strings = target
            .open(&file.file)
            .and_then(|source| possible_paths(&*source, image));
        let mut strings = strings.unwrap_or_default();
        let mut seen = HashSet::default();
        strings.retain(|text| seen.insert(text.clone()));
        let mut hints = Self {
            opens_libraries: opens_libraries(machine, file),
            ..Self::default()
        };
        let locates_itself = machine.imports_any(file, &LOCATING_CALLS)
            || seen.contains(&Name::from("/proc/self/maps"))
            || (image.kind == Kind::Executable && locates_program(machine, file));
        let neighbors: BTreeSet<Name> = if locates_itself || hints.opens_libraries {
            target.paths_in(origin).iter().map(Name::leaf).collect()
        } else {
            BTreeSet::new()
        };
        let linked: HashSet<Name> = image
            .dependencies
            .iter()
            .map(|one| &one.name)
            .chain(&image.install_name)
            .chain([&file.file.path])
            .map(Name::leaf)
            .collect();
        let interpreter = image.elf().and_then(|elf| elf.interpreter.as_ref());
        for mut text in strings.into_iter().filter(|text| Some(text) != interpreter) {
            // The loader expands `$LIB` in paths that a program opens, or preloads into another.
            let is_for_loader = !lib.is_empty() && text.contains_str("/$LIB/");
            if is_for_loader {
                text = Name::new(text.replace("$LIB", lib));
            }
            match distinctive_path(&text) {
                Some(path) if target.lookup(&path, Case::Exact).is_ok() => {
                    // Build tools record the paths of linked libraries, which is no sign of
                    // `dlopen`.
                    let may_be_opened =
                        hints.opens_libraries && path.leaf() != file.file.path.leaf();
                    if may_be_opened || !linked.contains(&path.leaf()) || is_dir(target, &path) {
                        hints.absolute.push(path);
                    }
                    continue;
                }
                _ if (hints.opens_libraries || is_for_loader) && text.is_absolute() => {
                    hints.absent.push(text.clone())
                }
                _ => {}
            }
            if hints.opens_libraries {
                hints.add_anchored(target, file, origin, &text);
            }
            let relative = OWN_DIR_PREFIXES
                .iter()
                .find_map(|prefix| text.strip_prefix(prefix.as_bytes()));
            let relative = relative.unwrap_or(&text).trim_end_with(|last| last == '/');
            if hints.opens_libraries {
                hints.templates.extend(Template::of(relative));
            }
            if !relative.contains(&b'/') && is_named_as_library(relative) {
                if hints.opens_libraries && !linked.contains(relative) {
                    hints.library_names.push(Name::new(relative));
                }
            } else if locates_itself
                && may_be_beside(&neighbors, relative)
                && target.entry(&origin.join(relative).normalized()).is_ok()
            {
                hints.relative.push(Name::new(relative));
            } else if hints.opens_libraries {
                let named = matching_entries(&neighbors, relative).map(|name| origin.join(name));
                hints
                    .named_dirs
                    .extend(named.filter(|path| is_dir(target, path)));
            }
        }
        hints
    }

    /// Records a string that starts with `@rpath`, `@loader_path` or `$ORIGIN`.
    fn add_anchored(&mut self, target: &Target, file: &Subject, origin: &Name, text: &Name) {
        match file.loader().anchor(text) {
            Anchor::Rpaths => {
                if let Some(tail) = file.loader().rpath_tail(text)
                    && tail.contains(&b'/')
                {
                    self.below_rpaths.push(before_placeholder(&Name::new(tail)));
                }
            }
            Anchor::OwnDir(relative) => {
                let path = origin.join(relative.trim_start_with(|first| first == '/'));
                let path = before_placeholder(&path).normalized();
                if !origin.is_under(&path) && target.entry(&path).is_ok() {
                    self.anchored.push(path);
                }
            }
            _ => {}
        }
    }
}

/// The part of an absolute path before its first placeholder: `/opt/app/plugins` for
/// `/opt/app/plugins/%s.so`. `None` if the path is so generic that any program might contain it.
pub fn distinctive_path(text: &Name) -> Option<Name> {
    if !text.is_absolute() {
        return None;
    }
    let path = before_placeholder(text).normalized();
    let is_distinctive = path.components().count() > 1
        && !dirs::is_catch_all_dir(&path)
        && !package::is_default_library_dir(&path)
        && !MACHINE_DIRS.iter().any(|top| path.is_under(top))
        && !is_common_dir(&path)
        && !matches!(&*path.parent().leaf(), b"bin" | b"sbin");
    is_distinctive.then_some(path)
}

/// The directory `entries` that match the first component of `relative`, which may have a
/// placeholder.
fn matching_entries<'a>(
    entries: &'a BTreeSet<Name>,
    relative: &[u8],
) -> impl Iterator<Item = &'a Name> {
    let first = relative.split_str("/").next().unwrap_or_default();
    let placeholder = first.find_byte(b'%');
    let start = Name::new(&first[..placeholder.unwrap_or(first.len())]);
    let is_distinctive = start.len() >= MIN_NAME_LENGTH && !is_common_dir(&start);
    entries.range(start.clone()..).take_while(move |entry| {
        is_distinctive && (**entry == start || (placeholder.is_some() && entry.starts_with(&start)))
    })
}

/// The whole components before the first `%` or `*`: `a/b` for `a/b/m-%d.so`.
fn before_placeholder(path: &Name) -> Name {
    let Some(placeholder) = path.find_byteset(b"%*") else {
        return path.clone();
    };
    Name::new(&path[..path[..placeholder].rfind_byte(b'/').unwrap_or(0)])
}

fn is_common_dir(path: &Name) -> bool {
    COMMON_DIRS.iter().any(|name| path.leaf() == *name)
}

/// Whether a relative path starts with one of the binary's `neighbors`, or with `..` and then a
/// name.
fn may_be_beside(neighbors: &BTreeSet<Name>, relative: &[u8]) -> bool {
    let mut parts = relative.split_str("/").filter(|part| *part != b".");
    let is_there = match parts.next() {
        Some(b"..") => parts.any(|part| !matches!(part, b".." | b"")),
        Some(first) => neighbors.contains(&Name::new(first)),
        None => false,
    };
    is_there && !is_common_dir(&Name::new(relative))
}

/// Whether a file name is like `libz.so.1`, `libz.dylib` or `addon.node`. A template such as
/// `lib%s.so` does not count.
pub fn is_named_as_library(leaf: &[u8]) -> bool {
    let versioned = leaf.rsplit_once_str(".so.");
    let stem = match versioned {
        Some((stem, version)) if version.first().is_some_and(u8::is_ascii_digit) => Some(stem),
        _ => [".so", ".dylib", ".bundle", ".node"]
            .iter()
            .find_map(|ending| leaf.strip_suffix(ending.as_bytes())),
    };
    stem.is_some_and(|stem| !stem.is_empty() && !stem.contains(&b'%'))
}

/// Whether a path is a library, or a directory with a library in it or below it.
pub fn has_library(target: &Target, path: &Name) -> bool {
    find_library(target, path, |_| true).is_some()
}

/// The first library at or below `path` for which `is_match` holds.
pub fn find_library(
    target: &Target,
    path: &Name,
    is_match: impl Fn(&Name) -> bool,
) -> Option<Name> {
    let Some(top) = target.dir(path) else {
        return (is_named_as_library(&path.leaf()) && is_match(path)).then(|| path.clone());
    };
    target
        .walk(&top)
        .take(MAX_ENTRIES)
        .filter(|entry| entry.kind != EntryKind::Dir && is_named_as_library(&entry.name))
        .map(|entry| entry.path())
        .find(is_match)
}

/// Whether the binary at `path` links `library`.
pub fn links_against(machine: &Machine, path: &Name, library: &Subject) -> bool {
    let (Ok(client), Some(name)) = (machine.subject(path), library.install_name()) else {
        return false;
    };
    client.binary.images[0]
        .dependencies
        .iter()
        .any(|one| one.name == *name)
}

pub fn is_dir(target: &Target, path: &Name) -> bool {
    target.entry(path) == Ok(Entry::Dir)
}
