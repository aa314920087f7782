//! Tests of committing, rolling back and undoing, on real files in a temporary directory.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::hashing::fingerprints;
use super::prepare::prepare;
use super::transaction::{WantedState, WriteStep};
use super::*;
use crate::model::Name;
use crate::vfs::{Case, Entry, LookupError, Piece, Planned, Rewrite, Source, Target};

struct Fixture {
    top: Name,
    journal: Journal,
    _guard: tempfile::TempDir,
}

/// A tree is described by lines: `PATH MODE TEXT`, `PATH -> TARGET`, or `PATH` for a directory.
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

impl Fixture {
    fn new(lines: &[&str]) -> Self {
        let guard = tempfile::tempdir().unwrap();
        let top = Name::from_os(guard.path().canonicalize().unwrap()).join("tree");
        fs::create_dir(top.as_path()).unwrap();
        let fixture = Self {
            top,
            journal: Journal::in_dir(guard.path().join("state")),
            _guard: guard,
        };
        lines.iter().for_each(|line| fixture.put(line));
        fixture
    }

    fn put(&self, line: &str) {
        let words: Vec<_> = line.splitn(3, ' ').collect();
        let path = self.top.as_path().join(words[0]);
        let _ = fs::remove_file(&path);
        match words[1..] {
            ["->", to] => symlink(to, path).unwrap(),
            [mode, text] => {
                fs::write(&path, text).unwrap();
                let mode = u32::from_str_radix(mode, 8).unwrap();
                fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
            }
            _ => fs::create_dir(path).unwrap(),
        }
    }

    fn listing(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let tree = walkdir::WalkDir::new(self.top.as_path());
        for entry in tree.min_depth(1).sort_by_file_name() {
            let path = entry.unwrap().into_path();
            let name = path.strip_prefix(self.top.as_path()).unwrap().display();
            let mode = path.symlink_metadata().unwrap().mode() & 0o7777;
            lines.push(match path.read_link() {
                Ok(to) => format!("{name} -> {}", to.display()),
                Err(_) if path.is_dir() => name.to_string(),
                Err(_) => format!("{name} {mode:o} {}", fs::read_to_string(&path).unwrap()),
            });
        }
        lines
    }

    /// A plan that turns `BEFORE` into `AFTER`, with one step of every kind.
    fn plan(&self) -> Target {
        let mut target = Target::new("/".as_ref()).unwrap();
        let spliced = |name: &str, range, text: &str| {
            let origin = target.file(&self.top.join(name), Case::Exact).unwrap();
            let (mut rewrite, mode) = (Rewrite::unchanged(origin.id.len), origin.mode);
            rewrite.splice(range, text.as_bytes());
            Planned::file(Some(origin), rewrite, mode)
        };
        let content = Rewrite::from_iter([Piece::New(b"from nothing"[..].into())]);
        for (name, planned) in [
            ("edited", spliced("edited", 1..6, " brand new")),
            ("link", Planned::Link("source".into())),
            ("new", Planned::file(None, content, 0o644)),
            ("replaced", spliced("source", 0..0, "")),
            ("sub", Planned::Dir),
            ("sub/deep", Planned::Dir),
            ("sub/deep/copy", spliced("source", 0..1, "A")),
            ("sub/link", Planned::Link("deep/copy".into())),
            ("was-a-file", Planned::Link("edited".into())),
        ] {
            target.plan(&self.top.join(name), Some(planned));
        }
        target
    }

    fn plan_removal(&self, names: &[&str]) -> Target {
        let mut target = Target::new("/".as_ref()).unwrap();
        for name in names {
            target.plan(&self.top.join(name), Some(Planned::Removed));
        }
        target
    }

    fn commit(&self) -> super::commit::CommitOutcome {
        commit(&self.plan(), Some(&self.journal), "a test", None).unwrap()
    }

    fn undo(&self) -> Result<Undone, WriteError> {
        undo(self.journal.commands().remove(0).lock()?)
    }
}

fn steps_of(target: &Target) -> Vec<WriteStep> {
    let mut steps = Vec::new();
    for (path, planned) in target.planned() {
        let prepared = prepare(target, path, path.clone(), planned, None).unwrap();
        steps.push(prepared.unwrap().step);
    }
    steps
}

/// Asserts that a write failed because a path had changed since planning.
#[track_caller]
fn assert_conflict<T: std::fmt::Debug>(result: Result<T, WriteError>) {
    assert!(
        matches!(result, Err(WriteError::ChangedSincePlan(_))),
        "{result:?}"
    );
}

