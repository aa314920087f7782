//! Chooses and simulates the loads of an audit.
//!
//! A *load* is one simulated process: a program's launch, or a `dlopen` of a library or plug-in,
//! inside its *host* program if that is known. Every relevant slice of every binary has to appear
//! in some load. A slice gets a load of its own only if no earlier load has brought it in, so a
//! library is normally checked with the rpaths that it inherits from its real client.

use foldhash::HashMap;
use rayon::prelude::*;

use super::Inventory;
use super::load_order::{LoadOrder, SliceNames};
use crate::diagnose::checks::permissions;
use crate::loader::{self, Loader, Machine, Subject};
use crate::model::{Arch, Graph, Image, Kind, Name, Process, User};
use crate::package::{self, app, declared, launchers, python};

/// How many loads per thread are simulated before they are passed to the caller.
const LOADS_PER_THREAD: usize = 16;

/// One process to simulate.
#[derive(Clone)]
pub struct Load {
    pub path: Name,
    pub loader: &'static dyn Loader,
    pub process: Process,
}

impl Load {
    /// Simulates the load. The file is read again, so planned changes take effect.
    pub fn run(&self, machine: &Machine) -> Option<Graph> {
        let subject = machine.subject(&self.path).ok()?;
        Some(subject.load(machine, &self.process))
    }

    /// Returns the equivalent load in a copy at `to` of the real path `from`.
    pub fn moved(&self, machine: &Machine, from: &Name, to: &Name) -> Self {
        let moved = |path: &Name| match machine.subject(path) {
            Ok(subject) if subject.file.path.is_under(from) => subject.file.path.moved(from, to),
            _ => path.clone(),
        };
        let process = Process {
            host: self.process.host.as_ref().map(moved),
            preload: self.process.preload.iter().map(moved).collect(),
            ..self.process.clone()
        };
        Self {
            path: moved(&self.path),
            loader: self.loader,
            process,
        }
    }

    /// Returns the same load with these environment variables set.
    pub fn with_variables(&self, variables: &[(&'static str, Name)]) -> Self {
        let mut load = self.clone();
        for (name, value) in variables {
            load.process.env.push(((*name).into(), value.clone()));
        }
        load
    }
}

/// Returns the loads that [`for_each_load`] simulates, sorted by path.
pub fn loads(machine: &Machine, process: &Process, inventory: &Inventory) -> Vec<Load> {
    let mut all = Vec::new();
    for_each_load(machine, &process.without_symbols(), inventory, |loads| {
        all.extend(loads.into_iter().map(|(load, _)| load))
    });
    in_order(all, process)
}

/// Sorts loads by path, and makes them check symbols if `process` does.
pub fn in_order(mut loads: Vec<Load>, process: &Process) -> Vec<Load> {
    for load in &mut loads {
        load.process.check_symbols = process.check_symbols;
    }
    loads.sort_by(|a, b| a.path.cmp(&b.path));
    loads
}

/// A slice that some load has to cover, and how to load it if it needs a load of its own.
struct SliceToLoad<'a> {
    subject: &'a Subject,
    image: &'a Image,
    /// The program that opens it.
    host: Option<Name>,
    /// The architecture of the process. `None` if the host has no matching slice: the process then
    /// gets the host's architecture.
    arch: Option<Arch>,
}

impl SliceToLoad<'_> {
    fn names(&self) -> SliceNames {
        let key = |name: &Name| (self.image.arch.family(), name.leaf());
        let mut known_as = Vec::new();
        if self.image.kind == Kind::Library {
            known_as.push(key(&self.subject.file.path));
            known_as.extend(self.image.install_name.as_ref().map(key));
        }
        let needed = self.image.dependency_names().map(key);
        SliceNames {
            is_program: self.image.kind == Kind::Executable,
            needed: needed.filter(|name| !known_as.contains(name)).collect(),
            known_as,
        }
    }

    /// Simulates the load that starts at this slice. `debs` are the top directories of the Debian
    /// packages in the inventory.
    fn simulate(
        &self,
        machine: &Machine,
        process: &Process,
        inventory: &Inventory,
        debs: &[Name],
    ) -> (Load, Graph) {
        let (subject, path) = (self.subject, &self.subject.file.path);
        // The file was only come across in a directory, so it is held to looser rules.
        let is_audited = !inventory.named.contains(path);
        let user = process.user.clone();
        let process = Process {
            arch: process.arch.or(self.arch),
            host: self.host.clone(),
            installed_package: debs.iter().find(|top| path.is_under(top)).cloned(),
            is_audited,
            user: user.filter(|user| !is_audited || is_meant_for(machine, user, subject)),
            ..process.clone()
        };
        let process = launchers::launched(machine, subject, process);
        let graph = subject.load(machine, &process);
        let load = Load {
            path: subject.path.clone(),
            loader: loader::for_graph(&graph),
            process,
        };
        (load, graph)
    }
}

