//! Imports that nothing supplies.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use bstr::ByteSlice;

use super::candidates::Wanted;
use super::nearby::{Nearness, Place};
use super::{Doctor, plural};
use crate::loader;
use crate::model::*;

/// Longer names are shown as they are: demangling can multiply their size.
const MAX_MANGLED: usize = 1024;
/// The C++ parser backtracks, so its time doubles with every few levels of a malformed name.
/// Real names stay below this.
const MAX_NESTING: u32 = 48;
/// Each back-reference can double the text, so even a short name needs a bound on what it becomes.
const MAX_DEMANGLED: usize = 16 << 10;

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED {
            Err(fmt::Error)
        } else {
            Ok(())
        }
    }
}

/// A symbol as its source spells it, where it is C++ or Rust.
pub fn demangled(symbol: &Name) -> Option<Name> {
    let text = symbol
        .to_str()
        .ok()
        .filter(|text| text.len() <= MAX_MANGLED)?;
    // Mach-O puts an underscore before every name.
    let text = if text.starts_with("__") {
        &text[1..]
    } else {
        text
    };
    let mut plain = Bounded::default();
    let written = match rustc_demangle::try_demangle(text) {
        Ok(rust) => write!(plain, "{rust:#}"),
        Err(_) if text.starts_with("_Z") => {
            let options = cpp_demangle::ParseOptions::default().recursion_limit(MAX_NESTING);
            cpp_demangle::Symbol::new_with_options(text, &options)
                .ok()?
                .structured_demangle(&mut plain, &Default::default())
        }
        Err(_) => return None,
    };
    written.ok().map(|()| Name::new(plain.0))
}

pub fn readable(symbol: &Name) -> String {
    demangled(symbol).map_or_else(|| symbol.to_string(), |name| format!("{name} ({symbol})"))
}

impl Doctor<'_> {
    /// One finding for each image and the library in which it expects them.
    pub(super) fn missing_symbols(&self, graph: &Graph, supplied: &[bool]) -> Vec<Finding> {
        let mut groups: BTreeMap<_, Vec<&Unbound>> = BTreeMap::new();
        for unbound in graph
            .unbound
            .iter()
            .filter(|unbound| unbound.doubt != Some(Doubt::MissingLibrary))
        {
            if supplied[unbound.client] || self.is_left_to_users(graph, unbound) {
                continue;
            }
            groups
                .entry((unbound.client, unbound.expected, unbound.doubt.is_some()))
                .or_default()
                .push(unbound);
        }
        let describe = |mut group: Vec<&Unbound>| {
            group.sort_by_key(|unbound| (unbound.lazy, &unbound.symbol));
            match group[0].doubt {
                Some(doubt) => self
                    .scope
                    .trees
                    .is_empty()
                    .then(|| doubtful(graph, &group, doubt)),
                None => Some(self.missing(graph, &group)),
            }
        };
        groups.into_values().filter_map(describe).collect()
    }

    /// Whether the symbol may come from an excluded library, of which users have a build of their own.
    fn is_left_to_users(&self, graph: &Graph, unbound: &Unbound) -> bool {
        let is_excluded = |edge: &Edge| {
            edge.purpose == Purpose::Link && self.scope.excludes(&edge.dependency.name)
        };
        match unbound.expected {
            Some(edge) => is_excluded(&graph.edges[edge]),
            None => graph.edges_of(unbound.client).iter().any(is_excluded),
        }
    }

    fn missing(&self, graph: &Graph, group: &[&Unbound]) -> Finding {
        let first = group[0];
        let mut finding = outline(
            graph,
            group,
            if first.lazy {
                Severity::Warning
            } else {
                Severity::Error
            },
        );
        let edge = first.expected.map(|edge| &graph.edges[edge]);
        let library = edge
            .and_then(|edge| edge.resolved)
            .map(|node| &graph.nodes[node].path);
        let others = match finding.symbols.len() {
            1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        let place = match (library, edge) {
            (Some(library), _) => format!("{} lacks", library.leaf()),
            (None, Some(edge)) => format!(
                "was to come from the absent weak library {}",
                edge.dependency.name
            ),
            (None, None) => "no loaded image has".into(),
        };
        finding.message = format!(
            "{} needs {}{others}, which {place}",
            graph.nodes[first.client].path.leaf(),
            readable(&first.symbol)
        );
        finding.loader_message = Some(first.loader_message.clone());
        finding
            .notes
            .extend(library.map(|library| format!("expected in {library}")));
        finding.notes.extend(first.lazy.then(|| {
            "the import is lazy: the program starts, and aborts at the first call".into()
        }));
        finding.notes.extend(
            finding
                .symbols
                .iter()
                .skip(1)
                .take(4)
                .map(|symbol| format!("also missing: {}", readable(symbol))),
        );
        finding.found = self.suppliers(graph, first);
        finding.fixes.push(Fix::advice(match library {
            Some(library) => {
                format!(
                    "use the build of {} that it was linked against, or rebuild against this one",
                    library.leaf()
                )
            }
            None => "load the library that defines it first, or link against that library".into(),
        }));
        finding
    }

    /// The loaded images that have the symbol, then other builds of the expected library, then its neighbours.
    fn suppliers(&self, graph: &Graph, unbound: &Unbound) -> Vec<Found> {
        let has = |file: &FileRef, image: &Image| {
            loader::exports(self.machine, file, image, &unbound.symbol)
        };
        let loaded = graph
            .files()
            .filter(|(_, node, image)| node.file.as_ref().is_some_and(|file| has(file, image)));
        let mut found: Vec<Found> = loaded
            .map(|(_, node, _)| Found {
                path: node.path.clone(),
                remark: "is loaded, and has it".into(),
            })
            .collect();
        let edge = unbound.expected.map(|edge| &graph.edges[edge]);
        if let Some(edge) = edge.filter(|edge| edge.purpose == Purpose::Link) {
            let wanted = Wanted {
                graph,
                client: unbound.client,
                dependency: &edge.dependency,
                edge: unbound.expected,
            };
            // The loader stopped at the first file of that name; a later rpath may lead to the right one.
            let rpaths = graph.rpath_chain(unbound.client).flat_map(|owner| {
                let folder = move |entry| {
                    self.real_folder(&loader::rpath_folder(graph, self.process, owner, entry)?)
                };
                graph.nodes[owner].rpaths().iter().filter_map(folder)
            });
            let builds = self
                .candidates(&wanted, &rpaths.collect::<Vec<_>>())
                .into_iter()
                .filter(|other| {
                    other
                        .image
                        .as_ref()
                        .is_ok_and(|image| has(&other.file, image))
                });
            found.extend(builds.map(|build| build.describe()));
        }
        if found.is_empty() {
            let beside = [Some(unbound.client), edge.and_then(|edge| edge.resolved)]
                .into_iter()
                .flatten();
            let beside = beside
                .map(|node| &graph.nodes[node].path)
                .filter(|path| !loader::is_system(graph.context.format, path));
            let folders = beside.map(|path| (path.parent(), 0)).chain(
                self.scope
                    .search
                    .iter()
                    .map(|folder| (folder.clone(), u8::MAX)),
            );
            let paths = folders.flat_map(|(folder, depth)| {
                self.libraries_in(&Place {
                    folder,
                    depth,
                    nearness: Nearness::OwnTree,
                })
            });
            let supplies = |file: &FileRef| {
                self.usable_slice(graph, &Dependency::default(), file)
                    .is_ok_and(|image| has(file, &image))
            };
            let files = paths
                .filter_map(|path| self.file(graph, &path))
                .filter(supplies);
            found.extend(files.take(3).map(|file| Found {
                path: file.path,
                remark: "has it, but is not loaded".into(),
            }));
        }
        let mut seen = foldhash::HashSet::default();
        found.retain(|found| seen.insert(found.path.clone()));
        found.truncate(4);
        found
    }
}

