//! A write keeps what the user had, or says what is lost: permissions, access lists, privileges and
//! hard links.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;

use crate::support::macho::Macho;
use crate::support::macho_reader::paths;
use crate::support::{Sandbox, edit, skip, snapshot, tool};

const COPY: [&str; 4] = ["fix", "tree", "-o", "copy"];

/// A program that `fix` has to edit, its library, and a file that is only ever copied.
fn broken_tree() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "tree/lib/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write(
        "tree/bin/p",
        Macho::executable()
            .needs("@rpath/liba.dylib")
            .rpath("$ORIGIN/../lib")
            .bytes(),
    );
    sandbox.write("tree/secret/key", "password");
    sandbox
}

fn metadata(sandbox: &Sandbox, path: &str) -> Metadata {
    sandbox.path(path).metadata().unwrap()
}

fn mode(sandbox: &Sandbox, path: &str) -> u32 {
    metadata(sandbox, path).mode() & 0o7777
}

fn hard_link(sandbox: &Sandbox, file: &str, link: &str) {
    fs::hard_link(sandbox.path(file), sandbox.path(link)).unwrap();
}

#[track_caller]
fn assert_one_file(sandbox: &Sandbox, names: &[&str]) {
    for name in names {
        let found = metadata(sandbox, name);
        assert_eq!(
            (found.ino(), found.nlink()),
            (metadata(sandbox, names[0]).ino(), names.len() as u64),
            "{name}"
        );
    }
}

/// What an outside tool prints in the sandbox, or `None` if it is not installed.
#[track_caller]
fn tool_output(sandbox: &Sandbox, name: &str, words: &str) -> Option<String> {
    tool(name)?;
    Some(sandbox.run_tool(&format!("{name} {words}")).stdout)
}

#[test]
fn a_copied_dir_has_the_mode_and_attributes_of_its_original() {
    let sandbox = broken_tree();
    if xattr::set(sandbox.path("tree/secret"), "user.origin", b"here").is_err() {
        return skip("a file system with extended attributes").unwrap_or(());
    }
    let modes = [
        ("", 0o750),
        ("/secret", 0o700),
        ("/lib", 0o1777),
        ("/bin", 0o711),
    ];
    for (dir, wanted) in modes {
        sandbox.chmod(format!("tree{dir}"), wanted);
    }
    sandbox.run(COPY).expect(0);
    for (dir, wanted) in modes {
        assert_eq!(mode(&sandbox, &format!("copy{dir}")), wanted, "{dir}");
    }
    assert_eq!(
        xattr::get(sandbox.path("copy/secret"), "user.origin")
            .unwrap()
            .unwrap(),
        b"here"
    );
}

#[test]
fn an_existing_dir_is_narrowed_for_a_private_tree_and_never_widened() {
    for (original, existing, is_noted) in [(0o700, 0o755, true), (0o755, 0o700, false)] {
        let sandbox = broken_tree();
        fs::create_dir(sandbox.path("copy")).unwrap();
        sandbox.chmod("tree", original);
        sandbox.chmod("copy", existing);
        assert_eq!(
            sandbox
                .run(COPY)
                .expect(0)
                .stdout
                .contains("restricted to mode"),
            is_noted
        );
        assert_eq!(mode(&sandbox, "copy"), 0o700);
        sandbox.run(["undo"]).expect(0);
        assert!(snapshot(&sandbox.path("copy")).is_empty());
    }
}

#[test]
fn a_bundled_framework_keeps_its_privacy_and_is_writable_by_its_owner() {
    for (output, top) in [(&[][..], "dist"), (&["-o", "copy"][..], "copy")] {
        let sandbox = Sandbox::new();
        let library = "/opt/x/F.framework/Versions/A/F";
        sandbox.write(&library[1..], Macho::dylib(library).bytes());
        sandbox.write("dist/tool", Macho::executable().needs(library).bytes());
        sandbox.chmod("opt/x/F.framework/Versions", 0o550);
        sandbox
            .run(["bundle", "--root", ".", "dist"].iter().chain(output))
            .expect(0);
        assert_eq!(
            mode(&sandbox, &format!("{top}/lib/F.framework/Versions")),
            0o750
        );
        sandbox.chmod("opt/x/F.framework/Versions", 0o750);
    }
}

#[test]
fn a_copy_says_that_it_lost_setuid_and_setgid() {
    let sandbox = broken_tree();
    std::os::unix::fs::chown(
        sandbox.path("tree/bin/p"),
        None,
        Some(rustix::process::getegid().as_raw()),
    )
    .unwrap();
    sandbox.chmod("tree/bin/p", 0o6755);
    let printed = sandbox.run(COPY).expect(0).stdout;
    assert!(
        printed.contains("setuid") && printed.contains("setgid"),
        "{printed}"
    );
    assert_eq!(mode(&sandbox, "copy/bin/p"), 0o755);
    assert!(
        edit(&sandbox, "-add_rpath /x tree/bin/p -o single")
            .expect(0)
            .stderr
            .contains("setuid")
    );
}

