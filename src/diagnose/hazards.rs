//! Loads that succeed here and now, and go wrong later or elsewhere.

use std::collections::BTreeMap;

use super::failure::{Failure, is_relative, respelled, tried};
use super::library_name::LibraryName;
use super::{Doctor, list, route};
use crate::loader;
use crate::loader::dyld::{self, Policy};
use crate::model::macho::Platform;
use crate::model::*;

fn warning(code: Code, message: String, image: &Name, dependency: Option<&Name>) -> Finding {
    Finding::new(Severity::Warning, code, message).about(image, dependency)
}

/// The runtime that a library is, if it is one that keeps state for the whole process.
fn runtime_of(node: &Node) -> Option<&'static str> {
    let own_name = node
        .image
        .as_ref()
        .and_then(|image| image.install_name.as_ref());
    std::iter::once(&node.path)
        .chain(own_name)
        .find_map(|name| match LibraryName::parse(&name.leaf()).project() {
            b"libomp" | b"libiomp5" => Some("the OpenMP runtime"),
            b"qtcore" | b"libqtcore" | b"libqt5core" | b"libqt6core"
                if !name.ends_with(b"QtCore.so") =>
            {
                Some("Qt")
            }
            b"libc++" => Some("libc++"),
            // libpython3.so, without a minor version, only forwards to the real one.
            b"libpython2" | b"libpython3" if name.leaf() != "libpython3.so" => Some("Python"),
            b"python" | b"python3" if dyld::framework_tail(name).is_some() => Some("Python"),
            _ => None,
        })
}

pub fn duplicates(graph: &Graph) -> Vec<Finding> {
    let mut copies: BTreeMap<String, Vec<NodeId>> = BTreeMap::new();
    for (id, node) in graph
        .nodes
        .iter()
        .enumerate()
        .filter(|(id, _)| graph.context.executable != Some(*id))
    {
        // The system's own libraries bring its libc++ into every process, where it does no harm by itself.
        let asker = graph.edges[node.loaded_by]
            .client
            .map(|client| &graph.nodes[client]);
        if asker.is_none_or(|asker| asker.origin == Origin::Disk) {
            runtime_of(node)
                .into_iter()
                .for_each(|runtime| copies.entry(runtime.into()).or_default().push(id));
        }
    }
    let describe = |(runtime, nodes): (String, Vec<NodeId>)| {
        let edge = &graph.edges[graph.nodes[*nodes.get(1)?].loaded_by];
        let image = edge
            .client
            .map_or(&graph.context.subject, |client| &graph.nodes[client].path);
        let message = format!(
            "{} different copies of {runtime} are loaded into one process",
            nodes.len()
        );
        let mut finding = warning(
            Code::DuplicateLibrary,
            message,
            image,
            Some(&edge.dependency.name),
        );
        let copy = |&id: &NodeId| Found {
            path: graph.nodes[id].path.clone(),
            remark: format!("by way of {}", route(graph, id)),
        };
        finding.found = nodes.iter().map(copy).collect();
        finding.fixes.push(Fix::advice(
            "take all its clients from one source, or point them at one copy; each copy keeps its own state",
        ));
        Some(finding)
    };
    copies.into_iter().filter_map(describe).collect()
}

