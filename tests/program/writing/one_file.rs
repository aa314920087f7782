//! How `edit` treats the file system: links, modes, attributes, rivals and faults.

use std::fs::{self};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Stdio};

use crate::support::macho::Macho;
use crate::support::macho_reader::{assert_validly_signed, paths};
use crate::support::{Run, Sandbox, edit, skip, snapshot, wrapped};

fn with_library() -> (Sandbox, Vec<u8>) {
    let (sandbox, original) = (
        Sandbox::new(),
        Macho::dylib("me").code_size(300_000).bytes(),
    );
    sandbox.write("lib", &original);
    (sandbox, original)
}

#[test]
fn a_symlink_is_followed_and_stays() {
    let (sandbox, _) = with_library();
    sandbox.link("other/link", "../lib");
    edit(&sandbox, "-id q other/link").expect(0);
    assert!(sandbox.path("other/link").is_symlink());
    assert_eq!(paths(&sandbox, "lib"), "id:q");
}

#[test]
fn other_hard_links_keep_the_old_content() {
    let (sandbox, original) = with_library();
    fs::hard_link(sandbox.path("lib"), sandbox.path("cached")).unwrap();
    assert!(
        edit(&sandbox, "-id q lib")
            .expect(0)
            .stderr
            .contains("hard link")
    );
    assert_eq!(
        (paths(&sandbox, "lib").as_str(), sandbox.read("cached")),
        ("id:q", original)
    );
}

fn mode_owner_and_origin(path: &Path) -> (u32, u32, u32, Option<Vec<u8>>) {
    let metadata = path.metadata().unwrap();
    (
        metadata.mode(),
        metadata.uid(),
        metadata.gid(),
        xattr::get(path, "user.origin").unwrap(),
    )
}

#[test]
fn mode_owner_and_attributes_survive_an_edit_and_its_undoing() {
    for mode in [0o555, 0o400, 0o4755] {
        let (sandbox, _) = with_library();
        let path = sandbox.path("lib");
        if xattr::set(&path, "user.origin", b"here").is_err() {
            return skip("a file system with extended attributes").unwrap_or(());
        }
        // Only root can give a file away. For anyone else the owner to keep is their own.
        let _ = std::os::unix::fs::chown(&path, Some(4321), Some(8765));
        sandbox.chmod(&path, mode);
        let (before, inode) = (mode_owner_and_origin(&path), path.metadata().unwrap().ino());
        assert_eq!(edit(&sandbox, "-id q lib").expect(0).stderr, "");
        assert_eq!(
            (
                paths(&sandbox, "lib").as_str(),
                mode_owner_and_origin(&path)
            ),
            ("id:q", before.clone())
        );
        assert_ne!(
            path.metadata().unwrap().ino(),
            inode,
            "macOS would still hold the old signature against it"
        );
        sandbox.run(["undo"]).expect(0);
        assert_eq!(
            (
                paths(&sandbox, "lib").as_str(),
                mode_owner_and_origin(&path)
            ),
            ("id:me", before)
        );
    }
}

