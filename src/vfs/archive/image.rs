//! A container image as a root: what `docker save` writes, an OCI layout, or a root that is simply packed.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::index::Index;
use super::{Allowance, Archive, Unpacking, can_be_opened, identify_archive, tar};
use crate::model::{Arch, ArchiveKind, Name};
use crate::vfs::{Case, FileSource, Source, Target};

const MAX_DESCRIPTION_SIZE: u64 = 4 << 20;
const MAX_DESCRIPTIONS: usize = 1_000;

/// How an image starts its processes.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Launch {
    /// Each is `KEY=VALUE`.
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    /// `None` for a root that is simply packed, which may be started as anybody.
    pub user: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    #[serde(skip)]
    pub arch: Option<Arch>,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    architecture: String,
    #[serde(default)]
    os: String,
    config: Option<Launch>,
}

/// An entry of Docker's `manifest.json`. Paths count from the archive's top.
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
    fn path(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }
}

/// Whether a path of this machine is to be read as an image, and not as a root directory.
pub fn is_image(path: &Path) -> bool {
    path.is_file() || path.join("oci-layout").is_file() && path.join("index.json").is_file()
}

impl Target {
    /// `arch` chooses among the platforms of an image that has several.
    pub fn of_image(path: &Path, arch: Option<Arch>, unpacking: Unpacking) -> io::Result<Self> {
        let root = Name::from_os(path.canonicalize()?);
        let stored = match path.is_dir() {
            true => Self::new(path)?,
            false => {
                let file = std::fs::File::open(path)?;
                let source: Arc<dyn Source> = Arc::new(FileSource {
                    len: file.metadata()?.len(),
                    file,
                });
                let kind = identify_archive(b"", &source.head(512)?);
                if !kind.is_some_and(|kind| {
                    can_be_opened(kind) && ![ArchiveKind::Zip, ArchiveKind::Deb].contains(&kind)
                }) {
                    return Err(io::Error::other(
                        "it is neither a directory nor a tar archive",
                    ));
                }
                Self::of_layers(
                    root.clone(),
                    &[source],
                    tar::Role::Archive,
                    unpacking,
                    Launch::default(),
                )?
            }
        };
        let Some(manifests) = stored.manifests()? else {
            return Ok(stored);
        };
        let (manifest, config) = stored.choose(manifests, arch)?;
        let layers = manifest
            .layers
            .iter()
            .map(|layer| stored.open_part(layer))
            .collect::<io::Result<Vec<_>>>()?;
        let mut launch = config.config.unwrap_or_default();
        launch.user.get_or_insert_default();
        launch.arch = config.architecture.parse().ok();
        Self::of_layers(root, &layers, tar::Role::Layer, unpacking, launch)
    }

