//! Looking one name up in a trie of exports, or of the shared cache's paths, without expanding it.

/// Reads a ULEB128 from the front of `bytes`.
pub fn take_number(bytes: &mut &[u8]) -> Option<u64> {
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
pub fn lookup<'a>(trie: &'a [u8], mut name: &[u8]) -> Option<&'a [u8]> {
    let mut node = trie;
    // ld64 may hang a name, and the longer ones that begin with it, on an edge with an empty label. At least every
    // second edge uses up some of the name, which bounds the walk of a damaged trie.
    for _ in 0..2 * name.len() + 2 {
        let size = take_number(&mut node)?;
        let payload = node.split_off(..usize::try_from(size).ok()?)?;
        if name.is_empty() && size > 0 {
            return Some(payload);
        }
        let mut next = None;
        for _ in 0..*node.split_off_first()? {
            let label = node.split_off(..node.iter().position(|&byte| byte == 0)?)?;
            node = &node[1..];
            let child = take_number(&mut node)?;
            if label.is_empty() {
                next = Some((name, child));
            } else if label.first() == name.first() && name.starts_with(label) {
                next = Some((&name[label.len()..], child));
                break;
            }
        }
        let (rest, child) = next?;
        (name, node) = (rest, trie.get(usize::try_from(child).ok()?..)?);
    }
    None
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
    fn a_name_may_go_on_past_an_empty_label() {
        // "a" leads to the edges "b" and "", and the second to a payload with the edge "c".
        let trie = b"\0\x01a\0\x05\0\x02b\0\x0c\0\x0f\x01\x01\0\x01\x02\x01c\0\x15\x01\x03\0";
        assert_eq!(
            ["ab", "a", "ac"].map(|name| lookup(trie, name.as_bytes())),
            [Some(&[1][..]), Some(&[2]), Some(&[3])]
        );
    }

    #[test]
    fn an_empty_label_that_leads_back_ends_the_walk() {
        assert_eq!(lookup(b"\0\x01\0\0", b""), None);
    }
}
