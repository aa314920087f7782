//! What the loader settles at the program's start, so that `dlopen` may be refused it: an executable stack, and room
//! for static TLS.

use std::ops::Range;

use bstr::ByteSlice;

use super::walk::Walk;
use super::{message, policy};
use crate::loader::Machine;
use crate::loader::elf::SymbolTable;
use crate::loader::elf::files;
use crate::model::elf::{Objection, ObjectionKind, StackRequest};
use crate::model::{Arch, Graph, Name, Node, NodeId, Process, Purpose};

pub const TUNABLES: &str = "GLIBC_TUNABLES";
const STACK_TUNABLE: &str = "glibc.rtld.execstack";

/// The bytes that are set aside for static TLS, besides the optional ones.
const TLS_SURPLUS: u64 = 1152;
const OPTIONAL_TLS: u64 = 512;
/// The whole block is rounded up, which leaves less than this to spare.
const TLS_ROUNDING: u64 = 64;

pub fn check(walk: &mut Walk, nodes: Range<NodeId>) {
    for node in nodes.clone() {
        let objection = executable_stack(walk, node);
        walk.graph.objections.extend(objection);
    }
    if walk.search.process.check_symbols {
        let objection = static_tls(walk, nodes);
        walk.graph.objections.extend(objection);
    }
}

fn is_opened(graph: &Graph, node: NodeId) -> bool {
    let edge = graph.nodes[node].loaded_by;
    !message::is_at_launch(graph, edge)
        && graph
            .route_to(node)
            .iter()
            .all(|&id| graph.edges[graph.nodes[id].loaded_by].purpose != Purpose::Insert)
}

/// A restricted process has no tunables.
fn tunable(graph: &Graph, process: &Process, name: &str) -> Option<u64> {
    let list = process
        .variable(TUNABLES)
        .filter(|_| graph.context.restriction.is_none())?;
    let mut settings = list
        .rsplit_str(":")
        .filter_map(|setting| setting.split_once_str("="));
    let value = settings
        .find(|(key, _)| *key == name.as_bytes())?
        .1
        .to_str()
        .ok()?;
    match value.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => value.parse().ok(),
    }
}

/// The tunables, after any that are set.
pub fn allowing_executable_stack(earlier: Option<&Name>) -> Name {
    let earlier = earlier
        .map(|list| Name::concat(&[list, b":"]))
        .unwrap_or_default();
    Name::concat(&[&earlier, STACK_TUNABLE.as_bytes(), b"=2"])
}

fn stack_request(graph: &Graph, node: NodeId) -> Option<StackRequest> {
    let image = graph.nodes[node].image.as_ref()?;
    match image.elf()?.executable_stack {
        Some(is_set) => is_set.then_some(StackRequest::Flag),
        // Without `PT_GNU_STACK`, a file gets what was usual when its architecture was new.
        None => matches!(image.arch, Arch::X86_64 | Arch::I386).then_some(StackRequest::NoHeader),
    }
}

fn executable_stack(walk: &Walk, node: NodeId) -> Option<Objection> {
    let (graph, process, glibc) = (&walk.graph, walk.search.process, walk.search.glibc);
    let request = stack_request(graph, node).filter(|_| is_opened(graph, node))?;
    let mut at_start = (0..node).filter(|&id| !is_opened(graph, id));
    // The value 2 came with 2.42, and distributions have put it into 2.41.
    let can_be_allowed =
        process.glibc.is_some() || !glibc.installed || glibc.built.has_stack_tunable;
    let is_allowed = can_be_allowed && tunable(graph, process, STACK_TUNABLE) == Some(2);
    let fatal = glibc.release >= policy::FIRST_TO_REFUSE_EXECUTABLE_STACK;
    // The system's own files will be upgraded along with its loader.
    let is_harmless = !fatal && files::is_system(&graph.nodes[node].path);
    if is_allowed || is_harmless || at_start.any(|id| stack_request(graph, id).is_some()) {
        return None;
    }
    let allowing = allowing_executable_stack(process.variable(TUNABLES));
    Some(Objection {
        image: node,
        kind: ObjectionKind::ExecutableStack {
            request,
            refused_from: policy::FIRST_TO_REFUSE_EXECUTABLE_STACK,
            allowing: (can_be_allowed && graph.context.restriction.is_none())
                .then_some((TUNABLES, allowing)),
        },
        fatal,
        loader_message: Some(message::executable_stack(graph, node)),
    })
}

fn static_tls_size(machine: &Machine, node: &Node) -> Option<u64> {
    let image = node.image.as_ref()?;
    let size = Some(image.elf()?.tls_size).filter(|size| *size > 0)?;
    // Every process has its C library from the start, even one that is unknown.
    let is_glibcs = image
        .install_name
        .as_ref()
        .is_some_and(policy::is_part_of_glibc);
    (!is_glibcs && SymbolTable::of(machine, node)?.ok()?.has_static_tls).then_some(size)
}

/// The first of the newest nodes that overflows the reserve. Libraries are relocated from the last to the first.
fn static_tls(walk: &mut Walk, nodes: Range<NodeId>) -> Option<Objection> {
    let graph = &walk.graph;
    let optional = tunable(graph, walk.search.process, "glibc.rtld.optional_static_tls")
        .unwrap_or(OPTIONAL_TLS);
    let reserve = TLS_SURPLUS.saturating_add(optional);
    // With TLS descriptors, which arm64 uses, ordinary libraries may have used up the optional part.
    let safe = if graph.context.arch == Arch::Arm64 {
        TLS_SURPLUS
    } else {
        reserve
    };
    let block = |id: NodeId| Some((id, static_tls_size(walk.search.machine, &graph.nodes[id])?));
    let added: Vec<(NodeId, u64)> = nodes
        .rev()
        .filter_map(block)
        .filter(|(id, _)| is_opened(graph, *id))
        .collect();
    let total_of = |blocks: &[(NodeId, u64)]| {
        blocks
            .iter()
            .fold(0_u64, |sum, (_, size)| sum.saturating_add(*size))
    };
    let mut blocks = [std::mem::take(&mut walk.static_tls), added.clone()].concat();
    let total = total_of(&blocks);
    let fatal = graph.context.executable.is_some() && total >= reserve.saturating_add(TLS_ROUNDING);
    let limit = if fatal { reserve } else { safe };
    let before = blocks.len() - added.len();
    let culprit = (before..blocks.len()).find(|&index| total_of(&blocks[..=index]) > limit);
    let objection = culprit.map(|index| Objection {
        image: blocks[index].0,
        kind: ObjectionKind::StaticTls {
            total,
            reserve,
            largest: blocks
                .iter()
                .max_by_key(|(_, size)| *size)
                .map_or(0, |(node, _)| *node),
        },
        fatal,
        loader_message: Some(message::static_tls(graph, blocks[index].0)),
    });
    // A `dlopen` that fails gives its room back.
    blocks.truncate(if fatal { before } else { blocks.len() });
    walk.static_tls = blocks;
    objection
}
