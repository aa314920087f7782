//! Expands sparse files in PAX archives (GNU sparse formats 0.0, 0.1 and 1.0). The `tar` crate
//! handles only the old GNU format.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use crate::model::Name;

const MAX_MAP_SIZE: u64 = 16 << 20;

/// The `GNU.sparse.*` fields of an entry's extended header.
#[derive(Default)]
pub struct Sparse {
    pub name: Option<Name>,
    /// `None` if the file is not sparse.
    pub len: Option<u64>,
    /// An offset and a length for each run of data.
    map: Vec<u64>,
    /// In format 1.0, the map precedes the file's data, instead of being in the header.
    is_map_in_data: bool,
}

fn number(text: &[u8]) -> io::Result<u64> {
    let number = str::from_utf8(text.trim_ascii()).unwrap_or("").parse();
    number.map_err(|_| io::Error::other("the map of a sparse file is damaged"))
}

impl Sparse {
    pub fn add_field(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        match key.strip_prefix(b"GNU.sparse.") {
            Some(b"name") => self.name = Some(Name::new(value)),
            Some(b"size" | b"realsize") => self.len = Some(number(value)?),
            Some(b"major") => self.is_map_in_data = value == b"1",
            Some(b"offset" | b"numbytes" | b"map") => {
                for part in value.split(|&byte| byte == b',') {
                    self.map.push(number(part)?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A reader of the file with its holes filled in. It yields zeros forever after the last run of
    /// data, so the caller limits the length.
    pub fn expand<R: BufRead>(mut self, mut data: R) -> io::Result<impl Read> {
        if self.is_map_in_data {
            // One decimal number per line: the count of runs, then an offset and a length for each,
            // as in `2\n0\n512\n8192\n100\n`. It is padded to a 512-byte tar block.
            let mut map = data.by_ref().take(MAX_MAP_SIZE);
            let mut next_number = || {
                let mut line = Vec::new();
                map.read_until(b'\n', &mut line).and_then(|_| number(&line))
            };
            self.map = (0..next_number()?.saturating_mul(2))
                .map(|_| next_number())
                .collect::<io::Result<_>>()?;
            let used = MAX_MAP_SIZE - map.limit();
            let padding = used.next_multiple_of(512) - used;
            io::copy(&mut data.by_ref().take(padding), &mut io::sink())?;
        }
        let (pairs, _) = self.map.as_chunks();
        let runs = VecDeque::from_iter(pairs.iter().map(|&[at, len]| at..at.saturating_add(len)));
        Ok(Expanded { data, runs, at: 0 })
    }
}

struct Expanded<R> {
    data: R,
    /// The remaining runs of data, as offsets in the expanded file.
    runs: VecDeque<Range<u64>>,
    at: u64,
}

impl<R: Read> Read for Expanded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.runs.front().is_some_and(|run| run.end <= self.at) {
            self.runs.pop_front();
        }
        let count = match self.runs.front() {
            None => io::repeat(0).read(buffer)?,
            Some(run) if self.at < run.start => {
                io::repeat(0).take(run.start - self.at).read(buffer)?
            }
            Some(run) => self.data.by_ref().take(run.end - self.at).read(buffer)?,
        };
        self.at += count as u64;
        Ok(count)
    }
}
