//! Which of two lists' items are the same trip or violation. No I/O.

use std::collections::VecDeque;

use wayfold_input::results::Item;

#[derive(Debug, PartialEq, Eq)]
pub enum Pair {
    Same(Item, Item),
    /// They overlap, and differ by more than the tolerance.
    Changed(Item, Item),
    OnlyOurs(Item),
    OnlyTheirs(Item),
}

impl Pair {
    pub const NAMES: [&str; 4] = ["same", "changed", "only_ours", "only_theirs"];

    /// Its place in [`Self::NAMES`], and the two sides.
    pub fn parts(&self) -> (usize, [Option<&Item>; 2]) {
        match self {
            Self::Same(ours, theirs) => (0, [Some(ours), Some(theirs)]),
            Self::Changed(ours, theirs) => (1, [Some(ours), Some(theirs)]),
            Self::OnlyOurs(ours) => (2, [Some(ours), None]),
            Self::OnlyTheirs(theirs) => (3, [None, Some(theirs)]),
        }
    }
}

fn both<T>(ours: Option<T>, theirs: Option<T>, agree: impl FnOnce(T, T) -> bool) -> bool {
    ours.zip(theirs).is_none_or(|(ours, theirs)| agree(ours, theirs))
}

fn agree(ours: &Item, theirs: &Item, tolerance_s: i64) -> bool {
    let is_near = |ours: i64, theirs: i64| (ours - theirs).abs() <= tolerance_s;
    is_near(ours.start, theirs.start)
        && is_near(ours.end, theirs.end)
        && both(ours.driving_s, theirs.driving_s, is_near)
        && both(ours.driver.as_ref(), theirs.driver.as_ref(), |ours, theirs| ours == theirs)
        && both(ours.verdict.as_ref(), theirs.verdict.as_ref(), |ours, theirs| ours == theirs)
}

/// Each item is in one pair. Those that agree are paired first, so that a stray one takes nobody's partner.
pub fn pair(mut sides: [Vec<Item>; 2], tolerance_s: i64) -> Vec<Pair> {
    sides.iter_mut().for_each(|items| items.sort_by_key(|item| (item.start, item.end)));
    let [ours, mut theirs] = sides.map(VecDeque::from);
    let mut partner = |item: &Item, fits: &dyn Fn(&Item) -> bool| {
        let place = theirs.iter().position(|other| other.kind == item.kind && fits(other))?;
        theirs.remove(place)
    };
    let (mut pairs, mut unpaired) = (Vec::new(), Vec::new());
    for item in ours {
        match partner(&item, &|other| agree(&item, other, tolerance_s)) {
            Some(other) => pairs.push(Pair::Same(item, other)),
            None => unpaired.push(item),
        }
    }
    for item in unpaired {
        pairs.push(match partner(&item, &|other| other.start < item.end && item.start < other.end) {
            Some(other) => Pair::Changed(item, other),
            None => Pair::OnlyOurs(item),
        });
    }
    pairs.extend(theirs.into_iter().map(Pair::OnlyTheirs));
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trip(start: i64, end: i64) -> Item {
        Item { kind: "trip", start, end, ..Item::default() }
    }

    fn names(ours: &[Item], theirs: &[Item]) -> Vec<&'static str> {
        pair([ours.to_vec(), theirs.to_vec()], 10).iter().map(|pair| Pair::NAMES[pair.parts().0]).collect()
    }

    #[test]
    fn the_tolerance_holds_to_the_second_for_each_value_that_both_give() {
        let driven = |driving_s| Item { driving_s: Some(driving_s), ..trip(100, 200) };
        assert_eq!(names(&[driven(50)], &[trip(90, 210)]), ["same"]);
        assert_eq!(names(&[driven(50)], &[driven(60)]), ["same"]);
        for theirs in [trip(89, 200), trip(100, 211), driven(61)] {
            assert_eq!(names(&[driven(50)], &[theirs]), ["changed"]);
        }
    }

    #[test]
    fn no_item_serves_twice_or_for_another_kind() {
        assert_eq!(names(&[trip(0, 99)], &[trip(0, 99), trip(0, 99)]), ["same", "only_theirs"]);
        assert_eq!(names(&[trip(0, 105), trip(105, 200)], &[trip(100, 200)]), ["same", "only_ours"]);
        assert_eq!(names(&[trip(0, 99)], &[Item { kind: "speeding", ..trip(0, 99) }]), ["only_ours", "only_theirs"]);
    }
}
