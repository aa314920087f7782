//! The binaries that an installed npm package says it has.

use bstr::ByteSlice;

use super::platforms;
use crate::model::Name;
use crate::vfs::{Case, Target};

const MAX_TEXT_SIZE: u64 = 4 << 20;

/// The tools with which an install script gets an addon.
const INSTALLERS: [&str; 4] = ["node-gyp", "node-pre-gyp", "prebuild-install", "cmake-js"];

pub fn is_installed_package(directory: &Name) -> bool {
    let mut parent = directory.parent();
    if parent.leaf().starts_with(b"@") {
        parent = parent.parent();
    }
    parent.leaf() == "node_modules"
}

pub enum Lack {
    /// An addon that it names.
    Addon(Name),
    /// Each of the optional dependencies that hold its builds.
    Builds,
    /// It is named for one architecture, or builds or downloads an addon, so it should hold a binary.
    MaybeBinary,
}

pub fn lack_of(target: &Target, package: &Name) -> Option<Lack> {
    let text = target.read_if_small(&package.join("package.json"), MAX_TEXT_SIZE)?;
    let names_arch = |name: &[u8]| !platforms::archs_named(name).is_empty();

    let exists = |path: &Name| target.lookup(path, Case::Exact).is_ok();
    let manifest: serde_json::Value = serde_json::from_slice(&text).ok()?;
    if let Some(main) = (manifest["main"].as_str()).filter(|main| main.ends_with(".node")) {
        let addon = package.join(main).normalized();
        return (!exists(&addon)).then_some(Lack::Addon(addon));
    }
    if names_arch(&package.leaf()) && !manifest["cpu"].is_null() {
        return Some(Lack::MaybeBinary);
    }
    let optional = manifest["optionalDependencies"].as_object().into_iter();
    let builds: Vec<&String> = optional
        .flat_map(|list| list.keys())
        .filter(|name| names_arch(name.as_bytes()))
        .collect();
    let installed = |name: &String| {
        let mut places =
            (package.and_ancestors()).map(|above| above.join("node_modules").join(name));
        places.find(exists)
    };
    let mut present = (builds.iter())
        .filter_map(|name| Some((name, installed(name)?)))
        .peekable();
    if present.peek().is_none() {
        return if builds.len() > 1 {
            Some(Lack::Builds)
        } else {
            has_addon(target, package, &manifest).then_some(Lack::MaybeBinary)
        };
    }
    // Its code may name the addon, as in `require("NAME-linux-x64/NAME.node")`.
    let main = package.join(manifest["main"].as_str().unwrap_or("index.js"));
    let code = target.read_if_small(&main, MAX_TEXT_SIZE)?;
    present.find_map(|(name, directory)| {
        let (_, rest) = code.split_once_str(&format!("{name}/"))?;
        let file = rest.split(|byte| b"'\"`".contains(byte)).next()?;
        let addon = directory.join(file);
        (file.ends_with(b".node") && !file.contains(&b'$') && !exists(&addon))
            .then_some(Lack::Addon(addon))
    })
}

/// Whether a package builds an addon, downloads one, or comes with one.
fn has_addon(target: &Target, package: &Name, manifest: &serde_json::Value) -> bool {
    let script = manifest["scripts"]["install"].as_str().unwrap_or_default();
    let mut files = manifest["files"].as_array().into_iter().flatten();
    INSTALLERS.iter().any(|tool| script.contains(tool))
        || manifest["addon"] == true
        || files.any(|file| {
            file.as_str()
                .is_some_and(|name| name.starts_with("prebuilds"))
        })
        || target.entry(&package.join("binding.gyp")).is_ok()
}