impl Doctor<'_> {
    /// What is amiss with an edge that found its library.
    pub(super) fn edge_hazards(&self, graph: &Graph, index: usize) -> Vec<Finding> {
        let edge = &graph.edges[index];
        let (Some(winner), Some(library)) =
            (edge.winner(), edge.resolved.map(|node| &graph.nodes[node]))
        else {
            return Vec::new();
        };
        let Some(client) = edge
            .client
            .map(|client| &graph.nodes[client])
            .filter(|_| edge.purpose == Purpose::Link)
        else {
            return Vec::new();
        };
        let (name, context) = (&edge.dependency.name, &graph.context);
        let about = |code, message| Finding {
            tried: tried(graph, edge),
            ..warning(code, message, &client.path, Some(name))
        };
        let mut findings = Vec::new();
        if let Some(intended) = self.shadowed(graph, edge, winner, library) {
            let mut finding = about(
                Code::ShadowedLibrary,
                format!(
                    "{} gets {} in place of {intended}",
                    client.path.leaf(),
                    library.path
                ),
            );
            finding.notes.push(format!(
                "{} comes first in the search",
                graph.describe(&winner.rule)
            ));
            finding.fixes.push(Fix::advice(
                "if that is not meant, remove the folder from the search, or the file from the folder",
            ));
            findings.push(finding);
        }
        if winner.miscased {
            let message = format!(
                "{} finds {name} only because letter case is ignored: the file is {}",
                client.path.leaf(),
                library.path
            );
            let mut finding = about(Code::CaseMismatch, message);
            finding.fixes.push(Fix::advice(
                "spell the two alike; on a case-sensitive volume this fails",
            ));
            findings.push(finding);
        }
        let is_unknown = || {
            !dyld::is_known_system_library(&library.path, context.version)
                && !edge.dependency.linkage.weak
        };
        if context.format == Format::MachO && library.origin == Origin::Assumed && is_unknown() {
            let message = format!(
                "{} needs {name}, which macOS {} is not known to have",
                client.path.leaf(),
                context.version
            );
            let fixes = vec![Fix::advice(
                "if it is missing on the Mac, rebuild against a library that you install or ship",
            )];
            findings.push(Finding {
                fixes,
                ..about(Code::UnknownSystemLibrary, message)
            });
        }
        let is_written_relative = match &winner.rule {
            Rule::Rpath { entry, .. } => is_relative(context.format, entry),
            Rule::AsWritten | Rule::OnDisk => !winner.path.is_absolute(),
            _ => false,
        };
        if is_written_relative && library.origin == Origin::Disk {
            let message = format!(
                "{} finds {name} only from this working directory",
                client.path.leaf()
            );
            let mut finding = about(Code::RelativePath, message);
            let failure = Failure::gather(self, graph, index);
            finding.causes.push(Cause::new(
                Code::RelativePath,
                "A relative path starts at the working directory, not at the file.",
            ));
            let is_same = |remedy: &Remedy| {
                remedy
                    .library
                    .as_ref()
                    .and_then(|path| self.file(graph, path))
                    == library.file
            };
            finding.remedies = failure.remedies().into_iter().filter(is_same).collect();
            finding.fixes = failure.fixes(&finding);
            findings.push(finding);
        }
        findings
    }

    /// The file that the client evidently meant, if another came first.
    fn shadowed(
        &self,
        graph: &Graph,
        edge: &Edge,
        winner: &Attempt,
        library: &Node,
    ) -> Option<Name> {
        let (name, format, client) = (&edge.dependency.name, graph.context.format, edge.client?);
        let file = library
            .file
            .as_ref()
            .filter(|_| winner.outcome == Outcome::Loaded)?;
        let tail = if format == Format::MachO {
            name.strip_prefix(b"@rpath/")
        } else {
            Some(&**name)
        };
        let through = |owner: NodeId, entry: &Name| {
            Some(loader::rpath_folder(graph, self.process, owner, entry)?.join(tail?))
        };
        let paths: Vec<Name> = match &winner.rule {
            Rule::Variable("DYLD_LIBRARY_PATH" | "DYLD_FRAMEWORK_PATH" | "LD_LIBRARY_PATH") => {
                if format == Format::MachO
                    && dyld::is_system(name)
                    && dyld::is_known_system_library(name, graph.context.version)
                {
                    return Some(name.clone());
                }
                let owners = std::iter::once(client)
                    .chain(graph.context.executable.filter(|_| format == Format::MachO));
                let searched = owners.flat_map(|owner| {
                    graph.nodes[owner]
                        .rpaths()
                        .iter()
                        .filter_map(move |entry| through(owner, entry))
                });
                let direct = name
                    .contains(&b'/')
                    .then(|| loader::rpath_folder(graph, self.process, client, name))
                    .flatten();
                searched.chain(direct).collect()
            }
            Rule::Rpath { owner, entry } => {
                let later = graph.nodes[*owner]
                    .rpaths()
                    .iter()
                    .skip_while(|other| *other != entry)
                    .skip(1);
                // A bundled copy that comes before an installed one is the intended order.
                later
                    .filter(|other| entry.is_absolute() || !other.is_absolute())
                    .filter_map(|other| through(*owner, other))
                    .collect()
            }
            _ => return None,
        };
        let is_linked_build = |image: &Image| {
            image
                .macho()
                .is_some_and(|macho| macho.current_version == edge.dependency.current_version)
        };
        let mut others = paths.iter().filter_map(|path| self.file(graph, path));
        let (other, image) = others.find_map(|other| {
            Some((
                other.clone(),
                self.usable_slice(graph, &edge.dependency, &other).ok()?,
            ))
        })?;
        let got_the_right_one =
            is_linked_build(library.image.as_ref()?) && !is_linked_build(&image);
        (!got_the_right_one && !self.same_content(file, &other)).then_some(other.path)
    }
}

/// What is amiss with an image by itself.
pub fn image_hazards(context: &Context, path: &Name, image: &Image) -> Vec<Finding> {
    let Some(macho) = image.macho() else {
        return Vec::new();
    };
    let (build, leaf) = (macho.build(), path.leaf());
    let mut findings = Vec::new();
    // "26" alone stands for any of its updates.
    let is_covered =
        context.version == Policy::NEWEST && build.min_os.major == context.version.major;
    if build.platform == Platform::MACOS && build.min_os > context.version && !is_covered {
        let message = format!(
            "{leaf} is built for macOS {}, and the target runs {}",
            build.min_os, context.version
        );
        let mut finding = warning(Code::MinOsTooNew, message, path, None);
        finding
            .notes
            .push("dyld loads it all the same; it fails if it uses anything newer".into());
        finding.fixes.push(Fix::source(format!(
            "build it with MACOSX_DEPLOYMENT_TARGET={}",
            context.version
        )));
        findings.push(finding);
    }
    let mut seen = foldhash::HashSet::default();
    if let Some(rpath) = image.rpaths.iter().find(|rpath| !seen.insert(*rpath)) {
        let mut finding = warning(
            Code::DuplicateRpath,
            format!("{leaf} has the rpath {rpath} twice"),
            path,
            None,
        );
        finding.causes.push(Cause::new(
            Code::DuplicateRpath,
            "From macOS 15.4, dyld refuses that in files built with a recent SDK.",
        ));
        let remedy = Remedy::edit(path, Edit::DropRepeatedRpaths);
        finding.fixes.push(Fix::by_hand(remedy.changes.clone()));
        finding.remedies.extend(
            (build.sdk >= Version::new(15, 4) || build.sdk == Version::default()).then_some(remedy),
        );
        findings.push(finding);
    }
    let misspelt: Vec<&Name> = image
        .rpaths
        .iter()
        .filter(|rpath| respelled(Format::MachO, rpath).is_some())
        .collect();
    if !misspelt.is_empty() {
        let mut finding = warning(
            Code::OriginInRpath,
            format!(
                "{leaf} has rpaths that dyld cannot use: {}",
                list(&misspelt)
            ),
            path,
            None,
        );
        finding.causes.push(Cause::new(
            Code::OriginInRpath,
            "$ORIGIN is Linux's word. macOS spells it @loader_path.",
        ));
        findings.push(finding);
    }
    findings
}
