//! Why a library was not loaded.

use super::candidates::{Candidate, Likeness};
use super::failure::{Failure, is_relative, respelled};
use super::{bazel, layout, list};
use crate::loader::dyld::{Policy, framework_tail};
use crate::model::*;

impl Failure<'_> {
    /// The main cause first.
    pub fn causes(&self) -> Vec<Cause> {
        let mut causes: Vec<Cause> = Vec::new();
        causes.extend(self.lost_symlink());
        let is_stub = |attempt: &&Attempt| !causes.is_empty() && self.is_remains_of_link(attempt);
        let refused: Vec<_> = self
            .refusals()
            .filter(|a| !is_stub(a))
            .map(|a| self.refusal(&a.path, &a.outcome))
            .collect();
        causes.extend(refused);
        if causes.is_empty()
            && self
                .edge
                .tried
                .iter()
                .any(|attempt| attempt.outcome == Outcome::HostUnknown)
        {
            return vec![Cause::new(
                Code::HostUnknown,
                "@executable_path is the folder of whichever program opens it.",
            )];
        }
        if self.best().is_some() && self.lost_link().is_none() {
            causes.extend(
                [
                    self.restriction(),
                    self.ignored_variable(),
                    self.removed_fallback(),
                ]
                .into_iter()
                .flatten(),
            );
            // A path that led to a file, though an unusable one, is not at fault.
            causes.extend(
                self.misspelling()
                    .or_else(|| self.refusals().next().is_none().then(|| self.wrong_way())),
            );
        } else if causes.is_empty()
            && self
                .system_home()
                .is_some_and(|home| home == "/usr/lib/swift")
        {
            causes.push(self.wrong_way());
        } else if causes.is_empty() {
            let absence = self
                .candidates
                .first()
                .map_or_else(|| self.absence(), |nearest| self.unfit(nearest));
            let is_absent = absence.code == Code::NotInstalled;
            causes.extend(
                self.misspelling()
                    .or_else(|| self.hopeless_way().filter(|_| is_absent)),
            );
            // A way that could never work is the first thing to know. Otherwise it is the file's absence.
            let first = causes
                .first()
                .is_some_and(|cause| cause.code != Code::StalePath)
                && is_absent;
            causes.insert(usize::from(first), absence);
        }
        let mut seen = foldhash::HashSet::default();
        causes.retain(|cause| seen.insert(cause.code));
        causes
    }

    /// An archive that cannot hold links leaves an empty file, or one with the link's text.
    pub fn is_remains_of_link(&self, attempt: &Attempt) -> bool {
        match &attempt.outcome {
            Outcome::Unreadable(Unreadable::Empty) => true,
            Outcome::Unreadable(Unreadable::Other(what)) => {
                what.contains("text") && !what.contains(".tbd")
            }
            _ => false,
        }
    }

    fn lost_symlink(&self) -> Option<Cause> {
        let (best, link) = self.lost_link()?;
        let real = best.path.relative_to(&link.parent());
        let real = if real.starts_with(b"../") {
            best.path.leaf()
        } else {
            real
        };
        let fate = match self.refusals().next() {
            None => "is missing",
            Some(attempt) if attempt.outcome == Outcome::Unreadable(Unreadable::Empty) => {
                "has become an empty file"
            }
            Some(attempt) if self.is_remains_of_link(attempt) => "has become a text file",
            Some(_) => return None,
        };
        let message = format!(
            "The link {} {fate}; the real file, {real}, is there. Zip files and wheels lose links.",
            self.name().leaf()
        );
        Some(Cause::new(Code::LostSymlink, message))
    }

    fn refusal(&self, path: &Name, outcome: &Outcome) -> Cause {
        let (leaf, context) = (path.leaf(), &self.graph.context);
        let loader = self.format().loader_name();
        match outcome {
            Outcome::BrokenLink {
                link,
                target,
                loops,
            } => {
                let end = if *loops {
                    "leads in a circle"
                } else {
                    "does not exist"
                };
                Cause::new(
                    Code::BrokenSymlink,
                    format!("{link} is a link to {target}, which {end}."),
                )
            }
            Outcome::WrongArch { have, .. } => {
                Cause::new(Code::WrongArch, self.odd_architecture(&leaf, have))
            }
            Outcome::WrongPlatform(have) => {
                let process = context
                    .platform
                    .map(|platform| platform.to_string())
                    .unwrap_or_default();
                Cause::new(
                    Code::WrongPlatform,
                    format!(
                        "{leaf} is the odd one: it is built for {have}, and the process for {process}."
                    ),
                )
            }
            Outcome::IncompatibleVersion(have) => {
                let (wanted, have) = (
                    self.edge.dependency.compatibility_version.in_full(),
                    have.in_full(),
                );
                let message = format!(
                    "{leaf} is too old: its compatibility version is {have}, and the client was linked to {wanted}."
                );
                Cause::new(Code::IncompatibleVersion, message)
            }
            Outcome::DuplicateRpath(rpath) => Cause {
                evidence: Some(Evidence {
                    label: "LC_RPATH",
                    text: rpath.clone(),
                    underline: 0..rpath.len(),
                    remark: "twice".into(),
                }),
                ..Cause::new(
                    Code::DuplicateRpath,
                    format!(
                        "{leaf} has one rpath twice, which macOS {} refuses.",
                        context.version
                    ),
                )
            },
            Outcome::Malformed(reason) => Cause::new(
                Code::MalformedImage,
                format!("{loader} refuses the headers of {leaf}: {reason}."),
            ),
            Outcome::ForeignTeam(team) => {
                let program = context
                    .executable
                    .and_then(|id| self.graph.nodes[id].image.as_ref()?.macho());
                let own = program.and_then(|program| program.signature.as_ref()?.team.as_ref());
                let own = own.map_or(", having no team of its own".into(), |own| {
                    format!(" and those of team {own}")
                });
                let team = team
                    .as_ref()
                    .map_or("no team".into(), |team| format!("team {team}"));
                let message = format!(
                    "The program loads only Apple's libraries{own}, and {leaf} is signed by {team}."
                );
                Cause::new(Code::LibraryValidation, message)
            }
            Outcome::Unreadable(why) => Cause::new(Code::NotALibrary, format!("{leaf} {why}.")),
            Outcome::WrongKind(kind) => Cause::new(
                Code::NotALibrary,
                format!("{leaf} is {kind}, not a library."),
            ),
            Outcome::NotAFile => {
                Cause::new(Code::NotALibrary, format!("{path} is not a regular file."))
            }
            other => Cause::new(
                Code::NotALibrary,
                format!("{path} cannot be used: {other}."),
            ),
        }
    }

    fn odd_architecture(&self, leaf: &Name, have: &[Arch]) -> String {
        let process = self.graph.context.arch;
        let is_rosetta = self.format() == Format::MachO
            && process.family() == Arch::X86_64
            && have.iter().any(|arch| arch.is_arm64());
        let have = list(have);
        match self
            .graph
            .context
            .executable
            .map(|id| self.graph.nodes[id].path.leaf())
        {
            Some(program) if is_rosetta && self.is_universal_program() => {
                format!(
                    "{leaf} is the odd one: it is {have}, and {program} also has an {process} slice."
                )
            }
            Some(program) if is_rosetta => {
                format!(
                    "{leaf} is {have}, but {program} runs as {process}. On Apple silicon, {program} is the odd one."
                )
            }
            _ => format!("{leaf} is the odd one: it is {have}, and the process is {process}."),
        }
    }

    pub fn is_universal_program(&self) -> bool {
        let file = self
            .graph
            .context
            .executable
            .and_then(|id| self.graph.nodes[id].file.as_ref());
        file.and_then(|file| self.doctor.machine.binary(file).ok())
            .is_some_and(|binary| binary.archs().contains(&Arch::Arm64))
    }

    /// The nearest file is like the library, but cannot stand in for it.
    fn unfit(&self, nearest: &Candidate) -> Cause {
        match &nearest.image {
            Err(outcome) if nearest.likeness != Likeness::OtherVersion => {
                self.refusal(&nearest.path, outcome)
            }
            _ => {
                let short = |path: &Name| framework_tail(path).unwrap_or_else(|| path.leaf());
                let (wanted, have) = (short(self.name()), short(&nearest.file.path));
                Cause::new(
                    Code::VersionSkew,
                    format!("It was linked to {wanted}, and what is here is {have}."),
                )
            }
        }
    }

    fn absence(&self) -> Cause {
        Cause::new(
            Code::NotInstalled,
            "No such library is nearby or in the usual places.",
        )
    }

    fn restriction(&self) -> Option<Cause> {
        let why = self.graph.context.variables_ignored?;
        self.edge
            .tried
            .iter()
            .any(|attempt| attempt.outcome == Outcome::Forbidden)
            .then(|| {
                Cause::new(
                    Code::RestrictedProcess,
                    format!("The program {why}, so only absolute rpaths count in it."),
                )
            })
    }

    fn ignored_variable(&self) -> Option<Cause> {
        let (variable, _) = self
            .ignored_folders()
            .into_iter()
            .find(|(_, folder)| self.holds_best(folder))?;
        let is_for_frameworks = variable.contains("FRAMEWORK");
        let why = match (self.format(), self.graph.context.variables_ignored) {
            (Format::MachO, _) if variable == "LD_LIBRARY_PATH" => {
                "that is Linux's variable, and dyld ignores it".into()
            }
            (Format::Elf, _) if variable != "LD_LIBRARY_PATH" => {
                "that is macOS's variable, and ld.so ignores it".into()
            }
            (_, Some(why)) => format!("the program {why}, so the variable is ignored"),
            (Format::MachO, None) if is_for_frameworks != framework_tail(self.name()).is_some() => {
                "frameworks and libraries have separate variables".into()
            }
            _ => return None,
        };
        Some(Cause::new(
            Code::EnvIgnored,
            format!("{variable} leads to it, but {why}."),
        ))
    }

    fn removed_fallback(&self) -> Option<Cause> {
        let client = self.graph.nodes.get(self.client)?.image.as_ref()?.macho()?;
        let folder = if framework_tail(self.name()).is_some() {
            "/Library/Frameworks"
        } else {
            "/usr/local/lib"
        };
        let applies = !Policy(self.graph.context.version).has_default_fallbacks(client)
            && self.holds_best(&folder.into());
        let message = format!(
            "It is in {folder}, where dyld looks only for files built with an SDK before 14. This one's is {}.",
            client.build().sdk
        );
        applies.then(|| Cause::new(Code::FallbackRemoved, message))
    }

    /// An rpath in another loader's words. Of several, the one that was meant for this library.
    fn misspelling(&self) -> Option<Cause> {
        let format = self.format();
        let rpaths = self.rpaths();
        let stem = super::library_name::LibraryName::parse(&self.name().leaf()).stem;
        let is_named_for_it = |entry: &Name| {
            bazel::label_in(entry)
                .is_some_and(|label| label.ends_with(stem.strip_prefix(b"lib").unwrap_or(&stem)))
        };
        let misspelt = rpaths
            .iter()
            .filter_map(|rpath| Some((rpath, respelled(format, rpath.entry)?.0)));
        let (rpath, token) = misspelt.min_by_key(|(rpath, _)| {
            (
                !self
                    .meant_by(rpath)
                    .is_some_and(|folder| self.holds_best(&folder)),
                !is_named_for_it(rpath.entry),
            )
        })?;
        let word = Name::new(&rpath.entry[..token]);
        let (message, system) = match format {
            _ if word == "RIGIN" => (
                "RIGIN is what make leaves of Linux's $ORIGIN.".into(),
                "the loader",
            ),
            Format::MachO => (
                format!("{word} is Linux's word. dyld takes it for a folder name."),
                "macOS",
            ),
            Format::Elf => (
                format!("{word} means nothing to ld.so, which takes it for a folder name."),
                "Linux",
            ),
        };
        let remark = format!("{system} spells this {}", format.origin_token());
        let evidence = Evidence {
            label: self.graph.nodes[rpath.owner].rpath_label(),
            text: rpath.entry.clone(),
            underline: 0..token,
            remark,
        };
        Some(Cause {
            evidence: Some(evidence),
            ..Cause::new(Code::OriginInRpath, message)
        })
    }

    /// A name or rpath that is at fault wherever the library may be installed.
    fn hopeless_way(&self) -> Option<Cause> {
        let way = self.wrong_way();
        let is_hopeless = match way.code {
            _ if self.edge.purpose != Purpose::Link => false,
            // On Linux the default folders make an rpath unnecessary.
            Code::NoRpath => self.format() == Format::MachO,
            Code::RelativePath => true,
            Code::StalePath => layout::looks_like_build_path(self.name()),
            _ => false,
        };
        is_hopeless.then_some(way)
    }

    /// What is wrong with the way to a library that exists.
    fn wrong_way(&self) -> Cause {
        let (format, name) = (self.format(), self.name());
        let pointing = |code, message: String, label, text: &Name, remark: &str| Cause {
            evidence: Some(Evidence {
                label,
                text: text.clone(),
                underline: 0..text.len(),
                remark: remark.into(),
            }),
            ..Cause::new(code, message)
        };
        let relative = |label, text| {
            let why = match self.graph.context.variables_ignored {
                Some(why) if format == Format::MachO => {
                    format!("A relative path is refused, because the program {why}.")
                }
                _ => "A relative path starts at the working directory, not at the file.".into(),
            };
            pointing(Code::RelativePath, why, label, text, "")
        };
        if self.rpath_tail().is_none() {
            let label = if format == Format::MachO {
                "LC_LOAD_DYLIB"
            } else {
                "DT_NEEDED"
            };
            let why = match name.is_absolute() {
                _ if let Some((token, _)) = respelled(format, name) => {
                    let (word, ours) = (Name::new(&name[..token]), format.origin_token());
                    return pointing(
                        Code::RelativePath,
                        format!("{word} is taken for a folder name; here it is spelt {ours}."),
                        label,
                        name,
                        "",
                    );
                }
                _ if is_relative(format, name) => return relative(label, name),
                true if layout::looks_like_build_path(name) => {
                    "That path is from the machine that built it."
                }
                true => "The library is no longer where it was when this was linked.",
                false => "The library does not lie there, as seen from this file.",
            };
            return Cause::new(Code::StalePath, why);
        }
        let rpaths = self.rpaths();
        let label = |owner: NodeId| self.graph.nodes[owner].rpath_label();
        let mut relatives = rpaths
            .iter()
            .filter(|rpath| is_relative(format, rpath.entry));
        let meant = relatives.clone().find(|rpath| {
            self.meant_by(rpath)
                .is_some_and(|folder| self.holds_best(&folder))
        });
        let only_relative = relatives.clone().count() == rpaths.len();
        if let Some(rpath) = meant.or_else(|| {
            relatives
                .next()
                .filter(|_| only_relative || self.best().is_some())
        }) {
            return relative(label(rpath.owner), rpath.entry);
        }
        match rpaths.first() {
            Some(first) => {
                let message = match rpaths.len() {
                    1 => "The only rpath does not lead to the library.".into(),
                    count => format!("None of the {count} rpaths leads to the library."),
                };
                let remark = match &first.folder {
                    Some(_) => "the library is not in this folder",
                    None if first.entry.iter().any(|byte| b":;".contains(byte)) => {
                        "taken for one folder; each needs an rpath of its own"
                    }
                    None => "no such folder",
                };
                pointing(
                    Code::RpathMisses,
                    message,
                    label(first.owner),
                    first.entry,
                    remark,
                )
            }
            None if format == Format::MachO => Cause::new(
                Code::NoRpath,
                "@rpath stands for a list of folders, and this process has none.",
            ),
            None if self
                .graph
                .rpath_chain(self.client)
                .any(|id| !self.graph.nodes[id].rpaths().is_empty()) =>
            {
                Cause::new(
                    Code::NoRpath,
                    "It has no run path of its own, and a DT_RUNPATH is not inherited.",
                )
            }
            None => Cause::new(
                Code::NoRpath,
                "It has no run path, and the library is in no default folder.",
            ),
        }
    }
}
