//! Leaving the system's own graph unwalked.
//!
//! A real process has some 600 cached libraries, with twenty times as many links among them. Where nothing can replace
//! any library below a cached one, the outcome is the same in every process. Such a library is *folded*: its node has
//! no edges, and what lies below it is worked out once for the machine.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use foldhash::HashSet;

use super::candidates::{Candidate, Search};
use super::system::Cache;
use super::visit::{DyldState, Request, needs_of};
use crate::model::macho::Platform;
use crate::model::{Arch, Image, Name, NodeId, Origin, Outcome, Purpose, Version};
use crate::vfs::Memo;

/// A cached library and all that it loads.
pub struct Closure {
    cache: Arc<Cache>,
    /// As the cache numbers them. The library itself is first.
    members: Vec<usize>,
    pub names: Arc<[Name]>,
    answers: Memo<(Name, Among), bool>,
}

/// Which members of a closure a lookup searches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Among {
    /// The library itself, and what it re-exports.
    Reexported,
    All,
    WeakDefiners,
}

/// All that decides whether a file takes a cached library's place.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Setting {
    version: Version,
    arch: Arch,
    platform: Platform,
    variables: Vec<(&'static str, Vec<Name>)>,
    cwd: Name,
    /// Of the target, since a planned file may be an override.
    layout: u64,
}

/// What has been found out in one [`Setting`].
#[derive(Default)]
pub struct Foldable {
    has_rival: Memo<usize, bool>,
    closures: Memo<usize, Option<Arc<Closure>>>,
}

impl Closure {
    /// `None` if it needs something that the cache lacks, or cannot read.
    fn of(cache: &Arc<Cache>, root: usize) -> Option<Self> {
        let mut members = vec![root];
        let mut seen = HashSet::from_iter([root]);
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            next += 1;
            for dependency in needs_of(&*cache.image(member).ok()?) {
                match cache.file.index_of(&dependency.name) {
                    Some(index) => members.extend(seen.insert(index).then_some(index)),
                    // R30: a weak link to something outside the cache is not searched for.
                    None if dependency.linkage.may_be_missing() => {}
                    None => return None,
                }
            }
        }
        let name = |index: &usize| cache.file.install_name(*index).clone();
        Some(Self {
            cache: cache.clone(),
            names: members.iter().map(name).collect(),
            members,
            answers: Memo::default(),
        })
    }

    pub fn exports(&self, symbol: &[u8], among: Among) -> bool {
        let is_searched = |image: Arc<Image>| {
            among == Among::All || image.macho().is_some_and(|macho| macho.defines_weak())
        };
        self.answers
            .get(&(Name::new(symbol), among), || match among {
                Among::Reexported => self.passes_on(symbol),
                Among::All | Among::WeakDefiners => self.members.iter().any(|&member| {
                    self.cache.image(member).is_ok_and(is_searched) && self.lists(member, symbol)
                }),
            })
    }

    /// The cache's builder has checked what a library re-exports. A table that cannot be read might have anything.
    fn lists(&self, member: usize, symbol: &[u8]) -> bool {
        self.cache.exports(member).map_or(true, |symbols| {
            symbols
                .macho()
                .is_some_and(|table| table.export(symbol).is_some())
        })
    }

    fn passes_on(&self, symbol: &[u8]) -> bool {
        let mut pending = vec![self.members[0]];
        let mut seen = HashSet::default();
        while let Some(member) = pending.pop() {
            if self.lists(member, symbol) {
                return true;
            }
            let image = self.cache.image(member);
            let reexported = (image.iter().flat_map(|image| &image.dependencies))
                .filter(|dependency| dependency.linkage.reexport)
                .filter_map(|dependency| self.cache.file.index_of(&dependency.name));
            pending.extend(reexported.filter(|index| seen.insert(*index)));
        }
        false
    }
}

impl DyldState<'_> {
    /// What lies below a cached library, if it need not be walked.
    pub fn closure_of(&self, node: NodeId) -> Option<Arc<Closure>> {
        let node = &self.graph.nodes[node];
        let cache = self
            .cache
            .as_ref()
            .filter(|_| node.origin == Origin::Cache)?;
        let known = self.foldable.as_ref()?;
        let root = cache.file.index_of(&node.path)?;
        known.closures.get(&root, || {
            let closure = Closure::of(cache, root)?;
            let has_rival = |member: &usize| {
                let name = cache.file.install_name(*member);
                known.has_rival.get(member, || self.has_rival(name))
            };
            (!closure.members.iter().any(has_rival)).then(|| Arc::new(closure))
        })
    }

    /// `None` where the answer depends on the order of the load, or on the image that asks.
    pub fn foldable(&self) -> Option<Arc<Foldable>> {
        self.cache
            .as_ref()
            .filter(|_| self.process.without_file.is_none())?;
        let variables = self.variables.overriding();
        let has_token =
            |(_, list): &(_, Vec<Name>)| list.iter().any(|entry| entry.starts_with(b"@"));
        // R46: dyld2 compares every candidate with the images that are loaded.
        if self.policy.is_dyld2() || variables.iter().any(has_token) {
            return None;
        }
        let setting = Setting {
            version: self.policy.0,
            arch: self.graph.context.arch,
            platform: self.platform,
            variables,
            cwd: self.process.cwd.clone(),
            layout: self.machine.target.layout_revision(),
        };
        Some(self.machine.dyld.foldable.get(&setting, Arc::default))
    }

    /// R31: whether the search for a cached library meets anything before it gets to the cache.
    fn has_rival(&self, name: &Name) -> bool {
        let request = Request {
            client: None,
            purpose: Purpose::Link,
            under_insertion: false,
        };
        let offer = &mut |candidate: Candidate| {
            let cached = self
                .cached_name(&candidate.path)
                .filter(|_| !candidate.disk_only);
            match cached {
                _ if self.on_disk(&candidate.path).err() != Some(Outcome::Absent) => Break(true),
                Some(cached) => Break(cached != *name),
                None => Continue(()),
            }
        };
        let mut search = Search {
            dyld: self,
            request: &request,
            name,
            offer,
        };
        search.main_steps().break_value().unwrap_or(true)
    }

    /// R5: a file that answers to a cached library's name serves whoever asks for that name later. Who comes first is
    /// known only from the whole walk.
    pub fn has_folded_too_much(&self) -> bool {
        let mut names =
            (self.graph.files()).filter_map(|(_, _, image)| image.install_name.as_ref());
        !self.graph.folded.is_empty() && names.any(|name| self.cached_name(name).is_some())
    }
}
