//! Which installed package a file came from, by the records of its package manager.

use std::process::{Command, Stdio};

use bstr::ByteSlice;
use foldhash::HashMap;
use rayon::prelude::*;

use super::distribution;
use crate::model::Name;
use crate::vfs::Target;

const MAX_RECORD_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub struct SystemPackage {
    /// As a package URL names the manager.
    pub kind: &'static str,
    /// The distribution, where the manager serves several.
    pub vendor: Option<String>,
    pub name: String,
    pub version: String,
    /// The files and directories in which it may have its licenses.
    pub license_places: Vec<Name>,
}

type Found = Vec<(Name, SystemPackage)>;

struct Records<'a> {
    target: &'a Target,
    vendor: Option<String>,
    /// The files, by each path under which a manager may list them, without the first slash.
    wanted: HashMap<Name, &'a Name>,
}

/// Whether the lists of dpkg, apk or pacman have a real path.
pub fn is_listed(target: &Target, file: &Name) -> bool {
    !Records::about(target, &[file]).in_lists().is_empty()
}

/// For those of the real paths `files` that a manager knows.
pub fn packages_of(target: &Target, files: &[&Name]) -> HashMap<Name, SystemPackage> {
    let records = Records::about(target, files);
    let mut packages = HashMap::from_iter(records.in_lists());
    let rest: Found = (files
        .par_iter()
        .filter(|file| !packages.contains_key(**file)))
    .filter_map(|&file| {
        Some((
            file.clone(),
            homebrew(file)
                .or_else(|| records.conda(file))
                .or_else(|| records.rpm(file))?,
        ))
    })
    .collect();
    packages.extend(rest);
    packages
}

fn package(
    kind: &'static str,
    vendor: Option<String>,
    name: &[u8],
    version: &[u8],
    license_places: Vec<Name>,
) -> SystemPackage {
    SystemPackage {
        kind,
        vendor,
        name: name.to_str_lossy().into(),
        version: version.to_str_lossy().into(),
        license_places,
    }
}

fn field<'t>(record: &'t [u8], start: &str) -> Option<&'t [u8]> {
    record
        .lines()
        .find_map(|line| line.strip_prefix(start.as_bytes()))
}

fn homebrew(file: &Name) -> Option<SystemPackage> {
    let (prefix, rest) = file.split_once_str("/Cellar/")?;
    let mut parts = rest.split_str("/");
    let (name, version) = (parts.next()?, parts.next()?);
    let keg = Name::concat(&[prefix, b"/Cellar/", name, b"/", version]);
    Some(package("brew", None, name, version, vec![keg]))
}

fn usual_licenses(package: &[u8]) -> Name {
    Name::from("/usr/share/licenses").join(package)
}

