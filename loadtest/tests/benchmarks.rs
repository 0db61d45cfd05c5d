//! Each benchmark holds what was stored against the fold, and fails on a difference.

use std::process::Command;

use serde_json::Value;

fn report(arguments: &str) -> Value {
    let output = Command::new(env!("CARGO_BIN_EXE_wayfold-loadtest")).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn every_design_drains_the_topic_and_stores_the_folds_state() {
    let report = report("compare --vehicles 500 --seconds 1 --max-rate 200000 --tunings 2x100,4x500 --takeover --json");
    for design in ["per-event", "batched-rows", "wayfold"] {
        let figures = &report["designs"][design];
        assert!(figures["events"].as_u64().unwrap() > 0 && figures["events_per_s"].is_f64(), "{report}");
        for process in ["processor", "postgresql", "kafka"] {
            assert!(figures["peak_memory_mb"][process].as_u64().unwrap() > 0, "{report}");
        }
    }
    assert_eq!(report["designs"]["per-event"]["batch_events"].as_f64().unwrap().round(), 1.0, "{report}");
    assert!(report["designs"]["wayfold"]["takeover_ms"].is_f64(), "{report}");
}

#[test]
fn an_experiment_draws_its_plot() {
    let plot = tempfile::NamedTempFile::new().unwrap();
    let sizes = "--vehicles 2000 --seconds 1 --max-rate 50000 --partitions 4";
    let report = report(&format!("experiments --only split {sizes} --json --plot {}", plot.path().display()));
    assert_eq!(report["split"][3]["name"], "500, before", "{report}");
    assert!(std::fs::read_to_string(plot).unwrap().contains("500, before"));
}

#[test]
fn every_kind_of_traffic_through_the_gateway_is_all_applied() {
    for (traffic, figure) in [
        ("--late-rate 1000 --api-rate 5", "api_latency_ms"),
        ("--traffic burst --format json", "burst"),
        ("--traffic hot --format ndjson", "neighbour_latency_ms"),
    ] {
        let report = report(&format!("run --rate 1000 {traffic} --vehicles 200 --partitions 4 --seconds 2 --json"));
        assert_eq!(report["lost"], 0, "{report}");
        assert!(report["events_per_s"].is_f64() && report["latency_ms"]["p99"].is_u64(), "{report}");
        assert!(report[figure].is_object(), "{report}");
    }
}
