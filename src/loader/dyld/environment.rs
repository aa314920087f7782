//! The environment variables that change dyld's search. They come from the process's environment
//! and from the executable's `LC_DYLD_ENVIRONMENT` commands, which are called *embedded* here.
//!
//! Rn is a rule in `docs/dyld-rules.md`. dyld4 replaced dyld2 in macOS 12.

use bstr::ByteSlice;
use foldhash::HashMap;

use super::policy::{Policy, Security};
pub use crate::loader::elf::LD_LIBRARY_PATH;
use crate::model::{IgnoreReason, IgnoredEntry, Name, Process};

pub const LIBRARY_PATH: &str = "DYLD_LIBRARY_PATH";
pub const FRAMEWORK_PATH: &str = "DYLD_FRAMEWORK_PATH";
pub const FALLBACK_LIBRARY_PATH: &str = "DYLD_FALLBACK_LIBRARY_PATH";
pub const FALLBACK_FRAMEWORK_PATH: &str = "DYLD_FALLBACK_FRAMEWORK_PATH";
pub const VERSIONED_LIBRARY_PATH: &str = "DYLD_VERSIONED_LIBRARY_PATH";
pub const VERSIONED_FRAMEWORK_PATH: &str = "DYLD_VERSIONED_FRAMEWORK_PATH";
pub const IMAGE_SUFFIX: &str = "DYLD_IMAGE_SUFFIX";
pub const INSERT_LIBRARIES: &str = "DYLD_INSERT_LIBRARIES";
pub const ROOT_PATH: &str = "DYLD_ROOT_PATH";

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

/// The entries of each environment variable that is in effect.
#[derive(Default)]
pub struct DyldVariables {
    lists: HashMap<&'static str, Vec<Name>>,
    /// The entries that dyld silently ignores.
    pub ignored: Vec<IgnoredEntry>,
}

impl DyldVariables {
    /// `embedded` has the executable's `LC_DYLD_ENVIRONMENT` strings, such as
    /// `DYLD_LIBRARY_PATH=@executable_path/../lib`, and `executable` is its real path.
    pub fn new(
        policy: Policy,
        security: &Security,
        process: &Process,
        embedded: &[Name],
        executable: &Name,
    ) -> Self {
        let mut variables = Self::default();
        for name in ALL {
            // R12: dyld4 ignores these two.
            if !policy.is_dyld2() && [ROOT_PATH, LD_LIBRARY_PATH].contains(&name) {
                continue;
            }
            if security.ignores_variables.is_none()
                && let Some(value) = process.variable(name)
            {
                variables.lists.insert(name, entries(value).collect());
            }
            if !may_be_embedded(policy, name) {
                continue;
            }
            for setting in embedded {
                if let Some([b'=', value @ ..]) = setting.strip_prefix(name.as_bytes()) {
                    let list = variables.embedded_list(policy, security, name, value, executable);
                    variables.lists.entry(name).or_default().extend(list);
                }
            }
        }
        let library_paths = [LIBRARY_PATH, FRAMEWORK_PATH];
        let fallback_paths = [FALLBACK_LIBRARY_PATH, FALLBACK_FRAMEWORK_PATH];
        for name in library_paths.into_iter().chain(fallback_paths) {
            let mut unknown = variables.list(name).to_vec();
            unknown.retain(has_unknown_token);
            variables.record_ignored(name, unknown, IgnoreReason::UnknownToken);
        }
        variables
    }

    /// R13: one `LC_DYLD_ENVIRONMENT` value, with its tokens expanded.
    fn embedded_list(
        &mut self,
        policy: Policy,
        security: &Security,
        variable: &'static str,
        value: &[u8],
        executable: &Name,
    ) -> Vec<Name> {
        if !value.contains(&b'@') {
            return entries(value).collect();
        }
        // `unexpanded` has the entries of `list` as they were written, for reporting them.
        let (mut list, mut unexpanded) = (Vec::new(), Vec::new());
        for entry in entries(value) {
            let tokens = [&b"@executable_path/"[..], b"@loader_path/"];
            if security.forbids_at_paths && entry.starts_with(b"@") {
                self.record_ignored(variable, [entry], IgnoreReason::Forbidden);
            } else if let Some(rest) = tokens.iter().find_map(|token| entry.strip_prefix(*token)) {
                let dir = &executable[..executable.len() - executable.leaf().len()];
                list.push(Name::concat(&[dir, rest]));
                unexpanded.push(entry);
            } else if policy.corrupts_mixed_lists() {
                // In a list such as `@loader_path/a:/b`, a bug in dyld makes the entry without a
                // token replace the list so far with the executable's path.
                list = vec![executable.clone()];
                let ignored = unexpanded.drain(..).chain([entry]);
                self.record_ignored(variable, ignored, IgnoreReason::MixedList);
            } else {
                list.push(entry);
            }
        }
        // If every entry was dropped, dyld sees an empty value, which has one empty entry.
        if list.is_empty() {
            list.push(Name::default());
        }
        list
    }

    fn record_ignored(
        &mut self,
        variable: &'static str,
        entries: impl IntoIterator<Item = Name>,
        reason: IgnoreReason,
    ) {
        let entries = entries.into_iter().filter(|entry| !entry.is_empty());
        self.ignored.extend(entries.map(|entry| IgnoredEntry {
            variable,
            entry,
            reason,
        }));
    }

    /// R7: the image suffix, if there is just one.
    pub fn only_suffix(&self) -> &[u8] {
        match self.list(IMAGE_SUFFIX) {
            [suffix] => suffix,
            _ => b"",
        }
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.lists.contains_key(name)
    }

    pub fn list(&self, name: &str) -> &[Name] {
        self.lists.get(name).map_or(&[], Vec::as_slice)
    }

    /// R31: if this is false, dyld uses a cached library without looking for a file on disk.
    pub fn may_override_cache(&self) -> bool {
        self.lists.keys().any(|name| !is_fallback(name))
    }

    /// The lists that are searched before the cache, in a fixed order.
    pub fn lists_before_cache(&self) -> Vec<(&'static str, Vec<Name>)> {
        let names = ALL.into_iter().filter(|name| !is_fallback(name));
        let lists = names.filter_map(|name| Some((name, self.lists.get(name)?.clone())));
        lists.collect()
    }
}

/// R13: whether `LC_DYLD_ENVIRONMENT` can set a variable.
fn may_be_embedded(policy: Policy, variable: &str) -> bool {
    variable.starts_with("DYLD_") && (variable.ends_with("_PATH") || policy.since_macos(14, 4))
}

pub fn is_fallback(variable: &str) -> bool {
    variable.starts_with("DYLD_FALLBACK_")
}

fn entries(value: &[u8]) -> impl Iterator<Item = Name> {
    value.split_str(":").map(Name::new)
}

/// R16: whether a path starts with an `@` word that dyld does not expand.
pub fn has_unknown_token(path: &Name) -> bool {
    path.starts_with(b"@") && !path.is_under_any(&["@executable_path", "@loader_path", "@rpath"])
}
