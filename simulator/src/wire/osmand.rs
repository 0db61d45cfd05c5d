//! OsmAnd, as Traccar's phone clients send it.

use serde_json::json;
use wayfold_journey::{Event, Utc};

/// A query string or a form's body.
pub fn form(device: &str, event: &Event) -> String {
    let fields = [
        ("id", Some(device.into())),
        ("timestamp", Some(event.ts.to_string())),
        ("lat", Some(event.position.lat().to_string())),
        ("lon", Some(event.position.lon().to_string())),
        ("speed", event.speed_dkmh.map(|speed| (f64::from(speed) / 18.52).to_string())),
        ("bearing", event.heading.map(|heading| format!("{heading}.0"))),
        ("ignition", event.ignition.map(|is_on| is_on.to_string())),
        ("driverUniqueId", event.driver.as_ref().map(|driver| driver.as_str().into())),
        ("valid", (!event.valid).then(|| "false".into())),
        ("batt", Some("81".into())),
    ];
    let given = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
}

pub fn json(device: &str, event: &Event) -> String {
    let coords = json!({
        "latitude": event.position.lat(),
        "longitude": event.position.lon(),
        "speed": event.speed_dkmh.map_or(-1.0, |speed| f64::from(speed) / 36.0),
        "heading": event.heading.unwrap_or(-1),
        "accuracy": 4.7,
    });
    json!({"device_id": device, "location": {"timestamp": Utc(event.ts), "coords": coords, "mock": !event.valid}})
        .to_string()
}
