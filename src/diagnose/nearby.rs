//! The search for a library that the loader did not find. It is bounded, and each folder is indexed once.

use std::collections::VecDeque;
use std::sync::Arc;

use bstr::ByteSlice;
use foldhash::{HashMap, HashSet};

use super::layout::{self, HOMEBREW_PREFIXES};
use super::library_name::LibraryName;
use super::{Doctor, bazel};
use crate::model::{Format, Graph, Name, NodeId};
use crate::target::{Case, EntryKind, Memo};

/// Entries listed in one place that was guessed, and in one that the user named.
const MAX_ENTRIES: [usize; 2] = [200_000, 2_000_000];
/// Files opened in one place to read their install names.
const MAX_OPENED: usize = 2_000;

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nearness {
    /// The file or the user already points there: a misspelt rpath, an ignored variable.
    Intended,
    Searched,
    OwnTree,
    Environment,
    Installed,
    /// A keg that Homebrew no longer links.
    Superseded,
}

#[derive(Clone)]
pub struct Place {
    pub folder: Name,
    /// How many levels of subfolders.
    pub depth: u8,
    pub nearness: Nearness,
}

/// Paths by the stem of a name.
type Index = Arc<HashMap<Name, Vec<Name>>>;

#[derive(Default)]
pub struct Indexes {
    by_file_name: Memo<(Name, u8), Index>,
    by_install_name: Memo<(Name, u8), Index>,
    installed: Memo<Format, Arc<[Place]>>,
}

