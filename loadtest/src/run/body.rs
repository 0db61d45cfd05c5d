//! The bodies of requests.

use std::io::Write;

use clap::ValueEnum;
use prost::encoding::message;
use wayfold_journey::Utc;
use wayfold_proto::{PROTOBUF, v1};

/// Of `EventBatch.events`.
const EVENTS_FIELD: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Protobuf,
    Json,
    Ndjson,
}

pub struct Body {
    pub format: Format,
    pub events: u32,
    bytes: Vec<u8>,
}

impl Body {
    pub fn new(format: Format) -> Self {
        Self { format, events: 0, bytes: Vec::new() }
    }

    /// `batch` is an `EventBatch` of so many events.
    pub fn append(&mut self, batch: &[u8], events: u32) {
        assert!(self.format == Format::Protobuf);
        self.bytes.extend_from_slice(batch);
        self.events += events;
    }

    pub fn push(&mut self, event: &v1::Event) {
        self.events += 1;
        let before = match self.format {
            Format::Protobuf => return message::encode(EVENTS_FIELD, event, &mut self.bytes),
            Format::Json if self.events == 1 => '[',
            Format::Json => ',',
            Format::Ndjson => '\n',
        };
        let (id, driver, ts) = (&event.vehicle_id, &event.driver_id, Utc(event.ts()));
        let (lat, lon) = (f64::from(event.lat_e7()) / 1e7, f64::from(event.lon_e7()) / 1e7);
        let speed = serde_json::Value::from(event.speed_dkmh.map(|speed| f64::from(speed) / 10.0));
        let (heading, ignition, valid) = (event.heading(), event.ignition(), event.valid.unwrap_or(true));
        // No simulated text needs escaping.
        write!(self.bytes, r#"{before}{{"vehicle_id":"{id}","ts":"{ts}","lat":{lat},"lon":{lon},"speed_kmh":{speed},"#)
            .and_then(|()| {
                write!(
                    self.bytes,
                    r#""heading":{heading},"driver_id":"{driver}","ignition":{ignition},"valid":{valid}}}"#
                )
            })
            .expect("a vector takes any text");
    }

    /// With its content type.
    pub fn finish(mut self) -> (&'static str, Vec<u8>) {
        self.bytes.extend((self.format == Format::Json).then_some(b']'));
        let content_type = match self.format {
            Format::Protobuf => PROTOBUF,
            Format::Json => "application/json",
            Format::Ndjson => "application/x-ndjson",
        };
        (content_type, self.bytes)
    }
}
