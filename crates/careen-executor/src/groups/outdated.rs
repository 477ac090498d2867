//! Whether a node is outdated, where its group cannot say.

use careen_model::Node;

/// Distributions add their own suffixes, as in `v1.31.4-eks-2d5f260`, and those do not count. A
/// version that cannot be read is not older.
pub(super) fn has_older_kubelet(node: &Node, server: &str) -> bool {
    let release = |text: &str| {
        let version = semver::Version::parse(text.strip_prefix('v')?).ok()?;
        Some((version.major, version.minor, version.patch))
    };
    let both = release(&node.kubelet_version).zip(release(server));
    both.is_some_and(|(kubelet, server)| kubelet < server)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_release_counts() {
        for (kubelet, server, is_older) in [
            ("v1.30.9", "v1.31.0", true),
            ("v1.31.9", "v1.31.10+k3s1", true),
            ("v1.31.4-eks-aaaaaaa", "v1.31.4-eks-bbbbbbb", false),
            ("v1.31.4-gke.100", "v1.31.4", false),
            ("v1.32.0", "v1.31.4", false),
            ("", "v1.31.4", false),
        ] {
            let node = Node {
                kubelet_version: kubelet.into(),
                ..Node::default()
            };
            assert_eq!(has_older_kubelet(&node, server), is_older, "{kubelet}");
        }
    }
}
