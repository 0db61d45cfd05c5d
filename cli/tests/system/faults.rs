//! Whatever happens to a processor or the database under load, the results equal the fold of what was acknowledged.

use nix::sys::signal::Signal;

use crate::fleet::Load;
use crate::process::{Process, eventually};
use crate::world::{EVENTS, World};

/// So few rows a second that most events are only in the journal when a fault strikes.
pub const BEHIND: [(&str, &str); 1] = [("PROCESSOR__STATE_ROWS_PER_S", "20")];

pub async fn under_load(settings: &[(&str, &str)]) -> (World, Process, Load) {
    let world = World::start(&[]).await;
    let (processor, load) = (world.run("processor", settings), Load::start(&world.http));
    processor.readiness_becomes(200, "ok").await;
    commits_go_on(&world, &load).await;
    (world, processor, load)
}

pub async fn commits_go_on(world: &World, load: &Load) {
    load.runs(60).await;
    let sent = world.records_in(EVENTS);
    world.sql_becomes(&format!("select sum(next_offset) >= {sent} from partitions"), "t").await;
}

async fn owns(world: &World, processor: &Process, partitions: &str) {
    world
        .sql_becomes(&format!("select count(*) from partitions where owner like '%:{}'", processor.id()), partitions)
        .await;
}

