//! Times candidates against each other, and decides whether one is clearly better than the default.
//!
//! Candidates take turns, and each is compared with the default's time in the same round, so that a
//! change in the machine's speed falls on all alike. The best of many is lucky as well as fast, so the
//! winner must then win a second race, against the default alone.

use std::time::{Duration, Instant};

/// Rounds in which all candidates run, and rounds of the second race. Both are odd, for the median.
const ROUNDS: [usize; 2] = [7, 15];
/// A turn repeats a call for about this long, far above the clock's resolution.
const TURN: Duration = Duration::from_millis(1);
/// The most of the default's time that a winner may take. A smaller gain on one shape, with its
/// operands in cache, says little about the rest of its class. Chosen by that argument, not by a sweep.
const MARGIN: f64 = 0.93;

/// Runs a candidate, by its number, once. Number 0 is the default.
pub(super) type Run<'a> = &'a mut dyn FnMut(usize);

/// The end of a race.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Verdict {
    pub winner: usize,
    /// The seconds that a call takes by the default, and by the winner.
    pub seconds: [f64; 2],
}

/// Races candidates whose times count with these `weights`.
pub(super) fn race(weights: &[f64], run: Run) -> Verdict {
    let mut time = |candidate, calls: usize| {
        // The first call brings the candidate's code and scratch space into the caches.
        run(candidate);
        let start = Instant::now();
        (0..calls).for_each(|_| run(candidate));
        start.elapsed().as_secs_f64() / calls as f64
    };
    let calls = (TURN.as_secs_f64() / time(0, 1).max(1e-8)).ceil() as usize;
    judge(weights, &mut |candidate| time(candidate, calls))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn judge(weights: &[f64], time: &mut dyn FnMut(usize) -> f64) -> Verdict {
    let mut heat = |entrants: &[usize], rounds: usize| {
        let mut times = vec![Vec::new(); entrants.len()];
        for round in 0..rounds {
            // Each round starts with another entrant, so that none always follows the same one.
            for place in (0..entrants.len()).map(|place| (place + round) % entrants.len()) {
                times[place].push(time(entrants[place]));
            }
        }
        let ratio = |own: &Vec<f64>| median(own.iter().zip(&times[0]).map(|(own, default)| own / default).collect());
        let scored = entrants.iter().zip(times.iter().map(ratio)).map(|(&entrant, ratio)| (entrant, ratio));
        let score = |&(entrant, ratio): &(usize, f64)| ratio * weights[entrant];
        let best =
            scored.filter(|entry| score(entry) < MARGIN * weights[0]).min_by(|a, b| score(a).total_cmp(&score(b)));
        let ((winner, ratio), default) = (best.unwrap_or((0, 1.0)), median(times.swap_remove(0)));
        Verdict { winner, seconds: [default, default * ratio] }
    };
    match heat(&(0..weights.len()).collect::<Vec<_>>(), ROUNDS[0]) {
        kept @ Verdict { winner: 0, .. } => kept,
        Verdict { winner, .. } => heat(&[0, winner], ROUNDS[1]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_margin_switches() {
        assert_eq!(judge(&[1.0; 3], &mut |candidate| [1.0, 0.96, 2.0][candidate]).winner, 0);
        let verdict = judge(&[1.0; 3], &mut |candidate| [2.0, 1.5, 1.0][candidate]);
        assert_eq!(verdict, Verdict { winner: 2, seconds: [2.0, 1.0] });
    }

    #[test]
    fn a_lucky_first_race_does_not_switch() {
        let mut turns = 0;
        let mut time = |candidate| {
            turns += 1;
            if candidate == 1 && turns <= 2 * ROUNDS[0] { 0.5 } else { 1.0 }
        };
        assert_eq!(judge(&[1.0; 2], &mut time).winner, 0);
    }

    #[test]
    fn a_machine_that_speeds_up_favours_nobody() {
        let mut seconds = 1.0;
        let mut time = |_| {
            seconds *= 0.98;
            seconds
        };
        assert_eq!(judge(&[1.0; 4], &mut time).winner, 0);
    }

    #[test]
    fn a_frugal_candidate_may_be_a_little_slower() {
        assert_eq!(judge(&[1.0, 0.8], &mut |candidate| [1.0, 1.1][candidate]).winner, 1);
        assert_eq!(judge(&[1.0, 0.8], &mut |candidate| [1.0, 1.3][candidate]).winner, 0);
    }
}
