//! `dyldoc undo` and the journal, from outside.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::support::macho::Macho;
use crate::support::macho_reader::paths;
use crate::support::packages::installable_wheel;
use crate::support::{Run, Sandbox, assert_says, edit, snapshot};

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
            .contains("nothing to undo")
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
            .contains("one was modified after the change")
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
    // Not even root can make a directory inside a file.
    let run = Run::of(
        sandbox
            .command()
            .env("DYLDOC_STATE_DIR", sandbox.path("two"))
            .args(["edit", "-id", "c", "one"]),
    );
    assert!(run.expect(0).stderr.contains("cannot revert this change"));
    assert_eq!(paths(&sandbox, "one"), "id:c");
}

#[test]
fn the_journal_is_in_the_users_state_dir() {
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
fn pruning_spares_recent_changes_and_tells_of_the_others() {
    const DAY: u64 = 86_400;
    let sandbox = with_libraries();
    edit(&sandbox, "-id a two").expect(0);
    edit(&sandbox, "-id a two -o one").expect(0);
    let [of_edit, of_replacement] = entries(&sandbox).try_into().unwrap();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let plant = |like: &PathBuf, seconds_ago: u64| {
        let path = like.with_file_name(format!(
            "{:020}-1.done",
            (now - seconds_ago) * 1_000_000_000
        ));
        fs::copy(like, &path).map(|_| path).unwrap()
    };
    let (kept, expired) = (plant(&of_edit, 29 * DAY), plant(&of_edit, 31 * DAY));
    assert_eq!(edit(&sandbox, "-id b two").expect(0).stderr, "");
    assert!(kept.exists() && !expired.exists());

    let only_copy = plant(&of_replacement, 31 * DAY);
    let said = edit(&sandbox, "-id c two").expect(0).stderr;
    assert_says(&said, &[sandbox.path("one").to_str().unwrap()]);
    assert!(!only_copy.exists());

    let recent: Vec<PathBuf> = (60..360)
        .map(|seconds_ago| plant(&of_edit, seconds_ago))
        .collect();
    assert_says(
        &edit(&sandbox, "-id d two").expect(0).stderr,
        &["can no longer be undone", "-id a"],
    );
    assert!(!kept.exists() && recent.iter().all(|entry| entry.exists()));
}

#[test]
fn a_large_change_pushes_no_recent_one_out() {
    let sandbox = with_libraries();
    edit(&sandbox, "-id a one").expect(0);
    edit(&sandbox, "-id b two").expect(0);
    let [first, large] = entries(&sandbox).try_into().unwrap();
    fs::File::options()
        .write(true)
        .open(&large)
        .unwrap()
        .set_len(2 << 30)
        .unwrap();
    edit(&sandbox, "-id c two").expect(0);
    assert!(first.exists() && large.exists());
}

#[test]
fn a_bare_undo_keeps_to_the_current_directory() {
    let sandbox = Sandbox::new();
    let run_in = |dir: &str, line: &str| {
        Run::of(
            sandbox
                .command()
                .current_dir(sandbox.path(dir))
                .args(line.split(' ')),
        )
    };
    for file in ["a/lib/x", "b/x", "common/x"] {
        sandbox.write(file, Macho::dylib("old").bytes());
    }
    run_in("", "edit -id new a/lib/x").expect(0);
    run_in("b", "edit -id new ../common/x").expect(0);
    fs::create_dir(sandbox.path("other")).unwrap();
    let before = snapshot(&sandbox.dir);
    for line in ["undo", "undo --forget"] {
        assert_says(&run_in("other", line).expect(1).stderr, &["undo NUMBER"]);
    }
    assert!(snapshot(&sandbox.dir) == before);

    // By its file, and past a later change of another project.
    run_in("a", "undo").expect(0);
    assert_eq!(
        [paths(&sandbox, "a/lib/x"), paths(&sandbox, "common/x")],
        ["id:old", "id:new"]
    );
    // By where it was made from.
    run_in("b", "undo").expect(0);
    assert_eq!(paths(&sandbox, "common/x"), "id:old");

    run_in("b", "edit -id new x").expect(0);
    run_in("other", "undo 1").expect(0);
    assert_eq!(paths(&sandbox, "b/x"), "id:old");
}

#[test]
fn one_command_is_one_change_however_many_wheels_it_writes() {
    let sandbox = Sandbox::new();
    let wheels = ["a", "b", "c"].map(|name| {
        let module = [(&*format!("{name}/ext.so"), Macho::bundle().bytes())];
        let (file, bytes) = installable_wheel(name, "macosx_11_0_arm64", &module);
        sandbox.write(&file, bytes);
        file
    });
    let before = snapshot(&sandbox.dir);
    sandbox
        .run_json(&format!("bundle -w out {}", wheels.join(" ")))
        .expect(0);
    let list = sandbox.run(["undo", "--list"]).expect(0).stdout;
    assert_eq!(list.matches(" ago ").count(), 1, "{list}");

    // It is taken back whole or not at all.
    let first = fs::read_dir(sandbox.path("out"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let written = fs::read(&first).unwrap();
    fs::write(&first, "rebuilt").unwrap();
    sandbox.run(["undo"]).expect(1);
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), 3);
    fs::write(&first, written).unwrap();
    sandbox.run(["undo"]).expect(0);
    assert!(snapshot(&sandbox.dir) == before && entries(&sandbox).is_empty());
}
