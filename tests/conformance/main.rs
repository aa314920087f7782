//! Builds scenarios with real linkers and, where this machine can launch them, lets the real loader
//! judge dyldoc. `CONTRIBUTING.md` describes the run.

#[path = "../support/mod.rs"]
mod support;

mod loader;
mod recipe;
mod toolchain;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use recipe::Recipe;
use support::scenario::{Fix, Scenario, staged};
use support::{Run, Sandbox, project};
use toolchain::Toolchain;

/// The program that opens a library which has no host in its scenario.
const STAND_IN_HOST: &str = "/stand-in/host";

/// Why a case ends early.
enum Stop {
    /// It cannot be put before this machine's tools.
    Unstaged(String),
    Fault(String),
}

/// What a loader does, or what dyldoc says that it does.
#[derive(Debug, PartialEq)]
enum Outcome {
    Fails,
    /// The real paths of the tree's images in load order, without the subject and the host.
    Loads(Vec<PathBuf>),
}

fn main() {
    let arguments = Arguments::from_args();
    let mut trials = vec![Trial::test(
        "dylds_list_of_libraries_is_read",
        loader::test_reading,
    )];
    for toolchain in Toolchain::available().into_iter().map(Arc::new) {
        let dir = project(if toolchain.is_elf() {
            "tests/conformance/elf"
        } else {
            "tests/scenarios"
        });
        if !toolchain.is_elf() {
            let toolchain = toolchain.clone();
            let name = format!("{}/sealed-app", toolchain.name);
            trials.push(Trial::test(name, move || sealed_app(&toolchain)));
        }
        for path in Scenario::paths(&dir) {
            let scenario = path.strip_prefix(&dir).unwrap().with_extension("");
            for (recipe, number) in Recipe::read(&path).into_iter().zip(1..) {
                // Only a Mac has reason to list what no linker makes.
                if recipe.is_err() && !toolchain.can_launch() {
                    continue;
                }
                let (name, toolchain) = (
                    format!("{}/{}/{number}", toolchain.name, scenario.display()),
                    toolchain.clone(),
                );
                trials.push(Trial::ignorable_test(name, move || {
                    conclude(&toolchain, recipe)
                }));
            }
        }
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    conclusion.exit_if_failed();
    assert!(
        conclusion.num_filtered_out > 0 || conclusion.num_passed * 2 >= conclusion.num_ignored,
        "under a third of the cases could be staged, so the toolchain itself is probably at fault"
    );
}

/// An app with a framework, a helper, resources and links verifies once `bundle` has sealed it, and
/// not once it changes.
fn sealed_app(toolchain: &Toolchain) -> Result<(), Failed> {
    let sandbox = Sandbox::new();
    support::app::write(&sandbox, support::app::as_linked);
    sandbox.run(["bundle", "A.app"]).expect(0);
    let verify = || Run::of(toolchain.seal_judge().arg(sandbox.path("A.app")));
    verify().expect(0);
    sandbox.write("A.app/Contents/Resources/icon.icns", "changed");
    verify().expect(1);
    Ok(())
}

fn conclude(toolchain: &Toolchain, recipe: Result<Recipe, String>) -> Result<Completion, Failed> {
    match recipe
        .map_err(Stop::Unstaged)
        .and_then(|recipe| Stage::new(toolchain, recipe).run())
    {
        Ok(()) => Ok(Completion::Completed),
        // What Apple's linkers refuse changes from release to release.
        Err(Stop::Unstaged(why)) if matches!(toolchain.name, "dyld" | "ld64") => {
            Ok(Completion::ignored_with(why))
        }
        Err(Stop::Unstaged(why) | Stop::Fault(why)) => Err(why.into()),
    }
}

struct Stage<'a> {
    toolchain: &'a Toolchain,
    recipe: Recipe,
    sandbox: Sandbox,
    root: PathBuf,
}

impl<'a> Stage<'a> {
    fn new(toolchain: &'a Toolchain, mut recipe: Recipe) -> Self {
        if toolchain.can_launch()
            && recipe.case.host.is_none()
            && toolchain.is_library(recipe.case.subject())
        {
            recipe.case.host = Some(STAND_IN_HOST.into());
            recipe
                .files
                .insert(STAND_IN_HOST.into(), recipe::File::default());
        }
        let sandbox = Sandbox::new();
        Self {
            toolchain,
            recipe,
            root: sandbox.path("root"),
            sandbox,
        }
    }

    fn run(&self) -> Result<(), Stop> {
        let case = &self.recipe.case;
        self.recipe
            .stage(self.toolchain, &self.root, &self.sandbox.path("scratch"))
            .map_err(Stop::Unstaged)?;
        std::fs::create_dir_all(self.cwd()).unwrap();
        // On a Mac the only judge is dyld: a scenario may be about another release, and Apple's
        // linker tidies some faults.
        let trusts_scenario = !cfg!(target_os = "macos");
        let predicted = self.compare("as linked")?;
        if trusts_scenario {
            self.expect(&predicted, case.fails(), &case.loads)?;
        }
        if case.fix != Some(Fix::Cures) {
            return Ok(());
        }
        let images = self.recipe.files.iter().filter(|(_, file)| file.is_image());
        let images = images.map(|(path, _)| staged(&self.root, path));
        let before: Vec<_> = images
            .map(|path| (std::fs::read(&path).unwrap(), path))
            .collect();
        let fix = self.dyldoc("fix", &case.fix_flags);
        if fix.status == 2 || (trusts_scenario && fix.status != 0) {
            return Err(Stop::Fault(format!(
                "`fix` exits {}\n{}{}",
                fix.status, fix.stdout, fix.stderr
            )));
        }
        let predicted = self.compare("after `fix`")?;
        if fix.status == 0 {
            self.expect(
                &predicted,
                false,
                if trusts_scenario {
                    &case.fix_loads
                } else {
                    &None
                },
            )?;
        }
        before
            .iter()
            .try_for_each(|(old, path)| self.verify_signature(old, path))
    }

