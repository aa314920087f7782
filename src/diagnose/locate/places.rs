//! The directories in which a missing library is looked for.

use crate::diagnose::{Scope, Simulation};
use crate::loader::Loader;
use crate::model::{Name, NodeId, Process};
use crate::package::dirs::holds_unrelated_things;
use crate::package::{app, bazel, builds, installed, python};
use crate::vfs::Target;

/// Best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nearness {
    /// The file or the user already points there: a misspelt rpath, an ignored variable.
    #[default]
    Intended,
    Searched,
    OwnTree,
    Environment,
    Installed,
    /// A version that Homebrew no longer links.
    Superseded,
}

/// How many levels of subdirectories are searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Depth {
    Levels(u8),
    All,
}

#[derive(Clone)]
pub struct Place {
    pub dir: Name,
    pub depth: Depth,
    pub nearness: Nearness,
}

impl Place {
    pub fn new(dir: Name, levels: u8, nearness: Nearness) -> Self {
        Self {
            dir,
            depth: Depth::Levels(levels),
            nearness,
        }
    }

    pub fn whole(dir: &Name, nearness: Nearness) -> Self {
        Self {
            dir: dir.clone(),
            depth: Depth::All,
            nearness,
        }
    }
}

/// Where a library that `client` needs might be.
pub fn around(sim: Simulation, client: NodeId) -> Vec<Place> {
    let mut images = vec![sim.path(client)];
    for other in std::iter::once(&sim.graph.context.subject)
        .chain(sim.graph.executable().map(|node| &node.path))
    {
        if !images.contains(&other) {
            images.push(other);
        }
    }
    let mut places = Vec::new();
    for image in images {
        beside(image, &mut places);
        in_packages(sim, image, &mut places);
    }
    places.extend(
        sim.scope
            .trees
            .iter()
            .map(|tree| Place::whole(tree, Nearness::Environment)),
    );
    places.extend(rust_toolchains(sim));
    // A loader's own libraries lie beside it.
    let interpreter = sim
        .graph
        .executable()
        .and_then(|node| sim.file(node.image.as_ref()?.elf()?.interpreter.as_ref()?));
    places.extend(interpreter.map(|file| Place::new(file.path.parent(), 0, Nearness::Installed)));
    places.extend(of_machine(sim.target(), sim.process, sim.scope, sim.loader));
    places
}

/// The `--search` directories.
pub fn searched(scope: &Scope) -> impl Iterator<Item = Place> {
    (scope.search.iter()).map(|dir| Place::whole(dir, Nearness::Searched))
}

/// Where any library might be, whoever needs it.
pub fn of_machine(
    target: &Target,
    process: &Process,
    scope: &Scope,
    loader: &dyn Loader,
) -> Vec<Place> {
    let mut places: Vec<Place> = searched(scope).collect();
    from_variables(process, &mut places);
    let installed = scope
        .indexes
        .installed
        .get(&loader.runtime(), || installed(target, loader));
    places.extend(installed.iter().cloned());
    places
}

/// An image's own directory, the one above it, and the directories for libraries near them.
fn beside(image: &Name, places: &mut Vec<Place>) {
    const FOR_LIBRARIES: [&str; 6] = ["lib", "lib64", "libs", "Frameworks", "Libraries", ".dylibs"];
    let (dir, parent) = (image.parent(), image.parent().parent());
    let is_in_prefix = matches!(
        &*dir.leaf(),
        b"bin" | b"sbin" | b"lib" | b"lib64" | b"libexec"
    );
    let own_levels = if holds_unrelated_things(&dir) { 0 } else { 3 };
    let parent_levels = if is_in_prefix && !holds_unrelated_things(&parent) {
        4
    } else {
        0
    };
    places.push(Place::new(dir, own_levels, Nearness::OwnTree));
    places.push(Place::new(parent, parent_levels, Nearness::OwnTree));
    for (level, above) in image.ancestors().take(5).enumerate() {
        if level < 2 || !holds_unrelated_things(&above) {
            places.extend(
                FOR_LIBRARIES.map(|name| Place::new(above.join(name), 2, Nearness::OwnTree)),
            );
        }
    }
}

/// The app, build, environment or audited tree that an image lies in.
fn in_packages(sim: Simulation, image: &Name, places: &mut Vec<Place>) {
    let target = sim.target();
    for app in app::enclosing(image) {
        // Xcode builds a framework beside the app that is to embed it.
        let is_built_by_xcode = app.parent().parent().ends_with(b"/Build/Products");
        places.push(Place::new(
            app.parent(),
            if is_built_by_xcode { 2 } else { 0 },
            Nearness::Environment,
        ));
        places.push(Place::new(app, 8, Nearness::OwnTree));
    }
    let action = sim.scope.in_bazel_action.then_some(&sim.process.cwd);
    let builds = builds::build_dir(target, image)
        .into_iter()
        .chain(bazel::library_dirs(target, image, action));
    places.extend(builds.map(|dir| Place::new(dir, 6, Nearness::OwnTree)));
    if let Some(site) = python::site_packages(image) {
        let package = image.ancestors().find(|dir| dir.parent() == site);
        places.extend(package.map(|package| Place::new(package, 6, Nearness::OwnTree)));
        places.push(Place::new(site, 4, Nearness::Environment));
    }
    if let Some((prefix, _)) = python::prefix(target, image) {
        places.push(Place::new(prefix.join("lib"), 1, Nearness::Environment));
    }
    // pip's CUDA packages, also where the packages were installed into a plain directory.
    places.extend(
        image
            .ancestors()
            .take(4)
            .map(|above| Place::new(above.join("nvidia"), 2, Nearness::Environment)),
    );
    let own_trees = sim.scope.trees.iter().filter(|tree| image.is_under(tree));
    places.extend(own_trees.map(|tree| Place::whole(tree, Nearness::OwnTree)));
}

fn from_variables(process: &Process, places: &mut Vec<Place>) {
    for variable in ["CONDA_PREFIX", "VIRTUAL_ENV", "CUDA_HOME", "CUDA_PATH"] {
        if let Some(prefix) = process
            .variable(variable)
            .filter(|prefix| prefix.is_absolute())
        {
            places.extend(
                ["lib", "lib64"].map(|lib| Place::new(prefix.join(lib), 1, Nearness::Environment)),
            );
        }
    }
}

/// Rust's own libstd, for a program linked with `-C prefer-dynamic`.
fn rust_toolchains(sim: Simulation) -> impl Iterator<Item = Place> {
    let home = sim
        .process
        .variable("HOME")
        .filter(|_| builds::is_built_by_cargo(&sim.graph.context.subject));
    let toolchains = home.map(|home| sim.target().paths_in(&home.join(".rustup/toolchains")));
    toolchains
        .into_iter()
        .flatten()
        .map(|toolchain| Place::new(toolchain.join("lib"), 3, Nearness::Installed))
}

fn installed(target: &Target, loader: &dyn Loader) -> std::sync::Arc<[Place]> {
    let dirs = installed::install_dirs(target, loader).into_iter();
    let places = dirs.map(|dir| {
        let nearness = if dir.is_superseded {
            Nearness::Superseded
        } else {
            Nearness::Installed
        };
        Place::new(dir.path, dir.depth, nearness)
    });
    places.collect()
}
