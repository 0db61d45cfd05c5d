//! Wayfold's own events, as JSON or protobuf.

use wayfold_input::{Named, parse_json_named};
use wayfold_journey::Event;
use wayfold_proto::{PROTOBUF, RecordError, v1};

use super::Receipt;
use crate::Gateway;
use crate::admission::Sender;
use crate::intake::{Consignment, Intake, Raw};

pub fn take_in<'g>(
    gateway: &'g Gateway,
    sender: &Sender,
    content_type: &'static str,
    events: &[&[u8]],
) -> (Receipt, Consignment<'g>) {
    let (mut intake, mut receipt, mut record) =
        (Intake::new(gateway, sender), Receipt::default(), v1::Event::default());
    let source = sender.source(None);
    for (index, &bytes) in events.iter().enumerate() {
        let read = match content_type {
            PROTOBUF => read_protobuf(&mut record, bytes).map_err(|error| error.to_string()),
            _ => parse_json_named(bytes).map_err(|error| error.to_string()),
        };
        let raw = Raw { source: &source, content_type, bytes };
        let outcome = match read {
            Ok((ref named @ Named::Device(ref device), mut event)) => {
                intake.take(named, &mut event, Raw { source: &sender.source(Some(device)), ..raw })
            }
            Ok((named, mut event)) => intake.take(&named, &mut event, raw),
            Err(reason) => Err(intake.refuse(reason, raw)),
        };
        receipt.note(index, outcome);
    }
    (receipt, intake.finish())
}

fn read_protobuf(record: &mut v1::Event, bytes: &[u8]) -> Result<(Named, Event), RecordError> {
    record.read(bytes)?;
    // These two are our evidence, not the sender's.
    record.received_at_ms = 0;
    record.source.clear();
    record.to_event().map(|(vehicle, event)| (Named::Vehicle(vehicle), event))
}
