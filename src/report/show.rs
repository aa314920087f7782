//! Formats the output of `dyldoc show`: a binary's headers, as labeled rows or as JSON.

use serde_json::{Value, json};

use super::Style;
use super::graph::in_parentheses;
use crate::model::elf::{Elf, Misalignment, split_version};
use crate::model::macho::{BuildSource, MachO, Signature, SignatureProblem};
use crate::model::{Dependency, Detail, Format, Image, Kind, Name};
use crate::ops::show::{ShownBinary, SymbolLists};

fn kind_word(kind: Kind) -> &'static str {
    match kind {
        Kind::Executable => "executable",
        Kind::Library => "library",
        Kind::Plugin => "bundle",
        Kind::Other(_) => "other",
    }
}

fn signature_kind(signature: &Signature) -> &'static str {
    match signature.fault {
        Some(SignatureProblem::Damaged(_)) => "damaged",
        _ if signature.certified => "certificate",
        _ => "ad-hoc",
    }
}

/// The signature's flags, named as `codesign --display` names them.
fn flag_names(signature: &Signature) -> Vec<&'static str> {
    const NAMES: [(u32, &str); 7] = [
        (Signature::AD_HOC, "adhoc"),
        (0x100, "hard"),
        (0x200, "kill"),
        (Signature::RESTRICT, "restrict"),
        (Signature::LIBRARY_VALIDATION, "library-validation"),
        (Signature::HARDENED_RUNTIME, "runtime"),
        (Signature::LINKER_SIGNED, "linker-signed"),
    ];
    let set = NAMES.iter().filter(|(flag, _)| signature.has_flag(*flag));
    set.map(|(_, name)| *name).collect()
}

/// `path` is the name to print for the file.
pub fn human(path: &Name, shown: &ShownBinary, style: &Style) -> String {
    let (binary, symbols) = (&shown.binary, &shown.symbols);
    let mut text = String::new();
    for (index, image) in binary.images.iter().enumerate() {
        let format = match image.format() {
            Format::MachO => "Mach-O",
            Format::Elf => "ELF",
        };
        let slice = if binary.universal {
            format!(", architecture {} of {}", index + 1, binary.images.len())
        } else {
            String::new()
        };
        let (kind, arch) = (image.kind, image.arch);
        text += &format!("{}: {kind}, {format} {arch}{slice}\n", style.bold(path));
        let mut rows = common_rows(image);
        rows.extend(match &image.detail {
            Detail::MachO(macho) => macho_rows(macho),
            Detail::Elf(elf) => elf_rows(elf),
        });
        if let Some(SymbolLists { imports, exports }) = symbols.get(index) {
            rows.extend(imports.iter().map(|name| ("imports", name.to_string())));
            rows.extend(exports.iter().map(|name| ("exports", name.to_string())));
        }
        let mut previous = "";
        for (label, value) in rows {
            let shown_label = if label == previous { "" } else { label };
            text += &format!("  {} {value}\n", style.dim(format!("{shown_label:14}")));
            previous = label;
        }
    }
    text
}

/// The (label, value) rows that both Mach-O and ELF files have.
fn common_rows(image: &Image) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    if let Some(name) = &image.install_name {
        rows.push(match image.macho() {
            Some(macho) => {
                let current = macho.current_version.to_full_string();
                let compatible = macho.compatibility_version.to_full_string();
                let text = format!(
                    "{name} (compatibility version {compatible}, current version {current})"
                );
                ("install name", text)
            }
            None => ("soname", name.to_string()),
        });
    }
    for dependency in &image.dependencies {
        let labels = in_parentheses(&dependency.linkage.labels());
        rows.push(("needs", format!("{}{labels}", dependency.name)));
    }
    let is_runpath = image.rpath_tag() == "DT_RUNPATH";
    let label = if is_runpath { "runpath" } else { "rpath" };
    rows.extend(image.rpaths.iter().map(|rpath| (label, rpath.to_string())));
    rows
}

fn macho_rows(macho: &MachO) -> Vec<(&'static str, String)> {
    let mut rows = Vec::new();
    for name in &macho.lazy_libraries {
        rows.push(("lazily opens", name.to_string()));
    }
    for setting in &macho.environment {
        rows.push(("environment", setting.to_string()));
    }
    for build in &macho.builds {
        let mut text = format!("{} {}, SDK {}", build.platform, build.min_os, build.sdk);
        if build.source == BuildSource::Implied {
            text += " (implied)";
        }
        rows.push(("built for", text));
    }
    if let Some(uuid) = macho.uuid_text() {
        rows.push(("uuid", uuid));
    }
    if macho.restricted {
        rows.push(("restricted", "has a __RESTRICT segment".into()));
    }
    rows.push(("header padding", format!("{} bytes", macho.header_padding)));
    match &macho.signature {
        Some(signature) => rows.extend(signature_rows(signature)),
        None => rows.push(("signature", "none".into())),
    }
    rows
}