fn start_adding_rpath(sandbox: &Sandbox, index: usize) -> Child {
    let arguments = ["edit", "-add_rpath", &format!("/{index}"), "lib"];
    sandbox
        .command()
        .args(arguments)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[test]
fn racing_edits_all_land_and_can_all_be_undone() {
    let (sandbox, original) = with_library();
    for racer in (0..12)
        .map(|index| start_adding_rpath(&sandbox, index))
        .collect::<Vec<_>>()
    {
        let output = racer.wait_with_output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
    }
    assert_eq!(paths(&sandbox, "lib").matches("rpath:").count(), 12);
    assert_validly_signed(&sandbox.path("lib"));
    (0..12).for_each(|_| drop(sandbox.run(["undo"]).expect(0)));
    assert!(sandbox.read("lib") == original);
    assert_eq!(snapshot(&sandbox.dir).len(), 1);
}

#[test]
fn an_abandoned_temporary_is_swept_and_nothing_else() {
    let (sandbox, _) = with_library();
    let abandoned = sandbox.write(".dyldoc-123-4.tmp", "half a library");
    let bystander = sandbox.write(".dyldoc-notes.tmp", "mine");
    edit(&sandbox, "-id q lib").expect(0);
    assert!(!abandoned.exists() && bystander.exists());
}

#[test]
fn a_limit_on_file_size_is_an_error_and_no_signal() {
    let (sandbox, _) = with_library();
    let before = snapshot(&sandbox.dir);
    let mut limited = wrapped(
        &sandbox,
        "/bin/sh",
        &["-c", r#"ulimit -f 100 && exec "$0" "$@""#],
    );
    assert!(
        Run::of(limited.args(["edit", "-id", "q", "lib"]))
            .expect(1)
            .stderr
            .contains("ulimit")
    );
    assert_eq!(snapshot(&sandbox.dir), before);
}

#[cfg(target_os = "linux")]
mod linux {
    use std::process::Command;

    use super::*;
    use crate::support::{tool, with_fault};

    /// Runs a script in a mount namespace of its own, with a 400 KB volume at `disk` and the
    /// program as `$0`.
    fn on_a_small_disk(sandbox: &Sandbox, script: &str) -> Option<Run> {
        fs::create_dir(sandbox.path("disk")).unwrap();
        let (unshare, mount) = (tool("unshare")?, "mount -t tmpfs -o size=400k small disk");
        if Run::of(
            Command::new(&unshare)
                .args(["-rm", "sh", "-c", mount])
                .current_dir(&sandbox.dir),
        )
        .status
            != 0
        {
            return skip("user namespaces");
        }
        Some(Run::of(&mut wrapped(
            sandbox,
            unshare,
            &["-rm", "sh", "-c", &format!("{mount} && {script}")],
        )))
    }

    #[test]
    fn a_full_disk_leaves_the_file_as_it_was() {
        let (sandbox, _) = with_library();
        let script =
            r#"cp lib disk; "$0" edit -id q disk/lib; echo $?; ls -A disk; cmp lib disk/lib"#;
        let Some(run) = on_a_small_disk(&sandbox, script) else {
            return;
        };
        assert!(
            run.stderr.contains("disk/lib") && run.stderr.contains("No space"),
            "{}",
            run.stderr
        );
        assert_eq!(run.expect(0).stdout, "1\nlib\n");
        assert_eq!(
            fs::read_dir(sandbox.state.join("journal")).unwrap().count(),
            0
        );
    }

    #[test]
    fn a_full_state_dir_does_not_stop_the_edit() {
        let (sandbox, _) = with_library();
        let script = r#"cat lib lib > disk/filler; DYLDOC_STATE_DIR=disk "$0" edit -id q lib && ls -A disk/journal"#;
        let Some(run) = on_a_small_disk(&sandbox, script) else {
            return;
        };
        assert!(
            run.stderr.contains("cannot revert this change"),
            "{}",
            run.stderr
        );
        assert_eq!(
            (
                run.expect(0).stdout.as_str(),
                paths(&sandbox, "lib").as_str()
            ),
            ("", "id:q")
        );
    }

    const WRITING_CALLS: [&str; 8] = [
        "^flock",
        "^write",
        "^fsync",
        "^rename",
        "^copy_file_range",
        "^ftruncate",
        "^fchmod",
        "^mkdir",
    ];

    /// Meets an edit with `fault` at each call that writes, in turn.
    fn at_every_call(fault: &str, check: impl Fn(&Sandbox, Run, bool)) {
        let (sandbox, _) = with_library();
        let old = snapshot(&sandbox.dir);
        edit(&sandbox, "-id q lib").expect(0);
        let (new, lib) = (snapshot(&sandbox.dir), Path::new("lib"));
        let mut outcomes = std::collections::BTreeSet::new();
        for (calls, nth) in WRITING_CALLS
            .iter()
            .flat_map(|calls| (1..=4).map(move |nth| (calls, nth)))
        {
            let (sandbox, _) = with_library();
            let Some(mut command) = with_fault(&sandbox, calls, fault, nth) else {
                return;
            };
            let run = Run::of(command.args(["edit", "-id", "q", "lib"]));
            let now = &snapshot(&sandbox.dir)[lib];
            assert!(
                [&old[lib], &new[lib]].contains(&now),
                "{calls} {nth}: neither old nor new"
            );
            outcomes.insert((run.status == 0, *now == new[lib]));
            check(&sandbox, run, *now == new[lib]);
            assert_eq!(
                snapshot(&sandbox.dir).len(),
                1,
                "{calls} {nth}: a temporary is left"
            );
        }
        assert!(outcomes.contains(&(false, false)) && outcomes.contains(&(true, true)));
    }

    #[test]
    fn the_status_tells_the_truth_whichever_call_fails() {
        at_every_call("error=EIO", |_, run, is_new| {
            assert_eq!(run.status, i32::from(!is_new), "{}", run.stderr)
        });
    }

    #[test]
    fn undo_clears_up_after_a_kill_at_any_call() {
        at_every_call("signal=KILL", |sandbox, _, is_new| {
            let undo = sandbox.run(["undo"]);
            assert!(undo.status == 0 || !is_new, "{}", undo.stderr);
            assert_eq!(paths(sandbox, "lib"), "id:me");
        });
    }

    #[test]
    fn a_refusal_inside_an_app_names_the_permission_that_a_mac_wants() {
        for (file, fault, has_hint) in [
            ("A.app/lib", "error=EPERM", true),
            ("A.app/lib", "error=EIO", false),
            ("A/lib", "error=EPERM", false),
        ] {
            let sandbox = Sandbox::new();
            sandbox.write(file, Macho::dylib("me").bytes());
            let Some(mut command) = with_fault(&sandbox, "^rename", fault, 1) else {
                return;
            };
            let run = Run::of(command.args(["edit", "--no-journal", "-id", "q", file])).expect(1);
            assert_eq!(
                run.stderr.contains("App Management"),
                has_hint,
                "{}",
                run.stderr
            );
        }
    }

    #[test]
    fn the_next_run_reports_an_interrupted_change_once() {
        let (sandbox, _) = with_library();
        sandbox.write("elsewhere/lib", Macho::dylib("me").bytes());
        let Some(mut killed) = with_fault(&sandbox, "^ftruncate", "signal=KILL", 1) else {
            return;
        };
        assert_ne!(Run::of(killed.args(["edit", "-id", "q", "lib"])).status, 0);
        assert_eq!(
            snapshot(&sandbox.dir).len(),
            4,
            "it was killed with a temporary on disk"
        );
        assert!(
            sandbox
                .run(["undo", "--list"])
                .expect(0)
                .stdout
                .contains("interrupted")
        );

        let report = edit(&sandbox, "-id r elsewhere/lib").expect(0).stderr;
        assert!(
            report.contains("interrupted") && report.contains("-id q"),
            "{report}"
        );
        assert_eq!(snapshot(&sandbox.dir).len(), 3);
        assert_eq!(edit(&sandbox, "-id s elsewhere/lib").expect(0).stderr, "");
    }
}
