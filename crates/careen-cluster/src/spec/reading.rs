//! Reads a spec from a file or a request, and collects all of its problems.

use std::path::Path;

use serde_json::{Map, Value};

use super::{
    Cluster,
    problem::{Problem, Problems},
    rules, schema,
    tree::{self, Tree},
    walk::{Positions, ReadFile, Walk},
};

/// The largest spec file, in bytes.
pub const LARGEST_SPEC: u64 = 4 << 20;

/// A spec as far as it could be read, with its problems.
pub struct Draft {
    /// This has defaults in the fields that have problems.
    pub(crate) cluster: Cluster,
    problems: Vec<Problem>,
    positions: Positions,
}

impl Draft {
    pub fn from_text(text: &str, read_file: ReadFile) -> Self {
        match tree::parse(text) {
            Ok(tree) => Self::from_tree(&tree, text, Some(read_file)),
            Err(problem) => Self {
                cluster: Cluster::default(),
                problems: vec![problem],
                positions: Positions::new(),
            },
        }
    }

    /// Reads a spec from the network, which may name no file and no variable.
    pub fn from_value(value: Value) -> Self {
        Self::from_tree(&tree::without_positions(value), "", None)
    }

    fn from_tree(tree: &Tree, text: &str, read_file: Option<ReadFile>) -> Self {
        let mut walk = Walk {
            text,
            read_file,
            problems: Vec::new(),
            positions: Positions::new(),
        };
        let mut value = walk
            .value("", tree, &schema())
            .unwrap_or(Value::Object(Map::new()));
        walk.complete(&mut value);
        let cluster = serde_json::from_value(value).unwrap_or_else(|_| {
            walk.problems
                .push(Problem::at("", "it does not fit the schema"));
            Cluster::default()
        });
        let mut draft = Self {
            cluster,
            problems: Vec::new(),
            positions: walk.positions,
        };
        draft.problems = draft.locate(Problems(walk.problems)).0;
        for pool in draft
            .cluster
            .spec
            .node_pools
            .iter_mut()
            .filter(|pool| pool.name.is_empty())
        {
            pool.name = pool.role.pool_name().into();
        }
        draft.add(rules::check(&draft.cluster));
        draft
    }

    /// A relative folder of Cluster API providers counts from `folder`, which is the spec file's.
    pub fn anchor_in(&mut self, folder: &Path) {
        let endpoint = self
            .cluster
            .spec
            .capi_config
            .as_mut()
            .and_then(|it| it.configuration_endpoint.as_mut());
        if let Some(endpoint) = endpoint.filter(|endpoint| Path::new(endpoint).is_relative())
            && let Ok(found) = folder.join(&endpoint).canonicalize()
        {
            *endpoint = found.display().to_string();
        }
    }

    /// Whether a field's value is the user's, and not a default that stands in for one with a
    /// problem.
    pub(crate) fn is_sound(&self, path: &str) -> bool {
        // A pool with a wrong type throws off what is said of all pools.
        let spoils = |other: &str| {
            path.starts_with(other)
                || (other.ends_with("].type") && path.starts_with("spec.nodePools"))
        };
        !self.problems.iter().any(|problem| spoils(&problem.path))
    }

    pub(crate) fn add(&mut self, mut problems: Vec<Problem>) {
        problems.retain(|problem| self.is_sound(&problem.path));
        let mut located = self.locate(Problems(problems));
        self.problems.append(&mut located.0);
    }

    /// Gives each problem the position of its field, or else of the nearest one around it.
    pub fn locate(&self, mut problems: Problems) -> Problems {
        for problem in problems
            .0
            .iter_mut()
            .filter(|problem| problem.position.is_none())
        {
            let mut around = std::iter::successors(Some(&*problem.path), |path| {
                Some(&path[..path.rfind(['.', '['])?])
            });
            problem.position = around.find_map(|path| self.positions.get(path).copied());
        }
        problems
    }

    pub fn cluster(&self) -> Result<Cluster, Problems> {
        let mut problems = self.problems.clone();
        problems.sort_by_key(|problem| problem.position);
        Problems::check(problems).map(|()| self.cluster.clone())
    }
}
