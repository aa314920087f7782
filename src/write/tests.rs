use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::target::Case;
use crate::write::journal::State;

struct Scene {
    top: Name,
    journal: Journal,
    _guard: tempfile::TempDir,
}

const BEFORE: [&str; 5] = [
    "edited 555 an old text",
    "link -> nowhere",
    "replaced 600 precious",
    "source 755 a library",
    "was-a-file 640 text of a link",
];

const AFTER: [&str; 10] = [
    "edited 555 a brand new text",
    "link -> source",
    "new 644 from nothing",
    "replaced 755 a library",
    "source 755 a library",
    "sub",
    "sub/deep",
    "sub/deep/copy 755 A library",
    "sub/link -> deep/copy",
    "was-a-file -> edited",
];

impl Scene {
    /// `lines` are as `listing` gives them.
    fn new(lines: &[&str]) -> Self {
        let guard = tempfile::tempdir().unwrap();
        let top = Name::from_os(guard.path().canonicalize().unwrap()).join("tree");
        fs::create_dir(top.as_path()).unwrap();
        let scene = Self {
            top,
            journal: Journal::in_folder(guard.path().join("state")),
            _guard: guard,
        };
        lines.iter().for_each(|line| scene.put(line));
        scene
    }

    fn put(&self, line: &str) {
        let words: Vec<_> = line.splitn(3, ' ').collect();
        let path = self.top.as_path().join(words[0]);
        let _ = fs::remove_file(&path);
        match words[1..] {
            ["->", to] => symlink(to, path),
            [mode, text] => fs::write(&path, text).and_then(|()| {
                fs::set_permissions(
                    path,
                    fs::Permissions::from_mode(u32::from_str_radix(mode, 8).unwrap()),
                )
            }),
            _ => fs::create_dir(path),
        }
        .unwrap();
    }

    fn listing(&self) -> Vec<String> {
        let describe = |entry: walkdir::DirEntry| {
            let (path, metadata) = (entry.path(), entry.path().symlink_metadata().unwrap());
            let name = path.strip_prefix(self.top.as_path()).unwrap().display();
            match path.read_link() {
                Ok(to) => format!("{name} -> {}", to.display()),
                Err(_) if metadata.is_dir() => name.to_string(),
                Err(_) => format!(
                    "{name} {:o} {}",
                    metadata.mode() & 0o7777,
                    fs::read_to_string(path).unwrap()
                ),
            }
        };
        let entries = walkdir::WalkDir::new(self.top.as_path())
            .min_depth(1)
            .sort_by_file_name();
        entries
            .into_iter()
            .map(Result::unwrap)
            .map(describe)
            .collect()
    }

    /// Leads from `BEFORE` to `AFTER`, with one step of every kind.
    fn plan(&self) -> Target {
        let mut target = Target::new("/".as_ref()).unwrap();
        let from = |name: &str, range, text: &str| {
            let origin = target.file(&self.top.join(name), Case::Exact).unwrap();
            let (mut rewrite, mode) = (Rewrite::unchanged(origin.id.len), origin.mode);
            rewrite.splice(range, text.as_bytes());
            Planned::file(Some(origin), rewrite, mode)
        };
        for (name, planned) in [
            ("edited", from("edited", 1..6, " brand new")),
            ("link", Planned::Link("source".into())),
            (
                "new",
                Planned::file(
                    None,
                    Rewrite::from_iter([Piece::New(b"from nothing"[..].into())]),
                    0o644,
                ),
            ),
            ("replaced", from("source", 0..0, "")),
            ("sub", Planned::Folder),
            ("sub/deep", Planned::Folder),
            ("sub/deep/copy", from("source", 0..1, "A")),
            ("sub/link", Planned::Link("deep/copy".into())),
            ("was-a-file", Planned::Link("edited".into())),
        ] {
            target.plan(&self.top.join(name), Some(planned));
        }
        target
    }

    fn commit(&self) -> Receipt {
        commit(&self.plan(), Some(&self.journal), "a test").unwrap()
    }

    fn undo(&self) -> Result<undo::Undone, WriteError> {
        undo(self.journal.entries().remove(0).claim()?)
    }

    fn steps(&self) -> Vec<Step> {
        let target = self.plan();
        let step = |(path, planned): (&Name, _)| {
            prepare(&target, path, path.clone(), planned, None)
                .unwrap()
                .unwrap()
                .step
        };
        target.planned().map(step).collect()
    }
}

#[test]
fn every_kind_of_step_is_taken_and_taken_back() {
    let scene = Scene::new(&BEFORE);
    let receipt = scene.commit();
    assert!(receipt.journaled && receipt.notes.is_empty(), "{receipt:?}");
    assert_eq!(scene.listing(), AFTER);
    assert_eq!(scene.journal.entries()[0].state, State::Done);
    scene.undo().unwrap();
    assert_eq!(scene.listing(), BEFORE);
    assert!(scene.journal.entries().is_empty());
}

#[test]
fn a_change_after_planning_stops_the_whole_plan() {
    for change in [
        "edited 555 by a linker",
        "source 755 rebuilt",
        "link -> moved",
        "new 644 a rival's",
        "replaced -> x",
    ] {
        let scene = Scene::new(&BEFORE);
        let target = scene.plan();
        scene.put(change);
        let expected = scene.listing();
        assert!(
            matches!(
                commit(&target, Some(&scene.journal), ""),
                Err(WriteError::Changed(_))
            ),
            "{change}"
        );
        assert_eq!(scene.listing(), expected);
        assert!(scene.journal.entries().is_empty());
    }
}

