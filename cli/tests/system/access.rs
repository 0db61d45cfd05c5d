//! Who may do what.

use serde_json::{Value, json};
use wayfold_journey::{DAY_S, Utc};

use crate::fleet::days_ago;
use crate::process::eventually;
use crate::verdicts::{HOUR, assert_agrees, midnight, then_standing, trip};
use crate::world::{Http, World, answer};

async fn operator(world: &World, id: &str) -> Http {
    world.http.with_token(json!({"name": id, "role": "operator", "operator_id": id})).await
}

async fn status(http: &Http, path: &str) -> u16 {
    answer(http.calling(&format!("GET {path}"))).await.0
}

#[tokio::test(flavor = "multi_thread")]
async fn every_route_with_every_role_and_with_another_operators_ids() {
    let world = World::start(&[]).await;
    let _roles = ["processor", "worker"].map(|role| world.run(role, &[]));
    world.import("vehicles", "plate,class,operator\nV1,coach,OWNER\nV2,coach,OWNER").await;
    world.import("drivers", "driver_id,name,operator\nD1,,OWNER").await;
    world.import("operators", "operator_id,name\nOWNER,\nOTHER,").await;
    let start = days_ago(0) - 480 * 60;
    let sent = [trip("V1", "D1", start, 245), trip("V2", "D1", start + 250 * 60, 230)].concat();
    world.http.send(&sent).await;
    world.equals_check_of(&sent, &["--class", "coach"]).await;
    world.admin(&format!("zones publish {} --yes", world.file("zones", json!({"features": [{
        "properties": {"limit_kmh": 50}, "geometry": {"type": "Polygon", "coordinates": [[[1, 1], [1, 2], [2, 2], [1, 1]]]}
    }]})))).unwrap();
    let ids = world.sql("select id from violation where status <> 'withdrawn' order by vehicle_id").await;
    let (of_vehicle, of_driver) = ids.split_once('\n').unwrap();

    let role = async |role: &str| world.http.with_token(json!({"name": role, "role": role})).await;
    let (revoked, expired) = (role("administrator").await, role("administrator").await);
    world.http.call("DELETE tokens/1", Value::Null).await;
    world.sql("update token set expires_at = now() where id = 2").await;
    let unknown = Http { token: "wf_unknown".into(), ..world.http.clone() };
    let (provider, other, owner) =
        (role("provider").await, operator(&world, "OTHER").await, operator(&world, "OWNER").await);
    let (inspector, administrator) = (role("inspector").await, role("administrator").await);

    // For another operator, the owner, an inspector and an administrator, who call in this order.
    const OWN: [u16; 4] = [404, 200, 200, 200];
    const LISTED: [u16; 4] = [200; 4];
    const ADMINISTERED: [u16; 4] = [403, 403, 403, 200];
    let entries = json!({"entries": [{"class": "taxi"}]});
    let table = [
        ("GET vehicles/{id}/timeline", "V1", Value::Null, OWN),
        ("GET vehicles/{id}/state", "V1", Value::Null, OWN),
        ("GET drivers/{id}/timeline", "D1", Value::Null, OWN),
        ("GET violations?vehicle_id={id}", "V1", Value::Null, OWN),
        ("GET violations?driver_id={id}", "D1", Value::Null, OWN),
        ("GET violations/{id}", of_vehicle, Value::Null, OWN),
        ("GET violations/{id}", of_driver, Value::Null, OWN),
        ("GET violations/{id}/evidence", of_vehicle, Value::Null, OWN),
        ("GET violations/{id}/evidence", of_driver, Value::Null, OWN),
        ("POST violations/{id}/excuse", of_vehicle, json!({"reason": "Storm"}), [403, 403, 200, 409]),
        ("GET warnings", "", Value::Null, LISTED),
        ("GET rules", "", Value::Null, LISTED),
        ("GET zones", "", Value::Null, LISTED),
        ("GET audit", "", Value::Null, [403, 403, 200, 200]),
        ("GET registry/{kind}", "", Value::Null, LISTED),
        ("POST registry/{kind}", "", json!("plate,class\nV3,taxi"), ADMINISTERED),
        ("GET registry/{kind}/{id}", "V1", Value::Null, OWN),
        ("GET registry/drivers/{id}", "D1", Value::Null, OWN),
        ("GET registry/operators/{id}", "OWNER", Value::Null, OWN),
        ("PUT registry/{kind}/{id}", "V3", entries, ADMINISTERED),
        ("DELETE registry/{kind}/{id}", "V3", Value::Null, ADMINISTERED),
        ("GET providers", "", Value::Null, [403, 403, 200, 200]),
        ("GET unregistered-devices", "", Value::Null, ADMINISTERED),
        ("GET proposals", "", Value::Null, ADMINISTERED),
        ("POST proposals/{id}/accept", "1", Value::Null, [403, 403, 403, 404]),
        ("POST proposals/{id}/decline", "1", Value::Null, [403, 403, 403, 404]),
        ("GET tokens", "", Value::Null, ADMINISTERED),
        ("POST tokens", "", json!({"name": "new", "role": "inspector"}), ADMINISTERED),
        ("DELETE tokens/{id}", "8", Value::Null, ADMINISTERED),
        ("GET receivers", "", Value::Null, ADMINISTERED),
        ("PUT receivers/{name}", "", json!({"url": world.http.api_url}), ADMINISTERED),
        ("GET receivers/{name}/dead-letters", "", Value::Null, ADMINISTERED),
        ("POST receivers/{name}/retry", "", Value::Null, ADMINISTERED),
        ("DELETE receivers/{name}", "", Value::Null, ADMINISTERED),
    ];
    for line in
        include_str!("../../../api/src/routes.rs").lines().filter_map(|line| line.trim().strip_prefix("(\"/v1/"))
    {
        let (path, handler) = line.split_once("\", ").unwrap();
        let route = format!("{} {path}", handler.split('(').next().unwrap().to_uppercase());
        assert!(table.iter().any(|(tested, ..)| tested.split('?').next() == Some(&route)), "{route} is untested");
    }
    for (route, id, body, statuses) in table {
        let route = route.replace("{id}", id).replace("{kind}", "vehicles").replace("{name}", "hook");
        let outsiders = [(&unknown, 401), (&revoked, 401), (&expired, 401), (&provider, 403)];
        for (http, expected) in
            outsiders.into_iter().chain([&other, &owner, &inspector, &administrator].into_iter().zip(statuses))
        {
            let request = http.calling(&route);
            let (status, found) =
                answer(if let Value::String(csv) = &body { request.body(csv.clone()) } else { request.json(&body) })
                    .await;
            assert_eq!(status, expected, "{route}: {found}");
            let tells = |secret: &str| found.to_string().contains(secret);
            assert!(
                !(http.token == other.token && status == 200 && ["V1", "V2", "D1"].into_iter().any(tells)),
                "{route}: {found}"
            );
        }
    }
    assert_eq!(owner.read("warnings").await["warnings"][0]["vehicle_id"], "V2");
    assert_eq!(world.sql(&format!("select count(*) from token t where t::text like '%{}%'", owner.token)).await, "0");
    let readers =
        "select string_agg(distinct actor, ', ') from audit where action = 'read' and subject = 'vehicles/V1'";
    assert_eq!(world.sql(readers).await, "OWNER (token 5), administrator (token 7), api.token, inspector (token 6)");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_sees_its_own_dates_and_of_hours_elsewhere_only_the_total() {
    let world = World::start(&[]).await;
    let _roles = ["processor", "worker"].map(|role| world.run(role, &[]));
    let (sold, day) = (midnight(5), midnight(3));
    let vehicles = format!(
        "plate,class,operator,from\nSOLD,coach,OLD,\nSOLD,coach,NEW,{}\nOURS,coach,NEW,\nTHEIRS,coach,OLD,",
        Utc(sold)
    );
    world.import("vehicles", vehicles).await;
    world.import("drivers", "driver_id,name,operator\nD,,NEW").await;
    let sent = [
        trip("SOLD", "", sold - 270 * 60, 300),
        trip("THEIRS", "D", day + 8 * HOUR, 120),
        then_standing(trip("OURS", "D", day + 10 * HOUR + 60, 130), 30),
    ]
    .concat();
    world.http.send(&sent).await;
    world.equals_check_of(&sent, &["--class", "coach"]).await;
    let (old, new) = (operator(&world, "OLD").await, operator(&world, "NEW").await);

    let before = json!({"as_of": null, "periods": [{"end": Utc(sold)}], "spells": [], "violations": [], "days": [{"driving_s": 270 * 60}]});
    assert_agrees(&old.read("vehicles/SOLD/timeline").await, before);
    let after =
        json!({"periods": [{"start": Utc(sold)}], "spells": [], "violations": [], "days": [{"driving_s": 30 * 60}]});
    assert_agrees(&new.read("vehicles/SOLD/timeline").await, after);
    assert_agrees(
        &new.read("vehicles/SOLD/state").await,
        json!({"period": {"start": Utc(sold)}, "spell": null, "violations": []}),
    );
    assert_eq!((status(&old, "vehicles/SOLD/state").await, status(&old, "drivers/D/timeline").await), (404, 404));
    assert_agrees(&old.read("registry/vehicles/SOLD").await, json!({"entries": [{"operator_id": "OLD"}]}));

    let violation = json!({"start": Utc(day), "end": Utc(day + DAY_S), "driving_s": 251 * 60});
    let expected = json!({"violations": [violation], "drives": [{"vehicle_id": "OURS"}], "elsewhere_s": 2 * HOUR});
    let timeline = new.read(&format!("drivers/D/timeline?from={}&to={}", day + HOUR, day + 9 * HOUR)).await;
    assert_agrees(&timeline, expected);
    let evidence = new.read(&format!("violations/{}/evidence", timeline["violations"][0]["id"])).await;
    assert_agrees(
        &evidence,
        json!({"reproduced": false, "violation": violation, "arithmetic": {"elsewhere_s": 2 * HOUR}}),
    );
    assert_eq!(evidence["events"].as_array().unwrap().len(), 161);
    for secret in ["THEIRS".into(), Utc(day + 8 * HOUR).to_string()] {
        assert!(!format!("{timeline}{evidence}").contains(&secret), "{secret}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn gateways_learn_tokens_devices_and_providers_vehicles_without_a_database() {
    let mut world = World::start(&[]).await;
    let worker = world.run("worker", &[]);
    let moved = midnight(1);
    world.import("vehicles", "plate,class,provider\nOWN,taxi,P1\nOTHER,taxi,P2").await;
    world.import("devices", format!("device_id,vehicle_id,from\n8612,OTHER,\n8612,OWN,{}", Utc(moved))).await;
    let with = |world: &World, token: &str| Http { token: token.trim().into(), ..world.http.clone() };
    let [limited, reader, doomed] = ["provider --provider p1", "inspector", "provider"]
        .map(|role| world.admin(&format!("token create test --role {role}")).unwrap());
    let event = |key: &str, id: &str, ts: i64| json!({key: id, "ts": ts, "lat": 10, "lon": 106});
    let events = json!([
        event("vehicle_id", "OWN", moved),
        event("device_id", "8612", moved),
        event("vehicle_id", "OTHER", moved),
        event("device_id", "8612", moved - 1),
        event("device_id", "9999", moved),
    ]);
    let post = async |world: &World, token: &str| {
        answer(with(world, token).posting("application/json", events.to_string())).await
    };
    let gets = async |world: &World, token: &str, status| {
        eventually("the gateway learn", async || {
            Some(post(world, token).await).filter(|found| found.0 == status).ok_or(String::new())
        })
        .await
    };
    assert_eq!(gets(&world, &doomed, 200).await.1["accepted"], 4);
    world.admin("token revoke 3").unwrap();
    gets(&world, &doomed, 401).await;

    drop(worker);
    world.servers.stack.postgres.crash();
    world.gateway = world.run("gateway", &[]);
    world.http.ingest_url = world.gateway.url("gateway is listening").await;
    assert_agrees(
        &gets(&world, &limited, 200).await.1,
        json!({"accepted": 2, "rejected": [{"index": 2}, {"index": 3}, {"index": 4}]}),
    );
    assert_eq!((post(&world, &reader).await.0, post(&world, &doomed).await.0), (401, 401));
}
