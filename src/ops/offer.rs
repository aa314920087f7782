//! The offer of `dyldoc fix` that `why` makes. The command is offered only after it has been rehearsed.

use std::path::Path;

use foldhash::HashSet;

use super::config::{Settings, nearest_config};
use super::{Error, NO_PROGRESS, Options, fix};
use crate::model::*;
use crate::repair::{self, Consent, Draft, Drafted, Extent, Request, Watch, manual};
use crate::vfs::is_image;

#[derive(Default)]
pub struct Offer {
    /// The command, if it would leave no error.
    pub cure: Option<FixCommand>,
    /// The same plan gave the report its steps by hand.
    pub has_manual_steps: bool,
}

/// Puts `dyldoc fix` first in the advice of each finding that it would cure, and says of the others what stands in the
/// way.
pub fn offer(file: &Path, options: &Options, report: &mut Report) -> Offer {
    if !report.findings.iter().any(Finding::has_remedy)
        || options.root.as_deref().is_some_and(is_image)
    {
        return Offer::default();
    }
    rehearse(file, options, report).unwrap_or_else(|error| {
        for finding in report
            .findings
            .iter_mut()
            .filter(|finding| finding.has_remedy())
        {
            finding
                .notes
                .insert(0, Note::FixWouldStop(Obstacle::Invalid(error.to_string())));
        }
        Offer::default()
    })
}

/// Does what the command would do, with the settings that it would find, short of writing.
fn rehearse(file: &Path, asked: &Options, report: &mut Report) -> Result<Offer, Error> {
    let Options {
        root,
        macos,
        sdk,
        glibc,
        arch,
        env,
        clean_env,
        cwd,
        host,
        preload,
        search,
        deep,
        ..
    } = asked.clone();
    let config = nearest_config();
    let options = Options {
        root,
        macos,
        sdk,
        glibc,
        arch,
        env,
        clean_env,
        cwd,
        host,
        preload,
        search,
        deep,
        config,
        ..Options::default()
    };
    let command = command(file, &options);
    let (mut session, inventory) = fix::survey(
        &[file.into()],
        &options,
        &Settings::load(&options, &[])?,
        NO_PROGRESS,
    )?;
    let scope = &session.scope;
    let mut draft = Draft::new(&mut session.machine);
    let watch = Watch::in_place(&session.process, &inventory);
    let request = Request {
        scope,
        consent: &Consent::default(),
        watch: &watch,
        portable: false,
    };
    let Drafted { cures, .. } = repair::draft_fix(&mut draft, request, Extent::WithoutSeals);

    let cured: HashSet<FindingKey> = cures.cured.iter().map(Finding::key).collect();
    let mut cures_each = true;
    for finding in report
        .findings
        .iter_mut()
        .filter(|finding| finding.has_remedy())
    {
        if cured.contains(&finding.key()) {
            finding.advice.insert(0, Advice::RunFix(command.clone()));
            continue;
        }
        cures_each = false;
        // Its advice has the flag of consent already.
        if finding.code() == Code::ExecutableStack {
            continue;
        }
        if let Some(obstacle) = cures.results.obstacles.get(&finding.key()) {
            finding
                .notes
                .insert(0, Note::FixWouldStop(obstacle.clone()));
        } else if finding
            .dependency
            .as_ref()
            .is_some_and(|name| scope.excludes(name))
        {
            finding.notes.insert(0, Note::ExcludedByConfig);
        }
    }
    // The plan for a bundle's directory also repairs files that the report is not about.
    let has_manual_steps = cures_each && scope.trees.is_empty();
    if has_manual_steps {
        manual::fill_in(&mut draft, scope, &cures, &mut report.findings);
    }
    Ok(Offer {
        cure: (cures_each && cures.report.verdict() != Verdict::Fails).then_some(command),
        has_manual_steps,
    })
}

fn command(file: &Path, options: &Options) -> FixCommand {
    let mut all = Vec::new();
    for (option, paths) in [
        ("root", options.root.as_slice()),
        ("sdk", options.sdk.as_slice()),
        ("cwd", options.cwd.as_slice()),
        ("host", options.host.as_slice()),
        ("preload", &options.preload),
        ("search", &options.search),
    ] {
        all.extend(paths.iter().map(|path| (option, Some(Name::from_os(path)))));
    }
    for (option, text) in [
        ("macos", &options.macos),
        ("glibc", &options.glibc),
        ("arch", &options.arch),
    ] {
        all.extend(text.as_ref().map(|text| (option, Some(Name::new(text)))));
    }
    for (key, value) in &options.env {
        all.push((
            "env",
            Some(Name::concat(&[
                &Name::from_os(key),
                b"=",
                &Name::from_os(value),
            ])),
        ));
    }
    all.extend(options.clean_env.then_some(("clean-env", None)));
    all.extend(options.deep.then_some(("deep", None)));
    FixCommand {
        file: Name::from_os(file),
        options: all,
    }
}
