//! What a binary's imports and strings say about the files that it may open at run time. None of it is certain.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use foldhash::HashSet;

use super::templates::Template;
use crate::format::strings::possible_paths;
use crate::loader::{Anchor, Machine, Subject};
use crate::model::{Kind, Name};
use crate::package::{self, dirs};
use crate::vfs::{Case, Entry, EntryKind, Target};

/// The calls that open a library, by how their names start. Mach-O puts an underscore before each.
const OPENING_CALLS: [&str; 7] = [
    "dlopen",
    "dlmopen",
    "lt_dlopen",
    "g_module_open",
    "uv_dlopen",
    "apr_dso_load",
    "PR_LoadLibrary",
];
/// The calls with which a library finds out where it lies.
const LOCATING_CALLS: [&str; 4] = [
    "dladdr",
    "dl_iterate_phdr",
    "dlinfo",
    "_dyld_get_image_name",
];
/// The calls with which a program finds out where it lies.
const PROGRAM_LOCATING_CALLS: [&str; 7] = [
    "readlink",
    "realpath",
    "__readlink_chk",
    "__realpath_chk",
    "canonicalize_file_name",
    "_NSGetExecutablePath",
    "proc_pidpath",
];
/// What a program puts before a relative path.
const OWN_DIR_PREFIXES: [&str; 5] = ["@rpath/", "@loader_path/", "$ORIGIN/", "%s/", "/"];
/// They belong to the machine that runs the program, whichever that is.
const MACHINES_OWN: [&str; 11] = [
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
/// Every machine has its own, or a program does without them.
const COMMON_DIRS: [&str; 12] = [
    "bin", "sbin", "lib", "share", "include", "locale", "zoneinfo", "terminfo", "fonts", "icons",
    "man", "doc",
];
/// How many entries of a directory, and of those below it, are looked at for a plug-in.
const MAX_ENTRIES: usize = 4_000;
/// A shorter word is part of a name by chance.
pub const MIN_NAME_LENGTH: usize = 3;

#[derive(Default)]
pub struct Hints {
    pub opens_libraries: bool,
    /// The file names of libraries that it does not link.
    pub library_names: Vec<Name>,
    /// The file names of libraries with placeholders in them.
    pub templates: Vec<Template>,
    /// What it asks its rpaths for, in a directory below them: `plugins/m.so` for `@rpath/plugins/m.so`.
    pub below_rpaths: Vec<Name>,
    /// The paths that start with the loader's token for its own directory, and that exist.
    pub anchored: Vec<Name>,
    /// The absolute paths that it holds, and that exist.
    pub absolute: Vec<Name>,
    /// Its other strings that start as an absolute path does. It may have been built for another place.
    pub absent: Vec<Name>,
    /// The paths that it may append to its own directory, and that exist there.
    pub relative: Vec<Name>,
    /// The directories beside it whose names it holds, whole or as a template: `m-1.2` for `%s/m-%d.%d`.
    pub named_dirs: BTreeSet<Name>,
}

/// Whether a binary imports one of the calls that open a library.
pub fn opens_libraries(machine: &Machine, file: &Subject) -> bool {
    machine.imports_any(file, &OPENING_CALLS)
}

/// Whether a binary imports one of the calls that tell where the running program lies.
pub fn locates_program(machine: &Machine, file: &Subject) -> bool {
    machine.imports_any(file, &PROGRAM_LOCATING_CALLS)
}

impl Hints {
    /// `origin` is the directory that it was opened in, and `lib` is what `$LIB` stands for.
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
            || image.kind == Kind::Executable && locates_program(machine, file);
        let neighbors: BTreeSet<Name> = if locates_itself || hints.opens_libraries {
            target.paths_in(origin).iter().map(Name::leaf).collect()
        } else {
            BTreeSet::new()
        };
        let linked: HashSet<Name> = (image.dependencies.iter().map(|one| &one.name))
            .chain(&image.install_name)
            .chain([&file.file.path])
            .map(Name::leaf)
            .collect();
        let interpreter = image.elf().and_then(|elf| elf.interpreter.as_ref());
        for mut text in strings.into_iter().filter(|text| Some(text) != interpreter) {
            // The loader expands it in what a program opens, or preloads into another.
            let is_for_loader = !lib.is_empty() && text.contains_str("/$LIB/");
            if is_for_loader {
                text = Name::new(text.replace("$LIB", lib));
            }
            match telling_path(&text) {
                Some(path) if target.lookup(&path, Case::Exact).is_ok() => {
                    // Build tools record the paths of what a file links.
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
            match file.loader().anchor(&text) {
                _ if !hints.opens_libraries => {}
                Anchor::Rpaths => {
                    let tail = file
                        .loader()
                        .rpath_tail(&text)
                        .filter(|tail| tail.contains(&b'/'));
                    hints
                        .below_rpaths
                        .extend(tail.map(|tail| before_placeholder(&Name::new(tail))));
                }
                Anchor::OwnDir(way) => {
                    let path =
                        before_placeholder(&origin.join(way.trim_start_with(|first| first == '/')))
                            .normalized();
                    if !origin.is_under(&path) && target.entry(&path).is_ok() {
                        hints.anchored.push(path);
                    }
                }
                _ => {}
            }
            let way = OWN_DIR_PREFIXES
                .iter()
                .find_map(|prefix| text.strip_prefix(prefix.as_bytes()));
            let way = way.unwrap_or(&text).trim_end_with(|last| last == '/');
            if hints.opens_libraries {
                hints.templates.extend(Template::of(way));
            }
            if !way.contains(&b'/') && is_named_as_library(way) {
                if hints.opens_libraries && !linked.contains(way) {
                    hints.library_names.push(Name::new(way));
                }
            } else if locates_itself
                && may_be_beside(&neighbors, way)
                && target.entry(&origin.join(way).normalized()).is_ok()
            {
                hints.relative.push(Name::new(way));
            } else if hints.opens_libraries {
                let named = named_by(&neighbors, way).map(|name| origin.join(name));
                (hints.named_dirs).extend(named.filter(|path| is_dir(target, path)));
            }
        }
        hints
    }
}

/// An absolute path up to the first placeholder in it, unless any program might hold that path.
pub fn telling_path(text: &Name) -> Option<Name> {
    if !text.is_absolute() {
        return None;
    }
    let path = before_placeholder(text).normalized();
    let is_telling = path.components().count() > 1
        && !dirs::holds_unrelated_things(&path)
        && !package::is_default_library_dir(&path)
        && !MACHINES_OWN.iter().any(|top| path.is_under(top))
        && !is_common(&path)
        && !matches!(&*path.parent().leaf(), b"bin" | b"sbin");
    is_telling.then_some(path)
}

/// The entries that the first component of `way` stands for.
fn named_by<'a>(entries: &'a BTreeSet<Name>, way: &[u8]) -> impl Iterator<Item = &'a Name> {
    let first = way.split_str("/").next().unwrap_or_default();
    let placeholder = first.find_byte(b'%');
    let start = Name::new(&first[..placeholder.unwrap_or(first.len())]);
    let is_telling = start.len() >= MIN_NAME_LENGTH && !is_common(&start);
    entries.range(start.clone()..).take_while(move |entry| {
        is_telling && (**entry == start || placeholder.is_some() && entry.starts_with(&start))
    })
}

