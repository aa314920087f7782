//! Opens a container image as the target's root. Three forms are accepted: the output of
//! `docker save`, an OCI image layout, and a plain tar of a root file system (`docker export`).
//!
//! The outer archive is opened first, to read the manifests and choose one image. That image's
//! layers are then indexed on top of each other.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::index::Index;
use super::{Archive, SizeBudget, Unpacking, can_be_opened, identify_archive, tar};
use crate::model::{Arch, ArchiveKind, Name};
use crate::vfs::{Case, FileSource, Source, Target};

// Limits on the size and number of the JSON files that describe an image.
const MAX_DESCRIPTION_SIZE: u64 = 4 << 20;
const MAX_DESCRIPTIONS: usize = 1_000;

/// The process settings in an image's configuration: `ENV`, `WORKDIR`, `USER` and the command.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ContainerConfig {
    /// Each is `KEY=VALUE`.
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    /// `None` for a plain tar of a root, which may be run as any user.
    pub user: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    #[serde(skip)]
    pub arch: Option<Arch>,
}

/// An image's configuration file, such as `{"architecture": "amd64", "os": "linux", "config": {}}`.
#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    architecture: String,
    #[serde(default)]
    os: String,
    config: Option<ContainerConfig>,
}

/// An entry of Docker's `manifest.json`. Paths are relative to the top of the archive.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    config: String,
    layers: Vec<String>,
}

/// An OCI index, or one of the manifests that it lists.
#[derive(Deserialize)]
struct Description {
    #[serde(default)]
    manifests: Vec<Blob>,
    config: Option<Blob>,
    #[serde(default)]
    layers: Vec<Blob>,
}

#[derive(Deserialize)]
struct Blob {
    digest: String,
}

impl Blob {
    /// The digest `sha256:HEX` is stored at `blobs/sha256/HEX`.
    fn path(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }
}

/// Whether a local path is a container image, and not a root directory.
pub fn is_image(path: &Path) -> bool {
    path.is_file() || (path.join("oci-layout").is_file() && path.join("index.json").is_file())
}

fn open_tar(path: &Path) -> io::Result<Arc<dyn Source>> {
    let file = std::fs::File::open(path)?;
    let len = file.metadata()?.len();
    let source = FileSource { file, len };
    match identify_archive(b"", &source.head(512)?) {
        Some(kind)
            if can_be_opened(kind) && ![ArchiveKind::Zip, ArchiveKind::Deb].contains(&kind) =>
        {
            Ok(Arc::new(source))
        }
        _ => Err(io::Error::other(
            "it is neither a directory nor a tar archive",
        )),
    }
}

impl Target {
    /// `arch` chooses among the platforms of an image that has several.
    pub fn of_image(path: &Path, arch: Option<Arch>, unpacking: Unpacking) -> io::Result<Self> {
        let root = Name::from_os(path.canonicalize()?);
        let outer = if path.is_dir() {
            Self::new(path)?
        } else {
            let (layers, role) = ([open_tar(path)?], tar::Role::Archive);
            Self::of_layers(root.clone(), &layers, role, unpacking, Default::default())?
        };
        let Some(manifests) = outer.manifests()? else {
            return Ok(outer);
        };
        let (manifest, config) = outer.choose(manifests, arch)?;
        let layers = manifest.layers.iter().map(|layer| outer.open_part(layer));
        let layers = layers.collect::<io::Result<Vec<_>>>()?;
        let mut container = config.config.unwrap_or_default();
        container.user.get_or_insert_default();
        container.arch = config.architecture.parse().ok();
        Self::of_layers(root, &layers, tar::Role::Layer, unpacking, container)
    }

    fn of_layers(
        root: Name,
        layers: &[Arc<dyn Source>],
        role: tar::Role,
        unpacking: Unpacking,
        container: ContainerConfig,
    ) -> io::Result<Self> {
        let size_budget = SizeBudget::for_archive(layers.iter().map(|layer| layer.len()).sum());
        let mut index = Index::new(unpacking, Arc::default(), size_budget);
        index.is_root = true;
        for (number, layer) in (1..).zip(layers) {
            tar::read(&mut index, layer.clone(), role).map_err(|error| {
                match (role, error.kind()) {
                    (_, io::ErrorKind::Unsupported) => {
                        io::Error::other("its compressed content is not a tar archive")
                    }
                    (tar::Role::Layer, _) => io::Error::other(format!("layer {number}: {error}")),
                    _ => error,
                }
            })?;
        }
        let archive = Archive {
            source: Arc::new(Vec::new()),
            index,
        };
        Ok(Self {
            container: Some(container),
            ..Self::with_root(root, Arc::new(archive))
        })
    }