impl Doctor<'_> {
    /// Where a library that `client` needs might be.
    pub(super) fn places(&self, graph: &Graph, client: NodeId) -> Vec<Place> {
        let target = &self.machine.target;
        let mut places = Vec::new();
        let mut add = |folder: Name, depth, nearness| {
            places.push(Place {
                folder,
                depth,
                nearness,
            })
        };
        let executable = graph.context.executable.map(|id| &graph.nodes[id].path);
        let images: Vec<_> = [&graph.nodes[client].path, &graph.context.subject]
            .into_iter()
            .chain(executable)
            .collect();
        for (_, image) in images
            .iter()
            .enumerate()
            .filter(|(index, image)| !images[..*index].contains(image))
        {
            let folder = image.parent();
            add(
                folder.clone(),
                if layout::is_common_ground(&folder) {
                    0
                } else {
                    3
                },
                Nearness::OwnTree,
            );
            let in_prefix = matches!(
                &*folder.leaf(),
                b"bin" | b"sbin" | b"lib" | b"lib64" | b"libexec"
            );
            let parent = folder.parent();
            add(
                parent.clone(),
                if in_prefix && !layout::is_common_ground(&parent) {
                    4
                } else {
                    0
                },
                Nearness::OwnTree,
            );
            for (level, above) in image.ancestors().take(5).enumerate() {
                let names = ["lib", "lib64", "libs", "Frameworks", "Libraries", ".dylibs"];
                if level < 2 || !layout::is_common_ground(&above) {
                    names
                        .into_iter()
                        .for_each(|name| add(above.join(name), 2, Nearness::OwnTree));
                }
            }
            for app in layout::enclosing_apps(image) {
                // Xcode builds a framework beside the app that is to embed it.
                add(app.parent(), 0, Nearness::Environment);
                add(app, 8, Nearness::OwnTree);
            }
            layout::build_folder(target, image)
                .into_iter()
                .for_each(|build| add(build, 6, Nearness::OwnTree));
            let action = self.scope.in_bazel_action.then_some(&self.process.cwd);
            for folder in bazel::library_folders(target, image, action) {
                add(folder, 6, Nearness::OwnTree);
            }
            if let Some(site) = layout::site_packages(image) {
                let package = image.ancestors().find(|folder| folder.parent() == site);
                package
                    .into_iter()
                    .for_each(|package| add(package, 6, Nearness::OwnTree));
                add(site, 4, Nearness::Environment);
            }
            if let Some((prefix, _)) = layout::python_prefix(target, image) {
                add(prefix.join("lib"), 1, Nearness::Environment);
            }
            // pip's CUDA packages, also where the packages were installed into a plain folder.
            image
                .ancestors()
                .take(4)
                .for_each(|above| add(above.join("nvidia"), 2, Nearness::Environment));
            self.scope
                .trees
                .iter()
                .filter(|tree| image.is_under(tree))
                .for_each(|tree| add(tree.clone(), u8::MAX, Nearness::OwnTree));
        }
        self.scope
            .trees
            .iter()
            .for_each(|tree| add(tree.clone(), u8::MAX, Nearness::Environment));

        self.scope
            .search
            .iter()
            .for_each(|folder| add(folder.clone(), u8::MAX, Nearness::Searched));
        for variable in ["CONDA_PREFIX", "VIRTUAL_ENV", "CUDA_HOME", "CUDA_PATH"] {
            if let Some(prefix) = self
                .process
                .variable(variable)
                .filter(|prefix| prefix.is_absolute())
            {
                ["lib", "lib64"]
                    .into_iter()
                    .for_each(|lib| add(prefix.join(lib), 1, Nearness::Environment));
            }
        }
        // Rust's own libstd, for a program linked with `-C prefer-dynamic`.
        let rustup = self
            .process
            .variable("HOME")
            .map(|home| home.join(".rustup/toolchains"));
        if let Some(toolchains) = rustup
            .filter(|_| layout::is_cargos(&graph.context.subject))
            .and_then(|folder| target.folder(&folder))
        {
            for (toolchain, _) in target.list(&toolchains).unwrap_or_default() {
                add(
                    toolchains.join(toolchain).join("lib"),
                    3,
                    Nearness::Installed,
                );
            }
        }
        let format = graph.context.format;
        places.extend(
            self.scope
                .indexes
                .installed
                .get(&format, || self.installed_places(format).into())
                .iter()
                .cloned(),
        );
        places
    }

    fn installed_places(&self, format: Format) -> Vec<Place> {
        let target = &self.machine.target;
        let inside = |folder: &str, start: &str| -> Vec<Name> {
            let names = target
                .folder(&folder.into())
                .and_then(|real| target.list(&real).ok())
                .unwrap_or_default();
            let names = names
                .into_iter()
                .filter(|(name, _)| name.to_ascii_lowercase().starts_with(start.as_bytes()));
            names
                .map(|(name, _)| Name::from(folder).join(name))
                .collect()
        };
        let mut places = Vec::new();
        let mut add = |folder: Name, depth, nearness| {
            places.push(Place {
                folder,
                depth,
                nearness,
            })
        };
        add("/usr/local/lib".into(), 1, Nearness::Installed);
        // Vendors' installers, such as MySQL's.
        inside("/usr/local", "")
            .into_iter()
            .for_each(|vendor| add(vendor.join("lib"), 0, Nearness::Installed));
        for cuda in [
            inside("/usr/local", "cuda"),
            inside("/opt", "cuda"),
            inside("/Developer/NVIDIA", "cuda"),
        ]
        .concat()
        {
            for lib in [
                "lib",
                "lib64",
                "extras/CUPTI/lib",
                "extras/CUPTI/lib64",
                "nvvm/lib",
                "nvvm/lib64",
            ] {
                add(cuda.join(lib), 0, Nearness::Installed);
            }
        }
        if format == Format::Elf {
            add("/usr/local/lib64".into(), 1, Nearness::Installed);
            super::ldconfig::configured_folders(target)
                .into_iter()
                .for_each(|at| add(at, 0, Nearness::Installed));
            return places;
        }
        add("/opt/local/lib".into(), 2, Nearness::Installed);
        add(
            "/opt/local/Library/Frameworks".into(),
            0,
            Nearness::Installed,
        );
        add("/Library/Frameworks".into(), 0, Nearness::Installed);
        for prefix in HOMEBREW_PREFIXES {
            let linked = inside(&format!("{prefix}/opt"), "")
                .into_iter()
                .chain([prefix.into()]);
            let formulae = inside(&format!("{prefix}/Cellar"), "");
            let kegs = formulae
                .iter()
                .flat_map(|formula| inside(&formula.to_text(), ""));
            for (keg, nearness) in linked
                .map(|keg| (keg, Nearness::Installed))
                .chain(kegs.map(|keg| (keg, Nearness::Superseded)))
            {
                ["lib", "Frameworks"]
                    .into_iter()
                    .for_each(|lib| add(keg.join(lib), 2, nearness));
            }
        }
        places.retain(|place| target.folder(&place.folder).is_some());
        places
    }

    /// The files in a place whose names have this stem.
    pub(super) fn named_like(&self, place: &Place, stem: &Name) -> Vec<Name> {
        self.index(place)
            .and_then(|(_, index)| index.get(stem).cloned())
            .unwrap_or_default()
    }

    /// The libraries in a place whose install names have this stem, whatever the files are called.
    pub(super) fn installed_like(&self, place: &Place, stem: &Name) -> Vec<Name> {
        let Some((key, _)) = self.index(place) else {
            return Vec::new();
        };
        let read = || {
            let mut index: HashMap<Name, Vec<Name>> = HashMap::default();
            for path in self.libraries_in(place) {
                let binary = self
                    .machine
                    .target
                    .file(&path, Case::Exact)
                    .and_then(|file| self.machine.binary(&file).ok());
                if let Some(name) = binary
                    .as_ref()
                    .and_then(|binary| binary.images[0].install_name.as_ref())
                {
                    index
                        .entry(LibraryName::parse(&name.leaf()).stem)
                        .or_default()
                        .push(path);
                }
            }
            Arc::new(index)
        };
        self.scope
            .indexes
            .by_install_name
            .get(&key, read)
            .get(stem)
            .cloned()
            .unwrap_or_default()
    }

    /// The files in a place that are named as libraries are, up to a limit.
    pub(super) fn libraries_in(&self, place: &Place) -> Vec<Name> {
        let Some((_, index)) = self.index(place) else {
            return Vec::new();
        };
        let is_library = |path: &&Name| {
            [".dylib", ".so"]
                .iter()
                .any(|extension| path.leaf().contains_str(extension))
        };
        let mut paths: Vec<Name> = index
            .values()
            .flatten()
            .filter(is_library)
            .cloned()
            .collect();
        paths.sort();
        paths.truncate(MAX_OPENED);
        paths
    }

    fn index(&self, place: &Place) -> Option<((Name, u8), Index)> {
        let key = (self.machine.target.folder(&place.folder)?, place.depth);
        let index = self
            .scope
            .indexes
            .by_file_name
            .get(&key, || Arc::new(self.walk(&key.0, place.depth)));
        Some((key, index))
    }

    fn walk(&self, top: &Name, depth: u8) -> HashMap<Name, Vec<Name>> {
        const BARREN: [&[u8]; 7] = [
            b".git",
            b"__pycache__",
            b"include",
            b"Headers",
            b"_CodeSignature",
            b"stubs",
            b"proc",
        ];
        let target = &self.machine.target;
        let mut index: HashMap<Name, Vec<Name>> = HashMap::default();
        let mut budget = MAX_ENTRIES[usize::from(depth == u8::MAX)];
        let mut seen = HashSet::from_iter([top.clone()]);
        let mut pending = VecDeque::from([(top.clone(), depth)]);
        while let Some((folder, depth)) = pending.pop_front().filter(|_| budget > 0) {
            for (name, kind) in target.list(&folder).unwrap_or_default() {
                budget = budget.saturating_sub(1);
                let path = folder.join(&name);
                let inner = match kind {
                    EntryKind::Folder => Some(path.clone()),
                    EntryKind::Link => target.folder(&path),
                    _ => None,
                };
                let Some(inner) = inner else {
                    index
                        .entry(LibraryName::parse(&name).stem)
                        .or_default()
                        .push(path);
                    continue;
                };
                // A framework stands for one library, so the way down to its binary costs no depth.
                let is_free = name.ends_with(b".framework")
                    || name == "Versions"
                    || folder.leaf() == "Versions";
                let is_barren =
                    BARREN.contains(&&*name) || name.ends_with(b".dSYM") || top.is_under(&inner);
                if (is_free || depth > 0) && !is_barren && seen.insert(inner.clone()) {
                    pending.push_back((inner, depth - u8::from(!is_free)));
                }
            }
        }
        index
    }
}
