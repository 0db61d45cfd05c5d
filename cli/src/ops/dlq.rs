//! `wayfold dlq`: what was refused, and sending it again.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use prost::Message;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use wayfold_gateway::Readmission;
use wayfold_journey::{DeviceId, TIME_RANGE, Utc, VehicleId};
use wayfold_proto::v1::{self, DeadLetter};
use wayfold_protocols::Origin;
use wayfold_service::Config;
use wayfold_service::kafka::{Publisher, Scanned, Scanner};

use super::{Finding, Tool, moment};
use crate::output::{Ticker, table};

const RECORDS_PER_SHIPMENT: usize = 10_000;
const MAX_REASONS: usize = 1_000;

#[derive(clap::Args)]
pub struct Dlq {
    #[command(subcommand)]
    task: Task,
    /// Look at the frames that were acknowledged without being read, instead of the dead letters
    #[arg(long, global = true)]
    unread: bool,
}

#[derive(clap::Subcommand)]
enum Task {
    /// List them
    List {
        #[command(flatten)]
        filter: Filter,
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Count them by reason
    Reasons(Filter),
    /// Print one with its bytes
    Show {
        /// As `list` gives it
        #[arg(value_parser = letter_id)]
        id: (i32, i64),
    },
    /// Send those again that the registry, the settings and this build now admit. Repeating it does no harm
    #[command(
        after_help = "Example, after correcting a device's clock_offset:\n  wayfold dlq resend --device 864717003283581"
    )]
    Resend {
        #[command(flatten)]
        filter: Filter,
        /// Only say what would be sent
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
struct Filter {
    /// Refused at or after this: a time, a date, or a length such as 2h
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<i64>,
    #[arg(long, value_name = "ID", value_parser = DeviceId::new)]
    device: Option<DeviceId>,
    #[arg(long, value_name = "ID", value_parser = VehicleId::new)]
    provider: Option<VehicleId>,
    /// Of events that name their vehicle themselves
    #[arg(long, value_name = "ID", value_parser = VehicleId::new)]
    vehicle: Option<VehicleId>,
    /// With these words in their reason
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

fn letter_id(text: &str) -> Result<(i32, i64)> {
    let (partition, offset) = text.split_once(':').context("it must be like 2:1534")?;
    Ok((partition.parse()?, offset.parse()?))
}

/// A processor's letter holds its event as its payload.
fn event_of(letter: &DeadLetter) -> Option<v1::Event> {
    letter.event.clone().or_else(|| letter.partition.and_then(|_| v1::Event::decode(&letter.payload[..]).ok()))
}

impl Filter {
    fn holds_for(&self, letter: &DeadLetter) -> bool {
        let event = event_of(letter).unwrap_or_default();
        let origin = Origin::of(if letter.source.is_empty() { &event.source } else { &letter.source });
        self.device.as_ref().is_none_or(|id| origin.device == Some(id.key()))
            && self.provider.as_ref().is_none_or(|id| origin.provider == Some(id.as_str()))
            && self.vehicle.as_ref().is_none_or(|id| VehicleId::new(&event.vehicle_id).as_ref() == Ok(id))
            && self.reason.as_ref().is_none_or(|words| letter.reason.contains(words))
    }

    fn scan(
        &self,
        scanner: &Scanner,
        mut visit: impl FnMut(String, DeadLetter) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let spans = scanner.spans_since(self.since.unwrap_or(0) * 1000)?;
        let (total, mut read, mut ticker) =
            (spans.values().map(|span| span.end - span.start).sum::<i64>(), 0, Ticker::start());
        scanner.scan(spans, |Scanned { partition, offset, value, .. }| {
            read += 1;
            ticker.tell(format_args!("reading: {read} of {total}"));
            match DeadLetter::decode(value).ok().filter(|letter| self.holds_for(letter)) {
                Some(letter) => visit(format!("{partition}:{offset}"), letter),
                None => Ok(ControlFlow::Continue(())),
            }
        })
    }
}

fn described(id: &str, letter: &DeadLetter) -> Value {
    let (event, time) = (event_of(letter), |ts| TIME_RANGE.contains(&ts).then_some(Utc(ts)));
    json!({
        "id": id,
        "received_at": time(letter.received_at_ms / 1000),
        "refused_by": letter.refused_by,
        "source": Some(&letter.source).filter(|source| !source.is_empty()),
        "of": event.as_ref().map(|event| &event.vehicle_id),
        "ts": event.as_ref().and_then(|event| time(event.ts?)),
        "reason": letter.reason,
    })
}

/// Counts by reason, with the ids, numbers and quoted values left out of each.
#[derive(Default)]
struct Reasons(BTreeMap<String, (u64, String)>);

impl Reasons {
    fn note(&mut self, reason: &str, id: String) {
        let is_value = |word: &str| word.contains(|c: char| c.is_ascii_digit() || c == '"');
        let words: Vec<_> = reason.split(' ').map(|word| if is_value(word) { "…" } else { word }).collect();
        let reason = Some(words.join(" ")).filter(|reason| self.0.len() < MAX_REASONS || self.0.contains_key(reason));
        self.0.entry(reason.unwrap_or_else(|| "other reasons".into())).or_insert((0, id)).0 += 1;
    }

    fn rows(self) -> Vec<Value> {
        let mut reasons: Vec<_> = self.0.into_iter().collect();
        reasons.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
        reasons
            .into_iter()
            .map(|(reason, (count, id))| json!({"count": count, "example": id, "reason": reason}))
            .collect()
    }
}

const REASON_FIELDS: [&str; 3] = ["count", "example", "reason"];

impl Tool for Dlq {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let kafka = &config.kafka;
        let scanner = Scanner::new(kafka, if self.unread { &kafka.unread_topic } else { &kafka.dead_letter_topic })?;
        block_in_place(|| match &self.task {
            Task::List { filter, limit } => list(&scanner, filter, *limit),
            Task::Reasons(filter) => {
                let mut reasons = Reasons::default();
                filter.scan(&scanner, |id, letter| {
                    reasons.note(&letter.reason, id);
                    Ok(ControlFlow::Continue(()))
                })?;
                let rows = reasons.rows();
                Ok(Finding { text: table(&rows, &REASON_FIELDS), is_well: true, json: json!({"reasons": rows}) })
            }
            Task::Show { id } => show(&scanner, *id),
            Task::Resend { filter, dry_run } => resend(&scanner, filter, *dry_run, config),
        })
    }
}

fn list(scanner: &Scanner, filter: &Filter, limit: usize) -> Result<Finding> {
    let mut rows = Vec::new();
    filter.scan(scanner, |id, letter| {
        rows.push(described(&id, &letter));
        Ok(if rows.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    let has_more = rows.split_off(rows.len().min(limit)).len() == 1;
    rows.sort_by_cached_key(|row| row["received_at"].to_string());
    let mut text = table(&rows, &["id", "received_at", "source", "of", "ts", "reason"]);
    text += if has_more { "There are more: narrow the filter, or raise --limit." } else { "" };
    Ok(Finding { json: json!({"letters": rows, "has_more": has_more}), text, is_well: true })
}

fn show(scanner: &Scanner, (partition, offset): (i32, i64)) -> Result<Finding> {
    let (id, mut found) = (format!("{partition}:{offset}"), None);
    if scanner.spans()?.get(&partition).is_some_and(|span| span.contains(&offset)) {
        let keep = |record: Scanned<'_>| {
            found = Some(DeadLetter::decode(record.value)?);
            Ok(ControlFlow::Break(()))
        };
        scanner.scan([(partition, offset..offset + 1)].into(), keep)?;
    }
    let letter = found.with_context(|| format!("there is no letter {id}"))?;
    let mut json = described(&id, &letter);
    json["content_type"] = json!(letter.content_type);
    json["payload_hex"] = json!(hex::encode(&letter.payload));
    json["payload"] = json!(str::from_utf8(&letter.payload).ok().filter(|text| !text.contains('\0')));
    Ok(Finding { text: format!("{json:#}"), json, is_well: true })
}

fn resend(scanner: &Scanner, filter: &Filter, dry_run: bool, config: &Config) -> Result<Finding> {
    let runtime = Handle::current();
    let (readmission, publisher) = (runtime.block_on(Readmission::open(config))?, Publisher::new(&config.kafka)?);
    let (mut shipment, mut sent, mut refused) = (publisher.shipment(), 0, Reasons::default());
    filter.scan(scanner, |id, letter| {
        match readmission.judge(&letter) {
            Ok(_) if dry_run => sent += 1,
            Ok(record) => {
                shipment.add_event(&record, None);
                sent += 1;
                if sent % RECORDS_PER_SHIPMENT == 0 {
                    runtime.block_on(std::mem::replace(&mut shipment, publisher.shipment()).send())?;
                }
            }
            Err(reason) => refused.note(&reason, id),
        }
        Ok(ControlFlow::Continue(()))
    })?;
    runtime.block_on(shipment.send())?;
    let refused = refused.rows();
    let mut text = format!("{sent} {} sent again.\n", if dry_run { "would be" } else { "were" });
    if !refused.is_empty() {
        text += &format!("These are still refused:\n{}", table(&refused, &REASON_FIELDS));
    }
    Ok(Finding {
        is_well: refused.is_empty(),
        json: json!({"sent": sent, "dry_run": dry_run, "refused": refused}),
        text,
    })
}
