//! `dyldoc fix`, and the offer of it that `why` makes.

use std::path::{Path, PathBuf};

use super::config::ConfigArgs;
use super::options::{self, Format, TargetArgs};
use super::writing::{Outcome, WriteArgs};
use super::{Error, Status, output};
use crate::diagnose::audit::{self, Archives, Inventory};
use crate::diagnose::{Scope, damaged};
use crate::loader::Subject;
use crate::model::{Code, Finding, Fix, Name, Process, Report, Severity, Verdict};
use crate::repair::{self, Approval, Consent, Draft, Mark, Repairs, Watch, manual};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// Binaries, folders and bundles
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    write: WriteArgs,
    #[command(flatten)]
    config: ConfigArgs,
    /// Check the hash of every signed page, not only of the headers
    #[arg(long)]
    deep: bool,
    /// Repair folders for a clean machine: use only their own libraries, give those @rpath install names, and drop
    /// rpaths that lead elsewhere
    #[arg(long, conflicts_with = "output")]
    portable: bool,
    #[command(flatten)]
    consent: ConsentArgs,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Consent")]
struct ConsentArgs {
    /// Sign unsigned or changed arm64 code as it is now, which also approves any damage to it
    #[arg(long)]
    resign: bool,
    /// Edit files that are signed with a certificate, leaving them signed ad hoc
    #[arg(long)]
    replace_certificate: bool,
    /// Edit files that belong to Homebrew, MacPorts or Nix
    #[arg(long)]
    edit_managed: bool,
    /// Where an edit does not fit, drop rpaths that point into a build machine
    #[arg(long)]
    drop_build_rpaths: bool,
    /// Where an edit does not fit, drop LC_SOURCE_VERSION and an empty LC_DATA_IN_CODE
    #[arg(long)]
    drop_optional_commands: bool,
}

pub fn run(args: Args) -> Result<Status, Error> {
    let mut session = args.target.session(args.write.format == Format::Human)?;
    (session.scope.deep, session.scope.exclude) = (
        args.deep || args.consent.resign,
        args.config.load()?.exclude,
    );
    let inventory = survey(&mut session, &args.paths)?;
    let copy = args
        .write
        .output
        .as_ref()
        .map(|output| copy_paths(&mut session, &args.paths, &inventory, output))
        .transpose()?;
    let ConsentArgs {
        resign,
        replace_certificate,
        edit_managed,
        drop_build_rpaths,
        drop_optional_commands,
    } = args.consent;
    let only_within = copy.as_ref().map(|(from, _)| from.clone());
    let consent = Consent {
        resign,
        replace_certificate,
        edit_managed,
        drop_build_rpaths,
        drop_optional_commands,
        only_within,
        portable: args.portable,
    };
    let style = options::style(&session, args.write.verbose);
    let Session {
        machine,
        process,
        scope,
    } = &mut session;
    if let Some(file) = inventory.named.iter().min().filter(|_| args.portable) {
        return Err(Error(format!(
            "--portable repairs folders, and {file} is a file"
        )));
    }
    let mut draft = Draft::new(machine);
    let copy = copy.as_ref().map(|(from, to)| (from, to));
    let watch = Watch {
        copy,
        ..Watch::in_place(process, &inventory)
    };
    let (
        Repairs {
            cured, mut report, ..
        },
        approval,
    ) = plan(&mut draft, scope, &consent, &watch);
    if args.portable && approval.is_none() && args.write.format == Format::Human {
        report
            .findings
            .first()
            .into_iter()
            .for_each(|refusal| output::error(&refusal.message));
    }
    report.findings.splice(
        0..0,
        inventory
            .unreadable
            .iter()
            .map(|(path, why)| damaged(path, why)),
    );
    report.verdict = Verdict::of(&report.findings);
    let mut outcome = Outcome::of("fix", &draft, approval, cured, report);
    for change in outcome
        .changes
        .iter_mut()
        .filter(|change| change.copy_of.is_none() && change.link_to.is_none())
    {
        if !scope.holds(&change.path) && !inventory.named.contains(&change.path) {
            change.notes.push(format!(
                "{} was not named, but the fault lies in it",
                style.path(&change.path)
            ));
        }
    }
    args.write
        .finish(&draft, scope, outcome, &args.paths, &style)
}