#[test]
fn a_step_that_fails_rolls_back_those_before_it() {
    for failing in 0..AFTER.len() {
        let scene = Scene::new(&BEFORE);
        let inode = || scene.top.join("edited").as_path().metadata().unwrap().ino();
        let (mut steps, before) = (scene.steps(), inode());
        let gone = Some(Entry::Link("that was never there".into()));
        steps.insert(
            failing,
            Step {
                path: scene.top.join("absent"),
                found: gone,
                wanted: Wanted::Nothing,
            },
        );
        assert!(matches!(writer::apply(&steps), Err(WriteError::Changed(_))));
        assert_eq!(scene.listing(), BEFORE);
        assert_eq!(
            inode(),
            before,
            "the very file is back, with any hard links that it had"
        );
    }
}

#[test]
fn a_plan_that_stopped_at_any_step_is_reported_and_taken_back() {
    for taken in 0..AFTER.len() {
        let scene = Scene::new(&BEFORE);
        scene.commit();
        let story = scene.journal.entries()[0].read().unwrap();
        scene.undo().unwrap();

        drop(scene.journal.begin(&story).unwrap());
        writer::apply(&scene.steps()[..taken]).unwrap();
        scene.put(".dyldoc-1-1.tmp 600 half");
        let nothing = Target::new("/".as_ref()).unwrap();
        assert!(
            commit(&nothing, Some(&scene.journal), "").unwrap().notes[0]
                .contains("interrupted (a test)")
        );
        scene.undo().unwrap();
        assert_eq!(scene.listing(), BEFORE);
    }
}

#[test]
fn undo_is_whole_or_nothing_and_spares_what_others_have_added() {
    let scene = Scene::new(&BEFORE);
    scene.commit();
    scene.put("link -> retargeted");
    let expected = scene.listing();
    assert!(matches!(scene.undo(), Err(WriteError::ChangedSince(path)) if path.leaf() == "link"));
    assert_eq!(scene.listing(), expected);

    scene.put("link -> source");
    scene.put("sub/mine 644 keep me");
    assert!(scene.undo().unwrap().notes[0].contains("sub stays"));
    assert_eq!(
        scene.listing(),
        [&BEFORE[..4], &["sub", "sub/mine 644 keep me"], &BEFORE[4..]].concat()
    );
}

#[test]
fn an_entry_in_use_is_neither_interrupted_nor_free_to_undo() {
    let scene = Scene::new(&BEFORE);
    let _held = scene
        .journal
        .begin(&Story {
            description: "under way".into(),
            records: Vec::new(),
        })
        .unwrap();
    assert!(matches!(scene.undo(), Err(WriteError::Journal { .. })));
    assert!(scene.commit().notes.is_empty());
}

const FORMAT_1: &[u8] = include_bytes!("../../tests/journals/format-1.done");

/// The entry was written for `Scene::plan` in a folder called /project.
#[test]
fn an_entry_of_format_1_can_still_be_undone() {
    let scene = Scene::new(&AFTER);
    let mut story = Story::decode(FORMAT_1).unwrap();
    for record in &mut story.records {
        record.path = Name::concat(&[&scene.top, record.path.after("/project").unwrap()]);
    }
    scene.journal.begin(&story).unwrap().finish();
    scene.undo().unwrap();
    assert_eq!(scene.listing(), BEFORE);
}

#[test]
fn a_later_format_is_told_from_damage() {
    let mut later = FORMAT_1.to_vec();
    later[16] = 2;
    assert!(
        Story::decode(&later)
            .unwrap_err()
            .to_string()
            .contains("format 2")
    );
    assert!((0..FORMAT_1.len()).all(|len| Story::decode(&FORMAT_1[..len]).is_err()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn one_pass_gives_both_fingerprints_in_whatever_order_pieces_are_kept(kept: Vec<(u8, u8)>, new: Vec<u8>) {
        let old: Vec<u8> = (0..=255).collect();
        let keep = |&(a, b): &(u8, u8)| Piece::Keep(a.min(b).into()..a.max(b).into());
        let rewrite: Rewrite = kept.iter().map(keep).chain([Piece::New(new.into())]).collect();
        let found = fingerprints(&old, &rewrite).unwrap();
        let rewritten = crate::target::Rewritten { old: Arc::new(old.clone()), rewrite };
        prop_assert_eq!(found, (old.fingerprint().unwrap(), rewritten.fingerprint().unwrap()));
    }

    #[test]
    fn damage_is_caught_by_the_checksum_and_survived_without_it(
        flips in proptest::collection::btree_map(0..FORMAT_1.len() - 16, 1..=255_u8, 1..4),
    ) {
        let mut bytes = FORMAT_1.to_vec();
        flips.iter().for_each(|(&at, bits)| bytes[at] ^= bits);
        prop_assert!(Story::decode(&bytes).is_err());
        bytes.truncate(bytes.len() - 16);
        bytes.extend(xxhash_rust::xxh3::xxh3_128(&bytes).to_le_bytes());
        if let Ok(story) = Story::decode(&bytes) {
            prop_assert_eq!(Story::decode(&story.encode()), Ok(story));
        }
    }
}
