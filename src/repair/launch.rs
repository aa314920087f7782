//! Plans how `dyldoc run` starts a program that fails to load, without modifying its files.
//!
//! These methods are tried in order, and the first that works without a regression is used:
//!
//! 1. Add the directory of each missing library to the loader's environment variables.
//! 2. Add a private directory instead, with a symlink to each missing library. This helps when a
//!    library's own directory would shadow other libraries.
//! 3. Start a repaired copy of the program. The copy is in a private directory that mirrors the
//!    original's surroundings with symlinks, so that it still finds its data files.
//!
//! The private directory is a subdirectory of the user's scratch directory, and is planned under a
//! placeholder name. [`name_dir_by_content`] then renames it after a hash of its contents, so that
//! later runs can reuse it.

use std::io;

use bstr::ByteSlice;

use super::planner::{self, Constraints};
use super::relocation::{TreeCopy, copy_to};
use super::snapshot::Snapshot;
use super::{Consent, Draft, Workload, WritePlan};
use crate::diagnose::Scope;
use crate::diagnose::audit::{Inventory, Load};
use crate::diagnose::env_vars::{self, EnvVars, LibraryDir, SearchPaths, Trial};
use crate::loader::{Machine, Subject};
use crate::model::macho::Signature;
use crate::model::*;
use crate::package::dirs::is_catch_all_dir;
use crate::vfs::{Case, Planned};

/// How many loads may be simulated. Each one can reveal another level of missing libraries.
const MAX_TRIALS: usize = 256;
/// The placeholder name of the private directory. It is at least as long as the final name, so a
/// path that fits in a header still fits after the rename.
const PLACEHOLDER_DIR: &str = "unsettled-directory";

/// How to start the program.
pub enum Method {
    /// Set these environment variables. They may name a directory of symlinks that is in the plan.
    Variables(EnvVars),
    /// Start this planned copy instead.
    Copy(Name),
}

/// Whether a load clearly has no problem, so that `run` can skip the cost of a diagnosis.
pub fn is_plainly_healthy(graph: &Graph) -> bool {
    let mut signatures = graph.files().filter_map(|(_, _, image)| image.signature());
    graph.works()
        && !graph.edges.iter().any(Edge::is_skipped)
        && graph.image_problems.is_empty()
        && signatures.all(|signature| signature.fault.is_none())
}

/// Finds a method to start `tool`, and plans its private files under the real directory `scratch`.
/// The result must be passed to [`name_dir_by_content`].
///
/// The error has an obstacle only if a method was found and the regression check rejected it.
pub fn plan(
    machine: &mut Machine,
    scope: &Scope,
    process: &Process,
    tool: &Subject,
    scratch: &Name,
) -> Result<(WritePlan, Method), Option<Obstacle>> {
    let load = Load {
        path: tool.path.clone(),
        loader: tool.loader(),
        process: process.clone(),
    };
    let launcher = Launcher {
        scope,
        graph: tool.load(machine, process),
        before: Snapshot::take(machine, scope, std::slice::from_ref(&load)),
        private_dir: scratch.join(PLACEHOLDER_DIR),
        load,
    };
    let (inventory, consent) = (Inventory::of_one(tool.clone()), consent_within(scratch));
    let mut obstacle = None;
    for approach in APPROACHES {
        let mut draft = Draft::new(machine);
        let Some(method) = launcher.find_method(&mut draft, &tool.file, approach) else {
            continue;
        };
        let mut workload = Workload::in_place(process, &inventory);
        match &method {
            Method::Variables(variables) => workload.variables = variables,
            Method::Copy(copy) => workload.copy = Some((&tool.file.path, copy)),
        }
        match draft.finish(&workload, &consent) {
            Ok(plan) => return Ok((plan, method)),
            Err(found) => obstacle = obstacle.or(Some(found)),
        }
    }
    Err(obstacle)
}

/// Permits any edit under `path`. The edits only reach a private copy, so none needs a flag.
fn consent_within(path: &Name) -> Consent {
    Consent {
        replace_certificate: true,
        drop_optional_commands: true,
        only_within: Some(path.clone()),
        ..Consent::default()
    }
}

