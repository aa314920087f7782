//! Indexes the distributions (packages that pip installed) in an environment, from their `RECORD`
//! files.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use rayon::prelude::*;

use crate::model::Name;
use crate::package::file_lists::{self, MAX_RECORD_SIZE, is_lost, is_named_as_binary};
use crate::package::{declared, wheel};
use crate::vfs::Target;

struct Distribution {
    /// Its `.dist-info` directory.
    metadata: Name,
    /// Its top-level files and directories in `site-packages`.
    top_level_paths: BTreeSet<Name>,
    binaries: Vec<Name>,
}

#[derive(Default)]
pub struct Distributions(Vec<Distribution>);

impl Distribution {
    fn read(target: &Target, metadata: Name) -> Option<Self> {
        let (site, record) = (metadata.parent(), metadata.join("RECORD"));
        let text = target.read_small(&record, MAX_RECORD_SIZE)?;
        let paths = Vec::from_iter(file_lists::paths_in_record(&text));
        let first_parts = paths.iter().filter_map(|path| path.split_str("/").next());
        let top_level = BTreeSet::from_iter(first_parts).into_iter();
        let binaries = paths.iter().filter(|path| is_named_as_binary(path));
        Some(Self {
            top_level_paths: top_level.map(|name| site.join(name)).collect(),
            binaries: binaries.map(|path| site.join(path)).collect(),
            metadata,
        })
    }
}

impl Distributions {
    /// Reads the distributions in the directories of `sys_path`.
    pub fn of(target: &Target, sys_path: &[Name]) -> Self {
        let metadata_dirs = |dir| wheel::metadata_dirs(target, dir);
        let dirs: Vec<Name> = sys_path.iter().flat_map(metadata_dirs).collect();
        let read = |metadata| Distribution::read(target, metadata);
        Self(dirs.into_par_iter().filter_map(read).collect())
    }

    /// The distribution that installed the top-level module at the path `top`. `None` if several
    /// did, as with the namespace `google`.
    fn sole_owner(&self, top: &Name) -> Option<&Distribution> {
        let mut owners = self.0.iter().filter(|d| d.top_level_paths.contains(top));
        let first = owners.next()?;
        owners.next().is_none().then_some(first)
    }

    /// The other directories that were installed with a top-level module, such as `NAME.libs`.
    pub fn beside(&self, top: &Name) -> Vec<Name> {
        let Some(owner) = self.sole_owner(top) else {
            return Vec::new();
        };
        let others = owner.top_level_paths.iter().filter(|path| *path != top);
        let unshared = others.filter(|path| self.sole_owner(path).is_some());
        unshared.cloned().collect()
    }

    /// The dependencies of the distribution that owns a top-level module.
    pub fn required_by(&self, target: &Target, top: &Name) -> Vec<Name> {
        self.sole_owner(top)
            .and_then(|owner| declared::required_distributions(target, &owner.metadata))
            .unwrap_or_default()
    }

    pub fn binaries(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().flat_map(|owner| &owner.binaries)
    }

    /// The binaries that were installed but are now missing.
    pub fn lost(&self, target: &Target) -> Vec<Name> {
        let lost = self.binaries().filter(|path| is_lost(target, path));
        lost.cloned().collect()
    }
}
