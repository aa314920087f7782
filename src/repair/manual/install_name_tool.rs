//! Translates the plan for one Mach-O file into runs of Apple's `install_name_tool`.

use super::{ToolFlag, flag, renamed_dependencies};
use crate::model::{Binary, Edit, Name};
use crate::repair::draft::FilePlan;

/// The flags of each run that turns `before` into `after`. `None` if the tool cannot do that.
pub fn runs(plan: &FilePlan, before: &Binary, after: &Binary) -> Option<Vec<Vec<ToolFlag>>> {
    // The tool cannot free header space, and needs each rpath that it is given in every slice.
    let mut edits = plan.edits.iter();
    let frees_space =
        edits.any(|edit| matches!(edit, Edit::TrimCommands | Edit::DropOptionalCommands));
    let slices: Vec<_> = before.images.iter().zip(&after.images).collect();
    let (old, new) = slices[0];
    let rpaths_change = slices.iter().any(|(old, new)| old.rpaths != new.rpaths);
    let slices_differ = before.images.iter().any(|slice| slice.rpaths != old.rpaths);
    if frees_space || (rpaths_change && slices_differ) {
        return None;
    }
    let mut runs = rpath_runs(&old.rpaths, &new.rpaths);
    let mut seen = foldhash::HashSet::default();
    for (before, after) in slices {
        for (old, new) in renamed_dependencies(before, after) {
            if seen.insert(old) {
                runs.main.push(flag("-change", &[old, new]));
            }
        }
    }
    let mut all = Vec::from_iter(runs.first.into_iter().map(|flag| vec![flag]));
    all.extend([runs.main, runs.last]);
    all.retain(|flags| !flags.is_empty());
    Some(all)
}

/// One run may name an rpath only once, so some changes take several.
#[derive(Default)]
struct Runs {
    /// Deletions of repeated rpaths, one run each, since the tool deletes only the first copy.
    first: Vec<ToolFlag>,
    main: Vec<ToolFlag>,
    /// Additions that include an rpath which `main` deleted in order to move it down the list.
    last: Vec<ToolFlag>,
}

/// The flags that turn the rpaths `old` into `new`, in that order. The tool can replace or delete
/// an rpath where it is, but adds only at the end.
fn rpath_runs(old: &[Name], new: &[Name]) -> Runs {
    let mut runs = Runs::default();
    let mut present = Vec::new();
    for (index, rpath) in old.iter().enumerate() {
        let repeats_later = old[index + 1..].contains(rpath);
        if repeats_later && new.iter().filter(|kept| *kept == rpath).count() < 2 {
            runs.first.push(flag("-delete_rpath", &[rpath]));
        } else {
            present.push(rpath);
        }
    }
    // Walk both lists in step. An rpath that is not the next one wanted is replaced by that one if
    // this moves neither of them, and is otherwise deleted. What is still wanted is then appended.
    let mut wanted = new.iter().peekable();
    for rpath in &present {
        if wanted.next_if_eq(rpath).is_some() {
            continue;
        }
        let replacement = wanted.next_if(|next| !present.contains(next) && !new.contains(rpath));
        runs.main.push(match replacement {
            Some(replacement) => flag("-rpath", &[rpath, replacement]),
            None => flag("-delete_rpath", &[rpath]),
        });
    }
    let added: Vec<&Name> = wanted.collect();
    let run = if added.iter().any(|rpath| present.contains(rpath)) {
        &mut runs.last
    } else {
        &mut runs.main
    };
    run.extend(added.iter().map(|rpath| flag("-add_rpath", &[rpath])));
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(old: &str, new: &str) -> [String; 3] {
        let [old, new] =
            [old, new].map(|list| list.split_whitespace().map(Name::from).collect::<Vec<_>>());
        let Runs { first, main, last } = rpath_runs(&old, &new);
        [first, main, last].map(|flags| {
            let words = flags
                .iter()
                .map(|(name, values)| format!("{name} {}", Name::new(bstr::join(" ", values))));
            words.collect::<Vec<_>>().join(" ")
        })
    }

    #[test]
    fn rpaths_change_in_their_place_and_no_run_names_one_twice() {
        assert_eq!(
            runs("a b c", "a x c y"),
            ["", "-rpath b x -add_rpath y", ""]
        );
        assert_eq!(
            runs("a a a", "a"),
            ["-delete_rpath a -delete_rpath a", "", ""]
        );
        assert_eq!(
            runs("a b a", "a b"),
            ["-delete_rpath a", "-delete_rpath b", "-add_rpath b"]
        );
    }
}
