//! A library that a log misses by its bare name, and that the target has all the same.

use bstr::ByteSlice;

use crate::diagnose::{Scope, locate};
use crate::loader::{self, Machine};
use crate::model::*;

/// Says where the library is, and how to get it found.
pub fn add_whereabouts(
    machine: &Machine,
    process: &Process,
    scope: &Scope,
    error: &log::LoggedError,
    finding: &mut Finding,
) {
    let loader = loader::for_runtime(error.runtime);
    let is_absent = finding
        .causes
        .contains(&Cause::NotInstalled(NotInstalled::LoggedBareName));
    let Some(name) = error.dependency.as_ref().filter(|_| is_absent) else {
        return;
    };
    let mut found = locate::installed_as(machine, process, scope, loader, name);
    // The loader finds the system's own. If it did not, the log is from another machine, or the link is what is lacking.
    found.retain(|path| match path.leaf() == *name {
        true => !loader.is_system(path),
        false => error.is_opened_directly() && !name.contains_str(".so."),
    });
    let Some(library) = found.first().cloned() else {
        return;
    };
    let is_spelt_alike = library.leaf() == *name;
    finding.found.push(Found {
        path: library.clone(),
        standing: Standing::OffSearchPath,
    });
    finding.causes = vec![Cause::RpathMisses(match error.is_opened_directly() {
        true => RpathMisses::Opened {
            library: library.clone(),
            is_spelt_alike,
        },
        false => RpathMisses::Elsewhere(library.clone()),
    })];
    let (variable, value) = locate::variable_leading_to(loader, None, process, &library);
    finding.advice.retain(|advice| {
        matches!(
            advice,
            Advice::There(RemoteStep::DiagnoseImport { .. } | RemoteStep::Diagnose { .. })
        )
    });
    let setting = (!loader.is_system(&library)).then_some(Advice::SetVariable {
        variable,
        value: Some(value),
    });
    finding.advice.splice(
        0..0,
        setting.into_iter().chain(
            error
                .is_opened_directly()
                .then_some(Advice::OpenByPath(library)),
        ),
    );
}