impl<'a> Records<'a> {
    fn about(target: &'a Target, files: &[&'a Name]) -> Self {
        let mut wanted = HashMap::default();
        for &file in files {
            // Where /lib is a link into /usr, packages still list their files under /lib.
            let spellings = std::iter::once(&**file).chain(file.after("/usr"));
            wanted.extend(spellings.filter_map(|path| Some((Name::new(path.get(1..)?), file))));
        }
        Self {
            target,
            vendor: distribution::id(target),
            wanted,
        }
    }

    fn in_lists(&self) -> Found {
        [self.dpkg(), self.apk(), self.pacman()].concat()
    }

    fn read(&self, path: &Name) -> Vec<u8> {
        self.target
            .read_if_small(path, MAX_RECORD_BYTES)
            .unwrap_or_default()
    }

    fn listed_in(&self, list: &Name) -> Vec<Name> {
        let text = self.read(list);
        let paths = text
            .lines()
            .map(|line| line.strip_prefix(b"/").unwrap_or(line));
        paths
            .filter_map(|path| self.wanted.get(path))
            .map(|&file| file.clone())
            .collect()
    }

    /// Each package has a list called `NAME.list` or `NAME:ARCH.list`.
    fn dpkg(&self) -> Found {
        let status = self.read(&"/var/lib/dpkg/status".into());
        let of_list = |list: &Name| {
            let leaf = list.leaf();
            let name = leaf.strip_suffix(b".list")?.split_str(":").next()?;
            let files = Some(self.listed_in(list)).filter(|files| !files.is_empty())?;
            let record = status
                .split_str("\n\n")
                .find(|record| field(record, "Package: ") == Some(name));
            let version = record.and_then(|record| field(record, "Version: "));
            let package = package(
                "deb",
                self.vendor.clone(),
                name,
                version.unwrap_or_default(),
                vec![Name::from("/usr/share/doc").join(name)],
            );
            Some(files.into_iter().map(move |file| (file, package.clone())))
        };
        let lists = self.target.paths_in(&"/var/lib/dpkg/info".into());
        lists
            .par_iter()
            .filter_map(of_list)
            .flatten_iter()
            .collect()
    }

    /// apk names a directory after `F:`, and then each file in it after `R:`.
    fn apk(&self) -> Found {
        let mut found = Vec::new();
        for record in self.read(&"/lib/apk/db/installed".into()).split_str("\n\n") {
            let mut dir: &[u8] = b"";
            for line in record.lines() {
                dir = line.strip_prefix(b"F:").unwrap_or(dir);
                if let Some(leaf) = line.strip_prefix(b"R:")
                    && let Some(&file) = self.wanted.get(&[dir, b"/", leaf].concat()[..])
                {
                    let [name, version] =
                        ["P:", "V:"].map(|start| field(record, start).unwrap_or_default());
                    // They come in the -doc package of the one that it was split from.
                    let licenses = usual_licenses(field(record, "o:").unwrap_or(name));
                    found.push((
                        file.clone(),
                        package("apk", self.vendor.clone(), name, version, vec![licenses]),
                    ));
                }
            }
        }
        found
    }

    /// Each package has a directory called `NAME-VERSION-RELEASE`.
    fn pacman(&self) -> Found {
        let mut found = Vec::new();
        for dir in self.target.paths_in(&"/var/lib/pacman/local".into()) {
            let leaf = dir.leaf();
            let dash = leaf.rfind_iter("-").take(2).last().unwrap_or_default();
            let package = package(
                "alpm",
                self.vendor.clone(),
                &leaf[..dash],
                &leaf[dash + 1..],
                vec![usual_licenses(&leaf[..dash])],
            );
            found.extend(
                self.listed_in(&dir.join("files"))
                    .into_iter()
                    .map(|file| (file, package.clone())),
            );
        }
        found
    }

    fn conda(&self, file: &Name) -> Option<SystemPackage> {
        let prefix = file
            .ancestors()
            .find(|dir| self.target.dir(&dir.join("conda-meta")).is_some())?;
        let path = file.relative_to(&prefix).to_text();
        self.target
            .paths_in(&prefix.join("conda-meta"))
            .iter()
            .find_map(|record| {
                // Parsing every record would take far longer.
                let text =
                    Some(self.read(record)).filter(|text| text.contains_str(&*file.leaf()))?;
                let record: serde_json::Value = serde_json::from_slice(&text).ok()?;
                record["files"]
                    .as_array()?
                    .iter()
                    .find(|listed| **listed == *path)?;
                // They stay in the cache from which the package was installed.
                let cached = record["extracted_package_dir"]
                    .as_str()
                    .or(record["link"]["source"].as_str());
                let info = cached.map(|cached| Name::from(cached).join("info"));
                let licenses = info
                    .into_iter()
                    .flat_map(|info| [info.join("licenses"), info]);
                Some(package(
                    "conda",
                    None,
                    record["name"].as_str()?.as_bytes(),
                    record["version"].as_str()?.as_bytes(),
                    licenses.collect(),
                ))
            })
    }

    /// RPM keeps its records in one of three kinds of database, so the machine's own `rpm` is asked.
    fn rpm(&self, file: &Name) -> Option<SystemPackage> {
        if !self.target.is_this_machine() {
            return None;
        }
        let mut query = Command::new("rpm");
        query
            .args([
                "--query",
                "--queryformat",
                "%{NAME} %{VERSION}-%{RELEASE}\\n[%{FILEFLAGS:fflags} %{FILENAMES}\\n]",
                "--file",
            ])
            .arg(file.as_path());
        let answer = query
            .stdin(Stdio::null())
            .output()
            .ok()
            .filter(|answer| answer.status.success())?;
        let mut lines = answer
            .stdout
            .lines()
            .filter_map(|line| line.split_once_str(" "));
        let (name, version) = lines.next()?;
        // Older packages mark their licenses as documents.
        let licenses = lines
            .filter(|(flags, _)| flags.contains(&b'l') || flags.contains(&b'd'))
            .map(|(_, path)| Name::new(path));
        Some(package(
            "rpm",
            self.vendor.clone(),
            name,
            version,
            licenses.collect(),
        ))
    }
}
