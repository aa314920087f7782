//! Fuzzes mounting, listing and reading an archive of any kind.
#![no_main]

use dyldoc::fuzzing::model::Name;
use dyldoc::fuzzing::{Case, EntryKind, PLAIN, Target};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let dir = std::env::temp_dir().join(format!("dyldoc-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&dir).unwrap();
    std::fs::write(dir.join("a"), bytes).unwrap();
    let (mut target, top) = (Target::new(&dir).unwrap(), Name::from("/a"));
    let archive = target.file(&top, Case::Exact).unwrap();
    let mut dirs = Vec::new();
    if target.mount_archive(&archive, PLAIN).is_ok() {
        dirs.push(top.clone());
    }
    while let Some(dir) = dirs.pop() {
        for (leaf, kind) in target.list(&dir).unwrap().iter().cloned() {
            let path = dir.join(leaf);
            if kind == EntryKind::Dir {
                dirs.push(path);
            } else if let Ok(found) = target.lookup(&path, Case::Exact) {
                assert!(found.path.is_under(&top), "{path} leads out");
                target.read_small(&path, 1 << 20);
            }
        }
    }
    std::fs::remove_dir_all(dir).unwrap();
});
