//! The layout of Bazel's output tree.
//!
//! Outputs are in `OUTPUT_BASE/execroot/_main/bazel-out/CONFIG/bin/PACKAGE`, to which the workspace
//! has symlinks such as `bazel-bin`. Shared libraries are symlinked into `bin/_solib*`, and each
//! program's inputs into `PROGRAM.runfiles/REPOSITORY`.

mod labels;

use bstr::ByteSlice;
pub use labels::{is_copy_made_by, is_named_after, label_in, label_in_workspace, label_of};

use crate::model::Name;
use crate::vfs::Target;

/// Whether a path is in the output of a build, which the next build may replace.
pub fn is_output(path: &Name) -> bool {
    path.components()
        .any(|part| matches!(part, b"bazel-out" | b"bazel-bin"))
}

/// Whether a path is in an external repository under Bazel's default output root, `_bazel_USER`.
pub fn is_in_repository(path: &Name) -> bool {
    let mut parts = path.components();
    parts.any(|part| part.starts_with(b"_bazel_")) && parts.any(|part| part == b"external")
}

/// Whether a dependency's name is that of a `cc_library`: its output path, or the name of its
/// symlink, which has `_S` for each slash, as in `libapp_Slibcore.so`.
pub fn is_built_library(name: &Name) -> bool {
    (is_output(name) && solib_dir(name).is_none()) || name.leaf().contains_str("_Slib")
}

/// Whether a path, or an rpath, comes from Bazel. The file may have been installed since.
pub fn is_from_bazel(path: &Name) -> bool {
    path.components().any(|part| {
        matches!(part, b"bazel-out" | b"bazel-bin" | b"execroot")
            || part.starts_with(b"_solib")
            || part.ends_with(b".runfiles")
    })
}

/// The directories in which Bazel puts the libraries of the binary at `path`: its runfiles, the
/// `_solib*` directories above it, and the external repositories. If the process is a Bazel action
/// running in the directory `action`, only the repositories in its sandbox count.
pub fn library_dirs(target: &Target, path: &Name, action: Option<&Name>) -> Vec<Name> {
    let mut dirs = vec![Name::concat(&[path, b".runfiles"])];
    let sandbox = action.and_then(execroot);
    for dir in path.ancestors().take_while(is_from_bazel) {
        for (name, _) in target.list(&dir).unwrap_or_default().iter() {
            if name.starts_with(b"_solib") {
                dirs.push(dir.join(name));
            } else if *name == "external" {
                let external = dir.join(name);
                dirs.push(match (execroot(&external), &sandbox) {
                    (Some(execroot), Some(sandbox)) => external.moved(&execroot, sandbox),
                    _ => external,
                });
            }
        }
        if dir.ends_with(b".runfiles") {
            dirs.push(dir);
        }
    }
    dirs
}

/// The directory in which actions run, such as `execroot/_main`, if `path` is in one.
pub fn execroot(path: &Name) -> Option<Name> {
    path.self_and_ancestors()
        .find(|dir| dir.parent().leaf() == "execroot")
}

/// For an absolute path in some execution root, which may be a sandbox's, returns the path to the
/// same output from the top of the workspace.
pub fn from_workspace(path: &Name) -> Option<Name> {
    path.inside(&execroot(path)?)
        .filter(|inside| inside.is_under("bazel-out"))
}

/// The part of a path or rpath from its `_solib*` directory on.
pub fn solib_dir(path: &Name) -> Option<&[u8]> {
    Some(path[path.find("/_solib_")?..].trim_end_with(|c| c == '/'))
}
