//! A partition's vehicles, by their place and by their id.
//!
//! They far exceed the CPU's caches, and a batch touches them at random. So waiting for memory would be most of an
//! event's cost, and it is asked for ahead of its use.

use std::hash::BuildHasher;
use std::ops::{Deref, DerefMut};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use wayfold_journey::VehicleId;

use super::Vehicle;

const CACHE_LINE_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Vehicles {
    by_place: Vec<Vehicle>,
    /// Without the ids, which the vehicles have, it is small enough to stay in a cache.
    places: HashTable<u32>,
    hasher: RandomState,
}

fn prefetch<T>(address: *const T) {
    branches::prefetch_read_data::<T, 0>(address);
}

impl Vehicles {
    pub fn reserve(&mut self, more: usize) {
        // Doubling would leave up to half of a large fleet's memory unused.
        if self.by_place.capacity() - self.by_place.len() < more {
            self.by_place.reserve_exact(more.max(self.by_place.len() / 16));
        }
    }

    pub fn push(&mut self, vehicle: Vehicle) -> u32 {
        let place = self.by_place.len() as u32;
        self.reserve(1);
        self.by_place.push(vehicle);
        let hash = |&place: &u32| self.hasher.hash_one(&self.by_place[place as usize].state.id);
        self.places.insert_unique(hash(&place), place, hash);
        place
    }

    pub fn place_of(&self, id: &VehicleId) -> Option<u32> {
        self.places.find(self.hasher.hash_one(id), |&place| self.by_place[place as usize].state.id == *id).copied()
    }

    /// Prepares for [`Vehicles::place_of`].
    pub fn prefetch_id(&self, id: &VehicleId) {
        if let Some(&likely) = self.places.iter_hash(self.hasher.hash_one(id)).next() {
            prefetch(&self.by_place[likely as usize].state.id);
        }
    }

    pub fn prefetch(&self, place: u32) {
        let start = std::ptr::from_ref(&self.by_place[place as usize]).cast::<u8>();
        let offsets = (0..size_of::<Vehicle>()).step_by(CACHE_LINE_BYTES).chain([size_of::<Vehicle>() - 1]);
        offsets.for_each(|offset| prefetch(start.wrapping_add(offset)));
    }

    /// The vehicle itself should have come by now, since it holds the address.
    pub fn prefetch_end_of_pack(&self, place: u32) {
        prefetch(self.by_place[place as usize].state.ledger.packed().as_ptr_range().end);
    }

    /// All that writing its row reads. The vehicle itself should have come by now.
    pub fn prefetch_pack(&self, place: u32) {
        let packed = self.by_place[place as usize].state.ledger.packed();
        packed.chunks(CACHE_LINE_BYTES).take(16).for_each(|line| prefetch(line.as_ptr()));
    }
}

impl Deref for Vehicles {
    type Target = [Vehicle];

    fn deref(&self) -> &[Vehicle] {
        &self.by_place
    }
}

impl DerefMut for Vehicles {
    fn deref_mut(&mut self) -> &mut [Vehicle] {
        &mut self.by_place
    }
}
