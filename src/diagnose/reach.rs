//! Where a path leads from a tree, and so whether it survives a move. This is the only place that decides it.
//!
//! A *tree* is a directory, app or wheel that is shipped as one. An *entry* is an rpath, a dependency's path or the
//! text of a symbolic link. It is followed one component at a time, as the loader expands it and the kernel resolves
//! it, because a path that leaves the tree and comes back depends on the tree's name.
//!
//! A link inside the tree is an entry of its own. A path through it counts as inside, wherever the link leads.

use super::Simulation;
use crate::loader::{self, Anchor};
use crate::model::{Edge, Name, NodeId, Rule};
use crate::package::Package;
use crate::vfs::{Case, Entry, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Inside {
        place: Name,
        /// It starts at the file that holds it and never leaves the tree, so it survives a move as it is written.
        is_relative: bool,
    },
    /// An absolute path into the operating system's directories.
    System(Name),
    Outside(Name),
    /// It starts at whichever program loads the file, or holds a token whose value is not known.
    DependsOnHost,
}

impl Reach {
    /// The absolute path that the entry stands for, which need not exist.
    pub fn place(&self) -> Option<&Name> {
        match self {
            Self::Inside { place, .. } | Self::System(place) | Self::Outside(place) => Some(place),
            Self::DependsOnHost => None,
        }
    }

    pub fn is_inside(&self) -> bool {
        matches!(self, Self::Inside { .. })
    }

    /// Whether it leads to the same place in the tree after a move.
    pub fn moves_with_tree(&self) -> bool {
        matches!(
            self,
            Self::Inside {
                is_relative: true,
                ..
            }
        )
    }
}

/// The trees that are shipped together, by their real paths.
#[derive(Clone, Copy)]
pub struct Trees<'a> {
    pub target: &'a Target,
    pub tops: &'a [Name],
    pub case: Case,
}

impl Trees<'_> {
    /// Follows `way` from the real directory `start`.
    pub fn follow(&self, start: &Name, way: &[u8]) -> Reach {
        // A packed package is installed by itself, wherever it lies now.
        let packed = Package::around(&start.join("_")).filter(Package::is_packed);
        let tops = packed
            .as_ref()
            .map_or(self.tops, |package| std::slice::from_ref(package.top()));
        let top_of = |path: &Name| {
            let around = tops.iter().filter(|top| path.is_under(top));
            around.min_by_key(|top| top.len())
        };
        let real = |path: Name| {
            let found = self.target.lookup(&path, self.case);
            found.map_or(path, |found| found.path)
        };
        let (mut place, mut has_left) = (start.clone(), false);
        for part in Name::new(way).components() {
            place = match part {
                b"." => continue,
                b".." => real(place).parent(),
                _ if top_of(&place).is_some() => place.join(part),
                _ => real(place.join(part)),
            };
            has_left |= top_of(&place).is_none();
        }
        match (top_of(start), top_of(&place)) {
            (_, None) => Reach::Outside(place),
            // Trees that were named together are moved together.
            (from, to) => Reach::Inside {
                is_relative: from.is_some() && (!has_left || from != to),
                place,
            },
        }
    }

    fn follow_absolute(&self, path: &Name, is_system: impl Fn(&Name) -> bool) -> Reach {
        match self.follow(&"/".into(), path) {
            Reach::Inside { place, .. } => Reach::Inside {
                place,
                // The one tree that never moves.
                is_relative: self.tops.iter().any(|top| *top == "/"),
            },
            Reach::Outside(place) if is_system(&place) => Reach::System(place),
            other => other,
        }
    }

    /// Where the symbolic link at a real path leads. `None` if there is no link.
    pub fn classify_link(&self, link: &Name) -> Option<Reach> {
        let Ok(Entry::Link(text)) = self.target.entry(link) else {
            return None;
        };
        Some(if text.is_absolute() {
            self.follow_absolute(&text, loader::is_system_of_any)
        } else {
            self.follow(&link.parent(), &text)
        })
    }
}

