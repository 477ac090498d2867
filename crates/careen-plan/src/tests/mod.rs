//! The planner against the model: tables for its rules, and seeded random runs for its promises.

mod fates;
mod mishaps;
mod parsers;
mod process;
mod promises;
mod rules;
mod weather;
mod world;
