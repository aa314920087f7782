//! Curing many faults at once. One trial load for each of a thousand would take time as their square.
//!
//! All the remedies are made, and proved by one round of loads. Those that the round speaks against are taken out, the
//! faults that it uncovers are taken in, and the rest is tried again.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::apply::{apply, check_reach, is_lack_of_room};
use super::choice::Choice;
use super::{Constraints, Link, MANY_FAULTS, Results, snapshots};
use crate::diagnose::audit::Load;
use crate::model::*;
use crate::repair::Draft;
use crate::repair::regression::{LoadState, regressions};
use crate::repair::snapshot::{Fault, Snapshot};

const MAX_ROUNDS: usize = 8;
/// From this round on, a found library is asked at once what it lacks in turn.
const FIRST_ROUND_TO_LOOK_AHEAD: usize = 3;

struct Goal {
    fault: Fault,
    /// At least one, and not a tie.
    remedies: Vec<Remedy>,
}

impl Goal {
    fn library(&self) -> Option<&Name> {
        self.remedies[0].library.as_ref()
    }
}

/// The files that are still worth loading by themselves, by their places in the list, and their states.
pub type Proved = (Vec<usize>, Vec<Snapshot>);

pub struct Together<'a> {
    constraints: Constraints<'a>,
    files: &'a [&'a [Load]],
    before: &'a [Snapshot],
    goals: Vec<Goal>,
    /// The faults that have been goals.
    met: HashSet<Fault>,
    /// The libraries whose own faults are known.
    asked: HashSet<(Arch, Name)>,
}

