//! All that is known about one dependency that failed.

use bstr::ByteSlice;

use crate::diagnose::Simulation;
use crate::diagnose::locate::{self, Likeness, Match, Wanted};
use crate::diagnose::rpaths::{Rpath, Rpaths};
use crate::loader::dyld;
use crate::loader::dyld::SystemHome;
use crate::loader::{self, Loader, SearchVariable};
use crate::model::*;
use crate::package::{app, dirs, managers};
use crate::vfs::Case;

pub struct Missing<'a> {
    pub sim: Simulation<'a>,
    pub edge: &'a Edge,
    pub client: NodeId,
    /// Best first.
    pub matches: Vec<Match>,
    /// The real directories that the loader looked in.
    pub tried_dirs: Vec<Name>,
    /// The rpaths that the loader consults for this name, in its order.
    pub rpaths: Vec<&'a Rpath<'a>>,
    /// The client's, whether or not they count for this name.
    pub all_rpaths: Vec<&'a Rpath<'a>>,
    /// The misspelt or relative ones that were meant to lead to the best match.
    meant_for_best: Vec<&'a Rpath<'a>>,
}

/// A directory in a search variable that the loader made no use of.
pub struct IgnoredDir {
    /// The loader whose variable it is.
    pub reader: &'static dyn Loader,
    pub variable: &'static SearchVariable,
    pub dir: Name,
}

impl<'a> Missing<'a> {
    pub fn gather<'s: 'a>(known: &'a Rpaths<'s>, index: usize) -> Self {
        let (sim, edge) = (known.sim, &known.sim.graph.edges[index]);
        // A directory that lacks the first part of a longer name holds none of the candidate's path.
        let is_leaf = sim
            .loader
            .rpath_tail(&edge.dependency.name)
            .is_none_or(|tail| !tail.contains(&b'/'));
        let passed = edge
            .passed_dirs()
            .filter_map(|dir| dir.real.clone().filter(|_| is_leaf));
        let tried = edge
            .tried
            .iter()
            .filter_map(|attempt| sim.real_dir(&attempt.path.parent()));
        let mut tried_dirs: Vec<Name> = tried.chain(passed).collect();
        tried_dirs.sort();
        tried_dirs.dedup();
        // An edge without a client is not searched for, and has no rpaths to blame. Node 0 only fills the field.
        let client = edge.client.unwrap_or(0);
        let mut missing = Self {
            sim,
            edge,
            client,
            matches: Vec::new(),
            tried_dirs,
            rpaths: Vec::new(),
            all_rpaths: Vec::new(),
            meant_for_best: Vec::new(),
        };
        if edge.purpose == Purpose::Link {
            missing.all_rpaths = known.of_client(client).collect();
            if missing.rpath_tail().is_some() {
                missing.rpaths = missing.all_rpaths.clone();
            }
            missing.matches = missing.search(index, &missing.intended_dirs());
            let tail = sim.loader.search_tail(missing.name());
            let suspects = known
                .owners_for(client)
                .flat_map(|owner| known.that_may_be_meant_for(owner, &tail));
            let is_meant = |rpath: &&Rpath| {
                missing
                    .meant_by(rpath)
                    .is_some_and(|dir| missing.holds_best(&dir))
            };
            missing.meant_for_best = suspects.map(|(_, rpath)| rpath).filter(is_meant).collect();
        } else if missing.is_opened_by_name() {
            missing.matches = missing.search(index, &[]);
            // People give `dlopen` the name that they would give a linker.
            if missing.matches.is_empty() {
                let dependency = &Dependency::required(Name::concat(&[b"lib", missing.name()]));
                missing.matches = locate::matches(
                    sim,
                    &Wanted {
                        client,
                        dependency,
                        edge: None,
                    },
                    &[],
                );
            }
        }
        missing
    }

    /// The directories that the file or the user already points to.
    fn intended_dirs(&self) -> Vec<Name> {
        let mut dirs = self.tried_dirs.clone();
        // The loader ignores the rpaths for some forms of name, but they show where the build put its libraries.
        let is_ignored = self.rpath_tail().is_none();
        for rpath in &self.all_rpaths {
            dirs.extend(
                self.meant_by(rpath)
                    .or_else(|| rpath.dir.clone().filter(|_| is_ignored)),
            );
        }
        dirs.extend(self.ignored_dirs().into_iter().map(|ignored| ignored.dir));
        dirs
    }