pub fn refusal(path: &Name, message: String) -> Finding {
    Finding::new(Severity::Error, Code::NotPortable, message).about(path, None)
}

/// All that `fix` does before it writes. The approval is `None` if the plan had to be dropped.
fn plan(
    draft: &mut Draft,
    scope: &Scope,
    consent: &Consent,
    watch: &Watch,
) -> (Repairs, Option<Approval>) {
    let inventory = watch.inventory;
    let refuse = |draft: &mut Draft, mut repairs: Repairs, message: String| {
        draft.roll_back(Mark::default());
        let path = watch.copy.map_or_else(
            || inventory.trees.first().cloned().unwrap_or_default(),
            |(from, _)| from.clone(),
        );
        repairs.report.findings.insert(0, refusal(&path, message));
        repairs.cured.clear();
        (repairs, None)
    };
    let mut process = watch.process.clone();
    if consent.portable {
        let confined_to = Some(std::sync::Arc::new(
            inventory.trees.iter().cloned().collect(),
        ));
        process = Process {
            env: Vec::new(),
            cwd: "/".into(),
            confined_to,
            ..process
        };
    }
    let mut loads = audit::loads(draft.machine, &process, inventory);
    if consent.portable
        && let Err(why) = repair::cut_ties(draft, scope, consent, watch.process, inventory)
    {
        return refuse(
            draft,
            Repairs::default(),
            format!("nothing was changed: {why}"),
        );
    }
    let mut repairs = repair::plan(draft, scope, consent, &loads);
    if let Some((from, to)) = watch
        .copy
        .filter(|_| repairs.report.verdict != Verdict::Fails || !draft.is_empty())
    {
        let moved = repair::relocate(draft, scope, &mut loads, from, to, false);
        if let Err(why) = moved.and_then(|()| draft.check_certificates(consent)) {
            return refuse(draft, repairs, format!("no copy is written: {why}"));
        }
        repairs.report.images = repair::images_of(draft.machine, scope, &loads);
    }
    if let Err(error) = repair::renew_records(draft) {
        return refuse(
            draft,
            repairs,
            format!("nothing was changed: RECORD cannot be renewed: {error}"),
        );
    }
    match draft.approve(watch) {
        Ok(approval) => (repairs, Some(approval)),
        Err(harm) if watch.copy.is_some() => {
            refuse(draft, repairs, format!("no copy is written: {harm}"))
        }
        Err(harm) if consent.portable => {
            let (mut repairs, _) = refuse(draft, repairs, format!("nothing was changed: {harm}"));
            let advice = "copy the library into the folder, or pass --exclude if users supply it";
            repairs.report.findings[0].fixes.push(Fix::advice(advice));
            (repairs, None)
        }
        Err(harm) => (repairs.abandoned(&harm.to_string()), None),
    }
}

fn survey(session: &mut Session, paths: &[PathBuf]) -> Result<Inventory, Error> {
    let progress = output::progress();
    let (inventory, errors) =
        session.survey(paths, Archives::None, &|count| progress.inc(count as u64));
    if let Some(error) = errors.into_iter().next() {
        let is_archive = error.0.ends_with("a zip archive; unpack it first");
        let advice = "`dyldoc bundle` repairs a wheel for macOS as it is";
        return Err(if is_archive {
            Error(format!("{error}. {advice}"))
        } else {
            error
        });
    }
    for local in paths.iter().filter(|local| local.is_file()) {
        session.loadable(local)?;
    }
    match inventory.binaries.is_empty() && inventory.unreadable.is_empty() {
        true => Err(Error::about(
            &paths[0],
            "holds no binary; symbolic links in a folder are not followed",
        )),
        false => Ok(inventory),
    }
}

