//! One page that needs nothing else, and has no script.

use super::Lineage;
use super::sections::SCOPE;
use crate::page::{escape, head};

const LEGEND: &str = r#"<p class="legend"><span class="reads">writes or reads</span><span class="decrypts">decrypts</span><span class="refused">refused, or all withheld</span></p>"#;

impl Lineage {
    pub fn to_html(&self) -> String {
        let head = head("Topicveil lineage", include_str!("page.css"));
        let (summary, graph) = (self.summary(), self.graph());
        let scope = SCOPE.replace(" `", " <code>").replace('`', "</code>");
        let mut page = format!(
            "{head}<p>{summary}</p><p class=\"scope\">{scope}</p><h2>Flow</h2><div>{graph}</div>{LEGEND}\n"
        );
        for section in self.sections().iter().filter(|it| !it.rows.is_empty()) {
            let headings: String = section
                .headings
                .iter()
                .map(|it| format!("<th>{it}"))
                .collect();
            page += &format!("<h2>{}</h2><div><table><tr>{headings}\n", section.title);
            for row in &section.rows {
                let cells =
                    row.iter()
                        .zip(section.headings)
                        .map(|(cell, heading)| match *heading {
                            "STATE" => format!(r#"<td class="{}">{cell}"#, cell.replace(' ', "-")),
                            _ => format!("<td>{}", escape(cell)),
                        });
                page += &format!("<tr>{}\n", cells.collect::<String>());
            }
            page += "</table></div>";
        }
        page + "</html>\n"
    }
}
