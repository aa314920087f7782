//! Who loads what: the fewest loads that between them put every slice of every binary in its natural setting.

use foldhash::HashMap;
use rayon::prelude::*;

use super::Inventory;
use super::order::{Order, Slice};
use crate::diagnose::checks::permissions;
use crate::loader::{self, Loader, Machine, Subject};
use crate::model::{Arch, Graph, Image, Kind, Name, Process, User};
use crate::package::{self, app, declared, launchers, python};

/// How many graphs each thread makes before they are handed on.
const BATCH_FOR_A_THREAD: usize = 16;

/// One process to simulate.
#[derive(Clone)]
pub struct Load {
    pub path: Name,
    pub loader: &'static dyn Loader,
    pub process: Process,
}

impl Load {
    /// Reads the file afresh, so that planned changes count.
    pub fn run(&self, machine: &Machine) -> Option<Graph> {
        Some(
            machine
                .subject(&self.path)
                .ok()?
                .load(machine, &self.process),
        )
    }

    /// The same load of a copy, once the real path `from` has been copied to `to`.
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

    pub fn with_variables(&self, variables: &[(&'static str, Name)]) -> Self {
        let mut load = self.clone();
        load.process.env.extend(
            variables
                .iter()
                .map(|(name, value)| (Name::from(*name), value.clone())),
        );
        load
    }
}

/// The loads that [`for_each_load`] makes, with those of one file next to each other.
pub fn loads(machine: &Machine, process: &Process, inventory: &Inventory) -> Vec<Load> {
    let mut all = Vec::new();
    for_each_load(machine, &process.without_symbols(), inventory, |loads| {
        all.extend(loads.into_iter().map(|(load, _)| load))
    });
    in_order(all, process)
}

/// Puts the loads of one file next to each other, and has them check symbols if `process` does.
pub fn in_order(mut loads: Vec<Load>, process: &Process) -> Vec<Load> {
    for load in &mut loads {
        load.process.check_symbols = process.check_symbols;
    }
    loads.sort_by(|a, b| a.path.cmp(&b.path));
    loads
}

/// A slice to be judged.
struct Unit<'a> {
    subject: &'a Subject,
    image: &'a Image,
    host: Option<Name>,
    /// `None` where the host has no slice like it, and so decides.
    arch: Option<Arch>,
}

impl Unit<'_> {
    fn slice(&self) -> Slice {
        let key = |name: &Name| (self.image.arch.family(), name.leaf());
        let names = std::iter::once(&self.subject.file.path).chain(&self.image.install_name);
        let names: Vec<_> = names
            .filter(|_| self.image.kind == Kind::Library)
            .map(key)
            .collect();
        let wanted = self
            .image
            .dependencies
            .iter()
            .map(|dependency| key(&dependency.name));
        Slice {
            is_program: self.image.kind == Kind::Executable,
            wants: wanted.filter(|name| !names.contains(name)).collect(),
            names,
        }
    }
}

/// `visit` gets the loads in batches, in a fixed [`Order`].
pub fn for_each_load(
    machine: &Machine,
    process: &Process,
    inventory: &Inventory,
    mut visit: impl FnMut(Vec<(Load, Graph)>) + Send,
) {
    let units: Vec<Unit> = inventory
        .binaries
        .par_iter()
        .flat_map_iter(|subject| {
            units_of(
                machine,
                process,
                subject,
                inventory.named.contains(&subject.file.path),
            )
        })
        .collect();
    let installed_at_root: Vec<Name> = inventory
        .descriptions
        .iter()
        .filter_map(declared::installed_at_root)
        .collect();
    let by_slice: HashMap<_, _> = units
        .iter()
        .enumerate()
        .map(|(id, unit)| ((&unit.subject.file.path, unit.image.arch), id))
        .collect();
    // Also returns the units that the load has covered.
    let run = |&id: &usize| {
        let Unit {
            subject,
            host,
            arch,
            ..
        } = &units[id];
        let is_audited = !inventory.named.contains(&subject.file.path);
        let process = Process {
            arch: process.arch.or(*arch),
            host: host.clone(),
            installed_package: installed_at_root
                .iter()
                .find(|top| subject.file.path.is_under(top))
                .cloned(),
            is_audited,
            user: (process.user.clone())
                .filter(|user| !is_audited || is_meant_for(machine, user, subject)),
            ..process.clone()
        };
        let process = launchers::launched(machine, subject, process);
        let graph = subject.load(machine, &process);
        let covered: Vec<usize> = graph
            .files()
            .filter_map(|(_, node, image)| by_slice.get(&(&node.path, image.arch)).copied())
            .collect();
        let load = Load {
            path: subject.path.clone(),
            loader: loader::for_graph(&graph),
            process,
        };
        (covered, (load, graph))
    };
    let mut order = Order::of(units.iter().map(Unit::slice).collect());
    let mut unvisited = Vec::new();
    while let Some(round) = order.next_round() {
        for ids in round.chunks(BATCH_FOR_A_THREAD * rayon::current_num_threads()) {
            // A thread that has no load left to make finds work in the batch before.
            let ((), made): (_, Vec<_>) = rayon::join(
                || visit(std::mem::take(&mut unvisited)),
                // One load may take as long as all the others.
                || ids.par_iter().with_max_len(1).map(run).collect(),
            );
            for (&id, (covered, load)) in ids.iter().zip(made) {
                unvisited.extend(order.admit(id, &covered).then_some(load));
            }
        }
    }
    visit(unvisited);
}

