//! Recognizes build directories, and absolute paths left over from the machine that built a binary.

use bstr::ByteSlice;

use super::dirs::is_catch_all_dir;
use crate::model::Name;
use crate::vfs::Target;

/// delocate gives bundled libraries an install name in this directory, which does not exist.
pub const PLACEHOLDER_DIR: &str = "/DLC";

/// Whether a path is in a temporary directory, or in one that only a build machine has.
fn is_in_scratch_dir(path: &Name) -> bool {
    path.is_under_any(&["/tmp", "/private/tmp", "/private/var", "/var/folders"])
        || path.is_under_any(&["/Users/runner", "/home/runner"])
        || path.is_under_any(&["/nix/store", PLACEHOLDER_DIR])
}

/// Whether an absolute library name can only come from the machine that built the file.
pub fn is_surely_build_path(path: &Name) -> bool {
    const OUTPUT_DIRS: &str = "build _build bazel-out target conda-bld DerivedData";
    let is_output_dir = |part| OUTPUT_DIRS.split(' ').any(|dir| dir.as_bytes() == part);
    is_in_scratch_dir(path) || path.components().any(is_output_dir)
}

/// Whether an absolute library name seems to come from the machine that built the file.
pub fn looks_like_build_path(path: &Name) -> bool {
    // Software is both built and installed under these, so they are only a hint.
    const USER_DIRS: [&str; 5] = ["/Users", "/home", "/private", "/var", "/Volumes"];
    const BUILD_WORDS: &str =
        "build conda-bld placehold _bazel_ execroot sandbox DerivedData runner /target/";
    is_in_scratch_dir(path)
        || path.is_under_any(&USER_DIRS)
        || BUILD_WORDS.split(' ').any(|word| path.contains_str(word))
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
