//! `dyldoc undo` and the journal, from outside.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::support::macho::Macho;
use crate::support::macho_reader::paths;
use crate::support::{Run, Sandbox, edit, snapshot};

fn with_libraries() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("one", Macho::dylib("1").code_size(1 << 20).bytes());
    sandbox.write("two", Macho::dylib("2").bytes());
    sandbox
}

/// Oldest first.
fn entries(sandbox: &Sandbox) -> Vec<PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(sandbox.state.join("journal"))
        .unwrap()
        .map(|e| e.unwrap().path())
        .collect();
    entries.sort();
    entries
}

#[test]
fn changes_are_taken_back_newest_first() {
    let sandbox = with_libraries();
    let mut states = Vec::new();
    for words in [
        "-id a one",
        "-add_rpath x two",
        "-id b one",
        "-id c one -o three",
        "-id d two -o three",
    ] {
        states.push(snapshot(&sandbox.dir));
        edit(&sandbox, words).expect(0);
    }
    let list = sandbox.run(["undo", "--list"]).expect(0).stdout;
    let places =
        ["-id d", "-id c", "-id b", "-add_rpath x", "-id a"].map(|words| list.find(words).unwrap());
    assert!(places.is_sorted(), "{list}");
    while let Some(state) = states.pop() {
        sandbox.run(["undo"]).expect(0);
        assert_eq!(snapshot(&sandbox.dir), state);
    }
    assert!(
        sandbox
            .run(["undo"])
            .expect(1)
            .stderr
            .contains("nothing to take back")
    );
}

#[test]
fn the_journal_holds_only_the_changed_ranges_and_is_private() {
    let sandbox = with_libraries();
    edit(&sandbox, "-id a-name-that-moves-every-later-command one").expect(0);
    let metadata = entries(&sandbox)[0].metadata().unwrap();
    assert!(
        metadata.len() < 2048,
        "{} bytes for a file of a megabyte",
        metadata.len()
    );
    assert_eq!(metadata.permissions().mode() & 0o077, 0);
}

#[test]
fn a_file_that_has_changed_since_is_refused() {
    let sandbox = with_libraries();
    edit(&sandbox, "-id a one").expect(0);
    let edited = sandbox.read("one");
    // One bit, far from the edit, under the same size and time.
    let (path, mut tampered) = (sandbox.path("one"), edited.clone());
    let time = path.metadata().unwrap().modified().unwrap();
    tampered[500_000] ^= 1;
    sandbox.write("one", &tampered);
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_modified(time)
        .unwrap();
    assert!(
        sandbox
            .run(["undo"])
            .expect(1)
            .stderr
            .contains("one has changed since")
    );
    assert!(sandbox.read("one") == tampered);

    fs::remove_file(&path).unwrap();
    sandbox.run(["undo"]).expect(1);
    sandbox.write("one", edited);
    sandbox.run(["undo"]).expect(0);
    assert_eq!(paths(&sandbox, "one"), "id:1");
}

#[test]
fn an_earlier_change_can_be_chosen_or_a_stuck_one_forgotten() {
    let sandbox = with_libraries();
    for words in ["-id a one", "-id b one", "-id c two"] {
        edit(&sandbox, words).expect(0);
    }
    sandbox.write("two", "rebuilt");
    sandbox.run(["undo", "3"]).expect(1);
    sandbox.run(["undo", "4"]).expect(2);
    sandbox.run(["undo", "2"]).expect(0);
    assert!(sandbox.run(["undo"]).expect(1).stderr.contains("--forget"));
    sandbox.run(["undo", "--forget"]).expect(0);
    sandbox.run(["undo"]).expect(0);
    assert_eq!(
        (
            paths(&sandbox, "one").as_str(),
            sandbox.read("two").as_slice()
        ),
        ("id:1", &b"rebuilt"[..])
    );
}

#[test]
fn a_damaged_entry_is_named_and_changes_nothing() {
    let sandbox = with_libraries();
    edit(&sandbox, "-id a one").expect(0);
    let entry = &entries(&sandbox)[0];
    let mut bytes = fs::read(entry).unwrap();
    bytes[60] ^= 1;
    fs::write(entry, bytes).unwrap();
    assert!(
        sandbox
            .run(["undo"])
            .expect(2)
            .stderr
            .contains(".done is damaged")
    );
    assert!(
        sandbox
            .run(["undo", "--list"])
            .expect(0)
            .stdout
            .contains("is damaged")
    );
    assert_eq!(paths(&sandbox, "one"), "id:a");
}

#[test]
fn an_edit_works_without_a_journal() {
    let sandbox = with_libraries();
    assert_eq!(
        edit(&sandbox, "--no-journal -id a one").expect(0).stderr,
        ""
    );
    assert_eq!(
        edit(&sandbox, "-id b one --no-journal").expect(0).stderr,
        ""
    );
    assert!(!sandbox.state.exists());
    // Not even root can make a folder inside a file.
    let run = Run::of(
        sandbox
            .command()
            .env("DYLDOC_STATE_DIR", sandbox.path("two"))
            .args(["edit", "-id", "c", "one"]),
    );
    assert!(run.expect(0).stderr.contains("cannot take this back"));
    assert_eq!(paths(&sandbox, "one"), "id:c");
}

#[test]
fn the_journal_is_in_the_users_state_folder() {
    let sandbox = with_libraries();
    let mut command = sandbox.command();
    Run::of(
        command
            .env_remove("DYLDOC_STATE_DIR")
            .env("HOME", &sandbox.state)
            .args(["edit", "-id", "a", "one"]),
    )
    .expect(0);
    let state = if cfg!(target_os = "macos") {
        "Library/Application Support"
    } else {
        ".local/state"
    };
    assert_eq!(
        fs::read_dir(sandbox.state.join(state).join("dyldoc/journal"))
            .unwrap()
            .count(),
        1
    );
}

#[test]
fn old_and_surplus_entries_are_pruned() {
    let sandbox = with_libraries();
    edit(&sandbox, "-id a two").expect(0);
    let first = entries(&sandbox).remove(0);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let plant = |seconds_ago: u64| {
        let path = first.with_file_name(format!(
            "{:020}-1.done",
            (now - seconds_ago) * 1_000_000_000
        ));
        fs::copy(&first, &path).map(|_| path).unwrap()
    };
    let (recent, old) = (plant(29 * 86_400), plant(31 * 86_400));
    edit(&sandbox, "-id b two").expect(0);
    assert!(recent.exists() && !old.exists());

    (60..360).for_each(|seconds_ago| drop(plant(seconds_ago)));
    edit(&sandbox, "-id c two").expect(0);
    assert!(entries(&sandbox).len() == 200 && first.exists() && !recent.exists());
}
