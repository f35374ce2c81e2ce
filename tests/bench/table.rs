//! Prints a table in Markdown.

pub fn table<const N: usize>(columns: [&str; N], rows: &[[String; N]]) {
    if rows.is_empty() {
        return;
    }
    let head = columns.map(String::from);
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter().chain([&head]).map(|row| row[at].chars().count()).max().unwrap()
    });
    println!();
    for row in [&head, &widths.map(|width| "-".repeat(width))].into_iter().chain(rows) {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}
