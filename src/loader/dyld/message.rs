//! Turns a failure in a simulated load into the text that the same version of dyld would print.
//!
//! An *edge* is the search for one library, with an *attempt* for each path tried. The *client* is
//! the image that wants it. Rn is a rule in `docs/dyld-rules.md`. dyld4 replaced dyld2 in macOS 12.
//! The strings are Apple's, with their odd spacing, and the version checks follow Apple's changes.

use goblin::mach::header::{MH_CORE, MH_DSYM, MH_DYLIB_STUB, MH_DYLINKER, MH_OBJECT};

use super::paths::IOS_SUPPORT;
use super::policy::{Policy, loadable_archs};
use super::{minimum_macos, platforms};
use crate::format::macho::{ImportSource, MachOImport};
use crate::model::Unreadable::{Damaged, Empty, Truncated};
use crate::model::macho::Platform;
use crate::model::*;

/// Formats the parts of a message as the graph's dyld version does.
struct MessageStyle<'a> {
    graph: &'a Graph,
    policy: Policy,
    platform: Platform,
}

/// The message for the failed edge `index`. To save memory, dyld4's list of tried paths has a
/// placeholder for each long run of missing ones, which `LoaderMessage` expands when printed.
pub fn failure_message(graph: &Graph, index: usize) -> LoaderMessage {
    let style = MessageStyle::new(graph);
    let text = failure_text(&style, index);
    // dyld2 lists only the paths that exist.
    if style.policy.is_dyld2() {
        return text.into();
    }
    let tried = graph.edges[index].tried.iter();
    let missing_runs = tried.filter_map(|attempt| attempt.after.as_deref().cloned());
    LoaderMessage::new(text, missing_runs.collect())
}

fn failure_text(style: &MessageStyle, index: usize) -> String {
    let edge = &style.graph.edges[index];
    let (name, reason) = (&edge.dependency.name, style.reason(edge));
    let body = match (edge.purpose, edge.client) {
        (Purpose::Link, Some(client)) => {
            let (name, client) = (style.quote(name), style.describe_client(client));
            format!("Library not loaded: {name}\n  Referenced from: {client}\n  Reason: {reason}")
        }
        (Purpose::Insert, _) if style.policy.is_dyld2() => {
            format!("could not load inserted library '{name}' because {reason}")
        }
        (Purpose::Insert, _) => {
            format!("terminating because inserted dylib '{name}' could not be loaded: {reason}")
        }
        // The kernel checks the CPU and signature before dyld runs, so the shell reports those.
        (Purpose::Launch, _) => match edge.tried.last().map(|attempt| &attempt.outcome) {
            Some(Outcome::WrongArch { .. }) => {
                return format!("{name}: Bad CPU type in executable");
            }
            Some(Outcome::Unsigned) | None => return "Killed: 9".into(),
            Some(outcome) => format!("{} in {name}", common_reason(outcome)),
        },
        _ => reason,
    };
    style.prefix(index) + &body
}

