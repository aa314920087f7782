//! `run`: the least change with which a tool starts. The tool's own files are never modified.

use std::io;

use bstr::ByteSlice;

use super::planner::{self, Constraints};
use super::relocation::{Move, copy_to};
use super::snapshot::Snapshot;
use super::{Consent, Draft, Plan, Watch};
use crate::diagnose::Scope;
use crate::diagnose::audit::{Inventory, Load};
use crate::loader::{Machine, Subject};
use crate::model::macho::Signature;
use crate::model::*;
use crate::package::dirs::holds_unrelated_things;
use crate::vfs::{Case, Planned};

/// A library that is found may need more, but not for ever.
const MAX_ROUNDS: usize = 256;
/// Where private files are planned until their content is known. It is as long as the names that replace it.
const UNNAMED_DIR: &str = "unsettled-directory";

pub type Variables = Vec<(&'static str, Name)>;

/// How a tool is made to start.
pub enum Method {
    /// Set these on the tool. They may name a directory of links that is in the plan.
    Variables(Variables),
    /// Start this planned copy instead.
    Copy(Name),
}

/// Whether anything could be wrong. It spares a healthy tool the cost of a diagnosis.
pub fn is_plainly_healthy(graph: &Graph) -> bool {
    let mut signatures = graph.files().filter_map(|(_, _, image)| image.signature());
    graph.works()
        && !graph.edges.iter().any(Edge::is_skipped)
        && graph.objections.is_empty()
        && signatures.all(|signature| signature.fault.is_none())
}

/// `scratch` is a real directory of the target in which anything private may be planned. [`name_dir`] must follow.
///
/// The error has an obstacle only if a way was found, and the guard refused it.
pub fn plan(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    tool: &Subject,
    scratch: &Name,
) -> Result<(Plan, Method), Option<Obstacle>> {
    let load = Load {
        path: tool.path.clone(),
        loader: tool.loader(),
        process: process.clone(),
    };
    let launcher = Launcher {
        scope,
        graph: tool.load(machine, process),
        before: Snapshot::take(machine, scope, std::slice::from_ref(&load)),
        home: scratch.join(UNNAMED_DIR),
        load,
    };
    let mut draft = Draft::new(machine);
    let method = launcher.find_method(&mut draft, &tool.file).ok_or(None)?;
    let inventory = Inventory::of_one(tool.clone());
    let watch = match &method {
        Method::Variables(variables) => Watch {
            variables,
            ..Watch::in_place(process, &inventory)
        },
        Method::Copy(copy) => Watch {
            copy: Some((&tool.file.path, copy)),
            ..Watch::in_place(process, &inventory)
        },
    };
    Ok((
        draft
            .finish(&watch, &consent_within(scratch))
            .map_err(Some)?,
        method,
    ))
}

/// A private copy is nobody else's to protect.
fn consent_within(path: &Name) -> Consent {
    Consent {
        replace_certificate: true,
        drop_optional_commands: true,
        only_within: Some(path.clone()),
        ..Consent::default()
    }
}

/// Moves what is planned to a directory that is named after its content, and leaves out what an earlier run put there.
/// So nothing stale is ever used, and nothing that a running tool relies on is ever replaced.
pub fn name_dir(plan: Plan, method: Method, scratch: &Name) -> io::Result<(Plan, Method)> {
    let target = plan.target();
    let mut content = xxhash_rust::xxh3::Xxh3::new();
    match &method {
        // A neighbour's link follows from its name, so new neighbours need no new copy.
        Method::Copy(path) => {
            let copy = target
                .file(path, Case::Exact)
                .ok_or(io::ErrorKind::NotFound)?;
            content.update(path);
            content.update(&target.open(&copy)?.fingerprint()?.to_le_bytes());
        }
        Method::Variables(_) => {
            for (path, planned) in target.planned() {
                if let Planned::Link(to) = planned {
                    content.update(&Name::concat(&[path, b"\0", to, b"\0"]));
                }
            }
        }
    }
    let (from, to) = (
        scratch.join(UNNAMED_DIR),
        scratch.join(format!("{:016x}", content.digest())),
    );
    let method = match method {
        Method::Copy(path) => Method::Copy(path.moved(&from, &to)),
        Method::Variables(all) => Method::Variables(
            all.into_iter()
                .map(|(name, value)| (name, Name::new(value.replace(&*from, &*to))))
                .collect(),
        ),
    };
    Ok((plan.moved(&from, &to), method))
}

/// How the loader is offered a library.
#[derive(Clone, Copy)]
enum Offer {
    ItsDir,
    /// For when the whole directory would shadow something.
    LinkInPrivateDir,
}

/// What becomes of the relative paths in a private copy.
#[derive(Clone, Copy)]
enum RelativePaths {
    /// The links around the copy make most of them work, which saves room in the header.
    Kept,
    MadeAbsolute,
}

struct Launcher<'a> {
    scope: &'a Scope,
    load: Load,
    graph: Graph,
    before: Snapshot,
    /// The private directory.
    home: Name,
}