/// The whole components before the first placeholder.
fn before_placeholder(path: &Name) -> Name {
    let Some(placeholder) = path.find_byteset(b"%*") else {
        return path.clone();
    };
    Name::new(&path[..path[..placeholder].rfind_byte(b'/').unwrap_or(0)])
}

fn is_common(path: &Name) -> bool {
    COMMON_DIRS.iter().any(|name| path.leaf() == *name)
}

fn may_be_beside(neighbors: &BTreeSet<Name>, way: &[u8]) -> bool {
    let mut parts = way.split_str("/").filter(|part| *part != b".");
    let is_there = match parts.next() {
        Some(b"..") => parts.any(|part| !matches!(part, b".." | b"")),
        Some(first) => neighbors.contains(&Name::new(first)),
        None => false,
    };
    is_there && !is_common(&Name::new(way))
}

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

/// The nearest library at or below a path that passes a test.
pub fn find_library(
    target: &Target,
    path: &Name,
    is_meant: impl Fn(&Name) -> bool,
) -> Option<Name> {
    let Some(top) = target.dir(path) else {
        return (is_named_as_library(&path.leaf()) && is_meant(path)).then(|| path.clone());
    };
    target
        .walk(&top)
        .take(MAX_ENTRIES)
        .filter(|entry| entry.kind != EntryKind::Dir && is_named_as_library(&entry.name))
        .map(|entry| entry.path())
        .find(is_meant)
}

/// Whether the binary at `path` links `library`.
pub fn links(machine: &Machine, path: &Name, library: &Subject) -> bool {
    let (Ok(client), Some(name)) = (machine.subject(path), library.install_name()) else {
        return false;
    };
    (client.binary.images[0].dependencies.iter()).any(|one| one.name == *name)
}

pub fn is_dir(target: &Target, path: &Name) -> bool {
    target.entry(path) == Ok(Entry::Dir)
}
