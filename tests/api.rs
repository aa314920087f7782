//! The library, as another crate sees it.

use std::path::{Path, PathBuf};

use dyldoc::{Options, Severity, Source, Verdict};

fn fixture(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures-macho")
        .join(relative)
}

fn inside(root: PathBuf) -> Options {
    let mut options = Options::default();
    options.root = Some(root);
    options
}

#[test]
fn a_load_lists_its_images() {
    let report = dyldoc::why(fixture("universal/client"), &inside(fixture("universal"))).unwrap();
    let images: Vec<_> = report
        .images()
        .map(|image| (image.path().to_str().unwrap(), image.source()))
        .collect();
    let system = ("/usr/lib/libSystem.B.dylib", Source::Assumed);
    assert_eq!(
        images,
        [
            ("/client", Source::Disk),
            ("/libshapes.dylib", Source::Disk),
            system
        ]
    );
    assert_eq!(
        (report.verdict(), report.findings().len()),
        (Verdict::Loads, 0)
    );
    assert!(
        report
            .assumptions()
            .any(|assumption| assumption.contains("arm64"))
    );
}

#[test]
fn a_failure_has_its_search_cause_and_cure() {
    let report = dyldoc::why(
        fixture("bazel-tree/bazel-bin/cc/gen_ops"),
        &inside(fixture("bazel-tree")),
    )
    .unwrap();
    let finding = report.findings().next().unwrap();
    assert_eq!(
        (report.verdict(), finding.severity()),
        (Verdict::Fails, Severity::Error)
    );
    assert_eq!(
        (finding.image(), finding.symbol()),
        (Some(Path::new("/bazel-bin/cc/gen_ops")), None)
    );
    assert!(
        finding
            .tried()
            .next()
            .unwrap()
            .path()
            .starts_with("$ORIGIN")
    );
    assert!(
        finding
            .causes()
            .next()
            .unwrap()
            .message()
            .contains("$ORIGIN")
    );
    assert!(
        finding
            .fixes()
            .flat_map(|fix| fix.commands())
            .any(|command| command.contains("@loader_path"))
    );
    assert!(
        finding
            .loader_message()
            .unwrap()
            .contains("Library not loaded: @rpath/libcudart.7.5.dylib")
    );
}

#[test]
fn symbols_are_looked_up() {
    let mut options = inside(fixture("symbols/chained"));
    options
        .env
        .push(("DYLD_LIBRARY_PATH".into(), "/short".into()));
    let report = dyldoc::why(fixture("symbols/chained/client"), &options).unwrap();
    assert!(
        report
            .findings()
            .any(|finding| finding.code() == "symbol-not-found" && finding.symbol().is_some())
    );
}

#[test]
fn a_portable_check_ignores_the_environment() {
    let mut options = inside(fixture("no-padding"));
    options
        .env
        .push(("DYLD_LIBRARY_PATH".into(), "/lib".into()));
    assert_eq!(
        dyldoc::check([fixture("no-padding")], &options)
            .unwrap()
            .verdict(),
        Verdict::Loads
    );
    options.portable = true;
    assert_eq!(
        dyldoc::check([fixture("no-padding")], &options)
            .unwrap()
            .verdict(),
        Verdict::Fails
    );
}

#[test]
fn a_bad_argument_is_an_error_that_names_it() {
    let mut options = Options::default();
    assert!(
        dyldoc::why(fixture("README.md"), &options)
            .unwrap_err()
            .to_string()
            .contains("README.md")
    );
    let paths = [fixture("universal"), fixture("absent")];
    assert!(
        dyldoc::check(paths, &options)
            .unwrap_err()
            .to_string()
            .contains("absent")
    );
    options.arch = Some("z80".into());
    assert!(
        dyldoc::why(fixture("universal/client"), &options)
            .unwrap_err()
            .to_string()
            .contains("z80")
    );
}

#[test]
fn results_cross_threads() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Options, dyldoc::Report, dyldoc::Error)>();
}

/// No other test in this program may use rayon's global pool.
#[test]
fn the_process_keeps_its_limits_and_its_choice_of_threads() {
    use rustix::process::{Resource, getrlimit};
    let dir = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    options.state_dir = Some(dir.path().join("state"));
    options.output = Some(dir.path().join("copy"));
    let (tree, limit) = ([fixture("bazel-tree")], getrlimit(Resource::Nofile));
    dyldoc::check(&tree, &options).unwrap();
    dyldoc::fix(&tree, &options).unwrap().commit().unwrap();
    dyldoc::undo(&options).unwrap();
    assert_eq!(getrlimit(Resource::Nofile), limit);
    rayon::ThreadPoolBuilder::new().build_global().unwrap();
}
