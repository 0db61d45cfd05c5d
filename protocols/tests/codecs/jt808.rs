use wayfold_journey::{Driver, Event};
use wayfold_protocols::{Transcript, Unread};
use wayfold_simulator::wire::jt808::{body_of, framed, location, message, register};
use wayfold_simulator::wire::{Frame, Wire};

use crate::{T0, events, hear, in_hanoi, reasons};

const NUMBER: &str = "013000000007";
const WIRE: Wire = Wire::Jt808 { is_2019: false };
const OFFSET_S: i32 = 8 * 3600;

fn hear_frames<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> Transcript {
    hear("jt808", frames.into_iter().map(|frame| &frame.bytes))
}

fn answers(heard: &Transcript) -> Vec<Vec<u8>> {
    heard.answers.split(|&byte| byte == 0x7e).filter(|answer| !answer.is_empty()).map(body_of).collect()
}

/// Each makes a message of three parts.
fn backlog(first_second: i64) -> Vec<Event> {
    (0..70).map(|second| in_hanoi(first_second + second)).collect()
}

#[test]
fn a_part_is_answered_at_once_with_its_whole_records_told_and_its_bytes_kept() {
    let parts = WIRE.frames(NUMBER, &mut 0, &backlog(0));
    let heard = hear_frames(&parts[..1]);
    assert_eq!(
        (heard.fixes.len(), &heard.unread[..], answers(&heard)),
        (28, &[Unread::Part][..], vec![parts[0].ack.clone()])
    );
    assert_eq!(reasons(&heard), ["of a message in 3 parts, only [1] came"]);
}

/// Each once, in order.
fn distinct(heard: &Transcript) -> Vec<Event> {
    let mut events = events(heard, OFFSET_S);
    Event::sort_and_dedup(&mut events);
    events
}

#[test]
fn parts_may_come_in_any_order_and_twice() {
    let parts = WIRE.frames(NUMBER, &mut (u16::MAX - 1), &backlog(0));
    for order in [&[2, 1, 0][..], &[0, 0, 2, 1, 2], &[1, 0, 1, 2, 0]] {
        let heard = hear_frames(order.iter().map(|&place| &parts[place]));
        assert_eq!((distinct(&heard), reasons(&heard), answers(&heard).len()), (backlog(0), vec![], order.len()));
    }
    let with_others_between = [0, 9, 18]
        .into_iter()
        .zip(0..)
        .map(|(mut serial, place)| WIRE.frames(NUMBER, &mut serial, &backlog(0)).remove(place));
    assert_eq!(events(&hear_frames(&with_others_between.collect::<Vec<_>>()), OFFSET_S), backlog(0));
}

#[test]
fn parts_of_two_messages_are_never_joined() {
    let mut serial = 0;
    let [old, new] = [0, 1000].map(|first_second| WIRE.frames(NUMBER, &mut serial, &backlog(first_second)));
    let heard = hear_frames(old[2..].iter().chain(&new));
    assert_eq!(distinct(&heard), [&backlog(0)[57..], &backlog(1000)].concat());
    assert_eq!(reasons(&heard), ["of a message in 3 parts, only [3] came"]);
}

#[test]
fn a_message_that_goes_on_over_a_new_connection_lacks_only_the_fix_on_the_seam() {
    for seed in 0..200 {
        let mut vehicle = wayfold_simulator::Vehicle::new(seed, 7, T0, 10).with_wire(Some(WIRE));
        let bare = |event| Event { source: Default::default(), received_at: 0, ..event };
        let sent: Vec<_> =
            std::iter::repeat_with(|| vehicle.step()).flatten().take(100 + seed as usize).map(bare).collect();
        let parts = WIRE.frames(NUMBER, &mut 0, &sent);
        let (before, after) = parts.split_at(1 + seed as usize % (parts.len() - 1));
        let found = [before, after].map(|parts| distinct(&hear_frames(parts))).concat();
        assert!(
            found.len() + 1 >= sent.len() && found.iter().all(|event| sent.contains(event)),
            "seed {seed}: {:?}",
            found.iter().find(|event| !sent.contains(event))
        );
    }
}

#[test]
fn a_card_logs_its_driver_in_and_out() {
    let card = |second, id| Event { ts: T0 + second, driver: Driver::new(id).unwrap(), ..Event::default() };
    let cards = [card(0, "010123456789"), card(60, "-")];
    assert_eq!(events(&hear_frames(&WIRE.frames(NUMBER, &mut 0, &cards)), OFFSET_S), cards);
    let unread = hear_frames(&message(NUMBER, &mut 0, 0x0702, &[1, 0x26, 9, 1, 8, 0, 0, 2]));
    assert_eq!(
        (reasons(&unread), answers(&unread)),
        (vec!["the terminal could not read the card, and gives reason 2"], vec![vec![0, 1, 7, 2, 0]])
    );
}

#[test]
fn a_bad_item_of_a_batch_fails_no_other() {
    let (good, mut bad) = (location(&in_hanoi(0)), location(&in_hanoi(1)));
    bad[23] = 0x1a;
    let item = |body: &[u8]| [&[0, body.len() as u8], body].concat();
    let heard = hear_frames(&message(
        NUMBER,
        &mut 0,
        0x0704,
        &[vec![0, 3, 1], item(&bad), item(&good[..9]), item(&good)].concat(),
    ));
    assert_eq!(reasons(&heard), ["its time 261a01090204 is not decimal", "the record is cut short"]);
    assert_eq!((events(&heard, OFFSET_S), &heard.rejected[0].1, answers(&heard).len()), (vec![in_hanoi(0)], &bad, 1));
}

#[test]
fn each_kind_of_message_gets_its_own_answer() {
    let mut serial = 0;
    let mut frames = vec![register(NUMBER, &mut serial)];
    frames.extend([0x0002, 0x0801, 0x0001].into_iter().flat_map(|id| message(NUMBER, &mut serial, id, &[])));
    let encrypted = framed(&[2, 0, 4, 1, 1, 0x30, 0, 0, 0, 7, 0, 5, 0xaa]);
    frames.push(Frame { bytes: encrypted, ack: Vec::new() });
    let heard = hear_frames(&frames);
    assert_eq!(answers(&heard), [&b"\0\x01\0CODE"[..], &[0, 2, 0, 2, 0], &[0, 3, 8, 1, 3], &[0, 5, 2, 0, 0]]);
    assert_eq!(
        (&heard.unread[..], reasons(&heard)),
        (&[0x0801, 1].map(Unread::UnknownType)[..], vec!["the message is encrypted"])
    );
}
