//! The guides' commands work as they stand, and the manual's links resolve.
//!
//! Each `sh` block of a guide is run as a script, and each `$ ` line of a `console` block as a command. It must exit
//! with 0, unless the page goes on to show `$ echo $?` and another status. A comment before a block can change that:
//!
//! - `<!-- not run: REASON -->` leaves the block out.
//! - `<!-- says: TEXT -->` demands that text both in the output that the page shows and in the real one.

use std::{
    fs,
    path::{Path, PathBuf},
};

use careen_bootstrap::Lookup;
use careen_sandbox::{App, NodeSpec};

use crate::harness::{CAREEN, Pool, Running, new_sandbox, one_at_a_time};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[tokio::test]
#[ignore = "long"]
async fn the_guides_that_use_the_demo_cluster_can_be_followed() {
    // They select `--all`, so they cannot share a control plane with other tests.
    let sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "shop", "").await;
    fill_like_the_demo(&pool).await;
    for guide in ["first-patch-night", "checking-apps-in-ci", "stuck-roll"] {
        follow(guide, &pool).await;
        pool.settle().await;
        assert!(
            !pool.cordons().await.contains(&true),
            "{guide} leaves a node cordoned"
        );
    }
}

/// The nodes and apps of `careen demo`, which would itself take half a minute to roll them first.
async fn fill_like_the_demo(pool: &Pool) {
    let nodes = ["a1", "a2", "b1", "b2", "c1", "c2"]
        .map(|id| NodeSpec::new(&pool.name, format!("node-{id}"), &id[..1]));
    pool.apply(nodes.iter().map(NodeSpec::manifest)).await;
    pool.settle().await;
    pool.deploy([
        App::daemon_set("logs"),
        App::deployment("web", 8).with_budget(one_at_a_time()),
        App::deployment("api", 4).with_budget(one_at_a_time()),
        App::deployment("checkout", 1),
        App::deployment("search", 1),
        App::stateful_set("db", 3)
            .with_volumes()
            .with_budget(one_at_a_time()),
    ])
    .await;
    std::os::unix::fs::symlink(CAREEN, pool.path("careen")).unwrap();
}

async fn follow(guide: &str, pool: &Pool) {
    let page = fs::read_to_string(format!("{ROOT}/docs/guides/{guide}.md")).unwrap();
    let blocks = blocks(&page);
    assert!(!blocks.is_empty(), "{guide} has no commands");
    for block in blocks {
        let origin = format!("{guide}.md:{}", block.line);
        let mut output = String::new();
        for (script, status) in block.scripts() {
            let mut shell = pool.command("sh");
            shell.env_remove("CAREEN_STATE_NAMESPACE");
            // Without the last line, the shell could become the command, and have no status once that is killed.
            shell.args(["-ec", &format!("{script}\nexit 0")]);
            let ran = Running::start(&mut shell).finish().await;
            output.push_str(&ran.stdout);
            output.push_str(&ran.stderr);
            assert_eq!(ran.status, Some(status), "{origin}: {script}\n{output}");
        }
        if let Some(text) = block.says {
            assert!(
                block.body.iter().any(|line| line.contains(text)) && output.contains(text),
                "{origin}: the page and the output must both have {text:?}:\n{output}"
            );
        }
    }
}

struct Block<'a> {
    /// That of its opening fence.
    line: usize,
    is_console: bool,
    says: Option<&'a str>,
    body: Vec<&'a str>,
}

impl Block<'_> {
    /// Each with the exit status that it must have.
    fn scripts(&self) -> Vec<(String, i32)> {
        if !self.is_console {
            return vec![(self.body.join("\n"), 0)];
        }
        let mut scripts: Vec<(String, i32)> = Vec::new();
        let mut lines = self.body.iter();
        while let Some(line) = lines.next() {
            match line.strip_prefix("$ ") {
                Some("echo $?") => {
                    scripts.last_mut().unwrap().1 = lines.next().unwrap().parse().unwrap();
                }
                Some(start) => {
                    let mut script = start.to_owned();
                    while script.ends_with('\\') {
                        script.push('\n');
                        script.push_str(lines.next().unwrap());
                    }
                    scripts.push((script, 0));
                }
                None => {}
            }
        }
        scripts
    }
}

/// Those that are to be run.
fn blocks(page: &str) -> Vec<Block<'_>> {
    let mut lines = (1..).zip(page.lines());
    let mut blocks = Vec::new();
    let mut comment = "";
    while let Some((number, line)) = lines.next() {
        if let Some(text) = line.strip_prefix("<!-- ") {
            comment = text.trim_end_matches(" -->");
        }
        let Some(language) = line.strip_prefix("```") else {
            continue;
        };
        let body: Vec<&str> = lines
            .by_ref()
            .map(|(_, line)| line)
            .take_while(|line| *line != "```")
            .collect();
        if ["sh", "console"].contains(&language) && !comment.starts_with("not run: ") {
            blocks.push(Block {
                line: number,
                is_console: language == "console",
                says: comment.strip_prefix("says: "),
                body,
            });
        }
        comment = "";
    }
    blocks
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let pages = markdown_files(Path::new(ROOT));
    assert!(pages.iter().any(|page| page.ends_with("README.md")));
    let mut broken = Vec::new();
    for page in pages {
        for line in prose(&page) {
            for link in links(&line) {
                if !link.contains("://") && !resolves(&page, link) {
                    let name = page.strip_prefix(ROOT).unwrap().display();
                    broken.push(format!("{name}: {link}"));
                }
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().unwrap().is_dir() {
            if name != "target" && !name.starts_with('.') {
                found.extend(markdown_files(&entry.path()));
            }
        } else if name.ends_with(".md") {
            found.push(entry.path());
        }
    }
    found
}

/// A page's lines, without its code blocks.
fn prose(page: &Path) -> Vec<String> {
    let mut is_code = false;
    let mut lines = Vec::new();
    for line in fs::read_to_string(page).unwrap().lines() {
        if line.trim_start().starts_with("```") {
            is_code = !is_code;
        } else if !is_code {
            lines.push(line.to_owned());
        }
    }
    lines
}

fn links(line: &str) -> Vec<&str> {
    line.split("](")
        .skip(1)
        .filter_map(|rest| rest.split_once(')'))
        .map(|(link, _)| link)
        .collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        page.to_owned()
    } else {
        page.parent().unwrap().join(file)
    };
    target.exists()
        && (anchor.is_empty()
            || prose(&target)
                .iter()
                .any(|line| anchor_of(line).as_deref() == Some(anchor)))
}

/// By GitHub's rule, if the line is a heading.
fn anchor_of(line: &str) -> Option<String> {
    let heading = line.strip_prefix('#')?.trim_start_matches('#').trim();
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|it| it.is_alphanumeric() || it == '-' || it == '_');
    Some(anchor)
}