/// What an image's user may not use is there for another, unless it is a command that nobody may start.
fn is_meant_for(machine: &Machine, user: &User, file: &Subject) -> bool {
    let access = permissions::access_to(file.binary.kind());
    let is_dead_command =
        permissions::is_command(&file.file.path, file.binary.kind()) && file.file.mode & 0o111 == 0;
    is_dead_command
        || machine
            .target
            .access_denied_by(user, &file.file.path, access)
            .is_none()
}

fn units_of<'a>(
    machine: &Machine,
    process: &Process,
    subject: &'a Subject,
    is_named: bool,
) -> Vec<Unit<'a>> {
    let host = host_of(machine, process, subject, is_named);
    let host_archs = host
        .as_ref()
        .and_then(|host| machine.subject(host).ok())
        .map(|host| host.binary.archs());
    let mut images: Vec<&Image> = subject.binary.images.iter().map(|image| &**image).collect();
    // A slice that is not asked for or promised, that no machine runs any more, or that the host cannot load, matters only when
    // there is no other.
    prefer(&mut images, |image| {
        process
            .arch
            .is_none_or(|arch| arch.family() == image.arch.family())
    });
    if images.len() > 1
        && let Some(promised) = package::archs_promised_around(&subject.file.path)
    {
        prefer(&mut images, |image| promised.contains(&image.arch.family()));
    }
    prefer(&mut images, |image| {
        subject.loader().runtime().still_runs(image.arch)
    });
    prefer(&mut images, |image| is_hosted(&host_archs, image));
    // An interpreter imports the module of its environment, whatever that is built for.
    let is_bound = is_named
        || python::is_named_as_module(&subject.file.path)
            && host.is_some()
            && python::is_installed(&machine.target, &subject.file.path);
    let units = images.into_iter().map(|image| {
        let (host, arch) = match (is_hosted(&host_archs, image), is_bound) {
            (true, _) => (host.clone(), Some(image.arch)),
            (false, true) => (host.clone(), None),
            (false, false) => (None, Some(image.arch)),
        };
        Unit {
            subject,
            image,
            host,
            arch,
        }
    });
    units.collect()
}

fn host_of(
    machine: &Machine,
    process: &Process,
    subject: &Subject,
    is_named: bool,
) -> Option<Name> {
    match &process.host {
        _ if subject.binary.kind() == Kind::Executable => None,
        Some(host) => Some(host.clone()),
        None if is_named => package::infer_host(machine, subject).map(|(host, _)| host),
        None if process.infers_interpreter => {
            app::host(machine, subject).or_else(|| python::installed_host(machine, subject))
        }
        None => app::host(machine, subject),
    }
}

fn is_hosted(host_archs: &Option<Vec<Arch>>, image: &Image) -> bool {
    host_archs.as_ref().is_none_or(|archs| {
        archs
            .iter()
            .any(|arch| arch.family() == image.arch.family())
    })
}

/// Keeps only the images that pass a test, if any does.
fn prefer(images: &mut Vec<&Image>, test: impl Fn(&Image) -> bool) {
    if images.iter().any(|image| test(image)) {
        images.retain(|image| test(image));
    }
}
