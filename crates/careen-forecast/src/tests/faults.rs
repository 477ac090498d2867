//! What the network does to one process of the simulation.

use fastrand::Rng;

use super::process::Lag;

pub(super) struct Faults {
    /// One request in so many is lost, and as many replies.
    pub(super) odds_of_loss: u8,
    /// In ticks. While one watch stalls, the others go on.
    longest_stall: usize,
    /// In ticks. Requests overtake each other.
    longest_latency: u32,
    /// For each watch: how many ticks it stays stalled.
    stalls: [usize; 4],
}

impl Faults {
    pub(super) fn random(rng: &mut Rng) -> Self {
        Self {
            odds_of_loss: [20, 6][rng.usize(..2)],
            // With a longer one a live process would lose its Lease, which the tests on a real server cover.
            longest_stall: [0, 8, 32][rng.usize(..3)],
            longest_latency: [0, 2, 6][rng.usize(..3)],
            stalls: [0; 4],
        }
    }

    pub(super) fn lag(&mut self, rng: &mut Rng) -> Lag {
        let [pods, nodes, leases, pdbs] = self.stalls.each_mut().map(|stall| {
            if *stall == 0 && rng.usize(..40) == 0 {
                *stall = rng.usize(..=self.longest_stall);
            } else {
                *stall = stall.saturating_sub(1);
            }
            if *stall > 0 {
                self.longest_stall
            } else {
                rng.usize(..3)
            }
        });
        Lag {
            pods,
            nodes,
            leases,
            pdbs,
        }
    }

    pub(super) fn latency(&self, rng: &mut Rng) -> u32 {
        rng.u32(..=self.longest_latency)
    }
}
