//! Works out from `package.json` whether an installed npm package is missing its native addon.
//!
//! An addon (`NAME.node`) is the package's `main` file, or is built or downloaded on installation,
//! or comes from a *platform package*: an optional dependency such as `NAME-linux-x64`.

use bstr::ByteSlice;
use serde_json::Value;

use super::platforms;
use crate::model::Name;
use crate::vfs::{Case, Target};

const MAX_TEXT_SIZE: u64 = 4 << 20;

/// The tools that an install script uses to build or download an addon.
const INSTALLERS: [&str; 4] = ["node-gyp", "node-pre-gyp", "prebuild-install", "cmake-js"];

/// The innermost `node_modules` directory that contains `path`.
pub(super) fn modules_dir(path: &Name) -> Option<Name> {
    path.ancestors().find(|dir| dir.leaf() == "node_modules")
}

/// Matches `node_modules/NAME` and `node_modules/@SCOPE/NAME`.
pub fn is_installed_package(directory: &Name) -> bool {
    let mut parent = directory.parent();
    if parent.leaf().starts_with(b"@") {
        parent = parent.parent();
    }
    parent.leaf() == "node_modules"
}

/// What an npm package seems to be missing.
pub enum MissingBinary {
    /// An addon that the package refers to by path.
    Addon(Name),
    /// None of its platform packages is installed.
    PlatformPackages,
    /// The package should contain some binary, because it is named for an architecture, or builds
    /// or downloads an addon. The caller has to check whether it does.
    Possibly,
}

fn names_arch(name: &[u8]) -> bool {
    !platforms::archs_named(name).is_empty()
}

fn exists(target: &Target, path: &Name) -> bool {
    target.lookup(path, Case::Exact).is_ok()
}

/// Inspects the package in the directory `package`. `None` if nothing seems to be missing.
pub fn missing_binary(target: &Target, package: &Name) -> Option<MissingBinary> {
    let text = target.read_if_small(&package.join("package.json"), MAX_TEXT_SIZE)?;
    let manifest: Value = serde_json::from_slice(&text).ok()?;
    let main = manifest["main"].as_str().unwrap_or("index.js");
    if main.ends_with(".node") {
        let addon = package.join(main).normalized();
        return (!exists(target, &addon)).then_some(MissingBinary::Addon(addon));
    }
    // It is a platform package itself.
    if names_arch(&package.leaf()) && !manifest["cpu"].is_null() {
        return Some(MissingBinary::Possibly);
    }
    let optional = manifest["optionalDependencies"].as_object().into_iter();
    let mut platform_packages = Vec::from_iter(optional.flat_map(|list| list.keys()));
    platform_packages.retain(|name| names_arch(name.as_bytes()));

    let mut names = platform_packages.iter();
    if names.any(|name| dependency_dir(target, package, name).is_some()) {
        let code = target.read_if_small(&package.join(main), MAX_TEXT_SIZE)?;
        platform_packages.iter().find_map(|name| {
            let file = addon_named_in(&code, name)?;
            let addon = dependency_dir(target, package, name)?.join(file);
            (!exists(target, &addon)).then_some(MissingBinary::Addon(addon))
        })
    } else if platform_packages.len() > 1 {
        // A single name with an architecture in it would not be a set of per-platform builds.
        Some(MissingBinary::PlatformPackages)
    } else {
        has_addon(target, package, &manifest).then_some(MissingBinary::Possibly)
    }
}

/// Where Node.js finds the dependency `name` of `package`: in any `node_modules` above it.
fn dependency_dir(target: &Target, package: &Name, name: &str) -> Option<Name> {
    package
        .self_and_ancestors()
        .map(|dir| dir.join("node_modules").join(name))
        .find(|dir| exists(target, dir))
}

/// Returns `FILE.node` if `code` has something like `require("DEPENDENCY/FILE.node")`.
fn addon_named_in<'a>(code: &'a [u8], dependency: &str) -> Option<&'a [u8]> {
    let (_, rest) = code.split_once_str(&format!("{dependency}/"))?;
    let file = rest.split(|byte| b"'\"`".contains(byte)).next()?;
    // A name with `$` is a JavaScript template, whose value is unknown.
    (file.ends_with(b".node") && !file.contains(&b'$')).then_some(file)
}

/// Whether a package builds an addon, downloads one, or comes with one.
fn has_addon(target: &Target, package: &Name, manifest: &Value) -> bool {
    let script = manifest["scripts"]["install"].as_str().unwrap_or_default();
    let mut files = manifest["files"].as_array().into_iter().flatten();
    INSTALLERS.iter().any(|tool| script.contains(tool))
        || manifest["addon"] == true
        || files.any(|file| file.as_str().unwrap_or_default().starts_with("prebuilds"))
        || target.entry(&package.join("binding.gyp")).is_ok()
}
