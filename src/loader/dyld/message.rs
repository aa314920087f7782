//! What each version of dyld prints when a load fails (R41-R45).

use goblin::mach::header::{MH_CORE, MH_DSYM, MH_DYLIB_STUB, MH_DYLINKER, MH_OBJECT};

use super::platforms;
use super::policy::{Policy, loadable_archs};
use crate::model::macho::Platform;
use crate::model::{
    Arch, Attempt, Edge, Graph, HaltReason, Kind, LoaderMessage, NodeId, OtherKind, Outcome,
    Purpose, Rule, Unbound, Unreadable,
};

struct Wording<'a> {
    graph: &'a Graph,
    policy: Policy,
}

pub fn failure_message(graph: &Graph, index: usize) -> LoaderMessage {
    // dyld2 names only the paths at which it met something.
    let listed = graph.edges[index]
        .tried
        .iter()
        .filter(|_| !Policy(graph.context.version).is_dyld2());
    let absences = listed.filter_map(|attempt| attempt.after.as_deref().cloned());
    LoaderMessage::new(failure(graph, index), absences.collect())
}

fn failure(graph: &Graph, index: usize) -> String {
    let wording = Wording {
        graph,
        policy: Policy(graph.context.version),
    };
    let edge = &graph.edges[index];
    let name = &edge.dependency.name;
    let body = match (edge.purpose, edge.client) {
        (Purpose::Link, Some(client)) => {
            let (name, client) = (wording.quote(name), wording.client(client));
            format!(
                "Library not loaded: {name}\n  Referenced from: {client}\n  Reason: {}",
                wording.reason(edge)
            )
        }
        (Purpose::Insert, _) if wording.policy.is_dyld2() => {
            format!(
                "could not load inserted library '{name}' because {}",
                wording.reason(edge)
            )
        }
        (Purpose::Insert, _) => {
            format!(
                "terminating because inserted dylib '{name}' could not be loaded: {}",
                wording.reason(edge)
            )
        }
        // The kernel refuses these before dyld runs, and it is the shell that speaks.
        (Purpose::Launch, _) => match edge.tried.last().map(|attempt| &attempt.outcome) {
            Some(Outcome::WrongArch { .. }) => {
                return format!("{name}: Bad CPU type in executable");
            }
            Some(Outcome::Unsigned) | None => return "Killed: 9".into(),
            Some(outcome) => format!("{} in {name}", refusal(outcome)),
        },
        _ => wording.reason(edge),
    };
    wording.prefix(index) + &body
}

pub fn unbound(graph: &Graph, missing: &Unbound, is_weak_definition: bool) -> String {
    let wording = Wording {
        graph,
        policy: Policy(graph.context.version),
    };
    let prefix = wording.prefix(graph.nodes[missing.client].loaded_by);
    let client = wording.client(missing.client);
    let symbol = if wording.quotes() {
        format!("({})", missing.symbol)
    } else {
        missing.symbol.to_string()
    };
    let head = format!("Symbol not found: {symbol}\n  Referenced from: {client}\n  ");
    let library = missing.expected.map(|edge| graph.edges[edge].resolved);
    let body = match library {
        _ if wording.policy.is_dyld2() => {
            let lazy = if missing.lazy {
                "lazy symbol binding failed: "
            } else {
                ""
            };
            let place = library.flatten().map_or("flat namespace".into(), |node| {
                graph.nodes[node].path.to_string()
            });
            format!("{lazy}{head}Expected in: {place}")
        }
        _ if missing.lazy && wording.policy.since(15, 4) => "missing lazy symbol called".into(),
        _ if missing.lazy => "missing symbol called".into(),
        None if is_weak_definition && wording.policy.since(15, 0) => {
            format!("{head}Expected as weak-def export from some loaded dylib")
        }
        None if is_weak_definition && wording.quotes() => {
            format!("weak-def symbol not found {symbol}")
        }
        None if is_weak_definition => format!("weak-def symbol not found '{symbol}'"),
        None if wording.quotes() => format!("symbol not found in flat namespace {symbol}"),
        None => format!("symbol not found in flat namespace '{symbol}'"),
        _ if wording.policy.since(13, 0) => {
            let place = library
                .flatten()
                .map_or("<no uuid> unknown".into(), |node| wording.image(node));
            format!("{head}Expected in:     {place}")
        }
        _ => format!(
            "{head}Expected in: {}",
            library
                .flatten()
                .map_or("unknown".into(), |node| wording.image(node))
        ),
    };
    prefix + &body
}

pub fn halt(graph: &Graph, image: NodeId, reason: HaltReason) -> String {
    let wording = Wording {
        graph,
        policy: Policy(graph.context.version),
    };
    wording.prefix(graph.nodes[image].loaded_by)
        + match reason {
            HaltReason::SecondUuid => "multiple LC_UUID load commands",
            HaltReason::NoEntryPoint => "main executable has no entry point",
            HaltReason::NoSystemLibrary => "libdyld.dylib not found",
        }
}

