//! Lets `check` see only the declared inputs of a Bazel action or test, for `dyldoc_aspect` and
//! `dyldoc_test`. The rules list them in a manifest, whose lines have fields separated by tabs:
//!
//! | Line | Meaning |
//! |---|---|
//! | `file PATH SOURCE` | `PATH` has the content of the local file or directory `SOURCE` |
//! | `link PATH TARGET` | `PATH` is a symlink to `TARGET` |
//! | `origin PATH TARGET` | If `PATH` is a file, it is at `TARGET` instead, and a symlink to there |
//! | `owner PATH LABEL` | The file at `PATH` is the target `LABEL`, or is built by it |
//! | `copy PATH` | One of dyldoc's rules has repaired the file at `PATH` |
//! | `import PATH` | Clients link the library at `PATH` |
//!
//! All paths are relative to the working directory, whose real contents are then hidden.

use std::collections::BTreeMap;
use std::path::Path;

use bstr::ByteSlice;

use super::config::invalid_file;
use super::{Error, Problem};
use crate::model::{BazelFiles, Name};
use crate::vfs::{Declared, Target};

/// Mounts the files of a manifest, and records its other lines in `known`.
pub fn mount(target: &mut Target, known: &mut BazelFiles, manifest: &Path) -> Result<(), Error> {
    let read = || Ok((std::env::current_dir()?, std::fs::read(manifest)?));
    let (top, text) = read().map_err(|error| Error::config_io(manifest, error))?;
    let top = Name::from_os(top);
    let mut files = BTreeMap::new();
    for (index, line) in text.lines().enumerate() {
        match line.split_str("\t").collect::<Vec<_>>()[..] {
            [b"file", path, source] => {
                files.insert(Name::new(path), Declared::Content(Name::new(source)));
            }
            [b"link", path, to] => {
                files.insert(Name::new(path), Declared::Link(Name::new(to)));
            }
            [b"origin", path, to] => {
                if let Some(file @ Declared::Content(_)) = files.get_mut(&Name::new(path)) {
                    let content = std::mem::replace(file, Declared::Link(Name::new(to)));
                    files.entry(Name::new(to)).or_insert(content);
                }
            }
            [b"import", path] => known.imports.push(top.join(path)),
            [b"copy", path] => {
                known.copies.insert(top.join(path));
            }
            [b"owner", path, label] => {
                known.owners.insert(top.join(path), Name::new(label));
            }
            _ => {
                let why = "this dyldoc does not know the line; use the Bazel rules of its release";
                return Err(invalid_file(manifest, Some(index + 1), why));
            }
        }
    }
    let mounted = target.mount_declared(&top, files);
    mounted.map_err(|(path, error)| Problem::CannotRead(path, error.into()))?;
    Ok(())
}
