//! Fuzzes the lines of a followed log.

use jiff::Timestamp;

use super::seam::{Seam, split_timestamp};

/// Each line of a log that is in order arrives once, wherever its slices end.
pub fn seam(data: &[u8]) {
    let lines = || data.split_inclusive(|byte| *byte == b'\n');
    let mut seam = Seam::default();
    for line in lines() {
        assert!(seam.admit(line).is_none_or(|text| line.ends_with(text)));
        seam.rewind();
    }

    let mut log: Vec<_> = lines().filter_map(|line| Some((split_timestamp(line)?.0, line))).collect();
    log.retain(|(time, _)| *time >= Timestamp::UNIX_EPOCH);
    log.sort_by_key(|(time, _)| *time);
    for step in [1, 3] {
        let (mut seam, mut sent) = (Seam::default(), Vec::new());
        for end in (0..log.len()).step_by(step).chain([log.len()]) {
            let since = seam.rewind().unwrap_or_default();
            sent.extend(log[..end].iter().filter(|(time, line)| *time >= since && seam.admit(line).is_some()).copied());
        }
        assert!(sent == log && !seam.gap);
    }
}
