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

/// The payload stored for `name`. Every edge uses up some of the name, so a damaged trie cannot loop.
pub fn lookup<'a>(trie: &'a [u8], mut name: &[u8]) -> Option<&'a [u8]> {
    let mut node = trie;
    'descend: loop {
        let size = take_number(&mut node)?;
        let payload = node.split_off(..usize::try_from(size).ok()?)?;
        let Some(first) = name.first() else { return (size > 0).then_some(payload) };
        for _ in 0..*node.split_off_first()? {
            let label = node.split_off(..node.iter().position(|&byte| byte == 0)?)?;
            node = &node[1..];
            let child = take_number(&mut node)?;
            if label.first() == Some(first) && name.starts_with(label) {
                (name, node) = (&name[label.len()..], trie.get(usize::try_from(child).ok()?..)?);
                continue 'descend;
            }
        }
        return None;
    }
}
