//! Predicts what the loader will find through the rpaths of a relocated binary, on any machine. A
//! name's *tail* is what the loader appends to an rpath: `libz.dylib` for `@rpath/libz.dylib`.

use super::rpaths::NewRpath;
use crate::diagnose::{Reach, Trees};
use crate::loader::{Anchor, Loader};
use crate::model::{Name, Runtime};

pub struct RpathSearch<'a> {
    pub trees: Trees<'a>,
    runtime: Runtime,
    /// Where the rpaths lead, for each directory that the binary may be opened in.
    search_paths: Vec<Vec<Reach>>,
}

/// What a search finds in the directory where it may end.
#[derive(PartialEq)]
enum Hit {
    Right,
    MaybeWrong,
}

impl<'a> RpathSearch<'a> {
    /// `origins` are the directories that `$ORIGIN` or `@loader_path` may stand for.
    pub fn new(
        trees: Trees<'a>,
        loader: &dyn Loader,
        origins: &[Name],
        rpaths: &[NewRpath],
    ) -> Self {
        let mut search_paths = Vec::new();
        for origin in origins {
            let reach = |rpath: &NewRpath| match loader.anchor(&rpath.entry) {
                // An rpath that is meant for another origin may lead anywhere from this one.
                Anchor::OwnDir(relative) if origins.len() > 1 && rpath.reach.is_inside() => {
                    Some(trees.follow(origin, relative)).filter(Reach::moves_with_tree)
                }
                _ => Some(rpath.reach.clone()),
            };
            search_paths.push(rpaths.iter().filter_map(reach).collect());
        }
        Self {
            trees,
            runtime: loader.runtime(),
            search_paths,
        }
    }

    /// The real path of the file at `path`.
    pub fn file_at(&self, path: &Name) -> Option<Name> {
        Some(self.trees.target.file(path, self.trees.case)?.path)
    }

    /// Whether a search for `tail` is certain to find `library`, from every origin.
    pub fn finds(&self, tail: &[u8], library: &Name) -> bool {
        self.search_paths.iter().all(|search_path| {
            let mut dirs = search_path.iter();
            dirs.find_map(|dir| self.hit_in(dir, tail, library)) == Some(Hit::Right)
        })
    }

    /// Whether a search for `tail` through `rpath` could find another file than `library`.
    pub fn could_shadow(&self, rpath: &NewRpath, tail: &[u8], library: &Name) -> bool {
        self.hit_in(&rpath.reach, tail, library) == Some(Hit::MaybeWrong)
    }

    /// `None` if a search for `tail` goes on past `dir`.
    fn hit_in(&self, dir: &Reach, tail: &[u8], library: &Name) -> Option<Hit> {
        match dir {
            Reach::Inside { place, .. } if self.file_at(&place.join(tail))? == *library => {
                Some(Hit::Right)
            }
            Reach::System(_) if self.runtime == Runtime::MacOs => None,
            Reach::DependsOnHost => None,
            // Another file in the tree, or a directory that may hold anything on another machine.
            Reach::Inside { .. } | Reach::Outside(_) | Reach::System(_) => Some(Hit::MaybeWrong),
        }
    }
}
