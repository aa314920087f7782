//! Stubs of version 5. A list without `targets` is for all of its library's.

use serde::Deserialize;

use super::{Exports, Library, Section, damaged, targets};
use crate::model::Unreadable;

#[derive(Deserialize)]
struct File {
    tapi_tbd_version: u32,
    main_library: Written,
    #[serde(default)]
    libraries: Vec<Written>,
}

#[derive(Deserialize)]
struct Written {
    target_info: Vec<TargetInfo>,
    install_names: Vec<InstallName>,
    #[serde(default)]
    reexported_libraries: Vec<List>,
    #[serde(default)]
    exported_symbols: Vec<List>,
    #[serde(default)]
    reexported_symbols: Vec<List>,
}

#[derive(Deserialize)]
struct TargetInfo {
    target: String,
}

#[derive(Deserialize)]
struct InstallName {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct List {
    targets: Option<Vec<String>>,
    names: Vec<String>,
    text: Segment,
    data: Segment,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Segment {
    global: Vec<String>,
    weak: Vec<String>,
    thread_local: Vec<String>,
    objc_class: Vec<String>,
    objc_eh_type: Vec<String>,
    objc_ivar: Vec<String>,
}

pub fn parse(text: &str) -> Result<Vec<Library>, Unreadable> {
    let file: File = serde_json::from_str(text).map_err(damaged)?;
    if file.tapi_tbd_version != 5 {
        return Err(damaged(format!(
            "its version, {}, is unknown",
            file.tapi_tbd_version
        )));
    }
    std::iter::once(file.main_library)
        .chain(file.libraries)
        .map(library)
        .collect()
}

fn library(written: Written) -> Result<Library, Unreadable> {
    let install_name = written
        .install_names
        .into_iter()
        .next()
        .ok_or_else(|| damaged("a library has no install name"))?
        .name;
    let all = targets(written.target_info.iter().map(|info| &info.target));
    let lists = [
        written.reexported_libraries,
        written.exported_symbols,
        written.reexported_symbols,
    ];
    let sections = lists.into_iter().flatten().map(|list| Section {
        targets: list.targets.as_ref().map_or_else(|| all.clone(), targets),
        symbols: [list.text, list.data]
            .into_iter()
            .flat_map(symbols)
            .collect(),
        reexported_libraries: list.names,
    });
    Ok(Library {
        install_name,
        sections: sections.collect(),
        targets: all,
    })
}

fn symbols(segment: Segment) -> Vec<String> {
    let exports = Exports {
        symbols: [segment.global, segment.weak, segment.thread_local]
            .into_iter()
            .flatten()
            .collect(),
        classes: segment.objc_class,
        exception_types: segment.objc_eh_type,
        instance_variables: segment.objc_ivar,
    };
    exports.into_symbols()
}
