//! A library that the loader did not get, as a finding.

use bstr::ByteSlice;

use super::candidates::{Candidate, Likeness, Wanted};
use super::{Doctor, signatures};
use crate::loader::{self, dyld};
use crate::model::*;

/// How many of the files found nearby a finding lists.
const MAX_FOUND: usize = 6;

/// The variables that lead a loader to a library, when it heeds them.
const SEARCH_VARIABLES: [&str; 5] = [
    "DYLD_LIBRARY_PATH",
    "DYLD_FALLBACK_LIBRARY_PATH",
    "DYLD_FRAMEWORK_PATH",
    "DYLD_FALLBACK_FRAMEWORK_PATH",
    "LD_LIBRARY_PATH",
];

/// All that is known about one dependency that failed.
pub struct Failure<'a> {
    pub doctor: &'a Doctor<'a>,
    pub graph: &'a Graph,
    pub edge: &'a Edge,
    pub client: NodeId,
    /// Best first.
    pub candidates: Vec<Candidate>,
    /// The real folders that the loader looked in.
    pub tried_folders: Vec<Name>,
}

/// One rpath of the chain.
pub struct Rpath<'a> {
    pub owner: NodeId,
    pub entry: &'a Name,
    /// The real folder that it leads to.
    pub folder: Option<Name>,
}

pub fn tried(graph: &Graph, edge: &Edge) -> Vec<Tried> {
    let describe = |attempt: &Attempt| Tried {
        path: attempt.path.clone(),
        rule: graph.describe(&attempt.rule),
        outcome: attempt.outcome.to_string(),
    };
    edge.tried.iter().map(describe).collect()
}

/// An rpath written for the other system's loader: the length of its token, and the rpath as it should be here.
pub fn respelled(format: Format, entry: &Name) -> Option<(usize, Name)> {
    let foreign: &[&str] = match format {
        // What make and the shell leave of `$ORIGIN` counts too.
        Format::MachO => &[
            "$ORIGIN",
            "${ORIGIN}",
            "$$ORIGIN",
            "\\$ORIGIN",
            "'$ORIGIN'",
            "RIGIN",
        ],
        Format::Elf => &[
            "@loader_path",
            "@executable_path",
            "$$ORIGIN",
            "\\$ORIGIN",
            "RIGIN",
        ],
    };
    let respell = |token: &&str| {
        Some((
            token.len(),
            Name::concat(&[format.origin_token().as_bytes(), entry.after(token)?]),
        ))
    };
    foreign.iter().find_map(respell)
}

/// Whether a name or rpath depends on the working directory.
pub fn is_relative(format: Format, path: &Name) -> bool {
    let tokens: &[&str] = match format {
        Format::MachO => &["@loader_path", "@executable_path", "@rpath"],
        Format::Elf => &["$ORIGIN", "${ORIGIN}"],
    };
    !path.is_absolute() && !tokens.iter().any(|token| path.is_under(token))
}

/// The finding for an edge that failed, without its search, cause or cure.
pub fn outline(graph: &Graph, edge: &Edge) -> Finding {
    let name = &edge.dependency.name;
    let asker = edge.client.filter(|_| edge.purpose == Purpose::Link);
    let image = asker.map_or(&graph.context.subject, |client| &graph.nodes[client].path);
    let message = match edge.purpose {
        Purpose::Link => format!("{} cannot load {name}", image.leaf()),
        Purpose::Launch => format!("{} cannot start", name.leaf()),
        Purpose::Insert => format!("the inserted library {name} cannot be loaded"),
        Purpose::Open => format!("{} cannot be opened", name.leaf()),
    };
    Finding::new(Severity::Error, Code::LibraryNotLoaded, message).about(image, Some(name))
}

