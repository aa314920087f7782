//! Decides whether a path stays inside a tree, and so whether it still works after the tree is
//! moved.
//!
//! A *tree* is a directory, app or wheel that is shipped as a unit. An *entry* is an rpath, a
//! dependency's path or the target of a symlink. An entry is followed one component at a time, as
//! the loader expands it and the kernel resolves it, because a path that leaves the tree and comes
//! back depends on the tree's name: from `dist/bin`, `../lib` survives a move, and
//! `../../dist/lib` does not.
//!
//! A symlink inside the tree is checked as an entry of its own. So a path through it counts as
//! inside, wherever the symlink leads.

use super::Simulation;
use crate::loader::{self, Anchor};
use crate::model::{Edge, Name, NodeId, Rule};
use crate::package::Package;
use crate::vfs::{Case, Entry, Target};

/// Where an entry leads. Each path is absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Inside {
        place: Name,
        /// The entry is relative to the file that contains it and never leaves the tree, so it
        /// survives a move unchanged.
        is_relative: bool,
    },
    /// An absolute path into the operating system's directories.
    System(Name),
    Outside(Name),
    /// The entry is relative to whichever program loads the file, or has a token whose value is
    /// unknown.
    DependsOnHost,
}

impl Reach {
    /// Returns the absolute path that the entry stands for, which need not exist.
    pub fn place(&self) -> Option<&Name> {
        match self {
            Self::Inside { place, .. } | Self::System(place) | Self::Outside(place) => Some(place),
            Self::DependsOnHost => None,
        }
    }

    pub fn is_inside(&self) -> bool {
        matches!(self, Self::Inside { .. })
    }

    /// Whether the entry leads to the same file of the tree after a move.
    pub fn moves_with_tree(&self) -> bool {
        matches!(self, Self::Inside { is_relative, .. } if *is_relative)
    }
}

/// The trees that are shipped together. `tops` are the real paths of their top directories.
#[derive(Clone, Copy)]
pub struct Trees<'a> {
    pub target: &'a Target,
    pub tops: &'a [Name],
    pub case: Case,
}

impl Trees<'_> {
    /// Follows the `relative` path from the real directory `start`.
    pub fn follow(&self, start: &Name, relative: &[u8]) -> Reach {
        // An archive such as a wheel is installed on its own, whatever tree it is in now.
        // `around` takes the path of a file, so `_` stands for any file in `start`.
        let packed = Package::around(&start.join("_")).filter(Package::is_packed);
        let tops = match &packed {
            Some(package) => std::slice::from_ref(package.top()),
            None => self.tops,
        };
        // Inside a tree, symlinks are resolved only where `..` needs the real parent.
        let (mut place, mut has_left) = (start.clone(), false);
        for part in Name::new(relative).components() {
            place = match part {
                b"." => continue,
                b".." => self.resolve(place).parent(),
                _ if outermost_top(tops, &place).is_some() => place.join(part),
                _ => self.resolve(place.join(part)),
            };
            has_left |= outermost_top(tops, &place).is_none();
        }
        match (outermost_top(tops, start), outermost_top(tops, &place)) {
            (_, None) => Reach::Outside(place),
            // Trees that were named together are moved together, so a path may cross between them.
            (start_top, end_top) => Reach::Inside {
                is_relative: start_top.is_some() && (!has_left || start_top != end_top),
                place,
            },
        }
    }

    /// Resolves the symlinks in `path`, if it exists.
    fn resolve(&self, path: Name) -> Name {
        let found = self.target.lookup(&path, self.case);
        found.map_or(path, |found| found.path)
    }

    fn follow_absolute(&self, path: &Name, is_system: impl Fn(&Name) -> bool) -> Reach {
        match self.follow(&"/".into(), path) {
            Reach::Inside { place, .. } => Reach::Inside {
                place,
                // A tree that is the whole file system never moves.
                is_relative: self.tops.iter().any(|top| *top == "/"),
            },
            Reach::Outside(place) if is_system(&place) => Reach::System(place),
            other => other,
        }
    }

    /// Returns where the symlink at the real path `link` leads, or `None` if it is not a symlink.
    pub fn classify_link(&self, link: &Name) -> Option<Reach> {
        let Ok(Entry::Link(text)) = self.target.entry(link) else {
            return None;
        };
        Some(if text.is_absolute() {
            self.follow_absolute(&text, loader::is_any_system_path)
        } else {
            self.follow(&link.parent(), &text)
        })
    }
}

/// Returns the outermost of `tops` that contains `path`.
fn outermost_top<'a>(tops: &'a [Name], path: &Name) -> Option<&'a Name> {
    let enclosing = tops.iter().filter(|top| path.is_under(top));
    enclosing.min_by_key(|top| top.len())
}

