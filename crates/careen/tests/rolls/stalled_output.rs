//! A reader that takes no output holds up neither a run nor its signals.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    process::Command,
};

use careen_kube::{Resource, Selectors};
use rustix::{
    io::{ioctl_fionbio, ioctl_fionread},
    process::Signal,
};
use serde_json::{Value, json};

use crate::harness::{CAREEN, Pool, Running, eventually};

const PAGE: usize = 4096;

/// It is full of empty lines, so the next write blocks.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[b'\n'; PAGE]).is_ok() {}
    ioctl_fionbio(&writer, false).unwrap();
    (reader, writer)
}

async fn read_to_end(reader: PipeReader) -> String {
    let text = tokio::task::spawn_blocking(|| io::read_to_string(reader))
        .await
        .unwrap()
        .unwrap();
    text.trim_start().to_owned()
}

fn careen(pool: &Pool, line: &str, last: Option<&str>) -> Command {
    let mut command = pool.command(CAREEN);
    command.args(pool.words(line)).args(last);
    command
}

async fn until_the_roll_is_over(pool: &Pool, nodes: usize) {
    pool.until_acted(nodes).await;
    eventually("its Leases are gone", async || {
        pool.client
            .list::<Value>(&pool.here(Resource::LEASES), &Selectors::default())
            .await
            .unwrap()
            .is_empty()
    })
    .await;
    pool.assert_as_new().await;
}

/// Signals that come together count as one, so it sends them until they take effect.
async fn interrupt_until_it_ends(mut process: Running) {
    eventually("it has ended", async || {
        process.signal(Signal::INT);
        process.has_ended()
    })
    .await;
    process.finish().await.exits(1);
}

#[tokio::test]
async fn a_roll_ends_behind_a_pager_which_later_gets_the_result_and_a_count_of_dropped_lines() {
    const LINES: usize = 8000;
    let pool = Pool::new("pager", "a").await;
    let action = format!("seq -f 'line %01000g' {LINES}; {}", Pool::NOTE);
    let (reader, writer) = full_pipe();
    let both = [writer.try_clone().unwrap(), writer].map(Some);
    let roll = Running::start_piped(careen(&pool, "roll N0 --yes --exec", Some(&action)), both);
    until_the_roll_is_over(&pool, 1).await;

    let text = read_to_end(reader).await;
    roll.finish().await.exits(0);
    let shown = text
        .lines()
        .filter(|line| line.starts_with("pager-n0 | line"))
        .count();
    let count_in = |line: &str| {
        line.strip_prefix("warning: dropped ")?
            .split(' ')
            .next()?
            .parse::<usize>()
            .ok()
    };
    let dropped: usize = text.lines().filter_map(count_in).sum();
    assert!(dropped > 0);
    assert_eq!(shown + dropped, LINES);
    let last_lines = Vec::from_iter(text.lines().rev().take(2));
    assert!(
        last_lines[1] == "pager-n0: done" && last_lines[0].ends_with("1 of 1 node done."),
        "{last_lines:?}"
    );
}

#[tokio::test]
async fn an_action_that_prints_without_end_times_out_while_nobody_reads_standard_error() {
    let pool = Pool::new("chatty", "a").await;
    let (_reader, writer) = full_pipe();
    let command = careen(
        &pool,
        "roll N0 --yes -o json --exec-timeout 2s --exec yes",
        None,
    );
    let rolled = Running::start_piped(command, [None, Some(writer)])
        .finish()
        .await;
    assert_eq!(
        rolled.exits(1).says("it timed out after 2s").results(),
        ["failed"]
    );
}

#[tokio::test]
async fn a_drain_goes_on_while_nobody_reads_standard_output_and_loses_no_line() {
    let pool = Pool::new("unread", "a").await;
    pool.add_pod("bare", json!({})).await;
    let (reader, writer) = full_pipe();
    let mut drain = Running::start_piped(
        careen(&pool, "drain N0 --force", None),
        [Some(writer), None],
    );
    drain.says("warning: evicting unread/bare").await;
    eventually("the pod is gone", async || pool.pods().await.is_empty()).await;

    let lines = "node/unread-n0 cordoned\nevicting pod unread/bare\npod/bare evicted\nnode/unread-n0 drained\n";
    assert_eq!(read_to_end(reader).await, lines);
    drain.finish().await.exits(0);
}

#[tokio::test]
async fn a_roll_goes_on_while_its_terminal_is_stopped_with_ctrl_s() {
    const TYPE_AND_RUN: &str = r#"
        after() { until [ -e "$1" ] || [ ! -d "$HOME" ]; do sleep 0.05; done; }
        { after acted; printf '\023'; touch go; after resume; printf '\021'; } |
            script -qec '"$CAREEN" roll --yes ctrls-n0 ctrls-n1 --exec "$ACTION"' /dev/null"#;
    let pool = Pool::new("ctrls", "aa").await;
    let mut command = pool.command("sh");
    command.args(["-c", TYPE_AND_RUN]).envs([
        ("CAREEN", CAREEN),
        ("ACTION", Pool::HOLD),
        ("TERM", "xterm"),
    ]);
    let terminal = Running::start(&mut command);
    until_the_roll_is_over(&pool, 2).await;
    pool.touch("resume");
    terminal.finish().await.exits(0).says("2 of 2 nodes done");
}

#[tokio::test]
async fn a_second_interrupt_ends_a_roll_that_can_write_nothing() {
    let pool = Pool::new("mute", "a").await;
    let (_reader, writer) = full_pipe();
    let both = [writer.try_clone().unwrap(), writer].map(Some);
    let roll = Running::start_piped(
        careen(&pool, "roll N0 --yes --exec", Some(Pool::HOLD)),
        both,
    );
    pool.until_acted(1).await;
    interrupt_until_it_ends(roll).await;
}

#[tokio::test]
async fn a_second_interrupt_ends_a_snapshot_that_is_stuck_in_a_write() {
    // Enough nodes for more than a page.
    let pool = Pool::new("stuckwrite", &"a".repeat(12)).await;
    let (mut reader, writer) = full_pipe();
    reader.read_exact(&mut [0; PAGE]).unwrap();
    let waiting = ioctl_fionread(&reader).unwrap();
    let snapshot = Running::start_piped(careen(&pool, "snapshot -", None), [Some(writer), None]);
    eventually("it has begun to write", async || {
        ioctl_fionread(&reader).unwrap() > waiting
    })
    .await;
    interrupt_until_it_ends(snapshot).await;
}

#[tokio::test]
async fn the_operator_does_not_wait_for_a_reader_of_its_log() {
    let mut command = Command::new(CAREEN);
    command
        .env_clear()
        .args(["operator", "--kubeconfig", "/nonexistent"]);
    let logged = Running::start(&mut command).finish().await.exits(1);
    assert_eq!(
        serde_json::from_str::<Value>(&logged.stderr).unwrap()["level"],
        "ERROR"
    );

    let (_reader, writer) = full_pipe();
    Running::start_piped(command, [None, Some(writer)])
        .finish()
        .await
        .exits(1);
}
