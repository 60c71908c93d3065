//! Each channel's last event, kept a while for those who come late.

use std::{fmt, str::FromStr};

use hashlink::LinkedHashMap;
use tokio_tungstenite::tungstenite::Utf8Bytes;

use crate::{
    base::clock::{Millis, SKEW},
    ops::metrics::METRICS,
    protocol::{app::AppId, channel::Channel},
};

pub type AppChannel = (AppId, Channel);

const LIFETIME: Millis = 120_000;
const MAX_CHANNELS: usize = 100_000;
/// For frames larger than any hint's, so that no flood of them can push out a hint.
const MAX_BYTES: usize = 32 << 20;
const HINT_BYTES: usize = 256;

/// How far a long poll has got on a channel, in terms that every gateway can compare.
///
/// Any program may publish a hint, so hints carry no id. Gateways agree on how many a channel has had
/// unless one started or forgot meanwhile, and agree on when the last came to within their clocks' skew.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    hints: u64,
    at: Millis,
}

impl Cursor {
    /// Where a client at `seen` gets to, if this is news to it.
    pub fn news_since(self, seen: Self) -> Option<Self> {
        (self.hints > seen.hints || self.at > seen.at.saturating_add(SKEW))
            .then_some(Self { hints: self.hints, at: self.at.max(seen.at) })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}", self.hints, self.at)
    }
}

impl FromStr for Cursor {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (hints, at) = text.split_once('-').unwrap_or((text, ""));
        Ok(Self { hints: hints.parse()?, at: at.parse()? })
    }
}

#[derive(Default)]
pub struct LastEvent {
    /// Only on a cache channel.
    pub frame: Option<Utf8Bytes>,
    pub cursor: Cursor,
    until: Millis,
}

impl LastEvent {
    fn bytes(&self) -> usize {
        self.frame.as_ref().map(|frame| frame.len()).filter(|bytes| *bytes > HINT_BYTES).unwrap_or(0)
    }
}

/// The oldest first.
#[derive(Default)]
pub struct Recent {
    channels: LinkedHashMap<AppChannel, LastEvent>,
    bytes: usize,
}

impl Recent {
    pub fn get(&self, app_channel: &AppChannel) -> Option<&LastEvent> {
        self.channels.get(app_channel)
    }

    pub fn remember(&mut self, app_channel: AppChannel, frame: Option<Utf8Bytes>, is_hint: bool, now: Millis) {
        let last = match self.channels.to_back(&app_channel) {
            Some(last) => last,
            None => self.channels.entry(app_channel).or_insert_with(LastEvent::default),
        };
        self.bytes -= last.bytes();
        let cursor = if is_hint { Cursor { hints: last.cursor.hints + 1, at: now } } else { last.cursor };
        *last = LastEvent { frame, cursor, until: now + LIFETIME };
        if self.bytes + last.bytes() > MAX_BYTES {
            last.frame = None;
        }
        self.bytes += last.bytes();
        self.forget_old(now);
    }

    /// Returns when there will be more to forget.
    pub fn forget_old(&mut self, now: Millis) -> Option<Millis> {
        while let Some((_, oldest)) = self.channels.front()
            && (oldest.until <= now || self.channels.len() > MAX_CHANNELS)
        {
            self.bytes -= oldest.bytes();
            self.channels.pop_front();
        }
        if self.channels.is_empty() {
            *self = Self::default();
        }
        METRICS.remembered_events.set(self.channels.len() as i64);
        self.channels.front().map(|(_, oldest)| oldest.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_use_channels_are_bounded_and_then_forgotten() {
        let mut recent = Recent::default();
        for index in 0..MAX_CHANNELS + 10 {
            recent.remember((AppId::OWN, format!("cache-{index}").try_into().unwrap()), Some("frame".into()), true, 0);
        }
        assert_eq!(recent.channels.len(), MAX_CHANNELS);
        let is_kept = |name: &str| recent.get(&(AppId::OWN, name.to_owned().try_into().unwrap())).is_some();
        assert_eq!(["cache-9", "cache-10"].map(is_kept), [false, true]);
        assert_eq!(recent.forget_old(LIFETIME - 1), Some(LIFETIME));
        assert_eq!(recent.forget_old(LIFETIME), None);
        assert!(recent.channels.is_empty());
    }

    #[test]
    fn large_events_are_bounded_and_push_out_no_hint() {
        let app_channel = |name: String| (AppId::OWN, name.try_into().unwrap());
        let (mut recent, large) = (Recent::default(), Utf8Bytes::from("x".repeat(10_000)));
        recent.remember(app_channel("cache-early".into()), Some("hint".into()), true, 0);
        (0..4000)
            .for_each(|index| recent.remember(app_channel(format!("cache-{index}")), Some(large.clone()), false, 0));
        recent.remember(app_channel("cache-late".into()), Some("hint".into()), true, 0);
        assert!((MAX_BYTES - 10_000..=MAX_BYTES).contains(&recent.bytes));
        let is_kept = |name: &str| recent.get(&app_channel(name.into())).unwrap().frame.is_some();
        assert_eq!(["cache-early", "cache-0", "cache-3999", "cache-late"].map(is_kept), [true, true, false, true]);
    }

    #[test]
    fn a_client_that_hops_between_gateways_soon_has_no_more_news() {
        crate::checks::support::for_each_seed(1000, |random| {
            let gateways = [(); 3].map(|()| Cursor { hints: random.u64(1..5), at: random.u64(1..5000) });
            let (mut seen, mut news) = (Cursor::default(), 0);
            for _ in 0..100 {
                if let Some(next) = gateways[random.usize(..3)].news_since(seen) {
                    (seen, news) = (next, news + 1);
                }
            }
            assert!((1..=6).contains(&news));
        });
    }
}
