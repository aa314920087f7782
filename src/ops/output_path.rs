//! Works out where `-o` and `-w` put their result. A *real* path is a path on the simulated
//! machine with its symlinks resolved.

use std::path::Path;

use super::session::Session;
use super::{Error, Problem};
use crate::model::Name;
use crate::package::{self, app};
use crate::vfs::Case;

impl Session {
    /// The real path of the copy that `-o output` makes of the real path `input`.
    ///
    /// | Input | `output` | Copy |
    /// |---|---|---|
    /// | `tool` | an existing directory | `output/tool` |
    /// | `x.whl` | an existing directory, or not named like a wheel | `output/x.whl` |
    /// | `X.app` | an existing directory that is not named like an app | `output/X.app` |
    /// | otherwise | | `output` |
    pub fn copy_destination(&mut self, input: &Name, output: &Path) -> Result<Name, Error> {
        let mut copy = self.real_output(output)?;
        let target = &self.machine.target;
        // A wheel is mounted, and so also looks like a directory.
        let is_wheel = package::is_packed(input);
        let is_dir = target.dir(input).is_some() && !is_wheel;
        let is_output_dir = target.dir(&copy).is_some() || (is_wheel && !package::is_packed(&copy));
        let keeps_its_name = !is_dir || (app::is_app(input) && !app::is_app(&copy));
        if is_output_dir && keeps_its_name {
            copy = copy.join(input.leaf());
        }
        if copy.is_under(input) {
            return Problem::OutputInsideInput(Name::from_os(output)).fail();
        }
        if is_dir
            && target.entry(&copy).is_ok()
            && !target.list(&copy).is_ok_and(|entries| entries.is_empty())
        {
            return Problem::OutputExists(copy).fail();
        }
        Ok(copy)
    }

    /// The real path of an output file. Its parent directories need not exist.
    pub fn real_output(&mut self, output: &Path) -> Result<Name, Error> {
        let path = self.target_path(output)?;
        Ok(self.real_path(&path))
    }

    /// Resolves the symlinks in the longest prefix of `path` that exists.
    pub fn real_path(&self, path: &Name) -> Name {
        let real = path.self_and_ancestors().find_map(|prefix| {
            let found = self.machine.target.lookup(&prefix, Case::Exact).ok()?;
            Some(Name::concat(&[&found.path, path.after(&prefix)?]))
        });
        real.as_ref().unwrap_or(path).normalized()
    }
}