#[test]
fn hard_links_stay_one_file_through_a_fix_and_its_undoing() {
    let sandbox = broken_tree();
    fs::create_dir(sandbox.path("tree/sbin")).unwrap();
    let names = ["tree/bin/p", "tree/bin/q", "tree/sbin/r"];
    names[1..]
        .iter()
        .for_each(|name| hard_link(&sandbox, names[0], name));
    let before = snapshot(&sandbox.dir);
    assert!(
        !sandbox
            .run(["fix", "tree"])
            .expect(0)
            .stdout
            .contains("hard link")
    );
    assert_ne!(snapshot(&sandbox.dir), before);
    assert_one_file(&sandbox, &names);
    assert_eq!(sandbox.run(["undo"]).expect(0).stderr, "");
    assert_eq!(snapshot(&sandbox.dir), before);
    assert_one_file(&sandbox, &names);
}

#[test]
fn a_hard_link_that_is_left_out_is_told_of_once() {
    let sandbox = broken_tree();
    hard_link(&sandbox, "tree/bin/p", "tree/bin/q");
    hard_link(&sandbox, "tree/bin/p", "outside");
    let old = sandbox.read("outside");
    assert_eq!(
        sandbox
            .run(["fix", "tree"])
            .expect(0)
            .stdout
            .matches("still have the old contents")
            .count(),
        1
    );
    assert_one_file(&sandbox, &["tree/bin/p", "tree/bin/q"]);
    assert!(sandbox.read("outside") == old);
}

#[test]
fn hard_links_that_need_different_contents_part_with_a_note() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "tree/lib/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write(
        "tree/bin/p",
        Macho::executable().needs("@rpath/liba.dylib").bytes(),
    );
    hard_link(&sandbox, "tree/bin/p", "tree/q");
    let printed = sandbox.run(["fix", "tree"]).expect(0).stdout;
    assert!(
        printed.contains("no longer a hard link")
            && !printed.contains("still have the old contents"),
        "{printed}"
    );
    assert_ne!(paths(&sandbox, "tree/bin/p"), paths(&sandbox, "tree/q"));
}

#[test]
fn a_copied_tree_has_the_hard_links_of_its_original_and_no_others() {
    let sandbox = broken_tree();
    hard_link(&sandbox, "tree/bin/p", "tree/bin/q");
    hard_link(&sandbox, "tree/secret/key", "tree/key");
    sandbox.copy(sandbox.path("tree/key"), "tree/twin");
    sandbox.run(COPY).expect(0);
    assert_one_file(&sandbox, &["copy/bin/p", "copy/bin/q"]);
    assert_one_file(&sandbox, &["copy/secret/key", "copy/key"]);
    assert_one_file(&sandbox, &["copy/twin"]);
    sandbox.run(["undo"]).expect(0);
    assert!(!sandbox.path("copy").exists());
}

#[cfg(target_os = "linux")]
mod linux {
    use std::process::Command;

    use super::*;
    use crate::support::{Run, dyldoc_path, with_fault, wrapped};

    const NOBODY: u32 = 65534;

    fn is_root() -> bool {
        rustix::process::geteuid().is_root()
    }

    /// Root passes every check of permissions, so it hands the sandbox to another user.
    fn run_unprivileged(sandbox: &Sandbox, words: &[&str]) -> Option<Run> {
        if !is_root() {
            return Some(sandbox.run(words));
        }
        tool_output(sandbox, "chown", &format!("-R {NOBODY} .."))?;
        // That user may be unable to reach the build directory.
        let program = sandbox.copy(dyldoc_path(), "../dyldoc");
        let mut command = Command::new(tool("setpriv")?);
        command
            .args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")])
            .arg("--clear-groups");
        command
            .arg(program)
            .args(words)
            .current_dir(&sandbox.dir)
            .env_clear()
            .envs(sandbox.variables());
        Some(Run::of(&mut command))
    }

    fn access_list(sandbox: &Sandbox, path: &str) -> Option<String> {
        tool_output(sandbox, "getfacl", &format!("-cn {path}"))
    }

    #[test]
    fn read_only_dirs_are_copied_and_taken_back_without_root() {
        let sandbox = broken_tree();
        let dirs = ["tree", "tree/bin", "tree/secret"];
        dirs.iter().for_each(|dir| sandbox.chmod(dir, 0o555));
        let before = snapshot(&sandbox.dir);
        let Some(copying) = run_unprivileged(&sandbox, &COPY) else {
            return;
        };
        copying.expect(0);
        assert_eq!(
            (mode(&sandbox, "copy"), mode(&sandbox, "copy/bin")),
            (0o555, 0o555)
        );
        run_unprivileged(&sandbox, &["undo"]).unwrap().expect(0);
        assert_eq!(snapshot(&sandbox.dir), before);
        dirs.iter().for_each(|dir| sandbox.chmod(dir, 0o755));
    }

