//! Where one slice of a log meets the next. `sinceTime` has only whole seconds, so a slice starts with lines that
//! the client has. They are skipped up to the very line that it saw last, which holds even where lines share a
//! timestamp, or where stdout and stderr put timestamps out of order.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};

/// How far out of order a line may be and still be found.
const DISORDER: SignedDuration = SignedDuration::from_millis(100);

#[derive(Default)]
pub(super) struct ResumePoint {
    /// The time and digest of the last line sent.
    last: Option<(Timestamp, u64)>,
    /// How often each line with that same time has been sent.
    copies: HashMap<u64, usize>,
    newest: Timestamp,
    /// Copies of the last line that this slice has yet to repeat.
    to_skip: usize,
    /// A slice did not start where the last one ended, so lines between them may be gone.
    pub gap: bool,
}

impl ResumePoint {
    /// Prepares for a new slice, and gives its `sinceTime` if any line has been sent.
    pub(super) fn rewind(&mut self) -> Option<Timestamp> {
        let (time, digest) = self.last?;
        self.to_skip = self.copies.get(&digest).copied().unwrap_or(1);
        Timestamp::from_second(time.checked_sub(DISORDER).ok()?.as_second()).ok()
    }

    /// The line without its timestamp, unless the client has it.
    pub(super) fn admit<'a>(&mut self, line: &'a [u8]) -> Option<&'a [u8]> {
        // The kubelet's own complaints have no timestamp.
        let Some((time, text)) = split_timestamp(line) else { return Some(line) };
        let mut hasher = DefaultHasher::new();
        line.hash(&mut hasher);
        let digest = hasher.finish();
        // A newer line than any sent means that the last one has been rotated away.
        if self.to_skip > 0 && time <= self.newest {
            self.to_skip -= usize::from(self.last == Some((time, digest)));
            return None;
        }
        self.gap |= self.to_skip > 0;
        if self.last.is_some_and(|(last, _)| last != time) {
            self.copies.clear();
        }
        *self.copies.entry(digest).or_default() += 1;
        self.last = Some((time, digest));
        self.newest = self.newest.max(time);
        self.to_skip = 0;
        Some(text)
    }
}

pub(super) fn split_timestamp(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let space = line.iter().take(40).position(|byte| *byte == b' ')?;
    Some((str::from_utf8(&line[..space]).ok()?.parse().ok()?, &line[space + 1..]))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn line(millis: i64, text: impl std::fmt::Display) -> (Timestamp, String) {
        let time = Timestamp::from_millisecond(1_700_000_000_000 + millis).unwrap();
        (time, format!("{time:.9} {text}\n"))
    }

    /// What a client is sent when each slice has the log up to the next of `cuts`.
    fn stitched(log: &[(Timestamp, String)], cuts: &[usize]) -> Vec<String> {
        let mut point = ResumePoint::default();
        let mut sent = Vec::new();
        for cut in cuts.iter().map(|cut| log.len().min(*cut)).chain([log.len()]) {
            let since = point.rewind().unwrap_or_default();
            let slice = log[..cut].iter().filter(|(time, _)| *time >= since);
            sent.extend(slice.filter(|(_, line)| point.admit(line.as_bytes()).is_some()).map(|(_, line)| line.clone()));
        }
        sent
    }

    #[test]
    fn a_rotated_log_goes_on_from_its_first_newer_line() {
        let mut point = ResumePoint::default();
        point.admit(line(0, "gone").1.as_bytes());
        point.rewind();
        assert_eq!(point.admit(line(1, "new").1.as_bytes()), Some(&b"new\n"[..]));
        assert!(point.gap, "the user must hear that lines may be missing");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn identical_lines_at_identical_times_all_arrive_once(steps in vec((0..3_i64, 0..2), 0..30), cuts in vec(0..30_usize, 0..8)) {
            let mut now = 0;
            let log: Vec<_> = steps.iter().map(|(step, text)| { now += step / 2 * 400; line(now, text) }).collect();
            prop_assert_eq!(stitched(&log, &cuts), log.iter().map(|(_, line)| line.clone()).collect::<Vec<_>>());
        }

        #[test]
        fn lines_slightly_out_of_order_all_arrive_once(jitters in vec(0..100_i64, 0..60), cuts in vec(0..60_usize, 0..8)) {
            let log: Vec<_> = (0..).zip(jitters).map(|(index, jitter)| line(index * 40 - jitter, index)).collect();
            prop_assert_eq!(stitched(&log, &cuts), log.iter().map(|(_, line)| line.clone()).collect::<Vec<_>>());
        }
    }
}