async fn survives_being_killed(settings: &[(&str, &str)], journal_is_used: bool) {
    let (world, mut processor, load) = under_load(settings).await;
    let mut journal_rows = 0;
    for _ in 0..3 {
        processor.end(Signal::SIGKILL).await;
        journal_rows += world.sql("select count(*) from journal").await.parse::<u32>().unwrap();
        let cursor: i64 = world.sql("select sum(next_offset) from partitions").await.parse().unwrap();
        assert!(world.group_offset() <= cursor, "an offset was committed ahead of the database");
        processor = world.run("processor", settings);
        commits_go_on(&world, &load).await;
    }
    assert_eq!(journal_rows > 0, journal_is_used);
    world.equals_the_fold_of(&load.finish().await).await;
    let exercised =
        "select count(distinct kind), (select count(*) > 0 from track), bool_or(status = 'withdrawn') from violation";
    assert_eq!(world.sql(exercised).await, "3|t|t");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_processor_is_killed() {
    survives_being_killed(&BEHIND, true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_processor_that_writes_every_row_in_its_own_batch_is_killed() {
    survives_being_killed(&[("PROCESSOR__WRITE_THROUGH", "true")], false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_processor_joins_and_leaves() {
    let (world, first, load) = under_load(&BEHIND).await;
    let second = world.run("processor", &BEHIND);
    owns(&world, &second, "2").await;
    commits_go_on(&world, &load).await;
    assert!(second.end(Signal::SIGTERM).await.success());
    owns(&world, &first, "4").await;
    commits_go_on(&world, &load).await;
    world.equals_the_fold_of(&load.finish().await).await;

    assert!(first.end(Signal::SIGTERM).await.success());
    assert_eq!(world.group_offset(), world.records_in(EVENTS));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_freezes_inside_a_transaction_and_wakes_after_the_takeover() {
    let (world, frozen, load) = under_load(&[BEHIND[0], ("PROCESSOR__LANES", "2")]).await;
    // Both lanes stop at this lock, past the fence.
    let blocker = world.session().await;
    blocker.batch_execute("begin; lock table batch_commit").await.unwrap();
    world
        .sql_becomes("select count(*) from pg_locks where not granted and relation = 'batch_commit'::regclass", "2")
        .await;
    frozen.signal(Signal::SIGSTOP);
    blocker.batch_execute("commit").await.unwrap();

    let heir = world.run("processor", &BEHIND);
    owns(&world, &heir, "4").await;
    commits_go_on(&world, &load).await;
    frozen.signal(Signal::SIGCONT);
    owns(&world, &frozen, "2").await;
    commits_go_on(&world, &load).await;
    world.equals_the_fold_of(&load.finish().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgresql_crashes_and_comes_back() {
    let (mut world, processor, load) = under_load(&BEHIND).await;
    world.servers.stack.postgres.crash();
    processor.readiness_becomes(503, "PostgreSQL").await;
    world.api.readiness_becomes(503, "PostgreSQL").await;
    assert_eq!((processor.ops("/livez").await.0, world.http.get("11A00000/state").await.0), (200, 503));
    load.runs(100).await;

    world.servers.stack.postgres.resume().unwrap();
    processor.readiness_becomes(200, "ok").await;
    commits_go_on(&world, &load).await;
    world.equals_the_fold_of(&load.finish().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_pauses_the_work_and_dead_letters_nothing() {
    let (world, processor, load) = under_load(&BEHIND).await;
    let fill = "create function no_space() returns trigger language plpgsql as $$ begin raise disk_full; end $$;
                create trigger no_space before update on vehicle_state execute function no_space()";
    world.sql(fill).await;
    processor.says("53100").await;
    load.runs(30).await;
    world.sql("drop trigger no_space on vehicle_state").await;
    world.equals_the_fold_of(&load.finish().await).await;
    assert!(world.dead_letters().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_goes_away_and_comes_back() {
    let (mut world, _processor, load) = under_load(&BEHIND).await;
    world.servers.stack.kafka.stop();
    world.gateway.readiness_becomes(503, "").await;
    world.servers.stack.kafka.resume().unwrap();
    commits_go_on(&world, &load).await;
    world.equals_the_fold_of(&load.finish().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_group_is_rewound_to_the_earliest_offset() {
    let (world, processor, load) = under_load(&BEHIND).await;
    load.runs(300).await;
    let sent = load.finish().await;
    world.equals_the_fold_of(&sent).await;
    assert!(processor.end(Signal::SIGTERM).await.success());
    let tables = "vehicle_state track closed_period closed_spell closed_stint closed_slice violation violation_revision batch_commit";
    let digest = |table| format!("select md5(string_agg(t::text, '' order by t::text)) from {table} t;");
    let digests: String = tables.split(' ').map(digest).collect();
    let before = world.sql(&digests).await;

    world.rewind();
    let processor = world.run("processor", &BEHIND);
    let total = world.records_in(EVENTS);
    eventually("the replay end", async || (world.group_offset() == total).then_some(()).ok_or(processor.output()))
        .await;
    let (_, metrics) = processor.ops("/metrics").await;
    assert!(metrics.lines().any(|line| line.contains("replayed") && line.ends_with(&format!(" {total}"))), "{metrics}");
    world.corrected().await;
    assert_eq!(world.sql(&digests).await, before);

    // As if an earlier build had folded wrongly.
    assert!(processor.end(Signal::SIGTERM).await.success());
    let mistakes = "update closed_spell set driving_s = 1; delete from closed_period where kind = 'stop';
                    update violation set status = 'withdrawn' where kind = 'data_loss' and status = 'closed'";
    world.sql(mistakes).await;
    world.rewind();
    let _processor = world.run("processor", &BEHIND);
    world.equals_the_fold_of(&sent).await;
    let history =
        "select distinct cause, change from violation_revision where cause in ('person', 'replay') order by 1";
    assert_eq!(world.sql(history).await, "person|withdrawn\nreplay|raised");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_restored_from_an_older_copy_regains_its_events() {
    let (world, processor, load) = under_load(&BEHIND).await;
    let (postgres, copy) = (&world.stack.postgres, tempfile::NamedTempFile::new().unwrap());
    let client = |program: &str, arguments: &[&str]| {
        let mut command = std::process::Command::new(postgres.program(program));
        crate::process::finish(command.arg("--dbname").arg(postgres.url()).args(arguments).arg(copy.path())).unwrap();
    };
    client("pg_dump", &["--format=custom", "--file"]);
    commits_go_on(&world, &load).await;
    let sent = load.finish().await;
    world.caught_up().await;
    assert!(processor.end(Signal::SIGTERM).await.success());

    world.sql("drop schema public cascade; create schema public").await;
    client("pg_restore", &[]);
    let cursor: i64 = world.sql("select sum(next_offset) from partitions").await.parse().unwrap();
    assert!(cursor < world.group_offset());
    let _processor = world.run("processor", &BEHIND);
    world.equals_the_fold_of(&sent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_waits_for_a_lock_holds_up_no_other() {
    let (world, _processor, load) = under_load(&BEHIND).await;
    let blocker = world.session().await;
    blocker.batch_execute("begin; select from partition_owner where partition = 0 for update").await.unwrap();
    let others = "select sum(next_offset) from partitions where partition > 0";
    let before: i64 = world.sql(others).await.parse().unwrap();
    world.sql_becomes(&format!("select ({others}) > {before} + 2000"), "t").await;
    blocker.batch_execute("commit").await.unwrap();
    world.equals_the_fold_of(&load.finish().await).await;
}
