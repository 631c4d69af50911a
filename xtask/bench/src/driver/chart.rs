//! The ratios as an SVG bar chart.
//!
//! Ratios span orders of magnitude, so the scale is logarithmic. Bars start at 1x, and point left where a peer wins.

use crate::engine::Engine;
use crate::measure::Row;
use crate::report::times;

const WIDTH: f64 = 800.0;
const PLOT_LEFT: f64 = 170.0;
const PLOT_RIGHT: f64 = WIDTH - 140.0;
const PLOT_TOP: f64 = 60.0;
const BAR_PITCH: f64 = 15.0;

/// One for each peer, from Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [&str; 4] = ["#0072b2", "#009e73", "#d55e00", "#cc79a7"];

pub fn svg(engines: &[Engine], rows: &[Row]) -> String {
    let (base, peers) = (engines[0], &engines[1..]);
    let ratios = rows.iter().flat_map(|row| peers.iter().filter_map(|&peer| row.ratio(peer, base)));
    let (low, high) = ratios.map(f64::log2).fold((0.0, 1.0), |(low, high), x| (x.floor().min(low), x.ceil().max(high)));
    let position = |ratio: f64| PLOT_LEFT + (ratio.log2() - low) / (high - low) * (PLOT_RIGHT - PLOT_LEFT);

    let mut bars = String::new();
    let mut y = PLOT_TOP;
    for row in rows {
        bars += &text(PLOT_LEFT - 10.0, y + 11.0, "end", &row.case.name);
        for (&peer, colour) in peers.iter().zip(COLOURS.iter().cycle()) {
            let Some(ratio) = row.ratio(peer, base) else { continue };
            let (left, right) = (position(ratio.min(1.0)), position(ratio.max(1.0)));
            bars += &rectangle([left, y + 1.0], [right - left, BAR_PITCH - 2.0], colour);
            bars += &text(right + 5.0, y + 11.0, "start", &format!("{} {}", times(Some(ratio)), peer.title()));
            y += BAR_PITCH;
        }
        y += BAR_PITCH / 2.0;
    }

    let height = y + BAR_PITCH;
    let mut frame = rectangle([0.0, 0.0], [WIDTH, height], "white");
    frame += &text(WIDTH / 2.0, 24.0, "middle", &format!("How many times as fast {} is as each peer", base.title()));
    for ratio in (low as i32..=high as i32).map(|power| 2f64.powi(power)) {
        frame += &rectangle([position(ratio), PLOT_TOP - 4.0], [1.0, y - PLOT_TOP], "#dddddd");
        frame += &text(position(ratio), PLOT_TOP - 10.0, "middle", &format!("{ratio}x"));
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' font-family='sans-serif' \
         font-size='12'>\n{frame}{bars}</svg>\n"
    )
}

fn rectangle([x, y]: [f64; 2], [width, height]: [f64; 2], colour: &str) -> String {
    format!("<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'/>\n")
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{words}</text>\n")
}
