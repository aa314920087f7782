//! What to tell the user to do: the command by hand, the change in the build, and the way out where no edit helps.

use super::candidates::Candidate;
use super::failure::Failure;
use super::library_name::LibraryName;
use super::nearby::Nearness;
use super::{Doctor, bazel, layout, ldconfig, list};
use crate::loader;
use crate::model::*;

/// Library stems, and the Homebrew formula that has each, where the name does not give it away.
const FORMULAE: &[(&[&str], &str)] = &[
    (&["libomp", "libiomp5"], "libomp"),
    (
        &[
            "libgfortran",
            "libquadmath",
            "libgomp",
            "libgcc_s",
            "libstdc++",
        ],
        "gcc",
    ),
    (&["libssl", "libcrypto"], "openssl"),
    (&["libintl"], "gettext"),
    (&["libicuuc", "libicui18n", "libicudata"], "icu4c"),
    (&["liblzma"], "xz"),
    (&["libjpeg"], "jpeg-turbo"),
    (&["libpng16"], "libpng"),
    (&["libpq"], "libpq"),
    (&["libiodbc"], "libiodbc"),
    (&["libodbc"], "unixodbc"),
    (&["libmysqlclient"], "mysql-client"),
    (&["libreadline"], "readline"),
    (&["libzstd"], "zstd"),
    (&["libopenblas"], "openblas"),
];

const CUDA: [&str; 13] = [
    "libcuda",
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcupti",
    "libnvrtc",
    "libnvinfer",
    "libnvonnxparser",
    "libnccl",
    "libnpp",
];

pub fn bundling(format: Format) -> Fix {
    Fix::advice(match format {
        Format::MachO => {
            "copy the library in with `dyldoc bundle`, or pass --exclude if users supply it"
        }
        Format::Elf => {
            "copy the library in and run `dyldoc fix --portable`, or pass --exclude if users supply it"
        }
    })
}

/// How to get a library that is not installed.
pub fn installing(format: Format, name: &Name) -> Fix {
    let parsed = LibraryName::parse(&name.leaf());
    let stem = &parsed.stem;
    let known = FORMULAE
        .iter()
        .find(|(stems, _)| stems.iter().any(|known| stem == known));
    let formula = layout::formula_of(name).or(known.map(|(_, formula)| Name::from(*formula)));
    if name.is_under("@loader_path") || name.is_under("@executable_path") {
        return Fix::advice("install the package again: it should ship this library");
    }
    if name.is_under("/opt/local") {
        return Fix::advice(
            "install the MacPorts port that has it, or pass the folder that holds it to --search",
        );
    }
    if CUDA.iter().any(|cuda| stem.starts_with(cuda.as_bytes())) {
        return Fix::advice(match format {
            Format::MachO => {
                "install NVIDIA's CUDA, in the version named (the last for macOS was 10.2), or use a CPU build; if it is installed, pass its folder to --search"
            }
            Format::Elf => {
                "install NVIDIA's libraries, in the versions named; if they are installed, pass their folder to --search"
            }
        });
    }
    match formula.filter(|_| format == Format::MachO) {
        Some(formula) => Fix::command(
            format!("install {formula}"),
            vec![format!("brew install {}", formula.quoted())],
        ),
        None => Fix::advice("install the library, or pass the folder that holds it to --search"),
    }
}

/// Without the last flag, codesign drops the entitlements and the hardened runtime.
pub fn signing_command(file: &str) -> String {
    format!("codesign --force --sign - --preserve-metadata=identifier,entitlements,flags {file}")
}

impl Doctor<'_> {
    /// A fix that is one command on one file. Inside an archive it can only be advice.
    pub(super) fn command_on(
        &self,
        file: &Name,
        summary: &str,
        command: impl FnOnce(&str) -> String,
    ) -> Fix {
        let word = self.scope.shell_word(&self.machine.target, file);
        Fix::command(summary, Vec::from_iter(word.map(|word| command(&word))))
    }
}

