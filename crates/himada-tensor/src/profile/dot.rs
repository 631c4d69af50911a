//! A profile as a Graphviz picture. Ops that shared a launch share a box.
//!
//! Text reaches the file only through [`quoted`], so a label is never markup.

use std::collections::BTreeMap;

use super::{ArrayId, Launch, Origin, Profile};

const HEADER: &str = r##"digraph himada {
  graph [fontname="Helvetica", fontsize=10, labeljust=l, style="rounded,filled", color="#d9822b", fillcolor="#fff4e5", nodesep=0.2, ranksep=0.25, newrank=true];
  node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", fillcolor=white, height=0.25];
  edge [arrowsize=0.6];"##;

/// `text` as a DOT string that shows just that text.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        // Graphviz reads entities even in plain strings.
        '&' => "&amp;".into(),
        _ if c.is_control() => " ".into(),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

impl Profile {
    /// The graph of the step in the DOT language. Each fused group is a shaded cluster, inside which edges are
    /// dashed: those values never reach memory on their way. Arrays from before the step are grey.
    pub fn to_dot(&self) -> String {
        let (mut lines, mut edges, mut outside) = (vec![HEADER.to_owned()], Vec::new(), BTreeMap::new());
        for (index, launch) in self.launches.iter().enumerate() {
            lines.extend(self.nodes(index, launch));
            for (number, step) in launch.steps.iter().enumerate() {
                for operand in &step.operands {
                    edges.push(match operand {
                        Origin::Fused(from) => format!("  n{index}_{from} -> n{index}_{number} [style=dashed];"),
                        Origin::Stored(launch, from) => format!("  n{launch}_{from} -> n{index}_{number};"),
                        Origin::Outside(array, description) => {
                            outside.entry(*array).or_insert(description);
                            format!("  a{array} -> n{index}_{number};")
                        }
                    });
                }
            }
        }
        edges.dedup();
        for (array, description) in outside {
            let label = self.text(&[array], description);
            lines.push(format!("  a{array} [label={label}, style=filled, fillcolor=gray92, color=gray70];"));
        }
        [lines, edges, vec!["}\n".into()]].concat().join("\n")
    }

    fn nodes(&self, index: usize, launch: &Launch) -> Vec<String> {
        let facts = [Some(&launch.shapes), launch.candidate.as_ref()].into_iter().flatten();
        let facts = facts.map(String::as_str).collect::<Vec<_>>().join(", ");
        let facts = format!("{facts}\n{:.0} µs", launch.time.as_secs_f64() * 1e6);
        if let [step] = &*launch.steps {
            return vec![format!(
                "  n{index}_0 [label={}];",
                self.text(&step.arrays, &format!("{}\n{facts}", step.name))
            )];
        }
        let mut lines = vec![format!("  subgraph cluster_{index} {{"), format!("    label={};", quoted(&facts))];
        for (number, step) in launch.steps.iter().enumerate() {
            lines.push(format!("    n{index}_{number} [label={}];", self.text(&step.arrays, &step.name)));
        }
        lines.push("  }".into());
        lines
    }

    /// The user's labels of `arrays`, above `description`.
    fn text(&self, arrays: &[ArrayId], description: &str) -> String {
        let labels = arrays.iter().filter_map(|array| self.labels.get(array)).map(String::as_str);
        quoted(&labels.chain([description]).collect::<Vec<_>>().join("\n"))
    }
}
