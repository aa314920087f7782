//! Limits how many mounted archives are open at once. By default macOS allows a process 256 open
//! files, and checking a tree may mount thousands.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::fs::Mode;

use super::{FileSource, READ_FLAGS, Source, file_id};
use crate::model::FileId;

const MAX_OPEN: usize = 32;

/// The most recently opened files, newest first.
#[derive(Default)]
pub struct OpenFiles(Mutex<VecDeque<(FileId, Arc<FileSource>)>>);

/// A local file that is closed when too many are open, and reopened on demand.
pub struct Reopened {
    pub path: PathBuf,
    pub id: FileId,
    pub open_files: Arc<OpenFiles>,
}

impl Reopened {
    fn open(&self) -> io::Result<Arc<FileSource>> {
        let mut open = self.open_files.0.lock().expect("no panic under the lock");
        if let Some((_, source)) = open.iter().find(|(id, _)| *id == self.id) {
            return Ok(source.clone());
        }
        let file = File::from(rustix::fs::open(&self.path, READ_FLAGS, Mode::empty())?);
        // The offsets in the archive's index are only valid for the file that was indexed.
        if file_id(&file.metadata()?) != self.id {
            return Err(io::Error::other("the file changed while it was being read"));
        }
        let len = self.id.len;
        let source = Arc::new(FileSource { file, len });
        open.truncate(MAX_OPEN - 1);
        open.push_front((self.id, source.clone()));
        Ok(source)
    }
}

impl Source for Reopened {
    fn len(&self) -> u64 {
        self.id.len
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.open()?.read_into(offset, buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_file_is_opened_again_unless_it_has_changed() {
        let (dir, open_files) = (tempfile::tempdir().unwrap(), Arc::new(OpenFiles::default()));
        let file = |number: u8| {
            let path = dir.path().join(number.to_string());
            std::fs::write(&path, [number]).unwrap();
            let id = file_id(&path.metadata().unwrap());
            Reopened {
                path,
                id,
                open_files: open_files.clone(),
            }
        };
        let files: Vec<Reopened> = (0..100).map(file).collect();
        for (number, file) in (0..).zip(&files) {
            assert_eq!(file.head(1).unwrap(), [number]);
        }
        assert_eq!(open_files.0.lock().unwrap().len(), MAX_OPEN);
        assert_eq!(files[0].head(1).unwrap(), [0]);
        std::fs::write(&files[1].path, "longer").unwrap();
        assert!(files[1].head(1).is_err());
    }
}
