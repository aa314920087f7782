//! Compares one load before and after a plan. This is the only definition of "it still works".
//!
//! A load has regressed if a dependency that resolved no longer does, or resolves to different
//! code; or if the load worked, and now fails or misses a symbol. The two sides are compared file
//! by file, from the loader's graphs and not from findings, so excluded libraries count too. Where
//! a dependency now resolves to a copy, the copy's dependencies are compared with the original's in
//! turn. A *swap* is a dependency that resolves to different code; `intent.rs` allows some.

use foldhash::{HashMap, HashSet};

use super::Draft;
use super::identity::is_same_code;
use crate::model::elf::ImageProblemKind;
use crate::model::*;
use crate::package::LibraryName;

/// The parts of a load's graph that the comparison needs.
pub struct LoadState {
    pub arch: Arch,
    pub subject: Name,
    pub works: bool,
    /// The files from disk, in load order.
    order: Vec<Name>,
    /// The dependencies of each file, in the order of its load commands.
    dependencies: HashMap<Name, Vec<Resolution>>,
    missing_symbols: Vec<MissingSymbol>,
}

struct MissingSymbol {
    symbol: Name,
    client: Name,
    is_certain: bool,
}

struct Resolution {
    name: Name,
    library: Option<ResolvedLibrary>,
}

struct ResolvedLibrary {
    path: Name,
    /// `None` unless it came from disk.
    file: Option<FileRef>,
}

impl LoadState {
    pub fn of(graph: &Graph) -> Self {
        let mut state = Self::of_unreadable(&graph.context.subject, graph.context.arch);
        state.works = graph.works();
        // Without its interpreter a program gets no library at all.
        let mut problems = graph.image_problems.iter();
        if problems.any(|problem| matches!(problem.kind, ImageProblemKind::Interpreter { .. })) {
            return state;
        }
        for (id, node, _) in graph.files() {
            let resolutions = graph.edges_of(id).iter().map(|edge| Resolution {
                name: edge.dependency.name.clone(),
                library: edge.library().map(|id| ResolvedLibrary {
                    path: graph.nodes[id].path.clone(),
                    file: graph.nodes[id].file.clone(),
                }),
            });
            state.order.push(node.path.clone());
            let path = node.path.clone();
            state.dependencies.insert(path, resolutions.collect());
        }
        for unbound in &graph.unbound {
            state.missing_symbols.push(MissingSymbol {
                symbol: unbound.symbol.clone(),
                client: graph.nodes[unbound.client].path.clone(),
                is_certain: unbound.uncertainty.is_none(),
            });
        }
        state
    }

    /// The state of a load that fails before it has loaded any file.
    pub fn of_unreadable(subject: &Name, arch: Arch) -> Self {
        Self {
            arch,
            subject: subject.clone(),
            works: false,
            order: Vec::new(),
            dependencies: HashMap::default(),
            missing_symbols: Vec::new(),
        }
    }

    pub fn files(&self) -> &[Name] {
        &self.order
    }

    fn libraries_of(&self, client: &Name) -> impl Iterator<Item = (&Name, &ResolvedLibrary)> {
        let all = self.dependencies.get(client).into_iter().flatten();
        all.filter_map(|resolution| Some((&resolution.name, resolution.library.as_ref()?)))
    }

    pub fn loads(&self, path: &Name) -> bool {
        self.dependencies.contains_key(path)
    }
}

/// The original and its copy, if the plan writes one. The copy is what gets loaded afterward.
pub type OutputCopy<'a> = Option<(&'a Name, &'a Name)>;

/// The path in the copy that corresponds to `path`.
pub fn moved(path: &Name, copy: OutputCopy) -> Name {
    copy.map_or_else(|| path.clone(), |(from, to)| path.moved(from, to))
}

/// The original of a path in the copy.
pub fn moved_back(path: &Name, copy: OutputCopy) -> Name {
    moved(path, copy.map(|(from, to)| (to, from)))
}

