//! `dyldoc bundle`.

use std::path::PathBuf;

use super::config::ConfigArgs;
use super::options::{self, TargetArgs};
use super::writing::{Outcome, WriteArgs, destination};
use super::{Error, Status, output};
use crate::diagnose::{Scope, layout};
use crate::model::Format;
use crate::repair::{self, Bundled, Draft};
use crate::session::Session;
use crate::target::Case;

#[derive(clap::Args)]
pub struct Args {
    /// An .app, a wheel or a folder
    path: PathBuf,
    #[command(flatten)]
    write: WriteArgs,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let refuse = |why: &dyn std::fmt::Display| Error::about(&args.path, format!("cannot be bundled: {why}"));
    let mut session = args.target.session(args.write.format == options::Format::Human)?;
    session.scope.exclude = args.config.load()?.exclude;
    let path = session.admit(&args.path)?;
    let wheel = session.machine.target.file(&path, Case::Exact);
    if wheel.as_ref().is_some_and(|file| !layout::is_wheel(&file.path)) {
        return Err(refuse(&"it is a single file; name the app, wheel or folder that holds it"));
    }
    let progress = output::progress();
    let (mut inventory, errors) =
        session.survey(std::slice::from_ref(&args.path), wheel.is_some(), &|count| progress.inc(count as u64));
    drop(progress);
    errors.into_iter().next().map_or(Ok(()), Err)?;
    if let Some((path, why)) = inventory.unreadable.first() {
        return Err(refuse(&format!("{path} {why}")));
    }
    let count = inventory.binaries.len();
    inventory.binaries.retain(|subject| subject.binary.format() == Format::MachO);
    let Some(tree) = inventory.trees.first().cloned().filter(|_| count == 0 || !inventory.binaries.is_empty()) else {
        return Err(refuse(&"only trees of Mach-O files can be"));
    };
    let to = args.write.output.as_ref().map(|output| destination(&mut session, &tree, output)).transpose()?;
    let style = options::style(&session, args.write.verbose);
    let Session { machine, process, scope } = &mut session;
    // Edits reach every slice, so every slice has to be resolved.
    process.arch = None;
    let mut draft = Draft::new(machine);
    let Bundled { report, is_proved } =
        repair::bundle(&mut draft, scope, process, &inventory).map_err(|why| refuse(&why))?;
    let mut outcome = Outcome::of("bundle", &draft, Vec::new(), report);
    match (&wheel, &to) {
        (Some(wheel), _) if is_proved => {
            repair::pack_wheel(&mut draft, wheel, to.as_ref().unwrap_or(&tree), source_date_epoch()?)
                .map_err(|error| refuse(&error))?;
        }
        // The tree is self-contained by now, so a plain copy of it works anywhere.
        (None, Some(to)) if is_proved => {
            repair::relocate(&mut draft, &Scope::default(), &mut [], &tree, to, false).map_err(|why| refuse(&why))?
        }
        _ => {}
    }
    to.into_iter().for_each(|to| outcome.move_paths(&tree, &to));
    args.write.finish(&draft, outcome, std::slice::from_ref(&args.path), &style)
}

fn source_date_epoch() -> Result<Option<i64>, Error> {
    let value = std::env::var("SOURCE_DATE_EPOCH").ok().filter(|value| !value.is_empty());
    value
        .map(|text| {
            text.trim().parse().map_err(|_| Error(format!("SOURCE_DATE_EPOCH is {text:?}, not a number of seconds")))
        })
        .transpose()
}
