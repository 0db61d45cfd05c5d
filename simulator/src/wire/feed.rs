//! The road authority's `BaseMessage`.

use serde_json::{Value, json};
use wayfold_journey::Event;
use wayfold_proto::feed::{BaseMessage, WayPoint};

pub fn protobuf(vehicle: &str, event: &Event) -> BaseMessage {
    let point = WayPoint {
        vehicle: Some(vehicle.into()),
        driver: event.driver.as_ref().map(|driver| driver.as_str().into()),
        speed: event.speed_dkmh.map(|speed| speed as f32 / 10.0),
        datetime: Some(event.ts as i32),
        x: Some(event.position.lon()),
        y: Some(event.position.lat()),
        heading: event.heading.map(|heading| heading as f32),
        ignition: event.ignition,
    };
    BaseMessage { msg_type: Some(100), msg_way_point: Some(point), ..BaseMessage::default() }
}

pub fn json(vehicle: &str, event: &Event) -> Value {
    let mut point = json!({
        "vehicle": vehicle,
        "driver": event.driver,
        "speed": event.speed_dkmh.map(|speed| f64::from(speed) / 10.0),
        "datetime": event.ts,
        "x": event.position.lon(),
        "y": event.position.lat(),
        "heading": event.heading,
        "ignition": event.ignition,
        "door_up": false,
    });
    point.as_object_mut().expect("it is one").retain(|_, value| !value.is_null());
    json!({"msgType": "MsgType_BusWayPoint", "msgBusWayPoint": point})
}
