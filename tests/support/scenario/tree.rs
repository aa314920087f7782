//! The files of a scenario.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;

use super::super::macho::{
    Arch, Binding, CacheLayout, Defect, Export, Import, Kind, Link, LinkCommand, Macho, Platform,
    SharedCache, Signing, Universal, version,
};
use super::one_or_many;

/// Linux lets users set attributes only in their own namespace.
const QUARANTINE: &str = if cfg!(target_os = "macos") {
    "com.apple.quarantine"
} else {
    "user.com.apple.quarantine"
};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Defaults {
    arch: Option<Arch>,
    min_os: Option<String>,
    sdk: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct File {
    link: Option<String>,
    pub(super) hard_link: Option<String>,
    text: Option<String>,
    dir: bool,
    cache: Option<Cache>,

    mode: Option<u32>,
    truncate: Option<usize>,
    quarantined: bool,

    slices: Vec<File>,
    fat64: bool,
    slice_alignment: Option<u32>,

    kind: Option<FileKind>,
    #[serde(deserialize_with = "one_or_many")]
    arch: Vec<Arch>,
    id: Option<String>,
    no_id: bool,
    compatibility: Option<String>,
    current: Option<String>,
    absent_weak_libraries: usize,
    needs: Vec<NameOr<Need>>,
    no_libsystem: bool,
    rpaths: Vec<String>,
    environment: Vec<String>,
    platforms: Option<Vec<Platform>>,
    min_os: Option<String>,
    sdk: Option<String>,
    version_min_command: bool,
    uuid: Option<u8>,
    restricted: bool,
    padding: Option<usize>,
    optional_commands: bool,
    defects: Vec<Defect>,
    exports: Vec<NameOr<Export>>,
    imports: Vec<Import>,
    binding: Option<Binding>,
    signature: Option<Signing>,
    unsigned: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum FileKind {
    Executable,
    Dylib,
    Bundle,
    Object,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum NameOr<T> {
    Name(String),
    Table(T),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Need {
    name: String,
    #[serde(default)]
    command: LinkCommand,
    use_flags: Option<u32>,
    compatibility: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Cache {
    layout: CacheLayout,
    libraries: BTreeMap<String, File>,
    aliases: BTreeMap<String, String>,
}

/// Where a path of the tree lies on this machine.
pub fn staged(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}

impl File {
    pub(super) fn stage(&self, root: &Path, path: &str, defaults: &Defaults) -> io::Result<()> {
        let place = staged(root, path);
        fs::create_dir_all(place.parent().unwrap())?;
        if let Some(target) = &self.link {
            return std::os::unix::fs::symlink(target, place);
        } else if let Some(original) = &self.hard_link {
            return fs::hard_link(staged(root, original), place);
        } else if let Some(cache) = &self.cache {
            return cache.stage(&place, defaults);
        } else if self.dir {
            return fs::create_dir_all(place);
        }
        let mut bytes = self
            .text
            .clone()
            .map_or_else(|| self.binary(path, defaults), String::into_bytes);
        bytes.truncate(self.truncate.unwrap_or(usize::MAX));
        fs::write(&place, bytes)?;
        if self.quarantined {
            xattr::set(&place, QUARANTINE, b"0081;67000000;Safari;")?;
        }
        fs::set_permissions(
            place,
            fs::Permissions::from_mode(self.mode.unwrap_or(0o755)),
        )
    }

    fn binary(&self, path: &str, defaults: &Defaults) -> Vec<u8> {
        let slices = match (&self.slices[..], &self.arch[..]) {
            ([], [] | [_]) => return self.image(path, defaults).bytes(),
            ([], archs) => archs
                .iter()
                .map(|arch| self.image(path, defaults).arch(*arch))
                .collect(),
            (slices, _) => slices
                .iter()
                .map(|slice| slice.image(path, defaults))
                .collect(),
        };
        Universal {
            slices,
            wide: self.fat64,
            alignment: self.slice_alignment,
        }
        .bytes()
    }

    fn image(&self, path: &str, defaults: &Defaults) -> Macho {
        let kind = match self.kind {
            Some(FileKind::Executable) => Kind::Executable,
            Some(FileKind::Dylib) => Kind::Dylib,
            Some(FileKind::Bundle) => Kind::Bundle,
            Some(FileKind::Object) => Kind::Object,
            None if path.ends_with(".so") => Kind::Bundle,
            None if path.ends_with(".dylib") || path.contains(".framework/") => Kind::Dylib,
            None => Kind::Executable,
        };
        let mut macho = Macho::new(kind);
        let own_path = (kind == Kind::Dylib && !self.no_id).then(|| path.to_owned());
        macho.install_name = self.id.clone().or(own_path).map(String::into_bytes);
        macho.arch = self
            .arch
            .first()
            .copied()
            .or(defaults.arch)
            .unwrap_or(macho.arch);
        for (field, text) in [
            (
                &mut macho.compatibility_version,
                self.compatibility.as_ref(),
            ),
            (&mut macho.current_version, self.current.as_ref()),
            (
                &mut macho.min_os,
                self.min_os.as_ref().or(defaults.min_os.as_ref()),
            ),
            (&mut macho.sdk, self.sdk.as_ref().or(defaults.sdk.as_ref())),
        ] {
            *field = text.map_or(*field, |text| version(text));
        }
        let absent = (0..self.absent_weak_libraries)
            .map(|n| Link::new(format!("/absent/lib{n}.dylib"), LinkCommand::Weak));
        macho.links = absent.chain(self.needs.iter().map(link)).collect();
        macho.links_libsystem = !self.no_libsystem;
        macho.rpaths = self
            .rpaths
            .iter()
            .cloned()
            .map(String::into_bytes)
            .collect();
        macho.environment = self.environment.clone();
        macho.platforms = self.platforms.clone().unwrap_or(macho.platforms);
        macho.version_min_command = self.version_min_command;
        macho.uuid = self.uuid.map(|byte| [byte; 16]);
        macho.restricted = self.restricted;
        macho.padding = self.padding.unwrap_or(macho.padding);
        macho.optional_commands = self.optional_commands;
        macho.defects = self.defects.clone();
        macho.imports = self.imports.clone();
        macho.binding = self.binding.unwrap_or(macho.binding);
        macho = self
            .exports
            .iter()
            .fold(macho, |macho, export| match export {
                NameOr::Name(name) => macho.exports(name),
                NameOr::Table(export) => macho.export(export.clone()),
            });
        match &self.signature {
            Some(signing) => macho.signed(signing.clone()),
            None if self.unsigned => macho.unsigned(),
            None => macho,
        }
    }
}

fn link(need: &NameOr<Need>) -> Link {
    match need {
        NameOr::Name(name) => Link::new(name, LinkCommand::Load),
        NameOr::Table(need) => Link {
            use_flags: need.use_flags,
            compatibility_version: version(need.compatibility.as_deref().unwrap_or("1")),
            ..Link::new(&need.name, need.command)
        },
    }
}

impl Cache {
    fn stage(&self, main_file: &Path, defaults: &Defaults) -> io::Result<()> {
        let name = main_file.file_name().unwrap().to_string_lossy();
        let arch = toml::Value::from(name.trim_start_matches("dyld_shared_cache_"))
            .try_into()
            .map_err(io::Error::other)?;
        let cache = SharedCache {
            os_version: 0,
            arch,
            layout: self.layout,
            libraries: self
                .libraries
                .iter()
                .map(|(path, library)| library.image(path, defaults))
                .collect(),
            aliases: self.aliases.clone().into_iter().collect(),
        };
        cache
            .files()
            .into_iter()
            .try_for_each(|(name, bytes)| fs::write(main_file.with_file_name(name), bytes))
    }
}
