//! What a language's runtime says around the loader's words: the library that it looked for under many spellings, and
//! the Python module that was being imported.

use bstr::ByteSlice;

use super::{Located, LogKind, LoggedError, Meaning};
use crate::model::log::Import;
use crate::model::{Name, Runtime};

/// How far before an error its traceback is looked for.
const TRACEBACK_BYTES: usize = 4096;

/// `gd` for `/app/libgd.so.3`, `liblibgd` and `gd-3.dll`.
fn bare(name: &[u8]) -> Vec<u8> {
    let leaf = Name::new(name).leaf().to_ascii_lowercase();
    let stem = pattern!(r"^(?:lib)*|(?:[.-](?:\d+|so|dylib|dll|jnilib))*$").replace_all(&leaf, b"");
    stem.into_owned()
}

/// ctypes, cffi, JNA, Java and .NET try many spellings and directories, and list each failure. They become one error.
pub fn join_spellings(text: &[u8], errors: &mut Vec<Located>) {
    let sought = pattern!(
        r#"Unable to load (?:shared library|library|DLL) '([^'\n]+)'|no library called "([^"\n]+)" was found"#,
        r"|locate a library called '([^'\n]+)'|UnsatisfiedLinkError: no (\S+) in java\.library\.path",
        r"|(?:cannot|[Cc]ould not) (?:load|open) library '([^'/\n]+)'",
    );
    for found in sought.captures_iter(text) {
        let name = Name::new(
            found
                .iter()
                .skip(1)
                .flatten()
                .next()
                .expect("each form has a name")
                .as_bytes(),
        );
        let is_spelling = |error: &LoggedError| {
            error.kind == LogKind::Library
                && error
                    .dependency
                    .as_ref()
                    .is_some_and(|own| bare(own) == bare(&name))
        };
        let is_absence = |error: &LoggedError| {
            let is_plain = |reason: &Name| {
                pattern!("^(?:cannot open shared object file(?:: No such|$)|image not found|no such file)").is_match(reason)
            };
            is_spelling(error)
                && error.image.is_none()
                && error
                    .reason
                    .iter()
                    .chain(error.tried.iter().map(|tried| &tried.reason))
                    .all(is_plain)
        };
        let absences: Vec<Located> = errors
            .extract_if(.., |(_, error)| is_absence(error))
            .collect();
        // One spelling met the file, and failed for a reason that says more.
        let is_same_call = |(at, error): &Located| {
            is_spelling(error)
                || error
                    .opened
                    .as_ref()
                    .is_some_and(|own| bare(own) == bare(&name))
                || !absences.is_empty()
                    && error.program.is_none()
                    && error.kind != LogKind::Searched
                    && absences
                        .iter()
                        .any(|(near, _)| near.abs_diff(*at) < 256 && error.opened.is_none())
        };
        if errors.iter().any(is_same_call) {
            continue;
        }
        let is_mac = pattern!(r"dlopen\(|DYLD_|darwin|/Library/Java|/Users/").is_match(text);
        let runtime = absences.first().map_or(
            if is_mac {
                Runtime::MacOs
            } else {
                Runtime::Glibc
            },
            |(_, error)| error.runtime,
        );
        let ending = if runtime == Runtime::MacOs {
            ".dylib"
        } else {
            ".so"
        };
        let leaves = absences
            .iter()
            .filter_map(|(_, error)| Some(error.dependency.as_ref()?.leaf()));
        let is_usual = |leaf: &Name| {
            leaf.starts_with(b"lib") && !leaf.starts_with(b"liblib") && leaf.contains_str(ending)
        };
        let spelling = leaves
            .filter(is_usual)
            .max_by_key(|leaf| leaf.len())
            .unwrap_or(name.clone());
        let absolute = name.is_absolute().then_some(name);
        let opened = Some(absolute.unwrap_or(spelling));
        errors.push((
            found.get_match().start(),
            LoggedError {
                dependency: opened.clone(),
                opened,
                tried: absences
                    .into_iter()
                    .flat_map(|(_, error)| error.tried)
                    .collect(),
                meaning: Meaning::NotFound,
                ..LoggedError::new(runtime, LogKind::Library)
            },
        ));
    }
}

/// Gives each error under a traceback the module that was being imported.
pub fn add_imports(text: &[u8], errors: &mut [Located]) {
    let frames = pattern!(
        r#"File "([^"\n]+)", line \d+[^\n]*(?:\n[^\n"]*?\b(?:from|import) ([A-Za-z_.][\w.]*))?"#
    );
    for (at, error) in errors
        .iter_mut()
        .filter(|(_, error)| error.program.is_none())
    {
        let before = &text[at.saturating_sub(TRACEBACK_BYTES)..(*at).min(text.len())];
        let Some(start) = pattern!(r"ImportError: |OSError: ")
            .find_iter(before)
            .last()
            .map(|label| label.start())
        else {
            continue;
        };
        let traceback = &before[before[..start].rfind("Error: ").unwrap_or(0)..start];
        let import = |frame: regex::bytes::Captures| {
            let installed = pattern!(r"^(/.*/(?:site|dist)-packages)/(\w+)").captures(&frame[1]);
            // A relative import stays inside the package of the frame's file.
            let module = frame
                .get(2)
                .map(|name| name.as_bytes())
                .filter(|name| !name.starts_with(b"."))
                .or(installed.as_ref().map(|found| &found[2]))?;
            Some(Import {
                module: Name::new(module.split_str(".").next()?),
                site_packages: installed.as_ref().map(|found| Name::new(&found[1])),
            })
        };
        error.import = frames.captures_iter(traceback).filter_map(import).last();
    }
}