/// Renames the private directory after a hash of its contents, and drops from the plan what an
/// earlier run already wrote there. So stale files are never used, and files that a running program
/// relies on are never replaced.
pub fn name_dir_by_content(
    plan: WritePlan,
    mut method: Method,
    scratch: &Name,
) -> io::Result<(WritePlan, Method)> {
    let target = plan.target();
    let mut content = xxhash_rust::xxh3::Xxh3::new();
    match &method {
        // The symlinks around a copy follow from their names, so they are not hashed. A new file
        // beside the original then needs no new copy.
        Method::Copy(path) => {
            let copy = target.file(path, Case::Exact);
            let copy = copy.ok_or(io::ErrorKind::NotFound)?;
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
    let from = scratch.join(PLACEHOLDER_DIR);
    let to = scratch.join(format!("{:016x}", content.digest()));
    match &mut method {
        Method::Copy(path) => *path = path.moved(&from, &to),
        Method::Variables(variables) => {
            for (_, value) in variables {
                *value = Name::new(value.replace(&*from, &*to));
            }
        }
    }
    Ok((plan.moved(&from, &to), method))
}

#[derive(Clone, Copy)]
enum Approach {
    Variables(AddedDir),
    Copy(RelativePaths),
}

const APPROACHES: [Approach; 4] = [
    Approach::Variables(AddedDir::Original),
    Approach::Variables(AddedDir::Private),
    Approach::Copy(RelativePaths::Kept),
    Approach::Copy(RelativePaths::MadeAbsolute),
];

/// Which directory is added to the search path for a missing library.
#[derive(Clone, Copy)]
enum AddedDir {
    /// The directory that the library is in.
    Original,
    /// The private directory, which gets a symlink to the library.
    Private,
}

/// What happens to the relative paths in a private copy.
#[derive(Clone, Copy)]
enum RelativePaths {
    /// The symlinks around the copy make most of them work, and no header padding is used.
    Kept,
    MadeAbsolute,
}

struct Launcher<'a> {
    scope: &'a Scope,
    load: Load,
    /// The result of `load`, which fails, and its findings for the regression check.
    graph: Graph,
    before: Snapshot,
    private_dir: Name,
}

impl Launcher<'_> {
    fn find_method(&self, draft: &mut Draft, program: &FileRef, how: Approach) -> Option<Method> {
        match how {
            Approach::Variables(added) => self.find_env_vars(draft, added).map(Method::Variables),
            // A copy of a privileged program would not run with the privileges that it was given.
            Approach::Copy(_) if draft.machine().is_privileged(program) => None,
            Approach::Copy(paths) => self
                .plan_copy(draft, &program.path, paths)
                .map(Method::Copy),
        }
    }

    /// Methods 1 and 2 at the top of this file: finds variables that make the load work.
    fn find_env_vars(&self, draft: &mut Draft, added: AddedDir) -> Option<EnvVars> {
        let paths = SearchPaths::new(self.load.loader, Some(&self.graph), &self.load.process);
        env_vars::search(paths, Vec::new(), MAX_TRIALS, |variables| {
            let load = self.load.with_variables(variables);
            let state = Snapshot::take(draft.machine(), self.scope, &[load]);
            if state.has_error() {
                let errors = state.findings().filter(|finding| finding.is_error());
                let dirs = errors.map(|finding| self.dir_to_add(draft, finding, added));
                dirs.collect::<Option<_>>()
                    .map_or(Trial::Fails, Trial::Needs)
            } else if state.check_no_worse_than(&self.before, draft, None).is_ok() {
                Trial::Works
            } else {
                Trial::Fails
            }
        })
    }

    /// Returns a directory in which the loader would find the library that `finding` is missing.
    fn dir_to_add(
        &self,
        draft: &mut Draft,
        finding: &Finding,
        added: AddedDir,
    ) -> Option<LibraryDir> {
        let (name, path) = (finding.dependency.as_ref()?, finding.library.as_ref()?);
        let tail = self.load.loader.leaf_or_framework_path(name);
        let dir = match added {
            AddedDir::Original => path.before(&tail)?,
            AddedDir::Private => {
                let real_path = draft.target().file(path, Case::Exact)?.path;
                let link = self.private_dir.join(&tail);
                draft.dir(&link.parent());
                draft.link(&link, real_path);
                self.private_dir.clone()
            }
        };
        let library = name.clone();
        Some(LibraryDir { library, dir })
    }

    /// Method 3 of that list: plans a repaired copy of the program, and returns its path.
    fn plan_copy(&self, draft: &mut Draft, program: &Name, paths: RelativePaths) -> Option<Name> {
        if !self.repair(draft, program) {
            return None;
        }
        let mut loads = [self.load.clone()];
        let repaired = Snapshot::take(draft.machine(), self.scope, &loads);
        let copy = self.mirror(program);
        match paths {
            RelativePaths::MadeAbsolute => {
                let tree = TreeCopy {
                    from: program,
                    to: &copy,
                    is_temporary: true,
                };
                copy_to(draft, &mut loads, &tree).ok()?;
            }
            RelativePaths::Kept => {
                let file = draft.plan_of(program)?;
                draft.clear();
                draft.dir(&copy.parent());
                draft.put(&copy, file).ok()?;
                loads[0].path = copy.clone();
            }
        }
        // Mirror the program's surroundings, so that the copy finds its data files.
        let ancestors = program.ancestors();
        for dir in ancestors.filter(|dir| may_hold_data(dir, program)) {
            for neighbor in draft.target().paths_in(&dir) {
                if !program.is_under(&neighbor) {
                    draft.link(&self.mirror(&neighbor), neighbor);
                }
            }
        }
        let state = Snapshot::take(draft.machine(), self.scope, &loads);
        let comparison = state.check_no_worse_than(&repaired, draft, Some((program, &copy)));
        (!state.has_error() && comparison.is_ok()).then_some(copy)
    }

    /// Returns the counterpart of `path` in the private directory.
    fn mirror(&self, path: &Name) -> Name {
        Name::concat(&[&self.private_dir, path])
    }

    /// Drafts a repair of the program at its original path. Returns whether it then loads.
    fn repair(&self, draft: &mut Draft, program: &Name) -> bool {
        let consent = consent_within(program);
        // An edited copy loses its Team ID, so library validation would reject its own libraries.
        // Turn validation off, and check below that it loads only what the original would accept.
        let team = signature_of(draft.machine(), program)
            .filter(Signature::validates_libraries)
            .and_then(|signature| signature.team);
        if team.is_some() && draft.edit(program, &[Edit::Unharden]).is_err() {
            return false;
        }
        let constraints = Constraints::new(self.scope, &consent);
        let loads = std::slice::from_ref(&self.load);
        let report = planner::plan_fixes(draft, constraints, loads).report;
        let is_valid = |team: Name| {
            let mut libraries = report.images.iter().filter(|image| image.path != *program);
            libraries.all(|library| self.passes_library_validation(draft, library, &team))
        };
        report.verdict() != Verdict::Fails && team.is_none_or(is_valid)
    }

    /// Whether a program that is signed by `team` and validates its libraries accepts `library`.
    fn passes_library_validation(&self, draft: &Draft, library: &ImageEntry, team: &Name) -> bool {
        if library.source != Origin::Disk || self.load.loader.is_system(&library.path) {
            return true;
        }
        let signature = signature_of(draft.machine(), &library.path);
        signature.is_some_and(|signature| signature.team.as_ref() == Some(team))
    }
}

fn signature_of(machine: &Machine, path: &Name) -> Option<Signature> {
    let binary = machine.subject(path).ok()?.binary;
    binary.images[0].signature().cloned()
}

/// Whether a program might look for its own files in `dir`, which is one of its ancestors. A large,
/// mostly unrelated directory such as `/tmp` or a home directory counts only if it is the program's
/// own directory or its installation prefix.
fn may_hold_data(dir: &Name, program: &Name) -> bool {
    let program_dir = program.parent();
    let is_prefix = *dir == program_dir.parent()
        && matches!(&*program_dir.leaf(), b"bin" | b"sbin" | b"libexec");
    *dir == program_dir || is_prefix || !is_catch_all_dir(dir)
}
