//! Reads the labels of Bazel targets, such as `//app:gen`, from the paths of their files.

use bstr::ByteSlice;

use super::{execroot, is_output};
use crate::model::Name;
use crate::package::LibraryName;
use crate::vfs::{Case, Target};

/// The label of the output, runfile or external file at `path`, assuming that its directory is its
/// package.
///
/// For example, `bazel-out/k8-opt/bin/external/zlib+/tools/zip` gives `@@zlib+//tools:zip`.
pub fn label_of(path: &Name) -> Option<Name> {
    let path = path.normalized();
    let parts: Vec<&[u8]> = path.components().collect();
    let (repository, rest) = match inside_output(&parts)? {
        [b"external", repository, rest @ ..] => (*repository, rest),
        rest => (&b""[..], rest),
    };
    let (repository, rest) = match rest.iter().rposition(|part| part.ends_with(b".runfiles")) {
        Some(at) => {
            in_runfiles(&rest[..=at], &rest[at + 1..]).unwrap_or((repository, &rest[at + 1..]))
        }
        None => (repository, rest),
    };
    let (name, package) = rest.split_last()?;
    let label = Name::concat(&[b"@", repository, b"//", &package.join(&b'/'), b":", name]);
    Some(as_written(&label))
}

/// The components after `bazel-bin` or `bazel-out/CONFIG/bin`, or else those from `external` on.
fn inside_output<'a>(parts: &'a [&'a [u8]]) -> Option<&'a [&'a [u8]]> {
    let position = |name: &[u8]| parts.iter().rposition(|part| *part == name);
    let start = position(b"bazel-out").map(|at| at + 3);
    let start = start.or_else(|| Some(position(b"bazel-bin")? + 1));
    parts.get(start.or_else(|| position(b"external"))?..)
}

/// Splits the path `inside` the runfiles directory `top` into a repository, which is empty for the
/// main one, and the path within that. `None` if it does not start with a repository.
fn in_runfiles<'a>(top: &[&[u8]], inside: &'a [&'a [u8]]) -> Option<(&'a [u8], &'a [&'a [u8]])> {
    let (repository, rest) = inside.split_first().filter(|(_, rest)| !rest.is_empty())?;
    // Without bzlmod the main repository has any name. A program's own path shows which.
    let is_program = top.join(&b'/').strip_suffix(b".runfiles") == Some(&rest.join(&b'/'));
    Some(match (*repository, rest) {
        (_, [b"external", repository, rest @ ..]) => (repository, rest),
        (b"_main" | b"__main__", _) => (b"", rest),
        _ if is_program && repository.find_byteset("+~").is_none() => (b"", rest),
        _ => (repository, rest),
    })
}

/// Like [`label_of`], but looks for the package's BUILD file, since a target's name may have
/// slashes. The execution root has symlinks to the sources.
pub fn label_in_workspace(target: &Target, path: &Name) -> Option<Name> {
    let guess = label_of(path)?;
    let (Some(top), Some(rest)) = (execroot(path), guess.strip_prefix(b"//")) else {
        return Some(guess);
    };
    let file = top.join(rest.replacen(":", "/", 1)).normalized();
    let is_package = |dir: &Name| {
        ["BUILD", "BUILD.bazel"]
            .iter()
            .any(|it| target.file(&dir.join(it), Case::Exact).is_some())
    };
    let Some(package) = file
        .ancestors()
        .take_while(|dir| dir.is_under(&top))
        .find(is_package)
    else {
        return Some(guess);
    };
    let inside = package.inside(&top).unwrap_or_default();
    Some(Name::concat(&[
        b"//",
        &inside,
        b":",
        &file.inside(&package)?,
    ]))
}

/// Gives a label the `@`s that a BUILD file needs: none for the main repository, and two for a
/// canonical name, which has a `+` or `~`.
fn as_written(label: &[u8]) -> Name {
    let label = label.trim_start_with(|c| c == '@');
    let repository = &label[..label.find("//").unwrap_or(0)];
    let signs: &[u8] = match repository {
        b"" => b"",
        _ if repository.find_byteset("+~").is_some() => b"@@",
        _ => b"@",
    };
    Name::concat(&[signs, label])
}

/// Whether a label ends in a library's name, as `//cuda:cudart` does for `libcudart.8.dylib`.
pub fn is_named_after(label: &Name, library: &Name) -> bool {
    let stem = LibraryName::parse(&library.leaf()).stem;
    label.ends_with(stem.strip_prefix(b"lib").unwrap_or(&stem))
}

/// Whether `path` is where dyldoc's rules put the copies of the target `//PACKAGE:NAME`: in the
/// output directory `PACKAGE/NAME`.
pub fn is_copy_made_by(label: &Name, path: &Name) -> bool {
    is_output(path) && label_of(&path.parent()).as_ref() == Some(label)
}

/// Decodes the Bazel label in the name of a `_solib*` subdirectory. Bazel escapes `_`, `/`, `:`,
/// `.` and `@` as `_U`, `_S`, `_C`, `_D` and `_A`, and appends `___` and the library's own
/// directory.
///
/// For example, `_solib_k8/_U_S_Scc_Cops___Ucc/libops.so` gives `//cc:ops`.
pub fn label_in(path: &Name) -> Option<Name> {
    let path = path.normalized();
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
    label.contains_str("//").then(|| as_written(&label))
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
        let canonical = "/x/_solib_k8/_U_A_Azlib+_S_S_Cz___Ulib/libz.so";
        assert_eq!(label(canonical).as_deref(), Some("@@zlib+//:z"));
        assert_eq!(label("/x/_solib_k8/libz.so"), None);
    }

    #[test]
    fn an_output_gives_its_label() {
        for (path, label) in [
            ("bazel-bin/a/b/gen", "//a/b:gen"),
            ("/x/execroot/_main/bazel-out/k8-opt/bin/gen", "//:gen"),
            (
                "bazel-out/k8-opt/bin/external/zlib+/tools/zip",
                "@@zlib+//tools:zip",
            ),
            ("bazel-bin/a/test.runfiles/_main/b/gen", "//b:gen"),
            ("bazel-bin/a/test.runfiles/project/a/test", "//a:test"),
            (
                "/x/_bazel_zoe/9f8e/external/tools/bin/gen",
                "@tools//bin:gen",
            ),
            ("bazel-bin/a/test.runfiles/zlib~/zip", "@@zlib~//:zip"),
        ] {
            assert_eq!(label_of(&path.into()), Some(label.into()), "{path}");
        }
    }
}
