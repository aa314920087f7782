//! The search variables in force, from the environment and from the executable's `LC_DYLD_ENVIRONMENT` (R10-R13).

use bstr::ByteSlice;
use foldhash::HashMap;

use super::policy::{Policy, Security};
use crate::model::{Name, Process};

pub const LIBRARY_PATH: &str = "DYLD_LIBRARY_PATH";
pub const FRAMEWORK_PATH: &str = "DYLD_FRAMEWORK_PATH";
pub const FALLBACK_LIBRARY_PATH: &str = "DYLD_FALLBACK_LIBRARY_PATH";
pub const FALLBACK_FRAMEWORK_PATH: &str = "DYLD_FALLBACK_FRAMEWORK_PATH";
pub const VERSIONED_LIBRARY_PATH: &str = "DYLD_VERSIONED_LIBRARY_PATH";
pub const VERSIONED_FRAMEWORK_PATH: &str = "DYLD_VERSIONED_FRAMEWORK_PATH";
pub const IMAGE_SUFFIX: &str = "DYLD_IMAGE_SUFFIX";
pub const INSERT_LIBRARIES: &str = "DYLD_INSERT_LIBRARIES";
pub const ROOT_PATH: &str = "DYLD_ROOT_PATH";
pub const LD_LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

const ALL: [&str; 10] = [
    LIBRARY_PATH,
    FRAMEWORK_PATH,
    FALLBACK_LIBRARY_PATH,
    FALLBACK_FRAMEWORK_PATH,
    VERSIONED_LIBRARY_PATH,
    VERSIONED_FRAMEWORK_PATH,
    IMAGE_SUFFIX,
    INSERT_LIBRARIES,
    ROOT_PATH,
    LD_LIBRARY_PATH,
];

#[derive(Default)]
pub struct Variables(HashMap<&'static str, Vec<Name>>);

impl Variables {
    /// `embedded` are the executable's own settings, and `folder` is where it is.
    pub fn new(
        policy: Policy,
        security: &Security,
        process: &Process,
        embedded: &[Name],
        folder: &Name,
    ) -> Self {
        let mut variables = Self::default();
        for name in ALL
            .into_iter()
            .filter(|name| policy.is_dyld2() || ![ROOT_PATH, LD_LIBRARY_PATH].contains(name))
        {
            if let Some(value) = process
                .variable(name)
                .filter(|_| security.no_variables.is_none())
            {
                variables.0.entry(name).or_default().extend(entries(value));
            }
            if !name.starts_with("DYLD_")
                || !(name.ends_with("_PATH") || policy.embeds_any_variable())
            {
                continue;
            }
            let expand = |entry: Name| match entry
                .after("@executable_path")
                .or(entry.after("@loader_path"))
            {
                Some(rest) => (!security.no_at_paths).then(|| Name::concat(&[folder, rest])),
                None => Some(entry),
            };
            for value in embedded
                .iter()
                .filter_map(|setting| setting.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
            {
                variables
                    .0
                    .entry(name)
                    .or_default()
                    .extend(entries(value).filter_map(expand));
            }
        }
        variables
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn list(&self, name: &str) -> &[Name] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// R31: with none of these, dyld trusts its cache without a look at the disk.
    pub fn may_override_cache(&self) -> bool {
        self.0
            .keys()
            .any(|name| !name.starts_with("DYLD_FALLBACK_"))
    }
}

fn entries(value: &[u8]) -> impl Iterator<Item = Name> {
    value.split_str(":").map(Name::new)
}
