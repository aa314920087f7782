//! Works out from `package.json` whether an installed npm package is missing its native addon.

use bstr::ByteSlice;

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
    /// All of the optional dependencies that contain its per-platform builds.
    PlatformPackages,
    /// The package should contain some binary, because it is named for an architecture, or builds
    /// or downloads an addon. The caller has to check whether it does.
    Possibly,
}

fn names_arch(name: &[u8]) -> bool {
    !platforms::archs_named(name).is_empty()
}

/// Inspects the package in the directory `package`. `None` if nothing seems to be missing.
pub fn missing_binary(target: &Target, package: &Name) -> Option<MissingBinary> {
    let text = target.read_if_small(&package.join("package.json"), MAX_TEXT_SIZE)?;
    let exists = |path: &Name| target.lookup(path, Case::Exact).is_ok();
    let manifest: serde_json::Value = serde_json::from_slice(&text).ok()?;
    if let Some(main) = manifest["main"].as_str()
        && main.ends_with(".node")
    {
        let addon = package.join(main).normalized();
        return (!exists(&addon)).then_some(MissingBinary::Addon(addon));
    }
    if names_arch(&package.leaf()) && !manifest["cpu"].is_null() {
        return Some(MissingBinary::Possibly);
    }
    let optional = manifest["optionalDependencies"].as_object().into_iter();
    let builds: Vec<&String> = optional
        .flat_map(|list| list.keys())
        .filter(|name| names_arch(name.as_bytes()))
        .collect();
    // The installed ones, each with its directory. Node.js looks in every `node_modules` above.
    let mut present = builds
        .iter()
        .filter_map(|name| {
            let mut dirs = package
                .self_and_ancestors()
                .map(|dir| dir.join("node_modules").join(name));
            Some((name, dirs.find(exists)?))
        })
        .peekable();
    if present.peek().is_none() {
        // A single name with an architecture in it is not a set of per-platform builds.
        return if builds.len() > 1 {
            Some(MissingBinary::PlatformPackages)
        } else {
            has_addon(target, package, &manifest).then_some(MissingBinary::Possibly)
        };
    }
    // The package's code may name the addon, as in `require("NAME-linux-x64/NAME.node")`.
    let main = package.join(manifest["main"].as_str().unwrap_or("index.js"));
    let code = target.read_if_small(&main, MAX_TEXT_SIZE)?;
    present.find_map(|(name, directory)| {
        let (_, rest) = code.split_once_str(&format!("{name}/"))?;
        let file = rest.split(|byte| b"'\"`".contains(byte)).next()?;
        let addon = directory.join(file);
        // A name with `$` is a JavaScript template, whose value is unknown.
        (file.ends_with(b".node") && !file.contains(&b'$') && !exists(&addon))
            .then_some(MissingBinary::Addon(addon))
    })
}

/// Whether a package builds an addon, downloads one, or comes with one.
fn has_addon(target: &Target, package: &Name, manifest: &serde_json::Value) -> bool {
    let script = manifest["scripts"]["install"].as_str().unwrap_or_default();
    let mut files = manifest["files"].as_array().into_iter().flatten();
    INSTALLERS.iter().any(|tool| script.contains(tool))
        || manifest["addon"] == true
        || files.any(|file| file.as_str().unwrap_or_default().starts_with("prebuilds"))
        || target.entry(&package.join("binding.gyp")).is_ok()
}