fn outline(graph: &Graph, group: &[&Unbound], severity: Severity) -> Finding {
    let edge = group[0]
        .expected
        .map(|edge| &graph.edges[edge])
        .filter(|edge| edge.purpose == Purpose::Link);
    let mut finding = Finding::new(severity, Code::SymbolNotFound, String::new()).about(
        &graph.nodes[group[0].client].path,
        edge.map(|edge| &edge.dependency.name),
    );
    let mut seen = foldhash::HashSet::default();
    finding.symbols = group
        .iter()
        .map(|unbound| unbound.symbol.clone())
        .filter(|symbol| seen.insert(symbol.clone()))
        .collect();
    finding.symbol = finding.symbols.first().cloned();
    finding
}

fn doubtful(graph: &Graph, group: &[&Unbound], doubt: Doubt) -> Finding {
    let finding = outline(graph, group, Severity::Note);
    let supplier = if doubt == Doubt::UnknownHost {
        "its host"
    } else {
        "the system's libraries"
    };
    let (image, count) = (
        graph.nodes[group[0].client].path.leaf(),
        plural(finding.symbols.len(), "symbol"),
    );
    Finding {
        message: format!(
            "{image} leaves {count} to {supplier}, such as {}",
            readable(&group[0].symbol)
        ),
        ..finding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled_with_or_without_the_underscore() {
        let plain = |symbol: &str| demangled(&symbol.into()).map(|name| name.to_string());
        assert_eq!(
            plain("__ZN4fern4openEi").as_deref(),
            Some("fern::open(int)")
        );
        assert_eq!(
            plain("_ZN4fern4open17h0123456789abcdefE").as_deref(),
            Some("fern::open")
        );
        assert_eq!(
            plain("__RNvCs1234_4fern4open").as_deref(),
            Some("fern::open")
        );
        assert_eq!(plain("_i"), None);
        let nested = "__Z1fNSt3__16vectorINS0_INS_12basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEEENS4_IS6_EEEENS4_IS8_EEEE";
        assert!(
            plain(nested)
                .is_some_and(|name| name.starts_with("f(std::__1::vector<std::__1::vector<"))
        );
        assert_eq!(plain(&format!("_{}", "_ZdaIL4_4_1IaL4".repeat(60))), None);
    }

    #[test]
    fn a_name_that_doubles_with_each_reference_stays_mangled() {
        // f(p<int, int>, p<that, that>, ...), where S_ is the template and S0_, S1_ and so on are the arguments.
        let doubling = |count| {
            let arguments = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
                .chars()
                .map(|n| format!("S_IS{n}_S{n}_E"));
            Name::new(format!(
                "_Z1f1pIiiE{}",
                arguments.take(count).collect::<String>()
            ))
        };
        assert_eq!(
            demangled(&doubling(1)).unwrap(),
            "f(p<int, int>, p<p<int, int>, p<int, int> >)"
        );
        assert_eq!(demangled(&doubling(20)).map(|name| name.len()), None);
    }
}
