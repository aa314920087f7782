//! The fixed names and properties of each loader, as a table.

use self::VariableRank::{Fallback, Overrides};
use super::{dyld, elf};
use crate::vfs::Case;

pub struct LoaderConstants {
    /// The loader's name in messages.
    pub loader: &'static str,
    /// The product that version numbers refer to, such as "macOS" or "glibc".
    pub runtime: &'static str,
    pub operating_system: &'static str,
    /// The token for the directory of the image that contains the path.
    pub origin: &'static str,
    /// Other loaders' tokens for that directory, and the forms in which build tools misquote them.
    pub foreign_origins: &'static [&'static str],
    /// The prefix of the loader's environment variables.
    pub variable_prefix: &'static str,
    /// The environment variables that list directories to search.
    pub search_variables: &'static [SearchVariable],
    /// The environment variable whose libraries load first and then satisfy dependencies by soname.
    pub preload_variable: Option<&'static str>,
    /// Whether file names are case-sensitive on the system's usual file system.
    pub letter_case: Case,
    /// Whether default directories are searched after the rpaths.
    pub has_default_search: bool,
    /// Whether an rpath added to an image that has none also applies to the image's dependencies.
    pub inherits_new_rpath: bool,
    /// Whether a restricted process rejects paths that are relative to the working directory.
    pub restricts_relative_paths: bool,
}

/// An environment variable that lists directories to search.
pub struct SearchVariable {
    pub name: &'static str,
    pub rank: VariableRank,
    /// The variable applies only to frameworks. If false, it applies only to other libraries.
    pub is_for_frameworks: bool,
}

/// Where an environment variable comes in the search order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VariableRank {
    /// Its directories are searched before the recorded path.
    Overrides,
    /// Its directories are searched last.
    Fallback,
}

const fn library_variable(name: &'static str, rank: VariableRank) -> SearchVariable {
    SearchVariable {
        name,
        rank,
        is_for_frameworks: false,
    }
}

const fn framework_variable(name: &'static str, rank: VariableRank) -> SearchVariable {
    SearchVariable {
        is_for_frameworks: true,
        ..library_variable(name, rank)
    }
}

pub const DYLD: LoaderConstants = LoaderConstants {
    loader: "dyld",
    runtime: "macOS",
    operating_system: "macOS",
    origin: "@loader_path",
    foreign_origins: &[
        "$ORIGIN",
        "${ORIGIN}",
        "$$ORIGIN",
        "\\$ORIGIN",
        "'$ORIGIN'",
        // What `make` leaves of `$ORIGIN`, after expanding `$O` to nothing.
        "RIGIN",
    ],
    variable_prefix: "DYLD_",
    search_variables: &[
        library_variable(dyld::LIBRARY_PATH, Overrides),
        library_variable(dyld::FALLBACK_LIBRARY_PATH, Fallback),
        framework_variable(dyld::FRAMEWORK_PATH, Overrides),
        framework_variable(dyld::FALLBACK_FRAMEWORK_PATH, Fallback),
    ],
    preload_variable: None,
    letter_case: Case::Ignore,
    has_default_search: false,
    inherits_new_rpath: true,
    restricts_relative_paths: true,
};

pub const GLIBC: LoaderConstants = LoaderConstants {
    loader: "ld.so",
    runtime: "glibc",
    operating_system: "Linux",
    origin: "$ORIGIN",
    foreign_origins: elf::FOREIGN_ORIGINS,
    variable_prefix: "LD_",
    search_variables: &[library_variable(elf::LD_LIBRARY_PATH, Overrides)],
    preload_variable: Some("LD_PRELOAD"),
    letter_case: Case::Exact,
    has_default_search: true,
    // The new entry would be a `DT_RUNPATH`, which glibc does not apply to dependencies.
    inherits_new_rpath: false,
    restricts_relative_paths: false,
};

pub const MUSL: LoaderConstants = LoaderConstants {
    loader: "ld-musl",
    runtime: "musl",
    preload_variable: None,
    inherits_new_rpath: true,
    ..GLIBC
};
