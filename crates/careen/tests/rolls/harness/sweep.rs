//! Which writes a crash sweep kills careen after.

/// With `CAREEN_SWEEP=all` a sweep tries every write, and otherwise this many.
pub(crate) const SAMPLES: usize = 10;

pub(crate) fn is_exhaustive() -> bool {
    std::env::var_os("CAREEN_SWEEP").is_some_and(|value| value == "all")
}

/// Counting from 1, in order.
pub(crate) fn points(writes: usize, seed: u64) -> Vec<usize> {
    let mut points = fastrand::Rng::with_seed(seed)
        .choose_multiple(1..=writes, if is_exhaustive() { writes } else { SAMPLES });
    points.sort();
    points
}
