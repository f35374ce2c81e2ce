//! The rates and what each delivery cost, as SVG.

use std::fmt::Write;

pub struct Bar {
    pub case: String,
    pub rate: f64,
    /// CPU for each delivery, in the order of `PARTS`.
    pub micros: [f64; 3],
}

const PARTS: [(&str, &str); 3] =
    [("hub", "#2563eb"), ("Postgres", "#d97706"), ("generator and receiver", "#9ca3af")];

/// Where the two panels begin, the longest bar in each, and a row's height.
const LEFT: f64 = 160.0;
const RIGHT: f64 = 490.0;
const LONGEST: f64 = 260.0;
const ROW: f64 = 24.0;

#[derive(Default)]
struct Drawing(String);

impl Drawing {
    fn text(&mut self, x: f64, y: f64, text: &str) {
        writeln!(self.0, r#"<text x="{x:.0}" y="{:.0}">{text}</text>"#, y + 13.0).unwrap();
    }

    /// Returns where it ends.
    fn bar(&mut self, x: f64, y: f64, width: f64, fill: &str) -> f64 {
        writeln!(self.0, r#"<rect x="{x:.1}" y="{y:.0}" width="{width:.1}" height="16" fill="{fill}"/>"#)
            .unwrap();
        x + width
    }
}

pub fn svg(bars: &[Bar]) -> String {
    let fastest = bars.iter().map(|bar| bar.rate).fold(1.0, f64::max);
    let dearest = bars.iter().map(|bar| bar.micros.iter().sum::<f64>()).fold(1.0, f64::max);
    let (mut drawing, mut y) = (Drawing::default(), 10.0);
    drawing.text(LEFT, y, "deliveries a second");
    drawing.text(RIGHT, y, "µs of CPU for each delivery");
    for bar in bars {
        y += ROW;
        drawing.text(10.0, y, &bar.case);
        let end = drawing.bar(LEFT, y, LONGEST * bar.rate / fastest, "#0f766e");
        drawing.text(end + 6.0, y, &format!("{:.0}", bar.rate));
        let mut end = RIGHT;
        for (micros, (_, fill)) in bar.micros.iter().zip(PARTS) {
            end = drawing.bar(end, y, LONGEST * micros / dearest, fill);
        }
        drawing.text(end + 6.0, y, &format!("{:.0}", bar.micros.iter().sum::<f64>()));
    }
    y += 1.5 * ROW;
    for (x, (name, fill)) in [0.0, 60.0, 150.0].into_iter().zip(PARTS) {
        let end = drawing.bar(RIGHT + x, y, 12.0, fill);
        drawing.text(end + 4.0, y, name);
    }
    let size = format!(r#"width="820" height="{:.0}""#, y + ROW);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect {size} fill=\"white\"/>\n{}</svg>\n",
        drawing.0
    )
}
