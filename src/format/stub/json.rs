//! Parses version 5 stubs, which are JSON. The structs mirror its keys:
//!
//! ```text
//! {"tapi_tbd_version": 5, "main_library": {
//!   "target_info": [{"target": "arm64-macos"}],
//!   "install_names": [{"name": "/usr/lib/libz.1.dylib"}],
//!   "exported_symbols": [{"text": {"global": ["_deflate"]}}]}}
//! ```

use serde::Deserialize;

use super::{Section, StubLibrary, concat, damaged, objc_symbols, parse_targets};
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
    /// The install names of re-exported libraries.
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
    let version = file.tapi_tbd_version;
    if version != 5 {
        return Err(damaged(format!("its version, {version}, is unknown")));
    }
    let libraries = std::iter::once(file.main_library).chain(file.libraries);
    libraries.map(library).collect()
}

fn library(json: JsonLibrary) -> Result<StubLibrary, Unreadable> {
    let Some(InstallName { name }) = json.install_names.into_iter().next() else {
        return Err(damaged("a library has no install name"));
    };
    let all_targets = parse_targets(json.target_info.iter().map(|info| &info.target));
    let lists = concat([
        json.reexported_libraries,
        json.exported_symbols,
        json.reexported_symbols,
    ]);
    let sections = lists.into_iter().map(|list| Section {
        targets: match &list.targets {
            Some(names) => parse_targets(names),
            None => all_targets.clone(),
        },
        symbols: concat([symbols(list.text), symbols(list.data)]),
        reexported_libraries: list.names,
    });
    Ok(StubLibrary {
        install_name: name,
        sections: sections.collect(),
        targets: all_targets,
    })
}

fn symbols(segment: SegmentSymbols) -> Vec<String> {
    let objc = objc_symbols(
        &segment.objc_class,
        &segment.objc_eh_type,
        &segment.objc_ivar,
    );
    concat([segment.global, segment.weak, segment.thread_local, objc])
}
