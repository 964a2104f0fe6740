//! Values that are known by small numbers, which are used again once they are free.

use std::ops::{Index, IndexMut};

const IN_USE: &str = "a number is forgotten when its value is removed";

pub(super) struct Slab<T> {
    values: Vec<Option<T>>,
    free: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { values: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slab<T> {
    pub fn insert(&mut self, value: T) -> u32 {
        let number = self.free.pop().unwrap_or_else(|| {
            self.values.push(None);
            (self.values.len() - 1) as u32
        });
        self.values[number as usize] = Some(value);
        number
    }

    pub fn remove(&mut self, number: u32) -> T {
        self.free.push(number);
        self.values[number as usize].take().expect(IN_USE)
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        self.values[number as usize].as_ref().expect(IN_USE)
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        self.values[number as usize].as_mut().expect(IN_USE)
    }
}