/// Simulates the loads that cover `inventory`, and passes them to `visit` in batches. The work is
/// parallel, but the order is deterministic: see [`LoadOrder`].
pub fn for_each_load(
    machine: &Machine,
    process: &Process,
    inventory: &Inventory,
    mut visit: impl FnMut(Vec<(Load, Graph)>) + Send,
) {
    let used = used_archs(process, inventory);
    let slices: Vec<SliceToLoad> = inventory
        .binaries
        .par_iter()
        .flat_map_iter(|subject| {
            let is_named = inventory.named.contains(&subject.file.path);
            slices_of(machine, process, subject, is_named, &used)
        })
        .collect();
    let manifests = inventory.manifests.iter();
    let debs: Vec<Name> = manifests.filter_map(declared::deb_top_dir).collect();
    let mut slice_ids = HashMap::default();
    for (id, slice) in slices.iter().enumerate() {
        slice_ids.insert((&slice.subject.file.path, slice.image.arch), id);
    }
    let mut order = LoadOrder::new(slices.iter().map(SliceToLoad::names).collect());
    let mut unvisited = Vec::new();
    while let Some(round) = order.next_round() {
        for ids in round.chunks(LOADS_PER_THREAD * rayon::current_num_threads()) {
            // `with_max_len`, because one load may take as long as all the others.
            let batch = ids.par_iter().with_max_len(1).map(|&id| {
                let (load, graph) = slices[id].simulate(machine, process, inventory, &debs);
                let loaded = graph.files().map(|(_, it, image)| (&it.path, image.arch));
                let covered = Vec::from_iter(loaded.filter_map(|key| slice_ids.get(&key).copied()));
                (covered, (load, graph))
            });
            // Visit the previous batch while this one is simulated, to keep all threads busy.
            let ((), simulated): (_, Vec<_>) =
                rayon::join(|| visit(std::mem::take(&mut unvisited)), || batch.collect());
            for (&id, (covered, load)) in ids.iter().zip(simulated) {
                if order.record_load(id, &covered) {
                    unvisited.push(load);
                }
            }
        }
    }
    visit(unvisited);
}

/// Whether to check `file` with the permissions of the container image's user. A file that the user
/// cannot access is presumably for another user, unless it is a command with no execute bit at all.
fn is_meant_for(machine: &Machine, user: &User, file: &Subject) -> bool {
    let (path, kind) = (&file.file.path, file.binary.kind());
    let access = permissions::access_to(kind);
    let is_unrunnable_command = permissions::is_command(path, kind) && file.file.mode & 0o111 == 0;
    let barrier = machine.target.access_denied_by(user, path, access);
    is_unrunnable_command || barrier.is_none()
}

/// The architecture families in which the files of a build target are loaded. Empty if unknown.
fn used_archs(process: &Process, inventory: &Inventory) -> Vec<Arch> {
    let Some(clients) = &process.client_archs else {
        return Vec::new();
    };
    let binaries = inventory.binaries.iter().map(|file| &file.binary);
    let programs = binaries.filter(|binary| binary.kind() == Kind::Executable);
    let archs = programs.flat_map(|program| program.images.iter().map(|image| image.arch));
    let archs = archs.chain(clients.iter().copied());
    archs.map(|arch| arch.family()).collect()
}

/// Returns the slices of a file that are worth checking. `is_named` is true for a file that was
/// given on the command line, as opposed to found in a directory.
fn slices_of<'a>(
    machine: &Machine,
    process: &Process,
    subject: &'a Subject,
    is_named: bool,
    used: &[Arch],
) -> Vec<SliceToLoad<'a>> {
    let host = host_of(machine, process, subject, is_named);
    let program = host.as_ref().and_then(|host| machine.subject(host).ok());
    let host_binary = program.as_ref().map(|program| &program.binary);
    let suits_host = |image: &Image| host_binary.is_none_or(|it| it.has_family_of(image.arch));
    let mut images = relevant_images(process, subject);
    prefer(&mut images, |image| used.contains(&image.arch.family()));
    prefer(&mut images, suits_host);
    // A slice that its host cannot load is checked without the host, unless the user named the
    // file, or it is an installed module: Python will try to import that whatever it is built for.
    let must_use_host = is_named
        || (python::is_named_as_module(&subject.file.path)
            && host.is_some()
            && python::is_installed(&machine.target, &subject.file.path));
    let slices = images.into_iter().map(|image| {
        let (host, arch) = if suits_host(image) {
            (host.clone(), Some(image.arch))
        } else if must_use_host {
            (host.clone(), None)
        } else {
            (None, Some(image.arch))
        };
        SliceToLoad {
            subject,
            image,
            host,
            arch,
        }
    });
    slices.collect()
}

/// Returns the slices of a file, without those that were not requested, are not in the wheel's tag
/// or are for an obsolete architecture. At least one always remains.
fn relevant_images<'a>(process: &Process, subject: &'a Subject) -> Vec<&'a Image> {
    let mut images: Vec<&Image> = subject.binary.images.iter().map(|image| &**image).collect();
    if let Some(arch) = process.arch {
        prefer(&mut images, |image| arch.family() == image.arch.family());
    }
    if images.len() > 1
        && let Some(declared) = package::archs_of_enclosing_wheel(&subject.file.path)
    {
        prefer(&mut images, |image| declared.contains(&image.arch.family()));
    }
    let runtime = subject.loader().runtime();
    prefer(&mut images, |image| runtime.still_runs(image.arch));
    images
}

/// The program that opens a library or plug-in, if it was given or can be inferred.
fn host_of(
    machine: &Machine,
    process: &Process,
    subject: &Subject,
    is_named: bool,
) -> Option<Name> {
    if subject.binary.kind() == Kind::Executable {
        None
    } else if process.host.is_some() {
        process.host.clone()
    } else if is_named {
        package::infer_host(machine, subject).map(|(host, _)| host)
    } else if process.infers_interpreter {
        app::host(machine, subject).or_else(|| python::installed_host(machine, subject))
    } else {
        app::host(machine, subject)
    }
}

/// Keeps only the images that pass `test`, or all of them if none does.
fn prefer(images: &mut Vec<&Image>, test: impl Fn(&Image) -> bool) {
    if images.iter().any(|image| test(image)) {
        images.retain(|image| test(image));
    }
}
