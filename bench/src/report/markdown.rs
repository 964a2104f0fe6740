//! The report as Markdown tables.

use super::{Report, Row, Series, median, rounded, scale};

pub fn render(report: &Report) -> String {
    let mut out = String::new();
    if let Some(first) = report.rows.first() {
        let systems: Vec<&str> = first.series.iter().map(|series| series.label.as_str()).collect();
        let head = [&["Workload"], &systems[..], &["Ratio", "Target", "Verdict"]].concat();
        let rows = report.rows.iter().map(|row| line(row, |it| figure(row, it), judgement(row)));
        table(&mut out, "Beside the peers", &head, rows);
        let rows = report.rows.iter().map(|row| line(row, cpu, []));
        let title = "CPU microseconds a message, server + client";
        table(&mut out, title, &head[..=systems.len()], rows);
    }
    if !report.pairs.is_empty() {
        let head = ["Workload", "Penstock", "Baseline", "Ratio", "Target", "Verdict"];
        let rows = report.pairs.iter().map(|row| {
            let mut cells = line(row, |it| figure(row, it), judgement(row));
            cells[2] = format!("{}: {}", row.series[1].label, cells[2]);
            cells
        });
        table(&mut out, "What features cost", &head, rows);
        let rows = report.pairs.iter().map(|row| line(row, cpu, []));
        table(&mut out, "Their CPU microseconds a message, server + client", &head[..3], rows);
    }
    if !report.limits.is_empty() {
        let rows = report.limits.iter().map(|cells| cells.to_vec());
        table(&mut out, "Memory and scale", &["Measure", "Result", "Target", "Verdict"], rows);
    }
    if !report.scale.is_empty() {
        scale::render(&mut out, &report.scale);
    }
    out
}

pub fn table(
    out: &mut String,
    title: &str,
    head: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) {
    *out += &format!("\n## {title}\n\n| {} |\n|{}\n", head.join(" | "), "---|".repeat(head.len()));
    rows.for_each(|cells| *out += &format!("| {} |\n", cells.join(" | ")));
}

fn line<const N: usize>(
    row: &Row,
    cell: impl Fn(&Series) -> String,
    end: [String; N],
) -> Vec<String> {
    [row.title.to_owned()].into_iter().chain(row.series.iter().map(cell)).chain(end).collect()
}

pub fn figure(row: &Row, series: &Series) -> String {
    let (median, (least, most)) = (row.goal.with_unit(series.median()), series.range());
    match series.samples.len() {
        1 => median,
        _ => format!("{median} ({} to {})", rounded(least), rounded(most)),
    }
}

fn judgement(row: &Row) -> [String; 3] {
    let (ratio, verdict) = row.judge().unwrap_or_default();
    [ratio, row.goal.to_string(), verdict.to_owned()]
}

fn cpu(series: &Series) -> String {
    let server = median(series.samples.iter().map(|sample| sample.server_micros));
    let client = median(series.samples.iter().map(|sample| sample.client_micros));
    format!("{} + {}", rounded(server), rounded(client))
}
