//! The prefix tree that holds exports, and a shared cache's aliases.

use super::buffer::Buffer;

/// A name and its payload.
pub type Entry = (Vec<u8>, Vec<u8>);

#[derive(Default)]
struct Node {
    payload: Vec<u8>,
    children: Vec<(Vec<u8>, usize)>,
}

pub fn encode(mut entries: Vec<Entry>) -> Vec<u8> {
    if entries.is_empty() {
        return Vec::new();
    }
    entries.sort();
    let mut nodes = Vec::new();
    add_node(&mut nodes, &entries, 0);
    // A node's size depends on the width of its children's offsets, so lay them out until nothing
    // moves.
    let mut offsets = vec![0; nodes.len()];
    loop {
        let before = offsets.clone();
        let mut out = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            offsets[index] = out.len() as u64;
            out = out
                .uleb(node.payload.len() as u64)
                .raw(&node.payload)
                .raw(&[node.children.len() as u8]);
            out = node.children.iter().fold(out, |out, (label, child)| {
                out.c_string(label).uleb(before[*child])
            });
        }
        if offsets == before {
            return out;
        }
    }
}

/// Adds the node for sorted `entries` that agree in their first `depth` bytes.
fn add_node(nodes: &mut Vec<Node>, entries: &[Entry], depth: usize) -> usize {
    let index = nodes.len();
    nodes.push(Node::default());
    for group in entries.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth)) {
        let (first, last) = (&group[0].0, &group[group.len() - 1].0);
        if first.len() == depth {
            nodes[index].payload = group[0].1.clone();
        } else {
            let shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
            let child = add_node(nodes, group, shared);
            nodes[index]
                .children
                .push((first[depth..shared].to_vec(), child));
        }
    }
    index
}
