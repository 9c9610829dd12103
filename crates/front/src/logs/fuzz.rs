//! Fuzzes the lines of a followed log.

use jiff::Timestamp;

use super::resume_point::{ResumePoint, split_timestamp};

/// Each line of a log that is in order arrives once, wherever its slices end.
pub fn seam(data: &[u8]) {
    let lines = || data.split_inclusive(|byte| *byte == b'\n');
    let mut point = ResumePoint::default();
    for line in lines() {
        assert!(point.admit(line).is_none_or(|text| line.ends_with(text)));
        point.rewind();
    }

    let mut log: Vec<_> = lines().filter_map(|line| Some((split_timestamp(line)?.0, line))).collect();
    log.retain(|(time, _)| *time >= Timestamp::UNIX_EPOCH);
    log.sort_by_key(|(time, _)| *time);
    for step in [1, 3] {
        let mut point = ResumePoint::default();
        let mut sent = Vec::new();
        for end in (0..log.len()).step_by(step).chain([log.len()]) {
            let since = point.rewind().unwrap_or_default();
            sent.extend(
                log[..end].iter().filter(|(time, line)| *time >= since && point.admit(line).is_some()).copied(),
            );
        }
        assert!(sent == log && !point.gap);
    }
}
