use wayfold_journey::Event;
use wayfold_protocols::{Transcript, osmand};

use crate::{T0, events, in_hanoi, reasons};

fn hear(request: &str) -> Result<Transcript, String> {
    let mut heard = Transcript { now: T0, ..Transcript::default() };
    let read = if request.starts_with('{') { osmand::read_json } else { osmand::read_form };
    read(request.as_bytes(), &mut heard).map(|()| heard)
}

#[test]
fn a_time_and_a_place_may_be_written_in_any_of_their_ways() {
    let times = [
        "1788224523",
        "1788224523999",
        "2026-09-01T08:02:03%2B07:00",
        "2026-09-01T08:02:03+07:00",
        "2026-09-01+01:02:03",
        "",
    ];
    for (time, place) in times
        .into_iter()
        .zip(["lat=21.0285&lon=105.8542&bearing=90", "location=21.0285,105.8542&heading=90.2"].into_iter().cycle())
    {
        let heard = hear(&format!("deviceid=7&timestamp={time}&{place}&speed=22.68&ignition=1&charge=true")).unwrap();
        assert_eq!(events(&heard, 0), [in_hanoi(0)], "{time}");
    }
}

#[test]
fn json_has_metres_a_second_and_minus_one_for_what_it_lacks() {
    let location = |speed, heading| {
        format!(
            r#"{{"timestamp": "2026-09-01T01:02:03.456Z", "is_moving": true, "extras": {{}},
            "coords": {{"latitude": 21.0285, "longitude": 105.8542, "speed": {speed}, "heading": {heading}}}}}"#
        )
    };
    let heard =
        hear(&format!(r#"{{"device_id": 7, "location": [{}, {}]}}"#, location(11.67, 90), location(-1.0, -1))).unwrap();
    let moving = Event { ignition: None, ..in_hanoi(0) };
    assert_eq!(events(&heard, 0), [moving.clone(), Event { speed_dkmh: None, heading: None, ..moving }]);
}

#[test]
fn only_a_request_that_names_no_device_fails() {
    for heartbeat in ["id=7&batt=80", r#"{"device_id": "7"}"#] {
        assert_eq!(
            hear(heartbeat).map(|heard| (heard.device, heard.fixes.len() + heard.rejected.len())),
            Ok((Some("7".into()), 0))
        );
    }
    assert_eq!(reasons(&hear("id=7&lat=north&lon=1").unwrap()), [r#"lat "north" is not a number"#]);
    assert!(reasons(&hear(r#"{"device_id": "7", "location": {"coords": 5}}"#).unwrap())[0].contains("unreadable JSON"));
    for (request, cause) in [("lat=1&lon=1", "id is missing"), ("{}", "device_id is missing"), ("{", "unreadable JSON")]
    {
        assert!(hear(request).unwrap_err().contains(cause));
    }
}