    /// Whether the archive mounted at `top` is a container image, whose layers cannot be checked
    /// separately.
    pub fn holds_image(&self, top: &Name) -> bool {
        let manifest = self.read_if_small(&top.join("manifest.json"), MAX_DESCRIPTION_SIZE);
        self.entry(&top.join("oci-layout")).is_ok()
            || manifest.is_some_and(|text| {
                serde_json::from_slice::<Vec<Manifest>>(&text).is_ok_and(|list| !list.is_empty())
            })
    }

    fn open_part(&self, path: &str) -> io::Result<Arc<dyn Source>> {
        match self.file(&Name::from("/").join(path), Case::Exact) {
            Some(file) => self.open(&file),
            None => Err(io::Error::other(format!(
                "it does not contain {}",
                Name::from(path)
            ))),
        }
    }

    fn json<T: DeserializeOwned>(&self, path: &str) -> io::Result<T> {
        let text = self.open_part(path)?.head(MAX_DESCRIPTION_SIZE)?;
        serde_json::from_slice(&text).map_err(|error| {
            io::Error::other(format!("its {} is damaged: {error}", Name::from(path)))
        })
    }

    /// The manifests of all images in the archive. `None` for a plain tar of a root.
    fn manifests(&self) -> io::Result<Option<Vec<Manifest>>> {
        let has = |path: &str| self.entry(&path.into()).is_ok();
        // A root file system may have an unrelated `manifest.json`.
        let is_root_file_system = ["/usr", "/bin", "/lib", "/etc"].into_iter().any(has);
        let (is_docker_save, is_oci_layout) = (
            has("/manifest.json") && !is_root_file_system,
            has("/oci-layout"),
        );
        if !is_docker_save && !is_oci_layout {
            return Ok(None);
        }
        // Where there are both, `manifest.json` may list only one of the platforms.
        let (mut manifests, mut pending) = (Vec::new(), Vec::new());
        if is_docker_save {
            manifests = self.json("manifest.json")?;
        }
        if is_oci_layout && (!is_docker_save || has("/index.json")) {
            pending.push("index.json".to_owned());
        }
        for _ in 0..MAX_DESCRIPTIONS {
            let Some(path) = pending.pop() else { break };
            let description: Description = self.json(&path)?;
            // An index lists every platform, though only one may have been saved.
            let listed = description.manifests.iter().map(Blob::path);
            pending.extend(listed.filter(|path| self.open_part(path).is_ok()));
            manifests.extend(description.config.map(|config| Manifest {
                config: config.path(),
                layers: description.layers.iter().map(Blob::path).collect(),
            }));
        }
        Ok(Some(manifests))
    }

    /// Selects the one Linux image for the `wanted` architecture, or else for this machine's.
    fn choose(
        &self,
        mut manifests: Vec<Manifest>,
        wanted: Option<Arch>,
    ) -> io::Result<(Manifest, Config)> {
        // One image may be listed under several tags.
        manifests.sort_by(|a, b| a.config.cmp(&b.config));
        manifests.dedup_by(|a, b| a.config == b.config);
        // A layout may have only the manifest of a platform that was not pulled.
        let has_all_parts = |manifest: &Manifest| {
            let mut parts = manifest.layers.iter().chain([&manifest.config]);
            parts.all(|part| self.open_part(part).is_ok())
        };
        if manifests.iter().any(has_all_parts) {
            manifests.retain(has_all_parts);
        }
        let mut images = Vec::new();
        for manifest in manifests.into_iter().take(MAX_DESCRIPTIONS) {
            images.push((self.json::<Config>(&manifest.config)?, manifest));
        }
        // Attestations are listed as images for the system "unknown".
        images.retain(|(config, _)| ["linux", ""].contains(&&*config.os));
        let names = images.iter().map(|(config, _)| &config.architecture);
        let names = Name::new(bstr::join(", ", names));
        let arch = match wanted {
            None if images.len() > 1 => std::env::consts::ARCH.parse().ok(),
            _ => wanted,
        };
        images.retain(|(config, _)| {
            arch.is_none_or(|arch| config.architecture.parse() == Ok(arch.family()))
        });
        Err(io::Error::other(match images.pop() {
            Some((config, manifest)) if images.is_empty() => return Ok((manifest, config)),
            Some(_) => "it contains several container images; save just one".into(),
            None if names.is_empty() => "it contains no Linux image".into(),
            None => format!("it has images only for {names}; choose one with --arch"),
        }))
    }
}
