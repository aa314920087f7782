//! Builds the [`Inventory`]: the binaries, packages and symlinks in the paths given to a command.
//!
//! Directories are scanned recursively. An archive is mounted so that it looks like a directory,
//! and is then scanned too, within limits on nesting and size. A *tree* is a directory that the
//! user named, or a mounted archive.

use foldhash::HashSet;

use super::listing::{ScannedEntry, scan_tree};
use crate::diagnose::PathPattern;
use crate::format::{self, archive};
use crate::loader::{Machine, Subject};
use crate::model::{ArchiveKind, FileType, Kind, Name, Unreadable};
use crate::package::sealable::{SIGNATURE_DIR, lost_executable};
use crate::package::{self, declared, npm};
use crate::vfs::{Case, Entry, Resolved, can_be_opened, identify_archive};

/// The maximum depth of archives inside archives.
const MAX_NESTING: usize = 4;
/// Limits on all nested archives together, since each may have to be extracted to a temporary file.
const MAX_INNER_ARCHIVES: usize = 10_000;
const MAX_INNER_BYTES: u64 = 4 << 30;

/// A callback that receives the number of files processed since its last call.
pub type Progress<'a> = &'a (dyn Fn(usize) + Sync);

/// Which archives to open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Archives {
    None,
    /// Only zip files that the user named.
    Named,
    /// Also those found while scanning, unless they are just data in a package.
    All,
}

/// What was found in the paths given to a command.
#[derive(Clone, Default)]
pub struct Inventory {
    /// Sorted by path.
    pub binaries: Vec<Subject>,
    /// The real paths of the directories that the user named, and of the mounted archives.
    pub trees: Vec<Name>,
    /// The real paths of the files that the user named individually.
    pub named: HashSet<Name>,
    /// The mounted archives.
    pub archives: Vec<Name>,
    /// The `.dist-info` directories.
    pub metadata_dirs: Vec<Name>,
    /// The manifests of Debian, conda and npm packages that are not installed.
    pub manifests: Vec<Name>,
    /// The package directories in `node_modules`.
    pub npm_packages: Vec<Name>,
    pub conda_prefixes: Vec<Name>,
    /// The directories that contain a `_CodeSignature`.
    pub sealed: Vec<Name>,
    pub unreadable: Vec<(Name, Unreadable)>,
    /// The archives that should have been opened but could not be.
    pub unopened: Vec<Unopened>,
    /// The symlinks in the trees.
    pub links: Vec<Name>,
    /// The archives that were left closed on purpose, because the command modifies files.
    pub closed: Vec<Name>,
    /// Windows binaries, and those that `other_platforms.rs` dropped.
    pub for_other_platforms: Vec<Name>,
    /// The patterns of paths to skip.
    ignore: Vec<PathPattern>,
    /// How many paths were skipped.
    pub ignored: usize,
    /// The number and total size of the nested archives so far.
    inner_archives: usize,
    inner_bytes: u64,
}

/// An archive that may contain binaries but could not be opened.
#[derive(Clone)]
pub struct Unopened {
    pub path: Name,
    pub why: Unreadable,
    /// Failing to open it is an error, because it is a wheel or is inside an archive that the user
    /// named.
    pub is_required: bool,
}

/// The settings for scanning one command-line argument.
struct ScanOptions<'a> {
    archives: Archives,
    progress: Progress<'a>,
    starts_in_archive: bool,
}

impl Inventory {
    pub fn ignoring(ignore: Vec<PathPattern>) -> Self {
        Self {
            ignore,
            ..Self::default()
        }
    }

    /// The real paths of the binaries.
    pub fn paths(&self) -> impl Iterator<Item = &Name> {
        self.binaries.iter().map(|binary| &binary.file.path)
    }

