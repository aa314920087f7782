//! Tests the library through its public API, as another crate would use it. Code written against an
//! earlier release must keep compiling, so add tests here instead of changing existing ones.

use std::path::{Path, PathBuf};

use dyldoc::{
    BinaryFormat, BinaryKind, ChangeState, Edit, ErrorKind, Options, Run, Severity, Source, Verdict,
};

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
fn a_failure_has_its_search_cause_and_fix() {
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

#[test]
fn tree_gives_the_dependency_graph() {
    let options = inside(fixture("universal"));
    let report = dyldoc::tree(fixture("universal/client"), &options).unwrap();
    let resolved: Vec<_> = report
        .dependencies_of(Path::new("/client"))
        .map(|edge| edge.resolved().unwrap().to_str().unwrap())
        .collect();
    assert_eq!(resolved, ["/libshapes.dylib", "/usr/lib/libSystem.B.dylib"]);

    let edge = report.dependencies_of(Path::new("/client")).next().unwrap();
    assert_eq!(edge.dependency(), "@rpath/libshapes.dylib");
    assert!(edge.rule().unwrap().contains("LC_RPATH"));
    assert_eq!(edge.linkage().count(), 0);
    assert_eq!(edge.tried().last().unwrap().path(), "/libshapes.dylib");
    assert!(report.to_dot().unwrap().starts_with("digraph"));

    let report = dyldoc::why(fixture("universal/client"), &options).unwrap();
    assert_eq!((report.edges().len(), report.to_dot()), (0, None));
}

#[test]
fn the_users_of_a_library_or_symbol_are_listed() {
    let root = fixture("symbols/chained");
    let (client, options) = (root.join("client"), inside(root.clone()));
    for path in [&client, &root] {
        let report = dyldoc::why_library(path, "SHAPES", &options).unwrap();
        let users: Vec<_> = report.edges().map(|edge| edge.image().unwrap()).collect();
        assert_eq!(users, ["/client"]);
    }
    let error = dyldoc::why_library(&client, "libabsent", &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);

    let report = dyldoc::why_symbol(&client, "shape_corners", &options).unwrap();
    let binding = report.bindings().next().unwrap();
    assert_eq!(binding.image(), "/client");
    assert_eq!(binding.symbol(), "_shape_corners");
    assert_eq!(binding.supplier().unwrap(), "/full/libshapes.dylib");

    let report = dyldoc::why_dlopen(&client, "/short/libshapes.dylib", &options).unwrap();
    let opened: Vec<_> = report
        .edges()
        .map(|edge| edge.resolved().unwrap())
        .collect();
    assert_eq!(opened, ["/short/libshapes.dylib"]);
}

#[test]
fn show_gives_headers_and_symbols() {
    let mut options = Options::default();
    let library = dyldoc::show(fixture("universal/libshapes.dylib"), &options).unwrap();
    assert_eq!(library.format(), BinaryFormat::MachO);
    let slices = library
        .slices()
        .map(|slice| (slice.arch(), slice.signature().is_some()));
    assert_eq!(
        slices.collect::<Vec<_>>(),
        [("x86_64".into(), false), ("arm64".into(), true)]
    );
    for slice in library.slices() {
        assert_eq!(slice.kind(), BinaryKind::Library);
        assert_eq!(slice.install_name().unwrap(), "@rpath/libshapes.dylib");
        assert_eq!(slice.build_versions().next().unwrap().platform(), "macOS");
        assert!(slice.exports().any(|name| name == "_shape_corners"));
    }

    let client = dyldoc::show(fixture("symbols/opcodes/client"), &options).unwrap();
    let slice = client.slices().next().unwrap();
    assert!(slice.imports().any(|name| name == "_shape_corners"));
    assert_eq!(
        slice.dependencies().next().unwrap().name(),
        "@rpath/libshapes.dylib"
    );
    assert_eq!(slice.rpaths().collect::<Vec<_>>(), ["@loader_path/full"]);

    options.no_symbols = true;
    let client = dyldoc::show(client.path(), &options).unwrap();
    assert_eq!(client.slices().next().unwrap().imports().len(), 0);
}

#[test]
fn check_lists_requirements_and_what_it_could_not_check() {
    let mut options = inside(fixture("universal"));
    options.glibc = Some("2.28".into());
    let report = dyldoc::check([fixture("universal")], &options).unwrap();
    let mut requires: Vec<_> = report
        .requires()
        .map(|one| (one.arch(), one.system()))
        .collect();
    requires.sort();
    assert_eq!(requires, [("arm64", "macos"), ("x86_64", "macos")]);
    let unchecked: Vec<_> = report
        .unchecked()
        .map(|one| (one.code(), one.path()))
        .collect();
    assert_eq!(unchecked, [("unused-option", None)]);
    assert_eq!(report.verdict(), Verdict::Unknown);
}

#[test]
fn a_plan_lists_its_changes_and_what_they_fix() {
    let program = fixture("bazel-tree/bazel-bin/cc/gen_ops");
    let plan = dyldoc::fix([program], &inside(fixture("bazel-tree"))).unwrap();
    assert_eq!(plan.changes().len(), 1);
    let change = plan.changes().next().unwrap();
    assert_eq!(change.path(), "/bazel-bin/cc/gen_ops");
    let (old, new) = (
        change.removed().next().unwrap(),
        change.added().next().unwrap(),
    );
    assert_eq!((old.command(), new.command()), ("LC_RPATH", "LC_RPATH"));
    assert!(Path::new(old.value()).starts_with("$ORIGIN"));
    assert!(Path::new(new.value()).starts_with("@loader_path"));
    assert!(
        plan.fixed()
            .any(|finding| finding.code() == "library-not-loaded")
    );
}

#[test]
fn edits_are_journaled_and_can_be_undone_or_forgotten() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().canonicalize().unwrap().join("client");
    std::fs::copy(fixture("symbols/chained/client"), &file).unwrap();
    let original = std::fs::read(&file).unwrap();
    let mut options = Options::default();
    options.state_dir = Some(dir.path().join("state"));

    let add = Edit::AddRpath("/new".into());
    for edits in [vec![], vec![add.clone(), Edit::DeleteRpath("/new".into())]] {
        let error = dyldoc::edit(&file, edits, &options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidOption);
    }
    let no_match = Edit::ChangeDependency {
        old: "libabsent.dylib".into(),
        new: "libother.dylib".into(),
    };
    let receipt = dyldoc::edit(&file, [add.clone(), no_match], &options).unwrap();
    assert_eq!(receipt.paths().collect::<Vec<_>>(), [&file]);
    assert!(receipt.notes().any(|note| note.contains("libabsent.dylib")));

    let history = dyldoc::history(&options);
    let entry = history.entries().next().unwrap();
    assert!(
        entry
            .description()
            .unwrap()
            .starts_with("edit -add_rpath /new")
    );
    assert_eq!(entry.paths().collect::<Vec<_>>(), [&file]);
    assert_eq!(entry.state(), ChangeState::Done);
    dyldoc::undo_change(entry.number(), &options).unwrap();
    assert_eq!(std::fs::read(&file).unwrap(), original);

    dyldoc::edit(&file, [add], &options).unwrap();
    dyldoc::forget_change(entry.number(), &options).unwrap();
    assert_eq!(dyldoc::history(&options).entries().len(), 0);
    assert_ne!(std::fs::read(&file).unwrap(), original);
}