impl<'a> Simulation<'a> {
    fn trees(&self) -> Trees<'a> {
        Trees {
            target: self.target(),
            tops: &self.scope.trees,
            case: self.loader.constants().letter_case,
        }
    }

    /// Returns the real directory that `@loader_path` or `$ORIGIN` stands for in `image`. For an
    /// ELF library that was opened through a symlink, it is the symlink's directory.
    pub fn origin_of(&self, image: NodeId) -> Name {
        let node = &self.graph.nodes[image];
        let opened_in = self.target().dir(&node.dir);
        opened_in.unwrap_or_else(|| node.path.parent())
    }

    /// Returns where an entry of the image `owner` leads, whichever program loads that image.
    pub fn classify(&self, owner: NodeId, entry: &Name) -> Reach {
        let is_from_executable = matches!(self.loader.anchor(entry), Anchor::ExecutableDir(_));
        if is_from_executable && !self.is_executable(owner) {
            return Reach::DependsOnHost;
        }
        self.classify_in_process(owner, entry)
    }

    /// Like [`Self::classify`], for a file that may also be opened through one of the symlinks in
    /// `links`. An entry may be meant to work from a symlink's directory.
    pub fn classify_with_links(&self, links: &[Name], owner: NodeId, entry: &Name) -> Reach {
        let reach = self.classify(owner, entry);
        if !reach.moves_with_tree()
            && let Anchor::OwnDir(relative) = self.loader.anchor(entry)
        {
            for link in links {
                let from_link = self.trees().follow(&link.parent(), relative);
                if from_link.moves_with_tree()
                    && let Some(dir) = from_link.place()
                    && self.target().dir(dir).is_some()
                {
                    return from_link;
                }
            }
        }
        reach
    }

    /// Returns where an entry of `owner` leads in this particular process.
    pub fn classify_in_process(&self, owner: NodeId, entry: &Name) -> Reach {
        let Some(expanded) = self.expand_absolute(owner, entry) else {
            return Reach::DependsOnHost;
        };
        let trees = self.trees();
        match self.loader.anchor(entry) {
            Anchor::Rpaths => Reach::DependsOnHost,
            Anchor::Absolute => trees.follow_absolute(&expanded, |place| {
                self.loader.is_system(place) || self.loader.is_system(&expanded.normalized())
            }),
            Anchor::WorkingDirectory => trees.follow_absolute(&expanded, |_| false),
            Anchor::ExecutableDir(relative) => match self.graph.context.executable {
                Some(executable) => trees.follow(&self.origin_of(executable), relative),
                None => Reach::DependsOnHost,
            },
            Anchor::OwnDir(unexpanded) => {
                // The rest of the entry may have more tokens, such as `$LIB`.
                let relative = expanded.after(&self.graph.nodes[owner].dir);
                self.follow_from_image(owner, relative.unwrap_or(unexpanded))
            }
        }
    }

    /// Follows the path that comes after `@loader_path` or `$ORIGIN` in an entry of `owner`.
    fn follow_from_image(&self, owner: NodeId, relative: &[u8]) -> Reach {
        let (origin, real_dir) = (self.origin_of(owner), self.path(owner).parent());
        let reach = self.trees().follow(&origin, relative);
        // If the file was opened through a symlink, the entry may be meant for its real path.
        if origin != real_dir && !reach.moves_with_tree() {
            let from_real_dir = self.trees().follow(&real_dir, relative);
            if from_real_dir.moves_with_tree() {
                return from_real_dir;
            }
        }
        reach
    }

    /// Classifies the path by which an edge's library was found. Returns `None` if it was not found
    /// through an entry, but through an environment variable or a default directory, for example.
    pub fn classify_route(&self, edge: &Edge) -> Option<Reach> {
        let (owner, entry) = self.loader.recorded_path_used(edge)?;
        let name = &edge.dependency.name;
        Some(
            match (&edge.winner()?.rule, self.loader.rpath_relative_path(name)) {
                (Rule::Rpath { .. }, Some(tail)) => {
                    self.classify_in_process(owner, &entry.join(tail))
                }
                _ => self.classify_in_process(owner, entry),
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_moves_with_its_tree_only_if_it_never_leaves() {
        let root = tempfile::tempdir().unwrap();
        for dir in ["dist/bin", "dist/lib/deep", "other/plugins"] {
            std::fs::create_dir_all(root.path().join(dir)).unwrap();
        }
        for (link, text) in [
            ("dist/short", "lib/deep"),
            ("dist/plugins", "/other/plugins"),
            ("alias", "dist"),
        ] {
            std::os::unix::fs::symlink(text, root.path().join(link)).unwrap();
        }
        let trees = Trees {
            target: &Target::new(root.path()).unwrap(),
            tops: &["/dist".into()],
            case: Case::Exact,
        };
        let inside = |place: &str, is_relative| Reach::Inside {
            place: place.into(),
            is_relative,
        };
        for (relative, expected) in [
            ("", inside("/dist/bin", true)),
            ("/./absent/../../lib", inside("/dist/lib", true)),
            ("/../short/../..", inside("/dist", true)),
            ("/../plugins", inside("/dist/plugins", true)),
            ("/../../dist/lib", inside("/dist/lib", false)),
            ("/../../alias/lib", inside("/dist/lib", false)),
            ("/../plugins/..", Reach::Outside("/other".into())),
            ("/../..", Reach::Outside("/".into())),
        ] {
            let reach = trees.follow(&"/dist/bin".into(), relative.as_bytes());
            assert_eq!(reach, expected, "{relative}");
        }
        assert_eq!(
            trees.classify_link(&"/dist/plugins".into()),
            Some(Reach::Outside("/other/plugins".into()))
        );
    }
}
