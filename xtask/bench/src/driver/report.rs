//! The report: Markdown, padded so that it reads as well in a terminal.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::engine::Engine;
use crate::measure::Row;

/// The model families whose training speed makes the headline.
const HEADLINE: [&str; 4] = ["mlp", "resnet", "mobilenet", "transformer"];

/// What all rows have in common.
pub struct Table {
    /// The engines; ratios are to the first.
    pub engines: Vec<Engine>,
    pub threads: usize,
    /// The measured peak, in operations a second.
    pub peak: f64,
}

impl Table {
    pub fn head(&self) -> String {
        let (threads, peak, base) = (self.threads, self.peak / 1e9, self.engines[0].title());
        format!(
            "Threads: {threads}. Measured f32 peak: {peak:.0} GFLOP/s. A ratio is an engine's time over {base}'s.\n\n{}{}",
            line(["Case", "Engine", "ms a step", "Ratio", "Of peak", "Peak MiB"]),
            line([":--", ":--", "--:", "--:", "--:", "--:"]),
        )
    }

    pub fn lines(&self, row: &Row) -> String {
        let lines = row.figures.iter().enumerate().map(|(index, figures)| {
            line([
                if index == 0 { &row.case.name } else { "" },
                figures.engine.title(),
                &(significant(figures.seconds * 1e3) + if figures.disturbed { "?" } else { "" }),
                &times(row.ratio(figures.engine, self.engines[0]).filter(|_| index > 0)),
                &format!("{:.0}%", 100.0 * row.case.flops / figures.seconds / self.peak),
                &figures.peak_bytes.map_or(String::new(), |bytes| format!("{:.0}", bytes as f64 / f64::from(1 << 20))),
            ])
        });
        lines.collect()
    }

    /// The geometric mean of each peer's ratios, for each family and over the headline's.
    pub fn means(&self, rows: &[Row]) -> String {
        let (base, peers) = (self.engines[0], &self.engines[1..]);
        if peers.is_empty() || rows.len() < 2 {
            return String::new();
        }
        let line = |title: &str, cell: &dyn Fn(Engine) -> String| {
            format!(
                "| {title:36} |{}\n",
                peers.iter().map(|&peer| format!(" {:>12} |", cell(peer))).collect::<String>()
            )
        };
        let mut text = format!("\n{}", line("Geometric mean of ratios", &|peer| peer.title().into()));
        text += &line(":--", &|_| "--:".into());
        let mut families = Vec::new();
        for rows in rows.chunk_by(|a, b| family(a) == family(b)) {
            let mean = move |peer| geometric_mean(rows.iter().filter_map(|row| row.ratio(peer, base)));
            text += &line(family(&rows[0]), &|peer| times(mean(peer)));
            if HEADLINE.contains(&family(&rows[0])) {
                families.push(mean);
            }
        }
        if families.len() == HEADLINE.len() {
            text += &line(&HEADLINE.join(", "), &|peer| times(geometric_mean(families.iter().filter_map(|f| f(peer)))));
        }
        text
    }
}

/// Prints `text`. A reader that has left, as `head` does, is no failure: the files and the checks are still wanted.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes `text` to the file at `path`, if one was asked for.
pub fn save(path: Option<PathBuf>, text: &str) -> Result<()> {
    path.map_or(Ok(()), |path| std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display())))
}

fn family(row: &Row) -> &str {
    row.case.name.split('/').next().unwrap_or_default()
}

fn line([case, engine, time, ratio, share, memory]: [&str; 6]) -> String {
    format!("| {case:18} | {engine:12} | {time:>9} | {ratio:>7} | {share:>7} | {memory:>8} |\n")
}

pub fn geometric_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value.ln(), count + 1.0));
    (count > 0.0).then(|| f64::exp(sum / count))
}

pub fn times(ratio: Option<f64>) -> String {
    ratio.map_or(String::new(), |ratio| significant(ratio) + "x")
}

/// Three significant digits, or the whole part if that has more.
pub fn significant(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}
