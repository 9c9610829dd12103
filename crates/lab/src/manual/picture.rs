//! Draws commands and their output as a terminal window, in SVG.

const COLUMNS: usize = 100;
const LINE_HEIGHT: usize = 19;
/// Of the 14-pixel monospace fonts that browsers choose, rounded up.
const CHARACTER_WIDTH: usize = 9;
const MARGIN: usize = 16;
const TITLE_BAR: usize = 28;

/// `run` holds each command line with what it printed.
pub fn picture(run: &[(&str, String)]) -> String {
    let mut rows = Vec::new();
    for (line, printed) in run {
        rows.push(format!(
            r##"<tspan fill="#7ee787">$ </tspan><tspan fill="#ffffff" font-weight="bold">{}</tspan>"##,
            escaped(line)
        ));
        rows.extend(printed.lines().flat_map(wrapped).map(|row| escaped(&row)));
        rows.push(String::new());
    }
    rows.pop();
    let top = |index: usize| TITLE_BAR + MARGIN + LINE_HEIGHT * index;
    let (width, height) = (2 * MARGIN + COLUMNS * CHARACTER_WIDTH, top(rows.len()) + MARGIN);
    let mut svg = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}">"#),
        r##"<rect width="100%" height="100%" rx="8" fill="#161b22"/>"##.to_owned(),
    ];
    svg.extend([22, 42, 62].map(|x| format!(r##"<circle cx="{x}" cy="20" r="6" fill="#484f58"/>"##)));
    svg.push(r##"<g font-family="Menlo, Consolas, monospace" font-size="14" fill="#c9d1d9">"##.to_owned());
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| !row.is_empty()) {
        svg.push(format!(r#"<text x="{MARGIN}" y="{}" xml:space="preserve">{row}</text>"#, top(index + 1)));
    }
    svg.push("</g>\n</svg>\n".to_owned());
    svg.join("\n")
}

fn wrapped(line: &str) -> Vec<String> {
    let characters: Vec<_> = line.trim_end().chars().collect();
    characters.chunks(COLUMNS).map(String::from_iter).collect()
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