    #[test]
    fn a_read_only_dir_that_outlives_an_undo_stays_read_only() {
        let sandbox = broken_tree();
        sandbox.run(COPY).expect(0);
        sandbox.write("copy/secret/mine", "keep me");
        sandbox.chmod("copy/secret", 0o500);
        let Some(undoing) = run_unprivileged(&sandbox, &["undo"]) else {
            return;
        };
        undoing.expect(0);
        assert_eq!(
            (
                mode(&sandbox, "copy/secret"),
                snapshot(&sandbox.path("copy")).len()
            ),
            (0o500, 2)
        );
        sandbox.chmod("copy/secret", 0o700);
    }

    #[test]
    fn a_group_is_kept_or_its_rights_are_not_handed_to_another() {
        if !is_root() {
            return skip("root, to set up a group that the user is not in").unwrap_or(());
        }
        let sandbox = broken_tree();
        std::os::unix::fs::chown(sandbox.path("tree/secret"), None, Some(8765)).unwrap();
        sandbox.chmod("tree/secret", 0o750);
        sandbox.run(COPY).expect(0);
        assert_eq!(
            (
                metadata(&sandbox, "copy/secret").gid(),
                mode(&sandbox, "copy/secret")
            ),
            (8765, 0o750)
        );
        let Some(copying) = run_unprivileged(&sandbox, &["fix", "tree", "-o", "other"]) else {
            return;
        };
        assert!(
            copying
                .expect(0)
                .stdout
                .contains("could not keep its group (8765)")
        );
        assert_eq!(mode(&sandbox, "other/secret"), 0o700);
    }

    #[test]
    fn a_copy_has_the_access_lists_of_its_original_and_not_of_its_destination() {
        let sandbox = broken_tree();
        let Some(_) = tool_output(
            &sandbox,
            "setfacl",
            "-m u:4321:rw,g::-,o::- tree/secret/key tree/bin/p",
        ) else {
            return;
        };
        tool_output(
            &sandbox,
            "setfacl",
            "-m u:4321:rx,g::-,d:u:1234:r tree/secret",
        );
        tool_output(&sandbox, "setfacl", "-m d:u:999:rwx .");
        sandbox.run(COPY).expect(0);
        for path in [
            "",
            "/secret",
            "/secret/key",
            "/bin/p",
            "/lib",
            "/lib/liba.dylib",
        ] {
            assert_eq!(
                access_list(&sandbox, &format!("copy{path}")),
                access_list(&sandbox, &format!("tree{path}"))
            );
        }
    }

    #[test]
    fn a_refused_access_list_does_not_give_the_group_the_mask() {
        let sandbox = broken_tree();
        let Some(_) = tool_output(
            &sandbox,
            "setfacl",
            "-m u:4321:rw,g::-,o::- tree/secret/key",
        ) else {
            return;
        };
        let Some(mut command) = with_fault(&sandbox, "^fsetxattr", "error=EOPNOTSUPP", 1) else {
            return;
        };
        assert!(
            Run::of(command.args(COPY))
                .expect(0)
                .stdout
                .contains("posix_acl_access")
        );
        assert_eq!(mode(&sandbox, "copy/secret/key"), 0o600);
    }

    #[test]
    fn a_copy_says_that_it_lost_capabilities() {
        let sandbox = broken_tree();
        // Version 2, with CAP_NET_BIND_SERVICE permitted.
        let capabilities = [0x0200_0000_u32, 1 << 10, 0, 0, 0]
            .map(u32::to_le_bytes)
            .concat();
        if xattr::set(
            sandbox.path("tree/bin/p"),
            "security.capability",
            &capabilities,
        )
        .is_err()
        {
            return skip("the right to set capabilities").unwrap_or(());
        }
        assert!(sandbox.run(COPY).expect(0).stdout.contains("capabilities"));
        assert_eq!(
            xattr::get(sandbox.path("copy/bin/p"), "security.capability").unwrap(),
            None
        );
    }

    /// No file that holds the key can be reached and read by another user.
    #[track_caller]
    fn assert_key_is_private(sandbox: &Sandbox) {
        let entries = walkdir::WalkDir::new(&sandbox.dir).min_depth(1).into_iter();
        for entry in
            entries.filter_entry(|entry| entry.path().metadata().unwrap().mode() & 0o077 != 0)
        {
            let path = entry.unwrap().into_path();
            assert!(
                !fs::read(&path).is_ok_and(|bytes| bytes == b"password"),
                "{path:?} lies open"
            );
        }
    }

