//! Recognizes build directories, and absolute paths left over from the machine that built a binary.

use bstr::ByteSlice;

use super::dirs::is_catch_all_dir;
use crate::model::Name;
use crate::vfs::Target;

/// delocate gives bundled libraries an install name in this directory, which does not exist.
pub const PLACEHOLDER_DIR: &str = "/DLC";

/// A library name under one of these is always left over from a build.
const SCRATCH_DIRS: [&str; 8] = [
    "/tmp",
    "/private/tmp",
    "/private/var",
    "/var/folders",
    "/nix/store",
    "/Users/runner",
    "/home/runner",
    PLACEHOLDER_DIR,
];
/// So is a name with one of these as a component.
const OUTPUT_DIRS: [&[u8]; 6] = [
    b"build",
    b"_build",
    b"bazel-out",
    b"target",
    b"conda-bld",
    b"DerivedData",
];

/// Software is both built and installed under these, so they are only a hint.
const USER_DIRS: [&str; 5] = ["/Users", "/home", "/private", "/var", "/Volumes"];
/// Substrings that hint at a build path.
const BUILD_WORDS: [&str; 9] = [
    "build",
    "conda-bld",
    "placehold",
    "_bazel_",
    "execroot",
    "sandbox",
    "DerivedData",
    "runner",
    "/target/",
];

/// Whether an absolute name can only come from the machine that built the file.
pub fn is_surely_build_path(path: &Name) -> bool {
    path.is_under_any(&SCRATCH_DIRS) || path.components().any(|part| OUTPUT_DIRS.contains(&part))
}

/// Whether an absolute name seems to come from the machine that built the file.
pub fn looks_like_build_path(path: &Name) -> bool {
    path.is_under_any(&SCRATCH_DIRS)
        || path.is_under_any(&USER_DIRS)
        || BUILD_WORDS.iter().any(|word| path.contains_str(word))
}

/// Matches `target/release` and `target/TRIPLE/release`, and the same with `debug`.
fn is_cargo_profile(dir: &Name) -> bool {
    let is_profile = dir.leaf() == "debug" || dir.leaf() == "release";
    is_profile && dir.ancestors().take(2).any(|dir| dir.leaf() == "target")
}

pub fn is_built_by_cargo(path: &Name) -> bool {
    path.ancestors().any(|dir| is_cargo_profile(&dir))
}

/// The Cargo or CMake build directory that contains `path`.
pub fn build_dir(target: &Target, path: &Name) -> Option<Name> {
    let mut dirs = path.ancestors().take_while(|dir| !is_catch_all_dir(dir));
    dirs.find(|dir| is_cargo_profile(dir) || target.entry(&dir.join("CMakeCache.txt")).is_ok())
}
