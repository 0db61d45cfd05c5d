//! Teltonika, through the crate `nom-teltonika`.

use nom_teltonika::encoder::{AvlRecordFields, DatagramHeaderFields, encode_avl_datagram, encode_avl_frame};
use nom_teltonika::protocol::{AvlCodec, GenerationType, GpsElement, IoId, Priority};
use wayfold_journey::Event;

use super::{Frame, next};

/// So many of ours stay within the 1,280 bytes of a device's frame.
const MAX_RECORDS: usize = 16;

pub fn login(imei: &str) -> Frame {
    Frame { bytes: [&(imei.len() as u16).to_be_bytes(), imei.as_bytes()].concat(), ack: vec![1] }
}

/// Any bytes, as a frame with a good checksum.
pub fn framed(packet: &[u8]) -> Vec<u8> {
    [&(packet.len() as u64).to_be_bytes(), packet, &u32::from(nom_teltonika::crc16(packet)).to_be_bytes()].concat()
}

/// With an IMEI and a serial number, they are datagrams.
pub(super) fn frames(codec: AvlCodec, mut udp: Option<(&str, &mut u16)>, events: &[Event]) -> Vec<Frame> {
    // The external voltage and the battery's, which nobody reads.
    let voltages = [(IoId::from(66), 24_100), (IoId::from(67), 4_020)];
    let frame = |events: &[Event]| {
        let values: Vec<_> = events.iter().map(ignition_and_key).collect();
        let record = |(event, (ignition, key))| {
            let record = head(event).with_io_u8(ignition).with_io_u16(&voltages).with_io_u64(key);
            if codec == AvlCodec::Codec16 { record.with_generation_type(GenerationType::OnChange) } else { record }
        };
        let slices = values.iter().map(|(ignition, key)| (ignition.as_slice(), key.as_slice()));
        let (records, count) = (events.iter().zip(slices).map(record).collect::<Vec<_>>(), events.len() as u8);
        let Some((imei, serial)) = &mut udp else {
            return Frame { bytes: encode_avl_frame(codec, &records).expect("it fits"), ack: vec![0, 0, 0, count] };
        };
        let (login, packet_id) = (login(imei).bytes, next(serial));
        let imei = nom_teltonika::decoder::take_imei(&mut &login[..]).expect("it is digits");
        let ([high, low], header) =
            (packet_id.to_be_bytes(), DatagramHeaderFields { packet_id, avl_packet_id: packet_id as u8, imei });
        let bytes = encode_avl_datagram(header, codec, &records).expect("it fits");
        Frame { bytes, ack: vec![0, 5, high, low, 1, low, count] }
    };
    events.chunks(MAX_RECORDS).map(frame).collect()
}

type Value<T> = Option<(IoId, T)>;

fn ignition_and_key(event: &Event) -> (Value<u8>, Value<u64>) {
    let key = event.driver.as_ref().map_or(0, |key| u64::from_str_radix(key.as_str(), 16).expect("a key is hex"));
    (event.ignition.map(|is_on| (239.into(), is_on.into())), Some((78.into(), key.swap_bytes())))
}

fn head<'a>(event: &Event) -> AvlRecordFields<'a> {
    let gps = GpsElement {
        longitude_raw: event.position.lon_e7,
        latitude_raw: event.position.lat_e7,
        altitude_meters: 12,
        angle_degrees: event.heading.unwrap_or(0) as u16,
        satellites: if event.valid { 9 } else { 0 },
        speed_kph: (event.speed_dkmh.unwrap_or(0) / 10) as u16,
    };
    AvlRecordFields::new((event.ts as u64 * 1000 + 10).into(), Priority::Low, gps)
}
