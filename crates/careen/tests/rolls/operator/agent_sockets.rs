//! The node agent sees the files in its sentinel's folder, and reaches none of the sockets there.

use std::{
    fs,
    os::unix::net::{UnixDatagram, UnixListener},
};

use crate::harness::{CAREEN, Pool, Running, eventually, on_path, or_skip};

/// Tries each way to reach the test's two sockets, and writes the outcomes into the file `outcomes`.
const CLIENT: &str = r#"
use Socket;
my ($stream, $datagram) = map { pack_sockaddr_un($_) } "stream.sock", "datagram.sock";
open(my $out, ">", "outcomes.new") or die;
sub note { print $out ($_[0] ? "reached" : $!{EACCES} ? "denied" : $!), "\n" }
note(socket(ONE, AF_UNIX, SOCK_STREAM, 0) && connect(ONE, $stream));
note(socket(TWO, AF_UNIX, SOCK_DGRAM, 0) && connect(TWO, $datagram));
for my $type (SOCK_DGRAM, SOCK_RAW) {
    my ($near, $far);
    note(socketpair($near, $far, AF_UNIX, $type, 0) && connect($near, $datagram));
}
close($out);
rename("outcomes.new", "outcomes") or die;
"#;

#[tokio::test]
async fn neither_the_agent_nor_its_command_reaches_a_unix_socket() {
    let Some(perl) = or_skip("perl", on_path("perl")) else {
        return;
    };
    let pool = Pool::new("agent-sockets", "a").await;
    let _stream = UnixListener::bind(pool.path("stream.sock")).unwrap();
    let _datagram = UnixDatagram::bind(pool.path("datagram.sock")).unwrap();
    pool.write("client.pl", CLIENT);
    Running::start(pool.command(perl).arg("client.pl"))
        .finish()
        .await
        .exits(0);
    assert_eq!(pool.lines("outcomes"), ["reached"; 4]);
    pool.remove("outcomes");

    pool.write("check", "perl client.pl && test -e reboot-required");
    let mut command = pool.command(CAREEN);
    command
        .args(pool.words("operator agent --node N0 --period 1s"))
        .args(["--sentinel-command", "sh check"]);
    let mut agent = Running::start(&mut command);
    agent.says(r#""required":false"#).await;
    assert_eq!(pool.lines("outcomes"), ["denied"; 4]);
    pool.touch("reboot-required");
    eventually("the need shows", async || {
        agent.output().contains(r#""required":true"#)
    })
    .await;

    // The threads that were there before the filter have it too.
    let filters = |status: String| {
        status
            .lines()
            .find(|line| line.starts_with("Seccomp_filters:"))
            .map(String::from)
    };
    let own = filters(fs::read_to_string("/proc/self/status").unwrap());
    for thread in fs::read_dir(format!("/proc/{}/task", agent.id())).unwrap() {
        if let Ok(status) = fs::read_to_string(thread.unwrap().path().join("status")) {
            assert_ne!(filters(status), own);
        }
    }
    agent.interrupt().await.exits(0);
}
