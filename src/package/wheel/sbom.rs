//! Writes the software bill of materials (SBOM) that lists the libraries copied into a wheel. The
//! format is CycloneDX, and PEP 770 specifies the location.
//!
//! It has no timestamp and no path from the build machine, so the output is reproducible.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::model::Name;
use crate::package::provenance::SystemPackage;
use crate::vfs::Target;

/// A library that was copied into the wheel.
pub struct Copied {
    /// The real path of the original.
    pub source: Name,
    pub sha256: [u8; 32],
    /// The path of the copy, relative to the top of the wheel.
    pub place: Name,
}

/// Returns the path and text of the SBOM with `copies` added. Entries from earlier runs are kept.
pub fn with_copies(
    target: &Target,
    metadata: &Name,
    copies: &[Copied],
    packages: &HashMap<Name, SystemPackage>,
) -> (Name, Vec<u8>) {
    let path = metadata.join("sboms/dyldoc.cdx.json");
    let earlier: Value = target
        .read_if_small(&path, 16 << 20)
        .and_then(|text| serde_json::from_slice(&text).ok())
        .unwrap_or_default();
    let new = copies
        .iter()
        .map(|copy| component(copy, packages.get(&copy.source)));
    let old = earlier["components"].as_array().into_iter().flatten();
    let components: BTreeMap<String, Value> = old
        .cloned()
        .chain(new)
        .filter_map(|component| Some((component["bom-ref"].as_str()?.to_owned(), component)))
        .collect();
    let (name, version) = super::name_and_version(metadata);
    let normal_name = name.to_text().to_lowercase().replace('_', "-");
    let purl_version = purl_part(&version.to_text());
    let purl = format!("pkg:pypi/{}@{purl_version}", purl_part(&normal_name));
    let tool_version = env!("CARGO_PKG_VERSION");
    let tool = json!({ "type": "application", "name": "dyldoc", "version": tool_version });
    let sbom = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {
            "component": {
                "type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl,
            },
            "tools": { "components": [tool] },
        },
        "components": Vec::from_iter(components.values()),
        "dependencies": [{ "ref": purl, "dependsOn": Vec::from_iter(components.keys()) }],
    });
    (path, format!("{sbom:#}\n").into_bytes())
}

fn component(copy: &Copied, package: Option<&SystemPackage>) -> Value {
    let hash = copy.sha256.map(|byte| format!("{byte:02x}")).concat();
    let mut component = json!({
        "type": "library",
        "bom-ref": copy.place,
        "name": copy.source.leaf(),
        "evidence": { "occurrences": [{ "location": copy.place }] },
        // The copy has been edited, so the hash is recorded for the original.
        "pedigree": { "ancestors": [{
            "type": "file",
            "name": copy.source.leaf(),
            "hashes": [{ "alg": "SHA-256", "content": hash }],
        }] },
    });
    if let Some(package) = package {
        let vendor = package.vendor.as_ref();
        let vendor = vendor.map_or(String::new(), |vendor| purl_part(vendor) + "/");
        let (name, version) = (purl_part(&package.name), purl_part(&package.version));
        component["name"] = json!(package.name);
        component["version"] = json!(package.version);
        component["purl"] = json!(format!("pkg:{}/{vendor}{name}@{version}", package.kind));
    }
    component
}

/// Percent-encodes one part of a package URL (purl), such as `pkg:deb/debian/zlib1g@1:1.2.13`.
fn purl_part(part: &str) -> String {
    Name::from(part).percent_encoded(b":")
}
