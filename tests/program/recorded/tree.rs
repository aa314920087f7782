//! One recorded tree: its files, its process and dyld's answer.

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::{fs, io};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::image;
use crate::support::macho::{Arch, LIBSYSTEM, Macho, Platform, SharedCache};

const CACHE_DIR: &str = "System/Volumes/Preboot/Cryptexes/OS/System/Library/dyld";
const FRAMEWORK: &str = "/System/Library/Frameworks/CoreFoundation.framework";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tree {
    pub id: String,
    pub kind: String,
    pub answer: Answer,
    macos: String,
    arch: String,
    main: String,
    plugin: Option<String>,
    #[serde(default)]
    preload: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    #[serde(default)]
    cache: bool,
    files: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "verdict", rename_all = "lowercase")]
pub enum Answer {
    Loads {
        loaded: Vec<String>,
    },
    Fails {
        blame: Vec<String>,
        tried: Vec<String>,
    },
}

impl Tree {
    /// What tells `why` of this process.
    pub fn arguments(&self, root: &Path) -> Vec<String> {
        let root = root.to_str().unwrap();
        let local = |name: &String| match name.starts_with('/') {
            true => format!("{root}{name}"),
            false => name.clone(),
        };
        let mut arguments = vec![
            local(self.plugin.as_ref().unwrap_or(&self.main)),
            format!("--root={root}"),
            format!("--arch={}", self.arch),
            format!("--macos={}", self.macos),
            format!("--cwd={}", self.cwd.as_deref().unwrap_or("/")),
        ];
        arguments.extend(
            self.plugin
                .iter()
                .map(|_| format!("--host={}", local(&self.main))),
        );
        arguments.extend(
            self.preload
                .iter()
                .map(|name| format!("--preload={}", local(name))),
        );
        arguments.extend(
            self.env
                .iter()
                .map(|(name, value)| format!("--env={name}={value}")),
        );
        arguments
    }

    pub fn stage(&self, root: &Path) -> io::Result<()> {
        let mut files = self.files.clone();
        if self.cache {
            fs::create_dir_all(root.join(CACHE_DIR))?;
            for (name, bytes) in self.shared_cache().files() {
                fs::write(root.join(CACHE_DIR).join(name), bytes)?;
            }
            files.extend([
                ("/usr/lib/swift".into(), json!({"folder": true})),
                (format!("{FRAMEWORK}/Versions/A"), json!({"folder": true})),
                (
                    format!("{FRAMEWORK}/Versions/Current"),
                    json!({"symlink": "A"}),
                ),
                (
                    format!("{FRAMEWORK}/CoreFoundation"),
                    json!({"symlink": "Versions/Current/CoreFoundation"}),
                ),
            ]);
        }
        let staged = |path: &str| root.join(path.trim_start_matches('/'));
        let mut files: Vec<_> = files.iter().collect();
        files.sort_by_key(|(_, file)| file.get("hardlink").is_some());
        for (path, file) in files {
            let place = staged(path);
            fs::create_dir_all(place.parent().unwrap())?;
            if let Some(target) = file["symlink"].as_str() {
                symlink(target, place)?;
            } else if let Some(original) = file["hardlink"].as_str() {
                fs::hard_link(staged(original), place)?;
            } else if file["folder"] == true {
                fs::create_dir_all(place)?;
            } else {
                match file["text"].as_str() {
                    Some(text) => fs::write(&place, text)?,
                    None => fs::write(&place, image::bytes(file, &self.arch))?,
                }
                fs::set_permissions(place, fs::Permissions::from_mode(0o755))?;
            }
        }
        Ok(())
    }

    /// The system that the answers were recorded with.
    fn shared_cache(&self) -> SharedCache {
        let arch = if self.arch == "arm64" {
            Arch::Arm64e
        } else {
            Arch::X86_64h
        };
        let framework = format!("{FRAMEWORK}/Versions/A/CoreFoundation");
        let libraries: [(&str, &[&str]); 5] = [
            (
                LIBSYSTEM,
                &[
                    "/usr/lib/libSystem.dylib",
                    "/usr/lib/libc.dylib",
                    "/usr/lib/libm.dylib",
                ],
            ),
            ("/usr/lib/libz.1.dylib", &["/usr/lib/libz.dylib"]),
            ("/usr/lib/libc++.1.dylib", &["/usr/lib/libc++.dylib"]),
            ("/usr/lib/swift/libswiftCore.dylib", &[]),
            (&framework, &[&format!("{FRAMEWORK}/CoreFoundation")]),
        ];
        let mut cache = SharedCache::new(arch);
        for (name, aliases) in libraries {
            let mut library = Macho::dylib(name)
                .arch(arch)
                .versions("1", "5")
                .sdk("13")
                .exports("_sys");
            library.platforms = vec![Platform::Macos, Platform::Catalyst];
            cache = aliases.iter().fold(cache.library(library), |cache, alias| {
                cache.alias(alias, name)
            });
        }
        cache
    }
}
