use serde_json::{Value, json};
use wayfold_protocols::feed::{Message, read_json, read_protobuf};

use crate::{T0, in_hanoi};

fn entries(message: Result<Message, String>) -> Value {
    let Ok(Message::Registrations(entries)) = message else { panic!("{message:?}") };
    json!(entries)
}

fn from_json(message: Value) -> Result<Message, String> {
    read_json(message.to_string().as_bytes())
}

#[test]
fn a_bus_way_point_is_read_by_its_field_numbers() {
    let (x, y, speed, heading) =
        (105.8542_f64.to_le_bytes(), 21.0285_f64.to_le_bytes(), 42_f32.to_le_bytes(), 90_f32.to_le_bytes());
    let mut time = vec![0x20];
    prost::encoding::encode_varint(T0 as u64, &mut time);
    let point =
        [&b"\x0a\x0829A12345\x1d"[..], &speed, &time, &[0x29], &x, &[0x31], &y, &[0x45], &heading, &[0x48, 1, 0x60, 1]]
            .concat();
    let message = read_protobuf(&[&[0x08, 102, 0xb2, 0x06, point.len() as u8][..], &point].concat());
    let Ok(Message::WayPoint(vehicle, fix)) = message else { panic!("{message:?}") };
    assert_eq!((vehicle.as_str(), fix.event()), ("29A12345", Ok(in_hanoi(0))));
}

#[test]
fn a_registration_is_the_same_in_both_forms() {
    let protobuf = b"\x08\x90\x03\x82\x19\x1a\x0a\x0a29b-123.45\x10\xc8\x01\x22\x0401-9\x3a\x03007";
    let expected = json!([
        {"kind": "vehicles", "id": "29B12345", "attributes": {"business_type": "Bus", "class": "city_bus", "operator_id": "019"}},
        {"kind": "devices", "id": "7", "attributes": {"vehicle_id": "29B12345"}},
    ]);
    assert_eq!(entries(read_protobuf(protobuf)), expected);
    for kind in [json!(200), json!("Bus"), json!("VehicleType_Bus")] {
        let vehicle = json!({"vehicle": "29b-123.45", "vehicleType": kind, "company": "01-9", "deviceId": 7});
        assert_eq!(entries(from_json(json!({"msgType": "MsgType_RegVehicle", "msgRegVehicle": vehicle}))), expected);
    }
    let driver = json!({"msgRegDriver": {"driver": "0790", "name": "Trần Văn An", "license": "D"}});
    assert_eq!(
        entries(from_json(driver)),
        json!([{"kind": "drivers", "id": "0790", "attributes": {"name": "Trần Văn An"}}])
    );
}

#[test]
fn other_types_pass_and_what_is_wrong_says_so() {
    assert_eq!(from_json(json!({"msgType": "MsgType_BusTicketPoint", "msgBusTicketPoint": {}})), Ok(Message::Other));
    assert_eq!(read_protobuf(&[0x08, 103, 0xba, 0x06, 0]), Ok(Message::Other));
    let cases = [
        (json!({"msgType": "MsgType_WayPoint"}), "msgWayPoint is missing"),
        (json!({"vehicle_id": "29A12345"}), "msgType is missing"),
        (json!({"msgWayPoint": {"vehicle": "A", "x": 1, "y": 1}}), "datetime is missing"),
        (json!({"msgWayPoint": {"datetime": T0}}), "vehicle is empty"),
        (json!({"msgWayPoint": {"vehicle": "A", "datetime": T0, "speed": "fast"}}), "speed \"fast\" is not a number"),
        (json!({"msgRegCompany": {"company": "A", "name": "\0"}}), "name contains a control character"),
    ];
    for (message, cause) in cases {
        assert_eq!(from_json(message), Err(cause.into()));
    }
}
