//! Two things that glibc decides at launch, and that can therefore make a later `dlopen` fail:
//! whether the stack is executable, and how much space there is for static thread-local storage
//! (TLS). [`check`] records a problem for each newly loaded image (a *node*) that exceeds them. The
//! *host* is the program that opens a library, and may be unknown.

use std::ops::Range;

use bstr::ByteSlice;

use super::walk::GlibcWalk;
use super::{message, policy};
use crate::loader::Machine;
use crate::loader::elf::{SymbolTable, files};
use crate::model::elf::{ImageProblemKind, StackRequest};
use crate::model::{Arch, Graph, Name, Node, NodeId, Purpose};

pub const TUNABLES: &str = "GLIBC_TUNABLES";
const STACK_TUNABLE: &str = "glibc.rtld.execstack";
const TLS_TUNABLE: &str = "glibc.rtld.optional_static_tls";

/// The bytes of static TLS that glibc reserves for `dlopen`, besides the optional ones.
const TLS_SURPLUS: u64 = 1152;
/// The default of `TLS_TUNABLE`.
const OPTIONAL_TLS: u64 = 512;
/// The size of the TLS block is rounded up, which adds fewer than this many bytes to the reserve.
const TLS_ROUNDING: u64 = 64;

pub fn check(walk: &mut GlibcWalk, nodes: Range<NodeId>) {
    for node in nodes.clone() {
        check_executable_stack(walk, node);
    }
    if walk.process.check_symbols {
        check_static_tls(walk, nodes);
    }
}

/// Whether an image was loaded by `dlopen`, and not by the launch or through `LD_PRELOAD`.
fn is_dlopened(graph: &Graph, node: NodeId) -> bool {
    let is_preload = |id| graph.edge_to(id).purpose == Purpose::Insert;
    !message::is_at_launch(graph, graph.nodes[node].loaded_by)
        && !graph.load_chain(node).into_iter().any(is_preload)
}

/// The last value that `GLIBC_TUNABLES` gives to `name`. The variable looks like
/// `glibc.rtld.execstack=2:glibc.rtld.optional_static_tls=0x800`.
fn tunable(walk: &GlibcWalk, name: &str) -> Option<u64> {
    let list = walk.trusted_variable(TUNABLES)?;
    let mut settings = list.rsplit_str(":").filter_map(|s| s.split_once_str("="));
    let (_, value) = settings.find(|(key, _)| *key == name.as_bytes())?;
    let value = value.to_str().ok()?;
    match value.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => value.parse().ok(),
    }
}

/// A value for `GLIBC_TUNABLES` that keeps the `current` one and allows an executable stack.
pub fn tunables_for_executable_stack(current: Option<&Name>) -> Name {
    let current = current.map_or(Name::default(), |list| Name::concat(&[list, b":"]));
    Name::concat(&[&current, STACK_TUNABLE.as_bytes(), b"=2"])
}

/// Why an image needs an executable stack, if it does.
fn stack_request(graph: &Graph, node: NodeId) -> Option<StackRequest> {
    let image = graph.nodes[node].image.as_ref()?;
    match image.elf()?.executable_stack {
        Some(is_set) => is_set.then_some(StackRequest::Flag),
        // Without `PT_GNU_STACK`, the architecture's historical default applies.
        None => matches!(image.arch, Arch::X86_64 | Arch::I386).then_some(StackRequest::NoHeader),
    }
}

/// Whether `glibc.rtld.execstack=2` works, which makes the stack executable at launch. It came with
/// glibc 2.42 and was backported to 2.41, so it is assumed unless the real loader shows otherwise.
fn has_stack_tunable(walk: &GlibcWalk) -> bool {
    let is_real_loader = walk.process.glibc.is_none() && walk.state.glibc.is_installed;
    !is_real_loader || walk.state.glibc.ld_so.has_stack_tunable
}

