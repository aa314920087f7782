//! Opens a container image as the target's root. Three forms are accepted: the output of
//! `docker save`, an OCI image layout, and a plain tar of a root file system (`docker export`).
//!
//! The outer archive is opened first. It has a *manifest* for each image, which names the image's
//! configuration file and its layers (tar files). One image is chosen, and its layers are indexed
//! on top of each other.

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
const MAX_JSON_SIZE: u64 = 4 << 20;
const MAX_JSON_FILES: usize = 1_000;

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
    let kind = identify_archive(b"", &source.head(512)?);
    let is_other_format = matches!(kind, Some(ArchiveKind::Zip | ArchiveKind::Deb));
    if is_other_format || !kind.is_some_and(can_be_opened) {
        let why = "it is neither a directory nor a tar archive";
        return Err(io::Error::other(why));
    }
    Ok(Arc::new(source))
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
        let files = OuterArchive(&outer);
        let Some(manifests) = files.manifests()? else {
            return Ok(outer);
        };
        let (manifest, config) = choose_image(files.images(manifests)?, arch)?;
        let layers = manifest.layers.iter().map(|layer| files.open(layer));
        let layers = layers.collect::<io::Result<Vec<_>>>()?;
        let mut container = config.config.unwrap_or_default();
        // An image without `USER` runs as root, which an empty name stands for.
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
            tar::read(&mut index, layer.clone(), role).map_err(|error| match role {
                _ if error.kind() == io::ErrorKind::Unsupported => {
                    io::Error::other("its compressed content is not a tar archive")
                }
                tar::Role::Layer => io::Error::other(format!("layer {number}: {error}")),
                _ => error,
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
    pub fn is_image_archive(&self, top: &Name) -> bool {
        let manifest = self.read_if_small(&top.join("manifest.json"), MAX_JSON_SIZE);
        let images = serde_json::from_slice::<Vec<Manifest>>(&manifest.unwrap_or_default());
        self.entry(&top.join("oci-layout")).is_ok() || images.is_ok_and(|list| !list.is_empty())
    }
}

/// The tar file or directory that the images were saved to.
struct OuterArchive<'a>(&'a Target);

impl OuterArchive<'_> {
    fn open(&self, path: &str) -> io::Result<Arc<dyn Source>> {
        let Some(file) = self.0.file(&Name::from("/").join(path), Case::Exact) else {
            let why = format!("it does not contain {}", Name::from(path));
            return Err(io::Error::other(why));
        };
        self.0.open(&file)
    }

    fn read_json<T: DeserializeOwned>(&self, path: &str) -> io::Result<T> {
        let text = self.open(path)?.head(MAX_JSON_SIZE)?;
        serde_json::from_slice(&text).map_err(|error| {
            io::Error::other(format!("its {} is damaged: {error}", Name::from(path)))
        })
    }

    /// The manifests of all images in the archive. `None` for a plain tar of a root.
    fn manifests(&self) -> io::Result<Option<Vec<Manifest>>> {
        let has = |path: &str| self.0.entry(&path.into()).is_ok();
        // A root file system may have an unrelated `manifest.json`.
        let is_root_file_system = ["/usr", "/bin", "/lib", "/etc"].into_iter().any(has);
        let is_docker_save = has("/manifest.json") && !is_root_file_system;
        let is_oci_layout = has("/oci-layout");
        if !is_docker_save && !is_oci_layout {
            return Ok(None);
        }
        // Where there are both, `manifest.json` may list only one of the platforms.
        let (mut manifests, mut pending) = (Vec::new(), Vec::new());
        if is_docker_save {
            manifests = self.read_json("manifest.json")?;
        }
        if is_oci_layout && (!is_docker_save || has("/index.json")) {
            pending.push("index.json".to_owned());
        }
        for _ in 0..MAX_JSON_FILES {
            let Some(path) = pending.pop() else { break };
            let description: Description = self.read_json(&path)?;
            // An index lists every platform, though only one may have been saved.
            let listed = description.manifests.iter().map(Blob::path);
            pending.extend(listed.filter(|path| self.open(path).is_ok()));
            manifests.extend(description.config.map(|config| Manifest {
                config: config.path(),
                layers: description.layers.iter().map(Blob::path).collect(),
            }));
        }
        Ok(Some(manifests))
    }

    /// The distinct Linux images among `manifests`, each with its configuration.
    fn images(&self, mut manifests: Vec<Manifest>) -> io::Result<Vec<(Manifest, Config)>> {
        // One image may be listed under several tags.
        manifests.sort_by(|a, b| a.config.cmp(&b.config));
        manifests.dedup_by(|a, b| a.config == b.config);
        // A layout may have only the manifest of a platform that was not pulled.
        let is_complete = |manifest: &Manifest| {
            let mut parts = manifest.layers.iter().chain([&manifest.config]);
            parts.all(|part| self.open(part).is_ok())
        };
        if manifests.iter().any(is_complete) {
            manifests.retain(is_complete);
        }
        let mut images = Vec::new();
        for manifest in manifests.into_iter().take(MAX_JSON_FILES) {
            let config: Config = self.read_json(&manifest.config)?;
            // Attestations are listed as images for the system "unknown".
            if config.os == "linux" || config.os.is_empty() {
                images.push((manifest, config));
            }
        }
        Ok(images)
    }
}

/// Selects the one image for `arch`. Among several, the default is this machine's architecture.
fn choose_image(
    mut images: Vec<(Manifest, Config)>,
    mut arch: Option<Arch>,
) -> io::Result<(Manifest, Config)> {
    let available = images.iter().map(|(_, config)| &config.architecture);
    let available = Name::new(bstr::join(", ", available));
    if arch.is_none() && images.len() > 1 {
        arch = std::env::consts::ARCH.parse().ok();
    }
    if let Some(arch) = arch {
        images.retain(|(_, config)| config.architecture.parse() == Ok(arch.family()));
    }
    let why = match images.len() {
        1 => return Ok(images.remove(0)),
        0 if available.is_empty() => "it contains no Linux image".into(),
        0 => format!("it has images only for {available}; choose one with --arch"),
        _ => "it contains several container images; save just one".into(),
    };
    Err(io::Error::other(why))
}