    /// dyldoc's prediction, held against the loader if there is one.
    fn compare(&self, when: &str) -> Result<Outcome, Stop> {
        let why = self.dyldoc("why", &[]);
        let predicted = match why.status {
            // What is unchecked is taken to be there.
            0 | 2 if !why.stdout.is_empty() => {
                let report = why.json();
                let images = report["images"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|image| image["source"] == "disk");
                self.loads(images.map(|image| image["path"].as_str().unwrap().into()))
            }
            1 => Outcome::Fails,
            _ => {
                return Err(Stop::Fault(format!(
                    "{when}, `why` exits {}: {}",
                    why.status, why.stderr
                )));
            }
        };
        if self.toolchain.can_launch() {
            let (observed, said) = loader::launch(self)?;
            same(&predicted, &observed, || {
                format!("the loader, {when}:\n{said}\n{}", why.stdout)
            })?;
        }
        Ok(predicted)
    }

    fn expect(
        &self,
        predicted: &Outcome,
        fails: bool,
        loads: &Option<Vec<String>>,
    ) -> Result<(), Stop> {
        let context = || format!("the scenario\n{}", self.dyldoc("why", &[]).stdout);
        match loads.as_ref().filter(|_| !fails) {
            Some(loads) => same(
                predicted,
                &self.loads(loads.iter().map(|path| staged(&self.root, path))),
                context,
            ),
            None => same(&(*predicted == Outcome::Fails), &fails, || {
                format!("whether it fails; {}", context())
            }),
        }
    }

    /// An edited file must verify if it did before, or if it was to be signed.
    fn verify_signature(&self, old: &[u8], path: &Path) -> Result<(), Stop> {
        let new = std::fs::read(path).unwrap();
        if new == old || self.toolchain.is_elf() {
            return Ok(());
        }
        // Inside a bundle, codesign would judge the bundle's seal too, and a scenario has none.
        let verify = |name, bytes| {
            Run::of(
                self.toolchain
                    .signature_judge()
                    .arg(self.sandbox.write(name, bytes)),
            )
        };
        let is_signing = self
            .recipe
            .case
            .fix_flags
            .iter()
            .any(|flag| flag == "--resign");
        match verify("edited", &new[..]) {
            verdict
                if verdict.status != 0 && (is_signing || verify("original", old).status == 0) =>
            {
                Err(Stop::Fault(format!(
                    "{} does not verify after `fix`: {}",
                    path.display(),
                    verdict.stderr
                )))
            }
            _ => Ok(()),
        }
    }

    fn loads(&self, images: impl Iterator<Item = PathBuf>) -> Outcome {
        let case = &self.recipe.case;
        let given = case.host.as_deref().into_iter().chain([case.subject()]);
        let given: Vec<_> = given
            .filter_map(|path| staged(&self.root, path).canonicalize().ok())
            .collect();
        let real = images.filter_map(|path| self.cwd().join(path).canonicalize().ok());
        Outcome::Loads(
            real.filter(|path| path.starts_with(&self.root) && !given.contains(path))
                .collect(),
        )
    }

    fn cwd(&self) -> PathBuf {
        staged(&self.root, self.recipe.case.cwd.as_deref().unwrap_or("/"))
    }

    fn env(&self) -> impl Iterator<Item = (&String, String)> {
        self.recipe
            .case
            .env
            .iter()
            .map(|(name, value)| (name, recipe::relocate_list(&self.root, value)))
    }

    fn dyldoc(&self, subcommand: &str, flags: &[String]) -> Run {
        let case = &self.recipe.case;
        let mut command = self.sandbox.command();
        if self.toolchain.can_launch() {
            command.env_remove("DYLDOC_IGNORE_THIS_MAC");
        }
        command
            .arg(subcommand)
            .arg(staged(&self.root, case.subject()))
            .args(["--format", "json", "--clean-env"]);
        command.arg("--cwd").arg(self.cwd()).args(
            self.env()
                .map(|(name, value)| format!("--env={name}={value}")),
        );
        for (option, paths) in [
            ("host", case.host.as_slice()),
            ("preload", &case.preload),
            ("search", &case.search),
        ] {
            command.args(
                paths
                    .iter()
                    .map(|path| format!("--{option}={}", recipe::relocate(&self.root, path))),
            );
        }
        if !self.toolchain.can_launch() {
            command.args(
                case.macos
                    .last()
                    .map(|version| format!("--macos={version}")),
            );
        }
        Run::of(
            command
                .args(case.arch.iter().map(|arch| format!("--arch={arch}")))
                .args(flags),
        )
    }
}

fn same<T: PartialEq + Debug>(
    ours: &T,
    theirs: &T,
    judge: impl FnOnce() -> String,
) -> Result<(), Stop> {
    if ours == theirs {
        Ok(())
    } else {
        Err(Stop::Fault(format!(
            "dyldoc: {ours:?}\njudge:  {theirs:?}\n{}",
            judge()
        )))
    }
}