#[test]
fn every_kind_of_step_is_applied_and_undone() {
    let fixture = Fixture::new(&BEFORE);
    let committed = fixture.commit();
    assert!(committed.entry_id.is_some());
    assert!(committed.warnings.is_empty(), "{committed:?}");
    assert_eq!(fixture.listing(), AFTER);
    assert!(fixture.journal.commands()[0].is_done());
    fixture.undo().unwrap();
    assert_eq!(fixture.listing(), BEFORE);
    assert!(fixture.journal.commands().is_empty());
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
        let fixture = Fixture::new(&BEFORE);
        let target = fixture.plan();
        fixture.put(change);
        let expected = fixture.listing();
        assert_conflict(commit(&target, Some(&fixture.journal), "", None));
        assert_eq!(fixture.listing(), expected);
        assert!(fixture.journal.commands().is_empty());
    }
}

#[test]
fn a_step_that_fails_rolls_back_those_before_it() {
    for failing in 0..AFTER.len() {
        let fixture = Fixture::new(&BEFORE);
        let edited = fixture.top.join("edited");
        let inode = || edited.as_path().metadata().unwrap().ino();
        let (mut steps, old_inode) = (steps_of(&fixture.plan()), inode());
        let failing_step = WriteStep {
            path: fixture.top.join("absent"),
            found: Some(Entry::Link("that was never there".into())),
            wanted: WantedState::RemovedByUndo,
        };
        steps.insert(failing, failing_step);
        assert_conflict(transaction::apply(&steps));
        assert_eq!(fixture.listing(), BEFORE);
        // The same inode is restored, so its hard links are intact.
        assert_eq!(inode(), old_inode);
    }
}

#[test]
fn a_plan_interrupted_at_any_step_is_reported_and_can_be_undone() {
    for applied in 0..AFTER.len() {
        let fixture = Fixture::new(&BEFORE);
        fixture.commit();
        let change = fixture.journal.commands()[0].read().unwrap();
        fixture.undo().unwrap();

        drop(fixture.journal.begin(&change, None).unwrap());
        transaction::apply(&steps_of(&fixture.plan())[..applied]).unwrap();
        fixture.put(".dyldoc-1-1.tmp 600 half");
        let nothing = Target::new("/".as_ref()).unwrap();
        let warnings = commit(&nothing, Some(&fixture.journal), "", None)
            .unwrap()
            .warnings;
        let [WriteWarning::EarlierChangeInterrupted { description }] = &warnings[..] else {
            panic!("{warnings:?}");
        };
        assert_eq!(description, "a test");
        fixture.undo().unwrap();
        assert_eq!(fixture.listing(), BEFORE);
    }
}

#[test]
fn undo_is_atomic_and_keeps_files_that_others_added() {
    let fixture = Fixture::new(&BEFORE);
    fixture.commit();
    fixture.put("link -> retargeted");
    let expected = fixture.listing();
    assert!(
        matches!(fixture.undo(), Err(WriteError::ChangedSinceCommit(path)) if path.leaf() == "link")
    );
    assert_eq!(fixture.listing(), expected);

    fixture.put("link -> source");
    fixture.put("sub/mine 644 keep me");
    let warnings = fixture.undo().unwrap().warnings;
    assert!(matches!(&warnings[..], [WriteWarning::DirNotEmpty { path }] if path.leaf() == "sub"));
    assert_eq!(
        fixture.listing(),
        [&BEFORE[..4], &["sub", "sub/mine 644 keep me"], &BEFORE[4..]].concat()
    );
}

#[test]
fn an_entry_in_use_is_neither_interrupted_nor_free_to_undo() {
    let fixture = Fixture::new(&BEFORE);
    let change = JournaledChange {
        description: "under way".into(),
        working_dir: None,
        records: Vec::new(),
    };
    let _held = fixture.journal.begin(&change, None).unwrap();
    let error = fixture.undo().unwrap_err();
    assert!(matches!(error, WriteError::JournalEntryInUse(_)));
    assert!(fixture.commit().warnings.is_empty());
}