/// The `MH_*` number of a file that is no library, plug-in or program.
fn file_type(kind: OtherKind) -> Option<u32> {
    match kind {
        OtherKind::Object => Some(MH_OBJECT),
        OtherKind::CoreDump => Some(MH_CORE),
        OtherKind::DynamicLinker => Some(MH_DYLINKER),
        OtherKind::StubLibrary => Some(MH_DYLIB_STUB),
        OtherKind::Dsym => Some(MH_DSYM),
        _ => None,
    }
}

/// The refusals that every version words alike.
fn refusal(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Malformed(reason) => reason.clone(),
        Outcome::DuplicateRpath(rpath) => format!("duplicate LC_RPATH '{rpath}'"),
        Outcome::RelativeRefused => "relative path not allowed in hardened program".into(),
        Outcome::Protected => "cannot override a protected system dylib".into(),
        Outcome::NotAFile => "not a file".into(),
        Outcome::WrongPlatform(platform) => format!("wrong platform ({platform})"),
        _ => "not a loadable mach-o file".into(),
    }
}

impl Wording<'_> {
    /// Each edge belongs to the launch, or to the last `dlopen` before it.
    fn prefix(&self, edge: usize) -> String {
        let opened = self.graph.edges[..=edge]
            .iter()
            .rfind(|edge| edge.purpose == Purpose::Open);
        match (opened, self.policy.is_dyld2()) {
            (Some(opened), true) => format!("dlopen({}, 2): ", opened.dependency.name),
            (Some(opened), false) => format!("dlopen({}, 0x0002): ", opened.dependency.name),
            (None, true) => "dyld: ".into(),
            (None, false) => "dyld[PID]: ".into(),
        }
    }

    fn quotes(&self) -> bool {
        self.policy.since(12, 5) && !self.policy.since(13, 0)
    }

    fn quote(&self, text: impl std::fmt::Display) -> String {
        if self.quotes() {
            format!("'{text}'")
        } else {
            text.to_string()
        }
    }

    fn image(&self, node: NodeId) -> String {
        let node = &self.graph.nodes[node];
        if !self.policy.since(13, 0) {
            return self.quote(&node.path);
        }
        let uuid = node
            .image
            .as_ref()
            .and_then(|image| image.macho()?.uuid_text());
        format!("<{}> {}", uuid.as_deref().unwrap_or("no uuid"), node.path)
    }

    fn client(&self, node: NodeId) -> String {
        let build = self.graph.nodes[node]
            .image
            .as_ref()
            .and_then(|image| Some(image.macho()?.build()));
        let addendum = match build
            .filter(|build| build.platform == Platform::MACOS && build.min_os > self.policy.0)
        {
            Some(build) if self.policy.is_dyld2() => {
                format!(" (which was built for Mac OS X {})", build.min_os)
            }
            Some(build) if self.policy.since(13, 0) => {
                format!(
                    " (built for macOS {} which is newer than running OS)",
                    build.min_os
                )
            }
            _ => String::new(),
        };
        self.image(node) + &addendum
    }

    fn reason(&self, edge: &Edge) -> String {
        if self.policy.is_dyld2() {
            return self.dyld2_reason(edge);
        }
        let mut tried = String::new();
        for attempt in &edge.tried {
            if attempt.after.is_some() {
                tried += &LoaderMessage::for_each_path("'", "' (no such file), ");
            }
            if !matches!(attempt.outcome, Outcome::HostUnknown | Outcome::Forbidden) {
                tried += &format!("'{}' ({}), ", attempt.path, self.why(attempt));
            }
        }
        let mut reason = match tried.trim_end_matches(", ") {
            "" => String::new(),
            list => format!("tried: {list}"),
        };
        let name = &edge.dependency.name;
        if name.starts_with(b"@") && self.graph.at_paths_forbidden {
            reason += ", (security policy does not allow @ path expansion)";
        } else if tried.is_empty() && name.starts_with(b"@rpath/") && self.policy.since(14, 0) {
            reason += match edge.tried.is_empty() || !self.policy.since(15, 0) {
                true => "no LC_RPATH's found",
                false => {
                    "no LC_RPATH's used.  They may be invalid, eg, not start with '@loader_path' or '@executable_path'"
                }
            };
        }
        reason
    }

    fn why(&self, attempt: &Attempt) -> String {
        let path = &attempt.path;
        let unprefixed = path.after("/System/iOSSupport").unwrap_or(path);
        let may_be_cached =
            unprefixed.starts_with(b"/usr/lib/") || unprefixed.starts_with(b"/System/Library/");
        let asked_cache = may_be_cached && self.policy.since(13, 0) && attempt.rule != Rule::OnDisk;
        let cache = if asked_cache {
            ", not in dyld cache"
        } else {
            ""
        };
        let signature = |why| {
            format!("code signature in <no uuid> '{path}' not valid for use in process: {why}")
        };
        match &attempt.outcome {
            // ELOOP, by macOS's number.
            Outcome::BrokenLink { loops: true, .. } => format!("errno=62{cache}"),
            Outcome::Absent | Outcome::BrokenLink { .. } | Outcome::Outside(_) => {
                format!("no such file{cache}")
            }
            Outcome::NotAFile => format!("not a file{cache}"),
            Outcome::Errno(errno) => format!("errno={errno}{cache}"),
            Outcome::Unreadable(Unreadable::Truncated(why) | Unreadable::Damaged(why)) => {
                why.clone()
            }
            Outcome::Unreadable(Unreadable::Empty) => String::new(),
            Outcome::Unreadable(_) if self.policy.since(15, 4) => {
                "slice is not valid mach-o file".into()
            }
            Outcome::Unreadable(_) => "not a mach-o file".into(),
            Outcome::WrongArch { have, universal } => self.wrong_arch(have, *universal),
            Outcome::WrongPlatform(have) => {
                let need = self.graph.context.platform.unwrap_or(Platform::MACOS);
                let [have, need] =
                    [*have, need].map(|platform| platforms::name(self.policy, platform));
                format!(
                    "mach-o file ({path}), but incompatible platform (have '{have}', need '{need}')"
                )
            }
            Outcome::WrongKind(Kind::Plugin) => format!("cannot link against bundle '{path}'"),
            Outcome::WrongKind(Kind::Executable) => {
                format!("cannot link against a main executable '{path}'")
            }
            Outcome::WrongKind(Kind::Other(kind)) if let Some(number) = file_type(*kind) => {
                format!("unloadable mach-o file type {number} '{path}'")
            }
            Outcome::WrongKind(_) => format!("unloadable mach-o file type '{path}'"),
            Outcome::Unsigned => format!("missing code signature in <no uuid> '{path}'"),
            Outcome::ForeignTeam(_) => {
                signature("mapping process and mapped file (non-platform) have different Team IDs")
            }
            other => refusal(other),
        }
    }

    fn wrong_arch(&self, have: &[Arch], universal: bool) -> String {
        let have = have
            .iter()
            .map(Arch::to_string)
            .collect::<Vec<_>>()
            .join(",");
        let process = self.graph.context.arch;
        let need = match process {
            Arch::Arm64 if self.policy.since(26, 0) => {
                "arm64e' or 'arm64e.v1' or 'arm64' or 'arm64".into()
            }
            _ if self.policy.since(15, 0) => loadable_archs(process)
                .iter()
                .map(Arch::to_string)
                .collect::<Vec<_>>()
                .join("' or '"),
            _ => process.to_string(),
        };
        let what = if universal {
            "fat file, but missing compatible"
        } else {
            "mach-o file, but is an incompatible"
        };
        match self.quotes() {
            true => format!("{what} architecture (have ({have}), need ({need}))"),
            false => format!("{what} architecture (have '{have}', need '{need}')"),
        }
    }

    fn dyld2_reason(&self, edge: &Edge) -> String {
        let mut found = String::new();
        for Attempt {
            path,
            outcome,
            short,
            ..
        } in &edge.tried
        {
            let why = match outcome {
                Outcome::IncompatibleVersion(have) => {
                    let client = edge
                        .client
                        .map(|client| self.graph.nodes[client].path.leaf())
                        .unwrap_or_default();
                    let (wanted, library, have) = (
                        edge.dependency.compatibility_version.in_full(),
                        path.leaf(),
                        have.in_full(),
                    );
                    return format!(
                        "Incompatible library version: {client} requires version {wanted} or later, but {library} provides version {have}"
                    );
                }
                Outcome::Absent | Outcome::BrokenLink { .. } | Outcome::Outside(_) => continue,
                Outcome::HostUnknown | Outcome::Forbidden => continue,
                Outcome::Errno(errno) => format!("stat() failed with errno={errno}"),
                Outcome::Unreadable(_) if *short => "file too short".into(),
                Outcome::Unreadable(Unreadable::Truncated(why)) => {
                    format!("truncated mach-o error: {why}")
                }
                Outcome::Unreadable(_) => "unknown file type".into(),
                Outcome::WrongArch {
                    universal: true, ..
                } => "no matching architecture in universal wrapper".into(),
                Outcome::WrongArch { .. } => "mach-o, but wrong architecture".into(),
                Outcome::WrongKind(_) => "mach-o, but wrong filetype".into(),
                Outcome::WrongPlatform(_) => {
                    format!(
                        "mach-o, but not built for platform {}",
                        self.graph.context.platform.unwrap_or(Platform::MACOS)
                    )
                }
                Outcome::RelativeRefused => {
                    "file system relative paths not allowed in hardened programs".into()
                }
                Outcome::Unsigned | Outcome::ForeignTeam(_) => {
                    format!(
                        "code signature in ({path}) not valid for use in process using Library Validation"
                    )
                }
                other => refusal(other),
            };
            found += &format!("\n\t{path}: {why}");
        }
        if found.is_empty() {
            "image not found".into()
        } else {
            format!("no suitable image found.  Did find:{found}")
        }
    }
}
