//! Guesses which files a binary may open at run time, from its imports and its strings. Each string
//! that looks like a path or a library name is sorted into one of the lists of [`Hints`].

use std::collections::BTreeSet;

use bstr::ByteSlice;
use foldhash::HashSet;

use super::calls;
use super::libraries::{MIN_NAME_LENGTH, is_dir, is_named_as_library};
use super::templates::Template;
use crate::format::strings::possible_paths;
use crate::loader::{Anchor, Machine, Subject};
use crate::model::{Kind, Name};
use crate::package::{self, dirs};
use crate::vfs::{Case, Target};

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

/// The strings of one binary, by what they may refer to.
#[derive(Default)]
pub struct Hints {
    /// The file names of libraries that it does not link.
    pub library_names: Vec<Name>,
    /// File names of libraries with `printf` placeholders in them.
    pub templates: Vec<Template>,
    /// Paths in a subdirectory of an rpath: `plugins/m.so` for `@rpath/plugins/m.so`.
    pub below_rpaths: Vec<Name>,
    /// The expansions of strings that start with `$ORIGIN` or `@loader_path`, if they exist.
    pub origin_paths: Vec<Name>,
    /// Absolute paths that exist.
    pub existing_paths: Vec<Name>,
    /// The other absolute paths. The binary may have been built for another prefix.
    pub absent_paths: Vec<Name>,
    /// Relative paths that exist in the binary's directory, if the binary can find that directory.
    pub relative_paths: Vec<Name>,
    /// The directories next to the binary that a string names, such as `m-1.2` for `%s/m-%d.%d`.
    pub named_dirs: BTreeSet<Name>,
}

impl Hints {
    /// `origin` is the directory that `file` was opened in, and `lib` is what `$LIB` expands to.
    pub fn of(machine: &Machine, file: &Subject, origin: &Name, lib: &Name) -> Self {
        let (target, image) = (&machine.target, &file.binary.images[0]);
        let source = target.open(&file.file);
        let strings = source.and_then(|source| possible_paths(&*source, image));
        let mut strings = strings.unwrap_or_default();
        let mut seen = HashSet::default();
        strings.retain(|text| seen.insert(text.clone()));
        let mut linked: HashSet<Name> = image.dependency_names().map(Name::leaf).collect();
        linked.extend(image.install_name.iter().map(Name::leaf));
        linked.insert(file.file.path.leaf());
        let mut scanner = Scanner {
            target,
            file,
            origin,
            linked,
            opens_libraries: calls::opens_libraries(machine, file),
            locates_itself: calls::locates_library(machine, file)
                || seen.contains(&Name::from("/proc/self/maps"))
                || (image.kind == Kind::Executable && calls::locates_program(machine, file)),
            neighbors: BTreeSet::new(),
            hints: Self::default(),
        };
        if scanner.locates_itself || scanner.opens_libraries {
            scanner.neighbors = target.paths_in(origin).iter().map(Name::leaf).collect();
        }
        let interpreter = image.elf().and_then(|elf| elf.interpreter.as_ref());
        for text in strings.into_iter().filter(|text| Some(text) != interpreter) {
            scanner.add(text, lib);
        }
        scanner.hints
    }
}

/// Sorts the strings of `file` into `hints`.
struct Scanner<'a> {
    target: &'a Target,
    file: &'a Subject,
    origin: &'a Name,
    /// The file names of the binary itself and of its dependencies.
    linked: HashSet<Name>,
    opens_libraries: bool,
    /// Whether the binary can find out which directory it is in.
    locates_itself: bool,
    /// The names in `origin`.
    neighbors: BTreeSet<Name>,
    hints: Hints,
}

