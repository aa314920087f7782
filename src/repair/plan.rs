//! `fix`: from findings to the smallest changes that loading again shows to cure them.

use foldhash::{HashMap, HashSet};

use super::Draft;
use super::proof::{Fault, Snapshot};
use crate::diagnose::audit::Load;
use crate::diagnose::{Scope, layout, list, owner_of};
use crate::format::EditError;
use crate::loader;
use crate::model::*;

/// How many found libraries in a row may each need a repair of their own, and how many loads one finding may cost.
const MAX_DEPTH: usize = 200;
const MAX_TRIALS: usize = 2_000;
/// With more faults than this in one process, their first remedies are tried all at once.
const MANY_FAULTS: usize = 16;

/// A quick plan is for this many files at most, with this many loads for each.
const MAX_QUICK_FILES: usize = 16;
const MAX_QUICK_TRIALS: usize = 64;

/// How hard the planner tries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Full,
    /// For advice beside a report: few loads, and no room is made in a header.
    Quick,
}

/// What the user has agreed to.
#[derive(Clone, Default)]
pub struct Consent {
    pub resign: bool,
    pub replace_certificate: bool,
    pub edit_managed: bool,
    pub drop_build_rpaths: bool,
    pub drop_optional_commands: bool,
    /// The changes go into a copy of this file or folder, and nothing else may change.
    pub only_within: Option<Name>,
    /// The files are to be shipped. So their own libraries win over the system's, and no link is made, since not every
    /// way of packing keeps links.
    pub portable: bool,
}

#[derive(Default)]
pub struct Repairs {
    pub cured: Vec<Finding>,
    /// The state that the plan leads to. A finding that a remedy failed on says why in its notes.
    pub report: Report,
    /// For each image and dependency that is cured, the paths whose changes cure it.
    pub changed_for: HashMap<(Option<Name>, Option<Name>), Vec<Name>>,
    before: Vec<Snapshot>,
}

impl Repairs {
    /// The outcome once the whole plan has been dropped.
    pub fn abandoned(self, why: &str) -> Self {
        let findings = self
            .before
            .iter()
            .flat_map(|snapshot| &snapshot.findings)
            .map(|(_, finding)| finding);
        let curable = findings.filter(|finding| !finding.remedies.is_empty());
        conclude(
            &self.before,
            &self.before,
            &curable
                .map(|finding| (finding.key(), why.to_owned()))
                .collect(),
        )
    }
}

enum Obstacle {
    NoRoom(String),
    /// The library is reachable, but cannot be made to load.
    Downstream(String),
    Other(String),
}

struct Planner<'a, 'm> {
    draft: &'a mut Draft<'m>,
    scope: &'a Scope,
    consent: &'a Consent,
    /// The slices of one file, which every change must suit.
    loads: &'a [Load],
    effort: Effort,
    trials: usize,
    changed_for: &'a mut HashMap<(Option<Name>, Option<Name>), Vec<Name>>,
}

/// Leaves the proved plan in `draft`. The loads of one file must be next to each other.
pub fn plan(draft: &mut Draft, scope: &Scope, consent: &Consent, loads: &[Load]) -> Repairs {
    plan_with(draft, scope, consent, loads, Effort::Full)
}

