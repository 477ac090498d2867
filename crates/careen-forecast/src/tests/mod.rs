//! The planner against the model: tables for its rules, seeded random runs for its promises, and
//! golden outputs.

mod capacity;
mod check;
mod cloud;
mod completion;
mod dispositions;
mod faults;
mod golden;
mod guard;
mod lookahead;
mod nodes;
mod order;
mod parsers;
mod process;
mod promises;
mod replacement;
mod rules;
mod single_faults;
mod surges;
mod transcript;
mod workloads;
mod world;
