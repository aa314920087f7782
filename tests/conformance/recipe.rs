//! The part of a scenario that a linker can make, moved under a scratch directory so that it can be
//! launched.
//!
//! A key that is not listed here, such as a planted defect or a made-up certificate, leaves its
//! case unstaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Deserialize;
use toml::{Table, Value};

use crate::support::scenario::{Case, staged};
use crate::toolchain::Toolchain;

/// What a loader finds here cannot be moved, and a test must not write here.
const SYSTEM_DIRS: [&str; 7] = [
    "/etc",
    "/usr/lib",
    "/usr/bin",
    "/usr/local/lib",
    "/System",
    "/Library",
    "/opt/homebrew",
];

pub struct Recipe {
    pub case: Case,
    pub files: BTreeMap<String, File>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct File {
    link: Option<String>,
    hard_link: Option<String>,
    text: Option<String>,
    dir: bool,
    truncate: Option<u64>,
    mode: Option<u32>,

    pub arch: Option<Archs>,
    pub id: Option<String>,
    pub compatibility: Option<String>,
    pub current: Option<String>,
    pub needs: Vec<Named<Need>>,
    pub rpaths: Vec<String>,
    pub environment: Vec<String>,
    pub min_os: Option<String>,
    pub sdk: Option<String>,
    pub exports: Vec<Named<Export>>,
    pub imports: Vec<Import>,
    pub binding: Binding,
    pub unsigned: bool,
    /// ELF only: the rpaths make a `DT_RPATH`, not a `DT_RUNPATH`.
    pub old_dtags: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an architecture besides arm64 and x86_64")]
pub enum Archs {
    One(Arch),
    Many(Vec<Arch>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    Arm64,
    X86_64,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a library or symbol with a key that no linker flag gives"
)]
pub enum Named<T> {
    Name(String),
    Table(T),
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Need {
    pub name: String,
    pub command: Option<String>,
    pub compatibility: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub name: String,
    #[serde(default)]
    pub weak: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Import {
    pub name: String,
    pub from: String,
    pub weak: bool,
    pub stream: Stream,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    #[default]
    Bind,
    Lazy,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Binding {
    #[default]
    Opcodes,
    Chained,
}

fn is_system(path: &str) -> bool {
    SYSTEM_DIRS
        .iter()
        .any(|dir| Path::new(path).starts_with(dir))
}

/// Where a path that a file or a variable holds must point, once the tree lies under `root`.
pub fn relocate(root: &Path, path: &str) -> String {
    if path.starts_with('/') && !is_system(path) {
        format!("{}{path}", root.display())
    } else {
        path.into()
    }
}

pub fn relocate_list(root: &Path, list: &str) -> String {
    list.split(':')
        .map(|path| relocate(root, path))
        .collect::<Vec<_>>()
        .join(":")
}

fn take(table: &mut Table, key: &str) -> Table {
    table
        .remove(key)
        .map_or_else(Table::new, |value| value.try_into().unwrap())
}

fn read_case(defaults: &Table, shared: &Table, mut case: Table) -> Result<Recipe, String> {
    let files: Table = shared
        .clone()
        .into_iter()
        .chain(take(&mut case, "files"))
        .collect();
    let case: Case = case.try_into().unwrap();
    if case.env.contains_key("DYLD_ROOT_PATH") {
        return Err("DYLD_ROOT_PATH goes before whole paths, and these are moved".into());
    }
    Ok(Recipe {
        case,
        files: files
            .into_iter()
            .map(|(path, keys)| read_file(defaults, path, keys))
            .collect::<Result<_, String>>()?,
    })
}

fn read_file(defaults: &Table, path: String, keys: Value) -> Result<(String, File), String> {
    if is_system(&path) {
        return Err(format!("it has a file in a system directory, {path}"));
    }
    let keys: Table = defaults
        .clone()
        .into_iter()
        .chain(keys.try_into::<Table>().unwrap())
        .collect();
    let file: File = keys.try_into().map_err(|error: toml::de::Error| {
        format!(
            "no linker makes {path}: {}",
            error.message().split(", expected").next().unwrap()
        )
    })?;
    file.obstacle(&path).map_or(Ok(()), |what| {
        Err(format!("no linker makes {path}: {what}"))
    })?;
    Ok((path, file))
}

impl Recipe {
    /// For each case of a scenario file, its recipe or the reason why it has none.
    pub fn read(path: &Path) -> Vec<Result<Self, String>> {
        let mut scenario: Table = fs::read_to_string(path).unwrap().parse().unwrap();
        let (defaults, shared) = (
            take(&mut scenario, "defaults"),
            take(&mut scenario, "files"),
        );
        scenario
            .remove("case")
            .unwrap()
            .try_into::<Vec<Table>>()
            .unwrap()
            .into_iter()
            .map(|case| read_case(&defaults, &shared, case))
            .collect()
    }

    pub fn stage(&self, toolchain: &Toolchain, root: &Path, scratch: &Path) -> Result<(), String> {
        fs::create_dir_all(scratch).unwrap();
        let (hard_links, others): (Vec<_>, Vec<_>) = self
            .files
            .iter()
            .partition(|(_, file)| file.hard_link.is_some());
        for (path, file) in others.into_iter().chain(hard_links) {
            let place = staged(root, path);
            fs::create_dir_all(place.parent().unwrap()).unwrap();
            if place.symlink_metadata().is_ok() && !file.dir {
                return Err(format!("this volume takes {path} for another of its files"));
            }
            match (&file.link, &file.hard_link, &file.text) {
                (Some(target), ..) => {
                    std::os::unix::fs::symlink(relocate(root, target), &place).unwrap()
                }
                (_, Some(original), _) => fs::hard_link(staged(root, original), &place).unwrap(),
                (.., Some(text)) => fs::write(&place, text).unwrap(),
                _ if file.dir => fs::create_dir_all(&place).unwrap(),
                _ => toolchain.build(file, path, root, scratch)?,
            }
            if let Some(len) = file.truncate {
                fs::File::options()
                    .write(true)
                    .open(&place)
                    .unwrap()
                    .set_len(len)
                    .unwrap();
            }
            if let Some(mode) = file.mode {
                fs::set_permissions(&place, fs::Permissions::from_mode(mode)).unwrap();
            }
        }
        Ok(())
    }
}

fn has_repeats<T: Ord>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.into_iter().any(|item| !seen.insert(item))
}

pub fn is_dylib(path: &str) -> bool {
    path.ends_with(".dylib") || (path.contains(".framework/") && !path.ends_with(".so"))
}

impl File {
    /// What a linker would refuse, or would quietly put right.
    fn obstacle(&self, path: &str) -> Option<&'static str> {
        let is_bound = |import: &Import| {
            let fits = |need: Need| {
                need.name == import.from && (import.weak || need.command.as_deref() != Some("weak"))
            };
            import.from == "flat" || self.needs().any(fits)
        };
        let obstacles = [
            (has_repeats(&self.rpaths), "a repeated rpath"),
            (
                has_repeats(self.needs().map(|need| need.name)),
                "a repeated library",
            ),
            (
                matches!(&self.arch, Some(Archs::Many(archs)) if has_repeats(archs)),
                "a repeated slice",
            ),
            (
                !self.imports.iter().all(is_bound),
                "an import from a special ordinal, or a strong one from a weak library",
            ),
            (
                self.needs()
                    .any(|need| matches!(need.command.as_deref(), Some("lazy" | "upward"))),
                "a lazy or upward link",
            ),
            (
                self.id.is_some() && !is_dylib(path),
                "an install name outside a dylib",
            ),
            (
                !self.environment.is_empty() && (is_dylib(path) || path.ends_with(".so")),
                "variables in a library",
            ),
            (self.mode.is_some_and(|mode| mode > 0o777), "a set-ID bit"),
        ];
        obstacles
            .into_iter()
            .find(|(applies, _)| *applies)
            .map(|(_, what)| what)
    }

    pub fn is_image(&self) -> bool {
        self.link.is_none() && self.text.is_none() && !self.dir
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        self.needs.iter().map(|need| match need {
            Named::Name(name) => Need {
                name: name.clone(),
                ..Need::default()
            },
            Named::Table(need) => need.clone(),
        })
    }

    pub fn imports_from(&self, library: &str) -> impl Iterator<Item = &str> {
        self.imports
            .iter()
            .filter(move |import| import.from == library)
            .map(|import| import.name.as_str())
    }
}
