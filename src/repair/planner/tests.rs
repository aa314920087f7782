//! The planner by itself, on a program whose only library has been taken away.

use std::path::{Path, PathBuf};

use super::{Constraints, FixOutcome, plan_fixes};
use crate::diagnose::Scope;
use crate::diagnose::audit::{self, Inventory};
use crate::loader::Machine;
use crate::model::*;
use crate::repair::{Consent, Draft};
use crate::vfs::Target;

const FIXTURES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/fixtures-macho/bazel-tree/bazel-bin"
);
const LIBRARY: &str = "_solib_darwin/_U_S_Sthird_Uparty_Scuda_Ccudart/libcudart.7.5.dylib";
const PROGRAM: &str = "/app/bin/gen_ops";

/// The root directory of a simulated machine.
struct Root(tempfile::TempDir);

impl Root {
    fn new() -> Self {
        let root = Self(tempfile::tempdir().unwrap());
        root.write(PROGRAM, &fixture("cc/gen_ops"));
        root
    }

    fn local(&self, path: &str) -> PathBuf {
        self.0.path().join(&path[1..])
    }

    fn write(&self, path: &str, content: &[u8]) {
        std::fs::create_dir_all(self.local(path).parent().unwrap()).unwrap();
        std::fs::write(self.local(path), content).unwrap();
    }

    /// `trailer` makes it another build.
    fn with_library(self, dir: &str, trailer: &[u8]) -> Self {
        let content = [&fixture(LIBRARY), trailer].concat();
        self.write(&format!("{dir}/libcudart.7.5.dylib"), &content);
        self
    }

    /// The outcome, and the edits that are left in the draft.
    fn plan(&self, consent: &Consent) -> (FixOutcome, Vec<(Name, Vec<Edit>)>) {
        let mut machine = Machine::new(Target::new(self.0.path()).unwrap());
        let inventory = Inventory::of_one(machine.subject(&PROGRAM.into()).unwrap());
        let loads = audit::loads(&machine, &Process::default(), &inventory);
        let mut scope = Scope::default();
        scope.search.push("/sdk".into());
        let mut draft = Draft::new(&mut machine);
        let outcome = plan_fixes(&mut draft, Constraints::new(&scope, consent), &loads);
        let files = draft.files().iter();
        let edits = files.map(|(path, plan)| (path.clone(), plan.edits.clone()));
        (outcome, edits.collect())
    }
}

fn fixture(relative: &str) -> Vec<u8> {
    std::fs::read(Path::new(FIXTURES).join(relative)).unwrap()
}

fn obstacles(outcome: &FixOutcome) -> Vec<&Obstacle> {
    outcome.obstacles.values().collect()
}

#[test]
fn one_edit_leads_to_the_library_and_the_disk_is_left_alone() {
    let root = Root::new().with_library("/app/lib", b"");
    let (outcome, edits) = root.plan(&Consent::default());
    assert_eq!(outcome.report.verdict(), Verdict::Loads);
    assert_eq!(outcome.fixed[0].code(), Code::LibraryNotLoaded);
    let [(file, edits)] = &edits[..] else {
        panic!("{edits:?}")
    };
    let [Edit::AddRpath(rpath) | Edit::ChangeRpath { new: rpath, .. }] = &edits[..] else {
        panic!("{edits:?}")
    };
    assert!(*file == PROGRAM && *rpath == "@loader_path/../lib");
    let on_disk = std::fs::read(root.local(PROGRAM)).unwrap();
    assert_eq!(on_disk, fixture("cc/gen_ops"));
}

#[test]
fn without_a_library_nothing_is_planned() {
    let (outcome, edits) = Root::new().plan(&Consent::default());
    assert_eq!(outcome.report.verdict(), Verdict::Fails);
    assert!(outcome.fixed.is_empty() && edits.is_empty());
}

#[test]
fn two_builds_that_fit_equally_are_left_to_the_user_and_two_copies_are_not() {
    let with_second = |trailer| {
        let root = Root::new().with_library("/sdk/a", b"");
        let root = root.with_library("/sdk/b", trailer);
        root.plan(&Consent::default())
    };
    let (outcome, edits) = with_second(b"another build");
    let builds = ["/sdk/a/libcudart.7.5.dylib", "/sdk/b/libcudart.7.5.dylib"].map(Name::from);
    assert_eq!(obstacles(&outcome), [&Obstacle::Tie(builds.to_vec())]);
    assert!(edits.is_empty());
    assert_eq!(with_second(b"").0.report.verdict(), Verdict::Loads);
}

#[test]
fn a_change_without_consent_is_rolled_back_and_noted() {
    let consent = Consent {
        only_within: Some("/elsewhere".into()),
        ..Consent::default()
    };
    let (outcome, edits) = Root::new().with_library("/app/lib", b"").plan(&consent);
    let obstacle = Obstacle::OutsideCopy(PROGRAM.into());
    assert_eq!((obstacles(&outcome), edits.len()), (vec![&obstacle], 0));
    let first_note = &outcome.report.findings[0].notes[0];
    assert_eq!(*first_note, Note::NotRepaired(obstacle));
}

#[test]
fn an_abandoned_plan_reports_the_state_before_it() {
    let root = Root::new().with_library("/app/lib", b"");
    let (outcome, _) = root.plan(&Consent::default());
    let outcome = outcome.abandoned(&Obstacle::DoesNotFix);
    assert_eq!(outcome.report.verdict(), Verdict::Fails);
    assert!(outcome.fixed.is_empty());
    assert_eq!(obstacles(&outcome), [&Obstacle::DoesNotFix]);
}
