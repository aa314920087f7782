//! The installed distributions of an environment, and the binaries that each one's `RECORD` lists.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use rayon::prelude::*;

use crate::model::Name;
use crate::package::listed::{self, MAX_RECORD_SIZE, is_lost, is_named_as_binary};
use crate::package::{declared, wheel};
use crate::vfs::Target;

struct Distribution {
    metadata: Name,
    /// Its files and directories in `site-packages`.
    tops: BTreeSet<Name>,
    binaries: Vec<Name>,
}

#[derive(Default)]
pub struct Distributions(Vec<Distribution>);

impl Distribution {
    fn read(target: &Target, metadata: Name) -> Option<Self> {
        let (site, record) = (metadata.parent(), metadata.join("RECORD"));
        let text = target.read_small(&record, MAX_RECORD_SIZE)?;
        let paths = || listed::paths_in_record(&text);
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

    fn lost(&self, target: &Target) -> impl Iterator<Item = Name> {
        (self.binaries.iter())
            .filter(|path| is_lost(target, path))
            .cloned()
    }
}

impl Distributions {
    pub fn of(target: &Target, sites: &[Name]) -> Self {
        let all = sites
            .iter()
            .flat_map(|site| wheel::metadata_dirs(target, site));
        let all = all.collect::<Vec<_>>().into_par_iter();
        Self(
            all.filter_map(|metadata| Distribution::read(target, metadata))
                .collect(),
        )
    }

    /// The one that a top-level module belongs to. A namespace such as `google` belongs to none.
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

    /// The names of the distributions that a top-level module's own depends on.
    pub fn required_by(&self, target: &Target, top: &Name) -> Vec<Name> {
        let owner = self.owning(top);
        let names = owner.and_then(|one| declared::required_distributions(target, &one.metadata));
        names.unwrap_or_default()
    }

    pub fn binaries(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().flat_map(|one| &one.binaries)
    }

    /// The binaries that were installed, and are gone.
    pub fn lost(&self, target: &Target) -> Vec<Name> {
        self.0.iter().flat_map(|one| one.lost(target)).collect()
    }
}
