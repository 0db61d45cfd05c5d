use wayfold_input::{parse_json, read_events, read_text};
use wayfold_journey::{Driver, Event, Position, VehicleId};

const HEADER: &str = "vehicle_id,ts,lat,lon,speed_kmh,driver_id";
const ROW: &str = "29a-123.45,2026-09-01T08:00:00+07:00,21.0285,105.8542,42.55,0079";
const OBJECT: &str = r#"{"vehicle_id": "29A12345", "ts": 1788224400, "lat": 21.0285, "lon": 105.8542, "speed_kmh": 42.55, "driver_id": "0079"}"#;
const LARGE_ROWS: usize = 30_000;

fn expected() -> (VehicleId, Event) {
    let event = Event {
        ts: 1_788_224_400,
        position: Position { lat_e7: 210_285_000, lon_e7: 1_058_542_000 },
        speed_dkmh: Some(426),
        driver: Driver::new("0079").unwrap(),
        valid: true,
        received_at: 1_788_224_400,
        ..Event::default()
    };
    (VehicleId::new("29A12345").unwrap(), event)
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<(VehicleId, Event)>, String> {
    let mut events = Vec::new();
    read_text(bytes.as_ref())
        .and_then(|text| read_events(&text, |id, event| events.push((id, event))))
        .map_err(|error| error.to_string())?;
    Ok(events)
}

#[test]
fn every_way_of_saving_an_event_reads_the_same() {
    let clean = format!("{HEADER}\n{ROW}\n");
    let files = [
        clean.clone(),
        format!("\u{feff}{HEADER}\r\n\r\n{ROW}\r\n,,,,,\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(',', "\t"),
        clean.replace(',', ";").replace("21.0285;105.8542;42.55", "21,0285;105,8542;42,55"),
        format!("Báo cáo hành trình\n\n{clean}{HEADER}\n"),
        format!("TT,Vehicle ID, Timestamp ,Latitude,Longitude,Speed (km/h),Driver\n1,{ROW}"),
        format!("{HEADER},note\n{ROW},\"two\nlines, one value\"\n"),
        OBJECT.into(),
        OBJECT.replace("\"lat\"", "\"Latitude\"").replace('{', r#"{"speed": 11.8, "timestamp": "x", "driver": {}, "#),
        format!("\u{feff}[\r\n{OBJECT}\r\n]"),
        OBJECT.replace("29A", r"29\u0041"),
        format!("\n{OBJECT}\r\n\r\n"),
        OBJECT.replace("21.0285", r#""21.0285""#).replace('}', r#", "heading": null, "extra": {"a": [1]}}"#),
    ];
    for file in files {
        assert_eq!(read(&file), Ok(vec![expected()]), "{file:?}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16), Ok(vec![expected()]));
    assert_eq!(read(format!("{OBJECT}\n{OBJECT}\n")).unwrap().len(), 2);
}

#[test]
fn a_bad_file_names_the_line_and_the_cause() {
    let second_row = |row: String| format!("{HEADER}\r\n{ROW}\r\n{row}\r\n");
    let cases = [
        (String::new(), "it is empty"),
        ("vehicle_id,ts,lat\n".into(), "line 1: the header has no column named lon"),
        (format!("{HEADER},speed\n"), "two columns for speed_kmh"),
        (second_row(ROW.replace("+07:00", "")), "line 3: ts \"2026-09-01T08:00:00\" has no offset"),
        (second_row(ROW.replace("21.0285,105.8542", "105.8542,21.0285")), "line 3: lat must be"),
        (second_row(ROW.replace("42.55", "42,55")), "line 3: the row has 7 values"),
        (second_row(ROW[..40].into()), "line 3: the row has 3 values"),
        (second_row(ROW.replace("0079", "7.90123E+11")), "save the column as text"),
        (format!("{OBJECT}\n{}", OBJECT.replace("42.55", "\"fast\"")), "line 2: speed_kmh \"fast\" is not a number"),
        (format!("[{OBJECT},\n7]"), "line 2: an event must be a JSON object"),
        (second_row(ROW.replace("0079", "790123456789.0")), "save the column as text"),
        (format!("{HEADER},note\n{ROW},\"Km 5\n{ROW},\n"), "line 2: a quotation mark is not closed"),
        (OBJECT.replace("speed_kmh", "speed"), "speed has no unit"),
        (OBJECT.replace("\"0079\"", "false"), "driver_id must be text"),
        (format!("[{OBJECT},"), "unreadable JSON"),
    ];
    for (file, cause) in cases {
        let error = read(&file).unwrap_err();
        assert!(error.contains(cause), "{file:?}: {error}");
    }
    assert!(read(b"vehicle_id\xff").unwrap_err().contains("not UTF-8"));
}

/// Several blocks long. Each row's time is its number.
fn large_file(note: impl Fn(usize) -> String) -> String {
    let rows: String = (0..LARGE_ROWS).map(|row| format!("A,{row},21,105,,,{}\n", note(row))).collect();
    format!("{HEADER},note\n{rows}")
}

#[test]
fn a_large_file_keeps_its_order_and_line_numbers_wherever_it_is_cut() {
    let filler = "đường ".repeat(20);
    let files = [
        large_file(|_| filler.clone()),
        large_file(|_| format!("\"{filler}\n\n\"\"x\"\"\n\"")),
        large_file(|row| if row % 999 == 0 { "5\" wide".into() } else { filler.clone() }),
        large_file(
            |row| if row == 7 { format!("\"{}\"", format!("{filler}\n").repeat(LARGE_ROWS)) } else { "".into() },
        ),
    ];
    for (file, line_end) in files.iter().zip(["\r", "\r\n", "\n", "\n"]) {
        let bad_line = file.lines().count() + 1;
        let file = file.replace('\n', line_end);
        let events = read(file.trim_end_matches(line_end)).unwrap();
        assert!(events.iter().map(|(_, event)| event.ts).eq(0..LARGE_ROWS as i64));
        let error = read(format!("{file}A,x,21,105,,,{line_end}A,y,21,105,,,")).unwrap_err();
        assert!(error.starts_with(&format!("line {bad_line}: ts \"x\"")), "{error}");
    }
}

#[test]
fn a_large_file_is_refused_for_an_open_quote_or_a_bad_byte() {
    let open = large_file(|row| if row == 20_000 { "\"".into() } else { "x".repeat(150) });
    assert!(read(open).unwrap_err().starts_with("line 20002: a quotation mark is not closed"));
    let damaged = [large_file(|_| "x".repeat(150)).as_bytes(), b"\xff"].concat();
    assert!(read(damaged).unwrap_err().contains("not UTF-8"));
}

#[test]
fn an_event_without_a_position_is_kept_as_not_valid() {
    let (_, swipe) = parse_json(br#"{"vehicle_id": "A", "ts": 1, "driver_id": "-", "valid": true}"#).unwrap();
    assert!(!swipe.valid && swipe.driver.unwrap().is_logout());
}

#[test]
fn placeholders_in_what_the_method_does_not_read_cost_no_event() {
    let json = br#"{"vehicle_id": "A", "ts": 1, "valid": false, "lat": 999, "lon": 999, "heading": 65535}"#;
    let (_, event) = parse_json(json).unwrap();
    assert_eq!((event.position, event.heading), (Position::default(), Some(65_535)));
}

#[test]
fn deep_nesting_costs_no_stack() {
    let nested = OBJECT.replace('}', &format!(r#", "extra": {}{}}}"#, "[".repeat(1 << 20), "]".repeat(1 << 20)));
    assert_eq!(read(nested), Ok(vec![expected()]));
}