impl<'a> Together<'a> {
    /// `before` has the state of each of the `files`.
    pub fn new(
        constraints: Constraints<'a>,
        files: &'a [&'a [Load]],
        before: &'a [Snapshot],
    ) -> Self {
        Self {
            constraints,
            files,
            before,
            goals: Vec::new(),
            met: HashSet::default(),
            asked: HashSet::default(),
        }
    }

    /// For all the faults of the files. `None` if they are few, or are better cured one by one.
    pub fn cure_all(mut self, draft: &mut Draft, results: &mut Results) -> Option<Proved> {
        for (fault, finding) in self.before.iter().flat_map(Snapshot::faults) {
            if results.given_up.contains(&fault) {
                self.met.insert(fault);
            } else {
                self.take_in(fault, finding);
            }
        }
        self.cure(draft, results)
    }

    /// For one fault, and all that its library and the libraries after that lack.
    pub fn cure_chain(
        mut self,
        draft: &mut Draft,
        first: &Fault,
        finding: &Finding,
        results: &mut Results,
    ) -> Option<Proved> {
        self.take_in(first.clone(), finding);
        self.look_ahead(draft);
        self.cure(draft, results)
    }

    /// Returns whether the fault is a new goal.
    fn take_in(&mut self, fault: Fault, finding: &Finding) -> bool {
        let is_goal = finding
            .remedies
            .first()
            .is_some_and(|remedy| remedy.rivals.is_empty())
            && self.met.insert(fault.clone());
        self.goals.extend(is_goal.then(|| Goal {
            fault,
            remedies: finding.remedies.clone(),
        }));
        is_goal
    }

    fn look_ahead(&mut self, draft: &Draft) {
        let like = &self.files[0][0];
        let mut next = 0;
        while let Some(goal) = self.goals.get(next) {
            next += 1;
            let arch = goal.fault.arch;
            let Some(path) = goal
                .library()
                .filter(|&library| self.asked.insert((arch, library.clone())))
            else {
                continue;
            };
            let process = Process {
                arch: Some(arch),
                host: None,
                preload: Vec::new(),
                ..like.process.clone()
            };
            let load = Load {
                path: path.clone(),
                process,
                loader: like.loader,
            };
            let alone = Snapshot::take(draft.machine(), self.constraints.scope, &[load]);
            for (fault, finding) in alone.faults().filter(|(_, finding)| finding.is_error()) {
                self.take_in(fault, finding);
            }
        }
    }

    fn cure(&mut self, draft: &mut Draft, results: &mut Results) -> Option<Proved> {
        for round in 1..=MAX_ROUNDS {
            if self.goals.len() <= MANY_FAULTS {
                break;
            }
            match draft.attempt(|draft| self.round(draft, results)) {
                Ok(proved) => return Some(proved),
                Err(Next::GiveUp) => break,
                Err(Next::Again) if round >= FIRST_ROUND_TO_LOOK_AHEAD => self.look_ahead(draft),
                Err(Next::Again) => {}
            }
        }
        None
    }

    fn round(&mut self, draft: &mut Draft, results: &mut Results) -> Result<Proved, Next> {
        let changed_for = self.apply_all(draft, results);
        if self.goals.is_empty() {
            return Err(Next::GiveUp);
        }
        let (roots, after) = self.load_roots(draft);
        if self.diverts_a_library(draft, &roots, &after) {
            return Err(Next::GiveUp);
        }
        let left: HashSet<Fault> = after
            .iter()
            .flat_map(Snapshot::faults)
            .map(|(fault, _)| fault)
            .collect();
        let count = self.goals.len();
        self.goals.retain(|goal| !left.contains(&goal.fault));
        let mut is_settled = self.goals.len() == count;
        let mut incurable = Vec::new();
        for (&root, state) in roots.iter().zip(&after) {
            for fault in state.new_faults(&self.before[root]) {
                is_settled = false;
                let finding = state.get(&fault).expect("its own fault");
                if !self.take_in(fault, finding) {
                    incurable.push(finding);
                }
            }
        }
        self.drop_ways_to(&incurable, results);
        if !is_settled {
            return Err(Next::Again);
        }
        results.changed_for.extend(changed_for);
        Ok((roots, after))
    }

    /// A library that is lost shows as a new fault. A file that is no root is compared in a load that includes it.
    fn diverts_a_library(&self, draft: &Draft, roots: &[usize], after: &[Snapshot]) -> bool {
        let mut including: HashMap<(Arch, &Name), &LoadState> = HashMap::default();
        for state in after.iter().flat_map(|snapshot| &snapshot.states) {
            including.extend(
                state
                    .files()
                    .iter()
                    .map(|path| ((state.arch, path), &**state)),
            );
        }
        let own: HashMap<usize, &Snapshot> = roots.iter().copied().zip(after).collect();
        self.before.iter().enumerate().any(|(file, snapshot)| {
            snapshot.states.iter().enumerate().any(|(load, before)| {
                let after = match own.get(&file) {
                    Some(snapshot) => Some(&*snapshot.states[load]),
                    None => including.get(&(before.arch, &before.subject)).copied(),
                };
                let mut all = after
                    .into_iter()
                    .flat_map(|after| regressions(draft, before, after, None));
                all.any(|regression| matches!(regression, Obstacle::Diverts(swap) if !draft.intent.allows(before, &swap, None)))
            })
        })
    }

    /// Drops the goals whose remedies cannot be made. Returns the paths that change for each of the others.
    fn apply_all(&mut self, draft: &mut Draft, results: &mut Results) -> Vec<(Link, Vec<Name>)> {
        let subject = &self.files[0][0].path;
        let mut by_file: BTreeMap<Name, Vec<Goal>> = BTreeMap::new();
        for goal in self
            .goals
            .drain(..)
            .filter(|goal| check_reach(draft, subject, goal.library()).is_ok())
        {
            by_file
                .entry(goal.remedies[0].changes[0].path().clone())
                .or_default()
                .push(goal);
        }
        let mut changed_for = Vec::new();
        for goals in by_file.into_values() {
            match self.apply_to_one_file(draft, &goals) {
                Ok(chosen) => {
                    for (Goal { fault, .. }, remedy) in goals.iter().zip(chosen) {
                        let paths = vec![remedy.changes[0].path().clone()];
                        changed_for.push((
                            (fault.key.image.clone(), fault.key.dependency.clone()),
                            paths,
                        ));
                    }
                    self.goals.extend(goals);
                }
                // Curing as many of them as fit would help nobody.
                Err(obstacle) if goals.len() > MANY_FAULTS => goals
                    .into_iter()
                    .for_each(|goal| results.give_up(goal.fault, obstacle.clone())),
                Err(_) => {}
            }
        }
        changed_for
    }

    fn apply_to_one_file<'g>(
        &self,
        draft: &mut Draft,
        goals: &'g [Goal],
    ) -> Result<Vec<&'g Remedy>, Obstacle> {
        let offers: Vec<&[Remedy]> = goals.iter().map(|goal| &goal.remedies[..]).collect();
        let mut first_obstacle = None;
        for &room in self.constraints.rooms() {
            for chosen in Choice::ALL
                .into_iter()
                .filter_map(|choice| choice.among(&offers))
            {
                let changes = chosen.iter().flat_map(|remedy| &remedy.changes);
                match draft.attempt(|draft| apply(draft, self.constraints, changes, room)) {
                    Ok(()) => return Ok(chosen),
                    Err(obstacle) => first_obstacle = first_obstacle.or(Some(obstacle)),
                }
            }
            if !first_obstacle.as_ref().is_some_and(is_lack_of_room) {
                break;
            }
        }
        Err(first_obstacle.unwrap_or(Obstacle::DoesNotCure))
    }

    /// A library that another file now loads is judged there, as an audit would judge it. Each link of a long chain would
    /// otherwise load all those after it.
    fn load_roots(&self, draft: &Draft) -> Proved {
        let machine = draft.machine();
        let real = |path: &Name| Some(machine.subject(path).ok()?.file.path);
        let reached: HashSet<(Arch, Name)> = self
            .goals
            .iter()
            .filter_map(|goal| Some((goal.fault.arch, real(goal.library()?)?)))
            .collect();
        let is_among = |index: usize, images: &HashSet<(Arch, Name)>| {
            let is_there = |load: &Load| {
                load.process
                    .arch
                    .zip(real(&load.path))
                    .is_some_and(|image| images.contains(&image))
            };
            self.files[index].iter().all(is_there)
        };
        let load = |indices: &[usize]| {
            snapshots(
                machine,
                self.constraints.scope,
                &Vec::from_iter(indices.iter().map(|&index| self.files[index])),
            )
        };
        let (inner, mut roots): (Vec<usize>, Vec<usize>) =
            (0..self.files.len()).partition(|&index| is_among(index, &reached));
        let mut states = load(&roots);
        // Libraries that need each other in a circle are reached from no root.
        let mut loaded: HashSet<(Arch, Name)> = states.iter().flat_map(Snapshot::files).collect();
        for index in inner {
            if !is_among(index, &loaded) {
                roots.push(index);
                states.extend(load(&[index]));
                loaded.extend(states[states.len() - 1].files());
            }
        }
        (roots, states)
    }

    /// A change that leads to a library which cannot load is no cure, and nor is a change that leads to its client.
    fn drop_ways_to(&mut self, incurable: &[&Finding], results: &mut Results) {
        let mut by_library: HashMap<Name, Vec<usize>> = HashMap::default();
        for (index, goal) in self.goals.iter().enumerate() {
            goal.library()
                .into_iter()
                .for_each(|library| by_library.entry(library.clone()).or_default().push(index));
        }
        let mut is_dropped = vec![false; self.goals.len()];
        for finding in incurable {
            let route = finding.notes.iter().filter_map(|note| {
                if let Note::LoadedThrough(route) = note {
                    Some(route)
                } else {
                    None
                }
            });
            let mut pending: Vec<Name> = finding
                .image
                .iter()
                .chain(route.flatten())
                .cloned()
                .collect();
            while let Some(library) = pending.pop() {
                for index in by_library.remove(&library).unwrap_or_default() {
                    let Goal { fault, remedies } = &self.goals[index];
                    is_dropped[index] = true;
                    pending.extend(fault.key.image.clone());
                    if !finding.has_remedy()
                        && remedies
                            .iter()
                            .all(|remedy| remedy.library.as_ref() == Some(&library))
                    {
                        let because = Box::new(Obstacle::NoRemedy(
                            finding.causes.first().cloned().map(Box::new),
                        ));
                        let fault_there = Box::new(Summary::of(finding));
                        results.give_up(
                            fault.clone(),
                            Obstacle::LeadsTo {
                                library: Some(library.clone()),
                                fault: fault_there,
                                because,
                            },
                        );
                    }
                }
            }
        }
        let mut is_dropped = is_dropped.into_iter();
        self.goals.retain(|_| is_dropped.next() == Some(false));
    }
}

enum Next {
    Again,
    GiveUp,
}
