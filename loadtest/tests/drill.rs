//! A short fault drill. The long ones are run by hand.

use std::process::Command;

use serde_json::Value;

#[test]
fn a_short_drill_loses_nothing_and_counts_nothing_twice() {
    // Without those that restart a broker, which would double its time.
    let kinds = "kill,freeze-in-statement,cut-after-commit,kill-postgres,restore,unreadable-record,rule-change";
    let mut drill = Command::new(env!("CARGO_BIN_EXE_wayfold-loadtest"));
    let output = drill.args(["drill", "--seconds", "15", "--faults", "9", "--json", "--only", kinds]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    for figure in ["lost", "double_counted", "mismatched_vehicles"] {
        assert_eq!(report[figure], 0, "{report}");
    }
    // On a slow machine, the two that wait for a commit can miss it.
    assert!(report["faults"].as_u64().unwrap() >= 7, "{report}");
    for figure in ["acknowledged", "violations", "notices"] {
        assert!(report[figure].as_u64().unwrap() > 0, "{report}");
    }
    assert!(report["takeover_s"]["kill"].is_f64() && report["takeover_s"]["terminate"].is_f64(), "{report}");
}