#[test]
fn a_run_is_planned_without_starting_anything() {
    let (tool, options) = (
        fixture("no-padding/bin/client"),
        inside(fixture("no-padding")),
    );
    let Run::Starts(launch) = dyldoc::plan_run(&tool, ["a b"], &options).unwrap() else {
        panic!("the library is next to the tool");
    };
    assert_eq!(launch.program(), tool);
    let (name, value) = launch.env().next().unwrap();
    assert!(name.starts_with("DYLD_") && value.to_str().unwrap().starts_with("/lib"));
    let command = launch.command();
    assert_eq!(command.get_args().collect::<Vec<_>>(), ["a b"]);
    assert_eq!(
        command.get_envs().next(),
        Some((name.as_ref(), Some(value)))
    );

    let error = dyldoc::plan_run("no-such-tool", [""; 0], &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreadable);
    let error = dyldoc::prepare_run(&tool, [""; 0], &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidOption);
}

#[test]
fn an_error_keeps_its_source_and_does_not_repeat_it() {
    use std::error::Error;
    let (absent, client) = (fixture("absent"), fixture("universal/client"));
    let (mut with_config, mut with_output) = (Options::default(), Options::default());
    with_config.config = Some(absent.clone());
    with_output.output = Some(absent.join("copy"));
    let errors = [
        dyldoc::why(&absent, &Options::default()).unwrap_err(),
        dyldoc::why("absent", &Options::default()).unwrap_err(),
        dyldoc::why(&client, &inside(absent.clone())).unwrap_err(),
        dyldoc::check([&client], &with_config).unwrap_err(),
        dyldoc::edit(&client, [Edit::AddRpath("/new".into())], &with_output).unwrap_err(),
    ];
    for error in errors {
        let source: &std::io::Error = error.source().unwrap().downcast_ref().unwrap();
        assert_eq!(source.kind(), std::io::ErrorKind::NotFound, "{error:#}");
        let (short, full) = (error.to_string(), format!("{error:#}"));
        assert!(
            short.contains("absent") && !short.contains(&source.to_string()),
            "{short}"
        );
        assert_eq!(full.replace(&format!(": {source}"), ""), short);
        assert_ne!(full, short);
    }
    let error = dyldoc::why(fixture("README.md"), &Options::default()).unwrap_err();
    assert!(error.source().is_none());
}

#[test]
fn public_types_keep_their_auto_traits() {
    use std::panic::{RefUnwindSafe, UnwindSafe};

    use dyldoc::{
        Attempt, Binary, Cause, Error, Finding, Fix, History, Image, Plan, Receipt, Report,
    };
    fn is_shareable<T: Send + Sync + Unpin + std::fmt::Debug>() {}
    fn is_plain<T: Clone + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    is_shareable::<(Plan, Error, Binary, History)>();
    is_plain::<(Options, Report, Receipt, Run, Edit)>();
    is_plain::<(Attempt, Cause, Finding, Fix, Image)>();
}
