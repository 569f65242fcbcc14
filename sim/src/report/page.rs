//! One HTML page that needs no other file and runs no script.

use super::{Plot, Report};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { margin: 24px auto; padding: 0 24px; max-width: 1500px; font: 14px/1.5 system-ui, sans-serif; color: #18212e; background: #fff; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 560px), 1fr)); gap: 12px; }
svg { width: 100%; height: auto; }
table { margin: 24px 0; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 12px; text-align: right; border-bottom: 1px solid #e0e5ec; }
th { position: sticky; top: 0; background: #fff; font-size: 12px; color: #5b6779; }
th:first-child, td:first-child { text-align: left; }
</style>
"#;

fn escaped(text: &str) -> String {
    omega_api::text::printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Returns the page. The first row of each table holds the headings.
fn page(title: &str, plots: &[Plot], tables: &[Vec<Vec<String>>], remarks: &[String]) -> String {
    let element = |tag: &str, text: &str| format!("<{tag}>{}</{tag}>", escaped(text));
    let row = |(index, cells): (usize, &Vec<String>)| {
        format!(
            "<tr>{}</tr>\n",
            String::from_iter(cells.iter().map(|it| element(if index == 0 { "th" } else { "td" }, it)))
        )
    };
    let plots = String::from_iter(plots.iter().map(Plot::to_svg));
    let table = |rows: &Vec<_>| format!("<table>\n{}</table>\n", String::from_iter(rows.iter().enumerate().map(row)));
    let tables = String::from_iter(tables.iter().map(table));
    let remarks = String::from_iter(remarks.iter().map(|remark| element("p", remark) + "\n"));
    let titles = element("title", title) + &element("h1", title);
    format!("{HEAD}{titles}\n<div class=\"plots\">\n{plots}</div>\n{tables}{remarks}</html>\n")
}

impl Report {
    /// Returns the plots and the table, as one page.
    pub fn to_html(&self) -> String {
        page(&self.name, &self.plots(), &self.tables(usize::MAX), &[&self.warnings[..], &self.remarks()].concat())
    }
}
