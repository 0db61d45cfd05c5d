//! One vehicle's events while the files are read.

use wayfold_journey::{Event, pack, unpack};

const EVENTS_PER_PACK: usize = 32;

/// Packed events take a fraction of the memory, and packing them costs less than fresh pages would.
#[derive(Default)]
pub struct Pile {
    packs: Vec<Box<[u8]>>,
    loose: Vec<Event>,
}

impl Pile {
    pub fn push(&mut self, event: Event) {
        if self.loose.len() == EVENTS_PER_PACK {
            self.packs.push(pack(&self.loose).as_slice().into());
            self.loose.clear();
        }
        self.loose.push(event);
    }

    pub fn into_events(self) -> Vec<Event> {
        let mut events = Vec::with_capacity(self.packs.len() * EVENTS_PER_PACK + self.loose.len());
        for bytes in self.packs {
            events.append(&mut unpack(&bytes).expect("events that were read unpack again"));
        }
        events.extend(self.loose);
        events
    }
}
