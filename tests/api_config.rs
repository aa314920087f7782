//! The library reads a `dyldoc.toml` only when asked to. This is a test program of its own because
//! it changes the working directory.

use std::path::Path;

use dyldoc::{Options, Report, Run, Verdict};

fn suggests_fix(report: &Report) -> bool {
    let fixes = report.findings().flat_map(|finding| finding.fixes());
    let mut commands = fixes.flat_map(|fix| fix.commands());
    commands.any(|command| command.starts_with("dyldoc fix "))
}

#[test]
fn a_configuration_file_in_the_working_directory_has_no_effect() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures-macho/symbols/chained");
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize().unwrap();
    // The program looks for its library in `full`.
    let program = root.join("client");
    std::fs::copy(fixtures.join("client"), &program).unwrap();
    std::fs::create_dir(root.join("lib")).unwrap();
    std::fs::copy(
        fixtures.join("full/libshapes.dylib"),
        root.join("lib/libshapes.dylib"),
    )
    .unwrap();
    let log = "dyld: Library not loaded: @rpath/libshapes.dylib\n  \
               Referenced from: /client\n  Reason: image not found\n";
    std::fs::write(root.join("dyldoc.toml"), "exclude = ['libshapes']").unwrap();
    std::env::set_current_dir(dir.path()).unwrap();

    for config in [None, Some(dyldoc::find_config().unwrap())] {
        let is_ignored = config.is_none();
        let mut options = Options::default();
        options.root = Some(root.clone());
        options.config = config;

        let report = dyldoc::why(&program, &options).unwrap();
        assert_eq!(suggests_fix(&report), is_ignored);
        let report = dyldoc::why_log(log.as_bytes(), &options).unwrap();
        assert_eq!(suggests_fix(&report), is_ignored);
        let report = dyldoc::check([&program], &options).unwrap();
        assert_eq!(report.verdict() == Verdict::Fails, is_ignored);
        let Run::Starts(launch) = dyldoc::plan_run(&program, [""; 0], &options).unwrap() else {
            panic!("an environment variable makes it load");
        };
        if is_ignored {
            assert!(launch.note().unwrap().contains("dyldoc fix "));
        }
    }
}
