//! Parses stubs of versions 1 to 4, which are YAML. This is version 4:
//!
//! ```text
//! --- !tapi-tbd
//! tbd-version: 4
//! targets: [ arm64-macos ]
//! install-name: /usr/lib/libz.1.dylib
//! exports:
//!   - targets: [ arm64-macos ]
//!     symbols: [ _deflate ]
//! ```

use serde::Deserialize;

use super::*;

/// Version 4 lists `targets`. The earlier ones list `archs`, under one `platform`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct YamlLibrary {
    tbd_version: Option<u32>,
    install_name: String,
    platform: Option<String>,
    #[serde(default, alias = "archs")]
    targets: Vec<String>,
    #[serde(default)]
    reexported_libraries: Vec<YamlSection>,
    #[serde(default)]
    exports: Vec<YamlSection>,
    /// Individual symbols that are re-exported from other libraries.
    #[serde(default, alias = "re-exports")]
    reexports: Vec<YamlSection>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct YamlSection {
    #[serde(alias = "archs")]
    targets: Vec<String>,
    #[serde(alias = "re-exports")]
    libraries: Vec<String>,
    symbols: Vec<String>,
    #[serde(alias = "weak-def-symbols")]
    weak_symbols: Vec<String>,
    thread_local_symbols: Vec<String>,
    objc_classes: Vec<String>,
    objc_eh_types: Vec<String>,
    objc_ivars: Vec<String>,
}

pub fn parse(text: &str) -> Result<Vec<StubLibrary>, Unreadable> {
    // YAML aliases are rejected. Real stubs have none, and they could multiply the size in memory.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_aliases: 0, max_nodes: 4_000_000, max_events: 8_000_000 },
        with_snippet: false,
    };
    let documents: Vec<YamlLibrary> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(damaged)?;
    let is_version_3 = text.contains("!tapi-tbd-v3");
    let documents = documents.into_iter();
    documents.map(|each| library(each, is_version_3)).collect()
}

fn library(document: YamlLibrary, is_version_3: bool) -> Result<StubLibrary, Unreadable> {
    if let Some(version) = document.tbd_version.filter(|version| *version != 4) {
        return Err(damaged(format!("its version, {version}, is unknown")));
    }
    if document.targets.is_empty() {
        return Err(damaged(format!("{} has no targets", document.install_name)));
    }
    let targets_of = |names: &[String]| match &document.platform {
        Some(platform) => old_targets(names, platform),
        None => parse_targets(names),
    };
    // Before version 3, the names of Objective-C classes and variables start with an underscore.
    let has_underscores = document.tbd_version.is_none() && !is_version_3;
    let lists = [
        document.reexported_libraries,
        document.exports,
        document.reexports,
    ];
    let sections = lists.into_iter().flatten().map(|list| {
        let classes = objc_names(list.objc_classes, has_underscores);
        let variables = objc_names(list.objc_ivars, has_underscores);
        let objc = objc_symbols(&classes, &list.objc_eh_types, &variables);
        let not_objc = [list.symbols, list.weak_symbols, list.thread_local_symbols];
        Section {
            targets: targets_of(&list.targets),
            symbols: concat([concat(not_objc), objc]),
            reexported_libraries: list.libraries,
        }
    });
    Ok(StubLibrary {
        sections: sections.collect(),
        targets: targets_of(&document.targets),
        install_name: document.install_name,
    })
}

fn objc_names(mut names: Vec<String>, has_underscores: bool) -> Vec<String> {
    for name in &mut names {
        if has_underscores && name.starts_with('_') {
            name.remove(0);
        }
    }
    names
}

/// The targets of a stub before version 4, which lists architectures under one platform.
fn old_targets(archs: &[String], system: &str) -> Vec<StubTarget> {
    let mut all = Vec::new();
    for arch in archs.iter().filter_map(|arch| parse_arch_family(arch)) {
        let platforms = match system {
            // A zippered library serves both macOS and Mac Catalyst processes.
            "zippered" => vec![Platform::MACOS, Platform::CATALYST],
            // Simulators had no platform names of their own, but no device has an Intel processor.
            "ios" | "tvos" | "watchos" if !arch.is_arm64() => {
                Vec::from_iter(parse_platform(&format!("{system}-simulator")))
            }
            _ => Vec::from_iter(parse_platform(system)),
        };
        all.extend(platforms.into_iter().map(|platform| (arch, platform)));
    }
    distinct(all.into_iter())
}
