//! The road authority's messages, whether they come over HTTP or from a queue.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use wayfold_input::Named;
use wayfold_input::registry::Kind;
use wayfold_journey::VehicleId;
use wayfold_proto::PROTOBUF;
use wayfold_protocols::feed::{self, Message, Registration};
use wayfold_service::kafka::PublishError;
use wayfold_service::metrics::{self, METRICS};
use wayfold_service::report::Report;

use crate::Gateway;
use crate::admission::Sender;
use crate::http::{Receipt, aside};
use crate::intake::{Consignment, Intake, Raw};

/// For a new vehicle to pass through a worker and come back on the access topic.
const REGISTRATION_TIME: Duration = Duration::from_secs(10);
const REGISTRATION_POLL: Duration = Duration::from_millis(25);
const MAX_ANNOUNCED: usize = 100_000;

/// The vehicles that feeds have just registered here, each with the time until which its positions wait for that.
#[derive(Default)]
pub struct Announced(Mutex<HashMap<String, Instant>>);

/// Each message has its content type. Those on the registry are in Kafka when this returns.
pub async fn take_in<'g>(
    gateway: &'g Gateway,
    sender: &Sender,
    messages: &[(&'static str, &[u8])],
) -> Result<(Receipt, Consignment<'g>), PublishError> {
    let size = messages.iter().map(|(_, bytes)| bytes.len()).sum();
    let read = |&(content_type, bytes): &(&str, &[u8])| match content_type {
        PROTOBUF => feed::read_protobuf(bytes),
        _ => feed::read_json(bytes),
    };
    let read: Vec<_> = aside(size, || messages.iter().map(read).collect());
    let entries = read.iter().flatten().flat_map(|message| match message {
        Message::Registrations(entries) => &entries[..],
        _ => &[],
    });
    register(gateway, sender, entries.collect()).await?;
    for message in read.iter().filter(|_| sender.limit().is_some()) {
        if let Ok(Message::WayPoint(vehicle, _)) = message {
            await_registration(gateway, vehicle).await;
        }
    }

    let (mut intake, mut receipt, source) = (Intake::new(gateway, sender), Receipt::default(), sender.source(None));
    let take = |(index, (message, &(content_type, bytes))): (usize, (Result<Message, String>, _))| {
        let raw = Raw { source: &source, content_type, bytes };
        let outcome = match message {
            Ok(Message::WayPoint(vehicle, fix)) => match fix.event() {
                Ok(mut event) => intake.take(&Named::Vehicle(vehicle), &mut event, raw),
                Err(reason) => Err(intake.refuse(reason, raw)),
            },
            Ok(Message::Registrations(_)) => Ok(()),
            Ok(Message::Other) => {
                *receipt.unread.get_or_insert(0) += 1;
                return intake.keep_unread("its msgType is not read".into(), raw);
            }
            Err(reason) => Err(intake.refuse(reason, raw)),
        };
        receipt.note(index, outcome);
    };
    aside(size, || read.into_iter().zip(messages).enumerate().for_each(take));
    let unknown = receipt.unread.unwrap_or(0);
    for (outcome, count) in [("whole", messages.len()), ("unknown_type", unknown)] {
        METRICS.gateway_frames.add(count as u64, &metrics::protocol_and(feed::NAME, "outcome", outcome));
    }
    Ok((receipt, intake.finish()))
}

async fn register(gateway: &Gateway, sender: &Sender, entries: Vec<&Registration>) -> Result<(), PublishError> {
    let (mut shipment, provider) = (gateway.kafka.publisher.shipment(), sender.limit().map(ToString::to_string));
    for &entry in &entries {
        let (source, provider, entry) = (sender.source(None).as_str().into(), provider.clone(), entry.clone());
        shipment.add_report(&Report::Registration { source, provider, entry });
    }
    shipment.send().await?;
    let (mut announced, now) = (gateway.announced.0.lock(), Instant::now());
    if announced.len() > MAX_ANNOUNCED {
        announced.retain(|_, deadline| *deadline > now);
    }
    let vehicles = entries.iter().filter(|entry| entry.kind == Kind::Vehicles && provider.is_some());
    announced.extend(vehicles.map(|entry| (entry.id.clone(), now + REGISTRATION_TIME)));
    Ok(())
}

/// A new vehicle's first positions follow its registration at once, and must not overtake it.
async fn await_registration(gateway: &Gateway, vehicle: &VehicleId) {
    let is_awaited = || {
        let is_unknown = gateway.access.known().vehicle(vehicle.as_str()).is_empty();
        is_unknown
            && gateway.announced.0.lock().get(vehicle.as_str()).is_some_and(|&deadline| deadline > Instant::now())
    };
    while is_awaited() {
        tokio::time::sleep(REGISTRATION_POLL).await;
    }
}
