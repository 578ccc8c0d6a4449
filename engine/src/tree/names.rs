//! Every name of the tree in one buffer, whose holes are reused.

use crate::limits::MAX_NAME;

/// Slots are whole units: two bytes of length, the name, and padding. A free slot holds the next free one of its size.
const UNIT: usize = 4;
const NONE: u32 = u32::MAX;

/// A slot's position, in units.
#[derive(Clone, Copy, Debug)]
pub(super) struct Name(u32);

pub(super) struct Names {
    bytes: Vec<u8>,
    first_free: [u32; units(MAX_NAME) + 1],
    free_bytes: usize,
}

const fn units(len: usize) -> usize {
    (2 + len).div_ceil(UNIT)
}

impl Names {
    pub(super) fn new() -> Self {
        Self { bytes: Vec::new(), first_free: [NONE; _], free_bytes: 0 }
    }

    /// `name` is at most [`MAX_NAME`] bytes. `None` means that the buffer is as large as it can be.
    pub(super) fn add(&mut self, name: &[u8]) -> Option<Name> {
        let size = units(name.len());
        let mut slot = self.first_free[size];
        if slot == NONE {
            slot = u32::try_from(self.bytes.len() / UNIT).ok().filter(|&slot| slot != NONE)?;
            self.bytes.resize(self.bytes.len() + size * UNIT, 0);
        } else {
            self.first_free[size] = u32::from_ne_bytes(*self.first_unit(Name(slot)));
            self.free_bytes -= size * UNIT;
        }
        let bytes = &mut self.bytes[slot as usize * UNIT..];
        bytes[..2].copy_from_slice(&(name.len() as u16).to_ne_bytes());
        bytes[2..2 + name.len()].copy_from_slice(name);
        Some(Name(slot))
    }

    pub(super) fn get(&self, name: Name) -> &[u8] {
        let bytes = &self.bytes[name.0 as usize * UNIT..];
        &bytes[2..2 + usize::from(u16::from_ne_bytes([bytes[0], bytes[1]]))]
    }

    pub(super) fn remove(&mut self, name: Name) {
        let size = units(self.get(name).len());
        *self.first_unit(name) = self.first_free[size].to_ne_bytes();
        self.first_free[size] = name.0;
        self.free_bytes += size * UNIT;
    }

    fn first_unit(&mut self, name: Name) -> &mut [u8; UNIT] {
        &mut self.bytes.as_chunks_mut().0[name.0 as usize]
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    pub(super) fn used_bytes(&self) -> usize {
        self.bytes.len() - self.free_bytes
    }

    /// Closes the holes. `live` must yield every name in use.
    pub(super) fn compact<'a>(&mut self, live: impl Iterator<Item = &'a mut Name>) {
        let mut packed = Vec::with_capacity(self.used_bytes());
        for name in live {
            let (start, size) = (name.0 as usize * UNIT, units(self.get(*name).len()) * UNIT);
            *name = Name((packed.len() / UNIT) as u32);
            packed.extend_from_slice(&self.bytes[start..start + size]);
        }
        *self = Self { bytes: packed, ..Self::new() };
    }
}
