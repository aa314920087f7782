//! Real binaries, edited by dyldoc and by Apple's `install_name_tool`, and read back by Apple's
//! `otool`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::macho_reader::{
    assert_only_commands_and_hashes_differ, macho_files, slices, verify,
};
use crate::support::{Run, Sandbox, apple_tool, installed};

/// In CI every image; otherwise every eighth of those under 4 MB, which takes seconds.
fn images(corpus: &Path) -> Vec<PathBuf> {
    let all = macho_files(corpus)
        .into_iter()
        .filter(|path| !path.is_symlink());
    match std::env::var_os("DYLDOC_NO_SKIP") {
        Some(_) => all.collect(),
        None => all
            .filter(|path| path.metadata().unwrap().len() < 4 << 20)
            .step_by(8)
            .collect(),
    }
}

/// Every flag that the file gives something to do. Odd and even files differ, so that some edits
/// shrink.
fn flags_for(file: &[u8], is_odd: bool) -> Vec<String> {
    let paths = slices(file)[0].paths();
    let named = |label: &'static str| {
        paths
            .split(' ')
            .filter_map(move |path| path.strip_prefix(label))
    };
    let prefix = if is_odd {
        ""
    } else {
        "@loader_path/../Frameworks/"
    };
    let mut flags =
        format!("-id {prefix}renamed.dylib -add_rpath {prefix}added -change absent other");
    for (index, library) in named("load:")
        .take(2)
        .chain(named("weak:"))
        .chain(named("reexport:"))
        .enumerate()
    {
        flags += &format!(" -change {library} {prefix}lib{index}.dylib");
    }
    let rpaths: Vec<_> = named("rpath:").collect();
    if let [first, ..] = rpaths[..] {
        flags += &format!(" -rpath {first} {prefix}changed");
    }
    if let [first, .., last] = rpaths[..]
        && first != last
    {
        flags += &format!(" -delete_rpath {last}");
    }
    flags.split(' ').map(String::from).collect()
}

fn describe_command(command: &str) -> String {
    let is_linkedit = command.contains("segname __LINKEDIT");
    let is_size =
        |line: &str| is_linkedit && (line.contains("vmsize") || line.contains("filesize"));
    let fields = command
        .lines()
        .skip(1)
        .filter(|line| !line.contains("(architecture ") && !is_size(line));
    fields.collect::<Vec<_>>().join("\n")
}

/// `otool -l` without what depends on the signature: this build of Apple's tool signs in a way of
/// its own.
fn load_commands(otool: &Path, file: &Path) -> Vec<String> {
    let listing = Run::of(Command::new(otool).args(["-arch", "all", "-l"]).arg(file))
        .expect(0)
        .stdout;
    let commands = listing
        .split("Load command ")
        .skip(1)
        .filter(|command| !command.contains("LC_CODE_SIGNATURE"));
    commands.map(describe_command).collect()
}

#[test]
fn edit_gives_the_load_commands_that_apples_tool_gives() {
    let (Some(corpus), Some(apple)) = (
        installed("corpus/unpacked"),
        apple_tool("install_name_tool"),
    ) else {
        return;
    };
    let Some(otool) = apple_tool("otool") else {
        return;
    };
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("results")).unwrap();
    let (mut compared, mut refused) = (0, 0);
    for (index, image) in images(&corpus).iter().enumerate() {
        let original = fs::read(image).unwrap();
        let flags = flags_for(&original, index % 2 == 1);
        let (ours, theirs) = (
            sandbox.write("ours", &original),
            sandbox.write("theirs", &original),
        );
        let run = Run::of(sandbox.command().arg("edit").args(&flags).arg(&ours));
        let reference = Run::of(Command::new(&apple).args(&flags).arg(&theirs));
        assert_eq!(
            run.status, reference.status,
            "{image:?} {flags:?}\n{}{}",
            run.stderr, reference.stderr
        );
        if run.status == 0 {
            assert_eq!(
                load_commands(&otool, &ours),
                load_commands(&otool, &theirs),
                "{image:?}"
            );
            fs::hard_link(
                &ours,
                sandbox.path(format!(
                    "results/{index}-{}",
                    image.file_name().unwrap().display()
                )),
            )
            .unwrap();
            if !run.stderr.contains("certificate") {
                assert_only_commands_and_hashes_differ(&original, &sandbox.read("ours"));
            }
            sandbox.run(["undo"]).expect(0);
            compared += 1;
        } else {
            refused += 1;
        }
        assert!(sandbox.read("ours") == original, "{image:?}");
    }
    if let Some(verdict) = verify(
        fs::read_dir(sandbox.path("results"))
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    ) {
        verdict.expect(0);
    }
    eprintln!("{compared} files have the same commands; both tools refuse {refused}");
    assert!(compared >= 40 && refused < compared / 5);
}
