//! A `fix` of many files, and its `undo`, killed or failed at any moment, lose nothing.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::macho::Macho;
use crate::support::{Sandbox, Snapshot, snapshot};

const FIX: [&str; 2] = ["fix", "tree"];
const UNDO: [&str; 1] = ["undo"];

/// Programs in several directories, each with Linux's `$ORIGIN` in its rpath.
struct Tree {
    sandbox: Sandbox,
    broken: Snapshot,
    fixed: Snapshot,
    /// How long `fix` and `undo` take.
    times: [Duration; 2],
}

impl Tree {
    fn new(programs: usize) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write(
            "tree/lib/liba.dylib",
            Macho::dylib("@rpath/liba.dylib").bytes(),
        );
        for index in 0..programs {
            let program = Macho::executable()
                .needs("@rpath/liba.dylib")
                .rpath("$ORIGIN/../lib");
            sandbox.write(
                format!("tree/bin{}/program{index}", index % 3),
                program.code_size(5000 + index).bytes(),
            );
        }
        let timed = |words: &[&str]| {
            let start = Instant::now();
            sandbox.run(words).expect(0);
            (start.elapsed(), snapshot(&sandbox.dir))
        };
        let broken = snapshot(&sandbox.dir);
        let ((fixing, fixed), (undoing, restored)) = (timed(&FIX), timed(&UNDO));
        assert_eq!(restored, broken);
        let tree = Self {
            sandbox,
            broken,
            fixed,
            times: [fixing, undoing],
        };
        assert_eq!(
            tree.fixed
                .iter()
                .filter(|(path, state)| tree.broken[*path] != **state)
                .count(),
            programs
        );
        tree
    }

    /// Holds each file to being wholly old or wholly new, and counts the new ones and the
    /// temporaries.
    fn inspect(&self) -> (usize, usize) {
        let now = snapshot(&self.sandbox.dir);
        for (path, old) in self.broken.iter() {
            assert!(
                [old, &self.fixed[path]].contains(&&now[path]),
                "{path:?} is neither old nor new"
            );
        }
        (
            self.broken
                .iter()
                .filter(|(path, old)| now[*path] != **old)
                .count(),
            now.len() - self.broken.len(),
        )
    }

    /// One `undo` has to bring back the broken tree, with nothing added and nothing more to take
    /// back.
    fn recover(&self) {
        let undo = self.sandbox.run(UNDO);
        assert!(
            undo.status == 0 || undo.stderr.contains("nothing to undo"),
            "{}",
            undo.stderr
        );
        assert_eq!(snapshot(&self.sandbox.dir), self.broken);
        self.sandbox.run(UNDO).expect(1);
    }

    fn is_writing(&self) -> bool {
        let mut entries = std::fs::read_dir(self.sandbox.state.join("journal")).unwrap();
        entries.any(|entry| entry.unwrap().path().extension().unwrap() == "pending")
    }

    /// The delay counts from the start, or else from when the journal says that writing has begun.
    fn kill_after(&self, words: &[&str], delay: Duration, from_start: bool) {
        let mut child = self
            .sandbox
            .command()
            .args(words)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while !from_start && !self.is_writing() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(delay);
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    BeforeStaging,
    WhileStaging,
    BetweenRenames,
    AfterTheRenames,
}

/// From 0 to 1, and the same in every run.
fn fraction(seed: u64) -> f64 {
    xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()) as f64 / u64::MAX as f64
}

fn inside_a_write(moments: &BTreeMap<Moment, usize>) -> usize {
    [Moment::WhileStaging, Moment::BetweenRenames]
        .iter()
        .filter_map(|moment| moments.get(moment))
        .sum()
}

