//! Samples, their percentiles, and the order in which contenders take turns.

use std::time::Duration;

use serde::Serialize;

#[derive(Debug, Clone, Default)]
pub struct Samples(Vec<f64>);

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Summary {
    pub samples: usize,
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

impl Samples {
    pub fn push(&mut self, value: f64) {
        self.0.push(value);
    }

    pub fn extend(&mut self, values: impl IntoIterator<Item = f64>) {
        self.0.extend(values);
    }

    /// By nearest rank, so that each percentile is a value that was seen. With no samples they are NaN.
    pub fn summary(&self) -> Summary {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let at = |percent: usize| {
            let rank = (sorted.len() * percent).div_ceil(100);
            sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
        };
        Summary { samples: sorted.len(), p50: at(50), p95: at(95), p99: at(99) }
    }
}

/// The contenders' numbers, each once a round. Each round starts one further on, so that none always goes first.
pub fn interleaved(contenders: usize, rounds: u32) -> impl Iterator<Item = usize> {
    (0..rounds as usize).flat_map(move |round| (0..contenders).map(move |place| (round + place) % contenders))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn percentiles(values: impl IntoIterator<Item = u32>) -> String {
        let Summary { p50, p95, p99, .. } = Samples(values.into_iter().map(f64::from).collect()).summary();
        format!("{p50} {p95} {p99}")
    }

    #[test]
    fn percentiles_are_values_that_were_seen() {
        assert_eq!(percentiles((1..=200).rev()), "100 190 198");
        assert_eq!(percentiles([9, 1, 5]), "5 9 9");
        assert_eq!(percentiles([7]), "7 7 7");
        assert_eq!(percentiles([]), "NaN NaN NaN");
    }

    #[test]
    fn two_stalls_in_a_hundred_show_at_p99() {
        assert_eq!(percentiles([1; 98].into_iter().chain([40, 40])), "1 1 40");
    }

    #[test]
    fn every_contender_gets_to_go_first() {
        assert_eq!(interleaved(3, 3).collect::<Vec<_>>(), [0, 1, 2, 1, 2, 0, 2, 0, 1]);
    }
}