impl<'a> Simulation<'a> {
    fn trees(&self) -> Trees<'a> {
        Trees {
            target: self.target(),
            tops: &self.scope.trees,
            case: self.loader.constants().letter_case,
        }
    }

    /// The real directory that `@loader_path` or `$ORIGIN` stands for. ELF takes that of the link that it opened.
    pub fn origin_of(&self, image: NodeId) -> Name {
        let node = &self.graph.nodes[image];
        let opened_in = self.target().dir(&node.dir);
        opened_in.unwrap_or_else(|| node.path.parent())
    }

    /// Where one of `owner`'s entries leads in any process.
    pub fn classify(&self, owner: NodeId, entry: &Name) -> Reach {
        let is_hosts = matches!(self.loader.anchor(entry), Anchor::ExecutablesDir(_))
            && self.graph.context.executable != Some(owner);
        if is_hosts {
            return Reach::DependsOnHost;
        }
        self.classify_here(owner, entry)
    }

    /// [`Self::classify`], for a file that may also be opened through one of `links`. An entry may be meant for that.
    pub fn classify_behind(&self, links: &[Name], owner: NodeId, entry: &Name) -> Reach {
        let reach = self.classify(owner, entry);
        let (Anchor::OwnDir(way), false) = (self.loader.anchor(entry), reach.moves_with_tree())
        else {
            return reach;
        };
        let is_there = |place: &Name| self.target().dir(place).is_some();
        (links.iter())
            .map(|link| self.trees().follow(&link.parent(), way))
            .find(|other| other.moves_with_tree() && other.place().is_some_and(is_there))
            .unwrap_or(reach)
    }

    /// Where one of `owner`'s entries leads in this process.
    pub fn classify_here(&self, owner: NodeId, entry: &Name) -> Reach {
        let Some(expanded) = self.place_of(owner, entry) else {
            return Reach::DependsOnHost;
        };
        let trees = self.trees();
        match self.loader.anchor(entry) {
            Anchor::Rpaths => Reach::DependsOnHost,
            Anchor::Absolute => trees.follow_absolute(&expanded, |place| {
                self.loader.is_system(place) || self.loader.is_system(&expanded.normalized())
            }),
            Anchor::WorkingDirectory => trees.follow_absolute(&expanded, |_| false),
            Anchor::ExecutablesDir(way) => match self.graph.context.executable {
                Some(executable) => trees.follow(&self.origin_of(executable), way),
                None => Reach::DependsOnHost,
            },
            Anchor::OwnDir(written) => {
                let node = &self.graph.nodes[owner];
                let way = expanded.after(&node.dir).unwrap_or(written);
                let (origin, own_dir) = (self.origin_of(owner), node.path.parent());
                let reach = trees.follow(&origin, way);
                if origin == own_dir || reach.moves_with_tree() {
                    return reach;
                }
                // It was opened through a link, and the entry may be meant for when it is opened by its own path.
                Some(trees.follow(&own_dir, way))
                    .filter(Reach::moves_with_tree)
                    .unwrap_or(reach)
            }
        }
    }

    /// Where the path leads by which an edge's library was found. `None` if no entry of a file led to it.
    pub fn classify_route(&self, edge: &Edge) -> Option<Reach> {
        let (owner, entry) = self.loader.way_taken(edge)?;
        let name = &edge.dependency.name;
        Some(match (&edge.winner()?.rule, self.loader.rpath_tail(name)) {
            (Rule::Rpath { .. }, Some(tail)) => self.classify_here(owner, &entry.join(tail)),
            _ => self.classify_here(owner, entry),
        })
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
        for (way, expected) in [
            ("", inside("/dist/bin", true)),
            ("/./absent/../../lib", inside("/dist/lib", true)),
            ("/../short/../..", inside("/dist", true)),
            ("/../plugins", inside("/dist/plugins", true)),
            ("/../../dist/lib", inside("/dist/lib", false)),
            ("/../../alias/lib", inside("/dist/lib", false)),
            ("/../plugins/..", Reach::Outside("/other".into())),
            ("/../..", Reach::Outside("/".into())),
        ] {
            let reach = trees.follow(&"/dist/bin".into(), way.as_bytes());
            assert_eq!(reach, expected, "{way}");
        }
        assert_eq!(
            trees.classify_link(&"/dist/plugins".into()),
            Some(Reach::Outside("/other/plugins".into()))
        );
    }
}
