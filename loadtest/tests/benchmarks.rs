//! Each benchmark holds what was stored against the fold, and fails on a difference.

use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use serde_json::{Value, json};
use wayfold_localstack::{Child, Signals};
use wayfold_service::http::loopback_client;
use wayfold_service::now_ms;

const LOADTEST: &str = env!("CARGO_BIN_EXE_wayfold-loadtest");

fn loadtest(arguments: &str) -> Output {
    Command::new(LOADTEST).args(arguments.split(' ')).output().unwrap()
}

fn report(arguments: &str) -> Value {
    let output = loadtest(arguments);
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
        ("--protocol jt808 --batch 10", "latency_ms"),
    ] {
        let report = report(&format!("run --rate 1000 {traffic} --vehicles 200 --partitions 4 --seconds 2 --json"));
        assert_eq!(report["lost"], 0, "{report}");
        assert!(report["events_per_s"].is_f64() && report["latency_ms"]["p99"].is_u64(), "{report}");
        assert!(report[figure].is_object(), "{report}");
    }
}

/// It needs the `wayfold` binary, which testing the whole workspace builds.
#[tokio::test]
async fn a_deployment_takes_run_after_run_until_it_has_a_vehicle_of_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let mut dev = Command::new(Path::new(LOADTEST).with_file_name("wayfold"));
    dev.args(["dev", "--dir"]).arg(dir.path().join("dev"));
    let _dev = Child::start(dev, Signals::USUAL, &dir.path().join("log"), "dev.json").unwrap();
    let file = dir.path().join("dev/dev.json");
    let arguments = format!("run --rate 500 --vehicles 100 --seconds 1 --json --target {}", file.display());
    for _ in 0..2 {
        let report = report(&arguments);
        assert!(report["lost"] == 0 && report["latency_ms"]["p99"].is_u64(), "{report}");
    }

    let target: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let [ingest_url, api_url, token] = ["ingest_url", "api_url", "token"].map(|key| target[key].as_str().unwrap());
    let (client, event) = (loopback_client(), json!({"vehicle_id": "29A12345", "ts": now_ms() / 1000}));
    let post = client.post(format!("{ingest_url}/v1/events")).bearer_auth(token).json(&event);
    assert_eq!(post.send().await.unwrap().json::<Value>().await.unwrap()["accepted"], 1);
    let stored = async {
        let state = || client.get(format!("{api_url}/v1/vehicles/29A12345/state")).bearer_auth(token).send();
        while state().await.unwrap().status() != 200 {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), stored).await.unwrap();
    let refused = loadtest(&arguments);
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("such as 29A12345"));
}
