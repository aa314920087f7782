//! Appending the fields of a binary structure.

pub trait Buffer: Sized {
    fn raw(self, bytes: &[u8]) -> Self;

    /// Appends zeros up to a multiple of `size`.
    fn align(self, size: usize) -> Self;

    fn u16s(self, values: &[u16]) -> Self {
        values
            .iter()
            .fold(self, |buffer, value| buffer.raw(&value.to_le_bytes()))
    }

    fn u32s(self, values: &[u32]) -> Self {
        values
            .iter()
            .fold(self, |buffer, value| buffer.raw(&value.to_le_bytes()))
    }

    fn u64s(self, values: &[u64]) -> Self {
        self.words(8, values)
    }

    /// Pointer-sized fields.
    fn words(self, size: usize, values: &[u64]) -> Self {
        values.iter().fold(self, |buffer, value| {
            buffer.raw(&value.to_le_bytes()[..size])
        })
    }

    fn big_u32s(self, values: &[u32]) -> Self {
        values
            .iter()
            .fold(self, |buffer, value| buffer.raw(&value.to_be_bytes()))
    }

    fn big_u64s(self, values: &[u64]) -> Self {
        values
            .iter()
            .fold(self, |buffer, value| buffer.raw(&value.to_be_bytes()))
    }

    fn c_string(self, text: impl AsRef<[u8]>) -> Self {
        self.raw(text.as_ref()).raw(&[0])
    }

    /// A name in a field of `size` bytes.
    fn fixed_string(self, size: usize, text: &str) -> Self {
        self.raw(text.as_bytes()).raw(&vec![0; size - text.len()])
    }

    fn uleb(self, value: u64) -> Self {
        if value < 0x80 {
            self.raw(&[value as u8])
        } else {
            self.raw(&[value as u8 | 0x80]).uleb(value >> 7)
        }
    }
}

impl Buffer for Vec<u8> {
    fn raw(mut self, bytes: &[u8]) -> Self {
        self.extend_from_slice(bytes);
        self
    }

    fn align(mut self, size: usize) -> Self {
        self.resize(self.len().next_multiple_of(size), 0);
        self
    }
}

/// Writes `bytes` at `offset`, growing the buffer if it ends too early.
pub fn place(buffer: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    buffer.resize(buffer.len().max(offset + bytes.len()), 0);
    buffer[offset..][..bytes.len()].copy_from_slice(bytes);
}
