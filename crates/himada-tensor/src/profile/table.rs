//! A profile as a table by kernel.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use himada_core::Peak;

use super::Profile;

/// The rows that are printed, unless a precision says otherwise.
const ROWS: usize = 20;
const KERNEL_WIDTH: usize = 34;

/// The launches that have one kernel, shape and candidate.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the fields are those of a launch, added up")]
pub struct Row {
    pub kernel: String,
    pub shapes: String,
    pub candidate: Option<String>,
    pub calls: usize,
    pub time: Duration,
    pub flops: Option<f64>,
    pub bytes: usize,
}

impl Profile {
    /// The rows of the table, the slowest first.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = BTreeMap::new();
        for launch in &self.launches {
            let key = (launch.kernel(), launch.shapes.clone(), launch.candidate.clone());
            let row = rows.entry(key).or_insert_with_key(|key| {
                let (kernel, shapes, candidate) = key.clone();
                Row { kernel, shapes, candidate, ..Row::default() }
            });
            row.calls += 1;
            row.time += launch.time;
            row.bytes += launch.bytes;
            row.flops = launch.flops.map(|flops| flops + row.flops.unwrap_or(0.0));
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.time));
        rows
    }

    /// The table of the `count` slowest rows, with rates as shares of `peak`.
    pub fn table(&self, peak: &Peak, count: usize) -> String {
        let spent = |time: Duration| {
            let share = 100.0 * time.as_secs_f64() / self.time.as_secs_f64().max(f64::MIN_POSITIVE);
            [format!("{:.3}", time.as_secs_f64() * 1e3), format!("{share:.1}%")]
        };
        let remainder = |name: String, calls: String, time| {
            let [time, share] = spent(time);
            [name, String::new(), calls, time, share, String::new(), String::new(), String::new()]
        };
        let rows = self.rows();
        let (shown, others) = rows.split_at(count.min(rows.len()));
        let mut lines = vec![["Kernel", "Shapes", "Calls", "ms", "Step", "Rate", "Peak", "Candidate"].map(Into::into)];
        for row in shown {
            let (amount, unit, limit) = match row.flops {
                Some(flops) => (flops, "GFLOP/s", peak.flops),
                None => (row.bytes as f64, "GB/s", peak.bytes_per_second),
            };
            let ([time, share], rate) = (spent(row.time), amount / row.time.as_secs_f64().max(1e-9));
            let kernel = match row.kernel.char_indices().nth(KERNEL_WIDTH) {
                Some((end, _)) => format!("{}..", &row.kernel[..end]),
                None => row.kernel.clone(),
            };
            let (rate, of_peak) = (format!("{:.1} {unit}", rate / 1e9), format!("{:.0}%", 100.0 * rate / limit));
            let candidate = row.candidate.clone().unwrap_or_default();
            lines.push([kernel, row.shapes.clone(), row.calls.to_string(), time, share, rate, of_peak, candidate]);
        }
        let time_of = |rows: &[Row]| rows.iter().map(|row| row.time).sum();
        if !others.is_empty() {
            let calls = others.iter().map(|row| row.calls).sum::<usize>().to_string();
            lines.push(remainder(format!("{} more", others.len()), calls, time_of(others)));
        }
        lines.push(remainder("outside kernels".into(), String::new(), self.time.saturating_sub(time_of(&rows))));
        lines.push(remainder("whole step".into(), self.launches.len().to_string(), self.time));
        format!("{}\nPeak: {peak}", align(&lines))
    }
}

/// Words go to the left of their columns, and figures to the right.
fn align(lines: &[[String; 8]]) -> String {
    let widths: [usize; 8] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].len()).max().unwrap_or(0));
    let line = |cells: &[String; 8]| {
        let cell = |(column, (cell, width)): (usize, (&String, usize))| match column {
            2..=6 => format!("{cell:>width$}  "),
            _ => format!("{cell:width$}  "),
        };
        cells.iter().zip(widths).enumerate().map(cell).collect::<String>().trim_end().to_owned()
    };
    lines.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A precision, as in `{:.50}`, is the number of rows.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table(Peak::get(), f.precision().unwrap_or(ROWS)))
    }
}