    #[test]
    fn a_private_file_lies_open_at_no_moment_of_a_copy_or_its_undoing() {
        let sandbox = broken_tree();
        sandbox.chmod("tree/secret", 0o700);
        sandbox.chmod("tree/secret/key", 0o644);
        let before = snapshot(&sandbox.dir);
        for calls in ["^rename", "^mkdir", "^fchmod", "^unlink"] {
            for nth in 1..=5 {
                let Some(mut copying) = with_fault(&sandbox, calls, "signal=KILL", nth) else {
                    return;
                };
                Run::of(copying.args(COPY));
                assert_key_is_private(&sandbox);
                Run::of(
                    with_fault(&sandbox, calls, "signal=KILL", nth)
                        .unwrap()
                        .arg("undo"),
                );
                assert_key_is_private(&sandbox);
                sandbox.run(["undo"]);
                assert_eq!(snapshot(&sandbox.dir), before, "{calls} {nth}");
            }
        }
    }

    #[test]
    fn a_failed_undo_puts_dirs_back_as_they_were() {
        let sandbox = broken_tree();
        sandbox.chmod("tree/secret", 0o710);
        sandbox.run(COPY).expect(0);
        let before = snapshot(&sandbox.dir);
        let Some(strace) = tool("strace") else { return };
        // The top of the copy is the last thing to go. Some processors have only `unlinkat`.
        let top = sandbox.path("copy");
        let fault = [
            "-f",
            "-o",
            "/dev/null",
            "-P",
            top.to_str().unwrap(),
            "-e",
            "inject=/^(rmdir|unlinkat):error=EIO",
        ];
        assert_ne!(
            Run::of(wrapped(&sandbox, strace, &fault).arg("undo")).status,
            0
        );
        assert_eq!(
            (snapshot(&sandbox.dir), mode(&sandbox, "copy/secret")),
            (before, 0o710)
        );
    }

    #[test]
    fn a_failed_rename_leaves_hard_links_as_they_were() {
        let sandbox = broken_tree();
        hard_link(&sandbox, "tree/bin/p", "tree/bin/q");
        let before = snapshot(&sandbox.dir);
        // The journal entry and the first name come before it.
        let Some(mut command) = with_fault(&sandbox, "^rename", "error=EIO", 3) else {
            return;
        };
        Run::of(command.args(["fix", "tree"])).expect(2);
        assert_eq!(snapshot(&sandbox.dir), before);
        assert_one_file(&sandbox, &["tree/bin/p", "tree/bin/q"]);
    }
}

#[cfg(target_os = "macos")]
mod macos {
    use exacl::{AclEntry, Perm};

    use super::*;

    const UF_HIDDEN: u32 = 0x8000;

    fn deny_everyone(sandbox: &Sandbox, path: &str, rights: Perm) {
        exacl::setfacl(
            &[sandbox.path(path)],
            &[AclEntry::deny_group("everyone", rights, None)],
            None,
        )
        .unwrap();
    }

    fn list_and_flags(sandbox: &Sandbox, path: &str) -> (Vec<AclEntry>, u32) {
        let flags = std::os::macos::fs::MetadataExt::st_flags(&metadata(sandbox, path));
        (exacl::getfacl(sandbox.path(path), None).unwrap(), flags)
    }

    #[test]
    fn an_access_list_and_flags_survive_an_edit_and_its_undoing() {
        let sandbox = broken_tree();
        deny_everyone(&sandbox, "tree/bin/p", Perm::EXECUTE);
        let Some(_) = tool_output(&sandbox, "chflags", "hidden tree/bin/p") else {
            return;
        };
        let before = list_and_flags(&sandbox, "tree/bin/p");
        assert_eq!((before.0.len(), before.1), (1, UF_HIDDEN));
        edit(&sandbox, "-add_rpath /x tree/bin/p").expect(0);
        assert_eq!(list_and_flags(&sandbox, "tree/bin/p"), before);
        sandbox.run(["undo"]).expect(0);
        assert_eq!(list_and_flags(&sandbox, "tree/bin/p"), before);
    }

    #[test]
    fn what_may_not_be_deleted_is_copied_and_taken_back() {
        let sandbox = broken_tree();
        deny_everyone(&sandbox, "tree/secret", Perm::DELETE);
        deny_everyone(&sandbox, "tree/secret/key", Perm::DELETE);
        sandbox.run(COPY).expect(0);
        assert_eq!(
            list_and_flags(&sandbox, "copy/secret"),
            list_and_flags(&sandbox, "tree/secret")
        );
        assert_eq!(
            list_and_flags(&sandbox, "copy/secret/key"),
            list_and_flags(&sandbox, "tree/secret/key")
        );
        sandbox.run(["undo"]).expect(0);
        assert!(!sandbox.path("copy").exists());
        tool_output(&sandbox, "chmod", "-RN tree");
    }
}