impl Failure<'_> {
    pub fn fixes(&self, finding: &Finding) -> Vec<Fix> {
        let mut fixes = Vec::from_iter(self.cache_refresh().or_else(|| self.homebrew_upgrade()));
        match finding.remedies.first() {
            Some(Remedy {
                library: Some(library),
                rivals,
                ..
            }) if !rivals.is_empty() => {
                let files = list(&[std::slice::from_ref(library), rivals].concat());
                fixes.push(Fix::advice(format!(
                    "{files} fit equally well; pass only the right one's folder to --search"
                )));
            }
            Some(remedy) => {
                fixes.push(Fix::by_hand(remedy.changes.clone()));
                // Another package's copy works only for as long as that package is installed.
                let package = installing(self.format(), self.name());
                let is_borrowed = self
                    .best()
                    .is_some_and(|best| best.nearness == Nearness::Environment)
                    && self.looks_in_homebrew();
                fixes.extend((is_borrowed && !package.commands.is_empty()).then_some(package));
                let is_managed = remedy
                    .library
                    .as_ref()
                    .is_some_and(|library| layout::manager_of(library).is_some());
                let change = remedy.changes.last().filter(|change| {
                    !(is_managed
                        && matches!(
                            change,
                            Change::Edit {
                                edit: Edit::ChangeDependency { .. },
                                ..
                            }
                        ))
                });
                fixes.extend(change.map(|change| self.at_source(change)));
            }
            None => {
                fixes.extend(
                    finding
                        .causes
                        .iter()
                        .filter_map(|cause| self.way_out(cause.code)),
                );
                fixes.extend(self.best().map(|best| self.out_of_reach(best)));
                fixes.extend(
                    finding
                        .causes
                        .iter()
                        .find_map(|cause| self.prevention(cause.code)),
                );
            }
        }
        fixes
    }

    /// What to do about a library that was found, though no edit can lead the loader to it.
    fn out_of_reach(&self, best: &Candidate) -> Fix {
        if !best.fits() {
            return Fix::advice(
                "get a build of the library that has the missing symbols, or rebuild against this one",
            );
        }
        if self.is_on_device(&best.path) {
            let folder = best.path.parent();
            return Fix::advice(format!(
                "rename {folder}, or move the library: no run path can name that folder"
            ));
        }
        let summary =
            "embed it in the app (Xcode: Embed & Sign), since a device has none of the Mac's files";
        let word = |path: &Name| {
            self.doctor
                .scope
                .shell_word(&self.doctor.machine.target, path)
        };
        let copy = || {
            let tail = Name::new(self.rpath_tail()?);
            let source = best
                .path
                .ancestors()
                .find(|folder| tail.is_under(folder.leaf()))
                .unwrap_or(best.file.path.clone());
            let places = self
                .edge
                .tried
                .iter()
                .map(|attempt| attempt.path.normalized());
            let place = { places }.find(|path| self.is_on_device(path) && path.ends_with(&tail))?;
            let folder = Name::new(&place[..place.len() - tail.len() - 1]);
            let copy = folder.join(tail.components().next()?);
            Some(format!(
                "mkdir -p {} && cp -R {} {}",
                word(&folder)?,
                word(&source)?,
                word(&copy)?
            ))
        };
        Fix::command(summary, Vec::from_iter(copy()))
    }

    /// A library that was installed where `ld.so.conf` points needs no edit at all.
    fn cache_refresh(&self) -> Option<Fix> {
        let is_searched =
            self.format() == Format::Elf && self.edge.failed() && self.rpath_tail().is_some();
        let best = self.best().filter(|best| is_searched && best.fits())?;
        let folder = self
            .doctor
            .real_folder(&best.path.parent())
            .filter(|at| !self.tried_folders.contains(at))?;
        let target = &self.doctor.machine.target;
        let root = if target.is_this_machine() {
            String::new()
        } else {
            format!(" -r {}", target.root().quoted())
        };
        let summary = format!(
            "refresh ld.so.cache: ld.so.conf lists {folder}, but the loader reads only the cache"
        );
        let is_listed = ldconfig::configured_folders(target).contains(&folder)
            && !loader::is_system(Format::Elf, &folder);
        is_listed.then(|| Fix::command(summary, vec![format!("sudo ldconfig{root}")]))
    }

    /// Homebrew rebuilds a formula when one of its dependencies changes name.
    fn homebrew_upgrade(&self) -> Option<Fix> {
        let client = &self.graph.nodes[self
            .edge
            .client
            .filter(|_| self.edge.purpose == Purpose::Link)?]
        .path;
        let formula = layout::formula_of(client).filter(|_| self.edge.failed())?;
        Some(Fix::command(
            format!("get a current build of {formula}"),
            vec![format!("brew reinstall {}", formula.quoted())],
        ))
    }

    /// Whether the loader would find a library that Homebrew installed.
    fn looks_in_homebrew(&self) -> bool {
        self.edge.tried.iter().any(|attempt| {
            layout::HOMEBREW_PREFIXES
                .iter()
                .any(|prefix| attempt.path.is_under(prefix))
        })
    }

    fn obtaining(&self) -> Fix {
        let fix = installing(self.format(), self.name());
        match self.system_home() {
            Some(home) => Fix::advice(format!(
                "ship the library again, or link against the system's, which is in {home}"
            )),
            None if fix.commands.is_empty() || self.looks_in_homebrew() => fix,
            None => Fix::advice(format!(
                "{} (Homebrew: {}), then run `dyldoc fix` to lead the loader to it",
                fix.summary, fix.commands[0]
            )),
        }
    }

    fn is_from_bazel(&self) -> bool {
        let Some(client) = self.graph.nodes.get(self.client) else {
            return false;
        };
        bazel::is_bazels(&client.path) || client.rpaths().iter().any(bazel::is_bazels)
    }

    pub fn at_source(&self, change: &Change) -> Fix {
        Fix::source(match change {
            Change::Link { .. } => {
                "pack it with tar or `zip -y`, which keep links, or link against the real file's name".into()
            }
            Change::Edit { edit: Edit::AddRpath(rpath) | Edit::ChangeRpath { new: rpath, .. }, file } => {
                let flag = Name::concat(&[b"-Wl,-rpath,", rpath]).quoted();
                let setting = if self.is_from_bazel() {
                    let label = bazel::label_in(rpath).map_or("the library".into(), |label| label.to_string());
                    format!("Bazel: in linkopts; or give {label} to dyldoc_genrule's libraries")
                } else if layout::is_cargos(file) {
                    "Cargo: print cargo::rustc-link-arg=FLAG from build.rs".into()
                } else {
                    "CMake: INSTALL_RPATH; Cargo: cargo::rustc-link-arg; Bazel: linkopts".into()
                };
                format!("link with {flag} ({setting})")
            }
            Change::Edit { edit: Edit::DropRepeatedRpaths, .. } => {
                "pass each -rpath once; LDFLAGS and the build system often both add it".into()
            }
            Change::Edit { .. } => self.naming(),
        })
    }

    fn naming(&self) -> String {
        let leaf = loader::dyld::framework_tail(self.name()).unwrap_or_else(|| self.name().leaf());
        match self.format() {
            Format::MachO => {
                let flag = Name::concat(&[b"-Wl,-install_name,@rpath/", &leaf]).quoted();
                format!(
                    "link the library with {flag} (CMake: MACOSX_RPATH), and its clients with an rpath"
                )
            }
            Format::Elf => format!(
                "link the library with {}, and its clients with an rpath",
                Name::concat(&[b"-Wl,-soname,", &leaf]).quoted()
            ),
        }
    }

    /// The change in the build, when the library's place is not known.
    fn prevention(&self, cause: Code) -> Option<Fix> {
        let token = self.format().origin_token();
        let setting = match self.is_from_bazel() {
            true => "Bazel: linkopts, or the toolchain's rpath flags",
            false if layout::is_cargos(&self.graph.context.subject) => {
                "Cargo: cargo::rustc-link-arg in build.rs"
            }
            false => "CMake: INSTALL_RPATH",
        };
        Some(Fix::source(match cause {
            Code::RelativePath | Code::StalePath if self.rpath_tail().is_none() => self.naming(),
            Code::OriginInRpath | Code::RelativePath => {
                format!("start the rpaths with {token} ({setting})")
            }
            Code::NoRpath => format!("link with -Wl,-rpath and the library's folder ({setting})"),
            _ => return None,
        }))
    }

    fn way_out(&self, cause: Code) -> Option<Fix> {
        let (leaf, arch) = (self.name().leaf(), self.graph.context.arch);
        Some(Fix::advice(match cause {
            Code::NotInstalled => return Some(self.obtaining()),
            Code::VersionSkew => format!("rebuild against the version that is installed, or install {leaf}. A link or an edit would pair incompatible versions"),
            Code::BrokenSymlink => "install again the package that the link points into, or correct the link".into(),
            Code::NotALibrary if let Some(pointer) = self.refusals().find(|a| a.outcome.to_string().contains("Git LFS")) => {
                let folder = self.doctor.real_folder(&pointer.path.parent())?;
                return Some(self.doctor.command_on(&folder, "fetch the real file", |folder| format!("git -C {folder} lfs pull")));
            }
            Code::NotALibrary => format!("download or build {leaf} again, for this system"),
            Code::WrongArch if self.format() == Format::MachO && arch.family() == Arch::X86_64 && !self.is_universal_program() => {
                format!("run an arm64 build of the program (not from a Rosetta shell), or get an {arch} build of {leaf}")
            }
            Code::WrongArch => format!("get an {arch} build of {leaf}"),
            Code::WrongPlatform => format!("get a build of {leaf} for {}", self.graph.context.platform?),
            Code::IncompatibleVersion => format!("install a newer {leaf}, or rebuild against this one"),
            Code::LibraryValidation => {
                "sign both with one certificate, or give the program the entitlement com.apple.security.cs.disable-library-validation".into()
            }
            Code::MalformedImage => format!("link {leaf} again with a current linker; no edit of its paths cures this"),
            _ => return None,
        }))
    }
}
