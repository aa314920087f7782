//! `run`: the least change with which a tool starts. The tool's own files are never modified.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::proof::Snapshot;
use super::{Consent, Draft, Mark, plan, relocate};
use crate::diagnose::audit::Load;
use crate::diagnose::{Scope, layout};
use crate::loader::Machine;
use crate::loader::dyld::{self, Policy};
use crate::model::macho::Signature;
use crate::model::*;
use crate::target::{Case, Planned};

/// A library that is found may need more, but not for ever.
const MAX_ROUNDS: usize = 256;
/// Where private files are planned until their content is known. It is as long as the names that replace it.
const UNSETTLED: &str = "unsettled-folder";

pub enum Way {
    /// Set these on the tool. They may name a folder of links that is planned in the draft.
    Variables(Vec<(&'static str, Name)>),
    /// Start this planned copy instead.
    Copy(Name),
}

/// Whether anything could be wrong. It spares a healthy tool the cost of a diagnosis.
pub fn is_plainly_healthy(graph: &Graph) -> bool {
    let is_stale = |image: &Image| {
        image
            .macho()
            .and_then(|macho| macho.signature.as_ref())
            .is_some_and(|s| s.fault.is_some())
    };
    graph
        .edges
        .iter()
        .all(|edge| !edge.failed() || edge.dependency.linkage.may_be_missing())
        && graph.elf_faults.is_empty()
        && !graph.files().any(|(_, _, image)| is_stale(image))
}

/// `scratch` is a real folder of the target in which anything private may be planned. [`settle`] must follow.
pub fn find_way(draft: &mut Draft, scope: &Scope, load: &Load, scratch: &Name) -> Option<Way> {
    let graph = load.run(draft.machine)?;
    let program = draft.machine.subject(&load.path).ok()?.file;
    let before = Snapshot::take(draft.machine, scope, std::slice::from_ref(load));
    let launcher = Launcher {
        scope,
        load,
        graph: &graph,
        before: &before,
    };
    let home = scratch.join(UNSETTLED);
    // Where a whole folder would shadow something, the loader is offered one that holds only what it lacks.
    for links in [None, Some(&home)] {
        if let Some(variables) = launcher.gather(draft, links) {
            return Some(Way::Variables(variables));
        }
        draft.roll_back(Mark::default());
    }
    // A copy of a privileged program would run with other rights than its maker meant.
    let is_privileged = crate::loader::is_privileged(draft.machine, &program);
    let relocations = [false, true].into_iter().filter(|_| !is_privileged);
    { relocations }.find_map(|is_relocated| {
        let copy = launcher.copy(draft, &program.path, &home, is_relocated);
        if copy.is_none() {
            draft.roll_back(Mark::default());
        }
        copy.map(Way::Copy)
    })
}

/// Moves what is planned to a folder that is named after its content, and leaves out what an earlier run put there.
/// So nothing stale is ever used, and nothing that a running tool relies on is ever replaced.
pub fn settle(draft: &mut Draft, way: Way, scratch: &Name) -> std::io::Result<Way> {
    let target = &draft.machine.target;
    let mut content = xxhash_rust::xxh3::Xxh3::new();
    match &way {
        // A neighbour's link follows from its name, so new neighbours need no new copy.
        Way::Copy(path) => {
            let copy = target
                .file(path, Case::Exact)
                .ok_or(std::io::ErrorKind::NotFound)?;
            content.update(path);
            content.update(&target.open(&copy)?.fingerprint()?.to_le_bytes());
        }
        Way::Variables(_) => {
            for (path, planned) in target.planned() {
                if let Planned::Link(to) = planned {
                    content.update(&Name::concat(&[path, b"\0", to, b"\0"]));
                }
            }
        }
    }
    let (from, to) = (
        scratch.join(UNSETTLED),
        scratch.join(format!("{:016x}", content.digest())),
    );
    let items: Vec<_> = target
        .planned()
        .map(|(path, planned)| (path.moved(&from, &to), planned.clone()))
        .collect();
    draft.roll_back(Mark::default());
    for (path, planned) in items {
        if draft.machine.target.entry(&path).is_err() {
            draft.machine.target.plan(&path, Some(planned));
        }
    }
    let moved = |value: Name| Name::new(value.replace(&*from, &*to));
    Ok(match way {
        Way::Copy(path) => Way::Copy(moved(path)),
        Way::Variables(all) => Way::Variables(
            all.into_iter()
                .map(|(name, value)| (name, moved(value)))
                .collect(),
        ),
    })
}

struct Launcher<'a> {
    scope: &'a Scope,
    load: &'a Load,
    graph: &'a Graph,
    before: &'a Snapshot,
}

impl Launcher<'_> {
    /// Adds the folder of each library that is missing to a variable, until the load works. With `links`, that one
    /// folder is added instead, and gets a link to each.
    fn gather(&self, draft: &mut Draft, links: Option<&Name>) -> Option<Vec<(&'static str, Name)>> {
        let mut variables: Vec<(&'static str, Name)> = Vec::new();
        let mut supplied = foldhash::HashSet::default();
        for _ in 0..MAX_ROUNDS {
            let mut load = self.load.clone();
            load.process.env.extend(
                variables
                    .iter()
                    .map(|(name, value)| (Name::from(*name), value.clone())),
            );
            let state = Snapshot::take(draft.machine, self.scope, &[load]);
            let errors: Vec<&Finding> = state
                .findings
                .iter()
                .map(|(_, finding)| finding)
                .filter(|finding| finding.is_error())
                .collect();
            if errors.is_empty() {
                return state
                    .diverted_from(self.before, &[])
                    .is_none()
                    .then_some(variables);
            }
            let count = supplied.len();
            for finding in errors {
                let library = finding.library.as_ref()?;
                let name = finding.dependency.as_ref()?;
                let framework =
                    dyld::framework_tail(name).filter(|_| self.load.format == Format::MachO);
                let tail = framework.clone().unwrap_or_else(|| name.leaf());
                let folder = match links {
                    None => Name::new(library.strip_suffix(&*tail)?.strip_suffix(b"/")?),
                    Some(links) => {
                        let real = draft.machine.target.file(library, Case::Exact)?.path;
                        draft.folder(&links.join(&tail).parent());
                        draft.link(&links.join(&tail), real);
                        links.clone()
                    }
                };
                supplied.insert(name.clone());
                self.append(&mut variables, framework.is_some(), &folder);
            }
            if supplied.len() == count {
                return None;
            }
        }
        None
    }

    /// dyld searches its fallback variables last, so they shadow nothing. Setting one drops its defaults, though.
    fn append(&self, variables: &mut Vec<(&'static str, Name)>, is_framework: bool, folder: &Name) {
        let (name, defaults) = match (self.load.format, is_framework) {
            (Format::Elf, _) => ("LD_LIBRARY_PATH", ""),
            (Format::MachO, false) => ("DYLD_FALLBACK_LIBRARY_PATH", "/usr/local/lib:/usr/lib"),
            (Format::MachO, true) => (
                "DYLD_FALLBACK_FRAMEWORK_PATH",
                "/Library/Frameworks:/System/Library/Frameworks",
            ),
        };
        let policy = Policy(self.graph.context.version);
        let uses_defaults = self.graph.files().any(|(_, _, image)| {
            image
                .macho()
                .is_some_and(|macho| policy.has_default_fallbacks(macho))
        });
        let index = variables
            .iter()
            .position(|(set, _)| *set == name)
            .unwrap_or_else(|| {
                let inherited = self.load.process.variable(name).cloned();
                variables.push((
                    name,
                    inherited.unwrap_or(if uses_defaults { defaults } else { "" }.into()),
                ));
                variables.len() - 1
            });
        let value = &mut variables[index].1;
        if !value
            .split(|&byte| byte == b':')
            .any(|entry| entry == &**folder)
        {
            *value = Name::concat(&[value, if value.is_empty() { b"" } else { b":" }, folder]);
        }
    }

    /// The copy sits among links to all that surrounds the original, so it finds its data and runfiles as before. Its
    /// relative rpaths mostly do too, which saves room in the header; `is_relocated` makes them absolute instead.
    fn copy(
        &self,
        draft: &mut Draft,
        program: &Name,
        home: &Name,
        is_relocated: bool,
    ) -> Option<Name> {
        let mut loads = [self.load.clone()];
        let consent = Consent {
            replace_certificate: true,
            drop_optional_commands: true,
            only_within: Some(program.clone()),
            ..Consent::default()
        };
        // An edited copy loses its team, and would refuse its own team's libraries. So it gives up library validation,
        // and may have only what the original would have accepted.
        let team = signature_of(draft.machine, program)
            .filter(Signature::validates_libraries)
            .and_then(|signature| signature.team);
        if team.is_some() {
            draft.edit(program, &[Edit::Unharden]).ok()?;
        }
        let repaired = plan(draft, self.scope, &consent, &loads).report;
        let is_foreign = |image: &ImageEntry| {
            image.source == Origin::Disk
                && image.path != *program
                && !dyld::is_system(&image.path)
                && team_of(draft.machine, &image.path) != team
        };
        if repaired.verdict == Verdict::Fails
            || team.is_some() && repaired.images.iter().any(is_foreign)
        {
            return None;
        }
        let mirror = |path: &Name| Name::concat(&[home, path]);
        let copy = mirror(program);
        if is_relocated {
            relocate(draft, self.scope, &mut loads, program, &copy, true).ok()?;
        } else {
            let file = draft.plan_of(program)?;
            draft.roll_back(Mark::default());
            draft.folder(&copy.parent());
            draft.put(&copy, file).ok()?;
            loads[0].path = copy.clone();
        }
        for folder in program
            .ancestors()
            .filter(|folder| may_hold_data(folder, program))
        {
            for (name, _) in draft.machine.target.list(&folder).unwrap_or_default() {
                let neighbour = folder.join(name);
                if !program.is_under(&neighbour) {
                    draft.link(&mirror(&neighbour), neighbour);
                }
            }
        }
        let state = Snapshot::take(draft.machine, self.scope, &loads);
        let libraries = |images: &[ImageEntry]| -> BTreeSet<Name> {
            images
                .iter()
                .map(|image| image.path.clone())
                .filter(|path| path != program && *path != copy)
                .collect()
        };
        let loads_well = !state.findings.iter().any(|(_, finding)| finding.is_error());
        (loads_well && libraries(&state.images) == libraries(&repaired.images)).then_some(copy)
    }
}

fn signature_of(machine: &Machine, path: &Name) -> Option<Signature> {
    machine.subject(path).ok()?.binary.images[0]
        .macho()?
        .signature
        .clone()
}

fn team_of(machine: &Machine, path: &Name) -> Option<Name> {
    signature_of(machine, path)?.team
}

/// Whether a program might look for its own files in this folder above it. /tmp or a home folder is large and mostly
/// unrelated, so it counts only as the program's own folder or its prefix.
fn may_hold_data(folder: &Name, program: &Name) -> bool {
    let own = program.parent();
    let is_prefix =
        *folder == own.parent() && matches!(&*own.leaf(), b"bin" | b"sbin" | b"libexec");
    *folder == own || is_prefix || !layout::is_common_ground(folder)
}
