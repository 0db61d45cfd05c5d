//! The counts of a comparison, and its first differences. No I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};
use wayfold_input::results::Item;
use wayfold_journey::Utc;

use super::Diff;
use super::pairing::Pair;
use crate::ops::Finding;
use crate::output::table;

#[derive(Default)]
pub struct Tally {
    /// By province and kind, in the order of [`Pair::NAMES`].
    counts: BTreeMap<(Option<String>, &'static str), [u64; 4]>,
    listed: Vec<Value>,
    pub recomputing: usize,
}

fn described(item: &Item) -> Value {
    let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    json!({"start": Utc(item.start), "end": Utc(item.end), "driving_s": item.driving_s,
           "driver_id": given(&item.driver), "verdict": given(&item.verdict)})
}

fn in_short(item: &Value) -> Value {
    let text = |field: &str| item[field].as_str().map(String::from);
    let parts = [
        text("start").zip(text("end")).map(|(start, end)| format!("{start} to {end}")),
        item["driving_s"].as_i64().map(|seconds| format!("{seconds} s")),
        text("driver_id"),
        text("verdict"),
    ];
    json!(item.is_object().then(|| parts.into_iter().flatten().collect::<Vec<_>>().join(", ")))
}

impl Tally {
    /// A pair counts if either of its items starts in the range, so that the range's edges make no differences.
    pub fn add(
        &mut self,
        subject: &str,
        province: Option<String>,
        mut pairs: Vec<Pair>,
        range: &Range<i64>,
        diff: &Diff,
    ) {
        pairs.sort_by_key(|pair| pair.parts().1.into_iter().flatten().map(|item| item.start).min());
        let province = province.filter(|_| diff.by_province);
        for pair in &pairs {
            let (place, sides) = pair.parts();
            let Some(Item { kind, .. }) = sides.into_iter().flatten().find(|item| range.contains(&item.start)) else {
                continue;
            };
            if !diff.kinds.is_empty() && !diff.kinds.contains(kind) {
                continue;
            }
            self.counts.entry((province.clone(), kind)).or_default()[place] += 1;
            if !matches!(pair, Pair::Same(..)) && self.listed.len() < diff.limit {
                let [ours, theirs] = sides.map(|side| side.map(described));
                self.listed.push(json!({"subject": subject, "province": province, "kind": kind,
                                        "difference": Pair::NAMES[place], "ours": ours, "theirs": theirs}));
            }
        }
    }

    pub fn finding(self, range: &Range<i64>, diff: &Diff) -> Finding {
        let Self { counts, listed, recomputing } = self;
        let same: u64 = counts.values().map(|counts| counts[0]).sum();
        let different = counts.values().flatten().sum::<u64>() - same;
        let row = |((province, kind), counts): (_, [u64; 4])| {
            let mut row = json!({"province": province, "kind": kind});
            Pair::NAMES.into_iter().zip(counts).for_each(|(name, count)| row[name] = count.into());
            row
        };
        let groups: Vec<_> = counts.into_iter().map(row).collect();
        let (since, until, tolerance_s) = (Utc(range.start), Utc(range.end), diff.tolerance_s());

        let mut text =
            format!("From {since} until {until}, within {tolerance_s} s: {same} the same, {different} different.\n");
        let province: &[&str] = if diff.by_province { &["province"] } else { &[] };
        if groups.is_empty() {
            text += "Neither side has anything to compare, which proves nothing.\n";
        } else {
            text += &format!("\n{}", table(&groups, &[province, &["kind"], &Pair::NAMES].concat()));
        }
        if !listed.is_empty() {
            let mut rows = listed.clone();
            rows.iter_mut()
                .for_each(|row| (row["ours"], row["theirs"]) = (in_short(&row["ours"]), in_short(&row["theirs"])));
            text += &format!(
                "\n{}",
                table(&rows, &[province, &["subject", "kind", "difference", "ours", "theirs"]].concat())
            );
        }
        if different > listed.len() as u64 {
            text += "There are more: name vehicles, or raise --limit.\n";
        }
        if recomputing > 0 {
            text += &format!("{recomputing} vehicles are being recomputed, so their results may still change.\n");
        }
        Finding {
            is_well: same > 0 && different == 0 && recomputing == 0,
            json: json!({"since": since, "until": until, "tolerance_s": tolerance_s, "same": same, "different": different,
                         "vehicles_recomputing": recomputing, "groups": groups, "differences": listed}),
            text,
        }
    }
}
