//! Bazel's output tree.

use bstr::ByteSlice;

use crate::model::Name;
use crate::vfs::Target;

/// Whether a path, or an rpath, comes from Bazel.
pub fn is_from_bazel(path: &Name) -> bool {
    let is_marker = |part: &[u8]| {
        matches!(part, b"bazel-out" | b"bazel-bin" | b"execroot") || part.starts_with(b"_solib")
    };
    path.components()
        .any(|part| is_marker(part) || part.ends_with(b".runfiles"))
}

/// Where Bazel puts the libraries of the binary at `path`: its runfiles, the `_solib*` directories above it, and the
/// external repositories. An action that runs in the directory `action` may use only the repositories that it has there.
pub fn library_dirs(target: &Target, path: &Name, action: Option<&Name>) -> Vec<Name> {
    let mut dirs = vec![Name::concat(&[path, b".runfiles"])];
    for dir in path.ancestors().take_while(is_from_bazel) {
        let entries = target.list(&dir).unwrap_or_default();
        let names = entries.iter().map(|(name, _)| name.clone());
        for name in names.filter(|name| name.starts_with(b"_solib") || *name == "external") {
            let place = dir.join(&name);
            dirs.push(match (execroot(&place), action.and_then(execroot)) {
                (Some(real), Some(sandboxed)) if name == "external" => {
                    place.moved(&real, &sandboxed)
                }
                _ => place,
            });
        }
        if dir.ends_with(b".runfiles") {
            dirs.push(dir);
        }
    }
    dirs
}

/// The directory in which actions run, such as `execroot/_main`, if `path` is in one.
fn execroot(path: &Name) -> Option<Name> {
    path.and_ancestors()
        .find(|dir| dir.parent().leaf() == "execroot")
}

/// The label that a `_solib*` subdirectory in `path` is named after. Bazel writes `_`, `/`, `:` and `.` as `_U`, `_S`,
/// `_C` and `_D`, and follows the label with three underscores and the library's own directory.
pub fn label_in(path: &Name) -> Option<Name> {
    let mangled = path
        .components()
        .skip_while(|part| !part.starts_with(b"_solib"))
        .nth(1)?
        .strip_prefix(b"_U")?;
    let mut bytes = mangled[..mangled.find("___").unwrap_or(mangled.len())].iter();
    let mut label = Vec::new();
    while let Some(&byte) = bytes.next() {
        label.push(match (byte == b'_').then(|| bytes.next()) {
            None => byte,
            Some(Some(b'U')) => b'_',
            Some(Some(b'S')) => b'/',
            Some(Some(b'C')) => b':',
            Some(Some(b'D')) => b'.',
            Some(Some(b'A')) => b'@',
            Some(_) => return None,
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
