//! Stubs of versions 1 to 4.

use serde::Deserialize;

use super::{Exports, Library, Section, Target, damaged, distinct, family, platform, targets};
use crate::model::macho::Platform;
use crate::model::{Arch, Unreadable};

/// Version 4 lists `targets`. The earlier ones list `archs`, under one `platform`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document {
    tbd_version: Option<u32>,
    install_name: String,
    platform: Option<String>,
    #[serde(default, alias = "archs")]
    targets: Vec<String>,
    #[serde(default)]
    reexported_libraries: Vec<List>,
    #[serde(default)]
    exports: Vec<List>,
    /// Single symbols that come from other libraries.
    #[serde(default, alias = "re-exports")]
    reexports: Vec<List>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct List {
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

pub fn parse(text: &str) -> Result<Vec<Library>, Unreadable> {
    // A stub has no aliases, which could multiply its size.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_aliases: 0, max_nodes: 4_000_000, max_events: 8_000_000 },
        with_snippet: false,
    };
    let documents: Vec<Document> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(damaged)?;
    let is_version_3 = text.contains("!tapi-tbd-v3");
    documents
        .into_iter()
        .map(|document| library(document, is_version_3))
        .collect()
}

fn library(document: Document, is_version_3: bool) -> Result<Library, Unreadable> {
    if let Some(version) = document.tbd_version.filter(|version| *version != 4) {
        return Err(damaged(format!("its version, {version}, is unknown")));
    }
    if document.targets.is_empty() {
        return Err(damaged(format!("{} has no targets", document.install_name)));
    }
    let targets_of = |names: &[String]| match &document.platform {
        Some(platform) => old_targets(names, platform),
        None => targets(names),
    };
    // Before version 3, the name of a class or a variable starts with an underscore.
    let has_underscores = document.tbd_version.is_none() && !is_version_3;
    let plain = |names: Vec<String>| -> Vec<String> {
        let without = |name: String| {
            name.strip_prefix('_')
                .filter(|_| has_underscores)
                .map_or(name.clone(), String::from)
        };
        names.into_iter().map(without).collect()
    };
    let lists = [
        document.reexported_libraries,
        document.exports,
        document.reexports,
    ];
    let sections = lists.into_iter().flatten().map(|list| {
        let exports = Exports {
            symbols: [list.symbols, list.weak_symbols, list.thread_local_symbols]
                .into_iter()
                .flatten()
                .collect(),
            classes: plain(list.objc_classes),
            exception_types: list.objc_eh_types,
            instance_variables: plain(list.objc_ivars),
        };
        Section {
            targets: targets_of(&list.targets),
            symbols: exports.into_symbols(),
            reexported_libraries: list.libraries,
        }
    });
    Ok(Library {
        sections: sections.collect(),
        targets: targets_of(&document.targets),
        install_name: document.install_name,
    })
}

fn old_targets(archs: &[String], system: &str) -> Vec<Target> {
    let platforms = |arch: Arch| match (system, arch.is_arm64()) {
        ("zippered", _) => vec![Platform::MACOS, Platform::CATALYST],
        // No device has an Intel processor, and simulators had no names of their own.
        ("ios" | "tvos" | "watchos", false) => {
            Vec::from_iter(platform(&format!("{system}-simulator")))
        }
        _ => Vec::from_iter(platform(system)),
    };
    let archs = archs.iter().filter_map(|arch| family(arch));
    distinct(archs.flat_map(|arch| {
        platforms(arch)
            .into_iter()
            .map(move |platform| (arch, platform))
    }))
}