pub fn plan_with(
    draft: &mut Draft,
    scope: &Scope,
    consent: &Consent,
    loads: &[Load],
    effort: Effort,
) -> Repairs {
    let most_files = if effort == Effort::Quick {
        MAX_QUICK_FILES
    } else {
        usize::MAX
    };
    let groups = || loads.chunk_by(|a, b| a.path == b.path).take(most_files);
    let mut changed_for = HashMap::default();
    let start = draft.mark();
    let before: Vec<Snapshot> = snapshots(draft, scope, groups());
    let mut obstacles = HashMap::default();
    for (loads, _) in groups()
        .zip(&before)
        .filter(|(_, before)| before.findings.iter().any(|(_, f)| !f.remedies.is_empty()))
    {
        Planner {
            draft,
            scope,
            consent,
            loads,
            effort,
            trials: 0,
            changed_for: &mut changed_for,
        }
        .cure_all(&mut obstacles);
    }
    if draft.is_empty() {
        return conclude(&before, &before, &obstacles);
    }
    // Each change was proved in one process. A library that several share must suit them all.
    let after = snapshots(draft, scope, groups());
    let harm = before.iter().zip(&after).find_map(|(before, after)| {
        let is_healthy = !before
            .findings
            .iter()
            .any(|(_, finding)| finding.is_error());
        let broken = after.new_faults(before).into_iter().find(|_| is_healthy);
        broken
            .and_then(|fault| Some(after.get(&fault)?.message.clone()))
            .or_else(|| after.diverted_from(before, preferred(scope, consent)))
    });
    let repairs = Repairs {
        changed_for,
        ..conclude(&before, &after, &obstacles)
    };
    let repairs = Repairs { before, ..repairs };
    let Some(harm) = harm else { return repairs };
    draft.roll_back(start);
    repairs.abandoned(&format!(
        "with all the repairs made, {harm}; repair the files one by one"
    ))
}

/// The folders whose libraries may take the place of others.
fn preferred<'a>(scope: &'a Scope, consent: &Consent) -> &'a [Name] {
    if consent.portable { &scope.trees } else { &[] }
}

fn snapshots<'a>(
    draft: &Draft,
    scope: &Scope,
    groups: impl Iterator<Item = &'a [Load]>,
) -> Vec<Snapshot> {
    use rayon::prelude::*;
    let machine = &*draft.machine;
    match groups.collect::<Vec<_>>()[..] {
        [loads] => vec![Snapshot::take(machine, scope, loads)],
        ref groups => groups
            .par_iter()
            .map(|loads| Snapshot::take(machine, scope, loads))
            .collect(),
    }
}

fn conclude(
    before: &[Snapshot],
    after: &[Snapshot],
    obstacles: &HashMap<FindingKey, String>,
) -> Repairs {
    let mut seen = HashSet::default();
    let mut unseen = |snapshots: &[Snapshot]| -> Vec<Finding> {
        let findings = snapshots
            .iter()
            .flat_map(|snapshot| &snapshot.findings)
            .map(|(_, finding)| finding);
        let mut findings: Vec<&Finding> = findings
            .filter(|finding| finding.severity != Severity::Note)
            .collect();
        findings.sort_by_key(|finding| finding.severity);
        findings
            .into_iter()
            .filter(|finding| seen.insert(finding.key()))
            .cloned()
            .collect()
    };
    let (mut findings, mut cured) = (unseen(after), unseen(before));
    cured.iter_mut().for_each(Finding::withdraw_unproved_fixes);
    for finding in &mut findings {
        if let Some(why) = obstacles.get(&finding.key()) {
            finding.notes.insert(0, format!("not repaired: {why}"));
        }
    }
    let images = distinct_images(after);
    findings
        .iter_mut()
        .for_each(Finding::withdraw_unproved_fixes);
    let report = Report {
        verdict: Verdict::of(&findings),
        images,
        findings,
        assumptions: Vec::new(),
    };
    Repairs {
        cured,
        report,
        ..Repairs::default()
    }
}

impl Planner<'_, '_> {
    fn snapshot(&mut self) -> Snapshot {
        self.trials += 1;
        Snapshot::take(self.draft.machine, self.scope, self.loads)
    }

