//! Sparse files as POSIX archives hold them, in GNU's three versions. The tar crate knows only GNU's own format.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use crate::model::Name;

const MAX_MAP_SIZE: u64 = 16 << 20;

/// What an entry's extended header says.
#[derive(Default)]
pub struct Sparse {
    pub name: Option<Name>,
    /// `None` if the file is not sparse.
    pub len: Option<u64>,
    /// An offset and a length for each run of data.
    map: Vec<u64>,
    is_map_in_data: bool,
}

fn number(text: &[u8]) -> io::Result<u64> {
    let number = str::from_utf8(text.trim_ascii())
        .ok()
        .and_then(|text| text.parse().ok());
    number.ok_or_else(|| io::Error::other("the map of a sparse file is damaged"))
}

impl Sparse {
    pub fn take_in(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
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

    /// The file with its holes filled in. The zeros at its end never end.
    pub fn expand<R: BufRead>(mut self, mut data: R) -> io::Result<impl Read> {
        if self.is_map_in_data {
            let mut map = data.by_ref().take(MAX_MAP_SIZE);
            let mut next = || {
                let mut line = Vec::new();
                map.read_until(b'\n', &mut line).and_then(|_| number(&line))
            };
            self.map = (0..next()?.saturating_mul(2))
                .map(|_| next())
                .collect::<io::Result<_>>()?;
            let used = MAX_MAP_SIZE - map.limit();
            io::copy(
                &mut data.by_ref().take(used.next_multiple_of(512) - used),
                &mut io::sink(),
            )?;
        }
        let runs = self
            .map
            .chunks_exact(2)
            .map(|run| (run[0], run[0].saturating_add(run[1])))
            .collect();
        Ok(Expanded { data, runs, at: 0 })
    }
}

struct Expanded<R> {
    data: R,
    /// Each from its start to its end.
    runs: VecDeque<(u64, u64)>,
    at: u64,
}

impl<R: Read> Read for Expanded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.runs.front().is_some_and(|&(_, end)| end <= self.at) {
            self.runs.pop_front();
        }
        let (start, end) = self.runs.front().copied().unwrap_or((u64::MAX, u64::MAX));
        let count = match self.at < start {
            true => io::repeat(0).take(start - self.at).read(buffer)?,
            false => self.data.by_ref().take(end - self.at).read(buffer)?,
        };
        self.at += count as u64;
        Ok(count)
    }
}
