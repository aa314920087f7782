//! `dyldoc bundle`.

use std::path::PathBuf;

use super::config::ConfigArgs;
use super::options::{self, TargetArgs};
use super::writing::{Outcome, WriteArgs, destination};
use super::{Error, Status, output};
use crate::diagnose::audit::Archives;
use crate::diagnose::{Scope, layout};
use crate::model::{Format, Name, Report, Verdict};
use crate::repair::{self, Bundled, Draft, Watch};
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
    let refuse =
        |why: &dyn std::fmt::Display| Error::about(&args.path, format!("cannot be bundled: {why}"));
    let mut session = args
        .target
        .session(args.write.format == options::Format::Human)?;
    session.scope.exclude = args.config.load()?.exclude;
    let path = session.admit(&args.path)?;
    let wheel = session.machine.target.file(&path, Case::Exact);
    if wheel
        .as_ref()
        .is_some_and(|file| !layout::is_wheel(&file.path))
    {
        return Err(refuse(
            &"it is a single file; name the app, wheel or folder that holds it",
        ));
    }
    let progress = output::progress();
    let (inventory, errors) = session.survey(
        std::slice::from_ref(&args.path),
        if wheel.is_some() {
            Archives::Named
        } else {
            Archives::None
        },
        &|count| progress.inc(count as u64),
    );
    drop(progress);
    errors.into_iter().next().map_or(Ok(()), Err)?;
    if let Some((path, why)) = inventory.unreadable.first() {
        return Err(refuse(&format!("{path} {why}")));
    }
    let has_macho = inventory
        .binaries
        .iter()
        .any(|subject| subject.binary.format() == Format::MachO);
    let Some(tree) = inventory
        .trees
        .first()
        .cloned()
        .filter(|_| has_macho || inventory.binaries.is_empty())
    else {
        return Err(refuse(&"only trees of Mach-O files can be"));
    };
    let to = args
        .write
        .output
        .as_ref()
        .map(|output| destination(&mut session, &tree, output))
        .transpose()?;
    let style = options::style(&session, args.write.verbose);
    let Session {
        machine,
        process,
        scope,
    } = &mut session;
    // Edits reach every slice, so every slice has to be resolved.
    process.arch = None;
    let mut draft = Draft::new(machine);
    let Bundled { report, is_proved } =
        repair::bundle(&mut draft, scope, process, &inventory).map_err(|why| refuse(&why))?;
    let mut outcome = Outcome::of("bundle", &draft, None, Vec::new(), report);
    let copy = to
        .as_ref()
        .filter(|_| is_proved && wheel.is_none())
        .map(|to| (&tree, to));
    if let Some((from, to)) = copy {
        // The tree is self-contained by now, so a plain copy of it works anywhere.
        repair::relocate(&mut draft, &Scope::default(), &mut [], from, to, false)
            .map_err(|why| refuse(&why))?;
    }
    if wheel.is_none() {
        repair::renew_records(&mut draft).map_err(|error| refuse(&error))?;
    }
    match draft.approve(&Watch {
        copy,
        ..Watch::in_place(process, &inventory)
    }) {
        Ok(approval) => outcome.approval = Some(approval),
        Err(harm) => {
            let findings = vec![super::fix::refusal(
                &tree,
                format!("nothing was changed: {harm}"),
            )];
            let report = Report {
                verdict: Verdict::Fails,
                findings,
                ..Report::default()
            };
            outcome = Outcome::of("bundle", &draft, None, Vec::new(), report);
        }
    }
    if let Some(wheel) = wheel
        .as_ref()
        .filter(|_| is_proved && outcome.approval.is_some())
    {
        let dropped = repair::pack_wheel(
            &mut draft,
            wheel,
            to.as_ref().unwrap_or(&tree),
            source_date_epoch()?,
        );
        let loss = |entry: &Name| format!("{entry} is dropped, since it signs the old RECORD");
        outcome
            .losses
            .extend(dropped.map_err(|error| refuse(&error))?.iter().map(loss));
    }
    to.into_iter().for_each(|to| outcome.move_paths(&tree, &to));
    args.write.finish(
        &draft,
        scope,
        outcome,
        std::slice::from_ref(&args.path),
        &style,
    )
}

fn source_date_epoch() -> Result<Option<i64>, Error> {
    let value = std::env::var("SOURCE_DATE_EPOCH")
        .ok()
        .filter(|value| !value.is_empty());
    value
        .map(|text| {
            text.trim().parse().map_err(|_| {
                Error(format!(
                    "SOURCE_DATE_EPOCH is {text:?}, not a number of seconds"
                ))
            })
        })
        .transpose()
}
