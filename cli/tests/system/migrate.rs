//! `wayfold migrate`, and what roles do on a database or topic that is not as it should be.

use nix::sys::signal::Signal;

use crate::fleet::{days_ago, driving};
use crate::process::finish;
use crate::world::{EVENTS, PARTITIONS, Servers, World};

#[test]
fn migrating_is_safe_at_once_and_again_and_checks_what_exists() {
    let servers = Servers::start();
    let migrate = |settings: &[(&str, &str)]| finish(&mut servers.command("migrate", settings));
    assert!(finish(&mut servers.command("processor", &[])).unwrap_err().contains("run wayfold migrate"));
    let by_default = || {
        finish(
            servers
                .command("migrate", &[])
                .env_remove("WAYFOLD_KAFKA__REPLICAS")
                .env_remove("WAYFOLD_KAFKA__MIN_IN_SYNC"),
        )
    };
    assert!(by_default().unwrap_err().contains("needs 3 brokers"));

    std::thread::scope(|scope| {
        let runs = [(); 4].map(|()| scope.spawn(|| migrate(&[("RULES", "anywhere")])));
        runs.into_iter().for_each(|run| drop(run.join().unwrap().unwrap()));
    });
    assert!(migrate(&[]).unwrap().contains("rule set anywhere"));
    let topics = servers.kafka_tool("TopicCommand", "--describe");
    let retention = |topic, days: i64| {
        topics.lines().any(|l| l.contains(topic) && l.contains(&format!("retention.ms={}", days * 86_400_000)))
    };
    assert!(retention(EVENTS, 7) && retention("wayfold.dead-letters", 400), "{topics}");

    assert!(by_default().unwrap_err().contains("it has 1 replicas"));
    let refusals = [
        (("RULES", "vn"), "follow rule set anywhere"),
        (("KAFKA__PARTITIONS", "8"), "has 4 partitions"),
        (("KAFKA__RETENTION", "30days"), "retention.ms is 604800000"),
        (("KAFKA__TOPIC", "other"), "reads topic wayfold.events"),
    ];
    for (setting, cause) in refusals {
        let error = migrate(&[setting]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    servers.kafka_tool("TopicCommand", "--create --topic compacted --partitions 4 --config cleanup.policy=compact");
    assert!(migrate(&[("KAFKA__TOPIC", "compacted")]).unwrap_err().contains("cleanup.policy is compact"));
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_of_one_topic_are_never_applied_to_its_namesake() {
    let world = World::start(&[]).await;
    world.kafka_tool("TopicCommand", &format!("--delete --topic {EVENTS}"));
    assert!(finish(&mut world.command("migrate", &[])).unwrap_err().contains("made again"));
    world.http.send(&[driving("A", days_ago(1), 0)]).await;
    world.run("processor", &[]).readiness_becomes(503, "made again").await;
    assert_eq!(world.sql("select sum(next_offset) from partitions").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_lost_its_end_is_not_trusted_when_it_has_grown_again() {
    let mut world = World::start(&[]).await;
    let start = days_ago(1);
    let minutes =
        |range: std::ops::Range<i64>| range.map(|minute| driving("A", start, minute * 60)).collect::<Vec<_>>();
    world.http.send(&minutes(0..5)).await;
    let partition = wayfold_proto::partition_of(&minutes(0..1)[0].0, PARTITIONS);
    let segment = world.stack.folder.path.join(format!("kafka/data/{EVENTS}-{partition}/00000000000000000000.log"));
    let surviving = std::fs::read(&segment).unwrap();
    world.http.send(&minutes(5..10)).await;
    let processor = world.run("processor", &[]);
    world.caught_up().await;
    assert!(processor.end(Signal::SIGTERM).await.success());
    world.stack.kafka.signal(Signal::SIGKILL);
    world.servers.stack.kafka.stop();
    std::fs::write(&segment, surviving).unwrap();
    world.servers.stack.kafka.resume().unwrap();

    let processor = world.run("processor", &[]);
    processor.readiness_becomes(503, "now ends at 5").await;
    // The old gateway's producer notices the loss too, and fails for good.
    world.gateway = world.run("gateway", &[]);
    world.http.ingest_url = world.gateway.url("gateway is listening").await;
    world.http.send(&minutes(10..20)).await;
    processor.readiness_becomes(503, "has lost records").await;
    assert_eq!(world.sql("select sum(next_offset) from partitions").await, "10");

    assert!(world.tool("status").1["problems"].to_string().contains("lost the end of its log"));
    assert_eq!(world.tool("accept-gap --reason disk").1["gaps"][0]["gap"], "end_lost");
    world.holds(&minutes(0..20)).await;
    world.reconciles().await;
}
