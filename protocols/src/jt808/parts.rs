//! A message that comes in several frames.
//!
//! A terminal may wait for each part's answer before it sends the next. So each part is kept in Kafka as it is, and a
//! record is told as soon as all of it has come.

use super::frame::{Message, Part};
use super::{BATCH, body};
use crate::{Station, Unread};

const MAX_PARTS: u16 = 64;
pub(super) const MISNUMBERED: &str = "a part's number must be within its total, and that at most 64";

/// A part's serial number and body, once it has come.
type Held = Option<(u16, Box<[u8]>)>;

pub(super) struct Parts {
    id: u16,
    bodies: Vec<Held>,
    /// How many bytes of the joined bodies have been told.
    told: usize,
}

impl Parts {
    pub fn expecting(id: u16, Part { total, number }: Part) -> Option<Self> {
        (total <= MAX_PARTS && (1..=total).contains(&number)).then(|| Self {
            id,
            bodies: vec![None; total.into()],
            told: 0,
        })
    }

    pub fn is_whole(&self) -> bool {
        self.bodies.iter().all(Option::is_some)
    }

    /// Whether it is a part that we have, or one that fits between them. Parts of two messages must never be joined,
    /// and only their serial numbers tell them apart.
    pub fn may_hold(&self, message: &Message<'_>, Part { total, number }: Part) -> bool {
        let fits = |(held, held_number): (&Held, u16)| match held {
            None => true,
            Some((_, body)) if held_number == number => **body == *message.body,
            Some((serial, _)) => {
                // Other messages may come between two parts, and some terminals give all parts one number.
                let (ahead, is_later) = (message.serial.wrapping_sub(*serial) as i16, number > held_number);
                ahead == 0 || (ahead > 0) == is_later && ahead.unsigned_abs() <= 2 * MAX_PARTS
            }
        };
        (message.id, usize::from(total)) == (self.id, self.bodies.len())
            && (1..=total).contains(&number)
            && self.bodies.iter().zip(1..).all(fits)
    }

    pub fn add(&mut self, message: &Message<'_>, part: Part, frame: &[u8], station: &mut dyn Station) {
        if self.bodies[usize::from(part.number) - 1].replace((message.serial, message.body.into())).is_some() {
            return;
        }
        let joined: Vec<_> = self.bodies.iter().map_while(Option::as_ref).flat_map(|(_, body)| body).copied().collect();
        self.told = body::read(self.id, &joined, self.told, self.is_whole(), station);
        // A terminal that was cut off may go on with a message whose beginning went to another connection.
        let place = usize::from(part.number) - 1;
        if self.id == BATCH && self.bodies[..place].iter().any(Option::is_none) {
            let last_two = self.bodies[place - 1..=place].iter().flatten().flat_map(|(_, body)| body);
            body::salvage(&last_two.copied().collect::<Vec<_>>(), station);
        }
        if !self.is_whole() {
            station.unread(Unread::Part, frame);
        }
    }

    pub fn abandon(self, station: &mut dyn Station) {
        if !self.is_whole() {
            let held = self.bodies.iter().zip(1..).filter_map(|(body, number)| Some((number, &body.as_ref()?.1[..])));
            let (numbers, bodies): (Vec<u16>, Vec<_>) = held.unzip();
            let reason = format!("of a message in {} parts, only {numbers:?} came", self.bodies.len());
            station.record(Err(reason), &bodies.concat());
        }
    }
}