#[test]
fn a_planned_removal_hides_the_path_until_it_is_unplanned() {
    let fixture = Fixture::new(&["file 644 text", "link -> file", "other -> file"]);
    let (file, uppercase) = (fixture.top.join("file"), fixture.top.join("FILE"));
    let mut target = fixture.plan_removal(&["link"]);
    assert!(target.file(&uppercase, Case::Ignore).is_some());
    target.plan(&file, Some(Planned::Removed));
    for name in ["file", "link"] {
        assert_eq!(
            target.entry(&fixture.top.join(name)),
            Err(LookupError::Absent)
        );
    }
    assert!(target.file(&uppercase, Case::Ignore).is_none());
    let other = fixture.top.join("other");
    assert!(target.file(&other, Case::Exact).is_none());
    assert!(target.peek(&file).is_err() && target.list(&file).is_err());
    let listed = target.list(&fixture.top).unwrap();
    assert!(matches!(&listed[..], [(name, _)] if *name == "other"));
    target.plan(&file, None);
    assert!(target.file(&uppercase, Case::Ignore).is_some());
}

#[test]
fn a_removal_is_journaled_and_undone_with_its_attributes() {
    let fixture = Fixture::new(&BEFORE);
    let file = fixture.top.join("replaced");
    let has_attribute = xattr::set(file.as_path(), "user.mark", b"kept").is_ok();
    let target = fixture.plan_removal(&["link", "never-there", "replaced"]);
    let committed = commit(&target, Some(&fixture.journal), "", None).unwrap();
    assert!(committed.entry_id.is_some());
    assert!(committed.warnings.is_empty(), "{committed:?}");
    assert_eq!(fixture.listing(), [BEFORE[0], BEFORE[3], BEFORE[4]]);
    let records = fixture.journal.commands()[0].read().unwrap().records;
    assert_eq!(records.len(), 2);
    for record in records {
        assert_eq!(record.after, journal::Stamp::Absent);
    }

    fixture.put("replaced 644 a newcomer");
    assert!(matches!(
        fixture.undo(),
        Err(WriteError::ChangedSinceCommit(_))
    ));
    fs::remove_file(file.as_path()).unwrap();
    fixture.undo().unwrap();
    assert_eq!(fixture.listing(), BEFORE);
    if has_attribute {
        let value = xattr::get(file.as_path(), "user.mark").unwrap();
        assert_eq!(value.unwrap(), b"kept");
    }
}

#[test]
fn removals_are_rolled_back_when_a_later_one_fails() {
    let fixture = Fixture::new(&BEFORE);
    let target = fixture.plan_removal(&["edited", "link", "source"]);
    let steps = steps_of(&target);
    fixture.put("source 755 rebuilt");
    let expected = fixture.listing();
    assert_conflict(transaction::apply(&steps));
    assert_conflict(commit(&target, None, "", None));
    assert_eq!(fixture.listing(), expected);
}

#[test]
fn a_dir_is_not_removed() {
    let fixture = Fixture::new(&AFTER);
    let target = fixture.plan_removal(&["new", "sub"]);
    let error = commit(&target, None, "", None).unwrap_err();
    assert!(matches!(error, WriteError::IsADir(_)));
    assert_eq!(fixture.listing(), AFTER);
}

#[test]
fn a_removed_hard_link_is_not_reported_as_keeping_the_old_content() {
    let fixture = Fixture::new(&BEFORE);
    let twin = fixture.top.join("twin");
    fs::hard_link(fixture.top.join("edited").as_path(), twin.as_path()).unwrap();
    let mut target = fixture.plan();
    target.plan(&twin, Some(Planned::Removed));
    assert!(commit(&target, None, "", None).unwrap().warnings.is_empty());
    assert_eq!(fixture.listing(), AFTER);
}

#[test]
fn a_taken_plan_is_committed_and_its_old_target_reads_the_disk_again() {
    let fixture = Fixture::new(&BEFORE);
    let mut target = fixture.plan();
    target.list(&fixture.top).unwrap();
    let plan = target.take_plan();
    assert_eq!(target.planned().count(), 0);
    commit(&plan, None, "", None).unwrap();
    assert_eq!(fixture.listing(), AFTER);
    let edited = target.read_small(&fixture.top.join("edited"), 99);
    assert_eq!(edited.unwrap(), b"a brand new text");
    let listed = target.list(&fixture.top).unwrap();
    assert!(listed.iter().any(|(name, _)| *name == "new"));
}

#[test]
fn a_taken_plan_notices_a_change_made_before_it_was_taken() {
    for line in [
        "replaced 600 by a linker",
        "link -> moved",
        "new 644 a rival's",
    ] {
        let fixture = Fixture::new(&BEFORE);
        let mut target = fixture.plan();
        fixture.put(line);
        let expected = fixture.listing();
        assert_conflict(commit(&target.take_plan(), None, "", None));
        assert_eq!(fixture.listing(), expected);
    }
}