pub fn missing_symbol(graph: &Graph, missing: &Unbound, import: MachOImport) -> String {
    let style = MessageStyle::new(graph);
    let (policy, client) = (style.policy, style.describe_client(missing.client));
    // The symbol as it is written after a colon, and at the end of a sentence.
    let (symbol, symbol_in_sentence) = if style.uses_quoted_style() {
        let symbol = format!("({})", missing.symbol);
        (symbol.clone(), symbol)
    } else {
        (missing.symbol.to_string(), format!("'{}'", missing.symbol))
    };
    let head = format!("Symbol not found: {symbol}\n  Referenced from: {client}\n  ");
    let library = missing.expected.and_then(|edge| graph.edges[edge].resolved);
    let library = library.map(|node| style.describe_image(node));
    let expected_in = |fallback| library.as_deref().unwrap_or(fallback);
    let is_weak_definition = import.provider == ImportSource::WeakDefinition;
    let body = if policy.is_dyld2() && missing.lazy {
        let library = expected_in("flat namespace");
        format!("lazy symbol binding failed: {head}Expected in: {library}")
    } else if policy.is_dyld2() {
        format!("{head}Expected in: {}", expected_in("flat namespace"))
    } else if missing.lazy && policy.since_macos(15, 4) {
        "missing lazy symbol called".into()
    } else if missing.lazy {
        "missing symbol called".into()
    } else if missing.expected.is_some() && policy.since_macos(13, 0) {
        let library = expected_in("<no uuid> unknown");
        format!("{head}Expected in:     {library}")
    } else if missing.expected.is_some() {
        format!("{head}Expected in: {}", expected_in("unknown"))
    } else if is_weak_definition && policy.since_macos(15, 0) {
        format!("{head}Expected as weak-def export from some loaded dylib")
    } else if is_weak_definition {
        format!("weak-def symbol not found {symbol_in_sentence}")
    } else {
        format!("symbol not found in flat namespace {symbol_in_sentence}")
    };
    style.prefix(graph.nodes[missing.client].loaded_by) + &body
}

/// The message for an image that dyld has loaded but cannot use.
pub fn halt(graph: &Graph, image: NodeId, reason: FatalErrorKind) -> String {
    MessageStyle::new(graph).prefix(graph.nodes[image].loaded_by)
        + match reason {
            FatalErrorKind::SecondUuid => "multiple LC_UUID load commands",
            FatalErrorKind::NoEntryPoint => "main executable has no entry point",
            FatalErrorKind::NoSystemLibrary => "libdyld.dylib not found",
        }
}

/// The `MH_*` file type of a file that is not a library, a bundle or an executable.
fn file_type(kind: UnloadableKind) -> Option<u32> {
    match kind {
        UnloadableKind::Object => Some(MH_OBJECT),
        UnloadableKind::CoreDump => Some(MH_CORE),
        UnloadableKind::DynamicLinker => Some(MH_DYLINKER),
        UnloadableKind::StubLibrary => Some(MH_DYLIB_STUB),
        UnloadableKind::Dsym => Some(MH_DSYM),
        _ => None,
    }
}

/// The reasons for rejecting a file that have the same text in every dyld version.
fn common_reason(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Malformed(reason) => reason.clone(),
        Outcome::DuplicateRpath(rpath) => format!("duplicate LC_RPATH '{rpath}'"),
        Outcome::RelativePathRejected => "relative path not allowed in hardened program".into(),
        Outcome::Protected => "cannot override a protected system dylib".into(),
        Outcome::NotAFile => "not a file".into(),
        Outcome::WrongPlatform(platform) => format!("wrong platform ({platform})"),
        _ => "not a loadable mach-o file".into(),
    }
}