/// `DYLDOC_KILLS` sets how many. After every other one, the `undo` is killed too. If too few land
/// inside a write, more follow.
#[test]
fn kills_at_random_moments_lose_nothing() {
    const PROGRAMS: usize = 12;
    const LEAST_INSIDE_A_WRITE: usize = 3;
    const MOST_EXTRA_KILLS: u64 = 500;
    let kills = std::env::var("DYLDOC_KILLS").map_or(30, |count| count.parse().unwrap());
    let tree = Tree::new(PROGRAMS);
    let mut moments = BTreeMap::new();
    for round in 0..kills + MOST_EXTRA_KILLS {
        let is_extra = round >= kills;
        if is_extra && inside_a_write(&moments) >= LEAST_INSIDE_A_WRITE {
            break;
        }
        // Most of a `fix` is planning, so most kills wait for the writing, which takes no longer
        // than an `undo`.
        let from_start = round % 5 == 0 && !is_extra;
        let mut delay = tree.times[usize::from(!from_start)].mul_f64(fraction(2 * round));
        if is_extra {
            // The times may have been taken in a slow moment, so these try every smaller scale.
            delay /= 1 << (round % 10);
        }
        tree.kill_after(&FIX, delay, from_start);
        let moment = match tree.inspect() {
            (0, 0) => Moment::BeforeStaging,
            (0, _) => Moment::WhileStaging,
            (PROGRAMS, _) => Moment::AfterTheRenames,
            _ => Moment::BetweenRenames,
        };
        *moments.entry(moment).or_default() += 1;
        if round % 2 == 1 {
            tree.kill_after(&UNDO, tree.times[1].mul_f64(fraction(2 * round + 1)), true);
            tree.inspect();
        }
        tree.recover();
    }
    eprintln!("{moments:?}");
    assert!(
        inside_a_write(&moments) >= LEAST_INSIDE_A_WRITE,
        "too few kills landed inside a write: {moments:?}"
    );
}

/// The renames are over in a moment, which chance seldom hits. strace hits each of them.
#[cfg(target_os = "linux")]
mod at_each_rename {
    use super::*;
    use crate::support::{Run, tool, with_fault, wrapped};

    const PROGRAMS: usize = 4;
    /// The journal entry is renamed before the files and after them.
    const RENAMES: usize = PROGRAMS + 2;

    #[test]
    fn a_killed_fix_is_taken_back() {
        let tree = Tree::new(PROGRAMS);
        for nth in 1..=RENAMES {
            let Some(mut command) = with_fault(&tree.sandbox, "^rename", "signal=KILL", nth) else {
                return;
            };
            Run::of(command.args(FIX));
            assert_eq!(tree.inspect().0, nth.saturating_sub(2));
            tree.recover();
        }
    }

    #[test]
    fn a_killed_fix_is_reported_and_finished_by_the_next() {
        let tree = Tree::new(PROGRAMS);
        let Some(mut command) = with_fault(&tree.sandbox, "^rename", "signal=KILL", 4) else {
            return;
        };
        Run::of(command.args(FIX));
        let next = tree.sandbox.run(FIX).expect(0);
        assert!((next.stdout + &next.stderr).contains("interrupted"));
        assert_eq!(snapshot(&tree.sandbox.dir), tree.fixed);
        tree.sandbox.run(UNDO).expect(0);
        tree.recover();
    }

    #[test]
    fn a_killed_undo_is_finished_by_the_next() {
        let tree = Tree::new(PROGRAMS);
        for nth in 1..RENAMES {
            tree.sandbox.run(FIX).expect(0);
            let Some(mut command) = with_fault(&tree.sandbox, "^rename", "signal=KILL", nth) else {
                return;
            };
            Run::of(command.args(UNDO));
            assert_eq!(tree.inspect().0, PROGRAMS - nth.saturating_sub(2));
            tree.recover();
        }
    }

    #[test]
    fn a_failed_rename_is_rolled_back_even_without_hard_links() {
        let tree = Tree::new(PROGRAMS);
        let Some(strace) = tool("strace") else {
            return;
        };
        for (nth, links) in
            (2..RENAMES).flat_map(|nth| [(nth, "delay_enter=1"), (nth, "error=EPERM")])
        {
            let faults = [
                format!("inject=/^rename:error=EIO:when={nth}"),
                format!("inject=/^link:{links}"),
            ];
            let options = ["-f", "-o", "/dev/null", "-e", &faults[0], "-e", &faults[1]];
            Run::of(wrapped(&tree.sandbox, &strace, &options).args(FIX)).expect(2);
            assert_eq!(snapshot(&tree.sandbox.dir), tree.broken);
            tree.sandbox.run(UNDO).expect(1);
        }
    }
}