    fn cure_all(&mut self, obstacles: &mut HashMap<FindingKey, String>) {
        let mut state = self.snapshot();
        if let Some(after) = self.cure_in_bulk(&state) {
            state = after;
        }
        let curable = state
            .findings
            .iter()
            .filter(|(_, finding)| !finding.remedies.is_empty());
        if self.effort == Effort::Quick && curable.count() > MANY_FAULTS {
            return;
        }
        let mut met = HashSet::default();
        loop {
            let mut curable = state
                .findings
                .iter()
                .filter(|(_, finding)| !finding.remedies.is_empty());
            let Some(fault) = curable.find_map(|(arch, f)| {
                Some((*arch, f.key())).filter(|fault| met.insert(fault.clone()))
            }) else {
                return;
            };
            if self.effort == Effort::Full {
                self.trials = 0;
            }
            let mark = self.draft.mark();
            match self.cure(&fault, &state, 0) {
                Ok(after) => {
                    let paths = self.draft.changed_since(mark);
                    for (_, gone) in state
                        .findings
                        .iter()
                        .filter(|(arch, f)| after.get(&(*arch, f.key())).is_none())
                    {
                        self.changed_for
                            .insert((gone.image.clone(), gone.dependency.clone()), paths.clone());
                    }
                    state = after;
                }
                Err(why) => drop(obstacles.entry(fault.1).or_insert(why)),
            }
        }
    }

    /// One load for each of a thousand faults would take time as their square.
    fn cure_in_bulk(&mut self, before: &Snapshot) -> Option<Snapshot> {
        let remedies = before.findings.iter().filter_map(|(arch, finding)| {
            Some(((*arch, finding.key()), finding.remedies.first()?))
        });
        let (faults, remedies): (Vec<Fault>, Vec<&Remedy>) = remedies
            .filter(|(_, remedy)| remedy.rivals.is_empty())
            .unzip();
        if faults.len() <= MANY_FAULTS {
            return None;
        }
        let mark = self.draft.mark();
        let changes: Vec<Change> = remedies
            .iter()
            .flat_map(|remedy| remedy.changes.iter().cloned())
            .collect();
        let after = self
            .apply(&changes, 0)
            .is_ok()
            .then(|| self.snapshot())
            .filter(|after| {
                faults.iter().all(|fault| after.get(fault).is_none())
                    && after.new_faults(before).is_empty()
                    && after
                        .diverted_from(before, preferred(self.scope, self.consent))
                        .is_none()
            });
        if after.is_none() {
            self.draft.roll_back(mark);
            return None;
        }
        for ((_, (_, image, dependency)), remedy) in faults.into_iter().zip(remedies) {
            let mut paths: Vec<Name> = remedy
                .changes
                .iter()
                .map(|change| change.path().clone())
                .collect();
            paths.dedup();
            self.changed_for.insert((image, dependency), paths);
        }
        after
    }

    /// Tries every remedy as it is, and only then those that did not fit, with more and more room made for them.
    fn cure(&mut self, fault: &Fault, before: &Snapshot, depth: usize) -> Result<Snapshot, String> {
        let finding = before.get(fault).expect("the fault is from this snapshot");
        if let Some(Remedy {
            library: Some(library),
            rivals,
            ..
        }) = finding
            .remedies
            .first()
            .filter(|remedy| !remedy.rivals.is_empty())
        {
            return Err(format!(
                "{} fit equally well",
                list(&[std::slice::from_ref(library), rivals].concat())
            ));
        }
        let mut first_obstacle = None;
        let mut hopeless = Vec::new();
        let mut remedies: Vec<&Remedy> = finding.remedies.iter().collect();
        let (squeezes, most_trials) = if self.effort == Effort::Quick {
            (1, MAX_QUICK_TRIALS)
        } else {
            (4, MAX_TRIALS)
        };
        for squeeze in 0..squeezes {
            for remedy in std::mem::take(&mut remedies) {
                if depth > MAX_DEPTH || self.trials > most_trials {
                    return Err(
                        first_obstacle.unwrap_or("the search for a plan passed its limit".into())
                    );
                }
                if remedy.library.is_some() && hopeless.contains(&&remedy.library) {
                    continue;
                }
                let mark = self.draft.mark();
                let obstacle = match self.prove(fault, remedy, squeeze, before, depth) {
                    Ok(after) => return Ok(after),
                    Err(obstacle) => obstacle,
                };
                match obstacle {
                    Obstacle::NoRoom(_) => remedies.push(remedy),
                    Obstacle::Downstream(_) => hopeless.push(&remedy.library),
                    Obstacle::Other(_) => {}
                }
                let (Obstacle::NoRoom(why) | Obstacle::Downstream(why) | Obstacle::Other(why)) =
                    obstacle;
                first_obstacle.get_or_insert(why);
                self.draft.roll_back(mark);
            }
        }
        Err(first_obstacle.unwrap_or_else(|| {
            finding
                .causes
                .first()
                .map_or("no edit cures it".into(), |cause| cause.message.clone())
        }))
    }

