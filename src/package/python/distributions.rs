//! The installed distributions of an environment, and the binaries that each one's `RECORD` lists.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use rayon::prelude::*;

use crate::model::Name;
use crate::package::{declared, wheel};
use crate::target::{Case, Target};

const MAX_RECORD_SIZE: u64 = 64 << 20;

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
        let paths = || {
            let all = text.lines().filter_map(|row| row.split_str(",").next());
            all.filter(|path| !path.starts_with(b"../"))
        };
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
            .filter(|path| is_gone(target, path))
            .cloned()
    }
}

impl Distributions {
    pub fn of(target: &Target, sites: &[Name]) -> Self {
        let all = sites
            .iter()
            .flat_map(|site| wheel::metadata_folders(target, site));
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

    /// The binaries that were installed, and are gone.
    pub fn lost(&self, target: &Target) -> Vec<Name> {
        self.0.iter().flat_map(|one| one.lost(target)).collect()
    }
}

/// The binaries that a wheel lists, and lacks. An installer moves those in its `.data` directory.
pub fn lost_from_wheel(target: &Target, metadata: &Name) -> Vec<Name> {
    let wheel = Distribution::read(target, metadata.clone());
    let lost = wheel.iter().flat_map(|wheel| wheel.lost(target));
    let is_moved = |path: &Name| {
        path.inside(&metadata.parent())
            .is_some_and(|inner| inner.contains_str(".data/"))
    };
    lost.filter(|path| !is_moved(path)).collect()
}

/// The binaries that conda has installed in a prefix, and that are gone. Only the packages count whose names
/// start with `start`.
pub fn lost_from_conda(target: &Target, prefix: &Name, start: &str) -> Vec<Name> {
    #[derive(serde::Deserialize)]
    struct Record {
        files: Vec<String>,
    }
    let lost_from = |record: &Name| {
        let text = target.read_small(record, MAX_RECORD_SIZE)?;
        let Record { files } = serde_json::from_slice(&text).ok()?;
        let paths = || files.iter().map(|file| prefix.join(file));
        // pip removes the metadata of a package that it replaces, and leaves conda's record.
        let mut metadata = paths().filter(|path| {
            path.ends_in(&[".dist-info/METADATA", ".egg-info/PKG-INFO", ".egg-info"])
        });
        if metadata.any(|path| is_gone(target, &path)) {
            return None;
        }
        let binaries = paths().filter(|path| is_named_as_binary(path));
        Some(
            binaries
                .filter(|path| is_gone(target, path))
                .collect::<Vec<_>>(),
        )
    };
    let records = target.paths_starting_with(&prefix.join("conda-meta"), start.as_bytes());
    records.par_iter().filter_map(lost_from).flatten().collect()
}

fn is_named_as_binary(path: &[u8]) -> bool {
    let version = path.rsplit_once_str(".so.").map(|(_, version)| version);
    path.ends_with(b".so")
        || path.ends_with(b".dylib")
        || version.is_some_and(|rest| rest.iter().all(|byte| b"0123456789.".contains(byte)))
}

fn is_gone(target: &Target, path: &Name) -> bool {
    target.lookup(path, Case::Exact).is_err()
}
