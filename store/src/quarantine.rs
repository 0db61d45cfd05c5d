//! Vehicles whose events are stored, and not folded.

use serde_json::{Value, json};
use wayfold_journey::VehicleId;

use crate::pool::Frame;
use crate::values::vehicle;
use crate::{Error, Lane, Result, Subject};

impl Lane {
    pub(crate) async fn quarantined(&self) -> Result<Vec<VehicleId>> {
        self.query("select vehicle_id from quarantine", &[]).await?.iter().map(|row| vehicle(row.get(0))).collect()
    }

    pub async fn quarantines(&mut self) -> Result<Vec<Value>> {
        let sql = "select jsonb_build_object('vehicle_id', vehicle_id, 'reason', reason, 'placed_by', placed_by,
                       'placed_at', utc(placed_at),
                       'events', events_awaiting_correction)
                   from quarantine join vehicles using (vehicle_id) order by placed_at";
        self.json(sql, &[]).await
    }

    /// With a reason it places the vehicle in quarantine, and without one it releases it. Gives how many of its events
    /// were waiting.
    pub async fn quarantine(
        &mut self,
        id: &VehicleId,
        reason: Option<&str>,
        actor: &str,
        dry_run: bool,
    ) -> Result<i64> {
        let fence = "update partition_owner o set epoch = epoch + 1 from vehicle_state s
                     where s.vehicle_id = $1 and (o.generation, o.partition) = (s.generation, s.partition)";
        let place = "insert into quarantine (vehicle_id, reason, placed_by) values ($1, $2, $3) on conflict do nothing";
        let hold = "with changed as (
                        update correction set held = $2 where vehicle_id = $1 and event_count > 0 returning event_count, cause
                    )
                    select coalesce(sum(event_count), 0) from changed where cause <> 'replay'";
        let frame = Frame { end: if dry_run { "rollback" } else { "commit" }, ..Frame::WRITE };
        self.transaction(frame, async |lane| {
            let name = id.as_str();
            if lane.execute(fence, &[&name]).await? == 0 {
                return Err(Error::Invalid(format!("no event of {id} has been stored")));
            }
            let (action, fault, changed) = match reason {
                Some(reason) => ("quarantine", "already", lane.execute(place, &[&name, &reason, &actor]).await?),
                None => (
                    "end_quarantine",
                    "not",
                    lane.execute("delete from quarantine where vehicle_id = $1", &[&name]).await?,
                ),
            };
            if changed == 0 {
                return Err(Error::Invalid(format!("{id} is {fault} in quarantine")));
            }
            let events: i64 = lane.query(hold, &[&name, &reason.is_some()]).await?[0].get(0);
            let detail = json!({"reason": reason, "events": events});
            lane.audit(actor, action, &[(Subject::Vehicle(id).to_string(), detail)]).await?;
            Ok(events)
        })
        .await
    }
}