impl Scanner<'_> {
    fn add(&mut self, mut text: Name, lib: &Name) {
        // The loader expands `$LIB` in paths that a program opens, or preloads into another.
        let has_lib_token = !lib.is_empty() && text.contains_str("/$LIB/");
        if has_lib_token {
            text = Name::new(text.replace("$LIB", lib));
        }
        if let Some(path) = distinctive_path(&text)
            && self.target.lookup(&path, Case::Exact).is_ok()
        {
            // Build tools record the paths of linked libraries, which is no sign of `dlopen`.
            let may_be_opened = self.opens_libraries && path.leaf() != self.file.file.path.leaf();
            if may_be_opened || !self.linked.contains(&path.leaf()) || is_dir(self.target, &path) {
                self.hints.existing_paths.push(path);
            }
            return;
        }
        if (self.opens_libraries || has_lib_token) && text.is_absolute() {
            self.hints.absent_paths.push(text.clone());
        }
        let mut prefixes = OWN_DIR_PREFIXES.iter();
        let relative = prefixes.find_map(|prefix| text.strip_prefix(prefix.as_bytes()));
        let relative = relative.unwrap_or(&text).trim_end_with(|last| last == '/');
        if self.opens_libraries {
            self.add_path_with_token(&text);
            self.hints.templates.extend(Template::of(relative));
        }
        self.add_relative_path(relative);
    }

    /// Records a string that starts with `@rpath`, `@loader_path` or `$ORIGIN`.
    fn add_path_with_token(&mut self, text: &Name) {
        let (loader, origin) = (self.file.loader(), self.origin);
        match (loader.anchor(text), loader.rpath_relative_path(text)) {
            (Anchor::Rpaths, Some(tail)) if tail.contains(&b'/') => {
                let path = before_placeholder(&Name::new(tail));
                self.hints.below_rpaths.push(path);
            }
            (Anchor::OwnDir(relative), _) => {
                let path = origin.join(relative.trim_start_with(|first| first == '/'));
                let path = before_placeholder(&path).normalized();
                if !origin.is_under(&path) && self.target.entry(&path).is_ok() {
                    self.hints.origin_paths.push(path);
                }
            }
            _ => {}
        }
    }

    /// Records a library's file name, or a path that is relative to the binary's directory.
    fn add_relative_path(&mut self, relative: &[u8]) {
        let (target, origin, hints) = (self.target, self.origin, &mut self.hints);
        if !relative.contains(&b'/') && is_named_as_library(relative) {
            if self.opens_libraries && !self.linked.contains(relative) {
                hints.library_names.push(Name::new(relative));
            }
        } else if self.locates_itself
            && may_be_beside(&self.neighbors, relative)
            && target.entry(&origin.join(relative).normalized()).is_ok()
        {
            hints.relative_paths.push(Name::new(relative));
        } else if self.opens_libraries {
            let paths = matching_entries(&self.neighbors, relative).map(|name| origin.join(name));
            let dirs = paths.filter(|path| is_dir(target, path));
            hints.named_dirs.extend(dirs);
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
    let is_shared_dir = path.components().count() <= 1
        || dirs::is_catch_all_dir(&path)
        || package::is_default_library_dir(&path);
    let is_program = matches!(&*path.parent().leaf(), b"bin" | b"sbin");
    let belongs_to_machine = path.is_under_any(&MACHINE_DIRS) || is_common_dir(&path);
    (!is_shared_dir && !is_program && !belongs_to_machine).then_some(path)
}

/// The directory `entries` that match the first component of `relative`, such as `m-%d`.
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

/// Whether a relative path starts with one of the binary's `neighbors`, or is like `../name`.
fn may_be_beside(neighbors: &BTreeSet<Name>, relative: &[u8]) -> bool {
    let mut parts = relative.split_str("/").filter(|part| *part != b".");
    let is_there = match parts.next() {
        Some(b"..") => parts.any(|part| !matches!(part, b".." | b"")),
        Some(first) => neighbors.contains(&Name::new(first)),
        None => false,
    };
    is_there && !is_common_dir(&Name::new(relative))
}