    /// Adds the file, directory or archive at an absolute path. Call [`Self::sort_and_dedup`] after
    /// the last one.
    pub fn add(
        &mut self,
        machine: &mut Machine,
        path: &Name,
        archives: Archives,
        progress: Progress,
    ) -> Result<(), Unreadable> {
        let found = machine.target.lookup(path, Case::Ignore)?;
        if self.ignores(path) || self.ignores(&found.path) {
            self.ignored += 1;
            return Ok(());
        }
        let archive = archive_kind(machine, &found);
        if let Some(kind) = archive {
            let may_open = match archives {
                Archives::None => false,
                Archives::Named => kind == ArchiveKind::Zip,
                Archives::All => can_be_opened(kind),
            };
            if !may_open {
                return Err(Unreadable::Archive(kind));
            }
            mount(machine, &found.path, kind)?;
            self.archives.push(found.path.clone());
        } else if found.entry != Entry::Dir {
            return self.add_file(machine, path, found);
        }
        self.trees.push(found.path.clone());
        let count_before = self.binaries.len();
        let options = ScanOptions {
            archives,
            progress,
            starts_in_archive: archive.is_some(),
        };
        let nesting = usize::from(options.starts_in_archive);
        self.scan(machine, &options, &found.path, nesting);
        // The lookup ignored letter case as macOS does, which is wrong if the tree has ELF files.
        let mut added = self.binaries[count_before..].iter();
        if let Some(why) = found.misspelling()
            && added.any(|file| file.loader().constants().letter_case == Case::Exact)
        {
            self.binaries.truncate(count_before);
            return Err(why);
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        machine: &Machine,
        path: &Name,
        found: Resolved,
    ) -> Result<(), Unreadable> {
        // Skip object files and static archives, which a shell pattern like `lib/*` also matches.
        match machine.subject(path) {
            Ok(subject) if !matches!(subject.binary.kind(), Kind::Other(_)) => {
                self.binaries.push(subject)
            }
            Ok(_) | Err(Unreadable::Other(FileType::StaticArchive)) => {}
            Err(why) => return Err(why),
        }
        self.named.insert(found.path);
        Ok(())
    }

    /// Scans `top`, which is inside `nesting` archives, and then the archives found there.
    fn scan(&mut self, machine: &mut Machine, options: &ScanOptions, top: &Name, nesting: usize) {
        let mut archives = Vec::new();
        if npm::is_installed_package(top) {
            self.npm_packages.push(top.clone());
        }
        scan_tree(machine, top, options.progress, |item| {
            if let ScannedEntry::Dir(dir) = &item {
                let lost = self.lost_executable_of(machine, dir);
                self.unreadable.extend(lost);
            }
            match item {
                _ if self.ignores(item.path()) => self.ignored += 1,
                ScannedEntry::Dir(dir) => return self.add_dir(machine, &dir).then_some(dir),
                ScannedEntry::Windows(path) => self.for_other_platforms.push(path),
                ScannedEntry::Binary(subject) => self.binaries.push(subject),
                ScannedEntry::Link(link) => self.links.push(link),
                ScannedEntry::Unreadable(path, why) => self.unreadable.push((path, why)),
                ScannedEntry::Archive(path, kind) => archives.push((path, kind)),
            }
            None
        });
        archives.retain(|(path, kind)| !self.is_data(machine, top, path, *kind));
        for (path, kind) in archives {
            if options.archives == Archives::All {
                self.scan_archive(machine, options, path, kind, nesting);
            } else {
                self.closed.push(path);
            }
        }
    }

    /// Records a directory that marks a package or a sealed bundle. Returns whether to scan it.
    fn add_dir(&mut self, machine: &Machine, dir: &Name) -> bool {
        if package::wheel::is_metadata_dir(dir) {
            self.metadata_dirs.push(dir.clone());
            return false;
        }
        if dir.leaf() == "conda-meta" {
            self.conda_prefixes.push(dir.parent());
            return false;
        }
        if dir.leaf() == SIGNATURE_DIR {
            self.sealed.push(dir.parent());
        } else if let Some(manifest) = declared::manifest_in(&machine.target, dir) {
            // A conda package's `info` directory, which has its tests, is not installed.
            let is_conda_info = declared::is_conda_info(&manifest);
            self.manifests.push(manifest);
            if is_conda_info {
                return false;
            }
        }
        if npm::is_installed_package(dir) {
            self.npm_packages.push(dir.clone());
        }
        true
    }

    /// If `dir` marks a bundle whose executable is missing or empty, returns that executable. An
    /// app is marked by its `Contents`, and any other bundle by its `_CodeSignature`.
    fn lost_executable_of(&self, machine: &Machine, dir: &Name) -> Option<(Name, Unreadable)> {
        let sealed_dir = if dir.ends_with(b".app/Contents") {
            dir.clone()
        } else if dir.leaf() == SIGNATURE_DIR && !dir.parent().ends_with(b".app/Contents") {
            dir.parent()
        } else {
            return None;
        };
        // The executables of the system's own frameworks are in the dyld shared cache.
        lost_executable(&machine.target, &sealed_dir)
            .filter(|(path, _)| !path.is_under("/System") && !self.ignores(path))
    }

    fn ignores(&self, path: &Name) -> bool {
        self.ignore.iter().any(|pattern| pattern.matches(path))
    }

    /// Whether an archive is a package's resource or a compressed data file, and so needs no check.
    fn is_data(&self, machine: &Machine, top: &Name, path: &Name, kind: ArchiveKind) -> bool {
        let target = &machine.target;
        if package::is_data_archive(target, top, &self.metadata_dirs, path) {
            return true;
        }
        let file = target.file(path, Case::Exact);
        let source = file.and_then(|file| target.open(&file).ok());
        source.is_some_and(|source| archive::is_compressed_data(kind, &path.leaf(), source))
    }

    /// Mounts and scans an archive that a scan has found.
    fn scan_archive(
        &mut self,
        machine: &mut Machine,
        options: &ScanOptions,
        path: Name,
        kind: ArchiveKind,
        nesting: usize,
    ) {
        let allowed = self.check_limits(machine, &path, kind, nesting);
        if let Err(why) = allowed.and_then(|()| mount(machine, &path, kind)) {
            let is_required = options.starts_in_archive || package::is_packed(&path);
            self.unopened.push(Unopened {
                path,
                why,
                is_required,
            });
            return;
        }
        let before = self.item_count();
        self.scan(machine, options, &path, nesting + 1);
        if self.item_count() == before && !package::is_packed(&path) {
            // Most jars and documents contain no binary, and each mount keeps a file open.
            machine.target.unmount(&path);
            self.metadata_dirs.retain(|info| !info.is_under(&path));
            self.manifests.retain(|dir| !dir.is_under(&path));
            self.sealed.retain(|sealed_dir| !sealed_dir.is_under(&path));
        } else {
            self.archives.push(path.clone());
            self.trees.push(path);
        }
    }

    /// A total that grows whenever a scan finds something to check or report.
    fn item_count(&self) -> usize {
        self.binaries.len() + self.unreadable.len() + self.unopened.len() + self.trees.len()
    }

    /// Counts an archive toward the limits. Fails if it exceeds one, or has an unsupported format.
    fn check_limits(
        &mut self,
        machine: &Machine,
        path: &Name,
        kind: ArchiveKind,
        nesting: usize,
    ) -> Result<(), Unreadable> {
        if !can_be_opened(kind) {
            return Err(Unreadable::Archive(kind));
        }
        if nesting >= MAX_NESTING {
            let limit = format!("it is nested inside {MAX_NESTING} other archives");
            return Err(Unreadable::TooLarge(limit));
        }
        if nesting > 0 {
            self.inner_archives += 1;
            let file = machine.target.file(path, Case::Exact);
            self.inner_bytes += file.map_or(0, |file| file.id.len);
            if self.inner_archives > MAX_INNER_ARCHIVES || self.inner_bytes > MAX_INNER_BYTES {
                let limit =
                    format!("nested archives are limited to {MAX_INNER_ARCHIVES} files and 4 GiB");
                return Err(Unreadable::TooLarge(limit));
            }
        }
        Ok(())
    }

    /// Sorts the binaries and symlinks, and removes duplicates.
    pub fn sort_and_dedup(&mut self) {
        self.binaries.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        self.binaries.dedup_by(|a, b| a.file.path == b.file.path);
        self.links.sort();
        self.links.dedup();
    }

    /// An inventory of just these binaries. Those in `named` count as named by the user.
    pub fn of(binaries: Vec<Subject>, named: HashSet<Name>) -> Self {
        let mut inventory = Self {
            binaries,
            named,
            ..Self::default()
        };
        inventory.sort_and_dedup();
        inventory
    }

    /// An inventory of one binary that counts as named by the user.
    pub fn of_one(subject: Subject) -> Self {
        let named = HashSet::from_iter([subject.file.path.clone()]);
        Self::of(vec![subject], named)
    }
}

/// `None` if `found` is not an archive.
fn archive_kind(machine: &Machine, found: &Resolved) -> Option<ArchiveKind> {
    let start = machine.target.peek(&found.file()?.path).ok()?;
    if format::sniff(&start).is_some() {
        return None;
    }
    identify_archive(&found.path.leaf(), &start)
}

/// Makes an archive appear as a directory. Fails for a container image, which has to be the target.
fn mount(machine: &mut Machine, path: &Name, kind: ArchiveKind) -> Result<(), Unreadable> {
    let target = &mut machine.target;
    let file = target.file(path, Case::Exact);
    let file = file.ok_or(Unreadable::Other(FileType::Gone))?;
    let mounted = target.mount_archive(&file, package::unpacking_of(path));
    mounted.map_err(|error| match error.kind() {
        // It is a single compressed file, and not a tar archive.
        std::io::ErrorKind::Unsupported if kind != ArchiveKind::Zip => Unreadable::Archive(kind),
        _ => error.into(),
    })?;
    if kind != ArchiveKind::Zip && target.is_image_archive(path) {
        target.unmount(path);
        return Err(Unreadable::Archive(ArchiveKind::ContainerImage));
    }
    Ok(())
}
