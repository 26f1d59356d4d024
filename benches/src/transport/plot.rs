//! Latencies as SVG: a panel for each measure, and in it a bar for each contender.

use crate::report::Measurement;
use crate::table::number;

const LABEL_WIDTH: f64 = 250.0;
const BAR_WIDTH: f64 = 420.0;
const WIDTH: f64 = 860.0;
const ROW_HEIGHT: f64 = 19.0;
const MARGIN: f64 = 16.0;
/// From p50 to p99. Shades of one hue stay apart in grey and for any colour vision.
const SHADES: [(&str, &str); 3] = [("p50", "#1f4e8c"), ("p95", "#6f9fd8"), ("p99", "#c9dcf2")];

pub fn render(measurements: &[Measurement]) -> String {
    let mut body = text(MARGIN, MARGIN, "", "Milliseconds; shorter is better. Each panel has its own scale.");
    for (place, (name, shade)) in SHADES.into_iter().enumerate() {
        let x = LABEL_WIDTH + BAR_WIDTH + MARGIN + 56.0 * place as f64;
        body += &(bar(x, MARGIN, 12.0, shade) + &text(x + 16.0, MARGIN, "", name));
    }
    let mut y = MARGIN;
    for panel in measurements.chunk_by(|a, b| a.measure == b.measure) {
        y += ROW_HEIGHT * 1.7;
        body += &text(MARGIN, y, r#" font-weight="bold""#, &panel[0].measure);
        let longest = panel.iter().map(|row| row.summary.p99).fold(f64::MIN_POSITIVE, f64::max);
        for row in panel {
            y += ROW_HEIGHT;
            let values = [row.summary.p50, row.summary.p95, row.summary.p99];
            body += &text(LABEL_WIDTH - 8.0, y, r#" text-anchor="end""#, &row.contender);
            for (place, (value, (_, shade))) in values.into_iter().zip(SHADES).enumerate().rev() {
                body += &bar(LABEL_WIDTH, y, value / longest * BAR_WIDTH, shade);
                body += &text(LABEL_WIDTH + BAR_WIDTH + MARGIN + 56.0 * place as f64, y, "", &number(value));
            }
        }
    }
    let height = y + ROW_HEIGHT + MARGIN;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height:.0}\" width=\"{WIDTH}\" \
         font-family=\"sans-serif\" font-size=\"12\">\n<title>MCP latency</title>\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n"
    )
}

fn bar(x: f64, top: f64, width: f64, shade: &str) -> String {
    format!("<rect x=\"{x:.0}\" y=\"{top:.0}\" width=\"{width:.1}\" height=\"14\" fill=\"{shade}\"/>\n")
}

fn text(x: f64, top: f64, attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.0}\" y=\"{:.0}\"{attributes}>{words}</text>\n", top + 11.0)
}
