//! The planner against the model: tables for its rules, and seeded random runs for its promises.

mod capacity;
mod completion;
mod dump;
mod fates;
mod golden;
mod mishaps;
mod nodes;
mod parsers;
mod process;
mod promises;
mod rules;
mod surges;
mod transcript;
mod faults;
mod workloads;
mod world;
