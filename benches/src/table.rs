//! Tables and numbers as text. A table is Markdown that also reads well on a terminal.

/// Three significant digits, which is more than a timing holds.
pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().position(|&least| value >= least).unwrap_or(3);
    format!("{value:.decimals$}")
}

pub fn render<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            text += &format!("| {cell:width$} ");
        }
        text += "|\n";
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_keep_three_digits() {
        assert_eq!([5100.4, 21.04, 4.444, 0.1704].map(super::number), ["5100", "21.0", "4.44", "0.170"]);
    }
}