    fn prove(
        &mut self,
        fault: &Fault,
        remedy: &Remedy,
        squeeze: usize,
        before: &Snapshot,
        depth: usize,
    ) -> Result<Snapshot, Obstacle> {
        let target = &self.draft.machine.target;
        if let Some(library) = remedy
            .library
            .as_ref()
            .filter(|library| target.is_guest(library) && !target.is_guest(&self.loads[0].path))
        {
            return Err(Obstacle::Downstream(format!(
                "{library} is outside --root, so the target has no such file; copy it in, or use `dyldoc bundle`"
            )));
        }
        self.apply(&remedy.changes, squeeze)?;
        let mut state = self.snapshot();
        if state.get(fault).is_some() {
            return Err(Obstacle::Other(
                "the change was simulated, and does not cure it".into(),
            ));
        }
        let in_other_slices = state
            .findings
            .iter()
            .map(|(arch, finding)| (*arch, finding.key()))
            .filter(|other| other.1 == fault.1);
        let owed: Vec<Fault> = in_other_slices.chain(state.new_faults(before)).collect();
        for next in owed {
            let Some(finding) = state.get(&next) else {
                continue;
            };
            let explain = |why| match &remedy.library {
                _ if next.1 == fault.1 => {
                    format!(
                        "the {} slice would still fail; pass --arch {} to repair just that slice",
                        next.0, fault.0
                    )
                }
                Some(library) if depth == 0 => {
                    format!("{library} was found, but then {}: {why}", finding.message)
                }
                None if depth == 0 => format!("after the change, {}: {why}", finding.message),
                _ => why,
            };
            // A fault in a file that loaded before is this change's doing, and another way may avoid it.
            let is_known = |image: &Name| before.images.iter().any(|known| known.path == *image);
            let is_side_effect = next.1 != fault.1
                && finding.code == Code::LibraryNotLoaded
                && finding.image.as_ref().is_some_and(is_known);
            let obstacle = if is_side_effect {
                Obstacle::Other
            } else {
                Obstacle::Downstream
            };
            state = self
                .cure(&next, &state, depth + 1)
                .map_err(|why| obstacle(explain(why)))?;
        }
        state
            .diverted_from(before, preferred(self.scope, self.consent))
            .map_or(Ok(state), |harm| Err(Obstacle::Other(harm)))
    }

    fn apply(&mut self, changes: &[Change], squeeze: usize) -> Result<(), Obstacle> {
        let mut by_file: Vec<(&Name, Vec<Edit>)> = Vec::new();
        for change in changes {
            self.permit(change).map_err(Obstacle::Other)?;
            match (
                change,
                by_file.iter_mut().rfind(|(file, _)| *file == change.path()),
            ) {
                (Change::Link { path, target }, _) => self.draft.link(path, target.clone()),
                (Change::Edit { edit, .. }, Some((_, edits))) => edits.push(edit.clone()),
                (Change::Edit { file, edit }, None) => by_file.push((file, vec![edit.clone()])),
            }
        }
        for (file, mut edits) in by_file {
            edits.extend(self.room_makers(file, squeeze, &edits));
            let leaf = file.leaf();
            self.draft.edit(file, &edits).map_err(|error| match error {
                EditError::NoRoom { .. }
                    if self.consent.drop_build_rpaths && self.consent.drop_optional_commands =>
                {
                    Obstacle::NoRoom(format!("{leaf} {error}"))
                }
                EditError::NoRoom { .. } => Obstacle::NoRoom(format!(
                    "{leaf} {error}, or try --drop-build-rpaths and --drop-optional-commands"
                )),
                _ => Obstacle::Other(format!("{leaf} {error}")),
            })?;
        }
        self.draft
            .check_certificates(self.consent)
            .map_err(Obstacle::Other)
    }

