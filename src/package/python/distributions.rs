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
    tops: BTreeSet<Name>,
    binaries: Vec<Name>,
}

#[derive(Default)]
pub struct Distributions(Vec<Distribution>);

impl Distribution {
    fn read(target: &Target, metadata: Name) -> Option<Self> {
        let (site, record) = (metadata.parent(), metadata.join("RECORD"));
        let text = target.read_small(&record, MAX_RECORD_SIZE)?;
        let paths = || file_lists::paths_in_record(&text);
        let tops: BTreeSet<&[u8]> = paths()
            .filter_map(|path| path.split_str("/").next())
            .collect();
        Some(Self {
            tops: tops.into_iter().map(|top| site.join(top)).collect(),
            binaries: paths()
                .filter(|path| is_named_as_binary(path))
                .map(|path| site.join(path))
                .collect(),
            metadata,
        })
    }
}

impl Distributions {
    /// Reads the distributions in the directories `sites`.
    pub fn of(target: &Target, sites: &[Name]) -> Self {
        let dirs = Vec::from_iter(
            sites
                .iter()
                .flat_map(|site| wheel::metadata_dirs(target, site)),
        );
        let read = |metadata| Distribution::read(target, metadata);
        Self(dirs.into_par_iter().filter_map(read).collect())
    }

    /// The distribution that owns a top-level module. `None` for a shared namespace such as
    /// `google`.
    fn owning(&self, top: &Name) -> Option<&Distribution> {
        let mut owners = self.0.iter().filter(|one| one.tops.contains(top));
        match (owners.next(), owners.next()) {
            (only, None) => only,
            _ => None,
        }
    }

    /// The other directories that were installed with a top-level module, such as `NAME.libs`.
    pub fn beside(&self, top: &Name) -> Vec<Name> {
        let all = self.owning(top).into_iter().flat_map(|one| &one.tops);
        all.filter(|other| *other != top && self.owning(other).is_some())
            .cloned()
            .collect()
    }

    /// The dependencies of the distribution that owns a top-level module.
    pub fn required_by(&self, target: &Target, top: &Name) -> Vec<Name> {
        let owner = self.owning(top);
        let names = owner.and_then(|one| declared::required_distributions(target, &one.metadata));
        names.unwrap_or_default()
    }

    pub fn binaries(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().flat_map(|one| &one.binaries)
    }

    /// The binaries that were installed but are now missing.
    pub fn lost(&self, target: &Target) -> Vec<Name> {
        self.binaries()
            .filter(|path| is_lost(target, path))
            .cloned()
            .collect()
    }
}