impl Launcher<'_> {
    fn find_method(&self, draft: &mut Draft, program: &FileRef) -> Option<Method> {
        for offer in [Offer::ItsDir, Offer::LinkInPrivateDir] {
            if let Ok(variables) = draft.attempt(|draft| self.variables(draft, offer).ok_or(())) {
                return Some(Method::Variables(variables));
            }
        }
        // A copy of a privileged program would run with other rights than its maker meant.
        if draft.machine().is_privileged(program) {
            return None;
        }
        let mut tries = [RelativePaths::Kept, RelativePaths::MadeAbsolute].into_iter();
        tries
            .find_map(|paths| {
                draft
                    .attempt(|draft| self.copy(draft, &program.path, paths).ok_or(()))
                    .ok()
            })
            .map(Method::Copy)
    }

    /// Adds a directory to a variable for each library that is missing, until the load works.
    fn variables(&self, draft: &mut Draft, offer: Offer) -> Option<Variables> {
        let mut variables = Variables::new();
        let mut supplied = foldhash::HashSet::default();
        for _ in 0..MAX_ROUNDS {
            let state = Snapshot::take(
                draft.machine(),
                self.scope,
                &[self.load.with_variables(&variables)],
            );
            if !state.has_error() {
                return state
                    .no_worse_than(&self.before, draft, None)
                    .ok()
                    .map(|()| variables);
            }
            let count = supplied.len();
            for finding in state.findings().filter(|finding| finding.is_error()) {
                let (name, library) = (finding.dependency.as_ref()?, finding.library.as_ref()?);
                let dir =
                    self.dir_with(draft, &self.load.loader.search_tail(name), library, offer)?;
                supplied.insert(name.clone());
                self.append(&mut variables, name, &dir);
            }
            if supplied.len() == count {
                return None;
            }
        }
        None
    }

    /// A directory that has `library` at `tail`.
    fn dir_with(
        &self,
        draft: &mut Draft,
        tail: &Name,
        library: &Name,
        offer: Offer,
    ) -> Option<Name> {
        if let Offer::ItsDir = offer {
            return library.before(tail);
        }
        let (link, real) = (
            self.home.join(tail),
            draft.target().file(library, Case::Exact)?.path,
        );
        draft.dir(&link.parent());
        draft.link(&link, real);
        Some(self.home.clone())
    }

    fn append(&self, variables: &mut Variables, library: &Name, dir: &Name) {
        let variable = self.load.loader.launch_variable(Some(&self.graph), library);
        let index = variables
            .iter()
            .position(|(name, _)| *name == variable.name)
            .unwrap_or_else(|| {
                let inherited = self.load.process.variable(variable.name).cloned();
                variables.push((variable.name, inherited.unwrap_or(variable.defaults.into())));
                variables.len() - 1
            });
        let value = &mut variables[index].1;
        if !value
            .split(|&byte| byte == b':')
            .any(|entry| entry == &**dir)
        {
            *value = Name::concat(&[value, if value.is_empty() { b"" } else { b":" }, dir]);
        }
    }

    /// The copy sits among links to all that surrounds the original, so it finds its data and runfiles as before.
    fn copy(&self, draft: &mut Draft, program: &Name, paths: RelativePaths) -> Option<Name> {
        self.repair(draft, program)?;
        let repaired = Snapshot::take(
            draft.machine(),
            self.scope,
            std::slice::from_ref(&self.load),
        );
        let copy = self.mirror(program);
        let mut loads = [self.load.clone()];
        match paths {
            RelativePaths::MadeAbsolute => {
                copy_to(
                    draft,
                    &mut loads,
                    &Move {
                        from: program,
                        to: &copy,
                        is_temporary: true,
                    },
                )
                .ok()?;
            }
            RelativePaths::Kept => {
                let file = draft.plan_of(program)?;
                draft.clear();
                draft.dir(&copy.parent());
                draft.put(&copy, file).ok()?;
                loads[0].path = copy.clone();
            }
        }
        for dir in program
            .ancestors()
            .filter(|dir| may_hold_data(dir, program))
        {
            for neighbour in draft
                .target()
                .paths_in(&dir)
                .into_iter()
                .filter(|path| !program.is_under(path))
            {
                draft.link(&self.mirror(&neighbour), neighbour);
            }
        }
        let state = Snapshot::take(draft.machine(), self.scope, &loads);
        let is_as_good = state
            .no_worse_than(&repaired, draft, Some((program, &copy)))
            .is_ok();
        (!state.has_error() && is_as_good).then_some(copy)
    }

    fn mirror(&self, path: &Name) -> Name {
        Name::concat(&[&self.home, path])
    }

    /// Repairs the program in its own place.
    fn repair(&self, draft: &mut Draft, program: &Name) -> Option<()> {
        let consent = consent_within(program);
        // An edited copy loses its team, and would refuse its own team's libraries. So it gives up library validation,
        // and may have only what the original would have accepted.
        let team = signature_of(draft.machine(), program)
            .filter(Signature::validates_libraries)
            .and_then(|signature| signature.team);
        if team.is_some() {
            draft.edit(program, &[Edit::Unharden]).ok()?;
        }
        let constraints = Constraints::new(self.scope, &consent);
        let report = planner::cure(draft, constraints, std::slice::from_ref(&self.load)).report;
        let mut from_disk = report
            .images
            .iter()
            .filter(|image| image.source == Origin::Disk && image.path != *program);
        let has_foreign_library = team.is_some()
            && from_disk.any(|image| {
                !self.load.loader.is_system(&image.path)
                    && signature_of(draft.machine(), &image.path).and_then(|own| own.team) != team
            });
        (report.verdict() != Verdict::Fails && !has_foreign_library).then_some(())
    }
}

fn signature_of(machine: &Machine, path: &Name) -> Option<Signature> {
    machine.subject(path).ok()?.binary.images[0]
        .signature()
        .cloned()
}

/// Whether a program might look for its own files in this directory above it. /tmp or a home directory is large and mostly
/// unrelated, so it counts only as the program's own directory or its prefix.
fn may_hold_data(dir: &Name, program: &Name) -> bool {
    let own = program.parent();
    let is_prefix = *dir == own.parent() && matches!(&*own.leaf(), b"bin" | b"sbin" | b"libexec");
    *dir == own || is_prefix || !holds_unrelated_things(dir)
}