    fn of_layers(
        root: Name,
        layers: &[Arc<dyn Source>],
        role: tar::Role,
        unpacking: Unpacking,
        launch: Launch,
    ) -> io::Result<Self> {
        let allowance = Allowance::for_archive(layers.iter().map(|layer| layer.len()).sum());
        let mut index = Index::new(unpacking, Arc::default(), allowance);
        index.is_root = true;
        for (number, layer) in (1..).zip(layers) {
            tar::read(&mut index, layer.clone(), role).map_err(|error| {
                match (role, error.kind()) {
                    (_, io::ErrorKind::Unsupported) => {
                        io::Error::other("what is compressed in it is no tar archive")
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
            launch: Some(launch),
            ..Self::of_tree(root, Arc::new(archive))
        })
    }

    /// Whether the archive that is mounted at `top` holds an image's layers, which mean nothing one by one.
    pub fn holds_image(&self, top: &Name) -> bool {
        let manifest = self.read_if_small(&top.join("manifest.json"), MAX_DESCRIPTION_SIZE);
        self.entry(&top.join("oci-layout")).is_ok()
            || manifest.is_some_and(|text| {
                serde_json::from_slice::<Vec<Manifest>>(&text).is_ok_and(|list| !list.is_empty())
            })
    }

    fn open_part(&self, path: &str) -> io::Result<Arc<dyn Source>> {
        let file = self.file(&Name::from("/").join(path), Case::Exact);
        self.open(&file.ok_or_else(|| io::Error::other(format!("it lacks {}", Name::from(path))))?)
    }

    fn json<T: DeserializeOwned>(&self, path: &str) -> io::Result<T> {
        let text = self.open_part(path)?.head(MAX_DESCRIPTION_SIZE)?;
        serde_json::from_slice(&text).map_err(|error| {
            io::Error::other(format!("its {} is damaged: {error}", Name::from(path)))
        })
    }

    /// `None` for a root that is simply packed.
    fn manifests(&self) -> io::Result<Option<Vec<Manifest>>> {
        let has = |path: &str| self.entry(&path.into()).is_ok();
        // A root may have a `manifest.json` of its own.
        let is_root = ["/usr", "/bin", "/lib", "/etc"].into_iter().any(has);
        let (is_saved, is_layout) = (has("/manifest.json") && !is_root, has("/oci-layout"));
        if !is_saved && !is_layout {
            return Ok(None);
        }
        // Where there are both, `manifest.json` may list only one of the platforms.
        let (mut manifests, mut pending) = (Vec::new(), Vec::new());
        if is_saved {
            manifests = self.json("manifest.json")?;
        }
        if is_layout && (!is_saved || has("/index.json")) {
            pending.push("index.json".to_owned());
        }
        for _ in 0..MAX_DESCRIPTIONS {
            let Some(path) = pending.pop() else { break };
            let Description {
                manifests: listed,
                config,
                layers,
            } = self.json(&path)?;
            // An index lists every platform, though only one may have been saved.
            pending.extend(
                listed
                    .iter()
                    .map(Blob::path)
                    .filter(|path| self.open_part(path).is_ok()),
            );
            manifests.extend(config.map(|config| Manifest {
                config: config.path(),
                layers: layers.iter().map(Blob::path).collect(),
            }));
        }
        Ok(Some(manifests))
    }

    fn choose(
        &self,
        mut manifests: Vec<Manifest>,
        wanted: Option<Arch>,
    ) -> io::Result<(Manifest, Config)> {
        // One image may be listed under several tags.
        manifests.sort_by(|a, b| a.config.cmp(&b.config));
        manifests.dedup_by(|a, b| a.config == b.config);
        // A layout may have only the manifest of a platform that was not pulled.
        let is_whole = |manifest: &Manifest| {
            manifest
                .layers
                .iter()
                .chain([&manifest.config])
                .all(|part| self.open_part(part).is_ok())
        };
        if manifests.iter().any(is_whole) {
            manifests.retain(is_whole);
        }
        let with_config =
            |manifest: Manifest| Ok((self.json::<Config>(&manifest.config)?, manifest));
        let mut images = manifests
            .into_iter()
            .take(MAX_DESCRIPTIONS)
            .map(with_config)
            .collect::<io::Result<Vec<_>>>()?;
        // Attestations are listed as images for the system "unknown".
        images.retain(|(config, _)| ["linux", ""].contains(&&*config.os));
        let names: Vec<&str> = images
            .iter()
            .map(|(config, _)| &*config.architecture)
            .collect();
        let names = Name::new(names.join(", "));
        let arch = wanted.or_else(|| {
            std::env::consts::ARCH
                .parse()
                .ok()
                .filter(|_| images.len() > 1)
        });
        images.retain(|(config, _)| {
            arch.is_none_or(|arch| config.architecture.parse() == Ok(arch.family()))
        });
        match images.pop() {
            Some((config, manifest)) if images.is_empty() => Ok((manifest, config)),
            Some(_) => Err(io::Error::other(
                "it holds several images; save one by itself",
            )),
            None if names.is_empty() => Err(io::Error::other("it holds no image for Linux")),
            None => Err(io::Error::other(format!(
                "it has images only for {names}; --arch chooses one"
            ))),
        }
    }
}