const CHECKSUM_SIZE: usize = 16;
const FORMAT_1: &[u8] = include_bytes!("../../tests/journals/format-1.done");
const FORMAT_2: &[u8] = include_bytes!("../../tests/journals/format-2.done");

/// The entries are for `Fixture::plan` in a directory called /project.
#[test]
fn an_entry_of_each_format_can_still_be_undone() {
    for (entry, working_dir) in [(FORMAT_1, None), (FORMAT_2, Some("/home".into()))] {
        let fixture = Fixture::new(&AFTER);
        let mut change = JournaledChange::decode(entry).unwrap();
        assert_eq!(change.working_dir, working_dir);
        assert!(change.involves_dir(&"/project".into()) && !change.involves_dir(&"/other".into()));
        for record in &mut change.records {
            record.path = Name::concat(&[&fixture.top, record.path.after("/project").unwrap()]);
        }
        fixture.journal.begin(&change, None).unwrap().finish();
        fixture.undo().unwrap();
        assert_eq!(fixture.listing(), BEFORE);
    }
}

#[test]
fn a_newer_format_is_not_reported_as_damage() {
    let mut later = FORMAT_1.to_vec();
    // The format number follows the 16-byte magic.
    later[16] = 3;
    let error = JournaledChange::decode(&later).unwrap_err();
    assert_eq!(error, DecodeError::NewerFormat(3));
    assert!((0..FORMAT_1.len()).all(|len| JournaledChange::decode(&FORMAT_1[..len]).is_err()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn one_pass_gives_both_fingerprints_in_whatever_order_pieces_are_kept(kept: Vec<(u8, u8)>, new: Vec<u8>) {
        let old: Vec<u8> = (0..=255).collect();
        let keep = |&(a, b): &(u8, u8)| Piece::Keep(a.min(b).into()..a.max(b).into());
        let rewrite: Rewrite = kept.iter().map(keep).chain([Piece::New(new.into())]).collect();
        let found = fingerprints(&old, &rewrite).unwrap();
        let rewritten = crate::vfs::Rewritten { old: Arc::new(old.clone()), rewrite };
        prop_assert_eq!(found, (old.fingerprint().unwrap(), rewritten.fingerprint().unwrap()));
    }

    #[test]
    fn damage_fails_the_checksum_and_never_causes_a_panic(
        flips in proptest::collection::btree_map(0..FORMAT_1.len() - CHECKSUM_SIZE, 1..=255_u8, 1..4),
    ) {
        let mut bytes = FORMAT_1.to_vec();
        flips.iter().for_each(|(&at, bits)| bytes[at] ^= bits);
        prop_assert!(JournaledChange::decode(&bytes).is_err());
        bytes.truncate(bytes.len() - CHECKSUM_SIZE);
        bytes.extend(xxhash_rust::xxh3::xxh3_128(&bytes).to_le_bytes());
        if let Ok(change) = JournaledChange::decode(&bytes) {
            prop_assert_eq!(JournaledChange::decode(&change.encode()), Ok(change));
        }
    }
}

/// While the symlink exists, the paths of the copies resolve through it to the originals.
#[test]
fn a_dir_replaces_a_symlink_and_undo_never_touches_the_symlinks_target() {
    const LINKED: [&str; 3] = ["link -> outside", "outside", "outside/file 644 text"];
    // The state in which the run ended: finished, symlink removed, or symlink still in place.
    for state in ["done", "removed", "linked"] {
        let fixture = Fixture::new(&LINKED);
        let (link, mut target) = (fixture.top.join("link"), Target::new("/".as_ref()).unwrap());
        let origin = target.file(&link.join("file"), Case::Exact).unwrap();
        target.plan(&link, Some(Planned::Dir));
        assert!(target.list(&link).unwrap().is_empty());
        let (unchanged, mode) = (Rewrite::unchanged(origin.id.len), origin.mode);
        let copy = Planned::file(Some(origin), unchanged, mode);
        target.plan(&link.join("file"), Some(copy));
        commit(&target.take_plan(), Some(&fixture.journal), "", None).unwrap();
        assert_eq!(
            fixture.listing(),
            [&["link", "link/file 644 text"], &LINKED[1..]].concat()
        );
        if state != "done" {
            fs::remove_dir_all(link.as_path()).unwrap();
        }
        if state == "linked" {
            fixture.put(LINKED[0]);
        }
        fixture.undo().unwrap();
        assert_eq!(fixture.listing(), LINKED, "{state}");
    }
}