impl<'a> MessageStyle<'a> {
    fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            policy: Policy(graph.context.version),
            platform: graph.context.platform.unwrap_or(Platform::MACOS),
        }
    }

    /// The start of a message about `edge`, which names its `dlopen` unless it is in the launch.
    fn prefix(&self, edge: usize) -> String {
        let mut earlier = self.graph.edges[..=edge].iter();
        let opened = earlier.rfind(|edge| edge.purpose == Purpose::Open);
        match opened.map(|opened| &opened.dependency.name) {
            // The number is the mode of `dlopen`, `RTLD_NOW`.
            Some(name) if self.policy.is_dyld2() => format!("dlopen({name}, 2): "),
            Some(name) => format!("dlopen({name}, 0x0002): "),
            None if self.policy.is_dyld2() => "dyld: ".into(),
            None => "dyld[PID]: ".into(),
        }
    }

    /// R41: macOS 12.5 to 12.7 put paths in quotes, and symbols and architectures in parentheses.
    fn uses_quoted_style(&self) -> bool {
        self.policy.since_macos(12, 5) && !self.policy.since_macos(13, 0)
    }

    fn quote(&self, text: impl std::fmt::Display) -> String {
        let quote = if self.uses_quoted_style() { "'" } else { "" };
        format!("{quote}{text}{quote}")
    }

    /// An image's path, which from macOS 13 follows its UUID.
    fn describe_image(&self, node: NodeId) -> String {
        let node = &self.graph.nodes[node];
        if !self.policy.since_macos(13, 0) {
            return self.quote(&node.path);
        }
        let macho = node.image.as_ref().and_then(|image| image.macho());
        let uuid = macho.and_then(|macho| macho.uuid_text());
        format!("<{}> {}", uuid.as_deref().unwrap_or("no uuid"), node.path)
    }

    /// R42: [`Self::describe_image`], with a note if the image is built for a newer macOS.
    fn describe_client(&self, node: NodeId) -> String {
        let (image, node) = (self.describe_image(node), &self.graph.nodes[node]);
        let min_os = node.image.as_deref().and_then(minimum_macos);
        match min_os.filter(|min_os| *min_os > self.policy.macos()) {
            Some(min_os) if self.policy.is_dyld2() => {
                format!("{image} (which was built for Mac OS X {min_os})")
            }
            Some(min_os) if self.policy.since_macos(13, 0) => {
                format!("{image} (built for macOS {min_os} which is newer than running OS)")
            }
            _ => image,
        }
    }

    /// The text after `Reason:`.
    fn reason(&self, edge: &Edge) -> String {
        if self.policy.is_dyld2() {
            return self.dyld2_reason(edge);
        }
        let mut tried = String::new();
        for attempt in &edge.tried {
            // `after` is a long run of missing paths that came before this one.
            if attempt.after.is_some() {
                tried += &LoaderMessage::for_each_path("'", "' (no such file), ");
            }
            // dyld never tries a path that it may not use, or cannot expand.
            if !matches!(attempt.outcome, Outcome::HostUnknown | Outcome::Forbidden) {
                tried += &format!("'{}' ({}), ", attempt.path, self.attempt_reason(attempt));
            }
        }
        let mut reason = match tried.trim_end_matches(", ") {
            "" => String::new(),
            list => format!("tried: {list}"),
        };
        let name = &edge.dependency.name;
        let lacks_rpaths = tried.is_empty() && name.starts_with(b"@rpath/");
        if name.starts_with(b"@") && self.graph.at_paths_forbidden {
            reason += ", (security policy does not allow @ path expansion)";
        } else if lacks_rpaths && self.policy.since_macos(14, 0) {
            reason += if edge.tried.is_empty() || !self.policy.since_macos(15, 0) {
                "no LC_RPATH's found"
            } else {
                "no LC_RPATH's used.  They may be invalid, eg, not start with '@loader_path' or \
                 '@executable_path'"
            };
        }
        reason
    }

    /// R43: the text in parentheses after a path that dyld4 has tried.
    fn attempt_reason(&self, attempt: &Attempt) -> String {
        use Outcome::*;
        let path = &attempt.path;
        let cache = self.cache_remark(attempt);
        match &attempt.outcome {
            // 62 is ELOOP on macOS.
            BrokenLink { loops: true, .. } => format!("errno=62{cache}"),
            Absent | BrokenLink { .. } | Outside(_) => format!("no such file{cache}"),
            NotAFile => format!("not a file{cache}"),
            Errno(errno) => format!("errno={errno}{cache}"),
            Unreadable(Truncated(why) | Damaged(why)) => why.clone(),
            Unreadable(Empty) => String::new(),
            Unreadable(_) if self.policy.since_macos(15, 4) => {
                "slice is not valid mach-o file".into()
            }
            Unreadable(_) => "not a mach-o file".into(),
            WrongArch { have, universal } => self.wrong_arch(have, *universal),
            WrongPlatform(have) => {
                let have = platforms::name(self.policy, *have);
                let need = platforms::name(self.policy, self.platform);
                format!(
                    "mach-o file ({path}), but incompatible platform (have '{have}', need '{need}')"
                )
            }
            WrongKind(Kind::Plugin) => format!("cannot link against bundle '{path}'"),
            WrongKind(Kind::Executable) => {
                format!("cannot link against a main executable '{path}'")
            }
            WrongKind(Kind::Other(kind)) if let Some(number) = file_type(*kind) => {
                format!("unloadable mach-o file type {number} '{path}'")
            }
            WrongKind(_) => format!("unloadable mach-o file type '{path}'"),
            Unsigned => format!("missing code signature in <no uuid> '{path}'"),
            ForeignTeam(_) => format!(
                "code signature in <no uuid> '{path}' not valid for use in process: \
                 mapping process and mapped file (non-platform) have different Team IDs"
            ),
            other => common_reason(other),
        }
    }

    /// From macOS 13, dyld adds this for a system path, except in the pass that skips the cache.
    fn cache_remark(&self, attempt: &Attempt) -> &'static str {
        let path = attempt.path.after(IOS_SUPPORT).unwrap_or(&attempt.path);
        let is_system = path.starts_with(b"/usr/lib/") || path.starts_with(b"/System/Library/");
        if is_system && self.policy.since_macos(13, 0) && attempt.rule != Rule::OnDisk {
            return ", not in dyld cache";
        }
        ""
    }

    fn wrong_arch(&self, have: &[Arch], universal: bool) -> String {
        let have = join_archs(have, ",");
        let process = self.graph.context.arch;
        // The outermost quotes are added below.
        let need = match process {
            Arch::Arm64 if self.policy.since_macos(26, 0) => {
                "arm64e' or 'arm64e.v1' or 'arm64' or 'arm64".into()
            }
            _ if self.policy.since_macos(15, 0) => join_archs(&loadable_archs(process), "' or '"),
            _ => process.to_string(),
        };
        let what = if universal {
            "fat file, but missing compatible"
        } else {
            "mach-o file, but is an incompatible"
        };
        if self.uses_quoted_style() {
            format!("{what} architecture (have ({have}), need ({need}))")
        } else {
            format!("{what} architecture (have '{have}', need '{need}')")
        }
    }

    /// R45: dyld2's text after `Reason:`.
    fn dyld2_reason(&self, edge: &Edge) -> String {
        use Outcome::*;
        let mut found = String::new();
        for attempt in &edge.tried {
            let path = &attempt.path;
            let why = match &attempt.outcome {
                IncompatibleVersion(have) => {
                    let client = edge.client.map(|id| self.graph.nodes[id].path.leaf());
                    return format!(
                        "Incompatible library version: {} requires version {} or later, \
                         but {} provides version {}",
                        client.unwrap_or_default(),
                        edge.dependency.compatibility_version.to_full_string(),
                        path.leaf(),
                        have.to_full_string(),
                    );
                }
                Absent | BrokenLink { .. } | Outside(_) | HostUnknown | Forbidden => continue,
                Errno(errno) => format!("stat() failed with errno={errno}"),
                Unreadable(_) if attempt.short => "file too short".into(),
                Unreadable(Truncated(why)) => format!("truncated mach-o error: {why}"),
                Unreadable(_) => "unknown file type".into(),
                WrongArch {
                    universal: true, ..
                } => "no matching architecture in universal wrapper".into(),
                WrongArch { .. } => "mach-o, but wrong architecture".into(),
                WrongKind(_) => "mach-o, but wrong filetype".into(),
                WrongPlatform(_) => format!("mach-o, but not built for platform {}", self.platform),
                RelativePathRejected => {
                    "file system relative paths not allowed in hardened programs".into()
                }
                Unsigned | ForeignTeam(_) => format!(
                    "code signature in ({path}) not valid for use in process using Library Validation"
                ),
                other => common_reason(other),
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

fn join_archs(archs: &[Arch], separator: &str) -> String {
    let names: Vec<_> = archs.iter().map(Arch::to_string).collect();
    names.join(separator)
}
