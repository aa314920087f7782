//! Universal files.

use super::Macho;
use super::buffer::{Buffer, place};

#[derive(Clone, Debug)]
pub struct Universal {
    pub slices: Vec<Macho>,
    /// Uses the table with 64-bit offsets.
    pub wide: bool,
    /// The log2 of each slice's alignment; by default that of its page size.
    pub alignment: Option<u32>,
}

impl Universal {
    pub fn of(slices: impl IntoIterator<Item = Macho>) -> Self {
        Self {
            slices: slices.into_iter().collect(),
            wide: false,
            alignment: None,
        }
    }

    pub fn fat64(self) -> Self {
        Self { wide: true, ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut table =
            Vec::new().big_u32s(&[0xcafe_babe + u32::from(self.wide), self.slices.len() as u32]);
        let mut file = vec![0; 8 + 32 * self.slices.len()];
        for slice in &self.slices {
            let (bytes, (cpu, subtype)) = (slice.bytes(), slice.arch.cpu());
            let alignment = self.alignment.unwrap_or(slice.arch.page_size().ilog2());
            file = file.align(1 << alignment);
            table = table.big_u32s(&[cpu, subtype]);
            table = if self.wide {
                table
                    .big_u64s(&[file.len() as u64, bytes.len() as u64])
                    .big_u32s(&[alignment, 0])
            } else {
                table.big_u32s(&[file.len() as u32, bytes.len() as u32, alignment])
            };
            file.extend(bytes);
        }
        place(&mut file, 0, &table);
        file
    }
}
