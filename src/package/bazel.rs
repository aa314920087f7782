//! The layout of Bazel's output tree, where shared libraries are symlinked into `_solib*`
//! directories.

use bstr::ByteSlice;

use crate::model::Name;
use crate::vfs::Target;

/// Whether a path, or an rpath, comes from Bazel.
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
fn execroot(path: &Name) -> Option<Name> {
    path.self_and_ancestors()
        .find(|dir| dir.parent().leaf() == "execroot")
}

/// Decodes the Bazel label in the name of a `_solib*` subdirectory. Bazel escapes `_`, `/`, `:`,
/// `.` and `@` as `_U`, `_S`, `_C`, `_D` and `_A`, and appends `___` and the library's own
/// directory.
///
/// For example, `_solib_k8/_U_S_Scc_Cops___Ucc/libops.so` gives `//cc:ops`.
pub fn label_in(path: &Name) -> Option<Name> {
    let parts = path.components();
    let mut from_solib = parts.skip_while(|part| !part.starts_with(b"_solib"));
    let mangled = from_solib.nth(1)?.strip_prefix(b"_U")?;
    let mut bytes = mangled[..mangled.find("___").unwrap_or(mangled.len())].iter();
    let mut label = Vec::new();
    while let Some(&byte) = bytes.next() {
        if byte != b'_' {
            label.push(byte);
            continue;
        }
        label.push(match bytes.next()? {
            b'U' => b'_',
            b'S' => b'/',
            b'C' => b':',
            b'D' => b'.',
            b'A' => b'@',
            _ => return None,
        });
    }
    label.contains_str("//").then(|| Name::new(label))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_solib_dir_gives_its_label() {
        let label = |path: &str| label_in(&path.into()).map(|label| label.to_string());
        let external = "$ORIGIN/../_solib_darwin/_U@local_Uconfig_Ucuda_S_Scuda_Ccudart___Uexternal_Scuda_Slib";
        assert_eq!(
            label(external).as_deref(),
            Some("@local_config_cuda//cuda:cudart")
        );
        assert_eq!(
            label("/x/_solib_k8/_U_S_Sthird_Uparty_Cz___Uz/libz.so").as_deref(),
            Some("//third_party:z")
        );
        assert_eq!(label("/x/_solib_k8/libz.so"), None);
    }
}