/// Every regression in `after`, which is the same load with the draft applied, or a load that
/// includes the same file. Intended swaps are listed too.
pub fn regressions(
    draft: &Draft,
    before: &LoadState,
    after: &LoadState,
    copy: OutputCopy,
) -> Vec<Obstacle> {
    let (mut found, mut must_work) = (Vec::new(), before.works);
    // Each file to compare, by its paths before and after.
    let files = before.order.iter().rev();
    let mut pending = Vec::from_iter(files.map(|path| (path, moved(path, copy))));
    let mut seen = HashSet::default();
    while let Some((client, new_client)) = pending.pop() {
        let (Some(old), Some(new)) = (
            before.dependencies.get(client),
            after.dependencies.get(&new_client),
        ) else {
            continue;
        };
        if !seen.insert((client, new_client.clone())) {
            continue;
        }
        // An edit may rename, add or remove a dependency, but it keeps them in order.
        let is_removed = |name| old.len() != new.len() && is_removed(draft, &new_client, name);
        let kept = old.iter().filter(|was| !is_removed(&was.name));
        for (was, now) in kept.zip(new) {
            let (client, dependency) = (client.clone(), was.name.clone());
            match (&was.library, &now.library) {
                (None, _) => {}
                (Some(_), _) if draft.intent.left_to_user.contains(&dependency) => {
                    must_work = false
                }
                (Some(_), None) => found.push(Obstacle::LibraryLost { client, dependency }),
                (Some(old), Some(new)) if new.path == moved(&old.path, copy) => {}
                (Some(old), Some(new)) if is_same_content(draft, old, new) => {
                    pending.push((&old.path, new.path.clone()))
                }
                (Some(old), Some(new)) => found.push(Obstacle::ChangesLibrary(Swap {
                    client,
                    dependency,
                    old: old.path.clone(),
                    new: new.path.clone(),
                })),
            }
        }
    }
    if must_work && after.subject == moved(&before.subject, copy) {
        found.extend(lost_symbol(before, after));
        if !after.works {
            found.push(Obstacle::NoLongerLoads(before.subject.clone()));
        }
    }
    found
}

fn is_removed(draft: &Draft, client: &Name, dependency: &Name) -> bool {
    let (file, edit) = (client.clone(), Edit::RemoveDependency(dependency.clone()));
    draft.has_edit(&Change::Edit { file, edit })
}

/// The libraries that the draft swaps on purpose. Fails on the first of any other regression.
pub fn intended_swaps(
    draft: &Draft,
    before: &LoadState,
    after: &LoadState,
    copy: OutputCopy,
) -> Result<Vec<Swap>, Obstacle> {
    let mut swaps = Vec::new();
    for regression in regressions(draft, before, after, copy) {
        match regression {
            Obstacle::ChangesLibrary(swap) if draft.intent.allows(before, &swap, copy) => {
                let below = swaps_below(draft, before, after, &swap);
                swaps.push(swap);
                swaps.extend(below);
            }
            regression => return Err(regression),
        }
    }
    Ok(swaps)
}

/// The further swaps that `swap` causes: the dependencies that both the old and the new build have,
/// and that resolve to different builds or releases.
fn swaps_below(draft: &Draft, before: &LoadState, after: &LoadState, swap: &Swap) -> Vec<Swap> {
    let mut found = Vec::new();
    let mut pending = vec![(&swap.old, &swap.new)];
    let mut seen: HashSet<_> = pending.iter().copied().collect();
    while let Some((client, new_client)) = pending.pop() {
        let stem = |name: &Name| LibraryName::parse(&name.leaf()).stem;
        let now: Vec<_> = after.libraries_of(new_client).collect();
        for (name, old) in before.libraries_of(client) {
            let same_name = now.iter().find(|(other, _)| other.leaf() == name.leaf());
            let other_release = || now.iter().find(|(other, _)| stem(other) == stem(name));
            let counterpart = same_name.or_else(other_release);
            let Some(&(_, new)) = counterpart.filter(|(_, new)| new.path != old.path) else {
                continue;
            };
            if !seen.insert((&old.path, &new.path)) {
                continue;
            }
            pending.push((&old.path, &new.path));
            if !is_same_content(draft, old, new) {
                found.push(Swap {
                    client: client.clone(),
                    dependency: name.clone(),
                    old: old.path.clone(),
                    new: new.path.clone(),
                });
            }
        }
    }
    found
}

fn is_same_content(draft: &Draft, old: &ResolvedLibrary, new: &ResolvedLibrary) -> bool {
    let plan = draft.files().get(&new.path);
    let is_copy = plan.is_some_and(|plan| plan.original.path == old.path);
    match (&old.file, &new.file) {
        (Some(old), Some(new)) => is_copy || is_same_code(draft.machine(), old, new),
        _ => false,
    }
}

/// The first symbol that is certainly missing in `after`, and was not missing in `before`.
fn lost_symbol(before: &LoadState, after: &LoadState) -> Option<Obstacle> {
    let old = before.missing_symbols.iter();
    let old: HashSet<&Name> = old.map(|missing| &missing.symbol).collect();
    let mut new = after.missing_symbols.iter();
    let lost = new.find(|missing| missing.is_certain && !old.contains(&missing.symbol))?;
    Some(Obstacle::SymbolLost {
        client: lost.client.clone(),
        symbol: lost.symbol.clone(),
    })
}