    fn permit(&self, change: &Change) -> Result<(), String> {
        let path = change.path();
        let format = self.loads[0].format;
        if matches!(
            change,
            Change::Edit {
                edit: Edit::Resign,
                ..
            }
        ) && !self.consent.resign
        {
            return Err(
                "signing it as it is would also approve any damage to it; --resign allows that"
                    .into(),
            );
        }
        if matches!(change, Change::Link { .. }) && self.consent.portable {
            return Err(format!(
                "that needs a link at {path}, and --portable makes none"
            ));
        }
        let owner =
            || owner_of(&self.draft.machine.target, path).filter(|_| !self.consent.edit_managed);
        match &self.consent.only_within {
            Some(copied) if path.is_under(copied) => Ok(()),
            Some(_) => Err(format!(
                "that needs a change to {path}, which is no part of the copy"
            )),
            _ if loader::is_system(format, path) => Err(format!(
                "{path} belongs to the system; -o writes a repaired copy"
            )),
            None if let Some(manager) = owner() => Err(format!(
                "{path} belongs to {manager}; --edit-managed allows changing it"
            )),
            _ => Ok(()),
        }
    }

    /// From the harmless to those that need consent.
    fn room_makers(&self, file: &Name, squeeze: usize, wanted: &[Edit]) -> Vec<Edit> {
        let mut edits = if squeeze > 0 {
            vec![Edit::TrimCommands, Edit::DropRepeatedRpaths]
        } else {
            Vec::new()
        };
        if squeeze > 1 && self.consent.drop_build_rpaths {
            let machine = &*self.draft.machine;
            let is_wanted = |rpath: &Name| {
                wanted
                    .iter()
                    .any(|edit| matches!(edit, Edit::AddRpath(new) | Edit::ChangeRpath { new, .. } if new == rpath))
            };
            let is_foreign = |rpath: &Name| {
                machine.target.folder(rpath).is_none() && layout::manager_of(rpath).is_none()
            };
            let is_from_build = |rpath: &&Name| {
                rpath.is_absolute()
                    && !loader::is_system(Format::MachO, rpath)
                    && !is_wanted(rpath)
                    && (layout::looks_like_build_path(rpath) || is_foreign(rpath))
            };
            for image in machine
                .subject(file)
                .iter()
                .flat_map(|subject| &subject.binary.images)
            {
                edits.extend(
                    image
                        .rpaths
                        .iter()
                        .filter(is_from_build)
                        .cloned()
                        .map(Edit::DeleteRpath),
                );
            }
        }
        edits.extend(
            (squeeze > 2 && self.consent.drop_optional_commands)
                .then_some(Edit::DropOptionalCommands),
        );
        edits
    }
}

/// The images that some loads have with the plan made.
pub fn images_of(machine: &loader::Machine, scope: &Scope, loads: &[Load]) -> Vec<ImageEntry> {
    distinct_images(&[Snapshot::take(machine, scope, loads)])
}

fn distinct_images(snapshots: &[Snapshot]) -> Vec<ImageEntry> {
    let mut seen = HashSet::default();
    snapshots
        .iter()
        .flat_map(|snapshot| &snapshot.images)
        .filter(|image| seen.insert(&image.path))
        .cloned()
        .collect()
}

impl Draft<'_> {
    pub fn check_certificates(&self, consent: &Consent) -> Result<(), String> {
        match self
            .files
            .iter()
            .find(|(_, plan)| plan.voids_certificate && !consent.replace_certificate)
        {
            Some((path, _)) => Err(format!(
                "{} is signed with a certificate, which an edit voids; --replace-certificate allows that",
                path.leaf()
            )),
            None => Ok(()),
        }
    }
}
