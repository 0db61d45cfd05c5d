//! An event's source, which names whose clock and whose entry of the registry it went by.

use wayfold_journey::Source;

use crate::Protocol;

/// Written like `http provider=VN01 device=8647`. No id holds a space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin<'a> {
    pub protocol: &'a str,
    pub provider: Option<&'a str>,
    /// Its key in the registry.
    pub device: Option<&'a str>,
}

impl<'a> Origin<'a> {
    pub fn of(source: &'a str) -> Self {
        let (rest, device) = source.split_once(" device=").map_or((source, None), |(rest, id)| (rest, Some(id)));
        let (protocol, provider) = rest.split_once(" provider=").map_or((rest, None), |(rest, id)| (rest, Some(id)));
        Self { protocol, provider, device }
    }

    pub fn source(self) -> Source {
        let named = |label, id: Option<&'a str>| id.map_or(["", ""], |id| [label, id]).concat();
        let text = [self.protocol, &named(" provider=", self.provider), &named(" device=", self.device)].concat();
        Source::new(&text).expect("it is made of valid ids")
    }

    pub fn usual_offset_s(self) -> i32 {
        Protocol::named(self.protocol).map_or(0, |protocol| protocol.usual_offset_s)
    }
}
