//! The records on Kafka, and the way between them and the method's events.

use prost::Message;
use wayfold_journey::{Driver, Event, IdError, Position, PositionError, Source, TIME_RANGE, VehicleId};

pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/wayfold.v1.rs"));
}

pub mod feed {
    include!(concat!(env!("OUT_DIR"), "/wayfold.feed.rs"));
}

pub const PROTOBUF: &str = "application/x-protobuf";
const FORMAT_VERSION: u32 = 1;
/// Well under the 1 MB that a broker takes by default.
const MAX_DEAD_PAYLOAD_BYTES: usize = 512 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("{0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("format_version {0} is newer than this build reads")]
    Version(u32),
    #[error("{0} {1}")]
    Id(&'static str, IdError),
    #[error("{0}")]
    Position(#[from] PositionError),
    #[error("{0}")]
    Value(&'static str),
}

/// The partition that a Java client would choose for this vehicle.
pub fn partition_of(vehicle: &VehicleId, partitions: i32) -> i32 {
    partition_of_key(vehicle.as_str(), partitions)
}

pub fn partition_of_key(key: &str, partitions: i32) -> i32 {
    (murmur2::murmur2(key.as_bytes(), murmur2::KAFKA_SEED) & 0x7fff_ffff) as i32 % partitions
}

/// Serves for any number of records, so that reading or writing one allocates nothing.
impl v1::Event {
    pub fn read(&mut self, bytes: &[u8]) -> Result<(), RecordError> {
        self.clear();
        Ok(self.merge(bytes)?)
    }

    /// Checks and normalises the record.
    pub fn to_event(&self) -> Result<(VehicleId, Event), RecordError> {
        if self.format_version > FORMAT_VERSION {
            return Err(RecordError::Version(self.format_version));
        }
        let vehicle = VehicleId::new(&self.vehicle_id).map_err(|error| RecordError::Id("vehicle_id", error))?;
        let time =
            |seconds: i64, fault| TIME_RANGE.contains(&seconds).then_some(seconds).ok_or(RecordError::Value(fault));
        let valid = self.valid.unwrap_or(true);
        let position = Position::reported(self.lat_e7.map(i64::from), self.lon_e7.map(i64::from), valid)?;
        let event = Event {
            ts: time(self.ts.ok_or(RecordError::Value("ts is missing"))?, "ts is not a time in Unix seconds")?,
            position: position.unwrap_or_default(),
            speed_dkmh: self.speed_dkmh,
            driver: Driver::new(&self.driver_id).map_err(|error| RecordError::Id("driver_id", error))?,
            valid: valid && position.is_some(),
            heading: self.heading,
            ignition: self.ignition,
            source: Source::new(&self.source).map_err(|error| RecordError::Id("source", error))?,
            received_at: time(self.received_at_ms.div_euclid(1000), "received_at_ms is not in Unix milliseconds")?,
            clock_shift_s: self.clock_shift_s,
        };
        Ok((vehicle, event))
    }

    pub fn fill(&mut self, vehicle: &VehicleId, event: &Event) {
        self.clear();
        self.vehicle_id.push_str(vehicle.as_str());
        self.ts = Some(event.ts);
        (self.lat_e7, self.lon_e7) = event.reported_position().map(|at| (at.lat_e7, at.lon_e7)).unzip();
        self.speed_dkmh = event.speed_dkmh;
        self.heading = event.heading;
        self.driver_id.push_str(event.driver.as_ref().map_or("", Driver::as_str));
        self.ignition = event.ignition;
        self.valid = (!event.valid).then_some(false);
        self.received_at_ms = event.received_at * 1000;
        self.source.push_str(event.source.as_str());
        self.clock_shift_s = event.clock_shift_s;
        self.format_version = FORMAT_VERSION;
    }

    pub fn of(vehicle: &VehicleId, event: &Event) -> Self {
        let mut record = Self::default();
        record.fill(vehicle, event);
        record
    }
}

impl v1::DeadLetter {
    pub fn new(refused_by: &str, reason: String, content_type: &str, payload: &[u8], received_at_ms: i64) -> Self {
        Self {
            reason,
            refused_by: refused_by.into(),
            received_at_ms,
            content_type: content_type.into(),
            payload: payload[..payload.len().min(MAX_DEAD_PAYLOAD_BYTES)].to_vec(),
            payload_bytes: payload.len() as u64,
            ..Self::default()
        }
    }
}

/// The events of an `EventBatch`, still encoded, so that a bad one does not fail the others and a huge
/// count is seen before anything is allocated for it.
pub fn split_batch(body: &[u8]) -> impl Iterator<Item = Result<&[u8], &'static str>> {
    /// Field 1, length-delimited.
    const EVENTS_TAG: u8 = 0x0a;
    split(body, &[EVENTS_TAG]).map(|event| event.ok_or("the body is not a whole wayfold.v1.EventBatch"))
}

/// Messages that each follow their length.
pub fn split_delimited(body: &[u8]) -> impl Iterator<Item = Result<&[u8], &'static str>> {
    split(body, &[]).map(|message| message.ok_or("the body is not a whole run of length-delimited messages"))
}

fn split<'a>(mut body: &'a [u8], tag: &'static [u8]) -> impl Iterator<Item = Option<&'a [u8]>> {
    let next = move |body: &'a [u8]| {
        let mut rest = body.strip_prefix(tag)?;
        let length = prost::decode_length_delimiter(&mut rest).ok()?;
        rest.split_at_checked(length)
    };
    std::iter::from_fn(move || {
        let (message, rest) = next(Some(body).filter(|body| !body.is_empty())?).unzip();
        body = rest.unwrap_or_default();
        Some(message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record() -> v1::Event {
        v1::Event { vehicle_id: "29a-123.45".into(), ts: Some(1_790_000_000), ..v1::Event::default() }
    }

    #[test]
    fn a_record_without_a_position_is_not_valid() {
        let (vehicle, event) = v1::Event { valid: Some(true), ..record() }.to_event().unwrap();
        assert_eq!((vehicle.as_str(), event.valid), ("29A12345", false));
    }

    #[test]
    fn an_event_survives_the_round_trip() {
        let full = v1::Event {
            lat_e7: Some(-210_285_000),
            lon_e7: Some(1_058_542_000),
            speed_dkmh: Some(0),
            heading: Some(359),
            driver_id: "-".into(),
            ignition: Some(false),
            received_at_ms: 1_790_000_002_000,
            source: "http".into(),
            clock_shift_s: -25_200,
            ..record()
        };
        let zero = v1::Event { lat_e7: Some(0), lon_e7: Some(0), ..record() };
        let mut scratch = v1::Event::default();
        for original in [full, zero, record()] {
            let (vehicle, event) = original.to_event().unwrap();
            scratch.read(&v1::Event::of(&vehicle, &event).encode_to_vec()).unwrap();
            assert_eq!(scratch.to_event().unwrap(), (vehicle, event));
        }
    }

    #[test]
    fn values_that_storage_could_not_hold_are_refused() {
        let cases = [
            (v1::Event { ts: None, ..record() }, "ts is missing"),
            (v1::Event { ts: Some(i64::MAX), ..record() }, "Unix seconds"),
            (v1::Event { received_at_ms: i64::MIN, ..record() }, "received_at_ms"),
            (v1::Event { lat_e7: Some(1), ..record() }, "together"),
            (v1::Event { lat_e7: Some(i32::MIN), lon_e7: Some(1), ..record() }, "lat must be"),
            (v1::Event { driver_id: "A\0".into(), ..record() }, "driver_id contains"),
            (v1::Event { source: "\0".into(), ..record() }, "source contains"),
            (v1::Event { format_version: 2, ..record() }, "newer"),
        ];
        for (record, cause) in cases {
            let error = record.to_event().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_batch_splits_into_its_events_and_a_cut_one_is_noticed() {
        let body = v1::EventBatch { events: vec![record(), record()] }.encode_to_vec();
        let one = record().encode_to_vec();
        assert_eq!(split_batch(&body).collect::<Result<Vec<_>, _>>().unwrap(), [&one, &one]);
        assert!(split_batch(&body[..body.len() - 1]).last().unwrap().is_err());
        assert!(split_batch(b"{\"vehicle_id\": 1}").next().unwrap().is_err());
    }
}