/// The real paths of what is copied and of the copy.
fn copy_paths(
    session: &mut Session,
    paths: &[PathBuf],
    inventory: &Inventory,
    output: &Path,
) -> Result<(Name, Name), Error> {
    match inventory.trees.iter().chain(&inventory.named).next() {
        Some(from) if paths.len() == 1 => Ok((
            from.clone(),
            super::writing::destination(session, from, output)?,
        )),
        _ => Err(Error(
            "-o writes a copy of one file or folder, and several are named".into(),
        )),
    }
}

/// Puts `dyldoc fix` first among the cures of each finding that it would cure, and says of the others what stands in
/// the way. Returns that command, if it would leave no error.
pub fn offer(
    session: &mut Session,
    subject: &Subject,
    file: &Path,
    target: &TargetArgs,
    report: &mut Report,
) -> Option<String> {
    if report
        .findings
        .iter()
        .all(|finding| finding.remedies.is_empty())
    {
        session.advise(subject, report);
        return None;
    }
    let file = Name::from_os(if Name::from_os(file).starts_with(b"-") {
        Path::new(".").join(file)
    } else {
        file.into()
    });
    let words = ["dyldoc fix".into(), file.quoted()]
        .into_iter()
        .chain(target.words())
        .chain(session.scope.deep.then(|| "--deep".into()));
    let command = words.collect::<Vec<String>>().join(" ");
    match rehearse(&file, target, session, report, &command) {
        Ok(Rehearsal {
            cures_all,
            has_commands,
        }) => {
            if !has_commands {
                session.advise(subject, report);
            }
            cures_all.then_some(command)
        }
        Err(error) => {
            for finding in report
                .findings
                .iter_mut()
                .filter(|finding| !finding.remedies.is_empty())
            {
                finding
                    .notes
                    .insert(0, format!("`dyldoc fix` would stop: {error}"));
            }
            session.advise(subject, report);
            None
        }
    }
}

struct Rehearsal {
    cures_all: bool,
    /// The same plan gave the commands by hand.
    has_commands: bool,
}

/// Does what `command` would do, from a session of its own and with the project's settings, short of writing.
fn rehearse(
    file: &Name,
    target: &TargetArgs,
    asking: &Session,
    report: &mut Report,
    command: &str,
) -> Result<Rehearsal, Error> {
    let mut session = target.session(true)?;
    session.scope.exclude = ConfigArgs::default().load()?.exclude;
    (session.scope.deep, session.scope.shown_from) =
        (asking.scope.deep, asking.scope.shown_from.clone());
    let inventory = survey(&mut session, &[file.as_path().into()])?;
    let Session {
        machine,
        process,
        scope,
    } = &mut session;
    let mut draft = Draft::new(machine);
    let (repairs, _) = plan(
        &mut draft,
        scope,
        &Consent::default(),
        &Watch::in_place(process, &inventory),
    );
    let cured: foldhash::HashSet<_> = repairs.cured.iter().map(Finding::key).collect();
    let left: foldhash::HashMap<_, _> = repairs
        .report
        .findings
        .iter()
        .map(|finding| (finding.key(), finding))
        .collect();
    let mut cures_each = true;
    for finding in report
        .findings
        .iter_mut()
        .filter(|finding| !finding.remedies.is_empty())
    {
        if cured.contains(&finding.key()) {
            finding.fixes.insert(
                0,
                Fix::command(
                    "apply a repair that simulation has proved",
                    vec![command.into()],
                ),
            );
            continue;
        }
        cures_each = false;
        if let Some(why) = left
            .get(&finding.key())
            .and_then(|left| left.notes.first()?.strip_prefix("not repaired: "))
        {
            finding
                .notes
                .insert(0, format!("`dyldoc fix` would stop: {why}"));
        } else if finding
            .dependency
            .as_ref()
            .is_some_and(|name| scope.excludes(name))
        {
            finding.notes.insert(
                0,
                "`dyldoc fix` leaves it alone, since dyldoc.toml excludes it".into(),
            );
        }
    }
    let has_commands = cures_each && scope.trees.is_empty();
    if has_commands {
        manual::write_commands(&mut draft, scope, &repairs, &mut report.findings);
    }
    Ok(Rehearsal {
        cures_all: cures_each && repairs.report.verdict != Verdict::Fails,
        has_commands,
    })
}
