//! Turns what came together, by whatever way, into records and dead letters that Kafka confirms together.

use parking_lot::RwLockReadGuard;
use wayfold_input::Named;
use wayfold_journey::{Event, Source};
use wayfold_proto::v1;
use wayfold_service::kafka::{PublishError, Shipment};
use wayfold_service::metrics::{self, METRICS};
use wayfold_service::now_ms;
use wayfold_service::report::Figures;

use crate::Gateway;
use crate::access::Known;
use crate::admission::{Admission, Sender};

/// A record as it came.
#[derive(Clone, Copy)]
pub struct Raw<'a> {
    pub source: &'a Source,
    pub content_type: &'static str,
    pub bytes: &'a [u8],
}

pub struct Intake<'g, 's> {
    pub known: RwLockReadGuard<'g, Known>,
    pub received_at_ms: i64,
    admission: Admission<'s>,
    notes_delays: bool,
    record: v1::Event,
    consignment: Consignment<'g>,
}

impl<'g, 's> Intake<'g, 's> {
    pub fn new(gateway: &'g Gateway, sender: &'s Sender) -> Self {
        Self {
            known: gateway.access.known(),
            received_at_ms: now_ms(),
            admission: Admission::new(gateway.policy, sender),
            notes_delays: sender.provider.is_some(),
            record: v1::Event::default(),
            consignment: Consignment { shipment: gateway.kafka.publisher.shipment(), figures: Figures::default() },
        }
    }

    /// The event has the time of its sender's clock, and is left with its true one. An error is why it became a dead
    /// letter.
    pub fn take(&mut self, named: &Named, event: &mut Event, raw: Raw<'_>) -> Result<(), String> {
        (event.received_at, event.source, event.clock_shift_s) = (self.received_at_ms / 1000, raw.source.clone(), 0);
        let vehicle = self.admission.judge(&self.known, named, event);
        if self.notes_delays {
            self.consignment.figures.note_delay(event.received_at - event.ts, vehicle.is_ok());
        }
        match vehicle {
            Ok(vehicle) => {
                self.record.fill(vehicle, event);
                self.record.received_at_ms = self.received_at_ms;
                self.consignment.shipment.add_event(&self.record, None);
                self.consignment.figures.accepted += 1;
                Ok(())
            }
            Err(reason) => {
                let id = match named {
                    Named::Vehicle(vehicle) => vehicle,
                    Named::Device(device) => device.as_vehicle(),
                };
                let as_read =
                    v1::Event::of(id, &Event { ts: event.clock_reading(), clock_shift_s: 0, ..event.clone() });
                Err(self.bury(v1::DeadLetter { event: Some(as_read), ..self.letter(reason, raw) }))
            }
        }
    }

    /// For a record that cannot be read. Gives the reason back.
    pub fn refuse(&mut self, reason: String, raw: Raw<'_>) -> String {
        self.bury(self.letter(reason, raw))
    }

    /// For what is acknowledged without giving an event.
    pub fn keep_unread(&mut self, reason: String, raw: Raw<'_>) {
        self.consignment.shipment.add_unread(&self.letter(reason, raw));
    }

    fn letter(&self, reason: String, Raw { source, content_type, bytes }: Raw<'_>) -> v1::DeadLetter {
        let letter = v1::DeadLetter::new("gateway", reason, content_type, bytes, self.received_at_ms);
        v1::DeadLetter { source: source.as_str().into(), ..letter }
    }

    fn bury(&mut self, letter: v1::DeadLetter) -> String {
        self.consignment.shipment.add_dead_letter(&letter);
        self.consignment.figures.rejected += 1;
        letter.reason
    }

    pub fn finish(self) -> Consignment<'g> {
        self.consignment
    }
}

#[derive(Clone)]
pub struct Consignment<'g> {
    shipment: Shipment<'g>,
    figures: Figures,
}

impl Consignment<'_> {
    pub fn is_empty(&self) -> bool {
        self.shipment.is_empty()
    }

    /// Sends it at once. Nothing of it may be acknowledged before this has succeeded.
    pub fn send(self) -> impl Future<Output = Result<Figures, PublishError>> + use<> {
        let (confirmed, figures) = (self.shipment.send(), self.figures);
        async move {
            if !wayfold_journey::Guard::AckAfterKafka.is_off() {
                confirmed.await?;
            }
            for (outcome, count) in [("accepted", figures.accepted), ("rejected", figures.rejected)] {
                if count > 0 {
                    METRICS.gateway_events.add(count, &metrics::outcome(outcome));
                }
            }
            Ok(figures)
        }
    }
}