fn signature_rows(signature: &Signature) -> Vec<(&'static str, String)> {
    let mut rows = vec![("signature", signature_kind(signature).into())];
    if let Some(SignatureProblem::Damaged(why)) = &signature.fault {
        rows.push(("signature", why.clone()));
        return rows;
    }
    if signature.fault.is_some() {
        let stale = "stale: the load commands were modified after signing";
        rows.push(("signature", stale.into()));
    }
    rows.push(("identifier", signature.identifier.to_string()));
    if let Some(team) = &signature.team {
        rows.push(("team", team.to_string()));
    }
    let names = flag_names(signature).join(", ");
    rows.push(("flags", format!("{:#x} ({names})", signature.flags)));
    for (key, value) in &signature.entitlements {
        rows.push(("entitlements", format!("{key} = {value}")));
    }
    rows
}

fn elf_rows(elf: &Elf) -> Vec<(&'static str, String)> {
    let bits = if elf.is_64 { 64 } else { 32 };
    let order = if elf.big_endian { "big" } else { "little" };
    let mut rows = vec![("class", format!("{bits}-bit, {order}-endian"))];
    if let Some(path) = &elf.interpreter {
        rows.push(("interpreter", path.to_string()));
    }
    if let Some(rpath) = &elf.ignored_rpath {
        rows.push(("DT_RPATH", format!("{rpath} (ignored: has DT_RUNPATH)")));
    }
    let flags = [
        (elf.flags.pie, "PIE"),
        (elf.flags.bind_now, "NOW"),
        (elf.flags.no_default_dirs, "NODEFLIB"),
        (elf.flags.no_dlopen, "NOOPEN"),
    ];
    let set_flags = flags.iter().filter(|(is_set, _)| *is_set);
    let flags: Vec<&str> = set_flags.map(|(_, label)| *label).collect();
    if !flags.is_empty() {
        rows.push(("flags", flags.join(" ")));
    }
    for need in &elf.version_needs {
        let mut names: Vec<_> = need.versions.iter().map(|version| &version.name).collect();
        names.sort_by_cached_key(|name| split_version(name));
        let names = join_with_spaces(names);
        rows.push(("versions", format!("{}: {names}", need.file)));
    }
    if elf.defined_versions().next().is_some() {
        rows.push(("defines", join_with_spaces(elf.defined_versions())));
    }
    for segment in &elf.segments {
        let (offset, address, align) = (segment.offset, segment.address, segment.align);
        let mut text = format!("offset {offset:#x}, address {address:#x}, align {align:#x}");
        if Misalignment::of(segment).is_some() {
            text += " (misaligned)";
        }
        rows.push(("PT_LOAD", text));
    }
    rows
}

fn join_with_spaces<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    let names: Vec<String> = names.into_iter().map(Name::to_string).collect();
    names.join(" ")
}

pub fn json(shown: &ShownBinary) -> Value {
    let format = match shown.binary.format() {
        Format::MachO => "mach-o",
        Format::Elf => "elf",
    };
    let images = shown.binary.images.iter().enumerate();
    let slices = images.map(|(index, image)| slice_json(image, shown.symbols.get(index)));
    json!({ "path": shown.path, "format": format, "slices": slices.collect::<Vec<_>>() })
}

fn dependency_json(dependency: &Dependency) -> Value {
    json!({
        "name": dependency.name,
        "linkage": dependency.linkage.labels(),
        "compatibility_version": dependency.compatibility_version.to_full_string(),
        "current_version": dependency.current_version.to_full_string(),
    })
}

fn slice_json(image: &Image, symbols: Option<&SymbolLists>) -> Value {
    let mut slice = match &image.detail {
        Detail::MachO(macho) => macho_json(macho),
        Detail::Elf(elf) => {
            json!({ "interpreter": elf.interpreter, "rpath_tag": image.rpath_tag() })
        }
    };
    slice["arch"] = json!(image.arch.to_string());
    slice["kind"] = json!(kind_word(image.kind));
    slice["install_name"] = json!(image.install_name);
    slice["dependencies"] = image.dependencies.iter().map(dependency_json).collect();
    slice["rpaths"] = json!(image.rpaths);
    if let Some(SymbolLists { imports, exports }) = symbols {
        (slice["imports"], slice["exports"]) = (json!(imports), json!(exports));
    }
    slice
}

fn macho_json(macho: &MachO) -> Value {
    let mut builds = Vec::new();
    for build in &macho.builds {
        if build.source != BuildSource::Implied {
            builds.push(json!({
                "platform": build.platform.to_string(),
                "min_os": build.min_os.to_string(),
                "sdk": build.sdk.to_string(),
            }));
        }
    }
    let signature = macho.signature.as_ref().map(|signature| {
        let entitlements = signature.entitlements.iter();
        let entitlements = entitlements.map(|(key, value)| (key.to_text(), json!(value)));
        json!({
            "kind": signature_kind(signature),
            "identifier": signature.identifier,
            "team": signature.team,
            "flags": flag_names(signature),
            "entitlements": entitlements.collect::<serde_json::Map<_, _>>(),
            "stale": signature.fault.is_some(),
        })
    });
    json!({
        "current_version": macho.current_version.to_full_string(),
        "compatibility_version": macho.compatibility_version.to_full_string(),
        "lazy_libraries": macho.lazy_libraries,
        "environment": macho.environment,
        "builds": builds,
        "uuid": macho.uuid_text(),
        "restricted": macho.restricted,
        "header_room": macho.header_padding,
        "signature": signature,
    })
}
