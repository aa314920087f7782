//! Parses version 5 stubs, which are JSON.

use serde::Deserialize;

use super::{ListedExports, Section, StubLibrary, damaged, targets};
use crate::model::Unreadable;

#[derive(Deserialize)]
struct JsonStub {
    tapi_tbd_version: u32,
    main_library: JsonLibrary,
    #[serde(default)]
    libraries: Vec<JsonLibrary>,
}

#[derive(Deserialize)]
struct JsonLibrary {
    target_info: Vec<TargetInfo>,
    install_names: Vec<InstallName>,
    #[serde(default)]
    reexported_libraries: Vec<JsonSection>,
    #[serde(default)]
    exported_symbols: Vec<JsonSection>,
    #[serde(default)]
    reexported_symbols: Vec<JsonSection>,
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
struct JsonSection {
    /// `None` means all of the library's targets.
    targets: Option<Vec<String>>,
    names: Vec<String>,
    text: SegmentSymbols,
    data: SegmentSymbols,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SegmentSymbols {
    global: Vec<String>,
    weak: Vec<String>,
    thread_local: Vec<String>,
    objc_class: Vec<String>,
    objc_eh_type: Vec<String>,
    objc_ivar: Vec<String>,
}

pub fn parse(text: &str) -> Result<Vec<StubLibrary>, Unreadable> {
    let file: JsonStub = serde_json::from_str(text).map_err(damaged)?;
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

fn library(json: JsonLibrary) -> Result<StubLibrary, Unreadable> {
    let install_name = json
        .install_names
        .into_iter()
        .next()
        .ok_or_else(|| damaged("a library has no install name"))?
        .name;
    let all = targets(json.target_info.iter().map(|info| &info.target));
    let lists = [
        json.reexported_libraries,
        json.exported_symbols,
        json.reexported_symbols,
    ];
    let sections = lists.into_iter().flatten().map(|list| Section {
        targets: list.targets.as_ref().map_or_else(|| all.clone(), targets),
        symbols: [list.text, list.data]
            .into_iter()
            .flat_map(symbols)
            .collect(),
        reexported_libraries: list.names,
    });
    Ok(StubLibrary {
        install_name,
        sections: sections.collect(),
        targets: all,
    })
}

fn symbols(segment: SegmentSymbols) -> Vec<String> {
    let exports = ListedExports {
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
