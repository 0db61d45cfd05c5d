//! Lets the fault drill show that it can fail. Without the feature `sabotage` no guard can be off, and with it only
//! in a program that calls `switch_off`, which `wayfold` does not.

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guard {
    Fence,
    DuplicateCheck,
    AckAfterKafka,
}

static OFF: std::sync::OnceLock<Guard> = std::sync::OnceLock::new();

impl Guard {
    #[inline]
    pub fn is_off(self) -> bool {
        cfg!(feature = "sabotage") && OFF.get() == Some(&self)
    }

    #[cfg(feature = "sabotage")]
    pub fn switch_off(self) {
        OFF.get_or_init(|| self);
    }
}