fn check_executable_stack(walk: &mut GlibcWalk, node: NodeId) {
    let graph = &walk.graph;
    let request = match stack_request(graph, node) {
        Some(request) if is_dlopened(graph, node) => request,
        _ => return,
    };
    let mut at_launch = (0..node).filter(|&id| !is_dlopened(graph, id));
    let is_already_executable = (has_stack_tunable(walk)
        && tunable(walk, STACK_TUNABLE) == Some(2))
        || at_launch.any(|id| stack_request(graph, id).is_some());
    // On an older glibc this only warns about an upgrade, which also replaces the system libraries.
    let fatal = walk.state.glibc.release >= policy::FIRST_TO_REJECT_EXECUTABLE_STACK;
    if is_already_executable || (!fatal && files::is_system(&graph.nodes[node].path)) {
        return;
    }
    // A restricted process, such as a setuid one, ignores the variable.
    let can_use_tunable = has_stack_tunable(walk) && graph.context.restriction.is_none();
    let tunables = tunables_for_executable_stack(walk.process.variable(TUNABLES));
    let kind = ImageProblemKind::ExecutableStack {
        request,
        rejected_from: policy::FIRST_TO_REJECT_EXECUTABLE_STACK,
        allowing: can_use_tunable.then_some((TUNABLES, tunables)),
    };
    let message = message::executable_stack(graph, node);
    walk.add_problem(node, kind, fatal, Some(message));
}

fn static_tls_size(machine: &Machine, node: &Node) -> Option<u64> {
    let image = node.image.as_ref()?;
    let (size, soname) = (image.elf()?.tls_size, image.install_name.as_ref());
    // Every process, even an unknown host, has loaded the C library at launch.
    if size == 0 || soname.is_some_and(policy::is_part_of_glibc) {
        return None;
    }
    let table = SymbolTable::of(machine, node)?.ok()?;
    table.has_static_tls.then_some(size)
}

/// Reports the first of `nodes` whose static TLS does not fit in the reserve.
fn check_static_tls(walk: &mut GlibcWalk, nodes: Range<NodeId>) {
    // Each block is a node and its size. Those from earlier calls of `dlopen` come first.
    let mut blocks = std::mem::take(&mut walk.state.static_tls);
    let (graph, first_new) = (&walk.graph, blocks.len());
    // glibc relocates libraries, and so allocates their TLS, from the last to the first.
    for node in nodes.rev() {
        if let Some(size) = static_tls_size(walk.machine, &graph.nodes[node])
            && is_dlopened(graph, node)
        {
            blocks.push((node, size));
        }
    }
    let reserve = TLS_SURPLUS.saturating_add(tunable(walk, TLS_TUNABLE).unwrap_or(OPTIONAL_TLS));
    let total = total_size(&blocks);
    // An overflow is certain only if the host is known and rounding cannot make up for it.
    let fatal = graph.context.executable.is_some() && total >= reserve.saturating_add(TLS_ROUNDING);
    // With arm64's TLS descriptors, ordinary libraries may have used up the optional part, so warn
    // about anything that needs it.
    let warns_early = !fatal && graph.context.arch == Arch::Arm64;
    let limit = if warns_early { TLS_SURPLUS } else { reserve };
    let overflowing = (first_new..blocks.len()).find(|&at| total_size(&blocks[..=at]) > limit);
    if let Some(index) = overflowing {
        let (node, _) = blocks[index];
        let largest = blocks.iter().max_by_key(|(_, size)| *size);
        let kind = ImageProblemKind::StaticTls {
            total,
            reserve,
            largest: largest.map_or(node, |(largest, _)| *largest),
        };
        let message = message::static_tls(graph, node);
        walk.add_problem(node, kind, fatal, Some(message));
    }
    if fatal {
        // A failed `dlopen` frees its TLS again.
        blocks.truncate(first_new);
    }
    walk.state.static_tls = blocks;
}

fn total_size(blocks: &[(NodeId, u64)]) -> u64 {
    let sizes = blocks.iter().map(|(_, size)| *size);
    sizes.fold(0, u64::saturating_add)
}