impl Doctor<'_> {
    pub(super) fn failure(&self, graph: &Graph, index: usize) -> Finding {
        let edge = &graph.edges[index];
        let mut finding = outline(graph, edge);
        let (name, image) = (
            &edge.dependency.name,
            finding.image.clone().unwrap_or_default(),
        );
        finding.tried = tried(graph, edge);
        if edge.dependency.linkage.may_be_missing() {
            if edge
                .tried
                .iter()
                .any(|attempt| matches!(attempt.outcome, Outcome::Outside(_)))
            {
                let message = format!(
                    "on a clean machine, {} does without its weak library {name}",
                    image.leaf()
                );
                let fixes = vec![super::advice::bundling(graph.context.format)];
                return Finding {
                    code: Code::NotPortable,
                    severity: Severity::Warning,
                    message,
                    fixes,
                    ..finding
                };
            }
            let message = format!("{} does without its weak library {name}", image.leaf());
            return Finding {
                code: Code::WeakLibraryMissing,
                severity: Severity::Note,
                message,
                ..finding
            };
        }
        finding.loader_message = Some(loader::failure_message(graph, index));
        if let Some(unsigned) = edge
            .tried
            .iter()
            .find(|attempt| attempt.outcome == Outcome::Unsigned)
        {
            return signatures::refused(self, graph, &unsigned.path, finding);
        }
        let failure = Failure::gather(self, graph, index);
        finding.found = failure
            .candidates
            .iter()
            .take(MAX_FOUND)
            .map(Candidate::describe)
            .collect();
        finding.causes = failure.causes();
        finding.remedies = failure.remedies();
        finding.library = match finding.remedies.first() {
            Some(remedy) => remedy.library.clone().filter(|_| remedy.rivals.is_empty()),
            // It can still be copied, or offered through a link.
            None => {
                let best = failure
                    .best()
                    .filter(|best| best.fits() && self.rivals(&failure.candidates).is_empty());
                best.map(|best| best.path.clone())
            }
        };
        finding.fixes = failure.fixes(&finding);
        failure.qualify(&mut finding);
        finding
    }
}

impl<'a> Failure<'a> {
    pub fn gather(doctor: &'a Doctor<'a>, graph: &'a Graph, index: usize) -> Self {
        let edge = &graph.edges[index];
        let mut tried_folders: Vec<Name> = edge
            .tried
            .iter()
            .filter_map(|attempt| doctor.real_folder(&attempt.path.parent()))
            .collect();
        tried_folders.sort();
        tried_folders.dedup();
        // With no client, node 0 is only a placeholder: nothing is searched for, and there are no rpaths to blame.
        let mut failure = Self {
            doctor,
            graph,
            edge,
            client: edge.client.unwrap_or(0),
            candidates: Vec::new(),
            tried_folders,
        };
        if edge.purpose == Purpose::Link {
            let misspelt = failure
                .rpaths()
                .into_iter()
                .filter_map(|rpath| failure.meant_by(&rpath));
            let variables = failure
                .ignored_folders()
                .into_iter()
                .map(|(_, folder)| folder);
            let mut intended: Vec<Name> = failure
                .tried_folders
                .iter()
                .cloned()
                .chain(misspelt)
                .chain(variables)
                .collect();
            if failure.rpath_tail().is_none() {
                // The loader ignores the rpaths for this form of name, but they show where the build put its libraries.
                let folders = failure.rpath_chain().into_iter();
                intended
                    .extend(folders.filter_map(|rpath| failure.meant_by(&rpath).or(rpath.folder)));
            }
            let wanted = Wanted {
                graph,
                client: failure.client,
                dependency: &edge.dependency,
                edge: Some(index),
            };
            let mut candidates = doctor.candidates(&wanted, &intended);
            // What the loader itself refused is in the list of paths tried.
            let refused: Vec<FileId> = failure
                .refusals()
                .filter_map(|attempt| Some(doctor.file(graph, &attempt.path)?.id))
                .collect();
            candidates.retain(|candidate| !refused.contains(&candidate.file.id));
            // A link that became text still says which file it led to.
            if let Some(meant) = failure.stub_text().and_then(|text| {
                candidates
                    .iter()
                    .position(|found| found.path.leaf() == text.leaf())
            }) {
                candidates = vec![candidates.swap_remove(meant)];
            }
            failure.candidates = candidates;
        }
        failure
    }

    pub fn format(&self) -> Format {
        self.graph.context.format
    }