    fn search(&self, index: usize, intended: &[Name]) -> Vec<Match> {
        let wanted = Wanted {
            client: self.client,
            dependency: &self.edge.dependency,
            edge: Some(index),
        };
        let mut matches = locate::matches(self.sim, &wanted, intended);
        // What the loader itself refused is in the list of paths tried.
        let refused: Vec<FileId> = self
            .refusals()
            .filter_map(|attempt| Some(self.sim.file(&attempt.path)?.id))
            .collect();
        matches.retain(|found| !refused.contains(&found.file.id));
        // A link that became text still says which file it led to.
        let meant = self.text_of_lost_link().and_then(|text| {
            matches
                .iter()
                .position(|found| found.path.leaf() == text.leaf())
        });
        match meant {
            Some(meant) => vec![matches.swap_remove(meant)],
            None => matches,
        }
    }

    pub fn name(&self) -> &'a Name {
        &self.edge.dependency.name
    }

    /// The part of the name that follows a search directory, if the loader searches rpaths for it.
    pub fn rpath_tail(&self) -> Option<&'a [u8]> {
        self.sim
            .loader
            .rpath_tail(self.name())
            .filter(|_| self.edge.purpose == Purpose::Link)
    }

    /// Whether a known program gave `dlopen` a bare name.
    pub fn is_opened_by_name(&self) -> bool {
        self.edge.purpose == Purpose::Open
            && self.edge.client.is_some()
            && !self.name().contains(&b'/')
    }

    /// The app that looks for the library in its own directory for frameworks, and does not hold it anywhere.
    pub fn app_that_lacks_it(&self) -> Option<Name> {
        let client = self
            .edge
            .client
            .filter(|_| self.edge.purpose == Purpose::Link)?;
        let app = app::enclosing(self.sim.path(client)).last()?;
        let tail = self.sim.loader.search_tail(self.name());
        let is_place_to_embed = |path: Name| {
            path.is_under(&app)
                && path
                    .before(&tail)
                    .is_some_and(|dir| dir.leaf() == "Frameworks")
        };
        let looks_there = self
            .edge
            .all_tried()
            .any(|attempt| is_place_to_embed(attempt.path.normalized()));
        let is_inside = self.matches.iter().any(|found| found.path.is_under(&app));
        let is_systems = self.system_home().is_some_and(|home| home.is_same_library);
        (looks_there && !is_inside && !is_systems && self.refusals().next().is_none())
            .then_some(app)
    }

    /// Homebrew's link that is gone, and the keg that it led to, which is still there.
    pub fn lost_keg_link(&self) -> Option<(Name, Name)> {
        let best = self.best().filter(|best| best.fits())?;
        let in_keg = self
            .sim
            .real_dir(&best.path.parent())?
            .join(best.path.leaf());
        let (link, keg) = managers::link_to_keg(self.name(), &in_keg)?;
        self.sim
            .target()
            .lookup(&link, Case::Exact)
            .is_err()
            .then_some((link, keg))
    }

    /// The right library, if it was found anywhere.
    pub fn best(&self) -> Option<&Match> {
        self.matches.first().filter(|found| found.is_usable())
    }

    pub fn is_for_device(&self) -> bool {
        self.sim
            .graph
            .context
            .platform
            .is_some_and(|platform| platform.is_device())
    }

    /// Whether a path will be there when the program runs. A device gets only the app, or else the program's own tree.
    pub fn will_be_there(&self, path: &Name) -> bool {
        let subject = &self.sim.graph.context.subject;
        match app::enclosing(subject).last() {
            _ if !self.is_for_device() => true,
            Some(app) => path.is_under(app),
            None => dirs::in_one_tree(self.sim.target(), subject, path),
        }
    }

    /// The attempts that met something, and could not use it.
    pub fn refusals(&self) -> impl Iterator<Item = &'a Attempt> + use<'a> {
        self.edge
            .tried
            .iter()
            .filter(|attempt| is_refusal(&attempt.outcome))
    }

    fn text_of_lost_link(&self) -> Option<Name> {
        let remains = self
            .refusals()
            .next()
            .filter(|attempt| link_remains(attempt).is_some())?;
        let text = self
            .sim
            .target()
            .read_if_small(&self.sim.process.absolute(&remains.path), 1024)?;
        Some(Name::new(text.trim_ascii()))
    }

    /// The best match, if it lies where the loader looks and lacks only the link with the wanted name, and the real
    /// path that this link would have.
    pub fn lost_link(&self) -> Option<(&Match, Name)> {
        let (best, leaf) = (self.best()?, self.name().leaf());
        // One with none of the symbols is another library, whatever its name.
        if (best.coverage.as_ref()).is_some_and(|of| of.needed > 0 && of.missing.len() == of.needed)
        {
            return None;
        }
        let lacks_prefix = best
            .path
            .leaf()
            .starts_with(&Name::concat(&[b"lib", &leaf]));
        let dir = if best.likeness == Likeness::LinkTarget && !lacks_prefix {
            self.sim
                .real_dir(&best.path.parent())
                .filter(|dir| self.tried_dirs.contains(dir))?
        } else {
            let framework = Name::concat(&[&leaf, b".framework"]);
            self.tried_dirs
                .iter()
                .find(|top| top.leaf() == framework && best.file.path.is_under(top))?
                .clone()
        };
        Some((best, dir.join(leaf)))
    }

    /// The directory of the system that has this library, where only an rpath to it is lacking.
    pub fn system_home(&self) -> Option<SystemHome> {
        if self.sim.loader.runtime() != Runtime::MacOs || self.best().is_some() {
            return None;
        }
        dyld::system_home(self.sim.graph.context.version, self.rpath_tail()?)
    }

    /// The real directory that a misspelt or relative rpath was meant to name.
    pub fn meant_by(&self, rpath: &Rpath) -> Option<Name> {
        if !rpath.is_list {
            return rpath.meant.clone();
        }
        // Of a list, the first directory that has the library.
        let (sim, tail) = (self.sim, self.sim.loader.search_tail(self.name()));
        let mut dirs = rpath.entry.split_str(":").filter_map(|part| {
            let part = sim
                .loader
                .respell(&Name::new(part))
                .map_or(Name::new(part), |(_, entry)| entry);
            sim.target().dir(&sim.place_of(rpath.owner, &part)?)
        });
        dirs.find(|dir| sim.file(&dir.join(&tail)).is_some())
    }

    /// Whether a misspelt or relative rpath was meant to lead to the best match.
    pub fn was_meant_for_best(&self, rpath: &Rpath) -> bool {
        self.meant_for_best
            .iter()
            .any(|meant| std::ptr::addr_eq(*meant, rpath))
    }

    /// Users set one system's variable on the other, so those of every loader count.
    pub fn ignored_dirs(&self) -> Vec<IgnoredDir> {
        let mut ignored = Vec::new();
        for reader in loader::ALL {
            for variable in reader.constants().search_variables {
                let Some(value) = self.sim.process.variable(variable.name) else {
                    continue;
                };
                if self
                    .edge
                    .tried
                    .iter()
                    .any(|attempt| attempt.rule == Rule::Variable(variable.name))
                {
                    continue;
                }
                let entries = value.split_str(":").filter(|entry| !entry.is_empty());
                let dirs = entries.filter_map(|entry| self.sim.real_dir(&Name::new(entry)));
                ignored.extend(dirs.map(|dir| IgnoredDir {
                    reader,
                    variable,
                    dir,
                }));
            }
        }
        ignored
    }

    /// Whether `dir` has the best match where a search variable or a fallback would look.
    pub fn holds_best(&self, dir: &Name) -> bool {
        let there = self
            .sim
            .file(&dir.join(self.sim.loader.search_tail(self.name())));
        there
            .zip(self.best())
            .is_some_and(|(there, best)| there.id == best.file.id)
    }

    /// The architecture of the machines that would translate this process, and whether its program has a slice for
    /// them.
    pub fn translation(&self) -> Option<(Arch, bool)> {
        let graph = self.sim.graph;
        if graph.context.runtime != Runtime::MacOs || graph.context.arch.family() != Arch::X86_64 {
            return None;
        }
        let native = Arch::Arm64;
        let program = graph
            .executable()
            .and_then(|node| self.sim.machine.binary(node.file.as_ref()?).ok());
        Some((
            native,
            program.is_some_and(|program| program.archs().contains(&native)),
        ))
    }
}

fn is_refusal(outcome: &Outcome) -> bool {
    use Outcome::*;
    match outcome {
        Errno(errno) => *errno != rustix::io::Errno::NOTDIR.raw_os_error(),
        Absent | HostUnknown | Forbidden | Skipped | RelativeRefused | Outside(_) => false,
        other => !other.is_accepted(),
    }
}

/// An archive that cannot hold links leaves an empty file, or one with the link's text.
pub fn link_remains(attempt: &Attempt) -> Option<LinkRemains> {
    match attempt.outcome {
        Outcome::Unreadable(Unreadable::Empty) => Some(LinkRemains::EmptyFile),
        Outcome::Unreadable(Unreadable::Other(FileType::Text | FileType::SharedLink)) => {
            Some(LinkRemains::TextFile)
        }
        _ => None,
    }
}
