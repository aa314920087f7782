//! The directories in which software is built.

use bstr::ByteSlice;

use super::dirs::holds_unrelated_things;
use crate::model::Name;
use crate::vfs::Target;

/// Other bundlers give their copies a name in this directory, which is made up and leads nowhere.
pub const PLACEHOLDER_DIR: &str = "/DLC";

/// Nothing is installed in these.
const SCRATCH_TOPS: [&str; 8] = [
    "/tmp",
    "/private/tmp",
    "/private/var",
    "/var/folders",
    "/nix/store",
    "/Users/runner",
    "/home/runner",
    PLACEHOLDER_DIR,
];
const OUTPUT_DIRS: [&[u8]; 6] = [
    b"build",
    b"_build",
    b"bazel-out",
    b"target",
    b"conda-bld",
    b"DerivedData",
];

/// Things are built in these, and also installed.
const PERSONAL_TOPS: [&str; 5] = ["/Users", "/home", "/private", "/var", "/Volumes"];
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
    SCRATCH_TOPS.iter().any(|top| path.is_under(top))
        || path.components().any(|part| OUTPUT_DIRS.contains(&part))
}

/// Whether an absolute name seems to come from the machine that built the file.
pub fn looks_like_build_path(path: &Name) -> bool {
    SCRATCH_TOPS
        .iter()
        .chain(&PERSONAL_TOPS)
        .any(|top| path.is_under(top))
        || BUILD_WORDS.iter().any(|word| path.contains_str(word))
}

fn is_cargo_profile(dir: &Name) -> bool {
    let is_profile = dir.leaf() == "debug" || dir.leaf() == "release";
    is_profile
        && dir
            .ancestors()
            .take(2)
            .any(|above| above.leaf() == "target")
}

pub fn is_built_by_cargo(path: &Name) -> bool {
    path.ancestors().any(|dir| is_cargo_profile(&dir))
}

/// The top of the Cargo or CMake build that a file lies in.
pub fn build_dir(target: &Target, path: &Name) -> Option<Name> {
    let mut dirs = path
        .ancestors()
        .take_while(|dir| !holds_unrelated_things(dir));
    dirs.find(|dir| is_cargo_profile(dir) || target.entry(&dir.join("CMakeCache.txt")).is_ok())
}
