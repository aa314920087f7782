//! Looks up names in a Mach-O trie, without expanding it. Tries hold an image's exports, and the
//! shared cache's path aliases.
//!
//! A node is a ULEB128 payload size, the payload, a one-byte count of edges, and the edges. An edge
//! is a NUL-terminated label and the ULEB128 offset of a child node. A name is the concatenation of
//! the labels from the root to a node that has a payload.

/// Reads a ULEB128 from the front of `bytes`.
pub fn read_uleb128(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

/// The payload stored for `name`.
pub fn lookup<'a>(trie: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    descend(trie, trie, name, |_, _| {})
}

/// Speeds up a series of lookups. Linkers sort imports, so consecutive names share a long prefix,
/// and each lookup resumes from the deepest node that it has in common with the previous one.
#[derive(Default)]
pub struct Cursor<'a> {
    last_name: &'a [u8],
    /// The nodes on the path to `last_name`, each after the length of the prefix that leads to it.
    path: Vec<(usize, &'a [u8])>,
}

impl<'a> Cursor<'a> {
    /// `trie` must be the same in every call.
    pub fn lookup(&mut self, trie: &'a [u8], name: &'a [u8]) -> Option<&'a [u8]> {
        let shared = shared_length(self.last_name, name);
        self.last_name = name;
        let shared_nodes = self.path.partition_point(|&(prefix, _)| prefix <= shared);
        self.path.truncate(shared_nodes);
        let (prefix, node) = self.path.last().copied().unwrap_or((0, trie));
        descend(trie, node, &name[prefix..], |remaining, node| {
            self.path.push((name.len() - remaining, node))
        })
    }
}

/// The length of the common prefix of `a` and `b`.
fn shared_length(a: &[u8], b: &[u8]) -> usize {
    // Compare eight bytes at a time, and then the rest one by one.
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(a, b)| a == b).count();
    let bytes = a[whole..].iter().zip(&b[whole..]);
    whole + bytes.take_while(|(a, b)| a == b).count()
}

/// Follows `name` from `node`, and returns its payload. A node is passed as the rest of the trie
/// from its offset on. `on_node` is called with the remaining length of the name and each node that
/// any name with the same prefix would also reach.
fn descend<'a>(
    trie: &'a [u8],
    mut node: &'a [u8],
    mut name: &[u8],
    mut on_node: impl FnMut(usize, &'a [u8]),
) -> Option<&'a [u8]> {
    let mut took_empty_label = false;
    // ld64 may put a name, and the longer names that begin with it, below an edge with an empty
    // label. In a valid trie at least every second edge consumes part of the name, which bounds the
    // loop.
    for _ in 0..2 * name.len() + 2 {
        let size = read_uleb128(&mut node)?;
        let payload = node.split_off(..usize::try_from(size).ok()?)?;
        if name.is_empty() && size > 0 {
            return Some(payload);
        }
        let (label_len, child) = find_edge(node, name)?;
        took_empty_label |= label_len == 0;
        name = &name[label_len..];
        node = trie.get(usize::try_from(child).ok()?..)?;
        if !took_empty_label {
            on_node(name.len(), node);
        }
    }
    None
}

/// Chooses the edge whose label begins `name`, or else one with an empty label. Returns the length
/// of its label and the offset of its child. `edges` starts with their count.
fn find_edge(mut edges: &[u8], name: &[u8]) -> Option<(usize, u64)> {
    let mut after_empty_label = None;
    for _ in 0..*edges.split_off_first()? {
        let label = edges.split_off(..label_length(edges)?)?;
        edges = &edges[1..];
        if label.is_empty() {
            after_empty_label = Some(edges);
        } else if label.first() == name.first() && name.starts_with(label) {
            return Some((label.len(), read_uleb128(&mut edges)?));
        }
        // Skip the child's offset without decoding it.
        edges = &edges[edges.iter().position(|byte| byte & 0x80 == 0)? + 1..];
    }
    Some((0, read_uleb128(&mut after_empty_label?)?))
}

/// Finds the NUL that ends a label. Most labels are a byte or two, so the first eight bytes are
/// tested at once before calling `memchr`.
fn label_length(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let word = u64::from_le_bytes(*bytes.first_chunk().unwrap_or(&[0xff; 8]));
    // This is the usual test for a zero byte in a word. Its lowest set bit is in the first one.
    match word.wrapping_sub(ONES) & !word & (ONES << 7) {
        0 => memchr::memchr(0, bytes),
        zeros => Some(zeros.trailing_zeros() as usize / 8),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_end_on_an_empty_label() {
        // "_a" leads to a node with the edges "b" and "", whose payloads are 1 and 2.
        let trie = b"\0\x01_a\0\x06\0\x02b\0\x0d\0\x10\x01\x01\0\x01\x02\0";
        assert_eq!(
            ["_ab", "_a", "_", "_abc"].map(|name| lookup(trie, name.as_bytes())),
            [Some(&[1][..]), Some(&[2]), None, None]
        );
    }

    #[test]
    fn a_name_may_continue_past_an_empty_label() {
        // "a" leads to the edges "b" and "", and the second to a payload with the edge "c".
        let trie = b"\0\x01a\0\x05\0\x02b\0\x0c\0\x0f\x01\x01\0\x01\x02\x01c\0\x15\x01\x03\0";
        assert_eq!(
            ["ab", "a", "ac"].map(|name| lookup(trie, name.as_bytes())),
            [Some(&[1][..]), Some(&[2]), Some(&[3])]
        );
    }

    #[test]
    fn a_cursor_finds_each_name_whichever_came_before() {
        let trie = b"\0\x01a\0\x05\0\x02b\0\x0c\0\x0f\x01\x01\0\x01\x02\x01c\0\x15\x01\x03\0";
        let cases = [
            ("ab", Some(1)),
            ("a", Some(2)),
            ("ac", Some(3)),
            ("abc", None),
            ("", None),
        ];
        for (before, _) in cases {
            for (name, payload) in cases {
                let mut cursor = Cursor::default();
                cursor.lookup(trie, before.as_bytes());
                let found = cursor.lookup(trie, name.as_bytes()).map(|bytes| bytes[0]);
                assert_eq!(found, payload, "{name} after {before}");
            }
        }
    }

    #[test]
    fn a_label_ends_at_its_first_zero_whatever_its_bytes() {
        for filler in [1, 0x7f, 0x80, 0xff] {
            for length in 0..20 {
                let mut bytes = vec![filler; length];
                assert_eq!(label_length(&bytes), None);
                bytes.extend([0, 1, 0, 0x80]);
                assert_eq!(label_length(&bytes), Some(length));
            }
        }
    }

    #[test]
    fn an_empty_label_that_leads_back_ends_the_walk() {
        assert_eq!(lookup(b"\0\x01\0\0", b""), None);
    }
}
