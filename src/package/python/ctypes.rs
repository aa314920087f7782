//! Finds Python sources that open libraries with ctypes or cffi.
//!
//! Packages do this to use a library directly, or to preload one for their extension modules. The
//! analysis is textual: a source that calls `CDLL` and mentions `libfoo` is assumed to open it.
//! A *package* here is the path of a top-level module, such as `site-packages/torch`.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

use super::{MAX_SOURCE_SIZE, module_name};
use crate::format::python_source::{self, quoted_words, sought_libraries};
use crate::model::Name;
use crate::vfs::Target;

/// The use of ctypes and cffi in the sources that an import reads.
#[derive(Default)]
pub struct CtypesUsage {
    pub ctypes_callers: Vec<CtypesCaller>,
    /// The path and text of each source that opens libraries.
    opening_sources: Vec<(Name, Vec<u8>)>,
    /// For each package that may be needed and opens libraries, the functions in it that do so.
    opening_functions: BTreeMap<Name, BTreeSet<String>>,
}

/// A source file that calls `find_library`, or opens a library at import time.
pub struct CtypesCaller {
    pub source: Name,
    pub package: Name,
    pub opens_on_import: bool,
    /// The names that it may pass to `find_library`.
    pub sought: BTreeSet<Name>,
    /// Any string in it that could name a file.
    pub quoted: BTreeSet<Name>,
}

impl CtypesUsage {
    /// Records a source if it opens libraries. `may_be_needed` is false if the import can fail
    /// safely.
    pub(super) fn add_source(
        &mut self,
        package: &Name,
        may_be_needed: bool,
        file: &Name,
        source: &[u8],
    ) {
        if opens_libraries(source) {
            self.opening_sources.push((file.clone(), source.into()));
            if may_be_needed {
                self.opening_functions.entry(package.clone()).or_default();
            }
        }
    }

    /// Whether any source of `package` opens libraries.
    pub(super) fn is_used_in(&self, package: &Name) -> bool {
        self.opening_sources
            .iter()
            .any(|(path, _)| path.is_under(package))
    }

    /// Records a source if it is a [`CtypesCaller`]. Call this after adding the sources that it
    /// imports, since it may open a library through one of their functions.
    pub(super) fn add_if_caller(&mut self, package: &Name, file: &Name, source: &[u8]) {
        let functions = self.opening_functions.get_mut(package);
        let opens_on_import = functions.is_some_and(|f| python_source::opens_on_import(source, f));
        let mut texts = vec![source];
        if opens_on_import {
            // The library's name may be in that function's source instead.
            let sources = self.opening_sources.iter();
            let in_package = sources.filter(|(path, _)| path.is_under(package));
            texts.extend(in_package.map(|(_, text)| &**text));
        }
        let sought = texts.iter().flat_map(|text| sought_libraries(text));
        let sought: BTreeSet<Name> = sought.map(Name::new).collect();
        if opens_on_import || !sought.is_empty() {
            let quoted = texts.iter().flat_map(|text| quoted_words(text));
            let quoted = quoted.map(Name::new).collect();
            self.ctypes_callers.push(CtypesCaller {
                source: file.clone(),
                package: package.clone(),
                opens_on_import,
                sought,
                quoted,
            });
        }
    }

    /// The packages that may be needed, and open libraries.
    pub fn packages(&self) -> impl Iterator<Item = &Name> {
        self.opening_functions.keys()
    }

    /// Whether any source that opens libraries mentions `library`.
    pub fn may_preload(&self, library: &Name) -> bool {
        let mut sources = self.opening_sources.iter();
        sources.any(|(_, source)| mentions(source, library))
    }

    /// Whether a source opens a library with `RTLD_GLOBAL`, and names this file or its directory.
    pub fn may_share_symbols_of(&self, file: &Name) -> bool {
        self.opening_sources.iter().any(|(_, source)| {
            shares_symbols(source) && (mentions(source, file) || mentions(source, &file.parent()))
        })
    }
}

fn opens_libraries(source: &[u8]) -> bool {
    let mut calls = python_source::OPENERS.iter().map(|name| format!("{name}("));
    calls.any(|call| source.contains_str(call))
}

/// Whether a source opens a library with `RTLD_GLOBAL`, so that later ones can use its symbols.
fn shares_symbols(source: &[u8]) -> bool {
    opens_libraries(source) && source.contains_str("RTLD_GLOBAL")
}

/// Whether `source` contains the library's file name up to its first dot. A name of three letters
/// or fewer, such as the directory `lib`, would match too much.
fn mentions(source: &[u8], library: &Name) -> bool {
    let stem = module_name(&library.leaf());
    stem.len() > "lib".len() && source.contains_str(stem)
}

/// The sources directly in each directory with an `__init__.py` above the binary `client`, without
/// leaving `trees`, the directories being checked.
fn sources_around(target: &Target, trees: &[Name], client: &Name) -> impl Iterator<Item = Vec<u8>> {
    client
        .ancestors()
        .take_while(|directory| directory.is_under_any(trees))
        .filter(|directory| super::is_package(target, directory))
        .flat_map(|package| target.paths_in(&package))
        .filter(|path| path.ends_with(b".py"))
        .filter_map(|path| target.read_if_small(&path, MAX_SOURCE_SIZE))
}

/// Whether one of the [`sources_around`] `client` opens libraries and mentions `library`.
pub fn is_opened_by_code_around(
    target: &Target,
    trees: &[Name],
    client: &Name,
    library: &Name,
) -> bool {
    sources_around(target, trees, client)
        .any(|source| opens_libraries(&source) && mentions(&source, library))
}

/// Whether one of the [`sources_around`] `client` uses `RTLD_GLOBAL` and mentions one of
/// `pip_names`, such as `nvidia-cublas`.
pub fn shares_symbols_of_any(
    target: &Target,
    trees: &[Name],
    client: &Name,
    pip_names: &[Name],
) -> bool {
    let is_named = |source: &[u8], name: &Name| source.contains_str(name.replace("-", "_"));
    sources_around(target, trees, client).any(|source| {
        shares_symbols(&source) && pip_names.iter().any(|name| is_named(&source, name))
    })
}