    pub fn name(&self) -> &'a Name {
        &self.edge.dependency.name
    }

    /// The part of the name that follows a search folder, if the loader searches rpaths for it.
    pub fn rpath_tail(&self) -> Option<&'a [u8]> {
        match self.format() {
            _ if self.edge.purpose != Purpose::Link => None,
            Format::MachO => self.name().strip_prefix(b"@rpath/"),
            Format::Elf => (!self.name().contains(&b'/')).then_some(self.name()),
        }
    }

    /// Whether a path will be there when the program runs. A device gets only the app, or else the program's own tree.
    pub fn is_on_device(&self, path: &Name) -> bool {
        let context = &self.graph.context;
        if !context
            .platform
            .is_some_and(|platform| platform.is_device())
        {
            return true;
        }
        match super::layout::enclosing_apps(&context.subject).last() {
            Some(app) => path.is_under(app),
            None => super::layout::in_one_tree(&self.doctor.machine.target, &context.subject, path),
        }
    }

    /// The right library, if it was found anywhere.
    pub fn best(&self) -> Option<&Candidate> {
        self.candidates
            .first()
            .filter(|candidate| candidate.is_usable())
    }

    fn stub_text(&self) -> Option<Name> {
        let stub = self
            .refusals()
            .next()
            .filter(|attempt| self.is_remains_of_link(attempt))?;
        let text = self
            .doctor
            .machine
            .target
            .read_small(&self.doctor.process.absolute(&stub.path), 1024)?;
        Some(Name::new(text.trim_ascii()))
    }

    /// The best candidate, if it lies where the loader looks and lacks only the link with the wanted name, and the
    /// real path that this link would have.
    pub fn lost_link(&self) -> Option<(&Candidate, Name)> {
        let best = self.best()?;
        let is_framework_top =
            |folder: &&Name| folder.leaf() == Name::concat(&[&self.name().leaf(), b".framework"]);
        let folder = match best.likeness {
            Likeness::LinkTarget => self
                .doctor
                .real_folder(&best.path.parent())
                .filter(|at| self.tried_folders.contains(at))?,
            _ => self
                .tried_folders
                .iter()
                .filter(is_framework_top)
                .find(|top| best.file.path.is_under(top))?
                .clone(),
        };
        Some((best, folder.join(self.name().leaf())))
    }

    /// The folder of the system that has this library, where only an rpath to it is lacking.
    pub fn system_home(&self) -> Option<Name> {
        let tail = self
            .rpath_tail()
            .filter(|_| self.format() == Format::MachO && self.best().is_none())?;
        let is_there = |folder: &Name| {
            dyld::is_known_system_library(&folder.join(tail), self.graph.context.version)
        };
        ["/usr/lib/swift", "/usr/lib", "/System/Library/Frameworks"]
            .map(Name::from)
            .into_iter()
            .find(is_there)
    }

    /// The attempts that met something, and could not use it.
    pub fn refusals(&self) -> impl Iterator<Item = &'a Attempt> + use<'a> {
        use Outcome::*;
        let is_refusal = |attempt: &&Attempt| match attempt.outcome {
            Errno(errno) => errno != rustix::io::Errno::NOTDIR.raw_os_error(),
            ref other => {
                !matches!(
                    other,
                    Absent | HostUnknown | Forbidden | RelativeRefused | Outside(_)
                ) && !other.is_accepted()
            }
        };
        self.edge.tried.iter().filter(is_refusal)
    }

    /// The rpaths that the loader consults for this name, in its order.
    pub fn rpaths(&self) -> Vec<Rpath<'a>> {
        if self.rpath_tail().is_some() {
            self.rpath_chain()
        } else {
            Vec::new()
        }
    }

    /// The client's rpaths, and those that it inherits.
    fn rpath_chain(&self) -> Vec<Rpath<'a>> {
        let graph = self.graph;
        let owners = graph
            .rpath_chain(self.client)
            .filter(|&owner| self.inherits_from(owner));
        let entries = owners.flat_map(|owner| {
            graph.nodes[owner]
                .rpaths()
                .iter()
                .map(move |entry| (owner, entry))
        });
        entries
            .map(|(owner, entry)| Rpath {
                owner,
                entry,
                folder: self.leads_to(owner, entry),
            })
            .collect()
    }

    /// ELF's `DT_RUNPATH` is not inherited, and also stops its holder from inheriting.
    pub fn inherits_from(&self, owner: NodeId) -> bool {
        let has_runpath = |id: NodeId| {
            self.graph.nodes[id]
                .image
                .as_ref()
                .and_then(|image| image.elf())
                .is_some_and(|elf| elf.has_runpath)
        };
        owner == self.client || !(has_runpath(owner) || has_runpath(self.client))
    }

    pub fn leads_to(&self, owner: NodeId, entry: &Name) -> Option<Name> {
        self.doctor.machine.target.folder(&loader::rpath_folder(
            self.graph,
            self.doctor.process,
            owner,
            entry,
        )?)
    }

    /// The real folder that a misspelt or relative rpath was meant to name.
    pub fn meant_by(&self, rpath: &Rpath) -> Option<Name> {
        match respelled(self.format(), rpath.entry) {
            Some((_, entry)) => self.leads_to(rpath.owner, &entry),
            None if is_relative(self.format(), rpath.entry) => self
                .doctor
                .real_folder(&self.graph.nodes[rpath.owner].folder.join(rpath.entry)),
            None => None,
        }
    }

    /// The real folders of search variables that were set and led nowhere.
    pub fn ignored_folders(&self) -> Vec<(&'static str, Name)> {
        let mut folders = Vec::new();
        for variable in SEARCH_VARIABLES {
            let entries = self
                .doctor
                .process
                .variable(variable)
                .into_iter()
                .flat_map(|value| value.split_str(":"));
            let real = entries
                .filter(|entry| !entry.is_empty())
                .filter_map(|entry| self.doctor.real_folder(&Name::new(entry)));
            if !self
                .edge
                .tried
                .iter()
                .any(|attempt| attempt.rule == Rule::Variable(variable))
            {
                folders.extend(real.map(|folder| (variable, folder)));
            }
        }
        folders
    }

    /// Whether `folder` has the best candidate where a search variable or a fallback would look.
    pub fn holds_best(&self, folder: &Name) -> bool {
        let tail = dyld::framework_tail(self.name()).unwrap_or_else(|| self.name().leaf());
        let there = self.doctor.file(self.graph, &folder.join(tail));
        there
            .zip(self.best())
            .is_some_and(|(there, best)| there.id == best.file.id)
    }

    /// Adjusts a finding for what is not known, and for what the loader would say instead.
    fn qualify(&self, finding: &mut Finding) {
        let (graph, edge) = (self.graph, self.edge);
        let image = finding.image.clone().unwrap_or_default();
        let is_malformed = |attempt: &Attempt| {
            matches!(
                attempt.outcome,
                Outcome::Malformed(_) | Outcome::DuplicateRpath(_)
            )
        };
        let outside = edge
            .tried
            .iter()
            .find_map(|attempt| match &attempt.outcome {
                Outcome::Outside(path) => Some(path),
                _ => None,
            });
        if let Some(refused) = edge
            .resolved
            .filter(|_| edge.tried.iter().any(is_malformed))
        {
            let path = &graph.nodes[refused].path;
            (finding.code, finding.image, finding.dependency) =
                (Code::MalformedImage, Some(path.clone()), None);
            finding.message = format!("{} refuses {}", self.format().loader_name(), path.leaf());
        } else if let Some(path) = outside {
            finding.code = Code::NotPortable;
            finding.message = format!(
                "{} needs {}, which a clean machine lacks",
                image.leaf(),
                self.name()
            );
            finding.causes = vec![Cause::new(
                Code::NotPortable,
                format!("It loads here only because {path} is installed."),
            )];
            finding.fixes = vec![super::advice::bundling(self.format())];
        } else if finding.has_cause(Code::HostUnknown) {
            finding.severity = Severity::Warning;
            finding.message = format!(
                "whether {} can load {} depends on its host",
                image.leaf(),
                self.name()
            );
            finding.remedies.clear();
            finding.fixes = vec![Fix::advice("name the program that opens it with --host")];
        } else if graph.context.executable.is_none()
            && edge.purpose == Purpose::Link
            && self.refusals().next().is_none()
        {
            finding.notes.push(
                "no host is known; one could supply the library (see --host and --preload)".into(),
            );
        }
        if let Some(client) = edge
            .client
            .filter(|&client| graph.nodes[client].path != graph.context.subject)
        {
            finding
                .notes
                .push(format!("loaded by way of {}", super::route(graph, client)));
        }
    }
}
